"""Conversion between label volumes and label map or segmentation nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from ...errors import ThinSliceError
from ...volumes.volume import Grid, Volume
from . import folders, nodes

_SEGMENTATION_CLASS = "vtkMRMLSegmentationNode"
_LABEL_MAP_REPRESENTATION = "Binary labelmap"


class LabelSnapshot:
    """A copy of the labels of `node`, in the coordinates of the node `scan`.

    A segmentation gives one volume per layer, which preserves overlapping segments.
    """

    def __init__(self, node: Any, scan: Any) -> None:
        self.node = node
        self._segments: list[tuple[str, Any, int | None]] = []  # segment ID, metadata, index into `volumes`
        if isinstance(node, slicer.vtkMRMLVolumeNode):
            self.volumes = [nodes.read_node_volume(node, scan)]
            return
        if not (isinstance(node, slicer.vtkMRMLSegmentationNode) and _is_label_map(node.GetSegmentation())):
            raise ThinSliceError(
                f"labels must be a label map, or a segmentation that is stored as one, got a {type(node).__name__}."
            )
        segmentation = node.GetSegmentation()
        layers = []
        for segment_id in segmentation.GetSegmentIDs():
            original = segmentation.GetSegment(segment_id)
            metadata = slicer.vtkSegment()
            metadata.DeepCopyMetadata(original)
            layer = original.GetRepresentation(_LABEL_MAP_REPRESENTATION)
            if layer and not layer.IsEmpty() and layer not in layers:
                layers.append(layer)
            self._segments.append((segment_id, metadata, layers.index(layer) if layer in layers else None))
        self.volumes = [
            _convert_layer_to_volume(layer, nodes.get_transform_between_nodes(node, scan)) for layer in layers
        ]

    def store_labels(self, volumes: Sequence[Volume], result: Any) -> Any:
        """Add and return a node like the original that holds the resampled `volumes`, beside the node `result`."""
        name = f"{self.node.GetName()} thin"
        if self.node.IsA(_SEGMENTATION_CLASS):
            node = nodes.create_node(_SEGMENTATION_CLASS, name)
            layers = list(map(_convert_volume_to_layer, volumes))
            node.CreateDefaultDisplayNodes()
            node.SetReferenceImageGeometryParameterFromVolumeNode(result)
            for segment_id, segment, layer_index in self._segments:
                segment.AddRepresentation(
                    _LABEL_MAP_REPRESENTATION,
                    slicer.vtkOrientedImageData() if layer_index is None else layers[layer_index],
                )
                node.GetSegmentation().AddSegment(segment, segment_id)
        else:
            node = nodes.add_volume(volumes[0], name, nodes.LABEL_MAP_CLASS)
            display = self.node.GetDisplayNode()
            if self.node.IsA(nodes.LABEL_MAP_CLASS) and display and display.GetColorNodeID():
                node.GetDisplayNode().SetAndObserveColorNodeID(display.GetColorNodeID())
        folders.add_to_result_folder(node, result)
        return node


def _convert_volume_to_layer(volume: Volume) -> Any:
    layer = slicer.vtkOrientedImageData()
    layer.SetDimensions(volume.voxels.shape[::-1])
    layer.GetPointData().SetScalars(numpy_support.numpy_to_vtk(volume.voxels.ravel(), deep=True))
    layer.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(volume.grid.affine))
    return layer


def _is_label_map(segmentation: Any) -> bool:
    return bool(segmentation.GetSourceRepresentationName() == _LABEL_MAP_REPRESENTATION)


def _convert_layer_to_volume(layer: Any, layer_to_scan: np.ndarray) -> Volume:
    matrix = vtk.vtkMatrix4x4()
    extent_offset = np.eye(4)
    layer.GetImageToWorldMatrix(matrix)
    extent_offset[:3, 3] = layer.GetExtent()[::2]
    grid = Grid.from_affine(
        layer.GetDimensions()[::-1], layer_to_scan @ slicer.util.arrayFromVTKMatrix(matrix) @ extent_offset
    )
    return Volume(
        numpy_support.vtk_to_numpy(layer.GetPointData().GetScalars()).reshape(grid.shape).copy(),
        grid.origin,
        grid.axis_vectors,
    )
