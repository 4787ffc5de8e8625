"""The pulse sequence and contrast agent of a classic or enhanced source, as attributes of a classic MR image."""

from pydicom import Dataset

from .attributes import copy_attributes, format_decimal_strings, read_frame_number, read_frame_strings, read_strings
from .frames import DicomFrame

_TIMING_MACRO = "MRTimingAndRelatedParametersSequence"
# Each classic term, with the functional group, attribute and values that express it in an enhanced image.
_SCANNING_SEQUENCE_TERMS = (
    ("SE", "", "EchoPulseSequence", {"SPIN", "BOTH"}),  # SE and GR are no valid combination
    ("GR", "", "EchoPulseSequence", {"GRADIENT"}),
    ("IR", "MRModifierSequence", "InversionRecovery", {"YES"}),
    ("EP", "", "EchoPlanarPulseSequence", {"YES"}),
)
_SEQUENCE_VARIANT_TERMS = (
    ("SK", "", "SegmentedKSpaceTraversal", {"PARTIAL"}),
    ("MTC", "MRImagingModifierSequence", "MagnetizationTransfer", {"ON_RESONANCE", "OFF_RESONANCE"}),
    ("SS", "", "SteadyStatePulseSequence", {"FREE_PRECESSION", "TRANSVERSE", "LONGITUDINAL"}),
    ("TRSS", "", "SteadyStatePulseSequence", {"TIME_REVERSED"}),
    ("SP", "MRModifierSequence", "Spoiling", {"RF", "GRADIENT", "RF_AND_GRADIENT"}),
    ("OSP", "", "OversamplingPhase", {"2D", "3D", "2D_3D"}),
)
_SCAN_OPTION_TERMS = (
    ("FS", "", "SpectrallySelectedSuppression", {"FAT", "FAT_AND_WATER"}),
    ("FC", "MRModifierSequence", "FlowCompensation", {"ACCELERATION", "VELOCITY", "OTHER"}),
    ("SP", "MRModifierSequence", "SpatialPresaturation", {"SLAB"}),
)
_CLASSIC_KEYWORDS = ("SequenceName", "ImagedNucleus", "MagneticFieldStrength", "TriggerTime", "ContrastBolusAgent")


def copy_pulse_sequence(source: DicomFrame, header: Dataset) -> None:
    """Set the attributes of the MR Image module in `header` from `source`, which has its full header."""
    copy_attributes(source.header, header, _CLASSIC_KEYWORDS)
    copy_attributes(source.header, header, ["MRAcquisitionType"], required=True)
    inversion_time_ms = read_frame_number(source, "MRModifierSequence", "InversionTimes")
    inversion_time_ms = inversion_time_ms or read_frame_number(source, "", "InversionTime")
    for keyword, terms, default in (
        ("ScanningSequence", _SCANNING_SEQUENCE_TERMS, "RM"),
        ("SequenceVariant", _SEQUENCE_VARIANT_TERMS, "NONE"),
        ("ScanOptions", _SCAN_OPTION_TERMS, None),
    ):
        copy_attributes(source.header, header, [keyword])
        if not header.get(keyword):
            found = [term for term, macro, name, values in terms if values & {*read_frame_strings(source, macro, name)}]
            setattr(header, keyword, found or default)
    echo_time_ms = read_frame_number(source, "MREchoSequence", "EffectiveEchoTime")
    header.EchoTime = _format_positive(echo_time_ms or read_frame_number(source, "", "EchoTime"))
    header.RepetitionTime = _format_positive(read_frame_number(source, _TIMING_MACRO, "RepetitionTime"))
    echo_train_length = read_frame_number(source, _TIMING_MACRO, "EchoTrainLength")
    header.EchoTrainLength = None if echo_train_length is None else round(echo_train_length)
    if _format_positive(inversion_time_ms) or "IR" in read_strings(header, "ScanningSequence"):
        header.InversionTime = _format_positive(inversion_time_ms)
    if flip_angle := _format_positive(read_frame_number(source, _TIMING_MACRO, "FlipAngle")):
        header.FlipAngle = flip_angle
    _copy_enhanced_text(source, header)


def _format_positive(number: float | None) -> str | None:
    return format_decimal_strings([number])[0] if number and number > 0 else None


def _copy_enhanced_text(source: DicomFrame, header: Dataset) -> None:
    """Copy the sequence name, nucleus and contrast agent, which an enhanced image keeps under other keywords."""
    renamed = [
        (source.header, "PulseSequenceName", "SequenceName"),
        (source.header, "ResonantNucleus", "ImagedNucleus"),
    ]
    if read_frame_strings(source, "ContrastBolusUsageSequence", "ContrastBolusAgentAdministered") != ["NO"]:
        agents = source.header.get("ContrastBolusAgentSequence") or ()
        renamed += [(agent, "CodeMeaning", "ContrastBolusAgent") for agent in agents]
    for dataset, source_keyword, keyword in renamed:
        copy_attributes(dataset, copy := Dataset(), [source_keyword])
        if copy.get(source_keyword) and not header.get(keyword):
            setattr(header, keyword, copy[source_keyword].value)
