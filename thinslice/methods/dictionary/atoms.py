"""A dictionary's high-resolution atoms as one image."""

import math

import numpy as np

from ...models.cards import DictionaryCard
from ...models.model_file import Model
from ...models.network_interface import build_residual_matrix
from .through_plane import COEFFICIENT_COUNT


def render_atom_grid(model: Model[DictionaryCard]) -> np.ndarray:
    """Return a uint8 mosaic of the atoms, each scaled to 0..255. Through-plane atoms are shown in side view."""
    size = model.card.recipe.patch_size
    high_resolution_atoms = model.arrays["high"]
    if model.card.recipe.task == "slices":
        residual_matrix = build_residual_matrix(1, np.linspace(-0.5, 0.5, size + 2), COEFFICIENT_COUNT)
        high_resolution_atoms = residual_matrix @ high_resolution_atoms.reshape(
            len(high_resolution_atoms), -1, size, COEFFICIENT_COUNT
        ).mean(1).swapaxes(1, 2)
    atoms = high_resolution_atoms.reshape(len(high_resolution_atoms), -1, size)
    atoms = 128 + 127 * atoms / (np.abs(atoms).max((1, 2), keepdims=True) + 1e-12)
    columns = math.ceil(math.sqrt(2 * len(atoms)))
    padded = np.pad(atoms, [(0, -len(atoms) % columns), (0, 1), (0, 1)])
    return np.vstack([np.hstack(row) for row in padded.reshape(-1, columns, *padded.shape[1:])]).astype(np.uint8)
