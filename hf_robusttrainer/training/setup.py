"""Everything that is derived once from the model and the data, before the first step."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from accelerate.utils import send_to_device
from torch import Tensor, nn
from transformers import TrainingArguments
from transformers.trainer_utils import RemoveColumnsCollator
from transformers.utils import logging

from ..annotations.columns import BEFORE_REVIEW_COLUMN, GOLD_LABEL_COLUMN, LABEL_NAMES, REVIEW_COLUMNS
from ..annotations.identity import read_row_ids
from ..annotations.sources import read_source_annotations
from ..detection import UNLABELLED, DetectionData
from ..detection.interface import FeatureReader as ReadFeatures
from ..models.first_token import find_positionwise_module
from ..numerics import identity, rank_within_class, seed_generators
from ..tasks import Task, TrialBatch, detect_task, validate_model_type
from .batching.arrow import Batch, ColumnBatches, is_builtin_collator
from .batching.dataset import IndexedDataset
from .batching.labels import get_column_names, read_label_column
from .batching.loader import get_unsharded_batch_sampler, samples_uniformly
from .batching.padding import find_safe_trimmer, round_width
from .batching.positions import PositionIndex
from .batching.samplers import compute_grouping_keys, is_worth_grouping
from .batching.statistics import compute_statistics
from .class_names import get_class_names
from .compatibility import validate_head_is_trainable, validate_label_dtype, validate_loader
from .context import TrainerContext
from .features import FeatureReader
from .head import HeadCall, find_head, observe_head
from .inspection.texts import find_tokenizer
from .inspection.words import describe_label_positions
from .objective import LossTrial, compute_standard_loss, find_loss_factor

logger = logging.get_logger(f"transformers.{__name__}")

# The user's loss is compared with the standard one on at least this many batches, of this many examples in all.
MIN_TRIAL_BATCHES, TRIAL_EXAMPLES = 4, 32


class TrainingSetup:
    """The dataset with its labels, the task, the model's head, and the reader of its features."""

    def __init__(self, context: TrainerContext, loader: Any) -> None:
        validate_model_type(context.model)
        validate_loader(loader)
        self.context, options = context, context.options
        # `Trainer`'s copy has lost the columns that the model does not read.
        is_same_data = context.dataset is not None and len(context.dataset) == len(loader.dataset)
        self.user_dataset = context.dataset if is_same_data else loader.dataset
        collator = loader.collate_fn
        self.collator = collator.data_collator if isinstance(collator, RemoveColumnsCollator) else collator
        self.has_custom_sampler = not samples_uniformly(loader)
        self.tokenizer = find_tokenizer(context.processing_class, self.collator)
        annotation_columns = {
            *REVIEW_COLUMNS,
            GOLD_LABEL_COLUMN,
            options.verified_column,
            *(options.label_source_columns or []),
        }
        hidden_keys = {name for name in annotation_columns if name and name not in (*context.label_names, *LABEL_NAMES)}
        context.move_model_to_device()

        with seed_generators(context.args.seed), context.evaluation_mode():
            batch_size = self._get_max_batch_size(loader)
            self.dataset = IndexedDataset(loader.dataset, collator, context.label_names, hidden_keys, batch_size)
            self.task = self._detect_head_and_task()
            if options.fast_batches and batch_size > 1:
                self.dataset.columns = ColumnBatches.create_if_equivalent(
                    loader.dataset, self.collator, self.dataset.collate, batch_size
                )
            self._read_labels()
            self.grouping_keys = self._enable_trimming() if options.fast_batches else None
        self._log_batching()
        if options.refit_head:
            validate_head_is_trainable(self.head)
        self.positions = PositionIndex(self.task, self.dataset.label_key, self.statistics.positions, context.device)
        lengths = None if self.grouping_keys is None else self.statistics.lengths
        self.reader = FeatureReader(
            context, self.dataset, self.positions, self._compute_features, self.find_prunable_module, lengths
        )

    def _get_max_batch_size(self, loader: Any) -> int:
        """Return the most examples that the user's own settings put through the model at once."""
        args = self.context.args
        train_size = getattr(get_unsharded_batch_sampler(loader), "batch_size", None) or args.train_batch_size
        is_eval_size_set = args.per_device_eval_batch_size != TrainingArguments.per_device_eval_batch_size
        does_eval_size_fit = (is_eval_size_set or self.context.evaluate is not None) and not args.auto_find_batch_size
        return max(1, train_size // max(1, args.n_gpu), args.per_device_eval_batch_size if does_eval_size_fit else 1)

    def _compute_user_loss(self, batch: Batch) -> Tensor:
        inputs = send_to_device(dict(batch), self.context.device)
        label_count = (torch.as_tensor(inputs[self.dataset.label_key]) != UNLABELLED).sum()
        # These calls can come before Accelerate has given the model its mixed precision.
        with self.context.accelerator.autocast():
            inputs = self.dataset.batch_type(inputs)
            return self.context.compute_loss(self.context.model, inputs, num_items_in_batch=label_count)

    def _forward(self, batch: Batch) -> None:
        """Run the model through `compute_loss`, which knows how to call it, with labels that any head accepts."""
        zeros = {key: torch.zeros_like(torch.as_tensor(batch[key])) for key in self.dataset.label_keys}
        self._compute_user_loss(dict(batch) | zeros)

    def _compute_features(self, batch: Batch) -> Tensor:
        calls: list[HeadCall] = []
        with observe_head(self.context.model, self.head, self.task, calls.append):
            self._forward(batch)
        return calls[0].features

    def _detect_head_and_task(self) -> Task:
        dataset, model = self.dataset, self.context.model
        indices = [0, len(dataset) - 1][: dataset.batch_size]
        self._trial_batch = batch = dataset.collate(indices)
        if len(dataset.label_keys) == 1:
            validate_label_dtype(model, torch.as_tensor(batch[dataset.label_key]))
        self.head, logits = find_head(model, lambda: self._forward(batch), len(indices))
        self._trial = LossTrial(self.head, self._compute_user_loss)
        if len(dataset.label_keys) > 1:
            dataset.label_key = self._trial.find_label_key(batch, dataset.label_keys)
        labels = torch.as_tensor(batch[dataset.label_key])
        loss_at = partial(
            self._trial.compute_with_constant_logits, batch | {dataset.label_key: torch.ones_like(labels)}
        )
        return detect_task(TrialBatch(labels, logits, loss_at, type(model).__name__))

    def _read_labels(self) -> None:
        self._raw_statistics = statistics = compute_statistics(self.dataset, self.task)
        # The losses of Transformers mask only -100, and an invalid class id would abort a CUDA device.
        if self.context.has_custom_loss_code or not type(self.context.model).__module__.startswith("transformers."):
            candidates = self.task.find_sentinel_candidates(statistics.labels, self.head.out_features)
            is_masked = partial(self._trial.is_masked, self._trial_batch, self.dataset.label_key)
            self.task.ignored_values = tuple(filter(is_masked, candidates))
        self.task = self.task.fit(self.task.flatten_labels(statistics.labels))
        self.statistics = compute_statistics(self.dataset, self.task) if self.task.ignored_values else statistics
        context, dataset, output_count = self.context, self.user_dataset, self.head.out_features
        self.class_names = get_class_names(context.model, dataset, context.label_names, output_count)
        source_columns = context.options.label_source_columns
        needs_words = bool(source_columns) or BEFORE_REVIEW_COLUMN in get_column_names(dataset)
        word_indices = self.words["word_index"].to_numpy() if needs_words and self.words is not None else None
        self.labels = self.task.encode_labels(
            read_label_column(context, dataset, self.statistics, output_count, word_indices)
        )
        task_name = self.task.label_table_class.task
        if sources := read_source_annotations(
            dataset, source_columns, self.class_names, task_name, self.labels, word_indices
        ):
            self.labels = replace(self.labels, sources=sources.to(context.device))

    @cached_property
    def words(self) -> pd.DataFrame | None:
        """For tokens, the user's word at each label position."""
        tokens, positions = self.statistics.tokens, self.statistics.positions
        if tokens is None or positions is None:
            return None
        return describe_label_positions(
            self.user_dataset, tokens, positions.examples.numpy(), positions.offsets.numpy(), self.tokenizer
        )

    @cached_property
    def loss_factor(self) -> float | None:
        """`k` if the user's loss is `k` times the task's standard loss, and otherwise `None`."""
        key, calls, losses, standard_losses = self.dataset.label_key, [], [], []  # type: ignore[var-annotated]
        with seed_generators(self.context.args.seed), self.context.evaluation_mode():
            for seed, indices in enumerate(self._select_trial_batches()):
                batch = self.dataset.trim(self.dataset.get_batch(indices.tolist()))
                labels = torch.as_tensor(batch[key])
                if self.statistics.positions is None:
                    values = self.task.flatten_labels(labels)
                    is_missing = self.task.get_classes(values) < 0
                    labels = self.task.replace_labels(labels, self.task.get_targets(values), is_missing)
                with observe_head(self.context.model, self.head, self.task, calls.append):
                    losses.append(
                        self._trial.compute_with_random_logits(batch | {key: labels}, seed, self.task.logit_scale)
                    )
                standard_losses.append(compute_standard_loss(self.task, calls[-1].logits, labels))
        return find_loss_factor(losses, standard_losses)

    def _select_trial_batches(self) -> list[Tensor]:
        """Cover every class, for class weights. If examples have a further scalar, such as a weight, cover them all."""
        dataset, examples = self.dataset, torch.arange(len(self.dataset))
        if self.statistics.positions is not None:
            examples = examples[self.statistics.positions.counts > 0]
        other_values = [value for key, value in self._trial_batch.items() if key not in dataset.label_keys]
        if not any(isinstance(value, Tensor) and value[0].numel() == 1 for value in other_values):
            ranks = rank_within_class(torch.randperm(len(examples)), self.example_strata[examples])
            examples = examples[ranks.argsort(stable=True)[: max(TRIAL_EXAMPLES, int((ranks == 0).sum()))]]
        batches = list(examples.split(min(dataset.batch_size, max(1, len(examples) // MIN_TRIAL_BATCHES))))
        return batches * -(-MIN_TRIAL_BATCHES // len(batches))

    @cached_property
    def uses_task_loss(self) -> bool:
        """Whether `Task.compute_loss` can replace the loss. Otherwise the user's loss runs, with scaled gradients."""
        context = self.context
        return not (context.has_custom_loss_code or context.has_custom_training_step) and self.loss_factor == 1

    def find_prunable_module(self) -> nn.Module | None:
        """Return the module from which on only the first token is needed. On a GPU, that would save no time."""
        context = self.context
        is_allowed = context.options.fast_batches and context.device.type == "cpu" and not context.is_compiled
        return find_positionwise_module(context.model) if is_allowed and self.uses_task_loss else None

    @cached_property
    def custom_objective(self) -> str | None:
        """What makes the user's objective differ from the standard loss on uniformly sampled rows, if anything."""
        if self.loss_factor is None:
            return "loss"
        if self.has_custom_sampler:
            return "sampler"
        return "training step" if self.context.has_custom_training_step else None

    @cached_property
    def example_strata(self) -> Tensor:
        """A coarse class for each example, on the CPU."""
        if self.statistics.positions is not None:
            return torch.zeros(len(self.dataset), dtype=torch.long)
        return self.labels.strata.cpu()

    @cached_property
    def fingerprint(self) -> str:
        return self._raw_statistics.compute_fingerprint(self.dataset.source)

    def create_detection_data(self, read_features: ReadFeatures) -> DetectionData:
        tokens, positions = self.statistics.tokens, self.statistics.positions
        if positions is None:
            return DetectionData(read_features, tokens, self._find_shared_ids())
        if tokens is None:
            return DetectionData(read_features)
        # The tokens of a sentence and of its duplicates form one group.
        sentences = np.array([ids.tobytes() for ids in np.split(tokens.indices, tokens.indptr[1:-1])], object)
        group_ids = pd.factorize(sentences)[0][positions.examples.numpy()]
        return DetectionData(read_features, positions.build_contexts(tokens), group_ids)

    def _find_shared_ids(self) -> np.ndarray | None:
        ids = read_row_ids(self.user_dataset)
        if ids is None or ids.dropna().is_unique:
            return None
        codes = pd.factorize(ids)[0]
        return np.where(codes < 0, len(ids) + np.arange(len(ids)), codes)

    def _enable_trimming(self) -> Tensor | None:
        """Trim padding where that is safe, and return the keys to group examples by if grouping saves work."""
        context, dataset, lengths, positions = (
            self.context,
            self.dataset,
            self.statistics.lengths,
            self.statistics.positions,
        )
        if lengths is None or (positions and positions.has_labelled_padding):
            return None

        def compute_row_features(batch: Batch) -> Tensor:
            features = self._compute_features(batch)
            is_row = self.task.get_position_mask(batch[dataset.label_key], batch["attention_mask"])
            return features if is_row is None else features[is_row.flatten().to(features.device)]

        is_full_precision = self.head.weight.dtype == torch.float32 and context.accelerator.mixed_precision == "no"
        multiple = getattr(self.collator, "pad_to_multiple_of", None) or 1
        trimmer = find_safe_trimmer(
            dataset, lengths, compute_row_features, multiple, 1e-3 if is_full_precision else 2e-2
        )
        if trimmer is None:
            logger.info("Padding stays, because a trial did not give the same features without it.")
            return None
        # NEFTune scales its noise by the padded width.
        needs_padding = context.needs_static_shapes or context.args.neftune_noise_alpha is not None
        if is_builtin_collator(self.collator) and not needs_padding:
            widen = int if context.device.type == "cpu" else partial(round_width, max_width=int(lengths.max()))
            dataset.trim = replace(trimmer, widen=widen)
            if dataset.columns and dataset.columns.pad_values:
                dataset.columns.widen = widen
        else:
            logger.info("Padding stays, because the collator is custom or the model needs fixed shapes.")
        extremes = (int(lengths.argmin()), int(lengths.argmax()))
        has_variable_width = len({dataset.__getitems__([index])["input_ids"].shape[1] for index in extremes}) > 1
        step_size = context.args.train_batch_size * context.args.gradient_accumulation_steps
        if has_variable_width and is_worth_grouping(lengths, step_size):
            return compute_grouping_keys(lengths, self.example_strata)
        return None

    def _log_batching(self) -> None:
        choices = {
            "fetched whole from Arrow columns": self.dataset.columns is not None,
            "trimmed of padding": self.dataset.trim is not identity,
            "grouped by length": self.grouping_keys is not None,
        }
        logger.info(f"Batches are {', '.join(text if is_on else f'not {text}' for text, is_on in choices.items())}.")
