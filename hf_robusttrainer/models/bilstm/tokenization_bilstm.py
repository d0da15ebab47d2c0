import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from hashlib import blake2b

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

PAD, UNKNOWN, START = "[PAD]", "[UNK]", "[CLS]"
CAMEL_CASE_BOUNDARY = r"(?<=\p{Ll})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll})"
MAX_WORD_LENGTH = 20
# An email address, or a long run with a digit in it: a key, a hash, a UUID or an account number.
IDENTIFIER = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w.-]+|(?<![\w+=-])(?=[\w+=-]*\d)[\w+=-]{8,}")


def _create_untrained_tokenizer() -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(unk_token=UNKNOWN))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Replace(Regex(CAMEL_CASE_BOUNDARY), " "), normalizers.BertNormalizer(lowercase=True)]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.BertPreTokenizer(), pre_tokenizers.Digits(individual_digits=True)]
    )
    return tokenizer


def _iterate_training_words(texts: Iterable[str]) -> Iterator[str]:
    """Yield each text's distinct words, skipping duplicate texts, so that a count is a document frequency."""
    splitter, seen_digests = _create_untrained_tokenizer(), set()

    @lru_cache(maxsize=2**18)
    def split_words(chunk: str) -> list[str]:
        chunk = splitter.normalizer.normalize_str(IDENTIFIER.sub(lambda match: " ".join(match[0]), chunk))
        words = [word for word, _ in splitter.pre_tokenizer.pre_tokenize_str(chunk)]
        return [piece for word in words for piece in (word if len(word) > MAX_WORD_LENGTH else [word])]

    for text in texts:
        words = sorted({word for chunk in text.split() for word in split_words(chunk)})
        # Duplicates often differ in a number or a key, which are single characters by now.
        digest = blake2b(" ".join(word for word in words if len(word) > 1).encode(), digest_size=8).digest()
        yield " ".join(word for word in words if len(word) == 1 or digest not in seen_digests)
        seen_digests.add(digest)


def train_bilstm_tokenizer(texts: Iterable[str], vocab_size: int = 8000, min_rows: int = 5) -> PreTrainedTokenizerFast:
    """Train a lower-casing byte-pair tokenizer that splits identifiers such as `NullPointerException`.

    The vocabulary is published with the model, so it holds only pieces that several different rows share, and no
    number, key or email address however often it occurs. Those are read in smaller pieces.

    The same texts give the same vocabulary, so every process of a distributed run can train its own.

    Args:
        texts (`Iterable[str]`): The training split's texts.
        vocab_size (`int`): The most tokens to learn.
        min_rows (`int`): How often a piece must occur, counting a word once a row and duplicate rows once.

    Returns:
        `PreTrainedTokenizerFast`: The trained tokenizer.

    Example:

    ```python
    tokenizer = train_bilstm_tokenizer(dataset["text"])
    model = BiLSTMForSequenceClassification(BiLSTMConfig(len(tokenizer), num_labels=2))
    ```
    """
    tokenizer = _create_untrained_tokenizer()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size, min_frequency=min_rows, special_tokens=[PAD, UNKNOWN, START], show_progress=False
    )
    tokenizer.train_from_iterator(_iterate_training_words(texts), trainer)
    # The start token gives an empty text something to attend to.
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{START} $A", pair=f"{START} $A {START} $B", special_tokens=[(START, tokenizer.token_to_id(START))]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        pad_token=PAD,
        unk_token=UNKNOWN,
        cls_token=START,
        model_input_names=["input_ids", "attention_mask"],
    )
