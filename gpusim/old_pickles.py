"""Keeps the pickles of earlier versions loading, although modules have moved and fields have changed.

`pickle` imports a class by the name that its module had, so each old name stays importable.
"""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

State = dict[str, Any]

# For each old module, its place today and the names that pickles take from it.
MOVED = {
    "clusterings.dendrograms.curve": ("clusterings.dendrograms", "FowlkesMallowsCurve"),
    "clusterings.scores.comparison": ("clusterings.comparison", "Comparison"),
    "clusterings.scores.information": ("clusterings.scores", "Sizes"),
    "clusterings.scores.matching": ("clusterings.matching", "Matching"),
    "clusterings.scores.pairs": ("clusterings.scores", "PairCounts"),
    "clusterings.tables.table": ("clusterings.table", "Margin", "Table"),
    "symbolic.tracing": ("symbolic", "evaluate"),
}
# Today's fields of a moved class, from its old ones.
UPGRADES: dict[str, Callable[[State], State]] = {
    "Comparison": lambda state: {"_dropped_label": None, **state},
    "Table": lambda state: {"_margins": state.pop("margins"), **state},
}


def register_moved_modules() -> None:
    """Add a stand-in for each old module. Its successor is imported only when a pickle asks for a name."""
    for old, (new, *names) in MOVED.items():
        module = sys.modules[f"gpusim.{old}"] = ModuleType(f"gpusim.{old}")
        vars(module)["__getattr__"] = partial(_find, f"gpusim.{new}", names)


def _find(module: str, names: list[str], name: str) -> Any:
    if name not in names:
        raise AttributeError(f"{name!r} is not kept under this module's old name; see {module}")
    found = getattr(import_module(module), name)
    if name not in UPGRADES:
        return found

    def become_current(self: Any, state: State) -> None:
        self.__class__ = found
        vars(self).update(UPGRADES[name](state))

    return type(name, (found,), {"__setstate__": become_current})


def details_fields(id_of_index: dict[int, Any] | None) -> State:
    """The fields of `Details`, for a search result that held only a dict of its hits' ids."""
    if id_of_index is None:
        return {}
    rows = sorted(id_of_index)
    return {"ids": [id_of_index[row] for row in rows], "rows": np.array(rows, np.int64)}


def unrecorded(xy: Any, xx: Any, yy: Any, n: Any) -> Any:
    """The formula for a `TopK` that did not record its own. It only says that scores are similarities of any range."""
    return xy / (xx + yy - xy)
