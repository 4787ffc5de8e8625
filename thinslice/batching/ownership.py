"""Ownership of a batch's outputs: a file that has changed since it was written is the user's."""

from enum import Enum, auto

from ..errors import ThinSliceError
from ..io.files import read_volume
from .digests import compute_file_digest
from .outputs import OutputPaths
from .record import OutputRecord, RecordFile


class OutputState(Enum):
    """How a result's files compare with its record."""

    INTACT = auto()
    INCOMPLETE = auto()  # unfinished, or with files missing: recomputing it loses nothing
    MODIFIED = auto()


def compute_output_digests(outputs: OutputPaths) -> dict[str, str]:
    """Return the digest of each non-empty file of `outputs`, by its path relative to the result's directory."""
    return {
        file.relative_to(outputs.stem.parent).as_posix(): compute_file_digest(file) if file.exists() else "not fetched"
        for file in outputs.list_files()
        if not file.exists() or file.stat().st_size
    }


def check_outputs(record: OutputRecord, outputs: OutputPaths) -> tuple[OutputState, list[str]]:
    """Return the state of `outputs` against `record`, and the names of the modified outputs."""
    if not record.Finished:
        return OutputState.INCOMPLETE, []
    if not record.Digests and _matches_record_without_digests(record, outputs):
        return OutputState.INTACT, []
    digests = compute_output_digests(outputs)
    modified_names = [name.partition("/")[0] for name, digest in digests.items() if record.Digests.get(name) != digest]
    if modified_names:
        return OutputState.MODIFIED, list(dict.fromkeys(modified_names))
    return OutputState.INTACT if digests and digests == record.Digests else OutputState.INCOMPLETE, []


def _matches_record_without_digests(record: OutputRecord, outputs: OutputPaths) -> bool:
    """Return whether `outputs` look complete to a record of an older release, which holds at most their size."""
    if record.Bytes is not None:
        return outputs.compute_total_bytes() == record.Bytes
    try:
        return bool(read_volume(outputs.result).provenance)
    except ThinSliceError:
        return False


def remove_renamed_files(old_outputs: OutputPaths, new_outputs: OutputPaths) -> None:
    """Remove the files of `old_outputs` that `new_outputs`, which replace them at the same stem, name otherwise."""
    if len(RecordFile.from_output_stem(old_outputs.stem).results) == 1:  # else another format's result shares them
        old_files, new_files = (
            {*outputs.list_files(), *outputs.list_auxiliary_sidecars()} for outputs in (old_outputs, new_outputs)
        )
        for file in old_files - new_files:
            file.unlink(missing_ok=True)


def remove_outputs(outputs: OutputPaths) -> None:
    """Remove the superseded `outputs` and their record. Files that another format's result shares are kept."""
    record_file = RecordFile.from_output_stem(outputs.stem)
    if len(record_file.results) == 1:
        files = [*outputs.list_files(), *outputs.list_auxiliary_sidecars(), outputs.preview, record_file.path]
    else:
        files = [file for file in outputs.list_files() if file.is_relative_to(outputs.result)]
    for file in files:
        file.unlink(missing_ok=True)
    if outputs.result.is_dir() and not outputs.result.is_symlink() and not any(outputs.result.iterdir()):
        outputs.result.rmdir()
