"""The rows on which `train` scores its model: those of `--eval_file`, or a holdout."""

from argparse import Namespace
from dataclasses import dataclass, replace

import pandas as pd

from ..data.column_names import VERIFIED_LABEL, find_column
from ..data.example_reader import ExampleReader
from ..detection.duplicates import has_text_duplicate
from ..errors import explain_errors
from ..recipe.held_out import find_duplicate_groups, select_holdout
from ..tasks import find_file_column, get_class_names
from .labelled_data import build_labelled_data
from .seen_rows import find_seen_rows

DEFAULT_HOLDOUT_FRACTION = 0.1
# The limits of the default holdout. Fewer rows say next to nothing, and more are of more use in training.
MIN_HOLDOUT_ROWS, MAX_HOLDOUT_ROWS = 20, 5000
SCARCE_FRACTION = 0.5


@dataclass(frozen=True)
class EvaluationRows:
    """The rows to score on, and a `note` for the user.

    Args:
        rows (`pandas.DataFrame`, *optional*): As `LabelledData.rows`, with a `group` of duplicates, and whether the
            row `is_seen` in training. `None` if the model cannot be scored.
        note (`str`): How the rows were chosen, or why there are none.
    """

    rows: pd.DataFrame | None
    note: str


def use_gold_column_if_alone(reader: ExampleReader, table: pd.DataFrame) -> ExampleReader:
    """Return a reader of `verified_label`, if `table` has that column and not the one that `reader` expects."""
    expected_names = [reader.label_column] if reader.label_column else reader.file_column.default_names
    gold_column = find_column(table, VERIFIED_LABEL)
    return (
        replace(reader, label_column=gold_column) if gold_column and not find_column(table, *expected_names) else reader
    )


def read_eval_file(
    flags: Namespace, reader: ExampleReader, training_rows: pd.DataFrame, earlier_models: list[str]
) -> EvaluationRows:
    """Read `--eval_file`, without the rows that one of `earlier_models` was trained on."""
    table = reader.read_table(flags.eval_file, "test")
    # An evaluation file need not have the training file's other sources.
    source_columns = [name for name in reader.source_columns or [] if find_column(table, name)]
    annotator_column = reader.annotator_column and find_column(table, reader.annotator_column)
    reader = replace(reader, source_columns=source_columns, annotator_column=annotator_column)
    with explain_errors(f"Cannot score on {flags.eval_file}, which is read with the training file's flags"):
        examples = use_gold_column_if_alone(reader, table).get_evaluation_examples(
            table, get_class_names(training_rows)
        )
    verified_column = flags.verified_column and find_column(table, flags.verified_column)
    rows = build_labelled_data(examples, table, verified_column, []).rows
    notes = [f"{flags.eval_file}: {examples.describe()}"]
    for name in earlier_models:
        is_seen = find_seen_rows(name, rows["text"])
        if is_seen is None:
            notes.append(f"There is no record of the rows that {name} was trained on, so these must be newer.")
        elif is_seen.all():
            raise ValueError(f"{name} was trained on every row of {flags.eval_file}. Name an --eval_file of new rows.")
        elif is_seen.any():
            notes.append(f"Not scored: {is_seen.sum():,} that {name} was trained on.")
            rows = rows[~is_seen]
    rows = rows.assign(
        group=find_duplicate_groups(rows), is_seen=has_text_duplicate(rows["text"], training_rows["text"])
    )
    return EvaluationRows(rows, " ".join(notes))


def hold_out_rows(flags: Namespace, rows: pd.DataFrame, earlier_models: list[str]) -> EvaluationRows:
    """Select labelled rows that none of `earlier_models` was trained on."""
    if flags.held_out_share == 0:
        return EvaluationRows(None, "No rows are held out, so the model is not scored.")
    is_labelled = rows["label"].notna().to_numpy()
    if not is_labelled.any():
        return EvaluationRows(None, "The file has no labels to score the model on. For scores, give an --eval_file.")
    # Scarce annotations teach the most. They were also chosen for being in doubt, which would bias a score.
    is_excluded = ~is_labelled
    is_verified, has_model_answer = rows["is_verified"].to_numpy(), rows["has_model_answer"].to_numpy()
    if is_verified[is_labelled].mean() < SCARCE_FRACTION:
        is_excluded |= is_verified
    if has_model_answer.mean() < SCARCE_FRACTION:
        is_excluded |= has_model_answer
    for name in earlier_models:
        is_seen = find_seen_rows(name, rows["text"])
        if is_seen is None:
            return EvaluationRows(
                None,
                f"There is no record of the rows that {name} was trained on, so none can be held out. For scores, "
                "keep its report directory beside it, or give an --eval_file of newer rows.",
            )
        is_excluded |= is_seen

    fraction = flags.held_out_share or min(DEFAULT_HOLDOUT_FRACTION, MAX_HOLDOUT_ROWS / is_labelled.sum())
    groups = select_holdout(rows, find_file_column(rows["label"]).get_strata(rows["label"]), is_excluded, fraction)
    condition = f" that {' and '.join(earlier_models)} never saw" if earlier_models else ""
    if len(groups) < (1 if flags.held_out_share else MIN_HOLDOUT_ROWS):
        return EvaluationRows(
            None,
            f"Only {len(groups)} rows{condition} could be held out, which is too few to score a model on. For scores, "
            "give an --eval_file, or a larger --held_out_share.",
        )
    return EvaluationRows(
        rows.loc[groups.index].assign(group=groups, is_seen=False),
        f"Holding out {len(groups):,} rows{condition}, to score the model on. To train on them too, pass "
        "--held_out_share 0.",
    )
