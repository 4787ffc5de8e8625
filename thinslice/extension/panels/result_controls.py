"""The controls for reading a result: Flip, the reading layout, and the uncertainty overlay."""

from typing import Any

import slicer

from ...errors import ThinSliceError
from ..scene import comparison_views, layouts, nodes, reading_views, results, uncertainty_nodes, views
from ..scene.reading_views import ReadingSession
from . import controls, metrics_html
from .interfaces import SectionHost
from .shortcuts import WindowShortcuts

_ON_SLICE_TOLERANCE_MM = 0.05


class ResultControls:
    """Acts on the selected scan's result that the views display, or else on the one that they displayed last."""

    def __init__(self, panel: SectionHost) -> None:
        self._panel = panel
        ui = self._ui = panel.ui
        self._last_result: Any = None
        self.shortcuts = WindowShortcuts({"X": self._toggle_result, "N": self._jump_to_acquired_slice})
        controls.connect_signal(ui.flipButton, "clicked(bool)", self._toggle_result)
        controls.connect_signal(ui.readButton, "clicked(bool)", self._toggle_reading_layout)
        controls.connect_signal(ui.showUncertainty, "clicked(bool)", self._set_uncertainty_visible)

    def _find_result(self) -> Any:
        scan = self._ui.inputVolume.currentNode()
        if not (latest_result := results.find_latest_result(scan)):
            return None
        displayed = [] if comparison_views.is_comparison_active() else views.get_visible_backgrounds()
        return next(
            node
            for node in (*displayed, self._last_result, latest_result)
            if node and slicer.mrmlScene.IsNodePresent(node) and node.GetNodeReference(nodes.SOURCE_REFERENCE) is scan
        )

    def refresh_widgets(self) -> None:
        """Update the buttons, the cursor's distance from the acquired slices, and the uncertainty's legend."""
        ui = self._ui
        result = self._find_result()
        session = ReadingSession.active
        ui.flipButton.enabled = bool(result)
        ui.readButton.enabled = bool(result or session)
        ui.readButton.text = "Back" if session else "Read"
        ui.cursorLabel.visible = bool(session)
        if session:
            distance_mm = session.slices.compute_distance_mm(session.cursor)
            ui.cursorLabel.text = (
                "The cursor is on an acquired slice."
                if distance_mm < _ON_SLICE_TOLERANCE_MM
                else f"{distance_mm:.1f} mm to the acquired slice: press N."
            )
        has_uncertainty = bool(result and uncertainty_nodes.get_uncertainty_node(result))
        ui.showUncertainty.visible = ui.uncertaintyLegend.visible = has_uncertainty
        if has_uncertainty:
            ui.showUncertainty.checked = uncertainty_nodes.is_overlay_enabled(result)
            display_range = uncertainty_nodes.get_display_range(result)
            ui.uncertaintyLegend.text = metrics_html.format_uncertainty_legend(*display_range)

    def show_result(self, result: Any, acquired_plane: str) -> None:
        """Display the new node `result`, in the reading layout if that shows its scan."""
        scan = views.get_source_node(result)
        session = ReadingSession.active
        self._last_result = result
        if session and session.slices.scan is scan and self._open_reading_layout(result, session.cursor):
            return
        layouts.leave_layout()
        views.show_volume(result, acquired_plane)
        views.link_window_level([scan, result])

    def _toggle_result(self) -> None:
        scan = self._ui.inputVolume.currentNode()
        if not self._find_result():
            return
        displayed = views.find_displayed_volume(scan) or scan
        if not (ReadingSession.active and ReadingSession.active.slices.scan is scan):
            layouts.leave_layout()
        result = self._last_result = self._find_result()
        views.link_window_level([scan, result])  # a comparison or a scene import removes these observers
        for node in (scan, result):
            nodes.copy_window(displayed, node)
        views.toggle_result_display(result)

    def _open_reading_layout(self, result: Any, point: Any) -> ReadingSession | None:
        self._last_result = result
        try:
            return reading_views.show_reading_layout(result, point)
        except ThinSliceError as error:  # no dialog: the key works in other modules and during a job
            self._panel.runner.show_status(error.message)
            return None

    def _toggle_reading_layout(self) -> None:
        if session := ReadingSession.active:
            point = session.cursor
            layouts.leave_layout()
            views.jump_views(session.slices.scan, point)
        elif result := self._find_result():
            self._open_reading_layout(result, views.get_view_position(views.get_source_node(result)))
        self.refresh_widgets()

    def _jump_to_acquired_slice(self) -> None:
        """Move the cursor to the nearest acquired slice, first opening the reading layout at the mouse pointer."""
        session = ReadingSession.active
        result = self._find_result()
        if not session and result and views.find_displayed_volume(scan := views.get_source_node(result)):
            point = views.get_pointer_position(scan)
            session = self._open_reading_layout(result, views.get_view_position(scan) if point is None else point)
        if session:
            session.jump_to_acquired_slice()
        self.refresh_widgets()

    def _set_uncertainty_visible(self, is_visible: bool) -> None:
        if (result := self._find_result()) and uncertainty_nodes.get_uncertainty_node(result):
            uncertainty_nodes.set_overlay_enabled(result, is_visible)
