"""Tests of file variants: each reads as the reference volume, or raises an error that names the cause."""

import gzip
import json
import shutil
import sys

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from scans import assert_same_in_world, make_axial_volume

from thinslice import ThinSliceError
from thinslice.io.files import read_volume, write_volume
from thinslice.volumes.sitk_conversion import convert_to_sitk

VOXELS = np.random.default_rng(0).integers(5, 120, (6, 12, 10))
REFERENCE_VOLUME = make_axial_volume(VOXELS.astype(np.float32))
AFFINE = np.diag([-1.0, -1, 4, 1])


def write_nifti(
    path, voxels=VOXELS, dtype="f4", affine=AFFINE, modify_image=lambda image: None, image_class=nib.Nifti1Image
):
    image = image_class(
        voxels.T.astype(dtype), affine, image_class.header_class(endianness=">" if dtype[0] == ">" else "<")
    )
    image.set_data_dtype(dtype)
    modify_image(image)
    nib.save(image, path)
    return path


def make_sheared_affine(shear):
    affine = AFFINE.copy()
    affine[1, 2] = shear
    return affine


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "i4", "f8", ">i2", ">f4"])
def test_reads_each_voxel_dtype(tmp_path, dtype):
    assert_same_in_world(REFERENCE_VOLUME, read_volume(write_nifti(tmp_path / "a.nii", dtype=dtype)), 0)


@pytest.mark.parametrize(
    "options",
    [
        {"voxels": VOXELS[None]},
        {"voxels": 2 * (VOXELS - 3), "dtype": "i2", "modify_image": lambda image: image.header.set_slope_inter(0.5, 3)},
        {"modify_image": lambda image: (image.set_qform(AFFINE, 1), image.set_sform(None, 0))},
        {"modify_image": lambda image: (image.set_qform(None, 0), image.set_sform(AFFINE, 1))},
        {"affine": AFFINE * [1e-3, 1e-3, 1e-3, 1], "modify_image": lambda image: image.header.set_xyzt_units("meter")},
    ],
    ids=["one frame", "scaled", "only a qform", "only an sform", "in metres"],
)
def test_reads_nifti_header_variants(tmp_path, options):
    assert_same_in_world(REFERENCE_VOLUME, read_volume(write_nifti(tmp_path / "a.nii.gz", **options)))


def test_accepts_sform_sheared_by_rounding(tmp_path):
    volume = read_volume(write_nifti(tmp_path / "a.nii", affine=make_sheared_affine(0.002)))
    assert np.array_equal(volume.voxels, VOXELS)
    assert np.allclose(volume.axis_vectors, REFERENCE_VOLUME.axis_vectors, atol=0.003)
    with pytest.raises(RuntimeError):
        sitk.ReadImage(tmp_path / "a.nii")  # the caller's SimpleITK still rejects the file


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha", ".mgz"])
@pytest.mark.parametrize("convert_case", [str, str.upper, str.title])
def test_round_trip_with_unicode_path_and_any_suffix_case(tmp_path, suffix, convert_case):
    path = tmp_path / "Zoë's scans" / ("頭 1.5 mm" + convert_case(suffix))
    path.parent.mkdir()
    write_volume(REFERENCE_VOLUME, path)
    assert list(path.parent.iterdir()) == [path]
    assert_same_in_world(REFERENCE_VOLUME, read_volume(path), 0)


@pytest.mark.parametrize("name", ["a.hdr", "a.img", "a.nhdr", "a.mhd"])
def test_detached_header_requires_its_data_file(tmp_path, name):
    sitk.WriteImage(convert_to_sitk(REFERENCE_VOLUME), tmp_path / name)
    assert_same_in_world(REFERENCE_VOLUME, read_volume(tmp_path / name), 0)
    for other in set(tmp_path.iterdir()) - {tmp_path / name}:
        other.unlink()
    with pytest.raises(ThinSliceError, match=r"Half of a pair|Cannot read"):
        read_volume(tmp_path / name)


