"""Comparison reports and evaluation."""

import csv
import json
import re
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from report_page import ReportPage
from scans import make_axial_volume, write_dicom
from scipy import stats

import thinslice
from thinslice.comparison.protocols import parse_protocol, simulate_acquisition
from thinslice.evaluation.statistics import run_paired_tests
from thinslice.io.files import write_volume
from thinslice.pipeline.plan import make_plan
from thinslice.settings import UpsampleOptions


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_report_escapes_names_omits_patient_data_and_redraws_for_each_control(
    run_cli, browser_page, ground_truth, thick_scan, tmp_path
):
    markup_name = "<img src=x onerror=document.title='ran'>$data&amp;"
    write_dicom(thick_scan, tmp_path / markup_name)
    write_volume(ground_truth, other := tmp_path / f"{markup_name}.nii")
    report = tmp_path / "report.html"
    arguments = ["--methods", "linear", "mlp-srgan", "--reference", other, "--others", other]
    run_cli("compare", tmp_path / markup_name, report, *arguments)
    assert not any(
        identifier in re.sub(r'"bricks": \[.*?\]', "", report.read_text())
        for identifier in ("Müller", "Phantom", "4711")
    )
    report_page = ReportPage(browser_page, report)
    assert browser_page.title() == markup_name
    assert browser_page.locator("tr:first-child th").all_inner_texts()[1:] == [
        "linear",
        "mlp-srgan (default)",
        other.name,
    ]
    assert "PSNR (dB)" in browser_page.locator("th").all_inner_texts()
    assert "3 mm thick, by the header" in browser_page.inner_text("#methodsText")
    assert browser_page.evaluate("document.documentElement.scrollHeight <= innerHeight")

    def drag_canvas():
        browser_page.mouse.move(300, 300)
        browser_page.mouse.down()
        browser_page.mouse.move(340, 320)
        browser_page.mouse.up()

    sliders = {"#zoom": "1", "#width": "-0.5", "#level": "0.6"}
    actions = [partial(browser_page.fill, *setting) for setting in sliders.items()]
    actions += [
        drag_canvas,
        partial(browser_page.select_option, "#planes", "axial"),
        partial(browser_page.select_option, "#subtrahend", label="Reference"),
    ]
    actions += [partial(browser_page.select_option, "#mode", "wipe"), partial(browser_page.fill, "#wipe", "80")]
    screenshots = set()
    for action in (report_page.wait_until_rendered, *actions):
        action()
        report_page.wait_until_rendered()
        screenshots.add(browser_page.locator("#views").screenshot())
    assert len(screenshots) == 1 + len(actions)
    assert ground_truth.grid.contains_point(report_page.read_cursor())
    with browser_page.expect_download() as download:
        browser_page.click("#csv")
    assert [row["Method"] for row in read_csv(download.value.path())][:2] == ["linear", "mlp-srgan (default)"]


def test_compare_matches_intensity_and_writes_figure_and_methods_text(
    run_cli, run_cli_expect_error, thick_scan_file, ground_truth, tmp_path
):
    others = {
        "same": (ground_truth.voxels.T, ground_truth.grid.affine),
        "doubled": (2 * ground_truth.voxels.T + 50, ground_truth.grid.affine),
    }
    centre = ground_truth.grid.center * [-1, -1, 1]
    options = {"reference": others["same"], "others": others, "figure": tmp_path / "f.png", "point": centre}
    comparison = thinslice.compare(thick_scan_file, ["bspline", "dictionary"], **options)
    assert comparison.rows[3]["psnr"] > 35
    assert "doubled was on another intensity scale" in comparison.methods_text
    assert "same was" not in comparison.methods_text
    assert '[1] (model "default")' in comparison.methods_text and "[1] PSR" in comparison.methods_text
    assert Image.open(tmp_path / "f.png").width > 2500
    arguments = ["compare", thick_scan_file, tmp_path / "r.html", "--methods", "linear", "--figure", tmp_path / "f.pdf"]
    assert "outside the scan" in run_cli_expect_error(*arguments, "--point", 900, 0, 0)
    run_cli(*arguments, "--plane=axial")
    assert (tmp_path / "f.pdf").read_bytes().startswith(b"%PDF")


