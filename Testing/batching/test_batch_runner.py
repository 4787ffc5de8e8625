"""Tests of batch runs: statuses, resuming, overwrite protection and Dask clusters."""

import csv
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from distributed import LocalCluster
from scans import assert_same_in_world, make_axial_volume, write_dicom

import thinslice
from thinslice import pipeline
from thinslice.cli import main
from thinslice.io.files import read_volume, write_volume
from thinslice.settings import UpsampleOptions

REPORT_FILENAMES = ("thinslice-batch.csv", "thinslice-methods.txt", "index.html", "rows.json")


def run_batch_cli(input_directory, output_directory, *arguments):
    """Run `thinslice batch`, and return its exit status and the status of each scan."""
    status = main(["batch", str(input_directory), str(output_directory), *arguments])
    with (output_directory / "thinslice-batch.csv").open(encoding="utf-8-sig") as file:
        return status, {row["scan"]: row["status"] for row in csv.DictReader(file)}


def read_output_files(output_directory):
    """Return the bytes of each file in `output_directory` by relative path, except the reports that hold timings."""
    files = (path for path in output_directory.rglob("*") if path.is_file() and path.name not in REPORT_FILENAMES)
    return {path.relative_to(output_directory): path.read_bytes() for path in files}


@pytest.fixture
def cohort(thick_scan, tmp_path):
    (directory := tmp_path / "cohort").mkdir()
    for index in range(16):
        write_volume(thick_scan.with_voxels(thick_scan.voxels + index), directory / f"{index}.nii")
    return directory


def test_mixed_tree_is_processed_and_only_missing_results_are_recomputed(thick_scan, ground_truth, tmp_path):
    input_directory = tmp_path / "in"
    write_dicom(thick_scan, input_directory / "visit", series=2)
    write_dicom(thick_scan, input_directory / "visit", series=3)
    for name, volume in (
        ("=a.nii", thick_scan),
        ("=a.nrrd", thick_scan),
        ("t1.nii", ground_truth),
        ("bad.nii", thick_scan),
    ):
        write_volume(volume, input_directory / name)
    (input_directory / "bad.nii").write_bytes(b"junk")
    output_directory = input_directory / "results"
    done_statuses = dict.fromkeys(["'=a.nii", "'=a.nrrd", "visit series-2", "visit series-3"], "done")
    other_statuses = {"t1.nii": "skipped", "bad.nii": "failed"}
    assert run_batch_cli(input_directory, output_directory) == (1, done_statuses | other_statuses)
    assert len(list(output_directory.rglob("*.nii.gz"))) == 4
    assert_same_in_world(
        pipeline.upsample_volume(thick_scan, UpsampleOptions()).volume,
        read_volume(output_directory / "=a_thin.nii.gz"),
        0,
    )

    rerun_statuses = dict.fromkeys(done_statuses, "up to date") | other_statuses
    assert run_batch_cli(input_directory, output_directory)[1] == rerun_statuses
    next(output_directory.glob("visit/series-2*.nii.gz")).unlink()
    (output_directory / "=a_thin.nii.gz").write_bytes(b"")
    assert run_batch_cli(input_directory, output_directory)[1] == rerun_statuses | dict.fromkeys(
        ["'=a.nii", "visit series-2"], "done"
    )
    assert run_batch_cli(input_directory / "visit", tmp_path / "dicom", "--format=dicom")[0] == 0
    assert read_volume(next(tmp_path.glob("dicom/series-3*_thin"))).voxels.shape == (48, 72, 64)


