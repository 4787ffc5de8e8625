"""The reading layout, its cursor, and the uncertainty overlay."""

import numpy as np
import pytest
import slicer
from fake_slicer.application import add_to_study, click_and_wait, click_button, unwrap_proxy, wait_until
from in_slicer import (
    add_displayed_volume,
    get_background_node,
    get_result_nodes,
    get_slice_widget,
    get_view_normal,
    get_view_plane,
    press_key,
)
from scans import tilt_volume

from thinslice.extension.scene import layouts, nodes, startup, views
from thinslice.extension.scene.reading_views import VIEW_NAMES, ReadingSession
from thinslice.volumes.intensity import IntensityNormalizer

FOUR_UP = slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView


def get_backgrounds():
    return [get_background_node(get_slice_widget(name)) for name in VIEW_NAMES]


def get_view_origin(name):
    """Return a point of the rendered plane. SliceToRAS can differ from it, if it was changed in an observer."""
    return slicer.util.arrayFromVTKMatrix(get_slice_widget(name).mrmlSliceNode().GetXYToRAS())[:3, 3]


def compute_slice_index(scan, point):
    local_point = np.multiply(nodes.transform_world_to_node(scan, point), [-1, -1, 1])
    return nodes.get_node_grid(scan).world_to_index(local_point)[0]


def compute_world_point(scan, index):
    grid = nodes.get_node_grid(scan)
    return np.array(nodes.transform_node_to_world(scan, (grid.origin + index @ grid.axis_vectors) * [-1, -1, 1]))


def open_reading_layout(panel, volume):
    """Show `volume`, translated, in the reading layout, with another patient's scan loaded."""
    startup.initialize_layouts()
    add_to_study(add_displayed_volume(volume, "other"), "B", "study")
    scan = add_to_study(add_displayed_volume(volume), "A", "study")
    transform = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    slicer.util.updateTransformMatrixFromArray(transform, np.eye(4) + 1.3 * np.eye(4, k=1) * [0, 0, 0, 1])
    scan.SetAndObserveTransformNodeID(transform.GetID())
    result = panel.logic.process(scan, method="linear")
    wait_until(lambda: panel.ui.readButton.enabled, 5)
    click_button(panel.ui.readButton)
    return scan, result


def test_views_follow_one_cursor_and_acquired_view_stays_on_slice_centres(panel, thick_scan):
    scan, result = open_reading_layout(panel, tilt_volume(thick_scan))
    crosshair = views.get_crosshair_node()
    assert get_backgrounds() == [scan, result, result]
    assert [get_view_plane(get_slice_widget(name)) for name in VIEW_NAMES] == ["axial", "coronal", "sagittal"]
    for index in np.random.default_rng(0).uniform(0, [11, 71, 63], (20, 3)):
        point = compute_world_point(scan, index)
        crosshair.SetCrosshairRAS(*point)  # Shift and the mouse move the crosshair, then the other views of its group
        get_slice_widget(VIEW_NAMES[1]).mrmlSliceNode().JumpAllSlices(*point)
        slicer.app.processEvents()
        assert crosshair.GetCrosshairRAS() == pytest.approx(point, abs=1e-3)
        assert compute_slice_index(scan, get_view_origin(VIEW_NAMES[0])) == pytest.approx(round(index[0]), abs=1e-3)
        for name in VIEW_NAMES[1:]:
            assert abs(get_view_normal(get_slice_widget(name)) @ (get_view_origin(name) - point)) < 2e-3

    crosshair.SetCrosshairRAS(*compute_world_point(scan, np.array([5.3, 30, 30])))
    wait_until(lambda: panel.ui.cursorLabel.text.startswith("1.2 mm to the acquired slice"), 5)
    press_key("n")
    assert crosshair.GetCrosshairRAS() == pytest.approx(compute_world_point(scan, np.array([5, 30, 30])), abs=1e-3)
    for name, step_mm in zip(VIEW_NAMES, (4, 1, 1), strict=True):  # the mouse wheel
        before = np.array(crosshair.GetCrosshairRAS())
        slice_logic = get_slice_widget(name).sliceLogic()
        slice_logic.SetSliceOffset(slice_logic.GetSliceOffset() + step_mm)
        assert np.linalg.norm(crosshair.GetCrosshairRAS() - before) == pytest.approx(step_mm, abs=1e-3)

    press_key("x")
    assert get_backgrounds() == [scan, scan, scan]
    press_key("x")
    assert get_backgrounds() == [scan, result, result]
    click_button(panel.ui.readButton)
    assert (layouts.get_layout_id(), ReadingSession.active) == (FOUR_UP, None)
    assert crosshair.GetCrosshairMode() == crosshair.NoCrosshair

    view = get_slice_widget("Green").mrmlSliceNode()
    crosshair.SetCursorPositionXYZ([170, 180, 0], view)  # the mouse pointer rests on a finding
    point = np.array(view.GetXYToRAS().MultiplyPoint([170, 180, 0, 1])[:3])
    press_key("n")
    crosshair.SetCursorPositionInvalid()
    assert crosshair.GetCrosshairRAS() == pytest.approx(ReadingSession.active.slices.project_point(point), abs=1e-3)


