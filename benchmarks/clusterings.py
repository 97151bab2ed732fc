"""Comparing clusterings, beside scikit-learn, genieclust, Soprano, SciPy and StarDist."""

import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import polars as pl
from genieclust import compare_partitions as genie
from numpy import count_nonzero as count
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.optimize import linear_sum_assignment
from scipy.sparse import eye_array, hstack
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from sklearn import metrics
from sklearn.metrics.cluster import contingency_matrix
from soprano.analyse.phylogen import metrics as soprano

import gpusim
from tests.clusterings.segmentations import segmentations

from .harness import Options, Row, peak_megabytes, race, run_python, warm_time

Labels = tuple[np.ndarray, np.ndarray]
BUDGET = 0.2
SKLEARN_SCORES = {
    "fowlkes_mallows": metrics.fowlkes_mallows_score,
    "rand": metrics.rand_score,
    "adjusted_rand": metrics.adjusted_rand_score,
    "mutual_info": metrics.mutual_info_score,
    "normalized_mutual_info": metrics.normalized_mutual_info_score,
    "adjusted_mutual_info": metrics.adjusted_mutual_info_score,
    "v_measure": metrics.v_measure_score,
}
MAKE_LABELS = (
    "import numpy as np; rng = np.random.default_rng(0); a = rng.integers(0, {k}, {n}); b = a.copy(); "
    "b[::3] = rng.integers(0, {k}, len(b[::3]))"
)


def related_labels(n: int, k: int, seed: int = 0) -> Labels:
    """Two clusterings that agree on about 70% of the items."""
    rng = np.random.default_rng(seed)
    a = rng.integers(0, k, n)
    return a, np.where(rng.random(n) < 0.7, rng.permutation(k)[a], rng.integers(0, k, n))


def long_tailed_labels(n: int) -> Labels:
    """A few large clusters and many small ones, as Butina gives."""
    rng = np.random.default_rng(1)
    a = (n // 5 * rng.random(n) ** 4).astype(np.int64)
    return a, np.where(rng.random(n) < 0.7, a // 2, rng.permutation(a))


def as_groups(labels: np.ndarray) -> list[np.ndarray]:
    return np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])


def close(ours: Any, theirs: Any) -> bool:
    return np.allclose(ours, theirs, rtol=1e-8, atol=1e-12)


def versus(
    job: str, ours: Callable, peer: str, theirs: Callable, pair: Any, target: float | None = 2, kernels: bool = True
) -> Row:
    """Race two functions of one input, as in a process that has loaded its kernels, or one that has not."""
    with patch.dict("os.environ", GPUSIM_ENGINE="cpu" if kernels else "gemm"):
        return race(job, partial(ours, *pair), peer, partial(theirs, *pair), close, target, BUDGET)


def index_row(job: str, pair: Any, peer: str = "scikit-learn", target: float | None = 2, kernels: bool = True) -> Row:
    theirs = {
        "scikit-learn": metrics.fowlkes_mallows_score,
        "genieclust": genie.fm_score,
        "pandas.factorize, genieclust": lambda *sides: genie.fm_score(*(factorize(side) for side in sides)),
        "Soprano": soprano.fowles_mallows_index,
    }[peer]
    return versus(f"Fowlkes–Mallows, {job}", gpusim.fowlkes_mallows_index, peer, theirs, pair, target, kernels)


def factorize(labels: Any) -> np.ndarray:
    labels = labels.to_pandas() if isinstance(labels, pl.Series) else labels
    return pd.factorize(np.array(labels, object) if isinstance(labels, list) else labels)[0]


def score(name: str) -> Callable[[Any, Any], float]:
    return lambda a, b: getattr(gpusim.compare_clusterings(a, b), name)


def headline(options: Options) -> Iterator[Row]:
    pair = related_labels(10_000_000, 100)
    yield index_row("10M labels, 100 clusters", pair, "genieclust")
    yield index_row("10M labels, 100 clusters", pair, target=100)
    yield index_row("1M labels, 100k clusters", related_labels(1_000_000, 100_000), target=10)
    yield versus(
        "adjusted mutual information, 100k labels, 2,000 clusters",
        score("adjusted_mutual_info"),
        "scikit-learn",
        metrics.adjusted_mutual_info_score,
        related_labels(100_000, 2000),
        100,
    )
    groups = [as_groups(side) for side in related_labels(100_000, 100)]
    yield versus("confmat, 100k items as 100 index arrays", gpusim.confmat, "Soprano", soprano.confmat, groups, 300)
    names = np.array([f"cluster {number}" for number in range(100)])
    yield index_row("1M string labels", [names[side] for side in related_labels(1_000_000, 100)], target=3)
    yield index_row("200 labels", related_labels(200, 5), target=5)


