"""Export jobs: writing a result as files or DICOM series, importing them into the database, and sending them."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import qt
import slicer

from ..errors import ThinSliceError
from ..io.atomic_write import make_directory
from ..settings import ReformatOptions
from ..volumes.volume import Volume
from .export_protocol import DicomDestination, ExportProtocol
from .paths import find_unused_path, resolve_path
from .scene import nodes, results
from .worker import tasks
from .worker.job_sequence import JobSequence, JobSteps, StepProgress
from .worker.jobs import Job

_PROTOCOL_SETTING = "ThinSlice/ExportProtocol"  # not a scene parameter: opening a scene must not choose a destination
_DATABASE_SUBDIRECTORY = "ThinSlice"


def load_saved_protocol() -> ExportProtocol | None:
    """Return the protocol in the application settings, or None."""
    return ExportProtocol.from_json(str(slicer.util.settingsValue(_PROTOCOL_SETTING, "")))


def save_protocol(protocol: ExportProtocol | None) -> None:
    """Store `protocol` in the application settings, with an absolute directory. None deletes the saved one."""
    if protocol and protocol.output_directory:
        protocol = replace(protocol, output_directory=str(resolve_path(protocol.output_directory, "a folder")))
    qt.QSettings().setValue(_PROTOCOL_SETTING, protocol.to_json() if protocol else "")


def get_configured_destination() -> DicomDestination | None:
    """Return the destination that was last entered in the send dialog of Slicer's DICOM module, or None."""
    address, protocol, ae_title = (
        str(slicer.util.settingsValue(f"DICOM/Send/{key}", default))
        for key, default in {"URL": "", "Protocol": "DIMSE", "AETitle": "CTK"}.items()
    )
    return DicomDestination(address, protocol, ae_title) if address.strip() else None


def require_open_database() -> Any:
    """Return Slicer's DICOM database, or raise ThinSliceError if none is open."""
    if not (hasattr(slicer, "dicomDatabase") and slicer.dicomDatabase.isOpen):
        raise ThinSliceError("Slicer has no DICOM database open. Create one in the DICOM module.")
    return slicer.dicomDatabase


def import_series(series_directory: Path) -> None:
    """Add the files in `series_directory` to Slicer's DICOM database, which links to them."""
    from DICOMLib import DICOMUtils

    if not DICOMUtils.importDicom(str(series_directory), require_open_database()):
        raise ThinSliceError(f"The series is in {series_directory}, but the DICOM database did not take it. Import it.")


def build_file_task(result: Any, options: ReformatOptions, path: Path) -> tasks.ExportFileTask:
    """Return the task that writes the node `result` to `path`, or raise if it cannot be exported."""
    return tasks.ExportFileTask(_read_exportable_volume(result, result), options, path)


def build_series_task(result: Any, options: ReformatOptions, output_directory: Path) -> tasks.ExportSeriesTask:
    """Return the task that writes the node `result` as a DICOM series, or raise if it cannot be exported."""
    if not (source := result and result.GetNodeReference(nodes.SOURCE_REFERENCE)):
        raise ThinSliceError("Only a ThinSlice result whose scan is still loaded can be exported. Choose one.")
    volume = _read_exportable_volume(result, source)
    if not (files := list(nodes.find_source_files(source))):
        raise ThinSliceError(
            f"Only a DICOM scan can be written as DICOM, and {source.GetName()} was not loaded from one."
        )
    fused_files = [file for stack in results.get_fused_stacks(result) for file in nodes.find_source_files(stack)]
    return tasks.ExportSeriesTask(volume, options, output_directory, nodes.read_node_volume(source), files, fused_files)


def _read_exportable_volume(node: Any, frame: Any) -> Volume:
    """Read the result `node` in the coordinates of the node `frame`, or raise if it cannot be exported."""
    nodes.require_scan(node)
    if nodes.has_nonlinear_transform(node) or nodes.has_nonlinear_transform(frame):
        raise ThinSliceError(
            f"{frame.GetName()} is under a non-linear transform, as with uneven slices, so its slices would be"
            " exported out of place. Load a complete series, or save the scene."
        )
    if not (volume := nodes.read_node_volume(node, frame)).provenance:
        raise ThinSliceError(f"{node.GetName()} is no result of ThinSlice. Choose one.")
    return volume


def start_protocol(result: Any, protocol: ExportProtocol) -> JobSequence[str]:
    """Start exporting the node `result` as `protocol` describes. The job's result is a status message.

    The node is read once, here, so that later changes to the scene do not affect the series.
    """
    database = require_open_database() if protocol.database else None
    directory = resolve_path(
        protocol.output_directory or Path(database.databaseDirectory if database else "", _DATABASE_SUBDIRECTORY),
        "a folder for the export",
    )
    is_dicom = protocol.format == "dicom"
    template = (build_series_task if is_dicom else build_file_task)(result, ReformatOptions(), directory)
    make_directory(directory)

    def build_task(options: ReformatOptions, path: Path) -> tasks.WorkerTask[None]:
        if isinstance(template, tasks.ExportSeriesTask):
            return replace(template, options=options, output_directory=path)
        return replace(template, options=options, path=path)

    return JobSequence(_generate_export_steps(protocol, directory, build_task))


def _generate_export_steps(
    protocol: ExportProtocol, directory: Path, build_task: Callable[[ReformatOptions, Path], tasks.WorkerTask[None]]
) -> JobSteps[str]:
    reformats = protocol.list_reformats()
    write_fraction = 0.3 if protocol.destination else 1
    paths = []
    for index, options in enumerate(reformats):
        stem = "-".join(filter(None, ["estimate", options.reformat]))  # a node's name may identify a patient
        paths.append(find_unused_path(directory, stem, "" if protocol.format == "dicom" else f".{protocol.format}"))
        yield StepProgress(write_fraction * index / len(reformats), f"Writing {index + 1} of {len(reformats)}")
        yield Job(build_task(options, paths[-1]), lambda _: None)
    message = f"Wrote {' and '.join(path.name for path in paths)} in {directory}."
    if protocol.database:
        yield StepProgress(write_fraction, "Adding to the DICOM database")
        for path in paths:
            import_series(path)
        message += " Added to the DICOM database."
    if destination := protocol.destination:
        files = [file for path in paths for file in sorted(path.iterdir())]
        for index, file in enumerate(files):
            fraction = write_fraction + (1 - write_fraction) * index / len(files)
            cancel_message = f"{message} Cancelled after sending {index} of {len(files)} images."
            yield StepProgress(fraction, f"Sending image {index + 1} of {len(files)}", cancel_message)
            try:
                _send_file(file, destination)
            except Exception as error:  # storescu's failures are UserWarning, and DICOMweb's are of many types
                raise ThinSliceError(
                    f"{message} Sending to {destination.describe()} failed after {index} of {len(files)} images."
                    " Check the destination, then send the series from the DICOM module.",
                    str(error),
                ) from error
        message += f" Sent {len(files)} images to {destination.describe()}."
    return message


def _send_file(file: Path, destination: DicomDestination) -> None:
    """Send `file` with Slicer's sender, which blocks, and which uses the credentials that Slicer holds."""
    import DICOMLib

    DICOMLib.DICOMSender([str(file)], destination.address, destination.protocol, aeTitle=destination.ae_title)
