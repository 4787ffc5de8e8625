"""The last stage of the pipeline: results and label maps on the requested grid, with their provenance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..errors import ThinSliceError
from ..io.nifti_header import ALIGNED_FORM_CODE
from ..methods.method import Method, MethodInput
from ..settings import UpsampleOptions
from ..volumes.provenance import Provenance
from ..volumes.reformat import reformat_volume
from ..volumes.regrid import apply_antialiasing, are_grids_aligned, resample_to_grid
from ..volumes.validation import round_to_integers
from ..volumes.volume import Grid, NiftiTransforms, Volume, VolumeMetadata
from .interleaving import InterleaveArtifact
from .plan import Plan, make_plan, resolve_output_grid

_MAX_OUTPUT_SPACING_FRACTION = 0.7  # of the acquired slice spacing
_LABEL_VOLUME_TOLERANCE = 0.05
_LISTED_LABEL_COUNT = 5


def build_provenance(plan: Plan, method: Method | None = None, adapted: bool = False) -> Provenance:
    """Return the provenance of the output of `method`, or of resampled labels if `method` is None."""
    slice_model = plan.slice_model
    return Provenance(
        "upsampled" if method else "labels",
        method.options.method if method else "",
        method.model.name if method and method.model else "",
        adapted,
        plan.plane,
        slice_model.spacing,
        slice_model.thickness,
        slice_model.thickness_source,
        slice_model.profile,
    )


def choose_output_header(scan: Volume, like: Grid | Volume | None, options: UpsampleOptions) -> VolumeMetadata:
    """Return the NIfTI forms and length unit of the outputs: those of the volume whose grid they take."""
    forms = scan.header.forms
    if isinstance(like, Volume) and (like.header.forms or options.align):
        forms = like.header.forms or NiftiTransforms(ALIGNED_FORM_CODE, ALIGNED_FORM_CODE)
    elif forms and like:  # the scan's qform does not apply to another volume's grid
        forms = replace(forms, to_qform=None)
    return VolumeMetadata(forms=forms, length_unit=(like if isinstance(like, Volume) else scan).header.length_unit)


@dataclass(frozen=True)
class OutputResampler:
    """Maps upsampled slices from the canonical orientation to the requested grid, and reformats them."""

    plan: Plan
    like: Grid | None
    options: UpsampleOptions
    header: VolumeMetadata  # of the outputs

    def check_resolution(self) -> list[str]:
        """Return a notice if the requested grid is too coarse to hold the upsampled slices."""
        plan = self.plan
        if not self.like:
            return []
        acquired_mm = plan.slice_model.spacing
        spacing_mm = float(self.like.spacing.max())
        if spacing_mm < _MAX_OUTPUT_SPACING_FRACTION * acquired_mm:
            return []
        through_plane_mm = self.like.get_spacing_along(plan.source.directions[plan.axis])
        is_undone = through_plane_mm >= _MAX_OUTPUT_SPACING_FRACTION * acquired_mm
        return [
            f"The requested grid has thick slices, {spacing_mm:.3g} mm apart beside the scan's {acquired_mm:.3g} mm,"
            f" which {'undoes the upsampling' if is_undone else 'discards in-plane detail'}."
            " Choose a finer grid for thin slices."
        ]

    def __call__(
        self, upsampled: np.ndarray, provenance: Provenance, lower_bound: float = -np.inf, upper_bound: float = np.inf
    ) -> Volume:
        """Return `upsampled`, which is overwritten, on the output grid. All but labels are clipped to the bounds."""
        target = self.plan.target
        labels = provenance.kind == "labels"
        voxels = self.plan.orientation.restore_layout(upsampled)
        volume = Volume(voxels, target.origin, target.axis_vectors, None, provenance, self.header)
        if self.options.voxel and not labels:
            volume = apply_antialiasing(volume, self.options.voxel)
        if self.like and labels:
            from ..volumes.label_regrid import resample_label_map  # scipy is slow to import

            volume = resample_label_map(volume, self.like)
        elif self.like:
            volume = resample_to_grid(volume, self.like)
        if not labels:
            np.clip(volume.voxels, lower_bound, upper_bound, out=volume.voxels)
        volume = reformat_volume(volume, self.options, labels)
        return volume.with_voxels(np.ascontiguousarray(volume.voxels))


def resample_labels(labels: Volume, options: UpsampleOptions, like: Grid | Volume | None = None) -> Volume:
    """Return a scan's label map `labels` on the grid that `upsample_volume` produces with the same `options`."""
    grid = resolve_output_grid(labels, options, like.grid if isinstance(like, Volume) else like)
    plan = make_plan(labels, options, grid)
    validate_labels(plan, labels)
    resampler = OutputResampler(plan, grid, options, choose_output_header(labels, like, options))
    return upsample_label_map(labels, resampler, InterleaveArtifact())


def check_label_volumes(labels: Sequence[Volume], resampled: Sequence[Volume]) -> list[str]:
    """Return a notice for each of `resampled` in which a label has lost or gained volume relative to `labels`."""
    notices = []
    for pair in zip(labels, resampled, strict=True):
        before, after = map(measure_label_volumes, pair)
        voxel_volume = pair[1].grid.spacing.prod()
        changes = [
            f"label {value:g} from {volume:.4g} to {after.get(value, 0):.4g}"
            for value, volume in before.items()
            if value not in after or abs(after[value] - volume) > max(voxel_volume, _LABEL_VOLUME_TOLERANCE * volume)
        ]
        if changes:
            remainder = f", and {len(changes) - _LISTED_LABEL_COUNT} more" * (len(changes) > _LISTED_LABEL_COUNT)
            notices.append(
                "The output grid is too coarse for the labels, or does not cover them. Their volumes changed, in cubic"
                f" mm: {', '.join(changes[:_LISTED_LABEL_COUNT])}{remainder}."
            )
    return notices


def measure_label_volumes(labels: Volume) -> dict[float, float]:
    """Return the volume of each non-zero label, in cubic mm."""
    values, counts = np.unique(np.rint(labels.voxels[labels.voxels != 0].astype(float)), return_counts=True)
    voxel_volume = float(labels.grid.spacing.prod())
    return {value: count * voxel_volume for value, count in zip(values.tolist(), counts.tolist(), strict=True) if value}


def validate_labels(plan: Plan, labels: Volume) -> None:
    """Raise ThinSliceError unless `labels` holds integers on the scan's grid."""
    if not are_grids_aligned(plan.source, labels.grid):
        raise ThinSliceError("The labels are not on the scan's grid. Give labels that were drawn on this scan.")
    if round_to_integers(labels.voxels) is None:
        raise ThinSliceError("The labels hold fractions, so they are no label map. Upsample them as a scan instead.")


def upsample_label_map(labels: Volume, resampler: OutputResampler, artifact: InterleaveArtifact) -> Volume:
    """Upsample `labels` after applying the same interleave motion correction, `artifact`, as to the scan."""
    from ..methods.labels import upsample_label_array  # scipy is slow to import

    plan = resampler.plan
    if labels.voxels.dtype.kind == "f":  # a rounded scale factor leaves fractions
        labels = labels.with_voxels(np.rint(labels.voxels))
    low_resolution = artifact.align_slices(
        plan.orientation.to_canonical(resample_to_grid(labels, plan.source, labels=True).voxels),
        plan.in_plane_spacing_mm,
        order=0,
    )
    return resampler(
        upsample_label_array(low_resolution, MethodInput(plan.slice_model, plan.positions, plan.in_plane_spacing_mm)),
        build_provenance(plan),
    )
