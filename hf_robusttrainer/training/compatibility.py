"""Unsupported configurations, which are refused before the first step with the cause and the fix."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from accelerate import Accelerator, DistributedType
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import TrainingArguments

from .batching.streams import is_stream


def validate_dataset(dataset: Any) -> None:
    if isinstance(dataset, Mapping) and all(isinstance(name, str) for name in dataset):
        raise ValueError(
            f"train_dataset is a {type(dataset).__name__} with the keys {list(dataset)}. "
            "Pass one split of a dataset, such as dataset['train']."
        )
    if dataset is None or is_stream(dataset):
        return
    if not len(dataset):
        raise ValueError("train_dataset has no rows. Check the split's name and the filters applied to it.")


def validate_parallelism(model: nn.Module, args: TrainingArguments, accelerator: Accelerator) -> None:
    layout, distributed_type = getattr(accelerator, "parallelism_config", None), accelerator.distributed_type
    splits_layers = layout is not None and layout.total_size != layout.dp_replicate_size * layout.dp_shard_size
    unsupported = {
        "FSDP through Accelerate": bool(args.fsdp) or distributed_type == DistributedType.FSDP,
        "DeepSpeed": bool(args.deepspeed) or distributed_type == DistributedType.DEEPSPEED,
        "Megatron-LM": distributed_type == DistributedType.MEGATRON_LM,
        "tensor, context or sequence parallelism": splits_layers or (getattr(model, "tp_size", None) or 1) > 1,
    }
    for name in [name for name, is_enabled in unsupported.items() if is_enabled]:
        raise ValueError(
            f"RobustTrainer does not support {name}. Use data parallelism (accelerate launch --multi_gpu), or FSDP2 "
            "with from_pretrained(..., distributed_config=DistributedConfig(fsdp_size=N))."
        )
    if getattr(args, "train_sampling_strategy", None) == "batch_rebalance":
        raise ValueError(
            "train_sampling_strategy='batch_rebalance' distributes rows among processes in a way that RobustTrainer "
            "cannot follow. Remove it: the default here already gives all processes rows of similar length."
        )


def validate_loader(loader: Any) -> None:
    if not isinstance(loader, DataLoader) or loader.batch_sampler is None:
        raise ValueError(
            "get_train_dataloader must return a torch DataLoader with a batch_size or a batch_sampler, "
            "so that RobustTrainer can tell which rows each batch holds."
        )
    validate_dataset(loader.dataset)


def validate_head_is_trainable(head: nn.Linear) -> None:
    if not head.weight.requires_grad:
        raise ValueError(
            "The classification head is frozen, and stage 2 refits it. Unfreeze it or pass refit_head=False. With "
            "PEFT, set task_type='SEQ_CLS' or list the head in modules_to_save, so that the adapter holds it."
        )


def validate_label_dtype(model: nn.Module, labels: Tensor) -> None:
    """Transformers picks its loss by the labels' type, and its own errors would not say so."""
    config = getattr(model, "config", None)
    problem_type, outputs = getattr(config, "problem_type", None), getattr(config, "num_labels", None)
    if outputs is None:
        return
    are_floats, are_single = labels.is_floating_point(), labels[0].numel() == 1
    if labels.ndim == 1 and outputs > 1 and (are_floats or labels.dtype == torch.bool):
        raise ValueError(
            f"The labels are {'floats' if are_floats else 'booleans'}, and the model has {outputs} classes. For "
            "class ids, use dataset.cast_column('label', datasets.Value('int64')). For regression, set num_labels=1."
        )
    is_for_rows = re.search("For(Sequence|Image|Tabular)Classification", type(model).__name__)
    needs_floats = outputs == 1 or problem_type in ("regression", "multi_label_classification")
    if not are_floats and (needs_floats or (not are_single and is_for_rows)):
        raise ValueError(
            f"The labels are of the type {labels.dtype}, and a regression or multi-label model takes "
            f"one float for each of its {outputs} outputs. Cast them to floats, or give one class id for each row to a "
            "model with num_labels=2 or more and no problem_type."
        )
