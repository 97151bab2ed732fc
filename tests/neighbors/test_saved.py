"""Every function on a saved library: from its file's planes, from its rows, and in parts."""

import subprocess
import sys

import numpy as np
import pytest

import gpusim
from gpusim import Fingerprints, Metric, Tversky
from gpusim.accelerators import file_planes as planes
from gpusim.backend import to_host
from gpusim.neighbors.parts import as_top_k, search_in_turn
from gpusim.neighbors.search import search_part
from tests.oracle import bit_matrix, random_bits, ranking

same = np.testing.assert_array_equal

# Negative, asymmetric, and best at a middling overlap.
HUMP = Metric(lambda xy, xx, yy, n: -abs(3 * xy - xx) - yy / n)


def scores_of(X, Y, metric):
    if metric is not HUMP:
        return bit_matrix(X, Y, metric)
    return -abs(3.0 * (X.astype(float) @ Y.T) - X.sum(axis=1, keepdims=True)) - Y.sum(axis=1) / X.shape[1]


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setattr("gpusim.io.saved.writing.SEGMENT_ROWS", 1024)
    monkeypatch.setattr(planes.FilePlanes, "seconds", lambda *_: 0)  # or so few rows would go to the gemm engine

    def save(X):
        Fingerprints.from_dense(X, ids=map(str, range(len(X)))).save(path := tmp_path / "library.gpusim")
        return gpusim.load(path)

    return save


def check_searches(queries, library, expected, metric="tanimoto"):
    order = ranking(expected)
    for k in (1, 7, 1500):
        hits = gpusim.top_k(queries, library, k=k, metric=metric)
        same(to_host(hits.indices), order[:, :k])
        same(to_host(hits.scores), np.take_along_axis(expected, order[:, :k], axis=1))
    for threshold in (expected.min(), np.quantile(expected, 0.9, method="lower")):
        found = gpusim.threshold_search(queries, library, threshold=threshold, metric=metric)
        same(to_host(found.indices), order[np.take_along_axis(expected, order, axis=1) >= threshold - 1e-13])
    same(to_host(gpusim.pairwise_similarity(queries, library, metric=metric)), expected)


@pytest.mark.parametrize("shape", [(1, 1), (513, 64), (2048, 167), (2700, 300)])
def test_searches_read_only_planes(saved, kernels, shape):
    Y, X = np.split(random_bits(shape[1], shape[0] + 14, shape[1]), [shape[0]])
    library = saved(Y)
    check_searches(X, library, bit_matrix(X, Y, "tanimoto"))
    assert not library.is_read


@pytest.mark.parametrize("metric", ["cosine", "modified_tanimoto", Tversky(0.75, 0.25), HUMP], ids=str)
def test_other_formulas_without_kernels(saved, metric):
    Y, X = np.split(random_bits(1, 2312, 700), [2300])
    check_searches(X, saved(Y), scores_of(X, Y, metric), metric)


def test_threads_share_out_the_file(saved, kernels, monkeypatch):
    monkeypatch.setenv("GPUSIM_NUM_THREADS", "3")
    for name, value in (("layout.THREAD_WORK", 1), ("mapped.WINDOW_PLANES", 100), ("search.MAX_MAPPED_QUERIES", 10)):
        monkeypatch.setattr(f"gpusim.accelerators.cpu.{name}", value)
    Y, X = np.split(random_bits(2, 2714, 167), [2700])
    check_searches(X, library := saved(Y), bit_matrix(X, Y, "tanimoto"))
    done = []
    gpusim.top_k(X, library, k=2, progress=done.append)
    assert done[-2] == pytest.approx(1)


def test_several_files_prune_by_the_earlier_ones(saved, kernels):
    Y, X = np.split(random_bits(3, 3010, 100), [3000])
    hits = search_in_turn(lambda rows, floors: search_part(X, rows, floors, k=5), map(saved, np.split(Y, 2)))
    same(as_top_k(hits).indices, ranking(bit_matrix(X, Y, "tanimoto"))[:, :5])


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr("gpusim.fingerprints.planes.fits", lambda xp, n_bytes: False)


def test_rows_that_do_not_fit_go_in_parts(saved, engine, little_memory):
    Y, X = np.split(random_bits(4, 1120, 100), [1100])
    library = saved(Y)
    check_searches(engine.asarray(X), library, bit_matrix(X, Y, "tanimoto"))
    check_searches(library, engine.asarray(X[:3]), bit_matrix(Y, X[:3], "tanimoto"))
    hits = gpusim.top_k(engine.asarray(X[:3] * 2), library, k=4, metric="cosine")
    same(to_host(hits.indices), ranking(bit_matrix(X[:3], Y, "cosine"))[:, :4])
    assert not library.is_read


def test_ids_progress_and_picks_of_rows_that_do_not_fit(saved, kernels, little_memory):
    X, done = random_bits(7, 1100, 100), []
    library, other = saved(X), saved(X)
    hits = gpusim.top_k(other, library, k=2, progress=done.append)
    assert hits.ids == ranking(bit_matrix(X, X, "tanimoto"))[:, :2].astype(str).tolist()
    assert done == sorted(done)
    assert done[-2] == pytest.approx(1)
    assert gpusim.top_k(other, X[:0], k=2).indices.shape == (1100, 0)
    same(gpusim.maxmin(library, k=9, first=[0]), gpusim.maxmin(X, k=9, first=[0]))
    assert not library.is_read
    assert not other.is_read


def test_functions_that_need_every_row(saved):
    X = random_bits(5, 1100, 100)
    for function in (
        lambda rows: gpusim.top_k(rows, k=3).indices,
        lambda rows: gpusim.butina(rows, threshold=0.6).labels,
        lambda rows: gpusim.maxmin(rows, k=9, first=[0]),
        lambda rows: gpusim.leader(rows, threshold=0.4),
        lambda rows: gpusim.pairwise_distance(rows, condensed=True),
        lambda rows: gpusim.tanimoto(rows[3], rows[1050]),
    ):
        same(function(saved(X)), function(X))


def test_a_first_query_imports_nothing_heavy(tmp_path):
    Fingerprints.from_dense(X := random_bits(6, 60_000, 128), ids=range(60_000)).save(tmp_path / "a.gpusim")
    code = f"""
import sys, gpusim
library = gpusim.load({str(tmp_path / "a.gpusim")!r})
print(gpusim.top_k(library[9], library, k=3).ids, library.is_read, {{"numba", "scipy", "rdkit"}} & set(sys.modules))
"""
    expected = ranking(bit_matrix(X[9:10], X, "tanimoto"))[:, :3].tolist()
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{expected} False set()\n"
