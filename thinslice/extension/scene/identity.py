"""The patient and study of a volume node, and whether its voxels were acquired or estimated."""

import gzip
import re
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from ...errors import ThinSliceError
from ...io.formats import get_volume_suffix, is_gzip_file
from ...volumes.orientation import find_thick_axis
from ...volumes.provenance import Provenance
from . import folders, nodes

_FILE_KIND_ATTRIBUTE = "ThinSlice.FileKind"  # caches Provenance.kind, because saving a scene drops the file's header
_ESTIMATED_KINDS = ("upsampled", "uncertainty")
_HEADER_BYTE_COUNT = 4096
_MAX_NORMAL_COSINE = 0.7  # slice normals that are over 45 degrees apart belong to different planes


def _read_file_provenance(path: Path) -> Provenance | None:
    """Read the provenance in a DICOM, NIfTI, NRRD or MetaImage header, without reading the voxels."""
    try:
        if not get_volume_suffix(path):
            from ...io.dicom.frames import read_frames  # pydicom is slow to import

            return next((frame.provenance for frame in read_frames(path)), None)
        with gzip.open(path) if is_gzip_file(path) else path.open("rb") as file:
            match = re.search(rb'\{"ThinSlice": \{.*?\}\}', file.read(_HEADER_BYTE_COUNT))
    except (OSError, EOFError, ThinSliceError):  # the file has changed since Slicer loaded it
        return None
    return Provenance.from_json(match[0]) if match else None


def is_estimate(node: Any) -> bool:
    """Return whether `node` holds slices that ThinSlice estimated, in this scene or in the file it was loaded from."""
    if node.GetAttribute(nodes.PROVENANCE_ATTRIBUTE):
        provenance = nodes.read_node_provenance(node)
        return provenance is not None and provenance.kind in _ESTIMATED_KINDS
    if not node.GetAttribute(_FILE_KIND_ATTRIBUTE):
        path = next(nodes.find_source_files(node), None)
        if path and (provenance := _read_file_provenance(path)):
            node.SetAttribute(_FILE_KIND_ATTRIBUTE, provenance.kind)
    return node.GetAttribute(_FILE_KIND_ATTRIBUTE) in _ESTIMATED_KINDS


def require_acquired_scans(*scans: Any) -> None:
    """Raise ThinSliceError if any of the nodes `scans` is not a scalar volume, or holds estimated slices."""
    for node in scans:
        nodes.require_scan(node)
        if is_estimate(node):
            raise ThinSliceError(
                f"{node.GetName()} is a ThinSlice estimate, so it cannot be upsampled or fused."
                " Choose the acquired scan."
            )


def _get_ancestor_item(node: Any, level: str) -> int:
    """Return the ID of the subject hierarchy item at `level` above `node`, or 0 if there is none."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node)
    return int(item and hierarchy.GetItemAncestorAtLevel(item, level))


def get_patient_name(node: Any) -> str:
    """Return the name of the subject hierarchy patient of `node`, or "" if it has none."""
    item = _get_ancestor_item(node, "Patient")
    return str(slicer.mrmlScene.GetSubjectHierarchyNode().GetItemName(item)) if item else ""


def is_other_patient(node: Any, scan: Any) -> bool:
    """Return whether `node` and `scan` both have a subject hierarchy patient, and the two differ."""
    items = {_get_ancestor_item(volume, "Patient") for volume in (node, scan)}
    return len(items) == 2 and all(items)


def require_same_patient(scan: Any, *other_nodes: Any) -> None:
    """Raise ThinSliceError if any of `other_nodes` is under another patient than `scan`. None is ignored."""
    for node in other_nodes:
        if isinstance(node, slicer.vtkMRMLNode) and is_other_patient(node, scan):
            raise ThinSliceError(
                f"{node.GetName()} is of another patient, {get_patient_name(node)}, than {scan.GetName()}."
                " Leave it out or, if they are one person, move it under that patient in the Data module."
            )


def get_study_item(node: Any) -> int:
    """Return the ID of the subject hierarchy study of `node`, or 0 if it has none."""
    return _get_ancestor_item(node, "Study")


def is_same_study(node: Any, scan: Any) -> bool:
    """Return whether `node` and `scan` are in one subject hierarchy study, or neither is in any."""
    return get_study_item(node) == get_study_item(scan) and not is_other_patient(node, scan)


def have_different_planes(node: Any, scan: Any) -> bool:
    """Return whether the slices of `node` and `scan` were acquired in different planes."""
    if not (nodes.has_voxels(node) and nodes.has_voxels(scan)):
        return False
    first, second = (grid.directions[np.argmax(grid.spacing)] for grid in map(nodes.get_node_grid, (node, scan)))
    return bool(abs(first @ second) < _MAX_NORMAL_COSINE)


def is_acquired_stack(node: Any) -> bool:
    """Return whether `node` is a scalar volume of thick slices that ThinSlice did not compute."""
    if node.GetClassName() != nodes.SCALAR_VOLUME_CLASS or not nodes.has_voxels(node):
        return False
    grid = nodes.get_node_grid(node)
    is_stack = min(grid.shape) > 1 and find_thick_axis(grid) is not None
    return is_stack and not (folders.is_in_result_folder(node) or is_estimate(node))
