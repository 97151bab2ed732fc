"""Saved libraries: a new process's first answer, what it reads, and libraries larger than memory (Linux).

The two files of the large set stay in the cache folder. The 50M rows take 14 GB while their group runs.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import gpusim
from gpusim import Fingerprints

from .datasets import CACHE, millions, packed, shuffled_smiles
from .harness import Options, Row, peak_megabytes, race, run_python

N_QUERIES, CAP_BYTES = 2000, 2 * 10**9

OUR_QUERY = """
import numpy, gpusim
query = gpusim.Fingerprints.from_packed(numpy.frombuffer(bytes.fromhex({query!r}), "u1")[None])
hits = gpusim.top_k(query, gpusim.load({path!r}), k=10)
print(*hits.ids[0], *hits.scores[0].round(5), sep="\\n")
"""
FPSIM2_QUERY = """
from FPSim2 import FPSim2Engine
from rdkit import DataStructs
hits = FPSim2Engine({path!r}).top_k(DataStructs.CreateFromFPSText({query!r}), 10, 0.0, n_workers={threads})
print(*hits["mol_id"], *hits["coeff"].astype(float).round(5), sep="\\n")
"""
BY_ID = """
import gpusim
library = gpusim.load({path!r})
print(*gpusim.top_k(library[library.rows_of({name!r})], library, k=10).to_dict()["hit"])
"""
LOOP = """
import time, numpy, gpusim
rows = gpusim.Fingerprints.from_packed(numpy.load({path!r}))
library, times = rows[5000:], [time.perf_counter()]
{step}
times.append(time.perf_counter())
for query in rows[:5000]:
    gpusim.top_k(query, library, k=10)
    times.append(time.perf_counter())
print(times[1] - times[0], numpy.diff(times[1:]).max())
"""
CAPPED = f"import resource; resource.setrlimit(resource.RLIMIT_DATA, ({CAP_BYTES}, {CAP_BYTES}))\n"
BUILD = """
import pathlib
from benchmarks.libraries import build
build(pathlib.Path({smiles!r}), {n_rows}, {path!r})
"""
CPU_SECONDS = "import time; print(time.process_time())\n"
PEAK_BYTES = "print(1024 * int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))\n"
READ_BYTES = "print(open('/proc/self/io').read().split('read_bytes:')[1].split()[0])\n"


def _ids(start: int, stop: int) -> list[str]:
    return [f"CHEMBL{number}" for number in range(start, stop)]


def build(smiles: Path, n_rows: int, path: Path | str) -> None:
    """Save so many rows without holding them all. Past their end the molecules repeat, with their bytes rotated."""
    rows = packed(smiles, "morgan")[N_QUERIES:]

    def pieces() -> Iterator[Fingerprints]:
        for copy, start in enumerate(range(0, n_rows, len(rows))):
            piece = np.roll(rows, 37 * copy, axis=1)[: n_rows - start]
            yield Fingerprints.from_packed(piece, ids=_ids(start, start + len(piece)))

    gpusim.io.write_library(path, pieces())


def _rows(options: Options) -> np.ndarray:
    return packed(options.large, "morgan")[N_QUERIES:]


def _our_file(options: Options) -> Path:
    if not (path := CACHE / f"{options.large.name.split('.')[0]}.gpusim").exists():
        build(options.large, len(_rows(options)), path)
    return path


def _fpsim2_file(options: Options) -> Path:
    """The same bits, as FPSim2's own `create_db_file` stores them: compressed, and sorted by count."""
    import tables
    from FPSim2.io import create_db_file

    if (path := _our_file(options).with_suffix(".h5")).exists():
        return path
    rows = _rows(options)
    counts = np.bitwise_count(rows.view(np.uint64)).sum(axis=1)
    order, sizes = counts.argsort(kind="stable"), np.bincount(counts)
    mirrored = np.packbits(np.unpackbits(np.arange(256, dtype=np.uint8)), bitorder="little")
    create_db_file([["C", 0]], draft := f"{path}.part", "smiles", "Morgan", {"radius": 2, "fpSize": 2048})
    with tables.open_file(draft, "a") as file:
        old = file.root.fps
        table = file.create_table("/", "all", old.description, filters=old.filters, expectedrows=len(rows))
        for part in np.array_split(order, 50):
            words = mirrored[rows[part]].view(">u8").astype(np.uint64)  # its first bit is a word's highest
            table.append(np.column_stack([part.astype(np.uint64), words, counts[part]]).view(table.dtype).ravel())
        file.rename_node(table, "fps", overwrite=True)
        file.root.config.truncate(4)
        ends = sizes.cumsum().tolist()
        file.root.config.append([(n, (ends[n] - size, ends[n])) for n, size in enumerate(sizes.tolist()) if size])
    return Path(draft).rename(path)


