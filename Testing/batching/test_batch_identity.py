"""Each result of a batch comes from its own scan, with its own labels and stacks."""

import numpy as np
import pydicom
import pytest
from cohorts import (
    list_statuses,
    make_item,
    make_marked_labels,
    make_marked_scan,
    read_marker,
    run_linear_batch,
    save_enhanced_file,
    save_series,
    save_volume,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import thinslice
from thinslice import pipeline
from thinslice.batching.discovery import find_batch_items
from thinslice.errors import FusionError
from thinslice.io.discovery import find_scans, read_scans
from thinslice.io.files import read_volume
from thinslice.settings import BatchOptions, UpsampleOptions

DIXON_TYPES = ("W", "F", "IP", "OP")


def find_items(directory, **options):
    return {item.name: item for item in find_batch_items(directory, directory / "out", BatchOptions(**options))}


@pytest.mark.parametrize("is_enhanced", [False, True])
def test_angled_stacks_get_their_own_results_in_every_run(tmp_path, is_enhanced):
    volumes = [make_marked_scan(*values) for values in ((1, -10, -18), (2, 0, 0), (3, 12, 18))]
    if is_enhanced:
        save_enhanced_file(tmp_path / "in", volumes)
    for index, volume in enumerate([] if is_enhanced else volumes):
        save_series(tmp_path / "in", volume, index, SliceThickness=2 + index)
    for status, overwrite in (("done", False), ("up to date", False), ("up to date", True)):
        rows = run_linear_batch(tmp_path / "in", tmp_path / "out", overwrite=overwrite)
        assert list_statuses(rows) == [status] * 3
        paths = [tmp_path / "out" / row["output"] for row in rows.values()]
        assert list(map(read_marker, paths)) == [1, 2, 3]
    assert [read_volume(path).grid.center[2] for path in paths] == pytest.approx([-18, 0, 18], abs=0.01)
    assert [row["thickness"] for row in rows.values()] == [2, 3, 4]


STACK_VARIANTS = st.tuples(
    st.sampled_from([-10, 0, 12]),
    st.sampled_from([10, 90]),
    st.sampled_from(DIXON_TYPES[:2]),
    st.sampled_from([500, 4000]),
    st.sampled_from([10, 30]),
    st.sampled_from(["ORIGINAL", "DERIVED"]),
)


@settings(max_examples=8)
@given(variants=st.lists(STACK_VARIANTS, min_size=2, max_size=4, unique=True))
def test_every_stack_of_a_series_is_found_once_under_its_own_name(tmp_path_factory, variants):
    directory = tmp_path_factory.mktemp("study")
    for marker, (tilt, echo_time, dixon_type, repetition_time, flip_angle, derivation) in enumerate(variants, 1):
        save_series(
            directory,
            make_marked_scan(marker, tilt),
            marker,
            EchoTime=lambda index, echo_time=echo_time: echo_time + 0.01 * (index % 2),
            RepetitionTime=repetition_time,
            FlipAngle=flip_angle,
            ImageType=[derivation, "PRIMARY", dixon_type],
        )
    items = find_items(directory).values()
    assert len({item.output_stem for item in items}) == len(variants)
    assert not [item for item in items if item.output_stem.name[-1].isdigit()]
    markers = [round(float(np.median(item.scan.read_volume()[0].voxels)) / 100) for item in items]
    assert sorted(markers) == list(range(1, len(variants) + 1))


def test_dixon_types_are_selectable_and_ge_phase_is_skipped(tmp_path):
    for marker, dixon_type in enumerate(DIXON_TYPES, 1):
        save_series(tmp_path, make_marked_scan(marker), dixon_type, ImageType=["DERIVED", "PRIMARY", dixon_type])
    for code in (0, 1):
        for path in save_series(tmp_path, make_marked_scan(5 + code), f"ge{code}", series=8):
            dataset = pydicom.dcmread(path)
            dataset.private_block(0x43, "GEMS_PARM_01", create=True).add_new(0x2F, "SS", code)
            dataset.save_as(path)
    assert np.median(read_volume(tmp_path, "7_fat").voxels) == pytest.approx(200, abs=5)
    rows = run_linear_batch(tmp_path, tmp_path / "out")
    assert "phase image" in rows.pop(". series-8_ph")["message"]
    markers = {name.partition("-")[2]: read_marker(tmp_path / "out" / row["output"]) for name, row in rows.items()}
    assert markers == {"7_water": 1, "7_fat": 2, "7_in": 3, "7_opp": 4, "8": 5}


def test_repetition_time_that_varies_between_slices_does_not_split_a_volume(tmp_path):
    save_series(tmp_path, make_marked_scan(), "gated", RepetitionTime=lambda index: 800 + 40 * index)
    assert len(read_volume(tmp_path).voxels) == 5


@pytest.mark.parametrize(
    "post_contrast",
    [
        {"SeriesDescription": "T1 COR post Gd"},
        {"SeriesDescription": "T1 COR +C"},
        {"SeriesDescription": "T1 COR", "ContrastBolusAgent": "Gadovist"},
        {"SeriesDescription": "T1 COR", "ContrastBolusAgentSequence": [make_item(CodeMeaning="Gadolinium")]},
    ],
)
def test_pre_and_post_contrast_series_are_not_fused(tmp_path, post_contrast):
    save_series(tmp_path, make_marked_scan(), "pre", 3, SeriesDescription="T1 AX", ContrastBolusAgent="off")
    save_series(tmp_path, make_marked_scan(tilt_degrees=90), "coronal", 9, **post_contrast)
    save_series(tmp_path, make_marked_scan(), "axial", 10, SeriesDescription="T1 AX post Gd")
    stacks = {name: [stack.name for stack in item.stacks] for name, item in find_items(tmp_path, fuse=True).items()}
    assert stacks == {". series-3": [], ". series-9": [], ". series-10": [". series-9"]}
    with pytest.raises(FusionError, match="contrast agent"):
        pipeline.upsample_volume(
            read_volume(tmp_path, "3"), UpsampleOptions("linear"), stacks=[("9", read_volume(tmp_path, "9"))]
        )


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("sub-2_ses-a_T1w", "another subject"),
        ("sub-1_ses-b_T1w", "another session"),
        ("sub-1_ses-a_FLAIR", "weighting is flair"),
        ("sub-1_ses-a_ce-gd_T1w", "contrast agent"),
    ],
)
def test_explicit_stack_of_another_identity_is_refused(tmp_path, run_cli_expect_error, name, cause):
    scan, stack = (save_volume(tmp_path / f"{stem}.nii") for stem in ("sub-1_ses-a_T1w", name))
    assert cause in run_cli_expect_error("upsample", scan, tmp_path / "out.nii", "--method=linear", "--stacks", stack)


