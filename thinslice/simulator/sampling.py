"""Draws the parameters of each example. They are small, so worker processes draw them and the device renders them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from ..models.recipe import DataConfig
from .contrast import sample_contrast_table, sample_scalp_table
from .lesions import ATLAS_LESION_COUNTS
from .packing import VolumeSummary
from .protocols import SUBSLICE_COUNT, AcquisitionParameters, sample_acquisition, sample_spacing

NO_MASK, MASK_BEFORE_SCAN, MASK_AFTER_SCAN = range(3)


class AnatomyParameters[Array](NamedTuple):
    """Where one example lies in its source volume, and how it is augmented. In a batch, fields have an example axis."""

    volume_index: Array
    is_skull_stripped: Array
    centre: Array  # (3,) voxel coordinates
    axis_vectors_mm: Array  # (3, 3): the step along each of the block's axes
    warp_frequency: Array  # (3, 3), in radians per mm, of three plane waves
    warp_phase: Array  # (3,)
    warp_amplitude_mm: Array  # (3, 3)
    contrast_table: Array  # (256,)
    scalp_table: Array  # (256,)
    bias_field: Array  # (3,): the log gain at the end of each axis
    blur_sigma: Array  # (3,), in samples
    atlas_index: Array
    atlas_offset: Array  # (3,), in periods of the mirrored atlas
    has_lesions: Array
    homogeneity_power: Array  # how strongly lesions favour uniform tissue
    mask_mode: Array
    mask_margin_mm: Array


class PackedParameters(NamedTuple):
    """A batch's parameters as one array, since each array that leaves a worker costs a shared-memory handle."""

    values: np.ndarray
    shapes: list[tuple[int, ...]]


def pack_parameters(examples: Sequence[Sequence[np.ndarray]]) -> PackedParameters:
    """Stack each field over `examples`, and concatenate the fields in float32."""
    fields = [np.array(field, np.float32) for field in zip(*examples, strict=True)]
    return PackedParameters(np.concatenate([field.ravel() for field in fields]), [field.shape for field in fields])


@dataclass(frozen=True)
class ParameterSampler:
    """Draws examples of `shape` (slice, row, column) from `volumes`, each with its probability."""

    volumes: Sequence[VolumeSummary]
    probabilities: np.ndarray
    data: DataConfig
    shape: tuple[int, int, int]
    term_count: int

    def sample_batch(self, example_count: int, rng: Generator) -> PackedParameters:
        """Return the fields of AnatomyParameters, then those of AcquisitionParameters."""
        examples = (self._sample_example(rng) for _ in range(example_count))
        return pack_parameters([(*anatomy, *acquisition) for anatomy, acquisition in examples])

    def _sample_example(self, rng: Generator) -> tuple[AnatomyParameters, AcquisitionParameters]:
        spacing_mm = sample_spacing(self.data.ratios, rng)
        pixel_mm = rng.uniform(*self.data.pixel_mm) if rng.random() < self.data.resized else rng.uniform(0.93, 1.03)
        anatomy = self._sample_anatomy(np.array([spacing_mm / SUBSLICE_COUNT, pixel_mm, pixel_mm]), rng)
        return anatomy, sample_acquisition(spacing_mm, pixel_mm, self.shape, self.term_count, self.data.noise, rng)

    def _sample_anatomy(self, steps_mm: np.ndarray, rng: Generator) -> AnatomyParameters:
        volume_index = rng.choice(len(self.volumes), p=self.probabilities)
        volume = self.volumes[volume_index]
        # Shrinking the anatomy makes a 1 mm source as sharp as a finer acquisition.
        zoom = min(rng.uniform(0.9, 1.3) if rng.random() < 0.65 else 1, 1.15 * np.mean(volume.spacing) / steps_mm[1])
        axes = _sample_rotation(rng) @ (np.eye(3) + rng.normal(0, 0.04, (3, 3)))
        point = volume.foreground_points[rng.integers(len(volume.foreground_points))] + rng.uniform(-4, 4, 3)
        waves = rng.normal(size=(3, 3))
        waves *= 2 * math.pi / rng.uniform(35, 90, 3) / np.linalg.norm(waves, axis=0)
        mask_mode = rng.choice(3, p=[0.78, 0.11, 0.11] if volume.is_skull_stripped else [0.74, 0.16, 0.1])
        has_scalp = volume.is_skull_stripped and mask_mode != MASK_BEFORE_SCAN and rng.random() < 0.68
        blur_mm = rng.uniform(0.35, 0.7) * rng.uniform(0.85, 1.15, 3) * (rng.random() < 0.35)
        return AnatomyParameters(
            volume_index=volume_index,
            is_skull_stripped=volume.is_skull_stripped,
            centre=0.9 * point + 0.05 * np.array(volume.shape),
            axis_vectors_mm=steps_mm[:, None] * axes * zoom,
            warp_frequency=waves,
            warp_phase=rng.uniform(0, 2 * math.pi, 3),
            warp_amplitude_mm=rng.normal(0, 0.9, (3, 3)) * (rng.random() < 0.7),
            contrast_table=sample_contrast_table(volume, self.data.bright_fat, rng),
            scalp_table=sample_scalp_table(rng) if has_scalp else np.zeros(256),
            bias_field=rng.normal(0, 0.05, 3),
            blur_sigma=blur_mm / steps_mm,
            atlas_index=rng.integers(len(ATLAS_LESION_COUNTS)),
            atlas_offset=rng.uniform(-1, 1, 3),
            has_lesions=rng.random() < (0.3 if volume.is_flair else 0.5),  # a FLAIR often shows real ones
            homogeneity_power=rng.uniform(0, 1.5),
            mask_mode=mask_mode,
            mask_margin_mm=rng.uniform(-3.5, 1.5) if mask_mode == MASK_AFTER_SCAN else rng.uniform(-1.5, 0),
        )


def _sample_rotation(rng: Generator) -> np.ndarray:
    """Return the block's axes as rows. Most stacks are near an anatomical plane, and most of those are axial."""
    draw = rng.random()
    signs = rng.choice([-1, 1], (3, 1))
    if draw < 0.25:
        return Rotation.from_quat(rng.normal(size=4)).as_matrix() * signs
    slice_axis = rng.choice(3, p=[0.56, 0.22, 0.22])
    axes = np.eye(3)[[slice_axis, *rng.permutation([axis for axis in range(3) if axis != slice_axis])]]
    spin = rng.uniform(-math.pi, math.pi) if draw < 0.6 else rng.normal(0, 0.08)
    rotation = Rotation.from_rotvec([spin, 0, 0]) * Rotation.from_rotvec([0, *rng.normal(0, 0.22, 2)])
    return rotation.as_matrix() @ axes * signs
