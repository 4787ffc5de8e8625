"""GUI tests of the panel, with real MRML and a real worker process."""

import gzip
import json
import os
import signal
import subprocess
import sys
import tempfile
import unittest
from functools import partial
from hashlib import sha256
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from threading import Thread

import numpy as np
import pytest
import slicer
from fake_slicer.application import click_and_wait, click_button, dialog_log, load_volume, unwrap_proxy, wait_until
from in_slicer import add_displayed_volume, get_result_nodes, read_method_names, read_metrics_table
from scans import assert_same_in_world, make_axial_volume

import DictionarySR
import MLPSRGANUpsample
from thinslice import ThinSliceError, pipeline
from thinslice.extension import packages
from thinslice.extension.install_plan import MachineInfo
from thinslice.extension.scene import nodes, sample
from thinslice.extension.worker import jobs
from thinslice.io.files import read_volume
from thinslice.models.gpu import GpuInfo
from thinslice.settings import UpsampleOptions


def start_long_run(panel):
    scan = add_displayed_volume(make_axial_volume(np.random.default_rng(0).random((30, 200, 200), np.float32)), "large")
    click_button(panel.ui.applyButton)
    worker = panel.runner.job.worker
    wait_until(lambda: panel.runner.job.progress > 0)
    return scan, worker


def assert_idle_and_clean(panel, worker):
    wait_until(lambda: worker.process.poll() is not None, 10)
    assert panel.runner.job is None
    assert not panel.ui.cancelButton.enabled
    assert not worker.directory.exists()
    assert not get_result_nodes()


def test_apply_creates_volume_and_table_and_updates_view(panel, thick_scan):
    assert not panel.ui.applyButton.enabled
    scan = add_displayed_volume(thick_scan, "FLAIR")
    scan.GetDisplayNode().AutoWindowLevelOff()
    scan.GetDisplayNode().SetWindowLevel(700, 300)
    assert "12 axial slices (axis k), 4 mm apart and 4 mm thick, become 48" in panel.ui.planLabel.text
    slicer.app.layoutManager().setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpRedSliceView)
    click_and_wait(panel, panel.ui.applyButton)

    (result,) = get_result_nodes()
    assert_same_in_world(
        pipeline.upsample_volume(thick_scan, UpsampleOptions()).volume, nodes.read_node_volume(result), 0
    )
    assert (result.GetDisplayNode().GetWindow(), result.GetDisplayNode().GetLevel()) == (700, 300)
    assert json.loads(result.GetAttribute(nodes.PROVENANCE_ATTRIBUTE))["label"] == "mlp-srgan (default)"
    assert "on the CPU" in panel.ui.statusLabel.text or "on the GPU" in panel.ui.statusLabel.text
    assert read_method_names(panel) == ["bspline", "mlp-srgan (default)"]
    table = panel.logic.table(result)
    assert all(table.GetColumnDescription(table.GetColumnName(index)) for index in range(1, table.GetNumberOfColumns()))
    assert "estimate" in result.GetName()  # Slicer names the saved file after the node
    view = slicer.app.layoutManager().sliceWidget("Red")
    assert view.mrmlSliceNode().GetOrientation() == "Sagittal"
    assert view.mrmlSliceCompositeNode().GetBackgroundVolumeID() == result.GetID()
    assert unwrap_proxy(view).render_pixels().std() > 10


def test_advanced_options_apply_and_reset_when_scan_changes(panel, thick_scan):
    add_displayed_volume(thick_scan, "first")
    panel.ui.spacing.text = "0.8"
    panel.ui.thickness.text = " 3,0 mm"
    panel.ui.factor.text = "2"
    assert panel.ui.spacing.text == ""
    click_and_wait(panel, panel.ui.applyButton)
    expected = pipeline.upsample_volume(thick_scan, UpsampleOptions(factor=2, thickness=3)).volume
    assert_same_in_world(expected, nodes.read_node_volume(get_result_nodes()[0]), 0)
    panel.ui.outputVolume.setCurrentNode(get_result_nodes()[0])
    panel.ui.inputVolume.setCurrentNode(add_displayed_volume(thick_scan, "second"))
    assert panel.ui.thickness.text == ""
    assert panel.ui.outputVolume.currentNode() is None


