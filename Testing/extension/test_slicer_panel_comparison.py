"""GUI tests of comparisons and self-checks in both panels."""

import numpy as np
import pytest
import slicer
from fake_slicer.application import click_and_wait, click_button, load_volume, unwrap_proxy
from in_slicer import (
    add_displayed_volume,
    get_background_node,
    get_slice_widget,
    get_view_normal,
    get_view_plane,
    read_method_names,
    read_metrics_table,
)
from scans import assert_same_in_world, tilt_volume

from thinslice import pipeline
from thinslice.extension.scene import nodes, startup
from thinslice.settings import UpsampleOptions

FOUR_UP = slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView


def get_comparison_widgets(view_count):
    slicer.app.processEvents()
    assert slicer.app.layoutManager().layoutLogic().GetViewNodes().GetNumberOfItems() == view_count
    return [get_slice_widget(f"ThinSlice{index + 1}") for index in range(view_count)]


def get_window_levels(widgets):
    return {
        (display.GetWindow(), display.GetLevel())
        for display in (get_background_node(widget).GetDisplayNode() for widget in widgets)
    }


def compare_interpolators(panel):
    for name, checkbox in panel.compare.method_checkboxes.items():
        checkbox.checked = name in ("linear", "bspline")
    click_and_wait(panel, panel.ui.compareButton)
    return get_comparison_widgets(3)


def run_and_verify_comparison(panel, scan, view_count):
    click_and_wait(panel, panel.ui.compareButton)
    widgets = get_comparison_widgets(view_count)
    assert get_background_node(widgets[0]) is scan
    assert len(set(map(get_background_node, widgets))) == view_count
    assert len(get_window_levels(widgets)) == 1
    assert set(map(get_view_plane, widgets)) == {"sagittal"}
    slice_logic = widgets[0].sliceLogic()
    offset = slice_logic.GetSliceOffset() + 7
    slice_logic.StartSliceOffsetInteraction()
    slice_logic.SetSliceOffset(offset)
    slice_logic.EndSliceOffsetInteraction()
    assert [widget.sliceLogic().GetSliceOffset() for widget in widgets] == pytest.approx([offset] * view_count)
    unmarked_pixels = [unwrap_proxy(widget).render_pixels() for widget in widgets]
    assert all(np.corrcoef(unmarked_pixels[0].ravel(), pixels.ravel())[0, 1] > 0.9 for pixels in unmarked_pixels)
    click_button(panel.ui.showMarks)
    assert 0.02 < (unwrap_proxy(widgets[1]).render_pixels() != unmarked_pixels[1]).any(2).mean() < 0.4
    click_button(panel.ui.restoreButton)
    assert slicer.app.layoutManager().layout == FOUR_UP


def test_comparison_includes_reference_and_external_volume(dictionary_panel, thick_scan, ground_truth, tmp_path):
    panel = dictionary_panel
    scan = add_displayed_volume(thick_scan)
    panel.ui.referenceVolume.setCurrentNode(nodes.add_volume(ground_truth, "truth"))
    panel.ui.otherVolumes.check(nodes.add_volume(ground_truth.with_voxels(ground_truth.voxels + 9), "=other"))
    panel.ui.reportFile.currentPath = str(tmp_path / "report")
    click_button(panel.compare.method_checkboxes["dictionary"])
    click_button(panel.ui.drawFigure)
    run_and_verify_comparison(panel, scan, 5)
    assert read_method_names(panel) == ["bspline", "mlp-srgan (default)", "'=other"]
    assert "PSNR (dB) ↑" in [row[0] for row in read_metrics_table(panel)]
    assert np.allclose(slicer.util.arrayFromVolume(slicer.util.getNode("=other less truth")), 9, atol=1e-3)
    click_and_wait(panel, panel.ui.checkButton)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["report-2.html", "report.html", "report.pdf"]


def test_report_keeps_the_face_only_when_ticked(panel, thick_scan, tmp_path):
    add_displayed_volume(thick_scan)
    panel.ui.reportFile.currentPath = str(tmp_path / "report")
    compare_interpolators(panel)
    click_button(panel.ui.keepFace)
    click_and_wait(panel, panel.ui.compareButton)
    assert (tmp_path / "report.html").stat().st_size < (tmp_path / "report-2.html").stat().st_size


def test_comparison_runs_on_real_scan(panel, real_data_directory):
    run_and_verify_comparison(panel, load_volume(real_data_directory / "clinical" / "ubermuda_flair.nii.gz"), 4)
    assert read_method_names(panel) == ["bspline", "dictionary (default)", "mlp-srgan (default)"]


