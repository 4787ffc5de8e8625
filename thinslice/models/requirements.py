"""The one list of dependencies, which pip, the first-use install and the doctor all read."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

from ..errors import ThinSliceError, require_extra

ONNX_RUNTIME_PACKAGES = ("onnxruntime", "onnxruntime-gpu", "onnxruntime-directml")  # each overwrites the others
# The oldest installed torch that is accepted. nn.Buffer needs 2.5, and before 2.10 torch.load(weights_only=True) can
# run a checkpoint's code (CVE-2026-24747).
MIN_TORCH_VERSION = "2.10"
_REQUIREMENTS_DIRECTORY = Path(__file__).parents[1] / "requirements"


def read_requirements(group: str) -> list[str]:
    """Return the requirement lines of `requirements/<group>.txt`."""
    lines = (_REQUIREMENTS_DIRECTORY / f"{group}.txt").read_text("utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def read_package_names(group: str) -> list[str]:
    """Return a group's packages without their versions."""
    return [re.split(r"[^\w.-]", line)[0] for line in read_requirements(group)]


def get_torch_requirement() -> str:
    """Return the requirement with which torch is installed where it is missing."""
    return next(line for line in read_requirements("torch") if line.startswith("torch"))


def get_installed_version(name: str) -> str | None:
    """Return the version of the distribution `name`, or None if it is not installed."""
    return next((package.version for package in metadata.distributions(name=name)), None)


def read_installed_versions() -> dict[str, str]:
    """Return the version of every installed distribution, by its normalized name (lower case, hyphens)."""
    packages = reversed(list(metadata.distributions()))  # the first on sys.path takes precedence
    return {package.name.lower().replace("_", "-"): package.version for package in packages if package.name}


def is_torch_outdated(version: str | None) -> bool:
    """Return whether `version` is below MIN_TORCH_VERSION. None stands for a torch that is not installed."""
    from packaging.version import Version  # imported here so that `thinslice doctor` can report it as missing

    return version is not None and Version(version).release < Version(MIN_TORCH_VERSION).release


def validate_torch_version(version: str | None) -> None:
    """Raise ThinSliceError if torch `version` is too old."""
    if is_torch_outdated(version):
        raise ThinSliceError(
            f"This needs torch {MIN_TORCH_VERSION} or later, but torch {version} is installed. Upgrade it (in Slicer,"
            " with the PyTorch extension), or use another Python."
        )


@contextmanager
def require_torch() -> Iterator[None]:
    """Guard the import of a module that uses torch. Raises ThinSliceError if torch is too old or missing."""
    validate_torch_version(get_installed_version("torch"))
    with require_extra("train"):
        yield
