"""Validates the options of a comparison or self-check, runs it, and writes its report and figure."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import ThinSliceError
from ..io.atomic_write import require_writable
from ..methods.method import resolve_methods
from ..progress import ProgressCallback
from ..quality.reference import check_reference
from ..settings import ComparisonOptions, FigureOptions
from ..volumes.face import locate_face
from ..volumes.volume import Grid, Volume
from .comparison import Comparison, compare_methods
from .report import write_report
from .self_check import run_self_check
from .stack_weights import add_stack_weights

_UNLOCATED_FACE_NOTICE = (
    "The report has no images, because the face cannot be located in a scan without an orientation or in a shallow"
    " coronal slab. To include the whole volumes, use the option 'keep_face' (--keep-face)."
)


def run_comparison(
    scan: Volume,
    options: ComparisonOptions,
    progress: ProgressCallback,
    *,
    self_check: bool = False,
    reference: Volume | None = None,
    others: Sequence[tuple[str, Volume]] = (),
    like: Grid | None = None,
    stacks: Sequence[tuple[str, Volume]] = (),
    html: Path | None = None,
    figure: FigureOptions | None = None,
    overwrite: bool = False,
    title: str = "ThinSlice comparison",
) -> Comparison:
    """Compare the methods on `scan` or, with `self_check`, score them against the scan's own voxels.

    `html` is the path of the report, and `figure` describes a journal figure. Both are optional. The report omits
    the face unless `figure.keep_face`. `stacks` are named additional stacks, which every method fuses with `scan`.
    """
    if html and html.suffix.lower() not in (".html", ".htm"):
        raise ThinSliceError(f"The report is a web page, and {html.name} is not. End the name in .html.")
    if self_check and (reference or others or like or stacks):
        raise ThinSliceError("The self-check uses the scan alone. Give no reference, other volumes, stacks or grid.")
    figure_path = Path(figure.figure).expanduser() if figure and figure.figure else None
    point = np.array(figure.point, float) * [-1, -1, 1] if figure and figure.point else None  # RAS to LPS
    if point is not None and not scan.grid.contains_point(point):
        raise ThinSliceError(
            f"The figure's point {(point * [-1, -1, 1]).tolist()} lies outside the scan."
            " Give it as R, A and S in mm, as Slicer shows it."
        )
    for path in filter(None, (html, figure_path)):
        require_writable(path, overwrite)
    methods = resolve_methods(options)
    stacks = [(Path(name).name or name, volume) for name, volume in stacks]  # a directory may name the patient
    comparison = (
        run_self_check(scan, methods, progress)
        if self_check
        else compare_methods(scan, methods, reference, others, like, progress, stacks)
    )
    comparison = replace(comparison, input_notices=check_reference(reference))
    if stacks:
        comparison = add_stack_weights(comparison, stacks)
    if html:
        keep_face = bool(figure and figure.keep_face)
        face = None if keep_face else locate_face(scan)
        include_volumes = keep_face or face is not None
        if not include_volumes:
            comparison = replace(comparison, input_notices=[*comparison.input_notices, _UNLOCATED_FACE_NOTICE])
        write_report(comparison, title, html, face, include_volumes)
    if figure and figure_path:
        from .figure import draw_figure  # Slicer may lack matplotlib

        draw_figure(comparison, figure.plane or comparison.plane, point, figure_path)
    return comparison
