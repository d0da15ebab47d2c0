"""The form of checkpoint state, and running sums that are exact across processes and resumes."""

from dataclasses import fields
from typing import Any, TypeVar

import torch
from torch import Tensor

from .context import TrainerContext

# Tensors and JSON values by name. A nested object's names start with its prefix and a colon.
StateDict = dict[str, Any]
Dataclass = TypeVar("Dataclass")


def add_prefix(prefix: str, state: StateDict) -> StateDict:
    return {f"{prefix}:{name}": value for name, value in state.items()}


def strip_prefix(prefix: str, state: StateDict) -> StateDict:
    """Return the entries that `add_prefix` gave `prefix`."""
    return {name.removeprefix(f"{prefix}:"): value for name, value in state.items() if name.startswith(f"{prefix}:")}


def save_fields(prefix: str, instance: Any) -> StateDict:
    """Return the fields of a dataclass `instance`, or nothing for `None`."""
    if instance is None:
        return {}
    return add_prefix(prefix, {field.name: getattr(instance, field.name) for field in fields(instance)})


def load_fields(prefix: str, state: StateDict, dataclass_type: type[Dataclass]) -> Dataclass | None:
    """The inverse of `save_fields`."""
    values = strip_prefix(prefix, state)
    return dataclass_type(**values) if values else None


def quantize(values: Tensor) -> Tensor:
    """Round to multiples of 1/256, whose sums do not depend on the order of addition."""
    return (values * 256).round() / 256


class Accumulator:
    """Per-row sums of the values that training steps produce. Each process holds the sums of its own steps."""

    def __init__(self, row_count: int, width: int, context: TrainerContext) -> None:
        self.context = context
        self.sums = torch.zeros(row_count, width, device=context.device)
        self.counts = torch.zeros(row_count, device=context.device)

    def add(self, indices: Tensor, values: Tensor) -> None:
        """Negative `indices` are ignored. This does not synchronize with the device."""
        is_valid, indices = indices >= 0, indices.clamp(min=0)
        self.sums.index_add_(0, indices, values.where(is_valid[:, None], 0))
        self.counts.index_add_(0, indices, is_valid.float())

    def compute_means(self) -> Tensor:
        """Return NaN for a row without observations. Every process must call this."""
        return self.context.sum_across_processes(self.sums) / self.context.sum_across_processes(self.counts)[:, None]

    def reset(self) -> None:
        self.sums.zero_()
        self.counts.zero_()

    def state_dict(self) -> StateDict:
        sum_across_processes = self.context.sum_across_processes
        return {"sums": sum_across_processes(self.sums), "counts": sum_across_processes(self.counts)}

    def load_state_dict(self, state: StateDict) -> None:
        if state and self.context.accelerator.is_main_process:
            self.sums, self.counts = state["sums"], state["counts"]
