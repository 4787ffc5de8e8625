"""Train D-1 and the comparison networks on the same data and budget, and tabulate them beside the shipped models.

Finished models are kept, so a machine with only torch can train (give no --validation) and another can tabulate.
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from thinslice.cli import main
from thinslice.models.architectures import ARCHITECTURES

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a directory of fine volumes, or a cache of one")
    parser.add_argument("output_directory", type=Path, help="for the models and the table")
    parser.add_argument("--validation", nargs="+", default=[], help="fine volumes of other subjects")
    parser.add_argument("--steps", default="20000")
    arguments, training_arguments = parser.parse_known_args()  # the rest goes to `thinslice train`
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    kinds = [kind for kind, architecture in ARCHITECTURES.items() if not architecture.any_ratio]
    models = {kind: arguments.output_directory / f"{kind}.thinslice" for kind in kinds}
    for kind, model in models.items():
        # The three that are no GANs were published with the content loss alone.
        recipe = "paper" if kind.endswith("gan") else "paper-content-only"
        command = [
            "train",
            arguments.data,
            str(model),
            "--recipe",
            recipe,
            "--network",
            kind,
            "--steps",
            arguments.steps,
        ]
        if not model.exists() and main([*command, *training_arguments]):
            sys.exit(1)
    if arguments.validation:
        methods = [
            "bicubic",
            "dictionary",
            "mlp-srgan",
            "mlp-srgan:sharp",
            *(f"mlp-srgan:{model}" for model in models.values()),
        ]
        sys.exit(
            main(
                [
                    "evaluate",
                    *arguments.validation,
                    str(arguments.output_directory),
                    "--overwrite",
                    "--methods",
                    *methods,
                ]
            )
        )
