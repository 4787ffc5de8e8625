"""Scan identity: whose scan this is, of which session and run, and of which contrast.

A DICOM header, a BIDS name with its sidecars and a plain file name each fill what they know.
"""

import hashlib
import math
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from ..volumes.contrast import Contrast
from ..volumes.volume import Volume
from . import name_parts
from .bids import read_sidecar_metadata
from .formats import get_volume_stem
from .image_type import parse_complex_part, parse_dixon_type

if TYPE_CHECKING:
    from .dicom.stacks import DicomStack

_ENTITY_PATTERN = re.compile(
    r"(?:^|(?<=_))(sub|ses|task|acq|ce|rec|run|echo|flip|inv|mt|part|chunk|space|res|desc|label)-([A-Za-z0-9]+)"
)
_COMPLEX_PART_BY_LABEL = {"mag": "magnitude", "phase": "phase", "real": "real", "imag": "imaginary"}
_COMPLEX_PART_SUFFIX = re.compile(r"_(?:(?P<phase>ph|phase[12]?)|(?P<imaginary>imaginary)|(?P<real>real))$", re.I)
# The largest ratio of echo times, inversion times or flip angles at which scans are grouped without being asked.
# Repetition times may differ by its cube.
_MAX_TIMING_RATIO = 1.25


@dataclass(frozen=True)
class ScanIdentity:
    """The identity of one scan. Empty values mean unknown."""

    # Equal for the scans of a DICOM study, a BIDS session, or a directory of plain files. `words` tell apart the
    # subjects and sessions that share a directory.
    scope: tuple[str, ...]
    words: tuple[str, ...]  # of the series description, or of the file name without its BIDS entities
    contrast: Contrast
    timing: tuple[float, ...] = ()  # echo, inversion and repetition time in ms, each 0 if unknown
    is_axial: bool = False
    series_digest: str = ""  # empty unless the scan is DICOM
    subject_words: tuple[str, ...] = ()  # the leading `words` that name the subject of a plain file
    session_directories: tuple[str, ...] = ()  # the directories in its path that may name a session
    entities: dict[str, str] = field(default_factory=dict)  # BIDS entities

    @classmethod
    def from_dicom_stack(cls, stack: "DicomStack") -> "ScanIdentity":
        """Build the identity of a readable `stack`."""
        frame = stack.first_frame
        study = stack.study_uid or str(frame.path.parent)
        words = name_parts.split_words(stack.description)
        scope = ("dicom", stack.patient_digest, study)
        return cls(scope, words, stack.contrast, frame.timing, stack.plane == "axial", stack.series_digest)

    @classmethod
    def from_file(cls, path: Path, name: str = "") -> "ScanIdentity":
        """Build the identity of the volume file `path`. `name` is its path relative to the cohort directory."""
        stem = get_volume_stem(path)
        directories = PurePosixPath(name).parts[:-1]
        entities = dict(_ENTITY_PATTERN.findall("_".join([*(d for d in directories if d.startswith("ses-")), stem])))
        free_text = _ENTITY_PATTERN.sub("", stem)
        words = name_parts.split_words(free_text)
        all_words = (*words, *name_parts.split_words(entities.get("acq", "")))
        metadata = read_sidecar_metadata(path)
        session_directories = _find_session_directories(directories)
        scope = ("bids", entities["sub"], *session_directories) if "sub" in entities else ("file", str(path.parent))
        return cls(
            (*scope, entities.get("ses", "")),
            words,
            _parse_file_contrast(stem, all_words, entities, metadata),
            tuple(1000 * _get_number(metadata, key) for key in ("EchoTime", "InversionTime", "RepetitionTime")),
            bool(name_parts.AXIAL_WORDS.intersection(all_words)),
            subject_words=() if "sub" in entities else _parse_subject_words(free_text),
            session_directories=session_directories,
            entities=entities,
        )

    @cached_property
    def identifying_words(self) -> tuple[str, ...]:
        """The `words` of a file name that may name its subject, session or run."""
        return () if self.series_digest else tuple(filter(name_parts.is_identifying_word, self.words))

    def count_keyword(self, keyword: str) -> int:
        """Return how often `keyword` occurs as whole words in the name, not counting subject and session labels."""
        entity_texts = (f"{key}-{label}" for key, label in self.entities.items() if key not in ("sub", "ses"))
        words = [*name_parts.split_words(" ".join(entity_texts)), *self.words]
        return len(name_parts.find_phrase(words, name_parts.split_words(keyword)))

    def can_fuse_with(self, other: "ScanIdentity") -> bool:
        """Return whether `other` is another plane or run of the same subject, session and contrast."""
        if self.scope != other.scope or self._name_key != other._name_key:
            return False
        if self.contrast.find_difference(other.contrast, _MAX_TIMING_RATIO):
            return False
        if self.series_digest and self.contrast.dixon_type != other.contrast.dixon_type:
            return False
        if self.series_digest and self.series_digest == other.series_digest:
            max_ratios = (1.01, 1.01, 1.01)  # echoes of one series are distinct contrasts, however close
        else:
            max_ratios = (_MAX_TIMING_RATIO, _MAX_TIMING_RATIO, _MAX_TIMING_RATIO**3)
        if not self.series_digest and not (self.timing[0] and other.timing[0]):  # a file without a sidecar
            return True
        return all(
            max(first, second) <= max_ratio * min(first, second)
            for first, second, max_ratio in zip(self.timing, other.timing, max_ratios, strict=True)
        )

    @cached_property
    def _name_key(self) -> tuple[object, ...]:
        """The parts of a file name other than its plane and run."""

        def remove_planes(words: tuple[str, ...]) -> list[str]:
            return [word for word in words if word not in name_parts.PLANE_WORDS]

        if self.series_digest:
            return ()
        entities = {key: label for key, label in self.entities.items() if key not in ("run", "acq")}
        return remove_planes(self.words), remove_planes(name_parts.split_words(self.entities.get("acq", ""))), entities

    def apply_to_volume(self, volume: Volume) -> Volume:
        """Return `volume` with the parts of this identity that fusion validates."""
        subject, session = (_compute_label_digest(self.entities.get(key, "")) for key in ("sub", "ses"))
        timing = self.timing if self.timing[0] and self.timing[2] else ()
        header = replace(volume.header, contrast=self.contrast, timing=timing, subject=subject, session=session)
        return replace(volume, header=header)


