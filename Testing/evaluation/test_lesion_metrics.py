"""The lesion test of `evaluate`."""

import csv
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scans import make_axial_volume, make_small_head, reorder_axes
from scipy import ndimage

from thinslice.evaluation import synthetic_lesions
from thinslice.io.files import write_volume
from thinslice.volumes.simulation import simulate_thick_slices
from thinslice.volumes.slice_model import SliceModel


def make_uniform_volume(shape=(60, 120, 120), voxel_mm=1.0):
    """Return a foreground of intensity 100, with background along two sides."""
    return make_axial_volume(np.pad(np.full(shape, 100, np.float32), [(0, 0), (0, 12), (0, 12)]), (voxel_mm,) * 3)


def read_lesion_table(directory):
    with (directory / "lesions.csv").open(encoding="utf-8-sig", newline="") as file:
        return {(row["protocol"], row["source"], row["diameter"], row["method"]): row for row in csv.DictReader(file)}


@settings(max_examples=5)
@given(st.floats(3, 6.5), st.floats(0.8, 1.2))
def test_every_size_is_inserted_at_every_offset(spacing, voxel_mm):
    ground_truth = make_uniform_volume(voxel_mm=voxel_mm)
    thick_scan = simulate_thick_slices(ground_truth, SliceModel(spacing, spacing))
    counts = Counter()
    for case in synthetic_lesions.insert_lesions(ground_truth, thick_scan):
        added = case.ground_truth.voxels - ground_truth.voxels
        for lesion in case.lesions:
            height = (ndimage.center_of_mass(added[lesion.bbox])[0] + lesion.bbox[0].start) * voxel_mm
            counts[lesion.diameter, round(8 * (height - thick_scan.origin[2]) / spacing) % 8] += 1
            if lesion.diameter > 3:
                assert added[lesion.bbox].sum() / (100 * lesion.contrast - 100) * voxel_mm**3 == pytest.approx(
                    np.pi / 6 * lesion.diameter**3, 0.15
                )
    assert counts == {(diameter, offset): 3 for diameter in synthetic_lesions.DIAMETERS_MM for offset in range(8)}
    assert ground_truth.voxels.max() == 100


def test_retained_contrast_and_false_positives_match_known_values():
    ground_truth = make_uniform_volume()
    case = next(synthetic_lesions.insert_lesions(ground_truth, simulate_thick_slices(ground_truth, SliceModel(4, 4))))
    for fraction in (0, 0.4, 1):
        faded = ground_truth.voxels + fraction * (case.ground_truth.voxels - ground_truth.voxels)
        assert [retained for _, retained in case.compute_retained_contrast(faded)] == pytest.approx(
            [fraction] * len(case.lesions), abs=1e-4
        )
        assert case.find_false_positives(faded) == []
    healthy = synthetic_lesions.extract_lesions(ground_truth, np.zeros(ground_truth.voxels.shape, bool))
    with_false_positives = ground_truth.voxels.copy()
    with_false_positives[20:22, 20:22, 20] = with_false_positives[30:35, 30:35, 30:35] = with_false_positives[
        40, 40, 40
    ] = 130
    assert sorted(healthy.find_false_positives(with_false_positives)) == [2, 6]


def test_extract_lesions_keeps_only_small_components():
    ground_truth = make_uniform_volume()
    mask = np.zeros((60, 132, 132), bool)
    mask[0:2, 5:7, 5] = mask[10:13, 10:13, 10:14] = mask[30:50, 30:50, 30:50] = mask[5, 90, 90] = True
    assert [lesion.diameter for lesion in synthetic_lesions.extract_lesions(ground_truth, mask).lesions] == [2, 4]


def test_evaluate_compares_lesion_retention_with_interpolation(run_cli, ground_truth, tmp_path):
    (scans := tmp_path / "scans").mkdir()
    write_volume(ground_truth, scans / "lesion-study_flair.nii")
    mask = np.zeros(ground_truth.voxels.shape, np.uint8)
    mask[20:22, 40:43, 20:23] = 1
    write_volume(reorder_axes(ground_truth.with_voxels(mask), (2, 0, 1), [0]), scans / "lesion-study_Lesion.nii")
    arguments = ["--lesions", "--methods", "mlp-srgan", "--protocols", "3", "5+1"]
    assert "Erased" in run_cli("evaluate", scans, tmp_path / "a", *arguments)
    rows = read_lesion_table(tmp_path / "a")
    retained = {key: float(row["kept"] or "nan") for key, row in rows.items()}
    assert retained["3", "inserted", "all", "mlp-srgan (default)"] > retained["3", "inserted", "all", "bspline"] + 0.05
    assert retained["3", "inserted", "all", "bspline"] > retained["5+1", "inserted", "all", "bspline"] + 0.1
    assert rows["3", "real", "3", "bspline"]["lesions"] == "1"
    assert (tmp_path / "a" / "lesions.png").exists()
    write_volume(reorder_axes(ground_truth, (1, 2, 0), [0, 2]), scans / "lesion-study_flair.nii")
    run_cli("evaluate", scans, tmp_path / "b", *arguments)
    reordered_retained = {key: float(row["kept"] or "nan") for key, row in read_lesion_table(tmp_path / "b").items()}
    assert reordered_retained == pytest.approx(retained, abs=1e-3, nan_ok=True)


def test_lesion_evaluation_rejects_thick_scan_misaligned_mask_and_noise(
    run_cli_expect_error, thick_scan_file, tmp_path
):
    arguments = ["--lesions", "--methods", "linear"]
    assert "needs a fine volume" in run_cli_expect_error("evaluate", thick_scan_file, tmp_path / "out", *arguments)
    write_volume(make_small_head(), volume_path := tmp_path / "a_flair.nii")
    write_volume(make_axial_volume(np.ones((9, 9, 9), np.uint8)), mask := tmp_path / "a_lesion.nii")
    assert "not on this volume's grid" in run_cli_expect_error(
        "evaluate", volume_path, mask, tmp_path / "out", *arguments
    )
    write_volume(make_axial_volume(np.random.default_rng(0).random((30, 30, 30), np.float32), (1, 1, 1)), volume_path)
    assert "even tissue" in run_cli_expect_error("evaluate", volume_path, tmp_path / "out", *arguments)
    assert not list((tmp_path / "out").iterdir())
