"""A copy of the user's loss code, so that our extra forward passes do not update its running statistics."""

import copy
from collections.abc import Callable, Collection
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np
from torch import Tensor, nn

MUTABLE_GLOBAL_TYPES = (list, dict, set, np.ndarray, Tensor, nn.Module)
# What `RobustTrainer` sets after its constructor.
RUN_ATTRIBUTES = ("_callback", "_inspector", "_trained_on", "get_train_dataloader")


class _Copier:
    """Deep-copies values. The `shared` objects and the parameters of any module, such as a teacher's, are kept."""

    def __init__(self, shared: Collection[Any]) -> None:
        self.memo: dict[int, Any] = {id(value): value for value in shared}

    def copy_value(self, value: Any) -> Any:
        if id(value) in self.memo:
            return self.memo[id(value)]
        if isinstance(value, FunctionType):
            return self._copy_function(value)
        if isinstance(value, partial):
            keywords = {name: self.copy_value(argument) for name, argument in value.keywords.items()}
            return partial(self.copy_value(value.func), *map(self.copy_value, value.args), **keywords)
        if isinstance(value, nn.Module):
            self.memo |= {id(parameter): parameter for parameter in value.parameters()}
        try:
            return copy.deepcopy(value, self.memo)
        except (TypeError, ValueError, RuntimeError, copy.Error):
            # An open file, a lock or a module cannot be copied.
            return value

    def _copy_function(self, function: FunctionType) -> FunctionType:
        """Copy the closure, and the mutable globals that the function names."""
        self.memo[id(function)] = function
        namespace = dict(function.__globals__)
        for name in function.__code__.co_names:
            if isinstance(namespace.get(name), MUTABLE_GLOBAL_TYPES):
                namespace[name] = self.copy_value(namespace[name])
        closure = tuple(map(self._copy_cell, function.__closure__ or ()))
        duplicate = FunctionType(function.__code__, namespace, function.__name__, function.__defaults__, closure)
        duplicate.__kwdefaults__ = function.__kwdefaults__
        return duplicate

    def _copy_cell(self, cell: CellType) -> CellType:
        try:
            return CellType(self.copy_value(cell.cell_contents))
        except ValueError:
            # The cell is empty.
            return cell


def isolate_compute_loss(trainer: Any, shared_attributes: Collection[str]) -> Callable[..., Any]:
    """Return `compute_loss` bound to a copy of `trainer`.

    Args:
        trainer (`Trainer`): The user's trainer.
        shared_attributes (`Collection[str]`): The attributes that are not the user's, which are not copied.
    """
    duplicate = copy.copy(trainer)
    shared_attributes = {*shared_attributes, *RUN_ATTRIBUTES}
    attributes = {name: value for name, value in vars(trainer).items() if name not in shared_attributes}
    copier = _Copier([value for name, value in vars(trainer).items() if name in shared_attributes])
    copier.memo |= {id(value): value for value in (*trainer.model.modules(), *trainer.model.parameters())}
    copier.memo[id(trainer)] = duplicate
    for name, value in attributes.items():
        setattr(duplicate, name, copier.copy_value(value))
    if "compute_loss" in attributes:
        return duplicate.compute_loss
    return MethodType(copier.copy_value(type(trainer).compute_loss), duplicate)
