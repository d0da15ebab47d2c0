"""What `RobustTrainer` adds to Trainer's model card. It holds totals by class, and nothing about single examples."""

import os
import re
from dataclasses import fields
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import pandas as pd
from huggingface_hub import ModelCard

from ..arguments import RobustOptions
from ..files import atomic_path
from ..review.report import LabelReport
from ..saving.provenance import UNKNOWN_RUN, Provenance, read_provenance
from .card_markdown import escape_markdown, format_code_block, format_table_row, set_section
from .card_usage import build_usage_section

TAG = "robusttrainer"
MAX_LISTED_CLASSES = 50
USAGE_TITLE = "How to use"
LIMITATIONS_TITLE = "Intended uses & limitations"
PROCEDURE_TITLE = "Training procedure"
# The first sentence of Trainer's card, with the name of the dataset.
ORIGIN_SENTENCE = re.compile(
    r"^This model (?:was trained from scratch|is a fine-tuned version of \[.*?\]\(.*?\)) on (.*)\.$", re.MULTILINE
)
UNNAMED_DATASETS = ("an unknown dataset", "the None dataset")
TASK_DESCRIPTIONS = {
    "single_label": "It gives each input one of {count:,} classes: {names}.",
    "multi_label": "It gives each input any number of {count:,} classes: {names}.",
    "tokens": "It gives each token one of {count:,} tags: {names}.",
    "regression": "It predicts numbers: {names}.",
}


def _describe_origin(provenance: Provenance, data: str) -> str:
    base_model, earlier_runs = provenance.base_model, provenance.run_ids[:-1]
    if base_model and os.path.isabs(base_model):
        origin = f"is a fine-tuned version of a local checkpoint, {escape_markdown(Path(base_model).name)},"
    elif base_model:
        origin = f"is a fine-tuned version of [{base_model}](https://huggingface.co/{base_model})"
    elif UNKNOWN_RUN in earlier_runs:
        origin = "is a fine-tuned version of a model whose origin was not recorded,"
    else:
        origin = "was trained further" if earlier_runs else "was trained from scratch"
    sentence = f"This model {origin} on {data}."
    if earlier_runs:
        sentence += " It continues an earlier fine-tuned model, and so has also learned from that model's data."
    return sentence


def _describe_model(report: LabelReport, config: Any) -> str:
    names = ", ".join(map(escape_markdown, report.class_names[:MAX_LISTED_CLASSES]))
    if len(report.class_names) > MAX_LISTED_CLASSES:
        names += ", and the others in `config.json`"
    description = TASK_DESCRIPTIONS.get(report.task, "Its outputs are: {names}.")
    sentences = [description.format(count=len(report.class_names), names=names)]
    if hasattr(config, "text_separator"):
        columns = ", ".join(map(escape_markdown, config.text_columns))
        sentences.append(
            f"It reads up to {config.max_tokens:,} tokens of these columns, joined by a space and with whitespace "
            f"collapsed: {columns}."
        )
        if config.skip_markup:
            sentences.append("Its tokenizer skips Markdown's comments, code blocks, URLs and punctuation.")
    return " ".join(sentences)


def _describe_limitations(report: LabelReport, config: Any) -> str:
    items = [
        "It is for inputs like its training data. It gives an answer for any other input too, often with confidence.",
        "Its training labels are imperfect, and mistakes that are consistent are learnt like any other pattern.",
    ]
    if report.task != "regression":
        items.append("It cannot predict a class that it was not trained on, and is least reliable on the rare ones.")
    if truncated_fraction := getattr(config, "truncated_fraction", 0):
        items.append(
            f"It ignores everything after the first {config.max_tokens:,} tokens, which cut {truncated_fraction:.1%} "
            "of its training texts."
        )
    return "\n".join(f"- {item}" for item in items)


def _describe_data(report: LabelReport, data: str) -> str:
    verified_count = int(report.rows["verified"].sum())
    row_count = len(report.rows) - int(report.is_discarded.sum())
    return f"It was trained on {row_count:,} rows of {data}, of which people have checked {verified_count:,}."


def _format_noise_rate(row: Any) -> str:
    if pd.isna(row.noise_rate):
        return "unknown"
    return f"{row.noise_rate:.0%} ({row.noise_low:.0%} to {row.noise_high:.0%})"


def _format_class_rows(report: LabelReport) -> str:
    classes = report.classes()
    rows = [
        [row.label, f"{row.rows:,}", f"{row.flagged:,}", _format_noise_rate(row), row.confused_with]
        for row in classes.nlargest(MAX_LISTED_CLASSES, "rows").sort_index().itertuples()
    ]
    if len(classes) > MAX_LISTED_CLASSES:
        rows.append([f"{len(classes) - MAX_LISTED_CLASSES:,} smaller classes", "", "", "", ""])
    return "\n".join(map(format_table_row, rows))


def _describe_label_noise(options: RobustOptions, report: LabelReport, choices: str) -> str:
    changed_options = [
        f"`{field.name}` = {escape_markdown(getattr(options, field.name))}"
        for field in fields(options)
        # The names of source columns may be people's names.
        if field.name not in ("method", "label_source_columns") and getattr(options, field.name) != field.default
    ]
    return Template((files(__package__) / "model_card.md").read_text("utf-8")).substitute(
        method=options.method,
        settings=", ".join(changed_options) or "none",
        choices=choices,
        headline=report.headline(),
        classes=_format_class_rows(report),
    )


def add_to_model_card(path: Path, options: RobustOptions, report: LabelReport, model: Any, choices: str) -> None:
    """Complete the card that `Trainer` wrote at `path`.

    Args:
        path (`Path`): The card, which is replaced atomically.
        options ([`RobustOptions`]): The options of the run.
        report ([`LabelReport`]): The report on the training labels.
        model (`torch.nn.Module`): The trained model.
        choices (`str`): Sentences on what the method chose during the run.
    """
    config = getattr(model, "config", None)
    card, provenance = ModelCard.load(path), read_provenance(config)
    card.data.tags = list(dict.fromkeys([*(card.data.get("tags") or []), TAG]))
    origin = ORIGIN_SENTENCE.search(card.text)
    data = origin[1] if origin and origin[1] not in UNNAMED_DATASETS else "an unnamed dataset"
    if data_name := getattr(config, "training_data", None):
        data = escape_markdown(data_name)
    # Trainer names the weights that this run loaded, unless they are in a directory. Its caller may name others.
    is_continued = len(provenance.run_ids) > 1
    if card.data.get("base_model") and not is_continued:
        provenance = Provenance(card.data.base_model, provenance.run_ids)
    if provenance.base_model and not os.path.isabs(provenance.base_model):
        card.data.base_model = provenance.base_model

    text = ORIGIN_SENTENCE.sub(lambda _: _describe_origin(provenance, data), str(card), count=1)
    text = re.sub(r"### Training results\n+(?=#)", "", text)
    text = set_section(text, "Model description", _describe_model(report, config))
    text = set_section(text, LIMITATIONS_TITLE, _describe_limitations(report, config))
    text = set_section(text, "Training and evaluation data", _describe_data(report, data))
    title = re.search(r"^# (.*)", card.text, re.MULTILINE)
    if usage := build_usage_section(model, title[1] if title else "."):
        text = set_section(text, USAGE_TITLE, usage, before=LIMITATIONS_TITLE)
    text = set_section(text, "Label noise and class balance", _describe_label_noise(options, report, choices))
    if sources := report.describe_sources(anonymous=True):
        text = set_section(text, "Label sources", format_code_block(sources))
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8")
