"""The library of `gpusim search`: its files' rows, with the kept columns and a mask of those that may be hits."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..data.columns import NO_COLUMNS
from ..data.container import Container
from ..data.ids import IdSet, ids_at
from .filters import RowFilter
from .inputs import InputFiles, VectorFile, concatenated, numbered


class Candidates(NamedTuple):
    file: VectorFile
    where: np.ndarray | None


class LibraryFiles:
    def __init__(self, files: InputFiles, paths: Sequence[str], keep: Sequence[str], allowed: RowFilter) -> None:
        self.files, self.paths, self.keep, self._allowed = files, paths, keep, allowed
        self._columns, self._held = allowed.needs(keep), dict[str, VectorFile]()

    def _candidates(self, file: VectorFile) -> Candidates:
        return Candidates(file.keeping(self.keep), self._allowed.mask(file))

    @property
    def is_mapped(self) -> bool:
        """Whether it is one file, which takes no memory."""
        return len(self.paths) == 1 and self.files.is_mapped(self.paths[0]) and not self._held

    def whole(self) -> Candidates:
        candidates = self._candidates(self.files.joined(self.paths, self._columns))
        self._allowed.finish()
        return candidates

    def _pieces(self, read: Callable[[str, Sequence[str]], Iterator[VectorFile]]) -> Iterator[VectorFile]:
        held = self._held
        return numbered(
            chain.from_iterable([held[path]] if path in held else read(path, self._columns) for path in self.paths)
        )

    def pieces(self, are_small: bool = False) -> Iterator[Candidates]:
        """In bounded memory. A mapped file is one piece, unless they `are_small`."""
        yield from map(self._candidates, self._pieces(self.files.pieces if are_small else self.files.streamed))
        self._allowed.finish()

    def where(self) -> np.ndarray | None:
        """One mask for all the files."""
        return np.concatenate([np.asarray(piece.where) for piece in self.pieces()]) if self._allowed else None

    def rows_of(self, ids: Sequence[str]) -> VectorFile:
        """The rows with these ids, as queries. Files that would be slow to read twice, or pipes, stay in memory."""
        for path in self.paths:
            if not (self.files.is_file(path) and self.files.formats[path] in ("fps", "npy", "gpusim")):
                self._held[path] = self.files.whole(path, self._columns)
        parts = []
        for file in self._pieces(self.files.streamed):
            rows, positions = file.rows_with(IdSet(ids))
            if len(rows):
                assert isinstance(file.rows, Container)
                names = ids_at(ids, positions)
                parts.append(VectorFile(file.path, file.rows.without_ids()[rows].labelled(names, NO_COLUMNS)))
        times = Counter(name for part in parts for name in part.ids)
        for name in ids:
            if times[name] != 1:
                cause = f"{times[name]:,} rows have" if times[name] else "no row has"
                advice = "; give its SMILES with --query" * bool(times[name])
                raise ValueError(f"--query-id: {cause} the id {name!r}{advice}")
        found = concatenated(parts).rows
        assert isinstance(found, Container)
        return VectorFile("--query-id", found[found.rows_of(ids)])
