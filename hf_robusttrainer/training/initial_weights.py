"""Weights that have not seen the training labels, for detecting label issues with a model that has."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule
from transformers import PreTrainedModel
from transformers.utils import logging

from ..numerics import seed_generators
from ..saving.provenance import find_seen_examples, get_base_model_name, is_fine_tuned
from .sharding import read_tensor, reshard, write_tensor

logger = logging.get_logger(f"transformers.{__name__}")


def has_seen_examples(model: nn.Module, dataset: object) -> bool | None:
    """Return whether `RobustTrainer` has trained `model` on any of `dataset`, or `None` if it never trained it."""
    if not is_fine_tuned(getattr(model, "config", None)):
        return None
    is_seen = find_seen_examples(path, dataset) if (path := getattr(model, "name_or_path", None)) else None
    return is_seen is None or bool(is_seen.any())


@contextmanager
def restore_weights_afterwards(model: nn.Module) -> Iterator[None]:
    reshard(model)
    backups = [(value, read_tensor(value, "cpu")) for value in (*model.parameters(), *model.buffers())]
    try:
        yield
    finally:
        for value, backup in backups:
            write_tensor(value, backup)


def load_base_weights(model: nn.Module) -> bool:
    """Load the pretrained weights from before fine-tuning into `model`, and return whether they were available."""
    if adapters := [value for name, value in model.named_parameters() if "lora_B" in name]:
        for value in adapters:
            value.data.zero_()
        return True
    if not isinstance(model, PreTrainedModel) or not (name := get_base_model_name(model.config)):
        return False
    # FSDP2 derives a class of its own from the model's.
    model_class: type[PreTrainedModel] = next(
        base for base in type(model).__mro__ if issubclass(base, PreTrainedModel) and not issubclass(base, FSDPModule)
    )
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        with seed_generators(0):
            base_model = model_class.from_pretrained(
                name, config=model.config.__class__.from_dict(model.config.to_dict()), ignore_mismatched_sizes=True
            )
    except (OSError, ValueError, RuntimeError):
        return False
    finally:
        logging.set_verbosity(verbosity)
    base_values, generator = base_model.state_dict(), torch.Generator().manual_seed(0)
    for key, value in model.state_dict().items():
        if key in base_values and base_values[key].shape == value.shape:
            write_tensor(value, base_values[key])
        else:
            # The user has added or replaced this module, and it may have been trained too.
            _permute_matrix(value, generator)
    return True


def _permute_matrix(tensor: Tensor, generator: torch.Generator) -> None:
    if tensor.is_floating_point() and tensor.ndim > 1:
        value = read_tensor(tensor, "cpu")
        write_tensor(tensor, value.flatten()[torch.randperm(value.numel(), generator=generator)].view_as(value))


def randomize_weights(model: nn.Module, seed: int) -> None:
    """Permute the entries of each weight matrix, which keeps its scale and removes what it has learned."""
    generator = torch.Generator().manual_seed(seed)
    for parameter in model.parameters():
        _permute_matrix(parameter, generator)