def test_reads_upper_case_file_pair(tmp_path):
    write_nifti(tmp_path / "a.img", image_class=nib.Nifti1Pair)
    for suffix in (".hdr", ".img"):
        (tmp_path / f"a{suffix}").rename(tmp_path / f"A{suffix.upper()}")
    assert_same_in_world(REFERENCE_VOLUME, read_volume(tmp_path / "A.HDR"), 0)


def test_sibling_with_another_suffix_is_not_read_instead(tmp_path):
    write_nifti(tmp_path / "a.nii", VOXELS + 1)
    assert_same_in_world(REFERENCE_VOLUME, read_volume(write_nifti(tmp_path / "a.nii.gz")), 0)


@pytest.mark.parametrize("is_compressed", [True, False])
def test_compression_is_detected_from_content(tmp_path, is_compressed):
    raw_bytes = write_nifti(tmp_path / "plain.nii").read_bytes()
    path = tmp_path / ("a.nii" if is_compressed else "a.nii.gz")
    path.write_bytes(gzip.compress(raw_bytes) if is_compressed else raw_bytes)
    assert_same_in_world(REFERENCE_VOLUME, read_volume(path), 0)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha", ".mgz"])
@pytest.mark.parametrize("kept_fraction", [0, 0.05, 0.7, 0.995])
def test_truncated_file_is_rejected(tmp_path, suffix, kept_fraction):
    write_volume(REFERENCE_VOLUME, path := tmp_path / ("a" + suffix))
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    with pytest.raises(ThinSliceError, match="cut short"):
        read_volume(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"affine": make_sheared_affine(0.8)}, "sheared by 11.3 degrees"),
        ({"affine": make_sheared_affine(0.8), "modify_image": lambda image: image.set_qform(AFFINE, 1)}, "sheared"),
        ({"voxels": np.stack([VOXELS] * 3)}, "is a time series of 3"),
        ({"dtype": "c8"}, "Not a grey-scale volume"),
        ({"voxels": np.pad(np.ones((4, 8, 8)), 2)}, "label map"),
    ],
)
def test_unsupported_volume_is_rejected_without_output(tmp_path, run_cli_expect_error, options, message):
    assert message in run_cli_expect_error("upsample", write_nifti(tmp_path / "a.nii", **options), tmp_path / "out.nii")
    assert not (tmp_path / "out.nii").exists()


@pytest.mark.parametrize("is_compressed", [False, True])
def test_metaimage_with_too_few_voxels_is_rejected(tmp_path, is_compressed):
    sitk.WriteImage(convert_to_sitk(REFERENCE_VOLUME), path := tmp_path / "a.mha", is_compressed)
    assert_same_in_world(REFERENCE_VOLUME, read_volume(path), 0)
    path.write_bytes(path.read_bytes().replace(b"DimSize = 10 12 6", b"DimSize = 10 12 9"))
    with pytest.raises(ThinSliceError, match="cut short"):
        read_volume(path)


def test_color_volume_is_rejected(tmp_path):
    sitk.WriteImage(sitk.Image([4, 4, 4], sitk.sitkVectorUInt8, 3), tmp_path / "a.nrrd")
    with pytest.raises(ThinSliceError, match="3 values a voxel"):
        read_volume(tmp_path / "a.nrrd")


def test_oversized_volume_is_rejected_from_its_header(tmp_path):
    (tmp_path / "a.nrrd").write_text(
        "NRRD0004\ntype: float\ndimension: 3\nsizes: 4000 4000 4000\nendian: little\nencoding: raw\n\n"
    )
    with pytest.raises(ThinSliceError, match="Too large"):
        read_volume(tmp_path / "a.nrrd")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_thickness_comes_from_a_sidecar(tmp_path, encoding):
    (tmp_path / "a.json").write_text('{"InstitutionName": "Hôpital",\r\n"SliceThickness": 3}', encoding)
    assert read_volume(write_nifti(tmp_path / "a.nii.gz")).thickness == 3
    (tmp_path / "a.json").write_text('{"slicethickness": "3,5"}', encoding)
    assert read_volume(tmp_path / "a.nii.gz").thickness == 3.5


