"""Export of a result as a derived MR series in its source's study."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.uid import generate_uid

from ...errors import ThinSliceError
from ...volumes.volume import Grid, Volume
from ..atomic_write import require_writable, write_atomically
from ..quantization import choose_quantization
from .attributes import format_decimal_strings
from .derived_header import build_derived_header, require_mr_modality
from .frames import read_frames
from .stacks import DicomStack

ALIGNED_EXPORT_MESSAGE = (
    "An aligned result has left its scan's frame of reference, so it cannot join its study. Write a file."
)
# Slicer 5.10 has pydicom 2, and 5.12 has pydicom 3.
DCMWRITE_OPTIONS: dict[str, Any] = (
    {"write_like_original": False} if pydicom.__version__ < "3" else {"enforce_file_format": True}
)


def require_exportable(source: DicomStack, output_directory: Path, overwrite: bool) -> None:
    """Raise ThinSliceError unless `source` is MR and `output_directory` can be written.

    Even with `overwrite`, only a series exported by ThinSlice is replaced.
    """
    require_mr_modality(source.first_frame.read_full_header())
    require_writable(output_directory, overwrite, {file.parent for file in source.files}, is_directory=True)
    if output_directory.exists() and not all(map(_is_exported_file, output_directory.iterdir())):
        raise ThinSliceError(
            f"{output_directory} holds other files than a series from ThinSlice. Choose an empty or new directory."
        )


def _is_exported_file(path: Path) -> bool:
    if path.is_file() and not path.stat().st_size:  # an empty file holds no data to lose
        return path.suffix == ".dcm"
    return path.is_file() and any(frame.provenance for frame in read_frames(path))


def write_series(
    volume: Volume, source: DicomStack, output_directory: Path, fused_stacks: Sequence[DicomStack] = ()
) -> None:
    """Write `volume` to `output_directory` atomically, one file per slice.

    The slices lie in the plane of `source`, unless the result was reformatted. The header also references
    `fused_stacks`.
    """
    assert volume.provenance
    if volume.provenance.aligned:
        raise ThinSliceError(ALIGNED_EXPORT_MESSAGE)
    grid = volume.grid
    slice_axis, row_axis, column_axis = (0, 1, 2) if volume.provenance.reformat else _match_source_axes(source, grid)
    slope, stored_dtype = choose_quantization(volume.voxels)
    header = build_derived_header(volume, slice_axis, source, fused_stacks)
    header.ImageOrientationPatient = format_decimal_strings([*grid.directions[column_axis], *grid.directions[row_axis]])
    header.PixelSpacing = format_decimal_strings([grid.spacing[row_axis], grid.spacing[column_axis]])
    header.SliceThickness = header.SpacingBetweenSlices = format_decimal_strings([grid.spacing[slice_axis]])[0]
    header.Rows = grid.shape[row_axis]
    header.Columns = grid.shape[column_axis]
    header.SamplesPerPixel = 1
    header.BitsAllocated = header.BitsStored = 16
    header.HighBit = 15
    header.PixelRepresentation = int(stored_dtype == "<i2")
    if slope != 1:
        header.RescaleSlope = f"{slope:.6g}"
        header.RescaleIntercept = "0"
        header.RescaleType = "US"
    # A round trip leaves raw elements, which are written without re-encoding.
    header = pydicom.dcmread(io.BytesIO(_encode_dataset(header)))
    with write_atomically(output_directory) as temporary_directory:
        temporary_directory.mkdir()
        for instance_number, slice_voxels in enumerate(volume.voxels.transpose(slice_axis, row_axis, column_axis), 1):
            header.SOPInstanceUID = header.file_meta.MediaStorageSOPInstanceUID = generate_uid(None)
            header.InstanceNumber = instance_number
            header.ImagePositionPatient = format_decimal_strings(
                list(volume.origin + (instance_number - 1) * volume.axis_vectors[slice_axis])
            )
            header.add_new("PixelData", "OW", np.rint(slice_voxels / slope).astype(stored_dtype).tobytes())
            (temporary_directory / f"{instance_number:04}.dcm").write_bytes(_encode_dataset(header))


def _encode_dataset(header: pydicom.Dataset) -> bytes:
    """Serialize `header` in memory, because pydicom would wrap a disk-full OSError in its own exception."""
    stream = io.BytesIO()
    pydicom.dcmwrite(stream, header, **DCMWRITE_OPTIONS)
    return stream.getvalue()


def _match_source_axes(source: DicomStack, grid: Grid) -> tuple[int, int, int]:
    """Return the axes of `grid` closest to the slice, row-index and column-index directions of `source`."""
    column_axis, row_axis = (
        int(np.abs(grid.directions @ direction).argmax())
        for direction in np.reshape(source.first_frame.orientation, (2, 3))
    )
    row_axis = row_axis if row_axis != column_axis else (column_axis + 1) % 3  # a grid at 45 degrees to the source
    return 3 - column_axis - row_axis, row_axis, column_axis
