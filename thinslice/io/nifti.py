"""NIfTI-1, NIfTI-2, Analyze and MGH files, through nibabel."""

import io
import zlib
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, cast

import nibabel as nib
import numpy as np
from isal import igzip, igzip_threaded, isal_zlib
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import ImageFileError
from nibabel.freesurfer.mghformat import MGHError, MGHHeader
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from ..errors import ThinSliceError, build_truncated_file_error
from ..volumes.provenance import Provenance
from ..volumes.validation import require_single_volume
from ..volumes.volume import RAS_TO_LPS, Grid, NiftiTransforms, Volume, VolumeMetadata
from .formats import MGH_SUFFIXES, get_volume_suffix, is_gzip_file, resolve_file_pair

_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
_NIFTI_COMMENT_CODE = 6  # NIfTI extension code for plain text
_MGH_COMMAND_LINE_TAG = 3  # MGH tag for a command-history entry
_HEADER_ERRORS = (HeaderDataError, ImageFileError, MGHError, WrapStructError)
_CORRUPT_FILE_ERRORS: tuple[type[Exception], ...] = (
    EOFError,
    ValueError,
    KeyError,
    OSError,
    zlib.error,
    cast(type[Exception], isal_zlib.error),  # its type stub declares an instance
    *_HEADER_ERRORS,
)
_NO_ORIENTATION_NOTICE = "{} holds no orientation, so left and right are a guess. It was read as Analyze files are."


def read_nibabel_file(path: Path) -> Volume:
    """Read a NIfTI, Analyze or MGH file. Compression is detected from the content, not the suffix."""
    header_file, voxel_file = resolve_file_pair(path)
    with ExitStack() as exit_stack:
        streams = [
            exit_stack.enter_context(_open_for_reading(file)) for file in dict.fromkeys((header_file, voxel_file))
        ]
        try:
            header, header_fixes = _read_header(streams[0], get_volume_suffix(path) in MGH_SUFFIXES)
            _require_scalar(header, str(path))
            proxy = ArrayProxy(streams[-1], header, mmap=False)
            voxels = np.asarray(proxy, None if (proxy.slope, proxy.inter) == (1, 0) else np.float32)
            trailer = streams[-1].read()  # reading to the end also verifies the gzip checksum
            volume = _build_volume(voxels, header, _read_spm_affine(header, header_file, voxel_file))
        except _CORRUPT_FILE_ERRORS as error:
            raise build_truncated_file_error(path) from error
    notices = (*(f"The header was mended: {fix}." for fix in header_fixes), *volume.header.notices)
    # Skips the MGH footer and tag.
    provenance = volume.provenance or Provenance.from_json(trailer[32:].rstrip(b"\0"))
    return replace(volume, provenance=provenance, header=replace(volume.header, notices=notices))


def convert_from_nibabel(image: Any) -> Volume:
    """Convert a nibabel `image` to a volume, interpreting its header as `read_nibabel_file` does."""
    _require_scalar(image.header, "the image")
    header = type(image).header_class.from_header(image.header)
    header_matches_affine = isinstance(header, nib.Nifti1Header) and np.allclose(
        header.get_best_affine(), image.affine, atol=1e-3
    )
    return _build_volume(np.asarray(image.dataobj), header, None if header_matches_affine else image.affine)


def _open_for_reading(path: Path) -> IO[bytes]:
    return igzip.open(path) if is_gzip_file(path) else path.open("rb")


def _read_header(stream: IO[bytes], is_mgh: bool) -> tuple[Any, list[str]]:
    """Return the parsed header, and the messages of nibabel's fixes that affect the geometry."""
    leading_bytes = stream.read(nib.Nifti2Header.sizeof_hdr)
    stream.seek(0)
    if is_mgh:
        return MGHHeader(leading_bytes[: MGHHeader._hdrdtype.itemsize]), []
    header_classes = (nib.Nifti2Header, nib.Nifti1Header, nib.Spm2AnalyzeHeader)
    header_class = next(
        (header_class for header_class in header_classes if header_class.may_contain_header(leading_bytes)), None
    )
    if header_class is None:
        raise HeaderDataError
    header = header_class.from_fileobj(stream, check=False)
    fix_messages = []
    header.check_fix(SimpleNamespace(log=lambda level, text: fix_messages.append(text) if level >= 30 else None))
    return header, fix_messages