@pytest.mark.parametrize("text", ['{"SliceThickness": "thick"}', '{"SliceThickness": 3', ""])
def test_invalid_sidecar_fails_only_without_explicit_thickness(tmp_path, run_cli, run_cli_expect_error, text):
    (tmp_path / "a.json").write_text(text)
    arguments = ["upsample", write_nifti(tmp_path / "a.nii"), tmp_path / "out.nii", "--method=linear"]
    assert "Cannot read SliceThickness" in run_cli_expect_error(*arguments)
    assert "assumed" not in run_cli(*arguments, "--thickness=3")
    (tmp_path / "a.json").unlink()
    assert "4 mm thick (assumed)" in run_cli(*arguments, "--overwrite")


def test_thickness_is_inherited_in_bids(tmp_path):
    (anat := tmp_path / "sub-1" / "anat").mkdir(parents=True)
    for name, thickness in (("dataset_description", 9), ("FLAIR", 3), ("T2w", 2), ("acq-fast_FLAIR", 3.5)):
        (tmp_path / f"{name}.json").write_text(json.dumps({"SliceThickness": thickness}))
    assert read_volume(write_nifti(anat / "sub-1_FLAIR.nii")).thickness == 3
    assert read_volume(write_nifti(anat / "sub-1_acq-fast_FLAIR.nii")).thickness == 3.5


@pytest.mark.skipif(sys.platform == "win32", reason="Windows file names cannot contain a newline")
@pytest.mark.parametrize("suffix", [".nrrd", ".mha", ".nii.gz", ".mgz"])
def test_model_name_cannot_inject_a_header_line(tmp_path, run_cli, thick_scan_file, suffix):
    from thinslice.models.model_file import load_model

    model = shutil.copy(load_model("default", "mlp-srgan").path, tmp_path / "é\nspace: x.thinslice")
    run_cli("upsample", thick_scan_file, tmp_path / f"a{suffix}", "--model", model)
    assert read_volume(tmp_path / f"a{suffix}").provenance.model == "é\nspace: x"


EXPECTED_ERRORS = {
    "cstar_flair.nrrd": "No axis is thicker",
    "dicom_dual_echo": "Several series",
    "dicom_enhanced_t1": "No axis is thicker",
    "dicom_missing_slice_t2": "unevenly spaced",
    "dicom_mixed_flair_t1sag": "Several series",
    "fpg_flair.raw.gz": "No volume found",
    "nibabel_anatomical.nii": "No axis is thicker",
    "nibabel_example4d.nii.gz": "series of 2",
    "nibabel_functional.nii": "series of 20",
    "niivue_ras.hdr": "No axis is thicker",
    "niivue_ras.img": "No axis is thicker",
}


def test_every_real_format_upsamples_or_raises_expected_error(
    real_data_directory, run_cli, run_cli_expect_error, tmp_path
):
    for path in sorted((real_data_directory / "formats").iterdir()):
        arguments = ["upsample", path, tmp_path / "out.nii", "--method=bspline", "--overwrite"]
        if path.name in EXPECTED_ERRORS:
            assert EXPECTED_ERRORS[path.name] in run_cli_expect_error(*arguments)
        else:
            run_cli(*arguments)
            assert read_volume(tmp_path / "out.nii").voxels.mean() == pytest.approx(
                read_volume(path).voxels.mean(), rel=0.02
            )


@pytest.mark.parametrize(
    ("name", "reference_name"),
    [
        ("fpg_flair.nhdr", "fpg_flair"),
        ("fpg_flair_4d_one_frame.nii.gz", "fpg_flair"),
        ("cstar_flair.nrrd", "cstar_flair"),
    ],
)
def test_real_formats_match_their_reference_files(real_data_directory, name, reference_name):
    assert_same_in_world(
        read_volume(real_data_directory / "train" / f"{reference_name}.nii.gz"),
        read_volume(real_data_directory / "formats" / name),
        0,
    )
