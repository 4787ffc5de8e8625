"""Runs the commands of docs/researcher.md as written."""

import csv
import re
import runpy
import shlex
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from cohorts import save_volume
from scans import make_small_head

from thinslice.io.files import read_volume
from thinslice.volumes.simulation import simulate_thick_slices
from thinslice.volumes.slice_model import SliceModel

PAGE = (Path(__file__).parents[1] / "docs" / "researcher.md").read_text()
THICKNESSES_MM = {"north": 3, "south": 4, "west": 5}
DERIVATIVE = Path("cohort/derivatives/thinslice")


def find_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def read_rows(path):
    with Path(path).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def mark_brightest_voxels(volume):
    return volume.with_voxels((volume.voxels > np.percentile(volume.voxels, 99)).astype(np.uint8))


def read_crop(path, *slices):
    nib.save(nib.load(path).slicer[slices], "crop.nii")
    return read_volume(Path("crop.nii"))


def generate_scans(request):
    """Return a thick scan for each site, a fine volume and its mask."""
    head = make_small_head()
    head = head.with_voxels(head.voxels[:40, 16:, :48])
    slice_models = (SliceModel(3.3, 3), SliceModel(4.8, 4), SliceModel(6.5, 5))
    return [simulate_thick_slices(head, model) for model in slice_models], head, mark_brightest_voxels(head)


def crop_real_scans(request):
    """Return the same as `generate_scans`, cropped from real scans."""
    directory = request.getfixturevalue("real_data_directory")
    names = ("clinical/ljub_long03_s1_flair", "clinical/ubermuda_flair", "train_thick/ms_tabriz_a_flair")
    scans = [read_crop(directory / f"{name}.nii.gz", slice(60, 140), slice(80, 160), slice(8, 20)) for name in names]
    fine_crop = (slice(40, 100), slice(70, 130), slice(80, 120))
    fine, mask = (
        read_crop(directory / f"lesions/mslesseg_a_{name}.nii.gz", *fine_crop) for name in ("flair", "lesion")
    )
    return scans, fine, mask


@pytest.mark.parametrize("create_scans", [generate_scans, crop_real_scans])
def test_walkthrough_goes_from_three_sites_to_lesion_volumes(create_scans, request, run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scans, fine, fine_mask = create_scans(request)
    expected_ml = []
    for number, scan in enumerate(scans, 1):
        stem = f"sub-0{number}/anat/sub-0{number}"
        save_volume(Path(f"cohort/{stem}_FLAIR.nii.gz"), scan)
        mask = mark_brightest_voxels(scan)
        save_volume(Path(f"cohort/derivatives/manual/{stem}_label-lesion_mask.nii.gz"), mask)
        expected_ml.append(mask.voxels.sum() * scan.grid.spacing.prod() / 1000)
    save_volume(Path("fine/anna_flair.nii.gz"), fine)
    save_volume(Path("fine/anna_lesion.nii.gz"), fine_mask)
    Path("cohort/dataset_description.json").write_text('{"Name": "cohort", "BIDSVersion": "1.10.0"}')
    Path("cohort/participants.tsv").write_text("participant_id\tsite\nsub-01\tnorth\nsub-02\tsouth\nsub-03\twest\n")
    Path("sites.tsv").write_text(*find_code_blocks("tsv"))
    Path("segment.py").write_text(*find_code_blocks("python"))

    for line in "".join(find_code_blocks("sh")).splitlines():
        program, *arguments = shlex.split(line)
        if program == "thinslice":
            run_cli(*arguments)
        else:
            monkeypatch.setattr(sys, "argv", [*arguments[:-1], *map(str, sorted(Path().glob(arguments[-1])))])
            runpy.run_path(arguments[0])

    for path in re.findall(r"`([\w/-]+/[\w-]+\.(?:csv|html|txt|md))`", PAGE):
        assert Path(path).is_file()
    checks = [
        (row["protocol"], row["volumes"]) for row in read_rows("choice/summary.csv") if row["method"] != "bspline"
    ]
    assert checks == [("in-plane", "3"), ("skipped", "1")]
    for name in ("lesion-summary.csv", "segmenter-summary.csv"):
        rows = read_rows(f"validation/{name}")
        assert [row["method"] for row in rows] == ["ground truth", "thick slices", "bspline", "mlp-srgan (default)"] * 2
        assert float(rows[-1]["dice"]) > float(rows[-2]["dice"])
    rows = [row for row in read_rows(DERIVATIVE / "thinslice-batch.csv") if row["method"] == "bspline"]
    assert {row["site"]: float(row["thickness"]) for row in rows} == pytest.approx(THICKNESSES_MM)
    assert [float(row["label_1_before_ml"]) for row in rows] == pytest.approx(expected_ml, rel=1e-4)
    assert [row["volume"] for row in read_rows("lesion-masks/volumes.csv")] == [
        f"sub-0{number}_desc-thinslice{method}_FLAIR.nii.gz" for number in (1, 2, 3) for method in ("Bspline", "")
    ]
    assert "sub-01" in (DERIVATIVE / "index.html").read_text()
    assert Path("figure.pdf").read_bytes().startswith(b"%PDF")
