"""The geometry fields of a NIfTI header: read as the standard defines them, and written to overlay the scan."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import ThinSliceError
from ..volumes.volume import RAS_TO_LPS, Grid, NiftiTransforms

NO_ORIENTATION_NOTICE = "{} holds no orientation, so left and right are a guess. It was read as Analyze files are."
ALIGNED_FORM_CODE = 2  # NIFTI_XFORM_ALIGNED_ANAT
_MAX_FORM_CODE = 5
_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
_QUATERNION_FIELDS = ("quatern_b", "quatern_c", "quatern_d")
_QUATERNION_ROUNDING = 0.003  # of the squared norm, for components that were rounded to three decimals
_FORM_TOLERANCE_VOXELS = 0.02
_DISAGREEING_FORMS_NOTICE = (
    "The header's sform and qform disagree. The sform counts."
    " A NIfTI result keeps both, unless it is put on another volume's grid."
)


def apply_standard_reading(header: Any, source_name: str) -> None:
    """Rewrite the fields of the unchecked NIfTI `header` that nibabel would read otherwise than the standard does.

    Raise ThinSliceError if the geometry depends on a field that has no standard reading.
    """
    header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1  # only the sign of qfac counts
    for field in ("sform_code", "qform_code"):
        if header[field] > _MAX_FORM_CODE:  # any positive code selects the form
            header[field] = ALIGNED_FORM_CODE
    quaternion = np.array([header[field] for field in _QUATERNION_FIELDS], float)
    squared_norm = quaternion @ quaternion
    is_rotation = squared_norm <= 1 + _QUATERNION_ROUNDING
    if is_rotation and squared_norm > 1:
        for field, component in zip(_QUATERNION_FIELDS, quaternion / np.sqrt(squared_norm), strict=True):
            header[field] = component
    if header["sform_code"] > 0:
        if not is_rotation:
            header["qform_code"] = 0
        return
    remedy = "Convert the file again from its source."
    has_qform = header["qform_code"] > 0
    if has_qform and not is_rotation:
        raise ThinSliceError(f"The quaternion of {source_name}, {quaternion.round(4).tolist()}, is invalid. {remedy}")
    sizes = header["pixdim"][1:4]
    is_valid = (sizes if has_qform else np.abs(sizes)) > 0  # Analyze writers mark a flip with a negative size
    if not is_valid[header["dim"][1:4] > 1].all():
        raise ThinSliceError(
            f"The voxel sizes (pixdim) of {source_name} must be positive, got {[float(f'{x:.4g}') for x in sizes]},"
            f" and it has no sform. {remedy}"
        )


def read_transforms(header: Any) -> tuple[np.ndarray, NiftiTransforms, list[str]]:
    """Return the effective affine in mm, the data to rewrite the sform and qform, and notices of inconsistencies."""
    unit = next((name for name, code in (("meter", 1), ("micron", 3)) if header["xyzt_units"] % 8 == code), "mm")
    unit_to_mm = np.diag([*[_MM_PER_UNIT.get(unit, 1)] * 3, 1])
    sform_code, qform_code = int(header["sform_code"]), int(header["qform_code"])
    affine = header.get_best_affine()
    to_qform = None
    notices = []
    if not (sform_code or qform_code):
        notices.append(NO_ORIENTATION_NOTICE.format("The header"))
        # ITK and Slicer position such a file as the mirror image of nibabel's, and they prefer a qform. Only two forms
        # of opposite handedness overlay a result in both.
        sform_code, qform_code = ALIGNED_FORM_CODE, 1
        itk_affine = RAS_TO_LPS @ np.diag([*header["pixdim"][1:4], 1])
        to_qform = (unit_to_mm @ itk_affine @ np.linalg.pinv(unit_to_mm @ affine)).tolist()
    elif sform_code and qform_code and not _do_forms_agree(header):
        notices.append(_DISAGREEING_FORMS_NOTICE)
        to_qform = (unit_to_mm @ header.get_qform() @ np.linalg.pinv(unit_to_mm @ affine)).tolist()
    elif not np.allclose(np.linalg.norm(affine[:3, :3], axis=0), header["pixdim"][1:4], rtol=0.01):
        notices.append("The header's voxel sizes disagree with its sform, which counts.")
    transforms = NiftiTransforms(sform_code or qform_code, qform_code or sform_code, to_qform, unit)
    return unit_to_mm @ affine, transforms, notices


def _do_forms_agree(header: Any) -> bool:
    """Return whether the sform and qform agree. Near 180 degrees, a rounded quaternion loses its first component."""
    sform = header.get_sform()
    sizes = header["pixdim"][1:4]
    tolerance = _FORM_TOLERANCE_VOXELS * sizes.min()
    qform = header.get_qform()
    if np.allclose(sform, qform, rtol=0, atol=tolerance):
        return True
    if not (np.isfinite(sform).all() and np.allclose(sform[:, 3], qform[:, 3], rtol=0, atol=tolerance)):
        return False
    if not np.allclose(sform[:3, :3] / sizes, qform[:3, :3] / sizes, rtol=0, atol=0.1):
        return False
    expected = header.copy()
    expected.set_qform(sform)
    stored, exact = (np.array([source[field] for field in _QUATERNION_FIELDS]) for source in (header, expected))
    is_same_rotation = min(np.abs(stored - exact).max(), np.abs(stored + exact).max()) < _QUATERNION_ROUNDING / 5
    return bool(is_same_rotation and np.allclose(expected["pixdim"][1:4], sizes, rtol=0, atol=tolerance))


def write_transforms(header: Any, grid: Grid, transforms: NiftiTransforms) -> None:
    """Set the sform, qform and unit of `header`, which has its shape, so that any viewer overlays it on its scan."""
    left, _, right = np.linalg.svd(grid.directions)  # a qform requires orthogonal axes
    affine = replace(grid, axis_vectors=left @ right * grid.spacing[:, None]).affine
    mm_to_unit = np.diag([*[1 / _MM_PER_UNIT.get(transforms.unit, 1)] * 3, 1])
    qform = affine if transforms.to_qform is None else transforms.to_qform @ affine
    header.set_sform(mm_to_unit @ affine, transforms.sform_code)
    header.set_qform(mm_to_unit @ qform, transforms.qform_code)
    header.set_xyzt_units(transforms.unit)
