"""When a job gets a kernel, and what happens if it cannot have one."""

import os

import numpy as np
import pytest

import gpusim
from gpusim.runtime import jit, pricing
from tests.oracle import bit_matrix, random_bits


@pytest.fixture
def new_process(monkeypatch, tmp_path):
    def start():
        for state in pricing._lost_seconds, pricing._looked_up, pricing._in_use, pricing._ledger:
            state.clear()

    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(pricing, "STARTUP_SECONDS", 1.0)
    return start


def jobs_without(family, most=100):
    """How many jobs of 1/8 s go by before a kernel is used that takes 4 s to compile, and 1 s to load."""
    return next((done for done in range(most) if pricing.worth_compiling(family, 1 / 8, 4)), most)


def test_a_kernel_is_priced_at_compiling_and_then_at_loading(new_process):
    assert jobs_without("a") == 31
    assert jobs_without("a") == 0
    assert 31 <= jobs_without("b") <= 39
    new_process()
    assert (jobs_without("a"), jobs_without("b")) == (7, 0)


def test_time_lost_in_earlier_processes_counts(new_process):
    for _ in range(3):
        assert jobs_without("a", most=10) == 10
        new_process()
    assert jobs_without("a") == 7


@pytest.mark.parametrize("ledger", ["{", "[1]", '{"a": "b"}'])
def test_a_damaged_ledger_is_replaced(new_process, tmp_path, ledger):
    (tmp_path / "gpusim-ledger.json").write_text(ledger)
    assert jobs_without("a") == 31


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
