"""Interleave correction. Slices are often acquired in two to four passes, which differ in gain and position.

A learned method would sharpen that difference as anatomy, so it is removed first.
"""

from dataclasses import dataclass

import numpy as np

from ..volumes.parallel import get_core_count, map_parallel


@dataclass(frozen=True)
class InterleaveArtifact:
    """The gain and in-plane motion of the slices relative to their mean. Slice i has entry i modulo the length."""

    gains: tuple[float, ...] = (0,)
    translations_mm: tuple[tuple[float, float], ...] = ((0, 0),)  # along the in-plane axes
    rotations_radians: tuple[float, ...] = (0,)
    pivot_mm: tuple[float, float] = (0, 0)  # from the first voxel
    pass_count: int = 1

    @property
    def gain_range(self) -> float:
        """The largest difference in gain between two passes."""
        return float(np.ptp(self.gains))

    @property
    def translation_range_mm(self) -> float:
        """The largest distance between two passes."""
        translations_mm = np.array(self.translations_mm)
        differences_mm = translations_mm - translations_mm[:, None]
        return float(np.linalg.norm(differences_mm, axis=2).max())

    @property
    def has_motion(self) -> bool:
        """Whether a translation or a rotation is nonzero."""
        return bool(np.any(self.translations_mm)) or any(self.rotations_radians)

    def __bool__(self) -> bool:
        return any(self.gains) or self.has_motion

    def describe(self) -> str:
        """Return a notice with the largest differences between the passes."""
        components = {
            f"{100 * self.gain_range:.1f}% in brightness": self.gain_range,
            f"{self.translation_range_mm:.2f} mm in position": self.translation_range_mm,
            f"{np.degrees(np.ptp(self.rotations_radians)):.2f} degrees in angle": any(self.rotations_radians),
        }
        summary = " and ".join(text for text, size in components.items() if size)
        if self.pass_count == 2:
            return f"Odd and even slices differed by {summary}. Both were corrected to their mean."
        return f"The slices of {self.pass_count} passes differed by up to {summary}. All were corrected to their mean."

    def correct_voxels(
        self, voxels: np.ndarray, in_plane_spacing_mm: tuple[float, ...], background: float
    ) -> np.ndarray:
        """Return `voxels`, shaped (slice, row, column), without the motion and the gain above `background`."""
        gains = np.resize(np.array(self.gains, np.float32), len(voxels))[:, None, None]
        aligned = self.align_slices(voxels, in_plane_spacing_mm, order=3)
        return (aligned - np.float32(background)) / (1 + gains) + np.float32(background)

    def align_slices(self, voxels: np.ndarray, in_plane_spacing_mm: tuple[float, ...], order: int) -> np.ndarray:
        """Resample the slices to their mean position, with splines of `order` (0 for labels)."""
        if not self.has_motion:
            return voxels
        from scipy import ndimage  # slow to import

        def align_slice(index: int) -> np.ndarray:
            phase = index % len(self.gains)
            spacing_mm = np.array(in_plane_spacing_mm)
            cos = np.cos(self.rotations_radians[phase])
            sin = np.sin(self.rotations_radians[phase])
            rotation = np.array([[cos, -sin], [sin, cos]])
            offset = self.pivot_mm - rotation @ self.pivot_mm + np.array(self.translations_mm[phase])
            matrix = rotation * spacing_mm / spacing_mm[:, None]
            return ndimage.affine_transform(voxels[index], matrix, offset / spacing_mm, order=order, mode="nearest")

        return np.stack(list(map_parallel(align_slice, range(len(voxels)), get_core_count())))
