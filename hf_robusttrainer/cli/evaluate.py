"""`robusttrainer evaluate`."""

import json
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..annotations.decisions import Decisions
from ..data.column_names import find_column
from ..files import atomic_path, create_format_stamp
from ..tasks.base.score_tables import Metrics, get_metric_title
from ..tasks.base.scoring import Scorer
from .card import THRESHOLDS_TITLE, format_output, update_card
from .classifier import Classifier
from .evaluation_rows import use_gold_column_if_alone
from .labelled_data import build_labelled_data, get_evaluation_labels
from .output import validate_output_path
from .seen_rows import find_seen_rows
from .terminal import print_message


def describe_seen_rows(scorer: Scorer, metrics: Metrics) -> str | None:
    """Say how many of the scored rows the model was trained on, and give its score on the others."""
    seen_count = metrics["rows"] - metrics["unseen_rows"]
    if not seen_count:
        return None
    note = f"{seen_count:,} of {metrics['rows']:,} evaluation rows have a duplicate or near duplicate in training."
    if not metrics["unseen_rows"]:
        return f"{note} These scores say nothing about new rows."
    title, score = get_metric_title(scorer.main_metric), scorer.format_score(metrics[f"unseen_{scorer.main_metric}"])
    return f"{note} On the other {metrics['unseen_rows']:,}, {title} is {score}."


def _save_thresholds(directory: Path, updates: dict[str, Any], description: str) -> None:
    if not updates:
        raise ValueError("No thresholds were found, so none were saved. Lower --precision, or give more new rows.")
    config_path = directory / "config.json"
    config = json.loads(config_path.read_bytes()) | updates
    with atomic_path(config_path) as partial:
        partial.write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")
    update_card(directory, {THRESHOLDS_TITLE: format_output(description)})
    print_message(f"The thresholds are saved in {config_path}.")


def evaluate(flags: Namespace) -> None:
    output_path = validate_output_path(flags) if flags.output else None
    if flags.save_thresholds and not Path(flags.model).is_dir():
        raise ValueError(f"--save_thresholds needs a model's directory, and {flags.model} is not one. Download it.")
    decisions = [Decisions.load(path) for path in flags.decisions]
    classifier = Classifier(flags.model, flags.batch_size)
    scorer, trained_label_column = classifier.scorer, getattr(classifier.config, "label_column", None)
    reader = replace(
        classifier.create_reader(flags),
        label_column=flags.label_column,
        source_columns=flags.source_columns,
        annotator_column=flags.annotator_column,
        extra_columns=[name for name in (trained_label_column, flags.verified_column) if name],
    )
    table = reader.read_table(flags.rows, flags.split)
    if not flags.label_column:
        reader = replace(reader, label_column=trained_label_column and find_column(table, trained_label_column))
        reader = use_gold_column_if_alone(reader, table)
    inputs = classifier.read_inputs(reader, table, flags)
    examples = reader.get_evaluation_examples(table, scorer.class_names, needs_text=not classifier.is_tabular)
    print_message(examples.describe())
    rows = build_labelled_data(examples, table, flags.verified_column, decisions).rows.dropna(subset="label")
    if rows.empty:
        raise ValueError("--decisions discard every labelled row, so none is left to score.")
    is_seen = None if classifier.is_tabular else find_seen_rows(flags.model, rows["text"])
    labels = get_evaluation_labels(rows.assign(is_seen=False if is_seen is None else is_seen))
    metrics = scorer.evaluate(classifier.compute_outputs(inputs.loc[rows.index]), labels, flags.precision)

    if classifier.truncated_count:
        print_message(classifier.describe_truncation(len(rows)))
    if note := describe_seen_rows(scorer, metrics):
        print_message(note)
    print_message(f"\n{scorer.describe(metrics)}")
    thresholds = scorer.describe_thresholds(metrics)
    if thresholds and (flags.precision is not None or flags.save_thresholds or not metrics["saved_thresholds"]):
        print_message(f"\n{thresholds}")
    if output_path:
        with atomic_path(output_path) as partial:
            partial.write_text(json.dumps(create_format_stamp("robusttrainer-evaluation") | metrics, indent=2))
    if flags.save_thresholds:
        _save_thresholds(Path(flags.model), scorer.get_config_updates(metrics), thresholds)
    elif scorer.get_config_updates(metrics) and (flags.precision is not None or not metrics["saved_thresholds"]):
        print_message("To save these thresholds with the model, pass --save_thresholds.")
