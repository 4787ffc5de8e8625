"""Parsing of DICOM files into frames, with access to their header attributes."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pydicom
from pydicom.datadict import dictionary_VR

from ...errors import ThinSliceError, build_truncated_file_error
from ...volumes.provenance import Provenance
from ...volumes.validation import MAX_SIDE
from ..filesystem import require_existing_path
from ..image_type import parse_complex_part, parse_dixon_type

_MAX_FRAMES = 16 * MAX_SIDE  # several echoes or stacks may share a file
# Only these attributes are parsed: all headers of a cohort are in memory at once, and full ones are large.
_INDEXED_KEYWORDS: list[
    Any
] = """PatientID PatientName PatientBirthDate StudyInstanceUID SeriesInstanceUID SeriesNumber SeriesDescription
    SOPClassUID SOPInstanceUID ImageType NumberOfFrames Rows Columns BitsAllocated SamplesPerPixel PixelRepresentation
    PhotometricInterpretation PixelPaddingValue PixelPaddingRangeLimit ImagePositionPatient ImageOrientationPatient
    PixelSpacing SliceThickness EchoTime EffectiveEchoTime RescaleSlope RescaleIntercept ComplexImageComponent
    SoftwareVersions DerivationDescription ContributingEquipmentSequence SharedFunctionalGroupsSequence
    PerFrameFunctionalGroupsSequence BitsStored InversionTime RepetitionTime ContrastBolusAgent""".split()  # noqa: SIM905
_GE_CREATOR_TAG = 0x00430010
_GE_IMAGE_TYPE_TAG = 0x0043102F
_GE_COMPLEX_PARTS = {1: "phase", 2: "real", 3: "imaginary"}
_INDEXED_KEYWORDS += ["FlipAngle", "ContrastBolusAgentSequence", _GE_CREATOR_TAG, _GE_IMAGE_TYPE_TAG]
_INDEXED_KEYWORDS += ["MRAcquisitionType", "AcquisitionTime", "StudyDate", "StudyTime"]
_INDEXED_KEYWORDS += ["InstitutionName", "Manufacturer", "ManufacturerModelName", "MagneticFieldStrength"]
_NO_AGENT_VALUES = ("", "0", "N", "NO", "NONE", "OFF", "N/A", "NA")


def get_element_value(dataset: pydicom.Dataset, name: str) -> Any:
    """Return the value of the element `name`, or None. Accepts the decimal commas that some scanners write."""
    if name not in dataset:
        return None
    raw_element: Any = dataset.get_item(name)
    if isinstance(raw_element.value, bytes) and dictionary_VR(name) == "DS":
        dataset[raw_element.tag] = raw_element._replace(value=raw_element.value.replace(b",", b"."))
    with warnings.catch_warnings(action="ignore"):  # scanners violate the standard in harmless ways
        return dataset[name].value


@dataclass(frozen=True, eq=False)
class DicomFrame:
    """The image at `index` in the DICOM file `path`. `header` may hold only a subset of the attributes."""

    path: Path
    index: int
    header: pydicom.Dataset

    def get_value(self, macro: str, name: str) -> Any:
        """Return the attribute `name` from the functional group `macro` (per-frame, then shared) or the top level."""
        per_frame_groups = self.header.get("PerFrameFunctionalGroupsSequence", [])[self.index : self.index + 1]
        for group in (*per_frame_groups, *self.header.get("SharedFunctionalGroupsSequence", [])):
            if group.get(macro) and name in group[macro][0]:
                return get_element_value(group[macro][0], name)
        return get_element_value(self.header, name)

    def read_full_header(self) -> "DicomFrame":
        """Return this frame with its file's complete header, without pixel data."""
        with warnings.catch_warnings(action="ignore"):
            return DicomFrame(self.path, self.index, pydicom.dcmread(self.path, stop_before_pixels=True, force=True))

    def get_numbers(self, macro: str, name: str, count: int = 1) -> tuple[float, ...]:
        """Return the `count` numbers of the attribute `name` (see `get_value`), or () if it is absent or empty."""
        try:
            value = self.get_value(macro, name)
            if value is None or value == "":
                return ()
            numbers = tuple(map(float, value if count > 1 else [value]))
            if len(numbers) == count:
                return numbers
        except (ValueError, TypeError):
            pass
        raise ThinSliceError(f"Cannot read {name} from {self.path}: it is not {count} number(s). Export it again.")

    @property
    def position(self) -> tuple[float, ...]:
        """ImagePositionPatient in LPS mm, or ()."""
        return self.get_numbers("PlanePositionSequence", "ImagePositionPatient", 3)

    @property
    def orientation(self) -> tuple[float, ...]:
        """The six direction cosines of ImageOrientationPatient, or ()."""
        return self.get_numbers("PlaneOrientationSequence", "ImageOrientationPatient", 6)

    @property
    def pixel_spacing(self) -> tuple[float, ...]:
        """The (row, column) spacing in mm, or ()."""
        return self.get_numbers("PixelMeasuresSequence", "PixelSpacing", 2)

    @property
    def thickness(self) -> float | None:
        """SliceThickness in mm, or None unless it is positive."""
        return max((0, *self.get_numbers("PixelMeasuresSequence", "SliceThickness"))) or None

    @property
    def echo_time_ms(self) -> float:
        """The echo time in ms, or 0."""
        return (*self.get_numbers("MREchoSequence", "EffectiveEchoTime"), *self.get_numbers("", "EchoTime"), 0)[0]

    @property
    def rescale(self) -> tuple[float, float]:
        """The rescale slope and intercept."""
        slope, intercept = (
            sum(self.get_numbers("PixelValueTransformationSequence", f"Rescale{name}"))
            for name in ("Slope", "Intercept")
        )
        return slope or 1, intercept

    @property
    def timing(self) -> tuple[float, float, float]:
        """Echo, inversion and repetition time in ms, each 0 if it is absent or invalid."""
        inversion_time_ms = self._get_optional_number("MRModifierSequence", "InversionTimes")
        return (
            self.echo_time_ms,
            inversion_time_ms or self._get_optional_number("", "InversionTime"),
            self._get_optional_number("MRTimingAndRelatedParametersSequence", "RepetitionTime"),
        )

    @property
    def flip_angle_degrees(self) -> float:
        """FlipAngle, or 0 if it is absent or invalid."""
        return self._get_optional_number("MRTimingAndRelatedParametersSequence", "FlipAngle")

    def _get_optional_number(self, macro: str, name: str) -> float:
        try:
            return max((0, *self.get_numbers(macro, name)))
        except ThinSliceError:
            return 0

    @property
    def image_type(self) -> list[str]:
        """The values of the frame's FrameType, or else of ImageType, in upper case."""
        values = self.get_value("MRImageFrameTypeSequence", "FrameType") or get_element_value(self.header, "ImageType")
        return [value.upper() for value in ([values] if isinstance(values, str) else values or [])]

    @property
    def complex_part(self) -> str:
        """The complex component: "magnitude", "phase", "real" or "imaginary"."""
        values = [str(self.get_value("MRImageFrameTypeSequence", "ComplexImageComponent")), *self.image_type[2:]]
        return self._get_ge_complex_part() or parse_complex_part(values) or "magnitude"

    def _get_ge_complex_part(self) -> str:
        if _GE_CREATOR_TAG not in self.header or _GE_IMAGE_TYPE_TAG not in self.header:
            return ""
        if "GEMS_PARM_01" not in str(self.header[_GE_CREATOR_TAG].value):
            return ""
        value = self.header[_GE_IMAGE_TYPE_TAG].value
        code = int.from_bytes(value[:2], "little") if isinstance(value, bytes) else value
        return _GE_COMPLEX_PARTS.get(code, "") if isinstance(code, int) else ""

    @property
    def dixon_type(self) -> str:
        """The Dixon type: "water", "fat", "in-phase", "opposed-phase" or ""."""
        return parse_dixon_type(self.image_type[2:])

    @property
    def declares_agent(self) -> bool:
        """Whether the header declares that a contrast agent had been administered."""
        if is_administered := self.get_value("ContrastBolusUsageSequence", "ContrastBolusAgentAdministered"):
            return bool(is_administered == "YES")
        agent = str(get_element_value(self.header, "ContrastBolusAgent") or "").strip().upper()
        return agent not in _NO_AGENT_VALUES or bool(self.header.get("ContrastBolusAgentSequence"))

    @property
    def provenance(self) -> Provenance | None:
        """The provenance of an image exported by ThinSlice, or None."""
        if not str(self.header.get("SoftwareVersions")).startswith("ThinSlice "):
            return None
        equipment = self.header.get("ContributingEquipmentSequence") or [{}]
        record = equipment[-1].get("ContributionDescription", "")
        return Provenance.from_json(record, str(self.header.get("DerivationDescription")))


