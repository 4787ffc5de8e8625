"""Masks and padding: voxels that were set to a constant after the acquisition, and are no measurement.

A learned method would sharpen their edge as anatomy. They are filled from the measured voxels before the method, and
restored after it.
"""

from dataclasses import dataclass

import numpy as np

from ..errors import ThinSliceError
from ..volumes.intensity import IntensityNormalizer
from ..volumes.parallel import get_core_count, map_parallel
from ..volumes.regrid import are_grids_aligned, resample_to_grid
from ..volumes.resampling import apply_in_plane_matrices, apply_through_plane_matrix
from ..volumes.volume import Grid, Volume

_MIN_BORDER_FRACTION = 0.02  # of the slice borders, that a constant region must fill
_MIN_CONTRAST = 0.25  # normalized intensity between a voxel and the mask value
_MIN_EDGE_FRACTION = 0.1  # of the outline, that must have such a contrast
_MIN_EDGE_VOXELS = 32
_MIN_EDGE_RATIO = 0.33  # of an outermost voxel's contrast to its inner neighbour's; partial volume stays below it
_MIN_END_SLICE_RATIO = 0.8  # the same for the total contrast of the slice next to constant slices
_MIN_REGION_VOXELS = 64  # a smaller region at the mask value is tissue that happens to have it
_FILL_DECAY_MM = 0.5  # distance over which a voxel's weight falls to 1/e, so the nearest ones dominate
_FILL_RANGE_MM = 7.0  # distance from the measured voxels at which the fill fades to the background
_MAX_FILL_STEP_MM = 3.0  # voxels count as at most this far apart, so the fill always spans two slices
_MAX_FILL_INTENSITY = 8  # normalized intensity; brighter voxels are outliers
_MAX_DISTANCE_MM = 20.0  # limit of the signed distance to the outline
_CAP_RADIUS_MM = 4.0  # width of the rounded edge where the measured region ends


@dataclass(frozen=True, eq=False)
class ScanMask:
    """The voxels of a stack that are no measurement, and the constant that they hold."""

    excluded: np.ndarray  # boolean, shaped (slice, row, column); never all True
    value: float

    def fill_voxels(
        self, voxels: np.ndarray, spacing_mm: tuple[float, ...], normalizer: IntensityNormalizer
    ) -> np.ndarray:
        """Return `voxels` with each excluded one replaced by a distance-weighted mean of the measured ones.

        The fill fades to the background of `normalizer`, so that methods still skip most of the excluded region.
        """
        steps_mm = [min(step_mm, _MAX_FILL_STEP_MM) for step_mm in spacing_mm]
        slice_matrix, row_matrix, column_matrix = map(_build_decay_matrix, voxels.shape, steps_mm)

        def smooth_volume(values: np.ndarray) -> np.ndarray:
            return apply_through_plane_matrix(slice_matrix, apply_in_plane_matrices(row_matrix, values, column_matrix))

        weights = (~self.excluded).astype(np.float32)
        filled = smooth_volume(normalizer.normalize(voxels).clip(-_MAX_FILL_INTENSITY, _MAX_FILL_INTENSITY) * weights)
        filled /= smooth_volume(weights) + np.float32(np.exp(-_FILL_RANGE_MM / _FILL_DECAY_MM) / 2)
        filled *= np.float32(normalizer.scale)
        filled += np.float32(normalizer.background)
        np.copyto(filled, voxels, where=~self.excluded)
        return filled

    def upsample_region(self, positions: np.ndarray, in_plane_spacing_mm: tuple[float, ...]) -> np.ndarray:
        """Return `excluded` at the slice `positions`. Interpolating the signed distance gives a smooth outline."""
        distances = list(
            map_parallel(
                lambda plane: _compute_signed_distance(plane, in_plane_spacing_mm), self.excluded, get_core_count()
            )
        )
        depths = [float(plane.max()) for plane in distances]
        result = np.empty((len(positions), *self.excluded.shape[1:]), bool)
        for plane, position in zip(result, np.clip(positions, 0, len(distances) - 1).tolist(), strict=True):
            below, above = int(np.floor(position)), int(np.ceil(position))
            first, second = distances[below], distances[above]
            if min(depths[below], depths[above]) < 0:  # next to an excluded slice: a rounded cap that ends halfway
                radius_mm = min(abs(max(depths[below], depths[above])), _CAP_RADIUS_MM)
                first, second = np.clip([first, second], -radius_mm, radius_mm)
            plane[:] = first + (position - below) * (second - first) < 0
        return result


