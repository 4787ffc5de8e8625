"""Batch upsampling of every scan in a directory."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from ..errors import ThinSliceError
from ..io import bids
from ..io.atomic_write import make_directory, require_writable
from ..io.filesystem import require_existing_path
from ..methods.method import create_method
from ..models.model_file import list_shipped_models
from ..progress import ProgressCallback, ignore_progress, make_subprogress
from ..settings import BATCH_FORMATS, QUALITY_PAGE_FILENAME, BatchOptions, require_choice
from ..volumes.parallel import limit_threads
from . import quality_control
from .cohort import Cohort
from .dask_executor import run_on_cluster
from .derivatives import NONSTANDARD_PATTERNS
from .digests import compute_file_digest
from .discovery import BatchItem, find_batch_items
from .job import UNFUSED_KEY, BatchJob, Row, build_status_row
from .locks import hold_directory_lock
from .methods_text import METHODS_TEXT_FILENAME
from .naming import ModelIdentity, NameAssignment, predict_names, register_batch
from .outputs import PREVIEW_DIRECTORY
from .record import BATCH_TABLE_FILENAME, is_batch_directory
from .table import BatchReports
from .thickness_table import assign_thicknesses

_log = logging.getLogger(__name__)
RowCallback = Callable[[Row, int, int], None]  # receives a scan's row, the completed count and the total count
_BIDS_IGNORE_PATTERNS = (
    BATCH_TABLE_FILENAME,
    QUALITY_PAGE_FILENAME,
    PREVIEW_DIRECTORY,
    METHODS_TEXT_FILENAME,
    *NONSTANDARD_PATTERNS,
)


def run_batch(
    input_directory: Path,
    output_directory: Path,
    options: BatchOptions,
    progress: ProgressCallback = ignore_progress,
    on_row: RowCallback | None = None,
) -> list[Row]:
    """Upsample every scan in `input_directory` into `output_directory`, and return one table row per scan.

    The reports, or at the participant level the rows for them, are written even if the run is interrupted.
    """
    require_existing_path(input_directory)
    if not input_directory.is_dir():
        raise ThinSliceError(f"{input_directory} is a file. Pass a directory of scans.")
    raw_directory = bids.resolve_raw_directory(input_directory)
    bids_root = bids.find_dataset_root(raw_directory)
    _validate_options(options, input_directory, bool(bids_root))
    output_exists = os.path.exists(output_directory)  # noqa: PTH110 - Path.exists raises on too long a name
    if output_exists and any(map(output_directory.samefile, (input_directory, bids_root or input_directory))):
        raise ThinSliceError(f"{output_directory} is also the input. Choose another directory for the results.")
    options, model = _identify_model(options)
    cohort = Cohort.from_directory(bids_root or raw_directory)
    items = _find_items(raw_directory, output_directory.absolute(), options, cohort)
    reports = BatchReports(output_directory.absolute(), items, cohort)
    if options.level == "group" and not is_batch_directory(output_directory):
        raise ThinSliceError(f"{output_directory} holds no batch to report on. Run the level participant first.")
    if options.dry_run:
        _validate_output_directory(output_directory, bids_root, options)
    else:
        make_directory(output_directory)
        with hold_directory_lock(output_directory):
            _validate_output_directory(output_directory, bids_root, options)
            if bids_root:
                bids.write_derivative_description(output_directory, bids_root, _BIDS_IGNORE_PATTERNS)
    if options.level == "group":
        return reports.write_group_reports(options.dry_run)

    output_directory = output_directory.absolute()
    rows = {item.name: build_status_row(item, "not reached") for item in items}

    def collect_rows(names: NameAssignment) -> None:
        with limit_threads(options.nprocs):
            for count, (name, row) in enumerate(_process_items(items, output_directory, options, names, progress), 1):
                rows[name] = row
                if on_row:
                    on_row(row, count, len(items))

    if options.dry_run:
        collect_rows(predict_names(output_directory, model))
        return reports.annotate_rows(rows.values())
    result_directories = {PREVIEW_DIRECTORY, *(str(item.output_stem.parent) for item in items)}
    with register_batch(output_directory, model, [output_directory / name for name in result_directories]) as names:
        try:
            collect_rows(names)
        finally:
            if options.level == "participant":
                final_rows = reports.store_rows(list(rows.values()))
            else:
                final_rows = reports.write_reports(list(rows.values()), keep_other_scans=bool(bids_root))
    return final_rows


def _identify_model(options: BatchOptions) -> tuple[BatchOptions, ModelIdentity]:
    """Return `options` with an absolute model path, since cluster workers run elsewhere, and the model's identity."""
    if not (model_file := create_method(options).model):
        return options, ModelIdentity(options.method)
    if options.model in list_shipped_models(options.method):
        digest = compute_file_digest(model_file.path)
        return options, ModelIdentity(options.method, options.model, model_file.name, digest)
    model_path = Path(options.model).expanduser().absolute()
    digest = compute_file_digest(model_path)
    return replace(options, model=str(model_path)), ModelIdentity(options.method, digest, model_path.stem, digest)


