"""Compatibility with files stored by 0.2.0. Never regenerate the fixtures: they represent users' files."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from batching.test_batch_runner import read_output_files, run_batch_cli

from thinslice import pipeline
from thinslice.io.files import read_volume
from thinslice.models.model_file import load_generator
from thinslice.settings import UpsampleOptions


@pytest.fixture
def stored_directory(tmp_path):
    return shutil.copytree(Path(__file__).with_name("stored") / "format-1", tmp_path / "stored")


def test_legacy_batch_resumes_and_keeps_its_results(stored_directory):
    original_files = read_output_files(stored_directory / "batch")
    assert run_batch_cli(stored_directory / "scans", stored_directory / "batch", "--method=linear") == (
        0,
        dict.fromkeys(["flair.nii", "visit series-5"], "up to date"),
    )
    assert read_output_files(stored_directory / "batch") == original_files

    shutil.copy(stored_directory / "scans" / "flair.nii", stored_directory / "scans" / "added.nii")
    statuses = {"added.nii": "done", "flair.nii": "up to date", "visit series-5": "up to date"}
    assert run_batch_cli(stored_directory / "scans", stored_directory / "batch", "--method=linear") == (0, statuses)
    assert original_files.items() < read_output_files(stored_directory / "batch").items()

    other_options = ["--method=linear", "--factor=3"]
    assert run_batch_cli(stored_directory / "scans", stored_directory / "batch", *other_options) == (
        1,
        dict.fromkeys(statuses, "failed") | {"visit series-5": "done"},  # DICOM results have a new name since 0.2.0
    )
    assert original_files.items() < read_output_files(stored_directory / "batch").items()


def test_legacy_dicom_and_nifti_provenance_is_read(stored_directory, run_cli):
    for path in (stored_directory / "series", stored_directory / "batch" / "flair_thin.nii.gz"):
        provenance = read_volume(path).provenance
        assert (provenance.kind, provenance.plane, provenance.version) == ("upsampled", "sagittal", "0.2.0")
    run_cli("upsample", stored_directory / "scans" / "visit", stored_directory / "series", "--dicom", "--overwrite")
    assert read_volume(stored_directory / "series").provenance.version != "0.2.0"


def test_training_resumes_from_legacy_recipe_cache_and_checkpoint(stored_directory, run_cli, caplog, thick_scan):
    model = stored_directory / "run.thinslice"
    run_cli("train", stored_directory / "cache.npz", model, "--recipe", stored_directory / "recipe.toml", "--workers=0")
    assert "Resuming at step" in caplog.text
    assert pipeline.upsample_volume(thick_scan, UpsampleOptions(model=model)).label == "mlp-srgan (run)"


def test_recipe_that_grows_the_compact_default_still_trains(stored_directory, run_cli, high_resolution_directory):
    text = '[network]\nchannels = 72\n[training]\nstart_from = "default"\ngrow = true\nsteps = 1\nbatch_size = 2\n'
    (stored_directory / "grow.toml").write_text(text)
    run_cli(
        "train",
        high_resolution_directory,
        stored_directory / "grown",
        "--recipe",
        stored_directory / "grow.toml",
        "--workers=0",
    )
    assert '"channels": 72' in run_cli("models", stored_directory / "grown")


def test_legacy_compact_model_can_be_adapted_and_fine_tuned(
    stored_directory, run_cli, thick_scan, high_resolution_directory, monkeypatch
):
    legacy_model = Path(__file__).with_name("stored") / "format-1-mlp-srgan.thinslice"
    # Keep the adapted weights whatever their gain: this tests the legacy architecture, not its quality.
    monkeypatch.setattr("thinslice.methods.adaptation._MIN_GAIN_DB", -np.inf)
    baseline = pipeline.upsample_volume(thick_scan, UpsampleOptions(model=legacy_model))
    adapted = pipeline.upsample_volume(thick_scan, UpsampleOptions(model=legacy_model, adapt=True))
    assert "dB" in adapted.notices[0]
    assert adapted.volume.provenance.adapted
    assert not np.array_equal(adapted.volume.voxels, baseline.volume.voxels)
    run_cli(
        "train",
        high_resolution_directory,
        stored_directory / "tuned",
        "--start-from",
        legacy_model,
        "--steps=2",
        "--workers=0",
    )
    assert (
        pipeline.upsample_volume(thick_scan, UpsampleOptions(model=stored_directory / "tuned")).label
        == "mlp-srgan (tuned)"
    )
    assert (
        load_generator(str(stored_directory / "tuned")).card.architecture
        == load_generator(str(legacy_model)).card.architecture
    )
