"""Multi-stack fusion: refining the upsampled first stack with additional stacks of the same session."""

from collections.abc import Sequence

import numpy as np

from ..errors import FusionError
from ..methods.fusion.forward_model import FourierGrid, SliceAlignedOperator, StackForwardOperator
from ..methods.fusion.intensity_matching import (
    IntensityMatch,
    MaskedGaussianFilter,
    compute_median_local_correlation,
    estimate_noise_std,
    match_intensities,
)
from ..methods.fusion.reconstruction import StackObservation, solve_update
from ..methods.inference.inference_grid import DOWNSAMPLED_SPACING_MM, MIN_INFERENCE_SPACING_MM, normalize_and_clip
from ..methods.method import Method, MethodInput
from ..progress import ProgressCallback, make_subprogress
from ..volumes.intensity import IDENTITY_NORMALIZER, IntensityNormalizer, compute_foreground_bbox
from ..volumes.regrid import downsample_to_spacing, resample_oblique, resize_volume
from ..volumes.resampling import compute_centered_positions
from ..volumes.rigid_transform import RigidTransform
from ..volumes.separable_resampling import resample_separably
from ..volumes.slice_model import SliceModel, compute_slice_count
from ..volumes.volume import Grid, Volume
from .correspondence import (
    MAX_INVERTED_FRACTION,
    MIN_MIRROR_RESIDUAL_RATIO,
    MIN_PEAK_RATIO,
    Correspondence,
    compute_mirror_residual_ratio,
)
from .registration import refine_registration, register_coarse
from .stacks import FusionStack, StackAlignment

_MIN_LOCAL_CORRELATION = 0.3
_CONCLUSIVE_LOCAL_CORRELATION = 0.6  # below it, the peak ratio must confirm the anatomy
_MIN_OVERLAP_FRACTION = 0.05  # of a stack's foreground
_MARGIN_MM = 6.0  # of background kept around the foreground


def fuse_stacks(
    upsampled: Volume, first: FusionStack, others: Sequence[FusionStack], method: Method, progress: ProgressCallback
) -> list[StackAlignment]:
    """Update `upsampled`, the output of `method` for `first`, in place, and return the alignment of each of `others`.

    The first stack's residual is taken as zero, so regions that only it covers do not change. The mask of `first` must
    still be filled in `upsampled`. Masked voxels have no weight, so no mask's edge is fitted as anatomy.
    """
    normalizer = first.normalizer
    cropped = upsampled.crop_to_bbox(compute_foreground_bbox(upsampled, normalizer, _MARGIN_MM))
    fusion = _Fusion(_prepare_volume(cropped, normalizer), first, method)
    first_volume = _prepare_volume(first.volume, normalizer)
    operator = SliceAlignedOperator(fusion.fourier_grid, first_volume.grid, first.slice_model)
    operator.valid_mask &= _find_measured_pixels(first, first_volume.grid)
    noise = estimate_noise_std(first_volume.voxels)
    weights = (operator.valid_mask & (first_volume.voxels != 0)) / np.float32(noise)
    prepared = [
        fusion.prepare_observation(stack, make_subprogress(progress, n, len(others) + 1))
        for n, stack in enumerate(others)
    ]
    observations = [
        StackObservation(operator, np.zeros_like(first_volume.voxels), weights, noise),
        *(observation for observation, _ in prepared),
    ]
    update = fusion.compute_update(observations, make_subprogress(progress, len(others), len(others) + 1))
    enlarged = resize_volume(
        update.with_voxels(update.voxels * np.float32(normalizer.scale)), cropped.voxels.shape
    ).voxels
    np.add(cropped.voxels, enlarged, out=cropped.voxels, where=cropped.voxels != normalizer.mask_value)
    return [alignment for _, alignment in prepared]


def _prepare_volume(volume: Volume, normalizer: IntensityNormalizer) -> Volume:
    """Return `volume` in normalized intensity, downsampled to the inference spacing if it is finer."""
    return downsample_to_spacing(
        volume.with_voxels(normalize_and_clip(volume.voxels, normalizer)),
        DOWNSAMPLED_SPACING_MM,
        threshold_mm=MIN_INFERENCE_SPACING_MM,
    )


def _find_measured_pixels(stack: FusionStack, grid: Grid) -> np.ndarray:
    """Return the pixels of `grid` that the mask of `stack` does not exclude."""
    if stack.excluded is None:
        return np.ones(grid.shape, bool)
    return resample_oblique(stack.volume.with_voxels(stack.excluded.view(np.uint8)), grid, order=0) == 0


