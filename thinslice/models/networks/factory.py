"""Builds a network from its configuration, and loads one from a model file."""

import inspect
import pkgutil

import torch

from ..cards import NetworkCard
from ..model_file import Model, build_corrupt_model_error
from ..recipe import NetworkConfig
from .fixed_factor import FixedFactorNetwork
from .generator_base import AnyRatioGenerator

type Network = AnyRatioGenerator | FixedFactorNetwork


def build_network(config: NetworkConfig) -> Network:
    """Return an untrained network. Its class takes those keys of `config` that its constructor names."""
    network_class = pkgutil.resolve_name(f"{__package__}.{config.architecture.class_path}")
    arguments = {name: getattr(config, name) for name in inspect.signature(network_class).parameters}
    if not config.depth:  # the class's default is the published depth
        arguments.pop("depth", None)
    network = network_class(**arguments)
    return network if config.any_ratio else FixedFactorNetwork(network, config.factor, config.size)


def load_network(model: Model[NetworkCard]) -> Network:
    """Return the network of `model`, with its weights."""
    try:
        network = build_network(model.card.architecture)
        network.load_state_dict({name: torch.from_numpy(array) for name, array in model.arrays.items()})
    except RuntimeError as error:
        raise build_corrupt_model_error(model.path, "its weights do not fit its architecture") from error
    return network
