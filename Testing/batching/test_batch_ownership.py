"""A batch never replaces, mixes or leaks a result."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from cohorts import (
    list_statuses,
    make_marked_labels,
    make_marked_scan,
    read_marker,
    read_table,
    run_linear_batch,
    save_bids_dataset,
    save_series,
    save_volume,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scans import make_axial_volume

import thinslice
from thinslice.batching.locks import hold_lock
from thinslice.batching.quality_control import write_preview
from thinslice.io.files import read_volume

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


@settings(max_examples=5)
@given(actions=st.tuples(*[st.sampled_from(["keep", "edit", "delete"])] * 2))
def test_rerun_keeps_edits_and_restores_only_what_loses_nothing(tmp_path_factory, actions):
    directory = tmp_path_factory.mktemp("rerun")
    save_volume(directory / "p_flair.nii")
    save_volume(directory / "p_lesion.nii", make_marked_labels())
    options = {"labels": "lesion", "format": "nii"}
    run_linear_batch(directory, directory / "out", **options)
    paths = [directory / "out" / f"p_flair_thin{suffix}.nii" for suffix in ("", "-labels")]
    originals = [path.read_bytes() for path in paths]
    edited = {}
    for path, content, action in zip(paths, originals, actions, strict=True):
        if action == "edit":  # the file size stays the same
            path.write_bytes(edited.setdefault(path, content[:-1] + bytes([content[-1] ^ 1])))
        elif action == "delete":
            path.unlink()
    row = run_linear_batch(directory, directory / "out", **options)["p_flair.nii"]
    assert row["status"] == ("modified" if edited else "done" if "delete" in actions else "up to date")
    assert all(path.read_bytes() == content and path.name in row["message"] for path, content in edited.items())
    run_linear_batch(directory, directory / "out", overwrite=True, **options)
    assert [path.read_bytes() for path in paths] == originals


def test_rerun_keeps_an_anonymized_series(tmp_path):
    save_series(tmp_path / "in", make_marked_scan(), "a")
    run_linear_batch(tmp_path / "in", tmp_path / "out", format="dicom")
    for path in (paths := list(tmp_path.glob("out/*/*.dcm"))):
        dataset = pydicom.dcmread(path)
        dataset.PatientName = "ANON"
        dataset.save_as(path)
    assert list_statuses(run_linear_batch(tmp_path / "in", tmp_path / "out", format="dicom")) == ["modified"]
    assert {str(pydicom.dcmread(path).PatientName) for path in paths} == {"ANON"}


@settings(max_examples=3)
@given(methods=st.lists(st.sampled_from(["linear", "bspline"]), min_size=2, max_size=3))
def test_concurrent_batches_lose_and_mix_nothing(tmp_path_factory, methods):
    root = save_bids_dataset(tmp_path_factory.mktemp("raw"), 3)
    output_directory = root / "derivatives" / "thinslice"
    with ThreadPoolExecutor(len(methods)) as pool:
        runs = list(pool.map(lambda method: run_linear_batch(root, output_directory, method), methods))
    for method, rows in zip(methods, runs, strict=True):
        assert set(list_statuses(rows)) <= {"done", "up to date"}
        paths = [output_directory / row["output"] for row in rows.values()]
        assert [(read_marker(path), read_volume(path).provenance.method) for path in paths] == [
            (marker, method) for marker in (1, 2, 3)
        ]
        assert len({path.name.partition("_")[2] for path in paths}) == 1
    assert len(read_table(output_directory)) == len(list(output_directory.rglob("*.nii.gz"))) == 3 * len(set(methods))
    assert not list(output_directory.rglob(".thinslice-*"))


def test_lock_excludes_waiters_although_its_file_is_removed(tmp_path):
    holders = []

    def count_holders(index):
        with hold_lock(tmp_path / "a.lock"):
            holders.append(index)
            time.sleep(0.002)
            holder_count = len(holders)
            holders.remove(index)
        return holder_count

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(count_holders, range(120))) == {1}


def test_name_means_one_method_and_table_lists_both(tmp_path):
    root = save_bids_dataset(tmp_path / "raw", 2)
    run_linear_batch(root, tmp_path / "out", "bspline", participant_label="1")
    run_linear_batch(root, tmp_path / "out", overwrite=True)
    assert {Path(row["output"]).name: row["method"] for row in read_table(tmp_path / "out")} == {
        "sub-1_desc-thinslice_FLAIR.nii.gz": "bspline",
        "sub-1_desc-thinsliceLinear_FLAIR.nii.gz": "linear",
        "sub-2_desc-thinsliceLinear_FLAIR.nii.gz": "linear",
    }
    assert "desc-thinslice_FLAIR" in (tmp_path / "out" / "index.html").read_text()


def test_directory_does_not_mix_releases_of_a_model(tmp_path):
    save_volume(tmp_path / "in" / "a.nii")
    run_linear_batch(tmp_path / "in", tmp_path / "out", "dictionary")
    record_path = tmp_path / "out" / "a_thin.json"
    sidecar = json.loads(record_path.read_text())
    sidecar["ThinSlice"]["Results"]["nii.gz"]["ModelDigest"] = "0" * 64
    record_path.write_text(json.dumps(sidecar))
    save_volume(tmp_path / "in" / "b.nii")
    rows = run_linear_batch(tmp_path / "in", tmp_path / "out", "dictionary")
    assert list_statuses(rows) == ["up to date", "failed"]
    assert "other weights" in rows["b.nii"]["message"]
    rows = run_linear_batch(tmp_path / "in", tmp_path / "out", "dictionary", overwrite=True)
    assert list_statuses(rows) == ["done", "done"]


def test_network_of_release_0_2_is_not_mixed_with_the_current_one(tmp_path):
    stored = shutil.copytree(STORED_DIRECTORY / "format-1" / "batch", tmp_path / "out")
    for path in stored.rglob("*.json"):
        path.write_text(path.read_text().replace(": linear", ": mlp-srgan (default)"))
    save_volume(tmp_path / "in" / "new.nii")
    assert "other weights" in run_linear_batch(tmp_path / "in", stored, "mlp-srgan")["new.nii"]["message"]
    assert [row["scan"] for row in read_table(stored)] == ["flair.nii", "new.nii", "visit series-5"]


def test_overwrite_replaces_the_result_of_release_0_2(tmp_path):
    output_directory = shutil.copytree(STORED_DIRECTORY / "format-1" / "batch", tmp_path / "out")
    run_linear_batch(STORED_DIRECTORY / "format-1" / "scans", output_directory, overwrite=True)
    (result,) = output_directory.glob("visit/*.nii.gz")
    assert read_volume(result).provenance.version == thinslice.__version__
    assert len(read_table(output_directory)) == 2


def test_rerun_follows_detached_data_and_ignores_unrelated_files(tmp_path):
    path = save_volume(tmp_path / "in" / "a.nii")
    sitk.WriteImage(sitk.ReadImage(path), header := tmp_path / "in" / "b.mhd")
    data_file = header.with_suffix(".raw").rename(tmp_path / "in" / "data.raw")
    header.write_text(header.read_text().replace("b.raw", "data.raw"))
    assert list_statuses(run_linear_batch(tmp_path / "in", tmp_path / "out")) == ["done", "done"]
    (2 * np.fromfile(data_file, np.float32)).tofile(data_file)
    path.with_suffix(".txt").write_text("notes")
    assert list_statuses(run_linear_batch(tmp_path / "in", tmp_path / "out")) == ["up to date", "failed"]
    run_linear_batch(tmp_path / "in", tmp_path / "out", overwrite=True)
    assert read_marker(tmp_path / "out" / "b_thin.nii.gz") == 2


def test_foreign_dataset_is_left_unchanged(tmp_path):
    root, other = (save_bids_dataset(tmp_path / name) for name in ("raw", "other"))
    files = {path: path.is_file() and path.read_bytes() for path in other.rglob("*")}
    with pytest.raises(thinslice.ThinSliceError, match="another data set"):
        run_linear_batch(root, other)
    assert {path: path.is_file() and path.read_bytes() for path in other.rglob("*")} == files


@pytest.mark.parametrize("name", ["link", "target"])
def test_symlink_and_mount_point_are_filled_in_place(tmp_path, run_cli, monkeypatch, name):
    save_series(tmp_path / "in", make_marked_scan(), "a")
    (target := tmp_path / "target").mkdir()
    (tmp_path / "link").symlink_to("target")
    monkeypatch.setattr("os.path.ismount", lambda path: path == target)
    inode = target.stat().st_ino
    run_cli("upsample", tmp_path / "in", tmp_path / name, "--dicom", "--method=linear")
    assert (len(list(target.iterdir())), target.stat().st_ino, (tmp_path / "link").is_symlink()) == (20, inode, True)


def test_sidecar_inherits_only_allowed_keys(tmp_path):
    keys = ("OtherPatientIDs", "OtherPatientNames", "ImageComments", "StudyDate", "SeriesDescription", "SiteKey")
    sidecar = dict.fromkeys(keys, "IDENTIFIER") | {"Manufacturer": {"Name": "IDENTIFIER"}}
    root = save_bids_dataset(tmp_path / "raw", EchoTime=0.1, PhaseEncodingDirection="j-", **sidecar)
    run_linear_batch(root, tmp_path / "out")
    assert not [path for path in tmp_path.glob("out/**/*") if path.is_file() and b"IDENTIFIER" in path.read_bytes()]
    inherited = json.loads(next(tmp_path.glob("out/sub-1/anat/*.json")).read_text())
    assert (inherited["EchoTime"], "PhaseEncodingDirection" in inherited) == (0.1, False)


def test_report_does_not_name_a_symlink_target(tmp_path, run_cli):
    (link := tmp_path / "sub-01_FLAIR.nii").symlink_to(save_volume(tmp_path / "private" / "Doe_Jane.nii"))
    run_cli("compare", link, tmp_path / "report.html", "--methods", "linear")
    report = (tmp_path / "report.html").read_text()
    assert "sub-01_FLAIR" in report
    assert "Doe_Jane" not in report


def test_scan_without_orientation_has_no_preview(tmp_path):
    image = nib.Nifti1Image(make_marked_scan().voxels.T, None)
    image.header.set_zooms((1, 1, 4))
    nib.save(image, tmp_path / "head.nii")
    assert list_statuses(run_linear_batch(tmp_path, tmp_path / "out")) == ["done"]
    assert not list(tmp_path.glob("out/qc/*.jpg"))


def test_preview_omits_the_anterior_part_in_every_plane(tmp_path):
    voxels = np.zeros((20, 44, 36), np.float32)
    voxels[1:-1, 2:-2, 2:-2] = 100
    voxels[1:-1, 2:12, 2:-2] = 300  # anterior, in LPS
    volume = make_axial_volume(voxels, (2, 1, 1))
    write_preview(volume, volume, tmp_path / "preview.jpg")
    assert 40 < np.asarray(Image.open(tmp_path / "preview.jpg")).max() < 160
