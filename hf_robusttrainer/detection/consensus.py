"""The consensus of the original labels, the other label sources and the inputs, on the annotated examples."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from ..numerics import rank_within_class, sum_by_class
from .cross_fitting import CrossFittedClassifier, Predictors, get_positions, replace_fitted_rows
from .input_functions import MIN_Z_SCORE, is_input_function
from .labels import UNLABELLED, LabelSet
from .source_model import SourceModel
from .sources import ORIGINAL_LABEL_SOURCE, SourceAnnotations

ROUND_COUNT, EM_STEPS_PER_ROUND = 4, 5
MAX_FITTED_ROWS, MAX_FITTED_CELLS = 20_000, 2**21
INITIAL_VOTE_LOG_ODDS = 2.5
# Three annotations identify the sources' accuracies without the inputs. During EM, `p(y | x)` of such positions gives
# the class prior this weight. Otherwise a source that is a simple function of the inputs outweighs two better ones.
INPUT_SMOOTHING = 0.3
# The probability with which a check of an example is taken to be a random class.
CHECK_ERROR_RATE = 0.05
# A source is informative if its kappa, less the part that duplicates the original labels, is above this.
MIN_KAPPA = 0.1


def get_original_label_mask(labels: LabelSet) -> Tensor:
    """Return which positions have a known original label. A gold label without `before_review` has replaced it."""
    return (labels.given >= 0) & ~(labels.verified & (labels.before_review < 0))


def get_all_annotations(labels: LabelSet) -> SourceAnnotations:
    """Return `labels.sources` with the original labels as source 0, sorted by position."""
    empty = labels.given[:0]
    sources = labels.sources or SourceAnnotations((), empty, empty, empty)
    indices = get_original_label_mask(labels).nonzero()[:, 0]
    annotations = sources.prepend_source(ORIGINAL_LABEL_SOURCE, indices, labels.original[indices])
    return annotations.select((annotations.indices * len(annotations.names) + annotations.source_ids).argsort())


def compute_check_log_likelihoods(labels: LabelSet, positions: Tensor, is_checked: Tensor) -> Tensor:
    """Return `log P(check | true class)` of `positions`, or 0 without a check. The error rate is per example."""
    example_count = labels.count_examples(positions[:: labels.columns])
    error_rate = CHECK_ERROR_RATE * example_count / len(positions)
    check_labels = one_hot(labels.given[positions].clamp(min=0), labels.num_classes)
    return ((1 - error_rate) * check_labels + error_rate / labels.num_classes).log() * is_checked[:, None]


def _compute_agreement_z_score(labels: LabelSet, classes: Tensor) -> float:
    """Return the z-score of the sources' agreement with `classes`, which may be `UNLABELLED`, against independence."""
    assert labels.sources is not None
    compared_classes = classes[labels.sources.indices]
    votes, compared_classes = labels.sources.labels[compared_classes >= 0], compared_classes[compared_classes >= 0]
    chance = normalize(classes[classes >= 0].bincount(minlength=labels.num_classes).float(), p=1, dim=0)[votes]
    return float(((votes == compared_classes).sum() - chance.sum()) / (1 + chance @ (1 - chance)).sqrt())


