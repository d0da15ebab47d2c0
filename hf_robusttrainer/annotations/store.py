"""`AnnotationStore`: the only code that adds, replaces or resolves an annotation."""

import logging
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from typing import Any, Self

from .annotation import (
    Annotation,
    get_active_annotations,
    get_distinct_labels,
    get_next_revision,
    inherit_overruled_labels,
    is_disagreement,
    normalize_unnamed,
)

__all__ = ["Annotation", "AnnotationStore"]

logger = logging.getLogger(f"transformers.{__name__}")


class AnnotationStore:
    """The annotations of a report's or dataset's examples, with at most one answer per example and source.

    An example is verified if all its active human annotations agree. An annotation is active unless a later round or a
    settlement has overruled it. A model's annotations never verify an example.

    Args:
        earlier_annotations (`Iterable[Annotation]`): The annotations of earlier rounds. A new answer overrules them.
        origin (`str`): What messages call `earlier_annotations`.

    Example:

    ```python
    >>> store = AnnotationStore()
    >>> store.add_annotation(7, "bug", source="ann")
    >>> store.add_annotation(7, "feature", source="bob")
    >>> list(store.get_disagreements())
    [7]
    >>> store.settle_disagreement(7, "bug", source="carol")
    >>> store.resolve_labels()[7].label
    'bug'
    ```
    """

    def __init__(self, earlier_annotations: Iterable[Annotation] = (), origin: str = "the earlier review") -> None:
        self.origins: tuple[str, ...] = ()
        # Ordered by each example's latest change.
        self._annotations: dict[int, tuple[Annotation, ...]] = {}
        self.merge_annotations(earlier_annotations, origin)
        self._earlier_annotations = dict(self._annotations)

    def copy(self) -> Self:
        """Return a store that can be changed without changing this one."""
        store = copy(self)
        store._annotations = dict(self._annotations)
        return store

    def _set_annotations(self, example_index: int, annotations: Iterable[Annotation]) -> None:
        self._annotations.pop(example_index, None)
        if annotations := tuple(annotations):
            self._annotations[example_index] = annotations

    def _replace_own_annotation(self, annotation: Annotation) -> None:
        current = self._annotations.get(annotation.example_index, ())
        others = [
            other
            for other in current
            if not other.has_source(annotation.source, annotation.is_human)
            or (annotation.is_settlement and not other.is_settlement and other.source)
        ]
        source_annotations = [other for other in current if other not in others]
        inherited_probability = max((other.sampling_probability for other in source_annotations), default=0.0)
        annotation = replace(
            annotation,
            sampling_probability=inherited_probability or annotation.sampling_probability,
            origin_index=len(self.origins),
        )
        self._set_annotations(annotation.example_index, [*others, annotation])

    def add_annotation(
        self,
        example_index: int,
        label: Any,
        source: str = "",
        sampling_probability: float | None = None,
        *,
        is_human: bool = True,
    ) -> None:
        """Record an answer. It replaces the same source's answer, and a person's overrules those of earlier rounds.

        Args:
            example_index (`int`): The example's row.
            label: The answer. `None` is a discard from a person and an abstention from a model.
            source (`str`): The name of the reviewer or model.
            sampling_probability (`float`, *optional*): The example's probability, if the review queue offered it.
            is_human (`bool`): Whether a person gave the answer.
        """
        if not is_human and not source:
            raise ValueError("An annotation with is_human=False needs a source: the name of the model.")
        annotation = Annotation(int(example_index), label, source, is_human, float(sampling_probability or 0))
        self._replace_own_annotation(self.overrule_earlier_rounds(annotation) if is_human else annotation)

    def overrule_earlier_rounds(self, annotation: Annotation) -> Annotation:
        """Return a person's new `annotation` with the fields by which it overrules the answers of earlier rounds."""
        earlier = self._earlier_annotations.get(annotation.example_index, ())
        current = self._annotations.get(annotation.example_index, ())
        settlements = [other for other in current if other.is_settlement and other.has_source(annotation.source, True)]
        overruled = get_distinct_labels(earlier)
        if settlements or len(overruled) > 1 or any(other.overruled_labels for other in earlier):
            revision = max([get_next_revision(earlier), *(settlement.revision for settlement in settlements)])
            annotation = replace(annotation, overruled_labels=overruled, is_settlement=True, revision=revision)
            return inherit_overruled_labels(annotation, [*earlier, *settlements])
        is_unnamed_confirmation = not annotation.source and overruled == (annotation.label,)
        return annotation if is_unnamed_confirmation else replace(annotation, overruled_labels=overruled)

    def settle_disagreement(self, example_index: int, label: Any, source: str = "") -> None:
        """Record an answer that overrules every reviewer's answer for the example. All answers stay in the store.

        Args:
            example_index (`int`): The example's row.
            label: The final answer, or `None` to discard the example.
            source (`str`): The name of the reviewer who settles.
        """
        current = self.get_annotations(example_index)
        settlement = Annotation(
            example_index=int(example_index),
            label=label,
            source=source,
            overruled_labels=get_distinct_labels(current),
            is_settlement=True,
            revision=get_next_revision(current),
        )
        self._set_annotations(example_index, current)
        self._replace_own_annotation(inherit_overruled_labels(settlement, current))

    def remove_annotation(self, example_index: int, source: str = "", *, is_human: bool = True) -> None:
        """Undo a source's latest answer for an example. Other sources' answers and earlier rounds stay.

        Args:
            example_index (`int`): The example's row.
            source (`str`): The name of the reviewer or model.
            is_human (`bool`): Whether `source` is a person.
        """
        earlier = self._earlier_annotations.get(example_index, ())
        added = [annotation for annotation in self._annotations.get(example_index, ()) if annotation not in earlier]
        source_annotations = [annotation for annotation in added if annotation.has_source(source, is_human)]
        if not source_annotations:
            return
        added.remove(source_annotations[-1])
        self._set_annotations(example_index, earlier)
        for annotation in added:
            self._merge_annotation(annotation)

    def rename_source(self, old_source: str, new_source: str) -> None:
        """Give a reviewer's answers of this round another source, except where that source has an answer already."""
        for index, annotations in self._annotations.items():
            earlier = self._earlier_annotations.get(index, ())
            added = [annotation for annotation in annotations if annotation not in earlier]
            if not any(annotation.has_source(new_source, True) for annotation in added):
                self._annotations[index] = tuple(
                    replace(item, source=new_source) if item in added and item.has_source(old_source, True) else item
                    for item in annotations
                )

    def _merge_annotation(self, annotation: Annotation) -> bool:
        """Insert `annotation`, and return whether it replaced another answer of its source without overruling it."""
        current = list(self._annotations.get(annotation.example_index, ()))
        is_replaced = False
        for index, other in enumerate(current):
            if not other.has_source(annotation.source, annotation.is_human):
                continue
            is_repetition = annotation.repeats(other)
            is_same_source = bool(annotation.source) or other.origin_index == annotation.origin_index
            # Unnamed answers of two files are distinct votes, but repeating an overruled one must not revive it.
            if not is_same_source and not (is_repetition and other not in get_active_annotations(current)):
                continue
            if is_repetition:
                probability = other.sampling_probability or annotation.sampling_probability
                current[index] = replace(other, sampling_probability=probability)
                self._annotations[annotation.example_index] = tuple(current)
                return False
            if other.is_settlement == annotation.is_settlement:
                is_replaced = other.label != annotation.label and other.label not in annotation.overruled_labels
                if annotation.overruled_labels:
                    annotation = inherit_overruled_labels(annotation, [other])
                del current[index]
                break
        self._set_annotations(annotation.example_index, [*current, annotation])
        return is_replaced

    def merge_annotations(self, annotations: Iterable[Annotation], origin: str) -> None:
        """Add the annotations of a decisions file, keeping those of other reviewers.

        If a named source has answered an example differently before, the new answer wins and a warning is logged.

        Args:
            annotations (`Iterable[Annotation]`): The annotations, oldest first.
            origin (`str`): What messages call them, such as the file's name.
        """
        annotations = [replace(annotation, origin_index=len(self.origins)) for annotation in annotations]
        if not annotations:
            return
        self.origins = (*self.origins, origin)
        replaced = [annotation for annotation in annotations if self._merge_annotation(annotation)]
        if replaced:
            rows = ", ".join(f"row {item.example_index} ({item.source or 'unnamed'})" for item in replaced[:10])
            logger.warning(f"{origin} changes {len(replaced):,} earlier answers of the same source, among them: {rows}")

    def get_annotations(self, example_index: int | None = None) -> list[Annotation]:
        """Return the annotations of one example or of all, oldest first, including overruled ones."""
        indices = self._annotations if example_index is None else [example_index]
        return [annotation for index in indices for annotation in normalize_unnamed(self._annotations.get(index, ()))]

    def get_annotated_indices(self, source: str | None = None, is_human: bool = True) -> list[int]:
        """Return the examples that `source` has annotated, or that any person or any model has if it is `None`."""
        return [
            index
            for index, annotations in self._annotations.items()
            if any(
                annotation.is_human == is_human and source in (None, annotation.source) for annotation in annotations
            )
        ]

    def resolve_labels(self) -> dict[int, Annotation]:
        """Return the annotation that decides each example on which all active reviewers agree."""
        resolved = {}
        for index, annotations in self._annotations.items():
            active = get_active_annotations(annotations)
            if len(get_distinct_labels(active)) == 1:
                probabilities = (item.sampling_probability for item in annotations if item.is_human)
                resolved[index] = replace(active[-1], sampling_probability=next(filter(None, probabilities), 0.0))
        return resolved

    def get_disagreements(self) -> dict[int, list[Annotation]]:
        """Return the active human annotations of each example on which they disagree."""
        return {
            index: get_active_annotations(normalize_unnamed(annotations))
            for index, annotations in self._annotations.items()
            if is_disagreement(annotations)
        }

    def get_votes(self) -> list[Annotation]:
        """Return the labels that are evidence for the label model: models' answers and disagreeing reviewers'."""
        model_annotations = [annotation for annotation in self.get_annotations() if not annotation.is_human]
        disputed_annotations = [annotation for group in self.get_disagreements().values() for annotation in group]
        return [annotation for annotation in model_annotations + disputed_annotations if annotation.label is not None]

    def compute_agreement(self) -> tuple[int, int]:
        """Return how many examples have equal answers, and how many were answered by several named reviewers."""
        agreeing_count = overlap_count = 0
        for annotations in self._annotations.values():
            answers = [item for item in annotations if item.is_human and item.source and not item.is_settlement]
            if len(answers) > 1:
                overlap_count += 1
                agreeing_count += len(get_distinct_labels(answers)) == 1
        return agreeing_count, overlap_count
