"""Runs an evaluation over a cohort, and writes its tables, plots and report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..comparison.protocols import parse_protocol
from ..errors import ThinSliceError, UnsupportedScanError
from ..io.atomic_write import make_directory, require_writable
from ..io.discovery import DiscoveredScan, read_scans
from ..io.files import write_volume
from ..methods.method import resolve_methods
from ..progress import ProgressCallback, ignore_progress, make_subprogress
from ..quality import tables
from ..settings import EvaluationOptions
from ..volumes.orientation import has_thick_slices
from ..volumes.volume import Volume
from . import lesion_metrics, lesion_volumes, report, statistics
from .cohort import Cohort
from .evaluator import VolumeEvaluator, list_result_keys
from .plots import plot_distributions
from .saved_volumes import SAVED_VOLUMES_DIRECTORY, ResultKey, build_result_stems, build_scan_stems
from .scoring import ScanScores, score_cohort
from .segmenter_scores import SegmenterScorer

OUTPUT_FILENAMES = ("volumes.csv", "summary.csv", "tests.csv", "box-plots.png", "histograms.png")
LESION_OUTPUT_FILENAMES = ("lesions.csv", "lesions.png", "lesion-contrasts.csv")
THRESHOLD_OUTPUT_FILENAMES = ("lesion-volumes.csv", "lesion-summary.csv")
SEGMENTER_OUTPUT_FILENAMES = ("segmenter-volumes.csv", "segmenter-summary.csv")


@dataclass(frozen=True)
class EvaluationResult:
    """The main tables of an evaluation, as lists of rows."""

    summary: list[dict[str, Any]]
    lesions: list[dict[str, Any]]  # by contrast
    plots: list[Path]
    report: str
    lesion_volumes: list[dict[str, Any]] = field(default_factory=list)  # by method
    failures: dict[str, str] = field(default_factory=dict)  # the cause, by name of a readable scan that has no score


def run_evaluation(
    sources: Sequence[Path],
    output_directory: Path,
    options: EvaluationOptions,
    progress: ProgressCallback = ignore_progress,
) -> EvaluationResult:
    """Score the methods on every scan in `sources`, and write the tables and plots to `output_directory`."""
    fold_methods = [f"mlp-srgan:{model}" for model in options.fold_models]
    resolve_methods(replace(options, methods=[*options.methods, *fold_methods]))
    for protocol in options.protocols:
        parse_protocol(protocol)
    cohort = Cohort.from_sources(sources, options)
    make_directory(output_directory)
    if options.segmentation_directory:
        return _evaluate_segmentations(cohort, options.segmentation_directory, output_directory, options, progress)
    return _evaluate_methods(cohort, output_directory, options, progress)


def _evaluate_methods(
    cohort: Cohort, output_directory: Path, options: EvaluationOptions, progress: ProgressCallback
) -> EvaluationResult:
    for name in OUTPUT_FILENAMES + (LESION_OUTPUT_FILENAMES + THRESHOLD_OUTPUT_FILENAMES if options.lesions else ()):
        require_writable(output_directory / name, options.overwrite)
    volume_directory = output_directory / SAVED_VOLUMES_DIRECTORY
    if options.save_volumes:
        require_writable(volume_directory, options.overwrite, is_directory=True)
    if options.lesions or options.save_volumes:
        _require_fine_volume(cohort.scans, "The lesion test" if options.lesions else "save_volumes")
    scan_stems = build_scan_stems(cohort.discovered)
    result_keys = list_result_keys(options)

    def score_scan(scan: DiscoveredScan, volume: Volume, fold_model: str, progress: ProgressCallback) -> ScanScores:
        evaluator = VolumeEvaluator(scan.name, volume, options, fold_model)
        if has_thick_slices(volume.grid):
            return ScanScores(list(evaluator.evaluate_thick_scan(progress)))
        if options.self_check:
            raise UnsupportedScanError("It is a fine volume, which evaluate scores without self_check.")
        mask = cohort.lesion_masks.read_mask(scan, volume)
        scores = ScanScores(has_mask=mask is not None)

        def process_results(protocol: str, volumes: Mapping[str, Volume]) -> None:
            rows = lesion_volumes.score_by_threshold(volumes, mask) if mask else ()
            scores.lesion_volumes += [{"protocol": protocol, **row} for row in rows]
            if options.save_volumes:
                make_directory(volume_directory)
                stems = build_result_stems(scan_stems[scan], result_keys)
                for method, result in volumes.items():
                    write_volume(result, volume_directory / f"{stems[ResultKey(protocol, method)]}.nii.gz")

        method_progress = make_subprogress(progress, 0, 1 + options.lesions)
        scores.metrics += evaluator.evaluate_protocols(method_progress, process_results)
        if options.lesions:
            scores.lesions += evaluator.evaluate_lesions(mask, make_subprogress(progress, 1, 2))
        return scores

    outcome = score_cohort(cohort, options.fold_models, score_scan, progress)
    rows = outcome.collect_rows(cohort, lambda scores: scores.metrics)
    summary = statistics.summarize_metrics(rows)
    for table, name in zip((rows, summary, statistics.run_paired_tests(rows)), OUTPUT_FILENAMES, strict=False):
        tables.write_csv(table, output_directory / name)
    plot_distributions(rows, output_directory / OUTPUT_FILENAMES[3], output_directory / OUTPUT_FILENAMES[4])
    notes = report.describe_metrics(rows)
    filenames = list(OUTPUT_FILENAMES)
    contrasts: list[dict[str, Any]] = []
    volume_summary: list[dict[str, Any]] = []
    if lesion_rows := outcome.collect_rows(cohort, lambda scores: scores.lesions):
        contrasts = _write_lesion_test(lesion_rows, output_directory)
        filenames += LESION_OUTPUT_FILENAMES
    if options.lesions:
        volume_rows = outcome.collect_rows(cohort, lambda scores: scores.lesion_volumes)
        volume_summary = _write_lesion_volumes(volume_rows, output_directory, THRESHOLD_OUTPUT_FILENAMES)
        filenames += THRESHOLD_OUTPUT_FILENAMES if volume_rows else ()
        notes += [lesion_volumes.THRESHOLD_RULE] if volume_rows else []
        notes += report.describe_masks(cohort, outcome, options.labels)
    if options.save_volumes:
        notes.append(f"The volumes to segment are in {volume_directory}.")
    plots = [output_directory / name for name in filenames if name.endswith(".png")]
    report_text = report.build_report(outcome, filenames, output_directory, notes)
    return EvaluationResult(summary, contrasts, plots, report_text, volume_summary, outcome.failure_messages)


def _evaluate_segmentations(
    cohort: Cohort, directory: Path, output_directory: Path, options: EvaluationOptions, progress: ProgressCallback
) -> EvaluationResult:
    for name in SEGMENTER_OUTPUT_FILENAMES:
        require_writable(output_directory / name, options.overwrite)
    scorer = SegmenterScorer.from_directory(directory, cohort, options)

    def score_scan(scan: DiscoveredScan, volume: Volume, fold_model: str, progress: ProgressCallback) -> ScanScores:
        if has_thick_slices(volume.grid):
            raise UnsupportedScanError("It has thick slices, so it has no ground truth.")
        progress(0)
        mask = cohort.lesion_masks.read_mask(scan, volume)
        return ScanScores(lesion_volumes=list(scorer.score_scan(scan, volume, mask)))

    outcome = score_cohort(cohort, (), score_scan, progress)
    rows = outcome.collect_rows(cohort, lambda scores: scores.lesion_volumes)
    summary = _write_lesion_volumes(rows, output_directory, SEGMENTER_OUTPUT_FILENAMES)
    absent_methods = (f"{key.method} at {key.protocol}" for key in scorer.absent_keys)
    notes = report.list_names(f"No mask in {directory} is of", absent_methods)
    report_text = report.build_report(outcome, SEGMENTER_OUTPUT_FILENAMES, output_directory, notes)
    return EvaluationResult([], [], [], report_text, summary, outcome.failure_messages)


def _require_fine_volume(scans: Sequence[DiscoveredScan], feature: str) -> None:
    """Raise ThinSliceError, before any method runs, if all the readable `scans` have thick slices."""
    has_thick_scan = False
    for _, volume in read_scans(scans, on_error=lambda scan, error: None):  # reported when the scan is scored
        if not has_thick_slices(volume.grid):
            return
        has_thick_scan = True
    if has_thick_scan:
        raise ThinSliceError(
            f"{feature} needs a fine volume, and all these are thick. Run without it."
            " For the volumes of a thick scan's own mask, run batch with labels."
        )


def _write_lesion_test(rows: tables.Rows, output_directory: Path) -> list[dict[str, Any]]:
    """Write the lesion test's tables and plot, and return its summary by contrast."""
    by_diameter, by_contrast = (lesion_metrics.summarize_lesions(rows, key) for key in ("diameter", "contrast"))
    tables.write_csv(by_diameter, output_directory / LESION_OUTPUT_FILENAMES[0])
    lesion_metrics.plot_lesion_summary(by_diameter, output_directory / LESION_OUTPUT_FILENAMES[1])
    tables.write_csv(by_contrast, output_directory / LESION_OUTPUT_FILENAMES[2])
    return by_contrast


def _write_lesion_volumes(rows: tables.Rows, output_directory: Path, filenames: Sequence[str]) -> list[dict[str, Any]]:
    """Write `rows` and their summary, and return the summary. Without rows, remove the tables of an earlier run."""
    summary = lesion_volumes.summarize_lesion_volumes(rows)
    for table, name in zip((rows, summary), filenames, strict=True):
        if rows:
            tables.write_csv(table, output_directory / name)
        else:
            (output_directory / name).unlink(missing_ok=True)
    return summary
