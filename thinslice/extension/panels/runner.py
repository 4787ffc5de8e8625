"""Execution of one job at a time from buttons, with progress, cancellation and error reporting."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import qt
import slicer

from ...errors import ThinSliceError
from .. import packages
from ..run_time import estimate_remaining_seconds, format_duration
from ..worker.jobs import PollableJob
from .controls import connect_signal, create_timer

_POLL_INTERVAL_MS = 5
_STATUS_MARGIN_PX = 90  # below Apply: the progress bar and two lines of status
_REMEDIES_BY_OPTION = {
    "thickness": "type the thickness under Advanced",
    "as_scan": 'tick "It is a scan" under Advanced',
}


def format_error_for_panel(error: ThinSliceError) -> str:
    """Return the message of `error`, with its hint naming the panel's control instead of the option."""
    hint = error.hint
    return (
        f"{error.message} {hint.purpose}, {_REMEDIES_BY_OPTION[hint.option]}."
        if hint and hint.option in _REMEDIES_BY_OPTION
        else error.message
    )


class JobRunner:
    """Owns the progress bar, the status line and Cancel. `on_change` is called when a job starts or ends."""

    def __init__(self, ui: Any, parent: Any, on_change: Callable[[], None]) -> None:
        self.job: PollableJob[Any] | None = None
        self._ui = ui
        self._parent = parent
        self._on_change = on_change
        self._on_result: Callable[[Any], None] = print
        self._buttons: list[Any] = []
        self._timer = create_timer(_POLL_INTERVAL_MS, self._poll_job)
        self._start_time = 0.0
        self._expected_seconds: float | None = None
        connect_signal(ui.cancelButton, "clicked(bool)", self._on_cancel_clicked)

    def _on_cancel_clicked(self) -> None:
        self.cancel_job((self.job and self.job.cancel_message) or "Cancelled.")

    def connect_button(self, button: Any, on_click: Callable[[], None], signal: str = "clicked(bool)") -> None:
        """Connect `button` to `on_click`, disable it during jobs, and show any ThinSliceError in a dialog."""

        def handle_click() -> None:
            with self._report_errors():
                on_click()

        self._buttons.append(button)
        connect_signal(button, signal, handle_click)

    def start_job[Result](
        self,
        create_job: Callable[[], PollableJob[Result]],
        on_result: Callable[[Result], None],
        package_groups: Sequence[str] = (),
        expected_seconds: float | None = None,
    ) -> None:
        """Offer to install any missing `package_groups`, then start `create_job()`. `on_result` gets its result.

        `expected_seconds` gives the time left until the job's progress can be extrapolated.
        """
        if self.job is None and self._ensure_packages(package_groups):
            self.job = create_job()
            self._on_result = on_result
            self._start_time = time.monotonic()
            self._expected_seconds = expected_seconds
            self._show_progress(self.job)
            self._timer.start()
            self._on_change()
            self.scroll_to_status()

    def scroll_to_status(self) -> None:
        """Scroll Apply, and the progress bar and the status line below it, into view."""
        self.scroll_to_widget(self._ui.applyButton, _STATUS_MARGIN_PX)

    def scroll_to_widget(self, widget: Any, margin_px: int = 0) -> None:
        """Scroll the panel as little as is needed to show `widget`, and `margin_px` above and below it."""
        scroll_area = self._parent
        while scroll_area and not scroll_area.inherits("QScrollArea"):
            scroll_area = scroll_area.parent()
        if scroll_area:
            scroll_area.ensureWidgetVisible(widget, 0, margin_px)

    def _ensure_packages(self, package_groups: Sequence[str]) -> bool:
        if not (install_plan := packages.find_missing_packages(package_groups)):
            return True
        question = f"ThinSlice needs {install_plan.describe()}. Install into Slicer now? Nothing will be replaced."
        if not slicer.util.confirmOkCancelDisplay(question):
            self.show_status("Nothing was installed, so nothing ran.")
            return False
        try:
            with slicer.util.WaitCursor():
                packages.install_packages(install_plan)
        except ThinSliceError as error:  # Slicer has shown a dialog of its own
            self.show_status(error.message)
            self.scroll_to_status()
            return False
        return self.job is None  # installation processes events, so a click may have started another job

    def _poll_job(self) -> None:
        if (job := self.job) is None:
            return
        with self._report_errors():
            if job.poll():
                self.cancel_job("")
                self._on_result(job.result)
            elif self.job is job:  # a step that processes events may have been cancelled
                self._show_progress(job)

    def _show_progress(self, job: PollableJob[Any]) -> None:
        if not job.progress:  # starting a worker takes a time that does not scale with the job
            self._start_time = time.monotonic()
        seconds = estimate_remaining_seconds(time.monotonic() - self._start_time, job.progress, self._expected_seconds)
        stage = f"{job.stage}, about {format_duration(seconds)} left." if seconds else f"{job.stage}..."
        self._ui.progressBar.value = round(100 * job.progress)
        self.show_status("\n".join(filter(None, [job.message, stage])))

    @contextmanager
    def _report_errors(self) -> Iterator[None]:
        try:
            yield
        except ThinSliceError as error:
            self.cancel_job(format_error_for_panel(error))  # first, or the timer fires during the dialog
            details = {"detailedText": error.details} if error.details else {}
            slicer.util.errorDisplay(format_error_for_panel(error), textFormat=qt.Qt.PlainText, **details)
        except Exception as error:
            self.cancel_job(f"The run failed with {type(error).__name__}: {error}")
            raise

    def cancel_job(self, message: str) -> None:
        """Cancel the running job, if any, and show `message` on the status line."""
        self._timer.stop()
        if self.job is not None:
            self.job.cancel()
        self.job = None
        self.show_status(message)
        self._on_change()

    def show_status(self, message: str) -> None:
        """Show `message` on the status line, which is hidden when empty."""
        self._ui.statusLabel.text = message
        self._ui.statusLabel.visible = bool(message)

    def refresh_widgets(self) -> None:
        """Enable the buttons when idle, and Cancel and the progress bar during a job."""
        for button in self._buttons:
            button.enabled = self.job is None
        ui = self._ui
        ui.cancelButton.enabled = ui.cancelButton.visible = ui.progressBar.visible = self.job is not None
