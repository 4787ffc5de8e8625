"""One interface for the published networks, which enlarge by a fixed factor."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from .mlp_srgan import MlpSrganGenerator, convert_to_grey, normalize_for_vgg


class FixedFactorNetwork(nn.Module):
    """Maps grey tiles of `size`, in [0, 1], to grey tiles with `factor` times as many rows."""

    free_axes: ClassVar = {"tiles": [0], "output": [0, 2, 3]}
    memory_format = torch.channels_last

    def __init__(self, core: Any, factor: int, size: tuple[int, int]) -> None:
        super().__init__()
        self.core = core
        self.factor = factor
        self.size = size

    def get_input_spec(self) -> dict[str, Any]:
        """Return the card's `input` table: what a runtime must know to feed this network."""
        return {"factor": self.factor, "size": list(self.size)}

    def make_example_inputs(self) -> dict[str, Tensor]:
        """Return inputs with which to trace `forward`."""
        return {"tiles": torch.zeros(2, 1, *self.size), "box": torch.tensor([1, self.size[0] - 1, 1, self.size[1] - 1])}

    def forward_colour(self, tiles: Tensor) -> Tensor:
        """Return the whole output in VGG's normalized colour, in which the losses are computed."""
        if self.core.channels == 3:
            return self.core(normalize_for_vgg(tiles))
        return normalize_for_vgg(self.core(tiles))

    def forward(self, tiles: Tensor, box: Tensor) -> Tensor:
        """Return the output within `box` (first row, end row, first column, end column), so background costs little."""
        if isinstance(self.core, MlpSrganGenerator):
            mixed = self.core.res_blocks(normalize_for_vgg(tiles))
            return convert_to_grey(self.core.upsample_features(mixed[:, :, box[0] : box[1], box[2] : box[3]]))
        output = convert_to_grey(self.forward_colour(tiles))
        return output[:, :, box[0] * self.factor : box[1] * self.factor, box[2] : box[3]]
