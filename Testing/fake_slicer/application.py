"""The parts of `slicer`, `qt` and `ctk` that slicer-core lacks."""

import os
import sys
import tempfile
import time
import unittest
from pathlib import Path
from types import ModuleType, SimpleNamespace

os.environ["QT_QPA_PLATFORM"] = "offscreen"

import pydicom
import SimpleITK as sitk
import slicer
import vtk
from PySide6 import QtCore, QtGui, QtUiTools, QtWidgets
from PySide6.QtTest import QTest

from . import modules, widgets
from .layout import qSlicerLayoutManager
from .proxy import EventFilterBase, slot_errors, unwrap_proxy, wrap_in_proxy

dialog_log = SimpleNamespace(errors=[], questions=[], charts=[], pages=[], answer=True)
VISIBLE_PANEL = (297, 464)  # width and height in px, on a 1366 x 768 screen
_retained_objects = []  # prevents garbage collection; in Slicer, C++ owns these objects
_panels_by_module = {}
_temporary_directory = tempfile.TemporaryDirectory(prefix="fake-slicer-")


def _register_module(name, **members):
    sys.modules[name] = module = ModuleType(name)
    vars(module).update(members)
    return module


def _retain_and_wrap(value):
    _retained_objects.append(value)
    return wrap_in_proxy(value)


class qSlicerApplication(QtCore.QObject):
    startupCompleted = QtCore.Signal()

    def layoutManager(self):
        return self.manager

    def processEvents(self):
        QtWidgets.QApplication.processEvents()

    def startupEnvironment(self):
        return SimpleNamespace(keys=os.environ.keys, value=os.environ.get)


class qSlicerScriptedLoadableModule(QtCore.QObject):
    pass


class ctkDICOMDatabase(QtCore.QObject):
    isOpen = True
    databaseDirectory = str(Path(_temporary_directory.name, "database"))

    def __init__(self, files):
        super().__init__()
        self.files = files

    def fileForInstance(self, uid):
        return self.files.get(uid, "")


class QUiLoader(QtUiTools.QUiLoader):
    def load(self, file):
        for widget in widgets.CUSTOM_WIDGET_CLASSES:
            self.registerCustomWidget(widget)
        _retained_objects.append(super().load(file))
        return _retained_objects[-1]


class ScriptedLoadableModule:
    def __init__(self, parent):
        self.parent = parent


class ScriptedLoadableModuleWidget:
    def __init__(self, parent=None):
        self.parent = parent
        self.layout = parent.layout()

    def setup(self):
        pass

    def resourcePath(self, filename):
        return str(Path(sys.modules[type(self).__module__].__file__).parent / "Resources" / filename)


class ScriptedLoadableModuleLogic:
    def __init__(self, parent=None):
        self.moduleName = type(self).__name__.removesuffix("Logic")

    def getParameterNode(self):
        node = slicer.mrmlScene.GetSingletonNode(self.moduleName, "vtkMRMLScriptedModuleNode")
        if not node:
            node = slicer.vtkMRMLScriptedModuleNode()
            node.SetSingletonTag(self.moduleName)
            node.SetAttribute("ModuleName", self.moduleName)
            slicer.mrmlScene.AddNode(node)
        return node


class ScriptedLoadableModuleTest(unittest.TestCase):
    def delayDisplay(self, message, requestedDelay=None, msec=None):
        QtWidgets.QApplication.processEvents()


def _confirm_dialog(text, windowTitle=None, parent=None, **kwargs):
    dialog_log.questions.append(text)
    return dialog_log.answer


def _install_launcher():
    """Put a fake PythonSlicer on PATH. Like the real one, it remains the parent process and forwards no signal."""
    launcher = Path(_temporary_directory.name, "PythonSlicer")
    launcher.write_text(f'#!/bin/sh\n"{sys.executable}" "$@"\nexit $?\n')
    launcher.chmod(0o755)
    os.environ["PATH"] = _temporary_directory.name + os.pathsep + os.environ["PATH"]


@vtk.calldata_type(vtk.VTK_OBJECT)
def _remove_hierarchy_item(scene, event, node):
    """Remove the subject hierarchy item of a removed node, as qSlicerSubjectHierarchyPluginLogic does."""
    if scene.IsClosing() or not node.IsA("vtkMRMLStorableNode"):
        return
    if item := scene.GetSubjectHierarchyNode().GetItemByDataNode(node):
        scene.GetSubjectHierarchyNode().RemoveItem(item, False, False)


