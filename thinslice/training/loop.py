"""The training loop, with checkpoints from which a killed run resumes exactly."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, distributed

from ..errors import ThinSliceError
from ..models.recipe import Recipe
from ..progress import ProgressCallback, ignore_progress
from .checkpoint import Checkpoint, IncompatibleCheckpointError, RunIdentity
from .dataset import BatchLoader
from .trainer import Trainer
from .training_logger import TrainingLogger
from .volume_cache import CorpusEntry

_log = logging.getLogger(__name__)
_VALIDATION_EXAMPLE_COUNT = 32


@dataclass(frozen=True)
class TrainingOptions:
    """Where and how a run is carried out."""

    model_path: Path
    device: torch.device
    worker_count: int = 1
    report_seconds: float = 30
    progress: ProgressCallback = ignore_progress
    compiled: bool = False
    memory_gb: float = 4  # for source volumes on the device

    @property
    def checkpoint_path(self) -> Path:
        """The file from which the run resumes."""
        return self.model_path.with_name(self.model_path.name + ".checkpoint")

    @property
    def curves_directory(self) -> Path:
        """TensorBoard's log directory."""
        return self.model_path.with_name(self.model_path.name + ".curves")


def get_rank() -> int:
    """Return this process's index under torchrun, or 0."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def _count_steps(corpus: Sequence[CorpusEntry], recipe: Recipe, process_count: int) -> int:
    plane_count = recipe.training.epochs * sum(entry.sagittal_plane_count for entry in corpus)
    return math.ceil(plane_count / recipe.training.batch_size / process_count) or recipe.training.steps


def _restore_checkpoint(trainer: Trainer, path: Path, identity: RunIdentity) -> int:
    """Load the checkpoint at `path` if there is one, and return the next step."""
    if not path.exists():
        return 0
    checkpoint = Checkpoint.from_file(path, trainer.device)
    if not checkpoint.identity.matches_run(identity):
        raise IncompatibleCheckpointError(path)
    for part, state in zip(trainer.stateful_parts, checkpoint.states, strict=True):
        part.load_state_dict(state)
    _log.info("Resuming at step %d.", checkpoint.step)
    return checkpoint.step


def run_training_loop(
    trainer: Trainer, corpus: Sequence[CorpusEntry], held_out: Sequence[CorpusEntry], options: TrainingOptions
) -> None:
    """Train on `corpus` to the recipe's last step, and report the gain on `held_out` on the way."""
    recipe = trainer.recipe
    process_count = distributed.get_world_size() if distributed.is_initialized() else 1
    step_count = _count_steps(corpus, recipe, process_count)
    identity = RunIdentity.from_run(recipe, corpus, process_count)
    first_step = _restore_checkpoint(trainer, options.checkpoint_path, identity)
    loader = BatchLoader(
        corpus, recipe, options.device, options.memory_gb * 1e9, options.worker_count, options.compiled, get_rank()
    )
    batches = enumerate(loader.iterate_batches(first_step, step_count), first_step)
    if get_rank():
        for step, batch in batches:
            trainer.run_step(batch, step, step_count)
        return
    validation: list[Sequence[Tensor]] = []
    if held_out:
        validation_loader = replace(loader, corpus=held_out, worker_count=0, compiled=False)
        batch_size = recipe.block_count if recipe.network.any_ratio else recipe.training.batch_size
        validation += validation_loader.iterate_batches(0, math.ceil(_VALIDATION_EXAMPLE_COUNT / batch_size))
    report_time = request_time = time.monotonic()
    data_seconds = 0.0
    with closing(TrainingLogger(options.curves_directory, first_step, step_count)) as logger:
        for step, batch in batches:
            data_seconds += time.monotonic() - request_time
            metrics = trainer.run_step(batch, step, step_count)
            logger.record_metrics(metrics)
            options.progress((step + 1) / step_count)
            elapsed_seconds = time.monotonic() - report_time
            if elapsed_seconds > options.report_seconds or step + 1 == step_count:
                if not metrics["loss"].isfinite():
                    raise ThinSliceError("Training diverged: the loss is not a number. Lower learning_rate.")
                states = [part.state_dict() for part in trainer.stateful_parts]
                Checkpoint(identity, step + 1, states).save_file(options.checkpoint_path)
                images = trainer.evaluate_batches(validation or [[tensor[:2] for tensor in batch]])
                logger.write_report(step + 1, data_seconds / elapsed_seconds, images, is_validation=bool(validation))
                report_time = time.monotonic()
                data_seconds = 0.0
            request_time = time.monotonic()
