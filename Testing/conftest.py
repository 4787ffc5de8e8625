import os
import shutil
from importlib.util import find_spec
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side, and torch spins on busy cores

import pytest
from hypothesis import HealthCheck, settings
from scans import make_small_head

from thinslice.cli import main
from thinslice.io.files import write_volume
from thinslice.volumes.simulation import simulate_thick_slices
from thinslice.volumes.slice_model import SliceModel

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
collect_ignore_glob = [] if find_spec("slicer") else ["extension/test_slicer_*.py"]


def pytest_report_header():
    return [f"{pattern} are left out: they need Slicer's Python, 3.12." for pattern in collect_ignore_glob]


@pytest.fixture(scope="session")
def real_data_directory():
    directory = os.environ.get("THINSLICE_TEST_DATA")
    if not directory:
        pytest.skip("THINSLICE_TEST_DATA does not name the folder of real scans")
    return Path(directory)


@pytest.fixture(scope="session")
def ground_truth():
    return make_small_head()


@pytest.fixture(scope="session")
def thick_scan(ground_truth):
    return simulate_thick_slices(ground_truth, SliceModel(4, 4, "gaussian"))


@pytest.fixture
def thick_scan_file(thick_scan, tmp_path):
    write_volume(thick_scan, tmp_path / "thick.nii")
    return tmp_path / "thick.nii"


@pytest.fixture(scope="session")
def high_resolution_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fine")
    for seed in range(3):
        write_volume(make_small_head(seed), directory / f"sub-{seed}_flair.nii")
    return directory


@pytest.fixture
def run_cli(capsys):
    """Return a function that runs the command in this process and returns its standard output."""

    def run(*arguments):
        status = main([str(word) for word in arguments])
        captured = capsys.readouterr()
        assert status == 0, captured.err
        return captured.out

    return run


@pytest.fixture
def run_cli_expect_error(capsys):
    """Return a function that runs a command that must fail, and returns its single line of standard error."""

    def run(*arguments):
        assert main([str(word) for word in arguments]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run


@pytest.fixture
def browser_page():
    """A browser page with a small viewport. The test fails on a script error or a network request."""
    from playwright.sync_api import sync_playwright

    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        problems = []
        page = browser.new_page(viewport={"width": 1366, "height": 660})
        page.on("pageerror", problems.append)
        page.on(
            "request",
            lambda request: request.url.startswith(("file:", "data:", "blob:")) or problems.append(request.url),
        )
        yield page
    assert not problems


@pytest.fixture
def scene():
    """An empty scene. The test fails on any error that Slicer would only have printed."""
    from fake_slicer import application

    application.install()
    import slicer

    application.dialog_log.answer = True
    for log in (application.dialog_log.errors, application.dialog_log.questions, application.slot_errors):
        log.clear()
    initial_messages = application.get_vtk_messages()
    yield slicer.mrmlScene
    slicer.mrmlScene.Clear(0)
    slicer.app.layoutManager().setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)
    slicer.app.processEvents()
    application.clear_settings()
    for view in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
        view.SetOrientationToDefault()
    assert not application.slot_errors
    assert not application.dialog_log.errors
    assert "ERROR" not in application.get_vtk_messages().removeprefix(initial_messages)


def _yield_panel(module_name):
    from fake_slicer.application import close_panel, open_panel

    panel = open_panel(getattr(__import__(module_name), module_name + "Widget"))
    yield panel
    close_panel(panel)


@pytest.fixture
def panel(scene):
    yield from _yield_panel("MLPSRGANUpsample")


@pytest.fixture
def dictionary_panel(scene):
    yield from _yield_panel("DictionarySR")
