"""Simulate a thick-slice acquisition from a high-resolution volume."""

import argparse

from ..settings import SimulationOptions
from . import shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `thinslice simulate`."""
    shared.add_input_arguments(parser)
    shared.add_output_arguments(parser)
    shared.add_options(parser, SimulationOptions)


def run_subcommand(arguments: argparse.Namespace) -> None:
    """Write one simulated stack per plane, and print the flags for upsampling them."""
    from ..io.files import require_volume_writable, write_volume
    from ..io.formats import get_volume_stem, get_volume_suffix, require_volume_name
    from ..volumes.simulation import simulate_stacks

    options = SimulationOptions.from_attributes(arguments)
    output = arguments.output
    require_volume_name(output)
    names = [plane + str(options.planes[:index].count(plane) or "") for index, plane in enumerate(options.planes)]
    stem = get_volume_stem(output)
    paths = [output.with_name(f"{stem}_{name}{get_volume_suffix(output)}") for name in names] or [output]
    for path in paths:
        require_volume_writable(path, arguments.overwrite, [arguments.input])
    for path, stack in zip(paths, simulate_stacks(shared.read_input(arguments), options), strict=True):
        write_volume(stack, path)
    print(
        f"Cut slices {stack.grid.spacing.max():g} mm apart, into {', '.join(map(str, paths))}. Upsample them with"
        f" --thickness {stack.thickness:g} --profile {options.profile}."
    )
