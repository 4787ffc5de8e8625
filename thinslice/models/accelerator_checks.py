"""Compares an accelerator's output and speed with the CPU's, on the tiles of a run."""

import threading
from collections.abc import Callable, Sequence
from time import perf_counter

import numpy as np

from .runtime import InferenceError, Runtime

_MAX_RMS_DIFFERENCE = 1e-3  # RMS, in normalized intensity
_SPEED_TOLERANCE_SECONDS = 0.02  # per tile. It exceeds a GPU's launch overhead, which dominates the smallest tiles
_RECHECK_SIZE_RATIO = 4  # a tile this many times larger than the last checked one is checked too
_MAX_TIMED_RUNS = 2
_MAX_EXCESS_SECONDS = 2.0  # over all tiles, including the compilation for each new shape


class CheckedAccelerator:
    """Runs tiles on `accelerator`, one at a time, and raises InferenceError for all of them once a check has failed.

    The first tile is checked, and so is any much larger one, because a warm-up tile is too small to show the speed.
    With `check_speed`, the time of every later tile is also compared with the CPU's, estimated from the tile's size.
    """

    def __init__(self, accelerator: Runtime, create_cpu_runtime: Callable[[], Runtime], check_speed: bool) -> None:
        self._accelerator = accelerator
        self._create_cpu_runtime = create_cpu_runtime
        self._check_speed = check_speed
        self._lock = threading.Lock()
        self._checked_size = 0
        self._cpu_seconds_per_element = 0.0
        self._excess_seconds = 0.0  # by which the accelerator trails the CPU
        self._failure = ""

    def run_tile(self, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        """Return the accelerator's outputs for `inputs`."""
        with self._lock:
            if self._failure:
                raise InferenceError(self._failure)
            outputs, seconds = _measure_run(self._accelerator, inputs)
            size = inputs[0].size
            if size >= _RECHECK_SIZE_RATIO * self._checked_size:
                self._failure = self._find_failure(inputs, outputs[0])
                self._checked_size = size
            elif self._check_speed:
                self._excess_seconds += seconds - self._cpu_seconds_per_element * size
                if self._excess_seconds > _MAX_EXCESS_SECONDS:
                    self._failure = f"it was slower than the CPU, by {self._excess_seconds:.1f} s"
            if self._failure:
                raise InferenceError(self._failure)
            return outputs

    def _find_failure(self, inputs: tuple[np.ndarray, ...], output: np.ndarray) -> str:
        """Return why the accelerator, which has computed `output` from `inputs`, is rejected, or an empty string."""
        cpu = self._create_cpu_runtime()
        expected, cpu_seconds = _measure_run(cpu, inputs)
        rms_difference = float(np.sqrt(np.square(output - expected[0]).mean()))
        if not rms_difference <= _MAX_RMS_DIFFERENCE:
            tile = "a tile" if self._checked_size else "its first tile"
            return f"{tile} was {100 * rms_difference:.2g}% of the foreground intensity off the CPU's"
        if not self._check_speed:
            return ""
        cpu_seconds /= cpu.thread_count  # the CPU runs that many tiles at once
        self._cpu_seconds_per_element = cpu_seconds / inputs[0].size
        # The run that gave `output` is not timed, because it included the compilation for this shape.
        for _ in range(_MAX_TIMED_RUNS):
            seconds = _measure_run(self._accelerator, inputs)[1]
            if seconds <= cpu_seconds + _SPEED_TOLERANCE_SECONDS:
                return ""
        return f"it was slower than the CPU, with {seconds:.2f} s a tile against {cpu_seconds:.2f} s"


def _measure_run(runtime: Runtime, inputs: tuple[np.ndarray, ...]) -> tuple[Sequence[np.ndarray], float]:
    """Return the outputs of `runtime` for `inputs`, and the seconds that it took."""
    started = perf_counter()
    outputs = runtime.run(*inputs)
    return outputs, perf_counter() - started
