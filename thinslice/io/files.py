"""Format-independent reading and writing of volumes."""

from collections.abc import Iterable
from pathlib import Path

from ..errors import ThinSliceError
from ..volumes.volume import Volume
from .atomic_write import require_writable, write_atomically
from .filesystem import require_existing_path
from .formats import (
    METAIMAGE_SUFFIXES,
    NIFTI_SUFFIXES,
    NRRD_SUFFIXES,
    get_volume_suffix,
    require_volume_name,
    resolve_file_pair,
)
from .identity import ScanIdentity
from .image_2d import is_2d_image, read_2d_image
from .quantization import quantize_to_int16
from .thickness import read_thickness_metadata

# Each format's library is slow to import, so it is imported where it is used.


def read_volume(path: Path, series: str | None = None) -> Volume:
    """Read a volume file, a 2-D image, a multi-frame DICOM file or a DICOM directory.

    `series` selects one of several DICOM stacks by label, series number or description.
    """
    require_existing_path(path)
    try:
        if is_dicom(path):
            from .dicom.reader import open_stack, read_stack

            return read_stack(open_stack(path, series))
        if series is not None:
            raise ThinSliceError(f"series={series!r} requires DICOM input, but {path} is not DICOM. Omit series.")
        if is_2d_image(path):
            return read_2d_image(path)
        if get_volume_suffix(path) in (*NRRD_SUFFIXES, *METAIMAGE_SUFFIXES):
            from .itk_formats import read_itk_file

            volume = read_itk_file(path)
        else:
            from .nifti import read_nibabel_file

            volume = read_nibabel_file(path)
        volume = ScanIdentity.from_file(path).apply_to_volume(volume)
        return read_thickness_metadata(path).apply_to_volume(volume)
    except OSError as error:
        raise ThinSliceError(f"Cannot read {path}: {error.strerror or error}.") from error


def is_dicom(path: Path) -> bool:
    """Return whether `path` is treated as DICOM: a directory, or a file with no other format's suffix."""
    return path.is_dir() or not (get_volume_suffix(path) or is_2d_image(path))


def require_volume_writable(path: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Raise ThinSliceError unless `path` names a writable volume file that is none of `inputs`."""
    input_files = [file for source in inputs for file in resolve_file_pair(source, must_exist=False)]
    for file in dict.fromkeys(resolve_file_pair(path, must_exist=False)):
        require_writable(file, overwrite, input_files)
    require_volume_name(path)


def write_volume(volume: Volume, path: Path, int16: bool = False) -> None:
    """Write `volume` atomically, in the format of the suffix of `path`. `int16` quantizes the voxels."""
    require_volume_name(path)
    volume, slope = quantize_to_int16(volume) if int16 else (volume, 1)
    if slope != 1 and get_volume_suffix(path) not in NIFTI_SUFFIXES:
        raise ThinSliceError(
            f"int16 needs a scale factor of {slope:g}, which {path.name} cannot store. Write NIfTI, or omit int16."
        )
    with write_atomically(path) as temporary_path:
        if get_volume_suffix(path) in (*NRRD_SUFFIXES, *METAIMAGE_SUFFIXES):
            from . import itk_formats

            itk_formats.write_itk_file(volume, temporary_path)
        else:
            from . import nifti

            nifti.write_nibabel_file(volume, temporary_path, slope)
        for companion_file in set(resolve_file_pair(temporary_path, must_exist=False)) - {temporary_path}:
            companion_file.replace(path.with_name(companion_file.name))
