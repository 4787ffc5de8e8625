"""Detection, filling and restoring of masks and padding."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scans import make_axial_volume, reorder_axes

import thinslice
from thinslice import pipeline
from thinslice.io.files import read_volume, write_volume
from thinslice.methods.method import list_learned_methods
from thinslice.pipeline.masking import ScanMask, detect_mask
from thinslice.settings import UpsampleOptions
from thinslice.volumes.intensity import IntensityNormalizer, estimate_foreground_scale
from thinslice.volumes.resampling import compute_centered_positions
from thinslice.volumes.simulation import simulate_thick_slices
from thinslice.volumes.slice_model import SliceModel

every_learned_method = pytest.mark.parametrize("method", list_learned_methods())


def make_ball(shape, slice_spacing_mm, center_mm=(0, 0, 0), radius_mm=19):
    """Return a ball at `center_mm` from the center of a grid with pixels of 1 mm."""
    offsets = (np.moveaxis(np.indices(shape), 0, -1) - (np.array(shape) - 1) / 2) * [slice_spacing_mm, 1, 1]
    return np.linalg.norm(offsets - center_mm, axis=-1) < radius_mm


def upsample_voxels(voxels, method):
    return pipeline.upsample_volume(make_axial_volume(voxels), UpsampleOptions(method)).volume.voxels


@pytest.fixture(scope="module")
def ball(thick_scan):
    return make_ball(thick_scan.voxels.shape, 4, (0, 14, -10))


@pytest.fixture(scope="module")
def noisy_voxels(thick_scan):
    """Integer voxels with a margin of noisy background, and corners outside the returned circular field of view."""
    voxels = np.pad(thick_scan.voxels[:8, 30:62, 8:40], [(0, 0), (12, 12), (12, 12)])
    voxels = np.abs(voxels + np.random.default_rng(0).normal(0, 4, voxels.shape)).round().astype(np.float32)
    return voxels, np.hypot(*(np.indices((56, 56)) - 27.5)) < 27


@every_learned_method
def test_stripping_draws_no_bright_rim(thick_scan, ball, method):
    threshold = 0.15 * estimate_foreground_scale(thick_scan.voxels)
    rim_counts = {
        name: np.count_nonzero(
            (upsample_voxels(thick_scan.voxels * ball, name) - upsample_voxels(thick_scan.voxels, name) > threshold)
            & ball.repeat(4, 0)
        )
        for name in (method, "bspline")
    }
    assert rim_counts[method] <= max(rim_counts["bspline"], 0.02 * 4 * ball.sum())


@every_learned_method
def test_padding_value_and_polarity_do_not_change_the_result(noisy_voxels, method):
    voxels, in_view = noisy_voxels
    expected = upsample_voxels(voxels, method)
    inverted = 4095 - upsample_voxels(np.where(in_view, 4095 - voxels, 0), method)
    offset = upsample_voxels(np.where(in_view, voxels - 1000, -3024), method) + 1000
    for result in (inverted, offset):
        assert np.abs(result - expected)[:, 14:-14, 14:-14].max() < 0.01 * estimate_foreground_scale(voxels)
    assert (offset[:, ~in_view] == -2024).all()
    assert offset[:, in_view].min() >= 0


@given(value=st.sampled_from([-3024, -300, 2000, 30000]) | st.integers(-9000, -200), sign=st.sampled_from([-1, 1]))
def test_padding_does_not_change_the_normalizer(noisy_voxels, value, sign):
    voxels, in_view = noisy_voxels
    expected = IntensityNormalizer.from_voxels(sign * voxels)
    padded = IntensityNormalizer.from_voxels(sign * np.where(in_view, voxels, value))
    assert padded.scale == pytest.approx(expected.scale, rel=0.01)
    assert padded.background == pytest.approx(expected.background, abs=0.01 * abs(expected.scale))


@given(value=st.sampled_from([0, -1024, 4095]) | st.integers(-5000, 5000))
def test_mask_is_detected_at_any_value(thick_scan, ball, value):
    mask = detect_mask(np.where(ball, thick_scan.voxels, np.float32(value)))
    if mask is None:  # the outline has no contrast to this value
        assert np.median(np.abs(thick_scan.voxels[ball] - value)) < 0.25 * estimate_foreground_scale(thick_scan.voxels)
    else:
        assert mask.value == value
        assert np.array_equal(mask.excluded, ~ball)


def test_isolated_zeros_inside_the_tissue_are_not_masked(thick_scan, ball):
    voxels = thick_scan.voxels * ball
    voxels[6, 50, 22] = 0
    assert np.array_equal(detect_mask(voxels).excluded, ~ball)


def test_constant_end_slices_are_padding(ground_truth):
    head = ground_truth.with_voxels(ground_truth.voxels * make_ball(ground_truth.voxels.shape, 1, (-20, 6, -2), 28))
    voxels = np.pad(simulate_thick_slices(head, SliceModel(4, 4)).voxels.round(), [(2, 2), (0, 0), (0, 0)])
    assert np.flatnonzero(detect_mask(voxels).excluded.any((1, 2))).tolist() == [0, 1]


@pytest.mark.parametrize("profile", ["gaussian", "flat-top", "bicubic"])
def test_mask_applied_before_simulation_is_a_measurement(ground_truth, profile):
    stripped = ground_truth.with_voxels(ground_truth.voxels * make_ball(ground_truth.voxels.shape, 1, (0, 14, -10)))
    assert detect_mask(simulate_thick_slices(stripped, SliceModel(4, 4, profile)).voxels.round()) is None


def test_mask_applied_before_a_fourier_simulation_keeps_the_accuracy(ground_truth):
    expected = ground_truth.voxels * make_ball(ground_truth.voxels.shape, 1, (0, 14, -10))
    scan = simulate_thick_slices(ground_truth.with_voxels(expected), SliceModel(4, 4, "fourier"))
    error, unmasked_error = (
        np.linalg.norm(
            pipeline.upsample_volume(scan, UpsampleOptions("dictionary"), mask=mask).volume.voxels - expected
        )
        for mask in (None, scan.with_voxels(np.ones(scan.voxels.shape, np.uint8)))
    )
    assert error < 1.01 * unmasked_error


def test_noisy_and_zeroed_backgrounds_are_no_mask(noisy_voxels):
    voxels, in_view = noisy_voxels
    assert detect_mask(voxels) is None
    assert detect_mask(voxels * in_view) is None


@settings(max_examples=10)
@given(offset_mm=st.floats(-2, 2), radius_mm=st.floats(14, 20))
def test_upsampled_outline_is_smoother_than_repeated_slices(offset_mm, radius_mm):
    thick, expected = (make_ball((48 // step, 48, 48), step, (offset_mm, 0, 0), radius_mm) for step in (4, 1))
    mask = ScanMask(~thick, 0)
    included = ~mask.upsample_region(compute_centered_positions(12, 48, 1 / 4), (1, 1))
    assert np.count_nonzero(included != expected) < 0.8 * np.count_nonzero(thick.repeat(4, 0) != expected)
    assert np.array_equal(mask.upsample_region(np.arange(12.0), (1, 1)), ~thick)


def test_cropping_the_mask_does_not_change_the_result(thick_scan, ball):
    voxels = np.pad(thick_scan.voxels * ball, [(0, 0), (0, 12), (12, 0)])
    difference = upsample_voxels(voxels, "mlp-srgan")[:, 1:, 1:] - upsample_voxels(voxels[:, 1:, 1:], "mlp-srgan")
    assert np.sqrt(np.square(difference).mean()) < 1e-3 * estimate_foreground_scale(voxels)


def test_uncertainty_is_zero_in_the_mask(thick_scan, ball):
    result = pipeline.upsample_volume(
        thick_scan.with_voxels(thick_scan.voxels * ball), UpsampleOptions(), uncertainty=True
    )
    assert result.uncertainty.voxels.any()
    assert not result.uncertainty.voxels[:, :28].any()


@pytest.mark.parametrize("method", ["mlp-srgan", "linear"])
def test_given_mask_excludes_voxels_in_command_and_library(thick_scan, ball, method, run_cli, tmp_path):
    stripped = thick_scan.with_voxels(thick_scan.voxels * ball)
    mask = replace(thick_scan, voxels=ball.astype(np.uint8), provenance=None)
    expected = pipeline.upsample_volume(stripped, UpsampleOptions(method), mask=mask).volume.voxels
    assert not expected[:, :28].any()
    scan_path, mask_path, output_path = (tmp_path / f"{name}.nii" for name in ("scan", "mask", "output"))
    write_volume(thick_scan, scan_path)
    write_volume(reorder_axes(mask, (1, 2, 0), [1]), mask_path)
    run_cli("upsample", scan_path, output_path, "--mask", mask_path, "--method", method)
    assert np.allclose(read_volume(output_path).voxels, expected, atol=1e-3)
    thinslice.write(thinslice.upsample(scan_path, method, mask=mask_path), output_path, overwrite=True)
    assert np.allclose(read_volume(output_path).voxels, expected, atol=1e-3)


def test_invalid_mask_is_rejected(thick_scan, ground_truth, ball):
    masks_by_message = {
        "not on the scan's grid": ground_truth,
        "not integers, such as 0.5": thick_scan.with_voxels(ball / 2),
        "0 throughout": thick_scan.with_voxels(np.zeros(ball.shape, np.uint8)),
    }
    for message, mask in masks_by_message.items():
        with pytest.raises(thinslice.ThinSliceError, match=message):
            pipeline.upsample_volume(thick_scan, UpsampleOptions("linear"), mask=mask)
