"""Learns the joint dictionary of the paper's equation 3."""

import numpy as np
from numpy.random import Generator

from ...methods.dictionary.coding import project_and_normalize
from ...methods.dictionary.lasso import solve_lasso
from ...models.dictionary_recipe import DictionaryRecipe
from ...progress import ProgressCallback, ignore_progress
from .samples import PatchSamples

_BATCH_SIZE = 1024
_MIN_BATCHES = 30
_CODING_ITERATIONS = 12  # an exact solution is not needed while the atoms change
_MAX_COMPONENTS = 96
_RETAINED_ENERGY = 0.999
_REFIT_SAMPLES = 60_000


def learn_atoms(
    signals: np.ndarray, atom_count: int, l1_weight: float, rng: Generator, progress: ProgressCallback = ignore_progress
) -> np.ndarray:
    """Learn `atom_count` atoms, shaped (atom, dimension), from the rows of `signals` by online dictionary learning.

    Each batch is coded by the lasso, then each atom is updated from the running statistics of the codes.
    """
    atoms = signals[rng.choice(len(signals), atom_count, replace=False)]
    code_products = np.zeros((atom_count, atom_count), np.float32)
    signal_products = np.zeros_like(atoms)
    batch_count = max(len(signals) // _BATCH_SIZE, _MIN_BATCHES)
    order = np.resize(rng.permutation(len(signals)), (batch_count, min(_BATCH_SIZE, len(signals))))
    for batch_number, rows in enumerate(order, 1):
        batch = signals[rows]
        codes = solve_lasso(batch, atoms, l1_weight, _CODING_ITERATIONS)
        decay = np.float32((1 - 1 / batch_number) ** 8)  # down-weights early codes, which came from untrained atoms
        code_products = decay * code_products + codes.T @ codes
        signal_products = decay * signal_products + codes.T @ batch
        for atom, usage in enumerate(code_products.diagonal()):
            if usage > 1e-6:
                updated = atoms[atom] + (signal_products[atom] - code_products[atom] @ atoms) / usage
                atoms[atom] = updated / max(np.sqrt(updated @ updated), 1)
            else:
                atoms[atom] = batch[rng.integers(len(batch))]
        progress(batch_number / batch_count)
    return atoms


def fit_pca(features: np.ndarray, whitening: float) -> np.ndarray:
    """Return the PCA projection of `features`, shaped (feature, component). `whitening` runs from 0 (none) to 1.

    Overlapping filters on an upsampled image are redundant, so a few dozen components hold nearly all the energy.
    """
    unit_features = features[:30_000] / np.linalg.norm(features[:30_000], axis=1, keepdims=True)
    energies, directions = (part[..., ::-1] for part in np.linalg.eigh((unit_features.T @ unit_features).astype(float)))
    component_count = min(
        int(np.searchsorted(energies.cumsum(), _RETAINED_ENERGY * energies.sum())) + 1, _MAX_COMPONENTS
    )
    return (directions[:, :component_count] * (energies[:component_count] / energies[0]) ** (-whitening / 2)).astype(
        np.float32
    )


def build_joint_signals(samples: PatchSamples, projection: np.ndarray, weighting: str) -> np.ndarray:
    """Concatenate the projected features and the targets, each at unit norm and then weighted.

    The `weighting` "paper" (equation 3) is 1 / dimension for each part, and "yang" is the dimension.
    """
    low, _ = project_and_normalize(samples.features, projection)
    high = samples.targets / (np.linalg.norm(samples.targets, axis=1, keepdims=True) + np.float32(1e-8))
    weights = np.array([samples.features.shape[1], high.shape[1]], np.float32) ** (-1 if weighting == "paper" else 1)
    low_weight, high_weight = np.sqrt(weights / weights.sum())
    return np.hstack([low_weight * low, high_weight * high])


def learn_dictionary_pair(
    samples: PatchSamples, recipe: DictionaryRecipe, rng: Generator, progress: ProgressCallback
) -> dict[str, np.ndarray]:
    """Return the arrays of a dictionary: the PCA projection, the low- and high-resolution atoms and the L1 weight."""
    projection = fit_pca(samples.features, 0.5 if recipe.task == "slices" else 0)
    joint = learn_atoms(
        build_joint_signals(samples, projection, recipe.weighting), recipe.atoms, recipe.balance, rng, progress
    )
    low = joint[:, : projection.shape[1]]
    low = low / (np.linalg.norm(low, axis=1, keepdims=True) + np.float32(1e-8))
    # At inference, codes come from the low-resolution atoms alone. Refitting the high-resolution atoms to such
    # codes also sets their scale.
    signals, norms = project_and_normalize(samples.features[:_REFIT_SAMPLES], projection)
    weighted = solve_lasso(signals, low, recipe.balance) * np.sqrt(norms)
    gram = (weighted.T @ weighted).astype(float)
    ridge = (0.01 * gram.diagonal().mean() + 0.2 * norms.mean()) * np.eye(len(gram))
    fitted = np.linalg.solve(gram + ridge, weighted.T @ (samples.targets[:_REFIT_SAMPLES] / np.sqrt(norms)))
    return {
        "projection": projection,
        "low": low,
        "high": fitted.astype(np.float32),
        "balance": np.array(recipe.balance),
    }
