"""The worker's pipe and cancellation, with only the Slicer API that launching needs. These also run on Windows."""

import os
import sys
import tempfile
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
from scans import make_axial_volume, write_dicom

from thinslice import Cancelled, ThinSliceError, pipeline
from thinslice.extension.worker import tasks
from thinslice.extension.worker.upsampling_tasks import UpsampleTask
from thinslice.settings import BatchOptions, UpsampleOptions


@pytest.fixture
def jobs(monkeypatch, tmp_path):
    if "slicer" not in sys.modules and not find_spec("slicer"):
        monkeypatch.setitem(sys.modules, "slicer", SimpleNamespace())
    from thinslice.extension.worker import jobs

    monkeypatch.setattr(jobs, "slicer", SimpleNamespace(util=SimpleNamespace(startupEnvironment=os.environ.copy)))
    home = tempfile.TemporaryDirectory(prefix="José 日本 ", ignore_cleanup_errors=True)  # a non-ASCII user name
    monkeypatch.setattr(tempfile, "tempdir", home.name)
    jobs.stop_idle_workers()
    yield jobs
    jobs.stop_idle_workers()
    home.cleanup()


def test_voxels_errors_and_unicode_paths_pass_through_pipe(jobs, thick_scan, tmp_path):
    def run_task(task):
        return jobs.Job(task, lambda response: response, sys.executable).wait()

    assert np.array_equal(
        run_task(UpsampleTask(thick_scan, UpsampleOptions())).result.volume.voxels,
        pipeline.upsample_volume(thick_scan, UpsampleOptions()).volume.voxels,
    )
    with pytest.raises(ThinSliceError, match="No such model: Zoë"):
        run_task(UpsampleTask(thick_scan, UpsampleOptions(model="Zoë")))
    write_dicom(thick_scan, tmp_path / "José 日本" / "頭")
    (row,) = run_task(tasks.BatchTask(tmp_path / "José 日本", tmp_path / "結果", BatchOptions("linear"))).rows
    assert (row["status"], row["output"][:2]) == ("done", "頭/")


def test_cancel_stops_process_and_removes_its_directory(jobs):
    def cancel_on_progress(progress_fraction):
        if progress_fraction > 0:
            raise Cancelled

    scan = make_axial_volume(np.random.default_rng(0).random((30, 300, 300), np.float32))
    job = jobs.Job(UpsampleTask(scan, UpsampleOptions()), pytest.fail, sys.executable)
    worker = job.worker
    with pytest.raises(Cancelled):
        job.wait(cancel_on_progress)
    worker.process.wait(30)
    assert not worker.directory.exists()
