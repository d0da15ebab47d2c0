"""Out-of-sample evidence: the validation rows, the test that a change must pass, and the best epochs' weights."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from ..detection import LabelSet
from ..numerics import rank_within_class
from ..tasks import Task, WeightedTargets
from .sharding import read_tensor, write_tensor
from .state import StateDict, add_prefix, strip_prefix

VALIDATION_FRACTION, MIN_VALIDATION_ROWS = 0.05, 50


def select_validation_rows(labels: LabelSet, is_trainable: Tensor, groups: Tensor, random_keys: Tensor) -> Tensor:
    """Return a stratified `VALIDATION_FRACTION` of the sample, or no rows if that is below `MIN_VALIDATION_ROWS`.

    Duplicates and the tokens of one example stay together. Verified rows always train.
    """
    verified_groups = groups[labels.verified.nonzero()[:, 0]]
    rows = labels.sample[is_trainable[labels.sample] & ~torch.isin(groups[labels.sample], verified_groups)]
    representatives = rows[rank_within_class(rows, groups[rows]) == 0]
    strata = labels.strata[representatives]
    quotas = (strata.bincount() * VALIDATION_FRACTION).long()
    selected = representatives[rank_within_class(random_keys[representatives], strata) < quotas[strata]]
    if len(selected) < MIN_VALIDATION_ROWS:
        return rows[:0]
    examples = labels.get_examples(rows[torch.isin(groups[rows], groups[selected])])
    return rows[torch.isin(labels.get_examples(rows), examples)]


def measure_evidence(task: Task, candidate: Tensor, baseline: Tensor, targets: WeightedTargets) -> float:
    """Return the paired z-score by which the logits `candidate` beat `baseline`, in Brier score on `targets`.

    The Brier score is proper, and a few confident errors or wrong labels do not dominate it as they do the log loss.
    """
    errors = [task.compute_squared_errors(logits, targets.targets) for logits in (baseline, candidate)]
    gains = (targets.weights * (errors[0] - errors[1])).sum(0).view(len(candidate), -1).sum(1).nan_to_num()
    return float((gains.mean() * len(gains) ** 0.5 / gains.std()).nan_to_num())


@dataclass
class BestWeights:
    """The mean weights of the best run of consecutive epochs on the validation rows, kept on the CPU.

    This is dense stochastic weight averaging (Cha et al., 2021), with one sample for each epoch.
    """

    model: nn.Module
    task: Task
    weights: dict[str, Tensor] = field(default_factory=dict)
    epochs: list[float] = field(default_factory=list)
    logits: Tensor | None = None

    def _get_trained_tensors(self) -> dict[str, Tensor]:
        buffers = {name: value for name, value in self.model.named_buffers() if "running_" in name}
        return buffers | {name: value for name, value in self.model.named_parameters() if value.requires_grad}

    def update(self, epoch: float, logits: Tensor, targets: WeightedTargets) -> None:
        """Restart the mean if the model's validation `logits` are clearly the best, and extend it if they are level."""
        evidence = torch.inf if self.logits is None else measure_evidence(self.task, logits, self.logits, targets)
        if evidence > 1:
            self.logits, self.epochs = logits, []
        elif evidence < -1 or epoch > self.epochs[-1] + 1:
            return
        self.epochs.append(epoch)
        for name, value in self._get_trained_tensors().items():
            value = read_tensor(value, "cpu", torch.float32)
            self.weights[name] = self.weights.get(name, value).lerp_(value, 1 / len(self.epochs))

    def swap(self) -> None:
        """Exchange the model's weights with the stored ones."""
        for name, value in self._get_trained_tensors().items():
            stored, self.weights[name] = self.weights[name], read_tensor(value, "cpu", torch.float32)
            write_tensor(value, stored)

    def state_dict(self) -> StateDict:
        return add_prefix("weights", self.weights) | {"epochs": self.epochs, "logits": self.logits}

    def load_state_dict(self, state: StateDict) -> None:
        self.weights = {name: value.cpu() for name, value in strip_prefix("weights", state).items()}
        self.epochs, self.logits = state.get("epochs", []), state.get("logits")
