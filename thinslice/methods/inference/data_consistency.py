"""Data consistency: iterative back-projection of the acquired slices into an upsampled volume."""

import numpy as np

from ...volumes.resampling import apply_through_plane_matrix, build_bicubic_matrix
from ..method import MethodInput


def back_project(
    upsampled: np.ndarray, voxels: np.ndarray, method_input: MethodInput, iteration_count: int = 1, weight: float = 1
) -> None:
    """Apply `iteration_count` back-projection steps to `upsampled` in place, scaled by `weight` (0 to 1).

    `voxels` are the acquired slices. Exact consistency would restore their noise, and ring where the slice profile is
    inexact, so few steps or a weight below 1 are used.
    """
    if iteration_count and weight:
        forward_matrix = method_input.slice_model.build_forward_matrix(len(voxels), method_input.positions)
        upsampling_matrix = build_bicubic_matrix(len(voxels), method_input.positions)
        iteration_matrix = np.eye(len(voxels)) - forward_matrix @ upsampling_matrix
        total = np.sum([np.linalg.matrix_power(iteration_matrix, n) for n in range(iteration_count)], 0)
        residual = apply_through_plane_matrix(-forward_matrix, upsampled, out=voxels.copy("C"))
        residual *= voxels != method_input.normalizer.mask_value  # masked voxels are not measurements
        residual[[0, -1]] = 0  # the end slices include anatomy outside the output
        apply_through_plane_matrix(weight * upsampling_matrix @ total, residual, out=upsampled)
