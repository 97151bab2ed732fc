"""`gpusim histogram`."""

from typing import Any

import click

from .. import plot as plots
from ..metrics import MetricOption, resolve
from ..reductions import similarity_histogram
from .inputs import InputFiles, input_options, naming_files
from .options import INPUT, compute_options, output_option, plot_option
from .outputs import destination, show_progress


def _bins(text: str) -> int | list[float]:
    try:
        return [float(edge) for edge in text.split(",")] if "," in text else int(text)
    except ValueError:
        raise ValueError(f"{text!r} is neither a whole number nor edges such as 0,0.4,0.7,1") from None


@click.command()
@click.argument("file", type=INPUT)
@click.argument("other", metavar="[FILE]", type=INPUT, required=False)
@click.option(
    "--bins", type=_bins, default="100", metavar="N", show_default=True, help="Their number, or edges: 0,0.4,0.7,1."
)
@output_option
@plot_option("Also draw the histogram.")
@compute_options
@input_options
def histogram(
    file: str,
    other: str | None,
    bins: int | list[float],
    output: str,
    plot: str | None,
    metric: MetricOption,
    device: str,
    **reading: Any,
) -> None:
    """Count the pairs at each similarity, within one file or between two.

    Within one file, each pair counts once. A bin holds its lower edge, and the last bin both. The last column
    counts a bin with all those above it: the pairs that a threshold at its lower edge would find.
    """
    files = InputFiles(reading, file, other)
    with destination(output, file, other, plot=plot) as out:
        x, y = files.whole(file), files.whole(other) if other else None
        with naming_files(metric, x, y):
            counts, edges = similarity_histogram(
                x.rows, y and y.rows, bins=bins, metric=metric, device=device, progress=show_progress()
            )
        out.draw(plots.similarity_histogram, counts, edges, name=f"{resolve(metric).name} similarity")
        out.write_table({"from": edges[:-1], "to": edges[1:], "pairs": counts, "at_least": counts[::-1].cumsum()[::-1]})
