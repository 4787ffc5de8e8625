"""Reading a stack of DICOM images as a volume."""

import warnings
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pydicom

from ...errors import ThinSliceError, UnsupportedScanError, build_truncated_file_error
from ...volumes.validation import require_size_within_limit
from ...volumes.volume import Volume, VolumeMetadata
from ..filesystem import require_existing_path, walk_files
from ..thickness import read_thickness_metadata
from .acquisition_times import read_pass_count
from .frames import DicomFrame
from .grouping import MAX_POSITION_ERROR
from .stacks import DicomStack, choose_stack, index_dicom_files


def open_stack(path: Path, series: str | None) -> DicomStack:
    """Return the stack in the directory or file `path`. `series` selects one of several; see `choose_stack`."""
    require_existing_path(path)
    dicom_index = index_dicom_files(walk_files(path) if path.is_dir() else [path])
    single_frame_stacks = [
        stack for stack in dicom_index.stacks if len(stack.frames) == 1 and not (stack.error or _is_mosaic(stack))
    ]
    if stacks := [stack for stack in dicom_index.stacks if stack not in single_frame_stacks]:
        return choose_stack(stacks, series, path)
    message = f"No volume found in {path}. Give a NIfTI, NRRD, MetaImage or MGZ file, or a DICOM series directory."
    raise next(iter(dicom_index.unreadable.values()), ThinSliceError(message))


def _is_mosaic(stack: DicomStack) -> bool:
    return "MOSAIC" in stack.first_frame.image_type


def read_stack(stack: DicomStack) -> Volume:
    """Read the pixels of `stack` as a volume, with its geometry from the image positions."""
    first_frame = stack.first_frame
    if stack.error:
        raise stack.error
    if _is_mosaic(stack):
        raise UnsupportedScanError(
            "The series is a mosaic, with many slices tiled in each image. Convert it with dcm2niix."
        )
    if len(stack.frames) == 1:
        raise UnsupportedScanError("The series holds only single images, as a locator does. Choose a stack of slices.")
    if (
        first_frame.header.get("SamplesPerPixel", 1) > 1
        or first_frame.header.get("PhotometricInterpretation") == "PALETTE COLOR"
    ):
        raise ThinSliceError("Not a grey-scale volume: the series is in colour. Choose the scanner's own series.")
    if not all(np.allclose(frame.pixel_spacing, first_frame.pixel_spacing, rtol=1e-3) for frame in stack.frames):
        raise ThinSliceError("The slices differ in pixel size, so they are no single volume. Export the series again.")
    frames = sort_frames_by_position(stack.frames)
    positions = np.array([frame.position for frame in frames])
    in_plane_vectors = np.reshape(first_frame.orientation, (2, 3))[::-1] * np.array(first_frame.pixel_spacing)[:, None]
    axis_vectors = np.array([_compute_slice_vector(positions), *in_plane_vectors])
    voxels = _read_voxels(frames)
    notices = list(stack.notices)
    if (padding_mask := np.isnan(voxels)).any():
        voxels[padding_mask] = 0 if padding_mask.all() else np.nanmin(voxels)
        notices.append(f"{padding_mask.sum()} voxels were padding, and were given the scan's lowest value.")
    header = VolumeMetadata(notices=tuple(notices), series=stack.describe())
    metadata = replace(read_thickness_metadata(first_frame.path), pass_count=read_pass_count(frames))
    if not metadata.error_message:  # the stacks of a multi-frame file may differ in thickness
        metadata = replace(metadata, thickness_mm=first_frame.thickness)
    volume = Volume(voxels, positions[0], axis_vectors, None, first_frame.provenance, header)
    return metadata.apply_to_volume(stack.apply_to_volume(volume))


def sort_frames_by_position(frames: list[DicomFrame]) -> list[DicomFrame]:
    """Return `frames` sorted by position along the slice normal."""
    normal = np.cross(*np.reshape(frames[0].orientation, (2, 3)))
    return sorted(frames, key=lambda frame: normal @ frame.position)


