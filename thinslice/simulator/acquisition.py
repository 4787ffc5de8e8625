"""The forward model in torch: from blocks of high-resolution anatomy to a batch of examples."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .protocols import SCORED_SAMPLES, AcquisitionParameters
from .sampling import PackedParameters


class ExampleBatch(NamedTuple):
    """Volumes are (example, slice or sample, row, column), in normalized intensity."""

    low_resolution: Tensor
    geometry: Tensor
    basis: Tensor  # (example, sample, slice * term)
    interpolated: Tensor
    ground_truth: Tensor
    lesion_weights: Tensor  # each voxel's weight in the contrast of a bright synthetic lesion

    def compute_prediction(self, coefficients: Tensor) -> Tensor:
        """Return the upsampled volumes for a generator's (example, slice, term, row, column) `coefficients`."""
        return self.interpolated + apply_through_plane(self.basis, coefficients.float().flatten(1, 2))


def unpack_parameters(parameters: PackedParameters, device: torch.device) -> list[Tensor]:
    """Copy `parameters` to `device`, and return a tensor for each field."""
    values = torch.as_tensor(parameters.values).to(device, non_blocking=True)
    fields = values.split([math.prod(shape) for shape in parameters.shapes])
    return [field.view(*shape) for field, shape in zip(fields, parameters.shapes, strict=True)]


def apply_through_plane(matrices: Tensor, voxels: Tensor) -> Tensor:
    """Apply each example's matrix along the slice axis of (example, slice, row, column) `voxels`."""
    return (matrices @ voxels.flatten(2)).unflatten(2, voxels.shape[2:])


def acquire_slices(anatomy: Tensor, parameters: AcquisitionParameters[Tensor]) -> Tensor:
    """Return thick slices of `anatomy`, with their differences in brightness, their motion and their noise."""
    slices = apply_through_plane(parameters.forward_matrix, anatomy) * parameters.slice_gain[:, :, None, None]
    for axis, shift in enumerate(parameters.slice_shift.unbind(1), 2):  # motion, to first order
        slices = slices + shift[:, :, None, None] * torch.gradient(slices, dim=axis)[0]
    slices = slices + parameters.noise
    return torch.where(parameters.is_magnitude[:, None, None, None] > 0, slices.abs(), slices)


def build_batch(
    low_resolution: Tensor, anatomy: Tensor, lesion_weights: Tensor, parameters: AcquisitionParameters[Tensor]
) -> ExampleBatch:
    """Pair `low_resolution` with the samples of `anatomy` that its slices cover."""
    return ExampleBatch(
        low_resolution,
        parameters.geometry,
        parameters.basis,
        apply_through_plane(parameters.interpolation_matrix, low_resolution),
        anatomy[:, SCORED_SAMPLES].contiguous(),
        lesion_weights[:, SCORED_SAMPLES].contiguous(),
    )
