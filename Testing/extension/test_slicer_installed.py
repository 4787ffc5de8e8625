"""The modules, from the files that CMake would install."""

import shutil
import subprocess
import sys

from test_packaging import MODULES, ROOT, read_cmake_file_list


def test_modules_run_from_installed_files(tmp_path):
    for directory in ("thinslice", *MODULES, "."):
        for name in read_cmake_file_list(directory):
            target = tmp_path / ("thinslice" if directory == "thinslice" else "") / name
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / directory / name, target)
    script = f"""
import sys; sys.path[:0] = [{str(tmp_path)!r}, {str(ROOT / "Testing")!r}]
from fake_slicer import application as slicer_app; slicer_app.install()
import slicer, thinslice
for name in {MODULES}:
    module, parent = __import__(name), slicer_app._retain_and_wrap(slicer_app.qSlicerScriptedLoadableModule())
    getattr(module, name)(parent)
    panel = slicer_app.open_panel(getattr(module, name + "Widget"))
    assert "not a medical device" in parent.helpText and '<a href="https://' in parent.helpText
slicer_app.unwrap_proxy(slicer.app).startupCompleted.emit()
assert thinslice.__file__.startswith({str(tmp_path)!r}) and not slicer_app.slot_errors
optional_packages = "torch onnxruntime skimage pywt isal nibabel threadpoolctl matplotlib"
assert not set(optional_packages.split()) & set(sys.modules)
assert "failed" not in panel.logic.doctor().lower()
try:
    panel.logic.start_network_training("nowhere", "model").wait()
except thinslice.ThinSliceError as error:
    assert "No such file or folder" in str(error), error
slicer_app.close_panel(panel)
print("script completed", flush=True)
"""
    assert (
        "script completed"
        in subprocess.run(
            [sys.executable, "-c", script], cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=False
        ).stdout
    )
