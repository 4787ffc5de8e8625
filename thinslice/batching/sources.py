"""The input files of a batch job, and the digests by which a rerun recognizes them."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..errors import ThinSliceError
from ..io.discovery import DiscoveredScan
from ..io.files import read_volume
from ..io.filesystem import require_existing_path
from ..io.formats import get_volume_suffix, resolve_file_pair
from ..io.thickness import read_thickness_metadata
from ..volumes.volume import Volume
from .digests import compute_file_digest, compute_value_digest

if TYPE_CHECKING:
    from ..io.dicom.stacks import DicomStack

_DETACHED_HEADER_SUFFIXES = (".mhd", ".nhdr")


@dataclass(frozen=True)
class ScanFiles:
    """The files of one volume. It holds no voxels or headers, so it can be sent to cluster workers."""

    name: str  # relative to the input directory
    files: tuple[Path, ...]
    stack_digest: str = ""  # `DicomStack.digest`, or "" for other formats
    notices: tuple[str, ...] = ()
    frames: tuple[tuple[Path, int], ...] = ()  # the file and index of each frame of a DICOM stack
    stack_label: str = ""
    stack_discriminator: str = ""
    thickness_mm: float | None = None  # from the thickness table; it overrides the recorded one

    @classmethod
    def from_scan(cls, scan: DiscoveredScan) -> "ScanFiles":
        """Collect the files of the discovered `scan`."""
        if not (stack := scan.stack):
            return cls(scan.name, (scan.path,))
        frames = tuple((frame.path, frame.index) for frame in stack.frames)
        notices = tuple(stack.notices)
        return cls(scan.name, tuple(stack.files), stack.digest, notices, frames, stack.label, stack.discriminator)

    def read_volume(self) -> "tuple[Volume, DicomStack | None]":
        """Return the volume with `thickness_mm` applied, and its stack if it is DICOM."""
        volume, stack = self._read_files()
        if not self.thickness_mm:
            return volume, stack
        header = replace(volume.header, thickness_source="given", thickness_error="")
        if volume.thickness:
            notice = f"The thickness table's {self.thickness_mm:g} mm replaces the recorded {volume.thickness:g} mm."
            header = replace(header, notices=(*header.notices, notice))
        return replace(volume, thickness=self.thickness_mm, header=header), stack

    def read_recorded_thickness(self) -> float | None:
        """Return the slice thickness in mm that the header or a sidecar states, without reading the voxels."""
        if not self.stack_digest:
            return read_thickness_metadata(self.files[0]).thickness_mm
        from ..io.dicom.frames import read_frames  # pydicom is slow to import

        path, index = self.frames[0]
        try:
            return read_frames(path)[index].thickness
        except ThinSliceError:  # reading the volume reports it
            return None

    def _read_files(self) -> "tuple[Volume, DicomStack | None]":
        if not self.stack_digest:
            return read_volume(self.files[0]), None
        from ..io.dicom.frames import read_frames  # pydicom is slow to import
        from ..io.dicom.reader import read_stack
        from ..io.dicom.stacks import DicomStack

        frames_by_file = {file: read_frames(file) for file in self.files}
        frames = [frames_by_file[file][index] for file, index in self.frames]
        stack = DicomStack(frames, self.stack_label, None, list(self.notices), self.stack_discriminator)
        return read_stack(stack), stack

    def compute_data_digests(self) -> list[str]:
        """Return a digest of each file that holds the volume's header or voxels."""
        path = self.files[0]
        require_existing_path(path)
        files = self.files if self.stack_digest else dict.fromkeys(resolve_file_pair(path))
        digests = list(map(compute_file_digest, files))
        if not self.stack_digest and get_volume_suffix(path) in _DETACHED_HEADER_SUFFIXES:
            # The header may name its data files by a list or a pattern, which the reader resolves.
            digests.append(hashlib.sha256(np.ascontiguousarray(read_volume(path).voxels).data).hexdigest())
        return digests

    def compute_source_digest(self, data_digests: list[str]) -> str:
        """Return a digest of the inputs that affect a result: stack, slice thickness and `data_digests`."""
        metadata = read_thickness_metadata(self.files[0])
        acquisition = (metadata.is_3d, metadata.pass_count)  # omitted if unknown, which keeps stored digests valid
        known_acquisition = acquisition if any(acquisition) else ()
        return compute_value_digest(
            (self.stack_digest, metadata.thickness_mm, sorted(data_digests), *known_acquisition)
        )
