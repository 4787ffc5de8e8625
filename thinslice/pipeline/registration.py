"""Deterministic rigid registration with SimpleITK."""

import copy
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

from ..volumes.intensity import IDENTITY_NORMALIZER
from ..volumes.regrid import downsample_to_spacing, resample_oblique
from ..volumes.rigid_transform import RigidTransform
from ..volumes.sitk_conversion import convert_to_sitk
from ..volumes.volume import Volume
from .correlation_registration import maximize_correlation

_COARSE_MM = 4.0
_FINE_MM = 1.6  # voxel sizes
_COARSE_SAMPLES = 12_000
_FINE_SAMPLES = 40_000
_SEARCH_SAMPLES = 2_000
_SEARCH_DEGREES = (-30, 30, -60, 60, -90, 90, 180)  # about each world axis
_MIN_TILT_DEGREES = 5
_MIN_MIRROR_INFORMATION_RATIO = 0.5  # of the mutual information, for a mirror image to be optimized fully
_BIAS_SIGMA_MM = 8.0  # sigma of the low-pass that is subtracted, so that the bias field has no effect
_MAX_INTENSITY = 3.0  # normalized intensity
_MIN_MEASURED_FRACTION = 0.9  # of the blur around a voxel, for it to be compared
_OUTLIER_RATIO = 5  # times the median squared residual
_MAX_OUTLIER_FRACTION = 0.05  # of the foreground
_SEED = 1  # 0 would seed from the clock
_FWHM = 2.355  # in standard deviations


class RegistrationResult(NamedTuple):
    """A rigid transform between two volumes, and their mutual information before and after it."""

    transform: RigidTransform
    initial_mutual_information: float
    final_mutual_information: float


class CoarseRegistration:
    """Registration of `moving` to `reference` at low resolution by mutual information, in normalized intensity.

    ITK's fixed image, in which the metric is sampled, is `moving`.
    """

    def __init__(self, moving: Volume, reference: Volume) -> None:
        self._reference = self._downsample(reference)
        self._reference_image = convert_to_sitk(self._reference)
        self._set_moving(self._downsample(moving))

    @staticmethod
    def _downsample(volume: Volume) -> Volume:
        return blur_to_width(downsample_to_spacing(volume, _COARSE_MM), 1.5 * _COARSE_MM)

    def _set_moving(self, moving: Volume) -> None:
        self._moving = moving
        self._images = [convert_to_sitk(moving), self._reference_image]
        self._center = _compute_center_of_mass(moving)
        self._registration, self._search_registration = (
            _create_registration(moving, sample_count, first_step=3, last_step=last_step, margin=2)
            for sample_count, last_step in ((_COARSE_SAMPLES, 0.02), (_SEARCH_SAMPLES, 0.2))
        )
        self._registration.SetMetricAsMattesMutualInformation(24)
        self._search_registration.SetMetricAsMattesMutualInformation(12)

    def compute_information(self, transform: RigidTransform) -> float:
        """Return the mutual information under `transform`, in nats."""
        self._registration.SetInitialTransform(_convert_to_euler(transform, self._center))
        with suppress(RuntimeError):  # the volumes do not overlap
            return max(-self._registration.MetricEvaluate(*self._images), 0)
        return 0

    def register_from_headers(self) -> RegistrationResult:
        """Register from the position in the headers and, if the centers of mass are far apart, from their offset."""
        return self._describe(self._choose_best(self._registration, self._list_header_starts()))

    def search_rotations(self) -> RegistrationResult:
        """Register from the best of many orientations, for headers that are far from the truth."""
        angles = np.radians(_SEARCH_DEGREES)
        rotations = [np.eye(3), *Rotation.from_rotvec([a * axis for a in angles for axis in np.eye(3)]).as_matrix()]
        shift = self._list_header_starts()[-1].translation
        starts = [RigidTransform.from_center(self._center, rotation, shift) for rotation in rotations]
        # A rotation about the world's origin is the usual error in a header, and moves the center as well.
        starts += [start for rotation in rotations if self._is_worth_trying(start := RigidTransform(rotation))]
        return self._register_from_best(starts)

    def register_mirror_image(self, axis: int, transform: RigidTransform) -> RegistrationResult:
        """Register `moving` with its voxels reversed along `axis`. `transform` registers `moving` as it is."""
        mirrored = copy.copy(self)
        mirrored._set_moving(self._moving.with_voxels(np.flip(self._moving.voxels, axis)))
        shift = transform.rotation @ (self._center - mirrored._center)
        starts = [RigidTransform(), RigidTransform(transform.rotation, transform.translation + shift)]
        # The mirror image of a tilted head is tilted the other way.
        reflection = np.eye(3) - 2 * np.outer(*[self._moving.grid.directions[axis]] * 2)
        if transform.rotation_degrees > _MIN_TILT_DEGREES:
            shift = transform.rotation @ self._center + transform.translation - mirrored._center
            starts += [
                RigidTransform.from_center(mirrored._center, rotation, shift)
                for rotation in (np.eye(3), reflection @ transform.rotation @ reflection)
            ]
        best = mirrored._choose_best(mirrored._search_registration, starts)
        if mirrored.compute_information(best) > _MIN_MIRROR_INFORMATION_RATIO * self.compute_information(transform):
            best = mirrored._choose_best(mirrored._registration, [best])
        return mirrored._describe(best)

    def _is_worth_trying(self, start: RigidTransform) -> bool:
        center = start.rotation @ self._center
        is_far = float(np.linalg.norm(center - self._center)) > 3 * _COARSE_MM
        return is_far and self._reference.grid.contains_point(center)

    def _list_header_starts(self) -> list[RigidTransform]:
        offset = _compute_center_of_mass(self._reference) - self._center
        is_far = np.linalg.norm(offset) > 3 * _COARSE_MM
        return [RigidTransform(), *([RigidTransform(translation=offset)] if is_far else [])]

    def _register_from_best(self, starts: list[RigidTransform]) -> RegistrationResult:
        best = self._choose_best(self._search_registration, starts)
        return self._describe(self._choose_best(self._registration, [best]))

    def _choose_best(self, registration: Any, starts: list[RigidTransform]) -> RigidTransform:
        """Optimize `registration` from each of `starts`, and return the transform with the most shared information."""
        transforms = [_optimize_transform(registration, self._images, start, self._center) for start in starts]
        return max(
            transforms,
            key=lambda transform: (
                self.compute_information(transform)
                * _compute_overlap_weight(transform.apply_to_volume(self._moving), self._reference)
            ),
        )

    def _describe(self, transform: RigidTransform) -> RegistrationResult:
        return RegistrationResult(transform, *map(self.compute_information, (RigidTransform(), transform)))


