"""A synthetic head with FLAIR contrast and small lesions, for demonstrations and tests. It holds no patient data."""

import numpy as np

from .resampling import apply_through_plane_matrix, build_resize_matrix, resize_planes
from .volume import Volume

_FIELD_OF_VIEW_MM = np.array([150.0, 190.0, 160.0])  # mm: superior, posterior, left
_BRAIN_RADII_MM = np.array([58.0, 78.0, 63.0])
_FLUID = 60
_WHITE = 380
_GREY = 520
_LESION = 820
_BONE = 30
_SCALP = 600


def generate_head_phantom(spacing: float = 1.0, seed: int = 0) -> Volume:
    """Return a float32 phantom with isotropic voxels of `spacing` mm. `seed` sets its sulci, lesions and noise."""
    rng = np.random.default_rng(seed)
    shape = tuple(np.rint(_FIELD_OF_VIEW_MM / spacing).astype(int).tolist())
    corner = -(np.array(shape) - 1) / 2 * spacing
    z, y, x = (
        ((position * spacing + start).astype(np.float32))
        for position, start in zip(np.ogrid[tuple(map(slice, shape))], corner, strict=True)
    )
    voxels = np.zeros(shape, np.float32)

    def fill_region(depth: np.ndarray, intensity: float, box: tuple[slice, ...] = ()) -> None:
        """Fill where the depth in mm is positive, with partial volume at the edge."""
        region = voxels[box]
        region += np.clip(0.5 + depth / np.float32(1.3 * spacing), 0, 1) * (intensity - region)

    def compute_ellipsoid_depth(
        center: np.ndarray, radii: np.ndarray, box: tuple[slice, ...] = (slice(None),) * 3
    ) -> np.ndarray:
        axes = (z[box[0]], y[:, box[1]], x[:, :, box[2]])
        squares = sum(
            ((position - float(c)) / float(r)) ** 2 for position, c, r in zip(axes, center, radii, strict=True)
        )
        return (1 - np.sqrt(np.asarray(squares))) * float(np.prod(radii) ** (1 / 3))

    depth = compute_ellipsoid_depth(np.zeros(3), _BRAIN_RADII_MM)
    for offset, intensity in ((13, _SCALP), (8, _BONE), (2, _FLUID)):
        fill_region(depth + offset, intensity)
    to_sulcus = np.minimum(7 * np.abs(_generate_smooth_noise(shape, 13, rng)), np.abs(x) + 0.3) + np.maximum(
        depth - 14, 0
    )
    fill_region(np.minimum(depth, to_sulcus - 0.7), _GREY)
    fill_region(np.minimum(depth, to_sulcus - 0.7) - 2.6, _WHITE)
    for side in (-1, 1):
        fill_region(compute_ellipsoid_depth(np.array([4, 0, 9 * side]), np.array([9, 27, 5])), _FLUID)
    for diameter in (2, 2.5, 3, 3, 4, 4, 5, 6, 7, 8):
        for side in (-1, 1):
            center = np.array([rng.uniform(-22, 26), rng.uniform(-38, 38), side * 24])
            center_index = np.rint((center - corner) / spacing).astype(int)
            box = tuple(
                slice(position - round(8 / spacing), position + round(8 / spacing) + 1) for position in center_index
            )
            fill_region(compute_ellipsoid_depth(center, diameter / 2 * rng.uniform(0.85, 1.15, 3), box), _LESION, box)
    voxels *= 1 + 0.04 * _generate_smooth_noise(shape, 45, rng)
    voxels = np.abs(voxels + 5 * rng.standard_normal(shape, np.float32))
    return Volume(voxels, corner[::-1].copy(), spacing * np.eye(3)[::-1])


def _generate_smooth_noise(shape: tuple[int, ...], feature_size_mm: float, rng: np.random.Generator) -> np.ndarray:
    coarse = rng.standard_normal(tuple(np.ceil(_FIELD_OF_VIEW_MM / feature_size_mm).astype(int)), np.float32)
    return apply_through_plane_matrix(build_resize_matrix(len(coarse), shape[0]), resize_planes(coarse, shape[1:]))
