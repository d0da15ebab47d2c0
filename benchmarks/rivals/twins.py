"""Two networks that train on small losses: Co-teaching (Han et al. 2018) and JoCoR (Wei et al. 2020)."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from transformers import Trainer

from ..fitting import Fit, Outcome, build_backbone, get_grouping_settings
from ..tasks import Split, Task

# Both methods must be told the noise rate. This is near the rates published for Herzig's and Yatish's data.
FORGET_RATE = 0.15
RAMP_EPOCHS = 10
AGREEMENT_WEIGHT = 0.1

# Takes both networks' logits, the labels and the share of the batch to keep.
PairLoss = Callable[[Tensor, Tensor, Tensor, float], Tensor]


def compute_kept_fraction(epoch: float, epochs: float) -> float:
    """Falls from 1 over the papers' ten epochs, or over half of a run that is too short for that."""
    return 1 - FORGET_RATE * min(1, epoch / min(RAMP_EPOCHS, epochs / 2))


def _select_smallest(losses: Tensor, share: float) -> Tensor:
    return losses.topk(max(1, int(share * len(losses))), largest=False).indices


def compute_co_teaching_loss(first: Tensor, second: Tensor, labels: Tensor, share: float) -> Tensor:
    """Each network learns from the rows that the other finds easy."""
    own, peer = (cross_entropy(logits, labels, reduction="none") for logits in (first, second))
    return own[_select_smallest(peer, share)].mean() + peer[_select_smallest(own, share)].mean()


def compute_jocor_loss(first: Tensor, second: Tensor, labels: Tensor, share: float) -> Tensor:
    """One loss, with the symmetric KL divergence between the networks, both picks the rows and trains on them."""
    supervised = cross_entropy(first, labels, reduction="none") + cross_entropy(second, labels, reduction="none")
    disagreement = ((first.softmax(1) - second.softmax(1)) * (first.log_softmax(1) - second.log_softmax(1))).sum(1)
    joint = (1 - AGREEMENT_WEIGHT) * supervised + AGREEMENT_WEIGHT * disagreement
    return joint[_select_smallest(joint, share)].mean()


class Twins(nn.Module):
    """Gives logits of the shape `(rows, 2, classes)`."""

    accepts_loss_kwargs = False

    def __init__(self, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.networks = nn.ModuleList([first, second])

    def forward(self, **inputs: Tensor) -> dict[str, Tensor]:
        return {"logits": torch.stack([network(**inputs).logits for network in self.networks], dim=1)}


def build_twins(task: Task, split: Split) -> tuple[Twins, Any]:
    (first, tokenizer), (second, _) = build_backbone(task, split), build_backbone(task, split)
    return Twins(first, second), tokenizer


class TwinTrainer(Trainer):
    def __init__(self, pair_loss: PairLoss, **arguments: Any) -> None:
        def loss(outputs: dict[str, Tensor], labels: Tensor, num_items_in_batch: Any = None) -> Tensor:
            first, second = outputs["logits"].unbind(1)
            return pair_loss(
                first, second, labels, compute_kept_fraction(self.state.epoch or 0, self.state.num_train_epochs)
            )

        super().__init__(compute_loss_func=loss, **arguments)


def train_twins(task: Task, split: Split, run: int, pair_loss: PairLoss) -> Outcome:
    trainer = partial(TwinTrainer, pair_loss)
    fit = Fit(task, split, run, trainer, build=build_twins, remove_unused_columns=False, **get_grouping_settings(task))
    return Outcome(fit.predict_logits(split.test_inputs).mean(1))
