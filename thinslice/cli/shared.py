"""Arguments and console output shared by several subcommands."""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..settings import get_option_specs

if TYPE_CHECKING:
    from ..pipeline import UpsampleResult
    from ..volumes.volume import Volume


def parse_path(text: str) -> Path:
    """Convert `text` to a path, expanding a "~" that the shell left."""
    return Path(text).expanduser()


def add_options(parser: argparse.ArgumentParser, options_class: Any, *only: str, without: Iterable[str] = ()) -> None:
    """Add a flag for each option of `options_class`, or `only` for those named, except those in `without`."""
    specs = get_option_specs(options_class)
    for field in fields(options_class):
        if field.name in (only or specs) and field.name not in without:
            spec = specs[field.name]
            keywords: dict[str, Any] = {"default": field.default, "metavar": spec.metavar}
            if field.type is bool:
                keywords = {"action": "store_true"}
            elif spec.choices:
                keywords |= {"type": str.lower, "choices": spec.choices}
            elif field.type in (float, float | None):
                keywords["type"] = float
            elif field.type == int | None:
                keywords["type"] = int
            elif field.type == Sequence[str]:
                keywords["nargs"] = "+"
            parser.add_argument("--" + field.name.replace("_", "-"), help=spec.help, **keywords)


def add_card_options(parser: argparse.ArgumentParser) -> None:
    """Add the --licence and --credit flags for a model card."""
    parser.add_argument("--licence", metavar="TEXT", help="for the model's card")
    parser.add_argument("--credit", metavar="TEXT", help="of the training data, for the model's card")


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the INPUT argument and the --series flag."""
    parser.add_argument(
        "input", type=parse_path, metavar="INPUT", help="a NIfTI, NRRD, MetaImage or MGZ file, or a DICOM directory"
    )
    parser.add_argument("--series", metavar="N", help="the scanner's number for one of a DICOM directory's series")


def add_output_arguments(
    parser: argparse.ArgumentParser, help_text: str = "a .nii.gz, .nii, .nrrd, .mha or .mgz file"
) -> None:
    """Add the OUTPUT argument, described by `help_text`, and the --overwrite flag."""
    parser.add_argument("output", type=parse_path, metavar="OUTPUT", help=help_text)
    add_overwrite_flag(parser)


def add_overwrite_flag(parser: argparse.ArgumentParser) -> None:
    """Add the --overwrite flag."""
    parser.add_argument("--overwrite", action="store_true", help="replace an existing output")


def print_result(result: "UpsampleResult") -> None:
    """Print the plan, the summary and the notices of `result`."""
    print(result.plan.describe())
    print(result.describe())
    print_notices(result.notices)


def print_notices(notices: Iterable[str]) -> None:
    """Print `notices` on stderr."""
    for notice in notices:
        print("Note:", notice, file=sys.stderr)


def read_input(arguments: argparse.Namespace) -> "Volume":
    """Read the input volume, and print which DICOM series was selected."""
    from ..io.files import read_volume
    from ..io.formats import MGH_SUFFIXES, NIFTI_SUFFIXES, PAIR_SUFFIXES, get_volume_suffix

    if get_volume_suffix(arguments.input) in (*NIFTI_SUFFIXES, *PAIR_SUFFIXES, *MGH_SUFFIXES):
        _import_nibabel_without_pydicom()
    return announce_series(read_volume(arguments.input, arguments.series))


def _import_nibabel_without_pydicom() -> None:
    """Import nibabel without its optional pydicom, which doubles its import time. pydicom can be imported later.

    nibabel then leaves DICOM extensions unparsed, so only the command, which owns its process, may do this.
    """
    if "pydicom" not in sys.modules:
        sys.modules["pydicom"] = None  # type: ignore[assignment]
        try:
            import_module("nibabel")
        finally:
            del sys.modules["pydicom"]


def announce_series(scan: "Volume") -> "Volume":
    """Print the DICOM series of `scan`, if any, and return `scan`."""
    if scan.header.series:
        print(f"Took series {scan.header.series}.")
    return scan


@contextmanager
def show_progress_bar() -> Iterator[Callable[[float], None]]:
    """Yield a callback for the completed fraction, which draws a progress bar if stderr is a terminal."""
    if not sys.stderr.isatty():  # tqdm is slow to import
        yield lambda fraction: None
        return
    from tqdm.contrib.logging import tqdm_logging_redirect

    with tqdm_logging_redirect(
        total=1, bar_format="{percentage:3.0f}%|{bar}| {elapsed}<{remaining}", leave=False
    ) as bar:
        yield lambda fraction: bar.update(fraction - bar.n)
