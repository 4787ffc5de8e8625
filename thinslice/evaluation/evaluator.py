"""Scores methods on one volume: by simulation if it has high resolution, else as acquired and by self-checks."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from .. import pipeline
from ..comparison.comparison import compare_methods, deduplicate_names
from ..comparison.protocols import choose_baseline_options, parse_protocol, simulate_acquisition
from ..comparison.self_check import run_self_check
from ..comparison.slice_holdout import SliceHoldout, can_hold_out_slices
from ..errors import Cancelled, ThinSliceError
from ..methods.method import build_method_options, create_method
from ..progress import ProgressCallback, ignore_progress, make_subprogress
from ..quality.metrics import compute_metrics, compute_psnr_gains
from ..settings import ComparisonOptions, EvaluationOptions, UpsampleOptions
from ..volumes.intensity import compute_interior_mask
from ..volumes.simulation import simulate_additional_stacks
from ..volumes.volume import Volume
from . import lesion_metrics
from .saved_volumes import ResultKey
from .statistics import GROUND_TRUTH_LABEL, THICK_SLICES_LABEL

Rows = Iterator[dict[str, Any]]
ResultCallback = Callable[[str, Mapping[str, Volume]], None]
AS_ACQUIRED_PROTOCOL = "as acquired"
IN_PLANE_PROTOCOL = "in-plane"
_log = logging.getLogger(__name__)
_CROSS_VALIDATED = "cross-validated"


@dataclass(frozen=True)
class VolumeEvaluator:
    """Evaluates one volume. `fold_model` is the cross-validation model that held out its subject."""

    name: str
    volume: Volume
    options: EvaluationOptions
    fold_model: str = ""

    def evaluate_thick_scan(self, progress: ProgressCallback) -> Rows:
        """Yield a row for each method and each check that the scan allows.

        The in-plane check runs with `self_check`, or if no slice can be held out. If the scan is too small for it,
        that is an error only where nothing else is scored.
        """
        options = self.options
        plan = pipeline.make_plan(self.volume, options.to_comparison_options())
        can_hold_out = can_hold_out_slices(plan)
        evaluations: dict[str, Callable[[ProgressCallback], Rows]] = {}
        if not options.self_check:
            evaluations[AS_ACQUIRED_PROTOCOL] = self._evaluate_as_acquired
        if options.self_check or not can_hold_out:
            evaluations[IN_PLANE_PROTOCOL] = partial(self._evaluate_in_plane, options.self_check and not can_hold_out)
        if can_hold_out:
            holdout = SliceHoldout.from_skipped_slices(self.volume, plan)
            evaluations["skipped"] = partial(self._evaluate_holdout, holdout)
        if can_hold_out and not options.self_check:
            evaluations["merged"] = partial(self._evaluate_holdout, SliceHoldout.from_merged_slices(self.volume, plan))
        slice_model = plan.slice_model
        acquisition = {name: getattr(slice_model, name) for name in ("spacing", "thickness", "thickness_source")}
        for index, (protocol, evaluate) in enumerate(evaluations.items()):
            for row in evaluate(make_subprogress(progress, index, len(evaluations))):
                yield {"protocol": protocol, **row, **acquisition}

    def evaluate_protocols(self, progress: ProgressCallback, on_results: ResultCallback) -> Rows:
        """Yield a row for each protocol and method, for a high-resolution volume.

        `on_results` receives each protocol and its volumes, under the method names of `list_result_keys`.
        """
        protocols = list(dict.fromkeys(self.options.protocols))
        for index, protocol in enumerate(protocols):
            rows, volumes = self._evaluate_protocol(protocol, make_subprogress(progress, index, len(protocols)))
            on_results(protocol, volumes)
            del volumes  # before the next protocol allocates its own
            yield from ({"protocol": protocol, **row} for row in rows)

    def evaluate_lesions(self, mask: Volume | None, progress: ProgressCallback) -> Rows:
        """Yield a row for each protocol, method and lesion. `mask` marks the volume's real lesions."""
        protocols = list(dict.fromkeys(self.options.protocols))
        for index, protocol in enumerate(protocols):
            slice_model = parse_protocol(protocol)
            ground_truth, _, scan_options = simulate_acquisition(
                self.volume, slice_model, self.options.to_comparison_options(), noise=0
            )
            baseline = choose_baseline_options(scan_options)
            methods = {baseline.method: baseline} | self._resolve_named_methods(scan_options)
            protocol_progress = make_subprogress(progress, index, len(protocols))
            for row in lesion_metrics.evaluate_lesions(
                ground_truth, mask, slice_model, self.options.noise, methods, protocol_progress
            ):
                yield {"protocol": protocol, **row}

    def _resolve_named_methods(self, scan_options: ComparisonOptions) -> dict[str, UpsampleOptions]:
        return _resolve_named_methods(scan_options, self.fold_model)

    def _evaluate_protocol(
        self, protocol: str, progress: ProgressCallback
    ) -> tuple[list[dict[str, Any]], dict[str, Volume]]:
        slice_model = parse_protocol(protocol)
        options = self.options
        ground_truth, scan, scan_options = simulate_acquisition(
            self.volume, slice_model, options.to_comparison_options(), options.noise
        )
        methods = self._resolve_named_methods(scan_options)
        baseline_options = choose_baseline_options(scan_options)
        baseline = pipeline.upsample_volume(scan, baseline_options).volume
        orientation = pipeline.make_plan(scan, scan_options).orientation
        interior_mask = orientation.from_canonical(compute_interior_mask(orientation.to_canonical(ground_truth.voxels)))
        volumes = {GROUND_TRUTH_LABEL: ground_truth, THICK_SLICES_LABEL: scan, baseline_options.method: baseline}
        rows: list[dict[str, Any]] = [
            {"method": GROUND_TRUTH_LABEL, **compute_metrics([ground_truth], ground_truth, scan, scan_options)[0]}
        ]
        stacks = list(
            zip(options.planes[1:], simulate_additional_stacks(ground_truth, slice_model, options), strict=True)
        )
        for stack_count in range(1, len(stacks) + 2):
            stack_progress = make_subprogress(progress, stack_count - 1, len(stacks) + 1)
            comparison = compare_methods(
                scan, list(methods.values()), ground_truth, progress=stack_progress, stacks=stacks[: stack_count - 1]
            )
            for (name, method), result, row in zip(methods.items(), comparison.results, comparison.rows, strict=True):
                row_name = _add_stack_count(name, stack_count)
                volumes[row_name] = result.volume
                gains = compute_psnr_gains(result.volume.voxels, baseline.voxels, ground_truth.voxels, interior_mask)
                rows.append({"method": row_name, **gains} | _complete_row(row, row_name, method))
        return rows, volumes

    def _evaluate_as_acquired(self, progress: ProgressCallback) -> Rows:
        methods = self._resolve_named_methods(self.options.to_comparison_options())
        comparison = compare_methods(self.volume, list(methods.values()), progress=progress)
        for (name, method), row in zip(methods.items(), comparison.rows, strict=True):
            yield _complete_row(row, name, method)

    def _evaluate_in_plane(self, is_required: bool, progress: ProgressCallback) -> Rows:
        methods = self._resolve_named_methods(self.options.to_comparison_options())
        try:
            comparison = run_self_check(self.volume, list(methods.values()), progress, in_plane=True)
        except ThinSliceError as error:
            if is_required or isinstance(error, Cancelled):
                raise
            _log.warning("%s has no in-plane check. %s", self.name, error.message)
            return
        for name, row in zip(methods, comparison.rows, strict=True):
            yield row | {"method": name}

    def _evaluate_holdout(self, holdout: SliceHoldout, progress: ProgressCallback) -> Rows:
        methods = self._resolve_named_methods(self.options.to_comparison_options())
        restored = [
            holdout.restore_slices(method, make_subprogress(progress, index, len(methods))).volume
            for index, method in enumerate(methods.values())
        ]
        baseline = holdout.restore_slices(choose_baseline_options(self.options), ignore_progress).volume
        for name, gains in zip(methods, holdout.compute_gains(restored, baseline), strict=True):
            yield {"method": name, **gains}


