"""Training a task's backbone under any trainer, so that every method gets the same model and budget."""

import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from torch import nn
from transformers import (
    PrinterCallback,
    ResNetConfig,
    ResNetForImageClassification,
    Trainer,
    TrainingArguments,
    set_seed,
)

from hf_robusttrainer import RobustTrainer
from hf_robusttrainer.backbones import table_model, text_model

from .embeddings import prune_embeddings
from .tasks import Split, Task

HAS_FAST_BF16 = torch.cuda.is_bf16_supported() if torch.cuda.is_available() else torch.cpu._is_avx512_bf16_supported()


@dataclass(frozen=True)
class Outcome:
    """What a method returns. One that judges the training labels also gives their `suspicion` and `flagged`."""

    test_logits: np.ndarray | None
    suspicion: np.ndarray | None = None
    flagged: np.ndarray | None = None


Method = Callable[[Task, Split, int], Outcome]


def get_grouping_settings(task: Task) -> dict[str, Any]:
    """Batches of similar lengths, as ours are. Only `plain` keeps Trainer's default, the random batches."""
    return {"train_sampling_strategy": "group_by_length"} if task.is_text else {}


def build_backbone(task: Task, split: Split) -> tuple[Any, Any]:
    names = [str(c) for c in range(split.num_classes)]
    if task.is_tabular:
        return table_model(split.inputs, names), None
    if not task.is_text:
        sizes = {"embedding_size": 16, "hidden_sizes": [32], "depths": [1], "layer_type": "basic"}
        return ResNetForImageClassification(ResNetConfig(num_channels=1, num_labels=len(names), **sizes)), None
    return text_model(task.backbone, list(split.inputs), names, task.max_length)


class Auditor(RobustTrainer):
    """Puts `audit` where a benchmark would train."""

    def train(self, *args: Any, **kwargs: Any) -> Any:
        return self.audit()


class Fit:
    """One model, trained on a split's inputs and labels, with any further `columns` in its dataset."""

    def __init__(
        self,
        task: Task,
        split: Split,
        run: int,
        trainer_class: Any = Trainer,
        arguments_class: Any = TrainingArguments,
        columns: dict[str, np.ndarray] | None = None,
        build: Callable[[Task, Split], tuple[nn.Module, Any]] = build_backbone,
        **settings: Any,
    ) -> None:
        set_seed(run)
        model, self.tokenizer = build(task, split)
        with tempfile.TemporaryDirectory() as output_dir:
            args = arguments_class(
                output_dir,
                seed=run,
                bf16=HAS_FAST_BF16,
                use_cpu=not torch.cuda.is_available(),
                save_strategy="no",
                disable_tqdm=True,
                per_device_eval_batch_size=128,
                **{**task.settings, **settings},
            )
            dataset = self.encode(split.inputs)
            for name, values in {"label": split.labels, **(columns or {})}.items():
                dataset = dataset.add_column(name, values)
            self.trainer = trainer_class(
                model=model,
                args=args,
                train_dataset=dataset,
                processing_class=self.tokenizer,
                callbacks=[*task.callbacks],
            )
            self.trainer.remove_callback(PrinterCallback)
            # A model that is already fine-tuned is audited with its base weights, which need the whole table.
            with nullcontext() if task.earlier else prune_embeddings(model, dataset):
                self.trainer.train()

    def encode(self, inputs: np.ndarray) -> Dataset:
        if self.tokenizer is None:
            return Dataset.from_dict({"features" if inputs.ndim == 2 else "pixel_values": inputs})
        return Dataset.from_dict(dict(self.tokenizer(*inputs.reshape(len(inputs), -1).T.tolist(), truncation=True)))

    def predict_logits(self, inputs: np.ndarray) -> np.ndarray:
        # Trainer's length grouping would also shuffle the predictions.
        self.trainer.args.train_sampling_strategy = "random"
        order = _sort_by_length(inputs)
        return self.trainer.predict(self.encode(inputs[order])).predictions[np.argsort(order)]

    def compute_features(self, inputs: np.ndarray) -> torch.Tensor:
        """The input of the layer named `classifier`."""
        parts = []
        with self.trainer.model.classifier.register_forward_pre_hook(lambda _, args: parts.append(args[0].float())):
            self.predict_logits(inputs)
        return torch.cat(parts)[np.argsort(_sort_by_length(inputs))]


def _sort_by_length(inputs: np.ndarray) -> np.ndarray:
    return np.argsort([len(row) for row in inputs], kind="stable")
