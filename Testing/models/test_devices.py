"""Device selection and installation plans, on simulated machines. No real GPU is used."""

import sys
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from scans import make_axial_volume
from stored_release import RELEASE_DIRECTORY

from thinslice import ThinSliceError, pipeline
from thinslice.extension.install_plan import MachineInfo, plan_installation
from thinslice.models import accelerator_checks, devices
from thinslice.models.gpu import GpuInfo
from thinslice.models.model_file import load_model
from thinslice.models.requirements import read_package_names
from thinslice.models.runtime_builds import format_install_command
from thinslice.settings import UpsampleOptions

NEW_GPU = GpuInfo(13, (8, 6))
OLD_DRIVER = GpuInfo(12, (8, 6))
OLD_CARD = GpuInfo(13, (6, 1))
UNSUPPORTED_GPU = GpuInfo(11, (3, 5))
CUDA = ["CUDAExecutionProvider"]


@pytest.fixture
def gpu(monkeypatch):
    """Fake a GPU that runs on the CPU, and passes each output through `corrupt`."""
    machine = SimpleNamespace(
        nvidia=NEW_GPU, providers=[], load_error="", torch=False, corrupt=lambda output: output, shapes=[]
    )
    vars(machine).update(installed={"onnxruntime": "1"}, dimension_sizes=[])
    vars(machine).update(clock_seconds=0.0, gpu_tile_seconds=0.01, cpu_tile_seconds=1.0)
    create_real_session = devices._create_session
    runtime = devices._import_onnxruntime()

    def create_session(model, provider, provider_options, dimension_sizes=None):
        is_gpu = provider != "CPUExecutionProvider"
        cpu_session = create_real_session(model, "CPUExecutionProvider", {})
        if is_gpu and machine.load_error:
            raise RuntimeError("the provider failed")
        if dimension_sizes:
            machine.dimension_sizes.append(dimension_sizes)

        def run_session(outputs, inputs):
            machine.clock_seconds += machine.gpu_tile_seconds if is_gpu else machine.cpu_tile_seconds
            if not is_gpu:
                return cpu_session.run(outputs, inputs)
            machine.shapes.append(inputs["planes"].shape)
            return [machine.corrupt(output) for output in cpu_session.run(outputs, inputs)]

        return SimpleNamespace(run=run_session, get_inputs=cpu_session.get_inputs, get_providers=lambda: [provider])

    monkeypatch.setattr(accelerator_checks, "perf_counter", lambda: machine.clock_seconds)
    monkeypatch.setattr(devices, "sys", SimpleNamespace(platform="linux"))
    monkeypatch.setattr(
        devices, "detect_machine", lambda: MachineInfo(devices.sys.platform, True, machine.nvidia, machine.installed)
    )
    monkeypatch.setattr(devices, "_create_session", create_session)
    monkeypatch.setattr(devices, "detect_nvidia_gpu", lambda: machine.nvidia)
    monkeypatch.setattr(devices, "find_spec", lambda name: machine.torch)
    monkeypatch.setattr(runtime, "get_available_providers", lambda: machine.providers)
    monkeypatch.setattr(runtime, "cuda_version", "13.0", raising=False)
    monkeypatch.setattr(runtime, "preload_dlls", lambda: print(machine.load_error, end=""), raising=False)
    devices.load_gpu_runtime.cache_clear()
    yield machine
    devices.load_gpu_runtime.cache_clear()


