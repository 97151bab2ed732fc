"""The `gpusim` command: a thin layer between files and the public functions."""

import atexit
import gc
from functools import partial

import click

from .. import __version__
from .compare import compare
from .failures import TidyGroup
from .fingerprint import fingerprint
from .histogram import histogram
from .index import index
from .info import info
from .matrix import matrix
from .search import search
from .selection import cluster, pick

OBJECTS_BETWEEN_COLLECTIONS = 100_000


@click.group(
    "gpusim",
    cls=TidyGroup,
    commands=[cluster, compare, fingerprint, histogram, index, info, matrix, pick, search],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="gpusim")
@click.pass_context
def main(context: click.Context) -> None:
    """How alike are these molecules or vectors, and how alike are these clusterings?

    Vectors come as SMILES (.smi, .csv, .tsv), SD files (.sdf), FPS (.fps), NumPy arrays (.npy) or saved libraries
    (.gpusim). Text may be gzipped, and - is standard input.
    Results are tab-separated, on standard output or in the file after -o.
    """
    # Importing Numba makes so many objects that searching them for cycles, as they come and again at exit,
    # would take a third of a short run.
    context.call_on_close(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
