"""GUI tests of export, batches and training in both panels."""

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import slicer
import torch
from fake_slicer.application import click_and_wait, click_button, dialog_log, load_volume, wait_until
from in_slicer import add_displayed_volume, get_slice_widget, read_method_names, read_metrics_table, read_table_column
from pipeline.test_fusion import GROUND_TRUTH, SCAN, move_volume, simulate_stack
from scans import assert_same_in_world, tilt_volume, write_dicom

from thinslice import pipeline
from thinslice.extension.scene import nodes
from thinslice.io.files import read_volume, write_volume
from thinslice.models.networks.mlp_srgan import MlpSrganGenerator
from thinslice.settings import UpsampleOptions


def get_newest_node(class_name=nodes.SCALAR_VOLUME_CLASS):
    return slicer.util.getNodesByClass(class_name)[-1]


def read_series_with_itk(directory):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(directory)), sitk.sitkFloat32)


def test_exported_coronal_series_overlays_scan_and_is_imported_into_database(panel, thick_scan, tmp_path):
    ui = panel.ui
    write_dicom(tilt_volume(thick_scan), tmp_path / "in")
    load_volume(tmp_path / "in")
    click_and_wait(panel, ui.applyButton)
    ui.exportPlane.currentText = "coronal"
    ui.exportSlab.text = "2"
    ui.dicomFolder.currentPath = str(tmp_path / "out")
    click_button(ui.toDatabase)
    click_and_wait(panel, ui.exportButton)
    scan = read_series_with_itk(tmp_path / "in")
    series = read_series_with_itk(tmp_path / "out" / "estimate-coronal")
    assert series.GetSpacing() == pytest.approx((1, 1, 2))
    assert abs(series.GetDirection()[5]) > 0.9
    overlaid = sitk.GetArrayFromImage(sitk.Resample(series, scan))
    assert np.corrcoef(overlaid[1:-1].ravel(), sitk.GetArrayFromImage(scan)[1:-1].ravel())[0, 1] > 0.97
    first_file = tmp_path / "out" / "estimate-coronal" / "0001.dcm"
    assert slicer.dicomDatabase.fileForInstance(pydicom.dcmread(first_file).SOPInstanceUID) == str(first_file)
    click_and_wait(panel, ui.exportButton)
    assert (tmp_path / "out" / "estimate-coronal-2").is_dir()
    ui.exportFormat.currentText = "nii.gz"
    click_and_wait(panel, ui.exportButton)
    file = read_volume(tmp_path / "out" / "estimate-coronal.nii.gz")
    assert (file.provenance.method, file.provenance.slab) == ("mlp-srgan", 2)
    assert_same_in_world(file, read_volume(first_file.parent), 1e-3)


def test_batch_reports_current_scan_and_failure_cause(panel, thick_scan, tmp_path):
    ui = panel.ui
    status_messages = set()
    click_and_wait(panel, ui.batchButton)
    assert dialog_log.errors.pop() == "Choose an input folder."
    write_dicom(thick_scan, tmp_path / "in" / "visit")
    write_volume(thick_scan, tmp_path / "in" / "cut.nii")
    (tmp_path / "in" / "cut.nii").write_bytes((tmp_path / "in" / "cut.nii").read_bytes()[:999])
    ui.batchInput.currentPath = str(tmp_path / "in")
    ui.batchOutput.currentPath = str(tmp_path / "out")
    ui.exportPlane.currentText = "sagittal"
    click_button(ui.batchButton)
    wait_until(lambda: status_messages.add(ui.statusLabel.text) or panel.runner.job is None)
    assert any(text.startswith("Scan 2 of 2: visit") for text in status_messages)
    assert "cut.nii: The file is cut short" in ui.statusLabel.text
    table = ui.batchTable.mrmlTableNode()
    assert read_table_column(table, 1) == ["failed", "done"]
    assert read_volume(tmp_path / "out" / read_table_column(table, 2)[1]).provenance.reformat == "sagittal"
    click_button(ui.qualityButton)
    assert dialog_log.pages.pop() == str(tmp_path / "out" / "index.html")