def test_stations_and_secondary_capture_are_not_fused(tmp_path):
    save_series(tmp_path / "in", make_marked_scan(1), "upper", 3)
    save_series(tmp_path / "in", make_marked_scan(2, z_mm=-200), "lower", 4)
    capture = make_marked_scan().with_voxels(np.ones((1, 20, 20)))
    save_series(tmp_path / "in", capture, "capture", 99, ImageOrientationPatient=None, ImagePositionPatient=None)
    for status in ("done", "up to date"):
        rows = run_linear_batch(tmp_path / "in", tmp_path / "out", fuse=True)
        assert list_statuses(rows) == [status, status, "skipped"]
        assert "another region" in rows[". series-4"]["message"]
    for marker, name in enumerate((". series-3", ". series-4"), 1):
        path = tmp_path / "out" / rows[name]["output"]
        assert (read_marker(path), read_volume(path).provenance.fused) == (marker, 0)


@pytest.mark.parametrize("unreadable_name", ["a_flair_ax.nii", "a_flair_cor.nii"])
def test_unreadable_stack_costs_only_its_own_result(tmp_path, unreadable_name):
    for name in ("a_flair_ax.nii", "a_flair_cor.nii"):
        save_volume(tmp_path / name)
    (tmp_path / unreadable_name).write_text("junk")
    rows = run_linear_batch(tmp_path, tmp_path / "out", fuse=True)
    assert rows.pop(unreadable_name)["status"] == "failed"
    assert list_statuses(rows) == ["done"]


def test_stack_that_the_pipeline_refuses_is_processed_alone(tmp_path):
    save_volume(tmp_path / "a_flair_ax.nii")
    save_volume(tmp_path / "a_flair_cor.nii", make_marked_labels())
    rows = run_linear_batch(tmp_path, tmp_path / "out", fuse=True)
    assert list_statuses(rows) == ["done", "skipped"]
    assert "not fused with a_flair_ax.nii" in rows["a_flair_cor.nii"]["message"]
    assert "paired_with" not in rows["a_flair_ax.nii"]


