"""Inserts small lesions into a high-resolution volume, and measures retained contrast and false positives."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy import ndimage

from ..errors import ThinSliceError
from ..volumes.intensity import IntensityNormalizer, compute_interior_mask
from ..volumes.resampling import compute_centered_positions
from ..volumes.volume import Volume

DIAMETERS_MM = (2, 3, 4, 6, 8)
CONTRASTS = (1.15, 1.3, 1.5)  # relative to the replaced tissue; a real lesion is binned to the nearest
_MAX_DIAMETER_MM = 10  # larger real lesions are ignored; the others are binned to the nearest diameter
MIN_LESION_VOXELS = 3
_RING_VOXELS = 3  # the width of the surround against which contrast is measured
_OFFSET_COUNT = 8  # positions relative to the slices, evenly spread over one spacing
_MAX_COPIES = 4  # of the volume, if one cannot hold all lesions
_SITE_MM = 11  # the width of the homogeneous tissue around an inserted lesion
_MAX_VARIATION = 0.2  # a site's standard deviation over its mean
_MIN_DISTANCE_MM = 14  # between lesions along at least one axis, or three slices if that is more
_FALSE_POSITIVE_MARGIN = 0.15  # normalized intensity above the ground truth's local maximum


@dataclass(frozen=True)
class Lesion:
    """A lesion's diameter (mm) and contrast bins, and its `core` and `ring` masks within `bbox`."""

    diameter: int
    contrast: float
    bbox: tuple[slice, ...]
    core: np.ndarray
    ring: np.ndarray

    def compute_contrast(self, voxels: np.ndarray) -> float:
        """Return the mean of `voxels` in the core minus their mean in the surrounding ring."""
        return float(voxels[self.bbox][self.core].mean() - voxels[self.bbox][self.ring].mean())


@dataclass(frozen=True)
class LesionCase:
    """A ground-truth volume and its small lesions."""

    ground_truth: Volume
    lesions: list[Lesion]

    def compute_retained_contrast(self, result: np.ndarray) -> Iterator[tuple[Lesion, float]]:
        """Yield each lesion and the fraction of its contrast that `result` retains. Above 1 is overshoot."""
        for lesion in self.lesions:
            if true_contrast := lesion.compute_contrast(self.ground_truth.voxels):
                yield lesion, max(lesion.compute_contrast(result) / true_contrast, 0)

    def find_false_positives(self, result: np.ndarray) -> list[int]:
        """Return the diameter bin in mm of each bright component of `result` that the ground truth lacks."""
        labels, _ = ndimage.label(result > self._false_positive_threshold)
        return [
            _find_diameter_bin(n, self.ground_truth)
            for n in np.bincount(labels[labels > 0]).tolist()
            if n >= MIN_LESION_VOXELS
        ]

    @cached_property
    def _false_positive_threshold(self) -> np.ndarray:
        """Infinite near the foreground's boundary, where every method errs and no lesion would be read."""
        voxels = self.ground_truth.voxels
        margin = np.float32(_FALSE_POSITIVE_MARGIN * abs(IntensityNormalizer.from_voxels(voxels).scale))
        return np.where(compute_interior_mask(voxels), ndimage.maximum_filter(voxels, 3) + margin, np.inf)


def _compute_equivalent_diameter_mm(voxel_count: int, volume: Volume) -> float:
    """Return the diameter of a sphere with the volume of `voxel_count` voxels."""
    return float(np.cbrt(6 / np.pi * voxel_count * volume.grid.spacing.prod()))


def _find_diameter_bin(voxel_count: int, volume: Volume) -> int:
    return min(DIAMETERS_MM, key=lambda diameter: abs(diameter - _compute_equivalent_diameter_mm(voxel_count, volume)))


def _build_ring_mask(core: np.ndarray, excluded: np.ndarray) -> np.ndarray:
    return ndimage.binary_dilation(core, iterations=_RING_VOXELS) & ~excluded


def extract_lesions(ground_truth: Volume, mask: np.ndarray) -> LesionCase:
    """Return the connected components of the boolean `mask` that are small lesions of `ground_truth`."""
    (labels, _) = ndimage.label(mask)
    normalizer = IntensityNormalizer.from_voxels(ground_truth.voxels)
    lesions = []
    for label, tight_bbox in enumerate(ndimage.find_objects(labels), 1):
        bbox = tuple(slice(max(side.start - _RING_VOXELS, 0), side.stop + _RING_VOXELS) for side in tight_bbox)
        core = labels[bbox] == label
        if (voxel_count := int(core.sum())) >= MIN_LESION_VOXELS and _compute_equivalent_diameter_mm(
            voxel_count, ground_truth
        ) <= _MAX_DIAMETER_MM:
            ring = _build_ring_mask(core, labels[bbox] > 0)
            normalized = normalizer.normalize(ground_truth.voxels[bbox])
            nearest = np.abs(normalized[core].mean() - normalized[ring].mean() * np.array(CONTRASTS)).argmin()
            lesions.append(Lesion(_find_diameter_bin(voxel_count, ground_truth), CONTRASTS[nearest], bbox, core, ring))
    return LesionCase(ground_truth, lesions)


