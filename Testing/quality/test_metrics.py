"""Image quality metrics and their tables."""

import csv
import json

import numpy as np
import pytest
from scans import make_axial_volume, reorder_axes
from scipy import ndimage
from skimage.filters import sobel
from skimage.measure import shannon_entropy
from skimage.metrics import peak_signal_noise_ratio

import thinslice
from thinslice.io.files import write_volume
from thinslice.quality.metrics import compute_metrics
from thinslice.quality.tables import write_csv
from thinslice.settings import MetricOptions, UpsampleOptions
from thinslice.volumes.sitk_conversion import convert_to_sitk

PLANE = np.random.default_rng(0).integers(0, 4, (32, 64)) / 3
EXTRUDED = make_axial_volume(np.repeat(PLANE[:, :, None], 20, 2), (1, 1, 1))  # every sagittal plane is PLANE


def test_no_reference_metrics_match_paper_formulas():
    (row,) = compute_metrics([EXTRUDED])
    blocks = [PLANE.reshape(32 // n, n, 64 // n, n).sum((1, 3)) / n for n in (2, 4, 8, 16, 32)]
    assert row["sharpness"] == pytest.approx(sobel(PLANE).mean())
    assert row["entropy"] == pytest.approx(shannon_entropy(PLANE, np.e))
    assert row["wavelet_low"] == pytest.approx(sum(np.square(block).sum() for block in blocks) / PLANE.size, 1e-5)


def test_released_metrics_normalize_each_image():
    first, second = compute_metrics(
        [EXTRUDED, EXTRUDED.with_voxels(5 * EXTRUDED.voxels + 2)], options=MetricOptions(released=True)
    )
    assert first == pytest.approx(second, 1e-5)
    assert first["wavelet_low"] == pytest.approx(2 * np.square(PLANE).mean(), 1e-5)  # db1 keeps the energy


def test_rows_share_one_scale_and_one_grid(ground_truth):
    row, doubled, reordered = compute_metrics(
        [ground_truth, ground_truth.with_voxels(2 * ground_truth.voxels), reorder_axes(ground_truth, (2, 0, 1), (1,))]
    )
    assert doubled["sharpness"] == pytest.approx(2 * row["sharpness"])
    assert reordered == pytest.approx(row)


def test_reference_metrics_and_slice_error_detect_blur(ground_truth, thick_scan):
    blurred = ground_truth.with_voxels(ndimage.gaussian_filter1d(ground_truth.voxels, 2, 0))
    exact, blurred_row, interpolated = compute_metrics(
        [ground_truth, blurred, thick_scan], ground_truth, thick_scan, UpsampleOptions(profile="gaussian")
    )
    assert (exact["psnr"], exact["ssim"], exact["slice_error"]) == (
        np.inf,
        pytest.approx(1),
        pytest.approx(0, abs=1e-3),
    )
    assert blurred_row["psnr"] == pytest.approx(
        peak_signal_noise_ratio(ground_truth.voxels, blurred.voxels, data_range=np.ptp(ground_truth.voxels))
    )
    for row in (blurred_row, interpolated):
        assert row["ssim"] < 0.97
        assert row["slice_error"] > 1
        assert row["sharpness"] < exact["sharpness"]


def test_outlier_voxels_do_not_set_intensity_scale(ground_truth):
    with_outliers = ground_truth.voxels.copy()
    with_outliers[20, 20] = np.where(np.arange(64) < 30, 1e6, np.nan)
    assert compute_metrics([ground_truth.with_voxels(with_outliers)])[0]["entropy"] == pytest.approx(
        compute_metrics([ground_truth])[0]["entropy"], 0.01
    )


def test_metrics_take_acquisition_plane_from_provenance(thick_scan, run_cli, tmp_path):
    sagittal = make_axial_volume(thick_scan.voxels.T.copy(), (1, 1, 4))
    write_volume(sagittal, tmp_path / "thick.nii")
    run_cli("upsample", tmp_path / "thick.nii", tmp_path / "thin.nii", "--method=linear")
    auto, named, wrong = (
        run_cli("metrics", tmp_path / "thin.nii", "--axis", name) for name in ("auto", "sagittal", "axial")
    )
    assert auto == named != wrong


def test_json_and_library_agree(ground_truth, run_cli, tmp_path):
    write_volume(ground_truth, path := tmp_path / "a.nii")
    (printed,) = json.loads(run_cli("metrics", path, "--reference", path, "--json"))
    assert printed == {"volume": str(path), **thinslice.metrics(convert_to_sitk(ground_truth)), "psnr": None, "ssim": 1}


def test_a_blank_volume_has_finite_metrics():
    assert compute_metrics([make_axial_volume(np.zeros((4, 9, 9)))]) == [
        {"sharpness": 0, "entropy": 0, "wavelet_low": 0}
    ]


def test_csv_escapes_formulas_in_names(tmp_path):
    write_csv([{"volume": '=cmd|"é",\n', "gain": -1.5}], tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.DictReader(file)) == [{"volume": '\'=cmd|"é",\n', "gain": "-1.5"}]
