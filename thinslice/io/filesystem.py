"""Path validation and recursive file listing."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..errors import ThinSliceError


def require_existing_path(path: Path) -> None:
    """Raise ThinSliceError if `path` does not exist."""
    if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises on a name that is too long
        if os.path.islink(path):  # noqa: PTH114 - as above. The target is not named: it may identify a patient
            raise ThinSliceError(
                f"{path} is a symbolic link whose content is missing."
                " In a DataLad or git-annex data set, fetch it with `datalad get`. Otherwise repair the link."
            )
        raise ThinSliceError(f"No such file or folder: {path}. Check the name.")


def walk_files(directory: Path, excluded_directory: Path | None = None) -> Iterator[Path]:
    """Yield the non-hidden files below `directory` in sorted order, skipping `excluded_directory`.

    Symlinked directories are followed once each. A directory that cannot be listed is yielded itself.
    """
    visited = {excluded_directory.resolve()} if excluded_directory else set()

    def walk_directory(current_directory: Path) -> Iterator[Path]:
        visited.add(current_directory.resolve())
        try:
            names = sorted(os.listdir(current_directory))  # noqa: PTH208
        except OSError:
            yield current_directory
            return
        entries = [current_directory / name for name in names if not name.startswith(".")]
        # Includes broken symlinks.
        yield from (entry for entry in entries if entry.is_file() or not entry.exists())
        for entry in entries:
            if entry.is_dir() and entry.resolve() not in visited:
                yield from walk_directory(entry)

    return walk_directory(directory)
