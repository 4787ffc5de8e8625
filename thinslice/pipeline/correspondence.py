"""Tests of whether a registration has matched the anatomy itself, and not only its outline or its mirror image."""

from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.special import entr

from ..methods.fusion.intensity_matching import MaskedGaussianFilter
from ..volumes.intensity import IDENTITY_NORMALIZER
from ..volumes.regrid import downsample_to_spacing, resample_oblique
from ..volumes.rigid_transform import RigidTransform
from ..volumes.volume import Volume
from .registration import CoarseRegistration, blur_to_width, refine_registration

# docs/fusion.md lists the real pairs on which these three limits were set.
MIN_PEAK_RATIO = 2.3
MAX_INVERTED_FRACTION = 0.025
MIN_MIRROR_RESIDUAL_RATIO = 0.85

_SAMPLE_SPACING_MM = 1.6
_MIN_BLUR_MM = 4.0
# Standard deviations of Gaussian filters, as fractions of the blur.
_WINDOW_FRACTION = 1.2
_HIGH_PASS_FRACTION = 0.8
_OUTLINE_MM = 5.0  # the depth below the foreground's surface that any ellipsoid would match
_MIN_SAMPLE_COUNT = 50
_BIN_COUNT = 12
_INVERTED_CORRELATION = -0.5
_VARIANCE_FLOOR = 1e-5  # in normalized intensity
# A mirror image is refined only if its coarse registration comes this close to that of the volume as given.
_MIN_MIRROR_INFORMATION_RATIO = 0.85
_MAX_UNREFINED_RESIDUAL_RATIO = 3.0


class Correspondence:
    """Statistics of the registered `moving` and `reference`, in normalized intensity, at a resolution of `blur_mm`.

    They are computed within the planes of `moving`, so a stack of a few slices suffices.
    """

    def __init__(self, moving: Volume, reference: Volume, blur_mm: float) -> None:
        self._blur_mm = max(blur_mm, _MIN_BLUR_MM)
        moving, reference = (
            blur_to_width(downsample_to_spacing(volume, _SAMPLE_SPACING_MM), self._blur_mm)
            for volume in (moving, reference)
        )
        slice_axis = int(moving.grid.spacing.round(3).argmax())
        self._spacing = np.r_[moving.grid.spacing[slice_axis], np.delete(moving.grid.spacing, slice_axis)]
        resampled = resample_oblique(reference, moving.grid, order=1)
        self._pair = [np.moveaxis(voxels, slice_axis, 0) for voxels in (moving.voxels, resampled)]
        self._foreground = IDENTITY_NORMALIZER.compute_foreground_mask(np.minimum(*self._pair))
        filled = np.stack([ndimage.binary_fill_holes(plane) for plane in self._foreground])
        footprint = (1, *(2 * self._count_pixels(_OUTLINE_MM) + 1))
        self._filled_interior = ndimage.minimum_filter(filled, footprint, mode="nearest")
        self.interior = self._filled_interior & self._foreground

    def _count_pixels(self, length_mm: float) -> np.ndarray:
        return np.maximum(np.rint(length_mm / self._spacing[1:]), 1).astype(int)

    @cached_property
    def _local_statistics(self) -> tuple[np.ndarray, np.ndarray]:
        """The correlation in a window around each voxel of the interior, and the variance of `moving` there."""
        smooth = MaskedGaussianFilter(self.interior, self._spacing)
        window_mm = _WINDOW_FRACTION * self._blur_mm
        first, second = (values - smooth(values, window_mm) for values in self._pair)
        variance, other_variance = (smooth(values**2, window_mm) + _VARIANCE_FLOOR for values in (first, second))
        return smooth(first * second, window_mm) / np.sqrt(variance * other_variance), variance

    def compute_inverted_fraction(self) -> float:
        """Return the fraction of the interior in which one volume is locally bright where the other is dark."""
        correlations = self._local_statistics[0][self.interior]
        return float(np.mean(correlations < _INVERTED_CORRELATION)) if correlations.size else 0

    def compute_residual(self, mask: np.ndarray) -> float:
        """Return the variance within `mask` that a local linear fit of `reference` leaves unexplained."""
        correlation, variance = self._local_statistics
        return float(np.sum((variance * (1 - correlation**2) + _VARIANCE_FLOOR)[mask]))

    def compute_peak_ratio(self) -> float:
        """Return the mutual information of the interior's detail, over its mean after in-plane shifts by the blur.

        It is near 1 for another person or a false optimum, and several times that for one anatomy in any contrast.
        """
        mask = self._filled_interior
        smooth = MaskedGaussianFilter(mask, self._spacing)
        first, second = (values - smooth(values, _HIGH_PASS_FRACTION * self._blur_mm) for values in self._pair)
        shifted_information = []
        for axis, pixel_count in enumerate(self._count_pixels(self._blur_mm), 1):
            for shift in (-pixel_count, pixel_count):
                shared = mask & np.roll(mask, shift, axis)
                if shared.sum() < _MIN_SAMPLE_COUNT:
                    return 0
                shifted_information.append(_compute_information(first[shared], np.roll(second, shift, axis)[shared]))
        return _compute_information(first[mask], second[mask]) / max(float(np.mean(shifted_information)), 1e-6)


