"""Assigning rows to the reviewers who share one server."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

import pandas as pd

from .annotation_index import AnnotationIndex

# The number of rows that the page lists at once, and the length of a round.
BATCH_SIZE = 25
# Every tenth row of a round is also another reviewer's, to measure agreement.
OVERLAP_INTERVAL = 10
# After this long without a request, a reviewer's undecided rows can go to others.
RESERVATION_TIMEOUT_SECONDS = 600


@dataclass
class Assignment:
    """One reviewer's rounds from the queue, and the top suspects that were last listed for them."""

    rounds: list[list[int]] = field(default_factory=list)
    suspects: list[int] = field(default_factory=list)
    # The number of rows that were left in the queue after the last round was drawn.
    remaining_count: int = 0
    last_request_time: float = 0.0

    def get_latest_round(self) -> list[int]:
        return self.rounds[-1] if self.rounds else []


class RowAssignments:
    """Gives each reviewer their own rows. It is kept in memory, and is not thread-safe."""

    def __init__(self) -> None:
        self._assignments: dict[str, Assignment] = defaultdict(Assignment)
        # Each assigned row's probability in the queue from which it was drawn.
        self.sampling_probabilities: dict[int, float] = {}

    def renew_reservation(self, reviewer: str) -> Assignment:
        assignment = self._assignments[reviewer]
        assignment.last_request_time = time.monotonic()
        return assignment

    def rename_reviewer(self, reviewer: str, new_name: str) -> None:
        """If `new_name` already has rounds, it keeps them."""
        if reviewer in self._assignments:
            self._assignments.setdefault(new_name, self._assignments.pop(reviewer))

    def get_active_reviewers(self) -> list[str]:
        min_time = time.monotonic() - RESERVATION_TIMEOUT_SECONDS
        return [name for name, assignment in self._assignments.items() if assignment.last_request_time > min_time]

    def _get_other_assignments(self, reviewer: str) -> list[Assignment]:
        return [self._assignments[name] for name in self.get_active_reviewers() if name != reviewer]

    def get_reserved_rows(self, reviewer: str) -> set[int]:
        """Return the rows that are listed for active reviewers other than `reviewer`."""
        others = self._get_other_assignments(reviewer)
        return {index for other in others for index in (*other.get_latest_round(), *other.suspects)}

    def _iterate_overlap_rows(self, reviewer: str, annotations: AnnotationIndex) -> Iterator[int]:
        """Yield rows that exactly one other reviewer has answered or is about to answer."""
        holder_counts: dict[int, int] = defaultdict(int)
        for other in self._get_other_assignments(reviewer):
            for index in other.get_latest_round():
                holder_counts[index] += 1
        excluded = set(chain.from_iterable(self._assignments[reviewer].rounds))
        undecided_rows = [index for index in holder_counts if index not in annotations.by_example]
        for index in (*annotations.find_overlap_candidates(reviewer), *undecided_rows):
            if index not in excluded and holder_counts[index] <= 1:
                yield index

    def _draw_round(self, reviewer: str, queue: pd.Series, annotations: AnnotationIndex) -> None:
        assignment = self._assignments[reviewer]
        excluded = self.get_reserved_rows(reviewer).union(annotations.by_example, *assignment.rounds)
        available = queue[~queue.index.isin(excluded)]
        overlap_rows = self._iterate_overlap_rows(reviewer, annotations)
        rows: list[int] = []
        assignment.remaining_count = len(available)
        for index, probability in available.iloc[:BATCH_SIZE].items():
            if len(rows) == BATCH_SIZE:
                break
            rows.append(index)
            self.sampling_probabilities[index] = probability
            assignment.remaining_count -= 1
            if (len(rows) + 1) % OVERLAP_INTERVAL == 0 and (overlap_row := next(overlap_rows, None)) is not None:
                rows.append(overlap_row)
        if rows:
            assignment.rounds.append(rows)

    def get_round(
        self, reviewer: str, round_index: int | None, queue: pd.Series, annotations: AnnotationIndex
    ) -> tuple[int, list[int], int]:
        """Return one of a reviewer's rounds, drawing a new one if necessary.

        Args:
            reviewer (`str`): The reviewer's name.
            round_index (`int`, *optional*): The round to return. By default it is the latest, unless that is complete.
            queue (`pandas.Series`): The sampling probability of each row, in the order of the current queue.
            annotations (`AnnotationIndex`): The annotations so far.

        Returns:
            `tuple`: The round's index, its rows, and the number of rows after it. If the queue is exhausted, the round
            is the first with a skipped row, or is empty.
        """
        assignment = self.renew_reservation(reviewer)
        assignment.suspects = []
        rounds = assignment.rounds
        if round_index is None:
            is_complete = set(assignment.get_latest_round()) <= annotations.get_decisions(reviewer).keys()
            round_index = len(rounds) if is_complete else len(rounds) - 1
        if round_index >= len(rounds):
            round_index = len(rounds)
            self._draw_round(reviewer, queue, annotations)
        if round_index == len(rounds):
            incomplete = (rank for rank, rows in enumerate(rounds) if not set(rows) <= annotations.by_example.keys())
            round_index = next(incomplete, len(rounds))
        rows = rounds[round_index] if round_index < len(rounds) else []
        return round_index, rows, sum(map(len, rounds[round_index + 1 :])) + assignment.remaining_count
