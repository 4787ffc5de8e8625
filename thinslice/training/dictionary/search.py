"""The paper's hyperparameter search: a coordinate search that is scored on held-out images."""

import json
import logging
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import ThinSliceError
from ...io.atomic_write import make_directory, write_atomically
from ...methods.dictionary.in_plane import downsample_images, enlarge_images
from ...models.dictionary_recipe import (
    BEST_DICTIONARY_FILENAME,
    SEARCH_PARAMETERS,
    SEARCH_TABLE_FILENAME,
    DictionaryRecipe,
)
from ...models.migration import migrate_search_identity
from ...quality import tables
from ...quality.metrics import compute_psnr
from ...volumes.resampling import resize_planes
from .samples import crop_to_multiple
from .train import require_enough_patches, save_dictionary, train_in_plane

_log = logging.getLogger(__name__)
_STATE_FILENAME = "progress.json"
_IMAGES_PER_VOLUME = 2
_CROP_SIZE = 160  # pixels of the central crop, which bounds the lasso's run time


@dataclass(frozen=True)
class SweepValues:
    """The values to try for each recipe field, and the number of random combinations to try afterwards."""

    balance: Sequence[float] = (0.01, 0.05, 0.1, 0.2, 0.4, 0.8)
    overlap: Sequence[int] = (1, 2, 3, 4)
    patch_size: Sequence[int] = (3, 4, 5, 6, 8, 10, 12)
    samples: Sequence[int] = (1000, 5000, 10_000, 50_000, 150_000)
    random_groups: int = 4


