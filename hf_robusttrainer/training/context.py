"""The part of the trainer that a method needs, and the collectives between processes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast
from torch import Tensor, nn
from transformers import TrainingArguments

from ..arguments import RobustOptions
from .sharding import is_sharded, reshard

Dataclass = TypeVar("Dataclass")


@dataclass(frozen=True)
class TrainerContext:
    """
    Args:
        compute_loss (`Callable`): The user's `compute_loss`, isolated so that trial batches change none of its state.
        dataset: The user's dataset, with the columns that the model does not read.
        has_custom_loss_code (`bool`): Whether `compute_loss`, `compute_loss_func` or label smoothing is in use.
        has_custom_training_step (`bool`): Whether a subclass overrides `training_step`.
        evaluate (`Callable`, *optional*): `Trainer.evaluate`, if there is an evaluation set.
    """

    model: nn.Module
    args: TrainingArguments
    options: RobustOptions
    accelerator: Accelerator
    compute_loss: Callable[..., Any]
    label_names: list[str]
    dataset: Any
    processing_class: Any = None
    has_custom_loss_code: bool = False
    has_custom_training_step: bool = False
    evaluate: Callable[[], dict[str, float]] | None = None

    @property
    def device(self) -> torch.device:
        return self.args.device

    @property
    def is_compiled(self) -> bool:
        return bool(
            self.args.torch_compile
            or hasattr(self.model, "_orig_mod")
            or getattr(self.model, "_compiled_call_impl", None)
            or hasattr(self.model.forward, "_torchdynamo_orig_callable")
            or self.accelerator.state.dynamo_plugin.backend != "NO"
        )

    @property
    def needs_static_shapes(self) -> bool:
        """Whether a batch of another shape would be recompiled, or could not be dispatched."""
        return bool(self.is_compiled or self.accelerator.dispatch_batches or self.device.type == "xla")

    @contextmanager
    def evaluation_mode(self) -> Iterator[None]:
        """Run the model eagerly, in evaluation mode and without gradients."""
        modes = [(module, module.training) for module in self.model.modules()]
        self.model.eval()
        try:
            # Not `inference_mode`: a tensor that the model caches in that mode would break the next backward pass.
            with torch.no_grad(), torch.compiler.set_stance("force_eager"):
                yield
        finally:
            for module, was_training in modes:
                module.training = was_training
            reshard(self.model)

    def move_model_to_device(self) -> None:
        """With `bf16_full_eval` and similar options, `Trainer` leaves the model on the CPU until its loop begins."""
        if self.device.type != "cpu" and all(value.device.type == "cpu" for value in self.model.parameters()):
            self.model.to(self.device)

    def broadcast_weights(self) -> None:
        """Give all processes the weights of the main one. In training, DDP does that."""
        if self.accelerator.num_processes > 1 and not is_sharded(self.model):
            broadcast([value for value in self.model.state_dict().values() if isinstance(value, Tensor)])

    def evaluate_user_metric(self, known_value: float | None = None) -> float | None:
        """Return `metric_for_best_model`, signed so that higher is better, or `None` if the user has set none."""
        if self.evaluate is None or not (name := self.args.metric_for_best_model):
            return None
        value = self.evaluate().get("eval_" + name.removeprefix("eval_")) if known_value is None else known_value
        return value if value is None or self.args.greater_is_better else -value

    def sum_across_processes(self, values: Tensor) -> Tensor:
        return self.accelerator.reduce(values, "sum") if self.accelerator.num_processes > 1 else values

    def broadcast(self, values: Tensor) -> Tensor:
        """Return the main process's `values`. Devices may round differently, and all must take the same decisions."""
        return broadcast(values.contiguous()) if self.accelerator.num_processes > 1 else values

    def broadcast_fields(self, instance: Dataclass) -> Dataclass:
        """Apply `broadcast` to the tensors of a dataclass."""
        values = {field.name: getattr(instance, field.name) for field in fields(instance)}  # type: ignore[arg-type]
        tensors = {name: self.broadcast(value) for name, value in values.items() if isinstance(value, Tensor)}
        return replace(instance, **tensors)  # type: ignore[type-var]