def _create_scene():
    scene = slicer.vtkMRMLScene()
    scene.AddObserver(scene.NodeAboutToBeRemovedEvent, _remove_hierarchy_item)
    cache = slicer.vtkCacheManager()
    io_manager = slicer.vtkDataIOManager()
    cache.SetRemoteCacheDirectory(str(Path(_temporary_directory.name, "cache")))
    io_manager.SetCacheManager(cache)
    scene.SetCacheManager(cache)
    scene.SetDataIOManager(io_manager)
    scene.AddNode(slicer.vtkMRMLCrosshairNode())
    slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(scene)
    _retained_objects.append(slicer.vtkMRMLColorLogic())
    _retained_objects[-1].SetMRMLScene(scene)
    return scene


def install():
    if hasattr(slicer, "app"):
        return
    _retained_objects.append(QtWidgets.QApplication())
    font = QtGui.QFont("DejaVu Sans")
    font.setPixelSize(14)  # 17 px per line and about 7 px per character, as measured in the application
    QtWidgets.QApplication.setFont(font)
    QtCore.qInstallMessageHandler(_on_qt_message)
    _retained_objects.append(vtk.vtkStringOutputWindow())
    vtk.vtkOutputWindow.SetInstance(_retained_objects[-1])
    _install_launcher()

    def make_file(path):
        return _retain_and_wrap(QtCore.QFile(path))

    def make_timer():
        return _retain_and_wrap(QtCore.QTimer())

    make_timer.singleShot = QtCore.QTimer.singleShot
    make_file.ReadOnly = QtCore.QFile.OpenModeFlag.ReadOnly
    _register_module(
        "qt",
        QObject=EventFilterBase,
        QEvent=QtCore.QEvent.Type,
        QTimer=make_timer,
        QAction=lambda text, parent: _retain_and_wrap(QtGui.QAction(text, unwrap_proxy(parent))),
        QCheckBox=lambda text: _retain_and_wrap(QtWidgets.QCheckBox(text)),
        QSettings=lambda: _retain_and_wrap(
            QtCore.QSettings(str(Path(_temporary_directory.name, "Slicer.ini")), QtCore.QSettings.Format.IniFormat)
        ),
        QMenu=lambda parent: _retain_and_wrap(QtWidgets.QMenu(unwrap_proxy(parent))),
        QShortcut=lambda parent: _retain_and_wrap(QtGui.QShortcut(unwrap_proxy(parent))),
        QKeySequence=QtGui.QKeySequence,
        QLineEdit=QtWidgets.QLineEdit,
        QComboBox=QtWidgets.QComboBox,
        QUrl=QtCore.QUrl,
        QDesktopServices=SimpleNamespace(openUrl=lambda url: dialog_log.pages.append(url.toLocalFile())),
        QFile=make_file,
        QUiLoader=lambda: _retain_and_wrap(QUiLoader()),
        QApplication=QtWidgets.QApplication,
        Qt=SimpleNamespace(PlainText=QtCore.Qt.TextFormat.PlainText, WaitCursor=QtCore.Qt.CursorShape.WaitCursor),
    )
    _register_module("SampleData", SampleDataLogic=modules.SampleDataLogic)
    _register_module("DICOMLib", DICOMUtils=modules.DICOMUtils, DICOMSender=modules.DICOMSender)
    _register_module("ctk", ctkPathLineEdit=widgets.ctkPathLineEdit)
    bases = (
        ScriptedLoadableModule,
        ScriptedLoadableModuleWidget,
        ScriptedLoadableModuleLogic,
        ScriptedLoadableModuleTest,
    )
    _register_module("slicer.ScriptedLoadableModule", **{base.__name__: base for base in bases})
    _register_module("slicer.i18n", tr=lambda text: text, translate=lambda context, text: text)
    slicer.mrmlScene = _create_scene()
    slicer.app = _retain_and_wrap(qSlicerApplication())
    unwrap_proxy(slicer.app).manager = qSlicerLayoutManager(slicer.mrmlScene)
    plots = SimpleNamespace(ShowChartInLayout=dialog_log.charts.append)
    slicer.modules = SimpleNamespace(plots=SimpleNamespace(logic=lambda: plots))
    slicer.util.errorDisplay = lambda text, windowTitle=None, parent=None, **kwargs: dialog_log.errors.append(text)
    slicer.util.selectModule = lambda name: _panels_by_module[name].enter()
    slicer.util.getModuleWidget = _panels_by_module.get
    slicer.qSlicerSubjectHierarchyPluginHandler = modules.qSlicerSubjectHierarchyPluginHandler
    slicer.qSlicerSubjectHierarchyScriptedPlugin = lambda parent: _retain_and_wrap(
        modules.qSlicerSubjectHierarchyScriptedPlugin()
    )
    slicer.util.confirmOkCancelDisplay = _confirm_dialog
    slicer.util.loadVolume = lambda filename, properties: load_volume(Path(filename), properties["name"])
    QtWidgets.QApplication.processEvents()


