"""`LLMAnnotator` with real language models: in this process, and behind `transformers serve`."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import (
    BertConfig,
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
    T5Config,
    T5ForConditionalGeneration,
)

from hf_robusttrainer import LLMAnnotator

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CLASSES = ("card", "card arrival", "café")
SERVER_START_TIMEOUT = 300


def build_byte_tokenizer():
    vocabulary = {token: index for index, token in enumerate(["</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())])}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>")


def build_causal_model(context_length=4096):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=257, max_position_embeddings=context_length, **sizes))


def build_seq2seq_model():
    sizes = {"d_model": 16, "d_ff": 16, "d_kv": 8, "num_layers": 1, "num_heads": 2}
    return T5ForConditionalGeneration(T5Config(vocab_size=257, decoder_start_token_id=0, **sizes))


def save_annotator(model, **options):
    model.save_pretrained("model")
    build_byte_tokenizer().save_pretrained("model")
    return LLMAnnotator("model", cache_dir="cache", **options)


def label_text(annotator, text, task="single_label"):
    ((_, answer),) = annotator.iterate_answers([text], annotator.build_prompt(CLASSES, task))
    return answer


def build_model_preferring(characters):
    """A model whose logits ignore the context, and rank `characters` first, in that order."""
    model, token_ids = build_causal_model(), build_byte_tokenizer().encode(characters)
    with torch.no_grad():
        for parameter in model.model.layers.parameters():
            parameter.zero_()
        model.model.embed_tokens.weight.fill_(1)
        model.lm_head.weight.zero_()
        model.lm_head.weight[token_ids, 0] = torch.arange(len(token_ids), 0.0, -1)
    return model


@pytest.mark.parametrize(
    ("task", "characters", "expected"),
    [
        ("single_label", 'x"r', "card"),
        ("single_label", ' "r', "card arrival"),
        ("single_label", '"f', "café"),
        ("single_label", "n", None),
        ("multi_label", '["]r', ["card"]),
        ("multi_label", '[",r', list(CLASSES)),
        ("multi_label", "[]", []),
        ("multi_label", "n", None),
    ],
)
def test_a_local_model_gives_its_most_likely_valid_answer(task, characters, expected):
    annotator = save_annotator(build_model_preferring(characters))
    assert label_text(annotator, "text", task) == expected
    assert annotator.usage.request_count == 1 and annotator.usage.prompt_tokens > 100


def test_a_sequence_to_sequence_model_gives_a_valid_answer():
    assert label_text(save_annotator(build_seq2seq_model()), "text") in (*CLASSES, None)


def test_a_long_text_is_truncated_to_a_local_models_context():
    annotator = save_annotator(build_causal_model(context_length=800))
    assert label_text(annotator, "word " * 10_000) in (*CLASSES, None)
    assert 500 < annotator.usage.prompt_tokens <= 800


def test_new_weights_in_the_same_directory_are_not_answered_from_the_cache():
    assert label_text(save_annotator(build_model_preferring('"f')), "text") == "café"
    assert label_text(save_annotator(build_model_preferring('"r')), "text") == "card"


def test_an_encoder_is_refused():
    BertConfig().save_pretrained("encoder")
    with pytest.raises(ValueError, match="it is an encoder"):
        label_text(LLMAnnotator("encoder", cache_dir="cache"), "text")


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def run_transformers_server(model_directory):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", model_directory]
    command += ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu", "--dtype", "float32"]
    with subprocess.Popen(command) as process:
        try:
            deadline = time.monotonic() + SERVER_START_TIMEOUT
            while not is_listening(port):
                assert process.poll() is None and time.monotonic() < deadline, "The server did not start."
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.terminate()


def test_a_real_server():
    pytest.importorskip("fastapi")
    pytest.importorskip("uvicorn")
    weights_path = try_to_load_from_cache(CHAT_MODEL, "model.safetensors")
    if not isinstance(weights_path, str):
        pytest.skip(f"{CHAT_MODEL} is not in the Hugging Face cache.")
    model_directory = str(Path(weights_path).parent)
    examples = [("The striker scored twice.", "sports"), ("Shares fell after weak profits.", "business")]
    texts = ["The team won the football match.", "The bank reported weak profits.", "Shares rose."]
    with run_transformers_server(model_directory) as base_url:
        annotator = LLMAnnotator(model_directory, base_url, cache_dir="cache")
        prompt = annotator.build_prompt(["sports", "business"], examples=examples)
        answers = dict(annotator.iterate_answers(texts, prompt))
        with pytest.raises(OSError, match="Check the model name 'misspelt'"):
            list(LLMAnnotator("misspelt", base_url, cache_dir="cache").iterate_answers(texts, prompt))
    # A model of this size is near chance, so only the protocol is tested.
    assert len(answers) == 3 and set(answers.values()) <= {"sports", "business"}
    assert annotator.usage.request_count == 3 and annotator.usage.prompt_tokens > 300
