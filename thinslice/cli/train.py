"""Train a network on high-resolution volumes. Run the same command again to resume."""

import argparse
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import ThinSliceError
from ..models.architectures import ARCHITECTURES
from ..settings import UpsampleOptions
from . import shared

if TYPE_CHECKING:
    from ..models.recipe import Recipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `thinslice train`."""
    parser.add_argument(
        "data", type=shared.parse_path, metavar="DATA", help="a directory of high-resolution volumes, or a cache of one"
    )
    shared.add_output_arguments(parser, "the model file to write, or with --pack the cache")
    parser.add_argument(
        "--recipe",
        metavar="NAME_OR_FILE",
        help="a shipped recipe or a TOML file; default: fine-tune with --start-from, else gpu or cpu, by the device",
    )
    parser.add_argument("--network", metavar="KIND", help=", ".join(ARCHITECTURES))
    parser.add_argument("--depth", type=int, metavar="N", help="RMRDBs or blocks of a published network")
    parser.add_argument("--steps", type=int, metavar="N", help="in place of the recipe's length")
    parser.add_argument("--batch-size", type=int, metavar="N", help="for each process")
    parser.add_argument("--warm-up-steps", type=int, metavar="N", help="on the content loss alone")
    parser.add_argument("--seed", type=int, metavar="N")
    parser.add_argument("--start-from", metavar="NAME_OR_FILE", help="a model to fine-tune")
    parser.add_argument("--teacher", metavar="NAME_OR_FILE", help='a model for a new network to learn from, or ""')
    parser.add_argument("--features", metavar="NAME_OR_FILE", help="VGG weights for the perceptual loss")
    parser.add_argument("--folds", type=int, metavar="K", help="cross-validate by subject: one model a fold")
    parser.add_argument("--fold", type=int, metavar="N", help="train only this fold, from 1 to K")
    parser.add_argument("--pack", action="store_true", help="only pack the volumes into a small cache")
    parser.add_argument("--workers", type=int, default=1, metavar="N", help="processes that make examples; default: 1")
    parser.add_argument(
        "--report-seconds", type=float, default=30, metavar="S", help="between checkpoints; default: 30"
    )
    parser.add_argument(
        "--memory-gb", type=float, default=4, metavar="GB", help="for source volumes on the device; default: 4"
    )
    parser.add_argument("--compile", action="store_true", help="faster steps in a long run; needs a C++ compiler")
    shared.add_card_options(parser)
    shared.add_options(parser, UpsampleOptions, "device")


def build_recipe(arguments: argparse.Namespace, name: str) -> "Recipe":
    """Load the recipe `name`, and override its keys with the `arguments` that were given."""
    from ..models.recipe import Recipe
    from ..models.recipe_file import load_recipe, parse_table

    recipe = load_recipe(name, Recipe, "networks")
    if arguments.network not in (None, recipe.network.kind):
        recipe = recipe.replace_network(recipe.network.replace_kind(arguments.network))
    table = asdict(recipe)
    overrides: dict[str, Any] = {**vars(arguments), "epochs": arguments.steps and 0}
    for section in (table["network"], table["data"], table["loss"], table["training"]):
        section |= {key: overrides[key] for key in section if overrides.get(key) is not None}
    table |= {key: overrides[key] for key in ("licence", "credit") if overrides[key]}
    return parse_table(table, Recipe)


def _plan_folds(arguments: argparse.Namespace) -> dict[Path, int | None]:
    """Return each model file to train, with its fold if --folds asks for them all."""
    output = arguments.output
    if not arguments.folds or arguments.fold is not None:
        return {output: None}
    folds: dict[Path, int | None] = {
        output.with_stem(f"{output.stem}-fold{fold}"): fold for fold in range(1, arguments.folds + 1)
    }
    remaining = {path: fold for path, fold in folds.items() if arguments.overwrite or not path.exists()}
    return remaining or folds


def run_subcommand(arguments: argparse.Namespace) -> None:
    """Pack a cache, or train each model that `arguments` ask for."""
    from ..io.atomic_write import require_writable
    from ..models.requirements import require_torch
    from ..training.volume_cache import load_corpus, pack_directory

    recipe_name = arguments.recipe or ("fine-tune" if arguments.start_from else None)
    recipe = build_recipe(arguments, recipe_name or "cpu")
    if arguments.workers < 0:
        raise ThinSliceError(f"--workers must be 0 or more, not {arguments.workers}.")
    if not arguments.memory_gb > 0:
        raise ThinSliceError(f"--memory-gb must be above 0, not {arguments.memory_gb:g}.")
    if arguments.pack:
        require_writable(arguments.output, arguments.overwrite, [arguments.data])
        pack_directory(arguments.data, arguments.output)
        return
    folds = _plan_folds(arguments)
    for path in folds:
        require_writable(path, arguments.overwrite, [arguments.data])
    with require_torch():
        from ..training.loop import TrainingOptions
        from ..training.train import open_training_device, train_network
    corpus = load_corpus(arguments.data)
    with open_training_device(arguments.device) as device:
        if not recipe_name and device.type == "cuda":
            recipe = build_recipe(arguments, "gpu")
        for path, fold in folds.items():
            with shared.show_progress_bar() as progress:
                options = TrainingOptions(
                    model_path=path,
                    device=device,
                    worker_count=arguments.workers,
                    report_seconds=arguments.report_seconds,
                    progress=progress,
                    compiled=arguments.compile,
                    memory_gb=arguments.memory_gb,
                )
                train_network(
                    corpus, replace(recipe, data=replace(recipe.data, fold=fold or recipe.data.fold)), options
                )
