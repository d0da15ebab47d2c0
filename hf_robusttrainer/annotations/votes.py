"""Converts votes, one for each row and source, to the `SourceAnnotations` of the label model."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..detection.sources import SourceAnnotations
from ..tasks import LabelTable


def _replace_names(label: Any, aliases: Mapping[str, str]) -> Any:
    """Return `label`, which may be a list, with each name in `aliases` replaced."""
    if isinstance(label, list):
        return [_replace_names(item, aliases) for item in label]
    return aliases.get(label, label) if isinstance(label, str) else label


def parse_votes(
    votes: pd.DataFrame, table_class: type[LabelTable], class_names: list[str], aliases: Mapping[str, str]
) -> tuple[np.ndarray, list[Any]]:
    """Parse each distinct label once.

    Args:
        votes (`pandas.DataFrame`): The columns `row`, `source` and `label`, which is a JSON string.
        table_class (`type[LabelTable]`): The task's label table.
        class_names (`list[str]`): The name of each class id or output.
        aliases (`Mapping`): From other names of classes to those in `class_names`.

    Returns:
        `tuple`: For each vote, the index of its answer or -1 for an abstention; and the answers.
    """
    label_ids, texts = pd.factorize(votes["label"])
    labels = table_class.disambiguate_labels([_replace_names(json.loads(text), aliases) for text in texts], class_names)
    answers, answer_ids = [], np.full(len(labels), -1)
    for label_id, label in enumerate(labels):
        if table_class.is_abstention(label):
            continue
        try:
            answers.append(table_class.parse_label(label, class_names))
        except ValueError as error:
            vote = votes[label_ids == label_id].iloc[0]
            raise ValueError(f"The label source {vote['source']!r} gives row {vote['row']} {error}.") from error
        answer_ids[label_id] = len(answers) - 1
    return answer_ids[label_ids], answers


def encode_votes(
    votes: pd.DataFrame, label_table: LabelTable, aliases: Mapping[str, str] | None = None
) -> SourceAnnotations:
    """Expand the `votes` of `parse_votes` to the label positions of `label_table`, without abstentions."""
    answer_ids, answers = parse_votes(votes, type(label_table), label_table.names, aliases or {})
    is_answer = answer_ids >= 0
    source_ids, names = pd.factorize(votes["source"][is_answer])
    encoded = label_table.encode_votes(votes["row"].to_numpy(np.int64)[is_answer], answer_ids[is_answer], answers)
    return SourceAnnotations(
        names=tuple(names),
        indices=torch.tensor(encoded.position_indices, dtype=torch.long),
        source_ids=torch.tensor(source_ids[encoded.vote_indices], dtype=torch.long),
        labels=torch.tensor(encoded.values, dtype=torch.float32 if label_table.is_numeric else torch.long),
    )


def _map_source_ids(annotations: SourceAnnotations, names: list[str]) -> torch.Tensor:
    """Return the index in `names` of each annotation's source."""
    ids = {name: source_id for source_id, name in enumerate(names)}
    return torch.tensor([ids[name] for name in annotations.names], dtype=torch.long)[annotations.source_ids]


def remove_source_annotations(annotations: SourceAnnotations, removed: SourceAnnotations) -> SourceAnnotations:
    """Return `annotations` without those whose label position and source name are in `removed`."""
    names = list(dict.fromkeys([*annotations.names, *removed.names]))
    keys, removed_keys = (
        table.indices * len(names) + _map_source_ids(table, names) for table in (annotations, removed)
    )
    return annotations.select(~torch.isin(keys, removed_keys))


def merge_source_annotations(first: SourceAnnotations, second: SourceAnnotations) -> SourceAnnotations | None:
    """Return the annotations of both tables, without sources that have none. `second` wins where both have one."""
    first = remove_source_annotations(first, second)
    names = list(dict.fromkeys([*first.names, *second.names]))
    used_ids, source_ids = torch.cat([first.source_ids, _map_source_ids(second, names)]).unique(return_inverse=True)
    if not len(used_ids):
        return None
    return SourceAnnotations(
        names=tuple(names[source_id] for source_id in used_ids.tolist()),
        indices=torch.cat([first.indices, second.indices]),
        source_ids=source_ids,
        labels=torch.cat([first.labels, second.labels]),
    )
