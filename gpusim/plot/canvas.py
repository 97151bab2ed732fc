"""What the pictures share: their Axes, and tick labels of users' text."""

from collections.abc import Sequence
from typing import Any

from ..runtime import import_extra

Axes = Any  # a matplotlib.axes.Axes

MAX_NAMED_TICKS = 80
MAX_NAME_LENGTH = 28


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    return import_extra("matplotlib.pyplot", "plot", "plotting").subplots(figsize=(9, 8), layout="constrained")[1]


def literal(text: object, length: int = MAX_NAME_LENGTH) -> str:
    """Users' text, on one line and shortened in the middle, since names often differ only at one end."""
    line = "".join(character if character.isprintable() else " " for character in str(text))
    return line if len(line) <= length else f"{line[: length // 2]}…{line[-length // 2 + 1 :]}"


def name_ticks(axis: Any, names: Sequence[object]) -> None:
    """Label each row or column, never reading a name as mathematics or TeX."""
    texts = list(map(literal, names))
    upright = axis.axis_name == "y" or max(map(len, texts), default=0) * len(texts) <= MAX_NAMED_TICKS
    axis.set_ticks(
        range(len(texts)),
        texts,
        fontsize=min(10, 420 / max(1, len(texts))),
        rotation=0 if upright else 90,
        parse_math=False,
        usetex=False,
    )
    axis.set_tick_params(length=0)


def add_colorbar(ax: Axes, image: Any, label: str, extend: str = "neither") -> Any:
    return ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.03, 1)), label=label, extend=extend)
