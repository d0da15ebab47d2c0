"""Selecting holdout rows so that none has a duplicate among the training rows."""

from collections import Counter
from itertools import groupby
from operator import itemgetter

import numpy as np
import pandas as pd

from ..detection.duplicates import SPLIT_THRESHOLDS, find_text_duplicates, group_equal_values, merge_groups


def find_duplicate_groups(rows: pd.DataFrame) -> np.ndarray:
    """Return a key for each row that it shares with the rows that have the same id or nearly the same text.

    The key is the lowest hash of the group's texts, so the keys' order is random, and the same in every run.
    """
    groups = find_text_duplicates(rows["text"], SPLIT_THRESHOLDS)
    if "id" in rows:
        groups = merge_groups(groups, group_equal_values(rows["id"].mask(rows["id"] == "")))
    hashes = pd.util.hash_array(rows["text"].str.casefold().to_numpy(object))
    return pd.Series(hashes).groupby(groups).transform("min").to_numpy()


def select_holdout(rows: pd.DataFrame, strata: np.ndarray, is_excluded: np.ndarray, fraction: float) -> pd.Series:
    """Select whole groups of duplicates, in the order of their keys.

    A stratum gives at most `fraction` of its rows, so a rare class stays whole, and at most half of its eligible rows,
    so that the new rows of a second round are not all held out.

    Args:
        rows (`pandas.DataFrame`): With the column `text`, and optionally `id`.
        strata (`numpy.ndarray`): The stratum of each row, such as its class id.
        is_excluded (`numpy.ndarray`): The rows that stay in training, with their duplicates.
        fraction (`float`): The fraction of the rows to hold out.

    Returns:
        `pandas.Series`: The group key of each selected row, under its index in `rows`.
    """
    groups = find_duplicate_groups(rows)
    is_eligible = ~np.isin(groups, groups[is_excluded])
    eligible_counts = Counter(strata[is_eligible].tolist())
    quotas = Counter(
        {
            stratum: min(int(fraction * count + 1e-9), eligible_counts[stratum] // 2)
            for stratum, count in Counter(strata.tolist()).items()
        }
    )
    eligible_rows = sorted(zip(groups[is_eligible].tolist(), strata[is_eligible].tolist(), strict=True))
    selected_groups = []
    for group, members in groupby(eligible_rows, key=itemgetter(0)):
        counts = Counter(stratum for _, stratum in members)
        if all(count <= quotas[stratum] for stratum, count in counts.items()):
            quotas.subtract(counts)
            selected_groups.append(group)
    return pd.Series(groups, rows.index)[np.isin(groups, np.array(selected_groups, np.uint64))]
