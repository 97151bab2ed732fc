"""What each job may ask of a card, counted on the emulation. The rows are on the card, and prepared by a first call."""

from functools import partial

import numpy as np
import pytest

import gpusim
from gpusim import CountFingerprints, Fingerprints, Vectors
from gpusim.accelerators.cuda import Reals, search
from gpusim.engines import Job, check_values
from gpusim.metrics import resolve

N_ROWS, WIDTH = 2048, 64


@pytest.fixture
def counting(emulation):
    from hostcuda.counting import counting

    return counting


@pytest.fixture
def counted(counting):
    def count(job):
        job()
        with counting() as counts:
            job()
        return counts

    return count


def rows_of(kind, n_rows=N_ROWS, seed=0):
    random = np.random.default_rng(seed)
    if kind in ("bits", "counts"):
        values = random.poisson(0.3, (n_rows, WIDTH))
        return (Fingerprints.from_dense(values > 0) if kind == "bits" else CountFingerprints.from_dense(values)).to(
            "cuda"
        )
    return Vectors((10 * random.standard_normal((n_rows, WIDTH))).astype(kind)).to("cuda")


def assert_within(counts, launches, waits):
    assert counts.launches <= launches, counts
    assert counts.waits <= waits, counts


@pytest.mark.parametrize("kind", ["float16", "float32", "float64", "int8"])
def test_a_top_k_of_reals(counted, kind):
    queries, library = rows_of(kind, 30, 1), rows_of(kind)
    counts = counted(lambda: gpusim.top_k(queries, library, k=10, metric="cosine"))
    assert_within(counts, 25, 3)
    assert counts.downloaded == 0
    assert [name for name in counts.names if "gemm" in name] == ["hgemm"]


@pytest.mark.parametrize("kind", ["float16", "float32"])
def test_one_new_query_reads_only_the_float16_copy(counted, kind):
    query, library = rows_of(kind, 1, 1).data, rows_of(kind, 8 * N_ROWS)
    counts = counted(lambda: gpusim.top_k(query, library, k=10, metric="cosine"))
    assert_within(counts, 15, 2)
    assert counts.bytes < 1.5 * 2 * library.data.size, counts


@pytest.mark.parametrize("kind", ["bits", "counts", "float32"])
def test_a_mask_costs_one_upload(counted, kind):
    search = partial(gpusim.top_k, rows_of(kind, 30, 1), rows_of(kind), k=10)
    plain, masked = counted(search), counted(partial(search, where=np.arange(N_ROWS) % 2 == 0))
    assert_within(masked, plain.launches, plain.waits + 1)
    assert masked.uploaded - plain.uploaded == N_ROWS


@pytest.mark.parametrize("metric", ["tanimoto", "cosine"])
def test_a_top_k_of_counts(counted, metric):
    queries, library = rows_of("counts", 30, 1), rows_of("counts")
    counts = counted(lambda: gpusim.top_k(queries, library, k=10, metric=metric))
    assert_within(counts, 30, 4)
    assert counts.downloaded == 0


@pytest.mark.parametrize(("kind", "metric"), [("float32", "cosine"), ("counts", "cosine"), ("counts", "tanimoto")])
@pytest.mark.parametrize("job", [partial(gpusim.top_k, k=3), partial(gpusim.threshold_search, threshold=0.99)])
def test_each_further_tile_and_strip(counted, monkeypatch, kind, metric, job):
    run = partial(job, rows_of(kind, 256, 1), rows_of(kind, 512), metric=metric)
    whole = counted(run)
    monkeypatch.setattr(search, "STRIP_SECONDS", 0)
    monkeypatch.setattr(search, "TILE_ENTRIES", 128 * 128)
    cut = counted(run)
    n_tiles = sum(count for name, count in cut.names.items() if name.startswith("search_"))
    assert n_tiles == (2 if metric == "tanimoto" else 8)
    assert_within(cut, whole.launches + 5 * (n_tiles - 1), whole.waits + 1)