def raise_out_of_memory(output):
    raise RuntimeError("out of memory")


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        ({"providers": CUDA}, "GPU (onnxruntime, CUDA)"),
        ({"providers": ["DmlExecutionProvider"], "nvidia": None}, "GPU (onnxruntime, DirectML)"),
        ({"providers": ["CoreMLExecutionProvider"], "nvidia": None}, "GPU (onnxruntime, CoreML)"),
        ({"providers": CUDA, "nvidia": None}, "because no NVIDIA GPU"),
        (
            {"providers": CUDA, "nvidia": OLD_CARD},
            "needs CUDA 13, which does not run with a driver for CUDA 13 and a card",
        ),
        (
            {"providers": CUDA, "load_error": "Failed to load libcudnn.so.9"},
            "CUDA could not start: Failed to load libcudnn",
        ),
        (
            {"providers": CUDA, "corrupt": lambda output: output + 0.01},
            "its first tile was 1% of the foreground intensity off",
        ),
        ({"providers": CUDA, "corrupt": lambda output: output * np.nan}, "its first tile was nan"),
        ({"providers": CUDA, "corrupt": raise_out_of_memory}, "because the GPU failed: out of memory"),
        ({}, "because this onnxruntime has no GPU support"),
    ],
)
def test_every_device_matches_cpu_voxels_and_reports_fallback_reason(gpu, thick_scan, machine, expected, capsys):
    vars(gpu).update(machine)
    scan = thick_scan.with_voxels(thick_scan.voxels[:8, :60, :24])
    result, on_cpu = (pipeline.upsample_volume(scan, UpsampleOptions(device=device)) for device in ("auto", "cpu"))
    assert expected in result.device.describe()
    assert np.array_equal(result.volume.voxels, on_cpu.volume.voxels)
    assert not capsys.readouterr().out
    if not ("CUDA)" in expected or "corrupt" in machine):
        with pytest.raises(ThinSliceError, match="CUDA cannot be used"):
            pipeline.upsample_volume(scan, UpsampleOptions(device="cuda"))


@pytest.fixture
def small_scan(thick_scan):
    return thick_scan.with_voxels(thick_scan.voxels[:5, :12, :12])


@pytest.mark.parametrize(
    ("device", "core_count", "gpu_tile_seconds", "expected"),
    [
        ("auto", 1, 1.5, "CPU (onnxruntime), because the GPU failed: it was slower than the CPU, with 1.50 s"),
        ("auto", 1, 0.5, "GPU (onnxruntime, CUDA)"),
        ("auto", 4, 0.5, "with 0.50 s a tile against 0.25 s"),
        ("cuda", 1, 1.5, "GPU (onnxruntime, CUDA)"),
    ],
)
def test_slower_gpu_is_dropped_unless_requested(
    gpu, small_scan, monkeypatch, device, core_count, gpu_tile_seconds, expected
):
    vars(gpu).update(providers=CUDA, gpu_tile_seconds=gpu_tile_seconds)
    monkeypatch.setattr(devices, "get_core_count", lambda: core_count)
    result = pipeline.upsample_volume(small_scan, UpsampleOptions(device=device))
    assert expected in result.device.describe()
    on_cpu = pipeline.upsample_volume(small_scan, UpsampleOptions(device="cpu"))
    assert np.array_equal(result.volume.voxels, on_cpu.volume.voxels)
    gpu.shapes.clear()
    assert pipeline.upsample_volume(small_scan, UpsampleOptions(device=device)).device == result.device
    assert bool(gpu.shapes) == expected.startswith("GPU")


@pytest.mark.parametrize(
    ("system", "machine", "device", "expected_build"),
    [
        ("linux", {}, "auto", "cuda"),
        ("linux", {"nvidia": OLD_DRIVER}, "auto", "cuda12"),
        ("linux", {"nvidia": OLD_CARD, "providers": CUDA}, "auto", "cuda12"),
        ("linux", {"providers": CUDA, "load_error": "Failed to load libcublasLt.so.13"}, "auto", "cuda"),
        ("linux", {"nvidia": UNSUPPORTED_GPU}, "auto", None),
        ("linux", {"nvidia": None}, "auto", None),
        ("win32", {"nvidia": None}, "auto", "directml"),
        ("win32", {"providers": ["DmlExecutionProvider"]}, "cuda", "cuda"),
        ("darwin", {"nvidia": None}, "auto", None),
    ],
)
def test_reason_for_unused_gpu_names_install_command(gpu, system, machine, device, expected_build):
    vars(gpu).update(machine)
    devices.sys.platform = system
    reason = devices.load_gpu_runtime(load_model("default", "mlp-srgan"), device == "cuda")
    if expected_build:
        assert f"run `{format_install_command(expected_build)}`" in reason
    else:
        assert "`" not in reason


