"""The in-plane grid on which the residual is predicted. Very fine planes, mostly zero-filled, are downsampled."""

import math
from dataclasses import dataclass

import numpy as np

from ...volumes.intensity import IntensityNormalizer
from ...volumes.resampling import apply_in_plane_matrices, build_bicubic_matrix

_MAX_INTENSITY = 8  # normalized intensity; brighter voxels are outliers
MIN_INFERENCE_SPACING_MM = 0.65
DOWNSAMPLED_SPACING_MM = 0.8


def compute_inference_spacings(in_plane_spacing_mm: tuple[float, ...]) -> list[float]:
    """Return the in-plane spacings in mm at which a scan with `in_plane_spacing_mm` is processed."""
    return [mm if mm >= MIN_INFERENCE_SPACING_MM else DOWNSAMPLED_SPACING_MM for mm in in_plane_spacing_mm]


def compute_mean_inference_spacing(in_plane_spacing_mm: tuple[float, ...]) -> float:
    """Return the mean of `compute_inference_spacings`, in mm."""
    return float(np.mean(compute_inference_spacings(in_plane_spacing_mm)))


def normalize_and_clip(voxels: np.ndarray, normalizer: IntensityNormalizer) -> np.ndarray:
    """Return `voxels` in normalized intensity, with outliers clipped to +-`_MAX_INTENSITY`."""
    normalized = normalizer.normalize(voxels)
    return np.clip(normalized, -_MAX_INTENSITY, _MAX_INTENSITY, out=normalized)


@dataclass(frozen=True)
class InferenceGrid:
    """A scan at the inference spacing. The grid is anchored at the foreground centroid, so cropping has no effect."""

    voxels: np.ndarray  # in normalized intensity
    upsampling_matrices: tuple[np.ndarray, ...] = ()  # back to the scan's rows and columns

    @classmethod
    def from_voxels(
        cls, voxels: np.ndarray, in_plane_spacing_mm: tuple[float, ...], normalizer: IntensityNormalizer
    ) -> "InferenceGrid":
        """Normalize `voxels`, shaped (slice, row, column), and downsample each in-plane axis that is too fine."""
        normalized = normalize_and_clip(voxels, normalizer)
        steps = np.divide(compute_inference_spacings(in_plane_spacing_mm), in_plane_spacing_mm)
        if (steps == 1).all():
            return cls(normalized)
        mass = sum(
            (
                plane * normalizer.compute_foreground_mask(original)
                for plane, original in zip(normalized, voxels, strict=True)
            ),
            1e-9,
        )
        row_matrices, column_matrices = (
            _build_resampling_matrices(np.sum(mass, 1 - axis), step) for axis, step in enumerate(steps)
        )
        return cls(
            apply_in_plane_matrices(row_matrices[0], normalized, column_matrices[0]),
            (row_matrices[1], column_matrices[1]),
        )

    def upsample_planes(self, planes: np.ndarray) -> np.ndarray:
        """Resample `planes` from the inference grid to the scan's rows and columns."""
        return (
            apply_in_plane_matrices(self.upsampling_matrices[0], planes, self.upsampling_matrices[1])
            if self.upsampling_matrices
            else planes
        )


def _build_resampling_matrices(mass: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the matrices that downsample an axis by `step`, anchored at the centroid of `mass`, and upsample it."""
    pixels = np.arange(len(mass))
    start = 0 if step == 1 else -(-np.average(pixels, weights=mass) % step)
    positions = start + step * np.arange(math.ceil((pixels[-1] - start) / step) + 1)
    downsampling = build_bicubic_matrix(len(mass), positions, step)
    upsampling = build_bicubic_matrix(len(positions), (pixels - start) / step)
    return downsampling.astype(np.float32), upsampling.astype(np.float32)
