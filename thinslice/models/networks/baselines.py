"""The paper's comparison networks, for upsampling along the first image axis only."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .mlp_srgan import find_prime_factors


def _build_conv(in_channels: int, out_channels: int, kernel_size: int = 3) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2)


class _Residual(nn.Sequential):
    def __init__(self, *layers: nn.Module, scale: float = 1) -> None:
        super().__init__(*layers)
        self.scale = scale

    def forward(self, features: Tensor) -> Tensor:
        return features + self.scale * super().forward(features)


class _RowShuffle(nn.Module):
    """A pixel shuffle along one axis."""

    def __init__(self, step: int) -> None:
        super().__init__()
        self.step = step

    def forward(self, features: Tensor) -> Tensor:
        _, channels, rows, columns = features.shape
        split = features.reshape(-1, channels // self.step, self.step, rows, columns).transpose(2, 3)
        return split.reshape(-1, channels // self.step, rows * self.step, columns)


class SRCNN(nn.Sequential):
    """SRCNN (Dong et al.): bicubic upsampling by `factor`, followed by three convolutions."""

    channels = 1

    def __init__(self, factor: int) -> None:
        upsample = nn.Upsample(scale_factor=(factor, 1), mode="bicubic")
        super().__init__(
            upsample, _build_conv(1, 64, 9), nn.ReLU(), _build_conv(64, 32, 5), nn.ReLU(), _build_conv(32, 1, 5)
        )


class EDSR(nn.Sequential):
    """EDSR (Lim et al.): `depth` scaled residual blocks of 256 channels, followed by sub-pixel upsampling."""

    channels = 1

    def __init__(self, factor: int, depth: int = 33) -> None:
        blocks = (_Residual(_build_conv(256, 256), nn.ReLU(), _build_conv(256, 256), scale=0.1) for _ in range(depth))
        stages = (
            layer for step in find_prime_factors(factor) for layer in (_build_conv(256, 256 * step), _RowShuffle(step))
        )
        super().__init__(_build_conv(1, 256), _Residual(*blocks, _build_conv(256, 256)), *stages, _build_conv(256, 1))


class WDSR(nn.Module):
    """WDSR-B. No setting is known that gives the paper's 700,350 parameters."""

    channels = 1

    def __init__(self, factor: int, depth: int = 32) -> None:
        super().__init__()

        def build_normalized_conv(in_channels: int, out_channels: int, kernel_size: int) -> nn.Module:
            return nn.utils.parametrizations.weight_norm(_build_conv(in_channels, out_channels, kernel_size))

        blocks = (
            _Residual(
                build_normalized_conv(32, 192, 1),
                nn.ReLU(),
                build_normalized_conv(192, 25, 1),
                build_normalized_conv(25, 32, 3),
            )
            for _ in range(depth)
        )
        self.body = nn.Sequential(build_normalized_conv(1, 32, 3), *blocks, build_normalized_conv(32, factor, 3))
        self.skip = build_normalized_conv(1, factor, 5)
        self.shuffle = _RowShuffle(factor)

    def forward(self, image: Tensor) -> Tensor:
        """Map (batch, 1, row, column) to an image with `factor` times as many rows."""
        return self.shuffle(self.body(image) + self.skip(image))


class SRGAN(nn.Sequential):
    """SRGAN's generator. It upsamples both axes, as the paper's parameter count implies, and pools the columns back."""

    channels = 3

    def __init__(self, factor: int, depth: int = 16) -> None:
        def build_conv_batch_norm(out_channels: int = 64) -> list[nn.Module]:
            return [_build_conv(64, out_channels), nn.BatchNorm2d(out_channels)]

        blocks = (_Residual(*build_conv_batch_norm(), nn.PReLU(), *build_conv_batch_norm()) for _ in range(depth))
        stages = (
            layer
            for step in find_prime_factors(factor)
            for layer in (*build_conv_batch_norm(64 * step * step), nn.PixelShuffle(step), nn.PReLU())
        )
        trunk = _Residual(*blocks, *build_conv_batch_norm())
        super().__init__(
            _build_conv(3, 64, 9), nn.PReLU(), trunk, *stages, _build_conv(64, 3, 9), nn.AvgPool2d((1, factor))
        )


class _DenseBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_build_conv(64 * input_count, 64) for input_count in range(1, 6))

    def forward(self, features: Tensor) -> Tensor:
        concatenated = features
        for layer in self.layers[:-1]:
            concatenated = torch.cat([concatenated, functional.leaky_relu(layer(concatenated))], 1)
        return features + 0.2 * self.layers[-1](concatenated)


class ESRGAN(nn.Sequential):
    """ESRGAN's generator, with `depth` residual-in-residual dense blocks. Like SRGAN, it pools the columns back."""

    channels = 3

    def __init__(self, factor: int, depth: int = 23) -> None:
        blocks = (_Residual(_DenseBlock(), _DenseBlock(), _DenseBlock(), scale=0.2) for _ in range(depth))
        stages = (
            layer
            for step in find_prime_factors(factor)
            for layer in (_build_conv(64, 64 * step * step), nn.LeakyReLU(), nn.PixelShuffle(step))
        )
        output_layers = _build_conv(64, 64), nn.LeakyReLU(), _build_conv(64, 3), nn.AvgPool2d((1, factor))
        super().__init__(_build_conv(3, 64), _Residual(*blocks, _build_conv(64, 64)), *stages, *output_layers)
