"""Grouping of DICOM frames into stacks as in dcm2niix: by series, contrast and orientation, not by directory."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pydicom

from ...errors import OptionHint, ThinSliceError
from ...volumes.contrast import Contrast
from ...volumes.orientation import get_plane_for_normal
from ...volumes.volume import Volume
from .. import name_parts
from .frames import DicomFrame, get_element_value, read_frames
from .grouping import group_frames, is_same_value

_PATIENT_KEYWORDS = ("PatientID", "PatientName", "PatientBirthDate")
_SERIES_KEYWORDS = (*_PATIENT_KEYWORDS, "StudyInstanceUID", "SeriesInstanceUID", "SeriesNumber")
_COMPLEX_PART_SUFFIXES = {"magnitude": "", "phase": "_ph", "real": "_real", "imaginary": "_imaginary"}
_DIXON_SUFFIXES = {"": "", "water": "_water", "fat": "_fat", "in-phase": "_in", "opposed-phase": "_opp"}


def _compute_digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:8]


def _get_series_key(frame: DicomFrame) -> tuple[str, ...]:
    return tuple(
        str(get_element_value(frame.header, name)) if name in frame.header else "" for name in _SERIES_KEYWORDS
    )


@dataclass(eq=False)
class DicomStack:
    """The frames of one volume."""

    frames: list[DicomFrame]
    label: str = ""  # selects the stack: the series number, plus a suffix if that is not unique
    error: ThinSliceError | None = None  # set if the stack cannot be read completely
    notices: list[str] = field(default_factory=list)
    discriminator: str = ""  # set if `digest` would otherwise equal that of another stack in the series

    @property
    def first_frame(self) -> DicomFrame:
        """The first frame in discovery order, which need not be the first slice."""
        return self.frames[0]

    @property
    def files(self) -> list[Path]:
        """The distinct files of the frames, sorted."""
        return sorted({frame.path for frame in self.frames})

    @property
    def series_number(self) -> int:
        """SeriesNumber, or 0 if it is missing or invalid."""
        text = str(self.first_frame.header.get("SeriesNumber", ""))
        return int(text) if text.isdigit() else 0

    @property
    def description(self) -> str:
        """SeriesDescription, or ""."""
        return str(self.first_frame.header.get("SeriesDescription") or "")

    @property
    def plane(self) -> str:
        """The anatomical plane nearest to that of the slices, or "" if they have no orientation."""
        orientation = self.first_frame.orientation
        return get_plane_for_normal(np.cross(*np.reshape(orientation, (2, 3)))) if orientation else ""

    @property
    def study_uid(self) -> str:
        """StudyInstanceUID, or ""."""
        return str(get_element_value(self.first_frame.header, "StudyInstanceUID") or "")

    @property
    def series_digest(self) -> str:
        """A digest shared by the stacks of one series."""
        return _compute_digest(_get_series_key(self.first_frame))

    @property
    def digest(self) -> str:
        """A digest that identifies the stack without exposing patient data. Stored file names contain it."""
        frame = self.first_frame
        values = (_get_series_key(frame), frame.echo_time_ms, frame.complex_part, self.plane, frame.header.get("Rows"))
        return _compute_digest(*values, *filter(None, [self.discriminator]))

    @property
    def patient_digest(self) -> str:
        """A digest shared by a patient's stacks, or "" if the patient attributes are empty."""
        patient_values = _get_series_key(self.first_frame)[: len(_PATIENT_KEYWORDS)]
        return _compute_digest(patient_values) if any(patient_values) else ""

    @property
    def timing(self) -> tuple[float, ...]:
        """Echo, inversion and repetition time in ms, or () if EchoTime or RepetitionTime is missing."""
        echo_time_ms, _, repetition_time_ms = timing = self.first_frame.timing
        return timing if echo_time_ms and repetition_time_ms else ()

    @property
    def contrast(self) -> Contrast:
        """The contrast that the header states. On a contrast agent, the description takes precedence."""
        frame = self.first_frame
        words = name_parts.split_words(self.description)
        has_agent = name_parts.parse_agent_use(words)
        return Contrast(
            frame.declares_agent if has_agent is None else has_agent,
            frame.complex_part,
            frame.dixon_type,
            name_parts.parse_weighting(words),
            frame.flip_angle_degrees,
        )

    def apply_to_volume(self, volume: Volume) -> Volume:
        """Return `volume` with the patient digest, timing and contrast of this stack, which fusion validates."""
        header = replace(volume.header, patient=self.patient_digest, timing=self.timing, contrast=self.contrast)
        return replace(volume, header=header)

    def describe(self) -> str:
        """Return a one-line summary: label, description, complex part, slice count and echo time."""
        echo_text = f", TE {self.first_frame.echo_time_ms:g} ms" if self.first_frame.echo_time_ms else ""
        return (
            f"{self.label}: {self.description!r}, {self.first_frame.complex_part}, {len(self.frames)} slices{echo_text}"
        )


@dataclass(frozen=True)
class DicomIndex:
    """The stacks and the unreadable files in a set of files."""

    # Sorted by series number. A series of unrelated images, such as a localizer, gives one single-frame stack.
    stacks: list[DicomStack]
    unreadable: dict[Path, ThinSliceError]  # corrupt files that cannot be attributed to one stack