def _compute_slice_vector(positions: np.ndarray) -> np.ndarray:
    """Return the vector between adjacent `positions`, shaped (slice, 3) in mm. Raise unless evenly spaced."""
    distances_mm = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    if (duplicate_count := np.count_nonzero(distances_mm < 1e-3)) > 0:
        error_class = (
            UnsupportedScanError if len(positions) % (len(positions) - duplicate_count) == 0 else ThinSliceError
        )
        raise error_class("Not a single volume: the series has several images at one position. Extract one frame.")
    slice_vector = (positions[-1] - positions[0]) / len(distances_mm)
    position_errors_mm = np.linalg.norm(
        positions - positions[0] - np.outer(np.arange(len(positions)), slice_vector), axis=1
    )
    if position_errors_mm.max() > MAX_POSITION_ERROR * np.linalg.norm(slice_vector):
        median_mm = np.median(distances_mm)
        outlier_index = int(np.argmax(np.abs(distances_mm - median_mm)))
        raise ThinSliceError(
            f"The slices are unevenly spaced: {distances_mm[outlier_index]:.3g} mm follows slice {outlier_index + 1},"
            f" where most are {median_mm:.3g} mm"
            " apart. A slice may be missing. Export the series again, or keep only an unbroken run of slices."
        )
    return slice_vector


def _read_voxels(frames: list[DicomFrame]) -> np.ndarray:
    """Return the rescaled float32 voxels, shaped (slice, row, column), with NaN for padding."""
    shape = (len(frames), int(frames[0].header.Rows), int(frames[0].header.Columns))
    require_size_within_limit(shape, "the series")
    voxels = np.empty(shape, np.float32)
    for _, group in groupby(
        sorted(range(len(frames)), key=lambda index: frames[index].path), lambda index: frames[index].path
    ):
        slice_indices = list(group)
        pixels = _read_stored_pixels(frames[slice_indices[0]]).reshape(-1, *shape[1:])
        for slice_index in slice_indices:
            frame = frames[slice_index]
            stored_values = pixels[frame.index]
            (slope, intercept) = frame.rescale
            voxels[slice_index] = stored_values * slope + intercept
            if padding_range := _get_padding_range(frame, stored_values.dtype):
                padding_mask = (stored_values >= min(padding_range)) & (stored_values <= max(padding_range))
                voxels[slice_index][padding_mask] = np.nan
    return voxels


def _get_padding_range(frame: DicomFrame, stored_dtype: np.dtype) -> list[int]:
    """Return the limits of the padding range, cast to `stored_dtype`: scanners confuse the signed and unsigned VRs."""
    values = (frame.header.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit"))
    numbers = [int.from_bytes(value, "little") if isinstance(value, bytes) else value for value in values]
    limits = [int(np.array(number).astype(stored_dtype)) for number in numbers if number is not None]
    return limits if any(limits) else []


def _read_stored_pixels(frame: DicomFrame) -> np.ndarray:
    """Return the stored pixel values of all frames in the file of `frame`."""
    transfer_syntax = frame.header.file_meta.get("TransferSyntaxUID")
    try:
        if transfer_syntax and transfer_syntax.is_compressed and transfer_syntax != pydicom.uid.RLELossless:
            return _decode_with_itk(frame)
        with warnings.catch_warnings(action="ignore"):
            dataset = pydicom.dcmread(frame.path, force=True)
            dataset.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
            return dataset.pixel_array
    except MemoryError:
        raise
    except Exception as error:  # pydicom and ITK raise many exception types on corrupt data
        raise build_truncated_file_error(frame.path) from error


def _decode_with_itk(frame: DicomFrame) -> np.ndarray:
    """Return stored values through ITK, which has the JPEG decoders that pydicom lacks.

    ITK applies the rescale and inverts MONOCHROME1; both are undone.
    """
    import SimpleITK as sitk  # slow to import

    header = frame.header
    (slope, intercept) = DicomFrame(frame.path, 0, frame.header).rescale
    values = sitk.GetArrayFromImage(sitk.ReadImage(str(frame.path), sitk.sitkFloat64, "GDCMImageIO"))
    stored_values = np.rint((values - intercept) / slope)
    is_signed = header.get("PixelRepresentation")
    if header.get("PhotometricInterpretation") == "MONOCHROME1":
        stored_values = (-1 if is_signed else 2**header.BitsStored - 1) - stored_values
    return stored_values.astype(f"{'i' if is_signed else 'u'}{header.BitsAllocated // 8}")
