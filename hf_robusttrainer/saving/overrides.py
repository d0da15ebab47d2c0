"""Context managers that temporarily change how an object is saved."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Self


@contextmanager
def override_attribute(target: Any, name: str, value: Any) -> Iterator[None]:
    """Set the instance attribute `name` of `target` to `value` for the block."""
    previous = {key: old for key, old in vars(target).items() if key == name}
    vars(target)[name] = value
    try:
        yield
    finally:
        vars(target).pop(name, None)
        vars(target).update(previous)


class _TransientToken(str):
    """A credential that works as a string and is pickled as `None`."""

    def __reduce_ex__(self, protocol: object) -> tuple[type, tuple[()]]:
        return type(None), ()

    def __deepcopy__(self, memo: object) -> Self:
        return self


@contextmanager
def omit_hub_token(args: Any) -> Iterator[None]:
    """Keep `args.hub_token` out of `training_args.bin` for the block.

    The token cannot simply be cleared: Trainer pickles `args` and authenticates with it in one private method.
    """
    with ExitStack() as stack:
        if isinstance(args.hub_token, str):
            stack.enter_context(override_attribute(args, "hub_token", _TransientToken(args.hub_token)))
        yield


@contextmanager
def configure_save_pretrained(model: Any, is_checkpoint: bool, on_each_node: bool) -> Iterator[None]:
    """Make `model.save_pretrained` write weights that Trainer can load again, on every node that needs them."""
    from transformers import PreTrainedModel

    with ExitStack() as stack:
        if is_checkpoint and isinstance(model, PreTrainedModel):
            # Trainer loads checkpoints by the in-memory names, and would skip weights saved under legacy ones.
            save = partial(model.save_pretrained, save_original_format=False)
            stack.enter_context(override_attribute(model, "save_pretrained", save))
        if on_each_node:
            # Recent releases of Transformers write the weights on the first node only.
            stack.enter_context(override_attribute(model, "should_save_on_this_rank", bool))
        yield
