"""The functions and commands away from the headline jobs: other molecules, widths, sizes, shapes and ways in."""

import json
import math
import os
import tempfile
from collections.abc import Iterator
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gpusim
from gpusim import Fingerprints

from . import catalogue, peers, search
from .datasets import CACHE, packed, rdkit_vectors, shuffled_smiles
from .harness import PEER_ONCE, Options, Row, median_time, race, run_python
from .matrix import against_numkong

quick = partial(race, budget=0.2)
close = partial(np.allclose, atol=1e-5)


def unseen_sets(options: Options) -> Iterator[tuple[str, np.ndarray]]:
    """Screening molecules and close series, if two files were given."""
    screening, series = options.unseen[0], options.unseen[-1]
    for name, file, kind in (
        ("Morgan 1024", screening, "morgan1024"),
        ("atom pairs", screening, "pairs"),
        ("Morgan 4096", series, "morgan4096"),
        ("MACCS", series, "maccs"),
    ):
        yield name, packed(file, kind, 39_000)


def pairs(options: Options) -> Iterator[Row]:
    from scipy.spatial import distance

    random = np.random.default_rng(0)
    for size in (16, 2048, 1_000_000):
        reals = random.random((2, size))
        for ours, theirs, vectors in (
            (gpusim.cosine, distance.cosine, reals),
            (gpusim.tanimoto, distance.jaccard, reals < 0.3),
            (gpusim.dice, distance.dice, reals < 0.3),
        ):
            job = f"`{ours.__name__}`, {size:,} {vectors.dtype}"
            yield quick(job, partial(ours, *vectors), "SciPy", partial(theirs, *vectors), lambda s, d: close(s, 1 - d))
    for size in (2048, 1_000_000):
        bits = random.random((2, size)) < 0.3
        ours, theirs = partial(gpusim.modified_tanimoto, *bits), partial(distance.dice, *bits)
        is_right = partial(lambda expected, s, _: close(s, expected), peers.numpy_gemm(bits, "modified_tanimoto")[0, 1])
        yield quick(f"`modified_tanimoto`, {size:,} bool", ours, "SciPy Dice", theirs, is_right)


def numpy_continuous_dice(a: np.ndarray, b: np.ndarray) -> float:
    inside = b[a]
    both = inside.sum(dtype=float)
    return 2 * both / (both / np.count_nonzero(inside) * len(inside) + b.sum(dtype=float))


def volumes(options: Options) -> Iterator[Row]:
    for side in (32, 256):
        x, y, z = np.ogrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j, -1 : 1 : side * 1j]
        mask, map_ = (x**2 + y**2 + z**2 < 0.5, np.maximum(0.6 - (x - 0.2) ** 2 - y**2 - z**2, 0).astype(np.float32))
        ours, theirs = partial(gpusim.continuous_dice, mask, map_), partial(numpy_continuous_dice, mask, map_)
        yield quick(f"`continuous_dice`, {side}³ float32", ours, "NumPy, unchecked", theirs, close)
    masks, maps = (np.stack([np.roll(v[::2, ::2, ::2], 3 * i, 0).ravel() for i in range(16)]) for v in (mask, map_))
    yield quick(
        "continuous Dice matrix, 16 × 16 volumes of 128³",
        partial(gpusim.pairwise_similarity, masks, maps, metric="continuous_dice"),
        "NumPy, pair by pair",
        lambda: [[numpy_continuous_dice(a, b) for b in maps] for a in masks],
        close,
    )


def scaling(options: Options) -> Iterator[Row]:
    for n in (100, 5000):
        X = np.random.default_rng(0).random((n, n)) + 1
        ours = partial(gpusim.scaled_similarity_matrix, X)
        yield quick(
            f"`scaled_similarity_matrix`, {n:,}²",
            ours,
            "NumPy, unchecked",
            lambda X=X: X / np.sqrt(np.outer(X.diagonal(), X.diagonal())),
            np.array_equal,
        )


def bit_matrices(options: Options) -> Iterator[Row]:
    from scipy.spatial.distance import pdist

    for name, rows in unseen_sets(options):
        yield against_numkong(f"matrix, 6k × 6k {name}", rows[:6000], rows[6000:12_000], budget=0.2)
    rows = packed(options.unseen[0], "morgan1024", 95_000)
    for n_x, n_y in ((50, 50), (1000, 1000), (20_000, 20_000), (1, 90_000), (10, 90_000), (200, 90_000), (90_000, 200)):
        yield against_numkong(f"matrix, {n_x:,} × {n_y:,} Morgan 1024", rows[:n_x], rows[-n_y:], budget=0.2)
    for n in (50, 1000):
        X = np.unpackbits(rows[:n], axis=1).astype(bool)
        ours = partial(gpusim.pairwise_distance, X, condensed=True)
        yield quick(f"condensed distances, {n:,} × 1024 bool", ours, "SciPy", partial(pdist, X, "jaccard"), close)