def test_acquired_view_never_shows_another_volume(panel, scene, thick_scan, tmp_path):
    open_reading_layout(panel, thick_scan)
    assert scene.WriteToMRB(str(tmp_path / "scene.mrb"))
    scene.Clear(0)
    assert (layouts.get_layout_id(), ReadingSession.active) == (FOUR_UP, None)
    assert scene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    wait_until(lambda: ReadingSession.active, 5)
    scan = panel.ui.inputVolume.currentNode()
    click_and_wait(panel, panel.ui.applyButton)
    result = get_result_nodes()[-1]
    assert get_backgrounds() == [scan, result, result]
    for replace_volume in (
        lambda: slicer.util.setSliceViewerLayers(background=result),  # the Data module's eye icon
        lambda: scene.RemoveNode(scan),
    ):
        press_key("n")
        assert layouts.get_layout_id() == layouts.READING_LAYOUT_ID
        replace_volume()
        wait_until(lambda: layouts.get_layout_id() == FOUR_UP, 5)


def test_uncertainty_colours_worst_voxels_and_has_switch_and_legend(dictionary_panel, thick_scan):
    def count_colored_pixels():
        return (np.ptp(unwrap_proxy(get_slice_widget("Green")).render_pixels().astype(int), axis=2) > 10).sum()

    ui = dictionary_panel.ui
    add_displayed_volume(thick_scan)
    assert not ui.showUncertainty.visible
    click_button(ui.uncertainty)
    click_and_wait(dictionary_panel, ui.applyButton)
    (result,) = get_result_nodes()
    uncertainty = dictionary_panel.logic.uncertainty(result)
    normalizer = IntensityNormalizer.from_voxels(thick_scan.voxels)
    foreground = normalizer.compute_foreground_mask(slicer.util.arrayFromVolume(result))
    threshold = uncertainty.GetDisplayNode().GetLowerThreshold()
    assert (slicer.util.arrayFromVolume(uncertainty)[foreground] > threshold).mean() == pytest.approx(0.03, abs=0.002)
    assert f"{100 * threshold / normalizer.scale:.1f}%" in ui.uncertaintyLegend.text
    assert count_colored_pixels()
    for button in (ui.showUncertainty, ui.flipButton, ui.flipButton):
        click_button(button)
        assert not count_colored_pixels()
    click_button(ui.showUncertainty)
    assert count_colored_pixels()
    ui.outputVolume.setCurrentNode(result)
    click_button(ui.uncertainty)
    click_and_wait(dictionary_panel, ui.applyButton)
    assert not (slicer.mrmlScene.IsNodePresent(uncertainty) or ui.showUncertainty.visible)
