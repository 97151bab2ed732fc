"""`gpusim search`."""

from concurrent.futures import CancelledError
from typing import Any

import click
import numpy as np

from ..io.results import text_column
from ..neighbors import threshold_search, top_k
from ..neighbors.shards import ShardHits, search_in_turn, search_shard
from ..runtime.extras import import_extra
from .inputs import InputFiles, VectorFile, input_options, naming_files
from .options import INPUT, compute_options, k_option, output_option, require_one, threshold_option
from .outputs import destination, show_progress


def _table(query_ids: np.ndarray, hits_per_query: Any, hit_ids: np.ndarray, scores: np.ndarray) -> dict[str, Any]:
    return {"query": np.repeat(query_ids, hits_per_query), "hit": hit_ids, "similarity": scores}


def _search_whole(queries: VectorFile, library: VectorFile | None, options: dict[str, Any]) -> dict[str, Any]:
    """Search a library that is in memory, or the queries against each other."""
    sides, ids = (queries.rows, library and library.rows), (library or queries).ids
    with naming_files(options["metric"], queries, library):
        if "k" in options:
            indices, scores = top_k(*sides, progress=show_progress(), **options)
            return _table(queries.ids, indices.shape[1], ids[indices.ravel()], scores.ravel())
        found = threshold_search(*sides, progress=show_progress(), **options)
        return _table(queries.ids, np.diff(found.indptr), ids[found.indices], found.scores)


def _shard_table(query_ids: np.ndarray, hits: ShardHits) -> dict[str, Any]:
    found = hits.neighbors
    return _table(query_ids, np.diff(found.indptr), text_column(found.ids or []), found.scores)


def _search_stream(queries: VectorFile, files: InputFiles, paths: list[str], options: dict[str, Any]) -> dict[str, Any]:
    """Search an FPS library a piece at a time."""

    def search_piece(piece: VectorFile, floors: np.ndarray | None) -> ShardHits:
        with naming_files(options["metric"], queries, piece):
            return search_shard(queries.rows, piece.rows, floors, **options)

    pieces = (piece for path in paths for piece in files.pieces(path))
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
            return _shard_table(text_column(library.ids() or []), search_partitions(library, None, **options))
    except (dask.KilledWorker, CancelledError) as error:
        raise RuntimeError(f"the cluster at {address} did not finish the search: {error}") from error


@click.command()
@click.argument("library", type=INPUT, nargs=-1, required=True)
@click.option("--queries", type=INPUT, help="Without this, each row of LIBRARY is searched for among the others.")
@k_option("Find the K most similar to each query.")
@threshold_option("Find all that are at least this similar.")
@click.option("--scheduler", metavar="ADDRESS", help="Search on this Dask cluster, whose workers read LIBRARY.")
@output_option
@compute_options
@input_options
def search(
    library: tuple[str, ...],
    queries: str | None,
    k: int | None,
    threshold: float | None,
    scheduler: str | None,
    output: str,
    metric: Any,
    device: str,
    **reading: Any,
) -> None:
    """Find each query's neighbours in LIBRARY, best first.

    With --queries or --scheduler, an FPS library may be several files, and larger than memory.
    """
    require_one(k, threshold)
    files = InputFiles(reading, *library, queries)
    paths, is_fps = list(library), all(files.formats[path] == "fps" for path in library)
    if scheduler and not is_fps:
        raise click.UsageError("--scheduler needs an FPS library; make one with gpusim fingerprint")
    if len(paths) > 1 and not (is_fps and (queries or scheduler)):
        raise click.UsageError("a library of several files must be FPS, and needs --queries or --scheduler")
    options = {"metric": metric, "device": device} | ({"threshold": threshold} if k is None else {"k": k})
    with destination(output, *paths, queries) as out:
        x = files.whole(queries) if queries else None
        if scheduler:
            table = _search_cluster(scheduler, x, paths, options)
        elif x and is_fps:
            table = _search_stream(x, files, paths, options)
        else:
            rows = files.whole(paths[0])
            table = _search_whole(x or rows, x and rows, options)
        out.write_table(table)
