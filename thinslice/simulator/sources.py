"""Source volumes and their derived maps, held on the training device for trilinear sampling."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .packing import FOREGROUND_THRESHOLD, PackedVolume, build_lanczos_matrix

BYTES_PER_VOXEL = 22  # of a packed volume, with its oversampled copy and its maps
_SHELL_VOXELS = 22  # around a volume, for the synthetic scalp
_DENOISING_WEIGHTS = (0, 0.4, 0.75)  # of successive FLAIR volumes


class VolumeStore:
    """Volumes of different shapes in one flat tensor, so that one kernel samples a whole batch."""

    def __init__(self, shapes: Sequence[tuple[int, ...]], dtype: torch.dtype, device: torch.device) -> None:
        sizes = [math.prod(shape) for shape in shapes]
        self._shapes = torch.tensor(shapes, device=device)
        self._offsets = torch.tensor(np.cumsum([0, *sizes[:-1]]), device=device)
        self._values = torch.empty(sum(sizes), dtype=dtype, device=device)
        self.volumes = [part.view(shape) for part, shape in zip(self._values.split(sizes), shapes, strict=True)]

    @classmethod
    def from_array(cls, array: np.ndarray, device: torch.device) -> "VolumeStore":
        """Store each volume along the first axis of a half-precision `array`."""
        store = cls([array.shape[1:]] * len(array), torch.half, device)
        store._values.copy_(torch.from_numpy(array).flatten())
        return store

    def sample_trilinear(self, volume_index: Tensor, coordinates: Sequence[Tensor]) -> Tensor:
        """Sample each example's volume at a voxel coordinate per axis. Points outside take the nearest face's value."""
        shape = self._shapes[volume_index.long()][:, :, None, None, None]
        strides = shape[:, 1] * shape[:, 2], shape[:, 2], 1
        first_corner = self._offsets[volume_index.long()][:, None, None, None]
        fractions = []
        for axis, coordinate in enumerate(coordinates):
            coordinate = torch.minimum(coordinate.clamp(min=0), shape[:, axis] - 1.001)
            lower_index = coordinate.floor()
            first_corner = first_corner + lower_index.long() * strides[axis]
            fractions.append(coordinate - lower_index)

        def interpolate_axis(offset: Tensor | int, axis: int) -> Tensor:
            if axis == 3:
                return self._values.index_select(0, (first_corner + offset).flatten()).view_as(first_corner).float()
            lower = interpolate_axis(offset, axis + 1)
            return lower.lerp_(interpolate_axis(offset + strides[axis], axis + 1), fractions[axis])

        return interpolate_axis(0, 0)


class SourceVolumes:
    """For each volume: its intensities, how uniform its tissue is, and the distance from its outline."""

    def __init__(self, volumes: Sequence[PackedVolume], device: torch.device) -> None:
        shapes = [volume.quantized_voxels.shape for volume in volumes]
        self.spacings_mm = torch.tensor([volume.spacing for volume in volumes], device=device).float()
        self._images = VolumeStore([tuple(2 * size + 4 for size in shape) for shape in shapes], torch.half, device)
        self._homogeneities = VolumeStore(shapes, torch.uint8, device)
        padded_shapes = [tuple(size + 2 * _SHELL_VOXELS for size in shape) for shape in shapes]
        self._distances = VolumeStore(padded_shapes, torch.uint8, device)
        for index, volume in enumerate(volumes):
            voxels = (torch.tensor(volume.quantized_voxels, device=device) / 255) ** 2  # 1 is the volume's peak
            foreground = voxels * volume.peak > FOREGROUND_THRESHOLD
            self._distances.volumes[index].copy_(_encode_outline_distance(volume, voxels))
            # 3-D FLAIR is noisier than the 2-D scans that it stands for.
            if volume.summary.is_flair and (weight := _DENOISING_WEIGHTS[index % len(_DENOISING_WEIGHTS)]):
                voxels = voxels.lerp(_denoise_nonlocal_means(voxels, foreground), weight)
            self._homogeneities.volumes[index].copy_(_encode_homogeneity(voxels, foreground))
            self._images.volumes[index].copy_(_oversample_twice(functional.pad(voxels, [1] * 6)))

    def sample_image(self, volume_index: Tensor, coordinates: Sequence[Tensor]) -> Tensor:
        """Return intensities as fractions of each volume's peak."""
        return self._images.sample_trilinear(volume_index, [2 * coordinate + 2.5 for coordinate in coordinates])

    def sample_homogeneity(self, volume_index: Tensor, coordinates: Sequence[Tensor]) -> Tensor:
        """Return 1 in uniform tissue, and nearly 0 at edges."""
        return self._homogeneities.sample_trilinear(volume_index, coordinates) / 255

    def sample_distance_mm(self, volume_index: Tensor, coordinates: Sequence[Tensor]) -> Tensor:
        """Return the signed distance from the outline, from -4 inside to 21.5 outside."""
        shifted = [coordinate + _SHELL_VOXELS for coordinate in coordinates]
        return self._distances.sample_trilinear(volume_index, shifted) / 10 - 4