def insert_lesions(ground_truth: Volume, low_resolution: Volume) -> Iterator[LesionCase]:
    """Yield copies of `ground_truth` that together hold each diameter and contrast at each offset to the slices.

    The slice axis is the first. The combinations are shuffled, so that none gets the most homogeneous tissue.
    """
    spacing = ground_truth.grid.spacing
    slice_count = len(low_resolution.voxels)
    centres = compute_centered_positions(
        len(ground_truth.voxels), slice_count, low_resolution.grid.spacing[0] / spacing[0]
    )
    combinations = list(product(DIAMETERS_MM, CONTRASTS, range(_OFFSET_COUNT)))
    normalizer = IntensityNormalizer.from_voxels(ground_truth.voxels)
    pending = [combinations[index] for index in np.random.default_rng(0).permutation(len(combinations))]
    variation = _compute_local_variation(
        normalizer.normalize(ground_truth.voxels) * (ground_truth.voxels != normalizer.mask_value), spacing
    )
    radii = np.ceil(
        np.array([max(_MIN_DISTANCE_MM, 3 * low_resolution.grid.spacing[0]), _MIN_DISTANCE_MM, _MIN_DISTANCE_MM])
        / spacing
    ).astype(int)
    for copy_index in range(_MAX_COPIES):
        voxels = ground_truth.voxels.copy()
        site_costs = variation.copy()
        lesions = []
        while pending:
            diameter, contrast, offset = pending[-1]
            slice_positions = centres[:-1] + np.diff(centres) * offset / _OFFSET_COUNT
            candidates = site_costs[np.rint(slice_positions).astype(int)]
            row, *in_plane = np.unravel_index(candidates.argmin(), candidates.shape)
            if candidates[row, *in_plane] > _MAX_VARIATION:
                break
            centre = np.array([slice_positions[row], *in_plane])
            lesions.append(_insert_sphere(voxels, centre, diameter, contrast, spacing, normalizer.background))
            site_costs[_build_bbox(centre, radii)] = np.inf
            pending.pop()
        if lesions:
            yield LesionCase(ground_truth.with_voxels(voxels), lesions)
        elif not copy_index:
            raise ThinSliceError(
                f"No {_SITE_MM} mm of even tissue was found to put a lesion in. Leave this volume out."
            )


def _build_bbox(centre: np.ndarray, radii: np.ndarray) -> tuple[slice, ...]:
    return tuple(
        slice(max(round(coordinate) - radius, 0), round(coordinate) + radius + 1)
        for coordinate, radius in zip(centre, radii, strict=True)
    )


def _compute_local_variation(voxels: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Return the local coefficient of variation. Zero padding keeps sites away from the volume's faces."""
    size = np.ceil(_SITE_MM / spacing) // 2 * 2 + 1
    mean, square = (ndimage.uniform_filter(part, size.astype(int), mode="constant") for part in (voxels, voxels**2))
    return np.where(mean > 0.5, np.sqrt(np.abs(square - mean**2)) / np.maximum(mean, 0.5), np.inf)


def _insert_sphere(
    voxels: np.ndarray, centre: np.ndarray, diameter: int, contrast: float, spacing: np.ndarray, background: float
) -> Lesion:
    """Brighten a sphere of `diameter` mm in `voxels` in place, with an edge that is one voxel wide."""
    bbox = _build_bbox(centre, np.ceil(diameter / 2 / spacing).astype(int) + _RING_VOXELS)
    region = voxels[bbox]
    offsets = np.moveaxis(np.indices(region.shape), 0, -1) + [side.start for side in bbox] - centre
    weights = np.clip(0.5 + (diameter / 2 - np.linalg.norm(offsets * spacing, axis=-1)) / spacing.max(), 0, 1)
    core = weights >= 0.5 * weights.max()
    region += weights * (contrast - 1) * (region[core].mean() - background)
    return Lesion(diameter, contrast, bbox, core, _build_ring_mask(core, core))
