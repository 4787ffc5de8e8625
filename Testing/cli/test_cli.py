"""Tests of the command line: subcommands, signals and error handling."""

import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scans import make_axial_volume, write_dicom

from thinslice.cli import build_parser
from thinslice.io.files import read_volume, write_volume

WITHOUT_TORCH = """
class Absent:
    def find_spec(name, *_):
        if name in ("torch", "onnx"):
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent)"""


posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs signals or limits on the size of files")


def make_file_size_limiter(max_bytes):
    import resource

    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))


def start_cli_process(*arguments, prelude="", **options):
    code = f"import sys\n{prelude}\nfrom thinslice.cli import main; sys.exit(main())"
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)], text=True, stderr=subprocess.PIPE, **options
    )


def test_demo_writes_outputs_and_outperforms_bspline(run_cli, run_cli_expect_error, tmp_path):
    stdout = run_cli("demo", tmp_path)
    psnr = {line.split()[0]: float(line.split()[-2]) for line in stdout.splitlines()[3:5]}
    assert psnr["mlp-srgan"] > psnr["B-spline"] + 2
    assert read_volume(tmp_path / "thin.nii.gz").grid.matches_grid(read_volume(tmp_path / "truth.nii.gz").grid)
    assert np.asarray(Image.open(tmp_path / "picture.png")).std() > 30
    assert "already exists" in run_cli_expect_error("demo", tmp_path)


def test_simulate_then_upsample_returns_to_the_grid(run_cli, ground_truth, tmp_path):
    write_volume(ground_truth, tmp_path / "fine.nii")
    assert "--thickness 5" in run_cli(
        "simulate", tmp_path / "fine.nii", tmp_path / "thick.nii", "--thickness=5", "--gap=1"
    )
    assert read_volume(tmp_path / "thick.nii").voxels.shape == (8, 72, 64)
    run_cli("upsample", tmp_path / "thick.nii", tmp_path / "thin.nii", "--method=linear")
    assert read_volume(tmp_path / "thin.nii").grid.matches_grid(ground_truth.grid)


def test_scan_and_labels_are_resampled_to_like_grid(run_cli, thick_scan, thick_scan_file, ground_truth, tmp_path):
    write_volume(thick_scan.with_voxels((thick_scan.voxels > 450).astype(np.uint8) * 9), tmp_path / "labels.nii")
    write_volume(ground_truth.with_voxels(ground_truth.voxels[:30, :40]), tmp_path / "t1.nii")
    labels = ["--labels", tmp_path / "labels.nii", tmp_path / "thin-labels.nii"]
    run_cli("upsample", thick_scan_file, tmp_path / "thin.nii", "--like", tmp_path / "t1.nii", *labels)
    upsampled, resampled_labels = (read_volume(tmp_path / name) for name in ("thin.nii", "thin-labels.nii"))
    assert upsampled.voxels.shape == resampled_labels.voxels.shape == (30, 40, 64)
    assert set(np.unique(resampled_labels.voxels)) == {0, 9}
    assert upsampled.voxels[resampled_labels.voxels == 9].mean() > 450


def test_overwrite_requires_flag_and_never_replaces_input(run_cli, run_cli_expect_error, thick_scan_file, tmp_path):
    (existing_file := tmp_path / "taken.nii").write_text("mine")
    (tmp_path / "link.nii").hardlink_to(thick_scan_file)
    assert "already exists" in run_cli_expect_error("upsample", thick_scan_file, existing_file)
    assert existing_file.read_text() == "mine"
    for input_alias in (thick_scan_file, tmp_path / "link.nii"):
        assert "is also the input" in run_cli_expect_error("upsample", thick_scan_file, input_alias, "--overwrite")
    assert "does not exist" in run_cli_expect_error("upsample", thick_scan_file, tmp_path / "no" / "out.nii")
    assert "Cannot tell which format" in run_cli_expect_error("upsample", thick_scan_file, tmp_path / "out.txt")
    assert "No such file" in run_cli_expect_error("upsample", tmp_path / "no.nii", tmp_path / "out.nii")
    run_cli("upsample", thick_scan_file, existing_file, "--overwrite")
    assert len(read_volume(existing_file).voxels) == 48


@pytest.mark.skipif(sys.platform != "linux", reason="needs a directory that even root cannot write in")
def test_unwritable_directory_is_reported(run_cli_expect_error, thick_scan_file):
    assert "Cannot write /sys/out.nii" in run_cli_expect_error("upsample", thick_scan_file, "/sys/out.nii")


@posix_only
@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
def test_full_disk_keeps_existing_file_and_leaves_no_partial_output(thick_scan_file, tmp_path, suffix):
    (output := tmp_path / ("out" + suffix)).write_text("old")
    # uncompressed, the voxels fit but the header does not
    max_bytes = 48 * 72 * 64 * (1 if suffix.endswith("gz") else 4) + 100
    set_limit = make_file_size_limiter(max_bytes)
    process = start_cli_process(
        "upsample", thick_scan_file, output, "--method=linear", "--overwrite", preexec_fn=set_limit
    )
    assert "Cannot write" in process.communicate()[1]
    assert output.read_text() == "old"
    assert set(tmp_path.iterdir()) == {thick_scan_file, output}


