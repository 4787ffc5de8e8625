"""Scores methods on a scan without a ground truth: on held-out slices, or else on its in-plane detail."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .. import pipeline
from ..errors import ThinSliceError
from ..pipeline.plan import Plan, make_plan
from ..progress import ProgressCallback, ignore_progress, make_subprogress
from ..quality.metrics import compute_metrics, compute_psnr_gain
from ..settings import UpsampleOptions
from ..volumes.intensity import IntensityNormalizer
from ..volumes.orientation import Orientation, get_orthogonal_plane
from ..volumes.validation import replace_nonfinite, require_not_labels
from ..volumes.volume import Volume
from .comparison import Comparison, deduplicate_names
from .protocols import choose_baseline_options, simulate_acquisition
from .slice_holdout import SliceHoldout, can_hold_out_slices

_SAMPLED_SLICE_COUNT = 8
_COPY_COUNT = 16  # per slice, so that the receptive field around the middle copy contains no other slice
_MIN_COPY_SPACING_MM = 0.8  # methods would blend planes that are closer
_MIN_SIMULATED_SLICES = 8
_MIN_SPACING_RATIO = 1.4


def run_self_check(
    scan: Volume,
    methods: Sequence[UpsampleOptions],
    progress: ProgressCallback = ignore_progress,
    in_plane: bool = False,
) -> Comparison:
    """Rank `methods` by how well they restore acquired voxels of `scan`.

    Every second slice is held out if the spacing allows. Otherwise, or with `in_plane`, the forward model is applied
    to an in-plane axis.
    """
    plan = make_plan(scan, methods[0])
    if not methods[0].as_scan:
        require_not_labels(plan.orientation.to_canonical(scan.voxels))
    if any(method.adapt for method in methods):
        raise ThinSliceError(
            "The check cannot adapt, because that would train on the ground truth. Run it without adapting."
        )
    check_methods = _check_held_out_slices if can_hold_out_slices(plan) and not in_plane else _check_in_plane
    return replace(check_methods(scan, plan, methods, progress), acquired_plan=plan)


def _check_held_out_slices(
    scan: Volume, plan: Plan, methods: Sequence[UpsampleOptions], progress: ProgressCallback
) -> Comparison:
    holdout = SliceHoldout.from_skipped_slices(scan, plan)
    runs = [choose_baseline_options(methods[0]), *methods]
    baseline, *results = (
        holdout.restore_slices(run, make_subprogress(progress, index, len(runs))) for index, run in enumerate(runs)
    )
    restored = [result.volume for result in results]
    held_out = [
        volume.with_voxels(volume.voxels[holdout.scored_slices]) for volume in (holdout.ground_truth, *restored)
    ]
    metric_rows = zip(
        holdout.compute_gains(restored, baseline.volume),
        compute_metrics(held_out[1:], held_out[0], view_axis=0),
        strict=True,
    )
    rows = [gains | {"psnr": row["psnr"], "ssim": row["ssim"]} for gains, row in metric_rows]
    procedure = f"every second of its {plan.plane} slices was withheld, and restored"
    return _build_ranked_comparison(
        holdout.input, holdout.ground_truth, baseline, results, rows, get_orthogonal_plane(plan.plane), procedure
    )


def _check_in_plane(
    scan: Volume, plan: Plan, methods: Sequence[UpsampleOptions], progress: ProgressCallback
) -> Comparison:
    degraded_axis = _choose_degraded_axis(plan)
    axis_options = replace(methods[0], axis="kji"[degraded_axis])
    ground_truth, degraded, scan_options = simulate_acquisition(
        _select_slices(scan, plan), plan.slice_model, axis_options, noise=0
    )
    scan_options = replace(scan_options, profile=plan.slice_model.profile)
    acquisition = {name: getattr(scan_options, name) for name in ("axis", "spacing", "factor", "thickness", "profile")}
    runs = [choose_baseline_options(scan_options), *(replace(method, **acquisition) for method in methods)]
    baseline, *results = (
        _restore_in_plane(
            degraded, ground_truth, (degraded_axis, plan.axis), run, make_subprogress(progress, index, len(runs))
        )
        for index, run in enumerate(runs)
    )
    restored = [result.volume for result in results]
    rows = [
        {
            "gain": compute_psnr_gain(volume.voxels, baseline.volume.voxels, ground_truth.voxels),
            "psnr": row["psnr"],
            "ssim": row["ssim"],
        }
        for volume, row in zip(restored, compute_metrics(restored, ground_truth, view_axis=plan.axis), strict=True)
    ]
    procedure = (
        f"{ground_truth.voxels.shape[plan.axis]} of its {plan.plane} slices were thickened in-plane to"
        f" {plan.slice_model.thickness:.3g} mm every {plan.slice_model.spacing:.3g} mm, and restored"
    )
    caution = " The order is a better guide than the values."
    comparison = _build_ranked_comparison(
        degraded, ground_truth, baseline, results, rows, plan.plane, procedure, caution
    )
    return replace(comparison, plan=make_plan(degraded, scan_options))


def _build_ranked_comparison(
    input_volume: Volume,
    ground_truth: Volume,
    baseline: pipeline.UpsampleResult,
    results: list[pipeline.UpsampleResult],
    metric_rows: list[dict[str, float]],
    plane: str,
    procedure: str,
    caution: str = "",
) -> Comparison:
    """Return a comparison whose description names the `procedure` and the method with the highest gain."""
    gains = [row["gain"] for row in metric_rows]
    if not np.isfinite(gains).all():
        raise ThinSliceError("The scan's slices are blank or flat, so there is nothing to check the methods on.")
    volumes = dict(
        zip(deduplicate_names(result.label for result in results), (result.volume for result in results), strict=True)
    )
    rows = [{"method": name, **row} for name, row in zip(volumes, metric_rows, strict=True)]
    description = (
        f"Check on this scan: {procedure}. Nearest to what was acquired: {rows[int(np.argmax(gains))]['method']},"
        f" at {max(gains):+.2f} dB over {baseline.label}.{caution}"
    )
    return Comparison(input_volume, ground_truth, baseline.plan, results, volumes, rows, plane, description)


def _choose_degraded_axis(plan: Plan) -> int:
    """Return the finer in-plane axis. Near a tie, the one that is not left-right, as in most through-plane views."""
    degraded_axis = plan.orientation.order[2 if plan.in_plane_spacing_mm[1] < 0.9 * plan.in_plane_spacing_mm[0] else 1]
    pixel_mm = plan.source.spacing[degraded_axis]
    if plan.slice_model.spacing < _MIN_SPACING_RATIO * pixel_mm:
        raise ThinSliceError(
            f"The check needs slices at least {_MIN_SPACING_RATIO:g} times as far apart as the pixels"
            f" ({pixel_mm:.3g} mm), got a spacing of {plan.slice_model.spacing:.3g} mm."
            " For a fine volume, use evaluate."
        )
    if plan.source.shape[degraded_axis] * pixel_mm < _MIN_SIMULATED_SLICES * plan.slice_model.spacing:
        raise ThinSliceError(
            f"The check needs a field of view of {_MIN_SIMULATED_SLICES} slice spacings,"
            f" got {plan.source.shape[degraded_axis] * pixel_mm:.3g} mm at a spacing of"
            f" {plan.slice_model.spacing:.3g} mm. Use a wider scan."
        )
    return degraded_axis


def _select_slices(scan: Volume, plan: Plan) -> Volume:
    """Return evenly spaced slices from the part of the stack with the most foreground."""
    voxels, _ = replace_nonfinite(plan.orientation.to_canonical(scan.voxels))
    foreground_counts = IntensityNormalizer.from_voxels(voxels).compute_foreground_mask(voxels[:, ::4, ::4]).sum((1, 2))
    first, last = np.flatnonzero(foreground_counts >= 0.5 * foreground_counts.max())[[0, -1]]
    stride = max((last - first + 1) // _SAMPLED_SLICE_COUNT, 1)
    start = first + max(last - first - (_SAMPLED_SLICE_COUNT - 1) * stride, 0) // 2
    indices = np.arange(start, last + 1, stride)[:_SAMPLED_SLICE_COUNT]
    origin_index = len(voxels) - 1 - indices[-1] if plan.axis in plan.orientation.flipped_axes else indices[0]
    axis_vectors = scan.axis_vectors.copy()
    axis_vectors[plan.axis] *= stride
    return Volume(
        plan.orientation.from_canonical(voxels[indices]),
        scan.origin + origin_index * scan.axis_vectors[plan.axis],
        axis_vectors,
    )


def _restore_in_plane(
    degraded: Volume, ground_truth: Volume, axes: tuple[int, int], options: UpsampleOptions, progress: ProgressCallback
) -> pipeline.UpsampleResult:
    """Upsample `degraded` along `axes[0]` to the grid of `ground_truth`. `axes[1]` is the acquired slice axis.

    Neighbouring slices are too far apart to be context, so each is replicated into a slab.
    """
    orientation = Orientation((*axes, 3 - sum(axes)), Orientation.from_grid(ground_truth.grid, axes[0]).flipped_axes)
    spacing, _, pixel_mm = degraded.grid.spacing[list(orientation.order)]
    axis_vectors = np.diag([pixel_mm, max(pixel_mm, _MIN_COPY_SPACING_MM), spacing])[::-1]
    slabs = Volume(orientation.to_canonical(degraded.voxels).repeat(_COPY_COUNT, 1), np.zeros(3), axis_vectors)
    result = pipeline.upsample_volume(slabs, replace(options, axis="k"), progress)
    middle_copies = orientation.from_canonical(result.volume.voxels[:, _COPY_COUNT // 2 :: _COPY_COUNT])
    return replace(
        result,
        volume=replace(ground_truth, voxels=np.ascontiguousarray(middle_copies), provenance=result.volume.provenance),
    )
