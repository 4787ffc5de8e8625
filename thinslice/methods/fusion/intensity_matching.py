"""Intensity matching of a stack to its prediction from the first stack. Arrays are (slice, row, column)."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ...volumes.intensity import IDENTITY_NORMALIZER
from ...volumes.resampling import apply_in_plane_matrices

_BRIGHT_THRESHOLD = 0.7  # normalized intensity
_MIN_NOISE_STD = 0.012
_COMMON_BLUR_FRACTION = 0.7  # of the first stack's slice spacing: the blur after which consistent stacks match
# Standard deviations of Gaussian filters.
_WINDOW_MM = 4.0
_LOW_PASS_MM = 8.0
_BIAS_IN_PLANE_MM = 20.0
_BIAS_THROUGH_PLANE_MM = 12.0
# The residual that may remain after the blur: a fraction of its energy, plus a floor in normalized intensity.
_TOLERANCE_FRACTION = 0.1
_TOLERANCE_FLOOR = 0.02
_HALF_CONFIDENCE_SCORE = 3  # the outlier score at which confidence is halved
_MAX_SAMPLES = 50_000


class IntensityMatch(NamedTuple):
    """A stack mapped to the first stack's intensities, with its noise level and per-pixel reliability."""

    voxels: np.ndarray
    noise: float
    weights: np.ndarray  # one over the standard error
    confidence: np.ndarray  # 1, falling to 0 where the stacks disagree and where they no longer overlap


def estimate_noise_std(stack: np.ndarray) -> float:
    """Return the foreground noise standard deviation of `stack`, from its mixed in-plane second differences."""
    differences = np.abs(np.diff(np.diff(stack, 2, 1), 2, 2))[
        IDENTITY_NORMALIZER.compute_foreground_mask(stack[:, 1:-1, 1:-1])
    ]
    return max(float(np.median(differences)) / (6 * 0.6745) if differences.size else 0, _MIN_NOISE_STD)


class MaskedGaussianFilter:
    """An in-plane Gaussian filter, normalized over the pixels in `valid_mask`."""

    def __init__(self, valid_mask: np.ndarray, spacing: np.ndarray) -> None:
        self.valid_mask = valid_mask
        self.spacing = spacing
        self.coverage = cache(lambda sigma_mm: self._blur_planes(valid_mask.astype(np.float32), sigma_mm) + 1e-4)

    def __call__(self, values: np.ndarray, sigma_mm: float) -> np.ndarray:
        """Return `values` smoothed with a standard deviation of `sigma_mm`."""
        return self._blur_planes(values * self.valid_mask, sigma_mm) / self.coverage(sigma_mm)

    def _blur_planes(self, values: np.ndarray, sigma_mm: float) -> np.ndarray:
        return apply_in_plane_matrices(self._build_kernel(1, sigma_mm), values, self._build_kernel(2, sigma_mm))

    def _build_kernel(self, axis: int, sigma_mm: float) -> np.ndarray:
        positions = np.arange(self.valid_mask.shape[axis]) * self.spacing[axis] / sigma_mm
        kernel = np.exp(-np.square(positions[:, None] - positions) / 2)
        return (np.where(kernel > 1e-4, kernel, 0) / kernel.sum(1).max()).astype(np.float32)


def compute_median_local_correlation(
    stack: np.ndarray, predicted: np.ndarray, smooth: MaskedGaussianFilter, blur_mm: float
) -> float:
    """Return the median local correlation of `stack` and `predicted` in bright foreground.

    It is near 0 for another subject or contrast. `blur_mm` is the first stack's slice spacing; finer detail cannot be
    expected to match.
    """
    moving = smooth(stack, 0.35 * blur_mm)
    reference = smooth(predicted, 0.35 * blur_mm)
    bright_mask = smooth.valid_mask & (moving > _BRIGHT_THRESHOLD) & (reference > _BRIGHT_THRESHOLD)
    local = _compute_local_correlation(
        moving, reference, MaskedGaussianFilter(bright_mask, smooth.spacing), 0.8 * blur_mm
    )[bright_mask]
    return float(np.median(local)) if local.size else 0


