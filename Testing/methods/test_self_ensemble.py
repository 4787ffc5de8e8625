"""The self-ensemble: its mean, and its standard deviation as uncertainty."""

import numpy as np
import pytest
import SimpleITK as sitk
from scans import assert_same_in_world, make_axial_volume

import thinslice
from thinslice import pipeline
from thinslice.io.files import read_volume, write_volume
from thinslice.quality.metrics import compute_psnr_gain
from thinslice.settings import UpsampleOptions
from thinslice.volumes.simulation import simulate_thick_slices
from thinslice.volumes.sitk_conversion import convert_to_sitk
from thinslice.volumes.slice_model import SliceModel


@pytest.mark.parametrize(
    "options",
    [UpsampleOptions(), UpsampleOptions(model="best"), UpsampleOptions("dictionary")],
    ids=["default", "best", "dictionary"],
)
def test_uncertainty_correlates_with_error_and_does_not_change_output(thick_scan, ground_truth, options):
    result = pipeline.upsample_volume(thick_scan, options, uncertainty=True)
    assert_same_in_world(pipeline.upsample_volume(thick_scan, options).volume, result.volume, 1e-5)
    error = np.abs(result.volume.voxels - ground_truth.voxels)
    assert np.corrcoef(result.uncertainty.voxels.ravel(), error.ravel())[0, 1] > 0.4


def test_uncertainty_scales_with_input_and_is_zero_for_constant_scan(thick_scan):
    image = convert_to_sitk(thick_scan)
    unscaled, scaled = (
        sitk.GetArrayFromImage(thinslice.upsample_with_uncertainty(image * scale)[1]) for scale in (1, 1000)
    )
    assert np.allclose(scaled, 1000 * unscaled, atol=0.01 * scaled.max())
    assert not pipeline.upsample_volume(
        make_axial_volume(np.full((8, 20, 20), 7.0)), UpsampleOptions(), uncertainty=True
    ).uncertainty.voxels.any()


def test_cli_writes_uncertainty_on_output_grid(run_cli, run_cli_expect_error, thick_scan, tmp_path):
    scan, output_path, uncertainty_path = (tmp_path / name for name in ("scan.nii", "thin.nii", "doubt.nii"))
    write_volume(make_axial_volume(thick_scan.voxels, (4, 0.5, 0.5)), scan)
    write_volume(make_axial_volume(np.ones((20, 21, 22)), (1.3, 1.3, 1.3)), tmp_path / "t1.nii")
    assert "share one file" in run_cli_expect_error("upsample", scan, output_path, "--uncertainty", output_path)
    assert "gives no uncertainty" in run_cli_expect_error(
        "upsample", scan, output_path, "--uncertainty", uncertainty_path, "--method=linear"
    )
    run_cli("upsample", scan, output_path, "--uncertainty", uncertainty_path, "--like", tmp_path / "t1.nii")
    written = read_volume(uncertainty_path)
    assert written.grid.matches_grid(read_volume(output_path).grid)
    assert 0 <= written.voxels.min() < written.voxels.max() < 0.2 * thick_scan.voxels.max()
    assert written.provenance.kind == "uncertainty"


@pytest.mark.parametrize("slice_model", [SliceModel(3, 3), SliceModel(6, 4.5, "flat-top")])
def test_best_model_has_higher_psnr_than_default(ground_truth, slice_model):
    scan = simulate_thick_slices(ground_truth, slice_model, noise=0.01)
    best, default = (
        pipeline.upsample_volume(scan, UpsampleOptions(model=name)).volume.voxels for name in ("best", "default")
    )
    assert compute_psnr_gain(best, default, ground_truth.voxels) > 0


def test_full_self_ensemble_is_equivariant_to_flip_and_transpose(thick_scan):
    """Sizes are whole windows, so that no view is padded."""
    voxels = thick_scan.voxels[:, :64]
    expected, transformed = (
        pipeline.upsample_volume(make_axial_volume(view), UpsampleOptions(model="best")).volume.voxels
        for view in (voxels, np.flip(voxels).swapaxes(1, 2))
    )
    assert np.abs(np.flip(transformed).swapaxes(1, 2) - expected).max() < 0.02 * expected.max()
