"""Matplotlib figures that need no display."""

from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from ..io.atomic_write import write_atomically


def create_subplots(column_count: int, row_count: int = 1) -> tuple[Figure, list[Any]]:
    """Return a figure with a grid of subplots, and its axes in row-major order."""
    figure = Figure((3.6 * column_count, 3.2 * row_count), layout="constrained")
    return figure, list(figure.subplots(row_count, column_count, squeeze=False).flat)


def escape_mathtext(text: str) -> str:
    """Escape dollar signs, so that matplotlib does not parse `text` as mathtext."""
    return text.replace("$", r"\$")


def save_figure(figure: Figure, path: Path, dpi: int = 90) -> None:
    """Write `figure` to `path` atomically. A PDF gets the TrueType fonts that journals require."""
    with write_atomically(path) as temporary_path, rc_context({"pdf.fonttype": 42}):
        figure.savefig(temporary_path, dpi=dpi)
