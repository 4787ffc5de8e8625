"""The record of how a volume was produced, which is stored in every output file."""

import json
from dataclasses import asdict, dataclass, fields
from typing import Literal

from .. import __version__
from .migration import parse_legacy_note

ProvenanceKind = Literal["upsampled", "uncertainty", "labels", "enlarged", "simulated"]
ThicknessSource = Literal["given", "header", "sidecar", "assumed"]


@dataclass(frozen=True)
class Provenance:
    """The method, model and acquisition behind an output. Lengths are in mm and describe the acquired slices."""

    kind: ProvenanceKind
    method: str = ""
    model: str = ""
    adapted: bool = False
    plane: str = ""
    spacing: float | None = None
    thickness: float | None = None
    thickness_source: ThicknessSource | None = None
    profile: str = ""
    factor: float | None = None  # of an in-plane enlargement
    reformat: str = ""  # the plane of the reformat, if one was requested
    slab: float | None = None
    fused: int = 0  # number of additional stacks
    aligned: bool = False  # if True, the volume is in the reference's world space, not the scan's
    version: str = __version__

    @property
    def is_estimate(self) -> bool:
        """Whether the voxels were estimated. Simulated thick slices stand for acquired ones."""
        return self.kind != "simulated"

    @property
    def label(self) -> str:
        """The method and its model, as tables name them."""
        name = f"{self.method} ({self.model})" if self.model else self.method
        return name + (", adapted" if self.adapted else "") + (f", {self.fused + 1} stacks" if self.fused else "")

    def describe(self) -> str:
        """Return one sentence for people, short enough for a NIfTI header."""
        spacing = self.spacing or 0
        thickness = self.thickness or 0
        return {
            "upsampled": f"Upsampled by ThinSlice from {spacing:.3g} mm {self.plane} slices: {self.label}",
            "uncertainty": f"Uncertainty, not a scan. ThinSlice: {self.label}",
            "labels": f"Labels upsampled by ThinSlice from {spacing:.3g} mm slices",
            "enlarged": f"Enlarged x{self.factor or 0:g} in-plane by ThinSlice: {self.label}",
            "simulated": f"Simulated by ThinSlice: {thickness:.3g} mm thick {self.plane} slices, {self.profile}",
        }[self.kind]

    def to_json(self) -> str:
        """Return one line of ASCII, so that a model's name cannot start a line of a header."""
        return json.dumps({"ThinSlice": {key: value for key, value in asdict(self).items() if value}})

    @classmethod
    def from_json(cls, record: str | bytes, note: str = "") -> "Provenance | None":
        """Parse the output of `to_json`, or else a header `note` of release 0.2.0. Return None for any other text."""
        try:
            stored = json.loads(record)["ThinSlice"]
            provenance = cls(**{field.name: stored[field.name] for field in fields(cls) if field.name in stored})
            provenance.describe()
        except (ValueError, KeyError, TypeError):
            legacy_fields = parse_legacy_note(note)
            return cls(**legacy_fields) if legacy_fields else None
        return provenance