@given(st.integers(30, 90), st.floats(0.6, 1.3), st.sampled_from(["3", "4+1", "5+1.5:flat-top", "4.4:bicubic"]))
def test_simulated_scan_is_upsampled_to_ground_truth_grid(depth, step, protocol):
    ground_truth, scan, options = simulate_acquisition(
        make_axial_volume(np.ones((depth, 3, 3)), (step, 1, 1)), parse_protocol(protocol), UpsampleOptions(), 0
    )
    assert make_plan(scan, options).target.matches_grid(ground_truth.grid)


def test_evaluate_writes_summary_paired_tests_and_plots(
    run_cli, run_cli_expect_error, high_resolution_directory, thick_scan_file, tmp_path
):
    arguments = [
        "evaluate",
        high_resolution_directory,
        thick_scan_file,
        tmp_path / "out",
        "--methods",
        "bspline",
        "dictionary",
    ]
    run_cli(*arguments, "--protocols", "4+1")
    rows, summary, tests = (read_csv(tmp_path / "out" / f"{name}.csv") for name in ("volumes", "summary", "tests"))
    assert [(row["protocol"], row["method"], row["volumes"]) for row in summary] == [
        ("4+1", "ground truth", "3"),
        ("4+1", "bspline", "3"),
        ("4+1", "dictionary (default)", "3"),
        ("as acquired", "bspline", "1"),
        ("as acquired", "dictionary (default)", "1"),
        *((protocol, name, "1") for protocol in ("skipped", "merged") for name in ("bspline", "dictionary (default)")),
    ]
    assert float(summary[1]["gain"]) == 0 < float(summary[2]["gain"])
    assert float(summary[2]["model_mb"]) > 1
    assert float(summary[2]["inner"]) > 0 < float(summary[6]["inner"])
    assert summary[4]["sharpness"] and not summary[4]["psnr"]
    logs = [np.log([float(row["psnr"]) for row in rows[start:9:3]]) for start in (2, 1)]
    expected = stats.ttest_1samp(logs[0] - logs[1], 0)
    assert [float(tests[0][key]) for key in ("p", "low", "high")] == pytest.approx(
        [expected.pvalue, *np.exp(expected.confidence_interval())]
    )
    assert all(float(test["p_adjusted"]) >= float(test["p"]) for test in tests)
    assert len(list((tmp_path / "out").glob("*.png"))) == 2
    assert "already exists" in run_cli_expect_error(*arguments)
    assert "Cannot read the protocol '4,5'" in run_cli_expect_error(*arguments, "--protocols", "4,5")


def test_paired_tests_count_each_subject_once():
    scores = {"a": [2, 2, 2, 2], "b": [3], "c": [5]}
    rows = [
        {"protocol": "4", "subject": subject, "method": method, "psnr": 30 + gain * (method == "new")}
        for subject, gains in scores.items()
        for gain in gains
        for method in ("old", "new")
    ]
    (test,) = run_paired_tests(rows)
    assert (test["subjects"], test["p"]) == (
        3,
        pytest.approx(stats.ttest_rel(np.log([32, 33, 35]), np.log([30] * 3)).pvalue),
    )


def test_evaluate_agrees_with_the_independent_judge(run_cli, real_data_directory, tmp_path):
    volume = real_data_directory / "validation" / "usc1_flair.nii.gz"
    judge = real_data_directory.parent / "tools" / "judge.py"
    run = f"{sys.executable} -m thinslice upsample {{input}} {{output}} {{options}}"
    arguments = [sys.executable, judge, volume, "--json", "--run", run, "--protocols", "paper", "5+1.5"]
    expected_gains = [json.loads(line)["gain"] for line in subprocess.check_output(arguments, text=True).splitlines()]
    run_cli("evaluate", volume, tmp_path, "--methods", "mlp-srgan", "--protocols", "4:bicubic", "5+1.5:flat-top")
    assert [float(row["gain"]) for row in read_csv(tmp_path / "summary.csv") if row["gain"]] == pytest.approx(
        expected_gains, abs=0.05
    )
