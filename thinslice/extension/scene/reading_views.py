"""The reading layout: the acquired plane of a scan beside the two estimated planes of its result, on one cursor.

The cursor is Slicer's crosshair. The acquired view stays on slice centres, so it never blends two slices.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
import qt
import slicer

from ...settings import PLANES
from . import layouts, nodes, uncertainty_nodes, views
from .acquired_slices import AcquiredSlices

VIEW_NAMES = (layouts.ACQUIRED_VIEW_NAME, "ThinSliceEstimate1", "ThinSliceEstimate2")
_VIEW_GROUP = 75
_PLANE_ATTRIBUTE = "ThinSlice.AcquiredPlane"  # of the acquired view's slice node, so that a saved scene can resume
_POSITION_TOLERANCE_MM = 1e-3


def register_layout() -> None:
    """Register the reading layout: one large acquired view, and two estimated views beside it."""
    acquired = layouts.build_view_xml(VIEW_NAMES[0], "Acq", _VIEW_GROUP, "#6EB04B")
    estimated = "".join(layouts.build_view_xml(name, "Est", _VIEW_GROUP, "#E8A33D") for name in VIEW_NAMES[1:])
    xml = f'<layout type="horizontal">{acquired}<item><layout type="vertical">{estimated}</layout></item></layout>'
    layouts.register_layout(layouts.READING_LAYOUT_ID, xml)


def _get_widgets() -> list[Any]:
    return [slicer.app.layoutManager().sliceWidget(name) for name in VIEW_NAMES]


def _compute_offset_to_view(view: Any, point: np.ndarray) -> np.ndarray:
    """Return the vector from `point` to its projection onto the plane of the slice node `view`."""
    normal, origin = slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())[:3, 2:].T
    return np.asarray(normal * (normal @ (origin - point)))


class ReadingSession:
    """Keeps the crosshair and the reading views synchronized until the layout changes. Both panels share `active`."""

    active: ClassVar["ReadingSession | None"] = None

    def __init__(self, slices: AcquiredSlices) -> None:
        self.slices = slices
        self._crosshair = views.get_crosshair_node()
        self._views = [widget.mrmlSliceNode() for widget in _get_widgets()]
        self._acquired_layers = _get_widgets()[0].mrmlSliceCompositeNode()
        self._is_updating = False
        self._previous_crosshair_mode = self._crosshair.GetCrosshairMode()
        if self._previous_crosshair_mode == self._crosshair.NoCrosshair:
            self._crosshair.SetCrosshairMode(self._crosshair.ShowSmallBasic)
        callbacks = [
            (self._crosshair, self._on_cursor_moved),
            (self._acquired_layers, self._on_layers_changed),
            (layouts.get_layout_node(), self._on_layout_changed),
            *((view, self._on_view_moved) for view in self._views),
        ]
        self._observers = [(node, node.AddObserver("ModifiedEvent", callback)) for node, callback in callbacks]
        ReadingSession.active = self

    @property
    def cursor(self) -> np.ndarray:
        """The position of the crosshair, in world RAS."""
        return np.array(self._crosshair.GetCrosshairRAS())

    def move_cursor(self, point: np.ndarray, excluded_view: Any = None) -> None:
        """Move the crosshair and the estimated views to `point`, and the acquired view to the slice nearest to it."""
        with self._suspend_observers():
            self._crosshair.SetCrosshairRAS(*point)
            for view, target in zip(self._views, (self.slices.project_point(point), point, point), strict=True):
                is_displaced = np.linalg.norm(_compute_offset_to_view(view, target)) > _POSITION_TOLERANCE_MM
                if is_displaced and view is not excluded_view:
                    view.JumpSliceByOffsetting(*target)

    def jump_to_acquired_slice(self) -> None:
        """Move the cursor onto the nearest acquired slice, and undo any rotation of the acquired view."""
        with self._suspend_observers():
            views.orient_view(self._views[0], self.slices.scan, self.slices.plane)
        self.move_cursor(self.slices.project_point(self.cursor))

    def stop(self) -> None:
        """Remove the observers and restore the crosshair's mode."""
        while self._observers:
            node, tag = self._observers.pop()
            node.RemoveObserver(tag)
        self._crosshair.SetCrosshairMode(self._previous_crosshair_mode)
        ReadingSession.active = None

    @contextmanager
    def _suspend_observers(self) -> Iterator[None]:
        self._is_updating = True
        try:
            yield
        finally:
            self._is_updating = False

    def _on_cursor_moved(self, crosshair: Any, event: Any) -> None:
        if not self._is_updating:
            self.move_cursor(self.cursor)

    def _on_view_moved(self, view: Any, event: Any) -> None:
        if self._is_updating:
            return
        point = self.cursor + _compute_offset_to_view(view, self.cursor)
        if view is self._views[0]:
            point = self.slices.project_point(point)
            if np.linalg.norm(point - self.slices.project_point(self.cursor)) < _POSITION_TOLERANCE_MM:
                point = self.cursor  # the view still shows the cursor's slice
            # A slice node does not update its matrices from within its own ModifiedEvent, so it is snapped later.
            qt.QTimer.singleShot(0, self._snap_acquired_view)
        self.move_cursor(point, excluded_view=view)

    def _snap_acquired_view(self) -> None:
        if ReadingSession.active is self:
            self.move_cursor(self.cursor)

    def _on_layout_changed(self, layout_node: Any, event: Any) -> None:
        if layout_node.GetViewArrangement() != layouts.READING_LAYOUT_ID:
            self.stop()

    def _on_layers_changed(self, composite_node: Any, event: Any) -> None:
        """Leave the layout if another volume replaces the scan, which the view would label as acquired."""
        if composite_node.GetBackgroundVolumeID() != self.slices.scan.GetID():
            self.stop()
            qt.QTimer.singleShot(0, _leave_stale_layout)  # a load or a removal is still in progress


