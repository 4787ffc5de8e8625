"""Detects a reference volume that is no ground truth."""

from ..volumes.volume import Volume


def check_reference(reference: Volume | None) -> list[str]:
    """Return a notice if the provenance of `reference` shows that ThinSlice estimated its voxels."""
    if not (reference and reference.provenance and reference.provenance.is_estimate):
        return []
    return [
        f"The reference is an estimate, not ground truth ({reference.provenance.describe()})."
        " PSNR, SSIM and differences measure similarity to that estimate, not accuracy."
    ]
