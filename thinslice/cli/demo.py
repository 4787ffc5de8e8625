"""Upsample a synthetic head with lesions, and write the volumes, a metric table and a preview image."""

import argparse

from ..settings import UpsampleOptions
from . import shared

_OUTPUT_FILENAMES = ("truth.nii.gz", "thick.nii.gz", "thin.nii.gz", "metrics.csv", "picture.png")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `thinslice demo`."""
    parser.add_argument(
        "output_directory", type=shared.parse_path, nargs="?", default="thinslice-demo", metavar="FOLDER"
    )
    shared.add_options(parser, UpsampleOptions, "method", "model", "solver", "device")
    shared.add_overwrite_flag(parser)


def run_subcommand(arguments: argparse.Namespace) -> None:
    """Upsample the phantom, write the output files, and print metrics against a B-spline baseline."""
    from .. import pipeline
    from ..io.atomic_write import make_directory, require_writable
    from ..io.files import write_volume
    from ..quality import rendering, tables
    from ..quality.metrics import compute_metrics
    from ..volumes.simulation import generate_sample_scan

    options = UpsampleOptions.from_attributes(arguments)
    make_directory(arguments.output_directory)
    *volume_paths, table_path, preview_path = paths = [arguments.output_directory / name for name in _OUTPUT_FILENAMES]
    for path in paths:
        require_writable(path, arguments.overwrite)
    ground_truth, thick_scan = generate_sample_scan()
    result = pipeline.upsample_volume(thick_scan, options)
    baseline = pipeline.upsample_volume(thick_scan, UpsampleOptions("bspline"))
    volumes = {"B-spline": baseline.volume, result.label: result.volume, "Truth": ground_truth}
    metrics = compute_metrics(list(volumes.values()), ground_truth, thick_scan)
    rows = [{"volume": name, **row} for name, row in zip(volumes, metrics, strict=True)]
    for volume, path in zip((ground_truth, thick_scan, result.volume), volume_paths, strict=True):
        write_volume(volume, path)
    tables.write_csv(rows, table_path)
    rendering.save_png(
        rendering.render_side_by_side({"Thick slices": thick_scan, **volumes}, "sagittal", 0.65, 2), preview_path
    )
    shared.print_result(result)
    print(tables.format_text_table(rows))
    print(f"Wrote {', '.join(_OUTPUT_FILENAMES)} in {arguments.output_directory}.")