def register_coarse(moving: Volume, reference: Volume) -> RegistrationResult:
    """Register `moving` to `reference` at low resolution, from the positions in their headers."""
    return CoarseRegistration(moving, reference).register_from_headers()


def refine_registration(
    moving: Volume,
    reference: Volume,
    start: RigidTransform,
    blur_mm: float,
    same_contrast: bool,
    is_measured: np.ndarray | None = None,
) -> RigidTransform:
    """Refine the transform `start` to subvoxel accuracy, with both volumes blurred to a resolution of `blur_mm`.

    The metric is correlation if `same_contrast`, and otherwise mutual information. Correlation uses only the voxels of
    `moving` at which `is_measured`, if given, is True.
    """
    fixed, other = (blur_to_width(downsample_to_spacing(volume, _FINE_MM), blur_mm) for volume in (moving, reference))
    if not same_contrast:
        registration = _create_registration(fixed, _FINE_SAMPLES, first_step=0.5, last_step=0.004, margin=1)
        registration.SetMetricAsMattesMutualInformation(32)
        images = [convert_to_sitk(fixed), convert_to_sitk(other)]
        return _optimize_transform(registration, images, start, _compute_center_of_mass(fixed))
    foreground = IDENTITY_NORMALIZER.compute_foreground_mask(fixed.voxels)
    metric_mask = ndimage.binary_dilation(foreground)
    if is_measured is None or is_measured.all():
        fixed, other = (volume.with_voxels(volume.voxels - _estimate_bias_field(volume)) for volume in (fixed, other))
    else:
        coverage = downsample_to_spacing(moving.with_voxels(is_measured.astype(np.float32)), _FINE_MM)
        support = blur_to_width(coverage, blur_mm).voxels > _MIN_MEASURED_FRACTION
        foreground &= support
        metric_mask &= support
        other_support = resample_oblique(
            start.apply_to_volume(fixed.with_voxels(support.view(np.uint8))), other.grid, 0
        )
        fixed, other = _subtract_masked_bias_field(fixed, support), _subtract_masked_bias_field(other, other_support)
    transform = maximize_correlation(fixed, other, metric_mask, start)
    outlier_mask = _find_outlier_mask(transform.apply_to_volume(fixed), other, foreground, blur_mm)
    if outlier_mask.sum() <= _MAX_OUTLIER_FRACTION * foreground.sum():
        return transform
    # Non-rigid regions bias the estimate. Exclude them from the metric mask and register again.
    return maximize_correlation(fixed, other, metric_mask & ~outlier_mask, transform)


