"""Thread limits, and parallel iteration with bounded memory."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager

_MAX_THREADS = 16  # each holds one item in memory
# The cores that SLURM, Grid Engine, Torque, PBS Pro and LSF allot to a job.
_SCHEDULER_VARIABLES = ("SLURM_CPUS_PER_TASK", "NSLOTS", "PBS_NUM_PPN", "NCPUS", "LSB_DJOB_NUMPROC")
_OPENMP_VARIABLE = "OMP_NUM_THREADS"
_ITK_VARIABLE = "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"


def _read_limits(*variables: str) -> list[int]:
    """Return the positive integers in the environment `variables`. Of OpenMP's list of levels, the first counts."""
    texts = (os.environ.get(variable, "").partition(",")[0].strip() for variable in variables)
    return [int(text) for text in texts if text.isdecimal() and int(text)]


def get_allotted_core_count() -> int:
    """Return the number of cores that the CPU affinity and a job scheduler's allotment leave to this process."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([core_count, *_read_limits(*_SCHEDULER_VARIABLES)])


def get_core_count() -> int:
    """Return the number of threads to use: the allotted cores, up to OMP_NUM_THREADS and `_MAX_THREADS`."""
    return min(get_allotted_core_count(), _MAX_THREADS, *_read_limits(_OPENMP_VARIABLE))


@contextmanager
def limit_threads(thread_count: int | None = None) -> Iterator[None]:
    """Limit `get_core_count`, OpenMP, BLAS and ITK to `thread_count` threads, process-wide, during the block.

    The default is the environment's limit, if it has one. The allotted cores are never exceeded.
    """
    limits = [thread_count] if thread_count else _read_limits(_OPENMP_VARIABLE, *_SCHEDULER_VARIABLES)
    if not limits:
        yield
        return
    from threadpoolctl import threadpool_limits  # Slicer loads this file before any package is installed

    limit = int(min(*limits, get_allotted_core_count()))
    with ExitStack() as restorers:
        # The variables reach the libraries that are loaded later, and the calls those that are loaded already.
        if simple_itk := sys.modules.get("SimpleITK"):
            itk_filter = simple_itk.ProcessObject
            restorers.callback(itk_filter.SetGlobalDefaultNumberOfThreads, itk_filter.GetGlobalDefaultNumberOfThreads())
            itk_filter.SetGlobalDefaultNumberOfThreads(limit)
        for variable in (_OPENMP_VARIABLE, _ITK_VARIABLE):
            restorers.callback(_set_variable, variable, os.environ.get(variable))
            _set_variable(variable, str(limit))
        restorers.enter_context(threadpool_limits(limit))
        yield


def _set_variable(variable: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(variable, None)
    else:
        os.environ[variable] = value


def map_parallel[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Iterator[Result]:
    """Yield `function(item)` for each of `items`, computed on `thread_count` threads.

    Unlike `Executor.map`, it submits only a few items ahead, so memory stays bounded and cancellation is prompt.
    Results keep their order, so sums do not depend on `thread_count`.
    """
    if thread_count == 1:
        yield from map(function, items)
        return
    from threadpoolctl import threadpool_limits  # Slicer loads this file before any package is installed

    with threadpool_limits(1, "blas"), ThreadPoolExecutor(thread_count) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > thread_count + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def interleave_parallel[Item](iterators: Sequence[Iterator[Item]]) -> Iterator[Item]:
    """Advance each of `iterators` on its own thread, and yield their items as they arrive. None ends an iterator."""
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"), ThreadPoolExecutor(len(iterators)) as pool:
        pending = {pool.submit(next, iterator, None): iterator for iterator in iterators}
        while pending:
            for future in wait(pending, return_when=FIRST_COMPLETED).done:
                iterator = pending.pop(future)
                if (item := future.result()) is not None:
                    pending[pool.submit(next, iterator, None)] = iterator
                    yield item
