"""The header of a derived DICOM series: attributes copied from the source, and derivation metadata."""

import uuid
import warnings
from collections.abc import Sequence
from datetime import datetime

import pydicom
from pydicom import Dataset, uid
from pydicom.datadict import DicomDictionary
from pydicom.dataset import FileMetaDataset

from ... import __version__
from ...errors import ThinSliceError
from ...volumes.orientation import get_plane_for_normal
from ...volumes.provenance import Provenance
from ...volumes.volume import Volume
from .attributes import copy_attributes, copy_item, read_frame_strings, read_strings
from .frames import DicomFrame
from .pulse_sequence import copy_pulse_sequence
from .reader import sort_frames_by_position
from .series_identification import (
    build_description_prefix,
    compute_series_number,
    encode_series_description,
    get_source_name,
)
from .stacks import DicomStack
from .window import set_window

# Only attributes that remain valid for the new slices are copied. Required ones are written even if empty.
_REQUIRED_KEYWORDS = """PatientName PatientID PatientBirthDate PatientSex StudyInstanceUID StudyDate StudyTime StudyID
    AccessionNumber ReferringPhysicianName FrameOfReferenceUID PositionReferenceIndicator PatientPosition"""
_OPTIONAL_KEYWORDS = """IssuerOfPatientID IssuerOfPatientIDQualifiersSequence IssuerOfAccessionNumberSequence PatientAge
    PatientSize PatientWeight StudyDescription InstitutionName BodyPartExamined Laterality QualityControlSubject
    LongitudinalTemporalInformationModified PatientSpeciesDescription PatientSpeciesCodeSequence PatientBreedDescription
    PatientBreedCodeSequence BreedRegistrationSequence StrainDescription StrainNomenclature StrainCodeSequence
    PatientSexNeutered ResponsiblePerson ResponsiblePersonRole ResponsibleOrganization AnatomicalOrientationType
    BurnedInAnnotation LossyImageCompression LossyImageCompressionRatio LossyImageCompressionMethod"""
_CLINICAL_TRIAL_TAGS = [tag for tag in DicomDictionary if tag >> 16 == 0x0012]  # with the de-identification attributes
_EQUIPMENT_KEYWORDS = ("Manufacturer", "ManufacturerModelName", "SoftwareVersions", "InstitutionName")
# The value of each flag that a derived image inherits from any one of its source images.
_INHERITED_FLAGS = {"LossyImageCompression": "01", "BurnedInAnnotation": "YES", "RecognizableVisualFeatures": "YES"}
_LOSSY_TRANSFER_SYNTAXES = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_ACQUISITION_EQUIPMENT_CODE = "109101"


def require_mr_modality(source: DicomFrame) -> None:
    """Raise ThinSliceError unless the Modality of `source` is MR."""
    if (modality := source.header.get("Modality")) != "MR":
        raise ThinSliceError(f"Only MR can be written as DICOM, and the source is {modality!r}. Write NIfTI.")


def build_derived_header(
    volume: Volume, slice_axis: int, stack: DicomStack, fused_stacks: Sequence[DicomStack] = ()
) -> Dataset:
    """Return the attributes shared by all slices of `volume` along `slice_axis`, except geometry and pixel storage.

    `stack` is the source. The source image references and the inherited flags include `fused_stacks`.
    """
    provenance = volume.provenance
    assert provenance
    # The middle slice has the most representative window.
    source = sort_frames_by_position(stack.frames)[len(stack.frames) // 2].read_full_header()
    require_mr_modality(source)
    header = Dataset()
    if character_set := source.header.get("SpecificCharacterSet"):
        header.SpecificCharacterSet = character_set
    copy_attributes(source.header, header, _REQUIRED_KEYWORDS.split(), required=True)
    copy_attributes(source.header, header, [*_OPTIONAL_KEYWORDS.split(), *_CLINICAL_TRIAL_TAGS])
    _generate_missing_uids(header, source.header)
    _identify_series(header, volume, slice_axis, stack)
    if not header.get("Laterality"):
        laterality = read_frame_strings(source, "FrameAnatomySequence", "FrameLaterality")
        if laterality in (["L"], ["R"]):
            header.Laterality = laterality[0]
        elif "BodyPartExamined" not in header:
            header.Laterality = None
    frames = [frame for source_stack in (stack, *fused_stacks) for frame in source_stack.frames]
    _add_equipment(header, source.header, provenance)
    _add_derivation_attributes(header, provenance, frames)
    _inherit_flags(header, frames)
    copy_pulse_sequence(source, header)
    is_inverted = source.header.get("PhotometricInterpretation") == "MONOCHROME1"
    header.PhotometricInterpretation = "MONOCHROME1" if is_inverted else "MONOCHROME2"
    set_window(header, source, volume.voxels)
    return header


def _generate_missing_uids(header: Dataset, source: Dataset) -> None:
    """Fill the type 1 UIDs that the source lacks, with the same values in every export of that series."""
    for keyword in ("StudyInstanceUID", "FrameOfReferenceUID"):
        if not header.get(keyword):
            series = read_strings(source, "SeriesInstanceUID") or read_strings(source, "SOPInstanceUID")
            name = repr((keyword, header.PatientID, series or uid.generate_uid(None)))
            setattr(header, keyword, f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, name).int}")


