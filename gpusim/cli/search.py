"""`gpusim search`."""

import math
from concurrent.futures import CancelledError
from itertools import chain
from typing import Any

import click
import numpy as np

from ..io.results import text_column
from ..neighbors import threshold_search, top_k
from ..neighbors.shards import ShardHits, search_in_turn, search_shard
from ..runtime.extras import import_extra
from .inputs import InputFiles, VectorFile, input_options, naming_files, numbered
from .options import INPUT, compute_options, k_option, output_option, require_one, threshold_option
from .outputs import destination, show_progress

MAPPED = ("npy", "gpusim")


def _table(query_ids: np.ndarray, hits_per_query: Any, hit_ids: np.ndarray, scores: np.ndarray) -> dict[str, Any]:
    return {"query": np.repeat(query_ids, hits_per_query), "hit": hit_ids, "similarity": scores}


def _search_whole(queries: VectorFile, library: VectorFile | None, options: dict[str, Any]) -> dict[str, Any]:
    """Search a library that is in memory, or the queries against each other."""
    sides, ids_at = (queries.rows, library and library.rows), (library or queries).ids_at
    with naming_files(options["metric"], queries, library):
        if "k" in options:
            indices, scores = top_k(*sides, progress=show_progress(), **options)
            return _table(queries.ids, indices.shape[1], ids_at(indices.ravel()), scores.ravel())
        found = threshold_search(*sides, progress=show_progress(), **options)
        return _table(queries.ids, np.diff(found.indptr), ids_at(found.indices), found.scores)


def _shard_table(query_ids: np.ndarray, hits: ShardHits) -> dict[str, Any]:
    found = hits.neighbors
    ids = found.indices if found.ids is None else text_column(list(map(str, found.ids)))
    return _table(query_ids, np.diff(found.indptr), ids, found.scores)


def _search_stream(queries: VectorFile, files: InputFiles, paths: list[str], options: dict[str, Any]) -> dict[str, Any]:
    """Search a library a piece at a time. A mapped file is one piece."""

    def search_piece(piece: VectorFile, floors: np.ndarray | None) -> ShardHits:
        with naming_files(options["metric"], queries, piece):
            return search_shard(queries.rows, piece.rows, floors, **options)

    sizes = [math.inf if files.formats[path] in MAPPED else None for path in paths]
    pieces = numbered(chain.from_iterable(map(files.pieces, paths, sizes)))
    return _shard_table(queries.ids, search_in_turn(search_piece, pieces))


def _search_cluster(
    address: str, queries: VectorFile | None, paths: list[str], options: dict[str, Any]
) -> dict[str, Any]:
    """Have a Dask cluster's workers read and search the files."""
    dask = import_extra("distributed", "dask", "--scheduler")
    from ..distributed import Library
    from ..distributed.search import search_partitions

    try:
        with dask.Client(address):
            if queries:
                return _shard_table(queries.ids, search_partitions(queries.rows, paths, **options))
            library = Library(paths).persist(options["device"])
            ids, hits = library.ids(), search_partitions(library, None, **options)
            return _shard_table(
                np.arange(len(hits.neighbors)) if ids is None else text_column(list(map(str, ids))), hits
            )
    except (dask.KilledWorker, CancelledError) as error:
        raise RuntimeError(f"the cluster at {address} did not finish the search: {error}") from error


@click.command()
@click.argument("library", type=INPUT, nargs=-1, required=True)
@click.option("--queries", type=INPUT, help="Without queries, each row of LIBRARY is searched for among the others.")
@click.option("--query", metavar="SMILES", multiple=True, help="A molecule to search for. It may be given many times.")
@k_option("Find the K most similar to each query.")
@threshold_option("Find all that are at least this similar.")
@click.option("--scheduler", metavar="ADDRESS", help="Search on this Dask cluster, whose workers read LIBRARY.")
@output_option
@compute_options
@input_options
def search(
    library: tuple[str, ...],
    queries: str | None,
    query: tuple[str, ...],
    k: int | None,
    threshold: float | None,
    scheduler: str | None,
    output: str,
    metric: Any,
    device: str,
    **reading: Any,
) -> None:
    """Find each query's neighbours in LIBRARY, best first.

    LIBRARY may be several files of any formats, and with queries or --scheduler larger than memory.
    Molecules are fingerprinted as the files of fingerprints say that they were.
    """
    require_one(k, threshold)
    if query and queries:
        raise click.UsageError("give either --query or --queries, and not both")
    paths, files = list(library), InputFiles(reading, *library, queries, has_smiles=bool(query))
    if scheduler and not all(files.formats[path] in ("fps", "gpusim") and files.is_file(path) for path in paths):
        raise click.UsageError("--scheduler needs an FPS library or a saved one; make one with gpusim index")
    options = {"metric": metric, "device": device} | ({"threshold": threshold} if k is None else {"k": k})
    with destination(output, *paths, queries) as out:
        x = files.given("--query", query) if query else files.whole(queries) if queries else None
        if scheduler:
            table = _search_cluster(scheduler, x, paths, options)
        elif x is None:
            table = _search_whole(files.joined(paths), None, options)
        elif len(paths) == 1 and files.formats[paths[0]] in MAPPED:
            table = _search_whole(x, files.whole(paths[0]), options)
        else:
            table = _search_stream(x, files, paths, options)
        out.write_table(table)
