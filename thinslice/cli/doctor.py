"""Print versions and devices, say why a GPU is not in use, and run a small self-test."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare no arguments: `thinslice doctor` takes none."""


def run_subcommand(arguments: argparse.Namespace) -> int:
    """Print the diagnostics. Return 1 if a self-test failed, else 0."""
    from ..diagnostics import run_diagnostics

    failed = False
    for line in run_diagnostics():
        print(line.text, flush=True)
        failed |= line.failed
    return int(failed)