def test_other_scan_or_settings_do_not_replace_result_without_overwrite(thick_scan, tmp_path):
    for name, volume in (("a", thick_scan), ("b", thick_scan.with_voxels(thick_scan.voxels + 1))):
        (tmp_path / name).mkdir()
        write_volume(volume, tmp_path / name / "flair.nii")
    output_directory = tmp_path / "out"
    expected_failure = (1, {"flair.nii": "failed"})
    run_batch_cli(tmp_path / "a", output_directory, "--method=linear")
    original_files = read_output_files(output_directory)
    assert run_batch_cli(tmp_path / "a", output_directory, "--method=linear", "--factor=2") == expected_failure
    assert run_batch_cli(tmp_path / "b", output_directory, "--method=bspline") == expected_failure
    assert run_batch_cli(tmp_path / "b", output_directory, "--method=linear") == expected_failure
    (tmp_path / "a" / "flair.json").write_text('{"SliceThickness": 3}')
    assert run_batch_cli(tmp_path / "a", output_directory, "--method=linear") == expected_failure
    assert read_output_files(output_directory) == original_files
    (tmp_path / "a" / "flair.json").unlink()
    assert run_batch_cli(tmp_path / "a", output_directory, "--method=bspline") == (0, {"flair.nii": "done"})
    assert original_files.items() < read_output_files(output_directory).items()
    assert read_volume(output_directory / "flair_thin-bspline.nii.gz").provenance.method == "bspline"
    assert run_batch_cli(tmp_path / "b", output_directory, "--method=linear", "--overwrite") == (
        0,
        {"flair.nii": "done"},
    )


def test_dicom_output_names_are_stable_and_omit_patient_identifiers(thick_scan, tmp_path):
    input_directory = tmp_path / "in"
    output_directory = tmp_path / "out"
    paths = write_dicom(thick_scan, input_directory / "one", series=4, SeriesInstanceUID="1.9")
    (input_directory / "two").mkdir()
    for path in paths[6:]:
        path.rename(input_directory / "two" / path.name)
    assert list(run_batch_cli(input_directory, output_directory, "--method=linear")[1].values()) == ["done"]
    original_files = read_output_files(output_directory)
    assert len(read_volume(next(output_directory.rglob("*.nii.gz"))).voxels) == 48
    write_dicom(
        thick_scan, input_directory, series=4, PatientID="other", StudyInstanceUID="1.1", SeriesInstanceUID="1.1.1"
    )
    assert sorted(row["status"] for row in thinslice.batch(input_directory, output_directory, "linear")) == [
        "done",
        "up to date",
    ]
    assert original_files.items() < read_output_files(output_directory).items()
    assert not [path for path in output_directory.rglob("*") if re.search("Phantom|4711|other", path.name)]


def test_every_scan_gets_a_row_and_a_reason(thick_scan, ground_truth, tmp_path):
    (input_directory := tmp_path / "in").mkdir()
    for name in ("flair", os.fsdecode(b"M\xfcller"), "gre_ph", "gre_field_mapping"):
        write_volume(thick_scan, input_directory / f"{name}.nii")
    write_volume(make_axial_volume(ground_truth.voxels, (1.2, 1, 1)), input_directory / "t1.nii")
    nib.save(nib.Nifti1Image(np.ones((8, 8, 4, 3)), np.diag([1, 1, 4, 1])), input_directory / "bold.nii")
    (input_directory / "gone.nii").symlink_to("nowhere")
    rows = {
        row["scan"]: (row["status"], row["message"])
        for row in thinslice.batch(input_directory, tmp_path / "out", "linear")
    }
    assert rows.pop("flair.nii")[0] == rows.pop("M?ller.nii")[0] == "done"
    assert rows.pop("gone.nii")[0] == "failed"
    reasons = {"bold": "series of 3", "gre_field_mapping": "field map", "gre_ph": "phase", "t1": "nearly isotropic"}
    assert len(rows) == len(reasons)
    assert all(
        rows[f"{name}.nii"][0] == "skipped" and reason in rows[f"{name}.nii"][1] for name, reason in reasons.items()
    )