def _find_items(
    input_directory: Path, output_directory: Path, options: BatchOptions, cohort: Cohort
) -> list[BatchItem]:
    items = find_batch_items(input_directory, output_directory, options)
    if not items:
        raise ThinSliceError(
            f"No volume found in {input_directory}. It needs NIfTI, NRRD, MetaImage, MGZ or DICOM files."
        )
    if not options.thickness_table:
        return items
    is_subset = options.participant_label or options.session_label or not input_directory.samefile(cohort.root)
    return assign_thicknesses(items, Path(options.thickness_table).expanduser(), cohort, not is_subset)


def _validate_output_directory(output_directory: Path, bids_root: Path | None, options: BatchOptions) -> None:
    may_replace_page = options.overwrite or quality_control.owns_quality_page(output_directory)
    if not (options.dry_run and may_replace_page):  # the probe writes
        require_writable(output_directory / QUALITY_PAGE_FILENAME, may_replace_page)
    if bids_root and not (options.overwrite or is_batch_directory(output_directory)):
        bids.require_own_dataset(output_directory)


def _process_items(
    items: Sequence[BatchItem],
    output_directory: Path,
    options: BatchOptions,
    names: NameAssignment,
    progress: ProgressCallback,
) -> Iterator[tuple[str, Row]]:
    """Yield each item's name and row. The stacks that a job does not fuse form a job of the next pass."""
    items_by_name = {item.name: item for item in items}
    pending_items = [item for item in items if not item.is_fusion_stack]
    fusion_notices: dict[str, str] = {}
    completed_count = 0
    while pending_items:
        jobs = [BatchJob(item, output_directory, options, names) for item in pending_items]
        pending_items = []

        def report_progress(fraction: float, start: int = completed_count, job_count: int = len(jobs)) -> None:
            progress((start + fraction * job_count) / len(items))

        for index, outcome in _run_jobs(jobs, "" if options.dry_run else options.scheduler, report_progress):
            item = jobs[index].item
            row = dict(outcome)
            unfused = row.pop(UNFUSED_KEY, {})
            if notice := fusion_notices.get(item.name):
                message = f"{row['message']} {notice}".strip()
                row |= build_status_row(item, row["status"], message, row["output"])
            yield item.name, row
            for stack in item.stacks:
                if stack.name in unfused:
                    fusion_notices[stack.name] = f"It is not fused with {item.name}. {unfused[stack.name]}"
                    continue
                completed_count += 1
                if row["output"]:
                    status, message = "skipped", f"It is fused with {item.name}."
                else:
                    status, message = "failed", f"It was to be fused with {item.name}, which failed."
                yield stack.name, build_status_row(items_by_name[stack.name], status, message)
            if released := [stack for stack in item.stacks if stack.name in unfused]:
                pending_items.append(replace(items_by_name[released[0].name], stacks=tuple(released[1:])))
        completed_count += len(jobs)
    progress(1)


