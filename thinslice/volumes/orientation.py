"""Anatomical names of a volume's axes, and the canonical orientation in which every method receives a volume."""

from dataclasses import dataclass, replace

import numpy as np

from ..errors import UnsupportedScanError
from .volume import Grid, Volume

_PLANES = ("sagittal", "coronal", "axial")  # whose normals are the world's x, y and z
_TIE_BREAK = np.array([1, 1.001, 1.002])  # rounding must not decide the plane of a stack at exactly 45 degrees
_MIN_THICK_AXIS_RATIO = 1.05
MIN_THICK_SLICE_RATIO = 1.5  # slice spacing / in-plane spacing


def get_plane_name(grid: Grid, axis: int) -> str:
    """Return the anatomical plane of the slices stacked along the array axis `axis`."""
    return get_plane_for_normal(grid.directions[axis])


def get_plane_for_normal(normal: np.ndarray) -> str:
    """Return the anatomical plane whose normal is nearest to `normal`."""
    return _PLANES[_find_nearest_world_axis(normal)]


def get_orthogonal_plane(acquired: str) -> str:
    """Return a through-plane view for slices acquired in the plane `acquired`."""
    return "coronal" if acquired == "sagittal" else "sagittal"


def _find_nearest_world_axis(direction: np.ndarray) -> int:
    return int(np.argmax(np.abs(direction) * _TIE_BREAK))


def find_thick_axis(grid: Grid) -> int | None:
    """Return the array axis whose spacing is clearly the largest, if there is one."""
    _, second, largest = np.sort(grid.spacing)
    return int(np.argmax(grid.spacing)) if largest >= _MIN_THICK_AXIS_RATIO * second else None


def has_thick_slices(grid: Grid) -> bool:
    """Return whether the largest spacing is at least `MIN_THICK_SLICE_RATIO` times the median spacing."""
    return bool(grid.spacing.max() >= MIN_THICK_SLICE_RATIO * np.median(grid.spacing) * (1 - 1e-6))


def resolve_axis(grid: Grid, name: str) -> int:
    """Return the array axis for one of `settings.AXES`."""
    if name in _PLANES:
        return int(np.argmax(np.abs(grid.directions[:, _PLANES.index(name)])))
    if name != "auto":
        return "kji".index(name)
    if (axis := find_thick_axis(grid)) is None:
        sizes = " x ".join(f"{size:.3g}" for size in grid.spacing[::-1])
        raise UnsupportedScanError(
            f"No axis is thicker than the others ({sizes} mm). Name the axis and a spacing or factor."
        )
    return axis


@dataclass(frozen=True)
class Orientation:
    """An axis permutation and flips between a volume's stored layout and the canonical orientation.

    Canonically, the slice axis is first and every axis points along a positive world axis. The last axis is left-right
    where possible, so fixing its index gives sagittal planes.
    """

    order: tuple[int, ...]
    flipped_axes: tuple[int, ...]

    @classmethod
    def from_grid(cls, grid: Grid, slice_axis: int) -> "Orientation":
        """Return the orientation that makes `grid` canonical, with `slice_axis` first."""
        signs = np.array([np.sign(direction[_find_nearest_world_axis(direction)]) for direction in grid.directions])
        tie_break = 1e-3 * (grid.directions * signs[:, None]) @ [0.1, 1, 3]  # for a rotation of exactly 45 degrees
        rank = np.square(grid.directions) @ [0, 1, 2] + tie_break
        in_plane = sorted((axis for axis in range(3) if axis != slice_axis), key=lambda axis: -rank[axis])
        return cls((slice_axis, *in_plane), tuple(np.flatnonzero(signs < 0).tolist()))

    @classmethod
    def for_display(cls, grid: Grid, plane: str) -> "Orientation":
        """Return the radiological display orientation of `plane`: superior up, anterior up or left, right at left."""
        canonical = cls.from_grid(grid, resolve_axis(grid, plane))
        display_flips = {"axial": (), "coronal": canonical.order[1:2], "sagittal": canonical.order[:2]}[plane]
        return cls(canonical.order, tuple(sorted(set(canonical.flipped_axes) ^ set(display_flips))))

    def to_canonical(self, voxels: np.ndarray) -> np.ndarray:
        """Return a canonical view of `voxels`. Writing to it modifies `voxels`."""
        return np.flip(voxels, self.flipped_axes).transpose(self.order)

    def to_canonical_grid(self, grid: Grid) -> Grid:
        """Return the grid of the canonical view: the same voxels in the world."""
        origin = grid.origin.copy()
        axis_vectors = grid.axis_vectors.copy()
        for axis in self.flipped_axes:
            origin += axis_vectors[axis] * (grid.shape[axis] - 1)
            axis_vectors[axis] *= -1
        return Grid(tuple(grid.shape[axis] for axis in self.order), origin, axis_vectors[list(self.order)])

    def to_canonical_volume(self, volume: Volume) -> Volume:
        """Return `volume` with canonical voxels (a view) and the matching grid."""
        grid = self.to_canonical_grid(volume.grid)
        return replace(
            volume, voxels=self.to_canonical(volume.voxels), origin=grid.origin, axis_vectors=grid.axis_vectors
        )

    def from_canonical(self, voxels: np.ndarray) -> np.ndarray:
        """Return a view of canonical `voxels` in the stored layout."""
        return np.flip(voxels.transpose(np.argsort(self.order).tolist()), self.flipped_axes)

    def restore_layout(self, voxels: np.ndarray) -> np.ndarray:
        """Return canonical `voxels` in the stored layout, contiguous if the slice axis is stored first.

        `voxels` is overwritten, which spares a second array of its size.
        """
        stored = self.from_canonical(voxels)
        if self.order[0] != 0 or stored.flags.c_contiguous or not voxels.flags.c_contiguous:
            return stored
        result = voxels.reshape(stored.shape)
        for first in range((len(result) + 1) // 2):  # in pairs, since a flipped slice axis swaps them
            last = len(result) - 1 - first
            result[first], result[last] = stored[first].copy(), stored[last].copy()
        return result
