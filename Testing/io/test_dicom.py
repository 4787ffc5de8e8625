"""Tests of DICOM reading, series selection and export."""

import shutil
import subprocess

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from scans import assert_same_in_world, make_axial_volume, reorder_axes, write_dicom

from thinslice import ThinSliceError
from thinslice.io.files import read_volume
from thinslice.volumes.sitk_conversion import convert_from_sitk

REFERENCE_VOLUME = make_axial_volume(
    np.random.default_rng(0).integers(-20, 900, (6, 12, 10)).astype(np.float32), (4, 0.9, 0.7)
)


def read_with_simpleitk(directory):
    return convert_from_sitk(
        sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(directory)), sitk.sitkFloat32)
    )


def test_reads_shuffled_nested_and_duplicated_files_among_unrelated_ones(tmp_path):
    paths = write_dicom(
        REFERENCE_VOLUME, tmp_path / "a" / "b é", names=list("QWERTZ"), InstanceNumber=lambda index: 7 * index % 6
    )
    shutil.move(paths[2], tmp_path)
    shutil.copy(paths[3], tmp_path / "copy of R")
    (tmp_path / "README.txt").write_text("stray")
    (tmp_path / ".DS_Store").touch()
    write_dicom(
        reorder_axes(REFERENCE_VOLUME.with_voxels(REFERENCE_VOLUME.voxels[:1]), (0, 2, 1), ()),
        tmp_path / "locator",
        series=9,
    )
    volume = read_volume(tmp_path)
    assert_same_in_world(REFERENCE_VOLUME, volume, 0)
    assert volume.thickness == 3


@pytest.mark.parametrize("flips", [(0,), (1,), (0, 2)])
def test_reads_permuted_and_flipped_axes(tmp_path, flips):
    write_dicom(reorder_axes(REFERENCE_VOLUME, (0, 2, 1), flips), tmp_path)
    assert_same_in_world(REFERENCE_VOLUME, read_volume(tmp_path), 0)


def test_applies_per_slice_rescale(tmp_path):
    write_dicom(
        REFERENCE_VOLUME, tmp_path, RescaleSlope=lambda index: 0.5 + index, RescaleIntercept=lambda index: -index
    )
    slice_indices = np.arange(6)[:, None, None]
    assert np.allclose(read_volume(tmp_path).voxels, REFERENCE_VOLUME.voxels * (0.5 + slice_indices) - slice_indices)


def test_reads_rle_compressed_files(tmp_path):
    for path in write_dicom(REFERENCE_VOLUME, tmp_path):
        header = pydicom.dcmread(path)
        header.compress(pydicom.uid.RLELossless)
        header.save_as(path)
    assert_same_in_world(REFERENCE_VOLUME, read_volume(tmp_path), 0)


@pytest.mark.parametrize("interpretation", ["MONOCHROME2", "MONOCHROME1"])
def test_jpeg_keeps_its_stored_values(tmp_path, interpretation):
    voxels = np.abs(REFERENCE_VOLUME.voxels)
    overrides = {
        "PhotometricInterpretation": interpretation,
        "PixelRepresentation": 0,
        "RescaleSlope": 2.5,
        "RescaleIntercept": -3,
    }
    for path, slice_voxels in zip(write_dicom(REFERENCE_VOLUME, tmp_path / "in", **overrides), voxels, strict=True):
        sitk.WriteImage(sitk.GetImageFromArray(slice_voxels.astype("u2")), tmp_path / "j.dcm", True, compressor="JPEG")
        header = pydicom.dcmread(path)
        compressed = pydicom.dcmread(tmp_path / "j.dcm")
        header["PixelData"] = compressed["PixelData"]
        header.file_meta.TransferSyntaxUID = compressed.file_meta.TransferSyntaxUID
        header.save_as(path)
    assert "JPEG" in header.file_meta.TransferSyntaxUID.name
    assert np.array_equal(read_volume(tmp_path / "in").voxels, 2.5 * voxels - 3)


