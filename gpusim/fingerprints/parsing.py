"""Molecules from SMILES and from molfiles, by RDKit. An invalid text gives the reason instead."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, ClassVar

from ..data.columns import SMILES
from ..data.fp_types import Recipe
from ..runtime import import_extra

if TYPE_CHECKING:
    from rdkit.Chem import Mol, SmilesParserParams

# RDKit cannot be interrupted within a molecule, and takes a few seconds on one of these. Atom pairs take cubic time.
MAX_ATOMS = {"morgan": 10_000, "path": 10_000, "maccs": 10_000, "torsion": 5_000, "atom_pair": 1_500}
_ATOM = re.compile(r"\[[^\[\]]*\]|[BCNOPSFIbcnops*]")
_SMILES = re.compile(
    r"(?:\[[^\[\]\s]+\]|Cl|Br|[BCNOPSFIbcnops*])(?:\[[^\[\]\s]+\]|[-BCNOPSFIbcnopslr*\d()=#$:/\\.%~<>])*+"
)
# SMILES that need RDKit's full parsing: with hydrogen atoms, CXSMILES extensions, or stereocentres other than carbon.
_MAY_NEED_ALL = re.compile(r"\[H|\||@(?<!\[C@)(?<!\[C@@)")


def _chem() -> ModuleType:
    return import_extra("rdkit.Chem", "rdkit", "reading molecules")


def quiet() -> AbstractContextManager[object]:
    """A context in which RDKit prints nothing."""
    return import_extra("rdkit.rdBase", "rdkit", "reading molecules").BlockLogs()


@cache
def _settings(is_checked: bool) -> SmilesParserParams:
    settings = _chem().SmilesParserParams()
    settings.parseName = False  # or "CC O" would be ethane named O
    settings.sanitize = settings.removeHs = is_checked
    return settings


def size_fault(n_atoms: int, recipe: Recipe) -> str | None:
    if n_atoms > (limit := MAX_ATOMS[recipe.kind]):
        return f"the molecule has {n_atoms:,} atoms, and the limit for {recipe.kind} fingerprints is {limit:,}"
    return None


def looks_like_smiles(text: str) -> bool:
    """A quick test of whether the text has the characters of a SMILES. It may still be invalid."""
    smiles, has_extension, extension = text.partition(" |")
    return bool(_SMILES.fullmatch(smiles.rstrip())) and (not has_extension or extension.endswith("|"))


def is_smiles(text: str) -> bool:
    """Whether the text is SMILES in syntax. Its chemistry, which takes far longer to check, may be wrong."""
    if not (text.isascii() and looks_like_smiles(text)):
        return False
    with quiet():
        return len(text) > MAX_ATOMS["morgan"] or _chem().MolFromSmiles(text, _settings(False)) is not None


class TextParser(ABC):
    """Turns a text into a molecule, perceiving only what `recipe` needs, or into the reason that it is invalid."""

    noun: ClassVar[str]  # what error messages call the texts
    writes_smiles = False  # whether the molecules' SMILES are wanted too

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._chem, self._limit = recipe, _chem(), MAX_ATOMS[recipe.kind]
        self._needs_stereo = self.writes_smiles or bool(recipe.settings.get("includeChirality"))

    @abstractmethod
    def __call__(self, text: str) -> Mol | str: ...

    @abstractmethod
    def _read(self, text: str, is_checked: bool) -> Mol | None:
        """RDKit's sanitized molecule if `is_checked`, and otherwise just the atoms and bonds as written."""

    def _molecule(self, text: str, may_be_plain: bool) -> Mol | None:
        """A quarter of RDKit's time goes on stereochemistry and on hydrogen atoms, which most jobs do not need."""
        if may_be_plain and not self._needs_stereo and (molecule := self._read(text, False)) is not None:
            is_plain = molecule.GetNumAtoms() == molecule.GetNumHeavyAtoms()
            if is_plain and not self._chem.SanitizeMol(molecule, catchErrors=True):
                return molecule
        return self._read(text, True)

    def _chemistry_fault(self, text: str) -> str | None:
        unchecked = self._read(text, False)
        problems = () if unchecked is None else self._chem.DetectChemistryProblems(unchecked)
        return " ".join(problems[0].Message().split())[:120] if problems else None


class SmilesParser(TextParser):
    noun = "SMILES"

    def _read(self, text: str, is_checked: bool) -> Mol | None:
        is_clean = text.isascii() and text.isprintable()  # RDKit drops other characters from either end
        return self._chem.MolFromSmiles(text, _settings(is_checked)) if is_clean else None

    def __call__(self, text: str) -> Mol | str:
        if not text:
            return "the SMILES is missing"
        if len(text) > self._limit and (fault := size_fault(len(_ATOM.findall(text.split(" |")[0])), self._recipe)):
            return fault
        molecule = self._molecule(text, not _MAY_NEED_ALL.search(text))
        if molecule is not None and molecule.GetNumAtoms():
            return molecule
        return f"RDKit cannot parse {text[:80]!r}: {self._chemistry_fault(text) or 'this is not SMILES syntax'}"


class MolfileParser(TextParser):
    noun = "records"

    def _read(self, text: str, is_checked: bool) -> Mol | None:
        return self._chem.MolFromMolBlock(text, is_checked, is_checked)

    def __call__(self, text: str) -> Mol | str:
        unchecked = self._read(text, False) if text.count("\n") > self._limit else None  # each atom has a line
        if unchecked is not None and (fault := size_fault(unchecked.GetNumHeavyAtoms(), self._recipe)):
            return fault
        if (molecule := self._molecule(text, " H " not in text)) is not None:
            return molecule if molecule.GetNumAtoms() else "the record has no atoms"
        return f"RDKit cannot parse the record: {self._chemistry_fault(text) or 'this is not a molfile'}"


class _MolfileToSmiles(MolfileParser):
    writes_smiles = True


def molfile_parser(keep: Iterable[str]) -> type[MolfileParser]:
    """The parser for an SD file of which these columns are kept."""
    return _MolfileToSmiles if SMILES in map(str.lower, keep) else MolfileParser
