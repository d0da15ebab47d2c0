"""Reading the rows' features: in a forward pass that the processes share, or from the last training steps."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from tqdm.auto import tqdm
from transformers import PreTrainedModel

from ..detection import LabelSet
from ..detection.interface import Transform
from ..models.first_token import keep_first_token
from ..numerics import identity, seed_generators
from .batching.arrow import Batch
from .batching.dataset import INDEX_KEY, IndexedDataset
from .batching.padding import round_width
from .batching.positions import PositionIndex
from .context import TrainerContext
from .state import Accumulator

# On a GPU, short rows are read in batches of up to this multiple of the user's batch size.
MAX_BATCH_SIZE_FACTOR = 4
# The feature probe takes time cubic in the width.
MAX_HIDDEN_SIZE = 1024


@dataclass(frozen=True)
class FeatureReader:
    """Reads features with the model in evaluation mode. Every process must request the same rows.

    Args:
        compute_features (`Callable`): Returns the head's input for a batch.
        find_prunable_module (`Callable`): Returns the argument of `keep_first_token`.
        lengths (`Tensor`, *optional*): The token count of each example, if sorting by it saves padding.
    """

    context: TrainerContext
    dataset: IndexedDataset
    positions: PositionIndex
    compute_features: Callable[[Batch], Tensor]
    find_prunable_module: Callable[[], nn.Module | None]
    lengths: Tensor | None

    def read(self, indices: Tensor, transform: Transform = identity, add_hidden_states: bool = False) -> Tensor:
        """Return `transform` of the features of the rows `indices`, which are in ascending order.

        With `add_hidden_states`, the mean of a text encoder's last hidden states follows the head's input.
        """
        context = self.context
        examples, indices = self.positions.get_examples(indices.cpu()), indices.to(context.device)
        if self.lengths is not None:
            examples = examples[self.lengths[examples].argsort(descending=True, stable=True)]
        # Shard the batches round-robin. FSDP needs the same number of forward passes on every rank, so a rank whose
        # shard is short repeats the last batch and discards the result.
        batches, rank_count = list(self._split_examples(examples)), context.accelerator.num_processes
        shard = batches[context.accelerator.process_index :: rank_count]
        padding = batches[-1:] * (-(-len(batches) // rank_count) - len(shard))
        result = None
        with (
            context.evaluation_mode(),
            keep_first_token(None if add_hidden_states else self.find_prunable_module()),
            _HiddenStateRecorder(context.model, add_hidden_states) as recorder,
        ):
            for batch_index, batch in enumerate(self._iterate_batches(shard + padding)):
                rows = self.positions.get_rows(batch.pop(INDEX_KEY).to(context.device), batch)
                values = transform(recorder.append_mean(self.compute_features(batch), batch).to(context.device))
                result = values.new_zeros(len(indices) + 1, values.shape[1]) if result is None else result
                sorted_indices = torch.searchsorted(indices, rows).clamp(max=len(indices) - 1)
                # Rows that were not requested go to a spare last slot. Filtering them would synchronize the device.
                result[
                    sorted_indices.where((indices[sorted_indices] == rows) & (batch_index < len(shard)), len(indices))
                ] = values
        assert result is not None
        return context.sum_across_processes(result[:-1])

    def _split_examples(self, examples: Tensor) -> Iterator[Tensor]:
        """On a GPU, a batch of short rows grows until it has as many tokens as a batch of the longest rows."""
        if self.lengths is None or self.dataset.trim is identity or self.context.device.type == "cpu":
            yield from examples.split(self.dataset.batch_size)
            return
        max_length = int(self.lengths.max())
        while len(examples):
            width = round_width(max(1, int(self.lengths[examples[0]])), max_length)
            size = self.dataset.batch_size * min(MAX_BATCH_SIZE_FACTOR, max_length // width)
            yield examples[:size]
            examples = examples[size:]

    def _iterate_batches(self, batches: list[Tensor]) -> Iterator[Batch]:
        args = self.context.args
        # Batches from Arrow columns arrive faster than workers can start.
        worker_count = 0 if self.dataset.columns else args.dataloader_num_workers
        loader = DataLoader(
            self.dataset,
            batch_sampler=[batch.tolist() for batch in batches],
            collate_fn=identity,
            num_workers=worker_count,
            multiprocessing_context=getattr(args, "dataloader_multiprocessing_context", None) if worker_count else None,
        )
        is_disabled = args.disable_tqdm or not self.context.accelerator.is_local_main_process
        with seed_generators(args.seed):
            yield from tqdm(loader, desc="Reading features", leave=False, disable=is_disabled)


class _HiddenStateRecorder(ExitStack):
    """Records an encoder's last hidden states. Before fine-tuning, their mean predicts better than the head's input."""

    def __init__(self, model: nn.Module, is_enabled: bool) -> None:
        super().__init__()
        self.states: Tensor | None = None
        for module in model.modules():
            if is_enabled and isinstance(module, PreTrainedModel):
                self.enter_context(module.register_forward_hook(self._record))

    def _record(self, module: nn.Module, inputs: Any, outputs: Any) -> None:
        self.states = getattr(outputs, "last_hidden_state", self.states)

    def append_mean(self, features: Tensor, batch: Mapping[str, Any]) -> Tensor:
        states, self.states, mask = self.states, None, batch.get("attention_mask")
        if states is None or not isinstance(mask, Tensor) or states.shape[:-1] != mask.shape:
            return features
        if states.shape[-1] > MAX_HIDDEN_SIZE or len(states) != len(features):
            return features
        is_token = mask.to(states.device, torch.bool)[..., None]
        means = states.float().where(is_token, 0).sum(1) / is_token.sum(1).clamp(min=1)
        return torch.cat([features, means.to(features)], dim=1)


class FeatureCache(Accumulator):
    """The features that the last training steps computed for `labels.sample`, which saves stage 2 a forward pass."""

    def __init__(self, labels: LabelSet, width: int, context: TrainerContext) -> None:
        super().__init__(len(labels.sample), width, context)
        self.sample = labels.sample
        # The extra last entry maps the index -1 to -1.
        sorted_indices = self.sample.new_full((len(labels.given) + 1,), -1)
        self.label_table = sorted_indices.index_copy_(0, self.sample, torch.arange(len(self.sample)).to(self.sample))

    def add(self, indices: Tensor, values: Tensor) -> None:
        super().add(self.label_table[indices], values)

    def read(self, reader: FeatureReader) -> Tensor:
        """Return the features of the sample. `reader` supplies the rows that are missing or have overflowed."""
        features = self.compute_means()
        is_missing = ~features.sum(1).isfinite()
        if is_missing.any():
            features[is_missing] = reader.read(self.sample[is_missing])
        return features
