"""The checks and the shape handling of accelerators, on test doubles with a simulated clock."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from thinslice.models import accelerator_checks, devices
from thinslice.models.model_file import load_generator
from thinslice.models.network_interface import GEOMETRY_FEATURE_COUNT, InputSpec
from thinslice.models.runtime import Device, InferenceError, Runtime
from thinslice.models.static_shapes import cache_sessions_by_shape, limit_folded_length


@pytest.fixture
def make_accelerator(monkeypatch):
    """Return a factory of checked accelerators beside a CPU that takes 1 ms for each element."""
    clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(accelerator_checks, "perf_counter", lambda: clock.seconds)

    def make_runtime(compute_seconds):
        def run_tile(tile):
            clock.seconds += compute_seconds(tile)
            return [tile]

        return Runtime(run_tile, Device())

    return lambda compute_seconds: accelerator_checks.CheckedAccelerator(
        make_runtime(compute_seconds), lambda: make_runtime(lambda tile: tile.size / 1000), check_speed=True
    )


def test_launch_overhead_on_warm_up_tile_does_not_drop_gpu(make_accelerator):
    accelerator = make_accelerator(lambda tile: 0.01 + tile.size / 1e5)
    assert [accelerator.run_tile(np.ones(size))[0].size for size in (1, 1000)] == [1, 1000]


def test_compilation_and_one_stall_do_not_drop_gpu(make_accelerator):
    durations = iter([30, 5, 0.1])
    assert make_accelerator(lambda tile: next(durations)).run_tile(np.ones(1000))[0].size == 1000


def test_slow_gpu_is_detected_after_warm_up_tile_and_stays_dropped(make_accelerator):
    accelerator = make_accelerator(lambda tile: tile.size / 500)
    accelerator.run_tile(np.ones(1))
    for size in (1000, 1):
        with pytest.raises(InferenceError, match=r"2\.00 s a tile against 1\.00 s"):
            accelerator.run_tile(np.ones(size))


def test_gpu_that_loses_its_lead_to_compilation_is_dropped(make_accelerator):
    compiled_sizes = set()

    def compute_seconds(tile):
        seconds = 0.001 if tile.size in compiled_sizes else 1.3
        compiled_sizes.add(tile.size)
        return seconds

    accelerator = make_accelerator(compute_seconds)
    for size in (100, 100, 101, 101):
        accelerator.run_tile(np.ones(size))
    with pytest.raises(InferenceError, match=r"slower than the CPU, by 2\.2 s"):
        accelerator.run_tile(np.ones(102))


def test_alternating_shapes_reuse_their_sessions():
    created_sizes = []
    run_tile = cache_sessions_by_shape([[2, "width"]], lambda sizes: created_sizes.append(sizes) or np.negative)
    assert [run_tile(np.ones((2, width))).sum() for width in (3, 4, 3, 4)] == [-6, -8, -6, -8]
    assert created_sizes == [{"width": 3}, {"width": 4}]


def test_sessions_are_released_when_gpu_memory_runs_out():
    class Session:
        live_count = 0

        def __init__(self, sizes):
            Session.live_count += 1

        def __del__(self):
            Session.live_count -= 1

        def __call__(self, tile):
            if Session.live_count > 2:
                raise RuntimeError("out of memory")
            return tile

    run_tile = cache_sessions_by_shape([["width"]], Session)
    assert [run_tile(np.ones(width)).size for width in range(1, 6)] == [1, 2, 3, 4, 5]


@given(width=st.integers(1, 200), halo=st.integers(0, 9), extra_width=st.integers(1, 40))
def test_split_tile_equals_whole_tile(width, halo, extra_width):
    max_length = 4 * (2 * halo + extra_width)
    planes = np.random.default_rng(0).normal(size=(1, 4, 2, width))
    shapes = set()

    def filter_planes(window):
        shapes.add(window.shape)
        return [ndimage.correlate1d(window, np.arange(1.0, 2 * halo + 2), mode="nearest")]

    result = limit_folded_length(filter_planes, InputSpec(4, 0, 1, (1, 1), (0, halo)), max_length)(planes)
    (shape,) = shapes
    assert shape[1] * shape[3] <= max_length
    assert np.array_equal(result, filter_planes(planes))


def test_session_with_fixed_dimensions_matches_free_session():
    model = load_generator("default")
    input_spec = model.card.sizes
    planes = np.random.default_rng(0).random((1, input_spec.planes + 2 * input_spec.neighbours, 5, 9), np.float32)
    inputs = [planes, np.zeros((1, GEOMETRY_FEATURE_COUNT), np.float32)]
    inputs += [np.zeros((1, channel_count, 5, 9), np.float32) for channel_count in input_spec.states]
    sessions = [devices._create_session(model, "CPUExecutionProvider", {})]

    def create_run_function(sizes):
        sessions.append(devices._create_session(model, "CPUExecutionProvider", {}, sizes))
        return devices._make_run_function(sessions[-1])

    run_tile = cache_sessions_by_shape([argument.shape for argument in sessions[0].get_inputs()], create_run_function)
    assert np.allclose(run_tile(*inputs)[0], devices._make_run_function(sessions[0])(*inputs)[0], atol=1e-5)
    assert [tuple(argument.shape) for argument in sessions[1].get_inputs()] == [array.shape for array in inputs]
