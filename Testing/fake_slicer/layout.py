"""A layout manager over Slicer's real layout, slice and linking logic, which renders views offscreen."""

import slicer
import vtk
from PySide6 import QtCore
from vtk.util import numpy_support

VIEW_SIZE = (360, 340)
_INITIAL_VIEW_SIZE = (100, 30)


class qMRMLSliceWidget(QtCore.QObject):
    def __init__(self, node, application_logic):
        super().__init__()
        self._logic = slicer.vtkMRMLSliceLogic()
        self._logic.SetMRMLApplicationLogic(application_logic)
        self._logic.SetMRMLScene(node.GetScene())
        self._logic.SetSliceNode(node)
        self._logic.ResizeSliceNode(*_INITIAL_VIEW_SIZE)
        self._background_id = None
        self.mrmlSliceCompositeNode().AddObserver("ModifiedEvent", self._on_composite_node_modified)
        node.GetScene().AddObserver(node.GetScene().NodeRemovedEvent, self._on_node_removed)

        @vtk.calldata_type(vtk.VTK_OBJECT)
        def select_adjacent_volume(scene, event, removed_node):
            """Emulate the controller's selector, which moves to another volume when its own is deleted."""
            if removed_node.GetID() == self._background_id and not scene.IsClosing():
                volumes = [
                    item for item in scene.GetNodesByClass("vtkMRMLScalarVolumeNode") if item is not removed_node
                ]
                self._select_background(volumes[-1].GetID() if volumes else None)

        node.GetScene().AddObserver(node.GetScene().NodeAboutToBeRemovedEvent, select_adjacent_volume)

    def _on_composite_node_modified(self, composite_node, event):
        """Emulate the controller's selector, which follows the node and re-emits that as a user's selection."""
        if composite_node.GetBackgroundVolumeID() != self._background_id:
            self._background_id = composite_node.GetBackgroundVolumeID()
            self._select_background(self._background_id)

    def _on_node_removed(self, scene, event):
        if self._background_id and not scene.IsClosing() and self.mrmlSliceNode().IsViewVisibleInLayout():
            volumes = list(scene.GetNodesByClass("vtkMRMLScalarVolumeNode"))
            self._select_background(
                self._background_id
                if scene.GetNodeByID(self._background_id)
                else volumes[0].GetID()
                if volumes
                else None
            )

    def _select_background(self, volume_id):
        self._logic.StartSliceCompositeNodeInteraction(slicer.vtkMRMLSliceCompositeNode.BackgroundVolumeFlag)
        self.mrmlSliceCompositeNode().SetBackgroundVolumeID(volume_id)
        self._logic.EndSliceCompositeNodeInteraction()

    def apply_view_size(self):
        self._logic.ResizeSliceNode(*VIEW_SIZE)
        self._logic.SetSliceOffset(0)

    def sliceLogic(self):
        return self._logic

    def mrmlSliceNode(self):
        return self._logic.GetSliceNode()

    def mrmlSliceCompositeNode(self):
        return self._logic.GetSliceCompositeNode()

    def fitSliceToBackground(self):
        self._logic.FitSliceToAll()

    def render_pixels(self):
        producer = self._logic.GetImageDataConnection().GetProducer()
        producer.Update()
        colors = numpy_support.vtk_to_numpy(producer.GetOutputDataObject(0).GetPointData().GetScalars())
        return colors.reshape(*VIEW_SIZE[::-1], -1)[::-1, :, :3].copy()


class qSlicerLayoutManager(QtCore.QObject):
    def __init__(self, scene):
        super().__init__()
        self._scene = scene
        self._widgets = {}
        self._logics = vtk.vtkCollection()
        self.application_logic = slicer.vtkSlicerApplicationLogic()
        self.application_logic.SetMRMLScene(scene)
        self.application_logic.SetSliceLogics(self._logics)
        self._logic = slicer.vtkMRMLLayoutLogic()
        self._logic.SetMRMLScene(scene)
        self.setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)

    @property
    def layout(self):
        return self._logic.GetLayoutNode().GetViewArrangement()

    def layoutLogic(self):
        return self._logic

    def setLayout(self, layout):
        self._logic.GetLayoutNode().SetViewArrangement(layout)
        visible_nodes = list(self._logic.GetViewNodes())
        for node in self._scene.GetNodesByClass("vtkMRMLSliceNode"):
            node.SetMappedInLayout(node in visible_nodes)
            if node.GetLayoutName() not in self._widgets:
                widget = self._widgets[node.GetLayoutName()] = qMRMLSliceWidget(node, self.application_logic)
                self._logics.AddItem(widget.sliceLogic())
                QtCore.QTimer.singleShot(0, widget.apply_view_size)

    def show_loaded_volume(self, volume):
        """Activate `volume` and orient every view to it, as loading does."""
        self.application_logic.GetSelectionNode().SetActiveVolumeID(volume.GetID())
        for widget in self._widgets.values():
            widget.mrmlSliceCompositeNode().SetBackgroundVolumeID(volume.GetID())
            widget.mrmlSliceNode().RotateToVolumePlane(volume)
            widget.fitSliceToBackground()

    def sliceViewNames(self):
        return list(self._widgets)

    def sliceWidget(self, name):
        return self._widgets.get(name)
