"""Batches, DICOM series and volumes that release 0.3.0 stored still load, and new files keep their keys."""

import json
import re
from pathlib import Path

import nibabel
import pydicom
import pytest
import SimpleITK as sitk
from stored_release import (
    assert_contains_items,
    assert_contains_names,
    enter_release_copy,
    flatten_json,
    read_csv_rows,
    read_json,
    run_command_line,
)

import thinslice
from thinslice.batching.outputs import get_preview_path

SLIDING_MODEL = "--model models/sliding.thinslice --device=cpu"
BATCH_OPTIONS = {
    "plain": [f"{SLIDING_MODEL} --labels lesion --uncertainty --int16 --factor 2"],
    "bids": ["--method=bspline --like T1w --labels lesion"],
    "dicom": [
        "--method=linear --format=dicom --reformat=coronal --slab=4",
        "--method=bicubic --format=nrrd --spacing=2 --thickness=3.5 --profile=gaussian --axis=k",
    ],
}
BATCH_TABLE = "thinslice-batch.csv"
BATCH_SUMMARY_FILES = (
    BATCH_TABLE,
    "thinslice-methods.txt",
    "index.html",
    "rows.json",
    "dataset_description.json",
    ".bidsignore",
)
SLAB_COMMAND = (
    f"upsample scan.nii.gz new/slabs.nrrd {SLIDING_MODEL} --thickness=3 --profile=gaussian --reformat=coronal --slab=2"
    " --uncertainty new/uncertainty.nrrd --labels scan_lesion.nii.gz new/labels.nii.gz"
)


@pytest.fixture(autouse=True)
def release_copy(tmp_path, monkeypatch):
    enter_release_copy(tmp_path, monkeypatch)


def list_files(directory):
    return [path.relative_to(directory) for path in Path(directory).rglob("*") if path.is_file()]


def stat_batch_results(directory):
    """Return the modification time and content of each file that is specific to one scan."""
    paths = (Path(directory, path) for path in list_files(directory) if path.name not in BATCH_SUMMARY_FILES)
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}


def read_provenance(path):
    """Return the provenance JSON in the header of a volume file or of a DICOM directory's first file."""
    path = Path(path)
    if path.is_dir():
        return json.loads(read_first_dataset(path).ContributingEquipmentSequence[-1].ContributionDescription)
    with nibabel.openers.ImageOpener(path) as file:
        return json.loads(re.search(rb'\{"ThinSlice": \{.*?\}\}', file.read())[0])


def read_first_dataset(directory):
    return pydicom.dcmread(min(Path(directory).iterdir()))


def assert_same_provenance(path, stored_path):
    expected = read_provenance(stored_path)
    expected["ThinSlice"]["version"] = thinslice.__version__
    assert_contains_items(read_provenance(path), expected)


@pytest.mark.parametrize("layout", BATCH_OPTIONS)
def test_stored_batch_resumes_without_recomputing(layout):
    directory = Path("batches", layout)
    stored_results = stat_batch_results(directory)
    stored_rows = {row["scan"]: row for row in read_csv_rows(directory / BATCH_TABLE) if row["status"] == "done"}
    for options in BATCH_OPTIONS[layout]:
        run_command_line(f"batch scans/{layout} {directory} {options}")
        rows = {row["scan"]: row for row in read_csv_rows(directory / BATCH_TABLE) if row["status"] != "skipped"}
        assert {scan: row["status"] for scan, row in rows.items()} == dict.fromkeys(stored_rows, "up to date")
    assert stat_batch_results(directory) == stored_results
    for scan, stored_row in stored_rows.items():
        per_run_columns = ("status", "message", "seconds", "device")
        assert_contains_items(rows[scan], {key: text for key, text in stored_row.items() if key not in per_run_columns})


def test_batch_of_one_participant_keeps_stored_rows_of_the_others():
    run_command_line(f"batch scans/bids batches/bids {BATCH_OPTIONS['bids'][0]} --participant-label 01")
    statuses = {row["scan"]: row["status"] for row in read_csv_rows(Path("batches/bids", BATCH_TABLE))}
    assert statuses["sub-01/ses-1/anat/sub-01_ses-1_FLAIR.nii.gz"] == "up to date"
    assert statuses["sub-02/ses-1/anat/sub-02_ses-1_FLAIR.nii.gz"] == "done"


