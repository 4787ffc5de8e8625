"""Fusing stacks, and aligning with another volume."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scans import assert_same_in_world, make_axial_volume, reorder_axes, tilt_volume, write_dicom
from scipy import ndimage
from scipy.spatial.transform import Rotation

import thinslice
from thinslice import pipeline
from thinslice.errors import FusionError
from thinslice.io.files import read_volume, write_volume
from thinslice.methods.fusion.forward_model import FourierGrid, SliceAlignedOperator, StackForwardOperator
from thinslice.pipeline.correlation_registration import maximize_correlation
from thinslice.quality.metrics import compute_psnr_gain
from thinslice.settings import UpsampleOptions
from thinslice.volumes.regrid import resample_to_grid
from thinslice.volumes.rigid_transform import RigidTransform
from thinslice.volumes.simulation import simulate_thick_slices
from thinslice.volumes.slice_model import SliceModel

SLICE_MODEL = SliceModel(4, 3.5)
INNER = np.s_[6:-6, 6:-6, 6:-6]
BSPLINE_OPTIONS = UpsampleOptions("bspline")


def make_textured_ellipsoid(seed=0):
    """Return an ellipsoid of random texture. Each `seed` represents a different subject."""
    texture = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(64, 64, 64)), 1.6)
    inside = np.linalg.norm((np.indices(texture.shape).T - 31.5) / [28, 30, 26], axis=-1).T < 1
    return make_axial_volume(
        np.float32(ndimage.gaussian_filter(inside * (500 + 130 * np.tanh(texture / texture.std())), 0.5)), (1, 1, 1)
    )


def move_volume(volume, degrees=(2, -3, 1), shift=(2, -1, 3)):
    rotation = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    return resample_to_grid(
        RigidTransform.from_center(volume.grid.center, rotation, np.array(shift)).apply_to_volume(volume), volume.grid
    )


def simulate_stack(volume, plane="coronal", seed=1, noise=0.01):
    return simulate_thick_slices(volume, SLICE_MODEL, plane, noise, seed)


GROUND_TRUTH = make_textured_ellipsoid()
SCAN = simulate_stack(GROUND_TRUTH, "axial", 0)
UNFUSED = pipeline.upsample_volume(SCAN, BSPLINE_OPTIONS).volume


def fuse_with_scan(*stacks, options=BSPLINE_OPTIONS, **keywords):
    return pipeline.upsample_volume(
        SCAN, options, stacks=[(f"stack {n}", each) for n, each in enumerate(stacks, 2)], **keywords
    )


def compute_gain_db(result, region=INNER, baseline=UNFUSED):
    return compute_psnr_gain(result.volume.voxels[region], baseline.voxels[region], GROUND_TRUTH.voxels[region])


@settings(max_examples=10)
@given(st.tuples(*[st.floats(-3, 3)] * 3), st.floats(2.5, 6), st.sampled_from(["auto", "gaussian", "flat-top"]))
def test_forward_operator_matches_slice_model_at_any_angle(rotation_vector, thickness, profile):
    wave = np.array([0.2, -0.3, 0.25])
    fourier_grid = FourierGrid(GROUND_TRUTH.grid)
    directions = Rotation.from_rotvec(rotation_vector).as_matrix() * [[5], [1.1], [0.9]]
    grid = replace(
        GROUND_TRUTH.grid,
        shape=(4, 9, 9),
        origin=GROUND_TRUTH.grid.center - [1.5, 4, 4] @ directions,
        axis_vectors=directions,
    )

    def compute_phase(sample_grid):
        return (
            np.moveaxis(np.indices(sample_grid.shape), 0, -1) @ sample_grid.axis_vectors + sample_grid.origin
        ) @ wave

    slice_model = SliceModel(5, thickness, profile)
    offsets = np.linspace(-3, 3, 601)
    expected_gain = slice_model.build_forward_matrix(1, offsets)[0] @ np.cos(offsets * (directions[0] @ wave))
    operator = StackForwardOperator(fourier_grid, grid, slice_model)
    simulated = operator.simulate_stack(
        fourier_grid.compute_fft(fourier_grid.pad_voxels(np.float32(np.cos(compute_phase(GROUND_TRUTH.grid))))),
        operator.valid_mask,
    )
    assert np.allclose(simulated, expected_gain * np.cos(compute_phase(grid)), atol=0.01)


def test_each_stack_improves_psnr_despite_motion_gain_bias_and_contrast():
    second = simulate_stack(move_volume(GROUND_TRUTH))
    biased = second.with_voxels(3 * np.abs(second.voxels) ** 1.2 * np.linspace(0.85, 1.15, 64, dtype=np.float32))
    fractions = []
    two_stacks = fuse_with_scan(biased, progress=fractions.append)
    three_stacks = fuse_with_scan(biased, simulate_stack(move_volume(GROUND_TRUTH, (-2, 1, 2)), "sagittal", 2))
    assert 3 < compute_gain_db(two_stacks) < compute_gain_db(three_stacks) - 0.5
    assert two_stacks.volume.grid.matches_grid(UNFUSED.grid)
    assert (
        two_stacks.stack_alignments[0].rotation_degrees,
        two_stacks.stack_alignments[0].translation_mm,
    ) == pytest.approx((3.75, 3.74), abs=0.3)
    assert two_stacks.stack_alignments[0].local_correlation > 0.8
    assert three_stacks.label == "bspline, 3 stacks"
    assert fractions == sorted(fractions)
    assert np.array_equal(fuse_with_scan(biased).volume.voxels, two_stacks.volume.voxels)
    assert_same_in_world(two_stacks.volume, fuse_with_scan(reorder_axes(biased, (2, 0, 1), (0,))).volume, 1e-3)


def test_oblique_stack_with_different_spacing_improves_psnr():
    grid = tilt_volume(make_axial_volume(np.zeros((100, 70, 100)), (0.7, 1, 0.7))).grid
    high_resolution = resample_to_grid(
        GROUND_TRUTH, replace(grid, origin=grid.origin + GROUND_TRUTH.grid.center - grid.center)
    )
    assert (
        compute_gain_db(fuse_with_scan(simulate_thick_slices(high_resolution, SliceModel(5, 3), "coronal", 0.01))) > 2.5
    )


def test_parallel_stack_offset_by_half_slice_improves_psnr():
    assert (
        compute_gain_db(fuse_with_scan(simulate_stack(GROUND_TRUTH.crop_to_bbox(np.s_[2:62, 0:64, 0:64]), "axial"))) > 1
    )


def test_region_covered_only_by_first_stack_is_unchanged():
    result = fuse_with_scan(simulate_stack(GROUND_TRUTH).crop_to_bbox(np.s_[0:64, 0:8, 0:64]))
    difference = np.abs(result.volume.voxels - UNFUSED.voxels)
    assert compute_gain_db(result, np.s_[6:-6, 8:26, 6:-6]) > 3
    assert compute_gain_db(result, np.s_[6:-6, 26:38, 6:-6]) > 0
    assert difference[:, 44:].max() < 0.02 * 500


@pytest.mark.parametrize("stripped_planes", [("coronal",), ("axial", "coronal")])
@pytest.mark.parametrize("mask_value", [0, -3024])
def test_mask_of_any_stack_is_not_fused_as_anatomy(stripped_planes, mask_value):
    def compute_radius(volume):
        points = np.moveaxis(np.indices(volume.voxels.shape), 0, -1) @ volume.axis_vectors + volume.origin
        return np.linalg.norm(points - GROUND_TRUTH.grid.center, axis=-1)

    first, second = (
        stack.with_voxels(np.where(compute_radius(stack) < 21, stack.voxels, np.float32(mask_value)))
        if plane in stripped_planes
        else stack
        for plane, stack in (("axial", SCAN), ("coronal", simulate_stack(GROUND_TRUTH)))
    )
    mask = first.with_voxels(np.uint8(first.voxels != mask_value)) if "axial" in stripped_planes else None
    single = pipeline.upsample_volume(first, BSPLINE_OPTIONS, mask=mask).volume
    result = pipeline.upsample_volume(first, BSPLINE_OPTIONS, stacks=[("second", second)], mask=mask)
    radius = compute_radius(GROUND_TRUTH)
    is_excluded = single.voxels == mask_value
    rim = (radius > 17) & (radius < 24) & ~is_excluded
    assert result.stack_alignments[0].translation_mm < 0.1
    assert compute_gain_db(result, radius < 17, single) > 2.5
    assert compute_gain_db(result, rim, single) > 0
    assert abs(np.mean((result.volume.voxels - single.voxels)[rim])) < 0.01 * 500
    assert mask is None or np.array_equal(result.volume.voxels == mask_value, is_excluded)


@settings(max_examples=10)
@given(st.floats(-2, 2), st.floats(2, 5), st.integers(0, 100))
def test_slice_aligned_operator_matches_general_operator(offset_mm, spacing_mm, seed):
    generator = np.random.default_rng(seed)
    fourier_grid = FourierGrid(make_axial_volume(np.zeros((22, 12, 10)), (1, 1, 1)).grid)
    grid = make_axial_volume(np.zeros((4, 9, 8)), (spacing_mm, 1.2, 1.1)).grid
    grid = replace(grid, origin=np.add(fourier_grid.grid.origin, [0.3, 0.2, 4 + offset_mm]))
    spectrum = fourier_grid.compute_fft(generator.standard_normal(fourier_grid.shape, np.float32))
    results = []
    for operator_class in (StackForwardOperator, SliceAlignedOperator):
        operator = operator_class(fourier_grid, grid, SliceModel(spacing_mm, 4))
        sampler = operator.build_sampling_matrix(np.float32(operator.valid_mask))
        pixels = sampler @ operator.apply_blur(spectrum).ravel()
        adjoint = fourier_grid.compute_inverse_fft(operator.apply_blur_adjoint(pixels @ sampler))
        results.append((pixels, adjoint, operator.simulate_stack(spectrum, operator.valid_mask)))
    for expected, actual in zip(*results, strict=True):
        assert np.abs(actual - expected).max() < 0.02 * np.abs(expected).max()


@settings(max_examples=8)
@given(st.tuples(*[st.floats(-3, 3)] * 3), st.tuples(*[st.floats(-2, 2)] * 3))
def test_correlation_registration_recovers_a_rigid_transform(degrees, shift):
    reference = GROUND_TRUTH.with_voxels(ndimage.gaussian_filter(GROUND_TRUTH.voxels, 1))
    rotation = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    block = reference.crop_to_bbox(np.s_[20:44, 20:44, 20:44])
    moving = RigidTransform.from_center(block.grid.center, rotation, np.array(shift)).apply_to_volume(block)
    moving = moving.with_voxels(2 * moving.voxels + 100)
    transform = maximize_correlation(moving, reference, np.ones(moving.voxels.shape, bool), RigidTransform())
    assert np.allclose(transform.apply_to_volume(moving).origin, block.origin, atol=0.02)
    assert np.allclose(transform.rotation, rotation.T, atol=1e-3)


def test_local_inconsistency_falls_back_to_first_stack():
    corrupted = simulate_stack(GROUND_TRUTH)
    region = np.s_[26:38, 26:38, 26:38]
    corrupted.voxels[22:42, 5:11, 22:42] = simulate_stack(make_textured_ellipsoid(7)).voxels[22:42, 5:11, 22:42]
    corrupted.voxels[:, 12] = np.roll(corrupted.voxels[:, 12], 5, 0)
    result = fuse_with_scan(corrupted)
    # The region holds another subject's texture, and confidence falls smoothly, so a little of it remains (-1.25 dB).
    # The bound keeps the RMS error within 19% of the first stack's.
    assert compute_gain_db(result, region) > -1.5
    assert compute_gain_db(result, np.s_[14:-14, 48:52, 14:-14]) > -1
    assert compute_gain_db(result, np.s_[14:-14, 8:16, 14:-14]) > 2


def test_noisy_stack_does_not_reduce_psnr():
    assert compute_gain_db(fuse_with_scan(simulate_stack(GROUND_TRUTH, noise=0.15))) > 0


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (simulate_stack(make_textured_ellipsoid(5)), "does not agree"),
        (
            simulate_stack(
                GROUND_TRUTH.with_voxels(
                    np.where(GROUND_TRUTH.voxels > 340, 1000 - GROUND_TRUTH.voxels, GROUND_TRUTH.voxels)
                )
            ),
            "does not agree",
        ),
        (simulate_stack(GROUND_TRUTH.with_voxels(0 * GROUND_TRUTH.voxels), noise=0), "too little anatomy"),
        (GROUND_TRUTH, "is no stack of thick slices"),
    ],
    ids=["another person", "another contrast", "blank", "isotropic"],
)
def test_unusable_stack_is_rejected_by_name(other, cause):
    with pytest.raises(FusionError, match=f"^stack 3 .*{cause}") as raised:
        fuse_with_scan(simulate_stack(GROUND_TRUTH), other)
    assert raised.value.stack_name == "stack 3"


def test_cli_fuses_dicom_series_with_labels_uncertainty_and_reformat(run_cli, run_cli_expect_error, tmp_path):
    coronal = reorder_axes(simulate_stack(GROUND_TRUTH), (1, 0, 2), ())
    source = tmp_path / "in"
    write_dicom(SCAN, source, series=3)
    (first, *_) = write_dicom(coronal, source, series=4)
    write_dicom(coronal, tmp_path / "other", PatientID="someone else")
    write_volume(SCAN.with_voxels((SCAN.voxels > 550).astype(np.uint8)), tmp_path / "labels.nii")
    arguments = ["upsample", source, tmp_path / "out", "--series=3", "--dicom", "--reformat=sagittal"]
    assert "other is of another patient" in run_cli_expect_error(*arguments, "--stacks", tmp_path / "other")
    extra_arguments = ["--uncertainty", tmp_path / "u.nii", "--labels", tmp_path / "labels.nii", tmp_path / "l.nii"]
    assert "Fused series 4: moved 0." in run_cli(*arguments, "--stacks", "4", *extra_arguments)
    header = pydicom.dcmread(tmp_path / "out" / "0001.dcm")
    assert header.SeriesDescription.startswith("Est 3 SAG 1mm mlp-srgan x2")
    assert pydicom.dcmread(first).SOPInstanceUID in [
        item.ReferencedSOPInstanceUID for item in header.SourceImageSequence
    ]
    assert read_volume(tmp_path / "u.nii").grid.matches_grid(read_volume(tmp_path / "l.nii").grid)


def test_simulate_evaluate_and_batch_accept_several_planes(run_cli, tmp_path):
    write_volume(GROUND_TRUTH, high_resolution := tmp_path / "fine.nii")
    (session_directory := tmp_path / "visit").mkdir()
    run_cli(
        "simulate", high_resolution, session_directory / "anna_flair.nii", "--planes", "coronal", "axial", "--motion=2"
    )
    write_volume(SCAN, session_directory / "anna_t2_axial.nii")
    write_volume(simulate_stack(make_textured_ellipsoid(5)), session_directory / "bob_flair_coronal.nii")
    rows = {row["scan"]: row for row in thinslice.batch(session_directory, tmp_path / "out", "bspline", fuse=True)}
    assert rows.pop("anna_flair_coronal.nii")["message"] == "It is fused with anna_flair_axial.nii."
    counts = {name: read_volume(tmp_path / "out" / row["output"]).provenance.fused for name, row in rows.items()}
    assert counts == {"anna_flair_axial.nii": 1, "anna_t2_axial.nii": 0, "bob_flair_coronal.nii": 0}
    scores = thinslice.evaluate(
        high_resolution, tmp_path / "scores", methods="bspline", planes=["axial", "coronal"], motion=2
    )
    assert scores.summary[-1]["method"] == "bspline, 2 stacks"
    assert scores.summary[-1]["inner"] > scores.summary[-2]["inner"] + 2


def test_batch_groups_series_for_fusion_by_study_and_timing(tmp_path):
    coronal = reorder_axes(simulate_stack(GROUND_TRUTH), (1, 0, 2), ())
    write_dicom(coronal, tmp_path / "in", series=2, EchoTime=95)
    write_dicom(SCAN, tmp_path / "in", series=3, EchoTime=100)
    write_dicom(coronal, tmp_path / "in", series=4, EchoTime=12)
    write_dicom(coronal, tmp_path / "in", series=5, EchoTime=100, StudyInstanceUID="1.9")
    rows = thinslice.batch(tmp_path / "in", tmp_path / "out", "linear", fuse=True)
    assert [(row["status"], "agreement" in row) for row in rows] == [
        ("skipped", False),
        ("done", True),
        *[("done", False)] * 2,
    ]


def test_align_registers_across_contrasts_and_misalignment_produces_notice(run_cli, run_cli_expect_error, tmp_path):
    displaced = move_volume(GROUND_TRUTH, (5, -4, 7), (6, -5, 4))
    other = displaced.with_voxels(np.where(displaced.voxels > 340, 1000 - displaced.voxels, displaced.voxels))
    unaligned, aligned = (
        pipeline.upsample_volume(SCAN, replace(BSPLINE_OPTIONS, align=align), like=other) for align in (False, True)
    )
    assert "off the volume whose grid" in unaligned.notices[0]
    assert not pipeline.upsample_volume(SCAN, BSPLINE_OPTIONS, like=GROUND_TRUTH).notices
    assert aligned.volume.grid.matches_grid(other.grid)
    assert (
        compute_psnr_gain(
            aligned.volume.voxels[INNER],
            move_volume(UNFUSED, (5, -4, 7), (6, -5, 4)).voxels[INNER],
            displaced.voxels[INNER],
        )
        > -0.5
    )
    write_dicom(SCAN, tmp_path / "in")
    write_volume(other, tmp_path / "t1.nii")
    arguments = ["upsample", tmp_path / "in", tmp_path / "out", "--align"]
    assert "frame of reference" in run_cli_expect_error(*arguments, "--dicom", "--like", tmp_path / "t1.nii")
    assert "nothing to align" in run_cli_expect_error("upsample", tmp_path / "in", tmp_path / "out.nii", "--align")


def test_real_repeats_in_other_postures_are_aligned(real_data_directory):
    left, right, prone = (
        read_volume(real_data_directory / "stacks" / f"head_{name}.nii.gz") for name in ("left", "right", "prone")
    )
    options = UpsampleOptions("linear", spacing=2)
    alignments = pipeline.upsample_volume(left, options, stacks=[("prone", prone), ("right", right)]).stack_alignments
    assert [alignment.local_correlation > 0.8 and alignment.rotation_degrees > 5 for alignment in alignments] == [
        True,
        True,
    ]
