"""Stops an installation on an unsupported Python with a message, before pip fails to find onnxruntime."""

import runpy
import sys
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface


class PythonVersionHook(MetadataHookInterface):
    """Checks the running Python, which is the one that pip installs into."""

    def update(self, metadata: dict[str, Any]) -> None:
        """Exit with a message if the Python is unsupported. `metadata` is not changed."""
        bootstrap = runpy.run_path(str(Path(self.root, "bootstrap.py")))
        if message := bootstrap["describe_unsupported_python"]():
            sys.exit(message)