def _compute_information(first: np.ndarray, second: np.ndarray) -> float:
    """Return the mutual information of two samples, in nats. Outliers share the first and last bins."""
    clipped = [np.clip(values, *np.quantile(values, [0.005, 0.995])).astype(float) for values in (first, second)]
    joint = np.histogram2d(clipped[0], clipped[1], _BIN_COUNT)[0] / first.size
    return float(entr(joint.sum(0)).sum() + entr(joint.sum(1)).sum() - entr(joint).sum())


def compute_mirror_residual_ratio(
    moving: Volume, reference: Volume, transform: RigidTransform, blur_mm: float, same_contrast: bool
) -> float:
    """Return the residual of the best registered mirror image of `moving`, over that of `moving` under `transform`.

    It is below 1 if the mirror image fits `reference` better, and infinite if none comes close.
    """
    registration = CoarseRegistration(moving, reference)
    min_information = _MIN_MIRROR_INFORMATION_RATIO * registration.compute_information(transform)
    moving, reference = (downsample_to_spacing(volume, _SAMPLE_SPACING_MM) for volume in (moving, reference))
    as_given = Correspondence(transform.apply_to_volume(moving), reference, blur_mm)

    def compute_ratio(mirrored: Volume, axis: int, mirror_transform: RigidTransform) -> float:
        # Reversing the grid too restores the order of `moving`, so that both are sampled at the same voxels.
        reordered = _reverse_axis(mirror_transform.apply_to_volume(mirrored), axis)
        as_mirrored = Correspondence(reordered, reference, blur_mm)
        shared = as_given.interior & as_mirrored.interior
        if shared.sum() < max(_MIN_SAMPLE_COUNT, as_given.interior.sum() / 2):
            return np.inf
        return as_mirrored.compute_residual(shared) / as_given.compute_residual(shared)

    ratios = [np.inf]
    for axis in range(3):
        mirrored = moving.with_voxels(np.flip(moving.voxels, axis))
        coarse = registration.register_mirror_image(axis, transform)
        if (
            coarse.final_mutual_information >= min_information
            and compute_ratio(mirrored, axis, coarse.transform) < _MAX_UNREFINED_RESIDUAL_RATIO
        ):
            refined = refine_registration(mirrored, reference, coarse.transform, blur_mm, same_contrast)
            ratios.append(compute_ratio(mirrored, axis, refined))
    return min(ratios)


def _reverse_axis(volume: Volume, axis: int) -> Volume:
    """Return the same image in world space, stored in reverse order along `axis`."""
    axis_vectors = volume.axis_vectors.copy()
    origin = volume.origin + (volume.voxels.shape[axis] - 1) * axis_vectors[axis]
    axis_vectors[axis] *= -1
    return Volume(np.flip(volume.voxels, axis), origin, axis_vectors)
