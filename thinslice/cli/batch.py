"""Upsample every scan in a directory tree or a BIDS data set. Run it again to resume."""

import argparse
import sys
from typing import Any

from ..settings import ANALYSIS_LEVELS, BatchOptions, get_option_specs
from . import shared

# The spellings that BIDS Apps and their launchers use.
_BIDS_APP_FLAGS: dict[str, dict[str, Any]] = {
    "--participant_label": {"dest": "participant_label", "nargs": "+", "metavar": "LABEL"},
    "--session_label": {"dest": "session_label", "nargs": "+", "metavar": "LABEL"},
    "--n_cpus": {"dest": "nprocs", "type": int, "metavar": "N"},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `thinslice batch`."""
    parser.add_argument("input", type=shared.parse_path, metavar="INPUT_FOLDER")
    parser.add_argument("output", type=shared.parse_path, metavar="OUTPUT_FOLDER")
    parser.add_argument("level", nargs="?", choices=ANALYSIS_LEVELS, help=get_option_specs(BatchOptions)["level"].help)
    shared.add_options(parser, BatchOptions, without=["level"])
    for flag, keywords in _BIDS_APP_FLAGS.items():
        parser.add_argument(
            flag, default=argparse.SUPPRESS, help=f"as --{keywords['dest'].replace('_', '-')}", **keywords
        )


def run_subcommand(arguments: argparse.Namespace) -> int:
    """Run the batch and print its summary. Return 1 if any scan failed, else 0.

    A dry run, or a run without a terminal for the progress bar, also prints one line per scan.
    """
    from ..batching.runner import describe_row, list_failures, run_batch, summarize_batch

    options = BatchOptions.from_attributes(arguments)

    def print_row(row: dict[str, Any], completed_count: int, total_count: int) -> None:
        if options.dry_run or not sys.stderr.isatty():
            print(f"[{completed_count}/{total_count}] {describe_row(row)}", flush=True)

    if options.dry_run:  # a progress bar would break up the lines
        rows = run_batch(arguments.input, arguments.output, options, on_row=print_row)
    else:
        with shared.show_progress_bar() as progress:
            rows = run_batch(arguments.input, arguments.output, options, progress, print_row)
    for line in list_failures(rows):
        print(line, file=sys.stderr)
    print(summarize_batch(rows, arguments.output, options))
    return int(bool(list_failures(rows)))
