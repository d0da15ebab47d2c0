"""Reading and writing whole parameters of a model that FSDP2 may have sharded. Every process must take part."""

import torch
from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor, distribute_tensor


def is_sharded(model: nn.Module) -> bool:
    return any(isinstance(module, FSDPModule) for module in model.modules())


def reshard(model: nn.Module) -> None:
    """A forward pass without a backward pass leaves gathered copies in place of the parameters."""
    for module in model.modules():
        if isinstance(module, FSDPModule):
            module.reshard()


def read_tensor(tensor: Tensor, device: torch.device | str, dtype: torch.dtype | None = None) -> Tensor:
    """Return a copy of the whole `tensor`."""
    whole = tensor.detach().full_tensor() if isinstance(tensor, DTensor) else tensor.detach()  # type: ignore[attr-defined]
    return whole.to(device, dtype, copy=True)


def write_tensor(tensor: Tensor, value: Tensor) -> None:
    """Overwrite `tensor`, or this process's shard of it, with the whole `value`."""
    if isinstance(tensor, DTensor):
        value = distribute_tensor(value.to(tensor.device, tensor.dtype), tensor.device_mesh, tensor.placements)
    tensor.detach().copy_(value)
