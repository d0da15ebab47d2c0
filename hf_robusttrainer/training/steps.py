"""One training step: its batch metadata, and the gradient hooks that apply the targets to a custom loss."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import fields, replace
from typing import Any

import torch
from torch import Tensor, nn

from ..models.first_token import keep_first_token
from .batching.arrow import Batch
from .head import HeadCall, observe_head
from .methods.base import BatchMetadata, Method

METADATA_KEY = "robust_metadata"


class StepRunner:
    """Wraps `Trainer.training_step`. Forward hooks exist only within it, so a copy of the model has none."""

    def __init__(self, method: Method, cleanup: ExitStack) -> None:
        self.method, self.setup, self.cleanup = method, method.setup, cleanup
        # The batch of the step that is running.
        self.batch: BatchMetadata | None = None
        self._has_permanent_hooks = self._has_seen_forward_pass = False

    def prepare_batch(self, batch: Batch) -> Batch:
        """Replace our keys with the metadata. For a custom loss, also replace each label with its main target."""
        metadata, key = self.method.describe_batch(batch), self.setup.dataset.label_key
        needs_new_labels = not self.setup.uses_task_loss and isinstance(batch[key], Tensor)
        if needs_new_labels and (targets := self.method.get_targets(metadata, None)):
            task, main_targets = self.setup.task, targets.targets[0]
            is_new = (task.get_classes(metadata.labels) < 0) | (main_targets != task.get_targets(metadata.labels))
            batch[key] = task.replace_labels(batch[key], main_targets, is_new & (targets.weights[0] > 0))
        batch[METADATA_KEY] = metadata
        return batch

    def run_step(
        self, training_step: Callable[..., Tensor], model: nn.Module, inputs: Batch, *args: Any, **kwargs: Any
    ) -> Tensor:
        self.batch = inputs.pop(METADATA_KEY, None)
        needs_hooks = self.batch is not None and (self.method.needs_head_calls or not self.setup.uses_task_loss)
        try:
            with keep_first_token(self.setup.find_prunable_module()), ExitStack() as step_cleanup:
                if needs_hooks and not self._has_permanent_hooks:
                    # Compiled code does not notice that hooks come and go, so it is discarded once and they stay.
                    self._has_permanent_hooks = self.setup.context.is_compiled
                    if self._has_permanent_hooks:
                        torch.compiler.reset()
                    hooks = observe_head(
                        self.setup.context.model, self.setup.head, self.setup.task, self._after_forward
                    )
                    (self.cleanup if self._has_permanent_hooks else step_cleanup).enter_context(hooks)
                loss = training_step(model, inputs, *args, **kwargs)
        finally:
            self.batch = None
        if needs_hooks and not self._has_seen_forward_pass:
            raise ValueError("The training step bypassed the model's hooks. Call model(**inputs), not model.forward.")
        return loss

    def _after_forward(self, call: HeadCall) -> None:
        if self.batch is None or not torch.is_grad_enabled():
            return
        batch, self._has_seen_forward_pass = self._get_replica_batch(self.batch, call.logits), True
        self.method.observe_head_call(batch, call)
        if self.setup.uses_task_loss:
            return
        logits = self.setup.task.flatten_logits(call.logits.detach()).to(batch.rows.device)
        self.method.observe_logits(batch, logits)
        if targets := self.method.get_targets(batch, logits):
            for output in [output for output in call.outputs if output.requires_grad]:
                output.register_hook(self.setup.task.broadcast_to_head(targets.weights[0], output).to(output.dtype).mul)

    def _get_replica_batch(self, batch: BatchMetadata, logits: Tensor) -> BatchMetadata:
        """Under `DataParallel`, return the part of `batch` that the device of `logits` received."""
        replica_count = self.setup.context.args.n_gpu
        if replica_count > 1 and batch.example_count != len(logits):
            examples = torch.arange(batch.example_count, device=batch.rows.device).chunk(replica_count)[
                logits.device.index
            ]
            tensors = {
                field.name: getattr(batch, field.name) for field in fields(batch) if field.name != "example_count"
            }
            parts = {
                name: value.unflatten(0, (batch.example_count, -1))[examples].flatten(0, 1)
                for name, value in tensors.items()
            }
            batch = replace(batch, example_count=len(examples), **parts)
        if batch.example_count != len(logits):
            raise ValueError(
                f"A training step ran the model on {len(logits)} rows for a batch of {batch.example_count}. Rows are "
                "weighted by their index in the batch: call the model on the whole batch, as often as you need."
            )
        return batch
