"""--where, --only and --exclude: which rows of a file a command may choose. A filter is data, and never run as code."""

import operator
import re
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain, compress
from typing import Any

import click
import numpy as np

from ..data.columns import TEXT, WHOLE, Cells, Column, as_type, first_text, number_types
from ..data.ids import IdSet
from ..io.id_lists import read_id_list
from ..io.source import Source
from ..runtime.threads import spans
from .inputs import VectorFile, tell
from .options import INPUT, bundle, parsed_by

COMPARISONS = {"<=": operator.le, ">=": operator.ge, "==": operator.eq, "!=": operator.ne}
COMPARISONS |= {"<": operator.lt, ">": operator.gt, "=": operator.eq}
ROWS_AT_ONCE = 1 << 18  # so that a saved column of text is never all in memory
_QUOTED = r"\"[^\"]*\"|'[^']*'"
_CONDITION = re.compile(rf"({_QUOTED}|[^<>=!]+?)\s*({'|'.join(COMPARISONS)})\s*({_QUOTED}|[^\s\"'=].*)")
_SEVERAL = re.compile(r"[<>]|[=!]=|\s(and|or|&+|\|+)\s", re.IGNORECASE)
_FLAGS = {"true": True, "false": False}


def _unquoted(text: str) -> str:
    return text[1:-1] if re.fullmatch(_QUOTED, text) else text


class Condition:
    """One --where: a column, a comparison and a value, which is text if it is no number or is in quotation marks."""

    def __init__(self, given: str) -> None:
        if not (parts := _CONDITION.fullmatch(given.strip())):
            raise ValueError(f"{given!r} is not a column, one of < <= == != >= >, and a value, such as 'price<100'")
        name, comparison, value = parts.groups()
        if value == _unquoted(value) and _SEVERAL.search(value):
            raise ValueError(
                f"{given!r} is more than one comparison; give --where for each, or quote a value that is text"
            )
        self.given, self.name, self._text = given, _unquoted(name), _unquoted(value)
        self._compare = COMPARISONS[comparison]
        types = number_types(value)
        self._number = int(value) if WHOLE in types else float(value) if types else None
        self._met_numbers = self._met_text = self._has_passed = False
        self._example: str | None = None  # of the column's text

    def _error(self, cause: str) -> ValueError:
        return ValueError(f"--where {self.given!r} compares {cause}")

    def test(self, column: Column) -> np.ndarray:
        """Which cells of a part of the column pass. An empty one is neither less nor more than anything."""
        values = as_type(self.name, column, column.dtype)
        passes = self._passes(column, values)
        self._has_passed |= bool(passes.any())
        if self._example is None and values.dtype == TEXT:
            self._example = next(filter(None, values), None)
        return passes

    def _passes(self, column: Column, values: np.ndarray) -> np.ndarray:
        if values.dtype == bool and self._text.lower() in _FLAGS:
            return self._compare(values, _FLAGS[self._text.lower()])
        is_empty = values == "" if values.dtype == TEXT else np.isnan(values)
        if self._number is not None:
            if values.dtype == TEXT:
                raise self._error(self._text_with_number(values))
            with np.errstate(over="ignore"):  # a number too large for the column's type compares as infinity
                return self._compare(values, self._number)
        if values.dtype != TEXT:
            self._met_numbers |= bool(self._text) and not is_empty.all()
            values = column.texts if isinstance(column, Cells) else np.where(is_empty, "", "0")
        else:
            self._met_text = True
        is_order = self._compare not in (operator.eq, operator.ne)
        return self._compare(values, self._text) & ~(is_empty & is_order)

    def _text_with_number(self, texts: np.ndarray) -> str:
        odd = f", which holds {text!r:.60}," if (text := first_text(texts)) else ""
        return (
            f"text with a number: the column {self.name!r}{odd} is text; correct or empty the cells that are no "
            f'numbers, or write "{self._text}" in quotation marks to compare text'
        )

    def finish(self) -> None:
        """Only a file's end shows that a column has no text."""
        if self._met_numbers and not self._met_text:
            cause = f"{self._text!r} is text, and the column {self.name!r} is numeric"
            raise self._error(f"text with numbers: {cause}")
        if self._example and not self._has_passed:  # its spelling may differ
            tell(f"--where {self.given!r}", f"no cell passes; the column has text such as {self._example!r:.60}")


