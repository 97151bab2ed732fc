"""Screening, adding to a collection, and scikit-learn pipelines."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from rdkit.SimDivFilters.rdSimDivPickers import LeaderPicker, MaxMinPicker
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import gpusim
from gpusim.sklearn import KNeighborsTransformer

from .datasets import packed, rdkit_vectors
from .harness import Options, Row, median_time, race, warm_time
from .search import from_bytes


def fresh(rows: np.ndarray) -> gpusim.Fingerprints:
    """A container that has prepared nothing."""
    return gpusim.Fingerprints.from_packed(rows)


def screening(options: Options) -> Iterator[Row]:
    rows = packed(options.smiles, "morgan", 102_000)
    queries, library = fresh(rows[:2000]), fresh(rows[2000:])

    def cut_top_k(threshold: float, k: int) -> np.ndarray:
        indices, scores = gpusim.top_k(queries, library, k=k)
        return indices[scores >= threshold]

    for threshold, k, target in ((0.7, 10, 1), (0.1, 10, 0.8), (0.5, 1000, 2)):
        yield race(
            f"best {k:,} at {threshold}, 2,000 × 100k Morgan, prepared",
            partial(gpusim.threshold_search, queries, library, threshold=threshold, k=k),
            "our top_k, then cut",
            partial(cut_top_k, threshold, k),
            lambda ours, theirs: np.array_equal(ours.indices, theirs),
            target,
            unprepared=from_bytes(gpusim.threshold_search, rows[:2000], rows[2000:], threshold=threshold, k=k),
        )


def collections(options: Options) -> Iterator[Row]:
    for n_owned, n_candidates in ((40_000, 2000), (40_000, 40_000), (500, 100_000)):
        rows, owned = packed(options.smiles, "morgan", n_owned + n_candidates), np.arange(n_owned)
        sizes = f"{n_candidates:,} candidates, {n_owned:,} owned, from bytes"
        nearest = from_bytes(gpusim.top_k, rows[n_owned:], rows[:n_owned], k=1)
        search, closest = warm_time(nearest), nearest().scores
        left = rows[n_owned:][closest[:, 0] < 0.4]
        for job, with_owned, alone in (
            ("MaxMin, 10 more", partial(gpusim.maxmin, k=n_owned + 10), partial(gpusim.maxmin, k=10, first=0)),
            ("Leader at 0.4", partial(gpusim.leader, threshold=0.4), partial(gpusim.leader, threshold=0.4)),
        ):
            own = left if with_owned.func is gpusim.leader else rows[n_owned:]
            picking = warm_time(from_bytes(alone, own))
            ours = warm_time(from_bytes(with_owned, rows, first=owned))
            yield Row(f"{job}: {sizes}", ours, "2 × our top_k(k=1), and the picks", 2 * search + picking)


def collections_beside_rdkit(options: Options) -> Iterator[Row]:
    rows = packed(options.smiles, "morgan", 20_000)
    rows, owned = rows[rows.any(axis=1)], list(range(10_000))
    given, distance = (rdkit_vectors(rows), len(rows)), 1 - 0.3 + 1e-9
    for job, ours, theirs in (
        (
            "MaxMin",
            gpusim.maxmin,
            lambda: MaxMinPicker().LazyBitVectorPickWithThreshold(*given, len(rows), distance, owned)[0],
        ),
        ("Leader", gpusim.leader, lambda: LeaderPicker().LazyBitVectorPick(*given, distance, firstPicks=owned)),
    ):
        yield race(
            f"{job} to 0.3: 10k candidates, 10k owned, from bytes",
            lambda pick=ours: pick(fresh(rows), threshold=0.3, first=owned),
            "RDKit",
            theirs,
            np.array_equal,
            2,
        )


def pipeline(options: Options) -> Iterator[Row]:
    bits = fresh(packed(options.smiles, "morgan", 25_000)).to_dense().astype(bool)
    train, test, classes, share = bits[:20_000], bits[20_000:], bits[:20_000].sum(axis=1) // 20, 25
    model = make_pipeline(KNeighborsTransformer(), KNeighborsClassifier(metric="precomputed"))
    ours = warm_time(lambda: model.fit(train, classes).predict(test))
    peer = KNeighborsClassifier(metric="jaccard", n_jobs=gpusim.get_num_threads()).fit(train, classes)
    some = test[::share]
    theirs, _ = median_time(partial(peer.predict, some), once=1)
    # Predictions can differ where neighbours tie, so the distances are compared.
    np.testing.assert_allclose(model[1].kneighbors(model[0].transform(some[:20]))[0], peer.kneighbors(some[:20])[0])
    job = "5 nearest neighbours, fit 20k and predict 5k Morgan, from booleans"
    yield Row(job, ours, f"scikit-learn, {share} × its time for 1/{share} of the queries", share * theirs, 100)


GROUPS = [screening, collections, collections_beside_rdkit, pipeline]
