"""Non-blocking execution of tasks in a worker process. It polls, because Slicer starves Python threads."""

import atexit
import os
import secrets
import shutil
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any

import slicer

from ...errors import Cancelled, ThinSliceError
from . import channel
from .tasks import WorkerTask

INTERPRETER_SETTING = "ThinSlice/Interpreter"
_MAX_POLL_SECONDS = 0.04  # the longest that one poll blocks the GUI

_idle_workers: list["Worker"] = []
_exiting_processes: list[subprocess.Popen[bytes]] = []


def get_configured_interpreter() -> str:
    """Return the path of the user's interpreter, or "" for Slicer's.

    It is an application setting, not a scene parameter, because opening a scene must not start programs.
    """
    return str(slicer.util.settingsValue(INTERPRETER_SETTING, ""))


def _launch_interpreter(
    arguments: Sequence[str], interpreter: str, log: Any, **environment_overrides: str
) -> subprocess.Popen[bytes]:
    # Slicer's environment variables would break another interpreter.
    environment = slicer.util.startupEnvironment() if interpreter else os.environ
    program = interpreter or shutil.which("PythonSlicer") or "PythonSlicer"
    try:
        return subprocess.Popen(
            [program, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            env={**environment, "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8", **environment_overrides},
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    except OSError as error:
        raise ThinSliceError(f"Cannot start {program}: {error.strerror}. Set another Python under Advanced.") from error


class Worker:
    """Handle to a worker process, which warms up `methods` at startup."""

    def __init__(self, interpreter: str, methods: Sequence[str] = ()) -> None:
        self.interpreter = interpreter
        self.last_used = time.monotonic()
        self.connection: Any = None
        self._auth_key = secrets.token_hex(16)
        self._log_file = tempfile.TemporaryFile()  # noqa: SIM115 - open for the worker's lifetime
        self.directory = Path(tempfile.mkdtemp(prefix="thinslice-"))
        (self.directory / channel.ALIVE_FILENAME).touch()
        script = str(Path(__file__).with_name("process.py"))
        try:
            self.process = _launch_interpreter(
                [script, str(self.directory), *methods],
                interpreter,
                self._log_file,
                **{channel.KEY_VARIABLE: self._auth_key},
            )
        except ThinSliceError:
            self._release_resources()
            raise

    def try_connect(self) -> bool:
        """Try to open the pipe and return whether it is open. Raises EOFError if the process has exited."""
        if self.connection is None:
            if self.process.poll() is not None:
                raise EOFError
            try:
                self.connection = Client(channel.get_pipe_address(self.directory), authkey=self._auth_key.encode())
            except (FileNotFoundError, ConnectionRefusedError):
                return False  # the worker is not listening yet
        return True

    def build_crash_error(self) -> ThinSliceError:
        """Return the error for an unexpected exit, with the end of the process's log as its details."""
        self._log_file.seek(0)
        log = self._log_file.read()[-4000:].decode(errors="replace").strip()
        cause = log.splitlines()[-1] if log else "it was killed, which usually means that memory ran out"
        return ThinSliceError(f"The worker process stopped: {cause}. Nothing was changed; try again.", log)

    def stop(self) -> None:
        """Signal the process to exit, without waiting for it."""
        self._release_resources()
        _exiting_processes[:] = [process for process in (*_exiting_processes, self.process) if process.poll() is None]

    def _release_resources(self) -> None:
        if self.connection is not None:
            self.connection.close()
        self._log_file.close()
        shutil.rmtree(self.directory, ignore_errors=True)


def _acquire_worker(interpreter: str, methods: Sequence[str] = ()) -> Worker:
    """Return a usable idle worker, whose libraries and model are already loaded, or start a new one."""
    for worker in _idle_workers:
        is_unexpired = time.monotonic() - worker.last_used < 0.9 * channel.IDLE_TIMEOUT_SECONDS
        if is_unexpired and worker.interpreter == interpreter and worker.process.poll() is None:
            _idle_workers.remove(worker)
            return worker
    stop_idle_workers()
    return Worker(interpreter, methods)


def prestart_worker(method: str) -> None:
    """Ensure that an idle worker exists. A newly started one warms up `method`."""
    _idle_workers.append(_acquire_worker(get_configured_interpreter(), [method]))


@atexit.register
def stop_idle_workers() -> None:
    """Stop every idle worker."""
    while _idle_workers:
        _idle_workers.pop().stop()


class PollableJob[Result](ABC):
    """A background operation that the panel polls and the console waits for."""

    result: Result
    progress = 0.0
    stage = "Starting"
    message = ""
    cancel_message = ""  # replaces the generic status after a cancellation

    @abstractmethod
    def poll(self) -> bool:
        """Advance the job without blocking and return whether it has finished. Raises the job's error."""

    @abstractmethod
    def cancel(self) -> None:
        """Stop the job if it is still running."""

    def wait(self, progress: Callable[[float], None] | None = None) -> Result:
        """Block until the job finishes and return its result. `progress` may raise to cancel."""
        try:
            while not self.poll():
                if progress:
                    progress(self.progress)
                time.sleep(0.002)
        finally:
            self.cancel()
        return self.result


class Job[Result](PollableJob[Result]):
    """A task running in a worker. `handle_response` converts its response to `result` on the main thread."""

    def __init__[Response](
        self, task: WorkerTask[Response], handle_response: Callable[[Response], Result], interpreter: str = ""
    ) -> None:
        self._handle_response: Callable[[Any], Result] = handle_response
        self.worker: Worker | None = _acquire_worker(interpreter or get_configured_interpreter())
        self._exchange = self._exchange_messages(self.worker, task)

    def _exchange_messages(self, worker: Worker, task: object) -> Generator[bool, None, Any]:
        """Send `task` and return its response. Yields True when waiting for the worker, False after each transfer."""
        while not worker.try_connect():
            yield True
        for part in channel.encode_message((str(Path.cwd()), task)):
            worker.connection.send_bytes(part)
            yield False
        self.stage = "Working"
        while True:
            receiver = channel.receive_message(worker.connection)
            try:
                while True:
                    next(receiver)
                    while not worker.connection.poll(0.004):
                        yield True
                    yield False
            except StopIteration as completion:
                if not isinstance(status := completion.value, channel.StatusMessage):
                    return completion.value
                self.progress = self.progress if status.progress_fraction is None else status.progress_fraction
                self.message = status.message or self.message
                self.stage = status.stage or self.stage

    def poll(self) -> bool:
        """Advance the job without blocking and return whether it has finished. Raises the task's error."""
        if (worker := self.worker) is None:
            raise Cancelled
        deadline = time.monotonic() + _MAX_POLL_SECONDS
        try:
            while not next(self._exchange) and time.monotonic() < deadline:
                pass
            return False
        except StopIteration as completion:
            response = completion.value
        except (EOFError, OSError):
            error = worker.build_crash_error()
            self.cancel()
            raise error from None
        except BaseException:
            self.cancel()
            raise
        stop_idle_workers()
        worker.last_used = time.monotonic()
        self.worker = None
        _idle_workers.append(worker)
        if isinstance(response, ThinSliceError):
            raise response
        self.result = self._handle_response(response)
        return True

    def cancel(self) -> None:
        """Stop the task if it is still running."""
        if self.worker is not None:
            self.worker.stop()
            self.worker = None
