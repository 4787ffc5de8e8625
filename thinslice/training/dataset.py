"""The batches of a run, in bounded memory. Each depends only on the seed, its step and its process."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch

import numpy as np
import torch
from torch import Tensor

from ..models.recipe import Recipe
from ..simulator.acquisition import unpack_parameters
from ..simulator.rendering import Simulator
from ..simulator.sampling import PackedParameters, ParameterSampler
from ..simulator.sources import BYTES_PER_VOXEL
from .planes import PlaneSampler
from .volume_cache import CorpusEntry

_MAX_SHARD_STEPS = 2000  # before the next shard is loaded


def compute_sampling_weight(name: str, weights: dict[str, float]) -> float:
    """Multiply the `weights` whose patterns match the volume's path `name`, or its file name."""
    spellings = name, name.rpartition("/")[2]
    return math.prod(weight for glob, weight in weights.items() if any(fnmatch(text, glob) for text in spellings))


def split_into_shards(corpus: Sequence[CorpusEntry], weights: dict[str, float], max_bytes: float) -> list[list[int]]:
    """Deal the indices of `corpus` into shards of a similar mix, each of at most `max_bytes` or of one volume."""
    sizes = np.array([BYTES_PER_VOXEL * entry.voxel_count for entry in corpus])
    order = np.lexsort([sizes, [compute_sampling_weight(entry.name, weights) for entry in corpus]])
    shard_count = min(math.ceil(sizes.sum() / max_bytes), len(corpus))
    while True:
        shards = [sorted(order[first::shard_count].tolist()) for first in range(shard_count)]
        if all(len(shard) == 1 or sizes[shard].sum() <= max_bytes for shard in shards):
            return shards
        shard_count += 1


@dataclass(frozen=True)
class _SeededBatches(torch.utils.data.Dataset[PackedParameters]):
    sampler: ParameterSampler | PlaneSampler
    example_count: int
    seed: tuple[int, ...]

    def __getitem__(self, step: int) -> PackedParameters:
        return self.sampler.sample_batch(self.example_count, np.random.default_rng([*self.seed, step]))


@dataclass(frozen=True)
class BatchLoader:
    """Makes the batches of `recipe` on `device`, holding one shard of `corpus` at a time."""

    corpus: Sequence[CorpusEntry]
    recipe: Recipe
    device: torch.device
    max_bytes: float
    worker_count: int = 0
    compiled: bool = False
    rank: int = 0

    def iterate_batches(self, first_step: int, step_count: int) -> Iterator[Sequence[Tensor]]:
        """Yield the batches from `first_step` on. The shards take turns, and a short run visits them all."""
        shards = split_into_shards(self.corpus, self.recipe.data.weights, self.max_bytes)
        round_count = math.ceil(step_count / len(shards) / _MAX_SHARD_STEPS) if len(shards) > 1 else 1
        turn_count = round_count * len(shards)
        bounds = [step_count * turn // turn_count for turn in range(turn_count + 1)]
        for shard, (start, stop) in zip(itertools.cycle(shards), itertools.pairwise(bounds)):
            if steps := range(max(start, first_step), stop):
                yield from self._iterate_shard([self.corpus[index] for index in shard], steps)

    def _iterate_shard(self, entries: list[CorpusEntry], steps: range) -> Iterator[Sequence[Tensor]]:
        recipe = self.recipe
        volumes = [entry.load_volume() for entry in entries]
        weights = np.array([compute_sampling_weight(entry.name, recipe.data.weights) for entry in entries], float)
        if recipe.network.any_ratio:
            summaries = [volume.summary for volume in volumes]
            probabilities = weights / weights.sum()
            sampler = ParameterSampler(summaries, probabilities, recipe.data, recipe.block_shape, recipe.network.terms)
            simulator = Simulator(volumes, recipe.data.lesion_contrast, self.device, self.compiled)
            for parameters in self._load_parameters(sampler, recipe.block_count, steps):
                yield simulator.simulate_batch(parameters)
        else:
            weights *= [entry.sagittal_plane_count for entry in entries]  # every plane is as likely as any other
            plane_sampler = PlaneSampler(volumes, weights / weights.sum(), recipe.network)
            for parameters in self._load_parameters(plane_sampler, recipe.training.batch_size, steps):
                yield unpack_parameters(parameters, self.device)

    def _load_parameters(
        self, sampler: ParameterSampler | PlaneSampler, example_count: int, steps: range
    ) -> torch.utils.data.DataLoader[PackedParameters]:
        dataset = _SeededBatches(sampler, example_count, (self.recipe.training.seed, self.rank))
        return torch.utils.data.DataLoader(
            dataset, None, sampler=steps, num_workers=self.worker_count, pin_memory=self.device.type == "cuda"
        )
