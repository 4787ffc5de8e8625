"""Tasks that the worker runs. Each imports its dependencies in `run`, because Slicer's Python may lack them."""

import runpy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from ... import settings
from ...errors import ThinSliceError
from ...io.atomic_write import require_writable
from ...progress import ProgressCallback
from ...volumes.reformat import reformat_volume
from ...volumes.volume import Volume
from .responses import TableResponse

if TYPE_CHECKING:
    from ...models.dictionary_recipe import DictionaryRecipe

_TRAINING_SCRIPT = Path(__file__).parents[3] / "Resources" / "Scripts" / "train.py"
_MAX_LISTED_FAILURES = 5  # in a batch's description


class WorkerTask[Response](Protocol):
    """A picklable request that Slicer creates and the worker runs."""

    def run(self, progress: ProgressCallback) -> Response:
        """Run in the worker and return the response. `progress` receives the completed fraction (0 to 1)."""


@dataclass(frozen=True)
class BatchTask:
    """Upsampling of every scan in the directory `source`."""

    source: Path
    output_directory: Path
    options: settings.BatchOptions

    def run(self, progress: ProgressCallback) -> TableResponse:
        """Run the batch and return its rows, with a summary that lists the first failures."""
        from ...batching.runner import list_failures, run_batch, summarize_batch

        rows = run_batch(self.source, self.output_directory, self.options, progress)
        summary = summarize_batch(rows, self.output_directory, self.options)
        return TableResponse(rows, "\n".join([summary, *list_failures(rows)[:_MAX_LISTED_FAILURES]]))


@dataclass(frozen=True)
class EvaluateTask:
    """Evaluation of methods on the volumes in the directory `source`."""

    source: Path
    output_directory: Path
    options: settings.EvaluationOptions

    def run(self, progress: ProgressCallback) -> TableResponse:
        """Run the evaluation and return its summary, lesion metrics and plot paths."""
        from ...evaluation.runner import run_evaluation

        evaluation = run_evaluation([self.source], self.output_directory, self.options, progress)
        return TableResponse(
            evaluation.summary or evaluation.lesion_volumes,
            evaluation.report,
            evaluation.lesions,
            list(map(str, evaluation.plots)),
        )


@dataclass(frozen=True)
class ExportFileTask:
    """Export of `result`, with its provenance, to the new file `path`."""

    result: Volume
    options: settings.ReformatOptions
    path: Path

    def run(self, progress: ProgressCallback) -> None:
        """Reformat and write the volume. An existing file is not overwritten."""
        from ...io.files import require_volume_writable, write_volume

        require_volume_writable(self.path, overwrite=False)
        write_volume(reformat_volume(self.result, self.options), self.path)


@dataclass(frozen=True)
class ExportSeriesTask:
    """Export of `result` as a derived DICOM series. `scan` is the volume that Slicer loaded from `files`."""

    result: Volume
    options: settings.ReformatOptions
    output_directory: Path
    scan: Volume
    files: Sequence[Path]
    fused_files: Sequence[Path] = ()  # the DICOM files of the fused stacks

    def run(self, progress: ProgressCallback) -> None:
        """Check that `scan` is still aligned with its DICOM stack, then reformat and write the series."""
        from ...io.dicom.export import require_exportable, write_series
        from ...io.dicom.reader import read_stack
        from ...io.dicom.stacks import index_dicom_files
        from ...volumes.regrid import are_grids_aligned, resample_to_grid

        if not (stacks := index_dicom_files(self.files).stacks):
            raise ThinSliceError("Only a DICOM scan can be written as DICOM, and this is none. Choose another format.")
        stack = max(stacks, key=lambda stack: len(stack.frames))
        result = self.result
        require_exportable(stack, self.output_directory, overwrite=False)
        original = read_stack(stack)
        if not are_grids_aligned(original.grid, self.scan.grid):
            raise ThinSliceError(
                "The scan was moved or resampled after it was loaded, so the result would not overlay its study."
                " Load the scan again and upsample that, or choose another format."
            )
        if stack.first_frame.header.get("PhotometricInterpretation") == "MONOCHROME1":  # Slicer may have inverted it
            voxel_sums = resample_to_grid(self.scan, original.grid).voxels.astype(float) + original.voxels
            if voxel_sums.std() < original.voxels.std():
                result = result.with_voxels(np.float32(np.median(voxel_sums)) - result.voxels)
        write_series(
            reformat_volume(result, self.options),
            stack,
            self.output_directory,
            index_dicom_files(self.fused_files).stacks,
        )


@dataclass(frozen=True)
class TrainDictionaryTask:
    """Training of a dictionary on `volumes`."""

    volumes: list[Volume]
    recipe: "DictionaryRecipe"
    path: Path

    def run(self, progress: ProgressCallback) -> None:
        """Train and write the dictionary. An existing file is not overwritten."""
        from ...training.dictionary.train import train_dictionary

        require_writable(self.path, overwrite=False)
        train_dictionary(self.volumes, self.recipe, self.path, progress)


@dataclass(frozen=True)
class TrainingScriptTask:
    """A run of the headless training script with command-line `arguments`."""

    arguments: list[str]

    def run(self, progress: ProgressCallback) -> None:
        """Run the script in this process. It reports progress through logging."""
        runpy.run_path(str(_TRAINING_SCRIPT))["run"](self.arguments)


class PhantomTask:
    """Generation of the sample head phantom."""

    def run(self, progress: ProgressCallback) -> tuple[Volume, Volume]:
        """Return the ground truth and its simulated thick-slice scan."""
        from ...volumes.simulation import generate_sample_scan

        return generate_sample_scan()


class DiagnosticsTask:
    """Diagnostics of the installation."""

    def run(self, progress: ProgressCallback) -> str:
        """Return the diagnostics report as text."""
        from ...diagnostics import run_diagnostics

        return "\n".join(line.text for line in run_diagnostics())
