"""`Annotation`, and the rules by which `AnnotationStore` resolves the annotations of one example."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True, slots=True)
class Annotation:
    """One source's label for one example.

    Args:
        example_index (`int`): The example's row in the report or dataset.
        label: Any value that supports `==`. `None` is a discard from a person and an abstention from a model.
        source (`str`): The name of the reviewer or model. It is empty for an unnamed reviewer.
        is_human (`bool`): Whether a person gave the label. Only such labels verify an example.
        sampling_probability (`float`): The example's probability in the review queue, or 0 if it was not sampled.
        original_label: The example's label before any review, or `None` if it had none or that is unknown.
        overruled_labels (`tuple`): The labels of earlier annotations that this one overrules.
        is_settlement (`bool`): Whether it settles a disagreement.
        revision (`int`): How many times the example had been overruled or settled when this answer was given.
        origin_index (`int`): An index into `AnnotationStore.origins`. It distinguishes unnamed reviewers.
    """

    example_index: int
    label: Any
    source: str = ""
    is_human: bool = True
    sampling_probability: float = 0.0
    original_label: Any = None
    overruled_labels: tuple[Any, ...] = ()
    is_settlement: bool = False
    revision: int = 0
    origin_index: int = field(default=0, compare=False)

    def has_source(self, source: str, is_human: bool) -> bool:
        return self.source == source and self.is_human == is_human

    def repeats(self, other: "Annotation") -> bool:
        """Return whether this annotation says nothing that `other`, from the same source, does not."""
        overrules_more = any(label not in other.overruled_labels for label in self.overruled_labels)
        return self.label == other.label and self.revision <= other.revision and not overrules_more

    def overrules(self, earlier: "Annotation") -> bool:
        if earlier.label not in self.overruled_labels:
            return False
        # Two answers to the same earlier state are concurrent: they disagree, and neither overrules the other.
        is_concurrent = (
            earlier.revision >= self.revision
            and earlier.label in earlier.overruled_labels
            and all(label in self.overruled_labels for label in earlier.overruled_labels)
        )
        return not is_concurrent


def get_next_revision(seen_annotations: Iterable[Annotation]) -> int:
    """Return the revision of an answer whose author has seen `seen_annotations`."""
    return max((annotation.revision + 1 for annotation in seen_annotations if annotation.overruled_labels), default=0)


def _get_distinct(labels: Iterable[Any]) -> tuple[Any, ...]:
    """Drop repetitions. Labels may be lists, which cannot be hashed."""
    distinct = []
    for label in labels:
        if label not in distinct:
            distinct.append(label)
    return tuple(distinct)


def get_distinct_labels(annotations: Iterable[Annotation]) -> tuple[Any, ...]:
    return _get_distinct(annotation.label for annotation in annotations if annotation.is_human)


def get_active_annotations(annotations: Sequence[Annotation]) -> list[Annotation]:
    """Return the human annotations of one example that no later one overrules, oldest first."""
    return [
        annotation
        for index, annotation in enumerate(annotations)
        if annotation.is_human and not any(later.overrules(annotation) for later in annotations[index + 1 :])
    ]


def inherit_overruled_labels(annotation: Annotation, dropped: Iterable[Annotation]) -> Annotation:
    """Return `annotation` such that it also overrules what the `dropped` annotations did."""
    labels = _get_distinct(label for item in (annotation, *dropped) for label in item.overruled_labels)
    return replace(annotation, overruled_labels=labels, is_settlement=annotation.is_settlement or len(labels) > 1)


def is_disagreement(annotations: Sequence[Annotation]) -> bool:
    return len(annotations) > 1 and len(get_distinct_labels(get_active_annotations(annotations))) > 1


def _number_unnamed_reviewers(annotations: Sequence[Annotation]) -> list[Annotation]:
    """Name each active unnamed reviewer by the number of their origin, so that their answers stay distinct."""
    active = get_active_annotations(annotations)
    result: list[Annotation] = []
    for annotation in annotations:
        if not annotation.source and any(annotation is item for item in active):
            annotation = replace(annotation, source=f"reviewer {annotation.origin_index + 1}")
        # A file that was saved from this store repeats its annotations.
        if not any(replace(other, original_label=annotation.original_label) == annotation for other in result):
            result.append(annotation)
    return result


def normalize_unnamed(annotations: Sequence[Annotation]) -> list[Annotation]:
    """Number the unnamed reviewers of a disagreement, and otherwise keep only the last active unnamed annotation."""
    if is_disagreement(annotations):
        return _number_unnamed_reviewers(annotations)
    unnamed = [annotation for annotation in annotations if not annotation.source]
    if len(unnamed) <= 1:
        return list(annotations)
    kept = (get_active_annotations(unnamed) or unnamed)[-1]
    probability = max(annotation.sampling_probability for annotation in unnamed)
    merged = replace(inherit_overruled_labels(kept, unnamed), sampling_probability=probability)
    return [
        merged if annotation is kept else annotation
        for annotation in annotations
        if annotation.source or annotation is kept
    ]
