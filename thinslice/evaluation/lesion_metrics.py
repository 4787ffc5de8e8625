"""Measures how well each method retains small lesions, by diameter, contrast and protocol."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from .. import pipeline
from ..progress import ProgressCallback, make_subprogress
from ..quality import charts, tables
from ..settings import UpsampleOptions
from ..volumes.orientation import Orientation, resolve_axis
from ..volumes.regrid import resample_to_grid
from ..volumes.simulation import simulate_thick_slices
from ..volumes.slice_model import SliceModel
from ..volumes.validation import replace_nonfinite
from ..volumes.volume import Volume
from . import synthetic_lesions
from .statistics import group_by_condition, group_rows

# Fractions of a lesion's true contrast.
_ERASED_THRESHOLD = 0.2
_OVERSHOOT_THRESHOLD = 1.2


def evaluate_lesions(
    ground_truth: Volume,
    mask: Volume | None,
    slice_model: SliceModel,
    noise: float,
    methods: dict[str, UpsampleOptions],
    progress: ProgressCallback,
) -> Iterator[dict[str, Any]]:
    """Yield a row with the key `kept` for each lesion and method, and one without it for each false positive."""
    axis = next(iter(methods.values())).axis
    # In canonical orientation, lesion positions do not depend on the file's axis order.
    ground_truth = Orientation.from_grid(ground_truth.grid, resolve_axis(ground_truth.grid, axis)).to_canonical_volume(
        ground_truth
    )
    ground_truth = ground_truth.with_voxels(replace_nonfinite(ground_truth.voxels)[0])
    cases = [
        ("inserted", case)
        for case in synthetic_lesions.insert_lesions(
            ground_truth, simulate_thick_slices(ground_truth, slice_model, "k")
        )
    ]
    if mask:
        cases.append(
            (
                "real",
                synthetic_lesions.extract_lesions(
                    ground_truth, resample_to_grid(mask, ground_truth.grid, labels=True).voxels > 0.5
                ),
            )
        )
    for case_index, (source, case) in enumerate(cases):
        scan = simulate_thick_slices(case.ground_truth, slice_model, "k", noise)
        for method_index, (name, options) in enumerate(methods.items()):
            method_progress = make_subprogress(
                make_subprogress(progress, case_index, len(cases)), method_index, len(methods)
            )
            result = pipeline.upsample_volume(scan, replace(options, axis="k"), method_progress).volume.voxels
            labels = {"source": source, "method": name}
            for lesion, retained_fraction in case.compute_retained_contrast(result):
                yield labels | {"diameter": lesion.diameter, "contrast": lesion.contrast, "kept": retained_fraction}
            yield from (labels | {"diameter": diameter} for diameter in case.find_false_positives(result))


def summarize_lesions(rows: tables.Rows, key: str) -> list[dict[str, Any]]:
    """Pool `rows` over volumes, by condition, source, method and `key` ("diameter" or "contrast").

    Each condition, source and method also gets a total, whose `key` is "all".
    """
    summary = []
    for condition, condition_rows in group_by_condition(rows).items():
        for source, source_rows in group_rows(condition_rows, "source").items():
            groups = sorted(group_rows([row for row in source_rows if key in row], key).items())
            for group_name, group in (*groups, ("all", source_rows)):
                by_method = group_rows(group, "method")
                for method in group_rows(condition_rows, "method"):
                    row = {"protocol": condition.protocol, "source": source, key: group_name, "method": method}
                    row["image_contrast"] = condition.image_contrast
                    summary.append(
                        row
                        | _summarize_group(
                            by_method[method], count_false_positives=key == "diameter" or group_name == "all"
                        )
                    )
    return summary


def _summarize_group(rows: tables.Rows, count_false_positives: bool) -> dict[str, Any]:
    retained_fractions = np.array([row["kept"] for row in rows if "kept" in row])
    return {
        "lesions": len(retained_fractions),
        "kept": float(np.minimum(retained_fractions, 1).mean()) if len(retained_fractions) else None,
        "erased": int((retained_fractions < _ERASED_THRESHOLD).sum()),
        "invented": len(rows) - len(retained_fractions) if count_false_positives else None,
        "overshoot": float(np.maximum(retained_fractions - 1, 0).mean()) if len(retained_fractions) else None,
        "overshot": int((retained_fractions > _OVERSHOOT_THRESHOLD).sum()),
    }


def plot_lesion_summary(summary: tables.Rows, path: Path) -> None:
    """Plot retained contrast against diameter for each source and condition, and save it to `path`."""
    diameter_rows = [row for row in summary if row["diameter"] != "all" and row["lesions"]]
    conditions = group_by_condition(diameter_rows)
    sources = group_rows(diameter_rows, "source")
    figure, axes = charts.create_subplots(len(conditions), len(sources))
    for (source, condition), chart in zip(product(sources, conditions), axes, strict=True):
        for method, method_rows in group_rows(group_rows(conditions[condition], "source")[source], "method").items():
            chart.plot(
                [row["diameter"] for row in method_rows],
                [row["kept"] for row in method_rows],
                "o-",
                label=charts.escape_mathtext(method),
            )
        chart.set(
            title=f"{source.capitalize()} lesions\n{charts.escape_mathtext(condition.describe())}",
            ylim=(0, 1),
            xticks=synthetic_lesions.DIAMETERS_MM,
        )
        chart.set(xlabel=tables.get_column_title("diameter"), ylabel="Share of contrast kept")
    axes[0].legend(fontsize="x-small")
    charts.save_figure(figure, path)
