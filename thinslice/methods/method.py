"""The method interface. To add a method, subclass `Method` in its own module and list it in `settings.METHODS`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from importlib import import_module
from typing import ClassVar

import numpy as np

from ..errors import ThinSliceError
from ..models.cards import Card
from ..models.model_file import Model
from ..models.runtime import Device
from ..progress import ProgressCallback, ignore_progress
from ..settings import METHODS, CommonOptions, ComparisonOptions, UpsampleOptions, get_option_specs
from ..volumes.intensity import IDENTITY_NORMALIZER, IntensityNormalizer
from ..volumes.slice_model import SliceModel


@dataclass(frozen=True)
class MethodInput:
    """The acquisition geometry, output positions and intensity normalization for one call of a method."""

    slice_model: SliceModel
    positions: np.ndarray  # of the new slices; acquired slice i lies at i
    in_plane_spacing_mm: tuple[float, ...]  # mm along the two in-plane axes
    normalizer: IntensityNormalizer = IDENTITY_NORMALIZER
    progress: ProgressCallback = ignore_progress
    uncertainty: bool = False  # whether to estimate an uncertainty map too


@dataclass(frozen=True)
class MethodOutput:
    """The output of a method. The arrays are float32, in the scan's intensity units."""

    voxels: np.ndarray
    uncertainty: np.ndarray | None = None
    device: Device = Device()
    notices: tuple[str, ...] = ()
    adapted: bool = False


class Method(ABC):
    """An upsampling method. It operates on arrays with the slice axis first, independently of files and nodes."""

    supported_options: ClassVar[tuple[str, ...]] = ()  # the method-specific options that it supports
    is_learned: ClassVar[bool] = False  # if True, it needs `MethodInput.normalizer` and interleave correction
    model: Model[Card] | None = None
    supports_uncertainty = False

    def __init__(self, options: UpsampleOptions) -> None:
        """Store `options`. Subclasses load their model here, so that errors are raised before any computation."""
        self.options = options

    @property
    def label(self) -> str:
        """The method and its model, as tables name them."""
        return f"{self.options.method} ({self.model.name})" if self.model else self.options.method

    @abstractmethod
    def upsample(self, voxels: np.ndarray, method_input: MethodInput) -> MethodOutput:
        """Return the slices at `method_input.positions`, from `voxels` shaped (slice, row, column)."""


def get_method_class(name: str) -> type[Method]:
    """Return the class for one of `settings.METHODS`."""
    module, _, class_name = METHODS[name].rpartition(".")
    return getattr(import_module(f".{module}", __package__), class_name)


def list_learned_methods() -> list[str]:
    """Return the names of the methods that have models."""
    return [name for name in METHODS if get_method_class(name).is_learned]


def create_method(options: UpsampleOptions) -> Method:
    """Instantiate `options.method`. Raise ThinSliceError for an option that it would ignore."""
    _require_supported_options(options, [options.method])
    return get_method_class(options.method)(options)


def build_method_options(specification: str, common_options: CommonOptions) -> UpsampleOptions:
    """Return the options for "METHOD" or "METHOD:MODEL", with those of `common_options` that the method supports."""
    method_options = UpsampleOptions(specification)
    supported = get_method_class(method_options.method).supported_options
    shared = [
        name for name, spec in get_option_specs(CommonOptions).items() if not spec.method_specific or name in supported
    ]
    return replace(method_options, **{name: getattr(common_options, name) for name in shared})


def resolve_methods(comparison: ComparisonOptions) -> list[UpsampleOptions]:
    """Return the options of each distinct method in `comparison`. Each set option must apply to at least one."""
    if not comparison.methods:
        raise ThinSliceError("No method was chosen. Choose at least one.")
    resolved = list(
        dict.fromkeys(build_method_options(specification, comparison) for specification in comparison.methods)
    )
    _require_supported_options(comparison, [options.method for options in resolved])
    for options in resolved:
        create_method(options)
    return resolved


def _require_supported_options(common_options: CommonOptions, methods: list[str]) -> None:
    for option in common_options.list_method_specific_options():
        if not any(option in get_method_class(name).supported_options for name in methods):
            supporting_methods = " and ".join(
                name for name in METHODS if option in get_method_class(name).supported_options
            )
            raise ThinSliceError(
                f"The option {option} applies to {supporting_methods},"
                f" not to {' or '.join(dict.fromkeys(methods))}. Leave it out."
            )
