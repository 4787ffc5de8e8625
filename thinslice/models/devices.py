"""Selects the device for a network, falls back to the CPU if a GPU fails its checks, and reports why."""

import io
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from ..errors import ThinSliceError
from ..volumes.parallel import get_core_count
from .accelerator_checks import CheckedAccelerator
from .cards import GeneratorCard, NetworkCard
from .gpu import detect_nvidia_gpu
from .model_file import Model, build_corrupt_model_error
from .requirements import get_installed_version, is_torch_outdated
from .runtime import Device, InferenceError, Runtime
from .runtime_builds import detect_machine, format_install_command, select_build
from .static_shapes import cache_sessions_by_shape, limit_folded_length

_CPU_PROVIDER = "CPUExecutionProvider"
_COREML_PROVIDER = "CoreMLExecutionProvider"
# Each accelerator's provider and options. They must keep float32, or their voxels would differ from the CPU's.
_ACCELERATORS: dict[str, tuple[str, dict[str, str]]] = {
    "CUDA": ("CUDAExecutionProvider", {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"}),
    "DirectML": ("DmlExecutionProvider", {}),
    "CoreML": (
        _COREML_PROVIDER,
        {"ModelFormat": "MLProgram", "MLComputeUnits": "CPUAndGPU", "RequireStaticInputShapes": "1"},
    ),
}
_MAX_CONCURRENT_TILES = 4  # concurrent on the CPU, where each takes about 300 MB
_MAX_CONCURRENT_STREAMS = 8  # each further one repeats a warm-up
_MAX_COREML_AXIS_LENGTH = 16384


def _import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # official builds send telemetry unless this is set before the import
    try:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
    except (ImportError, AttributeError) as error:  # uninstalling one of two builds removes the files of both
        command = format_install_command(select_build(detect_machine()))
        raise ThinSliceError(f"onnxruntime is missing or damaged: {_get_first_line(error)}. Run: {command}") from error
    onnxruntime.set_default_logger_severity(4)  # this module reports a provider's failure, once
    return onnxruntime


def _is_streaming(model: Model[NetworkCard]) -> bool:
    return isinstance(model.card, GeneratorCard) and bool(model.card.sizes.states)


def _create_session(
    model: Model[NetworkCard],
    provider: str,
    provider_options: dict[str, str],
    dimension_sizes: Mapping[str, int] | None = None,
) -> Any:
    onnxruntime = _import_onnxruntime()
    options = onnxruntime.SessionOptions()
    # One tile per thread scales best. Cores beyond the tile limit parallelize the operators, unless those are as small
    # as a streaming network's.
    options.intra_op_num_threads = 1
    if provider == _CPU_PROVIDER and not _is_streaming(model):
        options.intra_op_num_threads += max(get_core_count() - _MAX_CONCURRENT_TILES, 0)
    if provider == _COREML_PROVIDER:  # it leaves edge Pad, 3-D MaxPool and Abs to the CPU
        options.intra_op_num_threads = get_core_count()
    for name, size in (dimension_sizes or {}).items():
        options.add_free_dimension_override_by_name(name, size)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # a container may grant fewer cores
    options.enable_mem_pattern = False  # sizes change from plane to plane, and DirectML forbids it
    return onnxruntime.InferenceSession(model.graph, options, [(provider, provider_options)], enable_fallback=0)


def _make_run_function(session: Any) -> Callable[..., Sequence[np.ndarray]]:
    names = [argument.name for argument in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def _create_cpu_runtime(model: Model[NetworkCard]) -> Runtime:
    """Return `model` on the CPU. It is not cached, since a session holds its memory and is quick to create."""
    try:
        return Runtime(
            _make_run_function(_create_session(model, _CPU_PROVIDER, {})),
            Device("CPU (onnxruntime)"),
            min(get_core_count(), _MAX_CONCURRENT_TILES),
            min(get_core_count(), _MAX_CONCURRENT_STREAMS),
        )
    except ThinSliceError:
        raise
    except Exception as error:  # onnxruntime's errors share no base class
        raise build_corrupt_model_error(model.path, _get_first_line(error)) from error


def _create_accelerated_runtime(model: Model[NetworkCard], name: str) -> Runtime | str:
    """Return `model` on the accelerator `name`, or the reason why it could not start."""
    onnxruntime = _import_onnxruntime()
    (provider, provider_options) = _ACCELERATORS[name]
    gpu_info = detect_nvidia_gpu()
    captured_stdout = io.StringIO()
    try:
        if name == "CUDA" and gpu_info:
            cuda_version = int((getattr(onnxruntime, "cuda_version", "") or "12").partition(".")[0])
            if not gpu_info.supports_cuda(cuda_version):
                return f"this onnxruntime needs CUDA {cuda_version}, which does not run with {gpu_info.describe()}"
            with redirect_stdout(captured_stdout):  # preload_dlls prints the libraries that it cannot find
                onnxruntime.preload_dlls()
        session = _create_session(model, provider, provider_options)
    except Exception as error:
        return f"{name} could not start: {_get_first_line(captured_stdout.getvalue() or error)}"
    if provider not in session.get_providers():  # a provider that cannot start may be dropped without an error
        return (
            f"{name} could not start: {_get_first_line(captured_stdout.getvalue() or 'its libraries were not found')}"
        )
    input_spec = model.card.sizes if isinstance(model.card, GeneratorCard) else None
    is_streaming = _is_streaming(model)
    if is_streaming and provider != _COREML_PROVIDER:  # a stream uses each shape for only a few consecutive steps
        run_tile = _make_run_function(session)
    else:
        run_tile = cache_sessions_by_shape(
            [argument.shape for argument in session.get_inputs()],
            lambda sizes: _make_run_function(_create_session(model, provider, provider_options, sizes)),
        )
    if input_spec and not is_streaming and provider == _COREML_PROVIDER:
        run_tile = limit_folded_length(run_tile, input_spec, _MAX_COREML_AXIS_LENGTH)
    return Runtime(run_tile, Device(f"GPU (onnxruntime, {name})"))


@lru_cache(maxsize=4)
def load_gpu_runtime(model: Model[NetworkCard], only_cuda: bool = False) -> Runtime | str:
    """Return `model` on a GPU, or the reason why none is usable.

    `only_cuda` excludes DirectML and CoreML, and keeps the GPU even if it is slower than the CPU.
    """
    available_providers = _import_onnxruntime().get_available_providers()
    reasons = []
    for name, (provider, _) in _ACCELERATORS.items():
        if provider in available_providers and (detect_nvidia_gpu() if name == "CUDA" else not only_cuda):
            if isinstance(runtime_or_reason := _create_accelerated_runtime(model, name), Runtime):
                return _add_cpu_checks(runtime_or_reason, model, check_speed=not only_cuda)
            reasons.append(runtime_or_reason)
    if detect_nvidia_gpu() and find_spec("torch") and not is_torch_outdated(get_installed_version("torch")):
        from .networks.torch_runtime import create_cuda_runtime

        if runtime := create_cuda_runtime(model):
            return _add_cpu_checks(runtime, model, check_speed=not only_cuda)
    return _explain_unused_gpu(reasons[0] if reasons else "", only_cuda)


def _explain_unused_gpu(start_failure: str, only_cuda: bool) -> str:
    """Return why no GPU is used, with the command that installs a suitable onnxruntime if there is one.

    `start_failure` is the reason why an available accelerator did not start, or an empty string if none is available.
    """
    if sys.platform == "darwin":
        return start_failure or ("a Mac has no CUDA" if only_cuda else "this onnxruntime has no CoreML")
    gpu_info = detect_nvidia_gpu()
    if not gpu_info and (only_cuda or sys.platform != "win32"):  # skips the scan of the installed packages
        return start_failure or "no NVIDIA GPU and driver were found"
    machine = detect_machine()
    build = select_build(machine, only_cuda)
    if build == "cpu":
        gpu_description = gpu_info.describe() if gpu_info and machine.is_x86 else "this processor"
        return start_failure or f"ThinSlice selects no GPU build of onnxruntime for {gpu_description}"
    if build == "directml" and start_failure and machine.runtime_packages == ["onnxruntime-directml"]:
        return start_failure  # that build has no library that could be missing
    reason = start_failure or f"this onnxruntime has no {'CUDA' if only_cuda else 'GPU'} support"
    return f"{reason} (to use the GPU, run `{format_install_command(build)}`)"


def _add_cpu_checks(runtime: Runtime, model: Model[NetworkCard], check_speed: bool) -> Runtime:
    """Wrap `runtime` to compare it with the CPU. It runs one tile at a time, while other threads prepare the next."""
    accelerator = CheckedAccelerator(runtime, lambda: _create_cpu_runtime(model), check_speed)
    return replace(runtime, run=accelerator.run_tile, thread_count=get_core_count())


def _get_first_line(cause: Exception | str) -> str:
    return (str(cause).strip() or type(cause).__name__).splitlines()[0][:200]


def _wrap_inference_errors(runtime: Runtime) -> Runtime:
    """Wrap `runtime` to raise InferenceError for any failure."""

    def run_tile(*inputs: np.ndarray) -> Sequence[np.ndarray]:
        try:
            return runtime.run(*inputs)
        except Exception as error:
            raise InferenceError(_get_first_line(error)) from error

    return replace(runtime, run=run_tile)


def run_on_device[ResultT](
    device: str, model: Model[NetworkCard], operation: Callable[[Runtime], ResultT]
) -> tuple[ResultT, Device]:
    """Call `operation` with `model` on `device` ("auto", "cpu" or "cuda"), and return its result and the device used.

    If the GPU fails, differs from the CPU or, with "auto", is slower, the operation is repeated on the CPU, and the
    returned device holds the reason.
    """
    gpu = "the CPU was asked for" if device == "cpu" else load_gpu_runtime(model, only_cuda=device == "cuda")
    if isinstance(gpu, str):
        if device == "cuda":
            raise ThinSliceError(f"CUDA cannot be used: {gpu}. Choose the device auto or cpu.")
        reason = gpu
    else:
        try:
            return operation(_wrap_inference_errors(gpu)), gpu.device
        except InferenceError as error:
            reason = f"the GPU failed: {error}"
    cpu = _create_cpu_runtime(model)
    try:
        return operation(_wrap_inference_errors(cpu)), Device(cpu.device.name, reason)
    except InferenceError as error:
        raise ThinSliceError(f"The model {model.name} failed: {error}. Free memory, or choose another.") from error
