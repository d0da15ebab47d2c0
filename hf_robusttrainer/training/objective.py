"""Black-box tests of the user's loss, which replace the head's output and observe the loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..tasks import Task, WeightedTargets
from .batching.arrow import Batch

TOLERANCE = 1e-3


@dataclass(frozen=True)
class LossTrial:
    """`compute_loss(batch)` runs the user's loss on a model whose last linear layer is `head`."""

    head: nn.Linear
    compute_loss: Callable[[Batch], Tensor]

    def compute_with_logits(self, batch: Batch, make_logits: Callable[[torch.Size], Tensor]) -> Tensor:
        """Return the loss with `make_logits(shape)` in place of the head's output."""

        def replace_output(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
            # Autocast can leave the softmax in the logits' precision, and that rounding would pass for another loss.
            dtype = torch.float32 if torch.is_autocast_enabled(output.device.type) else output.dtype
            return make_logits(output.shape).to(output.device, dtype)

        with self.head.register_forward_hook(replace_output, prepend=True):
            return self.compute_loss(batch).mean()

    def compute_with_constant_logits(self, batch: Batch, value: float) -> float:
        return float(self.compute_with_logits(batch, lambda shape: torch.full(shape, value)))

    def compute_with_random_logits(self, batch: Batch, seed: int, scale: float = 1.0) -> Tensor:
        """An untrained head gives all rows the same loss, which would hide class weights. Random logits do not."""
        return self.compute_with_logits(
            batch, lambda shape: 3 * scale * torch.randn(shape, generator=torch.Generator().manual_seed(seed))
        )

    def find_label_key(self, batch: Batch, keys: list[str]) -> str:
        """Return the one of several label keys that the loss compares with the head's output."""
        for key in keys:
            variants = [batch | {key: torch.full_like(torch.as_tensor(batch[key]), value)} for value in (0, 1)]
            losses = [float(self.compute_with_random_logits(variant, seed)) for variant in variants for seed in (0, 1)]
            # The terms of other heads cancel in this second difference.
            if abs(losses[0] - losses[1] - losses[2] + losses[3]) > 0.02 * (max(losses) - min(losses)) + 1e-6:
                return key
        raise ValueError(
            f"The loss compares none of {keys} with the model's first logits. Return the logits of the main head "
            "first, and list its labels in label_names."
        )

    def is_masked(self, batch: Batch, key: str, value: float) -> bool:
        """Return whether the loss ignores labels of `value`: if all labels have it, the logits must not matter."""
        batch = batch | {key: torch.full_like(torch.as_tensor(batch[key]), value)}
        try:
            first, second = (self.compute_with_random_logits(batch, seed) for seed in (0, 1))
        except (IndexError, RuntimeError):
            return False
        return bool(first == second or (first.isnan() and second.isnan()))


def compute_standard_loss(task: Task, logits: Tensor, labels: Tensor) -> Tensor:
    """Return the unweighted mean loss of a batch."""
    values = task.flatten_labels(labels).to(logits.device)
    weights = (task.get_classes(values) >= 0).float()
    targets = WeightedTargets(task.get_targets(values)[None], weights[None], weights.sum())
    return task.compute_loss(task.flatten_logits(logits), targets)


def find_loss_factor(losses: Sequence[Tensor], standard_losses: Sequence[Tensor]) -> float | None:
    """Return `k` if the user's `losses` are `k` times the standard ones on every batch, rounded to 1 where it is 1."""
    actual, standard = torch.stack([*losses]).cpu(), torch.stack([*standard_losses]).cpu()
    tolerance = max(TOLERANCE, 4 * torch.finfo(actual.dtype).eps)
    factor = float(actual.float().sum() / standard.sum())
    if not ((actual.float() / factor - standard).abs() <= tolerance * (standard.abs() + 1)).all():
        return None
    return 1.0 if abs(factor - 1) <= tolerance else factor
