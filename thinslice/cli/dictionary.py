"""Enlarge in-plane with a dictionary, train one, or search for its best parameters."""

import argparse
from dataclasses import fields
from typing import TYPE_CHECKING

from ..errors import ThinSliceError
from ..settings import EnlargeOptions
from . import shared

if TYPE_CHECKING:
    from ..models.dictionary_recipe import DictionaryRecipe
    from ..volumes.volume import Volume

_DATA_HELP = "volumes, 2-D images, DICOM directories, or directories of volumes and images"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the subcommands of `thinslice dictionary`. Each handler's docstring is its help text."""
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    enlarge_parser, train_parser, search_parser, atoms_parser = (
        _set_handler(subparsers.add_parser(name, help=handler.__doc__, description=handler.__doc__), handler)
        for name, handler in (
            ("enlarge", run_enlarge),
            ("train", run_train),
            ("search", run_search),
            ("atoms", run_atoms),
        )
    )
    shared.add_input_arguments(enlarge_parser)
    shared.add_output_arguments(enlarge_parser, "a volume file; for a 2-D image also .png or .tif")
    shared.add_options(enlarge_parser, EnlargeOptions)

    train_parser.add_argument("data", type=shared.parse_path, nargs="+", metavar="DATA", help=_DATA_HELP)
    shared.add_output_arguments(train_parser, "the dictionary file to write")
    _add_recipe_options(train_parser, "quick")
    train_parser.add_argument("--balance", type=float, metavar="LAMBDA", help="the L1 (sparsity) weight")
    for option in ("--patch-size", "--overlap", "--samples"):
        train_parser.add_argument(option, type=int, metavar="N")

    search_parser.add_argument("data", type=shared.parse_path, nargs="+", metavar="DATA", help=_DATA_HELP)
    search_parser.add_argument(
        "output_directory", type=shared.parse_path, metavar="FOLDER", help="for the results; name it again to resume"
    )
    _add_recipe_options(search_parser, "paper-x2")
    search_parser.add_argument(
        "--hold-out", nargs="+", default=[], metavar="FILE_NAME", help="default: every fifth volume"
    )
    search_parser.add_argument("--balances", type=float, nargs="+", metavar="LAMBDA", dest="sweep_balance")
    for option, name in (("--patch-sizes", "patch_size"), ("--overlaps", "overlap"), ("--sample-counts", "samples")):
        search_parser.add_argument(option, type=int, nargs="+", metavar="N", dest=f"sweep_{name}")
    search_parser.add_argument("--random-groups", type=int, metavar="N", dest="sweep_random_groups")

    atoms_parser.add_argument("model", metavar="NAME_OR_FILE")
    shared.add_output_arguments(atoms_parser, "a .png file")


def _set_handler(parser: argparse.ArgumentParser, handler: object) -> argparse.ArgumentParser:
    parser.set_defaults(run=handler)
    return parser


def _add_recipe_options(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument("--recipe", default=default, metavar="NAME_OR_FILE", help=f"default: {default}")
    shared.add_card_options(parser)
    parser.add_argument("--degradation", metavar="KIND", help="fourier (k-space truncation) or bicubic")
    parser.add_argument("--weighting", metavar="KIND", help="of the two halves in training: paper or yang")
    for option in ("--factor", "--atoms", "--back-projections", "--solver-steps", "--seed"):
        parser.add_argument(option, type=int, metavar="N")


def _build_recipe(arguments: argparse.Namespace) -> "DictionaryRecipe":
    from ..models.dictionary_recipe import DictionaryRecipe

    overrides = {field.name: getattr(arguments, field.name, None) for field in fields(DictionaryRecipe)}
    return DictionaryRecipe.from_name_or_file(arguments.recipe, **overrides)


def _read_volumes(arguments: argparse.Namespace) -> dict[str, "Volume"]:
    """Read the volumes in `arguments.data`, keyed by file name, or by relative path if file names repeat."""
    from ..io.discovery import find_scans, read_scans

    scans = list(read_scans(find_scans(arguments.data, include_2d_images=True)))
    if not scans:
        paths = ", ".join(map(str, arguments.data))
        raise ThinSliceError(f"No volume or image was found in {paths}. Give files, or directories of them.")
    has_unique_names = len({scan.path.name for scan, _ in scans}) == len(scans)
    return {scan.path.name if has_unique_names else scan.name: volume for scan, volume in scans}


def run_enlarge(arguments: argparse.Namespace) -> None:
    """Enlarge a volume's slices, or a 2-D image, by 2 or 4."""
    from ..io import files, image_2d
    from ..io.atomic_write import require_writable
    from ..pipeline import enlargement

    options = EnlargeOptions.from_attributes(arguments)
    require_writable(arguments.output, arguments.overwrite, [arguments.input])
    volume = shared.read_input(arguments)
    is_2d_output = image_2d.is_2d_image(arguments.output)
    if is_2d_output:
        image_2d.require_2d_writable(volume, arguments.output)
    else:
        files.require_volume_writable(arguments.output, arguments.overwrite, [arguments.input])
    with shared.show_progress_bar() as progress:
        result = enlargement.enlarge_volume(volume, options, progress)
    if is_2d_output:
        image_2d.write_2d_image(result, volume.voxels.dtype, arguments.output)
    else:
        files.write_volume(result, arguments.output)
    assert result.provenance
    print(f"{result.provenance.describe()}, {' x '.join(map(str, result.voxels.shape[::-1]))} voxels.")


def run_train(arguments: argparse.Namespace) -> None:
    """Train a dictionary. Given only thick-slice scans, it learns from their in-plane detail."""
    from ..io.atomic_write import require_writable
    from ..training.dictionary import train as dictionary_training

    recipe = _build_recipe(arguments)
    require_writable(arguments.output, arguments.overwrite, arguments.data)
    with shared.show_progress_bar() as progress:
        dictionary_training.train_dictionary(
            list(_read_volumes(arguments).values()), recipe, arguments.output, progress
        )
    print(f"Wrote {arguments.output}.")


def run_search(arguments: argparse.Namespace) -> None:
    """Sweep the balance, overlap, patch size and number of samples, and save the best in-plane dictionary."""
    from ..quality.tables import format_text_table
    from ..training.dictionary import search as dictionary_search
    from ..training.dictionary.samples import extract_high_resolution_planes

    recipe = _build_recipe(arguments)
    overrides = {
        field.name: getattr(arguments, f"sweep_{field.name}") for field in fields(dictionary_search.SweepValues)
    }
    sweeps = dictionary_search.SweepValues(**{name: values for name, values in overrides.items() if values is not None})
    stacks = {name: extract_high_resolution_planes(volume) for name, volume in _read_volumes(arguments).items()}
    print(
        format_text_table(
            dictionary_search.search_parameters(stacks, arguments.hold_out, recipe, sweeps, arguments.output_directory)
        )
    )
    print(f"Wrote results.csv, curves.png and best.thinslice in {arguments.output_directory}.")


def run_atoms(arguments: argparse.Namespace) -> None:
    """Draw a dictionary's atoms."""
    from PIL import Image

    from ..io.atomic_write import require_writable
    from ..methods.dictionary.atoms import render_atom_grid
    from ..models.model_file import load_dictionary
    from ..quality.rendering import save_png

    model = load_dictionary(arguments.model)
    require_writable(arguments.output, arguments.overwrite, [model.path])
    save_png(Image.fromarray(render_atom_grid(model).repeat(4, 0).repeat(4, 1)), arguments.output)
