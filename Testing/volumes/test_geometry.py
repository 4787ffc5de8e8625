"""Output geometry, checked against nibabel and against functions of world position."""

import itertools

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scans import assert_same_in_world, make_axial_volume, reorder_axes
from scipy.spatial.transform import Rotation

from thinslice import ThinSliceError, pipeline
from thinslice.pipeline.plan import make_plan
from thinslice.settings import PLANES, ReformatOptions, UpsampleOptions
from thinslice.volumes.orientation import Orientation
from thinslice.volumes.provenance import Provenance
from thinslice.volumes.reformat import reformat_volume
from thinslice.volumes.regrid import resample_to_grid
from thinslice.volumes.volume import Grid, Volume

orders = st.permutations(range(3))
flips = st.sets(st.integers(0, 2))


@st.composite
def generate_grids(draw):
    """A stack of thick slices of any size, spacing, orientation, handedness and axis order."""
    shape = np.array([draw(st.integers(2, 12)), draw(st.integers(3, 20)), draw(st.integers(3, 20))])
    spacing = np.array([draw(st.floats(2, 7)), draw(st.floats(0.4, 1.2)), draw(st.floats(0.4, 1.2))])
    rotation = Rotation.from_rotvec(draw(st.tuples(*[st.floats(-3, 3)] * 3))).as_matrix()
    axis_vectors = rotation * spacing[:, None] * draw(st.sampled_from([1, -1]))
    order = list(draw(orders))
    return Grid(tuple(shape[order].tolist()), np.array(draw(st.tuples(*[st.floats(-90, 90)] * 3))), axis_vectors[order])


def make_blank_volume(grid, thickness=None):
    return Volume(np.zeros(grid.shape), grid.origin, grid.axis_vectors, thickness)


def compute_world_positions(grid):
    return np.moveaxis(np.indices(grid.shape), 0, -1) @ grid.axis_vectors + grid.origin


@given(generate_grids(), st.floats(1.1, 9))
def test_plan_preserves_center_directions_and_in_plane_spacing(grid, factor):
    plan = make_plan(make_blank_volume(grid), UpsampleOptions(factor=factor))
    assert plan.axis == grid.spacing.argmax()
    assert np.allclose(
        compute_world_positions(plan.target).mean((0, 1, 2)), compute_world_positions(grid).mean((0, 1, 2))
    )
    assert np.allclose(plan.target.directions, grid.directions)
    assert np.allclose(np.delete(plan.target.spacing, plan.axis), np.delete(grid.spacing, plan.axis))
    assert plan.spacing == pytest.approx(grid.spacing.max() / factor)
    assert abs(plan.target.shape[plan.axis] - grid.shape[plan.axis] * factor) <= 0.501


@given(generate_grids(), st.floats(1.1, 9))
def test_output_affine_preserves_world_ramp_in_nibabel(run_cli, tmp_path, grid, factor):
    affine = np.eye(4)
    affine[:3, :3] = grid.axis_vectors.T
    affine[:3, 3] = grid.origin
    slope = np.array([1.0, 2, 3])
    nib.save(nib.Nifti1Image((compute_world_positions(grid) @ slope).astype(np.float32), affine), tmp_path / "in.nii")
    run_cli(
        "upsample", tmp_path / "in.nii", tmp_path / "out.nii.gz", "--method=linear", "--factor", factor, "--overwrite"
    )
    out = nib.load(tmp_path / "out.nii.gz")
    positions = nib.affines.apply_affine(out.affine, np.moveaxis(np.indices(out.shape), 0, -1))
    indices = nib.affines.apply_affine(np.linalg.inv(affine), positions)
    between = ((indices > -1e-3) & (indices < np.array(grid.shape) - 0.999)).all(-1)
    assert between.any()
    assert np.allclose(out.get_fdata()[between], (positions @ slope)[between], atol=0.02)
    assert np.allclose(out.get_qform(), out.get_sform(), atol=5e-3)
    assert b"Upsampled by ThinSlice" in out.header["descrip"].item()


@pytest.mark.parametrize("method", ["mlp-srgan", "dictionary"])
def test_output_is_invariant_to_axis_order_and_flips(thick_scan, method):
    scan = thick_scan.with_voxels(thick_scan.voxels[:8, :30, :26])
    expected = pipeline.upsample_volume(scan, UpsampleOptions(method)).volume
    for order, flipped in zip(
        itertools.permutations(range(3)), [(), (0,), (1, 2), (0, 1, 2), (2,), (0, 1)], strict=True
    ):
        assert_same_in_world(
            expected, pipeline.upsample_volume(reorder_axes(scan, order, flipped), UpsampleOptions(method)).volume, 1e-6
        )


