"""The table as an object: indexing, conversion, sums of chunks, devices and memory."""

import pickle
import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics.cluster import contingency_matrix

from gpusim import compare_clusterings, confmat, norm_confmat, pairwise_agreement
from gpusim.clusterings import Comparison, confusion, contingency_table, sum_tables

from .reference import host, related_labels, table_counts

INDICES = [3, -1, (0, 0), (-1, -2), np.s_[:, 2], np.s_[9:2:-2, ::3], ([0, 2], [2, 2]), np.ix_([4, 1], [0, 1]), ...]


@pytest.mark.parametrize("clusters", [15, 400])
def test_table_reads_like_an_array(xp, clusters):
    a, b = related_labels(0, 2000, clusters)
    table, expected = contingency_table(xp.asarray(a), xp.asarray(b)), contingency_matrix(a, b)
    assert (table.is_sparse, table.shape, len(table)) == (clusters == 400, expected.shape, len(expected))
    for index in INDICES:
        np.testing.assert_array_equal(host(table[index], xp), expected[index], strict=True)
    past = len(expected)
    for index in (past, [past], [-past - 1], xp.asarray([past]), (0, [past + 9]), 1.5, [0.5], [True], (0, 0, 0)):
        with pytest.raises(IndexError):
            table[index]
    np.testing.assert_array_equal(host(table[xp.asarray([1, -1]), xp.asarray(0)], xp), expected[[1, -1], 0])
    for dense in (np.asarray(table), host(table.toarray(), xp), table.to_scipy().toarray()):
        np.testing.assert_array_equal(dense, expected, strict=True)
    np.testing.assert_array_equal([host(row, xp) for row in table], expected)
    np.testing.assert_array_equal(host(table.row_sizes, xp), expected.sum(axis=1), strict=True)
    np.testing.assert_array_equal(host(table.column_sizes, xp), expected.sum(axis=0), strict=True)
    pd.testing.assert_frame_equal(table.to_pandas(), pd.crosstab(a, b), check_names=False)
    lines = repr(table).splitlines()
    assert lines[2].split() == ["0", *map(str, expected[0, :12]), "…"]
    assert len(lines) == 15


def test_normalising_in_blocks(xp, monkeypatch):
    monkeypatch.setattr(confusion, "CACHED_CELLS", 40)
    a, b = related_labels(0, 2000, 400)
    counts = contingency_matrix(a, b)
    expected = counts / np.sqrt(np.outer(counts.sum(axis=1), counts.sum(axis=0)))
    np.testing.assert_array_equal(host(norm_confmat(xp.asarray(a), xp.asarray(b)), xp), expected)


def test_a_sparse_table_with_no_occupied_cell():
    comparison = compare_clusterings([[item] for item in range(200)], [[item] for item in range(200, 400)])
    assert comparison.table.is_sparse
    assert comparison.table[3, 4] == comparison.table[:].sum() == len(comparison.matching) == 0


def test_editing_a_result_leaves_the_table_alone():
    table = contingency_table([0, 0, 1], [0, 1, 1])
    for result in (np.asarray(table), table.toarray(), table[0], table.cells()[2]):
        result[:] = 9
    assert np.asarray(table).tolist() == [[1, 1], [0, 1]]


@pytest.mark.parametrize("clusters", [6, 1500])
@pytest.mark.parametrize("noise", [None, 1])
def test_chunks_add_up_to_the_same_bits(xp, clusters, noise):
    a, b = related_labels(1, 3000, clusters)
    a = np.sort(a)  # each chunk has labels of its own
    whole = compare_clusterings(a, b, noise=noise, device="cpu")
    chunks = zip(*(np.split(labels, [0, 1, 40, 40, 2500]) for labels in (a, b)), strict=True)
    tables = [contingency_table(xp.asarray(x), xp.asarray(y)) for x, y in chunks]
    tables = pickle.loads(pickle.dumps(tables))
    summed = Comparison(sum_tables([sum_tables(tables[3:]), sum_tables(tables[:1]), *tables[1:3]]), noise)
    assert summed.scores() == whole.scores()
    assert list(table_counts(summed.table).items()) == list(table_counts(whole.table).items())
    assert list(summed.matching) == list(whole.matching)
    assert repr(summed) == repr(whole)


def test_chunks_with_labels_of_different_types():
    chunks = [np.array([2**60 + 1, 1]), np.array([2**63, 1], np.uint64), np.array(["1"]), [], np.array([0.5, 1])]
    table = sum_tables(contingency_table(labels, [0] * len(labels)) for labels in chunks)
    assert table_counts(table) == {(0.5, 0): 1, (1, 0): 3, (2**60 + 1, 0): 1, (2**63, 0): 1, ("1", 0): 1}


def test_results_come_back_where_the_input_lives(xp):
    a, b = related_labels(0, 500, 300)
    expected = contingency_matrix(a, b)
    for source, device in ((np, "cpu" if xp is np else "cuda"), (xp, "cpu")):
        pair = source.asarray(a), source.asarray(b)
        np.testing.assert_array_equal(host(confmat(*pair, device=device), source), expected)
        np.testing.assert_array_equal(host(compare_clusterings(*pair, device=device).table[:], source), expected)
        assert host(pairwise_agreement(pair, device=device), source)[0, 0] == 1


def test_many_distinct_labels_need_no_square_array(monkeypatch):
    monkeypatch.setenv("GPUSIM_ENGINE", "gemm")
    labels = np.arange(100_000)
    tracemalloc.start()
    try:
        summary = repr(compare_clusterings(labels, labels[::-1]))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "100,000 clusters against 100,000 clusters" in summary
    assert peak < 20 * labels.nbytes


@pytest.mark.parametrize("function", [confmat, norm_confmat, lambda a, b: contingency_table(a, b)[:]])
def test_a_dense_table_that_cannot_fit_is_refused(xp, function):
    labels = xp.arange(600_000)
    with pytest.raises(MemoryError, match=r"the dense table needs .* compare_clusterings"):
        function(labels, labels)


def test_calls_from_several_threads(kernels):
    pairs = [related_labels(seed, 20_000, 10 if seed % 2 else 700) for seed in range(6)]
    with ThreadPoolExecutor(3) as pool:
        for pair, found in zip(pairs, pool.map(lambda pair: confmat(*pair), pairs), strict=True):
            np.testing.assert_array_equal(found, contingency_matrix(*pair))


def test_results_show_only_their_documented_names():
    manual = (Path(__file__).parents[2] / "docs/clusterings.md").read_text()
    comparison = compare_clusterings([0, 0, 1], [0, 1, 1])
    for result in (comparison, comparison.table, comparison.matching, comparison.instances()):
        assert [name for name in dir(result) if name[0] != "_" and not re.search(rf"[`.]{name}\b", manual)] == []
