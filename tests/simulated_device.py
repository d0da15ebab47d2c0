"""A simulated device that computes on the CPU, rejects mixed devices as CUDA does, and records host synchronizations.

Importing this module registers the device for the whole process.
"""

import os
import traceback

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

os.environ["ACCELERATE_TORCH_DEVICE"] = "simulated:0"
_setup_privateuseone_for_python_backend("simulated")
torch.accelerator.empty_cache = lambda: None

DEVICE = torch.device("simulated:0")
INDEXING_OPERATORS = {"index", "index_put", "index_put_", "_index_put_impl_"}
SYNCHRONIZING_OPERATORS = {
    "_local_scalar_dense",
    "item",
    "is_nonzero",
    "nonzero",
    "bincount",
    "_unique2",
    "masked_select",
    "equal",
}
# While this is a list, the package's source location of each synchronization is appended to it.
sync_locations = None


def _record_sync():
    if sync_locations is not None:
        frames = [frame for frame in traceback.extract_stack() if "/hf_robusttrainer/" in frame.filename]
        sync_locations.extend(
            f"{frame.filename}:{frame.lineno}" for frame in frames[-1:] if frame.name not in ("train", "run_step")
        )


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=DEVICE, **layout)
        tensor.host_tensor = values
        return tensor

    def __repr__(self):
        return f"DeviceTensor({self.host_tensor})"

    def tolist(self):
        _record_sync()
        return self.host_tensor.tolist()

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _dispatch(operator, args, dict(kwargs or {}))


def _check_placement(name, args, tensors):
    if name in INDEXING_OPERATORS:
        indices = [index for index in args[1] if index is not None]
        is_mixed = not isinstance(args[0], DeviceTensor) or any(
            v.ndim and not isinstance(v, DeviceTensor) for v in args[2:3]
        )
        if any(index.dtype == torch.bool for index in indices):
            _record_sync()
    else:
        is_mixed = name not in ("copy_", "_to_copy") and any(
            t.ndim and not isinstance(t, DeviceTensor) for t in tensors
        )
    if is_mixed:
        raise RuntimeError(f"Expected all tensors to be on the same device: {name}")


def _dispatch(operator, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    has_device_input, name = any(isinstance(t, DeviceTensor) for t in tensors), operator.overloadpacket.__name__
    has_device_output = torch.device(kwargs["device"]).type == DEVICE.type if kwargs.get("device") else has_device_input
    if not has_device_input and not has_device_output:
        return operator(*args, **kwargs)
    if has_device_input:
        _check_placement(name, args, tensors)
    if name in SYNCHRONIZING_OPERATORS or (name == "_to_copy" and has_device_input != has_device_output):
        _record_sync()
    if kwargs.get("device"):
        kwargs["device"] = torch.device("cpu")
    host_args, host_kwargs = tree_map_only(DeviceTensor, lambda tensor: tensor.host_tensor, (args, kwargs))
    result = operator(*host_args, **host_kwargs)
    if name == "copy_" or not has_device_output:
        return args[0] if name == "copy_" else result
    result = tree_map_only(torch.Tensor, DeviceTensor, result)
    is_batched = name.startswith(("_foreach", "_fused"))
    return result if is_batched else return_and_correct_aliasing(operator, args, kwargs, result)


class DeviceDispatchMode(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return _dispatch(operator, args, dict(kwargs or {}))


class DeviceFunctionMode(TorchFunctionMode):
    """Handles the functions that PyTorch runs below the dispatcher."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, is_device_tensor = dict(kwargs or {}), bool(args) and isinstance(args[0], DeviceTensor)
        if function in (torch.tensor, torch.as_tensor) and DEVICE.type in str(kwargs.get("device")):
            return function(*args, **kwargs | {"device": None}).to(DEVICE)
        if function is torch.Tensor.new_tensor and is_device_tensor:
            return args[0].host_tensor.new_tensor(*args[1:], **kwargs).to(DEVICE)
        if function is torch.Tensor.__setitem__ and is_device_tensor and not isinstance(args[2], torch.Tensor):
            return function(*args[:2], torch.tensor(args[2], dtype=args[0].dtype))
        if function is torch.nn.functional.scaled_dot_product_attention:
            with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
                return function(*args, **kwargs)
        return function(*args, **kwargs)
