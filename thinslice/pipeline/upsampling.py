"""The upsampling pipeline and its stages: validate, preprocess, upsample, fuse and resample."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..errors import ThinSliceError
from ..methods.method import Method, MethodInput, MethodOutput, create_method
from ..models.cards import Card
from ..models.model_file import Model
from ..models.runtime import Device
from ..progress import ProgressCallback, ignore_progress, report_stage
from ..settings import UpsampleOptions
from ..volumes.rigid_transform import RigidTransform
from ..volumes.volume import Grid, Volume
from .interleaving import InterleaveArtifact
from .masking import read_mask_region
from .output import (
    OutputResampler,
    build_provenance,
    check_label_volumes,
    choose_output_header,
    upsample_label_map,
    validate_labels,
)
from .partitions import ZERO_FILLED_NOTICE, create_fallback_method, has_zero_filled_partitions
from .plan import Plan, make_plan, resolve_output_grid
from .preprocessing import PreprocessedStack, limit_undershoot, preprocess_stack, restore_mask
from .stacks import FusionStack, StackAlignment, prepare_fusion_stacks, require_acquired_scan


@dataclass(frozen=True)
class UpsampleResult:
    """The outputs of a run, with its plan, timing and notices."""

    volume: Volume
    plan: Plan
    device: Device
    seconds: float
    notices: list[str]
    uncertainty: Volume | None = None  # in the scan's units
    labels: Sequence[Volume] = ()
    stack_alignments: Sequence[StackAlignment] = ()  # one for each additional stack
    interleave_artifact: InterleaveArtifact = field(default_factory=InterleaveArtifact)  # that was corrected
    outside_model_range: bool = False  # whether the scan lies outside the model's range
    transform: RigidTransform = field(default_factory=RigidTransform)  # applied to the scan by `align`

    @property
    def label(self) -> str:
        """The method and its model."""
        assert self.volume.provenance
        return self.volume.provenance.label

    def describe(self) -> str:
        """Return the method, duration and device, and the alignment of each fused stack."""
        summary = f"{self.label} took {self.seconds:.1f} s on the {self.device.describe()}."
        return " ".join([summary, *(alignment.describe() for alignment in self.stack_alignments)])


@dataclass(frozen=True)
class _ValidatedInputs:
    """The inputs of a run after validation. With `align`, the volumes already have `transform` applied."""

    scan: Volume
    labels: Sequence[Volume]
    fusion_stacks: list[FusionStack]
    method: Method
    plan: Plan
    resampler: OutputResampler
    transform: RigidTransform
    alignment_notices: list[str]


def upsample_volume(
    scan: Volume,
    options: UpsampleOptions,
    progress: ProgressCallback = ignore_progress,
    like: Grid | Volume | None = None,
    uncertainty: bool = False,
    labels: Sequence[Volume] = (),
    stacks: Sequence[tuple[str, Volume]] = (),
    mask: Volume | None = None,
) -> UpsampleResult:
    """Upsample `scan` along its slice axis, onto the grid of `like` if that is given.

    `labels` are resampled to the same grid, and `stacks`, each with its name, are fused with the scan. `mask` is
    zero at the voxels of `scan` that are no measurement; without it, a learned method detects them.
    """
    start_time = time.perf_counter()
    report_stage("Preparing the scan")
    excluded = read_mask_region(mask, scan.grid) if mask else None
    inputs = _validate_inputs(scan, options, like, uncertainty, labels, stacks)
    plan = inputs.plan
    method = inputs.method

    stack = preprocess_stack(
        inputs.scan,
        plan.orientation,
        as_scan=options.as_scan,
        correct_interleaving=method.is_learned,
        excluded=excluded,
    )
    artifact = stack.interleave_artifact
    intensity_bounds = stack.intensity_bounds
    range_notices = check_model_range(method.model, plan) if method.model else []
    notices = _collect_notices(inputs, stack, range_notices)
    progress(0)

    # Labels come first, while little memory is held.
    upsampled_labels = [upsample_label_map(label_map, inputs.resampler, artifact) for label_map in inputs.labels]
    notices += [*inputs.resampler.check_resolution(), *check_label_volumes(inputs.labels, upsampled_labels)]
    scan_fraction = 1 / (1 + 2 * len(inputs.fusion_stacks))  # of the total time
    output = _upsample_stack(inputs, stack, uncertainty, lambda fraction: progress(scan_fraction * fraction))
    alignments = _fuse_additional_stacks(
        inputs, stack, output, lambda fraction: progress(scan_fraction + (1 - scan_fraction) * fraction)
    )
    restore_mask(output, stack, plan)
    del stack  # frees the input voxels before resampling allocates the result

    volume, uncertainty_volume = _resample_output(inputs, output, intensity_bounds)
    progress(1)
    return UpsampleResult(
        volume=volume,
        plan=plan,
        device=output.device,
        seconds=time.perf_counter() - start_time,
        notices=[*notices, *output.notices],
        uncertainty=uncertainty_volume,
        labels=upsampled_labels,
        stack_alignments=alignments,
        interleave_artifact=artifact,
        outside_model_range=bool(range_notices),
        transform=inputs.transform,
    )


def _validate_inputs(
    scan: Volume,
    options: UpsampleOptions,
    like: Grid | Volume | None,
    uncertainty: bool,
    labels: Sequence[Volume],
    stacks: Sequence[tuple[str, Volume]],
) -> _ValidatedInputs:
    """Load the method, align the inputs and plan the output grid. Raise ThinSliceError for an unusable input."""
    method = create_method(options)
    require_acquired_scan(scan, options.as_scan)
    transform, alignment_notices = _register_to_reference(scan, like, options)
    if options.align:
        scan = transform.apply_to_volume(scan)
        labels = [transform.apply_to_volume(label_map) for label_map in labels]
        stacks = [(name, transform.apply_to_volume(volume)) for name, volume in stacks]
    output_grid = resolve_output_grid(scan, options, like.grid if isinstance(like, Volume) else like)
    plan = make_plan(scan, options, output_grid)
    fusion_stacks = prepare_fusion_stacks(scan, stacks, options)
    resampler = OutputResampler(plan, output_grid, options, choose_output_header(scan, like, options))
    if uncertainty and not method.supports_uncertainty:
        raise ThinSliceError(f"{method.label} gives no uncertainty. Choose a shipped generator or the dictionary.")
    if method.is_learned and has_zero_filled_partitions(plan.orientation.to_canonical(scan.voxels), plan.slice_model):
        method = create_fallback_method(method, uncertainty)
        alignment_notices.append(ZERO_FILLED_NOTICE)
    for label_map in labels:
        validate_labels(plan, label_map)
    return _ValidatedInputs(scan, labels, fusion_stacks, method, plan, resampler, transform, alignment_notices)


def _collect_notices(inputs: _ValidatedInputs, stack: PreprocessedStack, range_notices: list[str]) -> list[str]:
    """Return the notices from reading, aligning and preprocessing the scan and its additional stacks."""
    notices = [*inputs.scan.header.notices, *inputs.alignment_notices, *range_notices]
    if stack.nonfinite_count:
        notices.append(f"{stack.nonfinite_count} voxels were not numbers, and were filled from their neighbours.")
    if stack.interleave_artifact:
        notices.append(stack.interleave_artifact.describe())
    for fusion_stack in inputs.fusion_stacks:
        notices += [f"{fusion_stack.name}: {notice}" for notice in fusion_stack.notices]
    return notices


def _upsample_stack(
    inputs: _ValidatedInputs, stack: PreprocessedStack, uncertainty: bool, progress: ProgressCallback
) -> MethodOutput:
    """Run the method on `stack`. The output is in the canonical orientation."""
    report_stage(f"Estimating slices with {inputs.method.label}")
    plan = inputs.plan
    method_input = MethodInput(
        plan.slice_model, plan.positions, plan.in_plane_spacing_mm, stack.normalizer, progress, uncertainty
    )
    output = inputs.method.upsample(stack.filled_voxels, method_input)
    if inputs.method.is_learned:
        limit_undershoot(output, stack, plan)
    return output


def _fuse_additional_stacks(
    inputs: _ValidatedInputs, stack: PreprocessedStack, output: MethodOutput, progress: ProgressCallback
) -> list[StackAlignment]:
    """Update `output.voxels` in place from the additional stacks, and return the alignment of each."""
    if not inputs.fusion_stacks:
        return []
    from .fusion import fuse_stacks  # SimpleITK and scipy are slow to import

    plan = inputs.plan
    target = plan.orientation.to_canonical_grid(plan.target)
    first_stack = FusionStack.from_preprocessed("the scan", stack, plan)
    upsampled = Volume(output.voxels, target.origin, target.axis_vectors)
    method = create_method(replace(inputs.method.options, adapt=False))  # adaptation applies to the first stack only
    report_stage("Fusing the planes")
    return fuse_stacks(upsampled, first_stack, inputs.fusion_stacks, method, progress)


def _resample_output(
    inputs: _ValidatedInputs, output: MethodOutput, intensity_bounds: tuple[float, float]
) -> tuple[Volume, Volume | None]:
    """Return the output, clipped to `intensity_bounds`, and its uncertainty, both on the requested grid."""
    provenance = replace(
        build_provenance(inputs.plan, inputs.method, output.adapted),
        fused=len(inputs.fusion_stacks),
        aligned=inputs.method.options.align,
    )
    lower_bound, upper_bound = intensity_bounds
    if inputs.resampler.like:  # that grid is zero outside the scan
        lower_bound = min(lower_bound, 0)
        upper_bound = max(upper_bound, 0)
    volume = inputs.resampler(output.voxels, provenance, lower_bound, upper_bound)
    if not np.isfinite(volume.voxels.max()):
        raise ThinSliceError("The result holds values that are not numbers. The model may be damaged; try another.")
    if output.uncertainty is None:
        return volume, None
    return volume, inputs.resampler(output.uncertainty, replace(provenance, kind="uncertainty"), 0)


def _register_to_reference(
    scan: Volume, like: Grid | Volume | None, options: UpsampleOptions
) -> tuple[RigidTransform, list[str]]:
    """Return the transform that aligns `scan` to `like` (the identity without `options.align`), and any notices."""
    if not isinstance(like, Volume):
        if options.align:
            raise ThinSliceError("There is nothing to align the scan with. Give a volume whose grid it is to take.")
        return RigidTransform(), []
    from . import alignment  # SimpleITK and scipy are slow to import

    make_plan(scan, options, None if options.align else like.grid)
    if not options.align:
        return RigidTransform(), alignment.detect_misalignment(scan, like)
    transform, notice = alignment.align_volumes(scan, like)
    return transform, [notice]


def check_model_range(model: Model[Card], plan: Plan) -> list[str]:
    """Return a notice for each parameter of `plan` that lies outside the training range of `model`."""
    parameters = {
        "ratio": ("ratio of old to new spacing", plan.slice_model.spacing / plan.spacing),
        "pixel_mm": ("in-plane spacing in mm", float(np.mean(plan.in_plane_spacing_mm))),
        "spacing_mm": ("slice spacing in mm", plan.slice_model.spacing),
        "thickness_share": ("ratio of thickness to spacing", plan.slice_model.thickness / plan.slice_model.spacing),
    }
    return [
        f"The {parameters[key][0]} is {parameters[key][1]:.3g}, outside the {low:g} to {high:g}"
        f" that the model {model.name} was"
        " made for. Check the result with care."
        for key, (low, high) in model.card.range.items()
        if key in parameters and not low * 0.99 <= parameters[key][1] <= high * 1.01
    ]
