"""Replaces the installed build of onnxruntime.

An extra can only add packages, and the builds write the same files. So pip alone leaves a mixture of two builds.
"""

import subprocess
import sys
import tempfile
import zipfile
from importlib.util import find_spec
from pathlib import Path

from packaging.version import Version

from ..errors import ThinSliceError
from .requirements import ONNX_RUNTIME_PACKAGES
from .runtime_builds import (
    CUDA_BUILDS,
    PLACEHOLDER_SUFFIX,
    MachineInfo,
    format_install_command,
    read_build_requirements,
    remove_cuda_extras,
    select_build,
)

_TORCH_INDEX_URLS = {13: "https://download.pytorch.org/whl/cu130", 12: "https://download.pytorch.org/whl/cu126"}


def install_build(build: str, machine: MachineInfo) -> None:
    """Make `build` the only build of onnxruntime in the running Python, which `machine` describes.

    Nothing is uninstalled before the new build is downloaded, so a network failure leaves a working installation.
    """
    validate_build(build, machine)
    if not find_spec("pip"):
        raise ThinSliceError(f"Installing needs pip, which {sys.executable} lacks. Run it with: -m ensurepip")
    requirements = read_build_requirements(build, machine.gpu)
    obsolete_packages = [name for name in ONNX_RUNTIME_PACKAGES if name in machine.installed]
    if _has_cudnn_conflict(build, machine):
        obsolete_packages += machine.cudnn_packages.values()
    with tempfile.TemporaryDirectory(prefix="thinslice-install-") as directory:
        _run_pip("download", "--no-deps", "--dest", directory, requirements[0])
        (wheel_path,) = Path(directory).glob("*.whl")
        wheel_paths = [wheel_path]
        if build != "cpu":
            wheel_paths.append(write_placeholder_wheel(Path(directory), wheel_path.name.split("-")[1]))
        if obsolete_packages:
            _run_pip("uninstall", "--yes", *obsolete_packages)
        _run_pip("install", "--no-deps", *map(str, wheel_paths))
    if machine.system == "win32" and _find_torch_cuda_version(machine) == CUDA_BUILDS.get(build, 0):
        requirements = [remove_cuda_extras(requirements[0])]  # torch bundles the libraries there
    _run_pip("install", *requirements)  # adds the dependencies


def validate_build(build: str, machine: MachineInfo) -> None:
    """Raise ThinSliceError if `build` cannot run on `machine`, or would overwrite the cuDNN of its torch.

    A CUDA build is accepted without a GPU, because a cluster's login node has none.
    """
    remedy = f"Run: {format_install_command(select_build(machine))}"
    if build == "directml" and not (machine.system == "win32" and machine.is_x86):
        raise ThinSliceError(f"The build directml needs Windows on x86-64. {remedy}")
    if build not in CUDA_BUILDS:
        return
    cuda_version = CUDA_BUILDS[build]
    if machine.system == "darwin":
        raise ThinSliceError(f"The build {build} does not exist for macOS, where the build cpu has CoreML. {remedy}")
    if machine.gpu and not machine.gpu.supports_cuda(cuda_version):
        raise ThinSliceError(
            f"The build {build} needs CUDA {cuda_version}, which does not run with {machine.gpu.describe()}. {remedy}"
        )
    if _has_cudnn_conflict(build, machine) and _find_torch_cuda_version(machine) not in (None, cuda_version):
        raise ThinSliceError(
            f"The build {build} would overwrite the cuDNN of torch {machine.installed['torch']}, which is not built for"
            f" CUDA {cuda_version}. First run: pip uninstall torch && pip install torch --index-url"
            f" {_TORCH_INDEX_URLS[cuda_version]}"
        )


def _has_cudnn_conflict(build: str, machine: MachineInfo) -> bool:
    return build in CUDA_BUILDS and bool(machine.cudnn_packages.keys() - {CUDA_BUILDS[build]})


def _find_torch_cuda_version(machine: MachineInfo) -> int | None:
    """Return the CUDA major version that the torch of `machine` is built for, or None without such a torch."""
    if not (version := machine.installed.get("torch")):
        return None
    if label := version.partition("+")[2]:  # such as cu126, cpu or rocm7.1
        return int(label[2:4]) if label.startswith("cu") else None
    # PyPI's builds have no label. Those for Linux moved from CUDA 12 to 13 with torch 2.11.
    return (13 if Version(version).release >= (2, 11) else 12) if machine.system == "linux" else None


def write_placeholder_wheel(directory: Path, version: str) -> Path:
    """Write a wheel of `onnxruntime` `version` that holds no module into `directory`, and return its path.

    It satisfies every requirement of `onnxruntime`, so a later `pip install` does not overwrite the GPU build.
    """
    stem = f"onnxruntime-{version}{PLACEHOLDER_SUFFIX}"
    members = {
        "METADATA": f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {version}{PLACEHOLDER_SUFFIX}\n"
        "Summary: An empty placeholder for the GPU build that `thinslice install` installed.\n",
        "WHEEL": "Wheel-Version: 1.0\nGenerator: thinslice\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    members["RECORD"] = "".join(f"{stem}.dist-info/{name},,\n" for name in (*members, "RECORD"))
    path = directory / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, text in members.items():
            wheel.writestr(f"{stem}.dist-info/{name}", text)
    return path


def _run_pip(command: str, *arguments: str) -> None:
    options = [] if command == "uninstall" else ["--only-binary=:all:"]
    if exit_status := subprocess.call([sys.executable, "-m", "pip", command, *options, *arguments]):
        raise ThinSliceError(
            f"Could not install onnxruntime: pip {command} ended with status {exit_status}. Check the network, close"
            " programs that use this Python, and run the command again."
        )
