"""An export protocol: the series to write from a result, and their destinations."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from ..errors import ThinSliceError
from ..settings import BATCH_FORMATS, ReformatOptions, require_choice


@dataclass(frozen=True)
class DicomDestination:
    """A server that receives DICOM files, as Slicer's send dialog describes it."""

    address: str
    protocol: str = "DIMSE"  # or "DICOMweb"
    ae_title: str = "CTK"

    def describe(self) -> str:
        """Return the address, after the AE title if the protocol uses one."""
        return f"{self.ae_title} at {self.address}" if self.protocol == "DIMSE" else self.address


@dataclass(frozen=True)
class ExportProtocol:
    """One series or file for each of `planes`, or one in the acquired plane. The field names are stored keys."""

    planes: Sequence[str] = ()
    slab: float | None = None  # mm
    format: str = "dicom"
    output_directory: str = ""  # if empty, the series are written in the DICOM database's directory
    database: bool = False  # whether to import the series into Slicer's DICOM database
    destination: DicomDestination | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "planes", (self.planes,) if isinstance(self.planes, str) else tuple(self.planes))
        require_choice("format", self.format, BATCH_FORMATS)
        self.list_reformats()
        if self.format != "dicom" and (self.database or self.destination):
            raise ThinSliceError(f"database and destination require format='dicom', got format={self.format!r}.")
        if not (str(self.output_directory).strip() or self.database):
            raise ThinSliceError("Choose a folder for the export.")

    def list_reformats(self) -> list[ReformatOptions]:
        """Return the reformat options of each series."""
        planes: list[str | None] = [*self.planes] or [None]
        return [ReformatOptions(reformat=plane, slab=self.slab) for plane in planes]

    def describe(self) -> str:
        """Return a phrase such as "coronal and sagittal, 2 mm, to the database"."""
        parts = [
            " and ".join(self.planes) or "as acquired",
            f"{self.slab:g} mm" if self.slab else "",
            "" if self.format == "dicom" else self.format,
            "to the database" if self.database else f"to {self.output_directory}",
            f"sent to {self.destination.describe()}" if self.destination else "",
        ]
        return ", ".join(filter(None, parts))

    def to_json(self) -> str:
        """Return the protocol as one line of JSON."""
        return json.dumps(asdict(self), default=str)

    @classmethod
    def from_json(cls, text: str) -> "ExportProtocol | None":
        """Parse the output of `to_json`. Return None for any other `text`."""
        try:
            fields = json.loads(text)
            destination = fields.pop("destination")
            return cls(**fields, destination=destination and DicomDestination(**destination))
        except (ValueError, KeyError, TypeError, AttributeError, ThinSliceError):
            return None
