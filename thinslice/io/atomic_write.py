"""Atomic writes, and validation of output paths against accidental overwriting."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import OptionHint, ThinSliceError

TEMPORARY_PREFIX = ".thinslice-"
_MAX_NAME_LENGTH = 255
_REMEDIES = {errno.ENOSPC: "Free space or write elsewhere.", errno.ENAMETOOLONG: "Choose a shorter name."}


def require_writable(path: Path, overwrite: bool, inputs: Iterable[Path] = (), is_directory: bool = False) -> None:
    """Raise ThinSliceError unless `path` can be written; call this before any expensive work.

    `path` may never be one of `inputs`, and may exist only with `overwrite`. With `is_directory`, an empty directory
    counts as new.
    """
    with _translate_write_errors(path):
        if len(path.name) > _MAX_NAME_LENGTH:  # Windows would report a misleading "path not found"
            raise OSError(errno.ENAMETOOLONG, "The name is too long")
        if path.exists() and path.is_dir() != is_directory:
            actual_type, expected_type = ("file", "directory") if is_directory else ("directory", "file")
            raise ThinSliceError(f"{path} is a {actual_type}. Name a {expected_type} to write.")
        if not path.absolute().parent.is_dir():
            raise ThinSliceError(f"The directory {path.parent} does not exist. Create it, or write elsewhere.")
        if path.is_symlink() and not path.exists() and (is_directory or not overwrite):
            raise ThinSliceError(f"{path} is a symbolic link whose target is missing. Remove it, or write elsewhere.")
        if path.exists():
            if any(source.exists() and path.samefile(source) for source in inputs):
                raise ThinSliceError(f"{path} is also the input. Choose another name for the output.")
            if not overwrite and not (is_directory and not any(path.iterdir())):
                raise ThinSliceError(
                    f"{path} already exists. Choose another name.", hint=OptionHint("To replace it", "overwrite")
                )
    with _create_temporary_directory(path):
        pass  # probes write permission in the output's directory


def make_directory(path: Path) -> None:
    """Create the directory `path` and its parents, if they do not exist."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ThinSliceError(f"Cannot create the directory {path}: {error.strerror}. Choose another.") from error


@contextmanager
def _translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an OSError raised while writing `path` into a ThinSliceError with a remedy."""
    try:
        yield
    except OSError as error:
        remedy = _REMEDIES.get(error.errno or 0, "Write elsewhere.")
        raise ThinSliceError(f"Cannot write {path}: {error.strerror or error}. {remedy}") from error


@contextmanager
def _create_temporary_directory(path: Path) -> Iterator[Path]:
    """Yield a temporary directory next to `path`, and remove it afterwards.

    `tempfile` is avoided: on Windows it retries for hours without write permission, and its files keep owner-only
    permissions.
    """
    with _translate_write_errors(path):
        parent = path if _must_keep_directory(path) else path.absolute().parent
        (temporary_directory := parent / (TEMPORARY_PREFIX + secrets.token_hex(6))).mkdir()
        try:
            yield temporary_directory
        finally:
            shutil.rmtree(temporary_directory, ignore_errors=True)


def _must_keep_directory(path: Path) -> bool:
    """Return whether `path` is a directory that must be filled in place, because a rename would fail or detach it."""
    return path.is_dir() and (
        path.is_symlink() or os.path.ismount(path) or path.samefile(".") or not os.access(path / "..", os.W_OK)
    )


def _replace_files(source_directory: Path, target_directory: Path) -> None:
    for old_file in filter(Path.is_file, list(target_directory.iterdir())):
        old_file.unlink()
    for new_file in list(source_directory.iterdir()):
        shutil.move(new_file, target_directory / new_file.name)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the name of `path`, and move it to `path` if the block raises nothing.

    The block may create either a file or a directory at the temporary path.
    """
    with _create_temporary_directory(path) as temporary_directory:
        temporary_path = temporary_directory / (path.name or "directory")
        yield temporary_path
        if temporary_path.is_dir() and path.is_dir():  # a directory cannot be replaced by a single rename
            if _must_keep_directory(path):
                _replace_files(temporary_path, path)
                return
            try:
                path.rename(temporary_directory / ("older" if temporary_path.name == "old" else "old"))
            except OSError as error:
                if error.errno not in (errno.EBUSY, errno.EXDEV):  # a bind mount, which ismount does not detect
                    raise
                _replace_files(temporary_path, path)
                return
        temporary_path.replace(path)