def _require_scalar(header: Any, source_name: str) -> None:
    dtype = header.get_data_dtype()
    channel_count = len(dtype.names or "") or (2 if dtype.kind == "c" else 1)
    require_single_volume(tuple(map(int, header.get_data_shape())), channel_count, source_name)


def _read_spm_affine(header: Any, header_file: Path, voxel_file: Path) -> np.ndarray | None:
    """Return the affine in the .mat file that SPM stores next to an Analyze file, or None."""
    files = {"header": header_file, "image": voxel_file, "mat": header_file.with_suffix(".mat")}
    if type(header) is not nib.Spm2AnalyzeHeader or not files["mat"].is_file():
        return None
    holders = {part: nib.FileHolder(str(file)) for part, file in files.items()}
    return nib.Spm2AnalyzeImage.from_file_map(holders).affine


def _build_volume(voxels: np.ndarray, header: Any, affine: np.ndarray | None) -> Volume:
    """Build a volume from `voxels` shaped (i, j, k). With `affine` None, the geometry comes from `header`."""
    voxels = voxels.reshape((*voxels.shape, 1, 1)[:3], order="F").T
    voxels = voxels.astype(voxels.dtype.newbyteorder("="), copy=False)
    transforms = None
    provenance = None
    notices: list[str] = []
    if isinstance(header, nib.Nifti1Header):
        comments = (
            extension.get_content() for extension in header.extensions if extension.get_code() == _NIFTI_COMMENT_CODE
        )
        provenance = Provenance.from_json(next(comments, b""), header["descrip"].item().decode("latin-1"))
        if affine is None:
            affine, transforms, notices = _read_transforms(header)
    elif affine is None:
        affine = header.get_best_affine()
        notices = [] if isinstance(header, MGHHeader) else [_NO_ORIENTATION_NOTICE.format("An Analyze file")]
    grid = Grid.from_affine(voxels.shape, affine)
    return Volume(
        voxels,
        grid.origin,
        grid.axis_vectors,
        None,
        provenance,
        VolumeMetadata(notices=tuple(notices), forms=transforms, has_orientation=_has_orientation(header)),
    )


def _has_orientation(header: Any) -> bool:
    if isinstance(header, nib.Nifti1Header):
        return bool(header["sform_code"] or header["qform_code"])
    return isinstance(header, MGHHeader)


def _read_transforms(header: Any) -> tuple[np.ndarray, NiftiTransforms, list[str]]:
    """Return the effective affine in mm, the data to rewrite the sform and qform, and notices of inconsistencies."""
    unit = str(nib.nifti1.unit_codes.label.get(int(header["xyzt_units"]) % 8, "mm"))
    unit_to_mm = np.diag([*[_MM_PER_UNIT.get(unit, 1)] * 3, 1])
    codes = (int(header["sform_code"]), int(header["qform_code"]))
    zooms = header["pixdim"][1:4]
    best_affine = header.get_best_affine()
    notices = []
    qform_affine = header.get_qform() if all(codes) else best_affine
    # ITK and Slicer position such a file differently from nibabel, and they prefer the qform.
    if not any(codes):
        qform_affine = RAS_TO_LPS @ np.diag([*zooms, 1])
        codes = (2, 1)
        notices.append(_NO_ORIENTATION_NOTICE.format("The header"))
    elif not np.allclose(best_affine, qform_affine, rtol=0, atol=0.02 * zooms.min()):
        notices.append("The header's sform and qform disagree. The sform counts, and a NIfTI result keeps both.")
    else:
        qform_affine = best_affine
        if not np.allclose(np.linalg.norm(best_affine[:3, :3], axis=0), zooms, rtol=0.01):
            notices.append("The header's voxel sizes disagree with its sform, which counts.")
    to_qform = (
        None
        if qform_affine is best_affine
        else (unit_to_mm @ qform_affine @ np.linalg.pinv(unit_to_mm @ best_affine)).tolist()
    )
    transforms = NiftiTransforms(
        codes[0] or codes[1], codes[1] or codes[0], to_qform, unit if unit in _MM_PER_UNIT else "mm"
    )
    return unit_to_mm @ best_affine, transforms, notices


