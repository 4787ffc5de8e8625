"""Cohort columns, outliers within a site, the thickness table, label volumes and the methods text of a batch."""

import json

import pytest
from cohorts import (
    list_statuses,
    make_marked_labels,
    make_marked_scan,
    read_table,
    run_linear_batch,
    save_bids_dataset,
    save_series,
    save_volume,
)
from hypothesis import given
from hypothesis import strategies as st

import thinslice
from thinslice.batching.cohort import Cohort
from thinslice.batching.discovery import find_batch_items
from thinslice.batching.quality_control import flag_outliers
from thinslice.batching.thickness_table import assign_thicknesses
from thinslice.io.files import read_volume
from thinslice.settings import BatchOptions

EQUIPMENT = {"InstitutionName": "General", "Manufacturer": "Acme", "MagneticFieldStrength": 1.5}


def save_table(path, *lines):
    path.write_text("".join(line.replace("|", "\t") + "\n" for line in lines), encoding="utf-8-sig")
    return path


def test_table_joins_equipment_and_the_current_participants_table(tmp_path):
    root = save_bids_dataset(tmp_path / "raw", 2, ManufacturersModelName="One", **EQUIPMENT)
    lines = ("participant_id|Site|z|status|=x", "sub-1|north|-1.5|ms|a", "sub-2|n/a|07|control|b")
    save_table(root / "participants.tsv", *lines)
    run_linear_batch(root, tmp_path / "out")
    keys = ("participant_id", "site", "scanner", "z", "status", "participant_status", "participant_=x")
    assert [tuple(row[key] for key in keys) for row in read_table(tmp_path / "out")] == [
        ("sub-1", "north", "Acme One 1.5 T", "-1.5", "done", "ms", "a"),
        ("sub-2", "General", "Acme One 1.5 T", "07", "done", "control", "b"),
    ]
    save_table(root / "participants.tsv", "participant_id|age", "sub-2|41")
    run_linear_batch(root, tmp_path / "out", participant_label=1)
    assert [(row["age"], "z" in row) for row in read_table(tmp_path / "out")] == [("", False), ("41", False)]


def test_dicom_has_site_scanner_and_participant_and_takes_a_thickness(tmp_path):
    save_series(tmp_path / "in" / "p1", make_marked_scan(), "a", ManufacturerModelName="One", **EQUIPMENT)
    save_table(tmp_path / "in" / "participants.tsv", "participant_id|age", "p1|30")
    table = save_table(tmp_path / "sites.tsv", "site|thickness", "general|3,5")
    (row,) = thinslice.batch(tmp_path / "in", tmp_path / "out", "linear", thickness_table=table)
    assert (row["site"], row["scanner"], row["age"], row["thickness"]) == ("General", "Acme One 1.5 T", 30, 3.5)
    assert "replaces the recorded 3 mm" in row["message"]


@given(spacings_mm=st.lists(st.floats(1, 9), min_size=2, max_size=4), scan_count=st.integers(5, 8))
def test_outliers_are_judged_within_their_site(spacings_mm, scan_count):
    rows = [
        {"method": "linear", "site": str(site), "spacing": spacing_mm}
        for site, spacing_mm in enumerate(spacings_mm)
        for _ in range(scan_count * (1 + 3 * site))
    ]
    rows[0] = rows[0] | {"spacing": 2 * spacings_mm[0]}
    assert [row["attention"] for row in flag_outliers(rows)] == ["high spacing"] + [""] * (len(rows) - 1)


@pytest.fixture(scope="module")
def three_site_root(tmp_path_factory):
    root = save_bids_dataset(tmp_path_factory.mktemp("raw"), 5)
    save_table(root / "participants.tsv", "participant_id|site", *(f"sub-{n}|{s}" for n, s in enumerate("AAABC", 1)))
    return root


