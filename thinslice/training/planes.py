"""Training examples as the paper makes them: sagittal planes that are not blank, downsampled by bicubic resizing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.random import Generator

from ..models.recipe import NetworkConfig
from ..simulator.packing import PackedVolume
from ..simulator.sampling import PackedParameters, pack_parameters
from ..volumes.resampling import build_resize_matrix


@cache
def _build_downsampling_matrix(row_count: int, factor: int) -> np.ndarray:
    return build_resize_matrix(row_count * factor, row_count).astype(np.float32)


@dataclass(frozen=True)
class PlaneSampler:
    """Draws planes for a fixed-factor `network` from `volumes`, each with its probability."""

    volumes: Sequence[PackedVolume]
    probabilities: np.ndarray
    network: NetworkConfig

    def sample_batch(self, example_count: int, rng: Generator) -> PackedParameters:
        """Return low-resolution tiles and their ground truth, each as (example, 1, row, column)."""
        indices = rng.choice(len(self.volumes), example_count, p=self.probabilities).tolist()
        return pack_parameters([self._sample_pair(self.volumes[index], rng) for index in indices])

    def _sample_pair(self, volume: PackedVolume, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        """Superior is at row 0 and anterior at column 0, and the volume's peak is 1."""
        row_count, column_count = self.network.size
        plane = (volume.quantized_voxels[::-1, :, rng.choice(volume.sagittal_indices)] / np.float32(255)) ** 2
        shape = np.array([row_count * self.network.factor, column_count])
        padding = np.maximum(shape - plane.shape, 0)
        leading_padding = rng.integers(padding + 1)
        plane = np.pad(plane, np.stack([leading_padding, padding - leading_padding], 1))
        top, left = rng.integers(plane.shape - shape + 1)
        ground_truth = plane[top : top + shape[0], left : left + shape[1]]
        return (_build_downsampling_matrix(row_count, self.network.factor) @ ground_truth)[None], ground_truth[None]
