"""A test double of the Slicer application for the real panels: MRML from slicer-core, and PySide6 behind a proxy."""
