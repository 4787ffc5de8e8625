"""Scores methods on a real thick-slice scan, by holding out or merging acquired slices and restoring them."""

from dataclasses import dataclass, replace

import numpy as np

from .. import pipeline
from ..methods.interpolation import interpolate_slices
from ..methods.method import get_method_class
from ..pipeline.plan import Plan
from ..progress import ProgressCallback
from ..quality.metrics import compute_psnr_gains
from ..settings import UpsampleOptions
from ..volumes.intensity import compute_interior_mask
from ..volumes.resampling import apply_through_plane_matrix
from ..volumes.slice_model import SliceModel
from ..volumes.validation import replace_nonfinite
from ..volumes.volume import Volume

MAX_HOLDOUT_SPACING_MM = 4.01  # twice this is the largest spacing that the models are trained for
_MIN_SLICES = 8
_THIN_SLICES_PER_SLICE = 4


def can_hold_out_slices(plan: Plan) -> bool:
    """Return whether the scan has enough slices, spaced closely enough, for half of them to be held out."""
    return plan.slice_model.spacing <= MAX_HOLDOUT_SPACING_MM and plan.source.shape[plan.axis] >= _MIN_SLICES


@dataclass(frozen=True)
class SliceHoldout:
    """An input with half as many slices, and the acquired scan. Both are shaped (slice, row, column)."""

    input: Volume  # half as many slices
    ground_truth: Volume  # the slices as acquired
    slice_model: SliceModel  # of the ground truth
    merged: bool

    @classmethod
    def from_skipped_slices(cls, scan: Volume, plan: Plan) -> "SliceHoldout":
        """Hold out every second slice of `scan`."""
        ground_truth = _prepare_ground_truth(scan, plan, odd=True)
        input_volume = Volume(
            ground_truth.voxels[::2],
            ground_truth.origin,
            ground_truth.axis_vectors * [[2], [1], [1]],
            plan.slice_model.thickness,
        )
        return cls(input_volume, ground_truth, plan.slice_model, merged=False)

    @classmethod
    def from_merged_slices(cls, scan: Volume, plan: Plan) -> "SliceHoldout":
        """Average the slices of `scan` in pairs."""
        ground_truth = _prepare_ground_truth(scan, plan, odd=False)
        pairs = (ground_truth.voxels[::2] + ground_truth.voxels[1::2]) / 2
        grid = ground_truth.grid.reslice_axis(0, len(pairs), 2 * plan.slice_model.spacing)
        input_volume = Volume(
            pairs, grid.origin, grid.axis_vectors, plan.slice_model.spacing + plan.slice_model.thickness
        )
        return cls(input_volume, ground_truth, plan.slice_model, merged=True)

    @property
    def scored_slices(self) -> slice:
        """The slices of `ground_truth` that the input lacks."""
        return slice(None) if self.merged else slice(1, None, 2)

    def restore_slices(self, options: UpsampleOptions, progress: ProgressCallback) -> pipeline.UpsampleResult:
        """Return a method's estimate of the acquired slices.

        For held-out slices, the forward model is applied to the thin slices of a learned method.
        """
        factor = 2 if self.merged else 2 * _THIN_SLICES_PER_SLICE
        holdout_options = replace(
            options, axis="k", as_scan=True, spacing=None, factor=factor, thickness=self.input.thickness
        )
        result = pipeline.upsample_volume(self.input, holdout_options, progress)
        if self.merged:
            return result
        slice_count = len(self.ground_truth.voxels)
        voxels = self.ground_truth.voxels.copy()
        if get_method_class(options.method).is_learned:
            forward_matrix = self.slice_model.build_forward_matrix(slice_count, 2 * result.plan.positions)[
                self.scored_slices
            ]
            voxels[self.scored_slices] = apply_through_plane_matrix(forward_matrix, result.volume.voxels)
        else:  # interpolated slices are thick already, so the forward model would blur them twice
            voxels[self.scored_slices] = interpolate_slices(
                options.method, self.input.voxels, np.arange(slice_count // 2) + 0.5
            )
        return replace(result, volume=replace(self.ground_truth, voxels=voxels, provenance=result.volume.provenance))

    def compute_gains(self, restored: list[Volume], baseline: Volume) -> list[dict[str, float]]:
        """Return the PSNR gains in dB of each of `restored` over `baseline`, on the scored slices."""
        ground_truth, baseline_voxels = (volume.voxels[self.scored_slices] for volume in (self.ground_truth, baseline))
        interior_mask = compute_interior_mask(self.ground_truth.voxels)[self.scored_slices]
        return [
            compute_psnr_gains(volume.voxels[self.scored_slices], baseline_voxels, ground_truth, interior_mask)
            for volume in restored
        ]


def _prepare_ground_truth(scan: Volume, plan: Plan, odd: bool) -> Volume:
    """Return `scan` in canonical orientation, without its last slice unless the count's parity matches `odd`."""
    volume = plan.orientation.to_canonical_volume(scan)
    slice_count = len(volume.voxels) - (len(volume.voxels) % 2 != odd)
    return Volume(replace_nonfinite(volume.voxels[:slice_count])[0], volume.origin, volume.axis_vectors)
