"""MLP-SRGAN as published. The modules are named as in the authors' checkpoints, so that those load as they are."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

_PATCH_SIZE = 8
_TOKEN_WIDTH = 3 * _PATCH_SIZE**2
_ENCODER_LAYERS = 12
_RESIDUAL_SCALE = 0.2


def find_prime_factors(number: int) -> Iterator[int]:
    """Yield the prime factors of `number` in ascending order, with repeats."""
    for prime in range(2, number + 1):
        while number % prime == 0:
            number //= prime
            yield prime


class _NormedResidual(nn.Module):
    def __init__(self, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.fn = nn.Sequential(first, nn.GELU(), nn.Identity(), second)
        self.norm = nn.LayerNorm(_TOKEN_WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens + self.fn(self.norm(tokens))


class _Mixer(nn.Module):
    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.rows = size[0] // _PATCH_SIZE
        self.columns = size[1] // _PATCH_SIZE
        token_count = self.rows * self.columns
        layers = [
            nn.Sequential(
                _NormedResidual(nn.Conv1d(token_count, 4 * token_count, 1), nn.Conv1d(4 * token_count, token_count, 1)),
                _NormedResidual(nn.Linear(_TOKEN_WIDTH, _TOKEN_WIDTH // 2), nn.Linear(_TOKEN_WIDTH // 2, _TOKEN_WIDTH)),
            )
            for _ in range(_ENCODER_LAYERS)
        ]
        self.model = nn.Sequential(
            nn.Identity(), nn.Linear(_TOKEN_WIDTH, _TOKEN_WIDTH), *layers, nn.LayerNorm(_TOKEN_WIDTH)
        )

    def forward(self, image: Tensor) -> Tensor:
        patches = image.reshape(-1, 3, self.rows, _PATCH_SIZE, self.columns, _PATCH_SIZE).permute(0, 2, 4, 3, 5, 1)
        mixed = self.model(patches.reshape(-1, self.rows * self.columns, _TOKEN_WIDTH))
        patches = mixed.reshape(-1, self.rows, self.columns, _PATCH_SIZE, _PATCH_SIZE, 3).permute(0, 5, 1, 3, 2, 4)
        return patches.reshape(-1, 3, self.rows * _PATCH_SIZE, self.columns * _PATCH_SIZE)


class _ScaledResidual(nn.Module):
    def __init__(self, *blocks: nn.Module) -> None:
        super().__init__()
        self.mlp_blocks = nn.Sequential(*blocks)

    def forward(self, image: Tensor) -> Tensor:
        return image + _RESIDUAL_SCALE * self.mlp_blocks(image)


class MlpSrganGenerator(nn.Module):
    """The generator D-`depth`. It upsamples both axes, then selective downsampling restores the in-plane one."""

    channels = 3

    def __init__(self, depth: int = 1, factor: int = 4, size: tuple[int, int] = (64, 256)) -> None:
        super().__init__()
        rmrdbs = (_ScaledResidual(*(_ScaledResidual(_Mixer(size)) for _ in range(3))) for _ in range(depth))
        self.res_blocks = nn.Sequential(*rmrdbs)
        self.conv2 = nn.Conv2d(3, 64, 3, padding=1)
        self.upsampling = nn.Sequential()
        self.conv3 = nn.Sequential()
        for step in find_prime_factors(factor):
            self.upsampling.extend([nn.Conv2d(64, 64 * step**2, 3, padding=1), nn.LeakyReLU(), nn.PixelShuffle(step)])
            self.conv3.extend([nn.Conv2d(64, 64, 2 * step + 1, (1, step), step), nn.LeakyReLU()])
        self.conv3.append(nn.Conv2d(64, 3, 3, padding=1))

    def upsample_features(self, mixed: Tensor) -> Tensor:
        """Apply the convolutions. They are nine tenths of the computation and local, so they can run on a crop."""
        return self.conv3(self.upsampling(self.conv2(mixed)))

    def forward(self, image: Tensor) -> Tensor:
        """Map (batch, 3, row, column) of `size` to an image with `factor` times as many rows."""
        return self.upsample_features(self.res_blocks(image))


class Discriminator(nn.Sequential):
    """A PatchGAN discriminator, with one logit for each 16 x 16 patch."""

    def __init__(self) -> None:
        super().__init__()
        channels = 3
        for filters in (64, 128, 256, 512):
            for stride in (1, 2):
                normalisation = [nn.BatchNorm2d(filters)] if len(self) else []
                self.extend([nn.Conv2d(channels, filters, 3, stride, 1), *normalisation, nn.LeakyReLU(0.2)])
                channels = filters
        self.append(nn.Conv2d(channels, 1, 3, padding=1))


def normalize_for_vgg(grey: Tensor) -> Tensor:
    """Broadcast grey images in [0, 1] to three channels, standardized with the ImageNet statistics."""
    mean, std = _get_vgg_statistics(grey)
    return (grey - mean) / std


def convert_to_grey(colour: Tensor) -> Tensor:
    """Undo `normalize_for_vgg` on (batch, 3, row, column), and return the luminance as one channel."""
    mean, std = _get_vgg_statistics(colour)
    luminance = torch.tensor([0.299, 0.587, 0.114], device=colour.device)[:, None, None]
    return ((colour * std + mean) * luminance).sum(1, keepdim=True)


def _get_vgg_statistics(like: Tensor) -> Tensor:
    return torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], device=like.device)[:, :, None, None]
