"""Muon's step direction, for numpy arrays and torch tensors alike."""

from typing import Any


def orthogonalize_matrices(matrix: Any) -> Any:
    """Push all singular values towards 1 with five Newton-Schulz steps. Leading axes hold separate matrices."""
    if matrix.shape[-2] > matrix.shape[-1]:
        return orthogonalize_matrices(matrix.swapaxes(-1, -2)).swapaxes(-1, -2)
    matrix = matrix / ((matrix * matrix).sum((-2, -1))[..., None, None] ** 0.5 + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.swapaxes(-1, -2)
        matrix = 3.4445 * matrix + (2.0315 * (gram @ gram) - 4.775 * gram) @ matrix
    return matrix
