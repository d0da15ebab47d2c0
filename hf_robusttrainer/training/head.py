"""Finding a classifier's last linear layer and reading its input, without code for any model family."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..tasks import Task


def get_logits(outputs: Any) -> Tensor | None:
    """Return the entry `logits` of a model's outputs, or else the first tensor that is not a scalar."""
    if isinstance(outputs, Mapping):
        outputs = [outputs["logits"]] if "logits" in outputs else list(outputs.values())
    values = outputs if isinstance(outputs, list | tuple) else [outputs]
    return next((value for value in values if isinstance(value, Tensor) and value.ndim > 0), None)


@dataclass(frozen=True)
class HeadCall:
    """What the head saw in one forward pass. A model may call it several times, and `input` is the last input."""

    input: Tensor
    outputs: list[Tensor]
    logits: Tensor
    attention_mask: Tensor | None
    task: Task

    def select_rows(self, values: Tensor) -> Tensor:
        return self.task.select_rows(values, self.outputs[-1], self.logits, self.attention_mask)

    @property
    def features(self) -> Tensor:
        return self.select_rows(self.input.detach()).float()


@contextmanager
def observe_head(model: nn.Module, head: nn.Linear, task: Task, listener: Callable[[HeadCall], None]) -> Iterator[None]:
    """Within the block, pass a `HeadCall` of each forward pass of `model` to `listener`."""
    # By device, because DataParallel runs its replicas concurrently.
    calls: dict[torch.device, list[tuple[Tensor, Tensor]]] = defaultdict(list)

    @torch.compiler.disable
    def after_head(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        calls[output.device].append((inputs[0], output))

    @torch.compiler.disable
    def after_model(module: nn.Module, inputs: Any, keywords: dict[str, Any], outputs: Any) -> None:
        if (logits := get_logits(outputs)) is not None and calls:
            # A model that spans several devices returns its logits on another device than its head's.
            head_calls = calls.pop(logits.device, None) or calls.popitem()[1]
            head_input, head_outputs = head_calls[-1][0], [output for _, output in head_calls]
            listener(
                HeadCall(head_input, head_outputs, logits.to(head_input.device), keywords.get("attention_mask"), task)
            )

    with head.register_forward_hook(after_head), model.register_forward_hook(after_model, with_kwargs=True):
        yield


def find_head(model: nn.Module, forward: Callable[[], object], batch_size: int) -> tuple[nn.Linear, Tensor]:
    """Return the last linear layer that `forward` calls and whose output is the logits, and those logits."""
    calls: list[tuple[nn.Linear, Tensor]] = []
    results: list[Tensor | None] = []

    def record_call(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        # Only the last few layers can be the head, and all activations of a large model would not fit in memory.
        calls[:] = [*calls[-7:], (layer, output)] if inputs else calls

    with ExitStack() as hooks:
        hooks.enter_context(model.register_forward_hook(lambda _, __, outputs: results.append(get_logits(outputs))))
        for layer in model.modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_hook(record_call))
        forward()

    name, logits = type(model).__name__, results[-1] if results else None
    if logits is None or logits.ndim > 3 or len(logits) != batch_size:
        found = "no logits" if logits is None else f"logits of shape {tuple(logits.shape)} for {batch_size} rows"
        raise ValueError(
            f"{name} returned {found}. RobustTrainer needs logits for each row or token, as from a model "
            "for sequence, image or token classification. For other tasks, use Trainer."
        )
    for layer, output in reversed(calls):
        has_same_shape = output.shape == logits.shape
        if has_same_shape or (layer.out_features == logits[0].numel() and len(output) == batch_size):
            pooled = output if has_same_shape else Task().select_rows(output, output, logits.to(output.device), None)
            if torch.allclose(pooled.to(logits).view_as(logits), logits, atol=1e-5, rtol=1e-2, equal_nan=True):
                return layer, logits
    raise ValueError(
        f"Cannot find the classification head of {name}: no torch.nn.Linear that it calls gives its logits. "
        "End the model with one linear layer and return that layer's output unchanged, or use Trainer."
    )
