"""The quality control page in a browser, and its outlier flags."""

import csv
from urllib.parse import urlparse
from urllib.request import url2pathname

import pytest
from hypothesis import given
from hypothesis import strategies as st

import thinslice
from thinslice.batching.quality_control import flag_outliers, write_quality_page
from thinslice.io.files import write_volume

ROWS = [
    {"scan": "sub-fpg", "status": "done", "output": "a.nii", "spacing": 4.0, "picture": "qc/12cd.jpg"},
    {"scan": "=1+1", "status": "done", "output": "b.nii", "spacing": 5.0},
    {"scan": "sub-skip", "status": "skipped", "output": "", "message": "Isotropic."},
    {"scan": "sub-fail", "status": "failed", "output": "", "message": "Truncated."},
]
NOTES = ['<img src=x onerror="document.title=1">\t"Müller"', "=SUM(A1)", "'-quoted", "plain, text"]


def open_quality_page(page, directory):
    directory.mkdir(exist_ok=True)
    write_quality_page(ROWS, directory)
    page.goto((directory / "index.html").as_uri())


def list_scans(page):
    return page.locator("tbody tr:first-child td:first-child").all_inner_texts()


def list_values(page, selector):
    return page.locator(f"tbody {selector}").evaluate_all("inputs => inputs.map(input => input.value)")


def download_table(page, selector, delimiter):
    with page.expect_download() as download:
        page.click(selector)
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        return download.value.path(), list(csv.DictReader(file, delimiter=delimiter))


def test_ratings_persist_and_round_trip_through_tsv_as_text(browser_page, tmp_path):
    page = browser_page
    open_quality_page(page, tmp_path / "first")
    scans = list_scans(page)
    ratings = ["exclude", "", "accept", "unsure"]
    for scan, rating, note in zip(scans, ratings, NOTES, strict=True):
        page.get_by_label(f"Rating of {scan}").select_option(rating)
        page.get_by_label(f"Note on {scan}").fill(note)
    open_quality_page(page, tmp_path / "first")  # as after another batch
    assert (list_values(page, ".rating"), list_values(page, ".note")) == (ratings, NOTES)
    assert page.title() == "ThinSlice quality control"
    page.select_option("#ratingFilter", "exclude")
    assert list_scans(page) == ["sub-fail"]
    path, records = download_table(page, "#exportRatings", "\t")
    assert {record["scan"]: (record["rating"], record["note"]) for record in records} == {
        "sub-fail": ("exclude", NOTES[0]),
        "sub-skip": ("", "'=SUM(A1)"),
        "sub-fpg": ("accept", "''-quoted"),
        "'=1+1": ("unsure", NOTES[3]),
    }

    open_quality_page(page, tmp_path / "second")
    (tmp_path / "invalid.tsv").write_text("scan\toutput\trating\tnote\nsub-fpg\ta.nii\tgood\t\n")
    page.set_input_files("#ratingsFile", tmp_path / "invalid.tsv")
    page.wait_for_selector('#importStatus:has-text("Nothing was imported: rating must be")')
    assert list_values(page, ".note") == [""] * 4
    page.set_input_files("#ratingsFile", path)
    page.wait_for_selector("text=Imported 4 of 4")
    assert (list_values(page, ".rating"), list_values(page, ".note")) == (ratings, NOTES)


def test_filters_tally_focus_and_history(browser_page, tmp_path):
    page = browser_page
    page.add_init_script("Storage.prototype.setItem = () => { throw new DOMException('', 'QuotaExceededError') }")
    open_quality_page(page, tmp_path)
    assert "2 done, 1 failed, 1 skipped" in page.inner_text("#tally")
    page.get_by_label("Rating of sub-fpg").select_option("unsure")
    assert "cannot store" in page.inner_text("#alert")
    page.focus("text=Spacing (mm)")
    for expected in ("sub-fpg", "=1+1"):
        page.keyboard.press("Enter")
        assert list_scans(page)[0] == expected
    for query, expected in (("cd", []), ("fpg ", ["sub-fpg"])):
        page.fill("#find", query)
        assert list_scans(page) == expected
    _, records = download_table(page, "#csv", ",")
    assert [(record["scan"], record["spacing"], record["rating"]) for record in records] == [("sub-fpg", "4", "unsure")]
    page.fill("#find", "")
    page.check("#flagged")
    assert list_scans(page) == ["sub-fail", "sub-skip"]
    page.select_option("#status", "failed")
    page.goto("about:blank")
    page.go_back()
    assert (page.input_value("#status"), list_scans(page)) == ("failed", ["sub-fail"])


def test_pictures_are_labelled_enlarged_and_rated_and_results_are_linked(browser_page, thick_scan, tmp_path):
    page = browser_page
    (tmp_path / "in").mkdir()
    for index, name in enumerate(["a #1 100%.nii", "b.nii"]):
        write_volume(thick_scan.with_voxels(thick_scan.voxels + index), tmp_path / "in" / name)
    rows = thinslice.batch(tmp_path / "in", tmp_path / "out", "linear")
    page.goto((tmp_path / "out" / "index.html").as_uri())
    links = page.locator("tbody a").evaluate_all("links => links.map(link => link.href)")
    assert [url2pathname(urlparse(link).path) for link in links] == [
        str(tmp_path / "out" / row["output"]) for row in rows
    ]
    page.locator("tbody .panel").nth(3).click()
    page.locator("dialog img").evaluate("image => image.decode()")
    frame = page.locator("#enlarged").bounding_box()
    for index, caption in ((2, "coronal, before"), (3, "coronal, after")):
        panel = page.locator("dialog .panel").nth(index)
        assert panel.inner_text().split("\n") == [caption, *"RSLI"]
        box = panel.bounding_box()
        assert box["x"] == pytest.approx(frame["x"] + (index - 2) * frame["width"] / 2, abs=1)
        assert box["height"] > 480
    for key in ("1", "ArrowDown", "3", "Escape"):
        page.keyboard.press(key)
    assert list_values(page, ".rating") == ["accept", "exclude"]


@given(st.integers(3, 30), st.integers(5, 30), st.booleans())
def test_site_is_no_outlier_but_a_scan_within_it_is(first_count, second_count, has_site_column):
    sites = [("a", 0.72, 0.03)] * max(first_count, min(second_count // 3, 5)) + [("b", 0.86, 0.06)] * second_count
    rows = [
        {"spacing": 4.0, "pixel": pixel, "sharpness": sharpness} | ({"site": site} if has_site_column else {})
        for site, pixel, sharpness in sites
    ]
    rows[-1]["sharpness"] = 0.03
    assert [row["attention"] for row in flag_outliers(rows)] == [""] * (len(rows) - 1) + ["low sharpness"]


def test_lone_geometry_is_an_outlier():
    flagged_rows = flag_outliers([{"pixel": 0.86}] * 6 + [{"pixel": 0.5}])
    assert flagged_rows[-1]["attention"] == "low pixel size"
