"""The layouts and scene observers that must exist before either panel does."""

from typing import Any

import qt
import slicer
import vtk

from . import comparison_views, layouts, nodes, reading_views


@vtk.calldata_type(vtk.VTK_OBJECT)
def _clear_views_of_removed_node(scene: Any, event: Any, node: Any) -> None:
    """Empty the temporary views that show `node`, whose selectors would otherwise switch to another volume."""
    if node.IsA(nodes.SCALAR_VOLUME_CLASS):
        for name in (*comparison_views.VIEW_NAMES, *reading_views.VIEW_NAMES):
            composite_node = scene.GetSingletonNode(name, "vtkMRMLSliceCompositeNode")
            if composite_node and composite_node.GetBackgroundVolumeID() == node.GetID():
                composite_node.SetBackgroundVolumeID(None)


def _on_scene_imported(scene: Any, event: Any) -> None:
    comparison_views.unlink_view_layers()
    qt.QTimer.singleShot(0, reading_views.resume_reading)  # the layout's views do not exist yet


def initialize_layouts() -> None:
    """Register the layouts that saved scenes refer to, and leave an empty temporary layout at startup.

    Slicer starts in such a layout, without its volumes, if it was quit in one.
    """
    comparison_views.register_layouts()
    reading_views.register_layout()
    scene = slicer.mrmlScene
    scene.AddObserver(scene.StartImportEvent, lambda caller, event: reading_views.stop_reading())
    scene.AddObserver(scene.EndImportEvent, _on_scene_imported)
    scene.AddObserver(scene.StartCloseEvent, lambda caller, event: layouts.restore_layout())
    scene.AddObserver(scene.NodeAboutToBeRemovedEvent, _clear_views_of_removed_node, layouts.REMOVAL_OBSERVER_PRIORITY)
    if not slicer.util.getNodesByClass(nodes.SCALAR_VOLUME_CLASS):
        layouts.restore_layout()
