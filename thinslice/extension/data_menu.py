"""The Upsample entry in a volume's context menu in the Data module."""

from typing import Any

import qt
import slicer

from .panels.controls import connect_signal
from .scene import identity


class DataMenuPlugin:
    """Base class of a scripted subject hierarchy plugin, whose method names Slicer defines.

    Slicer instantiates the class `<module_name>SubjectHierarchyPlugin` of the module's file.
    """

    module_name: str
    action_text: str

    def __init__(self, scripted_plugin: Any) -> None:
        scripted_plugin.name = self.module_name
        self._scripted_plugin = scripted_plugin
        self._item = 0
        self._action = qt.QAction(self.action_text, scripted_plugin)
        connect_signal(self._action, "triggered()", self._upsample_item)
        slicer.qSlicerSubjectHierarchyPluginHandler.instance().registerPlugin(scripted_plugin)

    def itemContextMenuActions(self) -> list[Any]:
        """Return the actions that the plugin adds to an item's menu. Slicer hides them before opening the menu."""
        return [self._action]

    def showContextMenuActionsForItem(self, item: int) -> None:
        """Show the action if the subject hierarchy `item` is an acquired thick-slice volume."""
        self._item = item
        node = slicer.mrmlScene.GetSubjectHierarchyNode().GetItemDataNode(item) if item else None
        self._action.visible = bool(node) and identity.is_acquired_stack(node)

    def _upsample_item(self) -> None:
        node = slicer.mrmlScene.GetSubjectHierarchyNode().GetItemDataNode(self._item)
        slicer.util.selectModule(self.module_name)
        slicer.util.getModuleWidget(self.module_name).main_section.upsample_scan(node)


def register_data_menu(module_path: str) -> None:
    """Make Slicer instantiate the `DataMenuPlugin` subclass in the module file `module_path`."""
    slicer.qSlicerSubjectHierarchyScriptedPlugin(None).setPythonSource(module_path)
