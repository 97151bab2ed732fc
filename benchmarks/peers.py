"""Each peer at its best, on as many threads as gpusim uses."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

import gpusim

from .datasets import CACHE

os.environ["TQDM_DISABLE"] = "1"  # FPSim2 draws a bar
# FAISS brings an old OpenBLAS, which falls back to its slowest code on a processor that it does not know.
for _library in threadpool_info():
    if _library["internal_api"] == "openblas" and "numpy" in _library["filepath"]:
        os.environ.setdefault("OPENBLAS_CORETYPE", _library["architecture"])
THREADS = gpusim.get_num_threads()
_POOL = ThreadPoolExecutor(THREADS)


def by_rows(n_rows: int, work: Callable[[int, int], Any]) -> None:
    cuts = np.linspace(0, n_rows, THREADS + 1).astype(int).tolist()
    list(_POOL.map(work, cuts[:-1], cuts[1:]))


def write_only(shape: tuple[int, int], dtype: Any) -> np.ndarray:
    out = np.empty(shape, dtype)
    by_rows(shape[0], lambda start, stop: out[start:stop].fill(1))
    return out


def numkong_distances(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The float32 Jaccard distances of packed rows."""
    import numkong

    out, packed = np.empty((len(x), len(y)), np.float32), numkong.dots_pack(y, dtype="uint1")
    target = numkong.from_dlpack(out)

    def work(start: int, stop: int) -> None:
        numkong.jaccards_packed(x, packed, out=target, start_row=start, end_row=stop)

    if out.size < 100_000:  # too little to share out
        work(0, len(x))
    else:
        by_rows(len(x), work)
    return out


def agrees_with_distances(similarities: np.ndarray, distances: np.ndarray) -> bool:
    step = max(1, len(distances) // 300)
    return np.allclose(1 - similarities[::step], distances[::step], atol=1e-6)


def numpy_gemm(X: np.ndarray, metric: str) -> np.ndarray:
    """The float64 self-matrix as a careful user would write it."""
    X = np.asarray(X, np.float32)
    xy, n = (X @ X.T).astype(np.float64), X.shape[1]
    xx = xy.diagonal().copy()
    if metric == "cosine":
        xy /= np.sqrt(np.outer(xx, xx))
        return xy
    both = np.add.outer(xx, xx)
    if metric == "modified_tanimoto":
        p = both / (2 * n)
        return (2 - p) / 3 * (xy / (both - xy)) + (1 + p) / 3 * ((n - both + xy) / (n - xy))
    if metric == "dice":
        xy *= 2
    else:
        both -= xy
    xy /= both
    return xy


def padded(rows: np.ndarray) -> np.ndarray:
    """Rows of a power-of-two number of bytes, for which FAISS has its fastest code."""
    return np.pad(rows, [(0, 0), (0, (1 << (rows.shape[1] - 1).bit_length()) - rows.shape[1])])


def faiss_binary(library: np.ndarray) -> Any:
    """FAISS's exhaustive Hamming index: a cheaper job than Tanimoto."""
    import faiss

    faiss.omp_set_num_threads(THREADS)
    index = faiss.IndexBinaryFlat(8 * padded(library[:1]).shape[1])
    index.add(padded(library))
    return index


def fpsim2_engine(library: np.ndarray) -> Any:
    """An in-memory FPSim2 engine over the same bits, loaded without computing them again."""
    from FPSim2 import FPSim2Engine
    from FPSim2.io import create_db_file

    file, bits = str(CACHE / "fpsim2.h5"), np.unpackbits(padded(library), axis=1, bitorder="little")
    words = np.packbits(bits, axis=1).view(">u8").astype(np.uint64)  # its first bit is a word's highest
    create_db_file([["C", 0]], file, "smiles", "Morgan", {"radius": 2, "fpSize": 64 * words.shape[1]})
    engine, counts = FPSim2Engine(file), np.bitwise_count(words).sum(axis=1)
    order = np.argsort(counts, kind="stable")
    engine.storage.fps = np.column_stack([order.astype(np.uint64), words[order], counts[order]])
    engine.storage.popcnt_bins = engine.storage.calc_popcnt_bins(engine.storage.fps)
    return engine


def rdkit_butina(fps: list[Any], threshold: float, reordering: bool = False) -> tuple[tuple[int, ...], ...]:
    from rdkit import DataStructs
    from rdkit.ML.Cluster import Butina

    rows = [
        np.array(DataStructs.BulkTanimotoSimilarity(fps[i], fps[:i], returnDistance=True)) for i in range(1, len(fps))
    ]
    return Butina.ClusterData(
        np.concatenate(rows), len(fps), 1 - threshold + 1e-9, isDistData=True, reordering=reordering
    )
