"""A network loaded on a device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class InferenceError(Exception):
    """A network failed at run time, for example because a GPU ran out of memory."""


class Device(NamedTuple):
    """The device on which a method ran."""

    name: str = "CPU"
    reason: str = ""  # why no GPU was used

    def describe(self) -> str:
        """Return the name and the reason."""
        return f"{self.name}, because {self.reason}" if self.reason else self.name


@dataclass(frozen=True)
class Runtime:
    """`run` maps the graph's inputs to its outputs, and may be called from `thread_count` threads at once.

    Every device receives the same tiles, one per call.
    """

    run: Callable[..., Sequence[np.ndarray]]
    device: Device
    thread_count: int = 1
    stream_count: int = 1  # how many streams of a streaming network it runs concurrently at full speed
