"""The `split` command."""

from typing import Any

import click
import numpy as np

from .. import neighbors
from ..metrics import MetricOption
from ..neighbors.splits.shares import checked_sizes
from ..plot import split_similarities
from ..runtime import import_extra
from .inputs import InputFiles, input_options, naming_files
from .options import INPUT, compute_options, keep_option, output_option, plot_option, threshold_option
from .outputs import ROW_SUFFIXES, destination, show_progress

DROPPED = "dropped"


def _sizes(context: click.Context, parameter: click.Parameter, text: str) -> list[float]:
    try:
        sizes = [float(size) for size in text.split(",")]
    except ValueError:
        sizes = []
    if len(sizes) < 2:
        raise click.BadParameter(f"{text!r} is not two or more numbers, such as 80,10,10 or 1,1,1,1,1")
    try:
        checked_sizes(sizes)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    return sizes


@click.command()
@click.argument("file", type=INPUT)
@threshold_option("No two rows in different parts are this similar.", required=True)
@click.option(
    "--sizes",
    default="80,20",
    callback=_sizes,
    metavar="A,B,...",
    show_default=True,
    help="The parts' relative sizes; 1,1,1,1,1 makes five folds.",
)
@click.option("--seed", type=click.IntRange(min=0), default=0, help="Another seed gives another split.")
@keep_option()
@output_option
@plot_option(
    "Also draw each test row's greatest similarity to training, beside a random split's.", draws_distances=True
)
@compute_options
@input_options
def split(
    file: str,
    threshold: float,
    sizes: list[float],
    seed: int,
    keep: list[str] | None,
    output: str,
    plot: str | None,
    metric: MetricOption,
    device: str,
    **reading: Any,
) -> None:
    """Split the rows into parts with no similar pair across them, and drop as few as it can for that.

    Each row's id and part are written in the file's order. Parts are numbered from 0 in the order of --sizes, and a
    row in none has the part "dropped". With -o OUT.smi, each line starts with the SMILES.
    """
    import_extra("pymetis", "split", "gpusim split")  # before any file is read
    files = InputFiles(reading, file)
    with destination(output, file, plot=plot, suffixes=ROW_SUFFIXES) as out:
        x = files.whole(file, out.needs(keep))
        options: dict[str, Any] = {"threshold": threshold, "metric": metric, "device": device}
        with naming_files(metric, x):
            found = neighbors.split(x.rows, sizes=sizes, seed=seed, progress=show_progress(), **options)
        out.draw(split_similarities, x.rows, found, **options)
        parts = np.full(len(x.rows), DROPPED)
        for number, rows in enumerate(found.parts):
            parts[rows] = number
        n_dropped, n_kept = len(found.dropped), len(parts) - len(found.dropped)
        kept = ", ".join(f"{len(rows):,} ({len(rows) / n_kept:.1%})" for rows in found.parts)
        click.echo(
            f"Dropped {n_dropped:,} of {len(parts):,} rows ({n_dropped / len(parts):.2%}). Parts: {kept}", err=True
        )
        out.write_table({"id": x.ids, "part": parts}, x.columns)
