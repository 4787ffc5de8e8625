"""SHA-256 digests that identify a batch's scans, models and options in stored records."""

import hashlib
from pathlib import Path

from ..io.filesystem import require_existing_path


def compute_name_digest(name: str) -> str:
    """Return a 12-character digest of a scan's path `name`, which may contain a patient's name."""
    return compute_value_digest(name)[:12]


def compute_value_digest(value: object) -> str:
    """Return the SHA-256 hex digest of `repr(value)`."""
    return hashlib.sha256(repr(value).encode()).hexdigest()


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 hex digest of the contents of `path`."""
    require_existing_path(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
