"""Comparison of a batch job with what the output directory holds: what is reused, kept or may be replaced."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import __version__
from ..errors import OptionHint, ThinSliceError
from ..io.atomic_write import make_directory, require_writable
from ..settings import BatchOptions, UpsampleOptions, get_option_specs
from .digests import compute_name_digest
from .discovery import BatchItem
from .locks import get_lock_path, hold_lock
from .migration import (
    compute_legacy_fingerprints,
    compute_legacy_source_digest,
    find_legacy_dicom_stems,
    get_legacy_bids_stem,
)
from .naming import ModelIdentity, NameAssignment
from .outputs import OutputPaths
from .ownership import OutputState, check_outputs, remove_outputs, remove_renamed_files
from .record import CURRENT_LAYOUT, OutputRecord, RecordFile
from .sources import ScanFiles

if TYPE_CHECKING:
    from ..io.dicom.stacks import DicomStack

IGNORED_OPTIONS = ("device", "as_scan")  # do not affect the voxels
# The batch options that affect the outputs.
_BATCH_OUTPUT_OPTIONS = ("int16", "like", "labels", "uncertainty", "mask", "align_sessions", "save_transform")


class ExistingResult(NamedTuple):
    """A job's result that is left as it is, with the status and message of its table row."""

    status: str
    message: str
    outputs: OutputPaths
    record: OutputRecord


