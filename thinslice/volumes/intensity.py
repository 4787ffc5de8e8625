"""Robust intensity normalization for models and metrics, and the single definition of foreground."""

from dataclasses import dataclass

import numpy as np

from .volume import Volume

_SAMPLE_COUNT = 200_000
_FOREGROUND_THRESHOLD = 0.25  # normalized intensity
_DARK_RANGE_FRACTION = 0.12  # lowest fraction of the intensity range, which the background may occupy
_MIN_BACKGROUND_FRACTION = 0.2  # fraction of dark voxels from which they count as background
_MIN_MASK_FRACTION = 0.25  # fraction of the slice borders that one value must fill to be a mask value
_INVERSION_THRESHOLD = 0.85  # position of the borders in the intensity range above which contrast is inverted
_MIN_OUTLINE_FRACTION = 0.75  # fraction of the voxels next to a mask that a background must occupy
_MAX_INVERTED_FRACTION = 0.75  # fraction of the unmasked voxels above which a bright level is the object
# Distance of a mask value beyond the intensity range, in ranges, up to which it is the background level.
_MAX_BACKGROUND_DISTANCE = 0.25
_MAX_ZERO_DISTANCE = 2.0  # for zero, the background level of a magnitude image


def _sample_voxels(voxels: np.ndarray) -> np.ndarray:
    stride = max(1, round((voxels.size / _SAMPLE_COUNT / 2) ** (1 / 3)))
    sample = np.ascontiguousarray(voxels[::stride, ::stride, ::stride])
    sample = np.asarray(sample if sample.min() < sample.max() else voxels, np.float32)
    return sample[np.isfinite(sample)]


def _estimate_typical_magnitude(values: np.ndarray) -> float:
    """Return the magnitude-weighted median of abs(`values`), which background and outliers do not shift."""
    values = np.sort(abs(values[values != 0]))  # numpy's weighted quantile takes ten times as long
    if not values.size:
        return 1.0
    signal = np.minimum(values, values[int(0.98 * (values.size - 1))]).cumsum(dtype=float)
    return float(values[np.searchsorted(signal, signal[-1] / 2)])


def estimate_foreground_scale(voxels: np.ndarray) -> float:
    """Return the typical foreground magnitude of `voxels`, whose background must be zero."""
    return _estimate_typical_magnitude(_sample_voxels(voxels))


@dataclass(frozen=True)
class IntensityNormalizer:
    """An affine map to normalized intensity, in which the background is 0 and typical foreground is 1."""

    background: float
    scale: float  # from background to typical foreground; negative in an inverted image
    # The value of a masked background, anywhere in the range. Not None, with which numpy compares as slow objects.
    mask_value: float = np.nan
    has_background: bool = True  # if False, `background` is the darkest foreground

    @classmethod
    def from_voxels(cls, voxels: np.ndarray) -> "IntensityNormalizer":
        """Estimate the background level and foreground scale of `voxels`, shaped (slice, row, column)."""
        values, counts = np.unique(_sample_border(voxels), return_counts=True)
        is_masked = values.size and counts.max() >= _MIN_MASK_FRACTION * counts.sum()
        return cls.from_masked_voxels(voxels, float(values[counts.argmax()]) if is_masked else np.nan)

    @classmethod
    def from_masked_voxels(cls, voxels: np.ndarray, mask_value: float) -> "IntensityNormalizer":
        """Estimate as `from_voxels` does, for a known `mask_value` or NaN. Padding sets neither level nor polarity."""
        values = np.sort(_sample_voxels(voxels))
        border = _sample_border(voxels)
        if not values.size or not border.size:
            return cls(0, 1, has_background=False)
        unmasked = values[values != mask_value]
        low, high = _compute_robust_range(unmasked) if unmasked.size else (mask_value, mask_value)
        if not np.isnan(mask_value):
            outline = _sample_outline(voxels, mask_value)
            if outline.size and high > low and _is_padding(mask_value, unmasked, outline):
                values, border = unmasked, outline
            else:
                low, high = min(low, mask_value), max(high, mask_value)
        sign = -1 if np.median(border) > low + _INVERSION_THRESHOLD * (high - low) else 1
        if sign < 0:
            values, low, high = -values[::-1], -high, -low
        dark_fraction = float(np.searchsorted(values, low + _DARK_RANGE_FRACTION * (high - low), "right") / values.size)
        background = sign * float(
            values[int(values.size * dark_fraction / 2 * min(dark_fraction / _MIN_BACKGROUND_FRACTION, 1) ** 2)]
        )
        values = sign * values
        return cls(
            background,
            sign * _estimate_typical_magnitude(values[values != mask_value] - np.float32(background)),
            mask_value,
            dark_fraction >= _MIN_BACKGROUND_FRACTION,
        )

    def normalize(self, voxels: np.ndarray) -> np.ndarray:
        """Return a float32 copy of `voxels` in normalized intensity."""
        scaled = np.subtract(voxels, self.background, dtype=np.float32)
        scaled /= np.float32(self.scale)
        return scaled

    def compute_foreground_mask(self, voxels: np.ndarray) -> np.ndarray:
        """Return a boolean mask of the `voxels` that exceed the foreground threshold and are not `mask_value`."""
        return (self.normalize(voxels) > _FOREGROUND_THRESHOLD) & (voxels != self.mask_value)


