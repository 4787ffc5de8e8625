"""Limiting a learned method's undershoot. Clipping alone would drive fluid to the background level."""

import numpy as np

from ..volumes.intensity import IntensityNormalizer

_KNEE_FRACTION = 0.5  # of the darker adjacent acquired voxel
_MAX_KNEE = 0.1  # normalized intensity


def compress_undershoot(
    upsampled: np.ndarray,
    voxels: np.ndarray,
    positions: np.ndarray,
    intensity_bounds: tuple[float, float],
    normalizer: IntensityNormalizer,
) -> None:
    """Compress in place the values of `upsampled` that approach or pass the dark one of `intensity_bounds`.

    Below a knee that follows the two adjacent slices of `voxels`, a value approaches the bound asymptotically, with a
    continuous slope. It can reach the bound only next to an acquired voxel that does.
    """
    sign = 1 if normalizer.scale > 0 else -1
    bound = np.float32(intensity_bounds[sign < 0])
    if not np.isfinite(bound):
        return
    select_darker = np.minimum if sign > 0 else np.maximum
    lower_indices = np.clip(np.floor(positions), 0, len(voxels) - 2).astype(int)
    for index in np.unique(lower_indices):
        darker = sign * (select_darker.reduce(voxels[index : index + 2]) - bound)
        knee = np.clip(_KNEE_FRACTION * darker, 0, _MAX_KNEE * abs(normalizer.scale))
        threshold = np.where(knee > 0, bound + sign * knee, np.float32(-sign * np.inf))
        for output_index in np.flatnonzero(lower_indices == index):
            plane = upsampled[output_index]
            low_indices = np.flatnonzero(plane < threshold if sign > 0 else plane > threshold)
            height = sign * (plane.take(low_indices) - bound)
            low_knee = knee.take(low_indices)
            plane.put(low_indices, bound + sign * low_knee * (low_knee / (2 * low_knee - np.minimum(height, low_knee))))
