"""Batch quality control: per-scan metrics, outlier flags and the HTML page."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import pipeline
from ..io.atomic_write import make_directory, write_atomically
from ..quality import tables
from ..quality.html_page import write_html_page
from ..quality.metrics import compute_metrics
from ..quality.rendering import ORIENTATION_LABELS
from ..settings import QUALITY_PAGE_FILENAME, AcquisitionOptions
from ..volumes.volume import Volume
from .outputs import PREVIEW_DIRECTORY
from .preview import PANEL_SIZE_PIXELS, PLANE_POSITIONS
from .preview import write_preview as write_preview

Row = dict[str, Any]
ROWS_PATH = f"{PREVIEW_DIRECTORY}/rows.json"
_SCRIPTS = ("dom.js", "ratings.js", "quality_pictures.js", "quality.js")
_PAGE_COLUMN_TITLES = {"thickness_source": "Thickness from"}  # where the tables' stored titles are too terse
_GEOMETRY_COLUMNS = ("spacing", "thickness", "pixel")
_OUTLIER_COLUMNS = (*_GEOMETRY_COLUMNS, "sharpness", "entropy", "slice_error")
_OUTLIER_NAMES = {"pixel": "pixel size", "slice_error": "slice error"}
_MIN_PROTOCOL_FRACTION = 0.2  # of a group's scans, from which fewer than `_MIN_SCAN_COUNT` form a protocol
_MIN_SCAN_COUNT = 5
_MAX_ROBUST_Z_SCORE = 3.5
_MIN_RELATIVE_DEVIATION = 0.05  # floor of the robust standard deviation, as a fraction of the median


def compute_quality_metrics(scan: Volume, result: pipeline.UpsampleResult, options: AcquisitionOptions) -> Row:
    """Return the quality columns of the table row for `scan`. Slabs are too thick for the thin-slice metrics."""
    plan = result.plan
    artifact = result.interleave_artifact
    provenance = result.volume.provenance
    row: Row = {"spacing": plan.slice_model.spacing, "thickness": plan.slice_model.thickness}
    row |= {"thickness_source": plan.slice_model.thickness_source, "pixel": float(np.mean(plan.in_plane_spacing_mm))}
    row |= {} if provenance and provenance.slab else compute_metrics([result.volume], None, scan, options)[0]
    row |= {
        "interleaving_gain": 100 * artifact.gain_range,
        "interleaving_shift": artifact.translation_range_mm,
    }
    row |= (
        {"agreement": min(alignment.local_correlation for alignment in result.stack_alignments)}
        if result.stack_alignments
        else {}
    )
    rounded = {key: float(f"{value:.5g}") if isinstance(value, float) else value for key, value in row.items()}
    reasons = {
        "outside the model's range": result.outside_model_range,
        "thickness assumed": plan.slice_model.thickness_source == "assumed",
    }
    return rounded | {"attention": ", ".join(reason for reason, applies in reasons.items() if applies)}


def flag_outliers(rows: Sequence[Row]) -> list[Row]:
    """Return `rows` with their outlying metrics, by robust z-score, appended to `attention`.

    A row is compared with those of its method and site. If enough of them share its geometry, they form a protocol, and
    it is compared with those alone.
    """
    flagged_rows = list(rows)
    groups = defaultdict(list)
    for index, row in enumerate(rows):
        groups[row.get("method"), row.get("site") or ""].append(index)
    for group in groups.values():
        protocols = defaultdict(list)
        for index in group:
            protocols[tuple(f"{rows[index].get(key, math.nan):.2g}" for key in _GEOMETRY_COLUMNS)].append(index)
        group_reasons = _describe_outliers(rows, group)
        min_count = min(_MIN_SCAN_COUNT, max(_MIN_PROTOCOL_FRACTION * len(group), 2))
        for protocol in protocols.values():
            reasons = _describe_outliers(rows, protocol) if len(protocol) >= min_count else group_reasons
            for index in protocol:
                attention = filter(None, [rows[index].get("attention"), *reasons[index]])
                flagged_rows[index] = rows[index] | {"attention": ", ".join(attention)}
    return flagged_rows


def _describe_outliers(rows: Sequence[Row], indices: list[int]) -> dict[int, list[str]]:
    """Return, for each of `indices`, a phrase for each metric of that row that is an outlier among those rows."""
    reasons: dict[int, list[str]] = {index: [] for index in indices}
    for key in _OUTLIER_COLUMNS:
        values = np.array([rows[index].get(key, np.nan) for index in indices], float)
        if np.isfinite(values).sum() >= _MIN_SCAN_COUNT:
            median = np.nanmedian(values)
            deviation = max(1.4826 * np.nanmedian(np.abs(values - median)), _MIN_RELATIVE_DEVIATION * abs(median))
            for position in np.flatnonzero(np.abs(values - median) > _MAX_ROBUST_Z_SCORE * deviation):
                direction = "high" if values[position] > median else "low"
                reasons[indices[position]].append(f"{direction} {_OUTLIER_NAMES.get(key, key)}")
    return reasons


def write_quality_page(rows: Sequence[Row], output_directory: Path) -> None:
    """Write the HTML page to `output_directory`, and store `rows` for the next run."""
    make_directory(output_directory / PREVIEW_DIRECTORY)
    with write_atomically(output_directory / ROWS_PATH) as temporary_path:
        temporary_path.write_text(json.dumps(rows))
    flagged_rows = sorted(flag_outliers(rows), key=lambda row: row["scan"])
    keys = tables.collect_column_keys(flagged_rows)
    numeric_rows = (
        {key: value for key, value in row.items() if isinstance(value, int | float) and math.isfinite(value)}
        for row in flagged_rows
    )
    data = {
        "columns": {
            key: [
                _PAGE_COLUMN_TITLES.get(key) or tables.get_column_title(key),
                column.description if (column := tables.find_column(key)) else "",
            ]
            for key in keys
        },
        "panelSize": PANEL_SIZE_PIXELS,
        "planes": {plane: ORIENTATION_LABELS[plane] for plane in PLANE_POSITIONS},
        "rows": [
            {"text": {key: tables.format_cell(key, value) for key, value in row.items()}, "numbers": numeric_cells}
            for row, numeric_cells in zip(flagged_rows, numeric_rows, strict=True)
        ],
    }
    path = output_directory / QUALITY_PAGE_FILENAME
    write_html_page("quality.html", "ThinSlice quality control", data, path, _SCRIPTS)


def owns_quality_page(output_directory: Path) -> bool:
    """Return whether the page in `output_directory` is absent or was written by a batch."""
    return (output_directory / ROWS_PATH).is_file() or not (output_directory / QUALITY_PAGE_FILENAME).exists()
