"""Reading sentences with an IOB tag for each word."""

import re
from typing import Any

import pandas as pd

from .cells import is_blank
from .column_names import VERIFIED_LABEL, find_column, format_row, require_column
from .label_lists import get_list_items
from .tables import read_table

TAG_COLUMNS = ("ner_tags", "tags", "labels", "label")
IOB_TAG = re.compile(r"O|[BI]-.+")


def parse_word_lists(column: pd.Series) -> pd.Series:
    """Return each cell as a list of strings. A CSV file holds a list as JSON or Python text."""
    lists = []
    for index, cell in column.items():
        items = get_list_items(cell)
        if items is None:
            raise ValueError(f"In {format_row(column, index)}, {column.name!r} holds {cell!r}. It must be a list.")
        lists.append(list(map(str, items)))
    return pd.Series(lists, column.index, object)


def parse_tags(column: pd.Series, words: pd.Series) -> pd.Series:
    """Return the tags of each row that has any, and validate them against its `words`."""
    tag_lists = parse_word_lists(column[column.notna() & ~column.map(is_blank).astype(bool)])
    for index, tags in tag_lists.items():
        if len(tags) != len(words[index]):
            problem = f"has {len(tags)} tags for {len(words[index])} tokens. Give one for each"
        elif invalid_tags := [tag for tag in tags if not IOB_TAG.fullmatch(tag)]:
            problem = f"has the tag {invalid_tags[0]!r}. Tags must be names such as O, B-PER and I-PER"
        else:
            continue
        raise ValueError(f"In {format_row(column, index)}, {column.name!r} {problem}.")
    return tag_lists


def find_tag_columns(table: pd.DataFrame, label_column: str | None) -> tuple[str, str]:
    """Return the table's column of words and its column of tags."""
    if not (word_column := find_column(table, "tokens")):
        raise ValueError(f"There is no column 'tokens'. The columns are {list(table.columns)}.")
    return word_column, require_column(table, "--label_column", *([label_column] if label_column else TAG_COLUMNS))


def read_tagged(
    source: str, label_column: str | None = None, test_label_column: str | None = None, encoding: str | None = None
) -> pd.DataFrame:
    """Read tagged sentences. Those without tokens or tags are left out.

    Args:
        source (`str`): A file or a Hub dataset with the column `tokens`.
        label_column (`str`, *optional*): The column of tags. The default is `ner_tags`, `tags`, `labels` or `label`.
        test_label_column (`str`, *optional*): The column of tags to test on. `label_column` fills its gaps.
        encoding (`str`, *optional*): The encoding of a text file that is not Unicode.

    Returns:
        `pandas.DataFrame`: `tokens`, `label`, the test tags as `verified_label`, and `split` if the file has one.

    Example:

    ```python
    sentences = read_tagged("sentences.jsonl", label_column="ner_tags")
    ```
    """
    table = read_table(source, ["tokens", *filter(None, [label_column]), *TAG_COLUMNS], encoding=encoding)
    word_column, tag_column = find_tag_columns(table, label_column)
    test_column = require_column(table, "--test_label_column", test_label_column) if test_label_column else tag_column
    words = parse_word_lists(table[word_column])
    columns: dict[str, Any] = {"tokens": words, "label": parse_tags(table[tag_column], words)}
    columns[VERIFIED_LABEL] = parse_tags(table[test_column], words).combine_first(columns["label"])
    if split_column := find_column(table, "split"):
        columns["split"] = table[split_column].astype(str).str.strip().str.casefold()
    sentences = pd.DataFrame(columns).loc[words.map(bool)].dropna(subset="label")
    if all(tag == "O" for tags in sentences["label"] for tag in tags):
        raise ValueError(f"The column {tag_column!r} marks no entities. Check --label_column.")
    return sentences


def tag_names(sentences: pd.DataFrame) -> list[str]:
    """Return the distinct tags of `sentences`.

    Args:
        sentences (`pandas.DataFrame`): From `read_tagged` or `demo_sentences`.

    Returns:
        `list[str]`: `O`, followed by the `B-` and `I-` tags of each entity type.

    Example:

    ```python
    assert tag_names(demo_sentences())[:3] == ["O", "B-LOC", "I-LOC"]
    ```
    """
    names = {tag for column in ("label", VERIFIED_LABEL) for tags in sentences[column] for tag in tags}
    return sorted(names, key=lambda tag: (tag[2:], tag))
