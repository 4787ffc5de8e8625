"""Header fields and stored values that readers interpret differently, or that are rounded."""

import gzip

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scans import make_textured_stack, write_dicom, write_enhanced_dicom
from scipy.spatial.transform import Rotation

import thinslice
from thinslice import ThinSliceError
from thinslice.io.files import read_volume, write_volume
from thinslice.io.quantization import choose_quantization
from thinslice.volumes.validation import is_label_map

SCAN = make_textured_stack()
AFFINE = np.diag([-1.0, 1, 5, 1])


def write_patched_nifti(path, voxels=SCAN.voxels, affine=AFFINE, **fields):
    """Write a NIfTI file with both forms, and then set the header's `fields` without nibabel's validation."""
    image = nib.Nifti1Image(voxels.T, affine)
    image.set_qform(affine, 1)
    content = image.to_bytes()
    header = nib.Nifti1Header(content[:348], check=False)
    for name, value in fields.items():
        header[name] = value
    path.write_bytes(header.binaryblock + content[348:])
    return path


def write_nrrd(path, *fields):
    lines = ["NRRD0004", "type: float", "dimension: 3", "sizes: 32 32 6", "space: left-posterior-superior", *fields]
    path.write_bytes("\n".join([*lines, "endian: little", "encoding: raw\n\n"]).encode() + SCAN.voxels.tobytes())
    return path


def test_result_of_scan_without_orientation_overlays_it_in_nibabel_and_itk(run_cli, tmp_path):
    path = write_patched_nifti(tmp_path / "in.nii", sform_code=0, qform_code=0)
    run_cli("upsample", path, tmp_path / "out.nii", "--method=linear")
    assert np.allclose(read_volume(tmp_path / "out.nii").grid.center, read_volume(path).grid.center)
    scan, result = (sitk.ReadImage(tmp_path / name) for name in ("in.nii", "out.nii"))
    scan_center, result_center = (
        image.TransformContinuousIndexToPhysicalPoint([(size - 1) / 2 for size in image.GetSize()])
        for image in (scan, result)
    )
    assert result_center == pytest.approx(scan_center, abs=1e-3)


@pytest.mark.parametrize(
    "fields",
    [
        {"vox_offset": 0},
        {"sform_code": 7, "qform_code": 0},
        {"sform_code": 0, "pixdim": [-0.5, 1, 1, 5, 1, 1, 1, 1]},
        {"sform_code": 0, "quatern_c": 1.0001},
        {"quatern_b": np.nan},
        {"scl_slope": 0, "scl_inter": 7},
    ],
    ids=str,
)
def test_irregular_nifti_field_gets_the_standard_reading(tmp_path, fields):
    volume = read_volume(write_patched_nifti(tmp_path / "in.nii", **fields))
    assert np.array_equal(volume.voxels, SCAN.voxels)
    assert np.allclose(volume.grid.affine, AFFINE, atol=1e-4)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"pixdim": [1, 1, 1, 0, 1, 1, 1, 1]}, "pixdim"),
        ({"pixdim": [1, -1, 1, 5, 1, 1, 1, 1]}, "pixdim"),
        ({"quatern_b": 0.8}, "quaternion"),
    ],
)
def test_qform_without_a_standard_reading_is_refused(tmp_path, fields, cause):
    with pytest.raises(ThinSliceError, match=cause):
        read_volume(write_patched_nifti(tmp_path / "in.nii", sform_code=0, **fields))


@given(st.tuples(*[st.floats(-0.3, 0.3)] * 2), st.floats(179, 180), st.integers(4, 7))
def test_rounded_quaternion_does_not_make_the_forms_disagree(tmp_path, tilt, degrees, decimals):
    axis = np.array([tilt[0], 1, tilt[1]])
    rotation = Rotation.from_rotvec(axis / np.linalg.norm(axis) * degrees, degrees=True)
    affine = nib.affines.from_matvec(rotation.as_matrix() * [0.5, 0.5, 5])
    components = rotation.as_quat(canonical=True)[:3].round(decimals)
    fields = dict(zip(("quatern_b", "quatern_c", "quatern_d"), components, strict=True))
    assert read_volume(write_patched_nifti(tmp_path / "in.nii", affine=affine, **fields)).header.notices == ()


def test_mask_with_a_rounded_slope_is_still_a_label_map(run_cli, tmp_path):
    mask = (SCAN.voxels > 600).astype(np.uint8) * 255
    path = write_patched_nifti(tmp_path / "mask.nii", mask, scl_slope=0.003922, scl_inter=0)
    assert is_label_map(read_volume(path).voxels)
    scan_path = write_patched_nifti(tmp_path / "in.nii")
    run_cli("upsample", scan_path, tmp_path / "out.nii", "--method=linear", "--labels", path, tmp_path / "labels.nii")
    assert np.unique(read_volume(tmp_path / "labels.nii").voxels).tolist() == [0, 1]


