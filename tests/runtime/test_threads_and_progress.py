import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import gpusim
from gpusim.runtime import processes
from gpusim.runtime.threads import checkpoint, run_tasks, thread_limit


def test_the_thread_count_can_be_set(monkeypatch):
    monkeypatch.setenv("GPUSIM_NUM_THREADS", "5")
    assert gpusim.get_num_threads() == 5
    gpusim.set_num_threads(3)
    try:
        together, names = threading.Barrier(3, timeout=20), set()
        run_tasks(lambda _: names.add((threading.get_ident(), together.wait())[0]), range(9))
        assert len(names) == 3
        with thread_limit(1):
            assert gpusim.get_num_threads() == 1
    finally:
        gpusim.set_num_threads(None)
    monkeypatch.setenv("GPUSIM_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="GPUSIM_NUM_THREADS must be a whole number"):
        gpusim.get_num_threads()
    with pytest.raises(ValueError, match="at least 1"):
        gpusim.set_num_threads(0)


def test_small_products_stay_on_one_blas_thread(monkeypatch):
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    seen, matmul, X = [], np.matmul, np.random.default_rng(0).random((150, 300))
    monkeypatch.setattr(np, "matmul", lambda *sides, out: seen.append(blas_threads()) or matmul(*sides, out=out))
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        gpusim.pairwise_similarity(X, device="cpu")
        gpusim.top_k(X, k=2, metric="cosine", device="cpu")
        assert blas_threads() == before
    assert seen
    assert all(1 in counts for counts in seen)  # SciPy may have loaded a BLAS of its own since


def test_windows_gets_no_more_workers_than_it_allows(monkeypatch):
    sizes = []
    monkeypatch.setattr(processes, "_pool", lambda size: sizes.append(size) or ThreadPoolExecutor(1))
    monkeypatch.setattr(processes, "sys", type("Windows", (), {"platform": "win32"}))
    with thread_limit(128):
        assert list(processes.map_in_processes(abs, range(-1000, 0))) == list(range(1000, 0, -1))
    assert sizes == [61]


@pytest.mark.parametrize("failing", [0, 1])
def test_an_error_stops_the_other_threads(failing):
    def work(task):
        while task != failing:
            yield 0.0
        raise KeyError(task)

    with pytest.raises(KeyError):
        run_tasks(work, range(2), threads=2)


def test_a_long_step_gives_up_at_a_checkpoint():
    both = threading.Barrier(2, timeout=20)

    def work(_):
        both.wait()
        while threading.current_thread().name.startswith("gpusim"):
            checkpoint()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_tasks(work, range(2), threads=2)


@pytest.mark.parametrize(
    "call",
    [
        gpusim.pairwise_similarity,
        gpusim.pairwise_distance,
        gpusim.pairwise_similarity_bit,
        lambda X, **options: gpusim.top_k(X, k=2, **options),
        lambda X, **options: gpusim.threshold_search(X, threshold=0.9, **options),
        lambda X, **options: gpusim.butina(X, threshold=0.9, **options),
        lambda X, **options: gpusim.maxmin(X, k=300, seed=0, **options),
        lambda X, **options: gpusim.leader(X, threshold=0.9, **options),
    ],
)
def test_progress(kernels, call, capsys):
    X, reports = np.random.default_rng(0).random((3000, 64)) < 0.3, []
    call(X, progress=reports.append)
    assert reports == sorted(reports)
    assert 0 < reports[0] < 1
    assert reports[-1] == 1
    assert reports[-2] > 0.5  # the work itself reports, not only its end
    assert capsys.readouterr() == ("", "")
    call(np.eye(3), progress=True)
    assert "100%" in capsys.readouterr().err


def test_progress_counts_the_rows_that_a_threshold_rules_out():
    X, reports = np.random.default_rng(0).random((3000, 64)) < 0.3, []
    assert len(gpusim.maxmin(X, threshold=0.35, seed=0, progress=reports.append)) < 1000
    assert reports == sorted(reports)
    assert reports[-2] > 0.9


def test_progress_does_not_fall_when_a_search_starts_again(monkeypatch):
    monkeypatch.setattr("gpusim.neighbors.collect.UNCHECKED_BYTES", 0)
    X, reports = np.random.default_rng(0).random((3000, 64)) < 0.3, []
    gpusim.threshold_search(X, threshold=0.22, k=257, progress=reports.append)
    assert reports == sorted(reports)
