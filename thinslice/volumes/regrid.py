"""Resampling a volume onto another grid in the same world space."""

from collections.abc import Sequence

import numpy as np

from ..errors import ThinSliceError
from .resampling import apply_through_plane_matrix, build_bspline_matrix, build_resize_matrix
from .validation import replace_nonfinite, require_orthogonal_axes
from .volume import Grid, Volume, VolumeMetadata

_TOLERANCE_VOXELS = 0.01  # voxels


def resample_to_grid(volume: Volume, grid: Grid, labels: bool = False) -> Volume:
    """Interpolate by cubic B-spline, or labels by the nearest voxel, with zeros outside.

    A grid that only reorders the voxels gets a view of them.
    """
    require_orthogonal_axes(volume.axis_vectors)
    require_overlap(volume.grid, grid)
    start, axis_vectors = _to_voxel_coordinates(volume.grid, grid)
    order = np.abs(axis_vectors).argmax(1)
    drift = np.abs(axis_vectors).sum(1) - np.abs(axis_vectors).max(1)
    if sorted(order) != [0, 1, 2] or drift @ grid.shape > _TOLERANCE_VOXELS:
        return _build_resampled_volume(volume, resample_oblique(volume, grid, 0 if labels else 3), grid)
    voxels = volume.voxels.transpose(order)
    for axis, source in enumerate(order):
        positions = start[source] + axis_vectors[axis, source] * np.arange(grid.shape[axis])
        voxels = np.moveaxis(_resample_first_axis(np.moveaxis(voxels, axis, 0), positions, labels), 0, axis)
    return _build_resampled_volume(volume, voxels, grid)


def resize_volume(volume: Volume, shape: Sequence[int]) -> Volume:
    """Resample `volume` to `shape` over the same field of view, with antialiasing along downsampled axes."""
    voxels = volume.voxels
    grid = volume.grid
    # The most downsampled axis comes first, which keeps the intermediate arrays small.
    for axis in np.argsort(np.divide(shape, grid.shape)).tolist():
        if (count := shape[axis]) != (source_count := grid.shape[axis]):
            voxels = np.moveaxis(
                apply_through_plane_matrix(build_resize_matrix(source_count, count), np.moveaxis(voxels, axis, 0)),
                0,
                axis,
            )
            grid = grid.reslice_axis(axis, count, grid.spacing[axis] * source_count / count)
    return Volume(voxels, grid.origin, grid.axis_vectors)


def downsample_to_spacing(volume: Volume, spacing_mm: float, threshold_mm: float | None = None) -> Volume:
    """Resample to `spacing_mm` each axis whose spacing is below `threshold_mm` (default: `spacing_mm`)."""
    sizes = zip(volume.grid.shape, volume.grid.spacing, strict=True)
    return resize_volume(
        volume, [max(round(n * mm / spacing_mm), 1) if mm < (threshold_mm or spacing_mm) else n for n, mm in sizes]
    )


def apply_antialiasing(volume: Volume, spacing_mm: float) -> Volume:
    """Low-pass filter `volume` so that sampling it every `spacing_mm` does not alias."""
    from scipy import ndimage  # slow to import

    sigmas = 0.4 * np.sqrt(np.maximum((spacing_mm / volume.grid.spacing) ** 2 - 1, 0))
    return volume.with_voxels(ndimage.gaussian_filter(volume.voxels, sigmas * (sigmas > 0.1), mode="nearest"))


def _build_resampled_volume(volume: Volume, voxels: np.ndarray, grid: Grid) -> Volume:
    header = VolumeMetadata(forms=volume.header.forms, length_unit=volume.header.length_unit)
    return Volume(voxels, grid.origin, grid.axis_vectors, None, volume.provenance, header)


def _to_voxel_coordinates(reference: Grid, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Return the origin and axis vectors of `grid` in the voxel coordinates of `reference`."""
    to_index = np.linalg.inv(reference.axis_vectors)
    return (grid.origin - reference.origin) @ to_index, grid.axis_vectors @ to_index


def are_grids_aligned(first: Grid, second: Grid) -> bool:
    """Return whether two grids differ only in extent and in the order of their voxels."""
    start, axis_vectors = _to_voxel_coordinates(first, second)
    is_integral = (
        np.abs(start - np.rint(start)).max() < 5 * _TOLERANCE_VOXELS
        and np.abs(axis_vectors - np.rint(axis_vectors)).max() < 1e-3
    )
    return bool(is_integral and np.abs(np.rint(axis_vectors)).sum() == 3)


def require_overlap(first: Grid, second: Grid) -> None:
    """Raise ThinSliceError if the fields of view of two grids do not intersect."""
    lattice = np.stack(np.meshgrid(*(np.linspace(0, n - 1, 12) for n in second.shape)), -1).reshape(-1, 3)
    center = (np.array(first.shape) - 1) / 2
    start, axis_vectors = _to_voxel_coordinates(first, second)
    margin = np.abs(axis_vectors).T @ second.shape / 22  # half a step of the lattice
    if not (np.abs(start + lattice @ axis_vectors - center) <= center + 0.5 + margin).all(1).any():
        raise ThinSliceError(
            "The volumes do not overlap in space. Register them first, or check that they belong together."
        )


def _resample_first_axis(voxels: np.ndarray, positions: np.ndarray, labels: bool) -> np.ndarray:
    count = len(voxels)
    for order in (slice(None), slice(None, None, -1)):
        indices = np.arange(count)[order]
        if len(positions) == count and abs(positions - indices).max() < _TOLERANCE_VOXELS:
            return voxels[order]
    inside = np.abs(positions - (count - 1) / 2) <= count / 2 + _TOLERANCE_VOXELS
    if labels:
        return voxels[np.clip(np.rint(positions).astype(int), 0, count - 1)] * inside[:, None, None]
    return apply_through_plane_matrix(
        build_bspline_matrix(count, positions) * inside[:, None], replace_nonfinite(voxels)[0]
    )


def resample_oblique(volume: Volume, grid: Grid, order: int) -> np.ndarray:
    """Return `volume`'s voxels on any `grid`, by splines of `order` 0, 1 or 3, with zeros outside."""
    import SimpleITK as sitk  # slow to import, and rarely needed here

    from .sitk_conversion import convert_to_sitk

    reference = convert_to_sitk(Volume(np.zeros((1, 1, 1), np.uint8), grid.origin, grid.axis_vectors))
    resampled = sitk.Resample(
        convert_to_sitk(volume if order == 0 else volume.with_voxels(replace_nonfinite(volume.voxels)[0])),
        grid.shape[::-1],
        sitk.Transform(),
        {0: sitk.sitkNearestNeighbor, 1: sitk.sitkLinear, 3: sitk.sitkBSpline}[order],
        reference.GetOrigin(),
        reference.GetSpacing(),
        reference.GetDirection(),
    )
    return sitk.GetArrayFromImage(resampled)
