"""A compact embedding of each row, with which the label model generalizes annotations without the encoder."""

import numpy as np
import torch
from scipy.sparse import csr_array
from sklearn.utils.extmath import randomized_svd
from torch import Tensor
from torch.nn.functional import normalize

SIZE, FITTED_ROWS, SCALE = 128, 4000, 127


class Embedder:
    """Projects features or TF-IDF on their first `SIZE` principal components, as integer vectors of norm `SCALE`."""

    def __init__(self, sample: Tensor | csr_array) -> None:
        subsample = sample[:: 1 + sample.shape[0] // FITTED_ROWS]
        values = (subsample - subsample.mean(0)).cpu().numpy() if isinstance(subsample, Tensor) else subsample
        self.axes = np.zeros((values.shape[1], 0), np.float32)
        if size := min(SIZE, *values.shape):
            self.axes = randomized_svd(values, size, n_iter=2, power_iteration_normalizer="LU", random_state=0)[2].T
        self.mean = self._project(subsample).mean(0)

    def _project(self, values: Tensor | csr_array) -> Tensor:
        if isinstance(values, Tensor):
            return values @ torch.from_numpy(self.axes).to(values)
        return torch.from_numpy(values @ self.axes)

    def __call__(self, values: Tensor | csr_array) -> Tensor:
        return (normalize(self._project(values) - self.mean, eps=1e-6) * SCALE).round()