def test_counts_skip_the_tiles_whose_totals_rule_out_a_hit(counted):
    sizes = np.repeat([[10], [60]], N_ROWS, axis=0)
    library = CountFingerprints.from_dense((np.arange(WIDTH) < sizes) * 2).to("cuda")
    queries = CountFingerprints.from_dense(np.arange(WIDTH)[None] > 43).to("cuda")
    near, far = (counted(partial(gpusim.threshold_search, queries, library, threshold=t)) for t in (0.9, 0.16))
    sketch_bytes = len(library) * 2048 // 8
    assert near.bytes < 0.6 * sketch_bytes < sketch_bytes < far.bytes


@pytest.mark.parametrize(("kind", "per_pair"), [("bits", 4), ("counts", 4), ("float32", 8)])
def test_a_histogram(counted, kind, per_pair):
    """The bytes of a pair are those that it adds to a job of half the pairs, with as many rows."""
    square, oblong = (
        counted(partial(gpusim.similarity_histogram, rows_of(kind, n, 1), rows_of(kind, 1024 - n))) for n in (512, 128)
    )
    assert_within(square, 10, 2)
    assert round((square.bytes - oblong.bytes) / (512 * 512 - 128 * 896)) <= per_pair


@pytest.mark.parametrize("kind", ["float16", "float32", "float64", "counts"])
def test_pairs_read_each_row_once(counted, kind):
    x, y = rows_of(kind, 500, 1), rows_of(kind, 500)
    counts = counted(lambda: gpusim.paired_similarity(x, y, metric="cosine"))
    assert_within(counts, 4, 1)
    assert counts.bytes <= x.nbytes + y.nbytes + 100 * len(x)  # each pair's sums and score, written and read


def test_norms_read_each_row_once(counted, emulation):
    rows = rows_of("float32")
    counts = counted(lambda: check_values(Job(fresh := rows[:], fresh, True, resolve("cosine"), emulation)))
    assert_within(counts, 4, 1)
    assert counts.bytes <= rows.nbytes + 100 * len(rows)


def test_rescoring_reads_each_row_once(counted, emulation):
    x, y, chosen = rows_of("float32", 500, 1), rows_of("float32", 500), emulation.arange(500)
    tiles = Reals().tiles(Job(x, y, False, resolve("cosine"), emulation), np.dtype(np.float32), for_search=True)
    counts = counted(partial(tiles.exact_scores, chosen, chosen, emulation.zeros(500)))
    assert_within(counts, 4, 1)
    assert counts.bytes <= x.nbytes + y.nbytes + 120 * len(x)


def test_a_first_search_of_reals_compiles_few_kernels(counting, emulation, unchecked):
    queries, library = (rows_of("float32", n_rows).data for n_rows in (1030, 4096))  # enough to look for copies
    with counting() as counts:
        gpusim.top_k(queries, library, k=10, metric="cosine")
    assert counts.kernels <= 20, counts


@pytest.mark.parametrize(
    ("kind", "metric"), [("bits", "tanimoto"), ("counts", "tanimoto"), ("counts", "cosine"), ("float32", "cosine")]
)
def test_no_job_brings_its_rows_back(counted, kind, metric):
    """Wide rows, which are far larger than any result."""
    values = np.repeat(np.random.default_rng(0).poisson(0.2, (64, 100)), 600 if kind == "bits" else 30, axis=1)
    make = {"bits": lambda X: Fingerprints.from_dense(X > 0), "counts": CountFingerprints.from_dense}
    rows = make.get(kind, lambda X: Vectors(X.astype(kind)))(values).to("cuda")
    for job in [
        gpusim.pairwise_similarity,
        gpusim.similarity_histogram,
        partial(gpusim.top_k, k=2),
        partial(gpusim.butina, threshold=0.5),
        partial(gpusim.leader, threshold=0.5),
        partial(gpusim.maxmin, k=3, first=0),
        partial(gpusim.silhouette, labels=np.arange(64) % 3),
    ]:
        assert counted(lambda job=job: job(rows[:], metric=metric)).downloaded < rows.nbytes / 10, job
