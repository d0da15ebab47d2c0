"""Ridge regression on TF-IDF, for the word probe and the n-gram blend."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator


def idf(num_rows: int, frequencies: np.ndarray) -> np.ndarray:
    """Inverse document frequency, of at least 1."""
    return (1 + np.log(num_rows / frequencies).clip(min=0)).astype(np.float32)


def fit_ridge(inputs: csr_array | LinearOperator, targets: np.ndarray, penalty: float, iterations: int) -> np.ndarray:
    """Conjugate gradients for all classes at once, which scipy and scikit-learn would solve one by one."""
    residual = inputs.T @ targets
    solution, direction, size = np.zeros_like(residual), residual.copy(), np.einsum("ij,ij->j", residual, residual)
    for _ in range(iterations):
        image = inputs.T @ (inputs @ direction) + penalty * direction
        step = size / np.einsum("ij,ij->j", direction, image).clip(min=1e-20)
        solution += step * direction
        residual -= step * image
        size, previous_size = np.einsum("ij,ij->j", residual, residual), size
        direction = residual + size / previous_size.clip(min=1e-20) * direction
    return solution