def _leave_stale_layout() -> None:
    if layouts.get_layout_id() == layouts.READING_LAYOUT_ID and not ReadingSession.active:
        layouts.restore_layout()


def stop_reading() -> None:
    """Stop the active session, if there is one."""
    if ReadingSession.active:
        ReadingSession.active.stop()


def show_reading_layout(result: Any, point: np.ndarray) -> ReadingSession:
    """Show the node `result` beside its scan, with the cursor at `point` (world RAS, mm)."""
    slices = AcquiredSlices.from_result(result)
    stop_reading()
    register_layout()
    layouts.enter_layout(layouts.READING_LAYOUT_ID)
    planes = [slices.plane, *(plane for plane in PLANES if plane != slices.plane)]
    for widget, plane, volume in zip(_get_widgets(), planes, (slices.scan, result, result), strict=True):
        composite_node = widget.mrmlSliceCompositeNode()
        composite_node.SetLinkedControl(False)
        composite_node.SetInteractionFlagsModifier(0)  # if the user links the views, each keeps its volume
        composite_node.SetForegroundVolumeID(None)
        composite_node.SetLabelVolumeID(None)
        composite_node.SetBackgroundVolumeID(volume.GetID())
        uncertainty_nodes.update_view_overlay(composite_node)
        views.orient_view(widget.mrmlSliceNode(), slices.scan, plane)
        widget.fitSliceToBackground()
    _get_widgets()[0].mrmlSliceNode().SetAttribute(_PLANE_ATTRIBUTE, slices.plane)
    nodes.copy_window(views.find_displayed_volume(slices.scan) or slices.scan, result)
    views.link_window_level([slices.scan, result])
    session = ReadingSession(slices)
    session.move_cursor(point)
    return session


def resume_reading() -> None:
    """Start a session for the reading layout of an imported scene, or leave that layout if it shows no scan."""
    stop_reading()
    if layouts.get_layout_id() != layouts.READING_LAYOUT_ID:
        return
    volumes = [views.get_background_node(widget) for widget in _get_widgets() if widget]
    plane = volumes and _get_widgets()[0].mrmlSliceNode().GetAttribute(_PLANE_ATTRIBUTE)
    if plane and volumes[0] and all(views.get_source_node(volume) is volumes[0] for volume in volumes):
        views.link_window_level(volumes)
        ReadingSession(AcquiredSlices(volumes[0], plane))
    else:
        layouts.restore_layout()
