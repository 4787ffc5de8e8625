"""Quantization of voxels to 16-bit integers."""

import math

import numpy as np

from ..errors import ThinSliceError
from ..volumes.intensity import estimate_foreground_scale
from ..volumes.volume import Volume

_MIN_UNSCALED_PEAK = 255
_MIN_UNSCALED_FOREGROUND = 50  # the typical foreground value from which rounding to integers is harmless
_MIN_FOREGROUND_STEPS = 20  # stored values between zero and the typical foreground


def choose_quantization(voxels: np.ndarray, signed: bool = False) -> tuple[float, str]:
    """Return the rescale slope and the 16-bit dtype for `voxels`. `signed` forces int16.

    The slope is 1 where the scanner's units fit and resolve the foreground, because many viewers ignore it. Raise
    ThinSliceError if 16 bits cannot hold `voxels`.
    """
    minimum = float(voxels.min())
    peak = max(float(voxels.max()), -minimum)
    if not math.isfinite(peak):
        raise ThinSliceError(
            f"{np.count_nonzero(~np.isfinite(voxels))} voxels are NaN or infinite, which 16-bit integers cannot store."
            " Replace them, or omit int16."
        )
    stored_dtype, max_stored_value = ("<i2", 32767) if minimum < 0 or signed else ("<u2", 65535)
    if peak <= max_stored_value and all(np.array_equal(plane, np.rint(plane)) for plane in voxels):
        return 1.0, stored_dtype
    foreground_scale = estimate_foreground_scale(voxels)
    if _MIN_UNSCALED_PEAK <= peak <= max_stored_value and foreground_scale >= _MIN_UNSCALED_FOREGROUND:
        return 1.0, stored_dtype
    slope = float(f"{1.001 * peak / max_stored_value:.4g}")
    if foreground_scale < _MIN_FOREGROUND_STEPS * slope:
        raise ThinSliceError(
            f"16-bit integers cannot hold both the peak, {peak:.4g}, and the foreground, near {foreground_scale:.4g}."
            " Remove the outliers, or write a float32 file: omit int16 and dicom."
        )
    return slope, stored_dtype


def quantize_to_int16(volume: Volume) -> tuple[Volume, float]:
    """Return `volume` quantized to int16, and the slope that restores its intensities."""
    slope, stored_dtype = choose_quantization(volume.voxels, signed=True)
    quantized_voxels = np.empty(volume.voxels.shape, stored_dtype)
    for quantized_slice, source_slice in zip(quantized_voxels, volume.voxels, strict=True):
        quantized_slice[...] = np.rint(source_slice / np.float32(slope))
    return volume.with_voxels(quantized_voxels), slope
