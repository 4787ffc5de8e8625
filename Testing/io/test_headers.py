"""Tests of header variants against nibabel and Slicer's reader, and of label map detection."""

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from thinslice import ThinSliceError
from thinslice.io.files import read_volume, write_volume
from thinslice.volumes.validation import is_label_map

VOXELS = np.random.default_rng(0).integers(5, 120, (10, 12, 6)).astype(np.int16)
MM_PER_UNIT = {"mm": 1, "unknown": 1, "meter": 1000, "micron": 0.001}


@st.composite
def draw_affine(draw):
    affine = np.eye(4)
    rotation = Rotation.from_rotvec(draw(st.tuples(*[st.floats(-1.5, 1.5)] * 3))).as_matrix()
    affine[:3, :3] = rotation * [draw(st.sampled_from([0.9, -0.9])), 0.8, 4]
    affine[:3, 3] = draw(st.tuples(*[st.floats(-90, 90)] * 3))
    return affine


def compute_center(affine, shape):
    return nib.affines.apply_affine(affine, (np.array(shape) - 1) / 2)


def assert_overlays(result, scan, result_affine, scan_affine, atol=2e-3):
    assert np.allclose(compute_center(result_affine, result.shape), compute_center(scan_affine, scan.shape), atol=atol)
    assert np.allclose(result_affine[:3, :3] * [1, 1, 2], scan_affine[:3, :3], atol=atol)


@given(
    draw_affine(),
    st.sampled_from([(nib.Nifti1Image, ".nii.gz"), (nib.Nifti2Image, ".nii"), (nib.Nifti1Pair, ".hdr")]),
    st.tuples(st.integers(0, 4), st.integers(0, 4)).filter(any),
    st.sampled_from([0, 8]),
    st.sampled_from(list(MM_PER_UNIT)),
    st.sampled_from([(1, 0), (0.25, -7)]),
)
def test_result_overlays_scan_by_sform_and_qform(
    run_cli, tmp_path, affine, file_format, codes, qform_offset_mm, unit, scaling
):
    mm_to_unit = np.diag([*[1 / MM_PER_UNIT[unit]] * 3, 1])
    image = file_format[0](VOXELS, None)
    image.set_qform(mm_to_unit @ nib.affines.from_matvec(np.eye(3), [qform_offset_mm, 0, 0]) @ affine, codes[1])
    image.set_sform(mm_to_unit @ affine, codes[0])
    image.header.set_xyzt_units(unit)
    image.header.set_slope_inter(*scaling)
    nib.save(image, path := tmp_path / f"in{file_format[1]}")
    run_cli("upsample", path, tmp_path / "out.nii", "--method=linear", "--factor=2", "--overwrite")
    scan = nib.load(path)
    result = nib.load(tmp_path / "out.nii")
    assert result.get_fdata().mean() == pytest.approx(scan.get_fdata().mean(), abs=0.01)
    assert read_volume(path).grid.spacing == pytest.approx([4, 0.8, 0.9], rel=1e-4)
    for getter_name in ("get_sform", "get_qform"):
        (scan_affine, scan_code), (result_affine, result_code) = (
            getattr(loaded_image, getter_name)(coded=True) for loaded_image in (scan, result)
        )
        assert_overlays(
            result, scan, result_affine, scan_affine if scan_code else scan.affine, 5e-3 / MM_PER_UNIT[unit]
        )
        assert result_code == scan_code or not scan_code
    assert any("disagree" in notice for notice in read_volume(path).header.notices) == bool(
        qform_offset_mm and all(codes)
    )


@given(draw_affine())
def test_mgz_result_overlays_mgz_scan(run_cli, tmp_path, affine):
    nib.save(nib.MGHImage(VOXELS, affine), tmp_path / "in.mgz")
    run_cli("upsample", tmp_path / "in.mgz", tmp_path / "out.mgz", "--method=linear", "--factor=2", "--overwrite")
    scan, result = (nib.load(tmp_path / name) for name in ("in.mgz", "out.mgz"))
    assert_overlays(result, scan, result.affine, scan.affine)


def test_analyze_matches_nibabel_and_reports_missing_orientation(tmp_path):
    image = nib.Spm2AnalyzeImage(VOXELS, None)
    image.header.set_zooms((1, 1, 4))
    image.header.set_slope_inter(0.5)
    nib.save(image, tmp_path / "a.img")
    volume = read_volume(tmp_path / "a.img")
    expected = nib.load(tmp_path / "a.img")
    assert np.allclose(volume.voxels.T, expected.get_fdata())
    assert np.allclose(volume.grid.affine, expected.affine)
    assert "holds no orientation" in volume.header.notices[0]


def test_nrrd_centimeters_are_converted_to_mm(tmp_path):
    header = "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 2 2 2\nspace: left-posterior-superior\nencoding: raw\n"
    header += 'space directions: (0.1,0,0) (0,0.1,0) (0,0,0.4)\nspace units: "cm" "cm" "cm"\nspace origin: (1,2,3)\n\n'
    (tmp_path / "a.nrrd").write_bytes(header.encode() + bytes(8))
    volume = read_volume(tmp_path / "a.nrrd")
    assert [*volume.grid.spacing, *volume.origin] == pytest.approx([4, 1, 1, 10, 20, 30])


def test_edge_case_files_read_as_expected(real_data_directory):
    directory = real_data_directory / "awkward"
    reference = read_volume(directory / "clean.nii")
    for name in ("nifti2.nii", "dicom_monochrome1", "dicom_comma", "dicom_zero_spacing", "dicom_two_folders"):
        volume = read_volume(directory / name)
        assert np.array_equal(np.sort(volume.voxels, None), np.sort(reference.voxels, None)), name
        assert volume.grid.spacing == pytest.approx([5, 1, 1])
    assert read_volume(directory / "spm_analyze.img").voxels.max() == pytest.approx(779, abs=0.1)
    assert read_volume(directory / "dicom_comma").thickness == 4.25
    assert read_volume(directory / "dicom_series_2_and_3", "2").voxels.max() == 779
    assert is_label_map(read_volume(directory / "labels_0_17_53.nii").voxels)
    with pytest.raises(ThinSliceError, match="cut short"):
        read_volume(directory / "half.mha")


@pytest.mark.parametrize("value", [1, 5, 100, 255])
def test_mask_of_any_value_is_rejected_without_as_scan(run_cli, run_cli_expect_error, thick_scan, tmp_path, value):
    mask = ndimage.binary_opening(thick_scan.voxels > 300, np.ones((1, 3, 3)))
    write_volume(thick_scan.with_voxels(mask.astype(np.uint8) * value), tmp_path / "a.nii")
    arguments = ["upsample", tmp_path / "a.nii", tmp_path / "out.nii", "--method=linear"]
    assert "pass --as-scan" in run_cli_expect_error(*arguments)
    run_cli(*arguments, "--as-scan")


def test_label_map_detection_on_real_volumes_at_several_bit_depths(real_data_directory):
    paths = [*real_data_directory.glob("*/*.nii.gz"), *real_data_directory.glob("clinical/dicom*")]
    for path in (path for path in paths if not path.name.startswith("nibabel_")):
        voxels = read_volume(path).voxels[::4].astype(np.float32)
        if path.name.endswith("_lesion.nii.gz"):
            assert is_label_map(voxels), path
            continue
        for peak in (63, 127, 255, 4095):
            assert not is_label_map(np.rint(voxels * (peak / voxels.max()))), (path, peak)
