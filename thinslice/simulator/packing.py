"""High-resolution source volumes, cropped to their foreground and quantized to eight bits."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from ..errors import ThinSliceError
from ..volumes.intensity import estimate_foreground_scale
from ..volumes.orientation import Orientation, resolve_axis
from ..volumes.resampling import apply_through_plane_matrix, compute_centered_positions
from ..volumes.validation import replace_nonfinite
from ..volumes.volume import Volume

MAX_SPACING_MM = 1.3
FOREGROUND_THRESHOLD = 0.3  # normalized intensity
_MIN_SPACING_MM = 0.85  # finer grids are zero-filled or mostly noise
_DOWNSAMPLED_SPACING_MM = 0.9
_LANCZOS_LOBES = 5
_MAX_BRAIN_MM3 = 2.2e6
_MAX_FOREGROUND_POINTS = 20_000


@dataclass(frozen=True)
class VolumeSummary:
    """The statistics of a packed volume from which an example's parameters are drawn."""

    shape: tuple[int, ...]
    spacing: tuple[float, ...]  # mm
    intensities: np.ndarray  # the normalized intensity of each of the 256 quantized values
    foreground_points: np.ndarray  # (point, axis) voxel indices
    foreground_intensities: np.ndarray  # sorted, so that an index is a quantile
    is_flair: bool
    is_skull_stripped: bool


@dataclass(frozen=True)
class PackedVolume:
    """A volume with axes superior, posterior and left.

    Quantized values follow the square root of intensity, which keeps the steps small in dark tissue. 0 is background.
    """

    name: str
    quantized_voxels: np.ndarray
    spacing: tuple[float, ...]  # mm along the array's axes
    peak: float  # the normalized intensity of the value 255

    def dequantize(self, values: np.ndarray) -> np.ndarray:
        """Return the normalized intensities of quantized `values`."""
        return self.peak * (values / 255) ** 2

    def compute_foreground_mask(self) -> np.ndarray:
        """Return the voxels that are brighter than FOREGROUND_THRESHOLD."""
        return self.quantized_voxels > 255 * math.sqrt(FOREGROUND_THRESHOLD / self.peak)

    @cached_property
    def sagittal_indices(self) -> np.ndarray:
        """The sagittal planes that are not blank."""
        sampled = 3 * np.flatnonzero(self.compute_foreground_mask()[::3, ::3, ::3].any((0, 1)))
        return np.unique(sampled[:, None] + np.arange(3)).clip(0, self.quantized_voxels.shape[2] - 1)

    @cached_property
    def outline_mask(self) -> np.ndarray:
        """A mask without holes that cuts into the outermost tissue, as skull stripping and background removal do."""
        inside = ndimage.gaussian_filter(self.compute_foreground_mask().astype(np.float32), 1.5, truncate=2) > 0.55
        background, _ = ndimage.label(~np.pad(inside, 1))
        return background[1:-1, 1:-1, 1:-1] != background[0, 0, 0]

    @cached_property
    def summary(self) -> VolumeSummary:
        """The statistics that the parameter samplers use. They are small enough to send to worker processes."""
        points = 3 * np.argwhere(self.compute_foreground_mask()[::3, ::3, ::3])
        points = points[:: len(points) // _MAX_FOREGROUND_POINTS + 1]
        return VolumeSummary(
            shape=self.quantized_voxels.shape,
            spacing=self.spacing,
            intensities=self.dequantize(np.arange(256)),
            foreground_points=points.astype(np.int16),
            foreground_intensities=np.sort(self.dequantize(self.quantized_voxels[tuple(points.T)])).astype(np.float32),
            is_flair="flair" in self.name.lower(),
            is_skull_stripped=self._is_skull_stripped(),
        )

    def _is_skull_stripped(self) -> bool:
        """Return whether the volume is as small and round as a brain, and its tissue borders directly on zeros."""
        support = self.quantized_voxels > 0
        if support.sum() * math.prod(self.spacing) > _MAX_BRAIN_MM3:
            return False
        if max(support.take(end, axis).mean() for axis in range(3) for end in (0, -1)) > 0.4:  # a slab of a body
            return False
        boundary = support & ~ndimage.minimum_filter(support, 5, mode="nearest")
        return bool(self.compute_foreground_mask()[boundary].sum() > 0.2 * boundary.sum())


def is_high_resolution(volume: Volume) -> bool:
    """Return whether `volume` is three-dimensional, with voxels of at most MAX_SPACING_MM."""
    return bool(volume.grid.spacing.max() <= MAX_SPACING_MM and min(volume.voxels.shape) > 1)


def pack_volume(name: str, volume: Volume) -> PackedVolume:
    """Reorient, downsample, normalize, crop and quantize `volume`."""
    orientation = Orientation.from_grid(volume.grid, resolve_axis(volume.grid, "axial"))
    voxels, _ = replace_nonfinite(orientation.to_canonical(volume.voxels))
    if not (voxels > 0).any():
        raise ThinSliceError(f"{name} is blank. Remove it from the training directory.")
    spacing = [float(volume.grid.spacing[axis]) for axis in orientation.order]
    voxels = _downsample_fine_axes(voxels[_find_bounding_box(voxels != 0, 4)], spacing)
    voxels = np.maximum(voxels / np.float32(estimate_foreground_scale(voxels)), 0)
    near_tissue = ndimage.maximum_filter(ndimage.uniform_filter(voxels, 3) > 0.25, 9)
    foreground = np.stack([ndimage.binary_fill_holes(plane) for plane in near_tissue])
    voxels = (voxels * foreground)[_find_bounding_box(foreground, 0)]  # background noise does not compress
    peak = float(np.percentile(voxels[voxels > 0], 99.98))
    quantized_voxels = np.rint(255 * np.sqrt(np.minimum(voxels / peak, 1))).astype(np.uint8)
    return PackedVolume(name, np.ascontiguousarray(quantized_voxels), tuple(spacing), peak)


def build_lanczos_matrix(source_count: int, count: int) -> np.ndarray:
    """Return the (count, source_count) matrix that resizes a row over the same extent with a windowed sinc."""
    step = source_count / count
    offsets = (compute_centered_positions(source_count, count, step)[:, None] - np.arange(source_count)) / max(step, 1)
    weights = np.sinc(offsets) * np.sinc(offsets / _LANCZOS_LOBES) * (np.abs(offsets) < _LANCZOS_LOBES)
    return weights / weights.sum(1, keepdims=True)


def _find_bounding_box(mask: np.ndarray, margin: int) -> tuple[slice, ...]:
    (box,) = ndimage.find_objects(mask.view(np.uint8))
    return tuple(slice(max(extent.start - margin, 0), extent.stop + margin) for extent in box)


def _downsample_fine_axes(voxels: np.ndarray, spacing: list[float]) -> np.ndarray:
    """Resample each axis that is finer than _MIN_SPACING_MM, and update `spacing` in place. Zeros stay zero."""
    support = (voxels != 0).astype(np.float32)
    for axis, size in enumerate(voxels.shape):
        if spacing[axis] < _MIN_SPACING_MM:
            count = max(int(size * spacing[axis] / _DOWNSAMPLED_SPACING_MM), 1)
            spacing[axis] *= size / count
            matrix = build_lanczos_matrix(size, count)
            voxels = np.moveaxis(apply_through_plane_matrix(matrix, np.moveaxis(voxels, axis, 0)), 0, axis)
            support = np.moveaxis(apply_through_plane_matrix(matrix, np.moveaxis(support, axis, 0)), 0, axis)
    return voxels * (support > 0.2)
