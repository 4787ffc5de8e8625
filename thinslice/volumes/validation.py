"""Validation of a volume's size, axes and voxel values before any method runs."""

import math

import numpy as np

from ..errors import OptionHint, ThinSliceError, UnsupportedScanError

MAX_VOXELS = 2**30
MAX_SIDE = 4096
_MAX_SKEW = 0.003  # cosine between two axes; headers rounded to three decimals stay below it


def require_size_within_limit(shape: tuple[int, ...], description: str) -> None:
    """Raise ThinSliceError if `shape` exceeds `MAX_VOXELS` or `MAX_SIDE`. `description` names the volume."""
    if math.prod(shape) > MAX_VOXELS or max(shape) > MAX_SIDE:
        raise ThinSliceError(
            f"Too large: {description} has {' x '.join(map(str, shape[::-1]))} voxels."
            f" The limit is {MAX_SIDE} along an axis"
            f" and {MAX_VOXELS:,} in all. Crop the volume, or choose a coarser spacing."
        )


def require_single_volume(size: tuple[int, ...], channels: int, description: str) -> None:
    """Raise ThinSliceError unless a header describes one scalar volume within the limits. `size` is (i, j, k, time)."""
    if channels > 1:
        raise ThinSliceError(
            f"Not a grey-scale volume: {description} has {channels} values a voxel. Extract one of them."
        )
    if (frames := math.prod(size[3:])) > 1:
        raise UnsupportedScanError(
            f"Not a single volume: {description} is a time series of {frames}. Extract one frame."
        )
    if min(size, default=0) < 1:
        raise ThinSliceError(f"No voxels: {description} is empty, or its header is damaged.")
    require_size_within_limit(size[::-1], description)


def require_orthogonal_axes(axis_vectors: np.ndarray) -> None:
    """Raise ThinSliceError if `axis_vectors` are sheared, zero or not finite."""
    lengths = np.linalg.norm(axis_vectors, axis=1, keepdims=True)
    if not (np.isfinite(lengths).all() and lengths.all()):
        raise ThinSliceError("The volume's header gives no usable voxel size. Convert it again from its source.")
    skew = np.abs((axis_vectors / lengths) @ (axis_vectors / lengths).T - np.eye(3)).max()
    if skew > _MAX_SKEW:
        raise ThinSliceError(
            f"The volume is sheared by {math.degrees(math.asin(min(skew, 1))):.1f} degrees, as by gantry tilt or an"
            " affine registration. Use the scan as it was before registration, or resample it onto square axes."
        )


_MAX_MAGNITUDE = 1e30
_MAX_HUGE_FRACTION = 0.01
_SAMPLED_PLANE_COUNT = 16
_MAX_MASK_VALUE_COUNT = 6
_MIN_BORDER_FRACTION = 0.4  # fraction of edges next to the background, in a mask or a map of separate regions
_MIN_FLAT_FRACTION = 0.27  # fraction of voxels that equal their neighbours, in any other label map
_MAX_GRADUAL_FRACTION = 0.6  # fraction of edges that step to the next value, in a coarsely quantized scan
_INTEGER_TOLERANCE = 0.05  # labels up to 6,500 that are scaled to 16 bits stay within it
_MIN_SCAN_VALUE_COUNT = 32
_MAX_NEIGHBOR_DIFFERENCE = 0.7  # in a scan, as a fraction of the difference between distant pixels


def replace_nonfinite(voxels: np.ndarray) -> tuple[np.ndarray, int]:
    """Return float32 voxels, each NaN or infinity replaced by the median of its in-plane neighbours, and the count.

    A few values beyond `_MAX_MAGNITUDE` count as infinite. More raise ThinSliceError: their sums would overflow.
    """
    with np.errstate(over="ignore"):
        clean = np.ascontiguousarray(voxels, np.float32)
    if voxels.dtype.kind != "f" or -_MAX_MAGNITUDE <= clean.min(initial=0) <= clean.max(initial=0) <= _MAX_MAGNITUDE:
        return clean, 0
    is_finite = np.abs(clean) <= _MAX_MAGNITUDE
    if np.mean(is_huge := np.isfinite(voxels) & ~is_finite) > _MAX_HUGE_FRACTION:
        raise ThinSliceError(
            f"The voxel values reach {np.abs(voxels[is_huge]).max():.3g}, and the limit is {_MAX_MAGNITUDE:g}."
            " Check the file's scale factor, or rescale the volume."
        )
    clean = np.where(is_finite, clean, np.float32(0))
    k, j, i = np.nonzero(~is_finite)
    padded = np.pad(clean, [(0, 0), (1, 1), (1, 1)], "reflect")
    neighbours = [padded[k, j + dj, i + di] for dj, di in ((0, 1), (2, 1), (1, 0), (1, 2))]
    clean[k, j, i] = np.median(neighbours, 0)
    return clean, len(k)


