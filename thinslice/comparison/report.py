"""Writes a comparison as one HTML file with whole volumes. Of a scan's header, only the geometry is included."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..quality import tables
from ..quality.html_page import write_html_page
from ..quality.rendering import ORIENTATION_LABELS, compute_display_window
from ..volumes.face import FaceRegion
from ..volumes.intensity import IntensityNormalizer, compute_foreground_bbox
from ..volumes.orientation import Orientation
from ..volumes.regrid import resample_to_grid
from ..volumes.volume import Grid, Volume
from .comparison import Comparison, deduplicate_names
from .methods_text import build_methods_text
from .volume_encoding import BRICK_SIZE, VolumeEncoder, choose_step

_SCRIPTS = ("dom.js", "volume_store.js", "plane_view.js", "report_state.js", "report_input.js", "report.js")
_MAX_VOLUME_BYTES = 39_000_000  # for up to `_BUDGET_ROW_COUNT` methods; more get a proportional budget
_BUDGET_ROW_COUNT = 3
# Quantization levels in the default display window, from the finest to the coarsest that the size budget may force.
_LEVEL_COUNTS = (256, 128, 64, 32)
_WEIGHT_STEP = 1 / 128
_MARGIN_MM = 6


@dataclass(frozen=True)
class _Layer:
    """A displayed volume. `window` holds the intensities of black and white."""

    name: str
    role: Literal["scan", "stack", "result", "reference"]
    volume: Volume
    window: tuple[float, float]


def write_report(
    comparison: Comparison, title: str, path: Path, face: FaceRegion | None, include_volumes: bool = True
) -> None:
    """Write the interactive report of `comparison` to `path`, without the voxels in `face`.

    Without `include_volumes`, it holds only the table and the text.
    """
    rows = comparison.rows
    keys = tables.collect_column_keys(rows)
    data: dict[str, Any] = {
        "description": comparison.description,
        "notices": comparison.notices,
        "methodsText": build_methods_text(comparison),
        "columns": [
            [tables.get_column_title(key), column.description if (column := tables.find_column(key)) else ""]
            for key in keys
        ],
        "rows": [[tables.format_cell(key, row.get(key)) for key in keys] for row in rows],
        "csv": tables.format_csv([{tables.get_column_title(key): row.get(key) for key in keys} for row in rows]),
        "isFaceOmitted": face is not None,
        "layers": [],
    }
    if include_volumes:
        data |= _describe_volumes(comparison, face)
    write_html_page("report.html", title, data, path, _SCRIPTS)


def _describe_volumes(comparison: Comparison, face: FaceRegion | None) -> dict[str, Any]:
    """Return the encoded layers, and the grid on which the cursor moves."""
    layers = _collect_layers(comparison)
    weights = [VolumeEncoder(stack.weights, _WEIGHT_STEP, face=face).encode() for stack in comparison.stacks]
    budget = _MAX_VOLUME_BYTES * max(len(comparison.rows) / _BUDGET_ROW_COUNT, 1) - _count_bytes(weights)
    entries: list[dict[str, Any]] = [
        {"name": layer.name, "role": layer.role, "window": layer.window, "volume": volume}
        for layer, volume in zip(layers, _encode_layers(layers, face, budget), strict=True)
    ]
    for entry, stack_weights in zip(entries[1:], weights, strict=False):  # the stacks follow the scan
        entry["weights"] = stack_weights
    # The cursor's grid has the scan's axes and extent whatever the output grid is, so it meets every acquired slice.
    grid = comparison.results[0].volume.grid if comparison.acquired_plan else comparison.plan.target
    grid = Orientation.for_display(grid, "axial").to_canonical_grid(grid)
    return {
        "layers": entries,
        "brickSize": BRICK_SIZE,
        "grid": {"shape": grid.shape, "origin": grid.origin.tolist(), "axisVectors": grid.axis_vectors.tolist()},
        "foregroundBounds": _compute_foreground_bounds(layers[0], grid),
        "sliceAxis": comparison.plan.axis,
        "orientationLabels": ORIENTATION_LABELS,
    }


def _collect_layers(comparison: Comparison) -> list[_Layer]:
    """Return the scan and the stacks on their own grids, then each row's volume and the reference on one grid."""
    window = compute_display_window(comparison.scan)
    grid = comparison.results[0].volume.grid
    layers = [_Layer("Thick slices", "scan", comparison.scan, window)]
    layers += [
        _Layer(f"Stack {number}: {stack.name}", "stack", stack.volume, compute_display_window(stack.volume))
        for number, stack in enumerate(comparison.stacks, 2)
    ]
    layers += [
        _Layer(name, "result", _resample_layer(volume, grid), window) for name, volume in comparison.volumes.items()
    ]
    if reference := comparison.reference:
        layers.append(_Layer(comparison.reference_name, "reference", _resample_layer(reference, grid), window))
    names = deduplicate_names(layer.name for layer in layers)
    return [replace(layer, name=name) for layer, name in zip(layers, names, strict=True)]


def _resample_layer(volume: Volume, grid: Grid) -> Volume:
    """Return `volume` on `grid`, with NaN outside its field of view, where zeros would show as differences."""
    if volume.grid.matches_grid(grid):
        return volume
    coverage = resample_to_grid(volume.with_voxels(np.ones(volume.voxels.shape, np.uint8)), grid, labels=True)
    resampled = resample_to_grid(volume, grid)
    return resampled.with_voxels(np.where(coverage.voxels, resampled.voxels, np.float32(np.nan)))


def _encode_layers(layers: list[_Layer], face: FaceRegion | None, max_bytes: float) -> list[dict[str, Any]]:
    """Encode `layers` with the finest quantization that fits in `max_bytes`, or else with the coarsest."""

    def build_encoders(level_count: int) -> list[VolumeEncoder]:
        encoders = []
        for layer in layers:
            black, white = layer.window
            step = choose_step(white - black, level_count)
            encoders.append(VolumeEncoder(layer.volume, step, step * round(black / step), face).choose_predictor())
        return encoders

    for level_count in _LEVEL_COUNTS[:-1]:
        encoders = build_encoders(level_count)
        if sum(encoder.estimate_bytes() for encoder in encoders) <= max_bytes:
            volumes = [encoder.encode() for encoder in encoders]
            if _count_bytes(volumes) <= max_bytes:
                return volumes
    return [encoder.encode() for encoder in build_encoders(_LEVEL_COUNTS[-1])]


def _count_bytes(volumes: list[dict[str, Any]]) -> int:
    return sum(len(brick) for volume in volumes for brick in volume["bricks"])


def _compute_foreground_bounds(scan: _Layer, grid: Grid) -> list[list[float]]:
    """Return the lowest and the highest index in `grid` of the foreground of `scan`, to which the views are fitted."""
    black, white = scan.window
    bbox = compute_foreground_bbox(scan.volume, IntensityNormalizer(black, (white - black) / 2), _MARGIN_MM)
    box = scan.volume.crop_to_bbox(bbox).grid
    corners = box.origin + np.array([np.zeros(3), box.shape]) @ box.axis_vectors - box.axis_vectors.sum(0) / 2
    return np.sort(grid.world_to_index(corners), axis=0).tolist()
