"""The paper's perceptual and adversarial losses."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..errors import ThinSliceError

_POOL_AFTER = {13: (2, 4, 7, 10), 16: (2, 4, 8, 12)}  # by the number of convolutions: VGG16, VGG19


def _load_vgg_tensors(source: str) -> dict[str, Tensor]:
    path = Path(source).expanduser()
    if path.is_file() and path.suffix != ".safetensors":
        return dict(torch.load(path, "cpu", weights_only=True))
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    return load_file(path if path.is_file() else hf_hub_download(source, "model.safetensors"))


def load_vgg_features(source: str) -> nn.Sequential:
    """Return VGG16 or VGG19 up to its last convolution, before the activation."""
    try:
        tensors = _load_vgg_tensors(source)
        indices = sorted(
            int(name.split(".")[1]) for name in tensors if name.startswith("features.") and name.endswith(".weight")
        )
        layers = nn.Sequential()
        for number, index in enumerate(indices, 1):
            weight, bias = (tensors[f"features.{index}.{part}"] for part in ("weight", "bias"))
            convolution = nn.Conv2d(weight.shape[1], weight.shape[0], 3, padding=1)
            convolution.load_state_dict({"weight": weight, "bias": bias})
            layers.extend([convolution, nn.ReLU(), *([nn.MaxPool2d(2)] if number in _POOL_AFTER[len(indices)] else [])])
        del layers[-1]
    except Exception as error:  # the hub, safetensors and torch each raise their own kinds
        raise ThinSliceError(
            f"Cannot get the perceptual weights {source} ({type(error).__name__}). Give another name on the"
            " model hub, such as timm/vgg16.tv_in1k, or a file of VGG16 or VGG19 weights."
        ) from error
    return layers.eval().requires_grad_(False)


def compute_relativistic_loss(favoured: Tensor, other: Tensor) -> Tensor:
    """Return the cross entropy of calling `favoured` more real than the average `other`, and `other` less so."""
    more, less = favoured - other.mean(0, keepdim=True), other - favoured.mean(0, keepdim=True)
    return (functional.softplus(-more).mean() + functional.softplus(less).mean()) / 2
