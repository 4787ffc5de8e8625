"""Axis-aligned blocks of anatomy, scanned with the simulator's contrasts, lesions and protocols, without torch."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from ...models.network_interface import compute_geometry_features
from ...models.recipe import DataConfig
from ...simulator.contrast import sample_contrast_table
from ...simulator.lesions import ATLAS_VOXELS_PER_MM, build_lesion_atlases, compute_lesion_gate
from ...simulator.packing import PackedVolume
from ...simulator.protocols import sample_forward_matrix, sample_noise, sample_protocol, sample_spacing
from ...volumes.resampling import build_bicubic_matrix, resize_planes

_DATA = DataConfig()


class SimulatedBlock(NamedTuple):
    """Thick slices, and what bicubic interpolation of them lacks."""

    low_resolution: np.ndarray  # (slice, row, column)
    geometry: np.ndarray
    residual: np.ndarray  # (sample, row, column)
    positions: np.ndarray  # of the samples, where slice i lies at i


def simulate_block(
    volume: PackedVolume, axes: np.ndarray, shape: tuple[int, int, int], max_noise: float, rng: Generator
) -> SimulatedBlock:
    """Scan a random block of `shape` (slice, row, column), whose axes are the `axes` of `volume`."""
    slice_count = shape[0]
    sample_mm, row_mm, column_mm = (volume.spacing[axis] for axis in axes)
    native_pixel_mm = (row_mm + column_mm) / 2 if row_mm < 2 * column_mm else column_mm
    zoom = rng.uniform(*_DATA.pixel_mm) / native_pixel_mm if rng.random() < _DATA.resized else 1
    ratio = sample_spacing(_DATA.ratios, rng)
    protocol = sample_protocol(ratio * sample_mm, rng)
    positions = np.arange(-1.1 + rng.random() / ratio, slice_count + 0.1, 1 / ratio)
    block_shape = np.array([len(positions), round(shape[1] * zoom), round(shape[2] * zoom)])
    anatomy = _sample_anatomy(volume, axes, block_shape, rng)
    slices = np.tensordot(sample_forward_matrix(protocol, slice_count, positions, rng).astype(np.float32), anatomy, 1)
    slices += sample_noise(slices.shape, max_noise, rng)
    slices = resize_planes(np.abs(slices) if rng.random() < 0.5 else slices, shape[1:])
    interpolated = np.tensordot(build_bicubic_matrix(slice_count, positions).astype(np.float32), slices, 1)
    residual = resize_planes(anatomy, shape[1:]) - interpolated
    return SimulatedBlock(slices, compute_geometry_features(protocol, native_pixel_mm * zoom), residual, positions)


def _sample_anatomy(volume: PackedVolume, axes: np.ndarray, shape: np.ndarray, rng: Generator) -> np.ndarray:
    points = volume.summary.foreground_points
    centre = points[rng.integers(len(points))][axes] + rng.integers(-4, 5, 3)
    values = _crop_block(volume.quantized_voxels.transpose(axes), centre, shape)
    anatomy = sample_contrast_table(volume.summary, _DATA.bright_fat, rng).take(values)
    if rng.random() < 0.5:
        atlases = build_lesion_atlases(_DATA.lesion_contrast).contrast
        atlas = atlases[rng.integers(len(atlases))][(slice(None, None, ATLAS_VOXELS_PER_MM),) * 3]
        anatomy *= 1 + compute_lesion_gate(anatomy) * _crop_block(atlas, rng.integers(atlas.shape), shape)
    if rng.random() < 0.4:  # denoised and resampled scans are softer than raw ones
        anatomy = ndimage.gaussian_filter(anatomy, rng.uniform(0.35, 0.7), radius=1)
    if rng.random() < 0.4:
        anatomy *= _crop_block(volume.outline_mask.transpose(axes), centre, shape)
    return np.flip(anatomy, tuple(np.flatnonzero(rng.random(3) < 0.5).tolist()))


def _crop_block(voxels: np.ndarray, centre: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Crop around `centre`, shifted to stay inside `voxels`. An axis that is too short is mirrored."""
    start = np.clip(centre - shape // 2, 0, np.maximum(voxels.shape - shape, 0))
    block = voxels[tuple(slice(first, first + size) for first, size in zip(start, shape, strict=True))]
    padding = shape - block.shape
    return np.pad(block, np.stack([padding // 2, padding - padding // 2], 1), "reflect") if padding.any() else block
