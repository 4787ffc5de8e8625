"""L1 sparse coding of many signals at once."""

import numpy as np

_BLOCK_ROWS = 128  # three such blocks stay in the processor's cache
_RELAXATION = 1.8


def solve_lasso(signals: np.ndarray, atoms: np.ndarray, l1_weight: float, iterations: int | None = None) -> np.ndarray:
    """Minimise 0.5 |signal - code @ atoms|^2 + l1_weight |code|_1 for each row of about unit norm in `signals`.

    This is over-relaxed ADMM. It solves the least-squares part exactly at each step, so the near-parallel atoms of
    an image dictionary, which stall gradient methods, do not slow it. Its one state splits into code and dual.
    """
    # Both rules were fitted on image dictionaries, to end within 0.5% of the optimum soonest.
    penalty = 1.9 * l1_weight**0.62 * (len(atoms) / atoms.shape[1]) ** 0.5
    iterations = iterations or int(np.clip(25 * (0.1 / l1_weight) ** 0.35, 18, 150))
    threshold = np.float32(l1_weight / penalty)
    gram = atoms.T.astype(float) @ atoms
    inverse = _RELAXATION * np.linalg.inv(gram + penalty * np.eye(len(gram)))
    code_update = (inverse @ atoms.T).astype(np.float32)
    signal_update = (inverse @ gram).astype(np.float32)
    codes = np.zeros((len(signals), len(atoms)), np.float32)
    for start in range(0, len(signals), _BLOCK_ROWS):
        state = codes[start : start + _BLOCK_ROWS]
        state_residual = signals[start : start + _BLOCK_ROWS].astype(np.float32)  # signal - state @ atoms
        dual = np.empty_like(state)
        step = np.empty_like(state)
        for _ in range(iterations):
            np.clip(state, -threshold, threshold, out=dual)
            dual_image = dual @ atoms
            residual = state_residual + 2 * dual_image
            state += np.matmul(residual, code_update, out=step)
            dual *= _RELAXATION
            state -= dual
            state_residual += _RELAXATION * dual_image - residual @ signal_update
        state -= np.clip(state, -threshold, threshold)
    return codes


def compute_lasso_objective(signals: np.ndarray, atoms: np.ndarray, codes: np.ndarray, l1_weight: float) -> float:
    """Return the objective of `solve_lasso` for `codes`, averaged over `signals`."""
    return float(np.mean(0.5 * np.square(signals - codes @ atoms).sum(1) + l1_weight * np.abs(codes).sum(1)))
