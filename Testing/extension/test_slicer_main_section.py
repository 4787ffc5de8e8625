"""What the main section and the slice views display, from loading a scan to toggling its result."""

import re
from dataclasses import replace

import numpy as np
import pytest
import slicer
from fake_slicer.application import (
    VISIBLE_PANEL,
    click_and_wait,
    click_button,
    close_panel,
    dialog_log,
    open_panel,
    unwrap_proxy,
    wait_until,
)
from in_slicer import (
    add_displayed_volume,
    get_background_node,
    get_result_nodes,
    get_slice_widget,
    get_view_plane,
    read_method_names,
    read_metrics_table,
)
from PySide6 import QtCore, QtWidgets
from PySide6.QtTest import QTest
from scans import make_axial_volume, tilt_volume

import DictionarySR
import MLPSRGANUpsample
from thinslice.extension.panels.metrics_html import format_metrics_table
from thinslice.extension.scene import nodes

VIEWS = ("Red", "Green", "Yellow")
SECTIONS = {
    MLPSRGANUpsample.MLPSRGANUpsampleWidget: ["Compare", "Export", "Advanced", "Batch", "Training"],
    DictionarySR.DictionarySRWidget: ["Compare", "Export", "Advanced", "Batch", "Training", "Parameter search"],
}
SECTION_MARGIN_PX = 55  # added by the application to the widest section


@pytest.mark.parametrize("widget", SECTIONS)
def test_sections_are_ordered_and_fit_small_screen(scene, thick_scan, widget):
    add_displayed_volume(thick_scan, "a_series_name_of_fifty_letters_as_scanners_give_it")
    panel = open_panel(widget)
    click_and_wait(panel, panel.ui.applyButton)
    panel.runner.show_status("Wrote " + "/long_folder_name" * 9)
    slicer.app.processEvents()
    sections = unwrap_proxy(panel.parent).findChildren(QtWidgets.QGroupBox)
    assert [section.title() for section in sections] == SECTIONS[widget]
    assert unwrap_proxy(panel.parent).minimumSizeHint().width() + SECTION_MARGIN_PX <= 330
    assert max(section.sizeHint().height() for section in sections) <= VISIBLE_PANEL[1]
    close_panel(panel)


def test_empty_panel_shows_instructions_and_disables_buttons(panel):
    assert "press Sample" in panel.ui.planLabel.text
    assert not (read_metrics_table(panel) or panel.ui.batchTable.visible or panel.ui.statusLabel.visible)
    assert not (panel.ui.applyButton.enabled or panel.ui.flipButton.enabled)


def test_metrics_table_is_visible_with_one_row_per_metric(panel, thick_scan, ground_truth):
    add_displayed_volume(thick_scan)
    panel.ui.referenceVolume.setCurrentNode(nodes.add_volume(ground_truth, "truth"))
    click_and_wait(panel, panel.ui.applyButton)
    _, *rows = read_metrics_table(panel)
    assert [row[0] for row in rows[3:]] == ["Slice error (%)", "PSNR (dB) ↑", "SSIM ↑"]
    assert {len(re.sub(r"^[0.]*|\.", "", text)) for row in rows for text in row[1:]} == {3}
    assert panel.ui.statusLabel.text.startswith("mlp-srgan (default) estimated 1 mm slices from 4 mm ones, in ")
    slicer.app.processEvents()
    label = unwrap_proxy(panel.ui.figures)
    assert label.mapTo(unwrap_proxy(panel.parent), label.rect().bottomRight()).y() <= VISIBLE_PANEL[1]


def test_metrics_table_escapes_and_truncates_method_names(panel):
    names = ["dictionary (default)", "mlp-srgan (default)", "<b>x</b>", "an_other_tools_very_long_name", "bspline"]
    panel.ui.figures.text = format_metrics_table(
        [{"method": name, "sharpness": 0.04449, "psnr": np.inf} for name in names]
    )
    panel.ui.figures.visible = True
    assert read_method_names(panel)[2:] == ["<b>x</b>", "an_other…", "bspline"]
    label = unwrap_proxy(panel.ui.figures)
    assert label.minimumSizeHint().width() + SECTION_MARGIN_PX <= 330


