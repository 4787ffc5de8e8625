"""Headless training from a checkout or an installed extension: the same as `thinslice train`.

python train.py FINE_VOLUMES MODEL [--recipe NAME_OR_FILE]
torchrun --nproc-per-node 2 train.py FINE_VOLUMES MODEL
python train.py dictionary train|search ...
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))  # the package's parent directory

from thinslice import cli


def _build_cli_arguments(arguments: list[str]) -> list[str]:
    return arguments if arguments[:2] in (["dictionary", "train"], ["dictionary", "search"]) else ["train", *arguments]


def run(arguments: list[str]) -> None:
    """Run training with the command-line `arguments`, raising ThinSliceError instead of printing it."""
    cli.run_command(_build_cli_arguments(arguments))


if __name__ == "__main__":
    sys.exit(cli.main(_build_cli_arguments(sys.argv[1:])))