def _on_qt_message(message_type, context, text):
    if "propagateSizeHints" not in text:  # the offscreen platform logs this for every window
        slot_errors.append(RuntimeError(f"Qt: {text}"))


def get_vtk_messages():
    return vtk.vtkOutputWindow.GetInstance().GetOutput()


def open_panel(widget_class):
    area = QtWidgets.QScrollArea(widgetResizable=True)
    parent = QtWidgets.QWidget()
    QtWidgets.QVBoxLayout(parent).setContentsMargins(0, 0, 0, 0)
    area.setWidget(parent)
    area.setFixedSize(*VISIBLE_PANEL)
    _retained_objects.append(area)
    slicer.util.mainWindow = lambda: wrap_in_proxy(area)
    panel = widget_class(_retain_and_wrap(parent))
    _panels_by_module[widget_class.__module__] = panel
    panel.setup()
    area.show()
    panel.enter()
    return panel


def close_panel(panel):
    panel.cleanup()
    for selector in unwrap_proxy(panel.parent).findChildren(widgets.qMRMLNodeComboBox):
        selector.setMRMLScene(None)
    unwrap_proxy(panel.parent).window().close()


def click_button(button):
    QTest.mouseClick(
        unwrap_proxy(button), QtCore.Qt.MouseButton.LeftButton, pos=QtCore.QPoint(8, unwrap_proxy(button).height() // 2)
    )


def wait_until(condition, timeout_seconds=240):
    """Run the event loop until `condition()` is true, and return its longest iteration in seconds."""
    deadline = time.monotonic() + timeout_seconds
    max_iteration_seconds = 0
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        start_time = time.monotonic()
        QtWidgets.QApplication.processEvents()
        max_iteration_seconds = max(max_iteration_seconds, time.monotonic() - start_time)
        time.sleep(0.001)
    return max_iteration_seconds


def click_and_wait(panel, button):
    click_button(button)
    return wait_until(lambda: panel.runner.job is None)


def show_loaded_volume(node):
    unwrap_proxy(slicer.app).manager.show_loaded_volume(node)
    return node


def add_to_study(node, patient_name, study_name):
    """Put `node` under a patient and a study in the subject hierarchy, as the DICOM module does before showing it."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    root = hierarchy.GetSceneItemID()
    patient = hierarchy.GetItemChildWithName(root, patient_name) or hierarchy.CreateSubjectItem(root, patient_name)
    study = hierarchy.GetItemChildWithName(patient, study_name) or hierarchy.CreateStudyItem(patient, study_name)
    hierarchy.SetItemParent(hierarchy.GetItemByDataNode(node) or hierarchy.CreateItem(study, node), study)
    return node


def clear_settings():
    unwrap_proxy(sys.modules["qt"].QSettings()).clear()


def load_volume(path, name="scan"):
    """Load a file as Add Data does, or a directory as the DICOM module does."""
    logic = slicer.vtkSlicerVolumesLogic()
    application_logic = unwrap_proxy(slicer.app).manager.application_logic
    color_logic = slicer.vtkSlicerColorLogic()
    application_logic.SetModuleLogic("Colors", color_logic)
    logic.SetMRMLApplicationLogic(application_logic)
    logic.SetMRMLScene(slicer.mrmlScene)
    _retained_objects.append(color_logic)
    if not path.is_dir():
        return show_loaded_volume(logic.AddArchetypeVolume(str(path), name, 0))
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path))
    file_list = vtk.vtkStringArray()
    for file in files:
        file_list.InsertNextValue(file)
    node = logic.AddArchetypeScalarVolume(files[0], name, 0, file_list)
    instances = {pydicom.dcmread(file, stop_before_pixels=True).SOPInstanceUID: file for file in files}
    node.SetAttribute("DICOM.instanceUIDs", " ".join(instances))
    node.SetAndObserveStorageNodeID(None)
    header = pydicom.dcmread(files[0], stop_before_pixels=True)
    add_to_study(node, f"{header.get('PatientName')} ({header.get('PatientID')})", str(header.get("StudyInstanceUID")))
    if not hasattr(slicer, "dicomDatabase"):
        slicer.dicomDatabase = _retain_and_wrap(ctkDICOMDatabase({}))
    unwrap_proxy(slicer.dicomDatabase).files.update(instances)
    return show_loaded_volume(node)
