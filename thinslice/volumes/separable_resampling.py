"""Cubic resampling onto an oblique grid in three 1-D passes, with 12 taps a voxel in place of 64.

It agrees with tricubic interpolation except near the Nyquist frequency.
"""

import numpy as np

from .parallel import get_core_count, map_parallel
from .regrid import resample_oblique
from .resampling import apply_through_plane_matrix, build_spline_prefilter_matrix
from .volume import Grid, Volume

_MIN_AXIS_COSINE = 0.93  # about 21 degrees; at larger angles the intermediate volumes would alias


def resample_separably(volume: Volume, grid: Grid) -> np.ndarray:
    """Return the finite `volume` on `grid`, by cubic splines. The values outside `volume` are finite but arbitrary.

    A `grid` whose axes are far from those of `volume` is resampled by `resample_oblique`.
    """
    cosines = np.abs(grid.directions @ volume.grid.directions.T)
    if cosines.max(1).min() < _MIN_AXIS_COSINE:
        return resample_oblique(volume, grid, order=3)
    order = cosines.argmax(1)
    to_index = np.linalg.inv(volume.axis_vectors[order])
    # Homogeneous matrices from the indices of `grid` to those of `volume`, and to those of each pass's output.
    to_source = np.eye(4)
    to_source[:3] = (np.vstack([grid.axis_vectors, grid.origin - volume.origin]) @ to_index).T
    voxels = volume.voxels.transpose(order)
    for axis in range(3):
        to_intermediate = np.vstack([np.eye(4)[: axis + 1], to_source[axis + 1 :]])
        coefficients = to_source[axis] @ np.linalg.inv(to_intermediate)
        steps = np.roll(coefficients[:3], -axis)
        voxels = np.moveaxis(_resample_lines(voxels, grid.shape[axis], steps, coefficients[3]), 0, -1)
    return voxels


def _resample_lines(voxels: np.ndarray, count: int, steps: np.ndarray, start: float) -> np.ndarray:
    """Return `count` planes. Index p holds `voxels`, interpolated along its first axis at `start + steps @ p`."""
    prefilter = build_spline_prefilter_matrix(len(voxels))
    coefficients = apply_through_plane_matrix(prefilter, np.ascontiguousarray(voxels)).ravel()
    rows, columns = np.indices(voxels.shape[1:])
    first_positions = (start + steps[1] * rows + steps[2] * columns).astype(np.float32)
    plane_size = first_positions.size
    pixel_indices = np.arange(plane_size).reshape(first_positions.shape)

    def interpolate_plane(index: int) -> np.ndarray:
        positions = np.clip(first_positions + np.float32(steps[0] * index), -0.5, len(voxels) - 0.5)
        lower = np.floor(positions)
        fraction = positions - lower
        indices = (lower.astype(np.intp) + 1) * plane_size + pixel_indices
        a, b, c, d = (coefficients[tap * plane_size :].take(indices) for tap in range(4))
        cubic = (d - a) / 3 + (b - c)
        return (a + 4 * b + c) / 6 + fraction / 2 * (c - a + fraction * (a - 2 * b + c + fraction * cubic))

    return np.stack(list(map_parallel(interpolate_plane, range(count), get_core_count())))
