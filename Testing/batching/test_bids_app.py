"""A batch as a BIDS App: analysis levels, dry runs, log lines, the descriptor and a truthful derivative."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cohorts import (
    list_statuses,
    make_marked_labels,
    make_marked_scan,
    read_table,
    run_linear_batch,
    save_bids_dataset,
    save_volume,
)
from scans import make_textured_stack
from stored_release import RELEASE_DIRECTORY

import thinslice
from thinslice.batching.derivatives import is_skull_stripped
from thinslice.cli import build_parser, main
from thinslice.io.discovery import find_scans
from thinslice.io.files import read_volume

APP_DIRECTORY = Path(__file__).parents[2] / "Resources" / "BIDSApp"
DESCRIPTOR_PATH = APP_DIRECTORY / "thinslice.json"


def read_files(directory):
    """Return the bytes of each file below `directory`, and None for each directory, by relative path."""
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() if path.is_file() else None
        for path in directory.rglob("*")
    }


def read_files_without_timings(directory):
    files = read_files(directory)
    for name in ("index.html", "qc/rows.json"):
        files[name] = re.sub(rb'"seconds": ?"?[\d.e-]+', b"", files[name])
    return files | {"thinslice-batch.csv": [list((row | {"seconds": ""}).items()) for row in read_table(directory)]}


def save_lesion_mask(root, number, labels=None):
    path = root / f"derivatives/drawn/sub-{number}/anat/sub-{number}_desc-lesion_mask.nii"
    return save_volume(path, labels or make_marked_labels())


def test_eight_concurrent_participant_processes_and_a_group_job_equal_one_batch(tmp_path):
    root = save_bids_dataset(tmp_path / "raw", 8, SliceThickness=4)
    (root / "participants.tsv").write_text("participant_id\tsite\n" + "".join(f"sub-{n}\tS{n % 3}\n" for n in range(9)))
    (root / "sub-3/anat/sub-3_T2w.nii").write_text("not a volume")
    save_volume(root / "sub-5/anat/sub-5_part-phase_T2w.nii")
    for number in range(1, 9):
        save_lesion_mask(root, number)
    options = ["--method=linear", "--labels=lesion"]
    command = [sys.executable, "-m", "thinslice", "batch", root, tmp_path / "array", "participant", *options]
    processes = [subprocess.Popen([*command, "--participant_label", str(n), "--nprocs=1"]) for n in range(1, 9)]
    assert [process.wait() for process in processes] == [0, 0, 1, 0, 0, 0, 0, 0]
    assert not (tmp_path / "array" / "index.html").exists()
    assert main(["batch", str(root), str(tmp_path / "single"), *options]) == 1
    assert sorted(row["status"] for row in read_table(tmp_path / "single")) == [*["done"] * 8, "failed", "skipped"]
    for _ in range(2):  # the group level is idempotent
        assert main(["batch", str(root), str(tmp_path / "array"), "group"]) == 1
        assert read_files_without_timings(tmp_path / "array") == read_files_without_timings(tmp_path / "single")


def test_group_level_reports_missing_participants_and_failures_of_a_second_method(tmp_path):
    root = save_bids_dataset(tmp_path / "raw", 3)
    save_volume(root / "sub-1/anat/sub-1_T2w.nii")
    with pytest.raises(thinslice.ThinSliceError, match="participant first"):
        thinslice.batch(root, tmp_path / "out", level="group")
    options = {"level": "participant", "suffix": "FLAIR"}
    run_linear_batch(root, tmp_path / "out", participant_label=1, **options)
    run_linear_batch(root, tmp_path / "out", "bspline", participant_label=1, labels="absent", **options)
    run_linear_batch(root, tmp_path / "out", participant_label=2, **options)
    (tmp_path / "out/sub-2/anat/sub-2_desc-thinslice_FLAIR.nii.gz").unlink()
    rows = thinslice.batch(root, tmp_path / "out", level="group")
    assert [(row["participant_id"], row["status"]) for row in rows] == [
        ("sub-1", "done"),
        ("sub-1", "failed"),
        ("sub-2", "not reached"),
        ("sub-3", "not reached"),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": "participant"}, "needs a BIDS data set"),
        ({"nprocs": 0}, "nprocs must be an integer"),
        ({"save_transform": True}, "requires align or align_sessions"),
        ({"align_sessions": True, "voxel": 1}, "not both"),
        ({"align_sessions": True, "format": "dicom"}, "align_sessions cannot be used"),
        ({"thickness": 3, "thickness_table": "a.tsv"}, "not both"),
    ],
)
def test_invalid_options_are_rejected_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(thinslice.ThinSliceError, match=message):
        run_linear_batch(tmp_path, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_dry_run_predicts_the_run_and_writes_nothing(tmp_path, run_cli):
    root = save_bids_dataset(tmp_path / "raw", 3)
    save_volume(root / "sub-1/anat/sub-1_mask.nii", make_marked_labels())
    planned = run_linear_batch(root, tmp_path / "out", dry_run=True)
    assert list_statuses(planned) == ["planned", "skipped", "planned", "planned"]
    assert not (tmp_path / "out").exists()
    run_linear_batch(root, tmp_path / "out", participant_label=1)
    save_volume(tmp_path / "out/sub-3/anat/sub-3_desc-thinslice_FLAIR.nii.gz")
    files = read_files(tmp_path)
    assert list_statuses(run_linear_batch(root, tmp_path / "out", dry_run=True)) == [
        "up to date",
        "skipped",
        "planned",
        "failed",
    ]
    stdout = run_cli("batch", root, tmp_path / "out", "--method=bspline", "--dry-run")
    assert "sub-2_FLAIR.nii: planned -> sub-2/anat/sub-2_desc-thinsliceBspline_FLAIR.nii.gz" in stdout
    assert read_files(tmp_path) == files
    rows = run_linear_batch(root, tmp_path / "out", overwrite=True)
    assert [row["output"] for row in rows.values()] == [row["output"] for row in planned.values()]


@pytest.mark.parametrize(("is_terminal", "expected"), [(False, ["[1/2] sub-1", "[2/2] sub-2"]), (True, [])])
def test_one_line_per_scan_is_logged_without_a_terminal(tmp_path, run_cli, monkeypatch, is_terminal, expected):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    stdout = run_cli("batch", save_bids_dataset(tmp_path / "raw", 2), tmp_path / "out", "--method=linear")
    assert re.findall(r"^(\[.*?)/anat/\S+: done in ", stdout, re.MULTILINE) == expected


def test_derivative_of_a_study_states_space_resolution_and_labels_and_is_valid(tmp_path):
    study = tmp_path / "study"
    root = save_bids_dataset(study / "rawbids")
    (study / "dataset_description.json").write_text('{"Name": "study", "DatasetType": "study"}')
    save_volume(root / "sub-1/anat/sub-1_T1w.nii", make_marked_scan().with_voxels(np.ones((5, 20, 20), np.float32)))
    save_lesion_mask(study, 1)
    assert len(find_scans([study])) == 2
    output_directory = study / "derivatives" / "thinslice"
    for method, options in (
        ("linear", {"labels": "lesion"}),
        ("linear", {"like": "T1w", "labels": "lesion"}),
        ("linear", {"voxel": 1.5}),
        ("linear", {"align_sessions": True, "save_transform": True}),
        ("dictionary", {"uncertainty": True}),
    ):
        assert list_statuses(run_linear_batch(study, output_directory, method, suffix="FLAIR", **options)) == ["done"]

    def read_sidecar(name):
        return json.loads((output_directory / f"sub-1/anat/sub-1_{name}.json").read_text())

    assert read_sidecar("space-T1w_desc-thinslice_FLAIR")["SpatialReference"] == "bids:raw:sub-1/anat/sub-1_T1w.nii"
    assert read_sidecar("res-1p5mm_desc-thinslice_FLAIR")["Resolution"] == "1.5 x 1.5 x 1.5 mm voxels"
    assert (root / read_sidecar("desc-thinsliceFLAIR_dseg")["Sources"][1].removeprefix("bids:raw:")).is_file()
    assert (
        output_directory / "sub-1/anat/sub-1_desc-thinsliceFLAIR_dseg.tsv"
    ).read_text() == "index\tname\n1\tlesion\n"
    assert [read_volume(path).provenance.kind for path in output_directory.rglob("*_FLAIR.nii.gz")] == ["upsampled"] * 5
    validator = Path(sys.executable).with_name("bids-validator-deno")
    report = subprocess.run([validator, output_directory, "--json"], capture_output=True, text=True, check=False)
    assert [issue for issue in json.loads(report.stdout)["issues"]["issues"] if issue["severity"] == "error"] == []


def test_lookup_table_keeps_the_names_of_the_source(tmp_path):
    root = save_bids_dataset(tmp_path / "raw")
    labels = make_marked_labels(2)
    labels.voxels[1:4, 5:8, 5:15] = 7
    save_volume(root / "derivatives/drawn/sub-1/anat/sub-1_desc-tumor_dseg.nii", labels)
    (root / "derivatives/drawn/dseg.tsv").write_text("index\tname\n2\tedema\n3\tcore\n")
    run_linear_batch(root, tmp_path / "out", labels="tumor")
    assert next(tmp_path.glob("out/sub-1/anat/*.tsv")).read_text() == "index\tname\n2\tedema\n7\ttumor 7\n"


def test_mask_of_the_user_is_applied_as_in_upsample_and_is_stated(tmp_path):
    root = save_bids_dataset(tmp_path / "raw", 2)
    scan_path = root / "sub-1/anat/sub-1_FLAIR.nii"
    mask_path = save_volume(root / "derivatives/bet/sub-1/anat/sub-1_desc-brain_mask.nii", make_marked_labels())
    save_lesion_mask(root, 1)
    save_lesion_mask(root, 2)
    rows = run_linear_batch(root, tmp_path / "out", mask="mask", labels="lesion")
    assert list_statuses(rows) == ["done", "failed"]
    result_path = tmp_path / "out/sub-1/anat/sub-1_desc-thinslice_FLAIR.nii.gz"
    thinslice.write(thinslice.upsample(scan_path, "linear", mask=mask_path), tmp_path / "expected.nii")
    assert np.array_equal(read_volume(result_path).voxels, read_volume(tmp_path / "expected.nii").voxels)
    assert json.loads(result_path.with_suffix("").with_suffix(".json").read_text())["SkullStripped"] is True
    save_volume(mask_path, make_marked_labels().with_voxels(np.roll(make_marked_labels().voxels, 1, 2)))
    assert list_statuses(run_linear_batch(root, tmp_path / "out", mask="mask", labels="lesion")) == ["failed", "failed"]


def test_skull_stripping_is_told_from_defacing(thick_scan):
    assert is_skull_stripped(make_textured_stack(), None)
    assert not is_skull_stripped(thick_scan, None)
    defacing_mask = np.ones(thick_scan.voxels.shape, np.uint8)
    defacing_mask[:, :30] = 0
    assert not is_skull_stripped(thick_scan, thick_scan.with_voxels(defacing_mask))


def test_stored_results_gain_label_volumes_and_are_renamed_only_with_overwrite(tmp_path):
    output_directory = shutil.copytree(RELEASE_DIRECTORY / "batches/bids", tmp_path / "out")
    arguments = RELEASE_DIRECTORY / "scans/bids", output_directory, "bspline"
    options = {"like": "T1w", "labels": "lesion", "suffix": "FLAIR", "participant_label": "01"}
    (row,) = thinslice.batch(*arguments, **options)
    assert (row["status"], "space-" in row["output"]) == ("up to date", False)
    for stage, directory, pattern in (
        ("before", arguments[0], "*_mask.nii.gz"),
        ("after", output_directory, "*_dseg.nii.gz"),
    ):
        labels = read_volume(next(directory.glob(f"sub-01/*/anat/{pattern}")))
        assert row[f"label_1_{stage}_ml"] == pytest.approx(
            (labels.voxels == 1).sum() * labels.grid.spacing.prod() / 1000
        )
    thinslice.batch(*arguments, overwrite=True, **options)
    assert ["_space-T1w_" in path.name for path in output_directory.glob("sub-01/*/anat/*")] == [True] * 5


def test_uncertainty_map_with_the_old_suffix_is_kept_until_it_is_recomputed(tmp_path):
    arguments = save_bids_dataset(tmp_path / "raw"), tmp_path / "out", "dictionary"
    run_linear_batch(*arguments, uncertainty=True)
    directory = tmp_path / "out/sub-1/anat"
    for path in list(directory.glob("*_uncertainty.*")):
        path.rename(path.with_name(path.name.replace("FLAIR_uncertainty", "Uncertainty_FLAIR")))
    record_path = directory / "sub-1_desc-thinslice_FLAIR.json"
    sidecar = json.loads(record_path.read_text().replace("FLAIR_uncertainty", "Uncertainty_FLAIR"))
    del sidecar["ThinSlice"]["Results"]["nii.gz"]["Layout"]
    record_path.write_text(json.dumps(sidecar))
    assert list_statuses(run_linear_batch(*arguments, uncertainty=True)) == ["up to date"]
    record_path.with_suffix(".nii.gz").unlink()
    assert list_statuses(run_linear_batch(*arguments, uncertainty=True)) == ["done"]
    assert sorted(path.name[20:] for path in directory.glob("*ncertainty*")) == [
        "FLAIR_uncertainty.json",
        "FLAIR_uncertainty.nii.gz",
    ]


def test_descriptor_is_valid():
    pytest.importorskip("boutiques").validate(str(DESCRIPTOR_PATH))


def test_descriptor_matches_the_command():
    descriptor = json.loads(DESCRIPTOR_PATH.read_text())
    assert descriptor["tool-version"] == thinslice.__version__
    for entry in descriptor["inputs"][3:]:
        values = [] if entry["type"] == "Flag" else [entry.get("value-choices", ["2"])[0]]
        arguments = build_parser().parse_args(["batch", "in", "out", "group", entry["command-line-flag"], *values])
        assert getattr(arguments, entry["id"])


@pytest.mark.skipif(sys.platform == "win32", reason="needs bash")
def test_array_script_runs_each_participant_and_then_the_group_with_a_mock_sbatch(tmp_path):
    save_bids_dataset(tmp_path / "my cohort", 2)
    mocks = {
        "thinslice": '(IFS="|"; echo "$*") >> calls.txt',
        "sbatch": "last=0; while [[ $1 == --* ]]; do [[ $1 == --array=* ]] && last=${1##*-}; shift; done\n"
        'for index in $(seq 0 $last); do SLURM_ARRAY_TASK_ID=$index bash "$@"; done; echo 7',
    }
    for name, script in mocks.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = ["bash", APP_DIRECTORY / "slurm-array.sh", "my cohort", "out", "--int16"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "calls.txt").read_text().splitlines() == [
        "batch|my cohort|out|participant|--int16|--participant_label|sub-1",
        "batch|my cohort|out|participant|--int16|--participant_label|sub-2",
        "batch|my cohort|out|group|--int16",
    ]
