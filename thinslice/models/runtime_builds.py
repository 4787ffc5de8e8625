"""Selects the build of onnxruntime that suits a machine, and formats the command that installs it."""

import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .gpu import MIN_CAPABILITIES, GpuInfo, detect_nvidia_gpu
from .requirements import ONNX_RUNTIME_PACKAGES, read_installed_versions, read_requirements

CUDA_BUILDS = {"cuda": 13, "cuda12": 12}  # the CUDA major version of each, in order of preference
PLACEHOLDER_SUFFIX = "+placeholder"  # ends the version of the empty `onnxruntime` that accompanies a GPU build
_CUDA_VERSIONS = (11, 12, 13)


@dataclass(frozen=True)
class MachineInfo:
    """The platform, GPU and installed packages that determine an installation plan."""

    system: str  # a sys.platform value
    is_x86: bool
    gpu: GpuInfo | None
    installed: Mapping[str, str]  # version by normalized package name (lower case, hyphens)
    torch_extension: bool = False  # whether Slicer's PyTorch extension is installed

    @property
    def cudnn_packages(self) -> dict[int, str]:
        """The installed cuDNN packages, by CUDA major version. They all write the same files."""
        names = {cuda_version: f"nvidia-cudnn-cu{cuda_version}" for cuda_version in _CUDA_VERSIONS}
        return {cuda_version: name for cuda_version, name in names.items() if name in self.installed}

    @property
    def cuda_in_use(self) -> set[int]:
        """The CUDA major versions whose libraries are installed, standalone or bundled with torch."""
        return self.cudnn_packages.keys() | {
            cuda_version for cuda_version in _CUDA_VERSIONS if f"+cu{cuda_version}" in self.installed.get("torch", "")
        }

    @property
    def runtime_packages(self) -> list[str]:
        """The installed builds of onnxruntime, without the placeholder."""
        return [
            name
            for name in ONNX_RUNTIME_PACKAGES
            if name in self.installed and not self.installed[name].endswith(PLACEHOLDER_SUFFIX)
        ]


def detect_machine() -> MachineInfo:
    """Return this machine's platform, GPU and installed packages."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return MachineInfo(sys.platform, is_x86, detect_nvidia_gpu(), read_installed_versions())


def select_build(machine: MachineInfo, only_cuda: bool = False) -> str:
    """Return the extra that can use the GPU of `machine`, preferring CUDA libraries that it has, or else "cpu".

    `only_cuda` excludes DirectML.
    """
    gpu = machine.gpu if machine.is_x86 else None
    supported_builds = [build for build, cuda_version in CUDA_BUILDS.items() if gpu and gpu.supports_cuda(cuda_version)]
    for build in supported_builds:
        if machine.cuda_in_use == {CUDA_BUILDS[build]}:
            return build
    if machine.system == "win32" and machine.is_x86 and not only_cuda:  # DirectML needs no library of NVIDIA's
        return "directml"
    return next(iter(supported_builds), "cpu")


def read_build_requirements(build: str, gpu: GpuInfo | None) -> list[str]:
    """Return the requirements of `build`, onnxruntime's first. The cuDNN limit is left out if `gpu` needs none."""
    requirements = read_requirements("runtime" if build == "cpu" else build)
    return requirements[:1] if gpu and gpu.capability >= MIN_CAPABILITIES[13] else requirements


def remove_cuda_extras(requirement: str) -> str:
    """Return the `requirement` of onnxruntime without the extras that install NVIDIA's libraries."""
    return requirement.replace("[cuda,cudnn]", "")


def format_install_command(build: str) -> str:
    """Return the shell command that installs `build` into the running Python."""
    python_directory = Path(sys.executable).parent
    if (script := shutil.which("thinslice")) and Path(script).parent == python_directory:
        return f"thinslice install {build}"
    if launcher := shutil.which("PythonSlicer", path=python_directory):  # Slicer's path lacks the package
        arguments = [launcher, str(Path(__file__).parents[1]), "install", build]
    else:
        arguments = [sys.executable, "-m", "thinslice", "install", build]
    return subprocess.list2cmdline(arguments) if sys.platform == "win32" else shlex.join(arguments)
