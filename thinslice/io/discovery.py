"""Scan discovery in files, directory trees and BIDS data sets, for every supported format."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import ThinSliceError, UnsupportedScanError
from ..volumes.validation import is_label_map
from ..volumes.volume import Volume
from .bids import is_bids_root, resolve_raw_directory
from .files import read_volume
from .filesystem import require_existing_path, walk_files
from .formats import find_sibling_file, get_volume_suffix, has_dicom_content
from .identity import ScanIdentity
from .image_2d import is_2d_image

if TYPE_CHECKING:
    from .dicom.stacks import DicomStack

_log = logging.getLogger(__name__)
_UNSUPPORTED_SUFFIXES = (".par", ".mnc", ".mif", ".mif.gz", ".head", ".gipl", ".vtk", ".zip")


@dataclass(frozen=True)
class DiscoveredScan:
    """A discovered scan whose voxels have not been read. `error` is set if it is known to be unreadable."""

    name: str  # path relative to the search root, plus the series label for DICOM
    path: Path  # the volume file, or the common directory of a DICOM stack's files
    stack: "DicomStack | None" = None
    error: ThinSliceError | None = None
    series_directory: str = ""  # a DICOM stack's directory, relative to the search root

    @cached_property
    def identity(self) -> ScanIdentity:
        """What the scan's header, name and sidecars say it is."""
        if self.stack:
            return ScanIdentity.from_dicom_stack(self.stack)
        return ScanIdentity.from_file(self.path, self.name)

    @property
    def is_readable(self) -> bool:
        """Whether no error is known of the scan before its voxels are read."""
        return not (self.error or (self.stack and self.stack.error))

    def read_volume(self) -> Volume:
        """Read the volume, or raise the stored `error`."""
        if self.error:
            raise self.error
        if self.stack is None:
            return read_volume(self.path)
        from .dicom.reader import read_stack  # pydicom is slow to import

        return read_stack(self.stack)


def find_scans(
    sources: Sequence[Path], excluded_directory: Path | None = None, include_2d_images: bool = False
) -> list[DiscoveredScan]:
    """Return every scan in the files and directories `sources`, including unreadable ones.

    `excluded_directory` is not searched. With `include_2d_images`, 2-D images are returned if no volume is found.
    """
    for source in sources:
        require_existing_path(source)
    source_paths = [Path(os.path.abspath(source)) for source in sources]  # noqa: PTH100 - do not resolve symlinks
    root = _find_common_directory([path if path.is_dir() else path.parent for path in source_paths])
    files = list(dict.fromkeys(file for path in source_paths for file in _list_source_files(path, excluded_directory)))
    scans = [DiscoveredScan(_get_relative_name(file, root), file) for file in files if _is_volume_file(file)]
    unsupported_files = [file for file in files if file.name.lower().endswith(_UNSUPPORTED_SUFFIXES)]
    format_error = UnsupportedScanError("ThinSlice does not read this format. Convert it to NIfTI, or unpack it.")
    scans += [DiscoveredScan(_get_relative_name(file, root), file, error=format_error) for file in unsupported_files]
    dicom_candidates = [
        file
        for file in files
        if not (_has_volume_format(file) or file in unsupported_files or file.suffix.lower() == ".json")
    ]
    scans += _find_dicom_scans(dicom_candidates, root) if dicom_candidates else []
    images_2d = [
        DiscoveredScan(_get_relative_name(file, root), file)
        for file in files
        if include_2d_images and is_2d_image(file)
    ]
    return scans or images_2d


def _find_common_directory(directories: Sequence[Path]) -> Path | None:
    return Path(os.path.commonpath(directories)) if len({directory.anchor for directory in directories}) == 1 else None


def _get_relative_name(path: Path, root: Path | None) -> str:
    return (path.relative_to(root) if root and path.is_relative_to(root) else path).as_posix()


def _list_source_files(source: Path, excluded_directory: Path | None) -> Iterator[Path]:
    if not source.is_dir():
        yield source
    elif is_bids_root(source):  # derivatives/ and sourcedata/ would duplicate the scans
        subjects = sorted(resolve_raw_directory(source).glob("sub-*/"))
        yield from (file for subject in subjects for file in walk_files(subject, excluded_directory))
    else:
        yield from walk_files(source, excluded_directory)


def _has_volume_format(path: Path) -> bool:
    return bool(get_volume_suffix(path)) and not has_dicom_content(path)


def _is_volume_file(path: Path) -> bool:
    """Return whether `path` names a volume. A complete .hdr/.img pair counts once, by its header."""
    return _has_volume_format(path) and not (
        get_volume_suffix(path).startswith(".img") and find_sibling_file(path, ".hdr", ".hdr.gz")
    )


def _find_dicom_scans(files: list[Path], root: Path | None) -> Iterator[DiscoveredScan]:
    from .dicom.stacks import index_dicom_files  # pydicom is slow to import

    dicom_index = index_dicom_files(files)
    directories = [
        _find_common_directory([file.parent for file in stack.files]) or stack.first_frame.path.parent
        for stack in dicom_index.stacks
    ]
    names = [
        f"{_get_relative_name(directory, root)} series-{stack.label.partition('.')[0]}"
        for stack, directory in zip(dicom_index.stacks, directories, strict=True)
    ]
    total_counts = Counter(names)
    seen_counts: Counter[str] = Counter()
    for stack, directory, name in zip(dicom_index.stacks, directories, names, strict=True):
        seen_counts[name] += 1
        unique_name = f"{name}.{seen_counts[name]}" if total_counts[name] > 1 else name
        yield DiscoveredScan(unique_name, directory, stack, series_directory=_get_relative_name(directory, root))
    yield from (
        DiscoveredScan(_get_relative_name(path, root), path, error=error)
        for path, error in dicom_index.unreadable.items()
    )


def read_scans(
    scans: Sequence[DiscoveredScan], on_error: Callable[[DiscoveredScan, ThinSliceError], None] | None = None
) -> Iterator[tuple[DiscoveredScan, Volume]]:
    """Yield each acquired scan of `scans` with its volume.

    ThinSlice's results, label maps, localizers and time series are logged and skipped. An unreadable scan is passed to
    `on_error`; without it, the error is raised.
    """
    for scan in scans:
        try:
            volume = scan.read_volume()
            if volume.provenance and volume.provenance.is_estimate:
                raise UnsupportedScanError("It is a result of ThinSlice.")
            if is_label_map(volume.voxels):
                raise UnsupportedScanError("It is a label map.")
        except UnsupportedScanError as error:
            _log.info("Left out %s. %s", scan.name, error.message)
        except ThinSliceError as error:
            if on_error is None:
                raise
            on_error(scan, error)
        else:
            yield scan, volume
