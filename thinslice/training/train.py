"""From high-resolution volumes and a recipe to a model file."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import distributed

from ..errors import ThinSliceError
from ..io.subjects import compute_subject_digest, infer_subjects, select_held_out_digests
from ..models.model_file import load_generator
from ..models.networks.export import export_network
from ..models.networks.factory import Network, build_network, load_network
from ..models.recipe import Recipe
from .checkpoint import Checkpoint
from .growth import grow_network
from .loop import TrainingOptions, get_rank, run_training_loop
from .trainer import Trainer
from .volume_cache import CorpusEntry

_log = logging.getLogger(__name__)


@contextmanager
def open_training_device(name: str) -> Iterator[torch.device]:
    """Yield the device for `name` (auto, cpu or cuda) and, under torchrun, join the process group."""
    use_cuda = name != "cpu" and torch.cuda.is_available()
    if name == "cuda" and not use_cuda:
        raise ThinSliceError("CUDA cannot be used: torch sees no GPU. Choose the device auto or cpu.")
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0"))) if use_cuda else torch.device("cpu")
    if use_cuda:
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True  # every step has the same shapes
        torch.set_float32_matmul_precision("high")
    if "RANK" not in os.environ:
        yield device
        return
    distributed.init_process_group("nccl" if use_cuda else "gloo")
    try:
        yield device
    finally:
        distributed.destroy_process_group()


def train_network(corpus: Sequence[CorpusEntry], recipe: Recipe, options: TrainingOptions) -> None:
    """Train or resume, write `options.model_path`, and delete the checkpoint."""
    torch.manual_seed(recipe.training.seed)  # every process starts from the same weights
    network, recipe = _create_initial_network(recipe, options)
    subjects = infer_subjects([entry.name for entry in corpus], recipe.data.subject)
    held_out_digests = select_held_out_digests(subjects, recipe.data.folds, recipe.data.fold)
    training_set: list[CorpusEntry] = []
    held_out: list[CorpusEntry] = []
    for entry, subject in zip(corpus, subjects, strict=True):
        (held_out if compute_subject_digest(subject) in held_out_digests else training_set).append(entry)
    message = "Training %s on %d volumes, with %d held out, on %s."
    _log.info(message, recipe.network.kind, len(training_set), len(held_out), options.device)
    run_training_loop(Trainer(network, recipe, options.device, options.compiled), training_set, held_out, options)
    if get_rank() == 0:
        card = build_card(recipe, len(training_set), held_out_digests)
        export_network(network, recipe.network, card, options.model_path)
        options.checkpoint_path.unlink()
        _log.info("Wrote %s.", options.model_path)


def _create_initial_network(recipe: Recipe, options: TrainingOptions) -> tuple[Network, Recipe]:
    """Return the network to train, and `recipe` as it applies to that network."""
    parent = load_generator(recipe.training.start_from) if recipe.is_fine_tuning else None
    if parent:
        recipe = recipe.replace_network(parent.card.architecture)
    if options.checkpoint_path.exists():
        stored = Checkpoint.from_file(options.checkpoint_path, options.device).identity.recipe
        if stored.network.architecture.is_superseded and stored.network.kind != recipe.network.kind:
            # The command names a shipped recipe or model, which has been replaced since the run began.
            _log.info("The checkpoint is of a %s network, and continues with its own recipe.", stored.network.kind)
            recipe = replace(stored, licence=recipe.licence, credit=recipe.credit)
    elif parent:
        return load_network(parent), recipe
    elif recipe.training.start_from:
        return grow_network(load_generator(recipe.training.start_from), recipe.network), recipe
    return build_network(recipe.network), recipe


def build_card(recipe: Recipe, volume_count: int, held_out_digests: list[str]) -> dict[str, Any]:
    """Return a model's card. It counts the volumes and does not name them, since a file name may be a patient's."""
    return {
        "description": recipe.description or f"A {recipe.network.kind} network, trained on {volume_count} volumes.",
        "licence": recipe.licence,
        "credit": recipe.credit,
        "recipe": {name: asdict(getattr(recipe, name)) for name in ("data", "loss", "training")},
        "training_volumes": volume_count,
        "held_out": held_out_digests,
        **({"range": recipe.data.get_supported_range()} if recipe.network.any_ratio else {}),
    }
