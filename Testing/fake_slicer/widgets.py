"""Minimal PySide test doubles of Slicer's widgets. The node selectors observe real scene events."""

from PySide6 import QtCore, QtGui, QtWidgets


def make_stored_property(value_type, name, default):
    key = "_" + name
    return QtCore.Property(
        value_type, lambda self: getattr(self, key, default), lambda self, value: setattr(self, key, value)
    )


def embed_widget(parent, child):
    QtWidgets.QHBoxLayout(parent).addWidget(child)
    parent.layout().setContentsMargins(0, 0, 0, 0)
    return child


class ctkCollapsibleButton(QtWidgets.QGroupBox):
    """Always open, so that every section counts towards the panel's size and can be clicked in."""

    text = QtCore.Property(str, QtWidgets.QGroupBox.title, QtWidgets.QGroupBox.setTitle)
    collapsed = make_stored_property(bool, "collapsed", False)


class ctkPathLineEdit(QtWidgets.QWidget):
    Dirs = 1
    Files = 2
    Writable = 32
    currentPathChanged = QtCore.Signal(str)
    showHistoryButton = make_stored_property(bool, "showHistoryButton", True)
    currentPath = QtCore.Property(str, lambda self: self._edit.text(), lambda self, path: self._edit.setText(path))

    def __init__(self, parent=None):
        super().__init__(parent)
        self._edit = embed_widget(self, QtWidgets.QLineEdit())
        self.layout().addWidget(QtWidgets.QToolButton(text="..."))
        self._edit.textChanged.connect(lambda text: text and self.currentPathChanged.emit(text))  # as in Slicer


class qMRMLSortFilterProxyModel(QtCore.QObject):
    def __init__(self, on_change):
        super().__init__()
        self.hidden_ids = []
        self._on_change = on_change

    def _set_hidden_ids(self, node_ids):
        self.hidden_ids = list(node_ids)
        self._on_change()

    hiddenNodeIDs = property(lambda self: self.hidden_ids, _set_hidden_ids)


class qMRMLNodeComboBox(QtWidgets.QWidget):
    currentNodeChanged = QtCore.Signal(object)
    nodeTypes = make_stored_property("QStringList", "nodeTypes", [])
    noneDisplay = make_stored_property(str, "noneDisplay", "None")
    noneEnabled = make_stored_property(bool, "noneEnabled", False)
    addEnabled = make_stored_property(bool, "addEnabled", True)
    removeEnabled = make_stored_property(bool, "removeEnabled", True)
    showChildNodeTypes = make_stored_property(bool, "showChildNodeTypes", True)
    sizeAdjustPolicy = property()  # the application rejects an assignment of the enum

    def __init__(self, parent=None):
        super().__init__(parent)
        self._combo_box = embed_widget(self, QtWidgets.QComboBox())
        self._nodes = []
        self._current = None
        self._scene = None
        self._observers = []
        self._proxy_model = qMRMLSortFilterProxyModel(lambda: self._scene and self._sync_with_scene())
        self._combo_box.setSizeAdjustPolicy(QtWidgets.QComboBox.SizeAdjustPolicy.AdjustToContents)

    @property
    def currentNodeID(self):
        return self._current.GetID() if self._current else ""

    def currentNode(self):
        return self._current

    def sortFilterProxyModel(self):
        return self._proxy_model

    def setMRMLScene(self, scene):
        for tag in self._observers:
            self._scene.RemoveObserver(tag)
        self._scene = scene
        self._observers = []
        if scene:
            self._observers = [
                scene.AddObserver(event, self._sync_with_scene)
                for event in (scene.NodeAddedEvent, scene.NodeRemovedEvent)
            ]
            self._sync_with_scene()

    def _sync_with_scene(self, caller=None, event=None):
        """Update the node list. As in any combo box, removing the current item selects an adjacent one."""
        row = self._nodes.index(self._current) if self._current in self._nodes else None
        self._nodes = [
            node
            for node in self._scene.GetNodes()
            if node.GetClassName() in self.nodeTypes and node.GetID() not in self._proxy_model.hidden_ids
        ]
        is_current_removed = row is not None and self._current not in self._nodes
        self.setCurrentNode(
            self._nodes[min(row, len(self._nodes) - 1)] if is_current_removed and self._nodes else self._current
        )
        if row is not None and not is_current_removed and self._nodes.index(self._current) != row:
            self.currentNodeChanged.emit(self._current)  # Slicer re-emits the signal when the index shifts

    def setCurrentNode(self, node):
        if node not in self._nodes:
            node = None if self.noneEnabled or not self._nodes else self._nodes[0]
        self._combo_box.clear()
        self._combo_box.addItem(node.GetName() if node else self.noneDisplay)
        if node is not self._current:
            self._current = node
            self.currentNodeChanged.emit(node)


class qMRMLCheckableNodeComboBox(qMRMLNodeComboBox):
    checkedNodesChanged = QtCore.Signal()
    _checked = ()

    def check(self, node):
        if node in self._nodes:  # Slicer ignores a node that is not listed
            self._checked = (*self._checked, node)
            self.checkedNodesChanged.emit()

    def uncheckedNodes(self):
        return [node for node in self._nodes if node not in self._checked]

    def uncheck(self, node):
        self._checked = tuple(other for other in self._checked if other is not node)
        self.checkedNodesChanged.emit()

    def checkedNodes(self):
        return [node for node in self._nodes if node in self._checked]


class qMRMLTableView(QtWidgets.QTableView):
    _node = None

    def setMRMLScene(self, scene):
        self._scene = scene

    def mrmlTableNode(self):
        return self._node

    def setMRMLTableNode(self, node):
        self._node = node
        self._model = QtGui.QStandardItemModel()
        for column in range(node.GetNumberOfColumns() if node else 0):
            cells = (node.GetCellText(row, column) for row in range(node.GetNumberOfRows()))
            self._model.appendColumn([QtGui.QStandardItem(text) for text in cells])
            self._model.setHeaderData(column, QtCore.Qt.Orientation.Horizontal, node.GetColumnName(column))
        self.setModel(self._model)


CUSTOM_WIDGET_CLASSES = (
    ctkCollapsibleButton,
    ctkPathLineEdit,
    qMRMLNodeComboBox,
    qMRMLCheckableNodeComboBox,
    qMRMLTableView,
)
