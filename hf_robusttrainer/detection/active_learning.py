"""Selection of the examples that a label source should annotate next, and the test for stopping."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .label_model import LabelModel

# The selection scores a random pool of this many candidates, so its time does not grow with the dataset.
POOL_SIZE = 5000
# This fraction of the sampling distribution is uniform, because the model is confident about systematic label noise.
UNIFORM_FRACTION = 0.4
# Fewer annotations do not tell a weak source from a random one.
MIN_ANNOTATED_EXAMPLES = 200
# The number of labels that a further annotation must correct.
MIN_GAIN = 0.01


def select_informative_examples(model: LabelModel, candidate_indices: Tensor, count: int) -> Tensor:
    """Sample examples to annotate, in favor of those whose true class is uncertain.

    The non-uniform part of the weights is `(1 - margin)**3`, where `margin` is the difference between the two largest
    class probabilities, at the example's least certain label position.

    Args:
        model (`LabelModel`): Fitted to the annotations so far, if any.
        candidate_indices (`Tensor`): The indices of the examples that may be selected.
        count (`int`): The number of examples to select.

    Returns:
        `Tensor`: Up to `count` of `candidate_indices`. The same arguments give the same result.

    Example:

    ```python
    indices = select_informative_examples(report.label_model, torch.arange(len(dataset)), 100)
    ```
    """
    labels, generator = model.labels, torch.Generator().manual_seed(len(candidate_indices))
    if count < 1 or not len(candidate_indices):
        return candidate_indices[:0]
    permutation = torch.randperm(len(candidate_indices), generator=generator)
    pool = candidate_indices[permutation[: max(POOL_SIZE, count)]].sort().values
    row_examples = labels.get_examples(torch.arange(model.row_count).to(pool) * labels.columns)
    uncertainty = torch.zeros(len(pool), device=pool.device)
    for positions, probabilities in model.iterate_probabilities(torch.isin(row_examples, pool).nonzero()[:, 0]):
        pool_indices = torch.searchsorted(pool, labels.get_examples(positions))
        first, second = probabilities.topk(2).values.T
        uncertainty.scatter_reduce_(0, pool_indices, 1 - first + second, "amax")
    weights = (1 - UNIFORM_FRACTION) * normalize(uncertainty**3, p=1, dim=0) + UNIFORM_FRACTION / len(pool)
    return pool[weights.cpu().multinomial(min(count, len(pool)), generator=generator)]


def is_source_informative(model: LabelModel, source_name: str) -> bool:
    """Return whether further annotations from `source_name` are expected to correct labels.

    They are not if the source is at chance level, duplicates the original labels, or has corrected almost none.
    """
    labels, sources = model.labels, model.labels.sources
    if sources is None or source_name not in sources.names:
        return True
    source_id = sources.names.index(source_name)
    example_count = labels.count_examples(sources.indices[sources.source_ids == source_id])
    if example_count < MIN_ANNOTATED_EXAMPLES or model.consensus is None:
        return True
    # The consensus numbers the original labels as source 0.
    if not model.consensus.is_informative[1 + source_id]:
        return False
    return model.count_expected_corrections(model.get_detector_predictors) / (2 * example_count) >= MIN_GAIN
