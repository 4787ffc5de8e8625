"""Trains the unrolled solver: three layers of iterative shrinkage, initialized from the dictionary."""

from collections.abc import Callable

import numpy as np

from ...methods.dictionary.coding import (
    UNROLLED_LAYER_COUNT,
    Arrays,
    append_context,
    project_and_normalize,
    run_unrolled_solver,
)
from ...progress import ProgressCallback
from ..orthogonal import orthogonalize_matrices
from .samples import PatchSamples

_BATCH_SIZE = 1024
_LEARNING_RATES = {"analysis": 0.04, "synthesis": 0.03, "output": 0.003, "direct": 0.003}
_MOMENTUM = 0.9
_THRESHOLD = 0.1


def _initialize_weights(pair: Arrays, input_size: int) -> dict[str, np.ndarray]:
    atoms = np.pad(pair["low"], [(0, 0), (0, input_size - pair["low"].shape[1])])
    # A step size of 1 diverges with correlated atoms, so the synthesis is scaled by the spectral norm.
    synthesis = atoms / np.linalg.norm(atoms, 2) ** 2 * 2
    return {
        **{f"analysis{layer}": atoms.T.copy() for layer in range(UNROLLED_LAYER_COUNT)},
        **{f"synthesis{layer}": synthesis.astype(np.float32) for layer in range(1, UNROLLED_LAYER_COUNT)},
        "output": np.zeros_like(pair["high"]),
        "direct": np.zeros((input_size, pair["high"].shape[1]), np.float32),
        "threshold": np.array(_THRESHOLD, np.float32),
    }


def compute_gradients(
    arrays: Arrays, inputs: np.ndarray, targets: np.ndarray, norms: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the gradient, for each of `arrays`, of the sum over patches of the error's L2 norm."""
    trace: list[np.ndarray] = []
    error = norms * run_unrolled_solver(inputs, arrays, trace) - targets
    upstream = error * (norms / (np.linalg.norm(error, axis=1, keepdims=True) + np.float32(1e-3)))
    gradients = {"output": trace[-1].T @ upstream, "direct": inputs.T @ upstream}
    upstream = upstream @ arrays["output"].T
    for layer in reversed(range(UNROLLED_LAYER_COUNT)):
        residual, code = trace[2 * layer : 2 * layer + 2]
        upstream *= code != 0
        gradients[f"analysis{layer}"] = residual.T @ upstream
        if layer:
            residual_gradient = upstream @ arrays[f"analysis{layer}"].T
            gradients[f"synthesis{layer}"] = -trace[2 * layer - 1].T @ residual_gradient
            upstream -= residual_gradient @ arrays[f"synthesis{layer}"].T
    return gradients


def fit_solver(
    pair: Arrays, draw_samples: Callable[[], PatchSamples], step_count: int, progress: ProgressCallback
) -> dict[str, np.ndarray]:
    """Train the solver's weights for `step_count` steps. Each sample is used once, which prevents overfitting."""
    arrays: dict[str, np.ndarray] = {}
    momenta: dict[str, np.ndarray] = {}
    step = 0
    while step < step_count:
        samples = draw_samples()
        signals, norms = project_and_normalize(samples.features, pair["projection"])
        inputs = append_context(signals, norms, samples.context)
        arrays = arrays or _initialize_weights(pair, inputs.shape[1])
        for start in range(0, len(inputs), _BATCH_SIZE)[: step_count - step]:
            rows = slice(start, start + _BATCH_SIZE)
            schedule = min((step + 1) / 20, 1 - step / step_count)
            for name, gradient in compute_gradients(arrays, inputs[rows], samples.targets[rows], norms[rows]).items():
                momenta[name] = _MOMENTUM * momenta.get(name, 0) + gradient
                arrays[name] -= np.float32(
                    schedule * _LEARNING_RATES[name.rstrip("0123456789")]
                ) * orthogonalize_matrices(_MOMENTUM * momenta[name] + gradient)
            step += 1
            progress(step / step_count)
    return arrays
