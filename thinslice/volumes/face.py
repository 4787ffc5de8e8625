"""Locates the face from the outline of the head, so that shared images can omit it."""

from dataclasses import dataclass

import numpy as np

from .intensity import IntensityNormalizer
from .orientation import Orientation
from .regrid import downsample_to_spacing
from .validation import replace_nonfinite
from .volume import Grid, Volume

_OUTLINE_SPACING_MM = 3.0  # averages out background noise
_OUTLINE_QUANTILES = (0.001, 0.999)
# The face reaches this far behind the front of the foreground: the larger of two fractions of its extent.
_DEPTH_FRACTION = 0.36
_WIDTH_FRACTION = 0.45
_MIN_DEPTH_TO_WIDTH = 0.5  # a shallower foreground is a coronal slab, which may lie wholly in the face
# The region deepens linearly between these distances below the vertex.
_RAMP_START_MM = 50.0
_RAMP_END_MM = 100.0
_VAULT_RADIUS_MM = 90.0
_MAX_TOP_AREA_FRACTION = 0.6  # of the largest axial section; above it, the height of the vertex is unknown
# An ellipsoid inside the scalp is kept, for the frontal lobes. It is fitted to the axial section above the brow.
_CRANIUM_CENTER_MM = 70.0  # below the vertex
_CRANIUM_HALF_HEIGHT_MM = 55.0
_SECTION_HALF_THICKNESS_MM = 5.0
_SCALP_MM = 8.0


@dataclass(frozen=True, eq=False)
class FaceRegion:
    """An anterior, inferior wedge of world space (LPS, mm) that extends to infinity, less an intracranial ellipsoid."""

    front_mm: float  # the most anterior coordinate of the foreground
    depth_mm: float  # how far the wedge reaches behind `front_mm`
    vertex_mm: float  # the superior coordinate of the vertex; infinite if unknown, which gives full depth everywhere
    cranium: tuple[np.ndarray, np.ndarray] | None = None  # the ellipsoid's center and radii

    def compute_mask(self, grid: Grid) -> np.ndarray:
        """Return a boolean array that is True at the voxels of `grid` whose centers lie in the region."""
        indices = np.ogrid[tuple(map(slice, grid.shape))]
        coordinates = _, posterior, superior = [
            sum((index * step for index, step in zip(indices, grid.axis_vectors[:, axis], strict=True)), start)
            for axis, start in enumerate(grid.origin)
        ]
        ramp = np.minimum((self.vertex_mm - superior - _RAMP_START_MM) / (_RAMP_END_MM - _RAMP_START_MM), 1)
        mask = posterior < self.front_mm + self.depth_mm * ramp
        if self.cranium and mask.any():
            axes = zip(coordinates, *self.cranium, strict=True)
            mask &= sum(np.square((mm - center) / radius) for mm, center, radius in axes) > 1
        return mask


def locate_face(scan: Volume) -> FaceRegion | None:
    """Return the region that holds the face if `scan` shows a head, or None if it cannot be located.

    It cannot be located in a scan without an orientation or a foreground, or in a shallow coronal slab.
    """
    if not scan.header.has_orientation:
        return None
    voxels = replace_nonfinite(scan.voxels)[0]
    normalizer = IntensityNormalizer.from_voxels(np.moveaxis(voxels, scan.grid.spacing.argmax(), 0))
    coarse = downsample_to_spacing(
        scan.with_voxels(normalizer.compute_foreground_mask(voxels).astype(np.float32)), _OUTLINE_SPACING_MM
    )
    coarse = Orientation.for_display(coarse.grid, "axial").to_canonical_volume(coarse)
    foreground = coarse.voxels > 0.5
    if not foreground.any():
        return None
    points = coarse.origin + np.argwhere(foreground) @ coarse.axis_vectors
    half_voxel = np.abs(coarse.axis_vectors).max(0) / 2
    low, high = np.quantile(points, _OUTLINE_QUANTILES, axis=0) + np.array([-half_voxel, half_voxel])
    width, depth, height = (high - low).tolist()
    if depth < _MIN_DEPTH_TO_WIDTH * width:
        return None
    missing_mm = _estimate_missing_height(foreground.sum((1, 2))) if height >= _RAMP_END_MM else np.inf
    vertex_mm = float(high[2] + missing_mm)
    face_depth_mm = max(_DEPTH_FRACTION * depth, _WIDTH_FRACTION * width)
    return FaceRegion(float(low[1]), face_depth_mm, vertex_mm, _fit_cranium(points, vertex_mm - _CRANIUM_CENTER_MM))


def _fit_cranium(points: np.ndarray, superior_mm: float) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the center and radii of an ellipsoid within the section of the foreground `points` at `superior_mm`."""
    section = points[np.abs(points[:, 2] - superior_mm) <= _SECTION_HALF_THICKNESS_MM, :2]
    if not section.size:
        return None
    low, high = np.quantile(section, _OUTLINE_QUANTILES, axis=0)
    radii = np.append((high - low) / 2 - _SCALP_MM, _CRANIUM_HALF_HEIGHT_MM)
    return (np.append((low + high) / 2, superior_mm), radii) if radii.min() > 0 else None


def _estimate_missing_height(areas: np.ndarray) -> float:
    """Return the distance in mm from the top of the foreground to the vertex, taking the vault for a sphere.

    `areas` are those of the axial sections, from inferior to superior.
    """
    top_fraction = areas[areas > 0.02 * areas.max()][-2:].max() / areas.max()
    return np.inf if top_fraction > _MAX_TOP_AREA_FRACTION else _VAULT_RADIUS_MM * (1 - np.sqrt(1 - top_fraction))