def _query_code(options: Options, path: Path | str, template: str = OUR_QUERY) -> str:
    query = packed(options.smiles, "morgan")[0].tobytes().hex()
    return template.format(query=query, path=str(path), threads=gpusim.get_num_threads())


def _same_top(ours: str, theirs: str) -> bool:
    """Equal scores, and equal ids except among those that tie with the last."""
    (our_ids, our_scores), (their_ids, their_scores) = (
        np.array(text.split()).reshape(2, 10) for text in (ours, theirs)
    )
    untied = our_scores != our_scores[-1]
    names = {f"CHEMBL{number}" for number in their_ids[untied]}
    return np.array_equal(our_scores, their_scores) and set(our_ids[untied]) == names


def _evict(path: Path) -> None:
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def first_answer(options: Options) -> Iterator[Row]:
    path, peers = _our_file(options), _fpsim2_file(options)
    code, n_rows = _query_code(options, path), len(gpusim.load(path))
    job = f"a new process, empty kernel cache: open {millions(n_rows)} Morgan, top 10 of one query"

    def ours(code: str = code) -> str:
        with TemporaryDirectory() as empty:
            return run_python(code, os.environ | {"NUMBA_CACHE_DIR": empty})

    their_code = _query_code(options, peers, FPSIM2_QUERY)
    yield race(job, ours, "FPSim2, from its own file", lambda: run_python(their_code), _same_top, 5)
    floor = "import numpy", lambda: run_python("import numpy"), lambda *_: True
    yield race(job, ours, *floor, 1 / 2.5)
    yield race("a new process: import gpusim", lambda: run_python("import gpusim"), *floor, 1 / 1.5)
    yield Row("its peak memory", peak_megabytes(code), "limit", 200, unit="MB")
    _evict(path)
    read = int(ours(code + READ_BYTES).split()[-1])
    assert read, "the file was not evicted from memory"
    yield Row("what it reads from a cold disk", read / 1e6, "a tenth of the file", path.stat().st_size / 1e7, unit="MB")
    allowed = 1.2 * 256 * n_rows + sum(map(len, gpusim.load(path).ids))
    yield Row("the file's size", path.stat().st_size / 1e6, "1.2× the bits, plus the ids", allowed / 1e6, unit="MB")


def first_command(options: Options) -> Iterator[Row]:
    path, peers = _our_file(options), _fpsim2_file(options)
    with TemporaryDirectory() as folder:
        gpusim.write_fps(query := f"{folder}/query.fps", Fingerprints.from_packed(packed(options.smiles, "morgan")[:1]))

        def ours() -> str:
            command = [sys.executable, "-m", "gpusim", "search", str(path), "--queries", query, "-k", "10"]
            with TemporaryDirectory() as empty:
                table = subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": empty}, text=True)
            _, ids, scores = zip(*map(str.split, table.splitlines()[1:]), strict=True)
            return " ".join([*ids, *(str(round(float(score), 5)) for score in scores)])

        their_code = _query_code(options, peers, FPSIM2_QUERY)
        job = f"gpusim search, empty kernel cache: top 10 of one query in {millions(len(gpusim.load(path)))} Morgan"
        yield race(job, ours, "FPSim2, from its own file", lambda: run_python(their_code), _same_top, 5)