def _find_outlier_mask(transformed: Volume, reference: Volume, foreground: np.ndarray, blur_mm: float) -> np.ndarray:
    """Return the part of `foreground` in which the residual of two aligned volumes is far above its median."""
    first = transformed.voxels
    second = resample_oblique(reference, transformed.grid, order=1)
    residual = ndimage.gaussian_filter(np.square(first - second), blur_mm / 2 / transformed.grid.spacing, truncate=2)
    overlap = foreground & (second != 0)
    return overlap & (residual > _OUTLIER_RATIO * np.median(residual[overlap])) if overlap.any() else overlap


def blur_to_width(volume: Volume, width_mm: float) -> Volume:
    """Blur each axis from its spacing to a full width at half maximum of `width_mm`."""
    spacing = volume.grid.spacing
    sigmas = np.sqrt(np.maximum(width_mm**2 - spacing**2, 0)) / _FWHM / spacing
    return volume.with_voxels(ndimage.gaussian_filter(np.clip(volume.voxels, 0, _MAX_INTENSITY), sigmas, truncate=3))


def _estimate_bias_field(volume: Volume) -> np.ndarray:
    return ndimage.gaussian_filter(volume.voxels, _BIAS_SIGMA_MM / volume.grid.spacing, mode="nearest", truncate=2.5)


def _subtract_masked_bias_field(volume: Volume, mask: np.ndarray) -> Volume:
    """Return `volume` less the low-pass of its voxels within `mask`."""
    weights = mask.astype(np.float32)
    total, coverage = (_estimate_bias_field(volume.with_voxels(part)) for part in (volume.voxels * weights, weights))
    return volume.with_voxels(volume.voxels - total / (coverage + 1e-6))


def _compute_center_of_mass(volume: Volume) -> np.ndarray:
    return volume.origin + np.array(ndimage.center_of_mass(volume.voxels + 1e-9)) @ volume.axis_vectors


def _compute_overlap_weight(transformed: Volume, reference: Volume) -> float:
    """Return the square root of the foreground fraction inside `reference`. A small overlap can match by chance."""
    points = (
        transformed.origin
        + np.argwhere(IDENTITY_NORMALIZER.compute_foreground_mask(transformed.voxels)) @ transformed.axis_vectors
    )
    indices = (points - reference.origin) @ np.linalg.inv(reference.axis_vectors)
    inside = ((indices > -0.5) & (indices < np.array(reference.voxels.shape) - 0.5)).all(1)
    return float(np.sqrt(inside.sum() / max(len(inside), 1)))


def _create_registration(fixed: Volume, sample_count: int, first_step: float, last_step: float, margin: int) -> Any:
    """Return a registration that samples the foreground of `fixed`, dilated by `margin` voxels."""
    metric_mask = ndimage.binary_dilation(IDENTITY_NORMALIZER.compute_foreground_mask(fixed.voxels), iterations=margin)
    registration = sitk.ImageRegistrationMethod()
    registration.SetMetricFixedMask(convert_to_sitk(fixed.with_voxels(metric_mask.astype(np.uint8))))
    registration.SetMetricSamplingStrategy(registration.RANDOM)
    registration.SetMetricSamplingPercentage(min(sample_count / max(metric_mask.sum(), 1), 1), _SEED)
    registration.SetInterpolator(sitk.sitkLinear)
    registration.MetricUseFixedImageGradientFilterOff()
    registration.MetricUseMovingImageGradientFilterOff()
    registration.SetOptimizerAsRegularStepGradientDescent(first_step, last_step, 100, 0.8, 1e-12)
    registration.SetNumberOfThreads(1)  # threads would sum in another order each time
    registration.SetNumberOfWorkUnits(1)
    return registration


def _convert_to_euler(transform: RigidTransform, center: np.ndarray) -> Any:
    euler = sitk.Euler3DTransform()
    euler.SetCenter(center.tolist())
    euler.SetMatrix(transform.rotation.ravel().tolist(), 1e-6)
    euler.SetTranslation((transform.rotation @ center + transform.translation - center).tolist())
    return euler


def _optimize_transform(
    registration: Any, images: list[Any], start: RigidTransform, center: np.ndarray
) -> RigidTransform:
    registration.SetInitialTransform(euler := _convert_to_euler(start, center), inPlace=True)
    registration.SetOptimizerScalesFromPhysicalShift()
    try:
        registration.Execute(*images)
    except RuntimeError:  # the volumes no longer overlap
        return start
    return RigidTransform.from_center(center, np.reshape(euler.GetMatrix(), (3, 3)), np.array(euler.GetTranslation()))
