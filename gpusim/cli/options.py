"""The arguments and options that several commands share."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import click

from .. import backend
from ..io.source import Source
from ..io.tables import Dialect, separator_of
from ..metrics import METRICS, MetricOption, Tversky, resolve

INPUT = click.Path(exists=True, dir_okay=False, allow_dash=True)
OUTPUT = click.Path(dir_okay=False, readable=False, allow_dash=True)

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def bundle(*decorators: Decorator) -> Decorator:
    def apply(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _metric(context: click.Context, parameter: click.Parameter, text: str) -> MetricOption:
    name, _, weights = text.lower().replace("modified-", "modified_").replace("-dice", "_dice").partition(":")
    if name in METRICS and not weights:
        return name
    if name == "tversky" and weights.count(",") == 1:
        try:
            return Tversky(*map(float, weights.split(",")))
        except ValueError as error:
            raise click.BadParameter(str(error)) from None
    raise click.BadParameter(f"{text!r} is not one of {', '.join(METRICS)} or tversky:ALPHA,BETA")


def _device(context: click.Context, parameter: click.Parameter, name: str | None) -> str:
    try:
        name = backend.device_name(name and name.lower())
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if name.startswith("cuda") and (problem := backend.gpu_problem(name)):  # before any file is read
        raise click.ClickException(f"a GPU is needed for --device {name}, but {problem}")
    return name


def _similarity(context: click.Context, parameter: click.Parameter, value: float | None) -> float | None:
    metric = resolve(context.params["metric"])  # that option is read first
    if value is not None and metric.bounded and (math.isnan(value) or abs(value) > 1):
        raise click.BadParameter(f"{value:g} is not a similarity; give a number up to 1, such as 0.7")
    if value is not None and (not math.isfinite(value) or (metric.is_distance and value < 0)):
        raise click.BadParameter(f"{value:g} is not a possible value of {metric.name}")
    return value


def _plotted(context: click.Context, parameter: click.Parameter, path: str | None) -> str | None:
    if path and resolve(context.params.get("metric", "tanimoto")).is_distance:
        raise click.BadParameter("a plot shows similarities, and euclidean is a distance")
    return path


def per_file(context: click.Context, parameter: click.Parameter, values: tuple[Any, ...]) -> list[Any]:
    """The value for A and the value for B, of an option that may be given twice."""
    if len(values) > 2:
        raise click.BadParameter("give it once for both files, or twice: for A, then for B")
    return [values[0], values[-1]] if values else [None, None]


def parsed_by(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    """An option's `type` that keeps the message of a `ValueError`, which older releases of Click drop."""

    def value(text: str) -> Any:
        try:
            return parse(text)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return value


def _separator(text: str) -> str:
    separator_of(text)
    return text


def _encoding(text: str) -> str:
    return Source("-", text).encoding or text


def table_options(**settings: Any) -> Decorator:
    """The options that state what is otherwise inferred of a text file."""
    option = partial(click.option, default=None, **settings)
    separator, encoding = parsed_by(_separator), parsed_by(_encoding)
    return bundle(
        option("--separator", type=separator, metavar="SEP", help="tab, comma, semicolon, space, none or a character."),
        option("--header/--no-header", help="Whether a row names the columns."),
        option("--quotes/--no-quotes", help="Whether quotation marks enclose cells, or are text."),
        option("--encoding", type=encoding, metavar="NAME", help="Of text that is not UTF-8: cp1252, utf-16..."),
    )


def threshold_option(help: str, required: bool = False) -> Decorator:
    return click.option("--threshold", type=float, metavar="T", callback=_similarity, required=required, help=help)


def k_option(help: str) -> Decorator:
    return click.option("-k", type=click.IntRange(min=1), metavar="K", help=help)


def plot_option(help: str, draws_distances: bool = False) -> Decorator:
    path = click.Path(dir_okay=False, readable=False)
    return click.option("--plot", type=path, metavar="PNG", callback=None if draws_distances else _plotted, help=help)


def _names(context: click.Context, parameter: click.Parameter, lists: tuple[str, ...]) -> list[str] | None:
    names = (name for text in lists for name in Dialect(",", quotes=True).split(text))
    return list(dict.fromkeys(filter(None, names))) if lists else None


def keep_option(help: str = "Also write these columns or SDF fields; smiles is the molecule's SMILES.") -> Decorator:
    return click.option("--keep", metavar="NAME,NAME", multiple=True, callback=_names, help=help)


output_option = click.option("-o", "--output", type=OUTPUT, default="-", help="Write here, not to standard output.")

device_option = click.option(
    "--device",
    metavar="[auto|cpu|cuda|cuda:N]",
    callback=_device,
    help="Where to compute.  [default: GPUSIM_DEVICE, else auto]",
)

compute_options = bundle(
    click.option(
        "--metric",
        default="tanimoto",
        callback=_metric,
        is_eager=True,
        metavar="NAME",
        show_default=True,
        help=f"{', '.join(METRICS)} or tversky:ALPHA,BETA. With euclidean, a threshold is the greatest distance.",
    ),
    device_option,
)
