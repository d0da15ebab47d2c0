"""The card's instructions for running a model without this package."""

import json
from typing import Any

from ..models import BiLSTMForSequenceClassification, FNNForTabularClassification, NgramBlendForSequenceClassification
from ..tasks import create_scorer

# For a model from the command, whose config holds its input contract.
CONTRACT_CODE = '''\
import unicodedata

{imports}from transformers import pipeline

classifier = pipeline("text-classification", {arguments}, top_k=None)
config = classifier.model.config


def predict(row):
    """`row` maps each name in `config.text_columns` to a string or None. A row with no text gives None."""
    text = config.text_separator.join(row[name] for name in config.text_columns if isinstance(row[name], str))
    text = " ".join(unicodedata.normalize("NFC", text).replace("\\0", " ").split())[: config.max_characters]
    if not text:
        return None
    scores = {{result["label"]: result["score"] for result in classifier([text])[0]}}
{decision}'''
PIPELINE_CODE = """\
{imports}from transformers import pipeline

classifier = pipeline("text-classification", {arguments})
print(classifier("Your text"))"""
MODEL_CODE = """\
{imports}from transformers import {auto_class}

model = {auto_class}.from_pretrained({location})"""
AUTO_CLASS_SUFFIXES = ("ForTokenClassification", "ForImageClassification", "ForAudioClassification")


def build_usage_section(model: Any, location: str) -> str | None:
    """Return the Markdown that shows how to run `model` from `location`, or `None` for a user's own architecture."""
    class_name, location = type(model).__name__, json.dumps(location, ensure_ascii=False)
    is_blend = isinstance(model, NgramBlendForSequenceClassification)
    network = model.network if is_blend else model
    imports, notes = "", []
    if isinstance(network, BiLSTMForSequenceClassification | FNNForTabularClassification):
        imports = "import hf_robusttrainer.models  # Registers the architecture.\n"
        notes.append("This architecture comes with the `hf_robusttrainer` package.")
    arguments = f"{location}, truncation=True"
    if is_blend:
        arguments += ", trust_remote_code=True"
        notes.append("The logits are blended with those of a linear model of token n-grams, whose code is saved here.")

    if hasattr(getattr(model, "config", None), "text_separator"):
        decision = create_scorer(model.config).usage_code
        code = CONTRACT_CODE.format(imports=imports, arguments=arguments, decision=decision)
        notes.append("This gives the same answers as `robusttrainer predict`.")
    elif isinstance(model, FNNForTabularClassification):
        code = MODEL_CODE.format(imports=imports, auto_class="AutoModelForSequenceClassification", location=location)
        notes.append("Call it with a float tensor of raw features, in the order of `model.config.feature_names`.")
    elif class_name.endswith("ForSequenceClassification") and hasattr(model, "save_pretrained"):
        code = PIPELINE_CODE.format(imports=imports, arguments=arguments)
    elif suffix := next((suffix for suffix in AUTO_CLASS_SUFFIXES if class_name.endswith(suffix)), None):
        code = MODEL_CODE.format(imports=imports, auto_class=f"AutoModel{suffix}", location=location)
    else:
        return None
    if "truncation=True" in code:
        notes.append("Keep `truncation=True`: by default, `pipeline` does not cut a long text, and may fail on it.")
    return f"```python\n{code}\n```\n\n{' '.join(notes)}"