def get_view_geometries():
    slice_nodes = [get_slice_widget(name).mrmlSliceNode() for name in VIEWS]
    return [
        [*slicer.util.arrayFromVTKMatrix(node.GetSliceToRAS()).ravel(), *node.GetFieldOfView()] for node in slice_nodes
    ]


def test_apply_and_toggle_preserve_slice_zoom_and_window_on_oblique_scan(panel, thick_scan):
    scan = add_displayed_volume(tilt_volume(thick_scan))
    assert get_slice_widget("Green").mrmlSliceNode().GetOrientation() == "Reformat"
    get_slice_widget("Green").sliceLogic().SetSliceOffset(get_slice_widget("Green").sliceLogic().GetSliceOffset() + 9)
    get_slice_widget("Green").mrmlSliceNode().SetFieldOfView(30, 28, 1)
    slicer.util.setSliceViewerLayers(foreground=scan, foregroundOpacity=1)
    before = get_view_geometries()
    click_and_wait(panel, panel.ui.applyButton)
    (result,) = get_result_nodes()
    assert [get_view_plane(get_slice_widget(name)) for name in VIEWS] == ["axial", "coronal", "sagittal"]
    assert [get_background_node(get_slice_widget(name)) for name in VIEWS] == [result] * 3
    assert get_slice_widget("Red").mrmlSliceCompositeNode().GetForegroundOpacity() == 0
    result.GetDisplayNode().SetWindowLevel(500, 200)
    click_button(panel.ui.flipButton)
    assert [get_background_node(get_slice_widget(name)) for name in VIEWS] == [scan] * 3
    assert (scan.GetDisplayNode().GetWindow(), scan.GetDisplayNode().GetLevel()) == (500, 200)
    window = unwrap_proxy(panel.parent).window()
    window.activateWindow()
    wait_until(window.isActiveWindow, 5)
    QTest.keyClick(window, QtCore.Qt.Key.Key_X)
    wait_until(lambda: get_background_node(get_slice_widget("Yellow")) is result, 5)
    assert get_view_geometries() == before


def test_loading_selects_scan_and_metrics_follow_selection(panel, scene, thick_scan):
    first = add_displayed_volume(thick_scan, "first patient")
    click_and_wait(panel, panel.ui.applyButton)
    first_metrics = read_metrics_table(panel)
    second = add_displayed_volume(replace(thick_scan, voxels=thick_scan.voxels[::-1] ** 2), "second patient")
    assert panel.ui.inputVolume.currentNode() is second
    assert not (read_metrics_table(panel) or panel.ui.statusLabel.text or panel.ui.exportVolume.currentNode())
    panel.ui.inputVolume.setCurrentNode(first)
    assert read_metrics_table(panel) == first_metrics
    scene.RemoveNode(first)
    assert panel.ui.inputVolume.currentNode() is None
    assert not (read_metrics_table(panel) or panel.ui.flipButton.enabled)


def test_typing_spacing_updates_plan_immediately(panel, thick_scan):
    add_displayed_volume(thick_scan)
    QTest.keyClicks(unwrap_proxy(panel.ui.spacing), "2")
    assert "become 24 slices" in panel.ui.planLabel.text
    QTest.keyClicks(unwrap_proxy(panel.ui.spacing), "x")
    assert "Cannot read the spacing '2x'" in panel.ui.planLabel.text


def test_starting_job_scrolls_cancel_into_view(panel, thick_scan):
    add_displayed_volume(thick_scan)
    area = unwrap_proxy(panel.parent).window()
    area.ensureWidgetVisible(unwrap_proxy(panel.ui.doctorButton))
    assert unwrap_proxy(panel.ui.cancelButton).visibleRegion().isEmpty()
    click_button(panel.ui.doctorButton)
    assert not unwrap_proxy(panel.ui.cancelButton).visibleRegion().isEmpty()


def test_error_hint_names_panel_control_instead_of_flag(panel):
    voxels = np.zeros((8, 32, 32), np.uint8)
    voxels[2:6, 8:24, 8:24] = 5
    add_displayed_volume(make_axial_volume(voxels))
    click_and_wait(panel, panel.ui.applyButton)
    assert dialog_log.errors.pop().endswith('tick "It is a scan" under Advanced.')
    click_button(panel.ui.as_scan)
    click_and_wait(panel, panel.ui.applyButton)
    assert len(get_result_nodes()) == 1
