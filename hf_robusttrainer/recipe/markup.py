"""A tokenizer that skips Markdown's markup, so that a model's tokens go to what the author wrote."""

import json
from typing import Any

import pandas as pd
from tokenizers import Regex, Tokenizer, normalizers
from transformers import TokenizersBackend

# In this order: HTML comments and code blocks, URLs, tags and punctuation, and the whitespace that they leave.
REPLACEMENTS = {
    r"<!--[\s\S]*?-->|```[\s\S]*?```": " ",
    r"https?://\S+": " link ",
    r"</?\w+>|[#*`|_=>\[\]]+|-{2,}": " ",
    r"\s+": " ",
}
# A comment, a code fence or a heading below the top level. These do not occur in plain text.
MARKDOWN_PATTERN = r"<!--|```|(?:^|\s)#{2,6} "
MIN_MARKDOWN_FRACTION = 0.1
MAX_SAMPLE_SIZE = 2000
MAX_SAMPLE_CHARACTERS = 4000


class PreTrainedTokenizerFast(TokenizersBackend):
    """A tokenizer is saved under its class's name. Transformers 4, which Optimum needs, knows only this one."""


def is_markdown(texts: pd.Series) -> bool:
    """Whether enough of `texts` are Markdown. In other texts, characters such as `#` and `=` may carry meaning."""
    sample = texts.iloc[:: 1 + len(texts) // MAX_SAMPLE_SIZE].str.slice(stop=MAX_SAMPLE_CHARACTERS)
    return bool(sample.str.contains(MARKDOWN_PATTERN).mean() >= MIN_MARKDOWN_FRACTION)


def has_markup_rules(tokenizer: Any) -> bool:
    backend = getattr(tokenizer, "backend_tokenizer", None)
    return backend is not None and "<!--" in repr(backend.normalizer)


def add_markup_rules(tokenizer: Any) -> PreTrainedTokenizerFast:
    """Return a tokenizer whose normalizer applies `REPLACEMENTS`. They are saved with it, so it takes raw text."""
    state = json.loads(tokenizer.backend_tokenizer.to_str())
    # The rules would normalize a token such as <unk> to the empty string, which matches between any two characters.
    state["added_tokens"] = [token | {"normalized": False} for token in state["added_tokens"]]
    backend = Tokenizer.from_str(json.dumps(state))
    if not has_markup_rules(tokenizer):
        rules = [normalizers.Replace(Regex(pattern), replacement) for pattern, replacement in REPLACEMENTS.items()]
        original = [] if backend.normalizer is None else [backend.normalizer]
        backend.normalizer = normalizers.Sequence([*rules, normalizers.Strip(), *original])
    options = {name: getattr(tokenizer, name) for name in ("model_max_length", "model_input_names", "padding_side")}
    # The model's own tokenizer class would rebuild its normalizer on loading.
    return PreTrainedTokenizerFast(tokenizer_object=backend, **tokenizer.special_tokens_map, **options)
