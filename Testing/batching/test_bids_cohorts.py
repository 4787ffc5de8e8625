"""Tests of batches on BIDS data sets: derivatives, auxiliary outputs and the quality control page."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from scans import assert_same_in_world, make_axial_volume

import thinslice
from thinslice.batching.quality_control import write_quality_page
from thinslice.io.files import read_volume, write_volume


@pytest.fixture
def bids_root(thick_scan, ground_truth, tmp_path):
    root = tmp_path / "raw"
    for subject, session in (("01", "a"), ("01", "b"), ("02", "a")):
        name = f"sub-{subject}/ses-{session}/anat/sub-{subject}_ses-{session}"
        volumes = {f"{name}_FLAIR": thick_scan, f"{name}_T2w": thick_scan, f"{name}_T1w": ground_truth}
        volumes[f"derivatives/drawn/{name}_desc-lesion_mask"] = thick_scan.with_voxels(
            (thick_scan.voxels > 450).astype(np.uint8)
        )
        for path, volume in volumes.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            write_volume(volume, root / f"{path}.nii.gz")
        (root / f"{name}_FLAIR.json").write_text('{"EchoTime": 0.1, "PatientName": "Anna"}')
    (root / "FLAIR.json").write_text('{"SliceThickness": 3, "RepetitionTime": 9}')
    (root / "dataset_description.json").write_text('{"Name": "raw", "BIDSVersion": "1.10.0"}')
    return root


def list_output_stems(rows):
    return [row["output"].rpartition("/")[2].removesuffix(".nii.gz") for row in rows if row["status"] == "done"]


def test_derivative_with_two_methods_and_auxiliary_outputs_is_valid_bids(bids_root, ground_truth):
    output_directory = bids_root / "derivatives" / "thinslice"
    filters = {"suffix": "FLAIR", "participant_label": "sub-01", "session_label": "b"}
    extra_options = {"like": "T1w", "labels": "lesion", "uncertainty": True, "int16": True}
    assert list_output_stems(thinslice.batch(bids_root, output_directory, **filters, **extra_options)) == [
        "sub-01_ses-b_space-T1w_desc-thinslice_FLAIR"
    ]
    assert list_output_stems(thinslice.batch(bids_root, output_directory, "bspline", **filters)) == [
        "sub-01_ses-b_desc-thinsliceBspline_FLAIR"
    ]
    assert [row["status"] for row in thinslice.batch(bids_root, output_directory, **filters, **extra_options)] == [
        "up to date"
    ]
    stem = output_directory / "sub-01" / "ses-b" / "anat" / "sub-01_ses-b_space-T1w_desc-thinslice"
    for suffix in ("_FLAIR", "FLAIR_dseg", "FLAIR_uncertainty"):
        assert read_volume(Path(f"{stem}{suffix}.nii.gz")).grid.matches_grid(ground_truth.grid)
    sidecar = json.loads(Path(f"{stem}_FLAIR.json").read_text())
    assert (sidecar["EchoTime"], sidecar["RepetitionTime"], sidecar["Provenance"]["thickness"]) == (0.1, 9, 3)
    assert sidecar["Sources"][0] == "bids:raw:sub-01/ses-b/anat/sub-01_ses-b_FLAIR.nii.gz"
    assert sidecar["Settings"]["method"] == "mlp-srgan"
    assert "PatientName" not in sidecar
    validator = Path(sys.executable).with_name("bids-validator-deno")
    report = subprocess.run([validator, output_directory, "--json"], capture_output=True, text=True, check=False)
    validation = json.loads(report.stdout)
    assert [issue for issue in validation["issues"]["issues"] if issue["severity"] == "error"] == []
    assert validation["summary"]["subjects"] == ["01"]


def test_per_subject_runs_accumulate_in_one_derivative(bids_root, tmp_path):
    for subject in ("sub-02", "sub-01/ses-a"):
        assert len(list_output_stems(thinslice.batch(bids_root / subject, tmp_path / "out", "linear"))) == 2
    assert (tmp_path / "out" / "sub-02" / "ses-a" / "anat" / "sub-02_ses-a_desc-thinslice_T2w.nii.gz").exists()
    assert len((tmp_path / "out" / "thinslice-batch.csv").read_text().splitlines()) == 7
    with pytest.raises(thinslice.ThinSliceError, match=r"No scan has the sub 1\. There are: 01, 02"):
        thinslice.batch(bids_root, tmp_path / "out", participant_label=1)


def test_only_the_session_without_a_like_volume_fails(bids_root, tmp_path):
    next(bids_root.glob("sub-02/*/anat/*T1w*")).unlink()
    rows = thinslice.batch(bids_root, tmp_path / "out", "linear", like="T1w", suffix="FLAIR")
    assert [row["status"] for row in rows] == ["done", "done", "failed"]
    assert "No other volume of its visit has 'T1w'" in rows[2]["message"]


@pytest.mark.parametrize("scale", [1, 0.001, 300])
def test_int16_output_matches_float_at_requested_voxel_size(run_cli, thick_scan, tmp_path, scale):
    write_volume(make_axial_volume(thick_scan.voxels * scale, (4, 0.5, 0.6)), tmp_path / "a.nii")
    for name, arguments in (("float", []), ("short", ["--int16"])):
        run_cli("upsample", tmp_path / "a.nii", tmp_path / f"{name}.nii", "--method=bspline", "--voxel=1", *arguments)
    int16_image = nib.load(tmp_path / "short.nii")
    assert (int16_image.get_data_dtype(), int16_image.shape, int16_image.header.get_zooms()) == (
        np.int16,
        (38, 36, 48),
        (1, 1, 1),
    )
    assert_same_in_world(read_volume(tmp_path / "float.nii"), read_volume(tmp_path / "short.nii"), 1e-3)


def test_batch_does_not_overwrite_foreign_index_html(thick_scan_file, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "index.html").write_text("mine")
    with pytest.raises(thinslice.ThinSliceError, match=r"index\.html already exists"):
        thinslice.batch(tmp_path, tmp_path / "site")


def get_first_cells(page):
    return page.locator("tbody tr:first-child td:first-child").all_inner_texts()


def test_quality_page_sorts_filters_and_escapes_names(browser_page, thick_scan, tmp_path):
    (input_directory := tmp_path / "in").mkdir()
    markup_name = "<img src=x onerror=document.title='ran'>$data.nii"
    for index, name in enumerate(["a.nii", "b.nii", "c.nii", "d.nii", markup_name]):
        write_volume(thick_scan.with_voxels(thick_scan.voxels + index), input_directory / name)
    write_volume(make_axial_volume(thick_scan.voxels, (12, 1, 1)), input_directory / "wide.nii")
    (input_directory / "x.nii").write_text("junk")
    for _ in range(2):  # the second run builds the page from stored records
        thinslice.batch(input_directory, tmp_path / "out", "dictionary")
    browser_page.goto((tmp_path / "out" / "index.html").as_uri())
    assert get_first_cells(browser_page)[:3] == ["x.nii", "wide.nii", markup_name]
    assert "outside the model's range, thickness assumed, high spacing" in browser_page.locator("tbody b").inner_text()
    browser_page.locator("img").first.evaluate("image => image.decode()")
    with (tmp_path / "out" / "thinslice-batch.csv").open(encoding="utf-8-sig") as file:
        assert set(next(csv.reader(file))) == set(browser_page.evaluate("Object.keys(data.columns)"))
    browser_page.click("text=Spacing (mm)", click_count=2)
    assert get_first_cells(browser_page)[0] == "wide.nii"
    browser_page.check("#flagged")
    assert len(get_first_cells(browser_page)) == 2
    browser_page.fill("#find", "cut short")
    assert get_first_cells(browser_page) == ["x.nii"]
    assert browser_page.title() == "ThinSlice quality control"


def test_quality_page_paginates_by_100_rows(browser_page, tmp_path):
    rows = [
        {"scan": f"sub-{index}", "status": "done", "spacing": 9.0 if index == 777 else 4.0} for index in range(1000)
    ]
    write_quality_page(rows, tmp_path)
    browser_page.goto((tmp_path / "index.html").as_uri())
    assert (get_first_cells(browser_page)[0], len(get_first_cells(browser_page))) == ("sub-777", 100)
    browser_page.click("#more")
    assert len(get_first_cells(browser_page)) == 200
