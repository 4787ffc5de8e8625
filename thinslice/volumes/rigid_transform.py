"""Rigid transforms in world space. They change a volume's grid and none of its voxels."""

from dataclasses import dataclass, field, replace

import numpy as np

from .volume import Grid, Volume


@dataclass(frozen=True, eq=False)
class RigidTransform:
    """Takes the point p to `rotation @ p + translation`, in LPS and mm."""

    rotation: np.ndarray = field(default_factory=lambda: np.eye(3))
    translation: np.ndarray = field(default_factory=lambda: np.zeros(3))

    @classmethod
    def from_center(cls, center: np.ndarray, rotation: np.ndarray, shift: np.ndarray) -> "RigidTransform":
        """Return the transform that applies `rotation` about `center`, then translates by `shift` mm."""
        return cls(rotation, center - rotation @ center + shift)

    def apply_to_volume(self, volume: Volume) -> Volume:
        """Return `volume` with a transformed grid and the same voxels."""
        origin = self.rotation @ volume.origin + self.translation
        return replace(volume, origin=origin, axis_vectors=volume.axis_vectors @ self.rotation.T)

    @property
    def rotation_degrees(self) -> float:
        """The rotation angle, 0 to 180 degrees."""
        return float(np.degrees(np.arccos(np.clip((np.trace(self.rotation) - 1) / 2, -1, 1))))

    def compute_translation_mm(self, grid: Grid) -> float:
        """Return the displacement of the center of `grid`, in mm."""
        return float(np.linalg.norm(self.rotation @ grid.center + self.translation - grid.center))