class OutputClaim:
    """The outputs that one job is to write, and their unfinished `record`. Call the methods under `hold_lock`."""

    def __init__(self, item: BatchItem, output_directory: Path, options: BatchOptions, names: NameAssignment) -> None:
        self._item = item
        self._options = options
        self._names = names
        self._unsuffixed = OutputPaths(item, output_directory, options, output_directory / item.output_stem)
        self._suffixed = self._unsuffixed.with_suffix(names.model.suffix)
        self.outputs = self._suffixed if names.has_suffix else self._unsuffixed
        self._checked_record: OutputRecord | None = None
        self._auxiliary_sources = [*item.stacks, *item.companions.values()]
        self.record = OutputRecord(
            item.scan.compute_source_digest(item.scan.compute_data_digests()),
            self._build_settings(list(map(_compute_auxiliary_digest, self._auxiliary_sources))),
            Method=names.model.method,
            ModelName=names.model.name,
            ModelDigest=names.model.digest,
            Layout=CURRENT_LAYOUT,
        )

    def hold_lock(self) -> AbstractContextManager[object]:
        """Return the lock that keeps concurrent batches away from this scan's outputs. A dry run takes none."""
        if self._options.dry_run:
            return nullcontext()
        name = compute_name_digest(str(self._item.output_stem).lower())
        return hold_lock(get_lock_path(self.outputs.output_directory, name))

    def _build_settings(self, auxiliary_digests: list[str]) -> dict[str, Any]:
        """Return the non-default options, with the digests of the volumes that are paired with the scan."""
        options = replace(self._options, model=self._names.model.key)
        names = (*get_option_specs(UpsampleOptions), *_BATCH_OUTPUT_OPTIONS)
        settings = {
            name: getattr(options, name)
            for name in names
            if name not in IGNORED_OPTIONS and getattr(options, name) != getattr(BatchOptions, name)
        }
        if any(thicknesses_mm := [source.thickness_mm for source in (self._item.scan, *self._item.stacks)]):
            settings["thickness_table"] = thicknesses_mm
        return {key: value for key, value in (settings | {"with": auxiliary_digests}).items() if value}

    @cached_property
    def _legacy_inputs(self) -> tuple[str, dict[str, Any]]:
        """The Source and Settings that 0.3.0 recorded for this job."""
        digests = [_compute_auxiliary_digest(source, is_legacy=True) for source in self._auxiliary_sources]
        return compute_legacy_source_digest(self._item.scan), self._build_settings(digests)

    def _read_record(self, outputs: OutputPaths) -> OutputRecord | None:
        return RecordFile.from_output_stem(outputs.stem).results.get(self._options.format)

    def _is_same_scan(self, record: OutputRecord) -> bool:
        return record.Source == self.record.Source or (not record.Method and record.Source == self._legacy_inputs[0])

    def _matches_job(self, record: OutputRecord) -> bool:
        """Return whether `record` is of this job's inputs and options, in any release."""
        if record.Fingerprint:
            model = self._names.model
            custom_digest = model.digest if model.key == model.digest else ""
            fingerprints = compute_legacy_fingerprints(self._options, custom_digest, self._item.scan)
            return not self._item.stacks and record.Fingerprint in fingerprints
        inputs = record.Source, record.Settings
        return inputs == (self.record.Source, self.record.Settings) or (
            not record.Method and inputs == self._legacy_inputs
        )

    def _find_matching_results(self) -> Iterator[tuple[OutputPaths, OutputRecord]]:
        candidates = [self.outputs, self._unsuffixed if self._names.has_suffix else self._suffixed]
        if self._item.scan.stack_digest:
            candidates += [replace(self.outputs, stem=stem) for stem in find_legacy_dicom_stems(self._unsuffixed.stem)]
        if self._item.bids:
            legacy = replace(self.outputs, stem=get_legacy_bids_stem(self._unsuffixed.stem, self._item.scan))
            if legacy.stem != self._unsuffixed.stem and (self._options.like or self._options.voxel):
                candidates += [legacy, legacy.with_suffix(self._names.model.suffix)]
        for outputs in candidates:
            if (record := self._read_record(outputs)) and self._matches_job(record):
                yield _apply_layout(outputs, record), record

    def has_record_changed(self) -> bool:
        """Return whether the stored record differs from the one that `find_existing_result` last saw."""
        return self._read_record(self.outputs) != self._checked_record

    def find_existing_result(self) -> ExistingResult | None:
        """Return this job's result if it is up to date, or if the user has modified it and it may not be replaced."""
        self._checked_record = self._read_record(self.outputs)
        for outputs, record in self._find_matching_results():
            state, modified_names = check_outputs(record, outputs)
            if state is OutputState.MODIFIED and not self._options.overwrite:
                message = (
                    f"Modified since it was written, and kept: {', '.join(modified_names)}."
                    " To replace it, use the option 'overwrite'."
                )
                return ExistingResult("modified", message, outputs, record)
            stored_model = ModelIdentity.from_record(record, RecordFile.from_output_stem(outputs.stem).description)
            release_notices = [f"Made by ThinSlice {record.Version}."] * (record.Version != __version__)
            if self._names.model.has_other_weights(stored_model):
                release_notices.append("Made with another release of the model.")
            if state is OutputState.INTACT and not (self._options.overwrite and release_notices):
                return ExistingResult("up to date", " ".join([*release_notices, *record.Notices]), outputs, record)
        return None

    def validate_paths(self, stack: "DicomStack | None") -> None:
        """Raise ThinSliceError unless the outputs may be written. `stack` is the scan's, if it is DICOM."""
        outputs = self.outputs
        overwrite = self._options.overwrite
        inputs = self._item.scan.files
        record_file = RecordFile.from_output_stem(outputs.stem)
        record = record_file.results.get(self._options.format)
        may_replace = overwrite or bool(
            record
            and self._matches_job(record)
            and check_outputs(record, _apply_layout(outputs, record))[0] is not OutputState.MODIFIED
        )
        if record and outputs.result.exists() and not may_replace:
            origin = "with other settings" if self._is_same_scan(record) else "from another scan, or otherwise"
            raise ThinSliceError(f"{outputs.result} was made {origin}. Choose another output directory, or overwrite.")
        if not overwrite:
            self._require_consistent_directory()
        may_replace_by_path = {
            outputs.get_file_path(stem): may_replace for stem in (outputs.stem, *outputs.auxiliary_stems.values())
        }
        if path := outputs.transform:  # the results of several formats share it
            is_shared = any(path.name in other.Digests for other in record_file.results.values() if other is not record)
            may_replace_by_path[path] = may_replace or is_shared
        may_replace_by_path[record_file.path] = overwrite or bool(record_file.results)
        if not self._options.dry_run:
            make_directory(outputs.stem.parent)
        for path, is_replaceable in may_replace_by_path.items():
            if self._options.dry_run and (is_replaceable or not path.exists()):  # skips the probe, which writes
                continue
            if stack and self._options.format == "dicom" and path == outputs.result:
                from ..io.dicom.export import require_exportable

                require_exportable(stack, path, is_replaceable)
            else:
                require_writable(path, is_replaceable, inputs)

    def _require_consistent_directory(self) -> None:
        """Raise ThinSliceError if the result would give one name to two sets of weights, or to two scans."""
        if self._names.has_weights_conflict:
            raise ThinSliceError(
                f"The output directory holds results of {self._names.model.label} with other weights."
                " Choose another output directory.",
                hint=OptionHint("To make them again with these weights", "overwrite"),
            )
        for format, record in RecordFile.from_output_stem(self._unsuffixed.stem).results.items():
            result = replace(self._unsuffixed, options=replace(self._options, format=format)).result
            if record.Source and result.exists() and not self._is_same_scan(record):
                raise ThinSliceError(
                    f"{result} was made from another scan. Choose another output directory, or overwrite."
                )

    def find_superseded_outputs(self) -> list[OutputPaths]:
        """Return the stored outputs of this job. Call this before writing, which replaces their record."""
        return [outputs for outputs, _ in self._find_matching_results()]

    def remove_superseded_outputs(self, superseded_outputs: list[OutputPaths]) -> None:
        """Remove what `superseded_outputs` hold under other names. A result at another stem needs `overwrite`."""
        for outputs in superseded_outputs:
            if outputs.stem == self.outputs.stem:
                remove_renamed_files(outputs, self.outputs)
            elif self._options.overwrite:
                remove_outputs(outputs)


def _apply_layout(outputs: OutputPaths, record: OutputRecord) -> OutputPaths:
    """Return `outputs` with the file names that they had when `record` was written."""
    return replace(outputs, has_legacy_layout=record.Layout < CURRENT_LAYOUT)


def _compute_auxiliary_digest(source: ScanFiles, is_legacy: bool = False) -> str:
    """Return the source digest of a volume paired with the scan, or "" if it is unreadable: reading it reports that."""
    try:
        if is_legacy:
            return compute_legacy_source_digest(source)
        return source.compute_source_digest(source.compute_data_digests())
    except (ThinSliceError, OSError):
        return ""
