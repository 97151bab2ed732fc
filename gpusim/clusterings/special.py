"""Where a label's value matters: `noise` and `ignore`, and labels that must mean the same on both sides."""

from collections.abc import Sequence
from contextlib import suppress
from numbers import Number

import numpy as np

from .. import backend
from .groups import is_cluster
from .labels import Label
from .table import Margin, Table, computing_on, margins, with_noise

KINDS = {"numbers": (Number, np.bool_), "strings": (str,), "bytes": (bytes,)}


def _position(labels: np.ndarray, label: Label) -> int | None:
    with np.errstate(over="ignore"):
        near = np.flatnonzero(labels == label)
    # NumPy compares in a common dtype, which may round; Python's numbers compare exactly.
    return next((int(at) for at in near if labels.dtype.kind not in "iu" or int(labels[at]) == label), None)


def _kind(label_type: type) -> str:
    return next((kind for kind, types in KINDS.items() if issubclass(label_type, types)), "objects")


def _kinds(labels: np.ndarray) -> set[str]:
    return set(map(_kind, set(map(type, labels if labels.dtype.kind == "O" else labels[:1]))))


def _lookalike(labels: np.ndarray, label: Label) -> int | None:
    """The position of "-1" for -1, and of -1 for "-1"."""
    if (number := _spelled_number(label)) is not None:
        return _position(labels, number)
    return _position(labels, str(label)) if isinstance(label, Number) and labels.dtype.kind in "UO" else None


def find_label(sides: Sequence[Margin], label: Label, option: str) -> list[int | None]:
    """Where `label` is among each side's labels. It may be absent, but not for being of the wrong type."""
    if label is None:
        return [None] * len(sides)
    if is_cluster(label):
        raise TypeError(f"{option} must be one label, such as -1, not {label!r}")
    label = backend.as_scalar(label)
    label = label.item() if isinstance(label, np.number | np.bool_ | np.character) else label
    positions = [None if margin.listed else _position(margin.labels, label) for margin in sides]
    lacking = [side.labels for side, at in zip(sides, positions, strict=True) if at is None and not side.listed]
    for labels in lacking:
        if (at := _lookalike(labels, label)) is not None:
            found = labels[at : at + 1].tolist()[0]
            raise TypeError(f"{option}={label!r} is not the label {found!r}; give the labels and {option} one type")
    if all(position is None for position in positions):
        if (kinds := set().union(*map(_kinds, lacking))) and _kind(type(label)) not in kinds:
            raise TypeError(f"{option}={label!r} cannot be a label, since those are {' and '.join(sorted(kinds))}")
        if option == "ignore" and sides and not lacking:
            raise ValueError("ignore names a label, but lists of clusters have none; leave those items out of both")
    return positions


def _spelled_number(label: Label) -> float | None:
    """-1.0 for "-1", and None for any label but the text of a number."""
    with suppress(ValueError):
        return float(label) if isinstance(label, str) else None
    return None


def _fractions(labels: np.ndarray) -> np.ndarray:
    """The labels that are numbers, but not whole ones."""
    if labels.dtype.kind == "O":
        labels = np.array([label for label in labels if isinstance(label, float)])
    return labels[labels % 1 != 0].astype(float) if labels.dtype.kind == "f" else np.empty(0)


def require_comparable(a: np.ndarray, b: np.ndarray, only_a: np.ndarray, only_b: np.ndarray) -> None:
    """Refuse two sides' labels if their type or a rounding keeps them from matching, given those of one side alone."""
    if not (len(a) and len(b) and len(only_a) + len(only_b)):
        return
    a_kinds, b_kinds = _kinds(a), _kinds(b)
    if not a_kinds & b_kinds:
        a_text, b_text = (" and ".join(sorted(kinds)) for kinds in (a_kinds, b_kinds))
        raise TypeError(f"the labels of a are {a_text} and those of b are {b_text}, so none can match; convert one")
    if len(a_kinds | b_kinds) > 1:
        for ours, theirs in ((only_a, set(only_b.tolist())), (only_b, set(only_a.tolist()))):
            if alike := [label for label in ours.tolist() if _spelled_number(label) in theirs]:
                raise TypeError(f"one side has the label {alike[0]!r} and the other has that number; convert one")
    for mask, name, others in ((a, "b", only_b), (b, "a", only_a)):
        if mask.dtype == bool and (odd := [label for label in others[:3].tolist() if label not in (0, 1)]):
            raise ValueError(f"{name} has the label {odd[0]!r}, which no boolean can match; pass {name} > 0")
    lone_a, lone_b = _fractions(only_a), _fractions(only_b)
    doubtful = np.concatenate([lone_a, lone_b])
    if len(_fractions(a)) > len(lone_a):  # both sides use fractions, so only a rounded copy is in doubt
        doubtful = _rounded_copies(lone_a, lone_b)
    if len(doubtful):
        raise ValueError(
            f"only one side has the label {doubtful[0]}, as if it were scaled, interpolated or of another precision; "
            "round both sides, or convert them to integers or strings"
        )


def _rounded_copies(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The numbers on either side that are one of the other's, rounded to float32 or float16."""
    copies = []
    with np.errstate(over="ignore", under="ignore"):
        for dtype in (np.float32, np.float16):
            copies += [a[np.isin(a, b.astype(dtype))], b[np.isin(b, a.astype(dtype))]]
    return np.concatenate(copies)


def _without(table: Table, positions: list[int | None]) -> Table:
    """The table of the items outside one row and one column, without the clusters that this empties."""
    *places, counts = table.cells()
    xp = backend.namespace(counts)
    dropped = [place == (-1 if at is None else at) for place, at in zip(places, positions, strict=True)]
    kept, n_items = ~(dropped[0] | dropped[1]), table.n_items + int(counts[dropped[0] & dropped[1]].sum())
    new_margins, new_places = [], []
    for margin, place, at, crossed in zip(margins(table), places, positions, dropped[::-1], strict=True):
        sizes = margin.sizes.copy()
        sizes[place[crossed]] -= counts[crossed]
        if at is not None:
            n_items -= int(margin.sizes[at])
            sizes[at] = 0
        remains = sizes >= (0 if margin.listed else 1)
        ranks = xp.cumsum(remains) - 1
        noise = int(ranks[margin.noise]) if margin.noise is not None and remains[margin.noise] else None
        new_margins.append(Margin(margin.labels[backend.to_host(remains)], sizes[remains], noise, margin.listed))
        new_places.append(ranks[place[kept]])
    rows, columns = new_margins
    sparse = Table(rows, columns, n_items, counts[kept], new_places[0] * len(columns.labels) + new_places[1])
    return sparse if table.is_sparse else Table(rows, columns, n_items, sparse.toarray())


def set_apart(table: Table, noisy: list[int | None], ignored: list[int | None]) -> Table:
    """The table with the row and column `noisy` marked as noise, and without the items in those `ignored`."""
    if noisy != [None, None]:
        table = with_noise(table, *noisy)
    if ignored == [None, None]:
        return table
    with computing_on(table):
        return _without(table, ignored)
