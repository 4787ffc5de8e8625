"""Compression of a learned method's undershoot."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scans import make_axial_volume

from thinslice import pipeline
from thinslice.methods.method import list_learned_methods
from thinslice.pipeline.clipping import compress_undershoot
from thinslice.settings import UpsampleOptions
from thinslice.volumes.intensity import IntensityNormalizer


@pytest.mark.parametrize("method", list_learned_methods())
def test_fluid_between_bright_slices_is_not_driven_to_zero(method):
    voxels = np.random.default_rng(0).normal(400, 5, (12, 32, 32)).astype(np.float32)
    voxels[5:7, 8:24, 8:24] = 15
    scan = make_axial_volume(np.pad(voxels, [(0, 0), (8, 8), (8, 8)]))
    assert pipeline.upsample_volume(scan, UpsampleOptions(method)).volume.voxels[:, 8:-8, 8:-8].min() > 0


@given(acquired=st.floats(1, 500), offset=st.integers(-1000, 1000), sign=st.sampled_from([-1, 1]))
def test_compression_is_monotonic_bounded_and_spares_tissue(acquired, offset, sign):
    heights = np.linspace(-100, 100, 41, dtype=np.float32).reshape(1, 1, -1)
    upsampled = offset + sign * heights
    voxels = np.full((2, 1, 41), offset + sign * acquired, np.float32)
    bounds = (offset, np.inf) if sign > 0 else (-np.inf, offset)
    compress_undershoot(upsampled, voxels, np.array([0.5]), bounds, IntensityNormalizer(offset, sign * 100))
    result = sign * (upsampled - offset)
    assert result.min() > 0
    assert (np.diff(result) >= 0).all()
    assert np.array_equal(result[heights >= 10], heights[heights >= 10])
