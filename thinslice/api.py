"""The library API. An image is a path, a SimpleITK or nibabel image, or an (array, affine) tuple.

Results have the type of the input image; for a path they are SimpleITK images.
"""

import inspect
import logging
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import wraps
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from . import pipeline, settings
from .errors import ThinSliceError
from .io.conversion import Image, convert_to_input_type, convert_to_volume, is_array_with_affine
from .io.files import read_volume, replace_series_hint, require_volume_writable, resolve_stack_source, write_volume
from .io.transform_file import require_transform_writable, write_transform
from .pipeline.output import check_label_volumes
from .progress import ProgressCallback, ignore_progress
from .settings import Options, declare_option, get_option_specs
from .volumes.volume import Grid, Volume

if TYPE_CHECKING:
    from .evaluation.runner import EvaluationResult

# Comparison, batching, evaluation and metrics are slow to import, so each function imports what it needs.
StrPath = str | PathLike[str]
_log = logging.getLogger("thinslice")


def _describe_options[**Parameters, Result](
    options_class: type[Options],
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Return a decorator that appends the help of each option in `options_class` to a function's docstring.

    The decorated function raises ThinSliceError, with the valid names, for an unknown keyword.
    """
    specs = get_option_specs(options_class)

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        parameter_names = inspect.signature(function).parameters.keys()

        @wraps(function)
        def call_function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            for name in kwargs:
                if name not in parameter_names:
                    settings.require_choice("option", name, list(specs))
            return function(*args, **kwargs)

        lines = [inspect.cleandoc(function.__doc__ or ""), "", "Keywords, with lengths in mm:"]
        for name, spec in specs.items():
            choices = f" ({', '.join(spec.choices)})" if spec.choices else ""
            lines.append(f"    {name}: {spec.help}{choices}")
        call_function.__doc__ = "\n".join(lines)
        return call_function

    return decorate


def _build_options[OptionsType: Options](options_class: type[OptionsType], arguments: dict[str, Any]) -> OptionsType:
    """Validate those of a library function's `arguments` that are fields of `options_class`."""
    return options_class(**{name: arguments[name] for name in get_option_specs(options_class)})


@dataclass(frozen=True, kw_only=True)
class _ProgressArguments(Options):
    progress: ProgressCallback = declare_option(
        ignore_progress, "receives the completed fraction, and may raise Cancelled to stop"
    )


@dataclass(frozen=True, kw_only=True)
class _SeriesArguments(Options):
    series: str | int | None = declare_option(None, "the number or description of one of a DICOM directory's series")


@dataclass(frozen=True, kw_only=True)
class _GridArguments(Options):
    like: "Image | None" = declare_option(None, "put the result on this image's grid")

    @property
    def grid(self) -> Grid | None:
        """The grid of `like`, or None."""
        return None if self.like is None else _convert_other_image(self.like).grid


@dataclass(frozen=True)
class _UpsampleArguments(_ProgressArguments, _SeriesArguments, _GridArguments, settings.UpsampleOptions):
    _: KW_ONLY
    stacks: "Sequence[Image] | None" = declare_option(
        None, "further stacks of the same session and contrast, to fuse with it"
    )
    mask: "Image | None" = declare_option(None, "use only the voxels at which this image is nonzero")
    save_transform: StrPath | None = declare_option(None, "write the transform of align to this new ITK .tfm file")


@dataclass(frozen=True)
class _EnlargeArguments(_ProgressArguments, _SeriesArguments, settings.EnlargeOptions): ...


@dataclass(frozen=True)
class _SimulationArguments(_SeriesArguments, settings.SimulationOptions): ...


@dataclass(frozen=True)
class _BatchArguments(_ProgressArguments, settings.BatchOptions): ...


@dataclass(frozen=True)
class _EvaluationArguments(_ProgressArguments, settings.EvaluationOptions): ...


@dataclass(frozen=True)
class _MetricArguments(settings.MetricOptions):
    reference: "Image | None" = declare_option(None, "the ground truth, for PSNR and SSIM")
    source: "Image | None" = declare_option(None, "the thick-slice scan, for slice agreement")


@dataclass(frozen=True, kw_only=True)
class _ComparisonArguments(
    _ProgressArguments, _SeriesArguments, _GridArguments, settings.FigureOptions, settings.ComparisonOptions
):
    reference: "Image | None" = declare_option(None, "the ground truth, for PSNR and SSIM")
    others: "dict[str, Image] | None" = declare_option(None, "other tools' results, by name")
    stacks: "Sequence[Image] | None" = declare_option(None, "further stacks, which every method fuses with the scan")
    self_check: bool = declare_option(False, "score the methods on the scan itself instead")
    html: StrPath | None = declare_option(None, "write the report to this file")
    overwrite: bool = declare_option(False, "replace an existing report")


class ComparisonResult(NamedTuple):
    """The result of `compare`: metric table rows, output images by method, and a methods paragraph."""

    rows: list[dict[str, Any]]
    images: dict[str, Any]
    methods_text: str


def _is_image_sequence(images: Any) -> bool:
    return isinstance(images, list | tuple) and not is_array_with_affine(images)


def _convert_to_list(images: Any) -> list[Any]:
    return [] if images is None else list(images) if _is_image_sequence(images) else [images]


def _convert_other_image(image: Image) -> Volume:
    """Convert an image to which the keyword `series` does not apply."""
    with replace_series_hint("To choose one, pass thinslice.read(path, series=NUMBER) in place of the path."):
        return convert_to_volume(image)


def _expand_path(path: StrPath) -> Path:
    return Path(path).expanduser()


def read(path: StrPath, series: str | int | None = None) -> Any:
    """Read a volume file or DICOM directory as a SimpleITK image, with the slice thickness in its metadata.

    `series` selects one of several DICOM series by number or description.
    """
    return convert_to_input_type(convert_to_volume(_expand_path(path), series), path)


def write(image: Image, path: StrPath, overwrite: bool = False, int16: bool = False) -> None:
    """Write `image` atomically, in the format of the suffix of `path`.

    An existing file is replaced only with `overwrite`. `int16` quantizes the voxels to 16-bit integers.
    """
    require_volume_writable(_expand_path(path), overwrite)
    write_volume(_convert_other_image(image), _expand_path(path), int16)


def _read_stack(stack: Any, stack_number: int, image: Image) -> tuple[str, Volume]:
    """Return the name and volume of `stack`: an image, or the name of a series in the DICOM directory `image`."""
    if isinstance(stack, str | int) and isinstance(image, str | PathLike):
        path, series = resolve_stack_source(str(stack), _expand_path(image))
        if series:
            return f"series {series}", read_volume(path, series)
    return str(stack) if isinstance(stack, str | PathLike) else f"stack {stack_number}", _convert_other_image(stack)


def _run_pipeline(image: Image, options: _UpsampleArguments, uncertainty: bool) -> pipeline.UpsampleResult:
    """Run the upsampling pipeline on `image`, and log its plan and notices."""
    if options.save_transform:
        transform_path = _expand_path(options.save_transform)
        if transform_path.exists():  # these functions have no keyword `overwrite` for the usual hint to name
            raise ThinSliceError(
                f"save_transform={str(transform_path)!r} already exists. Remove it, or choose another."
            )
        require_transform_writable(transform_path, options.align, overwrite=False)
    like = None if options.like is None else _convert_other_image(options.like)
    stacks = [
        _read_stack(stack, stack_number, image)
        for stack_number, stack in enumerate(_convert_to_list(options.stacks), 2)
    ]
    mask = None if options.mask is None else _convert_other_image(options.mask)
    result = pipeline.upsample_volume(
        convert_to_volume(image, options.series), options, options.progress, like, uncertainty, stacks=stacks, mask=mask
    )
    if options.save_transform:
        write_transform(result.transform, transform_path)
    _log.info("%s %s", result.plan.describe(), result.describe())
    for notice in result.notices:
        _log.warning("%s", notice)
    return result


@_describe_options(_UpsampleArguments)
def upsample(
    image: Image,
    method: str = "mlp-srgan",
    model: str = "default",
    voxel: float | None = None,
    align: bool = False,
    *,
    axis: str = "auto",
    thickness: float | None = None,
    profile: str = "auto",
    spacing: float | None = None,
    factor: float | None = None,
    device: str = "auto",
    solver: str = "auto",
    adapt: bool = False,
    as_scan: bool = False,
    reformat: str | None = None,
    slab: float | None = None,
    like: "Image | None" = None,
    series: str | int | None = None,
    progress: ProgressCallback = ignore_progress,
    stacks: "Sequence[Image] | None" = None,
    mask: "Image | None" = None,
    save_transform: StrPath | None = None,
) -> Any:
    """Upsample the thick-slice scan `image` through-plane, and return the thin-slice image."""
    options = _build_options(_UpsampleArguments, locals())
    return convert_to_input_type(_run_pipeline(image, options, uncertainty=False).volume, image)


@_describe_options(_UpsampleArguments)
def upsample_with_uncertainty(
    image: Image,
    method: str = "mlp-srgan",
    model: str = "default",
    voxel: float | None = None,
    align: bool = False,
    *,
    axis: str = "auto",
    thickness: float | None = None,
    profile: str = "auto",
    spacing: float | None = None,
    factor: float | None = None,
    device: str = "auto",
    solver: str = "auto",
    adapt: bool = False,
    as_scan: bool = False,
    reformat: str | None = None,
    slab: float | None = None,
    like: "Image | None" = None,
    series: str | int | None = None,
    progress: ProgressCallback = ignore_progress,
    stacks: "Sequence[Image] | None" = None,
    mask: "Image | None" = None,
    save_transform: StrPath | None = None,
) -> tuple[Any, Any]:
    """Return the upsampled `image` and its uncertainty map: the disagreement of a four-view self-ensemble."""
    options = _build_options(_UpsampleArguments, locals())
    result = _run_pipeline(image, options, uncertainty=True)
    assert result.uncertainty
    return convert_to_input_type(result.volume, image), convert_to_input_type(result.uncertainty, image)


@_describe_options(_UpsampleArguments)
def upsample_labels(
    labels: Image,
    method: str = "mlp-srgan",
    model: str = "default",
    voxel: float | None = None,
    align: bool = False,
    *,
    axis: str = "auto",
    thickness: float | None = None,
    profile: str = "auto",
    spacing: float | None = None,
    factor: float | None = None,
    device: str = "auto",
    solver: str = "auto",
    adapt: bool = False,
    as_scan: bool = False,
    reformat: str | None = None,
    slab: float | None = None,
    like: "Image | None" = None,
    series: str | int | None = None,
    progress: ProgressCallback = ignore_progress,
    stacks: "Sequence[Image] | None" = None,
    mask: "Image | None" = None,
    save_transform: StrPath | None = None,
) -> Any:
    """Resample the label map `labels` to the grid that `upsample` produces with the same keywords."""
    options = _build_options(_UpsampleArguments, locals())
    if options.align or options.save_transform:
        raise ThinSliceError(
            "align=True needs the scan: labels alone cannot be aligned."
            " Resample them with their scan, by the command or in Slicer."
        )
    volume = convert_to_volume(labels, options.series)
    like = None if options.like is None else _convert_other_image(options.like)
    resampled = pipeline.resample_labels(volume, options, like)
    for notice in check_label_volumes([volume], [resampled]):
        _log.warning("%s", notice)
    return convert_to_input_type(resampled, labels)


@_describe_options(_EnlargeArguments)
def enlarge(
    image: Image,
    factor: float | None = None,
    *,
    model: str = "default",
    axis: str = "auto",
    solver: str = "auto",
    as_scan: bool = False,
    series: str | int | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Any:
    """Enlarge a volume or a 2-D image in-plane, by a factor of 2 or 4, with a sparse-coding dictionary."""
    from .pipeline import enlargement

    options = _build_options(_EnlargeArguments, locals())
    return convert_to_input_type(
        enlargement.enlarge_volume(convert_to_volume(image, options.series), options, options.progress), image
    )


@_describe_options(_SimulationArguments)
def simulate(
    image: Image,
    *,
    planes: Sequence[str] = (),
    motion: float = 0.0,
    noise: float = 0.0,
    thickness: float | None = None,
    spacing: float | None = None,
    gap: float = 0.0,
    axis: str = "auto",
    profile: str = "auto",
    series: str | int | None = None,
) -> Any:
    """Simulate a thick-slice acquisition of the high-resolution `image`. With `planes`, return a list of stacks."""
    from .volumes.simulation import simulate_stacks

    options = _build_options(_SimulationArguments, locals())
    stacks = [
        convert_to_input_type(stack, image)
        for stack in simulate_stacks(convert_to_volume(image, options.series), options)
    ]
    return stacks if options.planes else stacks[0]


@_describe_options(_MetricArguments)
def metrics(
    images: "Image | Sequence[Image]",
    reference: "Image | None" = None,
    source: "Image | None" = None,
    *,
    axis: str = "auto",
    thickness: float | None = None,
    profile: str = "auto",
    wavelet: str = "db1",
    released: bool = False,
) -> Any:
    """Return a dict of quality metrics for one image, or a list for several, on a common grid and intensity scale."""
    from .quality.metrics import compute_metrics
    from .quality.reference import check_reference

    options = _build_options(_MetricArguments, locals())
    reference_volume, source_volume = (
        None if image is None else _convert_other_image(image) for image in (options.reference, options.source)
    )
    for notice in check_reference(reference_volume):
        _log.warning("%s", notice)
    volumes = list(map(_convert_other_image, _convert_to_list(images)))
    rows = compute_metrics(volumes, reference_volume, source_volume, options) if volumes else []
    return rows if _is_image_sequence(images) else rows[0]


@_describe_options(_ComparisonArguments)
def compare(
    image: Image,
    methods: Sequence[str] = settings.DEFAULT_COMPARISON_METHODS,
    *,
    axis: str = "auto",
    thickness: float | None = None,
    profile: str = "auto",
    spacing: float | None = None,
    factor: float | None = None,
    device: str = "auto",
    solver: str = "auto",
    adapt: bool = False,
    as_scan: bool = False,
    figure: str = "",
    point: Sequence[str] = (),
    plane: str | None = None,
    keep_face: bool = False,
    like: "Image | None" = None,
    series: str | int | None = None,
    progress: ProgressCallback = ignore_progress,
    reference: "Image | None" = None,
    others: "dict[str, Image] | None" = None,
    stacks: "Sequence[Image] | None" = None,
    self_check: bool = False,
    html: StrPath | None = None,
    overwrite: bool = False,
) -> ComparisonResult:
    """Run `methods` on the scan `image`, and return their metrics, their outputs and a methods paragraph."""
    from .comparison.methods_text import build_methods_text
    from .comparison.runner import run_comparison

    options = _build_options(_ComparisonArguments, locals())
    comparison = run_comparison(
        convert_to_volume(image, options.series),
        options,
        options.progress,
        self_check=options.self_check,
        reference=None if options.reference is None else _convert_other_image(options.reference),
        others=[(name, _convert_other_image(other)) for name, other in (options.others or {}).items()],
        like=options.grid,
        stacks=[_read_stack(stack, number, image) for number, stack in enumerate(_convert_to_list(options.stacks), 2)],
        html=_expand_path(options.html) if options.html else None,
        figure=options,
        overwrite=options.overwrite,
    )
    for notice in comparison.notices:
        _log.warning("%s", notice)
    images = {name: convert_to_input_type(volume, image) for name, volume in comparison.volumes.items()}
    return ComparisonResult(comparison.rows, images, build_methods_text(comparison))


@_describe_options(_BatchArguments)
def batch(
    source: StrPath,
    folder: StrPath,
    method: str = "mlp-srgan",
    model: str = "default",
    voxel: float | None = None,
    align: bool = False,
    *,
    axis: str = "auto",
    thickness: float | None = None,
    profile: str = "auto",
    spacing: float | None = None,
    factor: float | None = None,
    device: str = "auto",
    solver: str = "auto",
    adapt: bool = False,
    as_scan: bool = False,
    reformat: str | None = None,
    slab: float | None = None,
    participant_label: Sequence[str] = (),
    session_label: Sequence[str] = (),
    suffix: Sequence[str] = (),
    format: str = "nii.gz",
    int16: bool = False,
    fuse: bool = False,
    like: str = "",
    labels: str = "",
    uncertainty: bool = False,
    scheduler: str = "",
    overwrite: bool = False,
    mask: str = "",
    thickness_table: str = "",
    align_sessions: bool = False,
    save_transform: bool = False,
    level: str | None = None,
    nprocs: int | None = None,
    dry_run: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> list[dict[str, Any]]:
    """Upsample every scan in the directory tree or BIDS data set `source` into the directory `folder`.

    Returns one table row per scan, including the failed and skipped ones.
    """
    from .batching.runner import run_batch

    options = _build_options(_BatchArguments, locals())
    return run_batch(
        _expand_path(source), _expand_path(folder), settings.BatchOptions.from_attributes(options), options.progress
    )


@_describe_options(_EvaluationArguments)
def evaluate(
    sources: StrPath | Sequence[StrPath],
    folder: StrPath,
    methods: Sequence[str] = settings.DEFAULT_COMPARISON_METHODS,
    *,
    axis: str = "auto",
    thickness: float | None = None,
    profile: str = "auto",
    spacing: float | None = None,
    factor: float | None = None,
    device: str = "auto",
    solver: str = "auto",
    adapt: bool = False,
    as_scan: bool = False,
    planes: Sequence[str] = (),
    motion: float = 0.0,
    noise: float = 0.0,
    participant_label: Sequence[str] = (),
    session_label: Sequence[str] = (),
    suffix: Sequence[str] = (),
    protocols: Sequence[str] = ("4:bicubic",),
    fold_models: Sequence[str] = (),
    subject: str = settings.SUBJECT_PATTERN,
    self_check: bool = False,
    lesions: bool = False,
    labels: str = settings.LESION_KEYWORD,
    save_volumes: bool = False,
    segmentations: str = "",
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> "EvaluationResult":
    """Score `methods` on the scans in `sources`, and return the main tables.

    `sources` are files or directories. Tables and plots are written to the directory `folder`.
    """
    from .evaluation import runner

    options = _build_options(_EvaluationArguments, locals())
    paths = [sources] if isinstance(sources, str | PathLike) else sources
    return runner.run_evaluation(list(map(_expand_path, paths)), _expand_path(folder), options, options.progress)
