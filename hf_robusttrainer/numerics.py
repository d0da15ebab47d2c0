"""Numerical utilities that several packages share."""

import math
import random
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

Value = TypeVar("Value")
LARGE_BYTES = 2**22


def identity(value: Value) -> Value:
    return value


@contextmanager
def seed_generators(seed: int) -> Iterator[None]:
    """Seed the CPU generators within a block and restore them afterwards, so that training is unaffected."""
    python_state, numpy_state, torch_state = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(torch_state)


def allocate_array(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Allocate an uninitialized array. From `LARGE_BYTES`, it is memory-mapped to a temporary file."""
    if math.prod(shape) * np.dtype(dtype).itemsize < LARGE_BYTES:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)


class _DivergenceError(ArithmeticError):
    """A line search has left the region in which the loss and its gradient are finite."""


def minimize(loss: Callable[[], Tensor], parameters: Iterable[Tensor], iterations: int) -> None:
    """Minimize `loss` over `parameters` in place with L-BFGS. If it diverges, the best point so far is kept."""
    parameters = [parameter.requires_grad_() for parameter in parameters]
    optimizer = torch.optim.LBFGS(
        parameters, max_iter=iterations, history_size=10, tolerance_change=1e-7, line_search_fn="strong_wolfe"
    )
    best_loss, best_values = math.inf, [parameter.detach().clone() for parameter in parameters]

    def evaluate() -> Tensor:
        nonlocal best_loss, best_values
        optimizer.zero_grad()
        value = loss()
        value.backward()
        gradient_sum = sum(parameter.grad.abs().sum() for parameter in parameters if parameter.grad is not None)
        if not math.isfinite(float(value.detach() + gradient_sum)):
            raise _DivergenceError
        if float(value.detach()) < best_loss:
            best_loss, best_values = float(value.detach()), [parameter.detach().clone() for parameter in parameters]
        return value.detach()

    with suppress(_DivergenceError):
        optimizer.step(evaluate)
    for parameter, value in zip(parameters, best_values, strict=True):
        parameter.requires_grad_(False).copy_(value)


def sum_by_class(values: Tensor, classes: Tensor, num_classes: int) -> Tensor:
    # Unlike `index_add`, this gives the same sums from run to run on a GPU.
    return values.new_zeros(num_classes, *values.shape[1:]).index_put((classes,), values, accumulate=True)


def rank_within_class(values: Tensor, classes: Tensor) -> Tensor:
    """Return the rank of each value within its class, from 0 for the lowest."""
    order = values.argsort(stable=True)
    sorted_classes, by_class = classes[order].sort(stable=True)
    ranks = torch.arange(len(values), device=values.device) - torch.searchsorted(sorted_classes, sorted_classes)
    return torch.empty_like(ranks).scatter_(0, order[by_class], ranks)


def project_to_plane(features: Tensor) -> Tensor:
    """Project on the first two principal components, which are estimated from about 2,000 rows."""
    subsample = features[:: 1 + len(features) // 2000].nan_to_num(0, 0, 0).cpu()
    with seed_generators(0):
        axes = torch.pca_lowrank(subsample, q=min(6, *subsample.shape), niter=3)[2][:, :2]
    return features @ torch.nn.functional.pad(axes, (0, 2 - axes.shape[1])).to(features)


def signed_log(values: Tensor) -> Tensor:
    """Return `sign(x) * log(1 + |x|)`, which compresses heavy tails."""
    return values.sign() * values.abs().log1p()
