"""How the lines of a table split into cells."""

import csv
import re
from collections.abc import Callable

from .cells import unquote

SPACES = " "  # as a separator: tabs on lines that have one, else runs of spaces
NO_SEPARATOR = "\x01"  # no text holds it
SEPARATOR_NAMES = {"tab": "\t", "comma": ",", "semicolon": ";", "|": "|", "space": SPACES, "none": NO_SEPARATOR}
MAX_CELL_LINES = 10_000

_INSIDE = r'(?:[^"]++|"")*+'  # of quotation marks
_EXTENSION = r"\|[^|]*\|(?!\S)"  # ChemAxon's, which is part of the SMILES before it
QUOTED_WORD = re.compile(rf'(?<!\S)"{_INSIDE}"(?!\S)')
_WORD = re.compile(rf'"({_INSIDE})"(?!\S)|(\S+(?: +{_EXTENSION})?)')
_BARE_WORD = re.compile(rf"()(\S+(?: +{_EXTENSION})?)")
_AFTER_EMPTY_CELL = re.compile(r"\t\S+\s*")  # where a tab before several words only indents them
_TAB_BEFORE_EXTENSION = re.compile(rf"\t(?={_EXTENSION})")


def separator_of(text: str) -> str:
    """The separator that a user named."""
    separator = SEPARATOR_NAMES.get(text.lower(), "\t" if text == r"\t" else text)
    if len(separator) != 1 or separator in '"\r\n':
        raise ValueError(f"separator must be tab, comma, semicolon, space, none or one character, not {text!r}")
    return separator


class Dialect:
    """A separator, and whether quotation marks quote. They do so only around a whole cell: elsewhere they are text."""

    def __init__(self, separator: str, quotes: bool = True) -> None:
        self.separator, self.quotes = separator, quotes
        self.mark = "\t" if separator == SPACES else separator
        mark = re.escape(self.mark)
        unclosed, last = rf' *"{_INSIDE}\Z', rf' *"{_INSIDE}(?:" *)?\Z'
        self._cell = re.compile(rf'(?: *"({_INSIDE})" *|([^{mark}]*)){mark}')
        self._unclosed = re.compile(rf'(?:(?!{last})(?: *"{_INSIDE}" *|[^{mark}]*){mark})*+{unclosed}')
        self._closing = re.compile(rf'{_INSIDE}"( *(?:{mark}|\Z))?')

    def splits_at_spaces(self, line: str) -> bool:
        return self.separator == SPACES and "\t" not in line.strip() and not _AFTER_EMPTY_CELL.fullmatch(line)

    def split(self, line: str, max_words: int = 0) -> list[str]:
        """The cells, unstripped. Where spaces separate them, cell number `max_words` is the rest of the line."""
        if self.splits_at_spaces(line):
            return self._words(line, max_words)
        if self.separator == SPACES and "\t|" in line:
            line = _TAB_BEFORE_EXTENSION.sub(" ", line)
        if not (self.quotes and '"' in line):
            return line.split(self.mark)
        return [bare or quoted.replace('""', '"') for quoted, bare in self._cell.findall(line + self.mark)]

    def _words(self, line: str, max_words: int) -> list[str]:
        if '"' not in line and "|" not in line:
            return line.split(None, max_words - 1)
        words: list[str] = []
        for word in (_WORD if self.quotes else _BARE_WORD).finditer(line):
            if len(words) == max_words - 1 and line[word.end() :].strip():
                return [*words, unquote(line[word.start() :]) if self.quotes else line[word.start() :]]
            words.append(word[2] or word[1].replace('""', '"'))
        return words

    def split_evenly(self, lines: list[str], width: int) -> list[str] | None:
        """All the cells of lines that have `width` each, far sooner than by `split`. None if they are not so plain."""
        has_tabs = self.separator == SPACES and not self.splits_at_spaces(lines[0])
        mark = "\t" if has_tabs else self.separator
        # One call splits the whole block, in which a cell of NUL stands for each line break.
        text = f"{mark}\0{mark}".join(lines)
        if text.count("\0") >= len(lines) or (self.separator == SPACES and ("|" in text or has_tabs < ("\t" in text))):
            return None
        if self.quotes and '"' in text:
            try:
                cells = next(csv.reader([text], delimiter=mark, skipinitialspace=True, strict=True))
            except csv.Error:
                return None
        else:
            cells = text.split(None if mark == SPACES else mark)
        breaks = slice(width, None, width + 1)
        if len(cells) != len(lines) * (width + 1) - 1 or cells[breaks].count("\0") != len(lines) - 1:
            return None
        del cells[breaks]
        return cells

    def quoted_lines(self, line_at: Callable[[int], str | None], start: int) -> int:
        """How many lines the row at `start` takes, if its quotation marks hold line breaks. With a stray mark, 1."""
        rest, count = line_at(start) or "", 1
        if not self.quotes or self.splits_at_spaces(rest):
            return 1
        while '"' in rest and self._unclosed.match(rest):
            closed, closing = count, None
            while not closing and count < MAX_CELL_LINES and (line := line_at(start + count)) is not None:
                closing, count = self._closing.match(line), count + 1
            if not closing or closing[1] is None:
                return closed
            rest = closing.string[closing.end() :]
        return count
