"""Installation diagnostics for `thinslice doctor`: package versions, GPU and self-tests."""

import platform
import sys
from collections.abc import Iterator
from typing import NamedTuple

from . import __version__
from .errors import ThinSliceError
from .models.model_file import list_shipped_models
from .models.requirements import ONNX_RUNTIME_PACKAGES, get_installed_version, read_package_names
from .models.runtime_builds import detect_machine, format_install_command, select_build
from .settings import METHODS, UpsampleOptions


class DiagnosticLine(NamedTuple):
    """One line of the report. `failed` marks a self-test that did not pass."""

    text: str
    failed: bool = False


def run_diagnostics() -> Iterator[DiagnosticLine]:
    """Yield report lines for the package versions, the GPU, and a self-test of each learned method."""
    yield DiagnosticLine(
        f"ThinSlice {__version__} on Python {platform.python_version()}, {sys.platform} {platform.machine()}"
    )
    machine = detect_machine()
    runtimes = machine.runtime_packages
    for name in [
        *(runtimes or ONNX_RUNTIME_PACKAGES[:1]),
        *read_package_names("engine"),
        *read_package_names("charts"),
        *read_package_names("torch"),
    ]:
        yield DiagnosticLine(f"{name}: {get_installed_version(name) or 'not installed'}")
    for packages in (runtimes, list(machine.cudnn_packages.values())):
        if len(packages) > 1:
            command = format_install_command(select_build(machine))
            yield DiagnosticLine(f"{' and '.join(packages)} overwrite each other. Run: {command}")
    yield DiagnosticLine(f"NVIDIA GPU and driver: {machine.gpu.describe() if machine.gpu else 'not found'}")
    for method in filter(list_shipped_models, METHODS):
        try:
            yield _run_self_test(method)
        except (ThinSliceError, ImportError) as error:
            yield DiagnosticLine(f"Self-test of {method}: FAILED. {error}", failed=True)


def _run_self_test(method: str) -> DiagnosticLine:
    """Upsample a phantom with `method`, which must exceed the B-spline PSNR by more than 1 dB."""
    from . import pipeline  # imported here so that a missing package is reported instead of crashing
    from .quality.metrics import compute_psnr
    from .volumes.simulation import generate_sample_scan

    ground_truth, thick_scan = generate_sample_scan(1.25)
    result, baseline = (pipeline.upsample_volume(thick_scan, UpsampleOptions(name)) for name in (method, "bspline"))
    gain_db = compute_psnr(result.volume.voxels, ground_truth.voxels, 1) - compute_psnr(
        baseline.volume.voxels, ground_truth.voxels, 1
    )
    passed = gain_db > 1
    outcome = f"{'passed' if passed else 'FAILED'}, {gain_db:+.1f} dB over interpolation on a phantom"
    return DiagnosticLine(f"Self-test of {method}: {outcome}. {result.describe()}", failed=not passed)
