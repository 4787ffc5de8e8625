"""Reading the provenance that older releases wrote."""

import re
from typing import Any

# 0.2.0 wrote only a sentence, of which NIfTI kept 79 letters.
_OLD_NOTES: dict[str, str] = {
    "upsampled": r"Upsampled by ThinSlice from (?P<spacing>[\d.]+) mm (?P<plane>\w+) slices: ",
    "uncertainty": r"Uncertainty, not a scan\. ThinSlice: ",
    "labels": r"Labels upsampled by ThinSlice from (?P<spacing>[\d.]+) mm slices",
    "enlarged": r"Enlarged x(?P<factor>\d) in-plane by ThinSlice: ",
    "simulated": r"Simulated by ThinSlice: (?P<thickness>[\d.]+) mm thick (?P<plane>\w+) slices, ",
}


def parse_legacy_note(note: str) -> dict[str, Any] | None:
    """Return the `Provenance` fields in a header `note` of release 0.2.0, or None if it is any other text."""
    for kind, pattern in _OLD_NOTES.items():
        if match := re.match(pattern + r"(?P<method>[\w-]*)(?: \((?P<model>.*)\))?", note):
            groups = match.groupdict("")
            numbers: dict[str, float] = {
                key: float(groups[key]) for key in ("spacing", "thickness", "factor") if key in groups
            }
            return {
                "kind": kind,
                "profile" if kind == "simulated" else "method": groups["method"],
                "model": groups["model"],
                "adapted": ", adapted" in note,
                "plane": groups.get("plane", ""),
                "version": "0.2.0",
                **numbers,
            }
    return None
