"""Selection of packages that work on a machine and overwrite no file of another extension."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..errors import ThinSliceError
from ..models.requirements import get_torch_requirement, read_package_names, validate_torch_version
from ..models.runtime_builds import (
    CUDA_BUILDS,
    MachineInfo,
    read_build_requirements,
    remove_cuda_extras,
    select_build,
)

_DOWNLOAD_MB = {"runtime": 25, "gpu runtime": 300, "cuda": 1700, "torch": 200, "cuda torch": 3000, "other": 8}
_TORCH_BACKENDS = {13: "cu130", 12: "cu126"}  # by CUDA major version
_MAX_CU126_CAPABILITY = (9, 0)


@dataclass(frozen=True)
class InstallPlan:
    """The pip requirements to install and their approximate download size."""

    requirements: tuple[str, ...] = ()
    torch_backend: str = ""  # the build of torch that the PyTorch extension installs, such as "cu130" or "cpu"
    megabytes: int = 0

    @property
    def torch_by_extension(self) -> bool:
        """Whether the PyTorch extension installs torch."""
        return bool(self.torch_backend)

    def __bool__(self) -> bool:
        return bool(self.requirements) or self.torch_by_extension

    def describe(self) -> str:
        """Return the package list and download size as text."""
        names = [*(["torch, through the PyTorch extension"] if self.torch_by_extension else []), *self.requirements]
        size = f"{self.megabytes / 1000:.1f} GB" if self.megabytes >= 1000 else f"{self.megabytes} MB"
        return f"{', '.join(names)} (about {size})"


def plan_installation(machine: MachineInfo, groups: Sequence[str] = ()) -> InstallPlan:
    """Plan the installation of the packages that `machine` lacks, for the engine and the requirement `groups`.

    Raises ThinSliceError if torch is required and is too old, or no suitable build can be installed.
    """
    missing_packages = [
        name
        for group in ("engine", *groups)
        for name in read_package_names(group)
        if name.lower() not in machine.installed
    ]
    if "torch" in groups:
        validate_torch_version(machine.installed.get("torch"))
    other_packages = [name for name in missing_packages if name != "torch"]
    torch_plan = _select_torch(machine) if "torch" in missing_packages else InstallPlan()
    # The cuDNN packages for CUDA 12 and 13 write the same files, so none is added beside the one that torch brings.
    runtime_machine = replace(machine, gpu=None) if torch_plan.torch_backend.startswith("cu") else machine
    runtime_plan = InstallPlan() if machine.runtime_packages else _select_runtime(runtime_machine)
    return InstallPlan(
        (*runtime_plan.requirements, *torch_plan.requirements, *other_packages),
        torch_plan.torch_backend,
        runtime_plan.megabytes + torch_plan.megabytes + _DOWNLOAD_MB["other"] * len(other_packages),
    )


def _select_runtime(machine: MachineInfo) -> InstallPlan:
    """Plan the installation of onnxruntime on `machine`, without adding CUDA libraries beside installed ones."""
    build = select_build(machine)
    requirements = tuple(read_build_requirements(build, machine.gpu))
    if build == "directml":
        return InstallPlan(requirements, megabytes=_DOWNLOAD_MB["runtime"])
    if build in CUDA_BUILDS and not machine.cuda_in_use:
        return InstallPlan(requirements, megabytes=_DOWNLOAD_MB["gpu runtime"] + _DOWNLOAD_MB["cuda"])
    if build in CUDA_BUILDS and machine.cuda_in_use == {CUDA_BUILDS[build]}:
        return InstallPlan((remove_cuda_extras(requirements[0]),), megabytes=_DOWNLOAD_MB["gpu runtime"])
    return InstallPlan(("onnxruntime",), megabytes=_DOWNLOAD_MB["runtime"])


def _select_torch_backend(machine: MachineInfo) -> str:
    """Return the build of torch that runs on the driver and the card, and shares any installed CUDA libraries."""
    gpu = machine.gpu
    for cuda_version, backend in _TORCH_BACKENDS.items():
        if gpu and gpu.supports_cuda(cuda_version) and machine.cuda_in_use <= {cuda_version}:
            return "cpu" if backend == "cu126" and gpu.capability > _MAX_CU126_CAPABILITY else backend
    return "cpu"


def _select_torch(machine: MachineInfo) -> InstallPlan:
    """Plan the installation of torch on `machine`, through the PyTorch extension if it is installed."""
    remedy = "set another Python, which has torch, under Advanced"
    if machine.system == "darwin" and machine.is_x86:
        raise ThinSliceError(f"This needs torch, and no torch works with this Slicer on a Mac. Instead, {remedy}.")
    if machine.torch_extension:
        backend = _select_torch_backend(machine)
        return InstallPlan((), backend, _DOWNLOAD_MB["torch" if backend == "cpu" else "cuda torch"])
    if machine.gpu or (machine.system == "linux" and machine.is_x86):
        raise ThinSliceError(
            "This needs torch, and PyPI's build would not suit this machine or the other extensions. Install Slicer's"
            f" PyTorch extension first, or {remedy}."
        )
    return InstallPlan((get_torch_requirement(),), megabytes=_DOWNLOAD_MB["torch"])
