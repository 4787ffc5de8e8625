"""The interfaces through which a section uses its panel and the other sections, without importing them."""

from collections.abc import Callable
from typing import Any, Protocol

from ..run_time import Workload
from ..scene.results import ResultNodes
from ..worker.jobs import Job
from .binding import ParameterBinding
from .runner import JobRunner


class ApplyAction(Protocol):
    """The action behind the Apply button."""

    def describe(self) -> str:
        """Return the plan as text, or raise ThinSliceError if the action cannot run."""

    def get_workload(self) -> Workload | None:
        """Return what determines the duration of the action, or None if that cannot be estimated."""

    def start_job(self) -> Job[ResultNodes]:
        """Start the action as a job."""


class OptionsProvider(Protocol):
    """A section whose widgets stand for keyword options."""

    def get_options(self) -> dict[str, Any]:
        """Return the options that the widgets currently hold."""


class ReformatOptionsProvider(OptionsProvider, Protocol):
    """The section that selects the plane and the slab thickness."""

    def describe_reformat(self) -> str:
        """Return the requested reformat as a short phrase, or "" if there is none."""


class ModelOptionsProvider(OptionsProvider, Protocol):
    """The section that selects the model and the options common to all methods."""

    def bind_option_widgets(self) -> None:
        """Bind the panel's widgets that are named after options."""

    def get_common_options(self) -> dict[str, Any]:
        """Return the options without the model."""

    def get_model(self) -> str:
        """Return the selected model's name or path."""

    def describe_model(self) -> str:
        """Return the selected model's description, or raise ThinSliceError if it is unusable."""

    def use_model(self, path: str) -> None:
        """Select the model file at `path`."""

    def get_required_packages(self) -> list[str]:
        """Return the requirement groups that a run needs beyond the engine's."""


class ResultDisplay(Protocol):
    """The section that holds the Apply button and the metrics table."""

    apply_action: ApplyAction

    def cancel_scan_display(self) -> None:
        """Keep the views as they are, although the scan has just been selected."""

    def show_metrics(self, table: Any, report: str = "") -> None:
        """Display a table node's metrics, and `report` on the status line."""


class SectionHost(Protocol):
    """The panel's interface to its sections. A section's attribute is set once that section is constructed."""

    logic: Any
    ui: Any
    binding: ParameterBinding
    runner: JobRunner
    addObserver: Callable[..., None]  # these two are Slicer's VTKObservationMixin
    removeObservers: Callable[..., None]

    @property
    def main_section(self) -> ResultDisplay:
        """The section with the Apply button."""

    @property
    def advanced(self) -> ModelOptionsProvider:
        """The Advanced section."""

    @property
    def compare(self) -> OptionsProvider:
        """The Compare section."""

    @property
    def export(self) -> ReformatOptionsProvider:
        """The Export section."""

    def load_ui(self, name: str, parent_layout: Any = None) -> Any:
        """Add the widgets of the .ui file `name` to the panel, or to the layout `parent_layout`, and return `ui`."""

    def add_edit_callback(self, widget: Any, callback: Callable[[], None]) -> None:
        """Call `callback` when the user changes a bound `widget`."""

    def refresh_widgets(self) -> None:
        """Update the text and the enabled state of every section's widgets."""
