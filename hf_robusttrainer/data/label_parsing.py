"""Parsing the labels of all of a table's sources against one list of classes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from .class_names import ClassMatcher, count_labels, describe_spellings, infer_classes
from .column_names import VERIFIED_LABEL
from .label_cells import LabelCells
from .label_format import LabelFormat
from .votes import Votes, drop_abstentions, validate_votes

SEVERAL_LABELS = "with several labels (choose among them with --classes)"
EMPTY_SOURCE_MESSAGE = "The source column {!r} has no label in any row. Fill it in, or leave it out."


@dataclass(frozen=True)
class ParsedLabels:
    """Each frame and mask is indexed by example.

    Args:
        labels (`pandas.DataFrame`): `label`, and `verified_label` if the table has one.
        votes (`pandas.DataFrame`): `source` and `label`.
        exclusion_masks (`dict[str, pandas.Series]`): The examples whose own label is unusable, for each cause.
        notes (`list[str]`): Sentences on the labels that were merged or ignored.
    """

    labels: pd.DataFrame
    votes: pd.DataFrame
    exclusion_masks: dict[str, pd.Series]
    notes: list[str]


def _find_other_labels(label_counts: Counter[str], classes: Sequence[str]) -> list[str]:
    """Return the labels that are not among `classes`, the most frequent first."""
    matcher = ClassMatcher(classes)
    return [name for name, _ in label_counts.most_common() if matcher.find(name) is None]


def _parse_votes(
    votes: Votes, cells: LabelCells, label_format: LabelFormat, classes: Sequence[str], may_be_empty: bool
) -> pd.DataFrame:
    labels = label_format.parse_sparse(votes.cells, classes)
    if labels.isna().all() and not may_be_empty:
        raise ValueError(EMPTY_SOURCE_MESSAGE.format(votes.cells.name))
    example_indices = cells.example_indices.loc[labels.index].to_numpy()
    return pd.DataFrame({"source": votes.sources, "label": labels.array}, example_indices).dropna(subset="label")


def _concatenate_votes(frames: list[pd.DataFrame], like: pd.Series) -> pd.DataFrame:
    """Of a source's votes on one example, the last one counts."""
    if not frames:
        return pd.DataFrame({"source": pd.Series(index=like.index[:0], dtype=str), "label": like.iloc[:0]})
    votes = pd.concat(frames)
    is_replaced = pd.MultiIndex.from_arrays([votes.index, votes["source"]]).duplicated(keep="last")
    return votes[~is_replaced].sort_index(kind="stable")


def _get_exclusion_masks(
    labels: pd.Series, label_lists: list[list[str]], other_labels: list[str], other_cause: str
) -> dict[str, pd.Series]:
    """Distinguish the causes for which a cell with labels gave no class."""
    other_names = set(other_labels)
    is_unusable = labels.isna() & pd.Series(list(map(bool, label_lists)), labels.index)
    has_only_others = pd.Series(list(map(other_names.issuperset, label_lists)), labels.index)
    return {SEVERAL_LABELS: is_unusable & ~has_only_others, other_cause: is_unusable & has_only_others}


def parse_label_cells(
    cells: LabelCells, label_format: LabelFormat, classes: Sequence[str] | None, is_evaluation: bool
) -> ParsedLabels:
    """The classes are `classes`, or else those of the own label column, or else those of all sources."""
    index = pd.Index(cells.example_indices.unique())
    own_cells = pd.Series(None, index, object) if cells.own_cells is None else cells.own_cells
    own_lists = label_format.list_labels(own_cells, classes)
    own_counts = count_labels(own_lists)

    all_votes, vote_counts = [], Counter[str]()
    for votes in cells.votes:
        if votes.cells.empty and not is_evaluation:
            raise ValueError(EMPTY_SOURCE_MESSAGE.format(votes.cells.name))
        remaining_votes, counts = drop_abstentions(votes, label_format, classes or list(own_counts))
        all_votes.append(remaining_votes)
        vote_counts += counts
    labels = label_format.parse(own_cells, classes or (None if own_counts else infer_classes(vote_counts)))
    class_names = label_format.get_class_names(labels)

    other_labels = _find_other_labels(own_counts, class_names)
    for votes in [] if is_evaluation else all_votes:
        validate_votes(votes, label_format, class_names, ignored_labels=other_labels)
    vote_frames = [_parse_votes(votes, cells, label_format, class_names, is_evaluation) for votes in all_votes]

    frame, notes = labels.to_frame("label"), describe_spellings(own_counts + vote_counts, class_names)
    if cells.verified_cells is not None:
        verified_labels = label_format.parse_sparse(cells.verified_cells, class_names).dropna()
        verified_labels.index = pd.Index(cells.example_indices.loc[verified_labels.index])
        frame[VERIFIED_LABEL] = verified_labels[~verified_labels.index.duplicated(keep="last")].reindex(index)
        verified_counts = count_labels(label_format.list_labels(cells.verified_cells, class_names))
        if ignored_labels := _find_other_labels(verified_counts, class_names):
            ignored_count = sum(verified_counts[name] for name in ignored_labels)
            notes.append(f"Verified labels of other classes, ignored: {ignored_count:,}, such as {ignored_labels[:3]}.")
    if is_evaluation and other_labels and label_format.is_multi_label:
        notes.append(f"Not scored: {len(other_labels):,} classes that the model lacks, such as {other_labels[:3]}.")
    scope = "that the model lacks" if is_evaluation else "outside --classes"
    other_cause = f"of classes {scope}, such as {other_labels[:3]}"
    # Without `classes`, a label that only occurs beside others is not a class, and its rows have several labels.
    exclusion_masks = _get_exclusion_masks(labels, own_lists, other_labels if classes else [], other_cause)
    return ParsedLabels(frame, _concatenate_votes(vote_frames, like=labels), exclusion_masks, notes)
