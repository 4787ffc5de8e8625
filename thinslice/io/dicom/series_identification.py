"""The number and description by which a derived series is told apart in an archive's list."""

import hashlib
import re
import warnings
import zlib
from collections.abc import Sequence

from pydicom.charset import convert_encodings, encode_string

from ...settings import METHODS, PLANES
from ...volumes.provenance import Provenance
from .attributes import read_frame_number
from .stacks import DicomStack

_NUMBERED_MODELS = ("default", "best", "sharp")
_MAX_LITERAL_NUMBER = 99_999  # a longer source number would overflow the 32 bits of SeriesNumber
_LISTED_LENGTH = 32  # characters of a description that an archive's list shows
_MAX_DESCRIPTION_BYTES = 64
_DESCRIPTION_SUFFIX = " (research estimate)"


def _compute_checksum(*values: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(values).encode()).digest())


def get_source_name(stack: DicomStack) -> str:
    """Return the series number of `stack`, with a suffix if its series holds other stacks too.

    A stack that was indexed without the rest of its series has no suffix in its label, so its header is consulted.
    """
    number = str(stack.series_number)
    if stack.label not in ("", number):
        return stack.label
    frame = stack.first_frame.read_full_header()
    if (echo_number := read_frame_number(frame, "", "EchoNumbers") or 0) > 1 and frame.complex_part == "magnitude":
        return f"{number}_e{echo_number:g}"
    if frame.complex_part != "magnitude" or len(stack.frames) < (read_frame_number(frame, "", "NumberOfFrames") or 1):
        return f"{number}_{_compute_checksum(stack.digest) % 16**3:03x}"
    return number


def compute_series_number(provenance: Provenance, plane: str, source_number: int, source_name: str) -> int:
    """Return a SeriesNumber: 9, `source_number` in three digits or more, then one each for method, model and `plane`.

    Where those do not identify the series, it is 1, the last three digits of `source_number`, and a 6-digit checksum.
    """
    plane_digit = PLANES.index(plane) + 1 + (len(PLANES) if provenance.slab else 0)
    is_whole_series = source_name == str(source_number) and source_number <= _MAX_LITERAL_NUMBER
    if provenance.adapted or provenance.fused or not is_whole_series:
        checksum = _compute_checksum(source_name, provenance.label, plane_digit)
        return int(f"1{source_number % 1000:03}{checksum % 10**6:06}")
    if provenance.model in ("", *_NUMBERED_MODELS):
        model_digit = _NUMBERED_MODELS.index(provenance.model or "default")
    else:
        free_digit_count = 10 - len(_NUMBERED_MODELS)
        model_digit = len(_NUMBERED_MODELS) + zlib.crc32(provenance.label.encode(errors="replace")) % free_digit_count
    method_digit = list(METHODS).index(provenance.method) + 1 if provenance.method in METHODS else 0
    return int(f"9{source_number:03}{method_digit}{model_digit}{plane_digit}")


def build_description_prefix(provenance: Provenance, plane: str, spacing_mm: float, source_name: str) -> str:
    """Return at most 32 ASCII characters that name the source, `plane`, `spacing_mm` and method.

    A longer prefix is truncated, and ends in its checksum.
    """
    method = provenance.method + (f":{provenance.model}" if provenance.model not in ("", "default") else "")
    method += ("+" if provenance.adapted else "") + (f" x{provenance.fused + 1}" if provenance.fused else "")
    prefix = f"Est {source_name} {plane[:3].upper().replace('AXI', 'AX')} {spacing_mm:.2g}mm {method}"
    ascii_prefix = re.sub(r"[^\w.:+ -]", "_", prefix, flags=re.ASCII)
    if len(prefix) <= _LISTED_LENGTH and ascii_prefix == prefix:
        return prefix
    return f"{ascii_prefix[: _LISTED_LENGTH - 5]}~{_compute_checksum(prefix) % 16**4:04x}"


def encode_series_description(prefix: str, source_description: str, character_set: Sequence[str]) -> bytes:
    """Return `prefix` and as much of `source_description` as fits in 64 bytes of `character_set`."""
    text = f"{prefix}: {re.sub(r'[\\\x00-\x1f\ufffd]', '_', source_description)}".strip(": ")
    candidates = [text + _DESCRIPTION_SUFFIX, *(text[:length] for length in range(len(text), 0, -1))]
    with warnings.catch_warnings(action="ignore"):  # a misspelt character set falls back to the default
        encodings = convert_encodings(list(character_set) or None)
        encoded_candidates = (encode_string(candidate, encodings) for candidate in candidates)
        return next(encoded for encoded in encoded_candidates if len(encoded) <= _MAX_DESCRIPTION_BYTES)
