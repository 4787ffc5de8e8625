"""The typed and validated metadata of a model file."""

from dataclasses import dataclass
from typing import Any

from ..settings import SUBJECT_PATTERN
from .dictionary_recipe import DictionaryRecipe
from .network_interface import InputSpec
from .recipe import NetworkConfig
from .recipe_file import parse_table, parse_typed_value, require_between


@dataclass(frozen=True)
class Card:
    """The metadata that every model has."""

    method: str
    description: str
    range: dict[str, tuple[float, float]]  # the supported range of each acquisition parameter
    held_out_digests: list[str]  # checksums of the subjects that it was not trained on
    subject_pattern: str  # the pattern that identified those subjects


@dataclass(frozen=True)
class NetworkCard(Card):
    """A network, which has a graph for onnxruntime and weights for torch."""

    architecture: NetworkConfig


@dataclass(frozen=True)
class GeneratorCard(NetworkCard):
    """A generator for any upsampling ratio."""

    sizes: InputSpec


@dataclass(frozen=True)
class FixedFactorSpec:
    """The upsampling factor and tile size (slices, pixels) of a fixed-factor network."""

    factor: int
    size: tuple[int, int]

    def __post_init__(self) -> None:
        require_between(self, factor=(2, 8), size=(8, 1024))


@dataclass(frozen=True)
class FixedFactorCard(NetworkCard):
    """The published MLP-SRGAN, or one of the networks that its paper compares."""

    tiles: FixedFactorSpec


@dataclass(frozen=True)
class DictionaryCard(Card):
    """A joint dictionary, for thin slices or for in-plane enlargement."""

    recipe: DictionaryRecipe
    flat: bool  # trained on a thick-slice scan's own planes, so that its patches are one pixel high


def read_card(table: dict[str, Any]) -> Card:
    """Return the card in the JSON `table`. An invalid one raises KeyError, TypeError or ThinSliceError."""
    method = parse_typed_value(table["method"], str, "method")
    architecture = table["architecture"]
    input_table = table["input"]
    common_fields = (
        method,
        parse_typed_value(table["description"], str, "description"),
        parse_typed_value(table.get("range", {}), dict[str, tuple[float, float]], "range"),
        list(table.get("held_out", [])),
        table.get("recipe", {}).get("data", {}).get("subject", SUBJECT_PATTERN),
    )
    if method == "dictionary":
        return DictionaryCard(
            *common_fields, parse_typed_value(architecture, DictionaryRecipe, "architecture"), bool(input_table["flat"])
        )
    network = parse_typed_value(architecture, NetworkConfig, "architecture")
    if network.any_ratio:
        return GeneratorCard(*common_fields, network, parse_table(input_table, InputSpec))
    return FixedFactorCard(*common_fields, network, parse_table(input_table, FixedFactorSpec))
