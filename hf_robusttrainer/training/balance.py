"""How far rare classes can be favoured at almost no cost in accuracy and log loss."""

from torch import Tensor

from ..detection import DetectorOutputs, LabelSet
from ..tasks import Task
from .refit import Head, RefitData

MAX_ACCURACY_COST, MAX_LOSS_COST, MAX_F1_COST = 0.002, 0.02, 0.01
BALANCES = [(step / 20) ** 2 for step in range(1, 21)]


def find_affordable_balances(
    task: Task, outputs: DetectorOutputs, labels: LabelSet, class_prior: Tensor
) -> list[float]:
    """Return 0 and the `BALANCES` whose prior shift stays within both costs.

    The costs are expectations under the probes' calibrated out-of-fold probabilities `p`, which vary far less than
    counted errors: `max(p) - p[shifted prediction]` for accuracy, and `KL(p, shifted p)` for the loss.
    """
    log_probabilities = task.shift_out_of_fold(outputs, labels.sample, 0 * class_prior).log_softmax(2)
    probabilities, balances = log_probabilities.exp(), [0.0]
    for balance in BALANCES:
        shifted = task.shift_out_of_fold(outputs, labels.sample, task.compute_prior_shift(class_prior, balance))
        errors = probabilities.amax(2) - probabilities.gather(2, shifted.argmax(2, keepdim=True))[..., 0]
        losses = (probabilities * (log_probabilities - shifted.log_softmax(2))).sum((1, 2))
        accuracy_cost, loss_cost = ((labels.sample_weights * costs).mean() for costs in (errors.mean(1), losses))
        if not (accuracy_cost <= MAX_ACCURACY_COST and loss_cost <= MAX_LOSS_COST):
            break
        balances.append(balance)
    return balances


def _improves_accuracy(correct: Tensor, baseline_correct: Tensor) -> bool:
    """McNemar's test, at two standard errors."""
    changes = correct - baseline_correct
    return bool(changes.sum() > 2 * changes.square().sum().sqrt())


def select_balance(head: Head, data: RefitData, outputs: DetectorOutputs, labels: LabelSet) -> float:
    """Return the largest allowed balance at which the macro-F1 of `head` on `data` is near its maximum.

    A balance is allowed if it is affordable, or if it makes `head` more accurate. Macro-F1 is checked because a few
    false positives cost almost no accuracy, but ruin the precision of a class of a few rows.
    """
    task, logits = data.task, head(data.features)
    affordable = find_affordable_balances(task, outputs, labels, data.class_prior)
    baseline_correct, scores = task.compute_correctness(logits, data.targets), {}
    for balance in (0.0, *BALANCES):
        shifted = logits + task.compute_prior_shift(data.class_prior, balance)
        if balance in affordable or _improves_accuracy(
            task.compute_correctness(shifted, data.targets), baseline_correct
        ):
            scores[balance] = float(task.compute_macro_f1(shifted, data.targets))
    return max(balance for balance, score in scores.items() if score >= max(scores.values()) - MAX_F1_COST)
