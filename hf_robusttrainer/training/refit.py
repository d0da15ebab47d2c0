"""Fitting a linear head on frozen features, starting from its current values."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from ..numerics import minimize
from ..tasks import Task, WeightedTargets
from .sharding import read_tensor

BIAS_PENALTY = 1e-3
ITERATIONS = 30
PAPER_LEARNING_RATE, PAPER_BATCH_SIZE, PAPER_EPOCHS = 1e-5, 256, 10


@dataclass(frozen=True)
class Head:
    """The values of a linear layer, in fp32."""

    weight: Tensor
    bias: Tensor | None

    @classmethod
    def from_layer(cls, layer: nn.Linear, device: torch.device) -> "Head":
        bias = None if layer.bias is None else read_tensor(layer.bias, device, torch.float32)
        return cls(read_tensor(layer.weight, device, torch.float32), bias)

    def __call__(self, features: Tensor) -> Tensor:
        return linear(features, self.weight, self.bias)

    def interpolate(self, other: "Head", fraction: float) -> "Head":
        bias = None if self.bias is None or other.bias is None else self.bias.lerp(other.bias, fraction)
        return Head(self.weight.lerp(other.weight, fraction), bias)

    def scale_logits(self, factor: float) -> "Head":
        return Head(self.weight * factor, None if self.bias is None else self.bias * factor)

    def add_to_logits(self, shift: Tensor, data: "RefitData") -> "Head":
        if self.bias is None:
            return Head(self.weight + shift[:, None] * data.constant_direction, None)
        return Head(self.weight, self.bias + shift)


@dataclass(frozen=True)
class RefitData:
    """Frozen `features` with their soft `targets`, for a head with `output_count` outputs."""

    features: Tensor
    targets: WeightedTargets
    output_count: int
    task: Task

    def select_rows(self, mask: Tensor) -> "RefitData":
        return replace(self, features=self.features[mask], targets=self.targets.select_rows(mask))

    @cached_property
    def class_prior(self) -> Tensor:
        return self.task.compute_class_prior(self.targets, self.output_count)

    @cached_property
    def constant_direction(self) -> Tensor:
        """A direction along which every row's features are close to 1, which replaces a missing bias."""
        gram = (self.features.T @ self.features).cpu().double()
        gram.diagonal().add_(1e-4 * gram.trace() + 1e-12)
        return torch.linalg.solve(gram, self.features.sum(0).cpu().double()).float().to(self.features.device)

    def balance_classes(self, balance: float = 1.0) -> "RefitData":
        """For one class per row, reweight the rows the fraction `balance` of the way to equal class totals."""
        factors = self.task.compute_prior_shift(self.class_prior, balance).exp()
        weights = self.targets.weights * factors[self.targets.targets]
        return replace(self, targets=WeightedTargets(self.targets.targets, weights, weights.sum()))

    def compute_loss(self, logits: Tensor) -> Tensor:
        """Return the mean negative log likelihood, up to a constant."""
        return self.task.compute_loss(logits, self.targets) / self.task.loss_scale

    def is_predicted_by(self, head: Head) -> bool:
        """Return whether `head` is trained: its loss is at least a tenth below that of ignoring the features."""
        baseline = self.task.compute_baseline_logits(self.class_prior).expand(len(self.features), -1)
        return bool(self.compute_loss(head(self.features)) < 0.9 * self.compute_loss(baseline))


def fit_head(head: Head, data: RefitData, penalty: float) -> Head:
    """Minimize `loss(head + delta) + penalty * |delta.weight|^2 / (2 * outputs^2)` on standardized features.

    The biases move freely. The rows say nothing about a class that they lack, so that class keeps its values.
    """
    features, task = data.features, data.task
    is_active = task.get_active_outputs(data.class_prior)
    active_count = is_active.sum()
    row_weights = data.targets.weights.sum(0).view(len(features), -1).sum(1) / data.targets.count
    constant = features @ data.constant_direction[:, None] if head.bias is None else features.new_ones(len(features), 1)
    mean = row_weights @ features
    inputs = features - constant * mean
    std = (row_weights @ inputs.square().sum(1)).sqrt().clamp(min=1e-6)
    inputs /= std
    logits, delta = head(features), torch.zeros_like(head.weight)
    initial_shift = torch.zeros_like(data.class_prior)
    if task.has_label_per_output:
        # Independent outputs can be far from their means, which the few iterations below would not cover.
        mean_prediction = task.compute_baseline_logits(row_weights @ task.predict(logits))
        initial_shift = (task.compute_baseline_logits(data.class_prior) - mean_prediction) * is_active
    logits, shift = (logits + constant * initial_shift).masked_fill(~is_active, -1e4), torch.zeros_like(initial_shift)

    def compute_loss() -> Tensor:
        distance = penalty * delta.square().sum() + BIAS_PENALTY * shift.square().sum()
        loss = data.compute_loss(logits + task.logit_scale * (inputs @ delta.T + constant * shift))
        return active_count * loss + distance / (2 * active_count)

    minimize(compute_loss, [delta, shift], ITERATIONS)
    delta *= task.logit_scale / std
    return Head(head.weight + delta, head.bias).add_to_logits(
        initial_shift + task.logit_scale * shift - delta @ mean, data
    )


def sample_weighted_batches(weights: Tensor, batch_size: int, step_count: int, seed: int) -> Tensor:
    """Return indices of shape `(step_count, batch_size)`, sampled with replacement."""
    generator = torch.Generator().manual_seed(seed)
    indices = torch.multinomial(weights.cpu(), batch_size * step_count, replacement=True, generator=generator)
    return indices.view(step_count, batch_size).to(weights.device)


def fit_head_by_sampling(
    head: Head,
    data: RefitData,
    row_count: int,
    seed: int,
    learning_rate: float = PAPER_LEARNING_RATE,
    min_steps: int = 0,
) -> Head:
    """The paper's stage 2: Adam on batches sampled by weight, for ten epochs of `row_count` rows."""
    parameters = [value.clone().requires_grad_() for value in (head.weight, head.bias) if value is not None]
    optimizer = torch.optim.Adam(parameters, lr=learning_rate)
    step_count = max(min_steps, PAPER_EPOCHS * math.ceil(row_count / PAPER_BATCH_SIZE))
    with torch.enable_grad():
        for indices in sample_weighted_batches(data.targets.weights[0], PAPER_BATCH_SIZE, step_count, seed):
            optimizer.zero_grad()
            logits = linear(data.features[indices], *parameters)
            data.task.compute_losses(logits, data.targets.targets[0, indices]).mean().backward()
            optimizer.step()
    return Head(parameters[0].detach(), parameters[1].detach() if head.bias is not None else None)
