"""Adapts tiles of varying shapes to accelerators, which compile a graph for one shape."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

import numpy as np

from .network_interface import InputSpec

type RunFunction = Callable[..., Sequence[np.ndarray]]
type DeclaredShape = Sequence[int | str | None]  # a name stands for a free dimension

_MAX_CACHED_SESSIONS = 6  # a scan has about three tile shapes, and a self-ensemble's transposed views three more


def cache_sessions_by_shape(
    declared_shapes: Sequence[DeclaredShape], create_run_function: Callable[[Mapping[str, int]], RunFunction]
) -> RunFunction:
    """Return a function that runs each input shape in a session of its own, whose free dimensions are fixed.

    CoreML rejects Slice and Reshape on free dimensions, and a CUDA session rebuilds the cuDNN plan of every convolution
    when its input shape changes. `create_run_function` receives the size of each named dimension of `declared_shapes`.
    """

    @lru_cache(maxsize=_MAX_CACHED_SESSIONS)
    def get_run_function(shapes: tuple[tuple[int, ...], ...]) -> RunFunction:
        return create_run_function(
            {
                name: size
                for declared_shape, shape in zip(declared_shapes, shapes, strict=True)
                for name, size in zip(declared_shape, shape, strict=True)
                if isinstance(name, str)
            }
        )

    def run_tile(*inputs: np.ndarray) -> Sequence[np.ndarray]:
        shapes = tuple(array.shape for array in inputs)
        try:
            return get_run_function(shapes)(*inputs)
        except Exception:  # onnxruntime has no exception type for a lack of memory
            if not get_run_function.cache_info().currsize:
                raise
        get_run_function.cache_clear()  # frees the GPU memory that the sessions of other shapes hold
        return get_run_function(shapes)(*inputs)

    return run_tile


def limit_folded_length(run: RunFunction, input_spec: InputSpec, max_length: int) -> RunFunction:
    """Wrap a generator's `run` so that no call has more than `max_length` planes times pixels, which its graph folds.

    A wider tile is split along the pixel axis into windows of one width, which overlap by the generator's halo.
    """
    halo = input_spec.halos[1]

    def run_tile(planes: np.ndarray, *other_inputs: np.ndarray) -> Sequence[np.ndarray]:
        width = planes.shape[-1]
        max_output_width = max_length // planes.shape[1] - 2 * halo
        if planes.shape[1] * width <= max_length or max_output_width < 1 or input_spec.multiples[1] > 1:
            return run(planes, *other_inputs)
        window_count = -(-width // max_output_width)
        output_width = -(-width // window_count)
        input_width = output_width + 2 * halo
        outputs = []
        for start in range(0, width, output_width):
            input_start = min(max(start - halo, 0), width - input_width)
            (output,) = run(np.ascontiguousarray(planes[..., input_start : input_start + input_width]), *other_inputs)
            outputs.append(output[..., start - input_start :][..., :output_width])
        return [np.concatenate(outputs, -1)]

    return run_tile
