"""Execution of batch jobs on a Dask cluster. Only paths and options are sent; workers do their own I/O."""

import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from ..errors import ThinSliceError, require_extra
from ..volumes.parallel import get_allotted_core_count, limit_threads
from .job import BatchJob, Row, build_status_row

SCHEDULER_TIMEOUT_SECONDS = 30.0  # for the scheduler to respond, and for a worker to join


class _PickledJob:
    """Runs its job when unpickled. The scheduler forwards the bytes as they are, so it need not import ThinSlice."""

    def __init__(self, job: BatchJob) -> None:
        self.job = job

    def __reduce__(self) -> tuple[Callable[[BatchJob], Row], tuple[BatchJob]]:
        return _run_on_worker, (self.job,)


def _run_on_worker(job: BatchJob) -> Row:
    """Run `job` on `nprocs` threads or the worker's allotment. OMP_NUM_THREADS is ignored: Dask sets it to 1."""
    with limit_threads(job.options.nprocs or get_allotted_core_count()):
        return job.run()


def run_on_cluster(jobs: Sequence[BatchJob], address: str, on_poll: Callable[[], None]) -> Iterator[tuple[int, Row]]:
    """Run `jobs` through the scheduler at `address`, and yield each job's index and row as it completes.

    `on_poll` is called between polls, and may raise to cancel.
    """
    with require_extra("cluster"):
        from distributed import Client

    try:
        client = Client(address, timeout=SCHEDULER_TIMEOUT_SECONDS / 2, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ThinSliceError(
            f"Cannot reach a Dask scheduler at {address}. Check the address, and that it runs."
        ) from error
    try:
        pending = {
            client.submit(pickle.loads, pickle.dumps(_PickledJob(job)), pure=False): index
            for index, job in enumerate(jobs)
        }
        last_worker_time = time.monotonic()
        while pending:
            if _count_workers(client, address):
                last_worker_time = time.monotonic()
            elif time.monotonic() - last_worker_time > SCHEDULER_TIMEOUT_SECONDS:
                raise ThinSliceError(
                    f"The Dask cluster at {address} has no worker. Start one, and run the batch again."
                )
            for future in [future for future in pending if future.done()]:
                index = pending.pop(future)
                yield index, _get_result_row(future, jobs[index])
            on_poll()
            time.sleep(0.1)
    finally:
        with suppress(OSError):
            client.close(timeout=2)


def _count_workers(client: Any, address: str) -> int:
    try:
        return len(client.nthreads(callback_timeout=SCHEDULER_TIMEOUT_SECONDS))
    except Exception as error:  # the exception type depends on when the connection was lost
        raise ThinSliceError(
            f"The Dask scheduler at {address} stopped answering. Start it, and run the batch again."
        ) from error


def _get_result_row(future: Any, job: BatchJob) -> Row:
    if future.status == "finished":
        return dict(future.result(timeout=SCHEDULER_TIMEOUT_SECONDS))
    cause = future.exception() if future.status == "error" else future.status
    return build_status_row(job.item, "failed", f"The cluster could not run it: {cause}")
