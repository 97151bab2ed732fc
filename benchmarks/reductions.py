"""Summaries of all pairs, and users' formulas. gpusim starts from packed bytes unless a row says "prepared"."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import gpusim
from gpusim import Fingerprints

from . import peers
from .datasets import CACHE, packed
from .harness import Options, Row, peak_megabytes, race, scaled_by_pairs
from .search import from_bytes

STRIP = 64  # rows of the peer's matrix at a time, which stay in the cache
KULCZYNSKI = gpusim.Metric(lambda xy, xx, yy, n: (xy / xx + xy / yy) / 2)


def numkong_strips(rows: np.ndarray, visit: Callable[[int, int, np.ndarray], None], band: int | None = None) -> None:
    """Call `visit(top, left, distances)` on each strip. With a `band`, only from that band's first column on."""
    import numkong

    for left in range(0, len(rows), band or len(rows)):
        library = numkong.dots_pack(rows[left:], dtype="uint1")
        tops = range(left, min(left + (band or len(rows)), len(rows)), STRIP)

        def work(start: int, stop: int, left: int = left, library: object = library, tops: range = tops) -> None:
            out = np.empty((STRIP, len(rows) - left), np.float32)
            for top in tops[start:stop]:
                strip = out[: len(rows[top : top + STRIP])]
                numkong.jaccards_packed(rows[top : top + STRIP], library, out=numkong.from_dlpack(strip))
                visit(top, left, strip)

        peers.by_rows(len(tops), work)


def peak_of(rows: np.ndarray, code: str) -> float:
    np.save(file := CACHE / "reductions.npy", rows)
    setup = f"import numpy as np, gpusim\nX = gpusim.Fingerprints.from_packed(np.load({str(file)!r}))\n"
    return peak_megabytes(setup + code)


def operator(options: Options) -> Iterator[Row]:
    from threadpoolctl import threadpool_limits

    rows = packed(options.smiles, "morgan", 50_000)
    v = np.random.default_rng(0).normal(size=len(rows))

    def theirs() -> np.ndarray:
        out, narrow = np.empty(len(rows)), v.astype(np.float32)
        with threadpool_limits(1):
            numkong_strips(rows, lambda top, _, strip: np.copyto(out[top : top + STRIP], strip @ narrow))
        return v.sum() - out

    def ours() -> np.ndarray:
        return gpusim.similarity_operator(Fingerprints.from_packed(rows)) @ v

    yield race("K @ v, 50k Morgan", ours, "NumKong in strips, NumPy", theirs, partial(np.allclose, atol=0.01), 6.5)
    peak = peak_of(rows, "gpusim.similarity_operator(X) @ np.ones(len(X))")
    yield Row("peak memory, K @ v, 50k Morgan", peak, "input + 300 MB", rows.nbytes / 1e6 + 300, unit="MB")


def histogram(options: Options) -> Iterator[Row]:
    whole = packed(options.smiles, "morgan", 100_000)
    rows = whole[::4]

    def theirs() -> np.ndarray:
        parts = []

        def count(top: int, left: int, strip: np.ndarray) -> None:
            own = top - left + len(strip)
            for distances in strip[:, own:], strip[:, top - left : own][np.triu_indices(len(strip), 1)]:
                parts.append(np.bincount((distances * np.float32(100)).astype(np.intp).ravel(), minlength=101))

        numkong_strips(rows, count, band=32 * STRIP)
        return np.sum(parts, axis=0)[::-1]

    def agree(found: tuple[np.ndarray, np.ndarray], counts: np.ndarray) -> bool:
        """The peer's float32 distances put some of the scores that lie on an edge in the next bin."""
        return found[0].sum() == counts.sum() and abs(found[0].cumsum() - counts.cumsum()[1:]).max() < counts.sum() / 25

    ours = from_bytes(gpusim.similarity_histogram, rows)
    sample = race("histogram of all pairs, 100k Morgan", ours, "NumKong in strips, NumPy", theirs, agree, 10)
    yield scaled_by_pairs(sample, from_bytes(gpusim.similarity_histogram, whole), 4)


def silhouette(options: Options) -> Iterator[Row]:
    from sklearn.metrics import silhouette_samples

    rows = packed(options.smiles, "morgan", 15_000)
    distances = gpusim.pairwise_distance(Fingerprints.from_packed(rows))
    for threshold in 0.65, 0.3:
        labels = gpusim.butina(Fingerprints.from_packed(rows), threshold=threshold).labels
        yield race(
            f"silhouette of Butina clusters at {threshold}, 15k Morgan",
            from_bytes(gpusim.silhouette, rows, labels=labels),
            "scikit-learn, given the matrix",
            partial(silhouette_samples, distances, labels, metric="precomputed"),
            np.allclose,
            3,
        )


def silhouette_memory(options: Options) -> Iterator[Row]:
    code = "gpusim.silhouette(X, gpusim.butina(X, threshold=0.65))"
    peak = peak_of(packed(options.smiles, "morgan", 200_000), code)
    yield Row("peak memory, Butina and silhouette of 200k Morgan", peak, "limit", 1000, unit="MB")


def formulas(options: Options) -> Iterator[Row]:
    from rdkit.DataStructs import BulkKulczynskiSimilarity

    from .datasets import rdkit_vectors

    rows = packed(options.smiles, "morgan", 102_000)
    x, y, queries, library = map(Fingerprints.from_packed, (rows[:10_000], rows[-10_000:], rows[:2000], rows[2000:]))
    first, *others = rdkit_vectors(rows[np.r_[0, 2000 : len(rows)]])
    expected = np.array(BulkKulczynskiSimilarity(first, others))
    for dtype in "float64", "float32":
        matrix = partial(gpusim.pairwise_similarity, x, y, dtype=dtype)
        yield race(
            f"a user's Kulczynski, 10k × 10k Morgan, {dtype}, prepared",
            partial(matrix, metric=KULCZYNSKI),
            "our Tanimoto",
            matrix,
            lambda ours, _: np.allclose(ours[0], expected[-10_000:]),
            1 / 1.5,
            unprepared=from_bytes(
                gpusim.pairwise_similarity, rows[:10_000], rows[-10_000:], metric=KULCZYNSKI, dtype=dtype
            ),
        )
    search = partial(gpusim.top_k, queries, library, k=10)
    yield race(
        "a user's Kulczynski, top 10, 2,000 × 100k Morgan, prepared",
        partial(search, metric=KULCZYNSKI),
        "our Tanimoto",
        search,
        lambda ours, _: np.allclose(ours.scores[0], -np.sort(-expected)[:10]),
        1 / 2,
        unprepared=from_bytes(gpusim.top_k, rows[:2000], rows[2000:], k=10, metric=KULCZYNSKI),
    )


def ties(options: Options) -> Iterator[Row]:
    bits = packed(options.smiles, "morgan", 80_000)
    reals = np.random.default_rng(0).standard_normal((20_000, 64), np.float32)
    for name, rows, search in (
        ("80k Morgan", bits, partial(from_bytes, gpusim.top_k)),
        ("20k real", reals, partial(partial, gpusim.top_k)),
    ):
        yield race(
            f"top 10 among {name} rows that are all equal",
            search(np.repeat(rows[:1], len(rows), axis=0), k=10),
            "our time for distinct rows",
            search(rows, k=10),
            lambda ours, _: (ours.indices[10:] == np.arange(10)).all(),
            1 / 1.5,
        )


GROUPS = [operator, histogram, silhouette, silhouette_memory, formulas, ties]