def ways_in(options: Options) -> Iterator[Row]:
    import pandas as pd
    from rdkit import DataStructs
    from scipy import sparse

    rows = packed(options.unseen[0], "morgan1024", 5000)
    dense = np.unpackbits(rows, axis=1, bitorder="little")

    def numkong(X: Any) -> np.ndarray:
        X = X.toarray() if sparse.issparse(X) else np.asarray(X)
        bytes_ = np.ascontiguousarray(np.packbits(X if X.itemsize == 1 else X != 0, axis=1))
        return peers.numkong_distances(bytes_, bytes_)

    inputs = {dtype: dense.astype(dtype) for dtype in ("bool", "uint8", "int64", "float64")}
    inputs |= {"SciPy CSR": sparse.csr_array(dense), "DataFrame": pd.DataFrame(dense)}
    matrix = partial(gpusim.pairwise_similarity, dtype=np.float32)
    for name, X in inputs.items():
        job, peer = f"matrix, 5k × 1024 as {name}", "packbits and NumKong"
        yield quick(job, partial(matrix, X), peer, partial(numkong, X), peers.agrees_with_distances)
    fps = rdkit_vectors(rows)
    bulk = partial(DataStructs.BulkTanimotoSimilarity, bvList=fps)
    yield quick(
        "matrix, 5k × 1024 as RDKit vectors", partial(matrix, fps), "RDKit", lambda: list(map(bulk, fps)), close
    )
    yield quick(
        "one row of 5k × 1024 as RDKit vectors", partial(matrix, fps[0], fps), "RDKit", partial(bulk, fps[0]), close
    )
    prepared = Fingerprints.from_rdkit(fps)
    ours, unprepared = partial(matrix, prepared[0], prepared), search.from_bytes(matrix, rows[:1], rows)
    job = "one row of 5k × 1024 as `Fingerprints`, prepared"
    yield quick(job, ours, "RDKit", partial(bulk, fps[0]), close, unprepared=unprepared)


def real_matrices(options: Options) -> Iterator[Row]:
    from rdkit import Chem
    from rdkit.Chem import rdFingerprintGenerator as generators
    from scipy import sparse
    from sklearn.metrics.pairwise import cosine_similarity

    molecules = [m for smiles in shuffled_smiles(options.unseen[-1])[:4000] if (m := Chem.MolFromSmiles(smiles))]
    folded, wide = (generators.GetMorganGenerator(radius=2, fpSize=size) for size in (2048, 1 << 20))
    counts = np.array([folded.GetCountFingerprintAsNumPy(molecule) for molecule in molecules], np.int64)
    entries = [
        (i, *item) for i, m in enumerate(molecules) for item in wide.GetCountFingerprint(m).GetNonzeroElements().items()
    ]
    row, column, value = np.array(entries).T
    embeddings = np.random.default_rng(0).standard_normal((100_000, 384), np.float32)
    for name, inputs in {
        "4k × 2048 int64 counts": [counts],
        "4k sparse counts of 2²⁰ columns": [sparse.csr_array((value, (row, column)), (len(molecules), 1 << 20))],
        "20 × 384 float32": [embeddings[:20]],
        "500 × 384 float32": [embeddings[:500]],
        "4k × 384 float64": [embeddings[:4000].astype(float)],
        "8k × 16 float32": [embeddings[:8000, :16].copy()],
        "4k × 4k × 384 float32": [embeddings[:4000], embeddings[4000:8000]],
        "1 × 100k × 384 float32": [embeddings[:1], embeddings],
        "100k × 100 × 384 float32": [embeddings, embeddings[:100]],
    }.items():
        ours = partial(gpusim.pairwise_similarity, *inputs, metric="cosine")
        yield quick(f"cosine matrix, {name}", ours, "scikit-learn", partial(cosine_similarity, *inputs), close)


def searches(options: Options) -> Iterator[Row]:
    for name, rows in unseen_sets(options):
        yield search.against_faiss(f"top 10, 1,000 × 38k {name}", rows[:1000], rows[1000:], False)
        yield search.against_faiss(f"top 10, one query in 38k {name}", rows[:50], rows[1000:], True)
        yield search.against_fpsim2(f"5k {name} against itself at 0.8", rows[:5000], 0.8)
    rows = packed(options.unseen[0], "morgan1024", 95_000)
    yield search.against_faiss("top 10, one query in 1,000 Morgan 1024", rows[:100], rows[-1000:], True)
    million = packed(options.large, "morgan1024", 1_000_000)
    yield search.against_faiss("top 10, 200 × 1M Morgan 1024", rows[:200], million, False)
    yield search.against_faiss("top 10, one query in 1M Morgan 1024", rows[:10], million, True)
    yield search.against_faiss("top 1,000, 200 × 94k Morgan 1024", rows[:200], rows[1000:], False, k=1000)
    engine, library, query = peers.fpsim2_engine(rows), Fingerprints.from_packed(rows), rows[:1]
    (vector,) = rdkit_vectors(query)
    yield quick(
        "one query in 95k Morgan 1024 at 0.5, prepared",
        lambda: gpusim.threshold_search(Fingerprints.from_packed(query), library, threshold=0.5),
        "FPSim2",
        partial(engine.similarity, vector, 0.5, n_workers=peers.THREADS),
        lambda ours, theirs: close(ours.scores, theirs["coeff"]),
        unprepared=search.from_bytes(gpusim.threshold_search, query, rows, threshold=0.5),
    )


