"""The tile kernels against NumPy, at the edges of tiles, panels, launches and pieces."""

import numpy as np
import pytest

import gpusim
from gpusim import Fingerprints, Tversky, backend
from gpusim.accelerators.cuda import Bits, bits, search, sides
from gpusim.accelerators.cuda.launch import formula_struct
from gpusim.backend import to_host
from gpusim.engines import Job, _run
from gpusim.metrics import resolve
from gpusim.tiles import matrix

from ..oracle import BIT_METRICS, bit_distances, bit_matrix, random_bits, ranking
from .conftest import elementwise

same = np.testing.assert_array_equal
on_each_product = pytest.mark.parametrize("gpu", ["cupy", "cupy-T4", "cupy-GTX 1650"], indirect=True)


def job_of(gpu, X, Y, metric, resident=True):
    """The job, and the list in which its progress gathers."""
    x, y = (Fingerprints.from_dense(gpu.asarray(rows) if resident else rows) for rows in (X, X if Y is None else Y))
    shares = []
    return Job(x, x if Y is None else y, Y is None, resolve(metric), gpu, shares.append), shares


def check_matrix(job, expected, home):
    for dtype in np.float32, np.float64:
        out = home.empty(expected.shape, dtype)
        matrix.fill_matrix(Bits().tiles(job, out.dtype), out)
        same(to_host(out), expected.astype(dtype))
    if job.mirrored:
        upper = expected[np.triu_indices(len(expected), 1)]
        out = home.empty(upper.shape)
        matrix.fill_matrix(Bits().tiles(job, out.dtype), out)
        same(to_host(out), upper)


def check_top_k(job, expected, k):
    best = ranking(expected, job.is_self)[:, :k]
    indices, scores = map(to_host, Bits().top_k(job, best.shape[1]))
    same(indices, best)
    same(scores, np.take_along_axis(expected, best, 1))


def check_threshold(job, expected, floor):
    """Returns the batches' sizes."""
    batches = []
    Bits().threshold(job, floor, batches.append)
    times_found = np.zeros(expected.shape, int)
    for rows, columns, scores in (map(to_host, batch) for batch in batches):
        same(scores, expected[rows, columns])
        np.add.at(times_found, (rows, columns), 1)
    wanted = (expected >= floor) & ~(job.is_self & np.eye(*expected.shape, dtype=bool))
    same(times_found + times_found.T if job.mirrored else times_found, wanted)
    return [len(batch.rows) for batch in batches]


def check_all(gpu, X, Y=None, metric="tanimoto", k=3, floor=0.5):
    job, _ = job_of(gpu, X, Y, metric)
    expected = bit_matrix(X, X if Y is None else Y, metric)
    check_matrix(job, expected, gpu)
    check_top_k(job, expected, k)
    check_threshold(job, expected, floor)


def test_bits_on_a_gpu_take_this_engine(gpu):
    assert _run(job_of(gpu, np.eye(2), None, "dice")[0], "top k", type) is Bits


@on_each_product
@pytest.mark.parametrize("width", [1, 33, 64, 167, 256, 257, 513, 881, 2048])
def test_ragged_widths(gpu, width):
    check_all(gpu, random_bits(width, 41, width), random_bits(0, 70, width))


@on_each_product
@pytest.mark.parametrize(
    ("n_x", "n_y"), [(1, 1), (1, 1300), (2, None), (33, 63), (128, 128), (129, None), (290, 3), (270, None)]
)
def test_ragged_shapes(gpu, n_x, n_y):
    check_all(gpu, random_bits(1, n_x, 300), n_y and random_bits(2, n_y, 300))


@pytest.mark.parametrize("metric", [*BIT_METRICS, Tversky(3, 0), Tversky(0, 0), Tversky(0.25, 4)], ids=str)
@pytest.mark.parametrize("width", [7, 200])
def test_pruning_drops_no_hit(gpu, metric, width):
    """A threshold that is itself a score, and narrow rows, whose counts meet every bound."""
    X = random_bits(3, 200, width)
    job, expected = job_of(gpu, X, None, metric)[0], bit_matrix(X, X, metric)
    for floor in np.quantile(expected, [0, 0.6, 0.95, 1], method="nearest"):
        check_threshold(job, expected, float(floor))
    check_top_k(job, expected, 2)


@pytest.mark.parametrize("k", [1, 16, 33, 100, 700, 900])
@pytest.mark.parametrize("sorting", [False, True])
def test_any_k(gpu, monkeypatch, k, sorting):
    if sorting:
        monkeypatch.setattr(search, "MAX_RANKED", 0)
        monkeypatch.setattr(search, "MAX_SLOTS", 0)
    X, Y = random_bits(4, 5, 90), random_bits(5, 900, 90)
    check_top_k(job_of(gpu, X, Y, "tanimoto")[0], bit_matrix(X, Y, "tanimoto"), k)


def test_rising_scores_refill_a_list_many_times(gpu):
    X, Y = np.ones((3, 700)), np.tri(700)
    check_top_k(job_of(gpu, X, Y, "dice")[0], bit_matrix(X, Y, "dice"), 7)
    check_top_k(job_of(gpu, X, Y * 0, "dice")[0], np.zeros((3, 700)), 7)