# Commands take these among `**reading`, and hand them to `RowFilter`.
filter_options = bundle(
    click.option(
        "--where",
        type=parsed_by(Condition),
        metavar="'price<100'",
        multiple=True,
        help="Choose only among the rows that pass: a column, a comparison and a value. It may be given many times.",
    ),
    click.option("--only", type=INPUT, multiple=True, help="Choose only among the ids in this file."),
    click.option("--exclude", type=INPUT, multiple=True, help="Never choose the ids in this file."),
    click.option("--skip-unknown", is_flag=True, help="Go on if those files list ids that no row has."),
)


class _IdList:
    def __init__(self, option: str, paths: Sequence[str], encoding: str | None) -> None:
        sources = [Source(path, encoding) for path in paths]
        self.name = f"{option} {', '.join(map(str, sources))}"
        ids = list(chain.from_iterable(read_id_list(source, partial(tell, source)) for source in sources))
        self._wanted, self._is_found = IdSet(ids), np.zeros(len(ids), bool)

    def test(self, file: VectorFile) -> np.ndarray:
        mask, (rows, positions) = np.zeros(len(file.rows), bool), file.rows_with(self._wanted)
        mask[rows] = self._is_found[positions] = True
        return mask

    def finish(self, skip_unknown: bool) -> None:
        unseen = self._wanted.ids[~self._is_found].tolist()  # with the repeats of ids that were found
        if unknown := dict.fromkeys(compress(unseen, ~self._is_found[self._wanted.positions(unseen)])):
            share = f"{len(unknown):,} of {len(set(self._wanted.ids)):,}"
            cause = f"{self.name}: {share} ids are on no row, such as {next(iter(unknown))!r:.80}"
            if not skip_unknown:
                raise ValueError(f"{cause}\nCorrect the list, or go on without them with --skip-unknown.")
            click.echo(f"Note: {cause}.", err=True)


class RowFilter:
    """All of a command's filters. They test a library a piece at a time, and `finish` follows the last."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._conditions: Sequence[Condition] = options["where"]
        self._only = _IdList("--only", options["only"], options["encoding"]) if options["only"] else None
        self._excluded = _IdList("--exclude", options["exclude"], options["encoding"]) if options["exclude"] else None
        self._skip_unknown, self._has_rows = options["skip_unknown"], False
        if self._skip_unknown and not (self._only or self._excluded):
            raise click.UsageError("--skip-unknown applies only to --only and --exclude")

    @staticmethod
    def paths(options: dict[str, Any]) -> list[str]:
        return [*options["only"], *options["exclude"]]

    def __bool__(self) -> bool:
        return bool(self._conditions or self._only or self._excluded)

    def needs(self, keep: Iterable[str]) -> list[str]:
        """The columns to read: those to keep, and those to test."""
        return list(dict.fromkeys([*keep, *(condition.name for condition in self._conditions)]))

    def mask(self, file: VectorFile) -> np.ndarray | None:
        """Which rows pass; None if there is no filter."""
        if not self:
            return None
        mask = self._only.test(file) if self._only else np.ones(len(file.rows), bool)
        if self._excluded:
            mask &= ~self._excluded.test(file)
        for condition in self._conditions:
            for rows in spans(len(mask), ROWS_AT_ONCE):
                mask[rows] &= condition.test(file.columns.stored[condition.name][rows])
        self._has_rows |= bool(mask.any())
        return mask

    def finish(self) -> None:
        for condition in self._conditions:
            condition.finish()
        for ids in filter(None, (self._only, self._excluded)):
            ids.finish(self._skip_unknown)
        if self and not self._has_rows:
            click.echo("Warning: no row passes the filters.", err=True)