def query_by_id(options: Options) -> Iterator[Row]:
    """The query is the last row. The SMILES need not be those of the rows."""
    words = packed(options.large, "morgan")
    n_rows, name = len(words), f"CHEMBL{len(words) - 1}"
    rows = Fingerprints.from_packed(words, ids=_ids(0, n_rows))
    smiles = np.resize(np.array(shuffled_smiles(options.large), object), n_rows)
    columns = {"smiles": smiles, "price": np.random.default_rng(0).integers(100, 50_000, n_rows) / 100}
    unread = {f"{key} {copy}": values for key, values in columns.items() for copy in range(4)}
    with TemporaryDirectory(dir=CACHE) as folder:
        bare, priced, wide, query = (f"{folder}/{file}" for file in ("a.gpusim", "b.gpusim", "c.gpusim", "query.fps"))
        for path, kept in (bare, {}), (priced, columns), (wide, columns | unread):
            rows.with_columns(kept).save(path)
        gpusim.write_fps(query, rows[-1])

        def command(*arguments: str) -> str:
            return f"from gpusim.cli import main; main({['search', *arguments, '-k', '10']}, standalone_mode=False)"

        def hits(table: str) -> list[str]:
            return [line.split()[1] for line in table.splitlines()[1:]]

        job = f"one query by id in {millions(n_rows)} Morgan, with SMILES and a price"
        peer = "by its bits, with no columns"
        ours, theirs = (
            BY_ID.format(path=priced, name=name),
            OUR_QUERY.format(path=bare, query=rows.words[-1].tobytes().hex()),
        )
        runs = partial(run_python, ours), peer, partial(run_python, theirs)
        yield race(f"a new process: {job}", *runs, lambda a, b: a.split() == b.split()[:10], 1 / 1.5)
        ours, with_unread = (command(path, "--query-id", name, "--keep", "smiles,price") for path in (priced, wide))
        runs = partial(run_python, ours), peer, partial(run_python, command(bare, "--queries", query))
        yield race(f"gpusim search: {job}", *runs, lambda a, b: hits(a) == hits(b), 1 / 1.5)
        for path in priced, wide:  # a file just written is cached in huge pages, which count whole once touched
            _evict(Path(path))
        peaks = peak_megabytes(with_unread), "without them", peak_megabytes(ours)
        yield Row("its peak memory, beside 8 unread columns", *peaks, 1 / 1.05, unit="MB")


def mapped_searches(options: Options) -> Iterator[Row]:
    queries, rows = np.split(packed(options.large, "morgan"), [N_QUERIES])
    queries, mapped = Fingerprints.from_packed(queries), gpusim.load(_our_file(options)).prepare()
    in_memory = Fingerprints.from_packed(rows).prepare()
    for job, search, target in (
        ("top 10, 2,000", lambda library: gpusim.top_k(queries, library, k=10), 1 / 1.3),
        ("threshold 0.7, 2,000", lambda library: gpusim.threshold_search(queries, library, threshold=0.7), 1 / 1.3),
        ("top 10, 50", lambda library: gpusim.top_k(queries[:50], library, k=10), None),
        ("top 10, 1", lambda library: gpusim.top_k(queries[:1], library, k=10), None),
    ):
        yield race(
            f"{job} × {millions(len(rows))} Morgan, mapped and prepared",
            lambda search=search: search(mapped),
            "the library in memory, prepared",
            lambda search=search: search(in_memory),
            lambda a, b: np.array_equal(a.indices, b.indices) and np.array_equal(a.scores, b.scores),
            target,
        )


def fifty_million(options: Options) -> Iterator[Row]:
    """In processor time, since the disk's speed would decide the time on the clock."""
    costs = []
    with TemporaryDirectory(dir=CACHE) as folder:
        for n_rows in (5_000_000, 50_000_000):
            path = f"{folder}/library.gpusim"
            steps = BUILD.format(smiles=str(options.smiles), n_rows=n_rows, path=path), _query_code(options, path)
            outputs = [run_python(CAPPED + step + CPU_SECONDS + PEAK_BYTES).split() for step in steps]
            costs.append([[float(number) for number in output[-2:]] for output in outputs])
            best = outputs[1][0], float(outputs[1][10])
            found = gpusim.load(path)[int(best[0].removeprefix("CHEMBL"))]
            query = Fingerprints.from_packed(packed(options.smiles, "morgan")[:1])
            assert round(gpusim.tanimoto(query, found), 5) == best[1]
    for step, (small, _), (seconds, peak) in zip(("build", "one query"), *costs, strict=True):
        job = f"{step}, 50M Morgan under a 2 GB cap"
        yield Row(f"{job}: processor time", seconds, "ten times that for 5M", 10 * small, 1 / 1.3)
        yield Row(f"{job}: peak memory", peak / 1e6, "the cap", CAP_BYTES / 1e6, unit="MB")


def stalls(options: Options) -> Iterator[Row]:
    np.save(path := CACHE / "stalls.npy", packed(options.smiles, "morgan", 10_000))
    with TemporaryDirectory() as first, TemporaryDirectory() as second:
        (_, theirs), (compiling, ours), (loading, _) = (
            map(
                float,
                run_python(LOOP.format(path=str(path), step=step), os.environ | {"NUMBA_CACHE_DIR": cache}).split(),
            )
            for step, cache in (("pass", first), ("library.prepare()", second), ("library.prepare()", second))
        )
    yield Row("the longest of 5,000 single queries after prepare, empty kernel cache", ours, "unprepared", theirs, 100)
    yield Row("prepare, with its kernels cached", loading, "with an empty cache", compiling, None)


GROUPS = [first_answer, first_command, query_by_id, mapped_searches, stalls, fifty_million]
LONG = [fifty_million]
