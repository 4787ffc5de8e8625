"""The output grid: its NIfTI forms, its description, and label maps on it."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scans import make_axial_volume, make_textured_stack
from scipy import ndimage
from scipy.spatial.transform import Rotation

from thinslice import pipeline
from thinslice.io.files import write_volume
from thinslice.settings import UpsampleOptions
from thinslice.volumes.volume import Grid, NiftiTransforms, VolumeMetadata

SCAN = make_textured_stack((12, 40, 40))
LINEAR_OPTIONS = UpsampleOptions("linear")


def make_small_labels():
    """Return labels 1, 2 and 3, of 360, 20 and 5 cubic mm."""
    labels = np.zeros(SCAN.voxels.shape, np.uint8)
    labels[4:6, 12:18, 12:18], labels[8, 26:28, 26:28], labels[2, 22, 22] = 1, 2, 3
    return SCAN.with_voxels(labels)


def make_centered_grid(spacing, rotation_vector=(0, 0, 0), shift=(0, 0, 0)):
    axis_vectors = np.diag(spacing)[:, ::-1] @ Rotation.from_rotvec(rotation_vector).as_matrix()
    shape = np.ceil(64 / np.array(spacing)).astype(int)
    return Grid(tuple(shape.tolist()), SCAN.grid.center + shift - (shape - 1) / 2 @ axis_vectors, axis_vectors)


def measure_volumes(labels):
    return np.bincount(labels.voxels.ravel(), minlength=4)[1:] * labels.grid.spacing.prod()


def with_forms(volume, *forms):
    return replace(volume, header=VolumeMetadata(forms=NiftiTransforms(*forms)))


def test_voxel_option_keeps_the_offset_of_the_qform(run_cli, tmp_path):
    offset = nib.affines.from_matvec(np.eye(3), [8, 5, 0])
    write_volume(with_forms(SCAN, 2, 1, offset.tolist()), tmp_path / "in.nii")
    run_cli("upsample", tmp_path / "in.nii", tmp_path / "out.nii", "--method=linear", "--voxel=2")
    result = nib.load(tmp_path / "out.nii")
    assert np.allclose(result.get_qform(), offset @ result.get_sform(), atol=1e-3)


def test_result_aligned_to_a_template_takes_its_form_codes(run_cli, tmp_path):
    write_volume(SCAN, tmp_path / "in.nii")
    write_volume(with_forms(pipeline.upsample_volume(SCAN, LINEAR_OPTIONS).volume, 4, 4), tmp_path / "template.nii")
    arguments = ["--method=linear", "--align", "--like", tmp_path / "template.nii"]
    run_cli("upsample", tmp_path / "in.nii", tmp_path / "out.nii", *arguments)
    header = nib.load(tmp_path / "out.nii").header
    assert (header["sform_code"], header["qform_code"]) == (4, 4)


@pytest.mark.parametrize("options", [[], ["--voxel=1.5"], ["--reformat=coronal", "--slab=3"]], ids=str)
def test_printed_size_is_the_written_one(run_cli, tmp_path, options):
    write_volume(SCAN, tmp_path / "in.nii")
    output = run_cli("upsample", tmp_path / "in.nii", tmp_path / "out.nii", "--method=linear", *options)
    assert " x ".join(map(str, nib.load(tmp_path / "out.nii").shape)) + " voxels" in output


@pytest.mark.parametrize(
    ("spacing", "expected"),
    [((5, 1, 1), "undoes the upsampling"), ((1, 5, 1), "discards in-plane detail"), ((1.5, 1.5, 1.5), "")],
)
def test_thick_output_grid_gives_a_notice(spacing, expected):
    result = pipeline.upsample_volume(SCAN, LINEAR_OPTIONS, like=make_centered_grid(spacing))
    assert [expected in notice for notice in result.notices] == [True] * bool(expected)
    assert " x ".join(map(str, result.volume.voxels.shape[::-1])) in result.plan.describe()


@pytest.mark.parametrize("options", [{}, {"factor": 4}, {"voxel": 1.5}, {"reformat": "coronal", "slab": 3}], ids=str)
def test_small_labels_keep_their_volumes(options):
    result = pipeline.resample_labels(make_small_labels(), UpsampleOptions(**options))
    assert measure_volumes(result) == pytest.approx([360, 20, 5], abs=0.51 * result.grid.spacing.prod())


@given(st.floats(0.9, 2.5), st.tuples(*[st.floats(-0.5, 0.5)] * 3), st.tuples(*[st.floats(-2, 2)] * 3))
def test_small_labels_keep_their_volumes_and_positions_on_any_grid(spacing, rotation_vector, shift):
    labels = make_small_labels()
    result = pipeline.resample_labels(labels, LINEAR_OPTIONS, make_centered_grid([spacing] * 3, rotation_vector, shift))
    assert measure_volumes(result) == pytest.approx([360, 20, 5], abs=max(spacing**3, 2.4))
    for value in (1, 2, 3):
        before, after = (
            volume.origin + np.array(ndimage.center_of_mass(volume.voxels == value)) @ volume.axis_vectors
            for volume in (labels, result)
        )
        assert np.linalg.norm(after - before) < spacing + 0.5


def test_adjacent_labels_leave_no_background_between_them():
    voxels = np.random.default_rng(0).integers(1, 30, (4, 5, 5)).repeat(2, 0).repeat(4, 1).repeat(4, 2)
    assert pipeline.resample_labels(make_axial_volume(voxels), UpsampleOptions(voxel=1.7)).voxels.all()


def test_label_outside_the_output_grid_gives_a_notice():
    like = make_centered_grid((1, 1, 1), shift=(0, 0, 22))
    (notice,) = pipeline.upsample_volume(SCAN, LINEAR_OPTIONS, like=like, labels=[make_small_labels()]).notices
    assert "label 3 from 5 to 0" in notice
