"""Prediction of a patch's high-resolution residual from its low-resolution features, through a sparse code."""

from collections.abc import Mapping

import numpy as np

from .lasso import solve_lasso

Arrays = Mapping[str, np.ndarray]
FLAT_PATCH_THRESHOLD = 0.004  # RMS of a patch's features, in normalized intensity, below which it is skipped
UNROLLED_LAYER_COUNT = 3
_BATCH_SIZE = 512


def find_textured_patches(features: np.ndarray) -> np.ndarray:
    """Return a boolean mask of the rows of `features` whose RMS exceeds `FLAT_PATCH_THRESHOLD`."""
    return np.einsum("ij,ij->i", features, features) > FLAT_PATCH_THRESHOLD**2 * features.shape[1]


def project_and_normalize(features: np.ndarray, projection: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the principal components of `features` at unit norm, and their norms, shaped (patch, 1)."""
    signals = features @ projection
    norms = np.sqrt(np.einsum("ij,ij->i", signals, signals))[:, None] + np.float32(1e-8)
    return signals / norms, norms


def append_context(signals: np.ndarray, norms: np.ndarray, context: np.ndarray) -> np.ndarray:
    """Append to `signals` what normalization removes: log contrast, `context` (brightness, geometry) and a bias."""
    return np.hstack([signals, 0.2 * np.log(norms), 0.3 * context, np.full_like(norms, 0.3)])


def run_unrolled_solver(inputs: np.ndarray, arrays: Arrays, trace: list[np.ndarray] | None = None) -> np.ndarray:
    """Return the residuals from unrolled iterative shrinkage, with separate weights in `arrays` for each layer.

    If given, `trace` collects the activations for backpropagation.
    """
    code = np.float32(0)
    residual = inputs
    for layer in range(UNROLLED_LAYER_COUNT):
        if layer:
            residual = inputs - code @ arrays[f"synthesis{layer}"]
        step = residual @ arrays[f"analysis{layer}"]
        step += code
        step -= np.clip(step, -arrays["threshold"], arrays["threshold"])
        code = step
        if trace is not None:
            trace += [residual, step]
    return code @ arrays["output"] + inputs @ arrays["direct"]


def predict_residual(features: np.ndarray, context: np.ndarray, arrays: Arrays, solver: str) -> np.ndarray:
    """Return the residual of each patch, shaped (patch, value). It is zero for flat patches."""
    residuals = np.zeros((len(features), arrays["high"].shape[1]), np.float32)
    textured_indices = np.flatnonzero(find_textured_patches(features))
    step = _BATCH_SIZE if solver == "unrolled" else 16 * _BATCH_SIZE
    for start in range(0, len(textured_indices), step):
        rows = textured_indices[start : start + step]
        signals, norms = project_and_normalize(features[rows], arrays["projection"])
        if solver == "lasso":
            residuals[rows] = norms * (solve_lasso(signals, arrays["low"], float(arrays["balance"])) @ arrays["high"])
        else:
            residuals[rows] = norms * run_unrolled_solver(append_context(signals, norms, context[rows]), arrays)
    return residuals