def test_missing_onnxruntime_error_names_install_command(small_scan, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ThinSliceError, match=r"onnxruntime is missing or damaged.*Run: .* install \w+$"):
        pipeline.upsample_volume(small_scan, UpsampleOptions(device="cpu"))


def test_coreml_receives_fixed_dimensions_within_its_axis_limit(gpu):
    vars(gpu).update(providers=["CoreMLExecutionProvider"], nvidia=None)
    scan = make_axial_volume(np.random.default_rng(0).uniform(90, 110, (3, 4, 300)).astype(np.float32))
    result, on_cpu = (pipeline.upsample_volume(scan, UpsampleOptions(device=device)) for device in ("auto", "cpu"))
    assert "CoreML" in result.device.name
    assert max(plane_count * width for _, plane_count, _, width in gpu.shapes) <= 16384
    assert len(gpu.dimension_sizes) == len(set(gpu.shapes))
    assert np.allclose(result.volume.voxels, on_cpu.volume.voxels, atol=1e-3)


def upsample_ellipsoid(options):
    ball = np.linalg.norm((np.indices((10, 240, 150)).T - [4.5, 120, 75]) / [5, 115, 70], axis=-1).T < 1
    pipeline.upsample_volume(make_axial_volume(ball * np.random.default_rng(0).uniform(90, 110, ball.shape)), options)


def test_gpu_receives_one_stream_that_keeps_each_shape_for_several_steps(gpu, monkeypatch):
    gpu.providers = CUDA
    monkeypatch.setattr(devices, "get_core_count", lambda: 4)
    upsample_ellipsoid(UpsampleOptions())
    changes = sum(first != second for first, second in pairwise(gpu.shapes))
    assert 0 < changes <= len(gpu.shapes) / 4


def test_gpu_receives_few_tile_shapes_in_contiguous_runs(gpu, monkeypatch):
    gpu.providers = CUDA
    monkeypatch.setattr(devices, "get_core_count", lambda: 1)
    upsample_ellipsoid(UpsampleOptions(model=RELEASE_DIRECTORY / "models" / "sliding.thinslice"))
    changes = sum(first != second for first, second in pairwise(gpu.shapes))
    assert len(set(gpu.shapes)) == changes + 1 <= 3 < len(gpu.shapes)


def test_many_cores_limit_concurrent_tiles_and_give_same_voxels(thick_scan, monkeypatch):
    expected = pipeline.upsample_volume(thick_scan, UpsampleOptions(device="cpu")).volume.voxels
    monkeypatch.setattr(devices, "get_core_count", lambda: 7)
    assert devices._create_cpu_runtime(load_model("default", "mlp-srgan")).thread_count == 4
    assert np.allclose(
        pipeline.upsample_volume(thick_scan, UpsampleOptions(device="cpu")).volume.voxels, expected, atol=1e-3
    )


def test_torch_is_used_when_onnxruntime_has_no_gpu_provider(gpu, thick_scan, monkeypatch):
    from thinslice.models.networks import torch_runtime

    gpu.torch = True
    scan = thick_scan.with_voxels(thick_scan.voxels[:5, :12, :12])
    monkeypatch.setattr(
        torch_runtime, "create_cuda_runtime", lambda model: torch_runtime.create_torch_runtime(model, "cpu")
    )
    result = pipeline.upsample_volume(scan, UpsampleOptions())
    assert "torch" in result.device.name
    assert np.allclose(
        result.volume.voxels, pipeline.upsample_volume(scan, UpsampleOptions(device="cpu")).volume.voxels, atol=0.05
    )


def make_machine(system, nvidia=None, installed=(), x86=True, **fields):
    return MachineInfo(
        system, x86, nvidia, {name.lower(): "1" for name in read_package_names("engine")} | dict(installed), **fields
    )


CUDA_13_REQUIREMENT = "onnxruntime-gpu[cuda,cudnn]>1.27.0"
CUDA_12_REQUIREMENT = "onnxruntime-gpu[cuda,cudnn]>=1.21,<1.27"


