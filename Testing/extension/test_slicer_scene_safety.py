"""Acquired volumes, patients and views stay correct through loads, deletions and selections."""

import random
import re
from dataclasses import replace

import numpy as np
import pytest
import slicer
from fake_slicer.application import (
    add_to_study,
    click_and_wait,
    click_button,
    dialog_log,
    load_volume,
    show_loaded_volume,
    unwrap_proxy,
    wait_until,
)
from in_slicer import add_displayed_volume, get_background_node, get_result_nodes, get_slice_widget
from PySide6 import QtCore
from PySide6.QtGui import QImage
from PySide6.QtTest import QTest
from scans import write_dicom

from thinslice import ThinSliceError
from thinslice.extension.panels.metrics_html import format_evaluation_page, format_metrics_table
from thinslice.extension.scene import identity, nodes, startup


@pytest.fixture
def linear_panel(panel, monkeypatch):
    """The panel with linear interpolation as its method."""
    monkeypatch.setattr(panel.advanced, "get_options", lambda: {"method": "linear", "factor": 2})
    monkeypatch.setattr(panel.advanced, "describe_model", lambda: "")
    return panel


@pytest.fixture
def small_scan(thick_scan):
    return replace(thick_scan, voxels=thick_scan.voxels[2:10, 20:52, 16:48].copy())


def load_series(volume, patient_name, name="FLAIR"):
    return show_loaded_volume(add_to_study(nodes.add_volume(volume, name), patient_name, "study"))


def get_volume_nodes():
    return slicer.util.getNodesByClass(nodes.SCALAR_VOLUME_CLASS)


def get_backgrounds(names=("Red", "Green", "Yellow")):
    return [get_background_node(get_slice_widget(name)) for name in names]


def test_random_walk_never_changes_acquired_volume_or_pairs_patients(linear_panel, scene, small_scan):
    panel, ui, generator = linear_panel, linear_panel.ui, random.Random(0)
    volumes = {"A": small_scan, "B": small_scan.with_voxels(small_scan.voxels + 5000)}
    patients = {load_series(volume, name): name for name, volume in volumes.items()}
    actions = ["load", "delete", "select scan", "select output", "apply", "console"] * 7
    generator.shuffle(actions)
    outcomes = set()
    for action in actions:
        node = generator.choice([None, *get_volume_nodes()])
        if action == "load":
            name = generator.choice("AB")
            patients[load_series(volumes[name], name)] = name
        elif action == "delete" and node:
            patients.pop(node, None)
            scene.RemoveNode(node)
        elif action == "select scan":
            ui.inputVolume.setCurrentNode(node)
        elif action == "select output":
            ui.outputVolume.setCurrentNode(node)
        elif action == "apply" and ui.applyButton.enabled:
            click_and_wait(panel, ui.applyButton)
            outcomes.add("refused" if dialog_log.errors else "stored")
            dialog_log.errors.clear()
        elif action == "console" and patients:
            try:
                panel.logic.process(generator.choice(list(patients)), node, method="linear", factor=2)
                outcomes.add("stored")
            except ThinSliceError:
                outcomes.add("refused")
        slicer.app.processEvents()
        for scan, name in patients.items():
            assert np.array_equal(slicer.util.arrayFromVolume(scan), volumes[name].voxels)
        for result in get_result_nodes():
            expected_name = "B" if slicer.util.arrayFromVolume(result).mean() > 5000 else "A"
            assert identity.get_patient_name(result) == expected_name
            assert patients.get(result.GetNodeReference(nodes.SOURCE_REFERENCE), expected_name) == expected_name
    assert outcomes == {"stored", "refused"}


def test_console_replaces_only_empty_volume_or_own_result(dictionary_panel, scene, small_scan):
    logic = dictionary_panel.logic
    scan, other = (nodes.add_volume(small_scan, name) for name in "AB")
    output = scene.AddNewNodeByClass(nodes.SCALAR_VOLUME_CLASS)
    assert logic.process(other, output, method="linear") is output
    for start_job in (logic.start, logic.start_enlarge):
        for node in (other, output):
            with pytest.raises(ThinSliceError, match="is not a result of A"):
                start_job(scan, node)
    job = logic.start(scan, output := scene.AddNewNodeByClass(nodes.SCALAR_VOLUME_CLASS), method="linear")
    nodes.write_node_volume(output, small_scan)
    with pytest.raises(ThinSliceError, match="is not a result of A"):
        job.wait()


