"""Which scans `evaluate` scores, under which contrast, and with which lesion mask."""

import json
from dataclasses import replace

import numpy as np
import pytest
from cohorts import make_marked_labels, make_marked_scan, save_bids_dataset, save_series, save_volume
from scans import make_small_head

import thinslice
from thinslice.cli import main
from thinslice.evaluation.cohort import Cohort
from thinslice.evaluation.statistics import run_paired_tests, summarize_metrics
from thinslice.settings import EvaluationOptions
from thinslice.volumes.simulation import simulate_thick_slices
from thinslice.volumes.slice_model import SliceModel

SCAN = "sub-1/anat/sub-1_FLAIR.nii"


def find_cohort(*sources, **options):
    return Cohort.from_sources(sources, EvaluationOptions(**options))


def find_mask_names(*sources, **options):
    cohort = find_cohort(*sources, lesions=True, **options)
    masks_by_scan = cohort.lesion_masks.masks_by_scan
    return {scan.name: masks_by_scan[scan].name if scan in masks_by_scan else None for scan in cohort.scans}


@pytest.fixture(scope="module")
def thick_cohort(tmp_path_factory):
    """Three scans at 3, 5 and 6.5 mm, and one fine volume."""
    directory = tmp_path_factory.mktemp("thick")
    for name, spacing in {"a": 3, "b": 5, "c": 6.5}.items():
        save_volume(
            directory / f"{name}_flair.nii", simulate_thick_slices(make_small_head(), SliceModel(spacing, spacing))
        )
    save_volume(directory / "fine" / "d_flair.nii", make_small_head())
    return directory


def test_self_check_scores_every_thick_scan_whatever_its_spacing(thick_cohort, tmp_path):
    result = thinslice.evaluate(thick_cohort, tmp_path, ["bspline", "linear"], self_check=True)
    assert [(row["protocol"], row["volumes"]) for row in result.summary] == [("in-plane", 3)] * 2 + [("skipped", 1)] * 2
    assert result.summary[0]["gain"] == 0 > result.summary[1]["gain"]
    assert "Scored 3 of 4 scans" in result.report
    assert "fine/d_flair.nii" in result.report
    assert "in-plane,psnr,linear,bspline,FLAIR,3," in (tmp_path / "tests.csv").read_text()


def test_scan_without_slices_to_withhold_gets_the_check_of_compare(thick_cohort, tmp_path):
    acquired, checked = thinslice.evaluate(thick_cohort / "b_flair.nii", tmp_path, ["linear"]).summary
    (expected,) = thinslice.compare(thick_cohort / "b_flair.nii", ["linear"], self_check=True).rows
    assert (acquired["protocol"], checked["protocol"], checked["gain"]) == ("as acquired", "in-plane", expected["gain"])


def test_failed_scan_costs_only_itself_and_sets_the_exit_status(thick_cohort, tmp_path, capsys):
    sources = [thick_cohort / "b_flair.nii", save_volume(tmp_path / "narrow_flair.nii")]
    assert main(["evaluate", *map(str, sources), str(tmp_path / "out"), "--self-check", "--methods=linear"]) == 1
    assert "narrow_flair.nii. The check needs a field of view" in capsys.readouterr().out
    assert "b_flair.nii" in (tmp_path / "out" / "volumes.csv").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"self_check": True, "lesions": True}, "lesions needs fine volumes"),
        ({"self_check": True, "adapt": True}, "cannot adapt"),
        ({"save_volumes": True, "segmentations": "masks"}, "save_volumes first"),
        ({"labels": "wmh"}, "Give lesions too"),
        ({"labels": " ", "lesions": True}, "must be a word"),
    ],
)
def test_contradictory_options_are_rejected(options, message):
    with pytest.raises(thinslice.ThinSliceError, match=message):
        EvaluationOptions(**options)


def test_filters_select_the_scans_that_a_batch_selects(tmp_path):
    root = save_bids_dataset(tmp_path / "raw", 3)
    for name in ("anat/sub-2_T2w", "fmap/sub-2_magnitude1", "anat/sub-2_part-phase_T2w", "dwi/sub-2_dwi"):
        save_volume(root / f"sub-2/{name}.nii")
    for index, filters in enumerate([{"participant_label": ["sub-2", "3"]}, {"suffix": ["flair"]}]):
        rows = thinslice.batch(root, tmp_path / str(index), "linear", **filters)
        expected = sorted(row["scan"] for row in rows if row["status"] == "done")
        assert sorted(scan.name for scan in find_cohort(root, **filters).scans) == expected
        assert len(expected) == 3
    assert len(find_cohort(root / "sub-2" / "anat").scans) == 2
    with pytest.raises(thinslice.ThinSliceError, match=r"No scan has the ses a\. No file name states one"):
        find_cohort(root, session_label=["a"])


