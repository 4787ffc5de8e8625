"""Make thin slices from a thick-slice scan."""

import argparse

from ..errors import ThinSliceError
from ..settings import BatchOptions, UpsampleOptions
from . import shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `thinslice upsample`."""
    shared.add_input_arguments(parser)
    shared.add_output_arguments(parser, "a .nii.gz, .nii, .nrrd, .mha or .mgz file, or with --dicom a directory")
    parser.add_argument("--dicom", action="store_true", help="write a derived MR series; the input must be DICOM")
    shared.add_options(parser, UpsampleOptions)
    shared.add_options(parser, BatchOptions, "int16")
    parser.add_argument("--like", type=shared.parse_path, metavar="VOLUME", help="put the result on this volume's grid")
    parser.add_argument(
        "--stacks", nargs="+", default=[], metavar="STACK", help="fuse these too: files, directories, or input series"
    )
    parser.add_argument(
        "--labels", type=shared.parse_path, nargs=2, metavar=("IN", "OUT"), help="also resample a label map"
    )
    parser.add_argument(
        "--mask", type=shared.parse_path, metavar="VOLUME", help="use only the voxels at which this is nonzero"
    )
    parser.add_argument("--uncertainty", type=shared.parse_path, metavar="OUT", help="also write an uncertainty map")
    parser.add_argument(
        "--save-transform", type=shared.parse_path, metavar="OUT", help="write the transform of --align to a .tfm file"
    )


def run_subcommand(arguments: argparse.Namespace) -> None:
    """Validate all paths, upsample the scan, and write the result with any labels and uncertainty."""
    from .. import pipeline
    from ..io.files import (
        is_dicom,
        read_volume,
        replace_series_hint,
        require_volume_writable,
        resolve_stack_source,
        write_volume,
    )
    from ..io.filesystem import require_existing_path
    from ..io.transform_file import require_transform_writable, write_transform

    options = UpsampleOptions.from_attributes(arguments)
    labels_input, labels_output = arguments.labels or (None, None)
    stack_sources = {argument: resolve_stack_source(argument, arguments.input) for argument in arguments.stacks}
    inputs = [path for path in (arguments.input, arguments.like, labels_input, arguments.mask) if path]
    inputs += [path for path, _ in stack_sources.values()]
    auxiliary_outputs = [path for path in (labels_output, arguments.uncertainty) if path]
    for path in inputs:
        require_existing_path(path)
    for path in auxiliary_outputs if arguments.dicom else [arguments.output, *auxiliary_outputs]:
        require_volume_writable(path, arguments.overwrite, inputs)
    if arguments.save_transform:
        require_transform_writable(arguments.save_transform, options.align, arguments.overwrite, inputs)
    if len({path.resolve() for path in (arguments.output, *auxiliary_outputs)}) <= len(auxiliary_outputs):
        raise ThinSliceError("The result, the labels and the uncertainty cannot share one file. Name one for each.")
    if arguments.dicom:
        from ..io.dicom.export import ALIGNED_EXPORT_MESSAGE, require_exportable, write_series
        from ..io.dicom.reader import open_stack, read_stack

        if not is_dicom(arguments.input):
            raise ThinSliceError(f"Only a DICOM scan can be written as DICOM, and {arguments.input} is not DICOM.")
        if options.align:
            raise ThinSliceError(ALIGNED_EXPORT_MESSAGE)
        source = open_stack(arguments.input, arguments.series)
        require_exportable(source, arguments.output, arguments.overwrite)
    scan = shared.announce_series(read_stack(source)) if arguments.dicom else shared.read_input(arguments)
    with replace_series_hint("--series applies to the input alone. Give a directory that holds one series."):
        like = arguments.like and read_volume(arguments.like)
        labels = [read_volume(labels_input)] if labels_input else []
        mask = arguments.mask and read_volume(arguments.mask)
        stacks = [
            (f"series {argument}" if series else argument, read_volume(path, series))
            for argument, (path, series) in stack_sources.items()
        ]
    if like:
        shared.print_notices(f"{arguments.like.name}: {notice}" for notice in like.header.notices)
    with shared.show_progress_bar() as progress:
        result = pipeline.upsample_volume(
            scan, options, progress, like, bool(arguments.uncertainty), labels, stacks, mask
        )
    if arguments.dicom:
        fused_stacks = [
            open_stack(*stack_source) for stack_source in stack_sources.values() if is_dicom(stack_source[0])
        ]
        write_series(result.volume, source, arguments.output, fused_stacks)
    else:
        write_volume(result.volume, arguments.output, arguments.int16)
    if result.uncertainty:
        write_volume(result.uncertainty, arguments.uncertainty)
    if labels_output:
        write_volume(result.labels[0], labels_output)
    if arguments.save_transform:
        write_transform(result.transform, arguments.save_transform)
    shared.print_result(result)