def test_reads_enhanced_file_with_shuffled_and_rescaled_frames(tmp_path):
    def build_sequence(**values):
        dataset = pydicom.Dataset()
        dataset.update(values)
        return [dataset]

    order = [3, 0, 5, 1, 4, 2]
    header = pydicom.dcmread(write_dicom(REFERENCE_VOLUME, tmp_path / "classic")[0])
    header.SOPClassUID = header.file_meta.MediaStorageSOPClassUID = pydicom.uid.EnhancedMRImageStorage
    header.NumberOfFrames = 6
    header.PixelData = REFERENCE_VOLUME.voxels[order].astype("<i2").tobytes()
    header.SharedFunctionalGroupsSequence = build_sequence(
        PlaneOrientationSequence=build_sequence(ImageOrientationPatient=header.ImageOrientationPatient),
        PixelMeasuresSequence=build_sequence(PixelSpacing=header.PixelSpacing, SliceThickness=3.5),
    )
    header.PerFrameFunctionalGroupsSequence = [
        build_sequence(
            PlanePositionSequence=build_sequence(ImagePositionPatient=[0, 0, 4 * index]),
            PixelValueTransformationSequence=build_sequence(RescaleSlope=1 + index, RescaleIntercept=2),
        )[0]
        for index in order
    ]
    del header.ImagePositionPatient, header.ImageOrientationPatient, header.PixelSpacing, header.SliceThickness
    header.save_as(tmp_path / "enhanced")
    volume = read_volume(tmp_path / "enhanced")
    assert_same_in_world(
        REFERENCE_VOLUME.with_voxels(REFERENCE_VOLUME.voxels * np.arange(1, 7)[:, None, None] + 2), volume, 1e-6
    )
    assert volume.thickness == 3.5


def test_several_series_are_listed_and_can_be_chosen(tmp_path):
    write_dicom(REFERENCE_VOLUME, tmp_path, series=5, EchoTime=20, SeriesInstanceUID="1.5")
    write_dicom(
        REFERENCE_VOLUME.with_voxels(REFERENCE_VOLUME.voxels + 1),
        tmp_path,
        series=5,
        names=list("abcdef"),
        EchoTime=90,
        SeriesInstanceUID="1.5",
    )
    write_dicom(REFERENCE_VOLUME.with_voxels(REFERENCE_VOLUME.voxels + 2), tmp_path, series=7)
    with pytest.raises(ThinSliceError, match=r"5_e1: 'FLAIR 5', magnitude, 6 slices, TE 20 ms; 5_e2: .*90 ms; 7: "):
        read_volume(tmp_path)
    offsets = [
        read_volume(tmp_path, name).voxels.max() - REFERENCE_VOLUME.voxels.max() for name in ("5_e1", "5_e2", "FLAIR 7")
    ]
    assert offsets == [0, 1, 2]
    with pytest.raises(ThinSliceError, match="No single series 'FLAIR 5'"):
        read_volume(tmp_path, "FLAIR 5")


