"""The survey's groups for splits, groups and medoids, for columns and ids, and for the commands that use them."""

from collections.abc import Iterator
from contextlib import redirect_stderr
from functools import partial
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np

import gpusim
from gpusim import Fingerprints
from gpusim.cli import main

from . import files, peers
from .datasets import packed, shuffled_smiles
from .harness import Options, Row, race
from .splits import has_no_leak

SIZES = (200, 20_000)
quick = partial(race, budget=0.2)


def _catalogue(options: Options, count: int) -> Fingerprints:
    """Screening molecules with ids and prices. The SMILES need not be those of the rows."""
    rows = packed(options.unseen[0], "morgan1024", count)
    prices = np.random.default_rng(0).integers(100, 50_000, len(rows)) / 100
    library = Fingerprints.from_packed(rows, ids=(f"Z{number:07}" for number in range(len(rows))))
    return library.with_columns({"smiles": shuffled_smiles(options.unseen[0])[: len(rows)], "price": prices})


def _decisions(rows: np.ndarray) -> Iterator[Row]:
    from scipy.sparse.csgraph import connected_components

    def fresh(function: Any, *arguments: Any, **settings: Any) -> Any:
        return lambda: function(Fingerprints.from_packed(rows), *arguments, **settings)

    name, search = f"{len(rows):,} Morgan 1024", fresh(gpusim.threshold_search, threshold=0.5)
    yield quick(f"split, {name} at 0.5", fresh(gpusim.split, threshold=0.5), "our search", search, has_no_leak, None)
    yield quick(
        f"components, {name} at 0.5",
        fresh(gpusim.components, threshold=0.5),
        "our search, then SciPy",
        lambda: connected_components(search().to_scipy(), directed=False)[1],
        np.array_equal,
        None,
    )
    labels = np.arange(len(rows)) % (len(rows) // 20)
    clusters = [np.flatnonzero(labels == label) for label in np.unique(labels)]

    def totals(members: np.ndarray) -> np.ndarray:
        return peers.numkong_distances(rows[members], rows[members]).sum(axis=1)

    yield quick(
        f"medoids, {name} in clusters of 20",
        fresh(gpusim.medoids, labels),
        "NumKong, cluster by cluster",
        lambda: [members[totals(members).argmin()] for members in clusters],
        lambda ours, theirs: np.mean(ours == theirs) > 0.99,  # NumKong's float32 may break a near tie otherwise
    )


def _distances(vectors: np.ndarray) -> Iterator[Row]:
    from sklearn.metrics import euclidean_distances

    queries, name = vectors[:200], f"200 × {len(vectors):,} × 96"
    for metric, peer, theirs in (
        ("euclidean", "scikit-learn", lambda: np.argpartition(euclidean_distances(queries, vectors), 10)[:, :10]),
        ("dot", "NumPy", lambda: np.argpartition(queries @ vectors.T, -10)[:, -10:]),
    ):
        yield quick(
            f"top 10 {metric}, {name}",
            partial(gpusim.top_k, queries, vectors, k=10, metric=metric),
            peer,
            theirs,
            lambda ours, theirs: np.mean(np.sort(ours.indices) == np.sort(theirs)) > 0.99,
        )


def decisions(options: Options) -> Iterator[Row]:
    for count in SIZES:
        yield from _decisions(packed(options.unseen[0], "morgan1024", count))
        yield from _distances(np.random.default_rng(0).standard_normal((count, 96), np.float32))


def _columns(library: Fingerprints) -> Iterator[Row]:
    import pandas as pd

    frame, name = pd.DataFrame({"id": library.ids, **library.columns}), f"{len(library):,} rows"
    library.save("library.gpusim")
    wanted, bare = frame.id[::-10].tolist(), library.with_columns({"smiles": None, "price": None})
    yield quick(
        f"`rows_of`, a tenth of {name}, saved",
        lambda: gpusim.load("library.gpusim").rows_of(wanted),
        "pandas, in memory",
        lambda: pd.Index(library.ids).get_indexer(wanted),
        np.array_equal,
        None,
    )
    yield quick(
        f"`with_columns`, {name}",
        partial(bare.with_columns, frame),
        "floor: the frame's columns as arrays",
        lambda: {key: values.to_numpy(copy=True) for key, values in frame.items()},
        lambda ours, theirs: ours.columns == theirs,
        None,
    )
    queries, allowed = library[:100], library.columns["price"] < 100
    hits, halves = gpusim.top_k(queries, library, k=100), [library[: len(library) // 2], library[len(library) // 2 :]]
    yield quick(
        f"`to_dict`, 10,000 hits in {name}",
        hits.to_dict,
        "pandas",
        partial(frame.take, hits.indices.ravel()),
        lambda ours, theirs: list(ours["hit"]) == list(theirs.id) and list(ours["smiles"]) == list(theirs.smiles),
        None,
    )
    search = partial(gpusim.top_k, queries, k=10)
    for job, ours, peer, theirs in (
        ("`where=`", partial(search, library, where=allowed), "our search of a copy", lambda: search(library[allowed])),
        ("a list of two", partial(search, halves), "our search of one library", partial(search, library)),
    ):
        yield quick(f"top 10, 100 × {name}, {job}", ours, peer, theirs, lambda a, b: a.ids == b.ids, None)


def columns(options: Options) -> Iterator[Row]:
    import pandas as pd
    from rdkit import Chem

    with files.scratch_folder():
        for count in SIZES:
            yield from _columns(_catalogue(options, count))
        stock = _catalogue(options, 2000)
        pd.DataFrame({"id": stock.ids, **stock.columns}).to_csv("stock.csv", index=False)
        with Chem.SDWriter("stock.sdf") as writer:
            for smiles, price in zip(*stock.columns.values(), strict=True):
                (molecule := Chem.MolFromSmiles(smiles)).SetProp("price", str(price))
                writer.write(molecule)
        for read, path in (gpusim.read_smiles, "stock.csv"), (gpusim.read_sdf, "stock.sdf"):
            yield quick(
                f"`{read.__name__}`, 2,000 molecules, with SMILES and a price",
                partial(read, path, keep=["smiles", "price"]),
                "our reading without them",
                partial(read, path),
                lambda ours, _: np.array_equal(ours.columns["price"], stock.columns["price"]),
                None,
            )


def _run(arguments: str, output: str) -> int:
    """The number of lines that the command writes."""
    with redirect_stderr(StringIO()):
        main([*arguments.split(), "-o", output], standalone_mode=False)
    return Path(output).read_text().count("\n")


def commands(options: Options) -> Iterator[Row]:
    """Each option beside the plain command, in this process, since starting one would hide the difference."""
    search, cluster = "search library.gpusim --queries one.fps", "cluster library.gpusim --threshold 0.5"
    pick, compare = "pick library.gpusim -k 10", "compare a.npy b.npy"
    with files.scratch_folder():
        for count in SIZES:
            (library := _catalogue(options, count)).save("library.gpusim")
            gpusim.write_fps("one.fps", library[0])
            Path("half.txt").write_text("\n".join(library.ids[::2]))
            n_lines = len(library) + 1
            np.save("a.npy", objects := np.arange(100 * count) // 100)
            np.save("b.npy", np.roll(objects, 10))
            for job, ours, output, plain, expected in (
                ("search --query-id", "search library.gpusim --query-id Z0000000 -k 9", "a.tsv", f"{search} -k 9", 10),
                ("search --where", f"{search} -k 9 --where price<100", "a.tsv", f"{search} -k 9", 10),
                ("search --only, half", f"{search} -k 9 --only half.txt", "a.tsv", f"{search} -k 9", 10),
                ("search --exclude, half", f"{search} -k 9 --exclude half.txt", "a.tsv", f"{search} -k 9", 10),
                ("search --keep", f"{search} --ranked --keep smiles,price", "a.tsv", f"{search} --ranked", n_lines),
                ("pick -o OUT.smi", pick, "a.smi", pick, 10),
                ("cluster --medoids", f"{cluster} --medoids", "a.tsv", cluster, n_lines),
                ("split", "split library.gpusim --threshold 0.5", "a.tsv", cluster, n_lines),
                ("compare --instances", f"{compare} --instances", "a.tsv", compare, 9),
            ):
                yield quick(
                    f"gpusim {job}, {len(library):,}",
                    partial(_run, ours, output),
                    f"our plain {plain.split()[0]}",
                    partial(_run, plain, "plain.tsv"),
                    partial(lambda expected, found, _: found == expected, expected),
                    None,
                )
