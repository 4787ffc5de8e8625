"""Parsing of NRRD and MetaImage text headers, for the fields that ITK ignores."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import ThinSliceError

_MAX_HEADER_BYTES = 2**20
MM_PER_UNIT = {"m": 1000.0, "cm": 10.0, "mm": 1.0, "um": 0.001, "µm": 0.001, "μm": 0.001, "nm": 1e-6, "?": 1.0}
_UNIT_SYMBOL_BY_PREFIX = {"meter": "m", "metre": "m", "centi": "cm", "milli": "mm", "micro": "um", "nanom": "nm"}


@dataclass(frozen=True)
class TextHeader:
    """A header's fields, and its length in bytes."""

    fields: dict[str, str]
    length: int

    @classmethod
    def from_file(cls, path: Path) -> "TextHeader":
        """Parse the header of `path`, up to NRRD's blank line or MetaImage's ElementDataFile field."""
        fields = {}
        length = 0
        with path.open("rb") as file:
            while length < _MAX_HEADER_BYTES and (line := file.readline(_MAX_HEADER_BYTES)):
                length += len(line)
                if match := re.match(r"([^#:=]+?)\s*(?::=|[:=])\s*(.*?)\s*$", line.decode(errors="replace")):
                    fields[match[1]] = match[2]
                if not line.strip() or "ElementDataFile" in fields:
                    break
        return cls(fields, length)

    @property
    def has_orientation(self) -> bool:
        """Whether the header specifies the axis directions."""
        return bool(self.fields.keys() & {"space", "TransformMatrix", "Rotation", "Orientation"})

    def get_length_units(self) -> list[str]:
        """Return the length unit, a key of `MM_PER_UNIT`: one for all axes, or one per axis."""
        unit_text = next(
            (self.fields[key] for key in ("space units", "units", "DistanceUnits") if key in self.fields), ""
        )
        units = [
            _UNIT_SYMBOL_BY_PREFIX.get(unit[:5], unit) for unit in unit_text.replace('"', " ").lower().split()[:3]
        ] or ["mm"]
        if unknown_units := set(units) - MM_PER_UNIT.keys():
            raise ThinSliceError(f"The header gives lengths in {min(unknown_units)!r}. Convert it to mm.")
        return units

    def get_slice_thickness_mm(self) -> float | None:
        """Return NRRD's `thicknesses` value for the axis with the largest spacing, or None."""
        vectors = re.findall(r"\(.*?\)|none", self.fields.get("space directions", ""))
        try:
            thicknesses = [float(text) for text in self.fields.get("thicknesses", "").split()]
            spacings = [float(text) for text in self.fields.get("spacings", "").split()] or [
                0 if text == "none" else math.hypot(*map(float, text[1:-1].split(","))) for text in vectors
            ]
        except ValueError as error:
            raise ThinSliceError(f"Cannot read the header's thicknesses: {error}. Correct or remove them.") from error
        axes = [
            (abs(spacing), value) for spacing, value in zip(spacings, thicknesses, strict=False) if abs(spacing) > 0
        ]
        _, thickness = max(axes, key=lambda axis: axis[0], default=(0, 0))
        return thickness * MM_PER_UNIT[self.get_length_units()[-1]] if 0 < thickness < math.inf else None
