"""Validation of a dictionary's arrays, task and solver."""

import numpy as np

from ...errors import ThinSliceError
from ...models.cards import DictionaryCard
from ...models.dictionary_recipe import DictionaryRecipe
from ...models.model_file import Model, build_corrupt_model_error
from ...models.network_interface import GEOMETRY_FEATURE_COUNT
from .coding import predict_residual
from .through_plane import COEFFICIENT_COUNT, PatchShape


def require_task(model: Model[DictionaryCard], task: str) -> DictionaryRecipe:
    """Return the recipe of `model`. Raise ThinSliceError unless it was trained for `task`."""
    recipe = model.card.recipe
    if recipe.task != task:
        trained_task = "making thin slices" if task == "in-plane" else f"in-plane enlargement x{recipe.factor}"
        raise ThinSliceError(
            f"The dictionary {model.name} is for another task: {trained_task}. Choose or train one for this task."
        )
    return recipe


def choose_solver(model: Model[DictionaryCard], task: str, requested_solver: str) -> str:
    """Resolve `requested_solver` for `model`, and run it on one patch to detect a corrupt file."""
    recipe = require_task(model, task)
    solver = "lasso" if requested_solver == "lasso" or "output" not in model.arrays else "unrolled"
    if requested_solver not in ("auto", solver):
        raise ThinSliceError(
            f"The dictionary {model.name} was trained without the fast solver. Choose the solver lasso."
        )
    try:
        shape = PatchShape(recipe.patch_size, recipe.overlap, model.card.flat)
        input_size, context_size, output_size = (
            (np.prod(shape.input_shape), 1 + GEOMETRY_FEATURE_COUNT, COEFFICIENT_COUNT * np.prod(shape.output_shape))
            if task == "slices"
            else (4 * recipe.patch_size**2, 1, recipe.patch_size**2)
        )
        predict_residual(
            np.ones((1, input_size), np.float32), np.ones((1, context_size), np.float32), model.arrays, solver
        ).reshape(output_size)
    except (KeyError, ValueError, IndexError) as error:
        raise build_corrupt_model_error(model.path, "its arrays do not fit its card") from error
    return solver
