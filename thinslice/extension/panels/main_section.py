"""The top of the panel: scan selection, Apply, and display of the result."""

from pathlib import Path
from typing import Any

import qt
import slicer
import vtk

from ...errors import ThinSliceError
from ..scene import assessments, identity, layouts, nodes, other_planes, results, views
from ..scene.table_nodes import read_column_keys, read_table_rows
from . import controls, metrics_html
from .advanced import FROM_FILE
from .interfaces import ApplyAction, SectionHost
from .model_choice import ModelChoice
from .result_controls import ResultControls
from .runner import format_error_for_panel
from .study_controls import StudyControls
from .upsample_action import UpsampleAction

_TABLE_REFERENCE = "shownTable"
_LAYOUT_DELAY_MS = 100  # word-wrapped labels take several turns of the event loop to reach their height
_NO_SCAN_MESSAGE = "Load a thick-slice MRI scan and choose it above, or press Sample. Then press Apply."


class MainSection:
    """The scan selector, Apply and the metrics table. A module may replace `apply_action`."""

    def __init__(self, panel: SectionHost) -> None:
        self.apply_action: ApplyAction = UpsampleAction(panel)
        self._panel = panel
        self._ui = panel.ui
        self._last_active_volume_id: Any = None
        ui = panel.ui
        runner = panel.runner
        scene = slicer.mrmlScene
        panel.binding.bind_widgets(ui.inputVolume, ui.otherPlanes)
        panel.add_edit_callback(ui.inputVolume, self._on_scan_selected)
        runner.connect_button(ui.applyButton, self._start_apply)
        self.study = StudyControls(ui)
        self.result_controls = ResultControls(panel)
        self._model_choice = ModelChoice(panel)
        # Zero-interval timers defer their work until loading has completed.
        self._display_timer = controls.create_timer(0, self._display_selected_scan)
        self._other_planes_timer = controls.create_timer(0, self._update_other_planes)
        self._layout_timer = controls.create_timer(0, self._leave_layout_after_load)
        self.sample_menu = qt.QMenu(ui.sampleButton)
        ui.sampleButton.setMenu(self.sample_menu)
        for text, on_click in (
            ("A real FLAIR (2 MB download)", self._load_real_sample),
            ("A phantom (offline)", self._load_phantom),
        ):
            runner.connect_button(self.sample_menu.addAction(text), on_click, "triggered()")
        runner.show_status("")

        @vtk.calldata_type(vtk.VTK_OBJECT)
        def deselect_removed_node(caller: Any, event: Any, node: Any) -> None:
            for widget in vars(ui).values():  # otherwise a selector switches to the adjacent node
                if widget.className() == controls.NODE_SELECTOR_CLASS and widget.currentNode() is node:
                    widget.setCurrentNode(None)

        panel.addObserver(
            scene,
            scene.NodeAboutToBeRemovedEvent,
            deselect_removed_node,
            priority=layouts.REMOVAL_OBSERVER_PRIORITY,
        )
        panel.addObserver(scene, scene.NodeRemovedEvent, self._on_node_removed)
        panel.addObserver(scene, scene.NodeAddedEvent, lambda caller, event: self._other_planes_timer.start())

    @property
    def _scan(self) -> Any:
        return self._ui.inputVolume.currentNode()

    def restore_from_scene(self) -> None:
        """Restore the selection and the metrics table after a scene is imported or closed."""
        selection = slicer.mrmlScene.GetNodeByID("vtkMRMLSelectionNodeSingleton")
        self._panel.removeObservers(self._select_active_volume)
        self._panel.addObserver(selection, vtk.vtkCommand.ModifiedEvent, self._select_active_volume)
        self._last_active_volume_id = selection.GetActiveVolumeID() if self._scan else None
        table = self._panel.binding.node.GetNodeReference(_TABLE_REFERENCE)
        self.show_metrics(table if table and read_column_keys(table)[:1] == ["method"] else None)
        self.study.update_other_planes(tick_proposals=False)
        self._select_active_volume(selection)
        self._display_timer.stop()  # preserve the views of a restored scene
        self._layout_timer.stop()
        self._ui.exportVolume.setCurrentNode(results.find_latest_result(self._scan))

    def cancel_scan_display(self) -> None:
        """Keep the views as they are, although the scan has just been selected."""
        self._display_timer.stop()

    def _display_selected_scan(self) -> None:
        """Leave a temporary layout, and display the selected scan unless a slice view already does."""
        self._display_timer.stop()
        if self._scan and self._scan.GetImageData():
            layouts.leave_layout()
            if not views.find_displayed_volume(views.get_source_node(self._scan)):
                views.show_volume(self._scan)

    def _select_active_volume(self, selection: Any, event: Any = None) -> None:
        """Select a newly loaded volume, which Slicer activates and displays, so that Apply uses the visible scan."""
        if (
            self._panel.binding.node is not None
            and (active_id := selection.GetActiveVolumeID()) != self._last_active_volume_id
        ):
            self._last_active_volume_id = active_id
            node = views.get_source_node(slicer.mrmlScene.GetNodeByID(active_id or ""))
            if not node or node.GetClassName() != nodes.SCALAR_VOLUME_CLASS:
                return
            if identity.is_estimate(node) or (self._scan and other_planes.is_other_plane(node, self._scan)):
                self._other_planes_timer.start()
                self._layout_timer.start()
            else:
                self._ui.inputVolume.setCurrentNode(node)

    def _leave_layout_after_load(self) -> None:
        self._layout_timer.stop()
        layouts.leave_layout()  # loading has put one volume in all of its views

    def _update_other_planes(self) -> None:
        self._other_planes_timer.stop()
        if self._panel.binding.node is not None:
            self.study.update_other_planes()

    def _on_scan_selected(self) -> None:
        self.study.clear_other_planes()
        self._update_other_planes()
        self._show_latest_result()
        self._display_timer.start()

    def upsample_scan(self, scan: Any) -> None:
        """Select the node `scan` and press Apply, unless a job is running."""
        if self._panel.runner.job is None:
            self._ui.inputVolume.setCurrentNode(scan)
            self._ui.applyButton.click()

    def _start_apply(self) -> None:
        panel = self._panel
        self._update_other_planes()  # a stack may have been moved to another study
        package_groups = panel.advanced.get_required_packages()
        expected_seconds = self._model_choice.begin_run()
        panel.runner.start_job(self.apply_action.start_job, self._show_result, package_groups, expected_seconds)

    def refresh_view_state(self) -> None:
        """Update the widgets that depend on what the slice views show."""
        self.study.refresh_patient_label()
        self.result_controls.refresh_widgets()

    def _on_node_removed(self, caller: Any, event: Any) -> None:
        if self._panel.binding.node is not None:
            self._panel.refresh_widgets()  # otherPlanes emits no checkedNodesChanged when a checked node is removed

    def _on_scan_modified(self, caller: Any, event: Any) -> None:
        self._panel.refresh_widgets()

    def refresh_widgets(self) -> None:
        """Show the plan of the Apply action, or disable Apply and show the error."""
        ui = self._ui
        panel = self._panel
        panel.removeObservers(self._on_scan_modified)
        if self._scan:  # its image data may be set later
            panel.addObserver(self._scan, vtk.vtkCommand.ModifiedEvent, self._on_scan_modified)
        self.refresh_view_state()
        workload = None
        try:
            if not self._scan:
                raise ThinSliceError(_NO_SCAN_MESSAGE)
            ui.planLabel.text = self.apply_action.describe()
            workload = self.apply_action.get_workload()
        except ThinSliceError as error:
            ui.planLabel.text = format_error_for_panel(error)
            ui.applyButton.enabled = False
        self._model_choice.refresh_widgets(workload)

    def show_metrics(self, table: Any, report: str = "") -> None:
        """Display the metrics of the node `table` (None hides them), with `report` or its description as status."""
        self._panel.logic.getParameterNode().SetNodeReferenceID(_TABLE_REFERENCE, table and table.GetID())
        rows = read_table_rows(table) if table else []
        self._ui.figures.text = metrics_html.format_metrics_table(rows, results.get_stack_names(table) if table else ())
        self._ui.figures.toolTip = metrics_html.format_metric_descriptions(rows)
        self._ui.figures.visible = bool(rows)
        self._show_assessment(table)
        self._panel.runner.show_status(report or (table and table.GetDescription()) or "")

    def _show_assessment(self, table: Any) -> None:
        assessment = None
        if table and self._scan:
            result = results.find_latest_result(self._scan)
            ui = self._ui
            model_name = (
                Path(ui.modelFile.currentPath).stem if ui.model.currentText == FROM_FILE else ui.model.currentText
            )
            model_label = f"{self._panel.logic.method} ({model_name})"
            result_table = result and self._panel.logic.table(result)
            assessment = assessments.select_assessment(table, self._scan, result_table, model_label)
        names_model = bool(assessment) and len(assessments.read_assessments(table)) > 1
        self._ui.summaryLabel.text = metrics_html.format_assessment(assessment, names_model) if assessment else ""
        self._ui.summaryLabel.visible = bool(self._ui.summaryLabel.text)

    def _show_latest_result(self) -> None:
        result = results.find_latest_result(self._scan)
        self.show_metrics(result and self._panel.logic.table(result))
        self._ui.exportVolume.setCurrentNode(result)

    def _show_result(self, result_nodes: results.ResultNodes) -> None:
        self._model_choice.record_run(result_nodes.seconds)
        self._ui.inputVolume.setCurrentNode(views.get_source_node(result_nodes.node))  # it may have changed meanwhile
        self.result_controls.show_result(result_nodes.node, result_nodes.plane)
        self._ui.exportVolume.setCurrentNode(result_nodes.node)
        self.show_metrics(result_nodes.table, result_nodes.report)
        self._panel.refresh_widgets()
        qt.QTimer.singleShot(_LAYOUT_DELAY_MS, lambda: self._panel.runner.scroll_to_widget(self._ui.figures))

    def _load_real_sample(self) -> None:
        with slicer.util.WaitCursor():
            node = self._panel.logic.sample(real=True)
        self._show_sample(node, "Loaded a real FLAIR scan, shared by F. Perez-Garcia.")

    def _load_phantom(self) -> None:
        message = "Loaded a generated head with lesions."
        self._panel.runner.start_job(self._panel.logic.start_sample, lambda node: self._show_sample(node, message))

    def _show_sample(self, node: Any, message: str) -> None:
        layouts.leave_layout()
        self._ui.inputVolume.setCurrentNode(node)
        views.show_volume(node, "axial")
        self._panel.runner.show_status(f"{message} Press Apply.")
