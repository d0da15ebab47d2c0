"""`robusttrainer predict`."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from ..data.records import PULL_REQUESTS
from ..files import atomic_path
from ..metrics.thresholds import PROBABILITY_DECIMALS
from .classifier import Classifier
from .output import validate_output_path
from .spreadsheet import format_csv_records, to_csv
from .terminal import escape_control_characters

PROBABILITY_SCALE = 10**PROBABILITY_DECIMALS
# The cell of each rounded probability, after its comma. All have the same width.
PROBABILITY_CELLS = np.array(
    [f",{step / PROBABILITY_SCALE:.{PROBABILITY_DECIMALS}f}" for step in range(PROBABILITY_SCALE + 1)], "S"
)


def _format_probabilities(probabilities: np.ndarray) -> list[str]:
    """Format each row's cells by table lookup. Formatting each float would take most of the time with many classes."""
    cells = PROBABILITY_CELLS[np.rint(probabilities * PROBABILITY_SCALE).astype(int)]
    return [row.tobytes().decode() for row in cells]


def _avoid_collisions(names: list[str], input_names: pd.Index) -> list[str]:
    """The input's columns keep their names, so ours get the prefix `new_`."""
    taken = set(input_names)
    while not taken.isdisjoint(names):
        names = [f"new_{name}" if name in taken else name for name in names]
    return names


@contextmanager
def _open_output(path: Path | None) -> Iterator[Callable[[str], object]]:
    """Yield a function that writes text to `path`, which appears only when it is complete, or to stdout."""
    if path is None:
        yield (
            (lambda text: sys.stdout.write(escape_control_characters(text)))
            if sys.stdout.isatty()
            else sys.stdout.write
        )
        return
    # Without the byte order mark, Excel would garble every character outside ASCII.
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8-sig", newline="") as file:
        yield file.write


def predict(flags: Namespace) -> None:
    output_path = validate_output_path(flags) if flags.output else None
    classifier = Classifier(flags.model, flags.batch_size)
    scorer, reader = classifier.scorer, classifier.create_reader(flags)
    table = reader.read_table(flags.rows, flags.split)
    inputs = classifier.read_inputs(reader, table, flags)
    probability_names = [f"p_{name}" for name in scorer.class_names] if scorer.has_probabilities else []
    empty_count = abstention_count = 0

    with _open_output(output_path) as write:
        for chunk_index, (chunk, outputs) in enumerate(classifier.iterate_outputs(inputs)):
            if not np.isfinite(outputs).all():
                raise ValueError(f"{flags.model} gives outputs that are not finite. Its weights are damaged.")
            is_empty = np.zeros(len(chunk), bool) if classifier.is_tabular else (chunk["text"] == "").to_numpy()
            answers = pd.DataFrame(scorer.build_prediction_columns(outputs, flags.threshold), chunk.index)
            answers = answers[~is_empty].reindex(chunk.index)
            empty_count += int(is_empty.sum())
            if flags.threshold:
                abstention_count += int((answers.iloc[:, 0][~is_empty].map(len) == 0).sum())

            if chunk_index == 0:
                file_row, *added = _avoid_collisions(["file_row", *answers, *probability_names], table.columns)
                write(to_csv(pd.DataFrame(columns=[file_row, *table.columns, *added])))
            file_rows = pd.Series(chunk.index + 1, chunk.index)
            cells = pd.concat([file_rows, table.loc[chunk.index].astype(object), answers], axis=1)
            records = format_csv_records(cells)[1:]
            if probability_names:
                probabilities = np.array(_format_probabilities(outputs), object)
                probabilities[is_empty] = "," * len(probability_names)
                records = [record + suffix for record, suffix in zip(records, probabilities, strict=True)]
            write("\n".join(records) + "\n")

    if pull_request_count := table.attrs.get(PULL_REQUESTS):
        print(f"Left out: {pull_request_count:,} pull requests.", file=sys.stderr)
    if empty_count:
        print(f"No prediction for {empty_count:,} of {len(table):,} rows, which have no text.", file=sys.stderr)
    if flags.threshold:
        print(f"No class for {abstention_count:,} of {len(table):,} rows, below the threshold.", file=sys.stderr)
    if classifier.truncated_count:
        print(classifier.describe_truncation(len(table)), file=sys.stderr)