def _require_same_image(
    name: str, volume: Volume, estimate: Volume, transform: RigidTransform, blur_mm: float, correlation: float
) -> None:
    """Raise FusionError unless the stack `volume`, under `transform`, has the anatomy and contrast of `estimate`.

    `correlation` is their median local correlation.
    """

    def build_error(cause: str) -> FusionError:
        return FusionError(f"{name} does not agree with the scan: {cause}", name)

    if correlation < _MIN_LOCAL_CORRELATION:
        raise build_error(
            f"their agreement is {correlation:.2f}, where {_MIN_LOCAL_CORRELATION:g} is needed."
            " It shows another person or another contrast, is mirrored, or cannot be aligned. Leave it out."
        )
    mirror_ratio = compute_mirror_residual_ratio(volume, estimate, transform, blur_mm, same_contrast=True)
    if mirror_ratio < MIN_MIRROR_RESIDUAL_RATIO:
        raise build_error(
            f"its mirror image fits better, with {mirror_ratio:.2f} of the residual."
            " One of the two has left and right swapped. Convert both again from their source, or leave it out."
        )
    correspondence = Correspondence(transform.apply_to_volume(volume), estimate, blur_mm)
    if correlation < _CONCLUSIVE_LOCAL_CORRELATION and (ratio := correspondence.compute_peak_ratio()) < MIN_PEAK_RATIO:
        raise build_error(
            f"the peak ratio of their detail is {ratio:.1f}, where {MIN_PEAK_RATIO:g} is needed."
            " It shows another person, or cannot be aligned. Leave it out."
        )
    if (inverted_fraction := correspondence.compute_inverted_fraction()) > MAX_INVERTED_FRACTION:
        raise build_error(
            f"bright and dark are inverted in {inverted_fraction:.1%} of the anatomy, where"
            f" {MAX_INVERTED_FRACTION:.1%} is allowed. It shows another contrast. Leave it out."
        )


class _Fusion:
    """The first stack's estimate, against which the other stacks are registered and weighted."""

    def __init__(self, estimate: Volume, first: FusionStack, method: Method) -> None:
        self._estimate = estimate
        self._first = first
        self._method = method
        self.fourier_grid = FourierGrid(estimate.grid)

    def prepare_observation(
        self, stack: FusionStack, progress: ProgressCallback
    ) -> tuple[StackObservation, StackAlignment]:
        """Register and intensity-match `stack`. Raise FusionError unless it shows the same image as the scan."""
        progress(0)
        volume = _prepare_volume(stack.volume, stack.normalizer)
        estimate = self._estimate
        fourier_grid = self.fourier_grid
        blur_mm = max(self._first.slice_model.spacing, stack.slice_model.spacing)
        start = register_coarse(volume, estimate).transform
        is_measured = _find_measured_pixels(stack, volume.grid)
        is_shared = is_measured & _find_measured_pixels(self._first, start.apply_to_volume(volume).grid)
        transform = refine_registration(volume, estimate, start, blur_mm, same_contrast=True, is_measured=is_shared)
        progress(0.2)
        grid = transform.apply_to_volume(volume).grid
        operator = StackForwardOperator(fourier_grid, grid, stack.slice_model)
        operator.valid_mask &= is_measured & _find_measured_pixels(self._first, grid)
        foreground = IDENTITY_NORMALIZER.compute_foreground_mask(volume.voxels) & is_measured
        if (foreground & operator.valid_mask).sum() <= _MIN_OVERLAP_FRACTION * foreground.sum():
            message = f"{stack.name} shares too little anatomy with the scan to be aligned. Leave it out."
            raise FusionError(message, stack.name)
        predicted = operator.simulate_stack(
            fourier_grid.compute_fft(fourier_grid.pad_voxels(estimate.voxels)), operator.valid_mask
        )
        match_arguments = (
            volume.voxels,
            predicted,
            MaskedGaussianFilter(operator.valid_mask, grid.spacing),
            self._first.slice_model.spacing,
        )
        correlation = compute_median_local_correlation(*match_arguments)
        _require_same_image(stack.name, volume, estimate, transform, blur_mm, correlation)
        matched = match_intensities(*match_arguments)
        difference = self._compute_difference_spectrum(
            matched, grid, stack.slice_model, lambda fraction: progress(0.3 + 0.6 * fraction)
        )
        observation = StackObservation(operator, matched.voxels - predicted, matched.weights, matched.noise, difference)
        return observation, StackAlignment(
            stack.name,
            transform.compute_translation_mm(volume.grid),
            transform.rotation_degrees,
            correlation,
            transform,
            Volume(matched.confidence, grid.origin, grid.axis_vectors),
        )

    def _compute_difference_spectrum(
        self, matched: IntensityMatch, grid: Grid, slice_model: SliceModel, progress: ProgressCallback
    ) -> np.ndarray:
        """Return the spectrum of the stack's own estimate minus the first stack's, weighted by confidence."""
        count = grid.shape[0]
        spacing = min(self.fourier_grid.grid.get_spacing_along(grid.directions[0]), slice_model.spacing)
        upsampled_grid = grid.reslice_axis(0, compute_slice_count(count, slice_model.spacing, spacing), spacing)
        positions = compute_centered_positions(count, upsampled_grid.shape[0], spacing / slice_model.spacing)
        method_input = MethodInput(slice_model, positions, tuple(grid.spacing[1:].tolist()), progress=progress)
        upsampled = Volume(
            self._method.upsample(matched.voxels, method_input).voxels,
            upsampled_grid.origin,
            upsampled_grid.axis_vectors,
        )
        difference = resample_separably(upsampled, self.fourier_grid.grid) - self._estimate.voxels
        difference *= resample_oblique(
            Volume(matched.confidence, grid.origin, grid.axis_vectors), self.fourier_grid.grid, order=1
        )
        return self.fourier_grid.compute_fft(self.fourier_grid.pad_voxels(difference))

    def compute_update(self, observations: Sequence[StackObservation], progress: ProgressCallback) -> Volume:
        """Return the update to add to the estimate."""
        padded = solve_update(
            self.fourier_grid, self.fourier_grid.pad_voxels(self._estimate.voxels), observations, progress
        )
        return self._estimate.with_voxels(padded[tuple(map(slice, self.fourier_grid.grid.shape))])