def read_frames(path: Path) -> list[DicomFrame]:
    """Return the frames of `path` without reading pixels. A non-DICOM file, a report or a DICOMDIR has none."""
    require_existing_path(path)
    with path.open("rb") as file:
        leading_bytes = file.read(132)
    has_dicm_prefix = leading_bytes[128:] == b"DICM"
    if not (has_dicm_prefix or leading_bytes[:2] == b"\x08\x00"):  # old archives omit the preamble
        if path.suffix.lower() in (".dcm", ".ima") and not leading_bytes[:128].strip(b"\0"):
            raise build_truncated_file_error(path)
        return []
    try:
        with warnings.catch_warnings(action="ignore"):
            header = pydicom.dcmread(path, stop_before_pixels=True, force=True, specific_tags=_INDEXED_KEYWORDS)
        frame_count = int(get_element_value(header, "NumberOfFrames") or 1)
        is_image = bool(header.get("BitsAllocated"))
        sop_class_name = getattr(header.file_meta.get("MediaStorageSOPClassUID"), "name", "MR Image")
    except Exception as error:  # pydicom raises many exception types on corrupt data
        if has_dicm_prefix:
            raise build_truncated_file_error(path) from error
        return []
    if has_dicm_prefix and "MR Image" in sop_class_name and not is_image:
        raise build_truncated_file_error(path)
    if frame_count > _MAX_FRAMES:
        raise ThinSliceError(f"Too large: {path} declares {frame_count:,} frames. The limit is {_MAX_FRAMES:,}.")
    return [DicomFrame(path, index, header) for index in range(frame_count)] if is_image else []
