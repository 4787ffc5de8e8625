"""Recognition of zero-filled partitions: a 3-D acquisition that the scanner interpolated along the slice axis."""

from dataclasses import replace

import numpy as np

from ..errors import UnsupportedScanError
from ..methods.method import Method, build_method_options, create_method
from ..volumes.slice_model import SliceModel

ZERO_FILLED_NOTICE = "The partitions of this 3-D scan are zero-filled, so they are interpolated by B-spline."
_MIN_THICKNESS_RATIO = 1.3  # thickness / spacing
_MIN_SLICES = 12
_MAX_COLUMN_COUNT = 20_000
# As fractions of the Nyquist frequency. Twofold zero-filling empties the spectrum above 0.5.
_REFERENCE_BAND = (0.25, 0.5)
_UPPER_BAND = (0.75, 1.0)
_MAX_POWER_RATIO = 0.018


def has_zero_filled_partitions(voxels: np.ndarray, slice_model: SliceModel) -> bool:
    """Return whether `voxels`, shaped (slice, row, column), are Fourier-encoded partitions that were zero-filled.

    Some scanners record the acquired thickness, which then exceeds the spacing. Others record the spacing, and the
    through-plane spectrum shows the zero-filling.
    """
    if slice_model.profile != "fourier":
        return False
    if slice_model.thickness >= _MIN_THICKNESS_RATIO * slice_model.spacing:
        return True
    return len(voxels) >= _MIN_SLICES and _compute_power_ratio(voxels) < _MAX_POWER_RATIO


def create_fallback_method(method: Method, uncertainty: bool) -> Method:
    """Return B-spline interpolation with the options of `method`, which would do worse on zero-filled partitions."""
    if uncertainty:
        raise UnsupportedScanError(f"{ZERO_FILLED_NOTICE} That gives no uncertainty. Leave the uncertainty out.")
    return create_method(replace(build_method_options("bspline", method.options), align=method.options.align))


def _compute_power_ratio(voxels: np.ndarray) -> float:
    """Return the mean through-plane power in `_UPPER_BAND` over that in `_REFERENCE_BAND`, or 1 without signal."""
    stride = max(round((voxels[0].size / _MAX_COLUMN_COUNT) ** 0.5), 1)
    columns = np.nan_to_num(voxels[:, ::stride, ::stride].reshape(len(voxels), -1).astype(float), posinf=0, neginf=0)
    windowed = (columns - columns.mean(0)) * np.hanning(len(columns) + 2)[1:-1, None]
    power = np.square(np.abs(np.fft.rfft(windowed, axis=0))).mean(1)
    frequencies = 2 * np.fft.rfftfreq(len(columns))
    reference, upper = (
        power[(frequencies >= low) & (frequencies <= high)].mean() for low, high in (_REFERENCE_BAND, _UPPER_BAND)
    )
    return float(upper / reference) if reference > 0 else 1.0
