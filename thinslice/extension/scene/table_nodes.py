"""Conversion between rows of metrics and MRML table nodes."""

import json
import math
from typing import Any

import slicer
import vtk

from ...quality.tables import Rows, collect_column_keys, escape_csv_formula, find_column, format_cell, get_column_title
from .migration import infer_column_key
from .nodes import create_node

_COLUMN_KEYS_ATTRIBUTE = "ThinSlice.ColumnKeys"  # a JSON object that maps each column title to its row key


def store_table(rows: Rows, name: str, node: Any = None) -> Any:
    """Store `rows` in the table `node`, or in a new node called `name`, and return the node."""
    node = node or create_node("vtkMRMLTableNode", name)
    with slicer.util.NodeModify(node):
        node.RemoveAllColumns()
        for key in collect_column_keys(rows):
            values = [row.get(key) for row in rows]
            is_text = any(isinstance(value, str) for value in values)
            column = vtk.vtkStringArray() if is_text else vtk.vtkDoubleArray()
            column.SetName(get_column_title(key))
            for value in values:  # table nodes can be saved as CSV, so formulas are escaped
                column.InsertNextValue(
                    escape_csv_formula(format_cell(key, value)) if is_text else math.nan if value is None else value
                )
            node.AddColumn(column)
            if column_spec := find_column(key):
                node.SetColumnDescription(get_column_title(key), column_spec.description)
        keys_by_title = {get_column_title(key): key for key in collect_column_keys(rows)}
        node.SetAttribute(_COLUMN_KEYS_ATTRIBUTE, json.dumps(keys_by_title))
        node.SetUseColumnTitleAsColumnHeader(True)
        node.SetLocked(True)
    return node


def read_column_keys(node: Any) -> list[str]:
    """Return the row key of each column of a table node, in column order."""
    keys_by_title = json.loads(node.GetAttribute(_COLUMN_KEYS_ATTRIBUTE) or "{}")
    titles = [node.GetColumnName(index) for index in range(node.GetNumberOfColumns())]
    return [keys_by_title.get(title) or infer_column_key(title) for title in titles]


def read_table_rows(node: Any) -> list[dict[str, Any]]:
    """Return a table node's rows, keyed as they were in `store_table`."""
    table = node.GetTable()
    columns = {key: table.GetColumn(index) for index, key in enumerate(read_column_keys(node))}
    return [{key: column.GetValue(row) for key, column in columns.items()} for row in range(table.GetNumberOfRows())]