@posix_only
@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
def test_interrupt_while_writing_leaves_no_partial_output(tmp_path, stop_signal):
    write_volume(make_axial_volume(np.ones((4, 9, 9), np.float32)), tmp_path / "in.nii")
    blocking_prelude = "import time, thinslice.io.nifti as n"
    blocking_prelude += "; n._fill_nifti_header = lambda *_: (print(flush=True), time.sleep(60))"
    blocking_prelude += (
        "; import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"  # a background job ignores it
    )
    process = start_cli_process(
        "upsample",
        tmp_path / "in.nii",
        tmp_path / "out.nii.gz",
        "--method=linear",
        prelude=blocking_prelude,
        stdout=subprocess.PIPE,
    )
    assert process.stdout.readline()  # the output stream is open, and its compression threads have started
    assert list(tmp_path.glob(".thinslice-*/out.nii.gz"))
    process.send_signal(stop_signal)
    assert process.communicate()[1] == "thinslice: Interrupted.\n"
    assert [path.name for path in tmp_path.iterdir()] == ["in.nii"]


@posix_only
def test_full_disk_leaves_no_partial_dicom_series(thick_scan, tmp_path):
    write_dicom(thick_scan, tmp_path / "in")
    set_limit = make_file_size_limiter(5000)
    process = start_cli_process(
        "upsample", tmp_path / "in", tmp_path / "out", "--dicom", "--method=linear", preexec_fn=set_limit
    )
    assert re.fullmatch("thinslice: Cannot write .*\n", process.communicate()[1])
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_handles_long_name_missing_input_and_working_directory_output(
    run_cli, run_cli_expect_error, thick_scan, thick_scan_file, tmp_path, monkeypatch
):
    assert "Choose a shorter name" in run_cli_expect_error("upsample", thick_scan_file, tmp_path / ("x" * 300 + ".nii"))
    assert "No such file" in run_cli_expect_error("upsample", tmp_path / "nowhere", tmp_path / "out", "--dicom")
    write_dicom(thick_scan, tmp_path / "in")
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    run_cli("upsample", tmp_path / "in", ".", "--dicom", "--method=linear")
    assert len(list(Path().iterdir())) == 48


def test_mismatched_label_grid_is_rejected_before_writing(
    run_cli_expect_error, ground_truth, thick_scan_file, tmp_path
):
    write_volume(
        ground_truth.with_voxels((ground_truth.voxels > 450).astype(np.uint8)), labels := tmp_path / "labels.nii"
    )
    auxiliary_flags = ["--uncertainty", tmp_path / "unsure.nii", "--labels", labels, tmp_path / "carried.nii"]
    assert "not on the scan's grid" in run_cli_expect_error(
        "upsample", thick_scan_file, tmp_path / "thin.nii", *auxiliary_flags
    )
    assert set(tmp_path.iterdir()) == {thick_scan_file, labels}


def test_everything_but_training_networks_runs_without_torch(thick_scan_file, tmp_path):
    small_recipe_flags = ["--atoms=16", "--samples=500", "--solver-steps=2"]
    for arguments in (
        ["upsample", thick_scan_file, tmp_path / "a.nii"],
        ["dictionary", "train", thick_scan_file, tmp_path / "d", *small_recipe_flags],
    ):
        assert start_cli_process(*arguments, prelude=WITHOUT_TORCH).wait() == 0
    assert (
        'pip install ".[train]"'
        in start_cli_process("train", tmp_path, tmp_path / "m", prelude=WITHOUT_TORCH).communicate()[1]
    )


def test_help_does_not_import_numpy_or_simpleitk():
    assert (
        start_cli_process(
            "--help", prelude="sys.modules.update(numpy=None, SimpleITK=None)", stdout=subprocess.DEVNULL
        ).wait()
        == 0
    )


def test_nifti_input_does_not_import_pydicom_or_prevent_its_import(thick_scan_file, tmp_path):
    prelude = """import atexit
atexit.register(lambda: print("pydicom" in sys.modules, __import__("pydicom").__name__, file=sys.stderr))"""
    process = start_cli_process("upsample", thick_scan_file, tmp_path / "a.nii", "--method=linear", prelude=prelude)
    assert process.communicate()[1].endswith("False pydicom\n")
    assert process.returncode == 0


def test_models_lists_shipped_models_and_doctor_passes(run_cli):
    assert {"default", "paper-x2", "paper-x4"} <= set(run_cli("models").split())
    assert '"format": 1' in run_cli("models", "default")
    assert '"factor": 4' in run_cli("models", "paper-x4")
    assert run_cli("doctor").count("passed") == 2


def test_manual_commands_parse():
    root = Path(__file__).parents[2]
    text = "\n".join(path.read_text() for path in (root / "README.md", *(root / "docs").glob("*.md")))
    lines = re.findall(r"^(?:\.venv/bin/)?thinslice (.*)", text, re.MULTILINE)
    assert len(lines) > 10
    assert all(build_parser().parse_args(shlex.split(line, comments=True)).run for line in lines)
