"""Self-ensemble (test-time augmentation). Errors differ between flipped and transposed views, so they average out."""

from collections.abc import Callable

import numpy as np

# Model cards store a count of these. Output slices are symmetric about the input slices, so flipping is valid.
VIEW_TRANSFORMS: list[Callable[[np.ndarray], np.ndarray]] = [
    lambda voxels: voxels,
    lambda voxels: voxels.swapaxes(1, 2),
    lambda voxels: np.flip(voxels),
    lambda voxels: np.flip(voxels).swapaxes(1, 2),
]
_SMOOTHING_SIGMA = 1.0  # voxels


class RunningStd:
    """Accumulates the voxelwise standard deviation of volumes that are added one at a time."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._count = 0
        self._sum = np.zeros(shape, np.float32)
        self._squares = np.zeros(shape, np.float32)

    def add_sample(self, voxels: np.ndarray) -> None:
        """Add `voxels` to the running sums."""
        self._count += 1
        self._sum += voxels
        for squares, plane in zip(self._squares, voxels, strict=True):
            squares += np.square(plane)

    def compute_smoothed_std(self) -> np.ndarray:
        """Return the standard deviation, overwriting the sums. Few samples give a noisy variance, so it is smoothed."""
        from scipy.ndimage import gaussian_filter  # slow to import

        for squares, total in zip(self._squares, self._sum, strict=True):
            squares[:] = (squares - np.square(total) / self._count) / (self._count - 1)
        variance = gaussian_filter(self._squares, _SMOOTHING_SIGMA, truncate=2, output=self._sum)
        return np.sqrt(np.maximum(variance, 0, out=variance), out=variance)
