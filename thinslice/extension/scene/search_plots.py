"""A parameter search as a table node and charts."""

import csv
from pathlib import Path
from typing import Any, NamedTuple

from ...models.dictionary_recipe import SEARCH_PARAMETERS
from ...quality.tables import Rows, get_column_title
from . import nodes
from .table_nodes import store_table


class SearchNodes(NamedTuple):
    """The best dictionary's path, the trials, and a chart for each parameter."""

    best: str
    table: Any
    charts: list[Any]


def plot_search(table_path: Path, best_model_path: Path) -> SearchNodes:
    """Load the trials in the CSV file `table_path` as a table node and one PSNR chart per parameter."""
    with table_path.open(encoding="utf-8-sig", newline="") as file:
        rows = [
            {key: text if key == "sweep" else float(text or "nan") for key, text in row.items()}
            for row in csv.DictReader(file)
        ]
    return SearchNodes(
        str(best_model_path),
        store_table(rows, "Dictionary search"),
        [_create_sweep_chart(rows, name) for name in SEARCH_PARAMETERS],
    )


def _create_sweep_chart(rows: Rows, name: str) -> Any:
    sweep = sorted((row for row in rows if row["sweep"] == name), key=lambda row: row[name])
    sweep_table = store_table(
        [{name: row[name], "psnr": row["psnr"]} for row in sweep], f"{get_column_title(name)} sweep"
    )
    series = nodes.create_node("vtkMRMLPlotSeriesNode", get_column_title(name))
    series.SetAndObserveTableNodeID(sweep_table.GetID())
    series.SetPlotType(series.PlotTypeScatter)
    series.SetXColumnName(get_column_title(name))
    series.SetYColumnName(get_column_title("psnr"))
    chart = nodes.create_node("vtkMRMLPlotChartNode", f"PSNR by {get_column_title(name).lower()}")
    chart.AddAndObservePlotSeriesNodeID(series.GetID())
    chart.SetXAxisTitle(get_column_title(name))
    chart.SetYAxisTitle(get_column_title("psnr"))
    return chart
