"""Search, Butina and picking. Peers have their indexes and vectors ready; we do only where the job says "prepared"."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import numpy as np

import gpusim
from gpusim import Fingerprints

from . import peers
from .datasets import CACHE, packed, rdkit_vectors
from .harness import Options, Row, median_time, peak_megabytes, race, scaled_by_pairs

N_LIBRARY = 100_000


def from_bytes(function: Callable[..., Any], *arrays: np.ndarray, **options: Any) -> Callable[[], Any]:
    """The call, with packing and preparation inside the timed part."""
    return lambda: function(*map(Fingerprints.from_packed, arrays), **options)


def is_top_k(queries: np.ndarray, library: np.ndarray, indices: np.ndarray) -> bool:
    """Whether the first few queries' hits are those of plain popcounts."""
    for query, found in zip(queries[:10], indices, strict=False):
        both, either = (np.bitwise_count(rows).sum(axis=1) for rows in (query & library, query | library))
        if not np.array_equal(
            found, np.argsort(-both.astype(float) / np.maximum(either, 1), kind="stable")[: len(found)]
        ):
            return False
    return True


def against_faiss(
    job: str, queries: np.ndarray, library: np.ndarray, one_by_one: bool, target: float = 1, k: int = 10
) -> Row:
    index, prepared = peers.faiss_binary(library), Fingerprints.from_packed(library)
    batches = np.split(queries, len(queries) if one_by_one else 1)
    padded = list(map(peers.padded, batches))
    row = race(
        f"{job}, prepared",
        lambda: [gpusim.top_k(Fingerprints.from_packed(batch), prepared, k=k)[0] for batch in batches],
        "FAISS",
        lambda: [index.search(batch, k) for batch in padded],
        lambda ours, _: is_top_k(queries, library, np.vstack(ours)),
        target,
        unprepared=from_bytes(gpusim.top_k, batches[0], library, k=k),
    )
    # FAISS shares out queries, so for a single one its other threads only wait.
    return replace(row, ours=row.ours / len(batches), theirs=row.theirs / len(batches), one_core=one_by_one)


def top_k(options: Options) -> Iterator[Row]:
    library, queries = np.split(packed(options.smiles, "morgan", N_LIBRARY + 2000), [N_LIBRARY])
    yield against_faiss("top 10, 2,000 × 100k Morgan", queries, library, False, 8)
    yield against_faiss("top 10, one query in 100k Morgan", queries[:50], library, True, 3)
    yield against_faiss("top 10, one query in 5,000 Morgan", queries[:200], library[:5000], True)
    library, queries = np.split(packed(options.smiles, "path", 20_000), [18_000])
    yield against_faiss("top 10, 2,000 × 18k path", queries, library, False)
    yield against_faiss("top 10, one query in 18k path", queries[:100], library, True)


def against_fpsim2(job: str, rows: np.ndarray, threshold: float, target: float = 1) -> Row:
    engine = peers.fpsim2_engine(rows)
    return race(
        job,
        from_bytes(gpusim.threshold_search, rows, threshold=threshold),
        "FPSim2",
        lambda: engine.symmetric_distance_matrix(threshold - 1e-6, n_workers=1),
        lambda ours, theirs: np.array_equal(np.sort(np.diff(ours.indptr)), np.sort(np.diff(theirs.indptr))),
        target,
    )


def threshold(options: Options) -> Iterator[Row]:
    for kind, name, n_rows, target in (("morgan", "100k Morgan", N_LIBRARY, 50), ("path", "20k path", 20_000, 1)):
        rows = packed(options.smiles, kind, n_rows)
        sample = against_fpsim2(f"{name} against itself at 0.7", rows[::4], 0.7, target)
        yield scaled_by_pairs(sample, from_bytes(gpusim.threshold_search, rows, threshold=0.7), 4)


def against_rdkit_butina(job: str, rows: np.ndarray, threshold: float, reordering: bool, target: float = 1) -> Row:
    return race(
        job,
        from_bytes(gpusim.butina, rows, threshold=threshold, reordering=reordering),
        "RDKit",
        partial(peers.rdkit_butina, rdkit_vectors(rows), threshold, reordering),
        lambda ours, theirs: tuple(tuple(group.tolist()) for group in ours.groups) == theirs,
        target,
    )


def butina(options: Options) -> Iterator[Row]:
    rows = packed(options.smiles, "morgan", 10_000)
    yield against_rdkit_butina("Butina, 10k Morgan at 0.65", rows, 0.65, False, 200)
    yield against_rdkit_butina("Butina with reordering, 3k Morgan at 0.65", rows[:3000], 0.65, True)
    yield against_rdkit_butina("Butina, 3k path at 0.65", packed(options.smiles, "path", 3000), 0.65, False)


def other_butinas(options: Options) -> Iterator[Row]:
    """Chalcedon needs Python 3.14, so its row is left out where it is not installed."""
    from bblean import BitBirch

    if find_spec("chalcedon"):
        from chalcedon import butina_cluster

        rows = packed(options.smiles, "morgan", 20_000)
        yield race(
            "Butina, 20k Morgan at 0.65",
            from_bytes(gpusim.butina, rows, threshold=0.65),
            "Chalcedon",
            partial(butina_cluster, np.unpackbits(rows, axis=1), cutoff=0.35),
            lambda ours, theirs: gpusim.fowlkes_mallows_index(ours, theirs) > 0.99,  # it rounds to float32
        )
    rows = packed(options.smiles, "morgan", 250_000)
    yield race(
        f"Butina, {len(rows):,} Morgan at 0.65",
        from_bytes(gpusim.butina, rows, threshold=0.65),
        "bblean's BitBIRCH, which is approximate and gives other clusters",
        lambda: BitBirch(threshold=0.65).fit(rows, n_features=2048).get_assignments(),
        lambda ours, theirs: len(ours.labels) == len(theirs),
    )


