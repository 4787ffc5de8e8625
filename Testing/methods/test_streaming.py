"""Streaming inference, on a small separable generator with random weights."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from thinslice.methods import network
from thinslice.methods.inference import streaming, tiling
from thinslice.methods.method import MethodInput
from thinslice.models import devices
from thinslice.models.model_file import load_generator
from thinslice.models.network_interface import InputSpec
from thinslice.models.networks.export import export_network
from thinslice.models.networks.factory import build_network, load_network
from thinslice.models.networks.torch_runtime import create_torch_runtime
from thinslice.models.recipe import NetworkConfig
from thinslice.models.runtime import Device, Runtime
from thinslice.volumes.intensity import IntensityNormalizer
from thinslice.volumes.slice_model import SliceModel

INPUT_SPEC = InputSpec(8, 8, 8, (1, 1), (7, 8), states=(4,))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    torch.manual_seed(0)
    config = NetworkConfig(kind="separable", channels=8, blocks="y1x z1o x2y")
    generator = build_network(config)
    torch.nn.init.normal_(generator.head.weight, std=0.1)
    export_network(generator, config, {"description": ""}, path := tmp_path_factory.mktemp("model") / "m.thinslice")
    return load_generator(str(path))


def make_ellipsoids(shape, count, seed):
    generator = np.random.default_rng(seed)
    mask = np.zeros(shape, bool)
    for _ in range(count):
        centre, radii = generator.uniform(0, 1, 3) * shape, generator.uniform(0.1, 0.6, 3) * shape
        mask |= np.linalg.norm((np.moveaxis(np.indices(shape), 0, -1) - centre) / radii, axis=-1) < 1
    return mask


def upsample_voxels(model, runtime, voxels):
    positions = (np.arange(2 * len(voxels)) - 0.5) / 2
    normalizer = IntensityNormalizer.from_voxels(voxels)
    method_input = MethodInput(SliceModel(4, 4, "gaussian"), positions, (1, 1), normalizer=normalizer)
    return network.run_network(model, runtime, voxels, method_input).voxels


@settings(max_examples=60)
@given(st.tuples(st.integers(1, 200), st.integers(3, 90), st.integers(1, 40)), st.integers(0, 3), st.integers(1, 9))
def test_streams_predict_each_foreground_voxel_once_with_full_weight(shape, count, stream_count):
    foreground = make_ellipsoids(shape, count, sum(shape))
    total_weights = np.zeros(shape)
    for streams in streaming.plan_streams(foreground, INPUT_SPEC, stream_count):
        assert 1 <= len(streams) <= stream_count
        for stream in streams:
            for first, slices, pixels in stream.steps[stream.warm_up_count :]:
                weights = np.outer(slices.blend_weights, pixels.blend_weights)
                total_weights[first : first + INPUT_SPEC.planes, slices.output, pixels.output] += weights
    assert (total_weights[foreground] == 1).all()
    assert total_weights.max() <= 1


@settings(max_examples=8)
@given(st.integers(0, 1000), st.integers(2, 5))
def test_result_is_independent_of_stream_count(model, seed, stream_count):
    mask = make_ellipsoids((9, 150, 40), 3, seed)
    voxels = (mask * np.random.default_rng(seed).uniform(50, 150, mask.shape)).astype(np.float32)
    runtime = devices._create_cpu_runtime(model)
    serial, concurrent = (upsample_voxels(model, replace(runtime, stream_count=n), voxels) for n in (1, stream_count))
    assert np.array_equal(serial, concurrent)


def test_result_is_independent_of_tile_size_and_runtime(model, monkeypatch):
    mask = make_ellipsoids((30, 60, 90), 2, 1)
    voxels = (mask * np.random.default_rng(0).uniform(50, 150, mask.shape)).astype(np.float32)
    expected = upsample_voxels(model, create_torch_runtime(model, "cpu"), voxels)
    monkeypatch.setattr(tiling, "_MAX_TILE_SLICES", 9)
    monkeypatch.setattr(tiling, "_MAX_TILE_VOXELS", 1)
    assert np.allclose(upsample_voxels(model, devices._create_cpu_runtime(model), voxels), expected, atol=1e-2)


def test_streaming_equals_the_trained_function_on_a_scan_without_background(model):
    voxels = np.random.default_rng(0).uniform(50, 150, (6, 45, 20)).astype(np.float32)
    generator = load_network(model)
    neighbours = generator.neighbours

    @torch.no_grad()
    def run_block(planes, geometry):
        coefficients = generator.forward_block(torch.tensor(planes).transpose(1, 2), torch.tensor(geometry))
        return [coefficients.permute(0, 3, 1, 2, 4)[:, neighbours:-neighbours].numpy()]

    stateless_model = replace(model, card=replace(model.card, sizes=replace(model.card.sizes, states=())))
    expected = upsample_voxels(stateless_model, Runtime(run_block, Device()), voxels)
    assert np.allclose(upsample_voxels(model, devices._create_cpu_runtime(model), voxels), expected, atol=1e-2)
