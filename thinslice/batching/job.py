"""Processing of one batch item, in read, compute and write stages that can overlap with other jobs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import pipeline
from ..errors import OUT_OF_MEMORY_MESSAGE, Cancelled, FusionError, ThinSliceError, UnsupportedScanError
from ..io.files import write_volume
from ..pipeline.plan import resolve_output_grid
from ..pipeline.stacks import MAX_STACKS
from ..progress import ProgressCallback, ignore_progress
from ..settings import BatchOptions
from ..volumes.orientation import has_thick_slices
from ..volumes.validation import require_not_labels
from ..volumes.volume import Volume
from . import quality_control
from .auxiliary_outputs import build_sidecar, write_auxiliary_outputs
from .baselines import build_reference_volume
from .derivatives import is_skull_stripped
from .discovery import BatchItem
from .label_maps import compute_label_columns, read_label_columns
from .naming import NameAssignment
from .outputs import OutputPaths
from .ownership import compute_output_digests
from .record import OutputRecord, RecordFile
from .resumption import OutputClaim
from .sessions import covers_stack
from .sources import ScanFiles

if TYPE_CHECKING:
    from ..io.dicom.stacks import DicomStack

Row = dict[str, Any]
UNFUSED_KEY = "unfused"  # of a job's outcome: why each stack that it did not fuse was left out, by scan name


def build_status_row(item: BatchItem, status: str, message: str = "", output: str = "") -> Row:
    """Return the batch table row of `item`. Bytes of a name that are not UTF-8 become question marks."""
    cells = {"scan": item.name, "status": status, "output": output, "message": message}
    return {key: text.encode(errors="replace").decode() for key, text in cells.items()}


@dataclass
class BatchJob:
    """One item's job. `read_inputs`, `compute_result` and `write_outputs` run in turn until one sets `outcome`."""

    item: BatchItem
    output_directory: Path
    options: BatchOptions
    names: NameAssignment
    outcome: Row = field(default_factory=dict)
    _claim: OutputClaim | None = None
    _unfused: dict[str, str] = field(default_factory=dict)  # as in `OutputRecord.Unfused`
    _is_scan_at_fault: bool = True  # whether an error in the current stage leaves the stacks usable on their own
    _volumes: dict[ScanFiles, "tuple[Volume, DicomStack | None]"] = field(default_factory=dict)
    _result: pipeline.UpsampleResult | None = None

    def run_stage(self, stage: Callable[..., None], *arguments: Any) -> Row:
        """Call `stage` with `arguments` unless `outcome` is set, and return `outcome`. An error becomes the outcome."""
        try:
            if not self.outcome:
                stage(*arguments)
        except Cancelled:
            raise
        except ThinSliceError as error:
            self._set_outcome(
                "skipped" if isinstance(error, UnsupportedScanError) else "failed", error.format_for_table()
            )
        except Exception as error:  # one scan's failure must not stop the batch
            self._set_outcome(
                "failed", OUT_OF_MEMORY_MESSAGE if isinstance(error, MemoryError) else str(error) or repr(error)
            )
        return self.outcome

    def run(self) -> Row:
        """Run all three stages, and return the table row."""
        for stage in (self.read_inputs, self.compute_result, self.write_outputs):
            self.run_stage(stage)
        return self.outcome

    def _set_outcome(self, status: str, message: str, outputs: OutputPaths | None = None, **metrics: Any) -> None:
        """Set the table row, and release the volumes."""
        item = self.item
        output = outputs.result.relative_to(self.output_directory).as_posix() if outputs else ""
        self.outcome = build_status_row(item, status, message, output)
        if outputs:
            self.outcome["method"] = self.names.model.label
            pairings = [*(("stack", stack) for stack in self._list_fused_stacks()), *item.companions.items()]
            descriptions = [f"{role}: {files.name}" for role, files in pairings]
            if descriptions:
                self.outcome["paired_with"] = "; ".join(descriptions).encode(errors="replace").decode()
        self.outcome |= metrics
        if outputs and outputs.preview.is_file():
            self.outcome["picture"] = outputs.preview.relative_to(self.output_directory).as_posix()
        if not outputs and self._is_scan_at_fault:
            self._unfused = {str(index): "That scan has no result." for index in range(len(item.stacks))}
        self.outcome[UNFUSED_KEY] = {item.stacks[int(index)].name: reason for index, reason in self._unfused.items()}
        self._volumes = {}
        self._result = None

    def _list_fused_stacks(self) -> list[ScanFiles]:
        return [source for index, source in enumerate(self.item.stacks) if str(index) not in self._unfused]

    def _reuse_existing_result(self, claim: OutputClaim) -> bool:
        """Set the outcome and return True if the output directory holds this job's result."""
        if existing := claim.find_existing_result():
            self._unfused = existing.record.Unfused
            figures = existing.record.Figures
            if self.item.labels and not existing.record.Layout:  # that release stored no label volumes
                labels_path = existing.outputs.get_file_path(existing.outputs.auxiliary_stems["labels"])
                figures = figures | read_label_columns(self.item.labels, labels_path)
            self._set_outcome(existing.status, existing.message, existing.outputs, **figures)
        return bool(existing)

    def read_inputs(self) -> None:
        """Set the outcome if the result exists; otherwise read the volumes and validate the output paths."""
        item = self.item
        if item.error:
            raise item.error
        claim = self._claim = OutputClaim(item, self.output_directory, self.options, self.names)
        with claim.hold_lock():
            if self._reuse_existing_result(claim):
                return
        self._volumes = {item.scan: self._read_scan()}
        self._volumes |= {source: source.read_volume() for source in item.companions.values()}
        for index, source in enumerate(item.stacks):
            if reason := self._read_stack(source):
                self._unfused[str(index)] = reason
        self._is_scan_at_fault = False
        with claim.hold_lock():
            if not self._reuse_concurrent_result(claim):
                claim.validate_paths(self._volumes[item.scan][1])

    def _reuse_concurrent_result(self, claim: OutputClaim) -> bool:
        """Call `_reuse_existing_result` again if another batch has written the record since the last call."""
        return claim.has_record_changed() and self._reuse_existing_result(claim)

    def _read_stack(self, source: ScanFiles) -> str:
        """Read the fusion stack `source`. Return why it cannot be fused, or ""."""
        if sum(stack in self._volumes for stack in self.item.stacks) + 1 >= MAX_STACKS:
            return f"At most {MAX_STACKS} stacks can be fused."
        try:
            volume, stack = source.read_volume()
        except (ThinSliceError, OSError):  # its own job reports the cause
            return "It cannot be read as a stack."
        if volume.provenance and volume.provenance.is_estimate:
            return "It is not an acquired stack."
        if not covers_stack(self._volumes[self.item.scan][0].grid, volume.grid):
            return "It covers another region."
        self._volumes[source] = volume, stack
        return ""

    def _read_scan(self) -> "tuple[Volume, DicomStack | None]":
        volume, stack = self.item.scan.read_volume()
        if volume.provenance and volume.provenance.is_estimate:
            raise UnsupportedScanError("It is a result of ThinSlice.")
        if self.options.axis == "auto" and not has_thick_slices(volume.grid):
            spacing_text = " x ".join(f"{spacing_mm:.3g}" for spacing_mm in volume.grid.spacing[::-1])
            raise UnsupportedScanError(
                f"Its voxels are nearly isotropic ({spacing_text} mm). To upsample it, name the axis."
            )
        if self.options.format == "dicom" and not stack:
            raise ThinSliceError("Only a DICOM scan can be written with format='dicom'. Choose another format.")
        if self.item.match_error:
            raise self.item.match_error
        return volume, stack

    def compute_result(self, progress: ProgressCallback = ignore_progress) -> None:
        """Run the upsampling pipeline on the loaded volumes, without the stacks that it refuses to fuse."""
        item = self.item
        volumes = {source: volume for source, (volume, _) in self._volumes.items()}
        self._is_scan_at_fault = True
        options = replace(self.options, align=self.options.align or item.is_follow_up)
        like = volumes[item.like] if item.like else None
        if like and not options.like:
            like = build_reference_volume(like, options)
        if options.dry_run:
            self._plan_result(volumes[item.scan], options, like)
            return
        while not self._result:
            stacks = {source.name: source for source in self._list_fused_stacks()}
            try:
                self._result = pipeline.upsample_volume(
                    volumes[item.scan],
                    options,
                    progress,
                    like=like,
                    uncertainty=self.options.uncertainty,
                    labels=[volumes[item.labels]] if item.labels else [],
                    stacks=[(name, volumes[source]) for name, source in stacks.items()],
                    mask=volumes[item.mask] if item.mask else None,
                )
            except FusionError as error:
                if error.stack_name not in stacks:
                    raise
                self._unfused[str(item.stacks.index(stacks[error.stack_name]))] = error.message
        self._is_scan_at_fault = False

    def _plan_result(self, scan: Volume, options: BatchOptions, like: Volume | None) -> None:
        """Set the outcome of a dry run, after the checks that need no method or registration."""
        assert self._claim
        if not options.as_scan:
            require_not_labels(scan.voxels)
        like_grid = like.grid if like and not options.align else None  # the grids may overlap only once aligned
        plan = pipeline.make_plan(scan, options, resolve_output_grid(scan, options, like_grid))
        slice_model = plan.slice_model
        columns = {key: getattr(slice_model, key) for key in ("spacing", "thickness", "thickness_source")}
        self._set_outcome("planned", plan.describe(), self._claim.outputs, **columns)

    def write_outputs(self) -> None:
        """Write the outputs, unless a concurrent batch has written or taken them in the meantime."""
        claim = self._claim
        assert claim
        with claim.hold_lock():
            if not self._reuse_concurrent_result(claim):
                claim.validate_paths(self._volumes[self.item.scan][1])
                superseded_outputs = claim.find_superseded_outputs()
                self._write_files(claim.outputs, claim.record)
                claim.remove_superseded_outputs(superseded_outputs)

    def _write_files(self, outputs: OutputPaths, record: OutputRecord) -> None:
        """Write an unfinished record to reserve the name, then the outputs and preview, then the finished record."""
        result = self._result
        item = self.item
        assert result
        record_file = RecordFile.from_output_stem(outputs.stem)
        (scan, stack) = self._volumes[item.scan]
        labels, mask = (self._volumes[source][0] if source else None for source in (item.labels, item.mask))
        is_stripped = item.bids and is_skull_stripped(scan, mask, self.options.axis)
        fused_outputs = replace(outputs, item=replace(item, stacks=tuple(self._list_fused_stacks())))
        sidecar = build_sidecar(result.volume, fused_outputs, is_stripped)
        record_file.write_record(item.name, self.options.format, record, sidecar)
        if stack and self.options.format == "dicom":
            from ..io.dicom.export import write_series

            fused_stacks = [other for source in self._list_fused_stacks() if (other := self._volumes[source][1])]
            write_series(result.volume, stack, outputs.result, fused_stacks)
        else:
            write_volume(result.volume, outputs.result, self.options.int16)
        write_auxiliary_outputs(result, labels, fused_outputs, is_stripped)
        scan = replace(result.transform.apply_to_volume(scan), header=scan.header)
        quality_control.write_preview(scan, result.volume, outputs.preview)
        notices = [*result.notices, *(alignment.describe() for alignment in result.stack_alignments)]
        metrics = quality_control.compute_quality_metrics(scan, result, self.options)
        metrics |= compute_label_columns(labels, result.labels[0]) if labels else {}
        finished_record = replace(
            record,
            Finished=True,
            Bytes=outputs.compute_total_bytes(),
            Notices=notices,
            Figures=metrics,
            Digests=compute_output_digests(outputs),
            Unfused=self._unfused,
        )
        record_file.write_record(item.name, self.options.format, finished_record, sidecar)
        run_details = {"seconds": result.seconds, "device": result.device.describe()}
        self._set_outcome("done", " ".join(notices), outputs, **run_details, **metrics)