def compute_foreground_bbox(volume: Volume, normalizer: IntensityNormalizer, margin_mm: float) -> tuple[slice, ...]:
    """Return the bounding box of the foreground plus `margin_mm`, or the whole array if there is no foreground."""
    foreground = normalizer.compute_foreground_mask(volume.voxels[::2, ::2, ::2])
    if not foreground.any():
        return tuple(slice(0, size) for size in volume.voxels.shape)
    foreground_indices = (2 * np.flatnonzero(foreground.any(tuple({0, 1, 2} - {axis}))) for axis in range(3))
    margins = np.ceil(margin_mm / volume.grid.spacing).astype(int)
    return tuple(
        slice(max(indices[0] - margin, 0), indices[-1] + margin + 2)
        for indices, margin in zip(foreground_indices, margins, strict=True)
    )


IDENTITY_NORMALIZER = IntensityNormalizer(0, 1)


def _compute_robust_range(sorted_values: np.ndarray) -> tuple[float, float]:
    """Return the intensity range without outliers."""
    low, high = sorted_values[[int(0.001 * sorted_values.size), int(0.995 * sorted_values.size)]].tolist()
    return low, high


def _sample_border(voxels: np.ndarray) -> np.ndarray:
    border = np.concatenate([voxels[:, [0, -1]].ravel(), voxels[:, :, [0, -1]].ravel()]).astype(np.float32)
    return border[np.isfinite(border)]


def _sample_outline(voxels: np.ndarray, mask_value: float) -> np.ndarray:
    """Return the outermost finite voxels that differ from `mask_value`, along a sample of rows and columns."""
    slices = voxels[:: max(len(voxels) // 16, 1)]
    samples = []
    for planes in (slices, slices.swapaxes(1, 2)):
        lines = planes[:, :: max(planes.shape[1] // 32, 1)].reshape(-1, planes.shape[2])
        for ordered in (lines, lines[:, ::-1]):
            samples.append(ordered[np.arange(len(ordered)), (ordered != mask_value).argmax(1)])
    outline = np.concatenate(samples).astype(np.float32)
    return outline[np.isfinite(outline) & (outline != mask_value)]


def _is_padding(mask_value: float, unmasked: np.ndarray, outline: np.ndarray) -> bool:
    """Return whether `mask_value` is unrelated to the background level of the sorted values `unmasked`."""
    low, high = _compute_robust_range(unmasked)
    tolerance = _DARK_RANGE_FRACTION * (high - low)
    for level in (low, high):
        outline_fraction, fraction = (np.mean(np.abs(values - level) <= tolerance) for values in (outline, unmasked))
        if level == high and fraction > _MAX_INVERTED_FRACTION and abs(mask_value - low) <= tolerance:
            return False  # a uniform object whose dark parts reach the mask value
        if outline_fraction >= _MIN_OUTLINE_FRACTION and fraction >= _MIN_BACKGROUND_FRACTION / 2:
            return abs(mask_value - level) > tolerance  # the mask borders a background at this level
    if low + tolerance < mask_value < high - tolerance:
        return True
    max_distance = _MAX_ZERO_DISTANCE if mask_value == 0 else _MAX_BACKGROUND_DISTANCE
    return max(low - mask_value, mask_value - high) > max_distance * (high - low)


def compute_interior_mask(voxels: np.ndarray) -> np.ndarray:
    """Return the hole-filled foreground eroded by 3 voxels, which excludes the hard edge of a masked scan."""
    from scipy import ndimage  # slow to import

    filled_mask = np.stack(
        [
            ndimage.binary_fill_holes(plane)
            for plane in IntensityNormalizer.from_voxels(voxels).compute_foreground_mask(voxels)
        ]
    )
    return ndimage.binary_erosion(filled_mask, iterations=3)
