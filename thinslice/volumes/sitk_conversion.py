"""Conversion between SimpleITK images and volumes."""

import json
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import SimpleITK as sitk

from .contrast import Contrast
from .provenance import Provenance
from .validation import require_single_volume
from .volume import ACQUISITION_TYPE_KEY, THICKNESS_KEY, NiftiTransforms, Volume, VolumeMetadata

_NOTE_KEY = "ITK_FileNotes"  # NIfTI's description
_PROVENANCE_KEY = "ThinSlice"
_HEADER_KEY = "ThinSliceHeader"
_MAX_NOTE_LENGTH = 79
_STORED_KEYS = {"thickness_error": "thickness_fault"}  # VolumeMetadata fields that are stored under another key


def convert_from_sitk(image: sitk.Image) -> Volume:
    """Copy `image` to a volume. A 2-D image becomes one slice, and a 4-D image of one frame loses its time axis."""
    complex_valued = image.GetPixelID() in (sitk.sitkComplexFloat32, sitk.sitkComplexFloat64)
    require_single_volume(image.GetSize(), 2 if complex_valued else image.GetNumberOfComponentsPerPixel(), "the image")
    dimensions = image.GetDimension()
    axis_count = min(dimensions, 3)
    origin = np.zeros(3)
    columns = np.eye(3)
    origin[:axis_count] = image.GetOrigin()[:axis_count]
    columns[:axis_count, :axis_count] = (np.reshape(image.GetDirection(), (dimensions, -1)) * image.GetSpacing())[
        :axis_count, :axis_count
    ]
    voxels = sitk.GetArrayFromImage(image).reshape((*image.GetSize(), 1)[2::-1])
    thickness, note, record, header = (
        image.GetMetaData(key).strip() if image.HasMetaDataKey(key) else ""
        for key in (THICKNESS_KEY, _NOTE_KEY, _PROVENANCE_KEY, _HEADER_KEY)
    )
    try:
        thickness_mm = float(thickness.replace(",", ".") or 0)
        metadata = _parse_metadata(json.loads(header or "{}"))
    except ValueError:
        thickness_mm = 0
        metadata = VolumeMetadata(thickness_error=f"Cannot read the image's SliceThickness: it is {thickness!r}.")
    if image.HasMetaDataKey(ACQUISITION_TYPE_KEY):
        metadata = replace(metadata, is_3d=image.GetMetaData(ACQUISITION_TYPE_KEY).strip().upper() == "3D")
    return Volume(voxels, origin, columns.T[::-1], thickness_mm or None, Provenance.from_json(record, note), metadata)


def _parse_metadata(stored: dict[str, Any]) -> VolumeMetadata:
    field_names = {key: name for name, key in _STORED_KEYS.items()}
    forms = stored.get("forms")
    return replace(
        VolumeMetadata(**{field_names.get(key, key): value for key, value in stored.items()}),
        forms=NiftiTransforms(**forms) if forms else None,
        contrast=Contrast(**stored.get("contrast", {})),
        timing=tuple(stored.get("timing", ())),
        notices=tuple(stored.get("notices", ())),
    )


def convert_to_sitk(volume: Volume) -> sitk.Image:
    """Copy `volume` to an image, with its thickness, provenance and header as metadata."""
    image = sitk.GetImageFromArray(volume.voxels, isVector=False)
    image.SetOrigin(volume.origin.tolist())
    image.SetSpacing(volume.grid.spacing[::-1].tolist())
    image.SetDirection(volume.grid.directions[::-1].T.ravel().tolist())
    if volume.thickness:
        image.SetMetaData(THICKNESS_KEY, f"{volume.thickness:.9g}")
    if volume.header.is_3d:
        image.SetMetaData(ACQUISITION_TYPE_KEY, "3D")
    if volume.provenance:  # a model's name is the user's text: escaped, it cannot start a header line
        image.SetMetaData(_NOTE_KEY, volume.provenance.describe().encode("unicode_escape").decode()[:_MAX_NOTE_LENGTH])
        image.SetMetaData(_PROVENANCE_KEY, volume.provenance.to_json())
    if volume.header != VolumeMetadata():
        stored = {_STORED_KEYS.get(name, name): value for name, value in asdict(volume.header).items()}
        image.SetMetaData(_HEADER_KEY, json.dumps(stored))
    return image
