"""Groups of rows that must be held out together, because one member would reveal the label of another."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from ..numerics import rank_within_class
from .duplicates import (
    SPLIT_THRESHOLDS,
    find_token_duplicates,
    find_vector_duplicates,
    group_equal_values,
    merge_groups,
)

# Holding out a group costs time cubic in its size.
MAX_GROUP_SIZE = 256


def group_duplicates(
    classes: Tensor, features: Tensor, tokens: csr_array | None, group_ids: np.ndarray | None
) -> Tensor:
    """Group the rows of one class that are near duplicates or share a group id.

    Args:
        classes (`Tensor`): Each row's class id. Duplicates with different labels stay apart, so the conflict shows.
        features (`Tensor`): The rows' features, which are compared if there are no `tokens`.
        tokens (`csr_array`, *optional*): Each row's token ids.
        group_ids (`numpy.ndarray`, *optional*): Integers that rows of the same origin share.

    Returns:
        `Tensor`: The group of each row, numbered from 0.
    """
    class_ids = classes.clamp(min=0).cpu().numpy()
    if tokens is None:
        groups = find_vector_duplicates(features.cpu().numpy(), keys=class_ids, thresholds=SPLIT_THRESHOLDS)
    else:
        groups = find_token_duplicates([tokens], len(classes), keys=class_ids, thresholds=SPLIT_THRESHOLDS)
    groups = _dissolve_common_groups(groups, class_ids)
    if group_ids is not None:
        by_id = group_equal_values(group_ids * (class_ids.max() + 1) + class_ids)
        groups = merge_groups(groups, _dissolve_common_groups(by_id, class_ids))
    return split_large_groups(torch.from_numpy(groups).to(classes))


def _dissolve_common_groups(groups: np.ndarray, class_ids: np.ndarray) -> np.ndarray:
    """What over a tenth of a class shares, such as a template or a project id, is typical of it and no duplication."""
    is_common = 10 * np.bincount(groups)[groups] > np.bincount(class_ids)[class_ids]
    return np.where(is_common, np.arange(len(groups)), groups)


def split_large_groups(groups: Tensor) -> Tensor:
    """Renumber `groups` from 0, and split those above `MAX_GROUP_SIZE`."""
    parts = rank_within_class(torch.arange(len(groups), device=groups.device), groups) // MAX_GROUP_SIZE
    return (groups + (groups.max() + 1) * parts).unique(return_inverse=True)[1]
