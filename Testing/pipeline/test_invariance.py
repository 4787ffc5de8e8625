"""Invariance of the output to cropping, intensity scaling and interleave artifacts."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scans import make_axial_volume
from scipy import ndimage

from thinslice import pipeline
from thinslice.io.files import read_volume
from thinslice.methods.method import list_learned_methods
from thinslice.pipeline import interleave_estimation
from thinslice.settings import UpsampleOptions
from thinslice.volumes.intensity import IntensityNormalizer, estimate_foreground_scale
from thinslice.volumes.phantom import generate_head_phantom
from thinslice.volumes.simulation import simulate_thick_slices
from thinslice.volumes.slice_model import SliceModel

every_learned_method = pytest.mark.parametrize("method", list_learned_methods())


def upsample_voxels(voxels, method, spacing=(4, 1, 1)):
    return pipeline.upsample_volume(make_axial_volume(voxels, spacing), UpsampleOptions(method, factor=3)).volume.voxels


def compute_rms_difference(first, second):
    """Return the RMS difference in normalized intensity."""
    return np.sqrt(np.square(first - second).mean()) / estimate_foreground_scale(first)


@pytest.fixture(scope="module")
def head():
    return simulate_thick_slices(generate_head_phantom(1.5), SliceModel(4.5, 4.5)).voxels


@pytest.mark.parametrize("method", ["mlp-srgan", "mlp-srgan:best", "mlp-srgan:sharp"])
def test_output_is_invariant_to_cropping_background(thick_scan, method):
    padded = np.pad(thick_scan.voxels[:, :40, :32], [(0, 0), (20, 20), (20, 20)])
    assert (
        compute_rms_difference(upsample_voxels(padded, method)[:, 1:, 1:], upsample_voxels(padded[:, 1:, 1:], method))
        < 1e-3
    )


@every_learned_method
@settings(max_examples=4)
@given(scale=st.floats(0.01, 50), offset=st.floats(-1000, 1000))
def test_output_is_equivariant_to_intensity_scale_and_offset(thick_scan, method, scale, offset):
    voxels = thick_scan.voxels[:, :48, 16:]
    assert (
        compute_rms_difference(
            upsample_voxels(voxels, method), (upsample_voxels(voxels * scale + offset, method) - offset) / scale
        )
        < 2e-3
    )


@every_learned_method
def test_output_is_equivariant_to_z_scoring_inside_mask(thick_scan, method):
    mask = np.pad(np.ones((12, 50, 40), bool), [(0, 0), (11, 11), (12, 12)])
    mean = thick_scan.voxels[mask].mean()
    deviation = thick_scan.voxels[mask].std()
    expected, z_scored = (
        upsample_voxels(np.where(mask, v, 0), method)
        for v in (thick_scan.voxels, (thick_scan.voxels - mean) / deviation)
    )
    inside = np.s_[:, 18:-18, 18:-18]
    assert compute_rms_difference(expected[inside], z_scored[inside] * deviation + mean) < 0.02


def add_interleave_artifact(voxels, gain, shift):
    signs = np.resize([-1, 1], len(voxels))
    shifted = [
        ndimage.shift(plane, (sign * shift, 0)) * (1 + sign * gain) for sign, plane in zip(signs, voxels, strict=True)
    ]
    return np.float32(shifted)


@pytest.mark.parametrize(("gain", "shift"), [(0.03, 0), (0, 0.4), (-0.05, -0.3)])
def test_interleave_artifact_is_estimated_corrected_and_reported(head, gain, shift):
    voxels = add_interleave_artifact(head, gain, shift)
    artifact = interleave_estimation.estimate_interleave_artifact(
        voxels, (1.5, 1.5), IntensityNormalizer.from_voxels(voxels)
    )
    assert artifact.gains[1] == pytest.approx(gain, abs=0.004)
    assert artifact.translations_mm[1] == pytest.approx((1.5 * shift, 0), abs=0.08)
    result = pipeline.upsample_volume(
        make_axial_volume(voxels, (4.5, 1.5, 1.5)), UpsampleOptions("dictionary", factor=3)
    )
    assert any("Odd and even slices differed" in notice for notice in result.notices)
    assert compute_rms_difference(
        upsample_voxels(head, "dictionary", (4.5, 1.5, 1.5)), result.volume.voxels
    ) < 0.4 * compute_rms_difference(head, voxels)


def test_no_interleave_artifact_is_detected_in_clean_phantom(head):
    assert not interleave_estimation.estimate_interleave_artifact(
        head, (1.5, 1.5), IntensityNormalizer.from_voxels(head)
    )


@pytest.mark.parametrize("name", ["usc1_flair"])
def test_no_interleave_artifact_is_detected_in_clean_real_scan(real_data_directory, name):
    scan = simulate_thick_slices(read_volume(real_data_directory / "validation" / f"{name}.nii.gz"), SliceModel(5, 4))
    plan = pipeline.make_plan(scan, UpsampleOptions())
    voxels = np.float32(plan.orientation.to_canonical(scan.voxels))
    assert not interleave_estimation.estimate_interleave_artifact(
        voxels, plan.in_plane_spacing_mm, IntensityNormalizer.from_voxels(voxels)
    )
