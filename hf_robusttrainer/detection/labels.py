"""The training labels, and what is recorded of their review.

In this package a row is whatever has one feature vector: an example, or one token of an example.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ..numerics import rank_within_class, sum_by_class
from .sources import SourceAnnotations

UNLABELLED = -100
# Models are fitted on a sample of at most this many examples, or tokens. Other rows are scored in chunks.
SAMPLE_SIZE, TOKEN_SAMPLE_SIZE = 20_000, 60_000
CHUNK_SIZE = 20_000
MAX_VERIFIED_EXAMPLES = 2000


@dataclass(frozen=True)
class LabelSet:
    """One class for each row.

    Args:
        given (`Tensor`): Each row's class id, or `UNLABELLED`.
        num_classes (`int`): The number of classes. A class may have no rows.
        verified (`Tensor`): Whether a person has verified the row's label.
        before_review (`Tensor`): The label of a verified row before its review, or `UNLABELLED` if unknown.
        sampling_probabilities (`Tensor`): For a verified row that was sampled at random, its probability. Otherwise 0.
        seed (`int`): Seeds `sample`.
        examples (`Tensor`, *optional*): The index of the example that each row belongs to, in ascending order.
        values (`Tensor`, *optional*): The labels as floats, if they are soft labels, binary targets or numbers.
        values_before_review (`Tensor`, *optional*): `values` before the review, or NaN.
        columns (`int`): The number of consecutive rows that share their features, one for each model output.
        sources (`SourceAnnotations`, *optional*): The annotations of further label sources.
    """

    given: Tensor
    num_classes: int
    verified: Tensor
    before_review: Tensor
    sampling_probabilities: Tensor
    seed: int = 0
    examples: Tensor | None = None
    values: Tensor | None = None
    values_before_review: Tensor | None = None
    columns: int = 1
    sources: SourceAnnotations | None = None

    @classmethod
    def unverified(cls, given: Tensor, num_classes: int) -> "LabelSet":
        """Create a label set without a review."""
        zeros = torch.zeros_like(given, dtype=torch.float32)
        return cls(given, num_classes, zeros.bool(), torch.full_like(given, UNLABELLED), zeros)

    @property
    def flat(self) -> "LabelSet":
        """The same labels with one row for each label position."""
        return self

    def get_examples(self, indices: Tensor) -> Tensor:
        return indices if self.examples is None else self.examples[indices]

    def get_example_ranks(self, indices: Tensor) -> Tensor:
        """For ascending `indices`, return integers from 0 that the rows of one example share."""
        return self.get_examples(indices).unique(return_inverse=True)[1]

    def count_examples(self, indices: Tensor) -> int:
        return len(self.get_examples(indices).unique())

    def as_targets(self, classes: Tensor, indices: Tensor) -> Tensor:
        """Convert `classes` of the rows `indices` to the targets of a loss."""
        return classes.clamp(min=0)

    def count(self, mask: Tensor) -> Tensor:
        """Count the labels of each class where `mask` is true."""
        return self.given[mask & (self.given != UNLABELLED)].bincount(minlength=self.num_classes)

    @cached_property
    def counts(self) -> Tensor:
        return self.count(torch.ones_like(self.verified))

    @cached_property
    def original(self) -> Tensor:
        """Each row's label before any review, if that is known."""
        return self.before_review.where((self.before_review >= 0) & (self.given >= 0), self.given)

    @cached_property
    def is_labelled(self) -> Tensor:
        return (self.given != UNLABELLED).view(len(self.given), -1).any(1)

    @cached_property
    def labelled_indices(self) -> Tensor:
        return self.is_labelled.nonzero()[:, 0]

    @cached_property
    def sampled_indices(self) -> Tensor:
        """The verified rows that are a random sample of all rows."""
        return (self.verified & (self.before_review >= 0) & (self.sampling_probabilities > 0)).nonzero()[:, 0]

    @cached_property
    def informative_verified_indices(self) -> Tensor:
        """The verified rows to learn from: the sampled ones, and up to `MAX_VERIFIED_EXAMPLES` selected ones.

        Selected rows that were nearly all wrong were probably listed for that reason, so they are excluded.
        """
        is_selected = self.verified.index_fill(0, self.sampled_indices, False)
        is_known = is_selected & (self.before_review >= 0)
        known = is_known.nonzero()[:, 0]
        wrong = (is_known & (self.given != self.before_review)).nonzero()[:, 0]
        if self.count_examples(wrong) > 0.9 * self.count_examples(known) and len(wrong) > len(known) / 2:
            is_selected &= ~is_known
        indices = is_selected.nonzero()[:, 0]
        stride = 1 + self.count_examples(indices) // MAX_VERIFIED_EXAMPLES
        return torch.cat([self.sampled_indices, indices[self.get_example_ranks(indices) % stride == 0]]).sort().values

    @property
    def strata(self) -> Tensor:
        """A coarse class for each row, for stratified splits and for length grouping."""
        return self.original.clamp(min=0)

    @cached_property
    def _sampling_strata(self) -> Tensor:
        """0 for a row without annotations, 1 for a row that only sources label, and one stratum for each class."""
        has_source = torch.zeros_like(self.is_labelled)
        if self.sources is not None:
            has_source[self.sources.indices // self.given[0].numel()] = True
        return self._get_class_strata().where(self.is_labelled, has_source.long())

    def _get_class_strata(self) -> Tensor:
        return self.given + 2

    @cached_property
    def sample(self) -> Tensor:
        """The indices to fit on. Large strata are subsampled first, and tokens are sampled by whole examples."""
        if self.examples is not None:
            keys = self._generate_permutation(int(self.examples[-1]) + 1)[self.examples]
            return (keys <= keys.kthvalue(min(len(keys), TOKEN_SAMPLE_SIZE)).values).nonzero()[:, 0]
        ranks = rank_within_class(self._generate_permutation(len(self.given)), self._sampling_strata)
        return ranks.argsort(stable=True)[:SAMPLE_SIZE].sort().values

    @cached_property
    def sample_weights(self) -> Tensor:
        """The inverse inclusion probability of each row of `sample`, scaled to a mean of 1."""
        sampled_strata = self._sampling_strata[self.sample]
        weights = self._sampling_strata.bincount()[sampled_strata] / sampled_strata.bincount()[sampled_strata]
        return weights / weights.mean()

    @cached_property
    def chunks_outside_sample(self) -> tuple[Tensor, ...]:
        is_outside = torch.ones_like(self.is_labelled).index_fill_(0, self.sample, False)
        return is_outside.nonzero()[:, 0].split(CHUNK_SIZE) if is_outside.any() else ()

    def mean_by_example(self, values: Tensor, example_count: int) -> Tensor:
        """Average the rows' `values` within each example. An example without rows gets NaN."""
        if self.examples is None:
            return values
        sums = sum_by_class(values.float(), self.examples, example_count)
        return sums / self.examples.bincount(minlength=example_count)[:, None]

    def _generate_permutation(self, size: int) -> Tensor:
        return torch.randperm(size, generator=torch.Generator().manual_seed(self.seed)).to(self.given.device)


class BinaryLabelSet(LabelSet):
    """0 or 1 for each row and model output. The tensors have `num_classes` columns."""

    @cached_property
    def flat(self) -> LabelSet:
        return LabelSet(
            given=self.given.flatten(),
            num_classes=2,
            verified=self.verified.flatten(),
            before_review=self.before_review.flatten(),
            sampling_probabilities=self.sampling_probabilities.flatten(),
            seed=self.seed,
            examples=torch.arange(self.given.numel(), device=self.given.device) // self.num_classes,
            columns=self.num_classes,
            sources=self.sources,
        )

    def as_targets(self, classes: Tensor, indices: Tensor) -> Tensor:
        """A given label keeps its value, which label smoothing may have moved away from 0 or 1."""
        targets = classes.clamp(min=0).float()
        if self.values is None:
            return targets
        return self.values[indices].where((classes == self.given[indices]) & (classes >= 0), targets)

    def count(self, mask: Tensor) -> Tensor:
        return (mask & (self.given == 1)).sum(0)

    @property
    def strata(self) -> Tensor:
        """The rarest class of each row."""
        is_positive = self.original == 1
        return (is_positive / is_positive.sum(0).clamp(min=1)).argmax(1)

    def _get_class_strata(self) -> Tensor:
        return torch.full_like(self.given[:, 0], 2)


class NumericLabelSet(BinaryLabelSet):
    """A number in `values` for each row and output. `given` is 1 where a review changed the number, and otherwise 0."""

    @cached_property
    def flat(self) -> LabelSet:
        before_review = None if self.values_before_review is None else self.values_before_review.flatten()
        return replace(super().flat, values=self.numbers.flatten(), values_before_review=before_review)

    @property
    def numbers(self) -> Tensor:
        assert self.values is not None
        return self.values

    @property
    def original_numbers(self) -> Tensor:
        if self.values_before_review is None:
            return self.numbers
        return self.values_before_review.where(self.given == 1, self.numbers)

    def as_targets(self, classes: Tensor, indices: Tensor) -> Tensor:
        return self.numbers[indices].nan_to_num(0, 0, 0).expand_as(classes)

    def count(self, mask: Tensor) -> Tensor:
        return (mask & (self.given != UNLABELLED)).sum(0)

    @property
    def strata(self) -> Tensor:
        """The quartile of each row's first number."""
        numbers = self.numbers[:, 0].nan_to_num().contiguous()
        return torch.searchsorted(numbers.sort().values, numbers) * 4 // len(numbers)
