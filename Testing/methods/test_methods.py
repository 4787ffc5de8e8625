"""Properties that every method must have, including edge cases."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scans import make_axial_volume
from scipy import ndimage

import thinslice
from thinslice import pipeline
from thinslice.methods.inference import tiling
from thinslice.methods.method import list_learned_methods
from thinslice.models.model_file import load_model
from thinslice.quality.metrics import compute_psnr
from thinslice.settings import METHODS, PROFILES, UpsampleOptions
from thinslice.volumes.intensity import IntensityNormalizer
from thinslice.volumes.resampling import resize_planes
from thinslice.volumes.simulation import simulate_thick_slices
from thinslice.volumes.sitk_conversion import convert_from_sitk, convert_to_sitk
from thinslice.volumes.slice_model import SliceModel

every_method = pytest.mark.parametrize("method", METHODS)
every_learned_method = pytest.mark.parametrize("method", list_learned_methods())


def upsample_voxels(volume, method, **options):
    return pipeline.upsample_volume(volume, UpsampleOptions(method, **options)).volume.voxels


def compute_gain_over_bspline(scan, expected_voxels, method, **options):
    return compute_psnr(upsample_voxels(scan, method, **options), expected_voxels, 1) - compute_psnr(
        upsample_voxels(scan, "bspline", **options), expected_voxels, 1
    )


@every_learned_method
@pytest.mark.parametrize(
    "slice_model", [SliceModel(2, 2), SliceModel(4, 4, "bicubic"), SliceModel(6, 4.5, "flat-top"), SliceModel(8, 8)]
)
def test_learned_method_outperforms_bspline(ground_truth, method, slice_model):
    assert (
        compute_gain_over_bspline(
            simulate_thick_slices(ground_truth, slice_model, noise=0.01), ground_truth.voxels, method
        )
        > 1
    )


@every_learned_method
def test_learned_method_outperforms_bspline_on_zero_filled_planes(ground_truth, thick_scan, method):
    scan = make_axial_volume(resize_planes(thick_scan.voxels, (144, 160)), (4, 0.5, 0.4))
    assert compute_gain_over_bspline(scan, resize_planes(ground_truth.voxels, (144, 160)), method, spacing=1) > 2


@every_method
@pytest.mark.parametrize("count", [2, 3, 65])
def test_constant_volume_is_preserved(method, count):
    assert np.allclose(
        upsample_voxels(make_axial_volume(np.full((count, 9, 7), 300, np.int16)), method), 300, atol=0.02
    )


@every_method
def test_linear_ramp_is_preserved(method):
    ramp = np.broadcast_to(100 + 40 * np.arange(16.0)[:, None, None], (16, 20, 20))
    expected = 100 + 40 * (np.arange(64) - 1.5) / 4
    error = np.abs(upsample_voxels(make_axial_volume(ramp), method) - expected[:, None, None])
    assert error[14:-14].max() < 0.5
    assert error.max() < 20  # extrapolated beyond the outermost slice centers


@every_method
def test_masked_background_stays_zero(thick_scan, method):
    masked = np.pad(thick_scan.voxels[:6, 20:50, :30], [(12, 12), (12, 12), (12, 12)])
    result = upsample_voxels(make_axial_volume(masked), method)
    far = ~ndimage.maximum_filter(masked.repeat(4, 0) > 0, (81 if method == "bspline" else 25, 5, 5))
    assert result.min() == 0
    assert result[far].max() < 0.01


@every_method
@pytest.mark.parametrize("scale", [1e-6, 3.7, 1e7])
def test_scaling_the_input_scales_the_result(thick_scan, method, scale):
    scan = thick_scan.with_voxels(thick_scan.voxels[:, :32, :32])
    assert np.allclose(
        upsample_voxels(scan.with_voxels(scan.voxels * scale), method) / scale, upsample_voxels(scan, method), atol=0.05
    )


@every_method
def test_negative_values_are_not_clipped(thick_scan, method):
    assert upsample_voxels(thick_scan.with_voxels(thick_scan.voxels - 200), method).min() < -150


@every_learned_method
@pytest.mark.parametrize("outlier", [1e9, np.nan, np.inf])
def test_outlier_voxel_has_only_local_effect(thick_scan, method, outlier):
    corrupted = thick_scan.voxels.copy()
    corrupted[5, 40, 8] = outlier
    difference = np.abs(
        upsample_voxels(thick_scan.with_voxels(corrupted), method) - upsample_voxels(thick_scan, method)
    )
    assert np.isfinite(difference).all()
    if np.isfinite(outlier):
        difference[:, 40, 8] = 0  # a finite outlier is data, and is interpolated along its own column
    foreground_intensity = IntensityNormalizer.from_voxels(thick_scan.voxels).scale
    assert difference.max() < (foreground_intensity if np.isfinite(outlier) else 200)
    difference[:, 32:49, :40] = 0
    assert difference.max() < 1


@every_learned_method
def test_outlier_voxel_has_only_local_effect_on_downsampled_planes(thick_scan, method):
    scan = make_axial_volume(resize_planes(thick_scan.voxels, (144, 128)), (4, 0.5, 0.5))
    corrupted = scan.voxels.copy()
    corrupted[5, 20, 20] = 1e9
    difference = np.abs(upsample_voxels(scan.with_voxels(corrupted), method) - upsample_voxels(scan, method))[:, 50:]
    assert np.quantile(difference, 0.999) < 0.5
    # The outlier shifts the estimated background slightly. That moves a few of the dictionary's patches across
    # FLAT_PATCH_THRESHOLD, which is a discontinuity. The network has no such threshold.
    assert difference.max() < (5 if method == "dictionary" else 1)


@every_learned_method
def test_foreground_in_first_slice_only_is_preserved(method):
    voxels = np.zeros((12, 40, 40), np.float32)
    voxels[0, 8:32, 8:32] = np.random.default_rng(0).uniform(50, 150, (24, 24))
    result = upsample_voxels(make_axial_volume(voxels, (4, 1, 1)), method, factor=2)
    assert result[0, 8:32, 8:32].mean() > 80
    assert not result[10:].any()


@every_learned_method
@pytest.mark.parametrize(
    ("shape", "spacing"), [((2, 1, 1), (4, 1, 1)), ((3, 2, 5), (4, 1, 0.4)), ((3, 1024, 1024), (3, 0.23, 0.23))]
)
def test_extreme_plane_sizes_are_upsampled(method, shape, spacing):
    voxels = np.random.default_rng(0).uniform(90, 110, shape).astype(np.float32)
    result = upsample_voxels(make_axial_volume(voxels, spacing), method, axis="k", factor=2)
    assert result.shape == (2 * shape[0], *shape[1:])
    assert np.abs(result - 100).max() < 30


@every_learned_method
def test_output_is_independent_of_tile_size(thick_scan, method, monkeypatch):
    scan = thick_scan.with_voxels(np.pad(thick_scan.voxels[:, 30:42], [(0, 24), (0, 0), (0, 128)], "symmetric"))
    expected = upsample_voxels(scan, method)
    monkeypatch.setattr(tiling, "_MAX_TILE_SLICES", 8)
    monkeypatch.setattr(tiling, "_MAX_TILE_VOXELS", 1)
    assert np.abs(upsample_voxels(scan, method) - expected).max() < 0.05


@pytest.mark.parametrize(("method", "order"), [("bspline", 3), ("linear", 1)])
def test_interpolation_matches_scipy(thick_scan, method, order):
    expected = ndimage.zoom(thick_scan.voxels - 100, (4, 1, 1), order=order, mode="nearest", grid_mode=True)
    assert np.allclose(upsample_voxels(thick_scan.with_voxels(thick_scan.voxels - 100), method), expected, atol=0.02)


@pytest.mark.parametrize("profile", PROFILES)
def test_slice_profile_is_normalized_centered_and_has_requested_fwhm(profile):
    positions = np.linspace(-0.5, 8.5, 901)
    matrix = SliceModel(5, 4, profile).build_forward_matrix(9, positions)
    assert np.allclose(matrix.sum(1), 1)
    assert positions[matrix[4].argmax()] == pytest.approx(4, abs=0.02)
    if profile in ("gaussian", "flat-top", "auto"):
        assert 5 * np.ptp(positions[matrix[4] >= matrix[4].max() / 2]) == pytest.approx(4, abs=0.11)


@every_learned_method
def test_progress_is_monotonic_and_can_cancel(thick_scan, method):
    fractions = []
    pipeline.upsample_volume(thick_scan, UpsampleOptions(method), fractions.append)
    assert fractions == sorted(fractions)
    assert (fractions[0], fractions[-1]) == (0, 1)

    def cancel_after_start(fraction):
        if fraction > 0:
            raise thinslice.Cancelled

    with pytest.raises(thinslice.Cancelled):
        thinslice.upsample(convert_to_sitk(thick_scan), method, progress=cancel_after_start)


def test_scan_outside_model_range_produces_notice(thick_scan):
    assert not pipeline.upsample_volume(thick_scan, UpsampleOptions()).notices
    (notice,) = pipeline.upsample_volume(
        replace(make_axial_volume(thick_scan.voxels, (12, 1, 1))), UpsampleOptions()
    ).notices
    assert "slice spacing in mm is 12, outside" in notice


def test_library_output_matches_pipeline(thick_scan, thick_scan_file, tmp_path):
    image = thinslice.upsample(thinslice.read(thick_scan_file), spacing=1.0)
    assert image.GetPixelID() == sitk.sitkFloat32
    assert np.array_equal(convert_from_sitk(image).voxels, upsample_voxels(thick_scan, "mlp-srgan"))
    thinslice.write(image, tmp_path / "thin.mha")
    with pytest.raises(thinslice.ThinSliceError, match="already exists"):
        thinslice.write(image, tmp_path / "thin.mha")
    with pytest.raises(thinslice.ThinSliceError, match="affine"):
        thinslice.upsample(thick_scan.voxels)


def test_sharp_model_has_more_detail_and_card_warns_of_lower_fidelity(thick_scan):
    detail = [
        np.diff(upsample_voxels(thick_scan, "mlp-srgan", model=name), 2, 0).std() for name in ("default", "sharp")
    ]
    assert detail[1] > detail[0]
    assert "less faithful" in load_model("sharp", "mlp-srgan").card.description


def test_tiling_skips_background_between_objects_without_changing_output(thick_scan):
    single = np.pad(thick_scan.voxels[:, 30:42], [(4, 8), (0, 0), (0, 0)])
    pair = np.concatenate([single, single])
    foreground = tiling.find_foreground_blocks(pair.swapaxes(0, 1) / pair.mean()).any(0)
    ranges = [slice_model.input for slice_model, _ in tiling.generate_tiles(foreground, (4, 16), (8, 32), 6)]
    assert ranges == [slice(0, 20), slice(24, 44)]
    scan = thick_scan.with_voxels(pair)
    mask = scan.with_voxels(np.ones(pair.shape, np.uint8))  # the empty slices are background here, not padding
    first, second = np.split(pipeline.upsample_volume(scan, UpsampleOptions(), mask=mask).volume.voxels, 2)
    assert np.abs(first - second)[8:].max() < 1e-3 * pair.max()
