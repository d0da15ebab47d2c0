"""The model in training as a label signal."""

from torch import Tensor

from ...detection import DetectionData, LabelSet, SignalScores
from ...detection.signals import get_original_classes
from ..setup import TrainingSetup
from ..state import Accumulator, StateDict, add_prefix, quantize, strip_prefix


class TrainingLogitSignal:
    """Each row's mean logits over all epochs so far, as in area under the margin (Pleiss et al., 2020).

    It also records the model's probability of each label in the current epoch, for the memorization test.
    """

    def __init__(self, setup: TrainingSetup, probe_scores: SignalScores) -> None:
        self.task, self.labels, self.candidates = setup.task, setup.labels, probe_scores.candidates
        self.classes = get_original_classes(self.labels)
        row_count, width = probe_scores.scores.shape[1:]
        self.scores = Accumulator(row_count, width, setup.context)
        self.label_probabilities = Accumulator(row_count, self.labels.given[0].numel(), setup.context)

    def observe(self, rows: Tensor, logits: Tensor) -> None:
        """Negative `rows` are ignored. This does not synchronize with the device."""
        logits = logits.float().nan_to_num()
        candidates = None if self.candidates is None else self.candidates[rows]
        self.scores.add(rows, quantize(self.task.score_logits(logits, self.classes, candidates).nan_to_num()))
        targets = self.labels.as_targets(self.labels.given[rows], rows)
        self.label_probabilities.add(
            rows, quantize(self.task.compute_label_probability(logits, targets)).view(len(rows), -1)
        )

    def compute_scores(self, data: DetectionData | None, labels: LabelSet) -> SignalScores:
        return SignalScores(self.scores.compute_means()[None], self.candidates)

    def pop_label_probabilities(self) -> Tensor:
        """Return the mean probability of each label since the last call, or NaN."""
        probabilities = self.label_probabilities.compute_means().view_as(self.labels.given)
        self.label_probabilities.reset()
        return probabilities

    def state_dict(self) -> StateDict:
        state = add_prefix("scores", self.scores.state_dict())
        return state | add_prefix("label_probabilities", self.label_probabilities.state_dict())

    def load_state_dict(self, state: StateDict) -> None:
        self.scores.load_state_dict(strip_prefix("scores", state))
        self.label_probabilities.load_state_dict(strip_prefix("label_probabilities", state))
