"""The label column of a token classification dataset: a tag for each word, or for each token after tokenising."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from ...detection import UNLABELLED
from ..base.dataset_column import DatasetColumn
from .alignment import overlay_tags


class TokenDatasetColumn(DatasetColumn):
    """Each value is a list of tag ids, with -100 for ignored tokens. Its label is the tuple of the other ids."""

    usual_names = ("labels", "label", "ner_tags", "tags")
    can_ignore_rows = True

    @classmethod
    def from_arrow(cls, values: pa.ChunkedArray, feature: Any, class_names: list[str]) -> DatasetColumn:
        if not pa.types.is_nested(values.type):
            raise ValueError(f"Decisions for tokens need a list of tags for each row, and the type is {values.type}.")
        if "string" in str(values.type):
            return TagNameDatasetColumn(feature, values.to_pylist(), class_names)
        return cls(feature, values.to_pylist())

    @classmethod
    def create_unlabelled(cls, row_count: int, class_names: list[str]) -> DatasetColumn:
        raise ValueError(
            "Token classification needs a label column, which marks the tokens to classify. Name it with label_column, "
            f"or call it one of {list(cls.usual_names)}."
        )

    def decode_value(self, value: Any) -> Any:
        return tuple(tag for tag in value or () if tag != UNLABELLED) or None

    def encode_label(self, label: Any, current_value: Any) -> Any:
        if label is None:
            return [UNLABELLED] * len(current_value)
        if len(label) == len(current_value):
            return list(label)
        if len(label) != len(self.decode_value(current_value) or ()):
            raise ValueError(
                "A discarded sentence has lost the positions of its tags. Apply the decisions to the original dataset."
            )
        tags = iter(label)
        return [UNLABELLED if tag == UNLABELLED else next(tags) for tag in current_value]

    def encode_answer(
        self, answer: Any, class_ids: Mapping[str, int], entry: Mapping[str, Any], original_label: Any
    ) -> Any:
        """An answer covers the words that the model saw. Truncated words and words without tokens keep their tags."""
        if not set(answer) <= class_ids.keys():
            return None
        tags = [class_ids[name] for name in answer]
        if original_label is None or len(tags) == len(original_label):
            return tuple(tags)
        reviewed_tags = [class_ids.get(name) for name in entry["was"] or ()]
        return tuple(overlay_tags(tags, reviewed_tags, entry.get("word_indices"), original_label))


class TagNameDatasetColumn(TokenDatasetColumn):
    """Each value is a list of tag names, one for each word. A discarded row is removed."""

    can_ignore_rows = False

    def __init__(self, feature: Any, values: list[Any], class_names: list[str]) -> None:
        super().__init__(feature, values)
        self._names = list(dict.fromkeys([*class_names, *(name for value in values for name in value or ())]))
        self._class_ids = {name: class_id for class_id, name in enumerate(self._names)}
        self.class_names = self._names

    def decode_value(self, value: Any) -> Any:
        return tuple(self._class_ids[name] for name in value or ()) or None

    def encode_label(self, label: Any, current_value: Any) -> Any:
        return current_value if label is None else [self._names[class_id] for class_id in label]