def cut_afresh(first: np.ndarray, second: np.ndarray) -> list[float]:
    cuts = (cut_tree(tree).T[-2:0:-1] for tree in (first, second))
    return [metrics.fowlkes_mallows_score(a, b) for a, b in zip(*cuts, strict=True)]


def random_tree(n: int, seed: int) -> np.ndarray:
    """A linkage that joins two clusters at random, n − 1 times."""
    rng, nodes, sizes, rows = np.random.default_rng(seed), list(range(n)), [1] * n, []
    for step, draws in enumerate(rng.random((n - 1, 2)).tolist()):
        for draw in draws:
            at = int(draw * len(nodes))
            nodes[at], nodes[-1] = nodes[-1], nodes[at]
            rows.append(nodes.pop())
        sizes.append(sizes[rows[-1]] + sizes[rows[-2]])
        rows += [step, sizes[-1]]
        nodes.append(n + step)
    return np.reshape(rows, (-1, 4)).astype(float)


def dendrograms(options: Options) -> Iterator[Row]:
    def curve(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return gpusim.fowlkes_mallows_curve(first, second).index

    for n, target in ((20, 2), (2000, 100)):
        points = np.random.default_rng(0).random((n, 8))
        trees = linkage(points, "average"), linkage(points, "ward")
        yield versus(f"B_k curve, {n:,} leaves", curve, "cut_tree, scikit-learn", cut_afresh, trees, target)
    small, large = (warm_time(partial(curve, random_tree(n, 0), random_tree(n, 1))) for n in (10_000, 100_000))
    yield Row("B_k curve, 100k leaves", large, "10 × its time for 10k", 10 * small, 0.5)


def sizes(options: Options) -> Iterator[Row]:
    yield index_row("200 labels", related_labels(200, 5), "genieclust", None)
    yield index_row("10k labels, 30 clusters", related_labels(10_000, 30), "genieclust", None)
    yield index_row("100k labels, 100 clusters", related_labels(100_000, 100), "genieclust", 1)
    yield index_row("1M labels, 10 clusters", related_labels(1_000_000, 10), "genieclust")
    yield index_row("1M labels, 1,000 clusters", related_labels(1_000_000, 1000), "genieclust", 1)
    yield index_row("1M labels, 3,000 clusters", related_labels(1_000_000, 3000), "genieclust")
    a, b = related_labels(10_000_000, 100)
    yield index_row("10M sorted labels", (np.sort(a), np.sort(b)), "genieclust")
    yield index_row("10M int32 labels", [side.astype(np.int32) for side in (a, b)], "genieclust")
    yield index_row(
        "1M labels, 10 against 50k clusters",
        (a[:1_000_000] % 10, related_labels(1_000_000, 50_000)[0]),
        "genieclust",
        1,
    )
    yield index_row("1M labels, long-tailed sizes", long_tailed_labels(1_000_000))
    yield index_row("1.2M labels, 150k clusters", related_labels(1_200_000, 150_000), target=10)
    yield index_row("4M labels, 400k clusters", related_labels(4_000_000, 400_000))


def ways_in(options: Options) -> Iterator[Row]:
    pair, factorized = related_labels(1_000_000, 100), "pandas.factorize, genieclust"
    names = np.array([f"cluster {number}" for number in range(100)])
    forms: dict[str, tuple[Callable[[np.ndarray], Any], str]] = {
        "bool": (lambda labels: labels < 50, "genieclust"),
        "uint8": (lambda labels: labels.astype(np.uint8), "genieclust"),
        "float64": (lambda labels: labels.astype(float), "genieclust"),
        "strided": (lambda labels: labels.repeat(2)[::2], "genieclust"),
        "a pandas Series": (pd.Series, "genieclust"),
        "a list of integers": (np.ndarray.tolist, "genieclust"),
        "64-bit hashes": (lambda labels: labels * 0x9E3779B97F4A7C1, factorized),
        "NumPy strings": (names.take, factorized),
        "a list of strings": (lambda labels: names[labels].tolist(), factorized),
        "pandas strings": (lambda labels: pd.Series(names[labels]), factorized),
        "Polars strings": (lambda labels: pl.Series(names[labels]), factorized),
        "a pandas categorical": (lambda labels: pd.Series(names[labels], dtype="category"), factorized),
    }
    for form, (convert, peer) in forms.items():
        yield index_row(f"1M labels as {form}", [convert(side) for side in pair], peer, 1)
    yield index_row("1M strings, 100k clusters", [side.astype("U6") for side in related_labels(1_000_000, 100_000)])
    groups = [as_groups(side) for side in related_labels(10_000, 300)]
    yield index_row("10k items as 300 sets", [[set(group.tolist()) for group in side] for side in groups], "Soprano")
    yield versus("norm_confmat, 10k items as 300 arrays", gpusim.norm_confmat, "Soprano", soprano.norm_confmat, groups)
    groups = [as_groups(side) for side in related_labels(200, 5)]
    yield versus("confmat, 200 items as 5 arrays", gpusim.confmat, "Soprano", soprano.confmat, groups, 1)
    yield versus("confmat, 1M labels", gpusim.confmat, "genieclust", genie.confusion_matrix, pair)


def matched_items(a: np.ndarray, b: np.ndarray) -> int:
    return gpusim.compare_clusterings(a, b).matching.counts.sum()


def dense_assignment(a: np.ndarray, b: np.ndarray) -> int:
    table = genie.confusion_matrix(a, b)
    return table[linear_sum_assignment(table, maximize=True)].sum()


def sparse_assignment(a: np.ndarray, b: np.ndarray) -> int:
    table = contingency_matrix(a, b, sparse=True)
    table.data += 1  # each row may instead take a column of its own, worth 1
    graph = hstack([table, eye_array(table.shape[0])], format="csr")
    return graph[min_weight_full_bipartite_matching(graph, maximize=True)].sum() - table.shape[0]


def every_score(options: Options) -> Iterator[Row]:
    def ours(a: np.ndarray, b: np.ndarray) -> list[float]:
        return list(map(gpusim.compare_clusterings(a, b).scores().get, SKLEARN_SCORES))

    def theirs(a: np.ndarray, b: np.ndarray) -> list[float]:
        return [function(a, b) for function in SKLEARN_SCORES.values()]

    yield versus("every score, 200 labels", ours, "scikit-learn", theirs, related_labels(200, 5), 5)
    yield versus("every score, 1M labels, 30 clusters", ours, "scikit-learn", theirs, related_labels(1_000_000, 30))
    yield versus("every score, 10k labels, long-tailed sizes", ours, "scikit-learn", theirs, long_tailed_labels(10_000))
    volumes = [side.astype(np.uint8).reshape(100, 100, 100) for side in related_labels(1_000_000, 14)]
    yield versus(
        "Dice of each label, 100³ voxels, 14 labels",
        lambda a, b: list(gpusim.compare_clusterings(a, b).by_label().values()),
        "NumPy masks",
        lambda a, b: [2 * count((a == k) & (b == k)) / (count(a == k) + count(b == k)) for k in range(14)],
        volumes,
    )
    dense, sparse = ("genieclust, SciPy", dense_assignment), ("scikit-learn, SciPy", sparse_assignment)
    unrelated = np.random.default_rng(0).integers(0, 1000, (2, 1_000_000))
    for job, pair, (peer, function), target in (
        ("1M labels, 100 clusters", related_labels(1_000_000, 100), dense, 1),
        ("1M unrelated labels, 1,000 clusters", unrelated, dense, 1),
        ("200k labels, long-tailed sizes", long_tailed_labels(200_000), sparse, 2),
    ):
        yield versus(f"best matching, {job}", matched_items, peer, function, pair, target)


def objects(options: Options) -> Iterator[Row]:
    from stardist.matching import matching

    def ours(a: np.ndarray, b: np.ndarray) -> list[float]:
        found = gpusim.compare_clusterings(a, b).instances()
        return [found.true_positives, found.false_positives, found.false_negatives, round(found.panoptic_quality, 4)]

    def theirs(a: np.ndarray, b: np.ndarray) -> list[float]:
        found = matching(a, b)
        return [found.tp, found.fp, found.fn, round(float(found.panoptic_quality), 4)]

    for n, shape in (6000, (2048, 2048)), (6000, (4096, 4096)), (6000, (128, 256, 256)), (100, (512, 512)):
        job = f"instances, {n:,} objects in {' × '.join(map(str, shape))}"
        yield versus(job, ours, "StarDist", theirs, segmentations(0, n, shape), 30 if n == 6000 else 2)


def sweeps(options: Options) -> Iterator[Row]:
    def ours(*sweep: np.ndarray) -> np.ndarray:
        return gpusim.pairwise_agreement(sweep)[np.triu_indices(len(sweep), 1)]

    def every_pair(function: Callable, *sweep: np.ndarray) -> list[float]:
        return [function(a, b) for a, b in combinations(sweep, 2)]

    for m, n, k, peer, function, target in (
        (10, 200, 5, "scikit-learn", metrics.fowlkes_mallows_score, 2),
        (90, 400, 10, "genieclust", genie.fm_score, 2),
        (40, 10_000, 20, "genieclust", genie.fm_score, 2),
        (20, 100_000, 100, "genieclust", genie.fm_score, 2),
        (20, 1_000_000, 100, "genieclust", genie.fm_score, 2),
        (10, 100_000, 20_000, "scikit-learn", metrics.fowlkes_mallows_score, 2),
    ):
        yield versus(
            f"pairwise_agreement, {m} × {n:,} labels, {k:,} clusters",
            ours,
            peer,
            partial(every_pair, function),
            sweep := [related_labels(n, k, seed)[0] for seed in range(m)],
            target,
        )
        if m == 90:
            job = f"pairwise_agreement, {m} × {n:,} labels, {k:,} clusters, before any kernel loads"
            yield versus(job, ours, peer, partial(every_pair, function), sweep, target, kernels=False)


def first_calls(options: Options) -> Iterator[Row]:
    """Calls that find no kernel loaded, and new processes with an empty kernel cache."""

    def cold(setup: str, call: str) -> tuple[float, float]:
        code = f"{setup}\nfrom time import perf_counter as now\nstart = now()\n{call}\nprint(now() - start, value)"
        with tempfile.TemporaryDirectory() as empty:
            seconds, value = run_python(code, os.environ | {"NUMBA_CACHE_DIR": empty}).split()
        return float(seconds), float(value)

    index = (
        "import gpusim; value = gpusim.fowlkes_mallows_index(a, b)",
        "genieclust",
        "from genieclust.compare_partitions import fm_score; value = fm_score(a, b)",
    )
    curve = (
        "import gpusim; value = gpusim.fowlkes_mallows_curve(a, b).index.sum()",
        "cut_tree, scikit-learn",
        "from sklearn.metrics import fowlkes_mallows_score as index\n"
        "value = sum(map(index, cut_tree(a).T[1:-1], cut_tree(b).T[1:-1]))",
    )
    trees = (
        "import numpy as np; from scipy.cluster.hierarchy import cut_tree, linkage\n"
        "x = np.random.default_rng(0).random((2000, 8)); a, b = linkage(x, 'average'), linkage(x, 'ward')"
    )
    for n, k, peer, target in ((10_000_000, 100, "genieclust", 1), (1_000_000, 100_000, "scikit-learn", 10)):
        job = f"{n // 10**6}M labels, {k:,} clusters, before any kernel loads"
        yield index_row(job, related_labels(n, k), peer, target, kernels=False)
    for job, setup, (ours, peer, theirs) in (
        ("Fowlkes–Mallows, 200 labels", MAKE_LABELS.format(n=200, k=5), index),
        ("Fowlkes–Mallows, 10M labels", MAKE_LABELS.format(n=10_000_000, k=100), index),
        ("B_k curve, 2,000 leaves", trees, curve),
    ):
        (our_time, our_value), (their_time, their_value) = cold(setup, ours), cold(setup, theirs)
        np.testing.assert_allclose(our_value, their_value)
        yield Row(f"import and first call: {job}", our_time, peer, their_time, 2, one_core=True)


def memory(options: Options) -> Iterator[Row]:
    def extra(setup: str, call: str) -> float:
        return peak_megabytes(f"import gpusim\n{setup}\n{call}") - peak_megabytes(f"import gpusim\n{setup}")

    for millions in (1, 10):
        labels = MAKE_LABELS.format(n=millions * 10**6, k=millions * 10**5)
        used = extra(labels, "gpusim.compare_clusterings(a, b).scores()")
        job = f"memory for every score, {millions}M labels, {millions * 100:,}k clusters"
        yield Row(job, used, "4 × the labels", 64 * millions, unit="MB")
    chain = (
        "import os, numpy as np; n = 100_000; step = np.arange(n - 1.0)\n"
        "tree = np.column_stack([step + 1, np.where(step, n + step - 1, 0), step, step + 2])\n"
        "other = tree.copy(); other[:, 0] = np.random.default_rng(0).permutation(step + 1)\n"
        "os.environ['GPUSIM_ENGINE'] = 'gemm'  # keeps the compiler out of the figure"
    )
    used = extra(chain, "gpusim.fowlkes_mallows_curve(tree, other)")
    yield Row("memory for the B_k curve, 100k leaves", used, "500 bytes a leaf", 50, unit="MB")


GROUPS = [headline, dendrograms, sizes, ways_in, every_score, objects, sweeps, first_calls, memory]