def test_invalid_selection_reports_error_and_leaves_scan_unchanged(panel, thick_scan, ground_truth):
    scan = add_displayed_volume(thick_scan, "thick")
    panel.ui.outputVolume.setCurrentNode(scan)
    click_and_wait(panel, panel.ui.applyButton)
    assert "is also the input" in dialog_log.errors.pop()
    assert_same_in_world(thick_scan, nodes.read_node_volume(scan), 0)
    panel.ui.inputVolume.setCurrentNode(add_displayed_volume(ground_truth, "isotropic"))
    assert "No axis is thicker" in panel.ui.planLabel.text
    assert not panel.ui.applyButton.enabled


def test_cancel_stops_worker_and_allows_new_job(panel, thick_scan):
    _, worker = start_long_run(panel)
    click_button(panel.ui.cancelButton)
    assert_idle_and_clean(panel, worker)
    panel.ui.inputVolume.setCurrentNode(add_displayed_volume(thick_scan, "thick"))
    click_and_wait(panel, panel.ui.applyButton)
    assert len(get_result_nodes()) == 1


def test_closing_scene_cancels_job(panel, scene):
    _, worker = start_long_run(panel)
    scene.Clear(0)
    assert_idle_and_clean(panel, worker)


def test_cleanup_cancels_job(panel):
    _, worker = start_long_run(panel)
    panel.cleanup()
    assert_idle_and_clean(panel, worker)


def test_deleting_input_during_job_adds_no_result(panel, scene):
    scan, _ = start_long_run(panel)
    scene.RemoveNode(scan)
    wait_until(lambda: panel.runner.job is None)
    assert "no longer in the scene" in dialog_log.errors.pop()
    assert not get_result_nodes()


@pytest.mark.skipif(sys.platform != "linux", reason="finds the launcher's child through /proc")
def test_killed_worker_is_reported(panel):
    _, worker = start_long_run(panel)
    launcher_pid = worker.process.pid
    os.kill(int(Path(f"/proc/{launcher_pid}/task/{launcher_pid}/children").read_text()), signal.SIGKILL)
    wait_until(lambda: panel.runner.job is None)
    assert "The worker process stopped" in dialog_log.errors.pop()
    assert_idle_and_clean(panel, worker)


def test_worker_exits_when_connection_closes(panel):
    _, worker = start_long_run(panel)
    worker.connection.close()  # the only effect of a Slicer crash on the worker
    worker.process.wait(60)  # without running the event loop, where the panel would stop the worker
    assert not worker.directory.exists()
    panel.runner.cancel_job("")


def test_apply_uses_prestarted_worker(panel, thick_scan):
    (worker,) = jobs._idle_workers
    launcher_pid = worker.process.pid

    def is_runtime_loaded():
        children = Path(f"/proc/{launcher_pid}/task/{launcher_pid}/children").read_text().split()
        return children and "onnxruntime" in Path(f"/proc/{children[0]}/maps").read_text()

    wait_until(is_runtime_loaded)
    add_displayed_volume(thick_scan)
    click_button(panel.ui.applyButton)
    assert panel.runner.job.worker is worker


def test_worker_writes_no_voxels_to_temporary_directory(panel, tmp_path, monkeypatch):
    jobs.stop_idle_workers()
    monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(dir=tempfile.gettempdir()))
    _, worker = start_long_run(panel)
    assert sum(file.stat().st_size for file in Path(tempfile.tempdir).rglob("*") if file.is_file()) == 0
    click_button(panel.ui.cancelButton)
    assert_idle_and_clean(panel, worker)
    Path(tempfile.tempdir).rmdir()


