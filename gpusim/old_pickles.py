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

# For each module that is gone, the names that pickles take from it, and where each is today.
GONE = {
    "clusterings.dendrograms.curve": {"FowlkesMallowsCurve": "clusterings:FowlkesMallowsCurve"},
    "clusterings.scores.comparison": {"Comparison": "clusterings:Comparison"},
    "clusterings.scores.information": {"Sizes": "clusterings.scores:Sizes"},
    "clusterings.scores.matching": {"Matching": "clusterings:Matching"},
    "clusterings.scores.pairs": {"PairCounts": "clusterings:PairCounts"},
    "clusterings.tables.table": {"Margin": "clusterings.table:Margin", "Table": "clusterings:Table"},
    "symbolic.tracing": {"evaluate": "symbolic:evaluate"},
}
# The same for the names that `metrics` no longer has.
LEFT_METRICS = {
    "_checkable": "metrics.base:checkable",
    "_complement": "metrics.named:_complement",
    "balanced_tversky": "metrics.named:balanced_tversky",
    "dice_distance": "metrics.named:dice_distance",
    "tanimoto_distance": "metrics.named:tanimoto_distance",
}
# Today's fields of a moved class, from its old ones.
UPGRADES: dict[str, Callable[[State], State]] = {
    "Comparison": lambda state: {"_dropped_label": None, **state},
    "Table": lambda state: {"_margins": state.pop("margins"), **state},
}


def register_moved_modules() -> None:
    """Add a stand-in for each module that is gone."""
    for name, places in GONE.items():
        forward(sys.modules.setdefault(f"gpusim.{name}", ModuleType(f"gpusim.{name}")), places)


def forward(module: ModuleType, places: dict[str, str]) -> None:
    """Let `module` answer to these names. Each is imported only when a pickle asks for it."""
    vars(module)["__getattr__"] = partial(_find, module.__name__, places)


def _find(module: str, places: dict[str, str], name: str) -> Any:
    if name not in places:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    place, _, attribute = places[name].partition(":")
    found = getattr(import_module(f"gpusim.{place}"), attribute)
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
