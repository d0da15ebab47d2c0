"""The consensus of label sources for regression."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.distributions import Cauchy, Normal
from torch.nn.functional import normalize

from ..numerics import sum_by_class
from .consensus import MAX_FITTED_ROWS, get_original_label_mask
from .labels import LabelSet
from .posterior import DetectorOutputs, LabelPosterior
from .source_model import PRIOR_COUNT, PRIOR_KAPPA
from .sources import ORIGINAL_LABEL_SOURCE, SourceAnnotations, count_pair_agreement

EM_STEPS = 100
OUTLIER_RATE, MAX_DEVIATION = 0.05, 3
MIN_CORRELATION = 0.2
# Variances are relative to that of the labels.
PRIOR_VARIANCE, MIN_VARIANCE = 0.25, 1e-4
# A source is a duplicate if it equals an earlier one on this fraction of its annotations.
DUPLICATE_AGREEMENT = 0.9


def _predict_out_of_fold(embedding: Tensor, targets: Tensor) -> Tensor:
    """Return ridge regression's predictions, leave-one-out on the rows that it is fitted on. `targets` may be NaN."""
    rows = (~targets.isnan()).any(1).nonzero()[:, 0]
    rows = rows[:: 1 + len(rows) // MAX_FITTED_ROWS]
    features, fitted_targets = normalize(embedding[rows].float()), targets[rows].nan_to_num()
    gram = features.T @ features + torch.eye(features.shape[1], device=features.device)
    solution = torch.linalg.solve(gram.cpu(), features.T.cpu()).to(features)
    coefficients, leverage = solution @ fitted_targets, (features * solution.T).sum(1, keepdim=True)
    predictions = torch.cat([normalize(chunk.float()) @ coefficients for chunk in embedding.split(MAX_FITTED_ROWS)])
    predictions[rows] = (predictions[rows] - leverage * fitted_targets) / (1 - leverage)
    return predictions


def _find_duplicate_sources(annotations: SourceAnnotations) -> Tensor:
    pairs = count_pair_agreement(annotations)
    counts = annotations.source_ids.bincount(minlength=len(annotations.names)).cpu().numpy()
    is_duplicate = pairs.agreement_counts > DUPLICATE_AGREEMENT * (counts[pairs.second_ids] + 1)
    return torch.from_numpy(pairs.second_ids[is_duplicate]).to(annotations.source_ids)


class NumericConsensus:
    """EM for one noise variance for each source and output (Raykar et al., 2010, section 5).

    An annotation is the true value plus `Normal(0, variance_s)`, or with probability `OUTLIER_RATE` plus Cauchy noise.
    An out-of-fold prediction from the inputs is one more such source, which makes the variances of two sources
    identifiable. It is left out of the consensus, which is the mean of the annotations with the weights
    `(1 - P(outlier)) / variance_s`. Duplicate sources, and those that correlate with neither the other sources nor the
    inputs, are left out.

    Args:
        detector_outputs (`DetectorOutputs`): The outputs for the original labels.
        labels (`LabelSet`): Flat labels with `values`, and with numbers in `labels.sources`.

    Attributes:
        annotations (`SourceAnnotations`): All annotations, with the original labels as source 0.
        explained_variance (`Tensor`): For each annotation, `1 - expected squared error / Var(labels)`.
        is_reliable (`Tensor`): For each source, whether it correlates with the other sources and the inputs.
        is_covered (`Tensor`): For each position, whether a reliable source other than the original label annotates it.
        error_probability (`Tensor`): For each position, the probability that its original label is an outlier.
        values (`Tensor`): For each position, the consensus, or NaN.
    """

    def __init__(self, detector_outputs: DetectorOutputs, labels: LabelSet) -> None:
        assert labels.sources is not None and labels.values is not None
        self.labels, position_count = labels, len(labels.given)
        original_values = labels.values
        if labels.values_before_review is not None:
            original_values = labels.values_before_review.where(labels.given == 1, labels.values)
        original_indices = get_original_label_mask(labels).nonzero()[:, 0]
        self.annotations = annotations = labels.sources.prepend_source(
            ORIGINAL_LABEL_SOURCE, original_indices, original_values[original_indices]
        )
        indices, numbers = annotations.indices, annotations.labels.float()
        is_unique = ~torch.isin(annotations.source_ids, _find_duplicate_sources(annotations))
        standardized, predictions = self._standardize_and_predict(detector_outputs.embedding, is_unique)
        self.is_reliable = self._compute_correlations(standardized, predictions, is_unique) > MIN_CORRELATION
        is_used = is_unique & self.is_reliable[annotations.source_ids]
        if is_used.any() and not is_used.equal(is_unique):
            standardized, predictions = self._standardize_and_predict(detector_outputs.embedding, is_used)
        variance, outlier_probability, squared_error = self._run_em(standardized, predictions, is_used)

        # An annotation that is left out still labels a position that has no other.
        self.values = self._compute_mean(numbers, (is_used * (1 - outlier_probability) + 1e-9) / variance)
        self.explained_variance = 1 - squared_error
        self.is_covered = torch.zeros_like(labels.verified)
        self.is_covered[indices[is_used & (annotations.source_ids > 0)]] = True
        original_error = numbers.new_zeros(position_count)
        original_error[original_indices] = outlier_probability[: len(original_indices)]
        self.error_probability = original_error.where(self.is_covered, detector_outputs.error_probability)

    def _compute_mean(self, numbers: Tensor, weights: Tensor) -> Tensor:
        """Return the weighted mean of each position's annotations, or NaN."""
        indices, position_count = self.annotations.indices, len(self.labels.given)
        return sum_by_class(weights * numbers, indices, position_count) / sum_by_class(weights, indices, position_count)

    def _standardize_and_predict(self, embedding: Tensor, is_used: Tensor) -> tuple[Tensor, Tensor]:
        """Return the annotations standardized by their output's winsorized moments, and each position's prediction."""
        columns, standardized = self.labels.columns, self.annotations.labels.float().clone()
        annotation_columns = self.annotations.indices % columns
        for column in annotation_columns[is_used].unique().tolist():
            is_in_column = annotation_columns == column
            ordered = standardized[is_in_column & is_used].sort().values
            tail_count = int(OUTLIER_RATE * len(ordered))
            winsorized = ordered.clamp(ordered[tail_count], ordered[-1 - tail_count])
            scale = winsorized.std(correction=0) or ordered.std(correction=0) or 1
            standardized[is_in_column] = (standardized[is_in_column] - winsorized.mean()) / scale
        targets = self._compute_mean(standardized.clamp(-MAX_DEVIATION, MAX_DEVIATION), is_used.float())
        return standardized, _predict_out_of_fold(embedding, targets.view(-1, columns)).flatten()

    def _compute_correlations(self, standardized: Tensor, predictions: Tensor, is_used: Tensor) -> Tensor:
        """Return each source's correlation with the sum of the prediction and the other sources, shrunk like kappa."""
        annotations, numbers = self.annotations, standardized.clamp(-MAX_DEVIATION, MAX_DEVIATION)
        totals = predictions + sum_by_class(numbers * is_used, annotations.indices, len(predictions))
        pairs = torch.stack([numbers, totals[annotations.indices] - numbers * is_used], dim=1)

        def sum_by_source(values: Tensor) -> Tensor:
            return sum_by_class(values, annotations.source_ids, len(annotations.names))

        counts = sum_by_source(torch.ones_like(numbers))
        centered = pairs - (sum_by_source(pairs) / counts[:, None])[annotations.source_ids]
        correlation = sum_by_source(centered.prod(1)) / (sum_by_source(centered.square()) + MIN_VARIANCE).prod(1).sqrt()
        return (counts * correlation + PRIOR_COUNT * PRIOR_KAPPA) / (counts + PRIOR_COUNT)

    def _run_em(self, numbers: Tensor, predictions: Tensor, is_used: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each annotation's variance, outlier probability and expected squared error."""
        annotations, columns, count = self.annotations, self.labels.columns, len(numbers)
        predicted_indices = annotations.indices.unique()
        indices = torch.cat([annotations.indices, predicted_indices])
        numbers = torch.cat([numbers, predictions[predicted_indices]])
        source_ids = torch.cat([annotations.source_ids, torch.full_like(predicted_indices, len(annotations.names))])
        is_used = torch.cat([is_used, torch.ones_like(predicted_indices, dtype=torch.bool)])
        groups, group_count = source_ids * columns + indices % columns, (len(annotations.names) + 1) * columns
        variance, inlier_probability = torch.full_like(numbers, PRIOR_VARIANCE), torch.ones_like(numbers)
        for _ in range(EM_STEPS):
            precision = is_used * inlier_probability / variance
            total_precision = sum_by_class(precision, indices, len(predictions))[indices]
            total = sum_by_class(precision * numbers, indices, len(predictions))[indices]
            # The estimate of the true value from the position's other annotations.
            other_variance = 1 / (total_precision - precision).clamp(min=MIN_VARIANCE)
            residual = numbers - (total - precision * numbers) * other_variance
            inlier_density = Normal(0, (variance + other_variance).sqrt()).log_prob(residual).exp()
            outlier_density = Cauchy(0, (1 + other_variance).sqrt()).log_prob(residual).exp()
            inlier_odds = (1 - OUTLIER_RATE) * inlier_density / (OUTLIER_RATE * outlier_density + 1e-30)
            inlier_probability = (inlier_odds / (1 + inlier_odds)).where(source_ids < len(annotations.names), 1)
            gain = variance / (variance + other_variance)
            squared_error = (gain * residual).square() + gain * other_variance
            error_sums = sum_by_class(inlier_probability * squared_error, groups, group_count)
            counts = sum_by_class(inlier_probability, groups, group_count)
            variance = ((error_sums + PRIOR_VARIANCE) / (counts + 1)).clamp(min=MIN_VARIANCE)[groups]
        squared_error = residual.square().lerp(squared_error, inlier_probability)
        return variance[:count], 1 - inlier_probability[:count], squared_error[:count]

    def set_targets(self, posterior: LabelPosterior) -> LabelPosterior:
        """Return `posterior` with numbers as targets. Without a source, a suspect label only loses weight."""
        labels = self.labels
        assert labels.values is not None
        uses_consensus = (self.is_covered | (labels.given < 0)) & ~self.values.isnan() & ~labels.verified
        weight = ((1 - posterior.score) * (labels.given >= 0)).masked_fill(uses_consensus, 1)
        target = self.values.where(uses_consensus, labels.values)
        return replace(posterior, target=target, weight=weight, second_weight=torch.zeros_like(weight))
