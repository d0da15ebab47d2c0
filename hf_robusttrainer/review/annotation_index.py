"""A read-only index of an annotation store, with what the page shows of it."""

from collections import defaultdict
from typing import Any

from ..annotations.store import Annotation, AnnotationStore


class AnnotationIndex:
    """The reviewers' annotations by example and by reviewer. The store alone decides which of them count.

    Args:
        store (`AnnotationStore`): All annotations.
        earlier_store (`AnnotationStore`): Those that the report came with.
    """

    def __init__(self, store: AnnotationStore, earlier_store: AnnotationStore) -> None:
        self.store = store
        self.disagreements = store.get_disagreements()
        self._resolved = store.resolve_labels()
        # Ordered by each example's latest change.
        self.by_example: dict[int, list[Annotation]] = {}
        # For each reviewer, the latest annotation of each example that was made in this review.
        self._by_reviewer: dict[str, dict[int, Annotation]] = defaultdict(dict)
        self.model_names: set[str] = set()
        for annotation in store.get_annotations():
            if not annotation.is_human:
                self.model_names.add(annotation.source)
                continue
            self.by_example.setdefault(annotation.example_index, []).append(annotation)
            if annotation not in earlier_store.get_annotations(annotation.example_index):
                self._by_reviewer[annotation.source][annotation.example_index] = annotation
        self._reviewer_names = {annotation.source for group in self.by_example.values() for annotation in group}
        self._agreement = store.compute_agreement()

    def is_reviewer(self, source: str) -> bool:
        """Whether a label source consists of a reviewer's disputed answers."""
        return source in self._reviewer_names and source not in self.model_names

    def get_decisions(self, reviewer: str) -> dict[int, Annotation]:
        """Return the annotations that `reviewer` has made in this review, by example index."""
        return self._by_reviewer.get(reviewer, {})

    def find_overlap_candidates(self, reviewer: str) -> list[int]:
        """Return the examples whose only annotation was made in this review by another named reviewer."""
        return [
            index
            for name, decisions in self._by_reviewer.items()
            if name not in ("", reviewer)
            for index in decisions
            if len(self.by_example[index]) == 1
        ]

    def describe_review(self, index: int, reviewer: str) -> dict[str, Any] | None:
        """Return the reviewers' answers for an example, or `None` if there is at most `reviewer`'s own decision.

        `overrule` has the keys that the page adds to a decision on this example: `settles` lists the labels on screen.
        `resolved_label` is the label that the answers agree on, unless `reviewer` has a decision to show instead.
        """
        annotations = self.by_example.get(index, [])
        reviewer_annotation = self.get_decisions(reviewer).get(index)
        if all(annotation is reviewer_annotation for annotation in annotations):
            return None
        answers = [
            {"source": annotation.source, "label": annotation.label, "is_settlement": annotation.is_settlement}
            for annotation in annotations
        ]
        review: dict[str, Any] = {
            "answers": answers,
            "has_disagreement": index in self.disagreements,
            "overrule": {"settles": [annotation.label for annotation in annotations]},
        }
        if reviewer_annotation is None and index in self._resolved:
            review["resolved_label"] = self._resolved[index].label
        return review

    def describe_team(self) -> dict[str, Any]:
        return {
            "reviewers": sorted(self._reviewer_names - {""}),
            "checkedCount": len(self.by_example),
            "disagreementCount": len(self.disagreements),
            "agreement": self._agreement,
        }
