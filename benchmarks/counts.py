"""Count fingerprints, beside our own time on Morgan bits and beside RDKit. Each container is built once."""

import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

import gpusim
from gpusim import CountFingerprints, Fingerprints

from .datasets import CACHE, packed, shuffled_smiles
from .harness import Options, Row, median_time, peak_megabytes, race

KINDS = {"morgan-folded": "folded Morgan", "morgan-unfolded": "unfolded Morgan", "pairs-unfolded": "unfolded atom-pair"}
N_LIBRARY, N_QUERIES, N_MATRIX = 100_000, 2000, 10_000


def _pickles(kind: str, smiles: list[str]) -> list[bytes]:
    from rdkit import Chem
    from rdkit.Chem import rdFingerprintGenerator as generators

    generator = generators.GetAtomPairGenerator() if "pairs" in kind else generators.GetMorganGenerator(radius=2)
    make = generator.GetSparseCountFingerprint if "unfolded" in kind else generator.GetCountFingerprint
    return [make(molecule).ToBinary() for molecule in map(Chem.MolFromSmiles, smiles) if molecule]


def count_vectors(path: Path, kind: str) -> list[Any]:
    """RDKit's vectors of the molecules of `packed`, kept between runs."""
    from rdkit.DataStructs import UIntSparseIntVect, ULongSparseIntVect

    if not (file := CACHE / f"{path.name.split('.')[0]}-{kind}.counts").exists():
        smiles = shuffled_smiles(path)[: N_LIBRARY + 2 * N_QUERIES]
        with ProcessPoolExecutor() as pool:
            parts = pool.map(partial(_pickles, kind), [smiles[at : at + 1000] for at in range(0, len(smiles), 1000)])
            file.write_bytes(pickle.dumps(list(chain.from_iterable(parts))[: N_LIBRARY + N_QUERIES]))
    return list(map(ULongSparseIntVect if "unfolded" in kind else UIntSparseIntVect, pickle.loads(file.read_bytes())))


def _jobs(rows: Any) -> dict[str, Callable[[], Any]]:
    x, y, queries, library = rows[:N_MATRIX], rows[-N_MATRIX:], rows[:N_QUERIES], rows[N_QUERIES:]
    return {
        "matrix, 10k × 10k": partial(gpusim.pairwise_similarity, x, y),
        "top 10, 2,000 × 100k": partial(gpusim.top_k, queries, library, k=10),
        "Butina at 0.65, 100k": partial(gpusim.butina, library, threshold=0.65),
    }


def _on_new_slices(rows: CountFingerprints, job: str) -> None:
    """They have prepared nothing."""
    _jobs(rows)[job]()


def against_bits_and_rdkit(options: Options) -> Iterator[Row]:
    from rdkit.DataStructs import BulkTanimotoSimilarity

    on_bits = _jobs(Fingerprints.from_packed(packed(options.smiles, "morgan", N_LIBRARY + N_QUERIES)))
    for kind, name in KINDS.items():
        vectors, is_morgan = count_vectors(options.smiles, kind), "morgan" in kind
        rows, library = CountFingerprints.from_rdkit(vectors), vectors[N_QUERIES:]
        # RDKit would take minutes to hours, so its time is scaled from a few queries.
        few = partial(lambda queries, fps: [BulkTanimotoSimilarity(v, fps) for v in queries], vectors[:3], library)
        seconds, scores = median_time(few, once=0)
        scores = np.array(scores)
        checks = [
            lambda found, _, scores=scores: np.array_equal(found[:3], scores[:, -N_MATRIX:]),
            lambda found, _, scores=scores: np.array_equal(found.indices[:3], np.argsort(-scores, 1, "stable")[:, :10]),
            lambda found, _, library=library: _is_cluster(library, found.groups[0]),
        ]
        n_pairs = N_MATRIX**2, N_QUERIES * N_LIBRARY, N_LIBRARY**2 / 2
        for (job, ours), check, pairs, slack in zip(_jobs(rows).items(), checks, n_pairs, (2, 3, 3), strict=True):
            if "Butina" in job and not is_morgan:
                continue  # minutes in all, for what the top 10 has shown
            target = 1 / slack if is_morgan else None
            row = race(f"{job} {name} counts, prepared", ours, "our time on bits", on_bits[job], check, target)
            yield row
            yield replace(
                row,
                peer="RDKit, scaled from 3 queries",
                theirs=seconds * pairs / scores.size,
                target=1000 if is_morgan else 300,
                unprepared=median_time(partial(_on_new_slices, rows, job))[0],
                one_core=True,
            )