@pytest.mark.parametrize("layout", BATCH_OPTIONS)
def test_new_batch_keeps_file_names_record_keys_and_columns(layout):
    stored_directory = Path("batches", layout)
    for options in BATCH_OPTIONS[layout]:
        run_command_line(f"batch scans/{layout} new {options}")

    # BIDS results on another volume's grid have gained a `space` entity. A preview is named after its result.
    new_paths = {path: Path(str(path).replace("_desc-", "_space-T1w_desc-")) for path in list_files(stored_directory)}
    for row in read_csv_rows(stored_directory / BATCH_TABLE):
        if layout == "bids" and row["output"]:
            stem = str(new_paths[Path(row["output"])]).removesuffix(".nii.gz")
            new_paths[Path(row["picture"])] = get_preview_path(Path(), Path(stem))
    assert_contains_names(list_files("new"), new_paths.values())
    for path in (path for path in new_paths if path.suffix == ".json"):
        actual, expected = read_json("new" / new_paths[path]), read_json(stored_directory / path)
        if isinstance(expected, list):
            actual, expected = dict(enumerate(actual)), dict(enumerate(expected))
        assert_contains_names(flatten_json(actual), flatten_json(expected))
    columns = list(read_csv_rows(Path("new", BATCH_TABLE))[0])
    assert columns[:4] == ["scan", "status", "output", "message"]
    assert_contains_names(columns, read_csv_rows(stored_directory / BATCH_TABLE)[0])


def test_batch_skips_stored_results_by_their_provenance():
    rows = thinslice.batch("results", "new", method="linear", axis="k", factor=2)
    statuses = {row["scan"]: row["status"] for row in rows}
    assert statuses.pop("simulated.nii.gz") == "done"
    assert statuses == {path.name: "skipped" for path in Path("results").iterdir() if path.name != "simulated.nii.gz"}


@pytest.mark.parametrize(
    "path",
    ["results/sliding.nii.gz", "results/slabs.nrrd", "results/linear.mgz", "results/adapted-aligned.nrrd", "series"],
)
def test_stored_provenance_survives_reading_and_writing(path):
    thinslice.write(thinslice.read(path), "copy.nrrd")
    assert_contains_items(read_provenance("copy.nrrd"), read_provenance(path))


def test_stored_simpleitk_image_keeps_nifti_transforms_in_its_metadata():
    image = sitk.ReadImage("simpleitk-image.nrrd")
    thinslice.write(thinslice.upsample(image, method="linear"), "output.nii")
    header = nibabel.load("output.nii").header
    assert (header["sform_code"], header["qform_code"]) == (2, 1)
    assert header.get_qform()[0, 3] - header.get_sform()[0, 3] == pytest.approx(5)


def test_thickness_is_read_from_stored_simulation():
    assert float(thinslice.read("results/simulated.nii.gz").GetMetaData("0018|0050")) == 3


@pytest.mark.parametrize(
    "command_line",
    [
        SLAB_COMMAND,
        "upsample scan.nii.gz new/linear.mha --method=linear --factor=2 --int16",
        "upsample scan.nii.gz new/linear.mgz --method=linear --factor=2 --int16",
        "dictionary enlarge scan.nii.gz new/in-plane.nii.gz --model models/in-plane.thinslice",
        "simulate fine/sub-0_flair.nii.gz new/simulated.nii.gz --thickness=3 --gap=5",
        "upsample stacks/axial.nii.gz new/fused.nii.gz --method=linear --stacks stacks/coronal.nii.gz --slab=8",
    ],
    ids=["slabs", "metaimage", "mgz", "enlarged", "simulated", "fused"],
)
def test_new_volume_keeps_provenance_keys_and_values(command_line):
    Path("new").mkdir()
    run_command_line(command_line)
    paths = list_files("new")
    assert paths
    for path in paths:
        assert_same_provenance("new" / path, "results" / path)


def test_stored_dicom_series_is_replaced_by_one_with_the_same_identification():
    stored_dataset, stored_provenance = read_first_dataset("series"), read_provenance("series")
    run_command_line(
        f"upsample scans/dicom/study series --series=5 --dicom --overwrite {SLIDING_MODEL} --reformat=sagittal --slab=4"
    )
    dataset = read_first_dataset("series")
    assert dataset.SeriesInstanceUID != stored_dataset.SeriesInstanceUID
    assert_contains_names(dataset.dir(), stored_dataset.dir())
    for keyword in ("SeriesNumber", "ImageType"):
        assert dataset[keyword] == stored_dataset[keyword]
    assert dataset.SeriesDescription.startswith("Est 5 SAG 4mm mlp-srgan:sliding")
    assert dataset.SoftwareVersions.startswith("ThinSlice ")
    assert_contains_names(read_provenance("series")["ThinSlice"], stored_provenance["ThinSlice"])


@pytest.mark.parametrize(
    ("options", "series_number"),
    [
        ("--method=mlp-srgan", 9005101),
        ("--method=mlp-srgan:best --reformat=coronal", 9005112),
        ("--method=mlp-srgan:sharp --reformat=sagittal", 9005123),
        ("--method=dictionary --slab=4", 9005204),
        ("--method=bspline --reformat=coronal --slab=4", 9005305),
        ("--method=bicubic --reformat=sagittal --slab=4", 9005406),
        ("--method=linear", 9005501),
    ],
)
def test_dicom_series_number_encodes_source_method_model_and_plane(options, series_number):
    run_command_line(f"upsample scans/dicom/study new --series=5 --dicom --device=cpu --factor=2 {options}")
    assert read_first_dataset("new").SeriesNumber == series_number
