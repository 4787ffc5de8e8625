"""Atlases of synthetic lesions, from which each example samples a random region."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial.transform import Rotation

ATLAS_SIZE = 192  # voxels along each axis
ATLAS_VOXELS_PER_MM = 2
ATLAS_LESION_COUNTS = (100, 250, 590)  # each atlas adds lesions to the one before
_MIN_CORE_MM3 = 10  # a smaller lesion weighs no more than this, since it cannot be told from noise


class LesionAtlases(NamedTuple):
    """Arrays of (atlas, slice, row, column), in half precision."""

    contrast: np.ndarray  # the relative change of intensity
    loss_weight: np.ndarray  # per mm3; times a loss of brightness, it integrates to the fraction of contrast lost
    texture: np.ndarray  # smooth noise of unit deviation, the same for every atlas


@lru_cache(maxsize=1)
def build_lesion_atlases(contrast_range: tuple[float, float]) -> LesionAtlases:
    """Return irregular ellipsoids, mostly small, and brighter than their surroundings by `contrast_range` times."""
    rng = np.random.default_rng(0)
    texture = rng.standard_normal((ATLAS_SIZE // 2,) * 3, np.float32)
    texture = np.tile(ndimage.gaussian_filter(texture, 2.5, mode="wrap"), (2, 2, 2))
    texture /= texture.std()
    contrast = np.zeros_like(texture)
    loss_weight = np.zeros_like(texture)
    atlases = np.zeros((2, len(ATLAS_LESION_COUNTS), *texture.shape), np.float16)
    for index, added_count in enumerate(np.diff(ATLAS_LESION_COUNTS, prepend=0)):
        for _ in range(added_count):
            _insert_lesion(contrast, loss_weight, texture, contrast_range, rng)
        atlases[0, index] = contrast
        atlases[1, index] = loss_weight
    return LesionAtlases(atlases[0], atlases[1], texture[None, ::-1].astype(np.float16))


def _insert_lesion(
    contrast: np.ndarray,
    loss_weight: np.ndarray,
    roughness: np.ndarray,
    contrast_range: tuple[float, float],
    rng: Generator,
) -> None:
    centre = rng.uniform(0, ATLAS_SIZE, 3)
    max_radius_mm = rng.choice([2.5, 4.5, 9], p=[0.58, 0.38, 0.04])
    radii_mm = np.exp(rng.uniform(np.log(0.9), np.log(max_radius_mm)) + rng.normal(0, 0.25, 3))
    extent = ATLAS_VOXELS_PER_MM * (1.3 * radii_mm.max() + 1.5)
    box = tuple(slice(max(int(index - extent), 0), min(int(index + extent) + 1, ATLAS_SIZE)) for index in centre)
    offsets_mm = [(grid - centre[axis]) / ATLAS_VOXELS_PER_MM for axis, grid in enumerate(np.ogrid[box])]
    ellipsoid_axes = Rotation.from_quat(rng.normal(size=4)).as_matrix() / radii_mm[:, None]
    coordinates = [
        sum((offsets_mm[axis] * row[axis]).astype(np.float32) for axis in range(3)) for row in ellipsoid_axes
    ]
    distance = np.sqrt(sum(map(np.square, coordinates))) * (1 + rng.uniform(0, 0.2) * roughness[box])
    fraction = np.clip(0.5 + (1 - distance) * float(radii_mm.min()) / rng.uniform(1, 2.5), 0, 1)
    if rng.random() < 0.9:  # faint lesions are the most common
        change = math.exp(rng.uniform(*np.log(np.subtract(contrast_range, 1))))
        core_mm3 = 4 / 3 * math.pi * radii_mm.prod()
        loss_weight[box] += (fraction > 0.5) / (max(core_mm3, _MIN_CORE_MM3) * max(change, 0.25))
    else:
        change = -rng.uniform(0.4, 0.9)
    contrast[box] += fraction * (change - contrast[box])


def compute_lesion_gate[Array](intensities: Array) -> Array:
    """Return 0 in fluid and background and 1 in tissue, for a numpy array or tensor of normalized intensities."""
    return ((intensities - 0.4) / 0.25).clip(0, 1)  # type: ignore[operator,attr-defined]