def test_formats_coexist_and_results_are_skipped_as_inputs(thick_scan_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("default").write_text("no model")
    statuses = [
        run_batch_cli(tmp_path, tmp_path / "out", "--format", output_format)[1]
        for output_format in ("nii", "nrrd", "nii")
    ]
    assert statuses == [{"thick.nii": status} for status in ("done", "done", "up to date")]
    assert run_batch_cli(tmp_path, tmp_path / "again", "--method=linear")[1]["out/thick_thin.nii"] == "skipped"


def test_batch_does_not_overwrite_foreign_file(thick_scan_file, tmp_path, run_cli_expect_error):
    (output_directory := tmp_path / "out").mkdir()
    (output_directory / "thick_thin.nii.gz").write_text("mine")
    assert run_batch_cli(tmp_path, output_directory) == (1, {"thick.nii": "failed"})
    assert (output_directory / "thick_thin.nii.gz").read_text() == "mine"
    assert run_batch_cli(tmp_path, output_directory, "--overwrite") == (0, {"thick.nii": "done"})


def test_bids_input_produces_a_derivative(thick_scan, tmp_path):
    for datatype in ("anat", "func"):
        (tmp_path / "sub-1" / "ses-2" / datatype).mkdir(parents=True)
        write_volume(thick_scan, tmp_path / "sub-1" / "ses-2" / datatype / "sub-1_ses-2_FLAIR.nii.gz")
    (tmp_path / "dataset_description.json").write_text("{}")
    assert run_batch_cli(tmp_path, output_directory := tmp_path / "derivatives" / "thinslice")[0] == 0
    assert [path.relative_to(output_directory).as_posix() for path in output_directory.rglob("*.nii.gz")] == [
        "sub-1/ses-2/anat/sub-1_ses-2_desc-thinslice_FLAIR.nii.gz"
    ]
    assert json.loads((output_directory / "dataset_description.json").read_text())["DatasetType"] == "derivative"


def test_killed_batch_resumes_to_identical_files(cohort, tmp_path):
    run_batch_cli(cohort, tmp_path / "unbroken")
    process = subprocess.Popen([sys.executable, "-m", "thinslice", "batch", cohort, tmp_path / "broken"])
    while not (tmp_path / "broken" / "2_thin.json").exists():
        assert process.poll() is None
        time.sleep(0.002)
    process.kill()
    process.wait()
    assert set(run_batch_cli(cohort, tmp_path / "broken")[1].values()) == {"done", "up to date"}
    assert read_output_files(tmp_path / "broken") == read_output_files(tmp_path / "unbroken")


def test_cluster_matches_local_run_after_losing_a_worker(cohort, tmp_path):
    run_batch_cli(cohort, tmp_path / "local")
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:

        def kill_worker():
            while not list(tmp_path.glob("cluster/*.json")):
                time.sleep(0.002)
            cluster.workers[0].process.process._process.kill()

        (killer := threading.Thread(target=kill_worker, daemon=True)).start()
        assert run_batch_cli(cohort, tmp_path / "cluster", "--scheduler", cluster.scheduler_address)[0] == 0
        assert not killer.is_alive()
    assert read_output_files(tmp_path / "cluster") == read_output_files(tmp_path / "local")


def test_missing_worker_or_scheduler_is_reported(cohort, tmp_path, run_cli_expect_error, monkeypatch):
    monkeypatch.setattr("thinslice.batching.dask_executor.SCHEDULER_TIMEOUT_SECONDS", 1.5)
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster:
        arguments = ["batch", cohort, tmp_path / "out", "--scheduler", cluster.scheduler_address]
        assert "has no worker" in run_cli_expect_error(*arguments)
    assert "Cannot reach a Dask scheduler" in run_cli_expect_error(*arguments)


@pytest.mark.parametrize("stop_signal", [signal.SIGKILL, signal.SIGSTOP])
def test_dead_or_unresponsive_scheduler_is_reported(cohort, tmp_path, monkeypatch, stop_signal):
    monkeypatch.setattr("thinslice.batching.dask_executor.SCHEDULER_TIMEOUT_SECONDS", 4)
    code = (
        "import distributed, time; c = distributed.LocalCluster(n_workers=0, host='127.0.0.1', dashboard_address=None)"
    )
    code += "; print(c.scheduler_address, flush=True); time.sleep(300)"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as scheduler:
        try:
            with pytest.raises(thinslice.ThinSliceError, match="stopped answering"):
                address = scheduler.stdout.readline().strip()
                thinslice.batch(
                    cohort, tmp_path, scheduler=address, progress=lambda _: scheduler.send_signal(stop_signal)
                )
        finally:
            scheduler.kill()
