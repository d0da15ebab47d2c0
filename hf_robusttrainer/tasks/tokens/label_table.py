"""The label table for token classification. An answer lists the tag names of the row's labelled words."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from ...detection import UNLABELLED
from ..base.label_table import EncodedVotes, LabelTable, get_class_name
from .alignment import overlay_tags


class TokenTable(LabelTable):
    """Each labelled token is a label position. The optional column `word_index` has its index in the user's words."""

    task, has_columns = "tokens", False

    @classmethod
    def is_valid_answer(cls, answer: Any, names: list[str]) -> bool:
        return isinstance(answer, list) and all(name in names for name in answer)

    @classmethod
    def parse_label(cls, label: Any, names: list[str]) -> list[str]:
        """`label` has a name or an id for each word. Any -100 between them is skipped."""
        if not isinstance(label, list | tuple):
            raise ValueError(f"{label!r}, which is not a list with a class for each of its labelled words")
        return [get_class_name(tag, names) for tag in label if tag != UNLABELLED]

    def encode_answer(self, answer: list[str]) -> np.ndarray:
        return np.array([self.names.index(name) for name in answer], np.int64)

    def decode_answer(self, values: np.ndarray) -> list[str]:
        return [self.names[class_id] for class_id in values]

    def _count_positions(self, row: int) -> int:
        return int(self.bounds[row + 1] - self.bounds[row])

    def parse_answer(self, row: int, label: Any) -> list[str]:
        answer = super().parse_answer(row, label)
        if len(answer) != self._count_positions(row):
            raise ValueError(
                f"Row {row} has {self._count_positions(row)} labelled words. "
                f"Give a list with a class for each, not {label!r}."
            )
        return answer

    def get_word_indices(self, rows: Any) -> list[list[int] | None]:
        if "word_index" not in self.table:
            return super().get_word_indices(rows)
        return [
            None if (indices < 0).any() or (indices == np.arange(len(indices))).all() else indices.tolist()
            for indices in self.split_by_row(self.table["word_index"], rows)
        ]

    def adapt_answer(self, row: int, answer: Any, entry: Mapping[str, Any]) -> Any:
        """Another tokenizer or `max_length` may have given the row other label positions."""
        if len(answer) == self._count_positions(row):
            return answer
        lines = self.table[self.get_slice(row)]
        class_ids = lines["label_before_review"].where(lines["label_before_review"] >= 0, lines["label"])
        if not len(lines) or (class_ids < 0).any():
            return None
        row_tags = self.decode_answer(class_ids.to_numpy())
        return overlay_tags(answer, entry["was"], entry.get("word_indices"), row_tags, self.get_word_indices([row])[0])

    def encode_votes(self, rows: np.ndarray, answer_ids: np.ndarray, answers: Sequence[Any]) -> EncodedVotes:
        """A vote has a tag for each label position or for each of the user's words."""
        encoded_answers = [self.encode_answer(answer) for answer in answers]
        values, position_indices = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        for row, answer_id, word_indices in zip(rows, answer_ids, self.get_word_indices(rows), strict=True):
            tags, position_count = encoded_answers[answer_id], self._count_positions(row)
            is_aligned = len(tags) == position_count or word_indices is None
            indices = np.arange(position_count) if is_aligned else np.array(word_indices)
            if indices.max(initial=-1) >= len(tags):
                raise ValueError(
                    f"Row {row} has {position_count} labelled words, and a source gives it {len(tags)} tags."
                )
            values.append(tags[indices])
            position_indices.append(self.bounds[row] + np.arange(position_count))
        vote_indices = np.arange(len(rows)).repeat(np.diff(self.bounds)[rows])
        return EncodedVotes(vote_indices, np.concatenate(position_indices), np.concatenate(values))

    def spans(self, row: int) -> list[dict[str, Any]]:
        """Return the runs of flagged words in `row`, each from `start` to before `end`."""
        lines, spans = self.table[self.get_slice(row)], []
        for is_flagged, group in groupby(lines.itertuples(), lambda line: line.flagged):
            if not is_flagged:
                continue
            words = list(group)
            span = {"start": words[0].position, "end": words[-1].position + 1}
            if "text" in lines:
                span["text"] = " ".join(word.text for word in words)
            span["label"] = [self.names[word.label] for word in words]
            span["suggested"] = [self.names[word.suggested_label] for word in words]
            spans.append(span)
        return spans

    def get_display_columns(self, rows: Any) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {}
        for id_column, name_column in (("label", "label_name"), ("suggested_label", "suggested_name")):
            columns[id_column] = [part.tolist() for part in self.split_by_row(self.table[id_column], rows)]
            columns[name_column] = self.get_answers(rows, id_column)
        flags = zip(rows, self.split_by_row(self.table["flagged"], rows), strict=True)
        return columns | {"spans": [self.spans(row) if is_flagged.any() else [] for row, is_flagged in flags]}

    def to_pandas(self) -> pd.DataFrame:
        table, names = super().to_pandas(), dict(enumerate(self.names))
        return table.assign(label_name=table["label"].map(names), suggested_name=table["suggested_label"].map(names))
