"""Padding for overlapping patches, and averaging them back into an image."""

from collections.abc import Sequence

import numpy as np


def compute_padding(size: int, patch_size: int, stride: int) -> tuple[int, int]:
    """Return the padding (before, after) of an axis of `size` with which patches cover its edges like its middle."""
    before = patch_size - stride
    return before, (size + before - 1) // stride * stride + patch_size - before - size


def average_overlapping_patches(patches: np.ndarray, strides: Sequence[int], shape: Sequence[int]) -> np.ndarray:
    """Average patches given as (row, column, ..., height, width) into (..., rows, columns), less the padding."""
    (rows, columns) = patches.shape[:2]
    (height, width) = patches.shape[-2:]
    extents = (rows - 1) * strides[0] + 1, (columns - 1) * strides[1] + 1
    total = np.zeros((extents[0] + height - 1, extents[1] + width - 1, *patches.shape[2:-2]), np.float32)
    count = np.zeros(total.shape[:2], np.float32)
    for y, x in np.ndindex(height, width):
        region = np.s_[y : y + extents[0] : strides[0], x : x + extents[1] : strides[1]]
        total[region] += patches[..., y, x]
        count[region] += 1
    top = height - strides[0]
    left = width - strides[1]
    return (np.moveaxis(total, (0, 1), (-2, -1)) / count)[..., top : top + shape[0], left : left + shape[1]]