def round_to_integers(voxels: np.ndarray) -> np.ndarray | None:
    """Return `voxels` rounded, or None if they differ from integers by more than a rounded scale factor explains."""
    if voxels.dtype.kind != "f":
        return voxels
    rounded = np.rint(voxels)
    with np.errstate(invalid="ignore"):
        error = np.abs(voxels - rounded).max()
    return rounded if error <= _INTEGER_TOLERANCE * min(np.abs(rounded).max(), 1) else None


def is_label_map(voxels: np.ndarray) -> bool:
    """Return whether `voxels` are labels, by their edges: labels jump, while a scan has intermediate values."""
    nonconstant_indices = np.flatnonzero(voxels.max((1, 2)) > voxels.min((1, 2)))
    sample = voxels[nonconstant_indices[:: len(nonconstant_indices) // _SAMPLED_PLANE_COUNT + 1]]
    planes = round_to_integers(sample) if sample.size else None
    return planes is not None and _has_label_edges(planes) and not _is_replicated_scan(planes)


def _is_replicated_scan(planes: np.ndarray) -> bool:
    """Return whether `planes` are a scan that was enlarged by nearest neighbour, which is as flat as labels are."""
    for axis in (1, 2):
        differs = (np.diff(planes, axis=axis) != 0).any((0, 3 - axis))
        planes = planes.compress(np.r_[True, differs], axis)
    if len(np.unique(planes)) < _MIN_SCAN_VALUE_COUNT or _has_label_edges(planes):
        return False
    # Blocks with arbitrary labels differ as much from their neighbours as from distant blocks.
    values = planes.astype(np.float32)
    distant = np.roll(values, values.shape[2] // 3, 2)
    return bool(np.abs(np.diff(values, axis=2)).mean() < _MAX_NEIGHBOR_DIFFERENCE * np.abs(values - distant).mean())


def _has_label_edges(planes: np.ndarray) -> bool:
    center = planes[:, :-1, :-1]
    right = planes[:, :-1, 1:]
    below = planes[:, 1:, :-1]
    values, counts = np.unique(planes[:, ::2], return_counts=True)
    background = 0 if 0 in values else values[counts.argmax()]
    inside = center != background
    edges = center != right
    if not (inside.any() and edges.any()):
        return False
    if (
        len(values) <= _MAX_MASK_VALUE_COUNT
        and np.mean((~inside | (right == background))[edges]) > _MIN_BORDER_FRACTION
    ):
        return True
    contrast = np.abs(
        np.subtract(center, background, dtype=np.float32)
    )  # quantization also flattens a scan's background
    if contrast[inside & ~edges & (center == below)].sum() < _MIN_FLAT_FRACTION * contrast.sum():
        return False
    ranks = [np.searchsorted(values, side[edges]) for side in (center, right)]
    return len(values) <= _MAX_MASK_VALUE_COUNT or bool(
        np.mean(np.abs(ranks[0] - ranks[1]) == 1) < _MAX_GRADUAL_FRACTION
    )


def require_not_labels(voxels: np.ndarray) -> None:
    """Raise UnsupportedScanError if `voxels` look like a label map."""
    if is_label_map(voxels):
        raise UnsupportedScanError(
            "The volume is a label map or mask, and upsampling would invent labels between the true ones."
            " Upsample its scan, and give this volume as the labels.",
            hint=OptionHint("If it is a scan", "as_scan"),
        )