@pytest.mark.parametrize(
    ("keyword", "names", "expected"),
    [
        ("mask", "sub_01 sub_02 sub_01-mask", {"sub_01": "sub_01-mask"}),
        ("lesion", "a_flair-2020 a_flair-2022 a_lesion-2020", {"a_flair-2020": "a_lesion-2020"}),
        ("lesion", "a_flair-2020 a_flair-2022 a_lesion", {}),
        ("lesion", "a_flair a_t2 a_lesion", {"a_flair": "a_lesion", "a_t2": "a_lesion"}),
        ("lesion", "a_flair a_t2 a_flair_lesion", {"a_flair": "a_flair_lesion"}),
        ("lesion", "a_t1_flair a_t2_flair a_t1_flair_lesion", {"a_t1_flair": "a_t1_flair_lesion"}),
        ("mask", "a_tse a_gre a_gre_mask", {"a_gre": "a_gre_mask"}),
        ("mask", "a_flair a_unmasked", {}),
        ("lesion", "anna_maria_flair anna_lesion", {}),
        ("lesion", "anna_flair anna_maria_lesion", {}),
        ("lesion", "lesion-a_flair lesion-a_lesion", {"lesion-a_flair": "lesion-a_lesion"}),
        ("mask", "sub-1_run-1_T2w sub-1_run-2_T2w sub-1_mask", {}),
        ("mask", "sub-1_run-1_T2w sub-1_run-2_T2w sub-1_run-2_mask", {"sub-1_run-2_T2w": "sub-1_run-2_mask"}),
        ("mask", "sub-1_T2w sub-1_space-MNI152_mask", {}),
        ("mask", "2020/sub-1_T2w 2022/sub-1_T2w 2020/sub-1_mask", {"2020/sub-1_T2w": "2020/sub-1_mask"}),
    ],
)
def test_label_map_is_paired_only_with_its_own_scan(tmp_path, keyword, names, expected):
    for name in names.split():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.nii").touch()
    items = find_items(tmp_path, labels=keyword)
    assert {name[:-4]: item.labels.name[:-4] for name, item in items.items() if item.labels} == expected


@given(
    visits=st.dictionaries(
        st.tuples(st.sampled_from(["1", "10", "01", "ann", "anna", "mask1"]), st.sampled_from("12")),
        st.booleans(),
        min_size=1,
    ),
    template=st.sampled_from(["sub-{0}_ses-{1}_{2}", "sub-{0}_run-{1}_{2}", "p{0}_{2}-202{1}", "p{0}_v{1}_{2}"]),
)
def test_generated_cohort_pairs_each_scan_with_exactly_its_own_label_map(tmp_path_factory, visits, template):
    directory = tmp_path_factory.mktemp("cohort")
    expected = {}
    for visit, has_labels in visits.items():
        scan_name, label_name = (template.format(*visit, role) + ".nii" for role in ("FLAIR", "mask"))
        expected[scan_name] = label_name if has_labels else None
        for name in filter(None, (scan_name, expected[scan_name])):
            (directory / name).touch()
    items = find_items(directory, labels="mask")
    assert {name: item.labels and item.labels.name for name, item in items.items() if not item.error} == expected


def test_row_names_the_paired_label_map(tmp_path):
    for marker in (1, 2):
        save_volume(tmp_path / f"sub_0{marker}.nii", make_marked_scan(marker))
    save_volume(tmp_path / "sub_01-mask.nii", make_marked_labels())
    rows = run_linear_batch(tmp_path, tmp_path / "out", labels="mask")
    assert rows["sub_01.nii"]["paired_with"] == "labels: sub_01-mask.nii"
    assert [path.name for path in tmp_path.glob("out/*labels*")] == ["sub_01_thin-labels.nii.gz"]


def test_estimate_is_no_ground_truth_source_or_stack(tmp_path, run_cli, run_cli_expect_error):
    scan = save_volume(tmp_path / "a.nii")
    result = tmp_path / "out" / run_linear_batch(tmp_path, tmp_path / "out", factor=2)["a.nii"]["output"]
    assert [found.name for found, _ in read_scans(find_scans([tmp_path]))] == ["a.nii"]
    with pytest.raises(thinslice.ThinSliceError, match="No scan was found"):
        thinslice.evaluate(tmp_path / "out", tmp_path / "scores", methods="linear")
    arguments = [tmp_path / "again.nii", "--method=linear"]
    assert "result of ThinSlice" in run_cli_expect_error("upsample", scan, *arguments, "--stacks", result)
    assert "result of ThinSlice" in run_cli_expect_error("upsample", result, *arguments)
    run_cli("upsample", result, *arguments, "--as-scan", "--factor=2")


def test_evaluate_continues_after_an_unreadable_file(tmp_path):
    save_volume(tmp_path / "in" / "b_flair.nii")
    (tmp_path / "in" / "a_flair.nii").write_text("junk")
    result = thinslice.evaluate(tmp_path / "in", tmp_path / "scores", methods="linear")
    assert "Left out as unreadable: a_flair.nii." in result.report
    assert "b_flair.nii" in (tmp_path / "scores" / "volumes.csv").read_text()