class Consensus:
    """EM over a `SourceModel` and a classifier of the inputs (Raykar et al., 2010).

    The log-posterior of the class `y` is `log p(y | x) + sum_s w_s * log(P(y | s, v_s) / P(y | s))` up to a constant.
    `p(y | x)` is out of fold, so it is an independent opinion that tells which of two sources is better. The original
    label is a source like any other. The errors of a weak source tend to follow the inputs, which then seem to confirm
    them, so after the first round each `w_s` is multiplied by the source's kappa relative to the position's best.

    Args:
        embedding (`Tensor`): `DetectorOutputs.embedding`.
        labels (`LabelSet`): Flat labels with at least one annotation in `labels.sources`.
        get_predictors (`Callable`): Maps rows to the detector's `Predictors`.

    Attributes:
        rows (`Tensor`): The sorted rows of `embedding` that were fitted.
        log_probabilities (`Tensor`): The log-posterior of their positions, without a position's own check.
        is_reliable (`Tensor`): For each source, whether it is better than chance.
        is_informative (`Tensor`): For each source, whether it adds information to the original labels.
        is_covered (`Tensor`): For each position, whether an informative source annotates it.
    """

    def __init__(self, embedding: Tensor, labels: LabelSet, get_predictors: Callable[[Tensor], Predictors]) -> None:
        self.labels = labels
        self.annotations = get_all_annotations(labels)
        self.source_model = SourceModel(self.annotations, labels.num_classes, len(labels.given))
        self.rows = self._sample_rows()
        self.classifier = CrossFittedClassifier(embedding, labels, self.rows)
        source_term, check_term = self._run_em()

        def get_probe_predictors(rows: Tensor) -> Predictors:
            log_probes = get_predictors(rows).log_probes
            return Predictors(torch.zeros_like(log_probes), torch.zeros_like(log_probes), log_probes)

        # The probes have learned from more rows than the classifier. They share the bias of the original labels, so
        # they join `p(y | x)` only now that the sources' reliability is fixed.
        if len(self.rows) < len(labels.given) // labels.columns and len(labels.labelled_indices):
            self.classifier = CrossFittedClassifier(embedding, labels, self.rows, get_probe_predictors)
            self.classifier.fit_likelihoods(source_term + check_term, iterations=20)
        self.log_probabilities = (self.classifier.out_of_fold + source_term).log_softmax(1)
        self._classify_sources(self._find_input_functions(embedding, get_predictors(self.rows).log_probes.exp()))

    def _find_input_functions(self, embedding: Tensor, probe_probabilities: Tensor) -> Tensor:
        """Return for each source whether it outranks the original labels only because it `is_input_function`."""
        positions, kappa = get_positions(self.rows, self.labels), self.source_model.kappa
        annotations = self._get_annotations(positions)
        annotations = annotations.select(get_original_label_mask(self.labels)[positions[annotations.indices]])
        result = torch.zeros_like(kappa, dtype=torch.bool)
        for source_id in ((kappa > kappa[0]) & ~self.source_model.is_rule).nonzero()[:, 0].tolist():
            votes = annotations.select(annotations.source_ids == source_id)
            result[source_id] = is_input_function(
                embedding, self.labels, positions[votes.indices], votes.labels, probe_probabilities[votes.indices]
            )
        return result

    def _classify_sources(self, is_function: Tensor) -> None:
        """Set `is_reliable`, `is_informative` and `is_covered`."""
        labels, annotations = self.labels, self.annotations
        # Of two mutually independent sources, EM may follow either. So the sources replace the original labels
        # only if, taken together, they agree significantly with those labels or with the inputs.
        has_original_label = get_original_label_mask(labels)
        input_classes = torch.full_like(labels.given, UNLABELLED)
        input_classes[get_positions(self.rows, labels)] = self.classifier.out_of_fold.argmax(1)
        references = (labels.original.where(has_original_label, UNLABELLED), input_classes)
        is_significant = any(_compute_agreement_z_score(labels, classes) > MIN_Z_SCORE for classes in references)

        kappa = self.source_model.kappa
        original_correlation = torch.from_numpy(self.source_model.correlation[[0]].toarray()[0]).to(kappa)
        self.is_informative = (kappa * (1 - original_correlation) > MIN_KAPPA) & ~is_function
        self.is_informative[0] = False
        covered_indices = annotations.indices[self.is_informative[annotations.source_ids]]
        self.is_covered = torch.zeros_like(labels.verified).index_fill(0, covered_indices, True)
        self.is_reliable = kappa > MIN_KAPPA
        if not is_significant and has_original_label.any():
            self.is_covered &= ~has_original_label
            self.is_informative = torch.zeros_like(self.is_informative)
            self.is_reliable = torch.arange(len(kappa), device=kappa.device) == 0

    def _sample_rows(self) -> Tensor:
        """Sample annotated rows round-robin from the sources, so that a small source keeps all of its annotations."""
        labels, sources = self.labels, self.labels.sources
        assert sources is not None
        rows, row_ids = (sources.indices // labels.columns).unique(return_inverse=True)
        max_rows = min(MAX_FITTED_ROWS, max(1, MAX_FITTED_CELLS // (labels.columns * labels.num_classes)))
        if len(rows) <= max_rows:
            return rows
        random_keys = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0)).to(rows)
        ranks = rank_within_class(random_keys[row_ids], sources.source_ids) * ~labels.verified[sources.indices]
        row_ranks = torch.zeros_like(rows).scatter_reduce(0, row_ids, ranks, "amin", include_self=False)
        return rows[(row_ranks * len(rows) + random_keys).argsort()[:max_rows]].sort().values

    def _get_annotations(self, positions: Tensor) -> SourceAnnotations:
        """Return the annotations of `positions`, with `indices` into `positions`."""
        starts = torch.searchsorted(self.annotations.indices, positions)
        counts = torch.searchsorted(self.annotations.indices, positions, right=True) - starts
        indices = torch.repeat_interleave(counts)
        offsets = torch.arange(len(indices), device=indices.device) - (counts.cumsum(0) - counts)[indices]
        return replace(self.annotations.select(starts[indices] + offsets), indices=indices)

    def _run_em(self) -> tuple[Tensor, Tensor]:
        """Return the log-likelihoods of the annotations and of the checks, for the fitted positions."""
        labels, source_model, positions = self.labels, self.source_model, get_positions(self.rows, self.labels)
        annotations = self._get_annotations(positions)
        check_term = compute_check_log_likelihoods(labels, positions, labels.verified[positions])

        def sum_by_position(values: Tensor, weights: Tensor) -> Tensor:
            return sum_by_class(values * weights[:, None], annotations.indices, len(positions))

        # Start from a soft majority vote with correlated sources counted once. The correlations stay fixed: fitted to
        # the posterior, they would discount all sources that agree against the one that currently leads.
        votes = one_hot(annotations.labels, labels.num_classes).float()
        vote_log_odds = math.log(labels.num_classes) + INITIAL_VOTE_LOG_ODDS
        source_model.fit_correlation(
            annotations, normalize(sum_by_class(votes, annotations.indices, len(positions)), p=1)
        )
        weights = source_model.compute_weights(annotations)
        probabilities = (vote_log_odds * sum_by_position(votes, weights) + check_term).softmax(1)
        log_prior = normalize(probabilities.sum(0) + 1, p=1, dim=0).log()

        def compute_source_term(probabilities: Tensor, weights: Tensor) -> Tensor:
            source_model.update(annotations, probabilities)
            return sum_by_position(source_model.compute_log_ratios(annotations, probabilities), weights)

        source_term = compute_source_term(probabilities, weights)
        probabilities = (log_prior + source_term + check_term).softmax(1)
        smoothing = INPUT_SMOOTHING * (annotations.indices.bincount(minlength=len(positions)) >= 3)[:, None]
        for round_index in range(ROUND_COUNT):
            log_prior = self.classifier.fit_likelihoods(source_term + check_term)
            smoothed_log_prior = log_prior.exp().lerp(log_prior.exp().mean(0), smoothing).log()
            for _ in range(EM_STEPS_PER_ROUND):
                relative_kappa = source_model.compute_relative_kappa(annotations, len(positions)) if round_index else 1
                source_term = compute_source_term(probabilities, weights * relative_kappa)
                probabilities = (smoothed_log_prior + source_term + check_term).softmax(1)
        return source_term, check_term

    def predict_log_probabilities(self, rows: Tensor) -> Tensor:
        """Return the log-posterior of the positions of `rows`, without a position's own check."""
        source_model, logits = self.source_model, self.classifier.predict_log_probabilities(rows)
        annotations = self._get_annotations(get_positions(rows, self.labels))
        if len(annotations.indices):
            weights = source_model.compute_weights(annotations)
            weights *= source_model.compute_relative_kappa(annotations, len(logits))
            log_ratios = source_model.compute_log_ratios(annotations) * weights[:, None]
            logits = logits + sum_by_class(log_ratios, annotations.indices, len(logits))
        return replace_fitted_rows(logits.log_softmax(1), rows, self.log_probabilities, self.rows)
