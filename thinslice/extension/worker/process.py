"""The worker process. It serves one Slicer's tasks, and exits on request, on idle timeout or when Slicer exits."""

import _thread
import logging
import os
import shutil
import sys
import threading
import time
import traceback
from contextlib import chdir, suppress
from multiprocessing.connection import Listener
from pathlib import Path
from typing import Any

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[3])  # modules in this directory would shadow libraries

from thinslice.errors import OUT_OF_MEMORY_MESSAGE, ThinSliceError
from thinslice.extension.worker import channel, upsampling_tasks

_CLEANUP_TIMEOUT_SECONDS = 2


class WorkerConnection(logging.Handler):
    """The worker's end of the pipe, and a logging handler that forwards records as status messages."""

    def __init__(self, connection: Any) -> None:
        super().__init__()
        self._connection = connection
        self._send_lock = threading.Lock()

    def receive_message(self) -> Any:
        """Block until a complete message arrives, and return it."""
        receiver = channel.receive_message(self._connection)
        try:
            while True:
                next(receiver)
        except StopIteration as completion:
            return completion.value

    def send_message(self, message: object) -> None:
        """Send `message`. Thread-safe."""
        with self._send_lock:
            for part in channel.encode_message(message):
                self._connection.send_bytes(part)

    def send_progress(self, progress_fraction: float) -> None:
        """Send the completed fraction of the task, from 0 to 1."""
        self.send_message(channel.StatusMessage(float(progress_fraction)))

    def emit(self, record: logging.LogRecord) -> None:
        """Send the stage that `record` announces, or else its text and any progress fraction."""
        if stage := getattr(record, "stage", None):
            self.send_message(channel.StatusMessage(stage=stage))
        else:
            self.send_message(channel.StatusMessage(getattr(record, "progress_fraction", None), record.getMessage()))


def _run_watchdog(worker_directory: Path, connected: threading.Event) -> None:
    """Exit when the sentinel file is deleted, or when no client connects within the idle timeout.

    Slicer cannot kill this process, because its direct child is only a launcher.
    """
    deadline = time.monotonic() + channel.IDLE_TIMEOUT_SECONDS
    while (worker_directory / channel.ALIVE_FILENAME).exists() and (connected.is_set() or time.monotonic() < deadline):
        time.sleep(0.05)
    _thread.interrupt_main()
    time.sleep(_CLEANUP_TIMEOUT_SECONDS)  # lets the task delete partially written files
    shutil.rmtree(worker_directory, ignore_errors=True)
    os._exit(1)


def _warm_up_methods(methods: list[str]) -> None:
    with suppress(Exception):  # the real task will raise the same error and report it
        for method in methods:
            upsampling_tasks.warm_up_method(method)


def _run_next_task(worker_connection: WorkerConnection, warm_up_thread: threading.Thread) -> object:
    """Receive and run the next task, and return its response or the error that it raised."""
    working_directory, task = worker_connection.receive_message()
    warm_up_thread.join()  # after receiving, so that Slicer never blocks on sending
    logger = logging.getLogger("thinslice")
    logger.setLevel(logging.DEBUG)
    logger.addHandler(worker_connection)
    try:
        with chdir(working_directory):
            return task.run(worker_connection.send_progress)
    except ThinSliceError as error:
        return error
    except MemoryError:
        return ThinSliceError(OUT_OF_MEMORY_MESSAGE)
    except Exception as error:
        return ThinSliceError(f"The run failed with {type(error).__name__}: {error}", traceback.format_exc())
    finally:
        logger.removeHandler(worker_connection)


def serve_tasks(worker_directory: Path, methods: list[str]) -> None:
    """Run tasks until the pipe closes or the idle timeout expires. `methods` are warmed up in the background."""
    connected = threading.Event()
    warm_up_thread = threading.Thread(target=_warm_up_methods, args=(methods,), daemon=True)
    threading.Thread(target=_run_watchdog, args=(worker_directory, connected), daemon=True).start()
    try:
        with Listener(
            channel.get_pipe_address(worker_directory), authkey=os.environ.pop(channel.KEY_VARIABLE).encode()
        ) as listener:
            warm_up_thread.start()
            connection = listener.accept()
        connected.set()
        worker_connection = WorkerConnection(connection)
        while connection.poll(channel.IDLE_TIMEOUT_SECONDS):
            worker_connection.send_message(_run_next_task(worker_connection, warm_up_thread))
    except (EOFError, OSError, KeyboardInterrupt):
        pass  # Slicer cancelled, quit or crashed
    finally:
        shutil.rmtree(worker_directory, ignore_errors=True)


if __name__ == "__main__":
    serve_tasks(Path(sys.argv[1]), sys.argv[2:])