def detect_mask(voxels: np.ndarray) -> ScanMask | None:
    """Return the mask or padding of `voxels`, shaped (slice, row, column), or None.

    A constant region is a mask only if it cuts through the signal. Zeroed background does not, and neither does a mask
    that was applied before the slices were simulated: their partial volume makes its zeros a measurement.
    """
    value = _find_constant_border_value(voxels)
    if value is None or (is_constant := voxels == value).all():
        return None
    normalizer = IntensityNormalizer.from_masked_voxels(voxels, value)
    min_contrast = _MIN_CONTRAST * abs(normalizer.scale)
    if not _has_hard_edge(voxels, is_constant, value, min_contrast):
        return _detect_padding_slices(voxels, is_constant, value)
    is_out_of_range = np.sign(normalizer.scale) * (normalizer.background - value) > min_contrast
    excluded = is_constant if is_out_of_range else _remove_small_regions(is_constant)
    return ScanMask(excluded, value) if excluded.any() else None


def read_mask_region(mask: Volume, grid: Grid) -> np.ndarray:
    """Return where `mask` is zero, on the scan's `grid`. Raise ThinSliceError if it is no mask of that scan."""
    if not are_grids_aligned(grid, mask.grid):
        raise ThinSliceError(
            f"The mask ({' x '.join(map(str, mask.voxels.shape[::-1]))} voxels) is not on the scan's grid"
            f" ({' x '.join(map(str, grid.shape[::-1]))} voxels). Give a mask that was drawn on this scan."
        )
    if mask.voxels.dtype.kind == "f" and (is_fraction := mask.voxels != np.rint(mask.voxels)).any():
        raise ThinSliceError(
            f"The mask holds values that are not integers, such as {mask.voxels[is_fraction][0]:g}."
            " Threshold it, so that 0 marks the excluded voxels."
        )
    excluded = resample_to_grid(mask, grid, labels=True).voxels == 0
    if excluded.all():
        raise ThinSliceError("The mask is 0 throughout the scan. Give a mask that is nonzero at the measured voxels.")
    return excluded


def build_mask(voxels: np.ndarray, excluded: np.ndarray) -> ScanMask | None:
    """Return the mask of a known region. Its value is that of most `excluded` voxels, else min(0, minimum)."""
    if not excluded.any():
        return None
    values = voxels[excluded]
    median = float(np.median(values))
    return ScanMask(excluded, median if (values == median).mean() > 0.5 else min(float(voxels.min()), 0))


def _find_constant_border_value(voxels: np.ndarray) -> float | None:
    """Return the most frequent value that fills three consecutive voxels from a slice border, if it is frequent."""
    if min(voxels.shape[1:]) < 3:
        return None
    sides = [planes[:, rows] for planes in (voxels, voxels.swapaxes(1, 2)) for rows in (np.s_[:3], np.s_[-3:])]
    border = np.concatenate(sides, 2)
    values, counts = np.unique(border[:, 0][np.ptp(border, axis=1) == 0], return_counts=True)
    return float(values[counts.argmax()]) if counts.max(initial=0) >= _MIN_BORDER_FRACTION * border[:, 0].size else None


def _has_hard_edge(voxels: np.ndarray, is_constant: np.ndarray, value: float, min_contrast: float) -> bool:
    """Return whether the signal keeps its contrast to `value` up to the outline of `is_constant`."""
    slices, rows, columns = np.unravel_index(np.flatnonzero(_find_opened_outline(is_constant)), voxels.shape)
    contrast = np.abs(voxels[slices, rows, columns] - value)
    if np.count_nonzero(contrast > min_contrast) < max(_MIN_EDGE_FRACTION * contrast.size, _MIN_EDGE_VOXELS):
        return False
    # Partial volume is strongest where the outline also borders the constant region in an adjacent slice.
    below, above = (voxels[np.clip(slices + step, 0, len(voxels) - 1), rows, columns] - value for step in (-1, 1))
    inner_contrast = np.abs(below + above)
    is_corner = ((below == 0) | (above == 0)) & (inner_contrast > min_contrast)
    if np.count_nonzero(is_corner) < _MIN_EDGE_VOXELS:  # the outline is the same in every slice
        return True
    return bool(np.median(contrast[is_corner] / inner_contrast[is_corner]) > _MIN_EDGE_RATIO)


