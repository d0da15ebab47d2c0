"""Annotations from label sources other than the dataset's own label column."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array, triu
from torch import Tensor

# The name under which the dataset's own label column is listed among the sources.
ORIGINAL_LABEL_SOURCE = "label"


@dataclass(frozen=True, eq=False)
class SourceAnnotations:
    """A sparse table with one entry per annotation, in any order. An abstention has no entry.

    Args:
        names (`tuple[str, ...]`): The name of each source.
        indices (`Tensor`): The label position of each annotation, as an index into `LabelSet.flat`.
        source_ids (`Tensor`): The index in `names` of each annotation's source.
        labels (`Tensor`): Each annotation's class id (an integer dtype), or its number for regression (a float dtype).
        discarded_indices (`Tensor`, *optional*): The label positions that a reviewer discarded. Unlike other
            unlabelled positions, they never get a pseudo-label.
    """

    names: tuple[str, ...]
    indices: Tensor
    source_ids: Tensor
    labels: Tensor
    discarded_indices: Tensor | None = None

    @property
    def is_numeric(self) -> bool:
        return self.labels.is_floating_point()

    def to(self, device: torch.device | str) -> "SourceAnnotations":
        discarded_indices = None if self.discarded_indices is None else self.discarded_indices.to(device)
        return SourceAnnotations(
            self.names, self.indices.to(device), self.source_ids.to(device), self.labels.to(device), discarded_indices
        )

    def select(self, mask: Tensor) -> "SourceAnnotations":
        """Return the annotations that `mask`, a boolean mask or a tensor of indices, selects."""
        return SourceAnnotations(
            self.names, self.indices[mask], self.source_ids[mask], self.labels[mask], self.discarded_indices
        )

    def prepend_source(self, name: str, indices: Tensor, labels: Tensor) -> "SourceAnnotations":
        """Return a table with one more source, whose id is 0."""
        return SourceAnnotations(
            (name, *self.names),
            torch.cat([indices, self.indices]),
            torch.cat([torch.zeros_like(indices), self.source_ids + 1]),
            torch.cat([labels, self.labels]),
            self.discarded_indices,
        )


class PairAgreement(NamedTuple):
    """One entry for each pair of sources that annotate a common label position, with `first_ids < second_ids`."""

    first_ids: np.ndarray
    second_ids: np.ndarray
    overlap_counts: np.ndarray
    agreement_counts: np.ndarray


def count_pair_agreement(annotations: SourceAnnotations) -> PairAgreement:
    """Count, for each pair of sources, the label positions that both annotate and those where their labels are equal.

    Both counts are sparse products `A.T @ A` of an incidence matrix, so memory follows the number of annotations.
    """
    indices, source_ids = annotations.indices.cpu().numpy(), annotations.source_ids.cpu().numpy()
    distinct_labels, label_ids = np.unique(annotations.labels.cpu().numpy(), return_inverse=True)

    def count_common_keys(keys: np.ndarray) -> csr_array:
        distinct_keys, key_ids = np.unique(keys, return_inverse=True)
        shape = (len(distinct_keys), len(annotations.names))
        incidence = csr_array((np.ones(len(keys), np.float32), (key_ids, source_ids)), shape=shape)
        return csr_array(triu(incidence.T @ incidence, k=1))

    overlap = count_common_keys(indices).tocoo()
    agreement = count_common_keys(indices * len(distinct_labels) + label_ids)
    agreement_counts = agreement[overlap.row, overlap.col] if overlap.nnz else overlap.data
    return PairAgreement(overlap.row, overlap.col, overlap.data, agreement_counts)
