"""Resampling onto an oblique grid in three passes, and restoring the stored layout in place."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from thinslice.volumes.orientation import Orientation
from thinslice.volumes.separable_resampling import resample_separably
from thinslice.volumes.volume import Grid, Volume


def create_centered_grid(shape, axis_vectors):
    return Grid(shape, -(np.array(shape) - 1) / 2 @ axis_vectors, axis_vectors)


def sample_wave(grid):
    points = np.moveaxis(np.indices(grid.shape), 0, -1) @ grid.axis_vectors + grid.origin
    return np.float32(np.cos(points @ [0.5, -0.7, 0.6] + 1))


@settings(max_examples=25)
@given(
    st.tuples(*[st.floats(-0.35, 0.35)] * 3), st.permutations(range(3)), st.tuples(*[st.sampled_from([-1.2, 0.9])] * 3)
)
def test_wave_is_reproduced_at_any_angle_and_axis_order(rotation_vector, order, steps_mm):
    source = create_centered_grid((30, 28, 32), np.eye(3)[list(order)] * np.array(steps_mm)[:, None])
    target = create_centered_grid((7, 8, 9), Rotation.from_rotvec(rotation_vector).as_matrix())
    resampled = resample_separably(Volume(sample_wave(source), source.origin, source.axis_vectors), target)
    assert resampled.dtype == np.float32
    assert np.allclose(resampled, sample_wave(target), atol=0.01)


def test_constant_volume_is_constant_up_to_its_faces():
    source = create_centered_grid((1, 2, 5), np.eye(3))
    target = create_centered_grid((4, 9, 12), Rotation.from_rotvec([0.1, 0.1, 0]).as_matrix())
    volume = Volume(np.full(source.shape, 7, np.float32), source.origin, source.axis_vectors)
    assert np.allclose(resample_separably(volume, target), 7)


@given(st.permutations(range(3)), st.sets(st.integers(0, 2)), st.tuples(*[st.integers(1, 5)] * 3))
def test_restore_layout_inverts_to_canonical(order, flipped_axes, shape):
    orientation = Orientation(tuple(order), tuple(flipped_axes))
    stored = np.arange(np.prod(shape)).reshape(shape)
    canonical = orientation.to_canonical(stored).copy()
    restored = orientation.restore_layout(canonical)
    assert np.array_equal(restored, stored)
    assert np.shares_memory(restored, canonical)
    assert restored.flags.c_contiguous or order[0] != 0
