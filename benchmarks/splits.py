"""Splits, components and medoids. The splits' targets are for the public sets that they name, by file name."""

from collections.abc import Iterator

import numpy as np

import gpusim
from gpusim import Fingerprints

from .datasets import packed, rdkit_vectors
from .harness import Options, Row, race
from .reductions import peak_of
from .search import from_bytes

THRESHOLD = 0.4
MOST_DROPPED = {"moleculeace": 0.5, "chembl": 1.5, "muv": 7.0}  # in percent, at 80/20


def has_no_leak(found: gpusim.Split, neighbors: gpusim.Neighbors) -> bool:
    part = np.full(len(neighbors), -1)
    for number, rows in enumerate(found.parts):
        part[rows] = number
    a, b = part.repeat(np.diff(neighbors.indptr)), part[neighbors.indices]
    return bool(((a == b) | (a < 0) | (b < 0)).all())


def _dropped(job: str, found: gpusim.Split, n_rows: int, limit: float) -> Row:
    return Row(
        f"rows dropped, {job}", max(1, len(found.dropped)), f"{limit}% of the rows", limit * n_rows / 100, unit="rows"
    )


def split(options: Options) -> Iterator[Row]:
    for path in dict.fromkeys([*options.unseen, options.smiles]):
        rows, name, results = packed(path, "morgan"), path.name.split(".")[0], []
        job = f"80/20 split at {THRESHOLD}, {name}"
        yield race(
            job,
            from_bytes(gpusim.split, rows, threshold=THRESHOLD),
            "our threshold search",
            from_bytes(gpusim.threshold_search, rows, threshold=THRESHOLD),
            lambda found, neighbors, keep=results.append: keep(found) or has_no_leak(found, neighbors),
            1 / 4,
        )
        if limit := MOST_DROPPED.get(name.split("_")[0]):
            yield _dropped(job, results[0], len(rows), limit)


def folds(options: Options) -> Iterator[Row]:
    rows = Fingerprints.from_packed(packed(options.smiles, "morgan", 60_000))
    neighbors = gpusim.threshold_search(rows, threshold=THRESHOLD)
    found = gpusim.split(neighbors, threshold=THRESHOLD, sizes=[1] * 5)
    assert has_no_leak(found, neighbors)
    yield _dropped(f"five folds at {THRESHOLD}, 60k Morgan", found, len(rows), 5.0)


def components(options: Options) -> Iterator[Row]:
    from scipy.sparse.csgraph import connected_components

    rows = packed(options.smiles, "morgan", 250_000)
    for threshold in 0.4, 0.9:
        yield race(
            f"components at {threshold}, 250k Morgan",
            from_bytes(gpusim.components, rows, threshold=threshold),
            "our threshold search",
            from_bytes(gpusim.threshold_search, rows, threshold=threshold),
            lambda ours, neighbors: np.array_equal(ours, connected_components(neighbors.to_scipy(), directed=False)[1]),
            1 / 1.2,
        )
    rows[:100_000] = rows[0]
    peak = peak_of(rows, "gpusim.components(X, threshold=0.4)")
    limit = 3 * rows.nbytes / 1e6 + 300
    yield Row(
        "peak memory, components of 250k Morgan, 100k of them equal", peak, "3 × input + 300 MB", limit, unit="MB"
    )


def medoids(options: Options) -> Iterator[Row]:
    from rdkit.DataStructs import BulkTanimotoSimilarity

    rows = packed(options.smiles, "morgan", 250_000)
    vectors = rdkit_vectors(rows)
    for threshold in 0.65, 0.4:
        clusters = gpusim.butina(Fingerprints.from_packed(rows), threshold=threshold)
        groups = [sorted(group.tolist()) for group in clusters.groups]

        def theirs(groups: list[list[int]] = groups) -> list[int]:
            found = []
            for group in groups:
                members = [vectors[row] for row in group]
                sums = [round(sum(BulkTanimotoSimilarity(one, members)), 10) for one in members] if group[2:] else [0]
                found.append(group[sums.index(max(sums))])
            return found

        yield race(
            f"medoids of Butina clusters at {threshold}, 250k Morgan",
            from_bytes(gpusim.medoids, rows, labels=clusters.labels),
            "RDKit's bulk similarity in a loop",
            theirs,
            np.array_equal,
            10,
        )


GROUPS = [split, folds, components, medoids]
