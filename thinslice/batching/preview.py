"""Renders the before-and-after picture of one result for the quality control page."""

from pathlib import Path

import numpy as np
from PIL import Image

from ..io.atomic_write import make_directory, write_atomically
from ..quality.rendering import compute_display_window, render_grayscale
from ..volumes.face import locate_face
from ..volumes.intensity import IntensityNormalizer, compute_foreground_bbox
from ..volumes.orientation import Orientation
from ..volumes.volume import Volume

PANEL_SIZE_PIXELS = 512
# Plane positions, as fractions of the foreground extent: at the ventricles, behind the face, and off the midline.
PLANE_POSITIONS = {"axial": 0.62, "coronal": 0.58, "sagittal": 0.4}


def write_preview(scan: Volume, result: Volume, path: Path) -> None:
    """Write a JPEG with one row of square panels: `scan`, then `result`, in each of `PLANE_POSITIONS`.

    The face is black. There is no preview where its position is unknown.
    """
    path.unlink(missing_ok=True)
    if (face := locate_face(scan)) is None:
        return
    window = compute_display_window(scan)
    foreground = result.crop_to_bbox(
        compute_foreground_bbox(result, IntensityNormalizer(window[0], (window[1] - window[0]) / 2), 2)
    )
    panels = []
    for plane, position in PLANE_POSITIONS.items():
        oriented = Orientation.for_display(foreground.grid, plane).to_canonical_volume(foreground)
        index = int(position * len(oriented.voxels))
        result_slice = oriented.crop_to_bbox((slice(index, index + 1), slice(0, None), slice(0, None)))
        face_mask = face.compute_mask(result_slice.grid)[0]
        extent_mm = (result_slice.grid.spacing * result_slice.voxels.shape)[:0:-1]
        width, height = np.ceil(PANEL_SIZE_PIXELS * (extent_mm / extent_mm.max())).astype(int).tolist()
        panels += [
            render_grayscale(np.where(face_mask, window[0], voxels), window).resize((width, height))
            for voxels in (_sample_nearest(scan, result_slice, window[0]), result_slice.voxels[0])
        ]
    montage = Image.new("L", (len(panels) * PANEL_SIZE_PIXELS, PANEL_SIZE_PIXELS))
    for index, panel in enumerate(panels):
        left, top = ((PANEL_SIZE_PIXELS - size) // 2 for size in panel.size)
        montage.paste(panel, (index * PANEL_SIZE_PIXELS + left, top))
    make_directory(path.parent)
    with write_atomically(path) as temporary_path:
        montage.save(temporary_path, "JPEG", quality=88)


def _sample_nearest(scan: Volume, slice_volume: Volume, fill_value: float) -> np.ndarray:
    """Sample `scan` on the grid of the single-slice `slice_volume` by nearest neighbor, with `fill_value` outside."""
    coordinates = (
        slice_volume.origin
        + np.moveaxis(np.indices(slice_volume.voxels.shape[1:]), 0, -1) @ slice_volume.axis_vectors[1:]
    )
    indices = np.rint(scan.grid.world_to_index(coordinates)).astype(int)
    clipped = np.clip(indices, 0, np.array(scan.voxels.shape) - 1)
    return np.where((indices == clipped).all(-1), scan.voxels[tuple(np.moveaxis(clipped, -1, 0))], fill_value)
