"""List the shipped models and dictionaries, or print one's card."""

import argparse
import json

from ..settings import METHODS, UpsampleOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `thinslice models`."""
    parser.add_argument("model", nargs="?", metavar="NAME_OR_FILE", help="print this model's card")
    parser.add_argument("--method", choices=METHODS, default=UpsampleOptions.method, help="if several have that name")


def run_subcommand(arguments: argparse.Namespace) -> None:
    """Print one model's card as JSON, or a table of the shipped models."""
    from ..models.model_file import find_model, list_shipped_models, load_model
    from ..quality.tables import format_text_table

    if arguments.model:
        owners = (method for method in (arguments.method, *METHODS) if arguments.model in list_shipped_models(method))
        print(json.dumps(find_model(arguments.model, next(owners, arguments.method)).raw_card, indent=2))
        return
    models = [load_model(name, method) for method in METHODS for name in list_shipped_models(method)]
    print(
        format_text_table(
            [
                {"method": model.card.method, "model": model.name, "description": model.card.description}
                for model in models
            ]
        )
    )
