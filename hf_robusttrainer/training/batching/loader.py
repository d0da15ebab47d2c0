"""A copy of `Trainer`'s loader over an `IndexedDataset`. Only the default sampler is replaced."""

from typing import Any

from accelerate.data_loader import BatchSamplerShard, DataLoaderAdapter, SeedableRandomSampler
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, SequentialSampler
from transformers.trainer_pt_utils import LengthGroupedSampler

from ...numerics import identity
from ..context import TrainerContext
from .dataset import IndexedDataset
from .samplers import EpochSampler

COPIED_SETTINGS = (
    "num_workers",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "generator",
    "prefetch_factor",
    "persistent_workers",
    "in_order",
)


def get_unsharded_batch_sampler(loader: DataLoader[Any]) -> Any:
    batches = loader.batch_sampler
    return batches.batch_sampler if isinstance(batches, BatchSamplerShard) else batches


def _is_default_shuffle(batches: Any, size: int) -> bool:
    return (
        type(batches) is BatchSampler
        and isinstance(sampler := batches.sampler, RandomSampler)
        and type(sampler) in (RandomSampler, SeedableRandomSampler)
        and not sampler.replacement
        and len(sampler) == size
    )


def samples_uniformly(loader: DataLoader[Any]) -> bool:
    """Return whether an epoch is known to hold each example once, in any order."""
    batches = get_unsharded_batch_sampler(loader)
    is_stock = type(getattr(batches, "sampler", None)) in (SequentialSampler, LengthGroupedSampler)
    return is_stock or _is_default_shuffle(batches, len(loader.dataset))  # type: ignore[arg-type]


def create_training_loader(
    loader: DataLoader[Any], dataset: IndexedDataset, keys: Tensor | None, context: TrainerContext
) -> tuple[DataLoader[Any], EpochSampler | None]:
    """Return a loader like `loader` over `dataset`, and its sampler unless it is the user's own."""
    args, accelerator, sampler = context.args, context.accelerator, None
    batches, is_prepared = get_unsharded_batch_sampler(loader), isinstance(loader, DataLoaderAdapter)
    if _is_default_shuffle(batches, len(dataset)) and (is_prepared or accelerator.num_processes == 1):
        shard_count = 1 if accelerator.split_batches else accelerator.num_processes
        step_size = batches.batch_size * args.gradient_accumulation_steps * shard_count
        seed = getattr(batches.sampler, "initial_seed", args.seed if args.data_seed is None else args.data_seed)
        sampler = EpochSampler(len(dataset), seed, keys, step_size)
        batches = BatchSampler(sampler, batches.batch_size, batches.drop_last)
    settings = {name: getattr(loader, name) for name in COPIED_SETTINGS if hasattr(loader, name)}
    indexed_loader = DataLoader(dataset, batch_sampler=batches, collate_fn=identity, **settings)
    return accelerator.prepare(indexed_loader) if is_prepared else indexed_loader, sampler
