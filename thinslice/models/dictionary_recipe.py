"""The hyperparameters of a sparse-coding dictionary."""

from dataclasses import asdict, dataclass
from typing import Any

from ..errors import ThinSliceError
from ..settings import require_choice
from .recipe_file import load_recipe, parse_table, require_between

TASKS = ("slices", "in-plane")
DEGRADATIONS = ("fourier", "bicubic")
WEIGHTINGS = ("paper", "yang")
SEARCH_PARAMETERS = ("balance", "overlap", "patch_size", "samples")
SEARCH_TABLE_FILENAME = "results.csv"
BEST_DICTIONARY_FILENAME = "best.thinslice"


@dataclass(frozen=True)
class DictionaryRecipe:
    """A dictionary's recipe. Its field names are stored keys. `balance` is the L1 weight of the lasso."""

    description: str = ""
    licence: str = ""
    credit: str = ""
    task: str = "slices"
    factor: int = 2  # in-plane only, like the degradation
    degradation: str = "fourier"
    balance: float = 0.1
    patch_size: int = 4
    overlap: int = 2
    samples: int = 150_000
    atoms: int = 512
    weighting: str = "paper"
    back_projections: int = 1
    noise: float = 0.0
    solver_steps: int = 1500
    seed: int = 0

    def __post_init__(self) -> None:
        for name, choices in (("task", TASKS), ("degradation", DEGRADATIONS), ("weighting", WEIGHTINGS)):
            require_choice(name, getattr(self, name), choices)
        require_between(self, factor=(2, 4), balance=(1e-4, 0.99), patch_size=(2, 16), atoms=(8, 4096), noise=(0, 0.5))
        require_between(self, samples=(1, 2e6), back_projections=(0, 100), solver_steps=(0, 1e6), seed=(0, 2**32))
        if not 0 <= self.overlap < self.patch_size:
            raise ThinSliceError(
                f"The overlap ({self.overlap}) must be below the patch size ({self.patch_size}), and not negative."
            )
        if self.samples < self.atoms:
            raise ThinSliceError(f"{self.samples} samples cannot train {self.atoms} atoms. Ask for more samples.")

    @classmethod
    def from_name_or_file(cls, name_or_file: str, **overrides: Any) -> "DictionaryRecipe":
        """Load a shipped recipe or a TOML file, and apply those `overrides` that are not None."""
        table = asdict(load_recipe(name_or_file, cls, "dictionary"))
        return parse_table(table | {key: value for key, value in overrides.items() if value is not None}, cls)
