"""Convert a checkpoint of the MLP-SRGAN authors into a model."""

import argparse

from . import shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `thinslice import`."""
    parser.add_argument("checkpoint", type=shared.parse_path, metavar="CHECKPOINT", help="a generator's .pth file")
    shared.add_output_arguments(parser, "the model file to write")


def run_subcommand(arguments: argparse.Namespace) -> None:
    """Convert the checkpoint, and write the model file."""
    from ..io.atomic_write import require_writable
    from ..models.requirements import require_torch

    require_writable(arguments.output, arguments.overwrite, [arguments.checkpoint])
    with require_torch():
        from ..models.networks.authors_checkpoint import import_checkpoint
    print(f"Wrote MLP-SRGAN D-{import_checkpoint(arguments.checkpoint, arguments.output)} to {arguments.output}.")
