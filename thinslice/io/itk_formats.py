"""NRRD and MetaImage files, through SimpleITK."""

import ctypes
import errno
import math
import sys
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from ..errors import ThinSliceError, build_truncated_file_error
from ..volumes.sitk_conversion import convert_from_sitk, convert_to_sitk
from ..volumes.validation import require_single_volume
from ..volumes.volume import Volume, VolumeMetadata
from .formats import NRRD_SUFFIXES, get_volume_suffix
from .text_headers import MM_PER_UNIT, TextHeader

_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS
_METAIMAGE_UNITS = ("um", "mm", "cm")


def read_itk_file(path: Path) -> Volume:
    """Read a NRRD or MetaImage file, applying the length unit and intensity scaling in its header."""
    header = TextHeader.from_file(path)
    reader = sitk.ImageFileReader()
    # Select the ImageIO explicitly: ITK's detection by suffix is case-sensitive.
    reader.SetImageIO("NrrdImageIO" if get_volume_suffix(path) in NRRD_SUFFIXES else "MetaImageIO")
    reader.SetFileName(_format_itk_path(path))
    try:
        reader.ReadImageInformation()
        require_single_volume(reader.GetSize(), reader.GetNumberOfComponents(), str(path))
        if get_volume_suffix(path) not in NRRD_SUFFIXES:
            _require_complete_metaimage(path, header, reader)
        volume = convert_from_sitk(reader.Execute())
        slope, offset = (
            float(header.fields.get(f"ElementToIntensityFunction{name}", 0)) for name in ("Slope", "Offset")
        )
    except (RuntimeError, ValueError, zlib.error) as error:
        raise ThinSliceError(
            f"Cannot read {path}: it is cut short, damaged or not what its name says ({_extract_itk_message(error)})."
        ) from error
    units = header.get_length_units()
    unit_lengths_mm = np.resize([MM_PER_UNIT[unit] for unit in units], 3)
    voxels = volume.voxels * np.float32(slope or 1) + np.float32(offset) if slope or offset else volume.voxels
    notices = (
        () if header.has_orientation else ("The header holds no orientation, so its axes were taken as they lie.",)
    )
    scaled_volume = replace(
        volume,
        voxels=voxels,
        origin=volume.origin * unit_lengths_mm,
        axis_vectors=volume.axis_vectors * unit_lengths_mm,
    )
    length_unit = units[0] if np.ptp(unit_lengths_mm) == 0 and unit_lengths_mm[0] != 1 else "mm"
    metadata = VolumeMetadata(notices=notices, length_unit=length_unit, has_orientation=header.has_orientation)
    return replace(scaled_volume, header=metadata)


def _require_complete_metaimage(path: Path, header: TextHeader, reader: sitk.ImageFileReader) -> None:
    """Raise ThinSliceError if the voxel data is truncated, which ITK would silently pad with zeros."""
    data_filename = header.fields.get("ElementDataFile", "")
    if data_filename.startswith("LIST") or "%" in data_filename:
        raise ThinSliceError(f"{path} keeps each slice in a file of its own. Save it as one .mha file.")
    data_file, data_offset = (
        (path, header.length) if data_filename.upper() == "LOCAL" else (path.parent / data_filename, 0)
    )
    data_offset += max(int(header.fields.get("HeaderSize", 0)), 0)
    expected_bytes = math.prod(reader.GetSize()) * sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
    is_compressed = header.fields.get("CompressedData", "").lower() == "true"
    if is_compressed:
        actual_bytes = _count_decompressed_bytes(data_file, data_offset)
    else:
        actual_bytes = data_file.stat().st_size - data_offset
    if actual_bytes < expected_bytes:
        raise build_truncated_file_error(path)


def _count_decompressed_bytes(file: Path, data_offset: int) -> int:
    decompressor = zlib.decompressobj(_ZLIB_OR_GZIP)
    with file.open("rb") as stream:
        stream.seek(data_offset)
        return sum(len(decompressor.decompress(chunk)) for chunk in iter(lambda: stream.read(2**16), b""))


def write_itk_file(volume: Volume, path: Path) -> None:
    """Write a NRRD or MetaImage file, and verify its size: ITK's NRRD writer does not report a full disk.

    Lengths are written in the scan's unit, so that the result overlays it in ITK, which ignores units.
    """
    ascii_path = path.with_name("volume" + get_volume_suffix(path))
    is_nrrd = get_volume_suffix(path) in NRRD_SUFFIXES
    unit = volume.header.length_unit.replace("µ", "u").replace("μ", "u")
    unit = unit if is_nrrd or unit in _METAIMAGE_UNITS else "mm"
    origin, axis_vectors = (lengths / MM_PER_UNIT[unit] for lengths in (volume.origin, volume.axis_vectors))
    image = convert_to_sitk(
        replace(volume, origin=origin, axis_vectors=axis_vectors, header=VolumeMetadata(is_3d=volume.header.is_3d))
    )
    if unit != "mm":
        image.SetMetaData(*(("space units", " ".join([f'"{unit}"'] * 3)) if is_nrrd else ("DistanceUnit_", unit)))
    try:
        sitk.WriteImage(image, _format_itk_path(ascii_path))
    except RuntimeError as error:
        raise OSError(_extract_itk_message(error)) from error
    if ascii_path.stat().st_size < TextHeader.from_file(ascii_path).length + volume.voxels.nbytes:
        raise OSError(errno.ENOSPC, "No space left on device")
    if unit != "mm":
        _rename_unit_placeholder(ascii_path, is_nrrd)
    ascii_path.replace(path)


def _rename_unit_placeholder(path: Path, is_nrrd: bool) -> None:
    """Turn the custom key that holds the length unit into the format's own field, which ITK does not write."""
    placeholder, field = (
        (b"\nspace units:=", b"\nspace units: ") if is_nrrd else (b"\nDistanceUnit_", b"\nDistanceUnits")
    )
    with path.open("r+b") as file:
        header = file.read(TextHeader.from_file(path).length)
        file.seek(0)
        file.write(header.replace(placeholder, field))


def _format_itk_path(path: Path) -> str:
    """Return `path` as a narrow string for ITK. Windows requires ASCII, which the 8.3 short name usually is."""
    name = str(path)
    if sys.platform == "win32" and not name.isascii():
        existing_path = path if path.exists() else path.parent
        short_path_buffer = ctypes.create_unicode_buffer(2**15)
        ctypes.windll.kernel32.GetShortPathNameW(
            str(existing_path.absolute()), short_path_buffer, len(short_path_buffer)
        )
        name = str(Path(short_path_buffer.value, path.relative_to(existing_path))) if short_path_buffer.value else name
    if name.encode("ascii" if sys.platform == "win32" else "utf-8", "replace").decode() != name:
        raise ThinSliceError(f"NRRD and MetaImage do not support the characters in {path}. Rename it, or use NIfTI.")
    return name


def _extract_itk_message(error: Exception) -> str:
    return str(error).strip().splitlines()[-1].rpartition("): ")[2].rstrip(".")