def without_groups(job: Callable[[], Any]) -> Callable[[], Any]:
    """The job with every query scanning every block, as in release 0.1."""
    return patch("gpusim.accelerators.cpu.groups.REPAYING_QUERIES", math.inf)(job)


def at_scale(options: Options) -> Iterator[Row]:
    np.save(file := CACHE / "butina.npy", rows := packed(options.smiles, "morgan"))
    code = f"import numpy, gpusim\nX = gpusim.Fingerprints.from_packed(numpy.load({str(file)!r}))\n"
    code += "gpusim.butina(X, threshold=0.65)"
    yield Row(f"peak memory, Butina of {len(rows):,} Morgan at 0.65", peak_megabytes(code), "limit", 1000, unit="MB")
    rows, clusters = packed(options.large, "morgan"), lambda X, **cut: gpusim.butina(X, **cut).labels

    def hits(X: Fingerprints, **cut: Any) -> np.ndarray:
        return (gpusim.top_k if "k" in cut else gpusim.threshold_search)(X, **cut).indices

    for job, n_rows, function, cut, target in (
        ("top 15 of {} Morgan against itself", 250_000, hits, {"k": 15}, 2),
        ("Butina at 0.4, {} Morgan", 250_000, clusters, {"threshold": 0.4}, 1),
        ("Butina at 0.65, {} Morgan", 1_000_000, clusters, {"threshold": 0.65}, 3),
        ("{} Morgan against itself at 0.8", 1_000_000, hits, {"threshold": 0.8}, 3),
        ("Butina at 0.65, all {} Morgan", len(rows), clusters, {"threshold": 0.65}, 3),
    ):
        ours = from_bytes(function, rows[:n_rows], **cut)
        for warm_up in (small := from_bytes(function, rows[:200_000], **cut)), without_groups(small):
            warm_up()
        (seconds, found), (plain, expected) = (median_time(each, 0) for each in (ours, without_groups(ours)))
        assert np.array_equal(found, expected)
        yield Row(job.format(f"{len(rows[:n_rows]):,}"), seconds, "our search without groups", plain, target)


def against_rdkit_maxmin(job: str, rows: np.ndarray, k: int, target: float = 1) -> Row:
    from rdkit.SimDivFilters.rdSimDivPickers import MaxMinPicker

    ours = from_bytes(gpusim.maxmin, rows, k=k, first=[0])
    theirs = partial(MaxMinPicker().LazyBitVectorPick, rdkit_vectors(rows), len(rows), k, [0])
    return race(job, ours, "RDKit", theirs, np.array_equal, target, budget=0.2)


def maxmin(options: Options) -> Iterator[Row]:
    yield against_rdkit_maxmin("MaxMin, 1,000 of 100k Morgan", packed(options.smiles, "morgan", N_LIBRARY), 1000, 10)
    yield against_rdkit_maxmin("MaxMin, 1,000 of 20k path", packed(options.smiles, "path", 20_000), 1000)


def against_rdkit_leader(job: str, rows: np.ndarray, threshold: float, target: float = 1) -> Row:
    from rdkit.SimDivFilters.rdSimDivPickers import LeaderPicker

    rows = rows[rows.any(axis=1)]  # RDKit picks an empty fingerprint over and over
    ours = from_bytes(gpusim.leader, rows, threshold=threshold)
    arguments = rdkit_vectors(rows), len(rows), 1 - threshold + 1e-9
    theirs = partial(LeaderPicker().LazyBitVectorPick, *arguments, numThreads=peers.THREADS)
    return race(job, ours, "RDKit", theirs, np.array_equal, target, budget=0.2)


def leader(options: Options) -> Iterator[Row]:
    yield against_rdkit_leader("Leader, 50k Morgan at 0.35", packed(options.smiles, "morgan", 50_000), 0.35, 30)
    yield against_rdkit_leader("Leader, 20k path at 0.35", packed(options.smiles, "path", 20_000), 0.35)


def against_faiss_cosine(job: str, queries: np.ndarray, library: np.ndarray, k: int = 10) -> Row:
    import faiss

    faiss.omp_set_num_threads(peers.THREADS)
    index = faiss.IndexFlatIP(library.shape[1])
    index.add(library / np.linalg.norm(library, axis=1, keepdims=True))
    unit = queries / np.linalg.norm(queries, axis=1, keepdims=True)
    return race(
        job,
        partial(gpusim.top_k, queries, library, k=k, metric="cosine"),
        "FAISS, given unit vectors",
        partial(index.search, unit, k),
        lambda ours, theirs: np.allclose(ours[1], theirs[0], atol=1e-5) and (ours[0] == theirs[1]).mean() > 0.99,
    )


def embeddings(options: Options) -> Iterator[Row]:
    vectors = np.random.default_rng(0).standard_normal((N_LIBRARY + 2000, 384), np.float32)
    yield against_faiss_cosine("top 10 cosine, 2,000 × 100k × 384 float32", vectors[:2000], vectors[2000:])


GROUPS = [top_k, threshold, butina, other_butinas, at_scale, maxmin, leader, embeddings]