def test_image_contrasts_are_labelled_from_names_sidecars_and_headers(tmp_path):
    expected = {"a_t2_flair": "FLAIR", "a_t1_flair": "T1 FLAIR", "sub-1_FLAIR": "FLAIR", "sub-1_T1w": "T1"}
    expected |= {"sub-1_ce-gad_T1w": "T1 +C", "sub-1_echo-2_MESE": "MESE echo-2", "b": "unknown", "c": "T2"}
    expected |= {"d": "TE 10 TR 500 ms", "e": "TE 10 TR 500 ms", "f": "TE 10 TR 3000 ms"}
    sidecars = {"c": {"SeriesDescription": "t2_tse"}}
    for name, seconds in {"d": 0.5, "e": 0.6, "f": 3}.items():
        sidecars[name] = {"EchoTime": 0.01, "RepetitionTime": seconds}
    for name in expected:
        save_volume(tmp_path / f"{name}.nii")
        (tmp_path / f"{name}.json").write_text(json.dumps(sidecars.get(name, {})))
    for echo_time in (12, 100):
        save_series(tmp_path, make_marked_scan(), f"echo{echo_time}", SeriesDescription="pd_t2", EchoTime=echo_time)
    labels = find_cohort(tmp_path).image_contrasts
    assert {scan.path.stem: label for scan, label in labels.items() if not scan.stack} == expected
    assert {label for scan, label in labels.items() if scan.stack} == {"T2 TE 12 ms", "T2 TE 100 ms"}


def test_statistics_do_not_pool_image_contrasts():
    rows = [
        {"protocol": "4", "image_contrast": contrast, "subject": subject, "method": method, "psnr": psnr}
        for subject in range(3)
        for contrast, sign in (("FLAIR", 1), ("T1", -1))
        for method, psnr in (("old", 30), ("new", 30 + sign * (1 + subject)))
    ]
    assert [(row["image_contrast"], row["psnr"]) for row in summarize_metrics(rows)][1::2] == [
        ("FLAIR", 32),
        ("T1", 28),
    ]
    assert [(row["image_contrast"], np.sign(row["t"])) for row in run_paired_tests(rows)] == [("FLAIR", 1), ("T1", -1)]


@pytest.mark.parametrize(
    ("scan_name", "mask_name", "options"),
    [
        ("anna_flair.nii", "anna_lesion.nii.gz", {}),
        ("anna_flair.nii", "anna_flair_Lesions.nrrd", {}),
        ("anna.nii", "anna_lesionmask.nii", {}),
        ("p1/flair.nii", "p1/lesion_mask.nii", {}),
        ("P14_T3_FLAIR.nii", "P14_T3_MASK.nii", {"labels": "mask"}),
        (SCAN, "sub-1/anat/sub-1_label-lesion_roi.nii", {"suffix": ["FLAIR"]}),
        (SCAN, "derivatives/manual/sub-1/anat/sub-1_label-L_mask.nii", {}),
        (SCAN, "derivatives/manual/sub-1/anat/sub-1_desc-lesion_mask.nii", {"participant_label": ["1"]}),
    ],
)
def test_mask_is_found_whether_the_source_is_the_directory_or_the_scan(tmp_path, scan_name, mask_name, options):
    if scan_name == SCAN:
        save_bids_dataset(tmp_path)
    scan_path = save_volume(tmp_path / scan_name)
    mask_path = save_volume(tmp_path / mask_name, make_marked_labels())
    assert find_mask_names(tmp_path, **options) == {scan_name: mask_name}
    (actual_name,) = find_mask_names(scan_path, **options).values()
    assert actual_name.endswith(mask_path.name)


def test_mask_of_another_subject_or_an_ambiguous_session_is_not_paired(tmp_path):
    for name in ("anna_flair-2020", "anna_flair-2022", "bob_flair", "carl_flair"):
        save_volume(tmp_path / f"{name}.nii")
    for name in ("anna_lesion", "bob_lesion"):
        save_volume(tmp_path / f"{name}.nii", make_marked_labels())
    sources = [tmp_path / "anna_flair-2020.nii", tmp_path / "carl_flair.nii"]
    assert set(find_mask_names(*sources).values()) == {None}
    assert [mask.name for mask in find_cohort(*sources, lesions=True).lesion_masks.masks] == ["anna_lesion.nii"]


def test_mask_beside_a_dicom_directory_belongs_to_its_only_study(tmp_path):
    for name in ("p1", "p2"):
        save_series(tmp_path / name / "dicom", make_marked_scan(), name, int(name[1]), PatientID=name)
    save_volume(tmp_path / "p1" / "lesion.nii", make_marked_labels())
    assert find_mask_names(tmp_path) == {"p1/dicom series-1": "p1/lesion.nii", "p2/dicom series-2": None}


def test_mask_that_fits_two_contrasts_by_name_serves_the_one_on_its_grid(tmp_path):
    scan = make_marked_scan()
    save_volume(tmp_path / "anna_flair.nii", scan)
    save_volume(tmp_path / "anna_t1.nii", replace(scan, origin=scan.origin + 0.4))
    save_volume(tmp_path / "anna_lesion.nii", make_marked_labels())
    cohort = find_cohort(tmp_path, lesions=True)
    assert [bool(cohort.lesion_masks.read_mask(scan, scan.read_volume())) for scan in cohort.scans] == [True, False]
