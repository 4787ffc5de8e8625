"""Box plots and histograms of an evaluation's metrics."""

import math
from itertools import product
from pathlib import Path

from ..quality import charts, tables
from . import statistics


def plot_distributions(rows: tables.Rows, box_plot_path: Path, histogram_path: Path) -> None:
    """Plot each metric that `rows` have by method, with one row of charts for each condition."""
    metrics = [metric for metric in ("gain", *statistics.TESTED_METRICS) if any(metric in row for row in rows)]
    conditions = statistics.group_by_condition(rows)
    (box_figure, box_axes), (histogram_figure, histogram_axes) = (
        charts.create_subplots(len(metrics), len(conditions)) for _ in range(2)
    )
    for (condition, metric), box_chart, histogram_chart in zip(
        product(conditions, metrics), box_axes, histogram_axes, strict=True
    ):
        values = {
            charts.escape_mathtext(method): finite_values
            for method, group in statistics.group_rows(conditions[condition], "method").items()
            if (finite_values := [row[metric] for row in group if math.isfinite(row.get(metric, math.nan))])
            and not (method == statistics.GROUND_TRUTH_LABEL and metric == "ssim")
        }
        for chart in (box_chart, histogram_chart):
            title = f"{tables.get_column_title(metric)}\n{charts.escape_mathtext(condition.describe())}"
            chart.set(title=title, visible=bool(values))
        if values:
            box_chart.boxplot(list(values.values()))
            box_chart.set_xticks(range(1, len(values) + 1), list(values), rotation=30, ha="right")
            histogram_chart.hist(list(values.values()), 15, label=list(values))
            histogram_chart.legend(fontsize="x-small")
    charts.save_figure(box_figure, box_plot_path)
    charts.save_figure(histogram_figure, histogram_path)
