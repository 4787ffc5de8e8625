"""Helpers that read the fake Slicer's scene and panel as they are displayed."""

import numpy as np
import slicer
from fake_slicer.application import install, show_loaded_volume, unwrap_proxy, wait_until
from PySide6 import QtGui
from PySide6.QtTest import QTest

install()

from thinslice.extension.scene import nodes


def add_displayed_volume(volume, name="FLAIR"):
    return show_loaded_volume(nodes.add_volume(volume, name))


def get_result_nodes():
    return [
        node
        for node in slicer.util.getNodesByClass(nodes.SCALAR_VOLUME_CLASS)
        if node.GetAttribute(nodes.PROVENANCE_ATTRIBUTE)
    ]


def get_slice_widget(name):
    return slicer.app.layoutManager().sliceWidget(name)


def get_background_node(widget):
    return slicer.mrmlScene.GetNodeByID(widget.mrmlSliceCompositeNode().GetBackgroundVolumeID() or "")


def get_view_normal(widget):
    return slicer.util.arrayFromVTKMatrix(widget.mrmlSliceNode().GetSliceToRAS())[:3, 2]


def get_view_plane(widget):
    return ("sagittal", "coronal", "axial")[np.abs(get_view_normal(widget)).argmax()]


def press_key(character):
    window = unwrap_proxy(slicer.util.mainWindow())
    window.activateWindow()
    wait_until(window.isActiveWindow, 5)
    QTest.keyClick(window, character)


def read_metrics_table(panel):
    """Return the cell texts of the metrics table as Qt lays them out, or an empty list while it is hidden."""
    if not unwrap_proxy(panel.ui.figures).isVisible():
        return []
    document = QtGui.QTextDocument()
    document.setHtml(panel.ui.figures.text)
    (table,) = document.rootFrame().childFrames()
    cells = ([table.cellAt(row, index) for index in range(table.columns())] for row in range(table.rows()))
    return [[cell.firstCursorPosition().block().text().replace("\xa0", " ").strip() for cell in row] for row in cells]


def read_method_names(panel):
    return [name for row in read_metrics_table(panel) if not row[0] for name in row[1:] if name]


def read_table_column(table, column_index=0):
    return [table.GetCellText(row, column_index) for row in range(table.GetNumberOfRows())]
