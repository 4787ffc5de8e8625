"""File locks that let several batches share an output directory. The system releases them if a process dies."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from ..errors import ThinSliceError
from ..io.atomic_write import TEMPORARY_PREFIX


def get_lock_path(output_directory: Path, name: str) -> Path:
    """Return the file of the lock `name` in `output_directory`."""
    return output_directory / f"{TEMPORARY_PREFIX}{name}.lock"


@contextmanager
def hold_lock(path: Path) -> Iterator[Path]:
    """Wait for the lock file `path`, hold it during the block, and remove it."""
    from filelock import FileLock  # Slicer loads this file before any package is installed

    lock = FileLock(path)
    try:
        lock.acquire()
    except OSError as error:
        raise ThinSliceError(f"Cannot write {path.parent}: {error.strerror}. Write elsewhere.") from error
    try:
        yield path
    finally:
        # Removed while it is held: a waiting process detects the removal and locks a new file. On Windows the removal
        # fails here, and filelock does it on release.
        with suppress(OSError):
            path.unlink()
        lock.release()


def is_lock_held(path: Path) -> bool:
    """Return whether a running process holds the lock file `path`."""
    from filelock import FileLock

    try:
        with FileLock(path, timeout=0):
            return False
    except OSError:  # filelock's Timeout, or another user's file
        return True


def hold_directory_lock(output_directory: Path) -> AbstractContextManager[Path]:
    """Return the lock that guards the files that all batches in `output_directory` share."""
    return hold_lock(get_lock_path(output_directory, "directory"))
