"""Image quality metrics, computed on through-plane images, where slice thickness is visible."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pywt
from skimage.filters import sobel
from skimage.metrics import structural_similarity

from ..errors import ThinSliceError
from ..settings import AcquisitionOptions, MetricOptions
from ..volumes.intensity import IntensityNormalizer
from ..volumes.orientation import Orientation, find_thick_axis, get_plane_name, resolve_axis
from ..volumes.regrid import resample_to_grid
from ..volumes.resampling import apply_through_plane_matrix, compute_centered_positions
from ..volumes.slice_model import SliceModel, compute_slice_count
from ..volumes.volume import Grid, Volume

_PLANE_COUNT = 16
_WAVELET_LEVELS = 5
_SSIM_WINDOW = 7


@dataclass(frozen=True)
class MetricPlanes:
    """The evenly spaced, non-blank planes of one grid on which 2D metrics are computed."""

    orientation: Orientation
    indices: np.ndarray

    @classmethod
    def from_volume(cls, volume: Volume, axis: int, through_plane: bool = True) -> "MetricPlanes":
        """Choose planes of `volume` that contain the slice `axis` or, if not `through_plane`, are normal to it."""
        orientation = Orientation.from_grid(volume.grid, axis)
        if not through_plane or volume.voxels.shape[axis] == 1:
            orientation = Orientation((*orientation.order[1:], axis), orientation.flipped_axes)
        sample = _to_finite_float32(orientation.to_canonical(volume.voxels)[::4, ::4])
        foreground_counts = IntensityNormalizer.from_voxels(sample).compute_foreground_mask(sample).sum((0, 1))
        nonblank_indices = np.flatnonzero(foreground_counts >= 0.1 * foreground_counts.max())
        return cls(
            orientation,
            np.unique(
                nonblank_indices[((np.arange(_PLANE_COUNT) + 0.5) * len(nonblank_indices) / _PLANE_COUNT).astype(int)]
            ),
        )

    def extract_planes(self, volume: Volume) -> np.ndarray:
        """Return the planes of `volume` as float32, shaped (plane, slice, pixel)."""
        return _to_finite_float32(np.moveaxis(self.orientation.to_canonical(volume.voxels), 2, 0)[self.indices])


def _to_finite_float32(voxels: np.ndarray) -> np.ndarray:
    """Return a float32 copy with zeros for non-finite values."""
    copy = np.array(voxels, np.float32)
    copy[~np.isfinite(copy)] = 0
    return copy


def choose_comparison_grid(volumes: Sequence[Volume], reference: Volume | None) -> Grid:
    """Return the grid of `reference`, or else the first of the finest grids of `volumes`."""
    sizes = [volume.grid.spacing.prod() for volume in volumes]
    return (reference or next(v for v, size in zip(volumes, sizes, strict=True) if size < 1.001 * min(sizes))).grid


def infer_acquisition_plane(volumes: Sequence[Volume]) -> str:
    """Return the acquisition plane of `volumes`, from provenance or the thick axis. The default is axial."""
    for volume in volumes:
        if volume.provenance and volume.provenance.plane:
            return volume.provenance.plane
        if (axis := find_thick_axis(volume.grid)) is not None:
            return get_plane_name(volume.grid, axis)
    return "axial"


def compute_metrics(
    volumes: Sequence[Volume],
    reference: Volume | None = None,
    source: Volume | None = None,
    options: AcquisitionOptions | None = None,
    view_axis: int | None = None,
) -> list[dict[str, float]]:
    """Return one row of metrics for each of `volumes`.

    `reference` adds PSNR and SSIM. `source` is the thick-slice scan, described by `options`, and adds the slice error.
    `view_axis` is the array axis normal to the planes, for in-plane enlargement; by default the planes cross the
    slices.
    """
    options = MetricOptions.from_attributes(options)
    wavelet = options.wavelet
    released = options.released
    if wavelet not in pywt.wavelist("db"):
        raise ThinSliceError(f"There is no wavelet {wavelet!r}. Choose one of db1 to db38.")
    grid = choose_comparison_grid(volumes, reference)
    plane = infer_acquisition_plane([source] if source else volumes) if options.axis == "auto" else options.axis
    anchor = reference or resample_to_grid(volumes[0], grid)
    planes = MetricPlanes.from_volume(
        anchor, resolve_axis(grid, plane) if view_axis is None else view_axis, through_plane=view_axis is None
    )
    anchor_planes = planes.extract_planes(anchor)
    low, high = np.percentile(anchor_planes[:, ::2, ::2], [0.1, 99.9]).tolist()
    low = min(low, 0)
    rows = []
    for volume in volumes:
        resampled = resample_to_grid(volume, grid)
        images = planes.extract_planes(resampled)
        scaled = _normalize_each_image(images) if released else (images - low) / (high - low or 1)
        row = _compute_no_reference_metrics(scaled, wavelet, released)
        if source:
            row["slice_error"] = compute_slice_error(volume, source, options)
        if reference:
            peak = float(np.ptp(_to_finite_float32(reference.voxels))) or 1
            row |= {
                "psnr": compute_psnr(resampled.voxels, reference.voxels, peak),
                "ssim": _compute_ssim(images, anchor_planes, peak),
            }
        rows.append(row)
    return rows


def _normalize_each_image(images: np.ndarray) -> np.ndarray:
    shifted = images - images.min((1, 2), keepdims=True)
    return shifted / np.maximum(shifted.max((1, 2), keepdims=True), np.finfo(np.float32).tiny)


def _compute_no_reference_metrics(images: np.ndarray, wavelet: str, released: bool) -> dict[str, float]:
    return {
        "sharpness": float(np.mean([sobel(image).mean() for image in images])),
        "entropy": float(np.mean([_compute_entropy(image) for image in images])),
        "wavelet_low": _compute_released_wavelet_energy(images)
        if released
        else _compute_low_band_energy(images, wavelet),
    }


def _compute_entropy(image: np.ndarray) -> float:
    counts = np.bincount(np.clip(image * 256, 0, 255).astype(np.uint8).ravel())
    probabilities = counts[counts > 0] / image.size
    return float(probabilities @ np.log(1 / probabilities))


def _compute_low_band_energy(images: np.ndarray, wavelet: str) -> float:
    energy = 0.0
    approximation = images
    for _ in range(_WAVELET_LEVELS):
        for axis in (2, 1):
            approximation, _ = pywt.dwt(approximation, wavelet, "zero", axis)
        energy += float(np.square(approximation).sum(dtype=float))
    return energy / images.size


def _compute_released_wavelet_energy(images: np.ndarray) -> float:
    approximation, details = pywt.dwt2(images, "db1")
    return float(sum(np.square(band).mean() for band in (approximation, *details)) / 2)


def compute_mse(result: np.ndarray, ground_truth: np.ndarray) -> float:
    """Return the mean squared error, with non-finite values as zero. It works by slice, to limit memory."""
    return float(
        np.mean(
            [
                np.square(_to_finite_float32(a) - _to_finite_float32(b)).mean(dtype=float)
                for a, b in zip(result, ground_truth, strict=True)
            ]
        )
    )


def compute_psnr(result: np.ndarray, ground_truth: np.ndarray, peak: float) -> float:
    """Return the PSNR in dB for the data range `peak`. It is infinite for identical arrays."""
    error = compute_mse(result, ground_truth)
    return 10 * math.log10(peak**2 / error) if error else math.inf


def compute_psnr_gain(result: np.ndarray, baseline: np.ndarray, ground_truth: np.ndarray) -> float:
    """Return the PSNR of `result` minus that of `baseline` in dB, or NaN if either is exact."""
    result_mse = compute_mse(result, ground_truth)
    baseline_mse = compute_mse(baseline, ground_truth)
    return 10 * math.log10(baseline_mse / result_mse) if result_mse and baseline_mse else math.nan


def compute_psnr_gains(
    result: np.ndarray, baseline: np.ndarray, ground_truth: np.ndarray, interior_mask: np.ndarray
) -> dict[str, float]:
    """Return the PSNR gain in dB over all voxels ("gain") and within `interior_mask` ("inner")."""
    interior_voxels = (voxels[interior_mask][None] for voxels in (result, baseline, ground_truth))
    return {
        "gain": compute_psnr_gain(result, baseline, ground_truth),
        "inner": compute_psnr_gain(*interior_voxels) if interior_mask.any() else math.nan,
    }


def _compute_ssim(images: np.ndarray, references: np.ndarray, peak: float) -> float:
    if min(images.shape[1:]) < _SSIM_WINDOW:
        return math.nan
    return float(structural_similarity(images / peak, references / peak, data_range=1, channel_axis=0))


def compute_slice_error(volume: Volume, source: Volume, options: AcquisitionOptions) -> float:
    """Return the RMS difference between the forward model of `volume` and `source`, in percent of the latter's RMS."""
    axis = resolve_axis(source.grid, options.axis)
    slice_model = SliceModel.from_scan(source, axis, options)
    slice_count = source.voxels.shape[axis]
    spacing = min(volume.grid.get_spacing_along(source.grid.directions[axis]), slice_model.spacing / 1.001)
    high_resolution = resample_to_grid(
        volume, source.grid.reslice_axis(axis, compute_slice_count(slice_count, slice_model.spacing, spacing), spacing)
    )
    forward_matrix = slice_model.build_forward_matrix(
        slice_count,
        compute_centered_positions(slice_count, high_resolution.voxels.shape[axis], spacing / slice_model.spacing),
    )
    planes = MetricPlanes.from_volume(source, axis)
    acquired = planes.extract_planes(source).swapaxes(0, 1).astype(float)
    difference = (
        apply_through_plane_matrix(forward_matrix, planes.extract_planes(high_resolution).swapaxes(0, 1)) - acquired
    )
    return float(100 * np.linalg.norm(difference) / (np.linalg.norm(acquired) or 1))