@pytest.mark.parametrize(
    ("position", "message"),
    [
        (lambda index: [0, 0, 4 * (index + (index > 2))], "8 mm follows slice 3"),
        (lambda index: [0, 0, 4 * (index // 2)], "several images at one position"),
        (lambda index: [0, index, 4 * index], "sheared by 14.0 degrees"),
    ],
)
def test_invalid_slice_positions_are_rejected(tmp_path, run_cli_expect_error, position, message):
    write_dicom(REFERENCE_VOLUME, tmp_path / "in", ImagePositionPatient=position)
    assert message in run_cli_expect_error("upsample", tmp_path / "in", tmp_path / "out.nii")


@pytest.mark.parametrize("missing_bytes", [2, 100, 500])
def test_truncated_last_slice_is_rejected(tmp_path, missing_bytes):
    last_path = write_dicom(REFERENCE_VOLUME, tmp_path)[-1]
    last_path.write_bytes(last_path.read_bytes()[:-missing_bytes])
    with pytest.raises(ThinSliceError, match="cut short"):
        read_volume(tmp_path)


@pytest.mark.parametrize("slope", [1, 0.001, 500])
def test_export_writes_derived_series_in_source_study(tmp_path, run_cli, slope):
    source = pydicom.dcmread(write_dicom(REFERENCE_VOLUME, tmp_path / "in", RescaleSlope=slope, RescaleIntercept=0)[0])
    run_cli("upsample", tmp_path / "in", tmp_path / "thin.nii")
    run_cli("upsample", tmp_path / "in", tmp_path / "out", "--dicom")
    assert_same_in_world(read_volume(tmp_path / "thin.nii"), read_with_simpleitk(tmp_path / "out"), 1e-3)
    headers = [pydicom.dcmread(path) for path in (tmp_path / "out").iterdir()]
    assert len({source.SOPInstanceUID, *(header.SOPInstanceUID for header in headers)}) == len(headers) + 1
    for keyword in ("PatientName", "PatientID", "StudyInstanceUID", "FrameOfReferenceUID"):
        assert headers[0].get(keyword) == source.get(keyword)
    assert headers[0].SeriesInstanceUID != source.SeriesInstanceUID
    assert headers[0].ImageType[:2] == ["DERIVED", "SECONDARY"]
    assert headers[0].SeriesDescription == "Est 1 AX 0.9mm mlp-srgan: FLAIR 1 (research estimate)"
    assert source.SOPInstanceUID in [
        build_sequence.ReferencedSOPInstanceUID for build_sequence in headers[0].SourceImageSequence
    ]


def test_series_number_and_description_are_unique_per_method_and_plane(tmp_path, run_cli):
    write_dicom(REFERENCE_VOLUME, tmp_path / "in", series=6)
    flag_sets = [
        [],
        ["--model=sharp"],
        ["--method=bspline"],
        ["--reformat=coronal"],
        ["--reformat=coronal", "--slab=2"],
    ]
    for number, arguments in enumerate(flag_sets):
        run_cli("upsample", tmp_path / "in", tmp_path / str(number), "--dicom", *arguments)
    headers = [pydicom.dcmread(tmp_path / str(number) / "0001.dcm") for number in range(len(flag_sets))]
    assert (
        len({header.SeriesNumber for header in headers})
        == len({header.SeriesDescription[:30] for header in headers})
        == len(flag_sets)
    )
    assert headers[3].ImageOrientationPatient == [1, 0, 0, 0, 0, -1]


def test_series_is_selected_by_number_and_reported(tmp_path, run_cli, run_cli_expect_error):
    image_types = {2: ["ORIGINAL", "PRIMARY", "M"], 3: ["ORIGINAL", "PRIMARY", "P"]}
    for number, image_type in image_types.items():
        write_dicom(
            REFERENCE_VOLUME.with_voxels(REFERENCE_VOLUME.voxels + number),
            tmp_path / "in",
            series=number,
            ImageType=image_type,
        )
    arguments = ["upsample", tmp_path / "in", tmp_path / "out.nii", "--method=linear"]
    assert "2: 'FLAIR 2', magnitude, 6 slices; 3_ph: 'FLAIR 3', phase" in run_cli_expect_error(*arguments)
    assert "Took series 2: 'FLAIR 2'" in run_cli(*arguments, "--series=2")
    assert_same_in_world(
        REFERENCE_VOLUME.with_voxels(REFERENCE_VOLUME.voxels + 3), read_volume(tmp_path / "in", "3"), 0
    )


def test_magnitude_and_phase_of_one_series_are_separate_stacks(tmp_path):
    for part, names in (("M", "abcdef"), ("P", "ghijkl")):
        volume = REFERENCE_VOLUME.with_voxels(REFERENCE_VOLUME.voxels + (part == "P"))
        write_dicom(volume, tmp_path, names=names, SeriesInstanceUID="1.5", ImageType=["ORIGINAL", "PRIMARY", part])
    assert [read_volume(tmp_path, name).voxels.max() - REFERENCE_VOLUME.voxels.max() for name in ("1", "1_ph")] == [
        0,
        1,
    ]


def test_accepts_decimal_commas_and_zero_spacing(tmp_path):
    for path in write_dicom(REFERENCE_VOLUME, tmp_path, SliceThickness="4.25", SpacingBetweenSlices=0):
        path.write_bytes(path.read_bytes().replace(b"4.25", b"4,25").replace(b"0.9\\0.7", b"0,9\\0,7"))
    assert_same_in_world(REFERENCE_VOLUME, read_volume(tmp_path), 0)
    assert read_volume(tmp_path).thickness == 4.25


def test_padding_is_replaced_and_reported(tmp_path):
    voxels = np.abs(REFERENCE_VOLUME.voxels)
    voxels[:, 0] = -2000
    for path in write_dicom(REFERENCE_VOLUME.with_voxels(voxels), tmp_path):
        header = pydicom.dcmread(path)
        header.add_new("PixelPaddingValue", "SS", -2000)
        header.save_as(path)
    volume = read_volume(tmp_path)
    assert volume.voxels.min() >= 0
    assert "60 voxels were padding" in volume.header.notices[0]


def test_monochrome1_keeps_values_and_photometric_interpretation(tmp_path, run_cli):
    write_dicom(REFERENCE_VOLUME, tmp_path / "in", PhotometricInterpretation="MONOCHROME1")
    assert_same_in_world(REFERENCE_VOLUME, read_volume(tmp_path / "in"), 0)
    run_cli("upsample", tmp_path / "in", tmp_path / "out", "--dicom", "--method=linear")
    header = pydicom.dcmread(tmp_path / "out" / "0001.dcm")
    assert (header.PhotometricInterpretation, header.pixel_array.max() < 900) == ("MONOCHROME1", True)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"ImageType": ["ORIGINAL", "PRIMARY", "M", "MOSAIC"]}, "mosaic"), ({"NumberOfFrames": 2 * 10**9}, "frames")],
)
def test_unsupported_header_error_names_the_cause(tmp_path, overrides, message):
    write_dicom(REFERENCE_VOLUME, tmp_path, **overrides)
    with pytest.raises(ThinSliceError, match=message):
        read_volume(tmp_path)


