"""Estimation and correction of two, three and four interleaved passes."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scans import make_axial_volume
from scipy import ndimage

from thinslice.pipeline.interleave_estimation import estimate_interleave_artifact
from thinslice.pipeline.preprocessing import preprocess_stack
from thinslice.volumes.intensity import IntensityNormalizer
from thinslice.volumes.orientation import Orientation
from thinslice.volumes.phantom import generate_head_phantom
from thinslice.volumes.simulation import simulate_thick_slices
from thinslice.volumes.slice_model import SliceModel
from thinslice.volumes.volume import VolumeMetadata


@pytest.fixture(scope="module")
def head():
    return simulate_thick_slices(generate_head_phantom(2), SliceModel(4, 4), noise=0.01).voxels


def add_pass_artifact(voxels, pass_count, moved_pass):
    """Return `voxels` with one pass 6% brighter than the others, and 1.5 mm from them."""
    deviations = (np.arange(len(voxels)) % pass_count == moved_pass) - 1 / pass_count
    return np.float32(
        [
            ndimage.shift(plane, (0, 0.75 * deviation), mode="nearest") * (1 + 0.06 * deviation)
            for plane, deviation in zip(voxels, deviations, strict=True)
        ]
    )


def preprocess_voxels(voxels, **metadata):
    scan = replace(make_axial_volume(voxels, (4, 2, 2)), header=VolumeMetadata(**metadata))
    return preprocess_stack(scan, Orientation.from_grid(scan.grid, 0), as_scan=False, correct_interleaving=True)


@pytest.mark.parametrize(("pass_count", "moved_pass"), [(2, 0), (3, 0), (3, 2), (4, 1), (4, 2)])
@pytest.mark.parametrize("has_times", [False, True])
def test_passes_are_counted_and_corrected(head, pass_count, moved_pass, has_times):
    voxels = add_pass_artifact(head, pass_count, moved_pass)
    stack = preprocess_voxels(voxels, pass_count=pass_count * has_times)
    artifact = stack.interleave_artifact
    assert artifact.pass_count == pass_count
    assert artifact.gain_range == pytest.approx(0.06, abs=0.012)
    assert artifact.translation_range_mm == pytest.approx(1.5, abs=0.25)
    assert ("Odd and even" if pass_count == 2 else f"{pass_count} passes") in artifact.describe()
    assert np.linalg.norm(stack.voxels - head) < 0.4 * np.linalg.norm(voxels - head)


def test_detected_gain_does_not_lower_the_minimum_shift():
    plane = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((48, 48)), 2)
    plane = 1 + 0.25 * plane / plane.std()
    signs = np.resize([-1, 1], 24)
    shifted = np.float32([ndimage.shift(plane, (0, 0.025 * sign), mode="nearest") for sign in signs])  # 0.05 mm
    normalizer = IntensityNormalizer(0, 1)
    assert not estimate_interleave_artifact(shifted, (2, 2), normalizer)
    artifact = estimate_interleave_artifact(shifted * np.float32(1 + 0.04 * signs)[:, None, None], (2, 2), normalizer)
    assert artifact.gain_range == pytest.approx(0.08, abs=0.002)
    assert not artifact.has_motion


def test_header_limits_the_passes_that_are_considered(head):
    voxels = add_pass_artifact(head, 3, 0)
    assert not preprocess_voxels(voxels, pass_count=2).interleave_artifact
    assert not preprocess_voxels(voxels, is_3d=True).interleave_artifact


def test_padding_keeps_its_value_when_passes_are_corrected(head):
    in_view = np.linalg.norm(np.moveaxis(np.indices(head.shape[1:]), 0, -1) / head.shape[1:] - 0.5, axis=-1) < 0.55
    stack = preprocess_voxels(np.where(in_view, add_pass_artifact(head, 3, 1), np.float32(-3024)))
    assert stack.interleave_artifact.pass_count == 3
    assert np.unique(stack.voxels[stack.voxels < -200]).tolist() == [-3024]


@given(seed=st.integers(0, 1000), count=st.integers(10, 12))
def test_clean_short_stack_of_texture_is_not_corrected(seed, count):
    texture = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal((count, 24, 24)), (0.8, 2, 2))
    voxels = np.float32(1 + 0.25 * texture / texture.std())
    assert not estimate_interleave_artifact(voxels, (2, 2), IntensityNormalizer(0, 1))


@settings(max_examples=40)
@given(first=st.integers(0, 24), count=st.integers(2, 30), pass_count=st.sampled_from([0, 2, 3, 4]))
def test_clean_stack_of_any_length_is_not_corrected(head, first, count, pass_count):
    voxels = head[first : first + count]
    assert not estimate_interleave_artifact(voxels, (2, 2), IntensityNormalizer.from_voxels(voxels), pass_count)