def test_fused_stacks_are_saved_with_scene_and_reset_with_scan(panel, scene, tmp_path):
    coronal = add_displayed_volume(simulate_stack(move_volume(GROUND_TRUTH)), "coronal")
    add_displayed_volume(SCAN, "axial")
    panel.ui.otherPlanes.check(coronal)
    assert "fused with coronal" in panel.ui.planLabel.text
    click_and_wait(panel, panel.ui.applyButton)
    assert read_method_names(panel)[1] == "mlp-srgan (default), 2 stacks"
    table = {row[0]: row[2] for row in read_metrics_table(panel)}
    assert float(table["Turned (deg) 2"]) == pytest.approx(3.75, abs=0.3)
    assert float(table["Agreement 2 ↑"]) > 0.8
    assert scene.WriteToMRB(str(tmp_path / "scene.mrb"))
    scene.Clear(0)
    assert scene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    assert [node.GetName() for node in panel.ui.otherPlanes.checkedNodes()] == ["coronal"]
    add_displayed_volume(SCAN, "next patient")
    assert not panel.ui.otherPlanes.checkedNodes()
    panel.ui.likeVolume.setCurrentNode(nodes.add_volume(move_volume(GROUND_TRUTH), "T1"))
    click_button(panel.ui.alignLike)
    click_and_wait(panel, panel.ui.applyButton)
    assert "was aligned by 3." in panel.ui.statusLabel.text


def test_evaluation_shows_tables_and_plots(panel, high_resolution_directory, tmp_path):
    ui = panel.ui
    ui.batchInput.currentPath = str(high_resolution_directory)
    ui.batchOutput.currentPath = str(tmp_path)
    click_button(ui.lesionTest)
    click_button(panel.compare.method_checkboxes["dictionary"])
    click_and_wait(panel, ui.evaluateButton)
    assert slicer.util.getNode("ThinSlice lesion test").GetNumberOfRows() >= 3
    assert read_table_column(ui.batchTable.mrmlTableNode(), 1) == ["ground truth", "bspline", "mlp-srgan (default)"]
    assert panel.batch.window.visible
    assert ui.evaluationPage.html.count("<img") == 3
    assert "Overshoot" in ui.evaluationPage.html
    click_button(ui.adapt)
    assert panel.compare.get_options()["adapt"]


def test_network_training_can_be_cancelled_and_selects_trained_model(
    panel, thick_scan, high_resolution_directory, tmp_path
):
    ui = panel.ui
    model = tmp_path / "mine.thinslice"
    (tmp_path / "r.toml").write_text(
        '[network]\nchannels = 8\nblocks = "c"\n[training]\nbatch_size = 2\nsteps = 900000'
    )
    ui.trainingData.currentPath = str(tmp_path / "nowhere")
    ui.trainedModel.currentPath = str(model)
    ui.recipeFile.currentPath = str(tmp_path / "r.toml")
    click_and_wait(panel, ui.trainButton)
    assert "No such file or folder" in dialog_log.errors.pop()
    ui.trainingData.currentPath = str(high_resolution_directory)
    ui.trainedModel.currentPath = str(tmp_path / "long")
    click_button(ui.trainButton)
    worker = panel.runner.job.worker
    wait_until(lambda: "loss" in panel.ui.statusLabel.text)
    click_button(panel.ui.cancelButton)
    wait_until(lambda: worker.process.poll() is not None, 10)
    assert (tmp_path / "long.thinslice.checkpoint").exists()
    ui.trainedModel.currentPath = str(model)
    ui.steps.text = "3"
    click_and_wait(panel, ui.trainButton)
    add_displayed_volume(thick_scan, "FLAIR")
    click_and_wait(panel, panel.ui.applyButton)
    assert read_method_names(panel) == ["bspline", "mlp-srgan (mine)"]


def test_model_selector_accepts_checkpoint(panel, thick_scan, tmp_path):
    torch.save(MlpSrganGenerator().state_dict(), tmp_path / "authors.pth")
    add_displayed_volume(thick_scan.with_voxels(thick_scan.voxels[:, :, :2]), "FLAIR")
    panel.advanced.use_model(str(tmp_path / "authors.pth"))
    click_and_wait(panel, panel.ui.applyButton)
    assert read_method_names(panel) == ["bspline", "mlp-srgan (authors)"]


