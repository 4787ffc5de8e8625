"""The `thinslice` command. Each module adds one subcommand, and imports heavy libraries only when it runs.

The docstring of a subcommand's module is its help text.
"""

import argparse
import io
import logging
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from .. import __version__
from ..errors import OUT_OF_MEMORY_MESSAGE, ThinSliceError
from ..volumes.parallel import limit_threads

_COMMANDS = (
    "upsample",
    "metrics",
    "demo",
    "simulate",
    "compare",
    "batch",
    "evaluate",
    "train",
    "import_",
    "dictionary",
    "models",
    "doctor",
    "install",
)
_INTERRUPTED_EXIT_STATUS = 130


class UsageError(ThinSliceError):
    """The command-line arguments are invalid."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help.")


def build_parser() -> argparse.ArgumentParser:
    """Build the argument parser with all subcommands."""
    parser = _Parser(prog="thinslice", description="Thin slices from thick-slice MRI. For research, not for diagnosis.")
    parser.add_argument("--version", action="version", version=f"thinslice {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _COMMANDS:
        module = import_module(f".{name}", __name__)
        subparser = subparsers.add_parser(name.rstrip("_"), help=module.__doc__, description=module.__doc__)
        subparser.set_defaults(run=getattr(module, "run_subcommand", None))
        module.add_arguments(subparser)
    return parser


def run_command(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, and return its exit status. A user error raises ThinSliceError."""
    arguments = build_parser().parse_args(argv)
    try:
        with limit_threads():
            return arguments.run(arguments) or 0
    except MemoryError:
        raise ThinSliceError(OUT_OF_MEMORY_MESSAGE) from None
    except OSError as error:
        raise ThinSliceError(f"{error.strerror or error}: {error.filename or 'see the paths given'}.") from error


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, and return its exit status. A user error is printed as one line on stderr."""
    # A file name that the console cannot encode must not abort the run.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("thinslice").setLevel(logging.INFO)
    # A job scheduler's SIGTERM cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return run_command(argv)
    except KeyboardInterrupt:
        print("thinslice: Interrupted.", file=sys.stderr)
        return _INTERRUPTED_EXIT_STATUS
    except ThinSliceError as error:
        print("thinslice:", " ".join(error.format_for_cli().splitlines()), file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
