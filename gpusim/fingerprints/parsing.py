"""Molecules from SMILES and from molfiles, by RDKit, or the cause why there is none."""

from __future__ import annotations

import re
from contextlib import AbstractContextManager
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING

from ..fp_types import Recipe
from ..runtime.extras import import_extra

if TYPE_CHECKING:
    from rdkit.Chem import Mol, SmilesParserParams

# RDKit cannot be interrupted within a molecule, and takes a few seconds on one of these. Atom pairs take cubic time.
MAX_ATOMS = {"morgan": 10_000, "path": 10_000, "maccs": 10_000, "torsion": 5_000, "atom_pair": 1_500}
_ATOM = re.compile(r"\[[^\[\]]*\]|[BCNOPSFIbcnops*]")
_SMILES = re.compile(
    r"(?:\[[^\[\]\s]+\]|Cl|Br|[BCNOPSFIbcnops*])(?:\[[^\[\]\s]+\]|[-BCNOPSFIbcnopslr*\d()=#$:/\\.%~<>])*+"
)
# Where RDKit's perception of stereochemistry can change an atom: extensions, and centres other than carbon.
_STEREO_MATTERS = re.compile(r"\||(?<!\[C)(?<!\[C@)@")


def _chem() -> ModuleType:
    return import_extra("rdkit.Chem", "rdkit", "reading molecules")


def quiet() -> AbstractContextManager[object]:
    """The context in which RDKit prints nothing."""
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


def _chemistry_fault(unchecked: Mol | None, otherwise: str) -> str:
    problems = () if unchecked is None else _chem().DetectChemistryProblems(unchecked)
    return " ".join(problems[0].Message().split())[:120] if problems else otherwise


def looks_like_smiles(text: str) -> bool:
    """Whether the text is made as a SMILES is, which is quick to tell. It may still be no molecule."""
    smiles, has_extension, extension = text.partition(" |")
    return bool(_SMILES.fullmatch(smiles.rstrip())) and (not has_extension or extension.endswith("|"))


def is_smiles(text: str) -> bool:
    """Whether the text is SMILES in syntax. Its chemistry, which takes far longer to check, may be wrong."""
    if not (text.isascii() and looks_like_smiles(text)):
        return False
    with quiet():
        return len(text) > MAX_ATOMS["morgan"] or _chem().MolFromSmiles(text, _settings(False)) is not None


class SmilesParser:
    """Gives the molecule of a SMILES, as far as `recipe` looks at it, or the cause why there is none."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._chem, self._limit = recipe, _chem(), MAX_ATOMS[recipe.kind]
        self._needs_stereo = bool(recipe.settings.get("includeChirality"))

    def __call__(self, smiles: str) -> Mol | str:
        if not smiles:  # RDKit takes the empty string for a molecule
            return "the SMILES is missing"
        if len(smiles) > self._limit and (fault := size_fault(len(_ATOM.findall(smiles.split(" |")[0])), self._recipe)):
            return fault
        chem, molecule = self._chem, None
        if smiles.isascii() and smiles.isprintable():  # RDKit drops other characters from either end
            molecule = chem.MolFromSmiles(smiles, _settings(False))
        if molecule is not None and molecule.GetNumAtoms():
            # A third of RDKit's time goes on stereochemistry, and on looking for hydrogen atoms to remove.
            is_plain = not (self._needs_stereo or _STEREO_MATTERS.search(smiles))
            is_plain = is_plain and molecule.GetNumAtoms() == molecule.GetNumHeavyAtoms()
            if is_plain and not chem.SanitizeMol(molecule, catchErrors=True):
                return molecule
            if (checked := chem.MolFromSmiles(smiles, _settings(True))) is not None:
                return checked
            molecule = chem.MolFromSmiles(smiles, _settings(False))
        return f"RDKit cannot parse {smiles[:80]!r}: {_chemistry_fault(molecule, 'this is not SMILES syntax')}"


class MolfileParser:
    """Gives the molecule of a molfile's text, or the cause why there is none."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._chem = recipe, _chem()

    def __call__(self, text: str) -> Mol | str:
        chem = self._chem
        # Each atom has a line.
        is_large = text.count("\n") > MAX_ATOMS[self._recipe.kind]
        unchecked = chem.MolFromMolBlock(text, sanitize=False) if is_large else None
        if unchecked is not None and (fault := size_fault(unchecked.GetNumHeavyAtoms(), self._recipe)):
            return fault
        if (molecule := chem.MolFromMolBlock(text)) is not None:
            return molecule if molecule.GetNumAtoms() else "the record has no atoms"
        cause = _chemistry_fault(chem.MolFromMolBlock(text, sanitize=False), "this is not a molfile")
        return f"RDKit cannot parse the record: {cause}"
