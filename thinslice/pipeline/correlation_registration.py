"""Subvoxel rigid registration of two volumes of one contrast, by Gauss-Newton iteration on their correlation.

It converges in a few iterations, where SimpleITK's gradient descent takes dozens.
"""

from functools import partial

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from ..volumes.rigid_transform import RigidTransform
from ..volumes.volume import Volume

_SAMPLE_COUNT = 40_000
_MIN_SAMPLE_COUNT = 50
_MAX_ITERATIONS = 50
_MAX_STEP_MM = 2.0  # the linearization holds within about a voxel
_TOLERANCE_MM = 0.003
_SEED = 1

_sample_linear = partial(ndimage.map_coordinates, order=1, mode="nearest")


def maximize_correlation(moving: Volume, reference: Volume, mask: np.ndarray, start: RigidTransform) -> RigidTransform:
    """Return the transform of `moving` near `start` under which its voxels in `mask` correlate best with `reference`.

    The iteration stops early where the volumes do not overlap, or are not positively correlated.
    """
    indices = _choose_sample_indices(mask)
    targets = _sample_linear(moving.voxels, indices.T)
    points = moving.origin + indices @ moving.axis_vectors
    to_index = np.linalg.inv(reference.axis_vectors)
    shape = np.array(reference.voxels.shape)
    gradients = [ndimage.correlate1d(reference.voxels, [-0.5, 0, 0.5], axis, mode="nearest") for axis in range(3)]
    transform = start
    for _ in range(_MAX_ITERATIONS):
        transformed = points @ transform.rotation.T + transform.translation
        coordinates = (transformed - reference.origin) @ to_index
        is_inside = (np.abs(coordinates - (shape - 1) / 2) <= shape / 2).all(1)
        if np.count_nonzero(is_inside) < _MIN_SAMPLE_COUNT:
            return start
        samples = np.stack(
            [_sample_linear(image, coordinates[is_inside].T) for image in (reference.voxels, *gradients)]
        )
        center = transformed[is_inside].mean(0)
        offsets = transformed[is_inside] - center
        radius_mm = float(np.sqrt(np.square(offsets).sum(1).mean()))
        step_mm = _solve_step(samples[0], samples[1:].T @ to_index.T, offsets / radius_mm, targets[is_inside])
        step = RigidTransform.from_center(
            center, Rotation.from_rotvec(step_mm[3:] / radius_mm).as_matrix(), step_mm[:3]
        )
        transform = RigidTransform(
            step.rotation @ transform.rotation, step.rotation @ transform.translation + step.translation
        )
        if np.linalg.norm(step_mm) < _TOLERANCE_MM:
            break
    return transform


def _choose_sample_indices(mask: np.ndarray) -> np.ndarray:
    """Return random fractional indices within `mask`, shaped (sample, axis). Integers would favour aligned grids."""
    generator = np.random.default_rng(_SEED)
    flat_indices = np.flatnonzero(mask)
    chosen = np.sort(generator.choice(flat_indices, min(_SAMPLE_COUNT, flat_indices.size), replace=False))
    indices = np.transpose(np.unravel_index(chosen, mask.shape))
    return np.clip(indices + generator.uniform(-0.5, 0.5, indices.shape), 0, np.array(mask.shape) - 1)


def _solve_step(values: np.ndarray, gradients: np.ndarray, offsets: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the translation and rotation vector that fit `values` to `targets`, with a free gain and offset.

    `offsets` from the center of rotation have a root mean square of 1, so that both parts of the step are in mm.
    """
    design = np.column_stack([gradients, np.cross(offsets, gradients), values, np.ones(len(values))])
    solution = np.linalg.lstsq(design.T @ design, design.T @ targets, rcond=1e-10)[0]
    gain = float(solution[6])
    if gain <= 0:
        return np.zeros(6)
    return solution[:6] / max(gain, float(np.linalg.norm(solution[:6])) / _MAX_STEP_MM)
