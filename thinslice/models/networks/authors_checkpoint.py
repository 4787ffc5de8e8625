"""Converting a checkpoint of the MLP-SRGAN authors into a model file."""

import re
from pathlib import Path

import torch

from ...errors import ThinSliceError
from ..recipe import NetworkConfig
from .export import export_network
from .factory import build_network


def import_checkpoint(checkpoint: Path, model_path: Path) -> int:
    """Convert the generator in `checkpoint` to the model file `model_path`, and return its depth."""
    if not checkpoint.is_file():
        raise ThinSliceError(f"No such file: {checkpoint}. Check the name.")
    invalid_checkpoint_error = ThinSliceError(
        f"Not an MLP-SRGAN generator checkpoint, or a damaged one: {checkpoint}. It must hold the generator's tensors"
        " and nothing else."
    )
    try:
        stored = torch.load(checkpoint, "cpu", weights_only=True)
        tensors = {name.removeprefix("module."): tensor for name, tensor in stored.items()}  # saved from several GPUs
        depth = len({match[1] for name in tensors if (match := re.match(r"res_blocks\.(\d+)\.", name))})
        config = NetworkConfig(kind="mlp-srgan", depth=depth)
        network = build_network(config)
        network.get_submodule("core").load_state_dict(
            {name: tensor for name, tensor in tensors.items() if not name.startswith("conv1.")}
        )
    except Exception as error:  # torch raises many exception types on invalid data
        raise invalid_checkpoint_error from error
    card = {
        "description": f"The published MLP-SRGAN (D-{depth}), imported from a checkpoint.",
        "licence": "The checkpoint's own",
    }
    export_network(network, config, card, model_path)
    return depth
