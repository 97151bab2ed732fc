"""When a job gets a kernel, and what happens if it cannot have one."""

import os

import numpy as np
import pytest

import gpusim
from gpusim.runtime import jit, pricing
from tests.oracle import bit_matrix, random_bits, ranking


def jobs_on_numpy(kind, seconds, **options):
    return next(done for done in range(1000) if pricing.worth_compiling(kind, seconds, **options))


def test_jobs_run_on_numpy_until_they_add_up_to_the_time_of_loading():
    assert jobs_on_numpy("a", 0.03) == 13  # the 14th passes 0.4 s
    assert jobs_on_numpy("a", 0) == 0
    assert jobs_on_numpy("b", 0.003) == 6  # Numba is imported now
    assert jobs_on_numpy("c", 0.03, is_custom=True) == 13


@pytest.fixture
def kernel_calls(monkeypatch):
    monkeypatch.setenv("GPUSIM_DEVICE", "cpu")
    calls, call = [], jit.Kernel.__call__
    monkeypatch.setattr(jit.Kernel, "__call__", lambda kernel, *given: calls.append(kernel) or call(kernel, *given))
    return calls


def test_a_loop_of_small_searches_changes_engine_and_keeps_its_results(kernel_calls):
    X = random_bits(0, 3000, 1024)
    library, expected = gpusim.Fingerprints.from_dense(X), ranking(bit_matrix(X[:2], X, "tanimoto"))[:, :5]
    for done in range(400):
        np.testing.assert_array_equal(gpusim.top_k(X[:2], library, k=5).indices, expected)
        assert not kernel_calls or done > 100
    assert kernel_calls


def test_a_large_job_gets_its_kernel_at_once_and_a_small_one_of_another_kind_does_not(kernel_calls):
    X = np.random.default_rng(0).random((6000, 2048)) < 0.03
    assert gpusim.top_k(X[:5000], X, k=1).indices.ravel().tolist() == list(range(5000))
    assert kernel_calls
    kernel_calls.clear()
    np.testing.assert_array_equal(gpusim.pairwise_similarity(X[:50], metric="dice"), bit_matrix(X[:50], X[:50], "dice"))
    assert not kernel_calls


def test_the_variable_fixes_the_engine(monkeypatch):
    for name, expected in ("gemm", False), (" CPU", True):
        monkeypatch.setenv("GPUSIM_ENGINE", name)
        assert pricing.worth_compiling("a", 0 if expected else np.inf) == expected
    monkeypatch.setenv("GPUSIM_ENGINE", "fast")
    with pytest.raises(ValueError, match="GPUSIM_ENGINE must be one of auto, gemm, cpu, cuda"):
        gpusim.top_k(np.eye(2), k=1)


def test_kernels_that_do_not_compile_warn_once_and_fall_back(monkeypatch):
    def broken(self, *arguments):
        raise pricing.CompileError("its kernel is broken") from TypeError()

    X = random_bits(0, 100, 40)
    groups = gpusim.butina(X, threshold=0.3).labels
    monkeypatch.setenv("GPUSIM_ENGINE", "cpu")
    monkeypatch.setattr(jit.Kernel, "__call__", broken)
    with pytest.warns(RuntimeWarning, match="falls back to slower NumPy calls, since its kernel is broken"):
        np.testing.assert_array_equal(gpusim.pairwise_similarity(X), bit_matrix(X, X, "tanimoto"))
    np.testing.assert_array_equal(gpusim.butina(X, threshold=0.3).labels, groups)
    assert gpusim.top_k(X * 0.5, k=1).indices.tolist() == gpusim.top_k(X, k=1).indices.tolist()
    assert gpusim.compare_clusterings(groups, groups + 1).adjusted_rand == 1


def test_a_real_compile_error_is_reported_as_one():
    with pytest.raises(pricing.CompileError, match="<lambda> kernel does not compile"):
        jit.Kernel(lambda size: open(size).missing)(1)  # noqa: SIM115


def test_old_and_surplus_kernels_are_deleted(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "MAX_CACHED_FILES", 2)
    for age, name in enumerate(["a_new.nbi", "a_new.nbc", "b_new.nbi", "a_old.nbi", "module.pyc"]):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (1000 - age, 1000 - age))
    jit._prune(tmp_path, "new")
    assert {file.name for file in tmp_path.iterdir()} == {"a_new.nbi", "a_new.nbc", "module.pyc"}