def match_intensities(
    stack: np.ndarray, predicted: np.ndarray, smooth: MaskedGaussianFilter, blur_mm: float
) -> IntensityMatch:
    """Match the gain, bias field and contrast of `stack` to `predicted`, and down-weight inconsistent regions.

    A blur of the order of `blur_mm` removes the detail that the first stack missed, so a residual that remains after it
    is an inconsistency.
    """
    common_blur_mm = _COMMON_BLUR_FRACTION * blur_mm
    moving = smooth(stack, common_blur_mm)
    reference = smooth(predicted, common_blur_mm)
    foreground = smooth.valid_mask & (
        IDENTITY_NORMALIZER.compute_foreground_mask(reference) | IDENTITY_NORMALIZER.compute_foreground_mask(moving)
    )
    matched = _match_bias_and_contrast(stack, moving, reference, foreground, smooth)
    residual = matched - predicted
    noise = estimate_noise_std(matched)
    disagreement = smooth(np.square(smooth(residual, common_blur_mm)), _WINDOW_MM)
    tolerance = _TOLERANCE_FRACTION * smooth(np.square(residual), _WINDOW_MM) + _TOLERANCE_FLOOR**2
    outlier_score = np.square(disagreement / tolerance)
    edge_weights = np.clip(2 * smooth.coverage(blur_mm / 2) - 1, 0, 1) * smooth.valid_mask  # avoids a seam
    matched -= smooth(residual, _LOW_PASS_MM)  # low frequencies come from the first stack
    weights = foreground * edge_weights / np.sqrt(noise**2 + disagreement * (0.5 + outlier_score))
    return IntensityMatch(
        matched,
        noise,
        weights.astype(np.float32),
        edge_weights / (1 + np.square(outlier_score / _HALF_CONFIDENCE_SCORE)),
    )


def _compute_local_correlation(
    first: np.ndarray, second: np.ndarray, smooth: MaskedGaussianFilter, sigma_mm: float
) -> np.ndarray:
    first, second = (values - smooth(values, sigma_mm) for values in (first, second))
    energies = smooth(first**2, sigma_mm) * smooth(second**2, sigma_mm)
    return smooth(first * second, sigma_mm) / np.sqrt(energies + 1e-12)


def _match_bias_and_contrast(
    stack: np.ndarray, moving: np.ndarray, reference: np.ndarray, foreground: np.ndarray, smooth: MaskedGaussianFilter
) -> np.ndarray:
    """Return `stack` with the bias field of `reference` and its contrast, fitted by a quadratic."""
    sigma_slices = _BIAS_THROUGH_PLANE_MM / smooth.spacing[0]

    def smooth_foreground(values: np.ndarray) -> np.ndarray:
        return (
            ndimage.gaussian_filter1d(smooth(values * foreground, _BIAS_IN_PLANE_MM), sigma_slices, 0, mode="nearest")
            + 1e-3
        )

    bias_field = smooth_foreground(reference) / smooth_foreground(moving)
    stride = max(int(foreground.sum()) // _MAX_SAMPLES, 1)
    source = (moving * bias_field)[foreground][::stride]
    target = reference[foreground][::stride]
    curve = np.polynomial.Polynomial([0, 1])
    for _ in range(3):  # iterative reweighting suppresses regions that moved
        errors = target - curve(source)
        weights = 1 / np.sqrt(1 + np.square(errors / (3 * np.median(np.abs(errors)) + 1e-6)))
        curve = np.polynomial.Polynomial.fit(source, target, 2, w=weights)
    corrected = stack * bias_field
    clipped = np.clip(corrected, *np.quantile(source, [0.001, 0.999]))  # extrapolated with slope 1
    return (curve(clipped) + corrected - clipped).astype(np.float32)