def split_holdout(
    stacks: Mapping[str, np.ndarray], held_out: Sequence[str]
) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
    """Return the training stacks, and the validation stacks by name.

    The `held_out` names are used if given, else every fifth volume, or the last third of a single volume's planes.
    """
    if unknown := set(held_out) - stacks.keys():
        raise ThinSliceError(f"There is no volume {min(unknown)} to hold out. The volumes are: {', '.join(stacks)}.")
    if len(stacks) == 1 and not held_out:
        ((name, stack),) = stacks.items()
        training = [stack[: len(stack) * 2 // 3]]
        validation = {name: stack[len(stack) * 2 // 3 :]}
    else:
        validation = {name: stacks[name] for name in held_out or list(stacks)[::5]}
        training = [stack for name, stack in stacks.items() if name not in validation]
    if not any(map(len, training)):
        raise ThinSliceError("No image is left to train on. Add images, or hold out fewer.")
    return training, validation


class _TrialRunner:
    """Scores recipes, and caches the scores on disk so that an interrupted search resumes."""

    def __init__(
        self,
        training: list[np.ndarray],
        validation: Mapping[str, np.ndarray],
        base: DictionaryRecipe,
        output_directory: Path,
    ) -> None:
        self._training = training
        self._path = output_directory / _STATE_FILENAME
        self._images = {name: _select_validation_images(stack, base.factor) for name, stack in validation.items()}
        self._last_trained: tuple[DictionaryRecipe, dict[str, np.ndarray]] | None = None
        checksums = [zlib.crc32(np.ascontiguousarray(stack).data) for stack in (*training, *validation.values())]
        identity = {"recipe": asdict(base), "volumes": checksums, "held_out": list(validation)}
        self._state: dict[str, Any] = {"identity": identity, "scores": {}}
        if self._path.exists():
            saved = json.loads(self._path.read_bytes())
            if migrate_search_identity(saved["identity"]) != identity:
                raise ThinSliceError(
                    f"{output_directory} holds a search on other data or settings. Choose another folder."
                )
            self._state["scores"] = saved["scores"]
        elif any(output_directory.iterdir()):
            raise ThinSliceError(f"{output_directory} is not empty. Choose an empty or new folder.")
        self._save_state()

    def _save_state(self) -> None:
        with write_atomically(self._path) as temporary_path:
            temporary_path.write_text(json.dumps(self._state))

    def run_trial(self, sweep: str, recipe: DictionaryRecipe) -> dict[str, Any]:
        parameters = {name: getattr(recipe, name) for name in SEARCH_PARAMETERS}
        if (key := json.dumps(parameters)) not in self._state["scores"]:
            training_recipe = replace(recipe, overlap=0, solver_steps=0)  # training does not depend on the overlap
            if self._last_trained is None or self._last_trained[0] != training_recipe:
                self._last_trained = training_recipe, train_in_plane(self._training, training_recipe)
            arrays = self._last_trained[1]
            self._state["scores"][key] = self.compute_scores(
                recipe, lambda low_resolution: enlarge_images(low_resolution, recipe, arrays, "lasso")
            )
            self._save_state()
        return {"sweep": sweep, **parameters, **self._state["scores"][key]}

    def compute_scores(
        self, recipe: DictionaryRecipe, upsample: Callable[[np.ndarray], np.ndarray]
    ) -> dict[str, float]:
        volume_scores = {
            f"psnr {name}": compute_psnr(
                upsample(downsample_images(ground_truth, recipe.factor, recipe.degradation)),
                ground_truth,
                float(np.ptp(ground_truth)),
            )
            for name, ground_truth in self._images.items()
        }
        return {"psnr": float(np.mean(list(volume_scores.values()))), **volume_scores}


def _select_validation_images(stack: np.ndarray, factor: int) -> np.ndarray:
    selected = stack[np.unique(np.arange(1, _IMAGES_PER_VOLUME + 1) * len(stack) // (_IMAGES_PER_VOLUME + 1))]
    top, left = (max(size - _CROP_SIZE, 0) // 2 for size in stack.shape[1:])
    return np.stack(
        [crop_to_multiple(image[top : top + _CROP_SIZE, left : left + _CROP_SIZE], factor) for image in selected]
    )


def _replace_parameter(recipe: DictionaryRecipe, name: str, value: Any) -> DictionaryRecipe:
    """Return `recipe` with `name` set to `value`. Patch sizes are compared at their largest overlap."""
    return replace(recipe, **{name: value, **({"overlap": value - 1} if name == "patch_size" else {})})


def search_parameters(
    stacks: Mapping[str, np.ndarray],
    held_out: Sequence[str],
    base: DictionaryRecipe,
    sweeps: SweepValues,
    output_directory: Path,
) -> list[dict[str, Any]]:
    """Sweep each parameter of `base` in turn, keeping the best value, and return one row per trial.

    The table, the curves and the best dictionary are written to `output_directory`.
    """
    if base.task != "in-plane":
        raise ThinSliceError(
            f"The search is for in-plane dictionaries, got task={base.task!r}. Choose the recipe paper-x2 or paper-x4."
        )
    best = replace(
        base,
        patch_size=max(sweeps.overlap) + 1,
        overlap=max(sweeps.overlap),
        samples=max(base.atoms, min(100_000, base.samples)),
    )
    for name in SEARCH_PARAMETERS:  # validate every value before any training
        for value in getattr(sweeps, name):
            _replace_parameter(best, name, value)
    training, validation = split_holdout(stacks, held_out)
    require_enough_patches(training, _replace_parameter(base, "patch_size", max(best.patch_size, *sweeps.patch_size)))
    make_directory(output_directory)
    trials = _TrialRunner(training, validation, base, output_directory)
    rows = []
    trial_count = sum(len(getattr(sweeps, name)) for name in SEARCH_PARAMETERS) + sweeps.random_groups + 1

    def score_recipe(sweep: str, recipe: DictionaryRecipe) -> float:
        rows.append(trials.run_trial(sweep, recipe))
        _log.info(
            "Trial %d of %d: %s, %.2f dB.",
            len(rows),
            trial_count,
            ", ".join(f"{n} {getattr(recipe, n)}" for n in SEARCH_PARAMETERS),
            rows[-1]["psnr"],
            extra={"progress_fraction": len(rows) / trial_count},
        )
        return float(rows[-1]["psnr"])

    for name in SEARCH_PARAMETERS:
        best = max(
            [_replace_parameter(best, name, value) for value in getattr(sweeps, name)],
            key=lambda recipe: score_recipe(name, recipe),
        )
    rng = np.random.default_rng(base.seed)
    candidates = {best: score_recipe("optimum", best)}
    for _ in range(sweeps.random_groups):
        sampled = {name: rng.choice(getattr(sweeps, name)).item() for name in ("balance", "patch_size", "samples")}
        random_recipe = replace(base, **sampled, overlap=int(rng.integers(1, sampled["patch_size"])))
        candidates[random_recipe] = score_recipe("random", random_recipe)
    best = max(candidates, key=candidates.__getitem__)
    rows.append(
        {
            "sweep": "bicubic",
            **trials.compute_scores(
                base,
                lambda low_resolution: resize_planes(
                    low_resolution, tuple(base.factor * n for n in low_resolution.shape[1:])
                ),
            ),
        }
    )
    tables.write_csv(rows, output_directory / SEARCH_TABLE_FILENAME)
    _plot_curves(rows, output_directory / "curves.png")
    _log.info("Training the best dictionary with its fast solver.")
    save_dictionary(output_directory / BEST_DICTIONARY_FILENAME, best, train_in_plane(training, best), len(training))
    return rows


def _plot_curves(rows: list[dict[str, Any]], path: Path) -> None:
    from ...quality.charts import create_subplots, save_figure

    figure, axes = create_subplots(len(SEARCH_PARAMETERS))
    for name, chart in zip(SEARCH_PARAMETERS, axes, strict=True):
        chart.plot(*zip(*((row[name], row["psnr"]) for row in rows if row["sweep"] == name), strict=True), "o-")
        chart.set(
            xlabel=tables.get_column_title(name),
            ylabel="Mean PSNR (dB)",
            xscale="log" if name in ("balance", "samples") else "linear",
        )
    save_figure(figure, path)