def test_invalid_interpreter_is_named_in_error(panel, thick_scan):
    add_displayed_volume(thick_scan, "thick")
    panel.ui.interpreter.currentPath = "/no/such/python"
    click_and_wait(panel, panel.ui.applyButton)
    assert "Cannot start /no/such/python" in dialog_log.errors.pop()
    panel.ui.interpreter.currentPath = sys.executable
    click_and_wait(panel, panel.ui.applyButton)
    panel.ui.interpreter.currentPath = ""
    assert jobs.get_configured_interpreter() == ""
    assert len(get_result_nodes()) == 1


def test_install_requires_confirmation_and_pins_installed_packages(panel, thick_scan, monkeypatch):
    add_displayed_volume(thick_scan, "thick")
    missing_packages = {"isal", *packages.ONNX_RUNTIME_PACKAGES}
    calls = []

    def pip_install(arguments):
        calls.append((arguments, Path(arguments[-1]).read_text()))
        if len(calls) == 1:
            dialog_log.errors.append("Slicer's own")
            raise subprocess.CalledProcessError(1, "pip")
        missing_packages.clear()

    monkeypatch.setattr(packages, "_is_installed", lambda name: name not in missing_packages)
    excluded_prefixes = (*missing_packages, "torch", "nvidia")  # the tests' own torch may have installed CUDA packages
    versions = {
        name: version
        for name, version in packages.read_installed_versions().items()
        if not name.startswith(excluded_prefixes)
    }
    monkeypatch.setattr(packages, "_detect_machine", lambda: MachineInfo("linux", True, GpuInfo(13, (8, 6)), versions))
    monkeypatch.setattr(slicer.util, "pip_install", pip_install)
    with pytest.raises(ThinSliceError, match="ThinSlice needs"):
        panel.logic.process(panel.ui.inputVolume.currentNode())
    dialog_log.answer = False
    click_and_wait(panel, panel.ui.applyButton)
    assert not calls
    dialog_log.answer = True
    click_and_wait(panel, panel.ui.applyButton)
    assert dialog_log.errors.pop() == "Slicer's own"
    assert "Could not install" in panel.ui.statusLabel.text
    click_and_wait(panel, panel.ui.applyButton)
    arguments, constraints = calls[-1]
    assert arguments[:3] == ["onnxruntime-gpu[cuda,cudnn]>1.27.0", "isal", "--only-binary=:all:"]
    assert "about 2.0 GB" in dialog_log.questions[0]
    assert f"numpy==={np.__version__}" in constraints.split()
    assert len(get_result_nodes()) == 1


def test_saved_scene_restores_settings_result_and_table(panel, scene, thick_scan, tmp_path):
    add_displayed_volume(thick_scan, "other")
    add_displayed_volume(thick_scan, "chosen")
    panel.ui.factor.text = "2"
    panel.ui.thickness.text = "3.5"
    panel.ui.device.currentText = "cpu"
    click_and_wait(panel, panel.ui.applyButton)
    before = nodes.read_node_volume(get_result_nodes()[0])
    displayed_before = (read_metrics_table(panel), panel.ui.statusLabel.text)
    assert scene.WriteToMRB(str(tmp_path / "scene.mrb"))
    scene.Clear(0)
    assert (panel.ui.factor.text, read_metrics_table(panel)) == ("", [])
    assert scene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)

    assert panel.ui.inputVolume.currentNode().GetName() == "chosen"
    assert (panel.ui.factor.text, panel.ui.thickness.text, panel.ui.device.currentText) == ("2", "3.5", "cpu")
    assert_same_in_world(before, nodes.read_node_volume(get_result_nodes()[0]), 0)
    assert nodes.read_node_volume(get_result_nodes()[0]).provenance == before.provenance
    assert (read_metrics_table(panel), panel.ui.statusLabel.text) == displayed_before


