"""The self-check, which ranks methods on a scan without a ground truth."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scans import assert_same_in_world, make_axial_volume, make_textured_stack, reorder_axes

import thinslice
from thinslice import ThinSliceError
from thinslice.comparison.self_check import run_self_check
from thinslice.methods.method import resolve_methods
from thinslice.settings import ComparisonOptions
from thinslice.volumes.regrid import resample_to_grid
from thinslice.volumes.simulation import simulate_thick_slices
from thinslice.volumes.slice_model import SliceModel


def check_methods(scan, *methods, **options):
    return run_self_check(scan, resolve_methods(ComparisonOptions(methods, **options)))


def get_gains(comparison):
    return [row["gain"] for row in comparison.rows]


@pytest.mark.parametrize("plane", ["axial", "coronal", "sagittal"])
def test_self_check_ranks_methods_against_acquired_voxels(ground_truth, plane):
    scan = simulate_thick_slices(ground_truth, SliceModel(4.2, 3), plane)
    comparison = check_methods(scan, "linear", "bspline", "mlp-srgan")
    linear, bspline, generator = get_gains(comparison)
    assert linear < -0.1 and abs(bspline) < 1e-6 and generator > 0.5
    assert comparison.plane == plane
    assert "mlp-srgan (default), at +" in comparison.description
    assert np.allclose(
        resample_to_grid(scan, comparison.reference.grid).voxels,
        comparison.reference.voxels,
        atol=1e-3 * scan.voxels.max(),
    )


@settings(max_examples=8)
@given(st.permutations(range(3)), st.sets(st.integers(0, 2)))
def test_self_check_is_invariant_to_axis_order(thick_scan, order, flips):
    original, reordered = (
        check_methods(scan, "mlp-srgan") for scan in (thick_scan, reorder_axes(thick_scan, order, flips))
    )
    assert get_gains(original) == pytest.approx(get_gains(reordered), abs=1e-3)
    assert_same_in_world(original.results[0].volume, reordered.results[0].volume)


def test_in_plane_check_uses_slice_spacing_and_thickness_of_scan(thick_scan):
    degraded = check_methods(make_axial_volume(thick_scan.voxels, (5, 1, 1)), "linear", thickness=3).scan
    assert sorted(degraded.grid.spacing[1:]) == [1, 5]
    assert degraded.thickness == 3


def test_closely_spaced_slices_are_held_out(ground_truth):
    scan = simulate_thick_slices(ground_truth, SliceModel(3, 3))
    comparison = check_methods(scan, "bspline", "mlp-srgan")
    assert "withheld" in comparison.description
    assert np.array_equal(comparison.scan.voxels, scan.voxels[:15:2])
    assert get_gains(comparison)[0] == pytest.approx(0, abs=1e-6)
    assert get_gains(comparison)[1] > 0.5


@pytest.mark.parametrize(
    ("scan", "message"),
    [
        (make_axial_volume(np.zeros((6, 40, 40))), "blank or flat"),
        (make_axial_volume(np.ones((6, 20, 20))), "field of view"),
        (make_axial_volume(np.ones((6, 40, 40)), (1.2, 1, 1)), "use evaluate"),
    ],
)
def test_self_check_rejects_blank_narrow_and_isotropic_scans(scan, message):
    with pytest.raises(ThinSliceError, match=message):
        check_methods(scan, "linear")


def test_self_check_command_writes_report_and_rejects_reference(
    run_cli, run_cli_expect_error, thick_scan_file, tmp_path
):
    report = tmp_path / "check.html"
    assert "scan alone" in run_cli_expect_error(
        "compare", thick_scan_file, report, "--self-check", "--reference", thick_scan_file
    )
    assert "Gain (dB)" in run_cli("compare", thick_scan_file, report, "--self-check")
    assert all(text in report.read_text() for text in ("Check on this scan", '"Thick slices"', '"Reference"'))


@pytest.mark.parametrize("spacing", [3.0, 5.0], ids=["held-out slices", "in-plane"])
def test_methods_text_describes_the_scan_and_not_the_test_stack(spacing):
    scan = make_textured_stack((10, 48, 48), (spacing, 1, 1))
    text = thinslice.compare((scan.voxels.T, scan.grid.affine), ["linear"], self_check=True).methods_text
    assert text.startswith(f"A stack of 10 axial slices (1 x 1 mm pixels, {spacing:g} mm apart")
    assert "was used to check methods" in text