@pytest.mark.parametrize("width", [65_535, 65_536])
def test_the_widest_counts(gpu, width):
    X = np.arange(width) < np.array([width, width - 1, 40_000, 1, 0])[:, None]
    for metric in "tanimoto", "dice", "modified_tanimoto":
        for dtype in np.float32, np.float64:
            found = gpusim.pairwise_similarity(gpu.asarray(X), metric=metric, dtype=dtype)
            same(to_host(found), bit_matrix(X, X, metric).astype(dtype))


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize(
    ("n_y", "metric"), [(None, "tanimoto"), (None, Tversky(0.75, 0.25)), (151, "tanimoto")], ids=str
)
def test_sets_larger_than_the_card(gpu, monkeypatch, resident, n_y, metric):
    monkeypatch.setattr(backend, "UNCHECKED_CARD_BYTES", 0)
    monkeypatch.setattr(backend, "free_memory", lambda xp: 8 * 50 * 32 if resident else 8 * 150 * 32)
    X = random_bits(6, 301, 100)
    Y = n_y and random_bits(7, n_y, 100)
    (job, shares), expected = (job_of(gpu, X, Y, metric, resident), bit_matrix(X, X if Y is None else Y, metric))
    assert len(list(sides.piece_pairs(job, *bits.BitSearch(job).sides()))) > 2
    check_top_k(job, expected, 3)
    check_threshold(job, expected, 0.4)
    check_matrix(job, expected, gpu if resident else np)
    assert sum(shares) == pytest.approx(4 + job.mirrored, abs=0.01)


@pytest.mark.parametrize("to_card", [False, True])
def test_many_launches_and_tiles(gpu, monkeypatch, to_card):
    monkeypatch.setattr(search, "STRIP_SECONDS", 0)
    monkeypatch.setattr(matrix, "DOWNLOAD_ENTRIES", 128 * 128)
    monkeypatch.setattr(matrix, "STORE_ENTRIES", 5000)
    X = random_bits(8, 300, 64)
    (job, shares), expected = job_of(gpu, X, None, "tanimoto"), bit_matrix(X, X, "tanimoto")
    check_matrix(job, expected, gpu if to_card else np)
    check_top_k(job, expected, 2)
    check_threshold(job, expected, 0.3)
    assert len(shares) >= 15
    assert sum(shares) == pytest.approx(5)


@pytest.mark.parametrize("n_y", [None, 400])
def test_hits_come_in_bounded_batches(gpu, monkeypatch, n_y):
    monkeypatch.setattr(search, "BATCH_HITS", 128 * 128)
    X = random_bits(9, 300, 64)
    Y = n_y and random_bits(10, n_y, 64)
    job, shares = job_of(gpu, X, Y, "tanimoto")
    assert max(check_threshold(job, bit_matrix(X, X if Y is None else Y, "tanimoto"), 0)) <= 128 * 128
    assert sum(shares) == pytest.approx(1)


def test_fingerprints_on_the_card_are_laid_out_once(gpu, monkeypatch):
    library = Fingerprints.from_dense(random_bits(11, 50, 64)).to("cuda")
    gpusim.top_k(library, k=1)
    monkeypatch.setattr(bits, "ARRANGE", None)
    same(to_host(gpusim.top_k(library, library, k=1, metric="tanimoto")[1]).ravel(), to_host(library.counts) > 0)


def test_the_short_division_is_ieee_division(gpu):
    random = np.random.default_rng(12)
    denominators = np.concatenate([np.arange(1, 300), (1 << 19) - np.arange(1, 300), random.integers(1, 1 << 19, 402)])
    numerators = random.integers(0, 1 << 19, (400, len(denominators))) >> random.integers(0, 20, (400, 1))
    for real in np.float32, np.float64:
        xy, yy = gpu.asarray(numerators, real), gpu.asarray(denominators, real)
        arguments = {"xy": xy, "xx": yy, "yy": yy, "out": xy, "formula": formula_struct(resolve("dice"), 1)}
        kernel = elementwise("divide_counts(xy, yy)", real)
        kernel.launch_each(gpu, xy.size // 8, n_rows=len(xy), n_columns=len(yy), **arguments)
        same(to_host(xy), (numerators / denominators).astype(real))


@pytest.mark.slow
@pytest.mark.parametrize("gpu", ["cupy"], indirect=True)
def test_more_entries_than_32_bits_can_index(gpu):
    X = random_bits(13, 65_600, 300)
    rows = np.array([0, 32_735, 32_736, 65_471, 65_472, 65_598])
    on_card, n = gpu.asarray(X), len(X)
    scores = gpusim.pairwise_similarity(on_card[:33_000], on_card, dtype=np.float32)
    same(to_host(scores[rows[:3]]), bit_matrix(X[rows[:3]], X, "tanimoto").astype(np.float32))
    del scores
    condensed = gpusim.pairwise_distance(on_card, condensed=True, dtype=np.float32)
    for row, expected in zip(rows.tolist(), bit_distances(X[rows], X), strict=True):
        start = condensed.size - (n - row) * (n - row - 1) // 2
        same(to_host(condensed[start : start + n - row - 1]), expected[row + 1 :].astype(np.float32))


@pytest.mark.slow
@pytest.mark.parametrize("gpu", ["cupy"], indirect=True)
def test_a_full_card_of_blocks(gpu):
    """Enough rows for every multiprocessor to run several blocks at once, which the emulation never does."""
    X, Y = random_bits(14, 700, 2048), random_bits(15, 40_000, 2048)
    check_all(gpu, X, Y, k=50, floor=0.8)
    check_all(gpu, Y, X, k=10, floor=0.8)
