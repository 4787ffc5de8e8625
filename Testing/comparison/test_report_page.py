"""The comparison report in a browser: what it displays is checked against the volumes."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from report_page import ReportPage, sample_nearest
from scans import make_axial_volume, make_textured_stack, reorder_axes, tilt_volume

from thinslice.comparison.report import write_report
from thinslice.comparison.runner import run_comparison
from thinslice.progress import ignore_progress
from thinslice.settings import ComparisonOptions
from thinslice.volumes.simulation import simulate_thick_slices
from thinslice.volumes.slice_model import SliceModel

PLANES = ("axial", "coronal", "sagittal")
SPOT_INDEX = (25, 42, 13)  # superior, posterior and right of the center
TISSUE = 100
SPOT = 8 * TISSUE
MINUS = "\N{MINUS SIGN}"


def write_spot_report(path, transform=lambda volume: volume):
    """Compare two methods on an ellipsoid with a 3 mm spot. Return the volumes by caption, and the spot's center."""
    offsets = np.moveaxis(np.indices((40, 60, 48)), 0, -1)
    voxels = TISSUE * np.float32(np.linalg.norm((offsets - [19.5, 29.5, 23.5]) / [19, 28, 22], axis=-1) < 1)
    voxels[np.linalg.norm(offsets - SPOT_INDEX, axis=-1) <= 1.5] = SPOT
    reference = make_axial_volume(voxels, (1, 1, 1))
    scan = transform(simulate_thick_slices(reference, SliceModel(4, 4, "gaussian")))
    reference = transform(reference)
    options = ComparisonOptions(methods=["linear", "bspline"])
    comparison = run_comparison(scan, options, ignore_progress, reference=reference, html=path)
    spot = reference.origin + np.argwhere(reference.voxels == SPOT).mean(0) @ reference.axis_vectors
    return {"Thick slices": scan, **comparison.volumes, "Reference": reference}, spot


def find_bright_centroid(pixels):
    """Return the x and y of the pixels that are much brighter than the tissue, whose gray level is 128."""
    bright = pixels.min(-1) > 220
    assert bright.any()
    return np.argwhere(bright).mean(0)[::-1] + 0.5


def test_spot_is_followed_through_three_planes_with_the_values_of_the_volumes(browser_page, tmp_path):
    path = tmp_path / "report.html"
    volumes, spot = write_spot_report(path, lambda volume: reorder_axes(tilt_volume(volume), (2, 0, 1), (0, 2)))
    report = ReportPage(browser_page, path)
    browser_page.uncheck("#crosshair")
    report.type_number("slice", 4)  # stored from the top; only the axial plane now meets the spot
    report.move_pointer("Thick slices", "axial", *find_bright_centroid(report.read_pixels("Thick slices", "axial")))
    for _ in range(4):
        browser_page.mouse.down()
        browser_page.mouse.up()
        if np.linalg.norm(report.read_cursor() - spot) < 0.2:
            break
        report.move_pointer("Reference", "coronal", *find_bright_centroid(report.read_pixels("Reference", "coronal")))
    assert report.read_cursor() == pytest.approx(spot, abs=0.06)
    expected = {name: sample_nearest(volume, spot) for name, volume in volumes.items()}
    assert {name: float(text) for name, text in report.read_captions().items()} == pytest.approx(expected, abs=0.3)

    # Radiological convention: right and anterior are at the left, and superior and anterior at the top.
    quadrants = {"axial": (-1, 1), "coronal": (-1, -1), "sagittal": (1, -1)}
    browser_page.fill("#width", "2")
    browser_page.fill("#level", "2")  # black to white is now 0 to 800
    for plane in PLANES:
        pixels = report.read_pixels("Reference", plane)
        x, y = centroid = find_bright_centroid(pixels)
        assert tuple(np.sign(centroid - np.array(pixels.shape[1::-1]) / 2)) == quadrants[plane]
        for name, value in expected.items():
            assert report.read_pixels(name, plane)[int(y), int(x)] == pytest.approx([255 * value / SPOT] * 3, abs=2)

    for subtrahend in ("Reference", "linear"):
        browser_page.select_option("#subtrahend", label=subtrahend)
        difference = float(report.read_captions()[f"bspline {MINUS} {subtrahend}"])
        assert difference == pytest.approx(expected["bspline"] - expected[subtrahend], abs=0.6)
    browser_page.select_option("#subtrahend", label="Reference")
    browser_page.fill("#differenceLimit", "2")
    fraction = (SPOT - expected["bspline"]) / SPOT
    expected_color = fraction * np.array([70, 170, 255])
    assert report.read_pixels("bspline", "sagittal")[int(y), int(x)] == pytest.approx(expected_color, abs=2)


def test_every_acquired_slice_is_shown_whatever_the_output_grid(browser_page, tmp_path):
    scan = make_textured_stack((34, 36, 36), (3, 1, 1))
    scan = scan.with_voxels(np.where(scan.voxels > 0, scan.voxels + 8 * np.arange(34)[:, None, None], 0))
    like = tilt_volume(make_axial_volume(np.zeros((6, 12, 12)), (7, 3, 3))).grid
    run_comparison(scan, ComparisonOptions(methods=["linear"]), ignore_progress, like=like, html=tmp_path / "r.html")
    report = ReportPage(browser_page, tmp_path / "r.html")
    browser_page.select_option("#planes", "sagittal")
    report.move_cursor(np.array([18, 24, 0]))
    report.get_canvas("linear", "sagittal").focus()
    displayed = []
    for _ in scan.voxels:
        displayed.append(float(report.read_captions()["Thick slices"]))
        browser_page.keyboard.press(".")
    assert displayed == pytest.approx(scan.voxels[:, 24, 18], abs=2)
    assert browser_page.input_value("#slice") == browser_page.inner_text("#sliceCount") == "34"


