"""File name suffixes of volume formats. Uses only the standard library, so Slicer can import it before setup."""

import gzip
from pathlib import Path

from ..errors import ThinSliceError

NIFTI_SUFFIXES = (".nii.gz", ".nii")
PAIR_SUFFIXES = (".hdr", ".img", ".hdr.gz", ".img.gz")
MGH_SUFFIXES = (".mgz", ".mgh")
NRRD_SUFFIXES = (".nrrd", ".nhdr")
METAIMAGE_SUFFIXES = (".mha", ".mhd")
WRITABLE_SUFFIXES = (".nii.gz", ".nii", ".nrrd", ".mha", ".mgz", ".hdr", ".img")


def get_volume_suffix(path: Path) -> str:
    """Return the lower-case suffix of a volume file, or "" for any other file."""
    return next(
        (
            suffix
            for suffix in (*NIFTI_SUFFIXES, *PAIR_SUFFIXES, *MGH_SUFFIXES, *NRRD_SUFFIXES, *METAIMAGE_SUFFIXES)
            if path.name.lower().endswith(suffix)
        ),
        "",
    )


def get_volume_stem(path: Path) -> str:
    """Return a volume file's name without its suffix."""
    return path.name[: len(path.name) - len(get_volume_suffix(path))]


def find_sibling_file(path: Path, *suffixes: str) -> Path | None:
    """Return the first existing file with the stem of `path` and one of `suffixes`, in lower, upper or title case."""
    case_variants = (convert_case(suffix) for suffix in suffixes for convert_case in (str, str.upper, str.title))
    siblings = (path.with_name(get_volume_stem(path) + suffix) for suffix in case_variants)
    # A broken symlink counts, so that reading it reports the unfetched content.
    return next((file for file in siblings if file.is_file() or (file.is_symlink() and not file.exists())), None)


def resolve_file_pair(path: Path, must_exist: bool = True) -> tuple[Path, Path]:
    """Return the (header, voxel) files of `path`, which are the same file except for .hdr/.img pairs.

    With `must_exist`, a missing companion file raises ThinSliceError.
    """
    if (suffix := get_volume_suffix(path)) not in PAIR_SUFFIXES:
        return path, path
    companion_suffix = ".img" if suffix.startswith(".hdr") else ".hdr"
    companion_file = (
        find_sibling_file(path, companion_suffix, companion_suffix + ".gz")
        if must_exist
        else path.with_name(get_volume_stem(path) + companion_suffix)
    )
    if companion_file is None:
        raise ThinSliceError(f"Half of a pair is missing: {path} needs both its .hdr and its .img file.")
    return (path, companion_file) if companion_suffix == ".img" else (companion_file, path)


def is_gzip_file(path: Path) -> bool:
    """Detect gzip by its magic number, because browsers decompress and rename downloads.

    An .img file is never gzip: raw voxels can begin with any bytes.
    """
    with path.open("rb") as file:
        return get_volume_suffix(path) != ".img" and file.read(2) == b"\x1f\x8b"


def read_sform_code(path: Path) -> int:
    """Return the sform code of the NIfTI-1 file `path`, or 0 for any other file."""
    try:
        with gzip.open(path) if is_gzip_file(path) else path.open("rb") as file:
            header = file.read(348)
    except (OSError, EOFError):
        return 0
    return max(header[254:256]) if header[344:] in (b"n+1\0", b"ni1\0") else 0  # in either byte order


def has_dicom_content(path: Path) -> bool:
    """Return whether the file `path` holds DICOM, whatever its suffix. Scanners also name DICOM files `.img`."""
    try:
        with path.open("rb") as file:
            leading_bytes = file.read(132)
    except OSError:  # the reader reports the error
        return False
    if leading_bytes[128:] == b"DICM":
        return True
    # Old archives omit the preamble, and start with group 0008. So can the raw voxels of an Analyze pair.
    return leading_bytes[:2] == b"\x08\x00" and not find_sibling_file(path, ".hdr", ".hdr.gz")


def require_volume_name(path: Path) -> None:
    """Raise ThinSliceError unless `path` has the suffix of a writable format."""
    if get_volume_suffix(path) not in WRITABLE_SUFFIXES:
        raise ThinSliceError(
            f"Cannot tell which format to write from {path.name}. End it in {', '.join(WRITABLE_SUFFIXES)}."
        )
