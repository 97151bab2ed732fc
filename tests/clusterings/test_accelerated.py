"""The faster ways of counting against the plain ones, and the plain ones against counting item by item."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from gpusim import Comparison, compare_clusterings, norm_confmat, pairwise_agreement
from gpusim.clusterings import accelerated
from gpusim.clusterings.contingency import bincount_pairs, encode_pairs, unique_pairs
from gpusim.clusterings.labels import encode

from .reference import cell_counts, host, related_labels, table_counts


def random_pairs(xp):
    rng = np.random.default_rng(0)
    for seed, n in enumerate([1, 700, 5000, 20_001, 20_001]):
        a, b = related_labels(seed, n, *rng.choice([1, 3, 40, 300], 2))
        labels = (a + rng.integers(-9, 9)).astype(np.int16), b - rng.integers(10**12)
        yield labels, [encode(xp.asarray(side), "labels").measured() for side in labels]


def test_the_plain_counts(xp):
    for labels, (a, b) in random_pairs(xp):
        expected = np.zeros((a.width, b.width), np.int64)
        np.add.at(expected, tuple(side - side.min() for side in labels), 1)
        np.testing.assert_array_equal(host(bincount_pairs(a, b), xp), expected)
        cells, counts = (host(part, xp) for part in unique_pairs(a, b))
        assert (cells.tolist(), counts.tolist()) == (np.flatnonzero(expected).tolist(), expected[expected > 0].tolist())


def test_accelerated_counts_equal_the_plain_ones(xp, kernels, small_steps):
    for _, (a, b) in random_pairs(xp):
        assert accelerated.count_dense(a, b, bincount_pairs).tolist() == bincount_pairs(a, b).tolist()
        a, b = a.compacted(), b.compacted()
        for found, expected in zip(accelerated.count_sparse(a, b, unique_pairs), unique_pairs(a, b), strict=True):
            assert found.tolist() == expected.tolist()


def test_a_gpu_without_our_kernel_counts_in_blocks(gpu, small_steps, monkeypatch):
    monkeypatch.setattr("gpusim.accelerators.cuda.labels._applies", lambda a, b: False)
    a, b = related_labels(0, 20_001, 30)
    assert table_counts(compare_clusterings(gpu.asarray(a), gpu.asarray(b)).table) == cell_counts(a, b)


@pytest.fixture
def little_room(gpu, monkeypatch):
    """A function that leaves the GPU this many more bytes. Jobs of every size then look at its free memory."""
    monkeypatch.setattr("gpusim.runtime.limits.UNCHECKED_BYTES", 0)
    pool = gpu.cuda.MemoryPool()
    monkeypatch.setattr(gpu, "get_default_memory_pool", lambda: pool)
    with gpu.cuda.using_allocator(pool.malloc):
        yield lambda n_bytes: pool.set_limit(pool.used_bytes() + n_bytes)


@pytest.mark.parametrize("clusters", [200, 400, 2000])
def test_a_table_on_a_nearly_full_gpu(gpu, little_room, clusters):
    a = np.arange(200_000) * clusters // 200_000
    b = np.roll(a, 7)
    labels = gpu.asarray(a), gpu.asarray(b)
    little_room(2_000_000)
    assert table_counts(compare_clusterings(*labels).table) == cell_counts(a, b)
    kept = (a != 1) & (b != 1)
    assert table_counts(compare_clusterings(*labels, ignore=1).table) == cell_counts(a[kept], b[kept])


def test_normalising_on_a_nearly_full_gpu(gpu, little_room):
    labels = gpu.arange(500)
    little_room(2_500_000)  # the result takes 2,000,000
    np.testing.assert_array_equal(host(norm_confmat(labels, labels), gpu), np.eye(500))


@pytest.mark.parametrize("clusters", [5, 150, 500])
@pytest.mark.parametrize("room", [1_400_000, 5_000_000])
def test_agreement_on_a_nearly_full_gpu(gpu, little_room, clusters, room):
    sweep = np.array([related_labels(seed, 8000, clusters)[0] for seed in range(12)])
    on_gpu = gpu.asarray(sweep)
    little_room(room)
    found = host(pairwise_agreement(on_gpu, score="adjusted_rand"), gpu)
    np.testing.assert_allclose(found[0], [adjusted_rand_score(sweep[0], other) for other in sweep], atol=1e-12)


@pytest.mark.parametrize("convert", [np.int32, np.negative, lambda a: a * 10**12, lambda a: a * 50.0])
@pytest.mark.parametrize("clusters", [30, 900])
def test_labels_in_long_runs(small_steps, kernels, monkeypatch, convert, clusters):
    monkeypatch.setattr(accelerated, "RUN_BITS", 6)
    lengths = np.random.default_rng(0).geometric(0.05, 1500)
    a, b = (labels.repeat(lengths) for labels in related_labels(0, 1500, clusters))
    a, b = convert(a * 100), np.roll(b * 20, 3)
    a[1] = a.max() + 1  # no sample sees it
    table = accelerated.table_of_runs(encode(a, "a"), encode(b, "b"), encode_pairs)
    assert table.is_sparse == (clusters == 900)
    assert list(table_counts(table).items()) == sorted(cell_counts(a, b).items())
    np.testing.assert_array_equal(table.row_sizes, np.unique(a, return_counts=True)[1], strict=True)
    np.testing.assert_array_equal(table.column_labels, np.unique(b), strict=True)
    assert pairwise_agreement([a, b], score="adjusted_mutual_info")[0, 1] == Comparison(table).adjusted_mutual_info
