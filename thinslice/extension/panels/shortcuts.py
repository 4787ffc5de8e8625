"""Keyboard shortcuts that work in every module."""

from collections.abc import Callable, Mapping
from typing import ClassVar

import qt
import slicer

from . import controls


class WindowShortcuts:
    """A panel's shortcuts on the main window. They are enabled for the panel that was entered last."""

    _owner: ClassVar["WindowShortcuts | None"] = None  # Qt ignores a key that two enabled shortcuts share

    def __init__(self, slots_by_key: Mapping[str, Callable[[], None]]) -> None:
        self._shortcuts = []
        window = slicer.util.mainWindow()  # a button's own shortcut is inactive while another module is shown
        for key, slot in slots_by_key.items() if window else ():
            shortcut = qt.QShortcut(window)
            shortcut.setKey(qt.QKeySequence(key))
            shortcut.enabled = False
            controls.connect_signal(shortcut, "activated()", slot)
            self._shortcuts.append(shortcut)

    def acquire_keys(self) -> None:
        """Enable this panel's shortcuts, and disable the other panel's."""
        if WindowShortcuts._owner:
            WindowShortcuts._owner.release_keys()
        WindowShortcuts._owner = self
        for shortcut in self._shortcuts:
            shortcut.enabled = True

    def release_keys(self) -> None:
        """Disable this panel's shortcuts."""
        for shortcut in self._shortcuts:
            shortcut.enabled = False
