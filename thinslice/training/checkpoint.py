"""A run's state on disk, from which it resumes."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from ..errors import ThinSliceError
from ..io.atomic_write import write_atomically
from ..models.migration import migrate_checkpoint_identity
from ..models.recipe import Recipe
from ..models.recipe_file import parse_table
from .volume_cache import CorpusEntry


class IncompatibleCheckpointError(ThinSliceError):
    """The checkpoint at `path` cannot continue this run."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged, or from another recipe or other data. Delete it, or name another model.")


@dataclass(frozen=True)
class RunIdentity:
    """What a run must share with a checkpoint to resume from it."""

    recipe: Recipe
    volume_checksums: list[int]
    process_count: int
    is_migrated: bool = False  # from a release that packed volumes differently, so that only their count can match

    @classmethod
    def from_run(cls, recipe: Recipe, corpus: Sequence[CorpusEntry], process_count: int) -> "RunIdentity":
        """Identify a run. The card's texts do not change the weights, so they are left out."""
        recipe = replace(recipe, description="", licence="", credit="")
        return cls(recipe, [entry.checksum for entry in corpus], process_count)

    def matches_run(self, run: "RunIdentity") -> bool:
        """Return whether `run` may resume from the checkpoint that has this identity."""
        if self.is_migrated and len(self.volume_checksums) == len(run.volume_checksums):
            return (self.recipe, self.process_count) == (run.recipe, run.process_count)
        return self == run


@dataclass(frozen=True)
class Checkpoint:
    """The states of a Trainer's `stateful_parts` after `step` steps."""

    identity: RunIdentity
    step: int
    states: list[dict[str, Any]]

    def save_file(self, path: Path) -> None:
        """Write the checkpoint atomically."""
        identity = {
            "recipe": asdict(self.identity.recipe),
            "volumes": self.identity.volume_checksums,
            "processes": self.identity.process_count,
        }
        with write_atomically(path) as temporary_path:
            torch.save({"identity": json.dumps(identity), "step": self.step, "parts": self.states}, temporary_path)

    @classmethod
    def from_file(cls, path: Path, device: torch.device) -> "Checkpoint":
        """Read a checkpoint onto `device`. Recipe keys that it lacks take their defaults."""
        try:
            stored = torch.load(path, device, weights_only=True)
            migrated_table = migrate_checkpoint_identity(stored["identity"])
            table = migrated_table or json.loads(stored["identity"])
            recipe = parse_table(table["recipe"], Recipe)
            identity = RunIdentity(recipe, table["volumes"], table["processes"], is_migrated=bool(migrated_table))
            return cls(identity, int(stored["step"]), stored["parts"])
        except Exception as error:  # torch raises many types on damaged bytes
            raise IncompatibleCheckpointError(path) from error
