"""Thread limits from the environment and from `nprocs`."""

import os

import pytest
import SimpleITK as sitk
from cohorts import run_linear_batch, save_volume
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info

from thinslice.volumes import parallel

VARIABLES = ("OMP_NUM_THREADS", *parallel._SCHEDULER_VARIABLES)


def mock_machine(monkeypatch, core_count, **environment):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(core_count), raising=False)
    for variable in VARIABLES:
        monkeypatch.delenv(variable, raising=False)
    for variable, value in environment.items():
        monkeypatch.setenv(variable, str(value))


@given(limits=st.dictionaries(st.sampled_from(VARIABLES), st.integers(1, 20) | st.sampled_from(["", "0", "-1", "x"])))
def test_core_count_is_the_lowest_valid_limit(limits):
    with pytest.MonkeyPatch.context() as monkeypatch:
        mock_machine(monkeypatch, 12, **limits)
        assert parallel.get_core_count() == min([12, *(limit for limit in limits.values() if isinstance(limit, int))])


@pytest.mark.parametrize(("nprocs", "expected"), [(1, 1), (3, 3), (9, 4)])
def test_nprocs_overrides_openmp_within_the_allotment_and_is_restored(tmp_path, monkeypatch, nprocs, expected):
    mock_machine(monkeypatch, 12, OMP_NUM_THREADS="2,1", SLURM_CPUS_PER_TASK=4)
    save_volume(tmp_path / "in" / "a.nii")
    itk_thread_count = sitk.ProcessObject.GetGlobalDefaultNumberOfThreads()
    observed_counts = set()

    def record_thread_counts(fraction):
        observed_counts.update([parallel.get_core_count(), sitk.ProcessObject.GetGlobalDefaultNumberOfThreads()])
        assert all(pool["num_threads"] <= expected for pool in threadpool_info())

    rows = run_linear_batch(tmp_path / "in", tmp_path / "out", nprocs=nprocs, progress=record_thread_counts)
    assert (rows["a.nii"]["status"], observed_counts) == ("done", {expected})
    assert (parallel.get_core_count(), sitk.ProcessObject.GetGlobalDefaultNumberOfThreads()) == (2, itk_thread_count)
