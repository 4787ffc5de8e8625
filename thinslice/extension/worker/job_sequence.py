"""A job that consists of several worker jobs and main-thread steps."""

from collections.abc import Generator
from typing import Any, NamedTuple

from ...errors import Cancelled
from .jobs import Job, PollableJob


class StepProgress(NamedTuple):
    """The state of a sequence before its next step."""

    fraction: float
    stage: str
    cancel_message: str = ""  # describes what a cancellation at this step leaves behind


type JobSteps[Result] = Generator[Job[Any] | StepProgress, None, Result]


class JobSequence[Result](PollableJob[Result]):
    """Advances the generator `steps` once per poll, and waits for each job that it yields."""

    def __init__(self, steps: JobSteps[Result]) -> None:
        self._steps = steps
        self._current_job: Job[Any] | None = None
        self._is_cancelled = False  # a step may process events, and a running generator cannot be closed

    def poll(self) -> bool:
        """Run the next step, if the current job has finished, and return whether the sequence has."""
        if self._is_cancelled:
            raise Cancelled
        if self._current_job and not self._current_job.poll():
            return False
        self._current_job = None
        try:
            step = next(self._steps)
        except StopIteration as completion:
            self.result = completion.value
            return True
        if isinstance(step, StepProgress):
            self.progress, self.stage, self.cancel_message = step
        else:
            self._current_job = step
        return False

    def cancel(self) -> None:
        """Stop the current job and skip the remaining steps."""
        self._is_cancelled = True
        if self._current_job:
            self._current_job.cancel()
