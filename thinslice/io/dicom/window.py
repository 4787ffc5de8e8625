"""The display window of a derived series."""

import numpy as np
from pydicom import Dataset

from ...volumes.intensity import IntensityNormalizer
from .attributes import format_decimal_strings, read_frame_number
from .frames import DicomFrame

_SAMPLE_COUNT = 500_000
_MAX_SATURATED_FRACTION = 0.02  # of the foreground
_MIN_MEDIAN_BRIGHTNESS = 0.15  # of the foreground, from 0 at the background's end of the window to 1 at the other
_BRIGHTEST_QUANTILE = 0.995
_MIN_LINEAR_WIDTH = 100  # the function LINEAR offsets the center by 0.5 and the width by 1


def set_window(header: Dataset, source: DicomFrame, voxels: np.ndarray) -> None:
    """Set the window of `source` in `header` if it displays the foreground of `voxels`, and otherwise one that does."""
    center, width = (read_frame_number(source, "FrameVOILUTSequence", name) for name in ("WindowCenter", "WindowWidth"))
    stride = max(1, round((voxels.size / _SAMPLE_COUNT) ** (1 / 3)))
    sample = voxels[::stride, ::stride, ::stride]
    normalizer = IntensityNormalizer.from_voxels(sample)
    foreground = sample[normalizer.compute_foreground_mask(sample)]
    foreground = (foreground if foreground.size else sample).astype(float)
    is_inverted = normalizer.scale < 0
    if center is None or not width or not _is_window_usable(center, width, foreground, is_inverted):
        brightest = float(np.quantile(foreground, 1 - _BRIGHTEST_QUANTILE if is_inverted else _BRIGHTEST_QUANTILE))
        center, width = (normalizer.background + brightest) / 2, abs(brightest - normalizer.background) or 1
    header.WindowCenter, header.WindowWidth = format_decimal_strings([center, width])
    if width < _MIN_LINEAR_WIDTH:
        header.VOILUTFunction = "LINEAR_EXACT"


def _is_window_usable(center: float, width: float, foreground: np.ndarray, is_inverted: bool) -> bool:
    brightness = 0.5 + (center - foreground if is_inverted else foreground - center) / width
    is_saturated = np.mean(brightness >= 1) > _MAX_SATURATED_FRACTION
    return bool(width > 0 and not is_saturated and np.median(brightness) >= _MIN_MEDIAN_BRIGHTNESS)
