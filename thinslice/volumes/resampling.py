"""Resampling along one axis, as matrices. Positions count source samples: sample i lies at i."""

import math
from collections.abc import Iterator

import numpy as np

_SPLINE_MARGIN = 14  # the spline's impulse response decays to 1e-8 within this many samples
_BLOCK_ROWS = 16
_BLOCK_COLUMNS = 4096  # a block that stays in the processor's cache


def compute_centered_positions(source_count: int, count: int, step: float) -> np.ndarray:
    """Return `count` positions, `step` apart, that share their centre with the source samples."""
    return (np.arange(count) - (count - 1) / 2) * step + (source_count - 1) / 2


def evaluate_keys_kernel(offset: np.ndarray) -> np.ndarray:
    """Return Keys' cubic convolution kernel (a = -0.5) at `offset`, in samples."""
    x = np.abs(offset)
    return np.where(x < 1, 1 + x**2 * (1.5 * x - 2.5), np.where(x < 2, -0.5 * (x - 1) * (x - 2) ** 2, 0.0))


def build_linear_matrix(count: int, positions: np.ndarray) -> np.ndarray:
    """Return the (len(positions), count) matrix of linear interpolation, with repeated end samples."""
    return np.maximum(1 - np.abs(np.clip(positions, 0, count - 1)[:, None] - np.arange(count)), 0)


def build_bicubic_matrix(count: int, positions: np.ndarray, stretch: float = 1) -> np.ndarray:
    """Return the (len(positions), count) matrix of Keys interpolation, with repeated end samples.

    A `stretch` above 1 widens the kernel, for antialiasing.
    """
    margin = math.ceil(3 * stretch)
    weights = evaluate_keys_kernel((positions[:, None] - np.arange(-margin, count + margin)) / stretch)
    return _fold_margins(weights / weights.sum(1, keepdims=True), margin)


def build_bspline_matrix(count: int, positions: np.ndarray) -> np.ndarray:
    """Return the (len(positions), count) matrix of cubic B-spline interpolation, with repeated end samples."""
    knots = np.arange(-_SPLINE_MARGIN, count + _SPLINE_MARGIN)

    def evaluate_basis(points: np.ndarray) -> np.ndarray:
        x = np.abs(points[:, None] - knots)
        return (np.maximum(2 - x, 0) ** 3 - 4 * np.maximum(1 - x, 0) ** 3) / 6

    return _fold_margins(np.linalg.solve(evaluate_basis(knots), evaluate_basis(positions).T).T, _SPLINE_MARGIN)


def build_spline_prefilter_matrix(count: int) -> np.ndarray:
    """Return the matrix from `count` samples, with repeated ends, to cubic B-spline coefficients -2 to count + 1."""
    offsets = np.arange(-2, count + 2)[:, None] - np.arange(-_SPLINE_MARGIN, count + _SPLINE_MARGIN)
    return _fold_margins(math.sqrt(3) * (math.sqrt(3) - 2) ** np.abs(offsets), _SPLINE_MARGIN)


def _fold_margins(weights: np.ndarray, margin: int) -> np.ndarray:
    folded = weights[:, margin:-margin].copy()
    folded[:, 0] += weights[:, :margin].sum(1)
    folded[:, -1] += weights[:, -margin:].sum(1)
    return folded


def build_resize_matrix(source_count: int, count: int) -> np.ndarray:
    """Return the (count, source_count) matrix that resizes over the same extent, antialiased when downsampling."""
    step = source_count / count
    return build_bicubic_matrix(source_count, compute_centered_positions(source_count, count, step), max(step, 1))


def resize_planes(planes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize the last two axes of `planes` to `shape` by bicubic interpolation."""
    if planes.shape[-2:] == shape:
        return planes
    rows, columns = (
        build_resize_matrix(*sizes).astype(np.float32) for sizes in zip(planes.shape[-2:], shape, strict=True)
    )
    return apply_in_plane_matrices(rows, planes, columns)


def _iterate_bands(weights: np.ndarray, height: int) -> Iterator[tuple[slice, slice]]:
    """Yield each block of `height` rows of the banded matrix `weights`, with its range of nonzero columns."""
    for start in range(0, len(weights), height):
        rows = slice(start, start + height)
        if (nonzero_columns := np.flatnonzero(weights[rows].any(0))).size:
            yield rows, slice(nonzero_columns[0], nonzero_columns[-1] + 1)


def apply_in_plane_matrices(row_matrix: np.ndarray, planes: np.ndarray, column_matrix: np.ndarray) -> np.ndarray:
    """Return `row_matrix @ planes @ column_matrix.T` for banded matrices."""
    lines = planes.reshape(-1, planes.shape[-1])
    dtype = np.result_type(planes, row_matrix)
    intermediate = np.zeros((len(lines), len(column_matrix)), dtype)
    for columns, band in _iterate_bands(column_matrix, 4 * _BLOCK_ROWS):
        np.matmul(lines[:, band], column_matrix[columns, band].T, out=intermediate[:, columns])
    return apply_row_matrix(row_matrix, intermediate.reshape(*planes.shape[:-1], len(column_matrix)))


def apply_row_matrix(row_matrix: np.ndarray, planes: np.ndarray) -> np.ndarray:
    """Return `row_matrix @ planes` for a banded matrix."""
    result = np.zeros((*planes.shape[:-2], len(row_matrix), planes.shape[-1]), np.result_type(planes, row_matrix))
    for rows, band in _iterate_bands(row_matrix, 2 * _BLOCK_ROWS):
        np.matmul(row_matrix[rows, band], planes[..., band, :], out=result[..., rows, :])
    return result


def apply_through_plane_matrix(matrix: np.ndarray, voxels: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Apply `matrix` to the first axis of `voxels`. If given, the contiguous array `out` accumulates the product.

    `matrix` is banded, so each block of rows is multiplied only with the slices in its band.
    """
    weights = np.where(np.abs(matrix) > 1e-8, matrix, 0).astype(np.float32)
    result = np.zeros((len(weights), *voxels.shape[1:]), np.float32) if out is None else out
    source = voxels.reshape(len(voxels), -1)
    target = result.reshape(len(result), -1)
    for rows, band in _iterate_bands(weights, _BLOCK_ROWS):
        for columns in (slice(first, first + _BLOCK_COLUMNS) for first in range(0, source.shape[1], _BLOCK_COLUMNS)):
            if out is None:  # adding would touch each fresh page twice
                np.matmul(weights[rows, band], source[band, columns], out=target[rows, columns])
            else:
                target[rows, columns] += weights[rows, band] @ source[band, columns]
    return result