@pytest.mark.parametrize(
    ("count", "spacing", "options", "expected_count", "expected_spacing"),
    [
        (30, (4.8, 0.72, 0.6), {}, 200, 0.72),  # the coarser in-plane spacing
        (10, (6, 0.4, 0.4), {}, 80, 0.75),  # but no finer than an eighth
        (3, (float(np.float32(3.3)), 1, 1), {"spacing": 2.2}, 5, 2.2),  # a tie in single precision goes up
        (7, (5, 1, 1), {"factor": 2.5}, 18, 2),
    ],
)
def test_plan_computes_slice_count_and_spacing(count, spacing, options, expected_count, expected_spacing):
    target = make_plan(make_axial_volume(np.zeros((count, 4, 4)), spacing), UpsampleOptions(**options)).target
    assert (target.shape[0], target.spacing[0]) == (expected_count, pytest.approx(expected_spacing))


def test_plan_resolves_axis_names_and_thickness_precedence():
    grid = make_axial_volume(np.zeros((8, 8, 8))).grid
    names = ("k", "j", "i", "axial", "coronal", "sagittal")
    assert [make_plan(make_blank_volume(grid), UpsampleOptions(axis=name, factor=2)).axis for name in names] == [
        0,
        1,
        2,
        0,
        1,
        2,
    ]
    cases = [(None, {}), (3, {}), (3, {"thickness": 2}), (3, {"axis": "i", "factor": 2})]
    assert [
        make_plan(make_blank_volume(grid, header), UpsampleOptions(**keywords)).slice_model.thickness
        for header, keywords in cases
    ] == [
        4,
        3,
        2,
        1,
    ]


@pytest.mark.parametrize(
    ("shape", "spacing", "options", "message"),
    [
        ((8, 8, 8), (1, 1, 1), {}, "No axis is thicker"),
        ((8, 8, 8), (4, 4, 1), {}, "No axis is thicker"),
        ((8, 8, 8), (4, 1, 1), {"spacing": 5}, "Nothing to upsample"),
        ((1, 8, 8), (4, 1, 1), {}, "only one slice"),
        ((8, 8, 8), (4, 1, 1), {"spacing": 1e-300}, "Too large"),
        ((8, 8, 8), (4, 1, 1), {"thickness": 400}, "does not fit"),
        ((8, 8, 8), (4, 1, 1), {"spacing": float("nan")}, "above zero"),
        ((8, 8, 8), (4, 1, 1), {"spacing": 1, "factor": 2}, "not both"),
        ((8, 8, 8), (4, 1, 1), {"method": "linear", "model": "sharp"}, "model applies to mlp-srgan and dictionary"),
        ((8, 8, 8), (4, 1, 1), {"method": "dictionary", "device": "cuda"}, "device applies to mlp-srgan"),
        ((8, 8, 8), (4, 1, 1), {"slab": 0.5}, "Slabs of 0.5 mm do not fit"),
        ((8, 8, 8), (4, 1, 1), {"spaceing": 1}, "no option 'spaceing'"),
    ],
)
def test_invalid_options_are_rejected(shape, spacing, options, message):
    with pytest.raises(ThinSliceError, match=message):
        pipeline.upsample_volume(make_axial_volume(np.zeros(shape), spacing), UpsampleOptions.from_keywords(**options))


@pytest.mark.parametrize("angle", [0, 0.3])
@pytest.mark.parametrize("method", ["mlp-srgan", "bspline"])
def test_output_is_resampled_to_like_grid(angle, method):
    def evaluate_field(grid):
        return (500 + 100 * np.sin(compute_world_positions(grid) @ [0.05, 0.07, 0.04])).astype(np.float32)

    scan = make_axial_volume(np.zeros((12, 40, 40)))
    like = Grid((9, 10, 11), np.array([12.3, 14.1, 15.7]), Rotation.from_rotvec([angle, 0, 0]).as_matrix() * 1.3)
    result = pipeline.upsample_volume(
        scan.with_voxels(evaluate_field(scan.grid)), UpsampleOptions(method), like=like
    ).volume
    assert result.grid.matches_grid(like)
    assert np.abs(result.voxels - evaluate_field(like)).max() < 4