def _fill_nifti_header(volume: Volume, header: Any) -> Any:
    """Fill and return `header` for `volume`.

    The scan's sform, qform and unit are preserved, so a result overlays it whichever transform a viewer uses.
    """
    transforms = volume.header.forms or NiftiTransforms()
    left, _, right = np.linalg.svd(volume.grid.directions)  # a qform requires orthogonal axes
    affine = replace(volume.grid, axis_vectors=left @ right * volume.grid.spacing[:, None]).affine
    mm_to_unit = np.diag([*[1 / _MM_PER_UNIT.get(transforms.unit, 1)] * 3, 1])
    header.set_data_dtype(volume.voxels.dtype)
    header.set_data_shape(volume.voxels.shape[::-1])
    header.set_sform(mm_to_unit @ affine, transforms.sform_code)
    header.set_qform(
        mm_to_unit @ (affine if transforms.to_qform is None else transforms.to_qform @ affine), transforms.qform_code
    )
    header.set_xyzt_units(transforms.unit)
    if volume.provenance:
        header["descrip"] = volume.provenance.describe().encode("unicode_escape")[:79]
        header.extensions.append(nib.nifti1.Nifti1Extension(_NIFTI_COMMENT_CODE, volume.provenance.to_json().encode()))
    return header


def convert_to_nibabel(volume: Volume) -> Any:
    """Return `volume` as a NIfTI-1 image that shares its voxel memory."""
    header = _fill_nifti_header(volume, nib.Nifti1Header())
    return nib.Nifti1Image(volume.voxels.T, header.get_best_affine(), header)


def write_nibabel_file(volume: Volume, path: Path, slope: float = 1) -> None:
    """Write a NIfTI or MGH file. NIfTI voxels are streamed without a copy, with `slope` as their scl_slope."""
    header_file, voxel_file = resolve_file_pair(path, must_exist=False)
    header_buffer = io.BytesIO()
    with _open_for_writing(voxel_file) as stream:
        if get_volume_suffix(path) in MGH_SUFFIXES:
            _write_mgh(volume, stream)
            return
        header_class = nib.Nifti1Header if header_file == voxel_file else nib.nifti1.Nifti1PairHeader
        header = _fill_nifti_header(volume, header_class())
        header.set_slope_inter(slope, 0)
        header.write_to(header_buffer)
        if header_file == voxel_file:
            stream.write(header_buffer.getvalue())
        else:
            header_file.write_bytes(header_buffer.getvalue())
        for slice_voxels in volume.voxels:
            stream.write(np.ascontiguousarray(slice_voxels).data.cast("B"))


def _open_for_writing(path: Path) -> IO[bytes]:
    """Open `path` for writing, with ISA-L compression if needed: the standard gzip is slower than the upsampling."""
    is_compressed = path.name.lower().endswith("gz")
    return igzip_threaded.open(path, "wb", compresslevel=1, threads=-1) if is_compressed else path.open("wb")


def _write_mgh(volume: Volume, stream: IO[bytes]) -> None:
    voxels = volume.voxels
    if voxels.dtype not in (np.uint8, np.int16, np.int32, np.float32):
        voxels = voxels.astype(np.float32 if voxels.dtype.kind == "f" else np.int32)
        if voxels.dtype.kind == "i" and not np.array_equal(voxels, volume.voxels):
            raise ThinSliceError(f"MGH cannot store {volume.voxels.dtype} values beyond int32. Write NIfTI instead.")
    stream.write(nib.MGHImage(voxels.T, volume.grid.affine).to_bytes())
    if volume.provenance:
        record = volume.provenance.to_json().encode() + b"\0"
        stream.write(_MGH_COMMAND_LINE_TAG.to_bytes(4) + len(record).to_bytes(8) + record)