@pytest.mark.parametrize("file_name", ["series", "out.nii.gz", "out.nrrd", "out.mha"])
def test_loaded_export_is_not_selected_upsampled_or_fused(panel, small_scan, tmp_path, file_name):
    write_dicom(small_scan, tmp_path / "in")
    scan = load_volume(tmp_path / "in")
    export = panel.logic.export_dicom if file_name == "series" else panel.logic.export_file
    export(panel.logic.process(scan, method="linear"), tmp_path / file_name, reformat="axial", slab=3)
    exported = load_volume(tmp_path / file_name, "exported")
    assert panel.ui.inputVolume.currentNode() is scan
    for arguments in ({"inputNode": exported}, {"inputNode": scan, "stacks": [exported]}):
        with pytest.raises(ThinSliceError, match="exported is a ThinSlice estimate"):
            panel.logic.start(**arguments)


def test_second_plane_keeps_scan_and_other_patient_is_reported(panel, scene, small_scan):
    coronal = replace(small_scan, axis_vectors=small_scan.axis_vectors[:, [0, 2, 1]])
    other = load_series(coronal, "B")
    scan = load_series(small_scan, "A")
    load_series(coronal, "A", "coronal")
    assert panel.ui.inputVolume.currentNode() is scan
    slicer.app.processEvents()
    slicer.util.setSliceViewerLayers(background=other)  # as the Data module's eye icon does
    expected_text = f"A, series {scan.GetName()}\nWarning: a view shows another patient, B."
    wait_until(lambda: panel.ui.patientLabel.text == expected_text, 5)
    panel.ui.thickness.text = "3"
    scene.RemoveNode(other)
    assert panel.ui.thickness.text == "3"


def test_flip_swaps_only_displayed_result_in_any_module_and_during_job(linear_panel, small_scan):
    panel = linear_panel
    t1 = nodes.add_volume(small_scan, "T1")
    scan = add_displayed_volume(small_scan)
    for _ in range(2):
        click_and_wait(panel, panel.ui.applyButton)
    older_result, _ = get_result_nodes()
    slicer.util.setSliceViewerLayers(background=older_result, foreground=t1, foregroundOpacity=0.4)
    get_slice_widget("Yellow").mrmlSliceCompositeNode().SetBackgroundVolumeID(t1.GetID())
    click_button(panel.ui.applyButton)
    click_button(panel.ui.flipButton)
    assert panel.runner.job
    panel.runner.cancel_job("")
    assert get_backgrounds() == [scan, scan, t1]
    panel.exit()
    unwrap_proxy(panel.parent).hide()  # another module is shown
    window = unwrap_proxy(slicer.util.mainWindow())
    window.activateWindow()
    wait_until(window.isActiveWindow, 5)
    QTest.keyClick(window, QtCore.Qt.Key.Key_X)
    assert get_backgrounds() == [older_result, older_result, t1]
    composite_node = get_slice_widget("Red").mrmlSliceCompositeNode()
    assert (composite_node.GetForegroundVolumeID(), composite_node.GetForegroundOpacity()) == (t1.GetID(), 0.4)


def test_comparison_replaces_previous_one_and_deletion_empties_view(panel, scene, small_scan):
    startup.initialize_layouts()
    scan = add_displayed_volume(small_scan)
    for name, checkbox in panel.compare.method_checkboxes.items():
        checkbox.checked = name in ("linear", "bspline")
    names = []
    for _ in range(3):
        click_and_wait(panel, panel.ui.compareButton)
        names.append(sorted(node.GetName() for node in get_volume_nodes() if node.GetNodeReference("ThinSlice.Source")))
    assert len(names[0]) == 2
    assert names[0] == names[1] == names[2]
    view_names = [f"ThinSlice{number}" for number in (1, 2, 3)]
    _, second, third = get_backgrounds(view_names)
    scene.RemoveNode(second)
    assert get_backgrounds(view_names) == [scan, None, third]


def test_batch_button_names_reformat(panel):
    panel.ui.exportPlane.currentText = "coronal"
    panel.ui.exportSlab.text = "2"
    assert panel.ui.batchButton.text == "Upsample to coronal slabs"


def test_html_names_fused_stacks_and_limits_plot_width(panel, tmp_path):
    assert "Stack 2 is &lt;cor&gt;." in format_metrics_table([{"method": "linear", "moved 2": 1.0}], ["<cor>"])

    QImage(1500, 10, QImage.Format.Format_Mono).save(str(tmp_path / "plot.png"))
    (width,) = re.findall(r'width="(\d+)"', format_evaluation_page({}, [str(tmp_path / "plot.png")]))
    assert int(width) < unwrap_proxy(panel.ui.evaluationPage).minimumWidth()
