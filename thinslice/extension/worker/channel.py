"""Messages between Slicer and its worker. Voxels pass through a private pipe and are never written to disk."""

import io
import pickle
import sys
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

KEY_VARIABLE = "THINSLICE_WORKER_KEY"
ALIVE_FILENAME = "alive"  # a sentinel file in the worker's directory; the worker exits when it is deleted
IDLE_TIMEOUT_SECONDS = 300  # an idle worker then exits, to release its memory
_CHUNK_BYTES = 2**17
_PICKLE_PROTOCOL = 5  # the two processes may run different Python versions


class StatusMessage(NamedTuple):
    """A running task's progress (0 to 1), status text or stage. A field that is None keeps its previous value."""

    progress_fraction: float | None = None
    message: str | None = None
    stage: str | None = None


def get_pipe_address(worker_directory: Path) -> str:
    """Return the named pipe (Windows) or socket path of the worker that owns `worker_directory`."""
    return rf"\\.\pipe\{worker_directory.name}" if sys.platform == "win32" else str(worker_directory / "pipe")


def encode_message(message: object) -> Iterator[bytes | memoryview]:
    """Yield `message` pickled without its arrays, then the arrays' bytes in chunks small enough not to block."""
    arrays: list[np.ndarray] = []

    class ArrayPickler(pickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            if not isinstance(value, np.ndarray):
                return None
            arrays.append(value)
            return len(arrays) - 1

    ArrayPickler(stream := io.BytesIO(), _PICKLE_PROTOCOL).dump(message)
    yield pickle.dumps((stream.getvalue(), [(array.shape, array.dtype.str) for array in arrays]), _PICKLE_PROTOCOL)
    for array in arrays:
        yield from _split_into_chunks(np.ascontiguousarray(array))


def _split_into_chunks(array: np.ndarray) -> Iterator[memoryview]:
    buffer = array.reshape(-1).view(np.uint8).data
    return (buffer[start : start + _CHUNK_BYTES] for start in range(0, len(buffer), _CHUNK_BYTES))


def receive_message(connection: Any) -> Generator[None, None, Any]:
    """Receive and return one message, yielding before each read so that the caller controls how to wait."""
    yield
    pickled_message, layouts = pickle.loads(connection.recv_bytes())
    arrays = [np.empty(shape, dtype) for shape, dtype in layouts]
    for array in arrays:
        for chunk in _split_into_chunks(array):
            yield
            chunk[:] = connection.recv_bytes()

    class ArrayUnpickler(pickle.Unpickler):
        def persistent_load(self, array_index: int) -> np.ndarray:
            return arrays[array_index]

    return ArrayUnpickler(io.BytesIO(pickled_message)).load()
