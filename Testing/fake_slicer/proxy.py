"""PythonQt semantics for PySide objects: properties are attributes, unknown names fail, slots may omit arguments."""

import inspect
import json
from pathlib import Path

from PySide6 import QtCore

NAMES = json.loads(Path(__file__).with_name("names.json").read_text())
# Members of Qt 5.15 that Qt 6 has too: base, properties, methods, signals.
_QT_MEMBERS = {
    "QObject": (
        "",
        "objectName name",
        "children className inherits parent findChild installEventFilter removeEventFilter",
        "",
    ),
    "QApplication": ("QObject", "", "processEvents", ""),
    "QTimer": ("QObject", "active", "setInterval start stop", "timeout()"),
    "QLayout": ("QObject", "", "addWidget totalHeightForWidth", ""),
    "QBoxLayout": ("QLayout", "", "addStretch", ""),
    "QWidget": (
        "QObject",
        "enabled visible toolTip minimumSize maximumSize sizePolicy windowTitle width",
        "layout show setMinimumHeight",
        "",
    ),
    "QLabel": ("QWidget", "text wordWrap textFormat textInteractionFlags", "", ""),
    "QLineEdit": ("QWidget", "text placeholderText", "clear", "textChanged(QString)"),
    "QAbstractButton": ("QWidget", "text checked shortcut", "click", "clicked(bool) toggled(bool)"),
    "QPushButton": ("QAbstractButton", "", "setMenu", ""),
    "QShortcut": ("QObject", "enabled", "setKey", "activated()"),
    "QMenu": ("QWidget", "", "addAction", ""),
    "QAction": ("QObject", "enabled visible", "", "triggered()"),
    "QScrollArea": ("QWidget", "", "ensureWidgetVisible", ""),
    "QTextBrowser": ("QWidget", "html", "", ""),
    "QComboBox": (
        "QWidget",
        "currentText currentIndex count sizeAdjustPolicy",
        "addItems itemText setItemText",
        "currentIndexChanged(int) activated(int)",
    ),
    "QAbstractSpinBox": ("QWidget", "", "", ""),
    "QSpinBox": ("QAbstractSpinBox", "value minimum maximum singleStep", "", "valueChanged(int)"),
    "QDoubleSpinBox": (
        "QAbstractSpinBox",
        "value minimum maximum singleStep decimals suffix",
        "",
        "valueChanged(double)",
    ),
    "QProgressBar": ("QWidget", "value", "", ""),
    "QTableView": ("QWidget", "", "resizeColumnsToContents", ""),
    "QSettings": ("QObject", "", "contains value setValue", ""),
    "QFile": ("QObject", "", "exists open", ""),
    "QUiLoader": ("QObject", "", "load", ""),
}
# Members of Slicer's classes that `names.json` does not cover, from the headers of 5.10.0 and 5.12.4.
_SLICER_MEMBERS = {
    "qMRMLSortFilterProxyModel": ("QObject", "hiddenNodeIDs", "", ""),
    "qSlicerSubjectHierarchyScriptedPlugin": ("QObject", "", "setPythonSource", ""),
}
CLASSES = NAMES["classes"] | {
    name: dict(zip(("bases", "properties", "methods", "signals"), parts, strict=True))
    for name, parts in (_QT_MEMBERS | _SLICER_MEMBERS).items()
}
slot_errors = []  # PythonQt prints and swallows these; the tests fail on them


def get_class_members(class_name, member_category):
    class_spec = CLASSES.get(class_name, {"bases": "", member_category: ""})
    return set(class_spec[member_category].split()).union(
        *(get_class_members(base, member_category) for base in class_spec["bases"].split())
    )


def find_known_class(python_class):
    return next(cls.__name__ for cls in python_class.__mro__ if cls.__name__ in CLASSES)


def wrap_in_proxy(value):
    if isinstance(value, list | tuple):
        return tuple(map(wrap_in_proxy, value))
    return Proxy(value) if isinstance(value, QtCore.QObject) else value


def unwrap_proxy(value):
    return object.__getattribute__(value, "_target") if isinstance(value, Proxy) else value


class EventFilterBase(QtCore.QObject):
    """Test double of qt.QObject as a base class. A subclass's eventFilter receives a Proxy, as in PythonQt."""

    def __init_subclass__(cls):
        event_filter = cls.eventFilter
        cls.eventFilter = lambda self, watched, event: event_filter(self, wrap_in_proxy(watched), event)


class Proxy:
    def __init__(self, target):
        object.__setattr__(self, "_target", target)

    def _has_member(self, member_category, name):
        return name in get_class_members(find_known_class(type(unwrap_proxy(self))), member_category)

    def __getattr__(self, name):
        target = unwrap_proxy(self)
        if self._has_member("properties", name):
            name = "objectName" if name == "name" else name
            return target.property(name) if target.metaObject().indexOfProperty(name) >= 0 else getattr(target, name)
        if name == "className":
            return lambda: type(target).__name__
        if self._has_member("methods", name):
            return lambda *arguments: wrap_in_proxy(getattr(target, name)(*map(unwrap_proxy, arguments)))
        raise AttributeError(f"{type(target).__name__} has no attribute {name!r} in PythonQt")

    def __setattr__(self, name, value):
        target = unwrap_proxy(self)
        if not self._has_member("properties", name):
            raise AttributeError(f"creating the attribute {name!r} on a C++ object is not allowed")
        if target.metaObject().indexOfProperty(name) < 0:
            setattr(target, name, value)
        elif not target.setProperty(name, value):
            raise AttributeError(f"the property {name!r} does not accept {value!r}")

    def connect(self, signal, slot):
        if not self._has_member("signals", signal):
            return False
        parameter_count = len(inspect.signature(slot).parameters)

        def call_slot(*arguments):
            try:
                slot(*map(wrap_in_proxy, arguments[:parameter_count]))
            except Exception as error:
                slot_errors.append(error)

        getattr(unwrap_proxy(self), signal.partition("(")[0]).connect(
            (lambda: call_slot()) if signal.endswith("()") else lambda value: call_slot(value)
        )
        return True