def _compute_label_digest(label: str) -> str:
    return hashlib.sha256(label.encode()).hexdigest()[:8] if label else ""


def _get_number(metadata: dict[str, Any], key: str) -> float:
    """Return the positive number `key` of a sidecar, or 0."""
    value = metadata.get(key)
    return float(value) if isinstance(value, int | float) and 0 < value < math.inf else 0


def _find_session_directories(directories: tuple[str, ...]) -> tuple[str, ...]:
    """Return the `directories` that may name a session, such as "2022" or "baseline", other than BIDS's own."""
    if directories[:1] == ("derivatives",):
        directories = directories[2:]
    return tuple(
        directory
        for directory in directories
        if not directory.startswith(("sub-", "ses-"))
        and any(
            word in name_parts.SESSION_WORDS or (name_parts.has_digit(word) and name_parts.is_identifying_word(word))
            for word in name_parts.split_words(directory)
        )
    )


def _parse_subject_words(text: str) -> tuple[str, ...]:
    """Return the identifying words before the weighting in `text`; without one, those before a last part of letters."""
    words = name_parts.split_words(text)
    end = next((index for index, word in enumerate(words) if word in name_parts.WEIGHTING_WORDS), 0)
    if not end:
        last_part = text.rpartition("_")[2]
        end = len(words) - (last_part.isalpha() and last_part != text and not name_parts.parse_weighting(words))
    return tuple(filter(name_parts.is_identifying_word, words[:end]))


def _parse_file_contrast(
    stem: str, words: tuple[str, ...], entities: dict[str, str], metadata: dict[str, Any]
) -> Contrast:
    image_type = metadata.get("ImageType")
    image_type = [str(value).upper() for value in image_type] if isinstance(image_type, list) else []
    description_words = name_parts.split_words(str(metadata.get("SeriesDescription", "")))
    has_agent = name_parts.parse_agent_use((*words, *name_parts.split_words(entities.get("ce", ""))))
    if has_agent is None:
        has_agent = name_parts.parse_agent_use(description_words)
    if has_agent is None and ("sub" in entities or "EchoTime" in metadata):  # both would declare an agent
        has_agent = "ce" in entities or bool(
            metadata.get("ContrastBolusIngredient") or metadata.get("ContrastBolusAgent")
        )
    suffix_match = _COMPLEX_PART_SUFFIX.search(stem)
    complex_part = (
        _COMPLEX_PART_BY_LABEL.get(entities.get("part", ""))
        or (suffix_match.lastgroup if suffix_match else "")
        or parse_complex_part(image_type)
    )
    return Contrast(
        has_agent,
        complex_part,
        parse_dixon_type(image_type),
        name_parts.parse_weighting(words),
        _get_number(metadata, "FlipAngle"),
    )
