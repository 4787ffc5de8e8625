"""Score methods on thick slices simulated from high-resolution volumes, or by self-checks of thick scans."""

import argparse

from ..settings import PROTOCOL_OPTION_NAMES, EvaluationOptions
from . import shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `thinslice evaluate`."""
    parser.add_argument(
        "volumes", type=shared.parse_path, nargs="+", metavar="VOLUME", help="files, or directories of them"
    )
    parser.add_argument("output_directory", type=shared.parse_path, metavar="FOLDER", help="for the tables and plots")
    shared.add_options(parser, EvaluationOptions, without=PROTOCOL_OPTION_NAMES)


def run_subcommand(arguments: argparse.Namespace) -> int:
    """Run the evaluation, and print its main tables and report. Return 1 if a readable scan failed, else 0."""
    from ..evaluation.runner import run_evaluation
    from ..quality.tables import format_text_table

    with shared.show_progress_bar() as progress:
        result = run_evaluation(
            arguments.volumes, arguments.output_directory, EvaluationOptions.from_attributes(arguments), progress
        )
    tables = (result.summary, result.lesions, result.lesion_volumes)
    print(*(format_text_table(table) for table in tables if table), result.report, sep="\n\n")
    return int(bool(result.failures))
