"""`robusttrainer apply` for sentences with a tag for each word."""

from argparse import Namespace
from pathlib import Path

import pandas as pd
from datasets import Dataset

from ..annotations.applying import apply_decisions
from ..annotations.decisions import Decisions
from ..data.column_names import find_column, normalize_column_name
from ..data.rewriting.edit import Edit
from ..data.rewriting.files import write_edited_copy
from ..data.tables import read_table
from ..data.tagged import TAG_COLUMNS, find_tag_columns, parse_tags, parse_word_lists
from ..review.report import LabelReport
from ..tasks import get_task
from .apply_examples import INDEX_COLUMN, ApplyResult


def _parse_sentences(table: pd.DataFrame, label_column: str | None) -> pd.DataFrame:
    """Return `tokens` and `label` for the rows that have tags."""
    word_column, tag_column = find_tag_columns(table, label_column)
    words = parse_word_lists(table[word_column])
    sentences = pd.DataFrame({"tokens": words, "label": parse_tags(table[tag_column], words)})
    return sentences[words.map(bool)].dropna(subset="label")


def _get_corrected_tags(
    table: pd.DataFrame, sentences: pd.DataFrame, decisions: list[Decisions]
) -> dict[int, list[str]]:
    """Return the tags of each sentence that was not discarded."""
    columns = {name: sentences[name].tolist() for name in sentences} | {INDEX_COLUMN: sentences.index.tolist()}
    for name in {name for file in decisions for name in file.identity_columns}.difference(columns):
        if column := find_column(table, name):
            columns[name] = table[column].loc[sentences.index].tolist()
    reviewed = apply_decisions(Dataset.from_dict(columns), *decisions, label_column="label").with_format("arrow")[:]
    return dict(zip(reviewed[INDEX_COLUMN].to_pylist(), reviewed["label"].to_pylist(), strict=True))


def apply_to_tags(
    flags: Namespace, decisions: list[Decisions], report: LabelReport | None, output: Path
) -> ApplyResult:
    """Correct the file's column of tags. A discarded sentence loses its tags."""
    if report is not None:
        raise ValueError("--consensus needs one label for each row. To correct tags, pass only --decisions.")
    known_names = set(map(normalize_column_name, ["tokens", *TAG_COLUMNS, *filter(None, [flags.label_column])]))
    table = read_table(flags.rows, known_names, encoding=flags.encoding)
    _, tag_column = find_tag_columns(table, flags.label_column)
    sentences = _parse_sentences(table, tag_column)
    new_tags = _get_corrected_tags(table, sentences, decisions)
    changes = {
        index: (tags, new_tags.get(index)) for index, tags in sentences["label"].items() if tags != new_tags.get(index)
    }

    def is_correct(path: Path) -> bool:
        written = _parse_sentences(read_table(str(path), known_names, encoding=flags.encoding), tag_column)
        return written["label"].to_dict() == new_tags and written["tokens"].equals(
            sentences["tokens"].loc[written.index]
        )

    relabeler = get_task(flags.task).relabeler_class(table[tag_column], [])
    edit = Edit(Path(flags.rows), known_names, tag_column, table[tag_column].to_dict(), changes, lambda _: relabeler)
    write_edited_copy([edit], flags.encoding, is_correct, output)
    return ApplyResult(changes, len(sentences))
