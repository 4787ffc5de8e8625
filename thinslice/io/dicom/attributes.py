"""Validated copying of attributes from a source header, with text kept in its original bytes.

pydicom logs an invalid value when it parses one, and values identify patients, so elements are read unparsed.
"""

import math
import re
from collections.abc import Iterable
from datetime import date
from typing import Any

from pydicom import DataElement, Dataset, config
from pydicom.datadict import dictionary_has_tag, dictionary_VR
from pydicom.multival import MultiValue
from pydicom.tag import Tag
from pydicom.valuerep import format_number_as_ds, validate_value

from .frames import DicomFrame

_TEXT_VRS = ("LO", "LT", "PN", "SH", "ST", "UC", "UT")
_FORMATTED_VRS = ("AS", "CS", "DA", "DS", "DT", "IS", "TM")
_SEPARATORS = {"DA": r"[-./]", "TM": ":"}  # of ACR-NEMA and ISO 8601


def format_decimal_strings(numbers: Iterable[float]) -> list[str]:
    """Format `numbers` as DICOM decimal strings (DS), at most 16 characters each."""
    return [format_number_as_ds(round(float(number), 10)) for number in numbers]


def read_strings(dataset: Dataset, key: str | int) -> list[str]:
    """Return the non-empty values of the numeric, coded or UID element `key`, as unvalidated strings."""
    element: Any = dataset.get_item(Tag(key))
    if element is None or element.value is None:
        return []
    vr = dictionary_VR(element.tag)
    if isinstance(element.value, bytes) and vr in (*_FORMATTED_VRS, "UI"):
        values = element.value.decode("latin-1").split("\\")
    else:
        value = dataset[element.tag].value
        values = [str(item) for item in (value if isinstance(value, list | MultiValue) else [value])]
    return [text for value in values if (text := value.strip("\0 "))]


def read_frame_strings(frame: DicomFrame, macro: str, keyword: str) -> list[str]:
    """Return the values of `keyword` from the functional group `macro` (per-frame, then shared) or the top level."""
    per_frame_groups = frame.header.get("PerFrameFunctionalGroupsSequence", [])[frame.index : frame.index + 1]
    groups = (*per_frame_groups, *frame.header.get("SharedFunctionalGroupsSequence", []))
    datasets = [*(group[macro][0] for group in groups if macro and group.get(macro)), frame.header]
    return next(filter(None, (read_strings(dataset, keyword) for dataset in datasets)), [])


def read_frame_number(frame: DicomFrame, macro: str, keyword: str) -> float | None:
    """Return the first value of `keyword` (see `read_frame_strings`), or None unless it is a finite number."""
    try:
        number = float(read_frame_strings(frame, macro, keyword)[0].replace(",", "."))
    except (IndexError, ValueError):
        return None
    return number if math.isfinite(number) else None


def copy_attributes(source: Dataset, target: Dataset, keys: Iterable[str | int], required: bool = False) -> None:
    """Copy the elements `keys` to `target`. A missing or invalid one is omitted or, if `required`, left empty."""
    for tag in map(Tag, keys):
        vr = dictionary_VR(tag)
        if tag in source and (value := _read_valid_value(source, tag, vr)) is not None:
            target.add(DataElement(tag, vr, value, validation_mode=config.IGNORE))
        elif required:
            target.add_new(tag, vr, None)


def copy_item(source: Dataset) -> Dataset:
    """Return a copy of the sequence item `source`, without its private and invalid elements."""
    item = Dataset()
    tags = [tag for tag in list(source.keys()) if dictionary_has_tag(tag) and " or " not in dictionary_VR(tag)]
    copy_attributes(source, item, tags)
    return item


def _read_valid_value(source: Dataset, tag: int, vr: str) -> Any:
    """Return the value of the element `tag`, or None if it does not conform to the value representation `vr`."""
    if vr in _TEXT_VRS:
        element: Any = source.get_item(tag)
        return element.value or ""
    if vr == "UI":  # an archive matches even a malformed UID literally
        return read_strings(source, tag)
    if vr == "SQ":
        return [copy_item(item) for item in source[tag].value or () if isinstance(item, Dataset)]
    if vr not in _FORMATTED_VRS:
        return source[tag].value
    try:
        return [_normalize_string(text, vr) for text in read_strings(source, tag)] or ""
    except (ValueError, OverflowError):
        return None


def _normalize_string(text: str, vr: str) -> str:
    """Return `text` in the standard format of `vr`. Raise ValueError if it is no such value."""
    if vr == "DS":
        return format_decimal_strings([float(text.replace(",", "."))])[0]
    text = re.sub(_SEPARATORS[vr], "", text) if vr in _SEPARATORS else text
    validate_value(vr, text, config.RAISE)
    if vr == "DA":
        date.fromisoformat(text)
    return text
