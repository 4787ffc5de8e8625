"""Trains a dictionary on volumes, and writes its model file."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from ...methods.dictionary import in_plane, through_plane
from ...methods.dictionary.coding import find_textured_patches
from ...models.dictionary_recipe import DictionaryRecipe
from ...models.model_file import save_model
from ...models.recipe import DataConfig
from ...progress import ProgressCallback, ignore_progress, make_subprogress
from ...simulator.packing import is_high_resolution, pack_volume
from ...volumes.volume import Volume
from . import samples
from .learning import learn_dictionary_pair
from .unrolling import fit_solver

_log = logging.getLogger(__name__)
_PATCHES_PER_ATOM = 4
_MAX_SOLVER_SAMPLES = 100_000


def train_dictionary(
    volumes: Sequence[Volume], recipe: DictionaryRecipe, path: Path, progress: ProgressCallback = ignore_progress
) -> None:
    """Train the dictionary of `recipe` on `volumes`, and write it to `path`."""
    stacks = [samples.extract_high_resolution_planes(volume) for volume in volumes]
    if recipe.task == "in-plane":
        save_dictionary(path, recipe, train_in_plane(stacks, recipe, progress), len(volumes))
        return
    require_enough_patches(stacks, recipe)
    high_resolution = [volume for volume in volumes if is_high_resolution(volume)]
    if not high_resolution:
        _log.info("No volume is fine along all three axes, so the dictionary learns from their in-plane detail.")
    elif len(high_resolution) < len(volumes):
        _log.info("Left out %d volumes with thick slices.", len(volumes) - len(high_resolution))
    corpus = [pack_volume("A volume", volume) for volume in high_resolution or volumes]
    shape = through_plane.PatchShape(recipe.patch_size, recipe.overlap, flat=not high_resolution)
    arrays = _learn_arrays(partial(samples.sample_through_plane_patches, corpus, shape, recipe), recipe, progress)
    to_cosines = samples.build_residual_basis()[1].T.astype(np.float32)
    for name in arrays.keys() & {"high", "output", "direct"}:
        arrays[name] = (arrays[name].reshape(-1, through_plane.COEFFICIENT_COUNT) @ to_cosines).reshape(
            arrays[name].shape
        )
    save_dictionary(path, recipe, arrays, len(corpus), shape.flat)


def train_in_plane(
    stacks: Sequence[np.ndarray], recipe: DictionaryRecipe, progress: ProgressCallback = ignore_progress
) -> dict[str, np.ndarray]:
    """Return the arrays of an in-plane dictionary trained on `stacks`, each shaped (image, row, column)."""
    large_stacks = [stack for stack in stacks if min(stack.shape[1:]) >= recipe.patch_size + 2 * recipe.factor]
    require_enough_patches(large_stacks, recipe)
    return _learn_arrays(partial(samples.sample_in_plane_patches, large_stacks, recipe), recipe, progress)


def require_enough_patches(stacks: Sequence[np.ndarray], recipe: DictionaryRecipe) -> None:
    """Raise unless `stacks` hold enough textured patches for the atoms of `recipe`."""
    required_count = _PATCHES_PER_ATOM * recipe.atoms
    patch_count = 0
    size = recipe.patch_size
    for image in (image for stack in stacks if min(stack.shape[1:]) >= size for image in stack):
        patch_count += 4 * int(
            find_textured_patches(
                in_plane.extract_feature_windows(image, size)[::2, ::2].reshape(-1, 4 * size**2)
            ).sum()
        )
        if patch_count >= required_count:
            return
    raise samples.build_too_few_patches_error(patch_count, required_count)


def _learn_arrays(
    draw_samples: Callable[..., samples.PatchSamples], recipe: DictionaryRecipe, progress: ProgressCallback
) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(recipe.seed)
    collect_samples = partial(samples.collect_samples, partial(draw_samples, rng), rng=rng)
    if not recipe.solver_steps:
        return learn_dictionary_pair(collect_samples(recipe.samples), recipe, rng, progress)
    pair = learn_dictionary_pair(collect_samples(recipe.samples), recipe, rng, make_subprogress(progress, 0, 2))
    sample_count = min(_MAX_SOLVER_SAMPLES, 1024 * recipe.solver_steps)
    return pair | fit_solver(
        pair, partial(collect_samples, sample_count), recipe.solver_steps, make_subprogress(progress, 1, 2)
    )


def save_dictionary(
    path: Path, recipe: DictionaryRecipe, arrays: dict[str, np.ndarray], volume_count: int, flat: bool = False
) -> None:
    """Write the model file. Its card counts the volumes without naming them, as a file name may identify a patient."""
    purpose = f"in-plane x{recipe.factor}" if recipe.task == "in-plane" else "thin slices"
    card = {
        "method": "dictionary",
        "description": recipe.description or f"Dictionary for {purpose}, trained on {volume_count} volumes.",
        "licence": recipe.licence,
        "credit": recipe.credit,
        "architecture": {
            key: value for key, value in asdict(recipe).items() if key not in ("description", "licence", "credit")
        },
        "input": {"flat": flat},
        "training_volumes": volume_count,
        "range": DataConfig().get_supported_range() if recipe.task == "slices" else {},
    }
    save_model(path, card, arrays)