def list_result_keys(options: EvaluationOptions) -> list[ResultKey]:
    """Return the key of each volume that `evaluate_protocols` produces from one scan, without running a method."""
    comparison_options = options.to_comparison_options()
    names = list(_resolve_named_methods(comparison_options, options.fold_models[0] if options.fold_models else ""))
    stack_counts = range(1, max(len(options.planes), 1) + 1)
    row_names = [_add_stack_count(name, stack_count) for stack_count in stack_counts for name in names]
    keys = []
    for protocol in options.protocols:
        baseline = choose_baseline_options(replace(comparison_options, profile=parse_protocol(protocol).profile))
        methods = (GROUND_TRUTH_LABEL, THICK_SLICES_LABEL, baseline.method, *row_names)
        keys += [ResultKey(protocol, method) for method in methods]
    return list(dict.fromkeys(keys))


def _resolve_named_methods(scan_options: ComparisonOptions, fold_model: str) -> dict[str, UpsampleOptions]:
    """Return the options of each method by row name.

    A name is the same for all volumes, whichever fold's model is used and whether or not adaptation helped.
    """
    methods = list(
        dict.fromkeys(build_method_options(specification, scan_options) for specification in scan_options.methods)
    )
    names = deduplicate_names(
        create_method(method).label + (", adapting" if method.adapt else "") for method in methods
    )
    fold_methods = (
        {_CROSS_VALIDATED: build_method_options(f"mlp-srgan:{fold_model}", scan_options)} if fold_model else {}
    )
    return dict(zip(names, methods, strict=True)) | fold_methods


def _add_stack_count(name: str, stack_count: int) -> str:
    return f"{name}, {stack_count} stacks" if stack_count > 1 else name


def _complete_row(row: dict[str, Any], name: str, options: UpsampleOptions) -> dict[str, Any]:
    """Return a comparison's `row` with the method's `name` and the size of its model."""
    model = create_method(options).model
    model_mb = sum(array.nbytes for array in model.arrays.values()) / 1e6 if model else 0.0
    return row | {"method": name, "model_mb": model_mb}
