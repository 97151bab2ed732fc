"""The containers of a saved library, which check the file before they read from it.

Bits have their own container, in `fingerprints.planes`, since searches read them without assembling their rows.
"""

from typing import Any

import numpy as np

from ...data.container import Arrays, Container
from ...fingerprints import CountFingerprints
from ...rows import Vectors
from .archive import MappedArray


class _FileArray:
    """A container's attribute that gives its array only once the file is known to be sound."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, rows: Any, owner: type) -> Any:
        if rows is None:
            return self
        rows._file.archive.require_unchanged()
        if unchecked := rows._unchecked_rows:
            rows._file.read(min(unchecked[0], unchecked[-1]), max(unchecked[0], unchecked[-1]) + 1)
            rows._unchecked_rows = range(0)
        return vars(rows)[self._name]

    def __set__(self, rows: Any, array: Any) -> None:
        vars(rows)[self._name] = array


class _Mapped:
    """What mapped counts and reals share. A slice stays mapped, and any other index checks and copies its rows."""

    _file: MappedArray  # of the values
    _unchecked_rows: range  # of that array, if they are yet to be checked
    device = "cpu"

    @classmethod
    def assemble(cls: Any, *arguments: Any, **options: Any) -> Any:
        return cls.kind().assemble(*arguments, **options)  # new rows have no file

    def _plain(self: Any) -> Any:
        """The ordinary container over the same arrays, which checks nothing."""
        rows = object.__new__(self.kind())
        vars(rows).update(vars(self))
        del rows._file, rows._unchecked_rows
        return rows

    @property
    def anchor(self) -> np.ndarray:
        self._file.archive.require_unchanged()
        return self._plain().anchor

    @property
    def nbytes(self) -> int:
        return self._plain().nbytes

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, slice):
            return super().__getitem__(key)  # type: ignore[misc]
        self._file.archive.require_unchanged()
        return guarded(self._plain()[key], self._file, self._unchecked_rows[key])

    def _take(self: Any, rows: slice | np.ndarray) -> Arrays:
        self._file.archive.require_unchanged()
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        if unchecked := self._unchecked_rows:
            self._file.check(unchecked.start + unchecked.step * rows)
        return self._plain()._take(rows)

    def _like(self, arrays: Arrays) -> Any:
        return self._plain()._like(arrays)


class MappedCounts(_Mapped, CountFingerprints):
    indptr, keys, values = _FileArray(), _FileArray(), _FileArray()


class MappedVectors(_Mapped, Vectors):
    data = _FileArray()


def guarded(rows: Container, values: MappedArray, unchecked_rows: range = range(0)) -> Container:
    """Counts or reals over a file's arrays, as a container that checks the file whenever they are used."""
    twin: Any = object.__new__(MappedVectors if isinstance(rows, Vectors) else MappedCounts)
    vars(twin).update(vars(rows), _file=values, _unchecked_rows=unchecked_rows)
    return twin
