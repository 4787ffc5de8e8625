"""Random acquisition protocols, and the matrices and noise with which a block of anatomy is scanned under one."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from ..models.network_interface import build_residual_matrix, compute_geometry_features
from ..volumes.resampling import build_bicubic_matrix
from ..volumes.slice_model import SliceModel

SUBSLICE_COUNT = 8  # high-resolution samples per slice spacing
MARGIN_SLICES = 2  # simulated beyond each end of the stack, for the tails of the slice profile
PHASE_COUNT = 32  # offsets of the high-resolution samples against the slices
SCORED_SAMPLES = slice(MARGIN_SLICES * SUBSLICE_COUNT, -MARGIN_SLICES * SUBSLICE_COUNT)
_PROFILE_PROBABILITIES = {"auto": 0.64, "bicubic": 0.14, "gaussian": 0.08, "flat-top": 0.08, "fourier": 0.06}
_THICKNESS_RATIO_RANGE = (0.45, 1.25)


class AcquisitionParameters[Array](NamedTuple):
    """How one example is scanned. In a batch, each field has a leading example axis."""

    geometry: Array  # the stated protocol, as the network's conditioning features
    forward_matrix: Array  # (slice, sample), of the true protocol
    interpolation_matrix: Array  # (scored sample, slice)
    basis: Array  # (scored sample, slice * term)
    slice_gain: Array  # (slice,)
    slice_shift: Array  # (2, slice), in pixels along rows and columns
    noise: Array  # (slice, row, column)
    is_magnitude: Array


def compute_sample_positions(slice_count: int, phase: int) -> np.ndarray:
    """Return the positions of the high-resolution samples, where slice i lies at i."""
    sample_count = (slice_count + 2 * MARGIN_SLICES) * SUBSLICE_COUNT
    return (np.arange(sample_count) + (phase + 0.5) / PHASE_COUNT) / SUBSLICE_COUNT - 0.5 - MARGIN_SLICES


@lru_cache(maxsize=2 * PHASE_COUNT)
def _build_upsampling_matrices(slice_count: int, phase: int, term_count: int) -> tuple[np.ndarray, np.ndarray]:
    scored_positions = compute_sample_positions(slice_count, phase)[SCORED_SAMPLES]
    return build_bicubic_matrix(slice_count, scored_positions), build_residual_matrix(
        slice_count, scored_positions, term_count
    )


def build_ideal_acquisition(
    protocol: SliceModel, pixel_mm: float, shape: tuple[int, int, int], term_count: int, phase: int
) -> AcquisitionParameters[np.ndarray]:
    """Return a scan of `shape` (slice, row, column) exactly under `protocol`, without noise or motion."""
    slice_count = shape[0]
    interpolation_matrix, basis = _build_upsampling_matrices(slice_count, phase, term_count)
    return AcquisitionParameters(
        geometry=compute_geometry_features(protocol, pixel_mm),
        forward_matrix=protocol.build_forward_matrix(slice_count, compute_sample_positions(slice_count, phase)),
        interpolation_matrix=interpolation_matrix,
        basis=basis,
        slice_gain=np.ones(slice_count),
        slice_shift=np.zeros((2, slice_count)),
        noise=np.zeros(shape, np.float32),
        is_magnitude=np.array(False),
    )


def sample_acquisition(
    spacing_mm: float, pixel_mm: float, shape: tuple[int, int, int], term_count: int, max_noise: float, rng: Generator
) -> AcquisitionParameters[np.ndarray]:
    """Draw a protocol, and the deviations from it that real scans have."""
    slice_count = shape[0]
    protocol = sample_protocol(spacing_mm, rng)
    phase = int(rng.integers(PHASE_COUNT))
    return build_ideal_acquisition(protocol, pixel_mm, shape, term_count, phase)._replace(
        forward_matrix=sample_forward_matrix(protocol, slice_count, compute_sample_positions(slice_count, phase), rng),
        slice_gain=1 + rng.normal(0, 0.012, slice_count) * (rng.random() < 0.1),
        slice_shift=rng.normal(0, rng.uniform(0.05, 0.3) / pixel_mm, (2, slice_count)) * (rng.random() < 0.12),
        noise=sample_noise(shape, max_noise, rng),
        is_magnitude=np.array(rng.random() < 0.5),
    )


def sample_spacing(range_mm: tuple[float, float], rng: Generator) -> float:
    """Draw a slice spacing, most often from the middle of `range_mm`."""
    low, high = range_mm
    if rng.random() < 0.25:  # the ends of the range would otherwise hardly occur
        return math.exp(rng.uniform(math.log(low), math.log(high)))
    return rng.triangular(low, low + 0.47 * (high - low), high)


def sample_protocol(spacing_mm: float, rng: Generator) -> SliceModel:
    """Draw the slice thickness and profile that a scan's header states."""
    profile = str(rng.choice(list(_PROFILE_PROBABILITIES), p=list(_PROFILE_PROBABILITIES.values())))
    if rng.random() < (0.75 if profile in ("bicubic", "fourier") else 0.35):
        return SliceModel(spacing_mm, spacing_mm, profile)
    low, high = _THICKNESS_RATIO_RANGE
    ratio = rng.uniform(low, 1) if rng.random() < 0.3 else rng.triangular(low, 0.8, high)
    return SliceModel(spacing_mm, spacing_mm * ratio, profile)


def sample_forward_matrix(stated: SliceModel, slice_count: int, positions: np.ndarray, rng: Generator) -> np.ndarray:
    """Draw the true forward model. An unknown profile blends the scanner shapes, and its thickness may be misstated."""
    if stated.profile != "auto":
        return stated.build_forward_matrix(slice_count, positions)
    thickness_factor = rng.lognormal(0, 0.1) if rng.random() < 0.4 else 1
    if stated.thickness == stated.spacing and rng.random() < 0.2:
        thickness_factor = rng.uniform(0.75, 1)  # a gap that the file does not record
    actual = replace(stated, thickness=stated.thickness * thickness_factor)
    gaussian = replace(actual, profile="gaussian").build_forward_matrix(slice_count, positions)
    flat_top = replace(actual, profile="flat-top").build_forward_matrix(slice_count, positions)
    return flat_top + np.clip(rng.uniform(-0.3, 1.4), 0, 1) * (gaussian - flat_top)


def sample_noise(shape: tuple[int, ...], max_noise: float, rng: Generator) -> np.ndarray:
    """Draw zeros, or Gaussian noise of a deviation up to `max_noise` that may be correlated within each slice."""
    if rng.random() >= 0.4:
        return np.zeros(shape, np.float32)
    noise = rng.standard_normal(shape, np.float32)
    if rng.random() < 0.4:
        noise = ndimage.gaussian_filter(noise, rng.uniform(0.4, 0.8), radius=2, axes=(1, 2))
    return noise * np.float32(max_noise * rng.random() ** 1.5 / noise.std())
