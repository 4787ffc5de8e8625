"""Draws a comparison as a journal figure: one column for each volume, above a zoomed inset."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from scipy import ndimage

from ..quality import charts
from ..quality.rendering import ORIENTATION_LABELS, compute_display_window
from ..volumes.intensity import IDENTITY_NORMALIZER, compute_foreground_bbox, compute_interior_mask
from ..volumes.orientation import Orientation
from ..volumes.volume import Volume
from .comparison import Comparison

_WIDTH_INCHES = 7.2  # two journal columns
_DPI = 400
_INSET_MM = 40
_SCALE_BAR_MM = 10


def _find_max_difference_voxel(volumes: list[Volume]) -> np.ndarray:
    """Return the index, deep in the foreground, around which the last volume differs most from the first."""
    first, last = (volume.voxels[::2, ::2, ::2] for volume in (volumes[0], volumes[-1]))
    depth = ndimage.distance_transform_edt(np.pad(compute_interior_mask(last), 1))[1:-1, 1:-1, 1:-1]
    difference = ndimage.uniform_filter(np.abs(last - first), 7) * (depth >= 0.5 * depth.max())
    return 2 * np.array(np.unravel_index(difference.argmax(), difference.shape))


def draw_figure(comparison: Comparison, plane: str, point: np.ndarray | None, path: Path) -> None:
    """Save the `plane` through `point` (LPS, mm) to `path`, without interpolation and in one display window.

    If `point` is None, the plane passes through the largest difference between the scan and the last result.
    """
    layers = comparison.build_layers()
    (black, white) = compute_display_window(comparison.scan)
    oriented = [Orientation.for_display(volume.grid, plane).to_canonical_volume(volume) for volume in layers.values()]
    normalized = [
        volume.with_voxels((volume.voxels - np.float32(black)) * (2 / (white - black))) for volume in oriented
    ]
    bbox = compute_foreground_bbox(normalized[1], IDENTITY_NORMALIZER, 4)
    normalized = [volume.crop_to_bbox(bbox) for volume in normalized]
    grid = normalized[0].grid
    index = (
        _find_max_difference_voxel(normalized[: len(comparison.results) + 1])
        if point is None
        else grid.world_to_index(point)
    )
    index = np.clip(np.rint(index), 0, np.array(grid.shape) - 1).astype(int)
    (height, width) = grid.spacing[1:] * grid.shape[1:]
    inset_mm = min(_INSET_MM, *(grid.spacing[1:] * grid.shape[1:]))
    top, left = np.clip((index[1:] + 0.5) * grid.spacing[1:] - inset_mm / 2, 0, [height - inset_mm, width - inset_mm])
    column_inches = _WIDTH_INCHES / len(normalized)
    figure = Figure((_WIDTH_INCHES, column_inches * (1 + height / width) + 0.45), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.01, h_pad=0.01, wspace=0, hspace=0)  # type: ignore[union-attr,call-arg]
    axes = figure.subplots(2, len(normalized), squeeze=False, height_ratios=[height / width, 1])
    for name, volume, (overview, inset) in zip(layers, normalized, axes.T, strict=True):
        for view in (overview, inset):
            view.imshow(
                volume.voxels[index[0]], "gray", vmin=0, vmax=2, extent=(0, width, height, 0), interpolation="none"
            )
            view.set_axis_off()
        overview.set_title(charts.escape_mathtext(name), fontsize=7, pad=2, wrap=True)
        overview.add_patch(Rectangle((left, top), inset_mm, inset_mm, fill=False, color="gold", linewidth=0.6))
        inset.set(xlim=(left, left + inset_mm), ylim=(top + inset_mm, top))
    overview, inset = axes[:, 0]
    for letter, position in zip(
        ORIENTATION_LABELS[plane], [(0.04, 0.5), (0.5, 0.95), (0.96, 0.5), (0.5, 0.04)], strict=True
    ):
        overview.text(
            *position, letter, color="gold", fontsize=6, ha="center", va="center", transform=overview.transAxes
        )
    inset.plot([left + 2, left + 2 + _SCALE_BAR_MM], [top + inset_mm - 2] * 2, color="gold", linewidth=1.5)
    inset.text(left + 2, top + inset_mm - 3.5, f"{_SCALE_BAR_MM} mm", color="gold", fontsize=6)
    right, anterior, superior = (grid.origin + index @ grid.axis_vectors) * [-1, -1, 1]
    figure.supxlabel(f"{plane.capitalize()}, through R {right:.1f}, A {anterior:.1f}, S {superior:.1f} mm", fontsize=6)
    charts.save_figure(figure, path, _DPI)
