"""A result's uncertainty as a volume node and as a colour overlay."""

from typing import Any

import slicer

from ..worker.responses import UncertaintyResponse
from . import folders, nodes

_UNCERTAINTY_KEY = "ThinSlice.Uncertainty"  # a reference on the result, and an attribute on the volume
_COLOR_NODE_ID = "vtkMRMLColorTableNodeIron"
_OPACITY = 0.5
_SCALE_ATTRIBUTE = "ThinSlice.ForegroundScale"
_HIDDEN_ATTRIBUTE = "ThinSlice.Hidden"


def get_uncertainty_node(result: Any) -> Any:
    """Return the uncertainty node of `result`, or None."""
    return result.GetNodeReference(_UNCERTAINTY_KEY)


def store_uncertainty(uncertainty: UncertaintyResponse | None, result: Any) -> None:
    """Replace the uncertainty node of `result` with `uncertainty`. Values below its display range are transparent."""
    if previous_node := get_uncertainty_node(result):
        overlay_uncertainty(None)  # otherwise a view's selector would switch to another volume
        slicer.mrmlScene.RemoveNode(previous_node)
    if uncertainty is None:
        return
    display_range = uncertainty.display_range
    node = nodes.create_node(nodes.SCALAR_VOLUME_CLASS, f"{result.GetName()} uncertainty")
    node.CreateDefaultDisplayNodes()
    display = node.GetDisplayNode()
    with slicer.util.NodeModify(display):
        display.AutoWindowLevelOff()
        display.SetWindowLevelMinMax(*display_range)
        display.SetAndObserveColorNodeID(_COLOR_NODE_ID)
        display.SetThreshold(display_range[0], 1000 * display_range[1])
        display.ApplyThresholdOn()
    nodes.write_node_volume(node, uncertainty.volume, copy=False)
    node.SetAttribute(_SCALE_ATTRIBUTE, str(uncertainty.foreground_scale))
    node.SetAttribute(_UNCERTAINTY_KEY, "true")
    folders.add_to_result_folder(node, result)
    result.SetNodeReferenceID(_UNCERTAINTY_KEY, node.GetID())


def get_display_range(result: Any) -> tuple[float, float, float | None]:
    """Return the uncertainties of `result` that are red and yellow, and the tissue's intensity if it is known."""
    node = get_uncertainty_node(result)
    display = node.GetDisplayNode()
    scale = node.GetAttribute(_SCALE_ATTRIBUTE)
    return display.GetWindowLevelMin(), display.GetWindowLevelMax(), float(scale) if scale else None


def is_overlay_enabled(result: Any) -> bool:
    """Return whether the node `result` has an uncertainty that is displayed with it."""
    node = result and get_uncertainty_node(result)
    return bool(node) and not node.GetAttribute(_HIDDEN_ATTRIBUTE)


def set_overlay_enabled(result: Any, is_enabled: bool) -> None:
    """Show or hide the uncertainty of `result` in the views that display `result`, now and later."""
    get_uncertainty_node(result).SetAttribute(_HIDDEN_ATTRIBUTE, None if is_enabled else "true")
    for composite_node in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode"):
        if composite_node.GetBackgroundVolumeID() == result.GetID():
            if is_enabled:
                composite_node.SetForegroundVolumeID(None)
            update_view_overlay(composite_node)


def update_view_overlay(composite_node: Any) -> None:
    """Show the uncertainty of the background of `composite_node`, unless its foreground is another kind of volume."""
    foreground_node = slicer.mrmlScene.GetNodeByID(composite_node.GetForegroundVolumeID() or "")
    if foreground_node and not foreground_node.GetAttribute(_UNCERTAINTY_KEY):
        return
    background_node = slicer.mrmlScene.GetNodeByID(composite_node.GetBackgroundVolumeID() or "")
    uncertainty_node = get_uncertainty_node(background_node) if is_overlay_enabled(background_node) else None
    composite_node.SetForegroundVolumeID(uncertainty_node and uncertainty_node.GetID())
    if uncertainty_node and not composite_node.GetForegroundOpacity():
        composite_node.SetForegroundOpacity(_OPACITY)


def overlay_uncertainty(displayed_node: Any) -> None:
    """Show the uncertainty of `displayed_node` as the foreground layer, and remove any other uncertainty overlay."""
    for composite_node in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode"):
        foreground_node = slicer.mrmlScene.GetNodeByID(composite_node.GetForegroundVolumeID() or "")
        if foreground_node and foreground_node.GetAttribute(_UNCERTAINTY_KEY):
            composite_node.SetForegroundVolumeID(None)
    if is_overlay_enabled(displayed_node):
        slicer.util.setSliceViewerLayers(foreground=get_uncertainty_node(displayed_node), foregroundOpacity=_OPACITY)