def _identify_series(header: Dataset, volume: Volume, slice_axis: int, stack: DicomStack) -> None:
    """Set the class, UIDs, number, description and creation time of the new series."""
    provenance = volume.provenance
    assert provenance
    header.file_meta = FileMetaDataset()
    header.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    header.SOPClassUID = header.file_meta.MediaStorageSOPClassUID = uid.MRImageStorage
    header.SOPInstanceUID = header.file_meta.MediaStorageSOPInstanceUID = uid.generate_uid(None)
    header.Modality = "MR"
    header.ImageType = ["DERIVED", "SECONDARY", "MPR" if provenance.reformat else "OTHER"]
    header.SeriesInstanceUID = uid.generate_uid(None)
    plane = get_plane_for_normal(volume.grid.directions[slice_axis])
    source_name = get_source_name(stack)
    header.SeriesNumber = compute_series_number(provenance, plane, stack.series_number, source_name)
    prefix = build_description_prefix(provenance, plane, volume.grid.spacing[slice_axis], source_name)
    character_set = header.get("SpecificCharacterSet", [])
    header.SeriesDescription = encode_series_description(
        prefix, stack.description, [character_set] if isinstance(character_set, str) else character_set
    )
    now = datetime.now()
    header.SeriesDate = header.ContentDate = now.strftime("%Y%m%d")
    header.SeriesTime = header.ContentTime = now.strftime("%H%M%S")


def _build_code_sequence(value: str, meaning: str) -> list[Dataset]:
    item = Dataset()
    item.CodeValue = value
    item.CodingSchemeDesignator = "DCM"
    item.CodeMeaning = meaning
    return [item]


def _add_equipment(header: Dataset, source: Dataset, provenance: Provenance) -> None:
    """Name ThinSlice as the manufacturer, and the scanner as contributing equipment (PS3.3 C.12.1.1.5)."""
    header.Manufacturer = header.ManufacturerModelName = "ThinSlice"
    header.SoftwareVersions = f"ThinSlice {__version__}"
    scanners = [
        copy_item(item)
        for item in source.get("ContributingEquipmentSequence") or ()
        for code in item.get("PurposeOfReferenceCodeSequence") or ()
        if code.get("CodeValue") == _ACQUISITION_EQUIPMENT_CODE
    ]
    if not scanners:
        copy_attributes(source, scanner := Dataset(), _EQUIPMENT_KEYWORDS)
        if not scanner.get("Manufacturer"):  # type 1 here
            scanner.Manufacturer = "Unknown"
        purpose = _build_code_sequence(_ACQUISITION_EQUIPMENT_CODE, "Acquisition Equipment")
        scanner.PurposeOfReferenceCodeSequence = purpose
        scanners = [scanner]
    processor = Dataset()
    processor.PurposeOfReferenceCodeSequence = _build_code_sequence("109102", "Processing Equipment")
    processor.Manufacturer = "ThinSlice"
    processor.ContributionDescription = provenance.to_json()
    header.ContributingEquipmentSequence = [*scanners, processor]  # `DicomFrame.provenance` reads the last item


def _add_derivation_attributes(header: Dataset, provenance: Provenance, frames: list[DicomFrame]) -> None:
    note = provenance.describe().encode("unicode_escape").decode()
    header.DerivationDescription = f"{note}. The slices are estimates, for research and not for diagnosis."
    references = {}
    for frame in frames:
        uids = [read_strings(frame.header, keyword) for keyword in ("SOPClassUID", "SOPInstanceUID")]
        if all(uids):
            references[uids[1][0]] = uids[0][0]
    items = []
    for instance_uid, class_uid in references.items():
        item = Dataset()
        for keyword, value in (("ReferencedSOPClassUID", class_uid), ("ReferencedSOPInstanceUID", instance_uid)):
            item.add(pydicom.DataElement(keyword, "UI", value, validation_mode=pydicom.config.IGNORE))
        purpose = _build_code_sequence("121322", "Source image for image processing operation")
        item.PurposeOfReferenceCodeSequence = purpose
        items.append(item)
    if items:
        header.SourceImageSequence = items


def _inherit_flags(header: Dataset, frames: list[DicomFrame]) -> None:
    """Set each of `_INHERITED_FLAGS` that any of the source `frames` has."""
    for path in {frame.path for frame in frames}:
        with warnings.catch_warnings(action="ignore"):
            source = pydicom.dcmread(path, force=True, stop_before_pixels=True, specific_tags=[*_INHERITED_FLAGS])
        for keyword, value in _INHERITED_FLAGS.items():
            if read_strings(source, keyword) == [value]:
                setattr(header, keyword, value)
        if source.file_meta.get("TransferSyntaxUID") in _LOSSY_TRANSFER_SYNTAXES:
            header.LossyImageCompression = "01"
