"""Alignment of later sessions to the first, and saved transforms."""

import re
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from cohorts import make_marked_scan, run_linear_batch, save_series, save_volume
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import thinslice
from thinslice.batching.baselines import find_first_session
from thinslice.batching.discovery import find_batch_items
from thinslice.io.files import read_volume
from thinslice.io.transform_file import write_transform
from thinslice.settings import BatchOptions
from thinslice.volumes.rigid_transform import RigidTransform

VECTORS = st.tuples(*[st.floats(-60, 60)] * 3).map(np.array)


def find_references(directory, **options):
    """Return the name of each item's reference volume, or its error message, by scan name."""
    items = find_batch_items(directory, directory / "out", BatchOptions(align_sessions=True, **options))
    return {item.name: item.match_error.message if item.match_error else item.like and item.like.name for item in items}


@given(
    numbers=st.lists(st.integers(0, 20301231), min_size=1, unique=True),
    pattern=st.sampled_from(["{}", "M{:02}", "{}y"]),
)
def test_first_session_has_the_lowest_number(numbers, pattern):
    assert find_first_session(dict.fromkeys(map(pattern.format, numbers), "")) == pattern.format(min(numbers))


def test_first_session_follows_times_and_is_never_guessed():
    assert find_first_session({"1": "2021-03-01T10:00:00", "2": "2020-03-01T10:00:00"}) == "2"
    assert find_first_session({"6m": "", "pre": ""}) == "pre"
    with pytest.raises(thinslice.ThinSliceError, match="acq_time"):
        find_first_session({"acute": "", "chronic": "2020-01-01"})


def test_baseline_is_of_the_same_subject_and_weighting_even_if_it_is_not_selected(tmp_path):
    (tmp_path / "dataset_description.json").write_text("{}")
    names = {}
    for key in ("1 2 FLAIR", "1 2 T1w", "1 10 FLAIR", "1 10 T2w", "2 10 FLAIR"):
        names[key] = "sub-{0}/ses-{1}/anat/sub-{0}_ses-{1}_{2}.nii".format(*key.split())
        save_volume(tmp_path / names[key])
    assert list(find_references(tmp_path, session_label="10").values()) == [names["1 2 FLAIR"], None, None]
    first, second = find_references(tmp_path, session_label="10", suffix="FLAIR", like="T1w").values()
    assert (first, "has no reference volume" in second) == (names["1 2 T1w"], True)
    (tmp_path / "sub-1/sub-1_sessions.tsv").write_text("session_id\tacq_time\nses-2\t2022-01-01\nses-10\t2021-01-01\n")
    assert find_references(tmp_path)[names["1 2 FLAIR"]] == names["1 10 FLAIR"]


def test_dicom_baseline_is_the_earliest_study_and_a_plain_file_has_none(tmp_path):
    for series, (name, date) in enumerate((("a", "20240101"), ("b", "20230101")), 1):
        save_series(tmp_path / name, make_marked_scan(), name, series, StudyInstanceUID=f"1.{series}", StudyDate=date)
    save_volume(tmp_path / "flair.nii")
    references = find_references(tmp_path)
    assert "cannot tell whose scan" in references.pop("flair.nii")
    assert references == {"a series-1": "b series-2", "b series-2": None}


@given(angles_degrees=VECTORS, translation_mm=VECTORS, point=VECTORS)
def test_itk_maps_a_reference_point_back_into_the_scan(tmp_path_factory, angles_degrees, translation_mm, point):
    rotation = Rotation.from_euler("xyz", angles_degrees, degrees=True).as_matrix()
    write_transform(RigidTransform(rotation, translation_mm), path := tmp_path_factory.getbasetemp() / "a.tfm")
    assert sitk.ReadTransform(path).TransformPoint(rotation @ point + translation_mm) == pytest.approx(point, abs=1e-9)


@pytest.fixture(scope="module")
def two_sessions(thick_scan, tmp_path_factory):
    """A directory with a scan, and with the same scan after a known motion."""
    directory = tmp_path_factory.mktemp("sessions")
    rotation = Rotation.from_euler("z", 5, degrees=True).as_matrix()
    moved_scan = RigidTransform.from_center(thick_scan.grid.center, rotation, np.array([3, -2, 2])).apply_to_volume(
        thick_scan
    )
    save_volume(directory / "sub-1_ses-1_FLAIR.nii", thick_scan)
    save_volume(directory / "sub-1_ses-2_FLAIR.nii", moved_scan)
    return directory, moved_scan.grid.center


def test_later_session_lands_on_the_first_and_its_transform_is_saved(two_sessions, thick_scan, tmp_path):
    directory, moved_center = two_sessions
    for expected_status in ("done", "up to date"):
        rows = run_linear_batch(directory, tmp_path, align_sessions=True, save_transform=True).values()
        assert [row["status"] for row in rows] == [expected_status] * 2
    first, second = (read_volume(tmp_path / row["output"]) for row in rows)
    assert first.grid.matches_grid(second.grid)
    assert np.abs(first.voxels - second.voxels)[3:-3, 3:-3, 3:-3].mean() < 0.02 * first.voxels.mean()
    for session, center in ((1, thick_scan.grid.center), (2, moved_center)):
        transform = sitk.ReadTransform(tmp_path / f"sub-1_ses-{session}_FLAIR_thin-transform.tfm")
        assert transform.TransformPoint(thick_scan.grid.center) == pytest.approx(center, abs=0.3)


def test_upsample_saves_its_transform(two_sessions, thick_scan, tmp_path, run_cli, run_cli_expect_error):
    directory, moved_center = two_sessions
    first, second = sorted(directory.iterdir())
    path = tmp_path / "a.tfm"
    arguments = ["upsample", second, tmp_path / "a.nii", "--method=linear", "--like", first, "--save-transform", path]
    assert "pass --align" in run_cli_expect_error(*arguments)
    run_cli(*arguments, "--align")
    assert sitk.ReadTransform(path).TransformPoint(thick_scan.grid.center) == pytest.approx(moved_center, abs=0.3)
    with pytest.raises(thinslice.ThinSliceError, match="already exists"):
        thinslice.upsample(second, "linear", like=first, align=True, save_transform=path)
    thinslice.upsample(second, "linear", like=first, align=True, save_transform=tmp_path / "b.tfm")
    assert (tmp_path / "b.tfm").read_text() == path.read_text()


def test_manual_subtraction_cancels_motion_and_gain(two_sessions, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for session, path in enumerate(sorted(two_sessions[0].iterdir()), 1):
        scan = read_volume(path)
        name = f"raw/sub-01/ses-{session}/anat/sub-01_ses-{session}_FLAIR.nii"
        save_volume(tmp_path / name, scan.with_voxels(session * scan.voxels))
    Path("raw/dataset_description.json").write_text("{}")
    run_linear_batch("raw", "thin", align_sessions=True)
    page = (Path(__file__).parents[2] / "docs" / "cohorts.md").read_text()
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], namespace := {})
    assert np.abs(namespace["change"][3:-3, 3:-3, 3:-3]).mean() < 0.02 * namespace["first"].mean()
