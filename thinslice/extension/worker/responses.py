"""Task responses. Slicer unpickles them, so they import no package that its Python may lack."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...settings import Options
from ...volumes.volume import Volume
from ..assessment import Assessment

if TYPE_CHECKING:
    from ...pipeline import Plan, UpsampleResult

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class MethodResponse:
    """One method's output volume, with the options, device and notices of its run."""

    volume: Volume
    options: Options
    device: str = "CPU"
    notices: Sequence[str] = ()


@dataclass(frozen=True)
class UncertaintyResponse:
    """An uncertainty volume with its default display range. All values are in the scan's intensity units."""

    volume: Volume
    display_range: tuple[float, float]
    foreground_scale: float  # the typical intensity of the tissue


@dataclass(frozen=True)
class UpsampleResponse:
    """An upsampled volume, with metric rows for the interpolation baseline and for the method."""

    result: MethodResponse
    rows: Rows
    description: str
    uncertainty: UncertaintyResponse | None = None
    labels: Sequence[Volume] = ()
    assessments: Sequence[Assessment] = ()
    run: "UpsampleResult | None" = None  # without voxels, for a comparison that reuses the result
    seconds: float = 0  # of the whole task


@dataclass(frozen=True)
class ComparisonResponse:
    """A comparison's outputs and metrics. `scan` and `reference` are set by a self-check, which derives them."""

    results: list[MethodResponse]
    rows: Rows
    description: str
    plan: "Plan"
    plane: str  # the display plane that shows the estimated slices
    differences: dict[str, Volume]
    scan: Volume | None = None
    reference: Volume | None = None
    notices: Sequence[str] = ()  # of the comparison as a whole
    assessments: Sequence[Assessment] = ()


@dataclass(frozen=True)
class TableResponse:
    """The tables of a batch or an evaluation."""

    rows: Rows
    description: str
    lesions: Sequence[dict[str, Any]] = ()
    plots: Sequence[str] = ()  # image paths
