"""The JSON record next to a batch result, which links each output format to its source and settings."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from .. import __version__
from ..io.atomic_write import write_atomically
from ..io.bids import is_own_dataset
from .digests import compute_name_digest
from .migration import migrate_legacy_record

BATCH_TABLE_FILENAME = "thinslice-batch.csv"
CURRENT_LAYOUT = 2  # see `OutputRecord.Layout`
_RECORD_KEY = "ThinSlice"


@dataclass(frozen=True)
class OutputRecord:
    """The record of one result. Field names are stored keys.

    It is written unfinished first, to reserve the output name, and again when the result is complete.
    """

    Source: str = ""  # digest of the scan
    Settings: dict[str, Any] = field(default_factory=dict)  # non-default options
    Version: str = __version__
    Finished: bool = False
    Bytes: int | None = None
    Notices: Sequence[str] = ()
    Figures: dict[str, Any] = field(default_factory=dict)  # for the table and the quality page
    Fingerprint: str = ""  # 0.2.0 stored this instead of Source and Settings
    Method: str = ""
    ModelName: str = ""
    ModelDigest: str = ""  # of the model file
    Digests: dict[str, str] = field(default_factory=dict)  # of each output file, by path relative to the record
    Unfused: dict[str, str] = field(default_factory=dict)  # why a stack was not fused, by its index among those offered
    Layout: int = 0  # the version of the file names; 0 if a BIDS uncertainty map has the scan's suffix


@dataclass(frozen=True)
class RecordFile:
    """The records of the results that share an output stem. It is empty unless a batch wrote the file."""

    path: Path
    scan_digest: str = ""  # `compute_name_digest` of the scan's name
    results: dict[str, OutputRecord] = field(default_factory=dict)  # by format
    description: str = ""
    provenance: dict[str, Any] = field(default_factory=dict)  # the fields of `Provenance`

    @classmethod
    def from_output_stem(cls, output_stem: Path) -> "RecordFile":
        """Read the record file of `output_stem`, the result's path without a suffix."""
        path = output_stem.with_name(output_stem.name + ".json")
        try:
            sidecar = json.loads(path.read_bytes())
            content = sidecar[_RECORD_KEY]
            stored_records = content["Results"] if "Results" in content else migrate_legacy_record(content)
            return cls(
                path,
                content.get("Scan", ""),
                {format: OutputRecord(**record) for format, record in stored_records.items()},
                str(sidecar.get("Description", "")),
                dict(sidecar.get("Provenance", {})),
            )
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return cls(path)

    def write_record(self, scan_name: str, format: str, record: OutputRecord, sidecar: dict[str, Any]) -> None:
        """Atomically store `record` under `format`, keeping other formats. `sidecar` holds the other top-level keys."""
        results = {
            name: {key: value for key, value in asdict(format_record).items() if value}
            for name, format_record in (self.results | {format: record}).items()
        }
        with write_atomically(self.path) as temporary_path:
            temporary_path.write_text(
                json.dumps(
                    sidecar | {_RECORD_KEY: {"Scan": compute_name_digest(scan_name), "Results": results}}, indent=2
                )
            )


@dataclass(frozen=True)
class StoredResult:
    """A result in an output directory. `path` is its file or DICOM directory."""

    path: Path
    record: OutputRecord
    record_file: RecordFile


def is_batch_directory(directory: Path) -> bool:
    """Return whether a batch has written to `directory`. At the participant level, it writes no table."""
    return os.path.lexists(directory / BATCH_TABLE_FILENAME) or is_own_dataset(directory)


def find_stored_results(output_directory: Path) -> Iterator[StoredResult]:
    """Yield each recorded result in `output_directory`, except in the output directories of other batches."""
    for directory, subdirectories, filenames in output_directory.walk():
        subdirectories[:] = sorted(
            name for name in subdirectories if not (name.startswith(".") or is_batch_directory(directory / name))
        )
        for filename in sorted(name for name in filenames if name.endswith(".json") and "thin" in name):
            stem = directory / filename.removesuffix(".json")
            record_file = RecordFile.from_output_stem(stem)
            for format, record in record_file.results.items():
                path = stem if format == "dicom" else stem.with_name(f"{stem.name}.{format}")
                if os.path.lexists(path):
                    yield StoredResult(path, record, record_file)
