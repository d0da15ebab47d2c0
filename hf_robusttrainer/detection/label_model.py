"""The label model: the posterior of each true label, given the inputs, the label sources and people's checks."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from .consensus import Consensus, compute_check_log_likelihoods, get_original_label_mask
from .cross_fitting import CrossFittedClassifier, Predictors, get_positions
from .labels import UNLABELLED, LabelSet
from .numeric_consensus import NumericConsensus
from .posterior import DetectorOutputs, LabelPosterior
from .sampling import MIN_SAMPLED_EXAMPLES

# Each of the probes' probabilities gains PROBE_SMOOTHING / num_classes**2, which keeps unlikely classes distinct.
PROBE_SMOOTHING = 0.3
# The weight of the probes' probabilities in the detector's posterior.
DETECTOR_SMOOTHING = 0.02
# The exponent that turns the probes' probabilities into a posterior, where the original label is unknown.
IMPUTED_LABEL_SHARPNESS = 1.5
CELLS_PER_CHUNK, MAX_COMPARED_ROWS = 2**20, 5000


class LabelModel:
    """Combines all evidence on the labels, in three steps. A step without evidence changes nothing.

    1. The detector gives a posterior from the original labels and the inputs.
    2. On the positions that a label source annotates, the `Consensus` replaces it. A `CrossFittedClassifier` learns
       from those how the consensus differs from the detector's posterior, and predicts it for the other positions.
    3. A second `CrossFittedClassifier` learns from the checks how the true labels differ from the result.

    Both classifiers are conditional on everything by which a position can be selected, so the selection does not
    bias them. For regression the two classes are "correct" and "wrong", and `NumericConsensus` combines the numbers.

    Args:
        detector_outputs (`DetectorOutputs`): The outputs for the original labels.
        labels (`LabelSet`): The flat labels, with their checks and sources.

    Example:

    ```python
    model = LabelModel(report.detector_outputs, labels)
    model.posterior.target, estimate_source_reliability(model).accuracy
    ```
    """

    def __init__(self, detector_outputs: DetectorOutputs, labels: LabelSet) -> None:
        self.detector_outputs, self.labels = detector_outputs, labels
        self.row_count = len(labels.given) // labels.columns
        self.has_original_label = get_original_label_mask(labels)
        self.consensus: Consensus | None = None
        self.numeric_consensus: NumericConsensus | None = None
        self.consensus_classifier: CrossFittedClassifier | None = None
        self.check_classifier: CrossFittedClassifier | None = None
        if labels.sources is not None and len(labels.sources.indices):
            if labels.sources.is_numeric:
                self.numeric_consensus = NumericConsensus(detector_outputs, labels)
            else:
                self._fit_sources()
        if len(labels.informative_verified_indices):
            self._fit_checks()

    @property
    def has_informative_sources(self) -> bool:
        consensus = self.consensus or self.numeric_consensus
        return consensus is not None and bool(consensus.is_covered.any())

    @property
    def has_additional_evidence(self) -> bool:
        """Like `has_additional_annotations`, but a random, constant, duplicate or tiny source does not count."""
        labels, consensus = self.labels, self.consensus or self.numeric_consensus
        if consensus is not None:
            covered_count = labels.count_examples(consensus.is_covered.nonzero()[:, 0])
            if covered_count >= min(MIN_SAMPLED_EXAMPLES, 1 + labels.count_examples(labels.labelled_indices)):
                return True
        return has_additional_annotations(replace(labels, sources=None))

    def _fit_sources(self) -> None:
        embedding, labels = self.detector_outputs.embedding, self.labels
        self.consensus = consensus = Consensus(embedding, labels, self.get_detector_predictors)
        is_covered = consensus.is_covered[get_positions(consensus.rows, labels)]
        if is_covered.any() and not consensus.is_covered.all():
            self.consensus_classifier = CrossFittedClassifier(
                embedding, labels, consensus.rows, self.get_detector_predictors
            )
            self.consensus_classifier.fit_targets(consensus.log_probabilities.exp() * is_covered[:, None])

    def _fit_checks(self) -> None:
        labels, checked = self.labels, self.labels.informative_verified_indices
        rows = (checked // labels.columns).unique()
        positions = get_positions(rows, labels)
        log_likelihoods = compute_check_log_likelihoods(labels, positions, torch.isin(positions, checked))
        self.check_classifier = CrossFittedClassifier(
            self.detector_outputs.embedding, labels, rows, self.get_consensus_predictors
        )
        self.check_classifier.fit_likelihoods(log_likelihoods, iterations=20)

    def get_detector_predictors(self, rows: Tensor) -> Predictors:
        """Return the result of step 1, with the detector's posterior expanded to all classes."""
        outputs, num_classes = self.detector_outputs, self.labels.num_classes
        positions = get_positions(rows, self.labels)
        candidate_probabilities = outputs.out_of_fold[positions].float().exp()
        probes = candidate_probabilities.amin(1, keepdim=True).repeat(1, num_classes)
        probes.scatter_(1, outputs.candidates[positions].long(), candidate_probabilities)
        probes = normalize(probes.add_(PROBE_SMOOTHING / num_classes**2), p=1)

        error = outputs.error_probability[positions, None]
        if self.numeric_consensus is not None:
            error = self.numeric_consensus.error_probability[positions, None]
        alternative_probability = error * outputs.alternative_fraction[positions, None]
        original = self.labels.original[positions, None].clamp(min=0)
        alternative = outputs.alternative[positions, None].clamp(min=0)
        prior = normalize(probes.scatter(1, original, 0).scatter_(1, alternative, 0), p=1)
        prior *= error - alternative_probability
        prior.scatter_add_(1, alternative, alternative_probability).scatter_add_(1, original, 1 - error)
        prior.lerp_(probes, DETECTOR_SMOOTHING)

        label, is_unknown = torch.zeros_like(probes).scatter_(1, original, 1), ~self.has_original_label[positions]
        # An unknown label is imputed as the probes' best class, so that the fit transfers to the known labels.
        unknown_probes = probes[is_unknown]
        label[is_unknown] = normalize((unknown_probes == unknown_probes.amax(1, keepdim=True)).float(), p=1)
        prior[is_unknown] = normalize(unknown_probes**IMPUTED_LABEL_SHARPNESS, p=1)
        return Predictors(prior.log_(), label, probes.log_())

    def get_consensus_predictors(self, rows: Tensor) -> Predictors:
        """Return the result of step 2."""
        predictors = self.get_detector_predictors(rows)
        if self.consensus is None:
            return predictors
        log_prior = predictors.log_prior
        if self.consensus_classifier is not None:
            log_prior = self.consensus_classifier.predict_log_probabilities(rows)
        positions = get_positions(rows, self.labels)
        is_covered = self.consensus.is_covered[positions, None]
        if is_covered.any():
            log_prior = self.consensus.predict_log_probabilities(rows).where(is_covered, log_prior)
        # Without an original label, the consensus class takes its place, so that checks can show how it is confused.
        consensus_label = one_hot(log_prior.argmax(1), self.labels.num_classes).float()
        label = consensus_label.where(is_covered & ~self.has_original_label[positions, None], predictors.label)
        return Predictors(log_prior, label, predictors.log_probes)

    def predict_probabilities(self, rows: Tensor) -> Tensor:
        """Return the class probabilities of the positions of `rows`, each without the position's own check."""
        if self.check_classifier is None:
            return self.get_consensus_predictors(rows).log_prior.softmax(1)
        return self.check_classifier.predict_log_probabilities(rows).exp()

    def iterate_probabilities(self, rows: Tensor | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the positions of `rows`, by default all, in chunks, each with its `predict_probabilities`."""
        labels = self.labels
        if rows is None:
            rows = torch.arange(self.row_count, device=labels.given.device)
        cells_per_row = labels.columns * labels.num_classes + self.detector_outputs.embedding.shape[1]
        for chunk in rows.split(max(1, CELLS_PER_CHUNK // cells_per_row)) if len(rows) else ():
            yield get_positions(chunk, labels), self.predict_probabilities(chunk)

    def count_expected_corrections(self, get_earlier_predictors: Callable[[Tensor], Predictors]) -> float:
        """Estimate how many more unchecked positions get the true class than after an earlier step."""
        labels, total = self.labels, 0.0
        rows = torch.arange(0, self.row_count, 1 + self.row_count // MAX_COMPARED_ROWS, device=labels.given.device)
        for positions, probabilities in self.iterate_probabilities(rows):
            earlier = get_earlier_predictors(positions[:: labels.columns] // labels.columns).log_prior
            gains = probabilities.amax(1) - probabilities.gather(1, earlier.argmax(1, keepdim=True))[:, 0]
            total += float(gains[~labels.verified[positions]].sum())
        return total * self.row_count / len(rows)

    @cached_property
    def _reduced_probabilities(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Of each position: a reference class, the probability of all others, and their best with its probability.

        The reference is the original label, or without one, the most probable class.
        """
        chunks = []
        for positions, probabilities in self.iterate_probabilities():
            reference = self.labels.original[positions]
            reference[reference < 0] = probabilities[reference < 0].argmax(1)
            others = probabilities.scatter_(1, reference[:, None], 0)
            chunks.append((reference, others.sum(1).clamp(max=1), *others.max(1)))
        reference, error, alternative_probability, alternative = map(torch.cat, zip(*chunks, strict=True))
        return reference, error, alternative, alternative_probability

    @cached_property
    def error_log_odds(self) -> Tensor:
        """The log odds that each original label is wrong, without the position's own check."""
        return self._reduced_probabilities[1].logit(eps=1e-6)

    @cached_property
    def posterior(self) -> LabelPosterior:
        """The targets and scores of all positions. A checked position keeps its label."""
        labels, outputs = self.labels, self.detector_outputs
        if not self.has_informative_sources and self.check_classifier is None and self.numeric_consensus is None:
            return LabelPosterior.from_scores(
                outputs.error_probability, outputs.alternative, outputs.alternative_fraction, labels
            )
        reference, error, alternative, alternative_probability = self._reduced_probabilities
        fraction = alternative_probability / error.clamp(min=1e-12)
        posterior = LabelPosterior.from_scores(error, alternative, fraction, labels)
        if self.numeric_consensus is not None:
            return self.numeric_consensus.set_targets(posterior)
        if not self.has_informative_sources:
            return posterior
        assert labels.sources is not None
        is_predicted = labels.given == UNLABELLED
        if labels.sources.discarded_indices is not None:
            is_predicted[labels.sources.discarded_indices] = False
        predicted = replace(
            posterior,
            alternative=alternative,
            target=reference,
            weight=1 - error,
            second_weight=alternative_probability,
        )
        return posterior.replace_where(is_predicted, predicted)


def has_additional_annotations(labels: LabelSet) -> bool:
    """Return whether checks or label sources suffice to set the targets without the model in training."""
    if labels.sources is not None and len(labels.sources.indices):
        return True
    return labels.count_examples(labels.informative_verified_indices) >= MIN_SAMPLED_EXAMPLES


def compute_posterior(detector_outputs: DetectorOutputs, labels: LabelSet) -> LabelPosterior:
    """Fit a `LabelModel` and return its posterior. Without checks and sources, that is the detector's own.

    Args:
        detector_outputs (`DetectorOutputs`): The outputs for the original labels.
        labels (`LabelSet`): The flat labels, with their checks and sources.

    Returns:
        `LabelPosterior`: One entry for each label position.

    Example:

    ```python
    posterior = compute_posterior(report.detector_outputs, labels)
    suspect_indices = posterior.flagged.nonzero()
    ```
    """
    return LabelModel(detector_outputs, labels).posterior