def test_format_1_scene_restores_result_and_table(panel, scene, tmp_path):
    assert scene.ReadFromMRB(str(Path(__file__).parents[1] / "stored" / "format-1" / "scene.mrb"), True)
    (result,) = get_result_nodes()
    assert panel.ui.inputVolume.currentNode() is result.GetNodeReference(nodes.SOURCE_REFERENCE)
    assert panel.ui.spacing.text == ""
    assert panel.ui.applyButton.enabled
    assert panel.ui.flipButton.enabled
    assert read_method_names(panel) == ["bspline", "mlp-srgan (default)"]
    panel.logic.export_file(result, tmp_path / "old.nrrd", reformat="coronal")
    provenance = read_volume(tmp_path / "old.nrrd").provenance
    assert (provenance.version, provenance.method, provenance.reformat) == ("0.2.0", "mlp-srgan", "coronal")


def test_phantom_loads_and_diagnostics_pass(panel):
    unwrap_proxy(panel.main_section.sample_menu).actions()[1].trigger()
    wait_until(lambda: panel.runner.job is None)
    assert "5 mm apart and 4 mm thick" in panel.ui.planLabel.text
    click_and_wait(panel, panel.ui.doctorButton)
    assert panel.ui.statusLabel.text.count("passed") == 2


def test_sample_download_verifies_checksum(panel, thick_scan_file, monkeypatch):
    download = unwrap_proxy(panel.main_section.sample_menu).actions()[0].trigger
    compressed = gzip.compress(thick_scan_file.read_bytes())
    thick_scan_file.with_name("scan.nii.gz").write_bytes(compressed)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=thick_scan_file.parent)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        for name in ("absent", "scan.nii.gz"):  # the second has the wrong checksum
            monkeypatch.setattr(sample, "URL", f"http://127.0.0.1:{server.server_port}/{name}")
            download()
            assert "take the phantom" in dialog_log.errors.pop()
        monkeypatch.setattr(sample, "CHECKSUM", "SHA256:" + sha256(compressed).hexdigest())
        download()
        server.shutdown()
    assert panel.ui.inputVolume.currentNode().GetName() == "Sample FLAIR"
    assert panel.ui.applyButton.enabled


def test_sample_checksum_matches_thick_slice_scan(real_data_directory):
    path = real_data_directory / "train" / "fpg_flair.nii.gz"
    assert "SHA256:" + sha256(path.read_bytes()).hexdigest() == sample.CHECKSUM
    assert pipeline.make_plan(read_volume(path), UpsampleOptions()).slice_model.spacing > 2


@pytest.mark.parametrize("module", [MLPSRGANUpsample, DictionarySR])
def test_self_test_passes_and_preserves_user_volumes(scene, thick_scan, module):
    user_volume = add_displayed_volume(thick_scan, "own")
    test_result = unittest.defaultTestLoader.loadTestsFromModule(module).run(unittest.TestResult())
    assert (test_result.testsRun, test_result.errors, test_result.failures) == (1, [], [])
    assert slicer.util.getNodesByClass(nodes.SCALAR_VOLUME_CLASS) == [user_volume]


CLINICAL_SCANS = """dicom_hitachi_spine_t2_sag dicom_siemens_flair_ax dicom_siemens_t1_sag ljub_long01_s1_flair.nii.gz
    ljub_long03_s1_flair.nii.gz ubermuda_flair.nii.gz"""


@pytest.mark.parametrize("name", CLINICAL_SCANS.split())
def test_panel_console_and_cli_match_on_real_scans(panel, real_data_directory, name, run_cli, tmp_path):
    path = real_data_directory / "clinical" / name
    run_cli("upsample", path, tmp_path / "thin.nii")
    scan = load_volume(path)
    click_and_wait(panel, panel.ui.applyButton)
    (panel_result,) = get_result_nodes()
    assert_same_in_world(read_volume(tmp_path / "thin.nii"), nodes.read_node_volume(panel_result), 1e-3)
    assert_same_in_world(nodes.read_node_volume(panel_result), nodes.read_node_volume(panel.logic.process(scan)), 0)