def test_restored_comparison_keeps_distinct_volumes_and_linked_window(panel, scene, thick_scan, tmp_path):
    add_displayed_volume(thick_scan)
    compare_interpolators(panel)
    assert len(set(map(get_background_node, compare_interpolators(panel)))) == 3
    assert scene.WriteToMRB(str(tmp_path / "scene.mrb"))
    scene.Clear(0)
    assert slicer.app.layoutManager().layout == FOUR_UP
    for composite_node in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode"):  # emulate a newly started Slicer
        composite_node.ResetInteractionFlagsModifier()
    assert scene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    widgets = get_comparison_widgets(3)
    scene.RemoveNode(nodes.add_volume(thick_scan, "any"))
    assert len(set(map(get_background_node, widgets))) == 3
    get_background_node(widgets[2]).GetDisplayNode().SetWindowLevel(400, 100)
    assert get_window_levels(widgets) == {(400, 100)}
    click_and_wait(panel, panel.ui.applyButton)
    assert slicer.app.layoutManager().layout == FOUR_UP


def test_comparison_preserves_view_position_across_planes(panel, thick_scan):
    add_displayed_volume(tilt_volume(thick_scan))
    offsets = {}
    for name, step in (("Red", -8), ("Green", 11), ("Yellow", 6)):
        logic = get_slice_widget(name).sliceLogic()
        logic.SetSliceOffset(logic.GetSliceOffset() + step)
        offsets[get_view_plane(get_slice_widget(name))] = (
            logic.GetSliceOffset(),
            get_view_normal(get_slice_widget(name)),
        )
    panel.ui.comparedPlane.currentText = "coronal"
    widgets = compare_interpolators(panel)
    for expected_plane in ("coronal", "axial"):
        panel.ui.comparedPlane.currentText = expected_plane
        assert len({widget.mrmlSliceNode().GetFieldOfView() for widget in widgets}) == 1
        for widget in widgets:
            assert get_view_normal(widget) == pytest.approx(offsets[expected_plane][1])
            assert widget.sliceLogic().GetSliceOffset() == pytest.approx(offsets[expected_plane][0], abs=0.01)
    assert len({get_background_node(widget).GetName()[:8] for widget in widgets}) == 3  # the corner annotation's prefix


def test_startup_leaves_empty_comparison_layout(panel, thick_scan):
    add_displayed_volume(thick_scan)
    compare_interpolators(panel)
    layout = slicer.app.layoutManager().layout
    slicer.mrmlScene.Clear(0)
    slicer.app.layoutManager().setLayout(layout)  # as Slicer does, after being quit in it
    startup.initialize_layouts()
    assert slicer.app.layoutManager().layout == FOUR_UP


def test_self_check_shows_output_closer_to_ground_truth_than_input(panel, thick_scan):
    scan = add_displayed_volume(thick_scan)
    click_and_wait(panel, panel.ui.checkButton)
    assert read_method_names(panel) == ["bspline", "dictionary (default)", "mlp-srgan (default)"]
    assert float(read_metrics_table(panel)[1][3]) > 0.5
    assert "Nearest to what was acquired" in panel.ui.statusLabel.text
    input_pixels, *_, output_pixels, ground_truth_pixels = (
        unwrap_proxy(widget).render_pixels().astype(float) for widget in get_comparison_widgets(5)
    )
    assert 0 < np.abs(output_pixels - ground_truth_pixels).mean() < np.abs(input_pixels - ground_truth_pixels).mean()
    assert panel.ui.inputVolume.currentNode() is scan


def test_uncertainty_overlay_shows_only_with_its_result(panel, thick_scan):
    def compute_colored_fraction():
        return (np.ptp(unwrap_proxy(get_slice_widget("Green")).render_pixels().astype(int), axis=2) > 10).mean()

    add_displayed_volume(thick_scan)
    click_button(panel.ui.uncertainty)
    click_and_wait(panel, panel.ui.applyButton)
    uncertainty_node = panel.logic.uncertainty(get_background_node(get_slice_widget("Green")))
    assert_same_in_world(
        pipeline.upsample_volume(thick_scan, UpsampleOptions(), uncertainty=True).uncertainty,
        nodes.read_node_volume(uncertainty_node),
        0,
    )
    assert 0.001 < compute_colored_fraction() < 0.5
    click_button(panel.ui.flipButton)
    assert compute_colored_fraction() == 0
    click_button(panel.ui.uncertainty)
    click_and_wait(panel, panel.ui.applyButton)
    assert compute_colored_fraction() == 0
