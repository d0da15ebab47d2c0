"""Rivals for skew: LDAM (Cao et al. 2019), Decoupling (Kang et al. 2020) and SMOTE (Chawla et al. 2002)."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear, normalize, one_hot
from transformers import Trainer

from hf_robusttrainer.tasks import WeightedTargets
from hf_robusttrainer.tasks.single_label.task import SingleLabelTask
from hf_robusttrainer.training.refit import Head, RefitData, fit_head_by_sampling

from ..fitting import Fit, Outcome, build_backbone, get_grouping_settings
from ..tasks import Split, Task

LARGEST_MARGIN, COSINE_SCALE = 0.5, 30
HEAD_LEARNING_RATE, MIN_HEAD_STEPS = 1e-3, 200


class CosineHead(nn.Linear):
    """LDAM's margins only mean something if neither features nor weights can grow past them."""

    def forward(self, input: Tensor) -> Tensor:
        return COSINE_SCALE * linear(normalize(input), normalize(self.weight))


def compute_ldam_loss(logits: Tensor, labels: Tensor, counts: Tensor) -> Tensor:
    margins = counts.clamp(min=1).to(logits.device) ** -0.25
    margins *= LARGEST_MARGIN / margins.max()
    return cross_entropy(logits - COSINE_SCALE * margins * one_hot(labels, len(counts)), labels)


def _build_with_cosine_head(task: Task, split: Split) -> tuple[Any, Any]:
    model, tokenizer = build_backbone(task, split)
    model.classifier = CosineHead(model.classifier.in_features, split.num_classes, bias=False)
    return model, tokenizer


def run_ldam(task: Task, split: Split, run: int) -> Outcome:
    counts = torch.tensor(split.labels).bincount(minlength=split.num_classes)
    trainer = partial(
        Trainer, compute_loss_func=lambda outputs, labels, **_: compute_ldam_loss(outputs.logits, labels, counts)
    )
    return Outcome(
        Fit(task, split, run, trainer, build=_build_with_cosine_head, **get_grouping_settings(task)).predict_logits(
            split.test_inputs
        )
    )


def retrain_head(head: nn.Linear, features: Tensor, labels: Tensor, seed: int) -> None:
    """Classifier re-training (cRT): a new head learns from class-balanced draws of frozen features."""
    head.reset_parameters()
    targets = WeightedTargets(labels[None], torch.ones_like(features[:, :1].T), len(labels))
    data = RefitData(features, targets, head.out_features, SingleLabelTask())
    start = Head.from_layer(head, features.device)
    head.load_state_dict(
        vars(fit_head_by_sampling(start, data.balance_classes(), len(labels), seed, HEAD_LEARNING_RATE, MIN_HEAD_STEPS))
    )


def run_decoupling(task: Task, split: Split, run: int) -> Outcome:
    fit = Fit(task, split, run, **get_grouping_settings(task))
    features = fit.compute_features(split.inputs)
    retrain_head(fit.trainer.model.classifier, features, torch.tensor(split.labels, device=features.device), run)
    return Outcome(fit.predict_logits(split.test_inputs))


def oversample_split(split: Split, seed: int) -> Split:
    from imblearn.over_sampling import SMOTE

    inputs, labels = SMOTE(random_state=seed).fit_resample(split.inputs, split.labels)
    return replace(split, inputs=np.asarray(inputs), labels=labels)


def run_smote(task: Task, split: Split, run: int) -> Outcome:
    return Outcome(Fit(task, oversample_split(split, run), run).predict_logits(split.test_inputs))
