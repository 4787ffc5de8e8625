"""The positions of a scan's acquired slices in world coordinates."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import ThinSliceError
from ...volumes.orientation import resolve_axis
from . import nodes

_RAS_TO_LPS = np.array([-1, -1, 1])


@dataclass(frozen=True)
class AcquiredSlices:
    """The slices of the node `scan`, which were acquired in the anatomical `plane`. Points are world RAS, in mm."""

    scan: Any
    plane: str

    @classmethod
    def from_result(cls, result: Any) -> "AcquiredSlices":
        """Return the slices from which the node `result` was estimated, or raise if it does not overlay them."""
        provenance = nodes.read_node_provenance(result)
        scan = result.GetNodeReference(nodes.SOURCE_REFERENCE)
        if not (scan and provenance and provenance.kind == "upsampled"):
            raise ThinSliceError(f"{result.GetName()} has no estimated slices. Make thin slices first.")
        if provenance.aligned:
            raise ThinSliceError(
                f"{result.GetName()} was aligned to another volume, so it does not overlay its acquired slices."
                " Apply without Align to read it beside them."
            )
        return cls(scan, provenance.plane)

    def project_point(self, point: np.ndarray) -> np.ndarray:
        """Return the projection of `point` onto the centre plane of the nearest slice."""
        grid = nodes.get_node_grid(self.scan)
        axis = resolve_axis(grid, self.plane)
        index = grid.world_to_index(_RAS_TO_LPS * nodes.transform_world_to_node(self.scan, point))
        index[axis] = np.clip(np.rint(index[axis]), 0, grid.shape[axis] - 1)
        return np.array(
            nodes.transform_node_to_world(self.scan, _RAS_TO_LPS * (grid.origin + index @ grid.axis_vectors))
        )

    def compute_distance_mm(self, point: np.ndarray) -> float:
        """Return the distance from `point` to the centre plane of the nearest slice."""
        return float(np.linalg.norm(self.project_point(point) - point))
