"""Switching between the user's layout and the temporary layouts for comparison and reading."""

from typing import Any

import qt
import slicer

COMPARISON_BASE_LAYOUT_ID = 74_100  # a comparison layout's ID is this plus its view count
READING_LAYOUT_ID = 74_200
REMOVAL_OBSERVER_PRIORITY = 100.0  # above the node selectors' own observers
ACQUIRED_VIEW_NAME = "ThinSliceAcquired"
_PREVIOUS_LAYOUT_SETTING = "ThinSlice/UsersLayout"


def build_view_xml(name: str, label: str, view_group: int, color: str = "") -> str:
    """Return the layout item of the slice view `name`. `color` is that of its title bar, as #RRGGBB."""
    properties = {"orientation": "Axial", "viewlabel": label, "viewgroup": view_group, "viewcolor": color}
    elements = (
        f'<property name="{key}" action="default">{text}</property>' for key, text in properties.items() if text
    )
    return f'<item><view class="vtkMRMLSliceNode" singletontag="{name}">{"".join(elements)}</view></item>'


def get_layout_node() -> Any:
    """Return the layout node, or None without a main window."""
    manager = slicer.app.layoutManager()
    return manager.layoutLogic().GetLayoutNode() if manager else None


def get_layout_id() -> int:
    """Return the ID of the current layout, or 0 without a main window."""
    manager = slicer.app.layoutManager()
    return int(manager.layout) if manager else 0


def register_layout(layout_id: int, xml: str) -> None:
    """Add the description `xml` under `layout_id`, unless that ID has one."""
    if (layout_node := get_layout_node()) and not layout_node.IsLayoutDescription(layout_id):
        layout_node.AddLayoutDescription(layout_id, xml)


def _is_temporary_layout_active() -> bool:
    return COMPARISON_BASE_LAYOUT_ID < get_layout_id() <= READING_LAYOUT_ID


def enter_layout(layout_id: int) -> None:
    """Switch to the temporary layout `layout_id`, and store the user's layout."""
    if not _is_temporary_layout_active():
        qt.QSettings().setValue(_PREVIOUS_LAYOUT_SETTING, get_layout_id())
    slicer.app.layoutManager().setLayout(layout_id)
    slicer.app.processEvents()  # the views are sized only after pending events are processed


def restore_layout() -> None:
    """Restore the layout that a temporary layout replaced."""
    if _is_temporary_layout_active():
        default_layout = slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView
        slicer.app.layoutManager().setLayout(int(slicer.util.settingsValue(_PREVIOUS_LAYOUT_SETTING, default_layout)))


def leave_layout() -> None:
    """Restore the layout that a temporary layout replaced, and process events so that its views exist."""
    if _is_temporary_layout_active():
        restore_layout()
        slicer.app.processEvents()