@pytest.mark.parametrize("factor", [2, 2.5, 3, 4])
def test_replicated_pixels_do_not_change_what_a_volume_is_taken_for(factor):
    indices = (np.arange(32 * factor) / factor).astype(int)
    atlas = np.random.default_rng(0).integers(1, 200, (6, 8, 8)).repeat(4, 1).repeat(4, 2)
    volumes = (SCAN.voxels, SCAN.voxels // 250, atlas)
    assert [is_label_map(voxels[:, indices][:, :, indices]) for voxels in volumes] == [False, True, True]


@pytest.mark.parametrize(("thicknesses", "expected"), [("nan nan 0.4", 4), ("0.1 0.1 0.3", 3), ("0.1 0.1 NaN", None)])
def test_nrrd_thickness_is_that_of_the_slice_axis(tmp_path, thicknesses, expected):
    fields = ("space directions: (0.1,0,0) (0,0.1,0) (0,0,0.5)", 'space units: "cm" "cm" "cm"')
    path = write_nrrd(tmp_path / "in.nrrd", *fields, f"thicknesses: {thicknesses}")
    assert read_volume(path).thickness == pytest.approx(expected)


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
def test_result_of_a_nrrd_in_centimeters_overlays_it_in_simpleitk(run_cli, tmp_path, suffix):
    fields = ("space directions: (0.1,0,0) (0,0.1,0) (0,0,0.5)", 'space units: "cm" "cm" "cm"', "space origin: (1,2,3)")
    output = tmp_path / f"out{suffix}"
    run_cli("upsample", write_nrrd(tmp_path / "in.nrrd", *fields), output, "--method=linear")
    image = sitk.ReadImage(output)
    assert [*image.GetSpacing(), *image.GetOrigin()] == pytest.approx([0.1, 0.1, 0.1, 1, 2, 2.8])
    assert read_volume(output).grid.spacing == pytest.approx([1, 1, 1])


def test_mgz_with_an_intent_in_its_version_is_read(tmp_path):
    content = nib.MGHImage(SCAN.voxels.T, AFFINE).to_bytes()
    (tmp_path / "in.mgz").write_bytes(gzip.compress((257).to_bytes(4) + content[4:]))
    assert np.array_equal(read_volume(tmp_path / "in.mgz").voxels, SCAN.voxels)


@pytest.mark.parametrize("suffix", [".img", ".nii", ".png"])
def test_dicom_is_recognized_by_content(tmp_path, suffix):
    write_enhanced_dicom(SCAN, path := tmp_path / f"scan{suffix}")
    volume = read_volume(path)
    assert np.array_equal(volume.voxels, SCAN.voxels)
    assert volume.thickness == 3


def test_batch_finds_dicom_files_named_img(tmp_path):
    write_dicom(SCAN, tmp_path / "in", names=[f"{index}.img" for index in range(6)])
    assert [row["status"] for row in thinslice.batch(tmp_path / "in", tmp_path / "out", "linear")] == ["done"]


def test_int16_resolves_the_foreground_of_a_map_with_an_outlier(run_cli, tmp_path):
    voxels = SCAN.voxels / 600
    voxels[0, 0, 0] = 400
    write_volume(SCAN.with_voxels(voxels), tmp_path / "ratio.nii")
    run_cli("upsample", tmp_path / "ratio.nii", tmp_path / "out.nii", "--int16", "--method=linear")
    image = nib.load(tmp_path / "out.nii")
    assert image.dataobj.slope == pytest.approx(0.0125, rel=0.05)
    assert len(np.unique(image.get_fdata()[12:20, 12:20])) > 30


@given(st.floats(-6, 7), st.floats(0, 6))
def test_quantization_resolves_the_foreground_or_refuses(scale_exponent, outlier_exponent):
    scale = 10**scale_exponent
    voxels = (SCAN.voxels + 0.3) / 600 * scale
    voxels[0, 0, 0] = scale * 10**outlier_exponent
    if outlier_exponent > 3.7:
        with pytest.raises(ThinSliceError, match="cannot hold both"):
            choose_quantization(voxels)
    elif outlier_exponent < 3.4:
        slope, _ = choose_quantization(voxels)
        assert voxels.max() / 65535 <= slope < scale / 20


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_int16_refuses_non_finite_values(tmp_path, value):
    voxels = SCAN.voxels.copy()
    voxels[0, 0, 0] = value
    with pytest.raises(ThinSliceError, match="1 voxels are NaN or infinite"):
        thinslice.write((voxels.T, AFFINE), tmp_path / "out.nii", int16=True)


def test_unfetched_datalad_link_is_explained_without_its_target(run_cli_expect_error, tmp_path):
    (tmp_path / "in").mkdir()
    (link := tmp_path / "in" / "scan.nii.gz").symlink_to("../.git/annex/Doe_Jane.nii.gz")
    (row,) = thinslice.batch(tmp_path / "in", tmp_path / "out", "linear")
    for message in (run_cli_expect_error("upsample", link, tmp_path / "out.nii"), row["message"]):
        assert "datalad get" in message
        assert "Doe_Jane" not in message