def embedding_searches(options: Options) -> Iterator[Row]:
    vectors = np.random.default_rng(1).standard_normal((200_000, 96), np.float32)
    for n_x, n_y in ((1, 200_000), (50, 200_000), (1000, 200_000), (20_000, 1000)):
        yield search.against_faiss_cosine(f"top 10 cosine, {n_x:,} × {n_y:,} × 96", vectors[:n_x], vectors[-n_y:])


def clusters_and_picks(options: Options) -> Iterator[Row]:
    for name, rows in unseen_sets(options):
        yield search.against_rdkit_butina(f"Butina, 3k {name} at 0.6", rows[:3000], 0.6, False)
        yield search.against_rdkit_maxmin(f"MaxMin, 1,000 of 39k {name}", rows, 1000)
        yield search.against_rdkit_leader(f"Leader, 10k {name} at 0.6", rows[:10_000], 0.6)
    rows = packed(options.unseen[0], "morgan1024", 95_000)
    yield search.against_rdkit_butina("Butina, 100 Morgan 1024 at 0.3", rows[:100], 0.3, False)
    yield search.against_rdkit_maxmin("MaxMin, 10 of 100 Morgan 1024", rows[:100], 10)
    yield search.against_rdkit_maxmin("MaxMin, 10 of 95k Morgan 1024", rows, 10)
    yield search.against_rdkit_leader("Leader, 100 Morgan 1024 at 0.3", rows[:100], 0.3)


def first_call(options: Options) -> Iterator[Row]:
    """Whole processes, imports included."""
    np.save(file := CACHE / "first_call.npy", packed(options.unseen[0], "morgan1024", 95_000))
    load = f"import numpy as np; rows = np.load({str(file)!r})\n"
    ours = load + "import gpusim; X = gpusim.Fingerprints.from_packed(rows)\n"
    theirs = load + "from benchmarks import datasets, peers\n"
    for job, our_call, peer, their_call in (
        (
            "matrix, 20k × 20k",
            "gpusim.pairwise_similarity(X[:20000], dtype='f4')",
            "NumKong",
            "peers.numkong_distances(rows[:20000], rows[:20000])",
        ),
        (
            "top 10, 20k × 95k",
            "gpusim.top_k(X[:20000], X, k=10)",
            "FAISS",
            "peers.faiss_binary(rows).search(rows[:20000], 10)",
        ),
        (
            "Butina, 5k",
            "gpusim.butina(X[:5000], threshold=0.6)",
            "RDKit",
            "peers.rdkit_butina(datasets.rdkit_vectors(rows[:5000]), 0.6)",
        ),
    ):
        their_time = median_time(partial(run_python, theirs + their_call), once=PEER_ONCE)[0]
        with tempfile.TemporaryDirectory() as cache:
            process = partial(run_python, ours + our_call, {**os.environ, "NUMBA_CACHE_DIR": cache})
            for state, once in (("empty", 0), ("warm", math.inf)):
                seconds = median_time(process, once=once)[0]
                yield Row(
                    f"a new process, {state} kernel cache: {job}", seconds, peer, their_time, one_core=peer == "RDKit"
                )


def print_rows_without_avx512(file: str) -> None:
    import numkong

    for capability in ("skylake", "icelake", "genoa", "sapphire", "turin"):
        numkong.disable_capability(capability)
    rows = np.load(file)
    found = [
        against_numkong("without AVX-512: matrix, 6k × 6k Morgan 1024", rows[:6000], rows[6000:12_000], budget=0.2),
        search.against_faiss("without AVX-512: top 10, 1,000 × 94k Morgan 1024", rows[:1000], rows[1000:], False),
    ]
    print(json.dumps([astuple(row) for row in found]))


def without_avx512(options: Options) -> Iterator[Row]:
    """Both sides are held to AVX2, on a processor that has more."""
    if "avx512" not in Path("/proc/cpuinfo").read_text():
        return
    np.save(file := CACHE / "first_call.npy", packed(options.unseen[0], "morgan1024", 95_000))
    avx2 = {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "",
        "FAISS_OPT_LEVEL": "avx2",
        "FAISS_SIMD_LEVEL": "AVX2",
    }
    code = f"from benchmarks import survey; survey.print_rows_without_avx512({str(file)!r})"
    yield from (Row(*fields) for fields in json.loads(run_python(code, {**os.environ, **avx2})))


GROUPS = [
    pairs,
    volumes,
    scaling,
    bit_matrices,
    ways_in,
    real_matrices,
    searches,
    embedding_searches,
    clusters_and_picks,
    catalogue.decisions,
    catalogue.columns,
    catalogue.commands,
    first_call,
    without_avx512,
]
