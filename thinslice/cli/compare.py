"""Run several methods on one scan, and write an HTML report with a table, linked views and methods text."""

import argparse
import os
from pathlib import Path

from ..settings import ComparisonOptions, FigureOptions
from . import shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `thinslice compare`."""
    shared.add_input_arguments(parser)
    shared.add_output_arguments(parser, "an .html file")
    parser.add_argument(
        "--reference", type=shared.parse_path, metavar="VOLUME", help="ground truth: adds PSNR, SSIM and differences"
    )
    parser.add_argument(
        "--others", type=shared.parse_path, nargs="+", default=[], metavar="VOLUME", help="results of other tools"
    )
    parser.add_argument(
        "--like", type=shared.parse_path, metavar="VOLUME", help="put the results on this volume's grid"
    )
    parser.add_argument(
        "--stacks", nargs="+", default=[], metavar="STACK", help="fuse these too: files, directories, or input series"
    )
    parser.add_argument("--self-check", action="store_true", help="score the methods on the scan itself instead")
    shared.add_options(parser, ComparisonOptions)
    shared.add_options(parser, FigureOptions)


def run_subcommand(arguments: argparse.Namespace) -> None:
    """Run the comparison, write its report and print its table."""
    from ..comparison.runner import run_comparison
    from ..io.files import read_volume, replace_series_hint, resolve_stack_source
    from ..quality.tables import format_text_table

    options = ComparisonOptions.from_attributes(arguments)
    scan = shared.read_input(arguments)
    with replace_series_hint("--series applies to the input alone. Give a directory that holds one series."):
        reference = arguments.reference and read_volume(arguments.reference)
        others = [(path.name, read_volume(path)) for path in arguments.others]
        like = arguments.like and read_volume(arguments.like).grid
        stack_sources = [resolve_stack_source(argument, arguments.input) for argument in arguments.stacks]
        stacks = [
            (f"series {series}" if series else str(path), read_volume(path, series)) for path, series in stack_sources
        ]
    with shared.show_progress_bar() as progress:
        comparison = run_comparison(
            scan,
            options,
            progress,
            self_check=arguments.self_check,
            reference=reference,
            others=others,
            like=like,
            stacks=stacks,
            html=arguments.output,
            figure=FigureOptions.from_attributes(arguments),
            overwrite=arguments.overwrite,
            title=Path(os.path.abspath(arguments.input)).name,  # noqa: PTH100 - a link's target may name the patient
        )
    print(format_text_table(comparison.rows))
    shared.print_notices(comparison.notices)
    if arguments.self_check:
        print(comparison.description)