def build_blur_matrices(size: int, sigmas: Tensor) -> Tensor:
    """Return a (size, size) Gaussian blur matrix for each of `sigmas`, which are in samples."""
    indices = torch.arange(size, device=sigmas.device)
    exponents = -0.5 * ((indices[:, None] - indices) / sigmas.clamp(min=1e-2)[:, None, None]) ** 2
    return exponents.masked_fill(exponents < -20, -torch.inf).softmax(2)  # denormal weights are slow on a CPU


def _blur_gaussian(voxels: Tensor, sigma: float) -> Tensor:
    for _ in range(3):
        voxels = (voxels @ build_blur_matrices(voxels.shape[-1], voxels.new_tensor([sigma]))[0].T).permute(2, 0, 1)
    return voxels


def _oversample_twice(voxels: Tensor) -> Tensor:
    """Resample with a windowed sinc, sharpened to compensate for the trilinear sampling that follows."""
    for _ in range(3):
        weights = build_lanczos_matrix(voxels.shape[-1], 2 * voxels.shape[-1])
        weights -= 0.1 * np.diff(np.pad(weights, [(1, 1), (0, 0)], "edge"), 2, axis=0)
        voxels = (voxels @ voxels.new_tensor(weights).T).permute(2, 0, 1)
    return voxels


def _denoise_nonlocal_means(voxels: Tensor, foreground: Tensor) -> Tensor:
    """Average each voxel with those within about two voxels whose 3 x 3 x 3 neighbourhoods are alike."""
    variance = (1.48 * (voxels - _blur_gaussian(voxels, 1.0))[foreground].abs().median()) ** 2 + 1e-12
    weighted_sum = 0.5 * voxels
    weight_sum = torch.full_like(voxels, 0.5)
    axes = (0, 1, 2)
    for offset in np.argwhere(np.ones((5, 5, 5)))[:62] - 2:  # each offset also serves its opposite
        if np.square(offset).sum() <= 5:
            shifted = voxels.roll(offset.tolist(), axes)
            distance = (shifted - voxels).square_()
            for axis in axes:
                distance = distance.roll(1, axis).add_(distance.roll(-1, axis)).add_(distance)
            weight = distance.div_(27 * variance).sub_(2).clamp_(0, 30).div_(-1.5).exp_()
            weighted_sum += (weight * voxels).roll((-offset).tolist(), axes).addcmul_(weight, shifted)
            weight_sum += weight.roll((-offset).tolist(), axes).add_(weight)
    return weighted_sum / weight_sum * (voxels > 0)


def _encode_homogeneity(voxels: Tensor, foreground: Tensor) -> Tensor:
    smooth = _blur_gaussian(voxels, 0.8)
    local_mean = _blur_gaussian(smooth, 1.5)
    variation = (_blur_gaussian(smooth**2, 1.5) - local_mean**2).clamp(min=0).sqrt() / (local_mean + 0.02)
    return (330 / (1 + (variation / (variation[foreground].median() + 1e-6)) ** 4)).clamp(5, 255).byte()


def _encode_outline_distance(volume: PackedVolume, voxels: Tensor) -> Tensor:
    """Return 10 * (signed distance in mm + 4), padded by _SHELL_VOXELS. It is estimated from the blurred mask."""
    mask = voxels > 0 if volume.summary.is_skull_stripped else torch.tensor(volume.outline_mask, device=voxels.device)
    padded = functional.pad(mask.float(), [_SHELL_VOXELS] * 6)

    def estimate_distance_mm(sigma: float) -> Tensor:
        coverage = _blur_gaussian(padded, sigma).clamp(1e-6, 1 - 1e-6)
        return -sigma * float(np.mean(volume.spacing)) * math.sqrt(2) * torch.erfinv(2 * coverage - 1)

    near = estimate_distance_mm(1.2)
    distance_mm = near.lerp(estimate_distance_mm(6).clamp(min=3), ((near - 2) / 2).clamp(0, 1))
    return (10 * (distance_mm + 4)).clamp(0, 255).round().byte()