def test_dictionary_panel_upsamples_enlarges_and_shows_atoms(dictionary_panel, thick_scan):
    panel = dictionary_panel
    add_displayed_volume(thick_scan, "FLAIR")
    assert panel.ui.applyButton.enabled
    click_and_wait(panel, panel.ui.applyButton)
    assert get_newest_node().GetAttribute(nodes.PROVENANCE_ATTRIBUTE), panel.ui.statusLabel.text
    assert_same_in_world(
        pipeline.upsample_volume(thick_scan, UpsampleOptions("dictionary")).volume,
        nodes.read_node_volume(get_newest_node()),
        0,
    )
    panel.ui.mode.currentText = "In-plane x2"
    assert (panel.ui.patchSize.value, panel.ui.overlap.value) == (5, 4)
    click_and_wait(panel, panel.ui.applyButton)
    assert get_newest_node().GetSpacing() == (0.5, 0.5, 4)
    assert read_method_names(panel) == ["bicubic", "dictionary (paper-x2)"]
    assert float(read_metrics_table(panel)[1][2]) > float(read_metrics_table(panel)[1][1])
    get_slice_widget("Red").mrmlSliceNode().RotateToVolumePlane(add_displayed_volume(tilt_volume(thick_scan)))
    click_button(panel.ui.atomsButton)
    assert get_slice_widget("Red").mrmlSliceNode().GetOrientation() == "Axial"
    assert slicer.util.arrayFromVolume(get_newest_node()).shape == (1, 16 * 6, 32 * 6)


def test_dictionary_training_can_be_cancelled_and_selects_trained_model(dictionary_panel, thick_scan, tmp_path):
    panel = dictionary_panel
    ui = dictionary_panel.ui
    add_displayed_volume(thick_scan, "FLAIR")
    ui.trainedModel.currentPath = str(tmp_path / "own")
    ui.overlap.value = 4
    click_and_wait(panel, ui.trainButton)
    assert "must be below the patch size" in dialog_log.errors.pop()
    ui.overlap.value = 2
    ui.atoms.value = 32
    ui.samples.value = 2000
    ui.solverSteps.value = 100_000
    click_button(ui.trainButton)
    worker = panel.runner.job.worker
    wait_until(lambda: panel.runner.job.progress > 0)
    click_button(panel.ui.cancelButton)
    wait_until(lambda: worker.process.poll() is not None, 10)
    assert not list(tmp_path.iterdir())
    ui.solverSteps.value = 10
    click_and_wait(panel, ui.trainButton)
    click_and_wait(panel, panel.ui.applyButton)
    assert read_method_names(panel) == ["bspline", "dictionary (own)"]
    assert (tmp_path / "own.thinslice").exists()
    ui.mode.currentText = "In-plane x4"
    assert "for another task" in panel.ui.planLabel.text


def test_parameter_search_plots_sweeps_and_selects_best_model(dictionary_panel, high_resolution_directory, tmp_path):
    panel = dictionary_panel
    ui = dictionary_panel.ui
    ui.mode.currentText = "In-plane x2"
    ui.searchData.currentPath = str(high_resolution_directory)
    ui.searchFolder.currentPath = str(tmp_path / "found")
    ui.atoms.value = 16
    ui.solverSteps.value = 2
    ui.balances.text = "0,5 0.1"
    ui.overlaps.text = "2"
    ui.patchSizes.text = "3"
    ui.sampleCounts.text = "500"
    ui.randomGroups.text = "1"
    click_and_wait(panel, ui.searchButton)
    series = dialog_log.charts.pop().GetPlotSeriesNode()
    assert read_table_column(series.GetTableNode()) == ["0.1", "0.5"]
    assert series.GetTableNode().GetTable().GetColumnByName(series.GetYColumnName()).GetNumberOfValues() == 2
    assert panel.ui.modelFile.currentPath == str(tmp_path / "found" / "best.thinslice")
