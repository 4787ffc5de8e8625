"""Rigid alignment of a scan to a reference volume of the same subject, and detection of misalignment."""

import numpy as np

from ..errors import ThinSliceError
from ..methods.inference.inference_grid import normalize_and_clip
from ..volumes.intensity import IntensityNormalizer
from ..volumes.rigid_transform import RigidTransform
from ..volumes.validation import is_label_map, replace_nonfinite, require_orthogonal_axes
from ..volumes.volume import Volume
from .correspondence import MIN_MIRROR_RESIDUAL_RATIO, MIN_PEAK_RATIO, Correspondence, compute_mirror_residual_ratio
from .registration import CoarseRegistration, refine_registration, register_coarse

_MIN_MUTUAL_INFORMATION = 0.3  # nats; two images of the same anatomy exceed it
_MIN_MISALIGNMENT_MM = 3.0
_MIN_MISALIGNMENT_DEGREES = 3.0
_MIN_INFORMATION_RATIO = 1.2
_CONCLUSIVE_PEAK_RATIO = 4.0  # below it, a registration may have stopped short, so other rotations are tried
_TEMPLATE_FORM_CODES = (3, 4, 5)  # NIfTI's Talairach, MNI 152 and other template spaces
_MIN_TEMPLATE_COVERAGE_MM = 60.0  # along every axis; a thinner slab fits a template in many positions


def _normalize_volume(volume: Volume) -> Volume:
    require_orthogonal_axes(volume.axis_vectors)
    voxels = replace_nonfinite(volume.voxels)[0]
    return volume.with_voxels(
        normalize_and_clip(
            voxels, IntensityNormalizer.from_voxels(np.moveaxis(voxels, volume.grid.spacing.argmax(), 0))
        )
    )


def _is_template(reference: Volume) -> bool:
    forms = reference.header.forms
    return forms is not None and forms.sform_code in _TEMPLATE_FORM_CODES


def align_volumes(scan: Volume, reference: Volume) -> tuple[RigidTransform, str]:
    """Return the rigid transform that aligns `scan` to `reference`, and a notice that reports its size.

    Raise ThinSliceError unless their detail matches. A template has none to match, so it needs a scan of wide coverage.
    """
    moving = _normalize_volume(scan)
    fixed = _normalize_volume(reference)
    blur_mm = max(scan.grid.spacing.max(), reference.grid.spacing.max())
    registration = CoarseRegistration(moving, fixed)
    candidates = []
    for register in (registration.register_from_headers, registration.search_rotations):
        coarse = register()
        transform = refine_registration(moving, fixed, coarse.transform, blur_mm, same_contrast=False)
        peak_ratio = Correspondence(transform.apply_to_volume(moving), fixed, blur_mm).compute_peak_ratio()
        candidates.append((peak_ratio, transform, coarse))
        if peak_ratio >= _CONCLUSIVE_PEAK_RATIO:
            break
    if max(candidate[0] for candidate in candidates) >= MIN_PEAK_RATIO:
        peak_ratio, transform, coarse = max(candidates, key=lambda candidate: candidate[0])
    else:
        peak_ratio, transform, coarse = max(candidates, key=lambda candidate: candidate[2].final_mutual_information)
    is_template_fit = (
        _is_template(reference)
        and coarse.final_mutual_information > _MIN_MUTUAL_INFORMATION
        and (scan.grid.spacing * scan.grid.shape).min() >= _MIN_TEMPLATE_COVERAGE_MM
    )
    if peak_ratio >= MIN_PEAK_RATIO:
        mirror_ratio = compute_mirror_residual_ratio(moving, fixed, transform, blur_mm, same_contrast=False)
        if mirror_ratio < MIN_MIRROR_RESIDUAL_RATIO:
            raise ThinSliceError(
                "The scan cannot be aligned with the other volume: its mirror image fits better, with"
                f" {mirror_ratio:.2f} of the residual. One of the two has left and right swapped."
                " Convert both again from their source."
            )
    elif not is_template_fit:
        raise ThinSliceError(
            f"The scan cannot be aligned with the other volume: the peak ratio of their detail is {peak_ratio:.1f},"
            f" where {MIN_PEAK_RATIO:g} is needed. Check that both show the same person and body part, and that neither"
            " is mirrored. A template needs the sform code of its space, 3 to 5."
        )
    return (
        transform,
        f"The scan was aligned by {transform.compute_translation_mm(scan.grid):.1f} mm"
        f" and {transform.rotation_degrees:.1f} degrees.",
    )


def detect_misalignment(scan: Volume, reference: Volume) -> list[str]:
    """Return a notice if the headers leave `scan` clearly misaligned with `reference`.

    A constant volume or label map only defines a grid, and gives no notice.
    """
    if not np.ptp(reference.voxels) or is_label_map(reference.voxels):
        return []
    coarse = register_coarse(_normalize_volume(scan), _normalize_volume(reference))
    translation_mm = coarse.transform.compute_translation_mm(scan.grid)
    rotation_degrees = coarse.transform.rotation_degrees
    if (
        translation_mm < _MIN_MISALIGNMENT_MM and rotation_degrees < _MIN_MISALIGNMENT_DEGREES
    ) or coarse.final_mutual_information < max(
        _MIN_INFORMATION_RATIO * coarse.initial_mutual_information, _MIN_MUTUAL_INFORMATION
    ):
        return []
    return [
        f"The scan lies about {translation_mm:.0f} mm and {rotation_degrees:.0f} degrees"
        " off the volume whose grid it was given. Ask for it to be aligned."
    ]
