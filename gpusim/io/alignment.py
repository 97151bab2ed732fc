"""Pairing the items of two label files: by id if both have ids, and otherwise by row."""

from collections import Counter
from collections.abc import Iterator
from itertools import product, repeat

import numpy as np

from .columns import all_differ, listing
from .label_layout import Doubt
from .labels import Labels
from .source import FileFormatError


def _could_pair(a: Labels, b: Labels) -> bool:
    return len(a.values) == len(b.values) and (a.ids is None or b.ids is None or set(a.ids) == set(b.ids))


def _is_likely_no_item(labels: Labels) -> bool:
    """Whether the first row is a word above numbers, or else odd and set apart by an empty line, as a title is."""
    return labels.doubt == Doubt.MUCH or (labels.doubt == Doubt.SOME and 0 in _gaps(labels))


def _starts_with_lone_word(values: np.ndarray) -> bool:
    return isinstance(values[0], str) and values[0] not in values[1:]


def _zeros_stand_out(a: Labels, b: Labels) -> bool:
    """Whether both files open with a 0, as pandas' would, that neither has again, or that one has above words."""
    if a.doubt == b.doubt == Doubt.ZERO:
        lone = [side.values[1:] for side in (a, b) if 0 not in side.values[1:]]
        return len(lone) == 2 or any(all(isinstance(label, str) for label in rest) for rest in lone)
    return False


def _is_clear(a: Labels, b: Labels, are_both_odd: bool) -> bool:
    """Whether files that pair by row do so for no other reason, such as a title in one and a header in each."""
    if _is_likely_no_item(a) or _is_likely_no_item(b):
        return False
    return not (are_both_odd and all(_starts_with_lone_word(side.values) for side in (a, b)))


def settle_headers(a: Labels, b: Labels) -> tuple[Labels, Labels]:
    """The files, with each first row that may be a header read in the one way that pairs their items."""
    if max(a.doubt, b.doubt) < Doubt.SOME and not _zeros_stand_out(a, b):
        return a, b
    readings = [[side, side.without_first()] if side.doubt and 0 not in _gaps(side) else [side] for side in (a, b)]
    fitting = [pair for pair in product(*readings) if _could_pair(*pair)]
    if not fitting:
        return a, b
    first, second = fitting[0]
    are_both_odd = min(a.doubt, b.doubt) >= Doubt.SOME
    if len(fitting) == 1 and ((a.ids and b.ids) or _is_clear(first, second, are_both_odd)):
        return first, second
    side = max(a, b, key=lambda side: side.doubt)
    assert side.lines is not None
    cause = f"{str(side.values[0])[:60]!r} may be a header or a label; pass --header or --no-header"
    raise FileFormatError(side.path, int(side.lines[0]), cause)


def _refuse_repeats(labels: Labels) -> None:
    if labels.ids is not None and not all_differ(labels.ids):
        repeated = listing([name for name, count in Counter(labels.ids).items() if count > 1])
        cause = (
            f"ids repeat, so rows cannot be matched: {repeated}; choose with --id-column and --label-column (with no "
            "header, the id comes first), or match by row with --id-column none"
        )
        raise FileFormatError(labels.path, None, cause)


def _lone_ids(labels: Labels, other: Labels) -> Iterator[str]:
    known = set(other.ids or ())
    if lone := [name for name in labels.ids or () if name not in known]:
        yield f"only {labels.path} has {listing(lone)}"


def _order(ids: list[str], other: list[str]) -> np.ndarray | None:
    """Where each of `ids` is in `other`, if the two hold the same ids once each."""
    row_of_id = dict(zip(other, range(len(other)), strict=True))
    order = np.fromiter(map(row_of_id.get, ids, repeat(-1)), np.int64, len(ids))
    return order if np.array_equal(np.sort(order), np.arange(len(other))) else None


def _refuse_other_order(a: Labels, b: Labels) -> None:
    """Rows are about to be paired in order, so no column of the one file may be the other's in another order."""
    for ours, theirs in product(*([*side.keys, side.ids] for side in (a, b))):
        if ours and theirs and ours != theirs and ours[0] in theirs and sorted(ours) == sorted(theirs):
            cause = (
                f"its column of {listing(ours, 3)} is in another order in {b.path}; "
                "match by it with --id-column, or by row with --id-column none"
            )
            raise FileFormatError(a.path, None, cause)


def _gaps(labels: Labels) -> list[int]:
    """The items that a skipped line precedes, in a file without ids."""
    if labels.lines is None or labels.ids or labels.row_numbers or labels.keys:
        return []
    return np.flatnonzero(np.diff(labels.lines) > 1).tolist()


def align(a: Labels, b: Labels) -> tuple[np.ndarray, np.ndarray]:
    """The two files' labels, item by item."""
    if max(a.values.ndim, b.values.ndim) > 1 and a.values.shape != b.values.shape:
        raise ValueError(f"{a.path} has shape {a.values.shape} and {b.path} has {b.values.shape}; they must be equal")
    ids, other_ids = a.ids or a.row_numbers, b.ids or b.row_numbers
    if ids and other_ids and ids != other_ids and (order := _order(ids, other_ids)) is not None:
        return a.values, b.values[order]
    if a.ids is None or b.ids is None:
        _refuse_other_order(a, b)
    _refuse_repeats(a)
    if a.ids != b.ids:
        _refuse_repeats(b)
        if a.ids is not None and b.ids is not None:
            differences = ", and ".join([*_lone_ids(a, b), *_lone_ids(b, a)])
            raise ValueError(
                f"the two files must have the same ids, but {differences}; --id-column none matches by row"
            )
    gaps = _gaps(a), _gaps(b)
    hint = "; an empty line is skipped, so it may stand for a missing label" if any(gaps) else ""
    if (excess := abs(len(a.values) - len(b.values))) > 0:
        hint += "; if one starts with a header, pass --header and --no-header, for A then B" * (excess == 1)
        raise ValueError(f"{a.path} has {len(a.values):,} labels and {b.path} has {len(b.values):,}{hint}")
    if all(gaps) and gaps[0] != gaps[1]:
        raise ValueError(f"{a.path} and {b.path} have empty lines in different places{hint}")
    return a.values.ravel(), b.values.ravel()
