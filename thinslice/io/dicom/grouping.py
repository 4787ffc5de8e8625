"""Splitting of one series' frames into volumes, by the criteria of dcm2niix and with tolerances for rounding."""

import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from .frames import DicomFrame

MAX_POSITION_ERROR = 0.02  # as a fraction of the slice spacing
_ORIENTATION_TOLERANCE = 1e-3  # of a direction cosine
_RELATIVE_TOLERANCE = 0.005  # of times and flip angles
_ABSOLUTE_TOLERANCE = 0.06  # in ms or degrees: covers rounding to one decimal


class _FrameKey(NamedTuple):
    """The attributes that the frames of one volume share."""

    exact: Hashable
    approximate: tuple[float, ...]
    orientation: tuple[float, ...] = ()

    def matches_key(self, other: "_FrameKey") -> bool:
        """Return whether `other` is equal within the tolerances."""
        return (
            self.exact == other.exact
            and all(map(is_same_value, self.approximate, other.approximate))
            and all(
                abs(first - second) <= _ORIENTATION_TOLERANCE
                for first, second in zip(self.orientation, other.orientation, strict=True)
            )
        )


def is_same_value(first: float, second: float) -> bool:
    """Return whether two times in ms, or two flip angles in degrees, differ only by rounding."""
    return math.isclose(first, second, rel_tol=_RELATIVE_TOLERANCE, abs_tol=_ABSOLUTE_TOLERANCE)


def group_frames(frames: list[DicomFrame]) -> list[list[DicomFrame]]:
    """Split the positioned `frames` of one series into one list per volume.

    Frames that already form one evenly spaced volume are not split by `_build_acquisition_key`, because gated and
    concatenated acquisitions vary those attributes between slices.
    """
    return [
        volume_frames
        for group in _split_by_key(frames, _build_image_key)
        for volume_frames in ([group] if _is_evenly_spaced(group) else _split_by_key(group, _build_acquisition_key))
    ]


def _build_image_key(frame: DicomFrame) -> _FrameKey:
    size = frame.header.get("Rows"), frame.header.get("Columns")
    return _FrameKey((frame.complex_part, frame.dixon_type, size), (frame.echo_time_ms,), frame.orientation)


def _build_acquisition_key(frame: DicomFrame) -> _FrameKey:
    is_derived = frame.image_type[:1] == ["DERIVED"]
    stack_id = str(frame.get_value("FrameContentSequence", "StackID"))
    return _FrameKey((is_derived, stack_id, frame.declares_agent), (*frame.timing, frame.flip_angle_degrees))


def _split_by_key(frames: list[DicomFrame], build_key: Callable[[DicomFrame], _FrameKey]) -> list[list[DicomFrame]]:
    groups: dict[_FrameKey, list[DicomFrame]] = {}
    for frame in frames:
        key = build_key(frame)
        groups.setdefault(next(filter(key.matches_key, groups), key), []).append(frame)
    return list(groups.values())


def _is_evenly_spaced(frames: list[DicomFrame]) -> bool:
    normal = np.cross(*np.reshape(frames[0].orientation, (2, 3)))
    positions = np.array(sorted((frame.position for frame in frames), key=lambda position: normal @ position))
    expected_positions = np.linspace(positions[0], positions[-1], len(positions))
    spacing_mm = normal @ (positions[-1] - positions[0]) / max(len(positions) - 1, 1)
    return bool(np.linalg.norm(positions - expected_positions, axis=1).max() < MAX_POSITION_ERROR * spacing_mm)
