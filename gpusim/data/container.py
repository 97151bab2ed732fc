"""What `Fingerprints`, `CountFingerprints` and `Vectors` share: rows that never change, with ids and columns."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np

from .. import backend
from ..backend import Array, DeviceOption, Placement, namespace
from .columns import NO_COLUMNS, Columns
from .fp_types import require_one_type
from .ids import Ids, StoredIds, ids_at, listed_ids, look_up, row_of_id

if TYPE_CHECKING:
    from ..metrics import MetricOption

# What tab completion offers. The other attributes are for the engines.
PUBLIC_NAMES = {
    *("shape", "ids", "fp_type", "device", "nbytes", "to", "concatenate", "prepare", "save"),
    *("columns", "with_columns", "rows_of"),
    *("from_dense", "from_packed", "from_rdkit", "to_dense", "to_scipy"),
    *("n_bits", "counts", "words", "indptr", "keys", "values", "data"),
}

Prepared = TypeVar("Prepared")
Arrays = tuple[Array, ...]


def _public(names: Iterable[str]) -> list[str]:
    return [name for name in names if name in PUBLIC_NAMES or name.startswith("__")]


class _ListsPublicNames(type):
    def __dir__(cls) -> list[str]:
        return _public(super().__dir__())


class Container(metaclass=_ListsPublicNames):
    """Rows of one width, on the host or on a GPU. A subclass says only how its arrays hold them.

    It is not an `ABC`, whose slower `isinstance` would show in a small search.
    """

    unit: ClassVar[str] = "features"  # what the width counts
    ndim = 2
    is_sparse = False  # whether the rows are a SciPy matrix

    shape: tuple[int, int]
    ids: Ids
    columns: Columns = NO_COLUMNS
    fp_type: str | None
    # Set on a part of a saved library that a Dask worker has opened: pickling sends this call instead of the rows.
    reopen: Callable[[], "Container"] | None = None
    _prepared: dict[Hashable, Any]
    # Set by gpusim/__init__.py.
    _write_library: ClassVar[Callable[..., None]]
    _prepare: ClassVar[Callable[..., None]]

    def _hold(self, *arrays: Array) -> int:
        """Store these arrays, which are already validated, and return their number of rows."""
        raise NotImplementedError

    @property
    def arrays(self) -> Arrays:
        """The arrays that hold the rows, as `assemble` takes them."""
        raise NotImplementedError

    def _take(self, rows: slice | Array) -> Arrays:
        """The arrays of some rows: a slice, or row numbers that are in range and live where the rows do."""
        return (self.arrays[0][rows],)

    @classmethod
    def _join(cls, parts: list[Arrays], placement: Placement) -> Arrays:
        return (placement.home.concatenate([placement.deliver(arrays[0]) for arrays in parts]),)

    def _set(self, arrays: Arrays, width: int, ids: Ids, fp_type: str | None) -> None:
        self.shape, self.ids, self.fp_type, self._prepared = (self._hold(*arrays), width), ids, fp_type, {}
        self.columns, self.reopen = NO_COLUMNS, None
        if ids is not None and len(ids) != self.shape[0]:
            raise ValueError(f"ids has {len(ids)} entries for {self.shape[0]} rows")

    @classmethod
    def assemble(
        cls, arrays: Arrays, width: int, ids: Ids = None, fp_type: str | None = None, columns: Columns = NO_COLUMNS
    ) -> Self:
        """A container of arrays and ids that are known to be valid. Nothing is copied or checked."""
        self = cls.__new__(cls)
        self._set(arrays, width, ids, fp_type)
        self.columns = columns
        return self

    @classmethod
    def concatenate(cls, parts: Iterable[Self]) -> Self:
        """The rows of sets with one width, one type and the same columns, in order. It has ids if every part has."""
        parts = list(parts)
        kind = cls.kind()
        if not parts or not all(isinstance(part, kind) for part in parts):
            raise TypeError(f"parts must be one or more {kind.__name__}, and nothing else")
        fp_type = next((part.fp_type for part in parts if part.fp_type), None)
        for part in parts:
            require_one_type(fp_type, part.fp_type, ("one part", "another"))
        parts = [part for part in parts if part.shape != (0, 0)] or parts  # an empty file may state no width
        if len(widths := {part.shape[1] for part in parts}) > 1:
            raise ValueError(f"the parts mix widths of {sorted(widths)} {cls.unit}; make them all the same way")
        ids = None if any(part.ids is None for part in parts) else [name for part in parts for name in part.ids or ()]
        columns = Columns.concatenate([part.columns for part in parts if len(part)] or [parts[0].columns])
        placement = backend.place("auto", *(part.anchor for part in parts))
        with placement.active():
            arrays = cls._join([part.arrays for part in parts], placement)
            return kind.assemble(arrays, widths.pop(), ids, fp_type, columns)

    @classmethod
    def kind(cls) -> type[Self]:
        """Which of the three containers this is."""
        return next(base for base in cls.__mro__ if Container in base.__bases__)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Any) -> Self:
        if isinstance(key, tuple) and len(key) == 2 and (key[1] is ... or _is_whole(key[1])):
            key = key[0]  # as scikit-learn takes rows
        if isinstance(key := backend.as_scalar(key), int | np.integer):
            if not -len(self) <= key < len(self):
                raise IndexError(f"index {key} is out of range for {len(self)} rows")
            start = int(key) % len(self)
            key = slice(start, start + 1)
        anchor = self.anchor
        with backend.place("auto", anchor).active():
            if isinstance(key, slice):
                return self._like(self._take(key))._as_rows(self, key)
            rows = _row_numbers(key, len(self))
            return self._like(self._take(backend.move(rows, namespace(anchor))))._as_rows(self, rows)

    def _like(self, arrays: Arrays) -> Self:
        """Other rows of this kind, width and type, with no ids or columns."""
        return self.kind().assemble(arrays, self.shape[1], None, self.fp_type)

    def _as_rows(self, whole: "Container", rows: slice | np.ndarray) -> Self:
        """Give this new container the ids and columns of these rows of `whole`."""
        if whole.ids is not None:
            self.ids = whole.ids[rows] if isinstance(rows, slice) else ids_at(whole.ids, rows)
        self.columns = whole.columns.take(rows)
        return self

    def __dir__(self) -> list[str]:
        return _public(super().__dir__())

    def __repr__(self) -> str:
        return f"<{self.kind().__name__}: {len(self):,} × {self.shape[1]:,} {self.unit} on {self.device}>"

    def __sizeof__(self) -> int:
        # Dask's memory accounting reads this. A search's layout is as large as the rows, a short id or cell takes about
        # 64 bytes, and a part that can be reopened from its file counts as nothing.
        return 0 if self.reopen else 2 * self.nbytes + 64 * len(self) * ((self.ids is not None) + len(self.columns))

    def __reduce__(self) -> tuple[Any, ...]:
        if self.reopen:
            return self.reopen, ()
        return self.kind().assemble, (self.arrays, self.shape[1], self.ids, self.fp_type, self.columns)

    @property
    def anchor(self) -> Array:
        """An array that lives where the rows do, for `backend.place`. Unlike `arrays`, it never reads a file."""
        return self.arrays[0]

    @property
    def nbytes(self) -> int:
        """The size of the rows, without their ids and columns."""
        return sum(array.nbytes for array in self.arrays)

    @property
    def device(self) -> str:
        """Where the rows live: "cpu" or "cuda"."""
        return "cuda" if backend.on_device(self.anchor) else "cpu"

    def to(self, device: DeviceOption) -> Self:
        """These rows on "cpu", on "cuda:N", or on "cuda", which is any GPU."""
        if device is not None and backend.device_name(device) == self.device:
            return self
        if self.is_sparse:
            raise ValueError("sparse Vectors stay on the host; make them dense, or CountFingerprints, to move them")
        arrays = tuple(backend.to_device(array, device) for array in self.arrays)
        with backend.place("auto", *arrays).active():
            return self if arrays[0] is self.anchor else self._like(arrays).labelled(self.ids, self.columns)

    def prepare(self, metric: "MetricOption" = "tanimoto", *, device: DeviceOption = None) -> Self:
        """Index the rows and load the kernels now, so that no later search with `metric` waits. Returns self.

        That takes seconds the first time on a machine, and a fraction of one once the kernels are cached.
        """
        Container._prepare(self, metric, device)
        return self

    def labelled(self, ids: Ids, columns: Columns) -> Self:
        """A view of the same rows, and of what is prepared for them, with other ids and columns."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), ids=ids, columns=columns, reopen=None)
        return twin

    def without_ids(self) -> Self:
        """A view of the bare rows, with no ids or columns to slow indexing down."""
        return self.labelled(None, NO_COLUMNS)

    def with_columns(self, columns: Any) -> Self:
        """The same rows, not copied, with these columns added or replaced.

        `columns` is a data frame, or maps each name to one number or string for each row, in the rows' order.
        A name that maps to None is dropped. A missing number becomes NaN, and a missing string "".

        Examples
        --------
        >>> import gpusim
        >>> rows = gpusim.Vectors([[1.0, 2.0], [3.0, 4.0]]).with_columns({"price": [12.5, 8.0]})
        >>> rows[1].columns["price"]
        array([8.])
        """
        return self.labelled(self.ids, self.columns.updated(columns, len(self), self.ids))

    def rows_of(self, ids: Any) -> np.ndarray:
        """The row indices of these ids, or of one id. One that is absent, or that several rows have, is an error.

        Examples
        --------
        >>> import gpusim
        >>> gpusim.Vectors([[1.0], [2.0], [3.0]], ids=["a", "b", "c"]).rows_of(["c", "a"])
        array([2, 0])
        """
        if self.ids is None:
            raise ValueError("the rows have no ids; give them some with ids=, or index them by number")
        if isinstance(self.ids, StoredIds):
            return self.ids.rows_of(ids)
        if self._prepared.get("row of id", [None])[0] is not self.ids:  # views share the cache, but not their ids
            self._prepared["row of id"] = self.ids, row_of_id(self.ids, range(len(self)))
        return look_up(listed_ids(ids), self._prepared["row of id"][1], self.ids)

    @property
    def is_in_parts(self) -> bool:
        """Whether jobs should take the rows a part at a time, as for a saved library that does not fit in memory."""
        return False

    def parts(self) -> Iterator[tuple[slice, Self]]:
        """Consecutive spans of the rows, each with its container. There is just one, unless `is_in_parts`."""
        yield slice(0, len(self)), self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the rows, ids, columns and type to a .gpusim file, whole or not at all. `gpusim.load` opens it."""
        Container._write_library(path, [self])

    def prepared(self, key: Hashable, build: Callable[[Self], Prepared]) -> Prepared:
        """`build(self)`, cached under `key`. Engines keep their own layouts of the rows here."""
        if key not in self._prepared:
            self._prepared[key] = build(self)
        return self._prepared[key]


def frozen(array: Array) -> Array:
    """The array in C order, and read-only if it is NumPy's: CuPy has no such flag."""
    if backend.on_device(array):
        return namespace(array).ascontiguousarray(array)
    array = np.ascontiguousarray(array)
    array.setflags(write=False)
    return array


def _is_whole(key: Any) -> bool:
    return isinstance(key, slice) and key == slice(None)


def _row_numbers(key: Any, n_rows: int) -> np.ndarray:
    if isinstance(key, str):
        raise TypeError(
            f"index by row number: rows[rows.rows_of({key!r})] takes an id, and rows.columns[{key!r}] a column"
        )
    rows = None if isinstance(key, tuple) else backend.to_host(backend.as_array(key, "the index"))
    if rows is None or rows.ndim > 1 or (rows.size and rows.dtype.kind not in "biu"):
        raise TypeError("index by row, with a number, a slice, a 1-D index array or a mask")
    if rows.dtype.kind == "b":
        if rows.shape != (n_rows,):
            raise IndexError(f"the mask has {rows.size} entries for {n_rows} rows")
        return np.flatnonzero(rows)
    if rows.size and not -n_rows <= int(rows.min()) <= int(rows.max()) < n_rows:  # CuPy would wrap around
        raise IndexError(f"an index is out of range for {n_rows} rows")
    return rows.astype(np.int64).ravel() % max(n_rows, 1)
