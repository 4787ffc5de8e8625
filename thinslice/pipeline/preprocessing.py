"""The preprocessing that a stack goes through before any method sees it, and its reversal on the method's output."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..methods.method import MethodOutput
from ..volumes.intensity import IDENTITY_NORMALIZER, IntensityNormalizer
from ..volumes.orientation import Orientation
from ..volumes.validation import replace_nonfinite, require_not_labels
from ..volumes.volume import Volume
from .clipping import compress_undershoot
from .interleave_estimation import estimate_interleave_artifact
from .interleaving import InterleaveArtifact
from .masking import ScanMask, build_mask, detect_mask
from .plan import Plan


@dataclass(frozen=True)
class PreprocessedStack:
    """A stack's voxels, ready for a method, and what preprocessing found in them."""

    filled_voxels: np.ndarray  # finite float32, shaped (slice, row, column) in the canonical orientation
    nonfinite_count: int  # the NaN and infinite voxels that were replaced
    measured_bounds: tuple[float, float]  # the range to which a method's output is clipped
    normalizer: IntensityNormalizer = IDENTITY_NORMALIZER
    interleave_artifact: InterleaveArtifact = field(default_factory=InterleaveArtifact)
    mask: ScanMask | None = None  # the region that is filled in `filled_voxels`

    @property
    def voxels(self) -> np.ndarray:
        """The corrected voxels with the mask restored."""
        if not self.mask:
            return self.filled_voxels
        return np.where(self.mask.excluded, np.float32(self.mask.value), self.filled_voxels)

    @property
    def intensity_bounds(self) -> tuple[float, float]:
        """The range of the result: `measured_bounds`, extended to the mask value."""
        bounds = (*self.measured_bounds, *([self.mask.value] if self.mask else []))
        return min(bounds), max(bounds)


def preprocess_stack(
    volume: Volume,
    orientation: Orientation,
    *,
    as_scan: bool,
    correct_interleaving: bool,
    excluded: np.ndarray | None = None,
) -> PreprocessedStack:
    """Reorient `volume` by `orientation`, replace its non-finite voxels, and reject a label map unless `as_scan`.

    `excluded`, shaped like `volume`, marks the voxels outside a known mask, which are filled. With
    `correct_interleaving`, also detect a mask if none is known, estimate the intensity normalization, bound the output
    by the background, and remove the differences between passes. Without it, the normalizer is the identity.
    """
    voxels, nonfinite_count = replace_nonfinite(orientation.to_canonical(volume.voxels))
    if not as_scan:
        require_not_labels(voxels)
    if excluded is None:
        mask = detect_mask(voxels) if correct_interleaving else None
    elif mask := build_mask(voxels, orientation.to_canonical(excluded)):
        voxels = np.where(mask.excluded, np.float32(mask.value), voxels)
    if not (correct_interleaving or mask):
        return PreprocessedStack(voxels, nonfinite_count, (0 if voxels.min() >= 0 else -np.inf, np.inf))

    spacing_mm = tuple(float(volume.grid.spacing[axis]) for axis in orientation.order)
    if mask:
        normalizer = replace(IntensityNormalizer.from_masked_voxels(voxels, mask.value), mask_value=np.nan)
        voxels = mask.fill_voxels(voxels, spacing_mm, normalizer)
    else:
        normalizer = IntensityNormalizer.from_voxels(voxels)
    stack = PreprocessedStack(voxels, nonfinite_count, _compute_bounds(voxels, normalizer), normalizer, mask=mask)
    if not correct_interleaving or volume.header.is_3d:  # partitions are acquired together
        return stack
    artifact = estimate_interleave_artifact(voxels, spacing_mm[1:], normalizer, volume.header.pass_count)
    return _remove_artifact(stack, artifact, spacing_mm[1:]) if artifact else stack


def limit_undershoot(output: MethodOutput, stack: PreprocessedStack, plan: Plan) -> None:
    """Compress in place the undershoot of `output`, a learned method's result for `stack`."""
    compress_undershoot(output.voxels, stack.filled_voxels, plan.positions, stack.measured_bounds, stack.normalizer)


def restore_mask(output: MethodOutput, stack: PreprocessedStack, plan: Plan) -> None:
    """Write the mask of `stack`, if it has one, into its upsampled `output`."""
    if stack.mask:
        excluded = stack.mask.upsample_region(plan.positions, plan.in_plane_spacing_mm)
        np.clip(output.voxels, *stack.measured_bounds, out=output.voxels)
        np.copyto(output.voxels, stack.mask.value, where=excluded)
        if output.uncertainty is not None:
            np.copyto(output.uncertainty, 0, where=excluded)


def _compute_bounds(voxels: np.ndarray, normalizer: IntensityNormalizer) -> tuple[float, float]:
    """Return the output range. A background is the extreme intensity, whatever the offset or polarity."""
    minimum = float(voxels.min())
    if normalizer.has_background:
        if normalizer.scale > 0:
            return minimum, np.inf
        return 0 if minimum >= 0 else -np.inf, float(voxels.max())
    return 0 if minimum >= 0 else -np.inf, np.inf


def _remove_artifact(
    stack: PreprocessedStack, artifact: InterleaveArtifact, in_plane_spacing_mm: tuple[float, ...]
) -> PreprocessedStack:
    """Return `stack` corrected for `artifact`. The mask and a constant background move with their slices."""
    voxels = artifact.correct_voxels(stack.filled_voxels, in_plane_spacing_mm, stack.normalizer.background)
    if not np.isnan(constant := stack.normalizer.mask_value):
        voxels[artifact.align_slices(stack.filled_voxels == constant, in_plane_spacing_mm, order=0)] = constant
    mask = stack.mask and replace(
        stack.mask, excluded=artifact.align_slices(stack.mask.excluded, in_plane_spacing_mm, order=0)
    )
    return replace(stack, filled_voxels=voxels, interleave_artifact=artifact, mask=mask)
