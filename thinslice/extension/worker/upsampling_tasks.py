"""The tasks that run methods on one scan. Each imports its dependencies in `run`, as Slicer may lack them."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ... import pipeline, settings
from ...methods.method import build_method_options, create_method, get_method_class, resolve_methods
from ...pipeline.stacks import build_alignment_columns
from ...pipeline.upsampling import check_model_range
from ...progress import ProgressCallback, ignore_progress, report_stage
from ...volumes.intensity import IntensityNormalizer
from ...volumes.reformat import reformat_volume
from ...volumes.volume import Grid, Volume
from ..assessment import Assessment
from .responses import ComparisonResponse, MethodResponse, UncertaintyResponse, UpsampleResponse

_METHOD_TIME_FRACTION = 0.95  # the remainder is for the baseline and the metrics
_INTERPOLATION_COST = 0.03
_UNCERTAINTY_DISPLAY_PERCENTILES = (97, 99.9)  # of the foreground
_MIN_DISPLAYED_UNCERTAINTY = 1e-3  # in normalized intensity, so that rounding errors are never coloured


def _assess_run(
    options: settings.UpsampleOptions, plan: pipeline.Plan, row: Mapping[str, Any], is_fused: bool
) -> Assessment:
    method = create_method(options)
    is_in_range = not check_model_range(method.model, plan) if method.model else None
    slice_error, gain_db = (float(row[key]) if key in row else None for key in ("slice_error", "gain"))
    return Assessment(method.label, is_in_range, slice_error, gain_db, is_fused)


def build_uncertainty_response(uncertainty: Volume, result: Volume, scan: Volume) -> UncertaintyResponse:
    """Return `uncertainty` with a display range that covers its highest values in the foreground of `result`."""
    normalizer = IntensityNormalizer.from_voxels(np.nan_to_num(scan.voxels))
    scale = abs(normalizer.scale)
    values = uncertainty.voxels[normalizer.compute_foreground_mask(result.voxels)]
    lower, upper = np.percentile(values, _UNCERTAINTY_DISPLAY_PERCENTILES) if values.size else (0, 0)
    lower = max(float(lower), _MIN_DISPLAYED_UNCERTAINTY * scale)
    return UncertaintyResponse(uncertainty, (lower, max(float(upper), 1.1 * lower)), scale)


@dataclass(frozen=True)
class UpsampleTask:
    """Upsampling of `scan`, with metrics against a B-spline baseline."""

    scan: Volume
    options: settings.UpsampleOptions
    like: Volume | None = None
    reference: Volume | None = None
    labels: Sequence[Volume] = ()
    uncertainty: bool = False
    stacks: Sequence[tuple[str, Volume]] = ()
    mask: Volume | None = None

    def run(self, progress: ProgressCallback) -> UpsampleResponse:
        """Upsample with the method and the baseline, compute the metrics, then reformat the outputs."""
        from ...quality.metrics import compute_metrics

        start_time = time.perf_counter()
        options = self.options
        result = pipeline.upsample_volume(
            self.scan,
            replace(options, reformat=None, slab=None),  # measure thin slices, not slabs
            lambda fraction: progress(_METHOD_TIME_FRACTION * fraction),
            like=self.like,
            uncertainty=self.uncertainty,
            labels=self.labels,
            stacks=self.stacks,
            mask=self.mask,
        )
        scan = result.transform.apply_to_volume(self.scan)
        plan = result.plan
        baseline_options = replace(build_method_options("bspline", options), voxel=options.voxel)
        mask = self.mask and result.transform.apply_to_volume(self.mask)
        baseline = pipeline.upsample_volume(
            scan, baseline_options, like=self.like.grid if self.like else None, mask=mask
        )
        report_stage("Computing the metrics")
        metrics = compute_metrics([baseline.volume, result.volume], self.reference, scan, options)
        metrics[1] |= build_alignment_columns(result.stack_alignments)
        volume = reformat_volume(result.volume, options)
        return UpsampleResponse(
            MethodResponse(volume, options, result.device.describe(), result.notices),
            [{"method": run.label, **row} for run, row in zip((baseline, result), metrics, strict=True)],
            f"{result.label} estimated {plan.spacing:.3g} mm slices from {plan.slice_model.spacing:.3g} mm ones, in"
            f" {result.seconds:.1f} s on the {result.device.describe()}.",
            build_uncertainty_response(reformat_volume(result.uncertainty, options), volume, scan)
            if result.uncertainty
            else None,
            [reformat_volume(label_volume, options, labels=True) for label_volume in result.labels],
            [_assess_run(options, plan, metrics[1], bool(self.stacks))],
            replace(result, volume=volume.with_voxels(np.zeros((1, 1, 1))), uncertainty=None, labels=()),
            time.perf_counter() - start_time,
        )


def warm_up_method(method: str) -> None:
    """Upsample a small noise volume, to load the libraries and the default model of `method`."""
    voxels = np.random.default_rng(0).random((6, 16, 16), np.float32)
    UpsampleTask(Volume(voxels, np.zeros(3), np.diag([1.0, 1, 4])[::-1]), settings.UpsampleOptions(method)).run(
        ignore_progress
    )


@dataclass(frozen=True)
class EnlargeTask:
    """In-plane enlargement of `scan`, with metrics against a bicubic baseline."""

    scan: Volume
    options: settings.EnlargeOptions
    reference: Volume | None = None

    def run(self, progress: ProgressCallback) -> UpsampleResponse:
        """Enlarge with the baseline and the dictionary, and compute the metrics of both."""
        from ...pipeline import enlargement
        from ...quality.metrics import compute_metrics

        plan = enlargement.plan_enlargement(self.scan.grid, self.options)
        volumes = [enlargement.enlarge_volume(self.scan, self.options, progress, bicubic) for bicubic in (True, False)]
        labels = [volume.provenance.label for volume in volumes if volume.provenance]
        metrics = compute_metrics(volumes, self.reference, view_axis=plan.axis)
        rows = [{"method": label, **row} for label, row in zip(labels, metrics, strict=True)]
        return UpsampleResponse(MethodResponse(volumes[1], self.options), rows, plan.describe())


@dataclass(frozen=True)
class CompareTask:
    """Comparison of several methods on `scan` or, with `self_check`, on its held-out slices."""

    scan: Volume
    options: settings.ComparisonOptions
    html: Path | None = None
    figure: settings.FigureOptions | None = None
    self_check: bool = False
    like: Grid | None = None
    reference: Volume | None = None
    others: Sequence[tuple[str, Volume]] = ()
    stacks: Sequence[tuple[str, Volume]] = ()
    mask: Volume | None = None
    cached_results: Mapping[settings.UpsampleOptions, pipeline.UpsampleResult] = field(default_factory=dict)

    def _estimate_cost(self, options: settings.UpsampleOptions) -> float:
        """Return the duration of the method `options`, relative to that of a learned one."""
        is_slow = options not in self.cached_results and (self.stacks or get_method_class(options.method).is_learned)
        return 1 if is_slow else _INTERPOLATION_COST

    def _upsample_or_reuse(
        self,
        task_progress: ProgressCallback,
        scan: Volume,
        options: settings.UpsampleOptions,
        _: ProgressCallback,
        like: Grid | None,
        stacks: Sequence[tuple[str, Volume]],
    ) -> pipeline.UpsampleResult:
        """Run or reuse one method. Its part of `task_progress` follows its cost, so that the time left is right."""
        methods = resolve_methods(self.options)
        costs = list(map(self._estimate_cost, methods))
        index = methods.index(options)

        def report_progress(fraction: float) -> None:
            task_progress(_METHOD_TIME_FRACTION * (sum(costs[:index]) + fraction * costs[index]) / sum(costs))

        return self.cached_results.get(options) or pipeline.upsample_volume(
            scan, options, report_progress, like, stacks=stacks, mask=self.mask
        )

    def run(self, progress: ProgressCallback) -> ComparisonResponse:
        """Run the comparison, and write the report and the figure if requested."""
        from ...comparison.runner import run_comparison

        comparison = run_comparison(
            self.scan,
            self.options,
            progress,
            self_check=self.self_check,
            reference=self.reference,
            others=self.others,
            like=self.like,
            html=self.html,
            figure=self.figure,
            stacks=self.stacks,
            upsample=partial(self._upsample_or_reuse, progress),
        )
        methods = resolve_methods(self.options)
        plan = comparison.acquired_plan or comparison.plan
        response = ComparisonResponse(
            [
                MethodResponse(result.volume, options, result.device.describe(), result.notices)
                for result, options in zip(comparison.results, methods, strict=True)
            ],
            comparison.rows,
            comparison.description + (f" The report is {self.html}." if self.html else ""),
            comparison.plan,
            comparison.plane,
            {},
            assessments=[
                _assess_run(options, plan, row, bool(self.stacks))
                for options, row in zip(methods, comparison.rows, strict=False)
            ],
        )
        if self.self_check:
            return replace(response, scan=comparison.scan, reference=comparison.reference)
        return replace(response, differences=comparison.compute_differences(), notices=comparison.notices)
