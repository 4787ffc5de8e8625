"""Measure volumes on one grid and one intensity scale."""

import argparse

from ..settings import MetricOptions
from . import shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `thinslice metrics`."""
    parser.add_argument("volumes", type=shared.parse_path, nargs="+", metavar="VOLUME")
    parser.add_argument("--reference", type=shared.parse_path, metavar="VOLUME", help="ground truth, for PSNR and SSIM")
    parser.add_argument("--input", type=shared.parse_path, metavar="VOLUME", help="the thick scan, for slice agreement")
    shared.add_options(parser, MetricOptions)
    parser.add_argument("--json", action="store_true", help="print a list with one object a volume")


def run_subcommand(arguments: argparse.Namespace) -> None:
    """Print the metrics of each volume as a table or as JSON."""
    from ..io.files import read_volume
    from ..quality import tables
    from ..quality.metrics import choose_comparison_grid, compute_metrics
    from ..quality.reference import check_reference

    options = MetricOptions.from_attributes(arguments)
    volumes = [read_volume(path) for path in arguments.volumes]
    reference, source = (path and read_volume(path) for path in (arguments.reference, arguments.input))
    metrics = compute_metrics(volumes, reference, source, options)
    rows = [{"volume": str(path), **row} for path, row in zip(arguments.volumes, metrics, strict=True)]
    print(tables.format_json(rows) if arguments.json else tables.format_text_table(rows))
    shared.print_notices(check_reference(reference))
    for path, volume in zip(arguments.volumes, volumes, strict=True):
        shared.print_notices(f"{path.name}: {notice}" for notice in volume.header.notices)
        if not volume.grid.matches_grid(choose_comparison_grid(volumes, reference)):
            shared.print_notices([f"{path} was put on the table's grid by B-spline interpolation."])
