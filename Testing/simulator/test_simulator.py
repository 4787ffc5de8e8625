"""The simulator's examples, and the batches that a run draws from it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from thinslice.models.recipe import DataConfig, Recipe
from thinslice.models.recipe_file import load_recipe
from thinslice.simulator.packing import pack_volume
from thinslice.simulator.protocols import MARGIN_SLICES, SUBSLICE_COUNT
from thinslice.simulator.rendering import Simulator
from thinslice.simulator.sampling import ParameterSampler
from thinslice.simulator.sources import BYTES_PER_VOXEL, VolumeStore
from thinslice.training import volume_cache
from thinslice.training.dataset import BatchLoader, split_into_shards
from thinslice.training.volume_cache import CorpusEntry, load_corpus
from thinslice.volumes.volume import Volume

CPU = torch.device("cpu")
SHAPE = (8, 12, 12)


@pytest.fixture(scope="module")
def corpus(high_resolution_directory):
    return load_corpus(high_resolution_directory)


@pytest.fixture(scope="module")
def simulator(corpus):
    return Simulator([entry.load_volume() for entry in corpus], DataConfig().lesion_contrast, CPU)


@pytest.fixture(scope="module")
def sampler(corpus):
    return ParameterSampler(
        [entry.load_volume().summary for entry in corpus], np.full(3, 1 / 3), DataConfig(), SHAPE, 8
    )


@settings(max_examples=15)
@given(seed=st.integers(0, 2**32))
def test_examples_are_finite_and_depend_only_on_their_seed(simulator, sampler, seed):
    first, second = (simulator.simulate_batch(sampler.sample_batch(2, np.random.default_rng(seed))) for _ in range(2))
    assert all(map(torch.equal, first, second))
    assert all(tensor.isfinite().all() for tensor in first)
    assert first.low_resolution.shape == (2, *SHAPE)
    assert first.ground_truth.shape == first.lesion_weights.shape == (2, SHAPE[0] * SUBSLICE_COUNT, *SHAPE[1:])


def test_slices_are_registered_with_their_ground_truth(simulator, sampler):
    parameters = sampler.sample_batch(48, np.random.default_rng(0))
    batch = simulator.simulate_batch(parameters)
    inner = slice(MARGIN_SLICES * SUBSLICE_COUNT, -MARGIN_SLICES * SUBSLICE_COUNT)

    def compute_error(shift, axis):
        return (batch.ground_truth.roll(shift, axis) - batch.interpolated)[:, inner, 1:-1, 1:-1].square().mean()

    assert all(compute_error(0, axis) < compute_error(shift, axis) for axis in (1, 2, 3) for shift in (-1, 1))
    assert batch.lesion_weights.any()


@given(seed=st.integers(0, 2**32))
def test_trilinear_sampling_matches_scipy(seed):
    rng = np.random.default_rng(seed)
    volumes = [rng.random(tuple(rng.integers(2, 7, 3)), np.float32) for _ in range(2)]
    store = VolumeStore([volume.shape for volume in volumes], torch.float32, CPU)
    for view, volume in zip(store.volumes, volumes, strict=True):
        view.copy_(torch.from_numpy(volume))
    coordinates = rng.uniform(-2, 8, (3, 2, 2, 2, 2)).astype(np.float32)
    sampled = store.sample_trilinear(torch.tensor([1, 0]), list(torch.from_numpy(coordinates)))
    for example, volume in enumerate(volumes[::-1]):
        expected = ndimage.map_coordinates(volume, coordinates[:, example], order=1, mode="nearest")
        assert sampled[example].numpy() == pytest.approx(expected, abs=4e-3)


def test_skull_stripping_is_detected_from_voxels_and_not_from_the_name():
    radius = np.linalg.norm(np.mgrid[-30:30, -30:30, -30:30], axis=0)
    noise = np.random.default_rng(0).uniform(1, 5, radius.shape)
    brain = (radius < 22) * (100 + noise)
    cases = {"head": (brain, True), "isles_stripped": (brain + noise, False), "slab": (brain[25:35], False)}
    for name, (voxels, expected) in cases.items():
        volume = Volume(voxels.astype(np.float32), np.zeros(3), np.eye(3)[::-1])
        assert pack_volume(name, volume).summary.is_skull_stripped == expected


@given(voxel_counts=st.lists(st.integers(1, 100), min_size=1, max_size=40), max_voxel_count=st.integers(1, 500))
def test_shards_cover_the_corpus_once_within_the_memory_limit(voxel_counts, max_voxel_count):
    entries = [CorpusEntry(str(index), count, 1, 0, None) for index, count in enumerate(voxel_counts)]
    shards = split_into_shards(entries, {"1*": 3}, BYTES_PER_VOXEL * max_voxel_count)
    assert sorted(index for shard in shards for index in shard) == list(range(len(entries)))
    assert all(len(shard) == 1 or sum(voxel_counts[index] for index in shard) <= max_voxel_count for shard in shards)


def test_corpus_beyond_the_memory_limit_is_read_on_demand_and_resumes_at_any_step(
    high_resolution_directory, corpus, monkeypatch
):
    monkeypatch.setattr(volume_cache, "_MAX_RESIDENT_BYTES", 0)
    lazy_corpus = load_corpus(high_resolution_directory)
    assert all(callable(entry.source) for entry in lazy_corpus)
    recipe = load_recipe("cpu", Recipe, "networks")
    recipe = replace(recipe, training=replace(recipe.training, batch_size=1, patch_size=SHAPE[:2]))
    expected = list(BatchLoader(corpus, recipe, CPU, max_bytes=1).iterate_batches(0, 7))
    resumed = list(BatchLoader(lazy_corpus, recipe, CPU, max_bytes=1).iterate_batches(3, 7))
    assert len(expected) == 7
    for batch, expected_batch in zip(resumed, expected[3:], strict=True):
        assert all(map(torch.equal, batch, expected_batch))
