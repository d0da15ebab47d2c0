"""The detectors of `method="auto"`. Each fits a noise model to the signals, and hands its outputs to the label model.

The model in training has seen the labels, so a free fit would trust its logits alone and find no noise. For classes
and binary targets, the noise rates therefore come from the probes, and the two signals are averaged with equal weight.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ..numerics import rank_within_class, signed_log, sum_by_class
from .class_noise import CandidateScores, ClassNoiseModel
from .flip_noise import FlipNoiseModel
from .interface import SignalScores
from .label_model import LabelModel
from .labels import LabelSet, NumericLabelSet
from .outlier_noise import OutlierNoiseModel, QuantileBins
from .posterior import DetectorOutputs, LabelPosterior
from .signals import compute_score_scale, get_original_classes, standardize_columns

ANCHOR_PROBABILITY = 0.9
MIN_CLASS_SIZE = 5


class NoiseModelDetector:
    """The base of the built-in detectors. After `fit_predict`, `outputs` holds what a report needs for `update`."""

    outputs: DetectorOutputs
    # Whether verified rows or informative label sources have decided the posterior.
    has_additional_evidence = False

    def fit_predict(self, labels: LabelSet, signals: Sequence[SignalScores]) -> LabelPosterior:
        probes, training_logits = signals[0], signals[1] if len(signals) > 1 else None
        if len(probes.scores):
            self.outputs = self._compute_outputs(labels, probes, training_logits)
        else:
            self.outputs = _build_uninformative_outputs(labels.flat, _get_embedding(probes))
        label_model = LabelModel(self.outputs, labels.flat)
        self.has_additional_evidence = label_model.has_additional_evidence
        return label_model.posterior.reshape_like(labels)

    def _compute_outputs(
        self, labels: LabelSet, probes: SignalScores, training_logits: SignalScores | None
    ) -> DetectorOutputs:
        raise NotImplementedError


def _get_embedding(probes: SignalScores) -> Tensor:
    if probes.embedding is None:
        return torch.zeros(probes.scores.shape[1], 1, dtype=torch.int8, device=probes.scores.device)
    return probes.embedding


def _build_uninformative_outputs(labels: LabelSet, embedding: Tensor) -> DetectorOutputs:
    zeros = torch.zeros_like(labels.sampling_probabilities)
    candidates = labels.original.clamp(min=0)[:, None].int()
    out_of_fold = torch.full(candidates.shape, -torch.inf, dtype=torch.half, device=zeros.device)
    alternative = (labels.original.clamp(min=0) + 1) % labels.num_classes
    return DetectorOutputs(zeros, alternative, zeros, candidates, out_of_fold, embedding)


def _build_binary_outputs(
    labels: LabelSet, error_probability: Tensor, log_odds: Tensor, probes: SignalScores
) -> DetectorOutputs:
    """`log_odds` are those of class 1 at each label position, predicted without the label."""
    error_probability, log_odds = error_probability.where(labels.given >= 0, 0).flatten(), log_odds.flatten()
    return DetectorOutputs(
        error_probability=error_probability,
        alternative=(labels.flat.original == 0).long(),
        alternative_fraction=torch.ones_like(error_probability),
        candidates=torch.arange(2, dtype=torch.int8, device=log_odds.device).expand(len(log_odds), 2),
        out_of_fold=logsigmoid(torch.stack([-log_odds, log_odds], dim=1)).half(),
        embedding=_get_embedding(probes),
    )


def protect_classes(log_odds: Tensor, labels: LabelSet, groups: Tensor | None) -> Tensor:
    """Raise the `log_odds` of correct labels in the classes that the probes cannot recognize.

    Such a class may be rare or hard rather than noise. Its most typical rows are anchor points (Liu and Tao, 2016):
    the class is shifted until they are correct with `ANCHOR_PROBABILITY`. A class below `MIN_CLASS_SIZE` is trusted.
    """
    indices = labels.labelled_indices
    if groups is not None:
        keys = groups[indices] * labels.num_classes + labels.original[indices]
        indices = indices[rank_within_class(indices, keys) == 0]
    classes = labels.original[indices]
    counts = classes.bincount(minlength=labels.num_classes)
    is_anchor = rank_within_class(-log_odds[indices], classes) == (counts.sqrt() / 2).long()[classes]
    anchor_log_odds = sum_by_class(log_odds[indices] * is_anchor, classes, labels.num_classes)
    shifts = (math.log(ANCHOR_PROBABILITY / (1 - ANCHOR_PROBABILITY)) - anchor_log_odds).clamp(min=0)
    shifts[counts < MIN_CLASS_SIZE] = torch.inf
    return log_odds + shifts[labels.original.clamp(min=0)]


class ClassNoiseDetector(NoiseModelDetector):
    """For one class per row. `probe_model` is the noise model of the probes, over `get_original_classes(labels)`."""

    probe_model: ClassNoiseModel | None = None

    def _compute_outputs(
        self, labels: LabelSet, probes: SignalScores, training_logits: SignalScores | None
    ) -> DetectorOutputs:
        assert probes.candidates is not None
        classes = get_original_classes(labels)
        rows = CandidateScores(
            probes.scores.mT.contiguous(), torch.searchsorted(classes, probes.candidates.T.contiguous())
        )
        is_labelled = labels.is_labelled[labels.sample]
        sample, weights = labels.sample[is_labelled], labels.sample_weights[is_labelled]
        weights = weights / weights.mean()
        if self.probe_model is None:
            class_counts = rows.candidates[0, labels.labelled_indices].bincount().float()
            self.probe_model = ClassNoiseModel.fit(class_counts, rows.select_rows(sample), weights)
        model, merged_count = self.probe_model, self.probe_model.count_merged_classes(rows)
        out_of_fold = model.compute_log_prior(rows)
        out_of_fold[-1] -= math.log(merged_count)

        if training_logits is not None:
            scale, logits = compute_score_scale(out_of_fold, dim=0), training_logits.scores[0].T
            is_seen = ~logits[0].isnan()
            logits = (logits / compute_score_scale(logits[:, is_seen], dim=0)).where(is_seen, out_of_fold / scale)
            rows = CandidateScores(((out_of_fold / scale + logits) / 2)[None], rows.candidates)
            bias = torch.zeros_like(model.bias)
            model = ClassNoiseModel(model.class_counts, scale.log()[None], bias, model.log_transition)
            model.calibrate(rows.select_rows(sample), weights)

        log_joint = model.compute_log_joint(rows)
        others = log_joint[1:]
        error_probability = (-protect_classes(log_joint[0] - others.logsumexp(0), labels, probes.groups)).sigmoid()
        alternative_fraction, rank = others.softmax(0)[: len(others) - (merged_count > 1)].max(0)
        alternative = probes.candidates.gather(1, rank[:, None] + 1)[:, 0]
        if (votes := labels.values) is not None:
            # A soft label is wrong only to the extent that it prefers its class to the alternative.
            error_probability *= 1 - votes.gather(1, alternative[:, None])[:, 0] / votes.amax(1).clamp(min=1e-12)
        return DetectorOutputs(
            error_probability=error_probability.where(labels.is_labelled, 0),
            alternative=alternative,
            alternative_fraction=alternative_fraction,
            candidates=probes.candidates.int(),
            out_of_fold=out_of_fold.T.half(),
            embedding=_get_embedding(probes),
        )


class FlipNoiseDetector(NoiseModelDetector):
    """For a binary target at each model output."""

    probe_model: FlipNoiseModel | None = None

    def _compute_outputs(
        self, labels: LabelSet, probes: SignalScores, training_logits: SignalScores | None
    ) -> DetectorOutputs:
        # A distinctive token gives a rare class extreme scores, which would pass for noise unless they are compressed.
        clipped = probes.scores.clamp(-2, 2)
        scores, sample_labels = clipped + signed_log(probes.scores - clipped) / 2, labels.original[labels.sample]
        if self.probe_model is None:
            self.probe_model = FlipNoiseModel.fit(scores[:, labels.sample], sample_labels)
        model, out_of_fold = self.probe_model, self.probe_model.compute_log_odds(scores)
        if training_logits is not None:
            logits = training_logits.scores[0]
            scores = standardize_columns(torch.stack([out_of_fold, logits]), ~logits[:, 0].isnan())
            scores = scores.nanmean(0, keepdim=True)
            model = FlipNoiseModel.fit(scores[:, labels.sample], sample_labels, model.flip_rates)
        error_probability = model.compute_error_probability(scores, labels.original)
        return _build_binary_outputs(labels, error_probability, out_of_fold, probes)


class OutlierNoiseDetector(NoiseModelDetector):
    """For a number at each model output. A flagged number loses weight, and `expected_values` has the suggestions."""

    expected_values: Tensor | None = None

    def fit_predict(self, labels: LabelSet, signals: Sequence[SignalScores]) -> LabelPosterior:
        posterior = super().fit_predict(labels, signals)
        if labels.sources is not None:
            return posterior
        no_alternative = torch.zeros_like(posterior.score)
        return LabelPosterior.from_scores(posterior.score, posterior.alternative, no_alternative, labels)

    def _compute_outputs(
        self, labels: LabelSet, probes: SignalScores, training_logits: SignalScores | None
    ) -> DetectorOutputs:
        assert isinstance(labels, NumericLabelSet)
        scores = probes.scores
        if training_logits is not None:
            # The weight of the logits is free here: memorization can only lower the estimated noise.
            logits = standardize_columns(training_logits.scores, ~training_logits.scores[0, :, 0].isnan())
            scores = torch.cat([scores, logits.where(~logits.isnan(), scores.mean(0))])
        model = OutlierNoiseModel.fit(QuantileBins(labels.original_numbers), labels.sample, scores)
        log_odds, self.expected_values = model.predict(scores)
        log_odds = log_odds.nan_to_num().clamp(-15, 15)
        return _build_binary_outputs(labels, log_odds.sigmoid(), log_odds, probes)