@pytest.mark.parametrize(
    ("machine_info", "expected"),
    [
        (make_machine("linux"), ["onnxruntime"]),
        (make_machine("linux", NEW_GPU), [CUDA_13_REQUIREMENT]),
        (make_machine("linux", OLD_DRIVER), [CUDA_12_REQUIREMENT]),
        (make_machine("linux", OLD_CARD), [CUDA_12_REQUIREMENT, "nvidia-cudnn-cu12<9.11"]),
        (make_machine("linux", UNSUPPORTED_GPU), ["onnxruntime"]),
        (make_machine("linux", NEW_GPU, x86=False), ["onnxruntime"]),
        (make_machine("linux", NEW_GPU, {"nvidia-cudnn-cu12": "9.1"}), ["onnxruntime-gpu>=1.21,<1.27"]),
        (make_machine("linux", NEW_GPU, {"nvidia-cudnn-cu13": "9.1"}), ["onnxruntime-gpu>1.27.0"]),
        (make_machine("linux", OLD_DRIVER, {"nvidia-cudnn-cu13": "9.1"}), ["onnxruntime"]),
        (make_machine("linux", NEW_GPU, {"nvidia-cudnn-cu11": "8.7"}), ["onnxruntime"]),
        (make_machine("linux", NEW_GPU, {"onnxruntime": "1.20"}), []),
        (make_machine("win32"), ["onnxruntime-directml"]),
        (make_machine("win32", NEW_GPU), ["onnxruntime-directml"]),
        (make_machine("win32", NEW_GPU, {"torch": "2.9.0+cu128"}), ["onnxruntime-gpu>=1.21,<1.27"]),
        (make_machine("darwin"), ["onnxruntime"]),
    ],
)
def test_install_plan_matches_machine_and_adds_no_second_cudnn(machine_info, expected):
    install = plan_installation(machine_info)
    assert list(install.requirements) == expected
    assert ("GB" in install.describe()) == any("cudnn]" in requirement for requirement in expected)


def test_install_plan_prefers_torch_extension_and_rejects_incompatible_torch():
    install = plan_installation(make_machine("linux", NEW_GPU, torch_extension=True), ["torch"])
    assert (install.torch_by_extension, install.requirements) == (True, ("onnxruntime", "onnx"))
    assert plan_installation(make_machine("win32", None, {"onnxruntime": "1"}), ["torch"]).requirements == (
        "torch>=2.13",
        "onnx",
    )
    assert not plan_installation(
        make_machine("darwin", None, {"onnxruntime": "1", "torch": "2.13.0", "onnx": "1"}), ["torch"]
    )
    rejected = {
        "on a Mac": make_machine("darwin", torch_extension=True),
        "PyTorch extension first": make_machine("win32", NEW_GPU),
        "would not suit": make_machine("linux", NEW_GPU, {"nvidia-cudnn-cu13": "9"}),
    }
    for message, machine_info in rejected.items():
        with pytest.raises(ThinSliceError, match=message):
            plan_installation(machine_info, ["torch"])


@pytest.mark.parametrize(
    ("nvidia", "installed", "expected_backend"),
    [
        (None, {}, "cpu"),
        (NEW_GPU, {}, "cu130"),
        (OLD_DRIVER, {}, "cu126"),
        (OLD_CARD, {"nvidia-cudnn-cu12": "9.10"}, "cu126"),
        (NEW_GPU, {"nvidia-cudnn-cu12": "9.10"}, "cu126"),
        (OLD_CARD, {"nvidia-cudnn-cu13": "9.20"}, "cpu"),
        (GpuInfo(12, (12, 0)), {}, "cpu"),
        (UNSUPPORTED_GPU, {}, "cpu"),
    ],
)
def test_torch_backend_suits_card_and_installed_cudnn(nvidia, installed, expected_backend):
    install = plan_installation(make_machine("linux", nvidia, installed, torch_extension=True), ["torch"])
    assert install.torch_backend == expected_backend


def test_install_plan_rejects_outdated_torch_only_where_torch_is_needed():
    machine_info = make_machine("linux", None, {"onnxruntime": "1", "torch": "2.4.1+cpu", "onnx": "1"})
    assert not plan_installation(machine_info)
    with pytest.raises(ThinSliceError, match=r"torch 2\.10 or later, but torch 2\.4\.1\+cpu"):
        plan_installation(machine_info, ["torch"])
