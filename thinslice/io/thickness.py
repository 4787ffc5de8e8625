"""Slice thickness and acquisition type from headers and sidecars. Reads no voxels; imports only what Slicer bundles."""

import gzip
import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import ThinSliceError
from ..volumes.provenance import Provenance, ThicknessSource
from ..volumes.volume import ACQUISITION_TYPE_KEY, THICKNESS_KEY, Volume
from .filesystem import require_existing_path
from .formats import (
    METAIMAGE_SUFFIXES,
    NIFTI_SUFFIXES,
    NRRD_SUFFIXES,
    find_sibling_file,
    get_volume_stem,
    get_volume_suffix,
    has_dicom_content,
    is_gzip_file,
)
from .passes import count_passes
from .text_headers import TextHeader

BIDS_DESCRIPTION = "dataset_description.json"


@dataclass(frozen=True)
class ThicknessMetadata:
    """A slice thickness in mm and its source, or a parse error that matters only if the user passes none."""

    thickness_mm: float | None = None
    source: ThicknessSource = "header"
    error_message: str = ""
    is_3d: bool = False  # see `VolumeMetadata` for these two
    pass_count: int = 0

    def apply_to_volume(self, volume: Volume) -> Volume:
        """Return `volume` with this thickness, source, error message and acquisition type."""
        header = replace(volume.header, thickness_source=self.source, thickness_error=self.error_message)
        header = replace(header, is_3d=self.is_3d, pass_count=self.pass_count)
        return replace(volume, thickness=self.thickness_mm, header=header)


def read_thickness_metadata(path: Path) -> ThicknessMetadata:
    """Read the thickness from a DICOM, NRRD or MetaImage header; for other formats, from a sidecar first.

    The acquisition type comes from the same source, and counts as unknown if it cannot be read.
    """
    metadata = _read_thickness(path)
    with suppress(ThinSliceError):
        metadata = replace(metadata, is_3d=str(_read_acquisition_type(path)).strip().upper() == "3D")
    if _get_format_suffix(path):
        with suppress(ThinSliceError, ValueError, TypeError):
            metadata = replace(metadata, pass_count=count_passes(_read_inherited_value(path, "SliceTiming") or ()))
    return metadata


def _get_format_suffix(path: Path) -> str:
    """Return the suffix that names the format of `path`, or an empty string for DICOM under any name."""
    return "" if has_dicom_content(path) else get_volume_suffix(path)


def _read_acquisition_type(path: Path) -> Any:
    """Return the MRAcquisitionType of the scan at `path`, or None."""
    suffix = _get_format_suffix(path)
    if suffix in (*NRRD_SUFFIXES, *METAIMAGE_SUFFIXES):
        return TextHeader.from_file(path).fields.get(ACQUISITION_TYPE_KEY)
    if suffix:
        return _read_inherited_value(path, "MRAcquisitionType")
    from .dicom.frames import read_frames  # pydicom is slow to import

    return next((frame.get_value("", "MRAcquisitionType") for frame in read_frames(path)), None)


def _read_inherited_value(path: Path, key: str) -> Any:
    """Return the value of `key` in the most specific sidecar of `path` that has one, or None."""
    return next(filter(None, (read_sidecar_value(sidecar, key) for sidecar in find_sidecars(path))), None)


def _read_thickness(path: Path) -> ThicknessMetadata:
    suffix = _get_format_suffix(path)
    try:
        if suffix in (*NRRD_SUFFIXES, *METAIMAGE_SUFFIXES):
            header = TextHeader.from_file(path)
            thickness_mm = parse_thickness_mm(header.fields.get(THICKNESS_KEY), path)
            return ThicknessMetadata(thickness_mm or header.get_slice_thickness_mm())
        if not suffix:
            from .dicom.frames import read_frames  # pydicom is slow to import

            return ThicknessMetadata(next((frame.thickness for frame in read_frames(path)), None))
        for sidecar in find_sidecars(path):
            if thickness_mm := parse_thickness_mm(read_sidecar_value(sidecar, "SliceThickness"), sidecar):
                return ThicknessMetadata(thickness_mm, "sidecar")
    except ThinSliceError as error:
        return ThicknessMetadata(error_message=error.message)
    return ThicknessMetadata(_read_simulated_thickness(path) if suffix in NIFTI_SUFFIXES else None)


def parse_thickness_mm(value: Any, source: object) -> float | None:
    """Parse a thickness in mm, allowing a decimal comma and the unit. Return None for an empty value or zero.

    `source` names the value's origin in the error message.
    """
    text = str(value[0] if isinstance(value, list) and len(value) == 1 else value).strip().lower()
    if text in ("none", "", "n/a"):
        return None
    if not re.fullmatch(r"\+?\d*[.,]?\d+\.?(e[+-]?\d+)?\s*(mm)?", text):
        raise ThinSliceError(f"Cannot read SliceThickness from {source}: it is {value!r}. Correct or remove it.")
    thickness_mm = float(text.removesuffix("mm").replace(",", ".").strip().rstrip("."))
    return thickness_mm if 0 < thickness_mm < math.inf else None


def find_sidecars(path: Path) -> Iterator[Path]:
    """Yield the sidecars of `path`, most specific first: its own, then those it inherits in a BIDS data set."""
    if own_sidecar := find_sibling_file(path, ".json"):
        yield own_sidecar
    name_parts = get_volume_stem(path).split("_")
    directories = path.absolute().parents[:4] if name_parts[0].startswith("sub-") else ()
    root_depth = next(
        (depth for depth, directory in enumerate(directories, 1) if (directory / BIDS_DESCRIPTION).is_file()), 0
    )
    for directory in directories[:root_depth]:
        for sidecar in sorted(directory.glob("*.json"), key=lambda file: -len(file.name)):
            sidecar_parts = sidecar.stem.split("_")
            if sidecar_parts[-1] == name_parts[-1] and set(sidecar_parts) <= set(name_parts):
                yield sidecar


def read_sidecar_value(sidecar: Path, key: str) -> Any:
    """Return the value of `key` in the JSON file `sidecar`, ignoring case, or None."""
    require_existing_path(sidecar)
    try:
        metadata = json.loads(sidecar.read_bytes())
        values = [value for name, value in metadata.items() if name.strip().lower() == key.lower()]
    except (OSError, ValueError, AttributeError) as error:
        raise ThinSliceError(f"Cannot read {key} from {sidecar}: {error}. Correct or remove it.") from error
    if any(value != values[0] for value in values):
        raise ThinSliceError(f"Cannot read {key} from {sidecar}: it has conflicting values. Remove one.")
    return next(iter(values), None)


def _read_simulated_thickness(path: Path) -> float | None:
    """Return the thickness in a simulated scan's provenance extension, since NIfTI has no field for it."""
    try:
        with gzip.open(path) if is_gzip_file(path) else path.open("rb") as file:
            match = re.search(rb'\{"ThinSlice": \{.*?\}\}', file.read(1024))
    except (OSError, EOFError):  # the volume reader reports the error
        return None
    provenance = Provenance.from_json(match[0]) if match else None
    return provenance.thickness if provenance and provenance.kind == "simulated" else None