def test_keyboard_zoom_pan_wipe_and_reset(browser_page, tmp_path):
    _, spot = write_spot_report(tmp_path / "report.html")
    report = ReportPage(browser_page, tmp_path / "report.html")
    keyboard, mouse = browser_page.keyboard, browser_page.mouse
    initial_pixels = report.read_pixels("Thick slices", "axial")
    initial_cursor = report.read_cursor()
    keyboard.press("Tab")
    for key in ("ArrowRight", "ArrowUp", "ArrowUp", "PageUp", "Tab", "ArrowUp", "ArrowUp"):  # axial, then coronal
        keyboard.press(key)
    assert report.read_cursor() - initial_cursor == pytest.approx([1, -2, 3])

    report.move_cursor(spot + np.array([9, -9, 0]))
    browser_page.uncheck("#crosshair")
    before = report.read_pixels("Reference", "axial")
    report.move_pointer("Reference", "axial", *find_bright_centroid(before))
    keyboard.down("Control")
    for _ in range(4):
        mouse.wheel(0, -100)
    browser_page.wait_for_function("() => document.getElementById('zoom').value === '1'")
    keyboard.up("Control")
    after = report.read_pixels("Reference", "axial")
    assert find_bright_centroid(after) == pytest.approx(find_bright_centroid(before), abs=2)
    assert (after.min(-1) > 220).sum() > 3 * (before.min(-1) > 220).sum()

    mouse.down(button="right")
    mouse.move(5, 300)
    mouse.up(button="right")
    panned = report.read_pixels("Reference", "axial")
    assert (panned != after).any()
    assert (panned.min(-1) > 100).mean() > 0.1

    keyboard.press("w")
    cursor = report.read_cursor()
    width = report.get_canvas("Thick slices", "axial").bounding_box()["width"]
    report.move_pointer("Thick slices", "axial", width / 2, 50)
    mouse.down()
    report.move_pointer("Thick slices", "axial", 0.8 * width, 70)
    mouse.up()
    assert browser_page.input_value("#wipe") == "80"
    assert list(report.read_captions()) == ["Thick slices", "bspline"]
    keyboard.press("p")
    assert report.read_cursor() == pytest.approx(cursor)
    assert browser_page.locator("canvas:focus").count() == browser_page.locator("canvas").count() == 1

    keyboard.press("r")
    assert np.array_equal(report.read_pixels("Thick slices", "axial"), initial_pixels)


def test_csv_keeps_units_and_methods_text_is_copied_with_ordered_citations(browser_page, tmp_path):
    scan = make_textured_stack()
    comparison = run_comparison(scan, ComparisonOptions(methods=["linear", "bspline"]), ignore_progress)
    results = [
        replace(result, volume=replace(result.volume, provenance=replace(result.volume.provenance, method=method)))
        for result, method in zip(comparison.results, ("dictionary", "mlp-srgan"), strict=True)
    ]
    write_report(replace(comparison, results=results), "title", tmp_path / "report.html", None)
    ReportPage(browser_page, tmp_path / "report.html")
    with browser_page.expect_download() as download:
        browser_page.click("#csv")
    with download.value.path().open(encoding="utf-8-sig") as file:
        assert [float(row["Slice error (%)"]) for row in csv.DictReader(file)] == [
            row["slice_error"] for row in comparison.rows
        ]
    browser_page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    browser_page.click("#copy")
    browser_page.wait_for_selector("text=Copied.")
    text = browser_page.evaluate("navigator.clipboard.readText()")
    assert text.index("dictionary [1]") < text.index("MLP-SRGAN [2]") < text.index("[1] PSR")


def test_stack_weights_show_where_a_stack_counted(browser_page, ground_truth, thick_scan, tmp_path):
    coronal = simulate_thick_slices(ground_truth, SliceModel(4, 4, "gaussian"), "coronal")
    slab = coronal.crop_to_bbox((slice(0, None), slice(11, 15), slice(0, None)))
    stacks = [("Doe_Jane/full.nii", coronal), ("slab.nii", slab)]
    path = tmp_path / "report.html"
    comparison = run_comparison(
        thick_scan, ComparisonOptions(methods=["linear"]), ignore_progress, stacks=stacks, html=path
    )
    assert comparison.rows[0]["counted 2"] > 70 > 30 > comparison.rows[0]["counted 3"] > 0
    assert "Doe_Jane" not in path.read_text("utf-8")
    report = ReportPage(browser_page, path)
    report.move_cursor(point := slab.grid.center + np.array([-10.5, 2.5, 0.5]))
    assert float(report.read_captions()["Stack 3: slab.nii"].split()[1][:-1]) > 80
    browser_page.uncheck("#weights")
    displayed = float(report.read_captions()["Stack 2: full.nii"])
    assert displayed == pytest.approx(sample_nearest(comparison.stacks[0].volume, point), abs=1.1)
    browser_page.check("#weights")
    report.move_cursor(point + np.array([0, -16, 0]))
    assert report.read_captions()["Stack 3: slab.nii"] == "weight 0%"
    red, _, blue = report.read_pixels("Stack 2: full.nii", "coronal").sum((0, 1))
    assert blue > red
