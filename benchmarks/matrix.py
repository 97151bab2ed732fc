"""Similarity matrices, timed from the input array, the output's allocation included."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from statistics import median

import numpy as np

import gpusim
from gpusim import Fingerprints

from . import peers
from .datasets import packed
from .harness import BUDGET, Options, Row, median_time, peak_megabytes, race, run_python


def tanimoto_matrix(x: np.ndarray, y: np.ndarray | None = None) -> np.ndarray:
    Y = None if y is None else Fingerprints.from_packed(y)
    return gpusim.pairwise_similarity(Fingerprints.from_packed(x), Y, dtype=np.float32)


def against_numkong(job: str, x: np.ndarray, y: np.ndarray | None, target: float = 1, budget: float = BUDGET) -> Row:
    theirs = partial(peers.numkong_distances, x, x if y is None else y)
    return race(job, partial(tanimoto_matrix, x, y), "NumKong", theirs, peers.agrees_with_distances, target, budget)


def packed_bits(options: Options) -> Iterator[Row]:
    for kind, name, target in (("morgan", "Morgan", 5), ("path", "path", 2)):
        x, y = np.split(packed(options.smiles, kind, 20_000), 2)
        yield (row := against_numkong(f"Tanimoto, 10k × 10k {name}, float32", x, y, target))
        if kind == "morgan":
            floor = median_time(partial(peers.write_only, (10_000, 10_000), np.float32))[0]
            yield Row(row.job, row.ours, "writing the output", floor, 1 / 1.3)
        yield against_numkong(f"Tanimoto, 10k {name} against itself, float32", x, None, target)


def dense_bits(options: Options) -> Iterator[Row]:
    X = np.unpackbits(packed(options.smiles, "morgan", 10_000), axis=1)
    job, matrix = "`pairwise_similarity_bit`, 10k × 2048 uint8", partial(gpusim.pairwise_similarity_bit, X)
    ours, theirs = partial(matrix, "tanimoto"), partial(peers.numpy_gemm, X, "tanimoto")
    yield race(f"{job}, tanimoto", ours, "NumPy GEMM", theirs, np.array_equal, 10)
    for metric in ("dice", "cosine", "modified_tanimoto"):
        expected = peers.numpy_gemm(X[:500], metric)
        yield race(
            f"{job}, {metric}",
            partial(matrix, metric),
            "our Tanimoto",
            ours,
            lambda found, _, expected=expected: np.array_equal(found[:500, :500], expected),
            1 / 2,
        )


def real_vectors(options: Options) -> Iterator[Row]:
    from sklearn.metrics.pairwise import cosine_similarity

    X = np.random.default_rng(0).normal(size=(8000, 384)).astype(np.float32)
    for metric in ("cosine", "tanimoto"):
        expected = peers.numpy_gemm(X[:500], metric)
        yield race(
            f"{metric}, 8,000 × 384 float32 against itself",
            partial(gpusim.pairwise_similarity, X, metric=metric),
            "scikit-learn cosine",
            partial(cosine_similarity, X),
            lambda ours, _, expected=expected: np.allclose(ours[:500, :500], expected, atol=1e-5),
            1.3,
        )


def memory(options: Options) -> Iterator[Row]:
    jobs = {  # the input, the arguments, and the bytes of both input and output
        "20k × 2048 uint8": ("random.integers(2, size=(20_000, 2048), dtype='u1')", "X", 41e6 + 3200e6),
        "12k × 384 float32": ("random.random((12_000, 384), 'f4')", "X", 18e6 + 576e6),
        "50 × 500k × 1024 int8": ("random.integers(9, size=(500_000, 1024), dtype='i1')", "X[:50], X", 512e6 + 200e6),
        "50 × 400k × 8192 bool": ("np.ones((400_000, 8192), bool)", "X[:50], X", 3277e6 + 160e6),
    }
    for name, (make, arguments, n_bytes) in jobs.items():
        code = f"import numpy as np, gpusim\nrandom = np.random.default_rng(0)\nX = {make}\n"
        peak = peak_megabytes(f"{code}gpusim.pairwise_similarity({arguments})")
        yield Row(f"peak memory, {name}", peak, "input + output + 300 MB", n_bytes / 1e6 + 300, unit="MB")


def cold_process(code: str) -> float:
    """The time of a new interpreter that runs `code` with an empty kernel cache."""
    with tempfile.TemporaryDirectory() as cache:
        return median_time(partial(run_python, code, {**os.environ, "NUMBA_CACHE_DIR": cache}), once=0)[0]


def start_up(options: Options) -> Iterator[Row]:
    setup = "import numpy as np; X = np.random.default_rng(0).random((200, 2048)) < 0.03\n"
    ours, theirs = (
        median(cold_process(setup + code) for _ in range(3))
        for code in (
            "import gpusim; gpusim.pairwise_similarity(X, metric='cosine')",
            "from sklearn.metrics.pairwise import cosine_similarity; cosine_similarity(X)",
        )
    )
    yield Row("a new process: import, then a 200-row matrix, empty kernel cache", ours, "scikit-learn", theirs, 3)


GROUPS = [packed_bits, dense_bits, real_vectors, memory, start_up]