def test_non_overlapping_grid_is_rejected(thick_scan):
    with pytest.raises(ThinSliceError, match="do not overlap"):
        resample_to_grid(thick_scan, Grid((9, 9, 9), thick_scan.origin + 900, np.eye(3)))


@given(orders, flips, st.floats(1.5, 8))
def test_labels_keep_their_values_and_volumes(order, flipped, factor):
    z, y, x = np.indices((10, 30, 30))
    labels = np.where((4 * z - 18) ** 2 + (y - 15) ** 2 + (x - 15) ** 2 < 170, np.where(x < 15, 3, 200), 0).astype(
        np.uint8
    )
    labels[8, 1:4, 1:4] = 7
    stored = reorder_axes(make_axial_volume(labels), order, flipped)
    upsampled = pipeline.resample_labels(stored, UpsampleOptions(factor=factor)).voxels
    assert upsampled.dtype == np.uint8
    assert set(np.unique(upsampled)) == {0, 3, 7, 200}
    for value, tolerance in ((3, 0.05), (200, 0.05), (7, 0.4)):
        assert (upsampled == value).sum() / factor == pytest.approx((labels == value).sum(), rel=tolerance)
    # Label 7 is a 3 x 3 square in one slice. Up to 8 symmetric voxels tie in distance and are kept together,
    # which is large relative to its volume. In voxels the bound is tight, and the region never shrinks beyond rounding.
    assert -1 <= (upsampled == 7).sum() - 9 * factor <= 8


def test_label_outlines_are_smoother_than_repeated_slices():
    def make_ball(grid):
        return (np.linalg.norm(compute_world_positions(grid) - [20, 20, 22], axis=-1) < 16).astype(np.uint8)

    scan = make_axial_volume(np.zeros((12, 40, 40)))
    plan = make_plan(scan, UpsampleOptions())
    upsampled = pipeline.resample_labels(scan.with_voxels(make_ball(scan.grid)), UpsampleOptions()).voxels
    expected = make_ball(plan.target)
    assert (upsampled != expected).sum() < 0.6 * (make_ball(scan.grid).repeat(4, 0) != expected).sum()
    with pytest.raises(ThinSliceError, match="not on the scan's grid"):
        pipeline.upsample_volume(
            scan,
            UpsampleOptions(),
            pytest.fail,
            labels=[Volume(expected, plan.target.origin, plan.target.axis_vectors)],
        )


@given(generate_grids(), st.sampled_from(PLANES), st.one_of(st.none(), st.floats(1.3, 3)))
def test_reformat_preserves_world_ramp_and_axis_directions(grid, plane, slab):
    def evaluate_ramp(sample_grid):
        return compute_world_positions(sample_grid) @ [1.0, 2, 3]

    provenance = Provenance("upsampled", plane="axial")
    grid = Grid((9, 8, 10), grid.origin, grid.directions * [[0.7], [1], [1.2]])
    reformatted = reformat_volume(
        Volume(evaluate_ramp(grid), grid.origin, grid.axis_vectors, None, provenance),
        ReformatOptions(reformat=plane, slab=slab),
    )
    assert np.allclose(reformatted.voxels, evaluate_ramp(reformatted.grid), atol=0.4 if slab else 1e-6)
    assert np.allclose(np.abs(reformatted.grid.directions @ grid.directions.T).max(1), 1)
    assert abs(reformatted.grid.directions[0][2 - PLANES.index(plane)]) > 0.33
    assert not slab or reformatted.grid.spacing[0] == pytest.approx(slab)


@pytest.mark.parametrize("degrees", [-35, -19, 19, 35])
@pytest.mark.parametrize("about", "xyz")
def test_display_orientation_is_upright_for_steep_tilt(about, degrees):
    rotation = Rotation.from_euler(about, degrees, degrees=True).as_matrix().T
    grid = Grid((5, 6, 7), np.zeros(3), np.eye(3)[::-1] @ rotation)
    down_and_right = {
        "axial": [[0, 1, 0], [1, 0, 0]],
        "coronal": [[0, 0, -1], [1, 0, 0]],
        "sagittal": [[0, 0, -1], [0, 1, 0]],
    }
    for plane, expected in down_and_right.items():
        display_grid = Orientation.for_display(grid, plane).to_canonical_grid(grid)
        assert ((display_grid.directions[1:] * expected).sum(1) > 0.8).all()
