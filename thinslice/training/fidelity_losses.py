"""The losses that train a faithful generator. Volumes are (example, sample, row, column)."""

import torch
from torch import Tensor
from torch.nn import functional

from ..models.networks.training_utils import compute_rms

_INVENTION_TOLERANCE = 0.05  # normalized intensity beyond the nearby ground truth
_LOCAL_MEAN_PIXELS = 12


def compute_dimming_loss(error: Tensor, lesion_weights: Tensor) -> Tensor:
    """Return the contrast lost from synthetic lesions, given `error` = ground truth - prediction.

    The least RMS error is reached by dimming whatever is uncertain. The loss is taken against the local mean error, so
    that brightening everything earns nothing.
    """
    local_mean = functional.avg_pool2d(error, _LOCAL_MEAN_PIXELS, ceil_mode=True)
    local_mean = local_mean.repeat_interleave(_LOCAL_MEAN_PIXELS, 2).repeat_interleave(_LOCAL_MEAN_PIXELS, 3)
    return (lesion_weights * (error - local_mean[:, :, : error.shape[2], : error.shape[3]]).relu()).mean()


def compute_local_bounds(ground_truth: Tensor) -> tuple[Tensor, Tensor]:
    """Return the minimum and the maximum within two samples and one pixel: about a millimetre."""

    def dilate_volumes(voxels: Tensor) -> Tensor:
        for axis in (1, 1, 2, 3):
            voxels = torch.maximum(voxels, torch.maximum(voxels.roll(1, axis), voxels.roll(-1, axis)))
        return voxels

    return -dilate_volumes(-ground_truth), dilate_volumes(ground_truth)


def compute_invention_loss(prediction: Tensor, minimum: Tensor, maximum: Tensor) -> Tensor:
    """Return the mean excess over the local bounds. Without it, the dimming loss turns bright spots into lesions."""
    return (torch.maximum(prediction - maximum, minimum - prediction) - _INVENTION_TOLERANCE).relu().mean()


def compute_distillation_loss(prediction: Tensor, ground_truth: Tensor, target: Tensor) -> Tensor:
    """Return the RMS error against `ground_truth`, with a gradient of that size which pulls towards `target`."""
    error = compute_rms(prediction.detach() - ground_truth)
    attraction = compute_rms(prediction - target).square() / (2 * error)
    return (error + attraction - attraction.detach()).mean()