def test_export_replaces_only_an_export_and_only_with_overwrite(
    tmp_path, run_cli, run_cli_expect_error, thick_scan_file
):
    write_dicom(REFERENCE_VOLUME, tmp_path / "in")
    write_dicom(REFERENCE_VOLUME, tmp_path / "other")
    run_cli("upsample", tmp_path / "in", tmp_path / "out", "--dicom")
    assert "already exists" in run_cli_expect_error("upsample", tmp_path / "in", tmp_path / "out", "--dicom")
    run_cli("upsample", tmp_path / "in", tmp_path / "out", "--dicom", "--overwrite", "--factor=2")
    assert len(list((tmp_path / "out").iterdir())) == 12
    assert "holds other files" in run_cli_expect_error(
        "upsample", tmp_path / "in", tmp_path / "other", "--dicom", "--overwrite"
    )
    assert "Only a DICOM scan" in run_cli_expect_error("upsample", thick_scan_file, tmp_path / "new", "--dicom")


def collect_dciodvfy_errors(path):
    report = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace", check=False).stderr
    return {line for line in report.splitlines() if line.startswith("Error")}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("clinical/dicom_siemens_flair_ax", []),
        ("clinical/dicom_siemens_flair_ax", ["--reformat=coronal", "--slab=2"]),
        ("clinical/dicom_siemens_t1_sag", []),
        ("clinical/dicom_siemens_t1_sag", ["--reformat=axial"]),
        ("clinical/dicom_hitachi_spine_t2_sag", []),
        ("formats/dicom_enhanced_t1", ["--axis=axial"]),
    ],
)
def test_real_exports_round_trip_without_new_dciodvfy_errors(real_data_directory, run_cli, tmp_path, name, options):
    for output in (["thin.nii"], ["out", "--dicom"]):
        run_cli(
            "upsample",
            real_data_directory / name,
            tmp_path / output[0],
            *output[1:],
            "--method=bspline",
            "--factor=2",
            *options,
        )
    assert_same_in_world(read_volume(tmp_path / "thin.nii"), read_with_simpleitk(tmp_path / "out"), 2e-3)
    if not shutil.which("dciodvfy"):
        pytest.skip("dciodvfy, from dicom3tools, is not installed")
    assert collect_dciodvfy_errors(tmp_path / "out" / "0002.dcm") <= collect_dciodvfy_errors(
        min((real_data_directory / name).iterdir())
    )


def test_real_series_matches_its_nifti(real_data_directory):
    series = read_volume(real_data_directory / "clinical" / "dicom_siemens_flair_ax")
    assert_same_in_world(read_volume(real_data_directory / "clinical" / "ubermuda_flair.nii.gz"), series, 0)
    assert_same_in_world(
        series, read_volume(real_data_directory / "formats" / "dicom_mixed_flair_t1sag", "T2 FLAIR TRA"), 0
    )
    assert series.thickness == 4
