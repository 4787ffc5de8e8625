"""Plain interpolation between the slices."""

import numpy as np

from ..volumes.resampling import (
    apply_through_plane_matrix,
    build_bicubic_matrix,
    build_bspline_matrix,
    build_linear_matrix,
)
from .method import Method, MethodInput, MethodOutput

_MATRIX_BUILDERS = {"bspline": build_bspline_matrix, "bicubic": build_bicubic_matrix, "linear": build_linear_matrix}


def interpolate_slices(method_name: str, voxels: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Interpolate `voxels` at `positions` along the first axis, by the method `method_name`."""
    return apply_through_plane_matrix(_MATRIX_BUILDERS[method_name](len(voxels), positions), voxels)


class InterpolationMethod(Method):
    """Cubic B-spline, Keys' bicubic or linear interpolation, by the method's name."""

    def upsample(self, voxels: np.ndarray, method_input: MethodInput) -> MethodOutput:
        """Return the slices interpolated at `method_input.positions`."""
        return MethodOutput(interpolate_slices(self.options.method, voxels, method_input.positions))
