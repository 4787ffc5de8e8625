"""Formats rows of metrics as text, JSON and CSV."""

import csv
import io
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..io.atomic_write import write_atomically
from .columns import COLUMNS, Column

Rows = Sequence[Mapping[str, Any]]


def collect_column_keys(rows: Rows) -> list[str]:
    """Return the keys of all `rows`, in order of first appearance."""
    return list(dict.fromkeys(key for row in rows for key in row))


def find_column(key: str) -> Column | None:
    """Return the column of `key`, which may be followed by a space and a name, or None if it is unknown."""
    return COLUMNS.get(key.partition(" ")[0])


def get_column_title(key: str) -> str:
    """Return the heading of `key`. An unknown key is capitalized."""
    key, *name = key.split(" ", 1)
    return " ".join([COLUMNS[key].title if key in COLUMNS else key.replace("_", " ").capitalize(), *name])


def format_cell(key: str, value: Any) -> str:
    """Format `value` for the column `key`. None and NaN give an empty string."""
    if isinstance(value, float):
        return "" if math.isnan(value) else format(value, column.format_spec if (column := find_column(key)) else ".4g")
    return "" if value is None else str(value)


def format_text_table(rows: Rows) -> str:
    """Return `rows` as left-aligned columns below their headings."""
    keys = collect_column_keys(rows)
    lines = [
        [get_column_title(key) for key in keys],
        *([format_cell(key, row.get(key)) for key in keys] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def format_json(rows: Rows) -> str:
    """Return `rows` as JSON. Non-finite values, such as the PSNR of an exact copy, become null."""
    finite_rows = [
        {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in row.items()} for row in rows
    ]
    return json.dumps(finite_rows, indent=2)


def escape_csv_formula(value: Any) -> Any:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return "'" + value if is_formula else value


def format_csv(rows: Rows) -> str:
    """Return `rows` as CSV, with the byte-order mark that Excel needs to read UTF-8."""
    text = io.StringIO()
    writer = csv.DictWriter(text, collect_column_keys(rows))
    writer.writeheader()
    writer.writerows({key: escape_csv_formula(value) for key, value in row.items()} for row in rows)
    return "\ufeff" + text.getvalue()


def write_csv(rows: Rows, path: Path) -> None:
    """Write `rows` to `path` atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(format_csv(rows).encode(errors="replace"))
