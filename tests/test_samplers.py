from collections import Counter

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_robusttrainer.tasks import WeightedTargets
from hf_robusttrainer.tasks.single_label.task import SingleLabelTask
from hf_robusttrainer.training.batching.samplers import EpochSampler, compute_grouping_keys, is_worth_grouping
from hf_robusttrainer.training.refit import RefitData, sample_weighted_batches


def sample_epoch(keys, epoch=0):
    sampler = EpochSampler(3200, 0, keys, 16)
    sampler.start_epoch(epoch, None)
    return torch.tensor(list(sampler))


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(size=st.integers(1, 300), every=st.integers(1, 5), step_size=st.integers(1, 9), is_grouped=st.booleans())
def test_an_epoch_keeps_its_length_and_draws_the_kept_rows_evenly(size, every, step_size, is_grouped):
    examples, keys = torch.arange(0, size, every), torch.arange(size) % 7 if is_grouped else None
    sampler = EpochSampler(size, 0, keys, step_size)
    sampler.start_epoch(0, examples)
    counts = Counter(sampler)
    assert counts.total() == len(sampler) == size
    assert sorted(counts) == examples.tolist()
    assert max(counts.values()) - min(counts.values()) <= 1
    assert list(sampler) == list(sampler)


def test_grouped_batches_need_little_padding_and_change_each_epoch():
    lengths = torch.randint(5, 100, (3200,), generator=torch.Generator().manual_seed(0))
    first, second = (sample_epoch(lengths, epoch).view(-1, 16) for epoch in (0, 1))
    widths = lengths[first].amax(1)
    assert widths.sum() * 16 < 1.06 * lengths.sum()
    assert 0.4 < (widths.diff() > 0).float().mean() < 0.6
    assert not {frozenset(batch) for batch in first.tolist()} & {frozenset(batch) for batch in second.tolist()}


def test_batches_stay_mixed_when_length_gives_the_class_away():
    labels = torch.arange(3200) % 2
    lengths = 20 + 60 * labels + torch.randint(0, 15, (3200,), generator=torch.Generator().manual_seed(0))

    def compute_single_class_fraction(keys):
        batches = labels[sample_epoch(keys)].view(-1, 16)
        return (batches.amax(1) == batches.amin(1)).float().mean()

    assert compute_single_class_fraction(lengths) > 0.9
    assert compute_single_class_fraction(compute_grouping_keys(lengths, labels)) < 0.5


def test_balanced_draws_give_each_class_an_equal_fraction_and_skip_dropped_rows():
    targets = torch.tensor([0] * 90 + [1] * 9 + [2])
    weights = (torch.arange(100) >= 10).float()
    data = RefitData(torch.zeros(100, 1), WeightedTargets(targets[None], weights[None], 90), 4, SingleLabelTask())
    draws = sample_weighted_batches(data.balance_classes().targets.weights[0], 100, 100, 0)
    assert (targets[draws].flatten().bincount() / 10_000).tolist() == pytest.approx([1 / 3] * 3, abs=0.02)
    assert draws.min() >= 10


@pytest.mark.parametrize(("shortest", "longest", "is_grouped"), [(10, 13, False), (5, 30, True), (200, 256, True)])
def test_rows_are_grouped_where_that_saves_much_padding(shortest, longest, is_grouped):
    assert is_worth_grouping(torch.arange(shortest, longest + 1).repeat(20), 32) == is_grouped