def _detect_padding_slices(voxels: np.ndarray, is_constant: np.ndarray, value: float) -> ScanMask | None:
    """Return the constant slices before or after a slice at which the signal stops abruptly, or None."""
    is_empty = is_constant.all((1, 2))
    if not is_empty.any():
        return None
    contrasts = np.array([np.abs(plane - value).sum() for plane in voxels])
    measured_indices = np.flatnonzero(~is_empty)
    is_padding = np.zeros(len(voxels), bool)
    for index in np.flatnonzero(is_empty):
        outer = measured_indices[np.abs(measured_indices - index).argmin()]
        inner = np.clip(outer + np.sign(outer - index), 0, len(voxels) - 1)
        is_padding[index] = contrasts[outer] > _MIN_END_SLICE_RATIO * contrasts[inner] > 0
    return ScanMask(is_constant & is_padding[:, None, None], value) if is_padding.any() else None


def _find_outline(excluded: np.ndarray) -> np.ndarray:
    """Return the voxels outside `excluded` that have an excluded neighbour along one of the last two axes."""
    outline = np.zeros_like(excluded)
    for target, source in ((outline, excluded), (outline.swapaxes(-1, -2), excluded.swapaxes(-1, -2))):
        target[..., 1:] |= source[..., :-1]
        target[..., :-1] |= source[..., 1:]
    return outline & ~excluded


def _find_opened_outline(region: np.ndarray) -> np.ndarray:
    """Return the voxels next to `region` in-plane, ignoring parts narrower than five voxels, such as zeros in noise."""
    planes = np.zeros((-(-len(region) // 8), *region.shape[1:]), np.uint8)  # one bit for each slice
    for bit in range(8):
        planes[: len(region[bit::8])] += region[bit::8].view(np.uint8) * np.uint8(1 << bit)
    opened = planes
    for _ in range(2):
        opened = opened & ~_find_outline(~opened)
    for _ in range(2):
        opened = opened | _find_outline(opened)
    outline = _find_outline(opened) & ~planes
    return np.stack([outline[index // 8] & np.uint8(1 << index % 8) != 0 for index in range(len(region))])


def _remove_small_regions(region: np.ndarray) -> np.ndarray:
    from scipy import ndimage  # slow to import

    labels, _ = ndimage.label(region)
    is_large = np.bincount(labels.ravel()) >= _MIN_REGION_VOXELS
    is_large[0] = False
    return is_large[labels]


def _build_decay_matrix(count: int, step_mm: float) -> np.ndarray:
    """Return the banded (count, count) matrix of exponential smoothing, for samples `step_mm` apart."""
    distances_mm = step_mm * np.abs(np.arange(count) - np.arange(count)[:, None])
    weights = np.exp(-distances_mm / _FILL_DECAY_MM) * (distances_mm <= 1.5 * _FILL_RANGE_MM)
    return (weights * np.tanh(step_mm / _FILL_DECAY_MM / 2)).astype(np.float32)  # an interior row sums to 1


def _compute_signed_distance(excluded: np.ndarray, in_plane_spacing_mm: tuple[float, ...]) -> np.ndarray:
    """Return the distance in mm to the outline of the plane `excluded`, negative within it."""
    from scipy import ndimage  # slow to import

    outline = _find_outline(excluded)
    distances = np.full(excluded.shape, _MAX_DISTANCE_MM, np.float32)
    if outline.any():
        margins = np.ceil(_MAX_DISTANCE_MM / np.array(in_plane_spacing_mm)).astype(int)
        box = tuple(
            slice(max(indices.min() - margin, 0), indices.max() + margin + 1)
            for indices, margin in zip(np.nonzero(outline), margins, strict=True)
        )
        distances[box] = np.minimum(
            ndimage.distance_transform_edt(~outline[box], in_plane_spacing_mm), _MAX_DISTANCE_MM
        )
    return np.where(excluded, -distances, distances) + np.float32(min(*in_plane_spacing_mm, _MAX_DISTANCE_MM) / 2)
