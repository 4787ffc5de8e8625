"""Test doubles of SampleData, DICOMLib and subject hierarchy plugins, modelled on Slicer's source."""

import hashlib
import sys
import urllib.request
from pathlib import Path

import pydicom
import slicer
from PySide6 import QtCore

from .proxy import unwrap_proxy, wrap_in_proxy

FAKE_PACS_ADDRESS = "127.0.0.1:11112"  # nothing connects to it
received_datasets = []  # of the fake PACS, each with the AE title that it was sent to
subject_hierarchy_plugins = {}


class SampleDataLogic:
    def downloadFileIntoCache(self, uri, name, checksum=None):
        path = Path(slicer.mrmlScene.GetCacheManager().GetRemoteCacheDirectory(), name)
        try:
            urllib.request.urlretrieve(uri, path)
        except OSError as error:
            raise ValueError(f"Failed to download {uri} to {path}") from error
        if checksum != "SHA256:" + hashlib.sha256(path.read_bytes()).hexdigest():
            path.unlink()  # SampleData raises no error for a wrong checksum
        return str(path)


class DICOMUtils:
    @staticmethod
    def importDicom(dicomDataDir, dicomDatabase=None, copyFiles=False):
        for file in Path(dicomDataDir).iterdir():
            unwrap_proxy(dicomDatabase).files[pydicom.dcmread(file, stop_before_pixels=True).SOPInstanceUID] = str(file)
        return True


class DICOMSender:
    """Sends on construction, and raises UserWarning if storescu fails."""

    def __init__(self, files, address, protocol=None, progressCallback=None, aeTitle=None, auth=None):
        for file in files:
            if address != FAKE_PACS_ADDRESS:
                raise UserWarning(f"Could not send {file} to {address}")
            received_datasets.append((aeTitle, pydicom.dcmread(file, stop_before_pixels=True)))


class qSlicerSubjectHierarchyScriptedPlugin(QtCore.QObject):
    def setPythonSource(self, path):
        module_name = Path(path).stem
        self.instance = getattr(sys.modules[module_name], f"{module_name}SubjectHierarchyPlugin")(wrap_in_proxy(self))


class qSlicerSubjectHierarchyPluginHandler:
    @classmethod
    def instance(cls):
        return cls()

    def registerPlugin(self, plugin):
        subject_hierarchy_plugins[plugin.name] = unwrap_proxy(plugin)


def open_context_menu(node):
    """Return the actions, by text, that the plugins offer for `node` in the Data module."""
    actions = []
    for plugin in subject_hierarchy_plugins.values():
        for action in plugin.instance.itemContextMenuActions():
            action.visible = False
            actions.append(unwrap_proxy(action))
        plugin.instance.showContextMenuActionsForItem(
            slicer.mrmlScene.GetSubjectHierarchyNode().GetItemByDataNode(node)
        )
    return {action.text(): action for action in actions if action.isVisible()}