def index_dicom_files(files: Iterable[Path]) -> DicomIndex:
    """Read the headers of `files` and group them into stacks. A corrupt file affects only its directory's stacks."""
    frames_by_series: dict[tuple[str, ...], list[DicomFrame]] = defaultdict(list)
    file_errors: dict[Path, ThinSliceError] = {}
    for path in files:
        try:
            for frame in read_frames(path):
                frames_by_series[_get_series_key(frame)].append(frame)
        except ThinSliceError as error:
            file_errors[path] = error
        except OSError as error:
            file_errors[path] = ThinSliceError(f"Cannot read {path}: {error.strerror}.")
    stacks = [stack for frames in frames_by_series.values() for stack in _split_series(frames)]
    stacks.sort(key=lambda stack: stack.series_number)
    label_counts = Counter(stack.label for stack in stacks)
    for index, stack in enumerate(stacks):
        earlier_count = sum(other.label.partition(".")[0] == stack.label for other in stacks[:index])
        stack.label += f".{earlier_count + 1}" if label_counts[stack.label] > 1 else ""
    unreadable = {}
    for path, file_error in file_errors.items():
        neighboring_stacks = [stack for stack in stacks if any(file.parent == path.parent for file in stack.files)]
        if len(neighboring_stacks) == 1:
            neighboring_stacks[0].error = file_error
            continue
        unreadable[path] = file_error
        for stack in neighboring_stacks:
            stack.notices.append(f"{path.name} is damaged. If it held the first or last slice, that one is missing.")
    return DicomIndex(stacks, unreadable)


def _split_series(frames: list[DicomFrame]) -> list[DicomStack]:
    """Split the `frames` of one series into labeled stacks."""
    try:
        positioned_frames = [frame for frame in frames if frame.position and frame.orientation and frame.pixel_spacing]
        candidate_stacks = list(map(DicomStack, group_frames(_remove_duplicate_frames(positioned_frames))))
    except ThinSliceError as error:
        minimal_header = pydicom.Dataset()
        for name in (*_SERIES_KEYWORDS, "SeriesDescription"):
            setattr(minimal_header, name, frames[0].header.get(name, ""))
        invalid_stack = DicomStack([DicomFrame(frame.path, 0, minimal_header) for frame in frames], error=error)
        invalid_stack.label = str(invalid_stack.series_number)
        return [invalid_stack]
    stacks = sorted(
        (stack for stack in candidate_stacks if len(stack.frames) > 1), key=lambda stack: stack.first_frame.echo_time_ms
    )
    echo_times_ms: list[float] = []
    echo_numbers = []
    for stack in stacks:
        if not (echo_times_ms and is_same_value(echo_times_ms[-1], stack.first_frame.echo_time_ms)):
            echo_times_ms.append(stack.first_frame.echo_time_ms)
        echo_numbers.append(len(echo_times_ms))
    has_dixon_types = len({stack.first_frame.dixon_type for stack in stacks}) > 1
    digest_counts = Counter(stack.digest for stack in stacks)
    excluded_count = len(frames) - len(positioned_frames) + len(candidate_stacks) - len(stacks)
    for stack, echo_number in zip(stacks, echo_numbers, strict=True):
        frame = stack.first_frame
        echo_text = f"_e{echo_number}" if len(echo_times_ms) > 1 else ""
        dixon_text = _DIXON_SUFFIXES[frame.dixon_type] if has_dixon_types else ""
        stack.label = f"{stack.series_number}{echo_text}{dixon_text}{_COMPLEX_PART_SUFFIXES[frame.complex_part]}"
        if digest_counts[stack.digest] > 1:
            stack.discriminator = _compute_frames_digest(stack.frames)
        if excluded_count:
            stack.notices.append(f"Left out {excluded_count} of the series' images: they have no place in this stack.")
    single_frame_stack = DicomStack(frames[:1])
    single_frame_stack.label = str(single_frame_stack.series_number)
    return stacks or [single_frame_stack]


def _compute_frames_digest(frames: list[DicomFrame]) -> str:
    """Return a digest of the instances, geometry and contrast of `frames`, independent of file names and order."""
    descriptions = (
        (
            str(get_element_value(frame.header, "SOPInstanceUID")),
            (frame.index, frame.position, frame.orientation, frame.header.get("Columns")),
            (frame.image_type, frame.timing, frame.flip_angle_degrees),
        )
        for frame in frames
    )
    return _compute_digest(sorted(map(repr, descriptions)))


def _remove_duplicate_frames(frames: list[DicomFrame]) -> list[DicomFrame]:
    """Drop duplicate frames. Pixels are compared too, because some anonymizers give every image the same UID."""
    frames_by_key: dict[tuple[object, ...], DicomFrame] = {}
    unique_frames = []
    for frame in frames:
        first_occurrence = frames_by_key.setdefault(
            (get_element_value(frame.header, "SOPInstanceUID"), frame.index, frame.position, frame.echo_time_ms), frame
        )
        if first_occurrence is frame or _read_pixel_bytes(first_occurrence.path) != _read_pixel_bytes(frame.path):
            unique_frames.append(frame)
    return unique_frames


def _read_pixel_bytes(path: Path) -> bytes:
    return pydicom.dcmread(path, force=True, specific_tags=["PixelData"]).get("PixelData", b"")


def choose_stack(stacks: list[DicomStack], series: str | None, path: Path) -> DicomStack:
    """Return the only one of `stacks`, or the one whose label, series number or description is `series`.

    `path` names their location in the error message.
    """
    matches = stacks
    if series is not None:
        query = series.strip().lstrip("0") if series.strip().isdigit() and int(series) else series.strip()
        matches = [stack for stack in stacks if stack.label == query]
        matches = matches or [stack for stack in stacks if query in (str(stack.series_number), stack.description)]
    if len(matches) == 1:
        return matches[0]
    problem = "Several series" if series is None else f"No single series {series!r}"
    listing = "; ".join(stack.describe() for stack in stacks)
    raise ThinSliceError(f"{problem} in {path}. {listing}.", hint=OptionHint("To choose one", "series", "NUMBER"))