def first_matrix(options: Options) -> Iterator[Row]:
    """Both sides start from rows that have prepared nothing."""
    from rdkit.DataStructs import BulkTanimotoSimilarity

    def matrix(rows: Any) -> np.ndarray:
        return gpusim.pairwise_similarity(rows[:N_MATRIX], rows[N_MATRIX:], dtype=np.float32)

    vectors = count_vectors(options.smiles, "morgan-unfolded")[: 2 * N_MATRIX]
    yield race(
        "matrix, 10k × 10k unfolded Morgan counts, float32",
        partial(matrix, CountFingerprints.from_rdkit(vectors)),
        "our time on bits",
        partial(matrix, Fingerprints.from_packed(packed(options.smiles, "morgan", 2 * N_MATRIX))),
        lambda found, _: np.allclose(found[0], BulkTanimotoSimilarity(vectors[0], vectors[N_MATRIX:])),
        1 / 2,
    )


def _is_cluster(vectors: list[Any], group: np.ndarray) -> bool:
    """The first cluster is its centroid's neighbours."""
    from rdkit.DataStructs import BulkTanimotoSimilarity

    return set(np.flatnonzero(np.array(BulkTanimotoSimilarity(vectors[group[0]], vectors)) >= 0.65)) == set(group)


def building(options: Options) -> Iterator[Row]:
    for kind, name in KINDS.items():
        vectors = count_vectors(options.smiles, kind)[:20_000]
        yield race(
            f"`CountFingerprints.from_rdkit`, 20k {name}",
            partial(CountFingerprints.from_rdkit, vectors),
            "RDKit's `GetNonzeroElements`",
            partial(lambda vectors: [vector.GetNonzeroElements() for vector in vectors], vectors),
            lambda ours, theirs: dict(zip(ours[-1].keys.tolist(), ours[-1].values.tolist(), strict=True)) == theirs[-1],
            1 / 2,
            0.3,
        )


def memory(options: Options) -> Iterator[Row]:
    """Ten copies of the molecules, each with rare features of its own."""
    rows = CountFingerprints.from_rdkit(count_vectors(options.smiles, "morgan-unfolded")[:N_LIBRARY])
    keys, places, n_rows = np.unique(rows.keys, return_inverse=True, return_counts=True)
    parts = []
    for copy in range(10):
        renamed = np.where(n_rows < 5, (keys + np.uint64(copy * 977)) % np.uint64(2**32), keys)[places]
        matrix = rows.to_scipy()
        matrix.indices, matrix.has_sorted_indices, matrix.has_canonical_format = renamed.astype(np.int64), False, False
        parts.append(CountFingerprints.from_dense(matrix))
    np.savez(file := CACHE / "counts.npz", *CountFingerprints.concatenate(parts).arrays)
    code = f"import gpusim, numpy as np\narrays = tuple(np.load({str(file)!r}).values())\n"
    code += f"rows = gpusim.CountFingerprints.assemble(arrays, {rows.shape[1]}).prepare()\n"
    peak = peak_megabytes(code + "gpusim.top_k(rows[:2000], rows, k=10)")
    file.unlink()
    yield Row("peak memory, 1M unfolded Morgan counts, prepared and searched", peak, "limit", 1500, unit="MB")


GROUPS = [against_bits_and_rdkit, first_matrix, building, memory]
