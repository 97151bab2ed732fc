"""Row i with row i, and overlaps of volumes."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import gpusim

from .datasets import packed
from .harness import Options, Row, race

N_ROWS, WIDTH = 100_000, 384


def _complements(scores: np.ndarray, distances: np.ndarray) -> bool:
    return np.allclose(scores, 1 - np.asarray(distances), rtol=0, atol=1e-4)


def rows(options: Options) -> Iterator[Row]:
    import numkong

    reals = np.random.default_rng(0).standard_normal((2, N_ROWS, WIDTH), np.float32)
    for dtype in np.float32, np.float64, np.float16, np.int8:
        X, Y = (25 * reals).astype(dtype)
        ours, theirs = partial(gpusim.paired_similarity, X, Y, metric="cosine"), partial(numkong.angular, X, Y)
        job = f"paired cosine, 100k × {WIDTH} {dtype.__name__}"
        yield race(job, ours, "NumKong", theirs, _complements)
    X, Y = packed(options.smiles, "morgan", 2 * N_ROWS).reshape(2, N_ROWS, -1)
    ours = partial(gpusim.paired_similarity, *map(gpusim.Fingerprints.from_packed, (X, Y)))
    theirs = partial(numkong.jaccard, X, Y, "uint1")
    yield race("paired Tanimoto, 100k Morgan", ours, "NumKong", theirs, _complements)


def volumes(options: Options) -> Iterator[Row]:
    axes = (2, 3, 4)
    a, b = np.random.default_rng(0).integers(0, 2, (2, 4, 4, 128, 128, 128), bool)

    def theirs() -> np.ndarray:
        return 2 * (a & b).sum(axes) / (a.sum(axes) + b.sum(axes))

    ours = partial(gpusim.paired_similarity, a, b, metric="dice", axis=axes)
    yield race("Dice of 4 × 4 masks of 128³", ours, "NumPy", theirs, np.array_equal, 2)


GROUPS = [rows, volumes]
