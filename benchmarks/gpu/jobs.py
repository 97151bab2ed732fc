"""The GPU jobs, each beside its target for an H100 and its peers. Run as a module, it prints a JSON line a row."""

import json
import pickle
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gpusim
from gpusim import Fingerprints, Vectors, backend
from gpusim.data.container import Container
from gpusim.fingerprints import CountFingerprints
from gpusim.runtime import pricing
from gpusim.runtime.threads import spans

from .. import harness
from ..harness import Row
from . import REHEARSAL, SKIPPED

SIDE, QUERIES, LIBRARY, CLUSTERED, LABELS = 32_768, 100_000, 1_000_000, 500_000, 1_000_000_000
COMPARED, REDUCED, SECONDS = 20_000, 50_000, 0.3
REAL_QUERIES, REAL_WIDTH = 10_000, 768
if REHEARSAL:
    SIDE, QUERIES, LIBRARY, CLUSTERED, LABELS = 128, 40, 500, 200, 4_000
    COMPARED, REDUCED, SECONDS = 1_500, 300, 0
    REAL_QUERIES, REAL_WIDTH = 20, 48
TARGET = "target for an H100"


def _take(molecules: Fingerprints, count: int, start: int = 0) -> Fingerprints:
    """Past their end the molecules repeat with their bytes rotated, like unrelated ones."""
    rows, whole = molecules.words.view(np.uint8), molecules.n_bits // 8
    copies = np.tile(rows, (-(-(start + count) // len(rows)), 1, 1))
    for turn, copy in enumerate(copies):
        copy[:, :whole] = np.roll(copy[:, :whole], turn, axis=1)
    return Fingerprints(np.concatenate(copies)[start : start + count].view(np.uint64), molecules.n_bits)


def _on_card(molecules: Fingerprints, count: int, start: int = 0) -> Fingerprints:
    return _take(molecules, count, start).to("cuda")


def _anew(rows: Fingerprints) -> Fingerprints:
    """The same bits with nothing prepared, which is what a peer starts from."""
    return Fingerprints(rows.words, rows.n_bits)


def _finished(job: Callable[[], Any]) -> Callable[[], Any]:
    def run() -> Any:
        result = job()
        backend.require_gpu().cuda.Device().synchronize()
        return result

    return run


def _time(job: Callable[[], Any]) -> float:
    job()  # compiles
    return harness.median_time(_finished(job), SECONDS)[0]


def _race(job: str, ours: Any, peer: str, theirs: Any, check: Any, target: float | None) -> Row:
    theirs()  # a peer starts its libraries on its first call, as we do
    row = harness.race(job, _finished(ours), peer, _finished(theirs), check, target, SECONDS)
    return replace(row, one_core=False)  # the host's thread says nothing of a peer on the card


def _tensor(array: Any) -> Any:
    import torch

    if not torch.cuda.is_available():
        raise ModuleNotFoundError(name="a PyTorch with CUDA")
    return torch.from_dlpack(array)


def _close(ours: Any, theirs: Any) -> bool:
    """Compares the last rows, which a peer's float32 division may round differently."""
    return np.allclose(backend.to_host(ours[-64:]), theirs[-64:].cpu().numpy(), rtol=0, atol=1e-6)


def _against_the_cpu(host: Container, jobs: dict[str, Callable[..., Any]], tolerance: float = 0) -> Iterator[Row]:
    """Each `job(rows, device)` gives a list of results, which must agree."""

    def agree(ours: Any, theirs: Any) -> bool:
        pairs = ((backend.to_host(a), b) for a, b in zip(ours, theirs, strict=True))
        return all(np.allclose(a, b, tolerance, tolerance) if tolerance else np.array_equal(a, b) for a, b in pairs)

    card = host.to("cuda")
    for name, job in jobs.items():
        ours, theirs = partial(job, card, "cuda"), partial(job, host, "cpu")
        yield _race(f"{name}, {len(host):,} × {host.shape[1]:,}", ours, 'device="cpu"', theirs, agree, None)


def _require_equal(found: Any, expected: np.ndarray) -> None:
    """A spot check, so that no time is recorded for a wrong result."""
    np.testing.assert_array_equal(backend.to_host(found), expected)


def matrix(molecules: Fingerprints) -> Iterator[Row]:
    xp, rows = backend.require_gpu(), _on_card(molecules, SIDE)
    host = rows.to("cpu")
    for dtype, target in (np.float32, 2e-3), (np.float64, 4e-3):
        job = f"Tanimoto matrix, {SIDE:,}², {dtype.__name__}"
        seconds = _time(lambda dtype=dtype: gpusim.pairwise_similarity(rows, dtype=dtype))
        expected = gpusim.pairwise_similarity(host[-8:], host, dtype=dtype, device="cpu")
        _require_equal(gpusim.pairwise_similarity(rows, dtype=dtype)[-8:], expected)
        yield Row(job, seconds, TARGET, target)
        yield Row(job, seconds, "writing zeros", _time(lambda dtype=dtype: xp.zeros((SIDE, SIDE), dtype)), 1 / 1.4)


def searches(molecules: Fingerprints) -> Iterator[Row]:
    library, queries = _on_card(molecules, LIBRARY), _on_card(molecules, QUERIES, LIBRARY)
    seconds = _time(lambda: gpusim.top_k(queries, library, k=10))
    host = library.to("cpu")
    expected = gpusim.top_k(queries[-8:].to("cpu"), host, k=10, device="cpu")[0]
    _require_equal(gpusim.top_k(queries, library, k=10)[0][-8:], expected)
    yield Row(f"top 10, {QUERIES:,} × {LIBRARY:,}", seconds, TARGET, 0.2)
    seconds = _time(lambda: gpusim.threshold_search(library, threshold=0.7))
    hits = gpusim.threshold_search(host[-1], host, threshold=0.7, device="cpu").indices
    _require_equal(gpusim.threshold_search(library, threshold=0.7)[-1][0], hits[hits != LIBRARY - 1])
    yield Row(f"threshold 0.7, {LIBRARY:,} against itself", seconds, TARGET, 1.0)


def main_job(molecules: Fingerprints) -> Iterator[Row]:
    """The matrix, searches, Butina and a comparison. Each must equal the CPU's result, bit for bit."""
    host = molecules[:COMPARED]
    yield from main_job_on(host, "tanimoto", (0.4, 0.6))
    yield from main_job_on(_with_counts(host), "tanimoto", (0.4, 0.6))


def main_job_on(host: Container, metric: str, thresholds: tuple[float, float]) -> Iterator[Row]:
    def compared(rows: Container, device: str) -> list[Any]:
        loose, tight = (gpusim.butina(rows, threshold=each, metric=metric, device=device) for each in thresholds)
        return [loose.labels, tight.labels, gpusim.compare_clusterings(loose, tight, device=device).fowlkes_mallows]

    def hits(rows: Container, device: str) -> list[Any]:
        found = gpusim.threshold_search(rows, threshold=thresholds[0], metric=metric, device=device)
        return [found.indptr, found.indices, found.scores]

    kind = type(host).__name__
    matrix = {
        f"matrix of {kind}": lambda rows, device: [gpusim.pairwise_similarity(rows, metric=metric, device=device)]
    }
    jobs = {
        f"top 10 of {kind}": lambda rows, device: gpusim.top_k(rows, k=10, metric=metric, device=device),
        f"threshold {thresholds[0]} of {kind}": hits,
        f"Butina of {kind} at {thresholds[0]} and {thresholds[1]}, compared": compared,
    }
    yield from _against_the_cpu(host, matrix, 1e-5 if isinstance(host, Vectors) else 0)  # each GEMM has its own order
    yield from _against_the_cpu(host, jobs)


def reductions(molecules: Fingerprints) -> Iterator[Row]:
    """Their sums are taken in another order on a card."""
    host = _take(molecules, REDUCED)
    weights, labels = np.random.default_rng(0).random(REDUCED), np.arange(REDUCED) % (REDUCED // 20)

    def product(rows: Fingerprints, device: str) -> list[Any]:
        return [gpusim.similarity_operator(rows, device=device) @ backend.to_device(weights, device)]

    yield from _against_the_cpu(
        host, {"histogram": lambda rows, device: gpusim.similarity_histogram(rows, device=device)}
    )
    jobs = {"K @ v": product, "silhouette": lambda rows, device: [gpusim.silhouette(rows, labels, device=device)]}
    yield from _against_the_cpu(host, jobs, 1e-9)


def histogram(molecules: Fingerprints) -> Iterator[Row]:
    rows = _on_card(molecules, LIBRARY)
    seconds = _time(lambda: gpusim.similarity_histogram(rows))
    _require_equal(gpusim.similarity_histogram(rows)[0].sum(), np.array(LIBRARY * (LIBRARY - 1) // 2))
    yield Row(f"histogram, {LIBRARY:,} against itself", seconds, TARGET, 3.0)


def _with_counts(rows: Fingerprints) -> CountFingerprints:
    """An FPS file has no counts, so each bit gets one for all rows: 1.6 on average, as in Morgan fingerprints."""
    weights = np.random.default_rng(0).geometric(1 / 1.6, rows.n_bits).astype(np.uint8)
    weights = backend.move(weights, backend.namespace(rows.words))
    parts = (CountFingerprints.from_dense(rows[span].to_dense() * weights) for span in spans(len(rows), 1 << 14))
    return CountFingerprints.concatenate(parts)


def counts_against_bits(molecules: Fingerprints) -> Iterator[Row]:
    queries, library = _on_card(molecules, QUERIES, LIBRARY), _on_card(molecules, LIBRARY)
    as_bits = queries, library
    as_counts = _with_counts(queries), _with_counts(library)
    jobs = {
        f"top 10 of counts, {QUERIES:,} × {LIBRARY:,}": partial(gpusim.top_k, k=10),
        f"threshold 0.7 of counts, {QUERIES:,} × {LIBRARY:,}": partial(gpusim.threshold_search, threshold=0.7),
    }
    expected = gpusim.top_k(as_counts[0][-8:].to("cpu"), as_counts[1].to("cpu"), k=10, device="cpu")[0]
    _require_equal(gpusim.top_k(*as_counts, k=10)[0][-8:], expected)
    for name, job in jobs.items():
        yield Row(name, _time(partial(job, *as_counts)), "the same job on bits", _time(partial(job, *as_bits)), 1 / 2)


def counts(molecules: Fingerprints) -> Iterator[Row]:
    jobs = {
        "top 10 cosine of counts": lambda rows, device: gpusim.top_k(rows, k=10, metric="cosine", device=device),
        "paired counts": lambda rows, device: [gpusim.paired_similarity(rows[:-1], rows[1:], device=device)],
    }
    return _against_the_cpu(_with_counts(_take(molecules, COMPARED)), jobs)


def _embeddings() -> tuple[Any, Vectors]:
    """Gaussian queries and a library, on the card."""
    xp, random = backend.require_gpu(), np.random.default_rng(0)
    queries, library = (random.standard_normal((count, REAL_WIDTH), np.float32) for count in (REAL_QUERIES, LIBRARY))
    return xp.asarray(queries), Vectors.assemble((backend.move(library, xp),), REAL_WIDTH)


def real_searches(molecules: Fingerprints) -> Iterator[Row]:
    (queries, library), search = _embeddings(), partial(gpusim.top_k, k=10, metric="cosine")
    for found, expected in zip(search(queries, library), search(queries[-8:], library, device="cpu"), strict=True):
        _require_equal(found[-8:], backend.to_host(expected))
    for count, target in (REAL_QUERIES, 60e-3), (1, 1e-3):
        seconds = _time(partial(search, queries[:count], library))
        yield Row(f"top 10 cosine, {count:,} × {LIBRARY:,} × {REAL_WIDTH}", seconds, TARGET, target)


def cosines_against_pytorch(molecules: Fingerprints) -> Iterator[Row]:
    """Each side has prepared its library: PyTorch's is unit rows in float16. Its scores are not exact."""
    import torch

    queries, library = _embeddings()
    unit = partial(torch.nn.functional.normalize, dim=1)
    y = unit(_tensor(library.data)).half()

    def tiled() -> Any:
        return torch.cat([(rows @ y.T).topk(10).values for rows in unit(_tensor(queries)).half().split(1024)])

    yield _race(
        f"top 10 cosine, {REAL_QUERIES:,} × {LIBRARY:,} × {REAL_WIDTH}",
        lambda: gpusim.top_k(queries, library, k=10, metric="cosine")[1],
        "PyTorch float16 GEMM and topk",
        tiled,
        lambda ours, theirs: np.allclose(backend.to_host(ours), theirs.cpu().numpy(), rtol=0, atol=2e-3),
        2,
    )


def vectors(molecules: Fingerprints) -> Iterator[Row]:
    host = Vectors(np.random.default_rng(0).standard_normal((QUERIES, 384), np.float32))
    yield from main_job_on(host[: COMPARED // 4], "cosine", (0.15, 0.2))
    paired = partial(gpusim.paired_similarity, metric="cosine")
    jobs = {"paired cosine": lambda rows, device: [paired(rows[:-1], rows[1:], device=device)]}
    yield from _against_the_cpu(host, jobs, 1e-6)


def cosine(molecules: Fingerprints) -> Iterator[Row]:
    X = backend.require_gpu().asarray(np.random.default_rng(0).standard_normal((SIDE, 768), np.float32))
    Y, gemm = X.copy(), _time(lambda: backend.matmul(X, X))
    for name, other, target in ("itself", None, 1 / 1.1), ("another set", Y, None):
        seconds = _time(lambda other=other: gpusim.pairwise_similarity(X, other, metric="cosine"))
        yield Row(f"cosine, {SIDE:,} × 768 float32, against {name}", seconds, "the bare GEMM", gemm, target)


def _labels(count: int) -> list[Any]:
    xp, random = backend.require_gpu(), np.random.default_rng(0)
    return [xp.tile(xp.asarray(random.integers(100, size=count // 100, dtype=np.int32)), 100) for _ in range(2)]


def labels(molecules: Fingerprints) -> Iterator[Row]:
    a, b = _labels(LABELS)
    seconds = _time(lambda: gpusim.fowlkes_mallows_index(a, b))
    yield Row(f"Fowlkes–Mallows, {LABELS:,} int32 labels, 100 clusters", seconds, TARGET, 0.01)


def host_input(molecules: Fingerprints) -> Iterator[Row]:
    """Jobs that start and end on the host, which show whether "auto" chooses well."""
    rows = _take(molecules, LIBRARY)
    few, some = rows[: SIDE // 16], rows[: SIDE // 2]
    jobs = {
        f"matrix, {len(some):,}², float32": lambda device: gpusim.pairwise_similarity(
            some, dtype=np.float32, device=device
        ),
        f"top 10, {len(few):,} × {LIBRARY:,}": lambda device: gpusim.top_k(few, rows, k=10, device=device)[0],
    }
    for name, job in jobs.items():
        for device in "cuda", "auto":
            ours, theirs = (lambda job=job, where=where: job(where) for where in (device, "cpu"))
            yield _race(f'{name}, host arrays, device="{device}"', ours, 'device="cpu"', theirs, np.array_equal, None)


def top_k_against_pytorch(molecules: Fingerprints) -> Iterator[Row]:
    library, queries = _on_card(molecules, LIBRARY), _on_card(molecules, QUERIES, LIBRARY)
    x, y = (_tensor(rows.to_dense()).half() for rows in (queries, library))
    xx, yy = (_tensor(rows.counts).float() for rows in (queries, library))

    def tiled() -> Any:
        import torch

        best = []
        for rows, counts in zip(x.split(1024), xx.split(1024), strict=True):
            common = rows @ y.T
            best.append((common / (counts[:, None] + yy).sub_(common)).topk(10).values)
        return torch.cat(best)

    def ours() -> Any:
        return gpusim.top_k(_anew(queries), _anew(library), k=10)[1]

    yield _race(f"top 10, {QUERIES:,} × {LIBRARY:,}", ours, "PyTorch float16 GEMM and topk", tiled, _close, 10)


def labels_against_torchmetrics(molecules: Fingerprints) -> Iterator[Row]:
    from torchmetrics.functional.clustering import fowlkes_mallows_index

    a, b = _labels(LABELS // 4)  # its sorts need many times the labels' memory
    yield _race(
        f"Fowlkes–Mallows, {len(a):,} int32 labels, 100 clusters",
        lambda: gpusim.fowlkes_mallows_index(a, b),
        "torchmetrics",
        lambda: float(fowlkes_mallows_index(_tensor(a), _tensor(b))),
        lambda ours, theirs: np.isclose(ours, theirs, rtol=1e-3),
        3,
    )


def matrix_against_nvmolkit(molecules: Fingerprints) -> Iterator[Row]:
    from nvmolkit.similarity import crossTanimotoSimilarity

    rows = _on_card(molecules, SIDE)
    words = _tensor(rows.words.view(np.int32))
    yield _race(
        f"Tanimoto matrix, {SIDE:,}², float64",
        lambda: gpusim.pairwise_similarity(_anew(rows)),
        "nvMolKit",
        lambda: crossTanimotoSimilarity(words).torch(),
        _close,
        1,
    )


def butina_against_nvmolkit(molecules: Fingerprints) -> Iterator[Row]:
    from nvmolkit.clustering import fused_butina

    rows = _on_card(molecules, CLUSTERED)
    words = _tensor(rows.words.view(np.int32))
    yield _race(
        f"Butina at 0.7 with reordering, {CLUSTERED:,}",
        lambda: gpusim.butina(_anew(rows), threshold=0.7, reordering=True),
        "nvMolKit fused_butina",
        lambda: fused_butina(words, 0.3 + 1e-6),
        # Tied centroids may be taken in another order.
        lambda ours, theirs: np.isclose(len(ours.centroids), len(theirs.centroids.torch()), rtol=0.01),
        2,
    )


_IN_ORDER = [matrix, searches, real_searches, main_job, counts_against_bits, histogram, cosine, labels, counts]
_IN_ORDER += [reductions, vectors, host_input, top_k_against_pytorch, cosines_against_pytorch]
_IN_ORDER += [labels_against_torchmetrics, matrix_against_nvmolkit, butina_against_nvmolkit]
GROUPS = {group.__name__: group for group in _IN_ORDER}


def main(group: str, molecules: str) -> int:
    pricing.STARTUP_SECONDS = 0  # the CPU, as a peer, has its kernels loaded
    try:
        for row in GROUPS[group](pickle.loads(Path(molecules).read_bytes())):
            print(json.dumps(asdict(row)), flush=True)
    except ModuleNotFoundError as error:
        print(f"needs {error.name}")
        return SKIPPED
    except MemoryError as error:
        print(f"needs a larger card: {error}")
        return SKIPPED
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
