"""A Transformers model in this process, with greedy decoding constrained to valid replies."""

import torch
from accelerate import PartialState

from ...errors import explain_errors
from ...tasks.base.answer_format import Answer, AnswerFormat
from .backend import ContextLengthError, Usage
from .prompt import Message


class LocalBackend:
    """Runs a causal or sequence-to-sequence language model, on an accelerator if there is one.

    Args:
        model_name_or_path (`str`): A Hub name or a directory.
        usage (`Usage`): Receives the token counts.
    """

    def __init__(self, model_name_or_path: str, usage: Usage) -> None:
        import transformers

        self.usage = usage
        device = PartialState().device
        with explain_errors(f"Without base_url, {model_name_or_path!r} must be a Transformers language model"):
            config = transformers.AutoConfig.from_pretrained(model_name_or_path, trust_remote_code=False)
            if config.is_encoder_decoder:
                model_class = transformers.AutoModelForSeq2SeqLM
            elif type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING:
                raise ValueError("it is an encoder, which generates no text. Name an instruction-tuned model.")
            else:
                model_class = transformers.AutoModelForCausalLM
            # Most CPUs emulate half precision, which is slower than float32.
            dtype = torch.float32 if device.type == "cpu" else "auto"
            self.model = model_class.from_pretrained(model_name_or_path, dtype=dtype, trust_remote_code=False)
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(model_name_or_path, trust_remote_code=False)
        self.model.to(device)
        text_config = config.get_text_config()
        self.context_length = getattr(text_config, "max_position_embeddings", None) or self.tokenizer.model_max_length

    def request_answer(self, messages: list[Message], answer_format: AnswerFormat) -> Answer:
        prompt_ids = self._encode_prompt(messages)
        reply = answer_format.generate_reply(lambda candidates: self._select_candidate(prompt_ids, candidates))
        self.usage.add_request(len(prompt_ids), len(self.tokenizer.tokenize(reply)))
        return answer_format.parse_reply(reply)

    def _encode_prompt(self, messages: list[Message]) -> list[int]:
        if not self.tokenizer.chat_template:
            prompt = "".join(f"{message['content']}\n\n" for message in messages)
            return self.tokenizer.encode(prompt, verbose=False)
        prompt = self.tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=False, enable_thinking=False
        )
        return self.tokenizer.encode(prompt, add_special_tokens=False, verbose=False)

    def _select_candidate(self, prompt_ids: list[int], candidates: list[str]) -> str:
        """Decode greedily among the tokens that continue a candidate, until only one candidate remains."""
        eos_token_id = self.tokenizer.eos_token_id
        encodings = self.tokenizer(candidates, add_special_tokens=False)["input_ids"]
        sequences = [(*token_ids, eos_token_id) for token_ids in encodings]
        if len(set(sequences)) < len(sequences):
            raise ValueError("The model's tokenizer cannot distinguish the class names. Name a multilingual model.")
        max_new_tokens = max(map(len, sequences))
        is_encoder_decoder = self.model.config.is_encoder_decoder
        required_length = len(prompt_ids) if is_encoder_decoder else len(prompt_ids) + max_new_tokens
        if required_length > self.context_length:
            raise ContextLengthError(f"the prompt has {required_length} tokens, over the limit {self.context_length}")
        # The output starts with the decoder's start token, or else with the prompt.
        start = 1 if is_encoder_decoder else len(prompt_ids)

        def find_matches(generated: tuple[int, ...]) -> list[tuple[int, ...]]:
            return [sequence for sequence in sequences if sequence[: len(generated)] == generated]

        def get_allowed_tokens(batch_index: int, token_ids: torch.Tensor) -> list[int]:
            generated = tuple(token_ids[start:].tolist())
            matches = find_matches(generated)
            if len(matches) < 2:
                return [eos_token_id]
            return list({sequence[len(generated)] for sequence in matches})

        input_ids = torch.tensor([prompt_ids], device=self.model.device)
        output_ids = self.model.generate(
            input_ids,
            attention_mask=torch.ones_like(input_ids),
            max_new_tokens=max_new_tokens,
            do_sample=False,
            num_beams=1,
            repetition_penalty=1.0,
            eos_token_id=eos_token_id,
            pad_token_id=eos_token_id,
            prefix_allowed_tokens_fn=get_allowed_tokens,
        )
        matches = find_matches(tuple(output_ids[0, start:-1].tolist()))
        return candidates[sequences.index(matches[0])]
