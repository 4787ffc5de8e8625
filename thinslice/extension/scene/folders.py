"""The subject hierarchy folder that holds a scan's results."""

import uuid
from typing import Any

import slicer
import vtk

_FOLDER_KEY = "ThinSlice.Folder"  # an attribute of the scan and of its folder item; IDs change when a scene is imported


def _list_children(parent_item: int) -> list[int]:
    children = vtk.vtkIdList()
    slicer.mrmlScene.GetSubjectHierarchyNode().GetItemChildren(parent_item, children)
    return [children.GetId(index) for index in range(children.GetNumberOfIds())]


def _get_or_create_item(node: Any) -> int:
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    return int(hierarchy.GetItemByDataNode(node) or hierarchy.CreateItem(hierarchy.GetSceneItemID(), node))


def is_in_result_folder(node: Any) -> bool:
    """Return whether the subject hierarchy parent of `node` is a result folder."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node)
    return bool(item and hierarchy.GetItemAttribute(hierarchy.GetItemParent(item), _FOLDER_KEY))


def find_result_folder(node: Any) -> int:
    """Return the item ID of the result folder that contains `node` or that belongs to the scan `node`, or 0."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    parent_item = hierarchy.GetItemParent(_get_or_create_item(node))
    if is_in_result_folder(node):
        return int(parent_item)
    key = node.GetAttribute(_FOLDER_KEY)
    return next(
        (item for item in _list_children(parent_item) if hierarchy.GetItemAttribute(item, _FOLDER_KEY) == key), 0
    )


def add_to_result_folder(node: Any, source: Any) -> None:
    """Give `node` the parent transform of `source`, a scan or one of its results, and move it to the scan's folder."""
    if node.IsA("vtkMRMLTransformableNode"):
        node.SetAndObserveTransformNodeID(source.GetTransformNodeID())
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    if not (folder_item := find_result_folder(source)):
        parent_item = hierarchy.GetItemParent(_get_or_create_item(source))
        folder_item = hierarchy.CreateFolderItem(parent_item, f"{source.GetName()} results")
        source.SetAttribute(_FOLDER_KEY, key := uuid.uuid4().hex)
        hierarchy.SetItemAttribute(folder_item, _FOLDER_KEY, key)
    hierarchy.SetItemParent(_get_or_create_item(node), folder_item)
