"""The order of examples in an epoch: a permutation of the selected ones, in batches of similar length."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.utils.data import Sampler

from ...numerics import sum_by_class

# Examples are sorted by length within pools of this many optimizer steps.
POOL_STEPS = 20
# Grouping must save this fraction of a batch, or this many tokens per example.
MIN_PADDING_FRACTION, MIN_PADDING_TOKENS = 0.2, 16
# A class whose mean length is within this many standard deviations of the overall mean needs no correction.
TOLERATED_OFFSET = 0.5


def is_worth_grouping(lengths: Tensor, batch_size: int) -> bool:
    """Grouping correlates a batch with whatever goes with length, such as a negation, which slows learning a little."""
    typical_width = lengths.kthvalue(max(1, len(lengths) * batch_size // (batch_size + 1))).values
    min_saving = min(MIN_PADDING_FRACTION * float(typical_width), MIN_PADDING_TOKENS)
    return bool(typical_width - lengths.float().mean() > min_saving)


def compute_grouping_keys(lengths: Tensor, labels: Tensor) -> Tensor:
    """Return `lengths` minus each class's mean offset, so that sorting does not fill batches with one class."""
    classes, lengths = labels.unique(return_inverse=True)[1], lengths.float()
    sizes = classes.bincount()
    offsets = sum_by_class(lengths, classes, len(sizes)) / sizes - lengths.mean()
    tolerance = TOLERATED_OFFSET * float((lengths - offsets[classes]).std(correction=0))
    return lengths - torch.nn.functional.softshrink(offsets, tolerance)[classes]


def group_by_length(order: Tensor, keys: Tensor, step_size: int, generator: torch.Generator) -> Tensor:
    """Sort `order` within pools of a few optimizer steps, then shuffle the steps. A short last step stays last."""
    full_size = len(order) - len(order) % step_size
    if not full_size:
        return order
    pools = order[:full_size].split(POOL_STEPS * step_size)
    steps = torch.cat([pool[keys[pool].argsort(stable=True)] for pool in pools]).view(-1, step_size)
    return torch.cat([steps[torch.randperm(len(steps), generator=generator)].flatten(), order[full_size:]])


class EpochSampler(Sampler[int]):
    """Yields permutations of the epoch's examples, repeated up to `size`, on which `Trainer`'s schedule relies.

    With all examples and no `keys`, the order is that of `Trainer`'s own sampler.
    """

    def __init__(self, size: int, seed: int, keys: Tensor | None, step_size: int) -> None:
        self.size, self.seed, self.keys, self.step_size = size, seed, keys, step_size
        self.start_epoch(0, None)

    def start_epoch(self, epoch: int, examples: Tensor | None) -> None:
        """Set what the next iteration draws from. `None` stands for all examples."""
        self.epoch, self.examples = epoch, torch.arange(self.size) if examples is None else examples.cpu().clone()

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[int]:
        generator, count = torch.Generator().manual_seed(self.seed + self.epoch), len(self.examples)
        permutations = [self.examples[torch.randperm(count, generator=generator)] for _ in range(0, self.size, count)]
        order = torch.cat(permutations)[: self.size]
        if self.keys is not None:
            order = group_by_length(order, self.keys, self.step_size, generator)
        return (index for chunk in order.split(2**14) for index in chunk.tolist())
