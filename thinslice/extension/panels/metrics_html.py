"""Formatting of metric rows as Qt rich text."""

import base64
import math
from collections.abc import Sequence
from html import escape
from pathlib import Path

import numpy as np

from ...quality.columns import Column
from ...quality.tables import Rows, collect_column_keys, find_column, format_cell, get_column_title
from ..assessment import Assessment

_WARNING_COLOR = "#d9480f"  # legible on the light and the dark theme
_UNCERTAINTY_COLORS = ("#ff0000", "#ff7300", "#ffe600")  # the ends and the middle of Slicer's Iron table
_ARROWS = {"higher": "\N{UPWARDS ARROW}", "lower": "\N{DOWNWARDS ARROW}", "": ""}
_MAX_METHODS_PER_BLOCK = 3  # the most that fit the narrowest panel
_MAX_WORD_LENGTH = 10
_MAX_PLOT_WIDTH_PX = 860  # the evaluation window's minimum width, less its scroll bar and margins
_COMPACT_CELL_STYLE = "<style>td { padding: 0 2px }</style>"  # so that the table fits a 768 px screen
_TABLE_TEMPLATE = '<table border="1" cellspacing="0" cellpadding="2" style="border-collapse: collapse" {}>{}</table>'


def _format_three_digits(value: float) -> str:
    if math.isnan(value):
        return ""
    return np.format_float_positional(value, 3, unique=False, fractional=False, trim="k").rstrip(".")


def _format_heading(name: str) -> str:
    words = (
        word if len(word) <= _MAX_WORD_LENGTH else word[: _MAX_WORD_LENGTH - 2] + "\N{HORIZONTAL ELLIPSIS}"
        for word in name.split()
    )
    return escape(" ".join(words))


def _find_metric_columns(rows: Rows) -> dict[str, Column]:
    return {key: column for key in collect_column_keys(rows) if (column := find_column(key))}


def format_metrics_table(rows: Rows, stack_names: Sequence[str] = ()) -> str:
    """Return an HTML table with a row per metric and a column per method, split into blocks that fit the panel.

    `stack_names` are the fused stacks, which the rows number from 2.
    """
    lines = []
    for start_index in range(0, len(rows), _MAX_METHODS_PER_BLOCK):
        block = rows[start_index : start_index + _MAX_METHODS_PER_BLOCK]
        lines.append(
            "<td></td>" + "".join(f'<td align="center">{_format_heading(row["method"])}</td>' for row in block)
        )
        for key, column in _find_metric_columns(rows).items():
            cells = "".join(f'<td align="right">{_format_three_digits(row[key])}</td>' for row in block)
            lines.append(f"<td>{get_column_title(key)}&nbsp;{_ARROWS[column.better]}</td>{cells}")
    table = _TABLE_TEMPLATE.format('width="100%"', "".join(f"<tr>{line}</tr>" for line in lines))
    directions = sorted({column.better for column in _find_metric_columns(rows).values() if column.better})
    legend = f"Better is {' or '.join(f'{_ARROWS[name]} {name}' for name in directions)}." if directions else ""
    legend += "".join(f" Stack {number} is {escape(name)}." for number, name in enumerate(stack_names, 2))
    return (
        f'{_COMPACT_CELL_STYLE}<div style="font-size: {"small" if len(rows) > 2 else "medium"}">{table}{legend}</div>'
    )


def format_metric_descriptions(rows: Rows) -> str:
    """Return an HTML paragraph that describes each metric in `rows`."""
    return "".join(
        f"<p><b>{get_column_title(key)}</b>: {escape(column.description)}</p>"
        for key, column in _find_metric_columns(rows).items()
    )


def format_assessment(assessment: Assessment, names_model: bool) -> str:
    """Return the line of `assessment` as HTML, emphasized if it needs attention. `names_model` adds its model."""
    if not (line := escape(assessment.describe(), quote=False)):
        return ""
    if names_model:
        line = f"{escape(assessment.model_label)}: {line[0].lower()}{line[1:]}"
    return f'<b style="color: {_WARNING_COLOR}">{line}</b>' if assessment.needs_attention else line


def format_uncertainty_legend(lower: float, upper: float, foreground_scale: float | None) -> str:
    """Return a colour bar from `lower` to `upper`, in percent of `foreground_scale` if that is known."""
    labels = (
        f"{100 * value / foreground_scale:.1f}%" if foreground_scale else f"{value:.3g}"
        for value in np.linspace(lower, upper, len(_UNCERTAINTY_COLORS))
    )
    cells = "".join(
        f'<td align="center" bgcolor="{color}"><font color="black">{label}</font></td>'
        for color, label in zip(_UNCERTAINTY_COLORS, labels, strict=True)
    )
    return f'<table width="100%" cellspacing="0"><tr>{cells}</tr></table>'


def _format_plot(path: str) -> str:
    png = Path(path).read_bytes()
    width = min(int.from_bytes(png[16:20]), _MAX_PLOT_WIDTH_PX)  # the first field of the IHDR chunk
    return f'<p><img src="data:image/png;base64,{base64.b64encode(png).decode()}" width="{width}"></p>'


def format_evaluation_page(tables: dict[str, Rows], plots: Sequence[str]) -> str:
    """Return HTML with `tables`, keyed by heading, and the PNG files `plots` embedded."""
    parts = []
    for heading, rows in tables.items():
        keys = collect_column_keys(rows)
        lines = [map(get_column_title, keys), *([format_cell(key, row.get(key)) for key in keys] for row in rows)]
        body = "".join("<tr>" + "".join(f"<td>{escape(text)}</td>" for text in line) + "</tr>" for line in lines)
        parts += [f"<h3>{heading}</h3>", _TABLE_TEMPLATE.format("", body)] if rows else []
    return "".join([*parts, *map(_format_plot, plots)])