@given(lines=st.permutations(["A|||3", "|02x||2", "|2||3.2", "A||sub-3_*|3.4", "B|||3.6", "|||3.8"]))
def test_most_specific_row_of_the_thickness_table_wins_in_any_order(three_site_root, lines):
    table = save_table(three_site_root / "sites.tsv", "site|participant_id|scan|thickness", *lines)
    items = find_batch_items(three_site_root, three_site_root / "out", BatchOptions())
    items = assign_thicknesses(items, table, Cohort.from_directory(three_site_root), is_whole_cohort=True)
    assert [item.scan.thickness_mm for item in items] == [3, 3.2, 3.4, 3.6, 3.8]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["site,thickness", "A,3"], "needs a tab-separated column thickness"),
        (["site|thickness"], "has no rows"),
        (["site|thickness", "A|thin"], "row 2 of"),
        (["site|thickness", "A|0"], "above zero"),
        (["site|thickness", "A|3", "A|4"], "Rows 2 and 3"),
        (["site|thickness", "Z|3"], "No row"),
    ],
)
def test_invalid_thickness_table_is_rejected(three_site_root, tmp_path, lines, message):
    with pytest.raises(thinslice.ThinSliceError, match=message):
        run_linear_batch(three_site_root, tmp_path / "out", thickness_table=save_table(tmp_path / "t.tsv", *lines))
    assert not (tmp_path / "out").exists()


def test_changed_thickness_invalidates_only_the_affected_results(tmp_path):
    for site in ("north", "south"):
        save_volume(tmp_path / "in" / site / "flair.nii")
    (tmp_path / "in/south/flair.json").write_text('{"SliceThickness": 3}')
    run_linear_batch(tmp_path / "in", tmp_path / "out")
    table = save_table(tmp_path / "sites.csv", "site,thickness", "north,2.5", "south,3")
    rows = run_linear_batch(tmp_path / "in", tmp_path / "out", thickness_table=table)
    assert list_statuses(rows) == ["failed", "up to date"]
    rows = run_linear_batch(tmp_path / "in", tmp_path / "out", thickness_table=table, overwrite=True)
    assert [(row["site"], row["thickness_source"]) for row in rows.values()] == [
        ("north", "given"),
        ("south", "sidecar"),
    ]
    assert read_volume(tmp_path / "out/north/flair_thin.nii.gz").provenance.thickness == 2.5


def test_table_gives_each_label_volume_before_and_after(tmp_path):
    labels = make_marked_labels()
    labels.voxels[1:4, 5:8, 5:15] = 4
    save_volume(tmp_path / "in/p_flair.nii")
    save_volume(tmp_path / "in/p_lesion.nii", labels)
    for _ in range(2):  # the second run reads the record
        row = run_linear_batch(tmp_path / "in", tmp_path / "out", labels="lesion", voxel=1.3)["p_flair.nii"]
        resampled = read_volume(tmp_path / "out/p_flair_thin-labels.nii.gz").voxels
        assert (row["label_1_before_ml"], row["label_4_before_ml"]) == (0.84, 0.36)
        for value in (1, 4):
            assert row[f"label_{value}_after_ml"] == pytest.approx((resampled == value).sum() * 1.3**3 / 1000, 1e-4)


def test_methods_text_counts_scans_thickness_sources_and_exclusions(tmp_path):
    root = save_bids_dataset(tmp_path / "raw", 3, **EQUIPMENT)
    (root / "sub-1/anat/sub-1_FLAIR.json").write_text(json.dumps(EQUIPMENT | {"SliceThickness": 3}))
    (root / "sub-2/anat/sub-2_T2w.nii").write_text("not a volume")
    save_volume(root / "sub-3/anat/sub-3_part-phase_T2w.nii")
    run_linear_batch(root, tmp_path / "out", "dictionary", participant_label=1)
    run_linear_batch(root, tmp_path / "out", voxel=2)
    text = (tmp_path / "out/thinslice-methods.txt").read_text()
    dictionary, linear, exclusions, references = text.split("\n\n")
    assert '1 scanner model through-plane, by a joint sparse dictionary [1] (model "default")' in dictionary
    for phrase in (
        "3 scans of 3 participants from 1 site",
        "The slice spacing was 4 mm. The slice thickness was 3 to 4 mm (median 4 mm).",
        "read from the sidecar for 1 scan, and assumed from the slice spacing for 2 scans",
        "2 mm isotropic voxels",
    ):
        assert phrase in linear
    assert all(phrase in exclusions for phrase in ("1 skipped, 1 failed", "phase image", "sub-2_T2w.nii"))
    assert references.startswith("[1] PSR")
