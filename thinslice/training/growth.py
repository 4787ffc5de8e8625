"""Grows a trained generator into a wider and deeper one that computes the same function."""

import torch
from torch import Tensor

from ..errors import ThinSliceError
from ..models.cards import NetworkCard
from ..models.model_file import Model
from ..models.networks.factory import Network, build_network, load_network
from ..models.recipe import NetworkConfig


@torch.no_grad()
def grow_network(parent: Model[NetworkCard], config: NetworkConfig) -> Network:
    """Return a network of `config` with the weights of `parent`. New channels are random, and nothing reads them."""
    _validate_growth(parent.card.architecture, config)
    network = build_network(config)
    parent_weights = load_network(parent).state_dict()
    for name, weight in network.named_parameters():
        if name.startswith("condition.2"):  # three vectors, end to end
            parent_vectors = parent_weights[name].unflatten(0, (3, -1))
            _copy_weights(weight.unflatten(0, (3, -1)).transpose(0, 1), parent_vectors.transpose(0, 1))
        elif name in parent_weights:
            _copy_weights(weight, parent_weights[name])
        elif ".second." in name or ".restore." in name:  # a new block's last layer
            weight.zero_()
    return network


def _copy_weights(weight: Tensor, parent_weight: Tensor) -> None:
    weight[: len(parent_weight)] = 0
    weight[tuple(map(slice, parent_weight.shape))] = parent_weight


def _validate_growth(parent: NetworkConfig, child: NetworkConfig) -> None:
    fixed_keys = set(parent.architecture.keys) - {"channels", "mixer_width", "blocks", "views"}
    has_same_layout = all(getattr(parent, key) == getattr(child, key) for key in fixed_keys)
    is_wider = child.channels >= parent.channels and child.mixer_width >= parent.mixer_width
    is_deeper = child.blocks.startswith(parent.blocks) and not child.blocks[len(parent.blocks) :].startswith(("*", "g"))
    is_same_generator = parent.any_ratio and parent.kind == child.kind
    if not (is_same_generator and has_same_layout and is_wider and is_deeper):
        raise ThinSliceError(
            f"To grow, [network] must be that of start_from (kind {parent.kind}, {parent.channels} channels, blocks"
            f" {parent.blocks!r}), with as many channels or more, and any new blocks at the end."
        )
