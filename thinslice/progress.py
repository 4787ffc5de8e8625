"""Progress callbacks, which receive the completed fraction of a job."""

import logging
from collections.abc import Callable

ProgressCallback = Callable[[float], None]  # takes the completed fraction, 0 to 1; may raise Cancelled


def ignore_progress(fraction: float) -> None:
    """Discard `fraction`. This is the default progress callback."""


def report_stage(stage: str) -> None:
    """Log the start of `stage` at the debug level. A handler finds its name in the record's attribute `stage`."""
    logging.getLogger("thinslice").debug("%s", stage, extra={"stage": stage})


def make_subprogress(progress: ProgressCallback, index: int, count: int) -> ProgressCallback:
    """Return a callback that maps 0 to 1 onto part `index` of `count` equal parts of `progress`."""
    return lambda fraction: progress((index + fraction) / count)
