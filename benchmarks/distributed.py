"""The Dask layer on two one-thread workers, beside the local two-thread search."""

import math
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import gpusim
from gpusim import Fingerprints
from gpusim.runtime.threads import thread_limit

from .datasets import CACHE, millions, packed
from .harness import Options, Row, median_time, peak_megabytes, race

N_FILES, N_QUERIES = 10, 2000
CLUSTER = {
    "n_workers": 2,
    "threads_per_worker": 1,
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "memory_limit": 0,
}


def same_hits(ours: object, theirs: object) -> bool:
    return all(np.array_equal(getattr(ours, name), getattr(theirs, name)) for name in ("indices", "scores", "ids"))


def client_megabytes(address: str, files: list[str]) -> float:
    return peak_megabytes(
        f"import distributed, gpusim.distributed\nwith distributed.Client({address!r}):\n"
        f"    gpusim.distributed.top_k(next(gpusim.io.iter_fps({files[0]!r}))[:{N_QUERIES}], {files!r}, k=10)"
    )


def two_workers(options: Options) -> Iterator[Row]:
    import dask.array as da
    from distributed import Client, LocalCluster

    from gpusim import distributed

    queries, rows = np.split(packed(options.large, "morgan"), [N_QUERIES])
    queries = Fingerprints.from_packed(queries)
    library = Fingerprints.from_packed(rows, ids=map(str, range(len(rows)))).prepare()
    shape = f"2,000 × {millions(len(rows))} Morgan"
    peer, target, size = "local, two threads", 1 / 1.3, -(-len(rows) // N_FILES)
    with (
        tempfile.TemporaryDirectory(dir=CACHE) as folder,
        LocalCluster(**CLUSTER) as cluster,
        Client(cluster),
        thread_limit(2),
    ):
        files = [str(Path(folder, f"{index}.fps")) for index in range(N_FILES)]
        for index, file in enumerate(files):
            gpusim.write_fps(file, library[index * size : (index + 1) * size])
        kept = distributed.Library(files).persist()
        distributed.top_k(queries, kept, k=10)  # `persist` returns before the workers are done
        for job, name, arguments in (
            ("top 10", "top_k", {"k": 10}),
            ("threshold 0.7", "threshold_search", {"threshold": 0.7}),
        ):
            ours = partial(getattr(distributed, name), queries, kept, **arguments)
            theirs = partial(getattr(gpusim, name), queries, library, **arguments)
            yield race(f"Dask: {job}, persisted, {shape}", ours, f"{peer}, prepared", theirs, same_hits, target)
        ours, theirs = (
            partial(search, queries[:1], rows, k=10)
            for search, rows in ((distributed.top_k, kept), (gpusim.top_k, library))
        )
        job = "Dask: one query, persisted, which is the cost of a call"
        yield race(job, ours, f"{peer}, prepared", theirs, same_hits, None)
        yield race(
            f"Dask: top 10, from 10 FPS files, {shape}",
            partial(distributed.top_k, queries, files, k=10),
            peer,
            lambda: [gpusim.top_k(queries, gpusim.read_fps(file), k=10) for file in files],
            lambda ours, _: same_hits(ours, gpusim.top_k(queries, library, k=10)),
            target,
            budget=0,
        )
        small, large = (client_megabytes(cluster.scheduler_address, files[:count]) for count in (1, N_FILES))
        yield Row("the client's peak memory, 10 files", large, "for one file, plus 5%", 1.05 * small, unit="MB")

        labels = [da.random.default_rng(seed).integers(100, size=10**8, chunks=10**7).persist() for seed in (0, 1)]
        for _ in range(3):  # until the workers have loaded their kernels
            distributed.compare_clusterings(*labels)
        seconds, ours = median_time(lambda: distributed.compare_clusterings(*labels).fowlkes_mallows, once=math.inf)
        local_seconds, theirs = median_time(partial(gpusim.fowles_mallows_index, *da.compute(*labels)), once=math.inf)
        assert ours == theirs
        yield Row("Dask: Fowlkes–Mallows, 100M labels in 10 chunks", seconds, peer, local_seconds, None)


GROUPS = [two_workers]
