"""Thin slices from thick-slice MRI. Research software, not a medical device."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import Cancelled, ThinSliceError

if TYPE_CHECKING:
    from .api import (
        batch,
        compare,
        enlarge,
        evaluate,
        metrics,
        read,
        simulate,
        upsample,
        upsample_labels,
        upsample_with_uncertainty,
        write,
    )

__version__ = "0.4.0"
__all__ = [
    "Cancelled",
    "ThinSliceError",
    "batch",
    "compare",
    "enlarge",
    "evaluate",
    "metrics",
    "read",
    "simulate",
    "upsample",
    "upsample_labels",
    "upsample_with_uncertainty",
    "write",
]


def __dir__() -> list[str]:
    """List the lazily imported functions too, for completion and `help`."""
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> Any:
    """Import `api` lazily, to keep Slicer's startup and `thinslice --help` fast."""
    if name in __all__:
        return getattr(import_module(".api", __name__), name)
    raise AttributeError(f"module 'thinslice' has no attribute {name!r}")