def _run_jobs(jobs: Sequence[BatchJob], scheduler: str, progress: ProgressCallback) -> Iterator[tuple[int, Row]]:
    """Yield each job's index and row, from the Dask cluster at `scheduler` or else from this process."""
    if not scheduler:
        yield from _run_pipelined(jobs, progress)
        return
    completed_indices: list[int] = []
    for index, row in run_on_cluster(jobs, scheduler, lambda: progress(len(completed_indices) / len(jobs))):
        completed_indices.append(index)
        yield index, row


def summarize_batch(rows: Sequence[Row], output_directory: Path, options: BatchOptions | None = None) -> str:
    """Return the count of each status in `rows`, and where a run with `options` has left the reports."""
    counts = ", ".join(f"{count} {status}" for status, count in Counter(row["status"] for row in rows).items())
    if options and options.dry_run:
        return f"{counts}. This was a dry run: nothing was written."
    if options and options.level == "participant":
        return f"{counts}. Run the level group to write the table, the page and the methods text."
    return (
        f"{counts}. See {output_directory / QUALITY_PAGE_FILENAME}, or {BATCH_TABLE_FILENAME} beside it."
        f" The methods text is in {METHODS_TEXT_FILENAME}."
    )


def describe_row(row: Row) -> str:
    """Return one log line with the scan, status, duration, output and message of `row`."""
    duration = f" in {row['seconds']:.1f} s" if "seconds" in row else ""
    output = f" -> {row['output']}" if row["output"] else ""
    return " ".join(f"{row['scan']}: {row['status']}{duration}{output}. {row['message']}".splitlines()).strip()


def list_failures(rows: Sequence[Row]) -> list[str]:
    """Return a line for each scan that failed."""
    return [f"{row['scan']}: {row['message']}" for row in rows if row["status"] == "failed"]


def _run_pipelined(jobs: Sequence[BatchJob], progress: ProgressCallback) -> Iterator[tuple[int, Row]]:
    """Yield each job's index and row, reading the next scan and writing the previous one during each computation."""
    with ThreadPoolExecutor(2) as pool:
        read_future = pool.submit(jobs[0].run_stage, jobs[0].read_inputs)
        write_future: Future[Row] | None = None
        for index, job in enumerate(jobs):
            _log.debug("Scan %d of %d: %s", index + 1, len(jobs), build_status_row(job.item, "")["scan"])
            read_future.result()
            for next_job in jobs[index + 1 : index + 2]:
                read_future = pool.submit(next_job.run_stage, next_job.read_inputs)
            job.run_stage(job.compute_result, make_subprogress(progress, index, len(jobs)))
            if write_future:
                yield index - 1, write_future.result()
            write_future = pool.submit(job.run_stage, job.write_outputs)
            progress((index + 1) / len(jobs))
        assert write_future
        yield len(jobs) - 1, write_future.result()


def _validate_options(options: BatchOptions, input_directory: Path, is_bids: bool) -> None:
    if options.level and not is_bids:
        raise ThinSliceError(
            f"The level {options.level} needs a BIDS data set, but {input_directory} has no dataset_description.json."
            " Omit the level."
        )
    require_choice("format", options.format, ("nii.gz", "nii") if is_bids else BATCH_FORMATS)
    if options.align and not options.like:
        raise ThinSliceError(
            "There is nothing to align the scans with: align requires like. Name a volume whose grid they are to take."
        )
    if (options.align or options.align_sessions) and options.format == "dicom":
        raise ThinSliceError(
            f"{'align' if options.align else 'align_sessions'} cannot be used with format='dicom':"
            " an aligned result cannot join its scan's DICOM study. Choose another format."
        )
    if options.save_transform and not (options.align or options.align_sessions):
        raise ThinSliceError("There is no transform to save: save_transform requires align or align_sessions.")
    if options.align_sessions and options.voxel:
        raise ThinSliceError(
            f"Give voxel={options.voxel:g} or align_sessions, not both: later sessions take the grid of the first."
            " Give a spacing instead."
        )
    if options.thickness and options.thickness_table:
        raise ThinSliceError(
            f"Give thickness={options.thickness:g} or thickness_table={options.thickness_table!r}, not both."
            " A row of the table with only a thickness applies to all other scans."
        )
    if options.like and options.voxel:
        raise ThinSliceError(f"Give voxel={options.voxel:g} or like={options.like!r}, not both.")
