"""Storage of assessments on table nodes, and of self-check gains on scan nodes."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from ..assessment import Assessment

_ASSESSMENTS_ATTRIBUTE = "ThinSlice.Assessments"  # of a table: a JSON list
_GAINS_ATTRIBUTE = "ThinSlice.CheckGains"  # of a scan: a JSON object that maps each model label to its gain in dB


def store_assessments(table: Any, scan: Any, assessments: Sequence[Assessment]) -> None:
    """Store `assessments` on the node `table`, and their gains on the node `scan`."""
    table.SetAttribute(_ASSESSMENTS_ATTRIBUTE, json.dumps(list(map(asdict, assessments))))
    if gains := {item.model_label: item.gain_db for item in assessments if item.gain_db is not None}:
        scan.SetAttribute(_GAINS_ATTRIBUTE, json.dumps(_read_gains(scan) | gains))


def _read_gains(scan: Any) -> dict[str, float]:
    return dict(json.loads(scan.GetAttribute(_GAINS_ATTRIBUTE) or "{}"))


def read_assessments(table: Any) -> list[Assessment]:
    """Return the assessments of the node `table`. A table of an older release has none."""
    return [Assessment(**fields) for fields in json.loads(table.GetAttribute(_ASSESSMENTS_ATTRIBUTE) or "[]")]


def select_assessment(table: Any, scan: Any, result_table: Any, model_label: str) -> Assessment | None:
    """Return the assessment of `model_label` in `table`, or else its last one, completed from other runs on `scan`.

    `result_table` is the table of the scan's result, or None. It has the slice error that a self-check lacks.
    """
    if not (candidates := read_assessments(table)):
        return None
    selected = next((item for item in candidates if item.model_label == model_label), candidates[-1])
    for item in read_assessments(result_table) if result_table else ():
        if selected.slice_error is None and item.model_label == selected.model_label:
            selected = replace(selected, slice_error=item.slice_error, is_fused=item.is_fused)
    return replace(selected, gain_db=_read_gains(scan).get(selected.model_label))
