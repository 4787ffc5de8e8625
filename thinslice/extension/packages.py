"""Installation of missing packages into Slicer's Python, without replacing installed ones."""

import importlib
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import slicer

from ..errors import ThinSliceError
from ..models.requirements import (
    ONNX_RUNTIME_PACKAGES,
    get_installed_version,
    get_torch_requirement,
    read_installed_versions,
    read_package_names,
)
from ..models.runtime_builds import MachineInfo, detect_machine
from .install_plan import InstallPlan, plan_installation
from .worker.jobs import get_configured_interpreter, stop_idle_workers


def _is_installed(name: str) -> bool:
    return get_installed_version(name) is not None


def _detect_machine() -> MachineInfo:
    return replace(detect_machine(), torch_extension=find_spec("PyTorchUtils") is not None)


def find_missing_packages(groups: Sequence[str] = ()) -> InstallPlan:
    """Plan what Slicer's Python lacks for the engine and `groups`. A user-configured interpreter is not managed."""
    names = (name for group in ("engine", *groups) for name in read_package_names(group))
    if get_configured_interpreter() or (
        any(map(_is_installed, ONNX_RUNTIME_PACKAGES)) and all(map(_is_installed, names))
    ):
        return InstallPlan()  # fast path: no GPU driver query, no scan of all distributions
    return plan_installation(_detect_machine(), groups)


def require_packages(groups: Sequence[str] = ()) -> None:
    """Raise ThinSliceError if a package of the engine or of `groups` is missing."""
    if install_plan := find_missing_packages(groups):
        suggested_call = f"install_packages({list(groups) or ''})"
        raise ThinSliceError(
            f"ThinSlice needs {install_plan.describe()}. Run this from its panel, or call the logic's {suggested_call}."
        )


def install_packages(install_plan: InstallPlan) -> None:
    """Execute `install_plan` with every installed version pinned, so that pip adds packages but replaces none."""
    try:
        if install_plan.torch_by_extension:
            import PyTorchUtils

            PyTorchUtils.PyTorchUtilsLogic().installTorch(
                askConfirmation=False,
                forceComputationBackend=install_plan.torch_backend,
                torchVersionRequirement=get_torch_requirement().removeprefix("torch"),
            )
        with tempfile.TemporaryDirectory() as temporary_directory:
            constraints_path = Path(temporary_directory, "constraints.txt")
            constraints_path.write_text(
                "".join(f"{name}==={version}\n" for name, version in read_installed_versions().items()), "utf-8"
            )
            if install_plan.requirements:
                slicer.util.pip_install(
                    [*install_plan.requirements, "--only-binary=:all:", "-c", str(constraints_path)]
                )
    except subprocess.CalledProcessError as error:
        raise ThinSliceError(
            f"Could not install {install_plan.describe()}. Check the network and that Slicer's folder is writable,"
            " or set another Python under Advanced. The Python console has pip's messages."
        ) from error
    importlib.invalidate_caches()
    stop_idle_workers()
