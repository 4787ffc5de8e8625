"""What a BIDS derivative states of a result: its space and resolution, its sources, and whether it has a skull."""

import os
import re
from pathlib import Path, PurePath, PurePosixPath

import numpy as np

from ..pipeline.masking import build_mask, detect_mask, read_mask_region
from ..settings import BatchOptions
from ..volumes.intensity import IntensityNormalizer
from ..volumes.orientation import Orientation, resolve_axis
from ..volumes.validation import replace_nonfinite
from ..volumes.volume import Volume
from .sources import ScanFiles

# BIDS has no suffix for these outputs, so the validator is told to ignore them.
NONSTANDARD_PATTERNS = ("*_uncertainty.*", "*_xfm.*")
_MIN_TISSUE_INTENSITY = 0.25  # normalized
_MIN_TISSUE_OUTLINE_FRACTION = 0.5
_MAX_OPEN_BORDER_FRACTION = 0.1


def build_grid_entities(options: BatchOptions) -> dict[str, str]:
    """Return the `space` and `res` entities that distinguish the results of `options` from native ones."""
    space = ("baseline" if options.align_sessions else "") + re.sub("[^A-Za-z0-9]", "", options.like)
    resolution = f"{options.voxel:g}mm".replace(".", "p") if options.voxel else ""
    return {key: label for key, label in (("space", space), ("res", resolution)) if label}


def build_source_uri(source: ScanFiles, scan: ScanFiles) -> str:
    """Return the BIDS URI of `source`, relative to the raw data set of `scan`."""
    if source.stack_digest:
        return f"bids:raw:{source.name}"
    root: Path = scan.files[0].parents[len(PurePosixPath(scan.name).parts) - 1]
    return f"bids:raw:{PurePath(os.path.relpath(source.files[0], root)).as_posix()}"


def is_skull_stripped(scan: Volume, mask: Volume | None, axis: str = "auto") -> bool:
    """Return whether a mask, given or found in `scan`, surrounds the slices and cuts through tissue on most sides.

    Padding and defacing do not: they leave air or the slice border around most of the head.
    """
    from scipy import ndimage  # slow to import

    orientation = Orientation.from_grid(scan.grid, resolve_axis(scan.grid, axis))
    voxels = replace_nonfinite(orientation.to_canonical(scan.voxels))[0]
    given = build_mask(voxels, orientation.to_canonical(read_mask_region(mask, scan.grid))) if mask else None
    if not (scan_mask := given or detect_mask(voxels)):
        return False
    measured = ~scan_mask.excluded
    border = np.concatenate([measured[:, [0, -1]], measured[:, :, [0, -1]].swapaxes(1, 2)], axis=2)
    outline = measured & ~ndimage.binary_erosion(measured, np.ones((1, 3, 3), bool))
    masked_voxels = np.where(measured, voxels, np.float32(scan_mask.value))
    intensities = IntensityNormalizer.from_masked_voxels(masked_voxels, scan_mask.value).normalize(voxels[outline])
    return bool(
        border.mean() <= _MAX_OPEN_BORDER_FRACTION
        and (intensities > _MIN_TISSUE_INTENSITY).mean() >= _MIN_TISSUE_OUTLINE_FRACTION
    )
