"""The acquisition times of a DICOM stack's frames, which show its interleaved passes."""

from collections.abc import Sequence
from datetime import date, datetime

import numpy as np
from pydicom.valuerep import DT, TM

from ...errors import ThinSliceError
from ..passes import count_passes
from .frames import DicomFrame


def read_pass_count(frames: Sequence[DicomFrame]) -> int:
    """Return the number of interleaved passes of one stack's `frames`, in any order, or 0 if the times do not tell."""
    try:
        times_seconds = np.array([_read_time_seconds(frame) for frame in frames])
        positions = np.array([frame.position for frame in frames])
        return count_passes(times_seconds[np.argsort(positions[:, np.ptp(positions, axis=0).argmax()])].tolist())
    except (ThinSliceError, ValueError, TypeError):  # de-identification often removes or overwrites the times
        return 0


def _read_time_seconds(frame: DicomFrame) -> float:
    """Return the acquisition time of `frame`, in seconds from an arbitrary origin. Raise if it has no valid one."""
    if text := frame.get_value("FrameContentSequence", "FrameAcquisitionDateTime"):
        timestamp: datetime = DT(str(text)).replace(tzinfo=None)
    else:
        timestamp = datetime.combine(date.min, TM(str(frame.get_value("", "AcquisitionTime"))))
    return (timestamp - datetime.min).total_seconds()
