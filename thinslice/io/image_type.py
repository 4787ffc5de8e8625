"""The meaning of the values of DICOM's ImageType and FrameType, which BIDS sidecars repeat."""

from collections.abc import Iterable

_COMPLEX_PARTS = {
    **dict.fromkeys(("P", "PHASE"), "phase"),
    **dict.fromkeys(("R", "REAL"), "real"),
    **dict.fromkeys(("I", "IMAGINARY"), "imaginary"),
}
_DIXON_TYPES = {
    **dict.fromkeys(("W", "WATER"), "water"),
    **dict.fromkeys(("F", "FAT"), "fat"),
    **dict.fromkeys(("IP", "IN_PHASE", "INPHASE"), "in-phase"),
    **dict.fromkeys(("OP", "OPP_PHASE", "OUT_PHASE", "OUT_OF_PHASE", "OUTPHASE"), "opposed-phase"),
}


def parse_complex_part(values: Iterable[str]) -> str:
    """Return the complex part that the upper-case `values` state, or "" if they state none."""
    values = list(values)
    default = "magnitude" if {"M", "MAGNITUDE"}.intersection(values) else ""
    return next((_COMPLEX_PARTS[value] for value in values if value in _COMPLEX_PARTS), default)


def parse_dixon_type(values: Iterable[str]) -> str:
    """Return the Dixon type that the upper-case `values` state, or ""."""
    return next((_DIXON_TYPES[value] for value in values if value in _DIXON_TYPES), "")
