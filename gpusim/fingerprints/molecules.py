"""Fingerprints of molecules, made by RDKit on every core."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..data import frames
from ..data.container import Container
from ..data.fp_types import MACCS_BITS, Recipe, recipe_of
from ..data.ids import own_ids
from ..runtime.limits import require_memory
from ..runtime.processes import map_in_processes
from ..runtime.progress import Advance, ProgressOption, reporting, silent
from ..runtime.threads import run_tasks, spans
from .counted import CountFingerprints
from .packed import Fingerprints
from .parsing import SmilesParser, TextParser, quiet, size_fault

if TYPE_CHECKING:
    from rdkit.Chem import Mol

MoleculeRows = Fingerprints | CountFingerprints

# Ctrl-C waits for the batches under way, which must take well under a second.
BATCH_SIZES = {"morgan": 128, "atom_pair": 64, "torsion": 128, "path": 32, "maccs": 32}
_GENERATORS = {"morgan": "Morgan", "path": "RDKitFP", "atom_pair": "AtomPair", "torsion": "TopologicalTorsion"}


class Batch(NamedTuple):
    rows: MoleculeRows  # of the valid molecules
    faults: dict[int, str]  # why each other one is invalid, by its position in the batch
    smiles: list[str]  # of the valid molecules, if the parser writes them


@cache
def _vector_maker(recipe: Recipe) -> Callable[[Sequence[Mol]], Sequence[object]]:
    from rdkit.Chem import rdFingerprintGenerator as generators
    from rdkit.Chem.rdMolDescriptors import GetMACCSKeysFingerprint

    if recipe.kind == "maccs":
        return lambda molecules: list(map(GetMACCSKeysFingerprint, molecules))
    settings: dict[str, object] = {**recipe.settings, **({"fpSize": recipe.n_bits} if recipe.n_bits else {})}
    if settings.pop("useFeatures", 0):
        settings["atomInvariantsGenerator"] = generators.GetMorganFeatureAtomInvGen()
    generator = getattr(generators, f"Get{_GENERATORS[recipe.kind]}Generator")(**settings)
    if not recipe.counts:
        return generator.GetFingerprints
    return generator.GetCountFingerprints if recipe.n_bits else generator.GetSparseCountFingerprints


def rows_of(recipe: Recipe, molecules: Sequence[Mol]) -> MoleculeRows:
    """The fingerprints of molecules that are known to be valid."""
    if recipe.counts:
        return CountFingerprints.from_rdkit(_vector_maker(recipe)(molecules), fp_type=recipe.fp_type)
    if not molecules:
        return Fingerprints.from_dense(np.empty((0, recipe.n_bits), bool), fp_type=recipe.fp_type)
    rows = Fingerprints.from_rdkit(_vector_maker(recipe)(molecules), fp_type=recipe.fp_type)
    if recipe.kind == "maccs" and recipe.n_bits < MACCS_BITS:
        return Fingerprints.from_dense(rows.to_dense()[:, 1:], fp_type=recipe.fp_type)
    return rows


def joined(recipe: Recipe, parts: list[Any], ids: Sequence[Any] | None = None) -> MoleculeRows:
    """The rows of any number of batches, with these ids."""
    rows = parts[0].concatenate(parts) if parts else rows_of(recipe, [])
    return rows.assemble(rows.arrays, rows.shape[1], ids, rows.fp_type)


def _batch(recipe: Recipe, outcomes: list[Mol | str], writes_smiles: bool = False) -> Batch:
    from rdkit.Chem import MolToSmiles

    faults = {at: outcome for at, outcome in enumerate(outcomes) if isinstance(outcome, str)}
    valid = [outcome for outcome in outcomes if not isinstance(outcome, str)]
    return Batch(rows_of(recipe, valid), faults, list(map(MolToSmiles, valid)) if writes_smiles else [])


def _text_batch(recipe: Recipe, parser: type[TextParser], texts: Sequence[str]) -> Batch:
    with quiet():
        return _batch(recipe, list(map(parser(recipe), texts)), parser.writes_smiles)


def fingerprint_texts(
    recipe: Recipe, parser: type[TextParser], batches: Iterable[Sequence[str]]
) -> Generator[Batch, None, None]:
    """A `Batch` for each batch of SMILES or molfiles. It uses processes, as RDKit parses with the GIL held."""
    return map_in_processes(partial(_text_batch, recipe, parser), batches)


def _is_mol(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("rdkit.Chem.rdchem"), "Mol", ()))


def _mixed_batches(recipe: Recipe, molecules: list[Any], parts: list[slice], advance: Advance) -> list[Batch]:
    """The batches of `Mol`s, and of any SMILES among them, on threads: RDKit fingerprints without the GIL."""
    parse, batches = SmilesParser(recipe), {}

    def checked(molecule: Mol | str) -> Mol | str:
        if isinstance(molecule, str):
            return parse(molecule.strip())
        if molecule.NeedsUpdatePropertyCache():
            return "the Mol is not sanitized; call rdkit.Chem.SanitizeMol on it"
        return size_fault(molecule.GetNumHeavyAtoms(), recipe) or molecule

    def work(part: slice) -> list[float]:
        batches[part.start] = _batch(recipe, list(map(checked, molecules[part])))
        return [(part.stop - part.start) / len(molecules)]

    # RDKit caches properties on a Mol, so threads must not share one.
    mols = [molecule for molecule in molecules if not isinstance(molecule, str)]
    with quiet():
        run_tasks(work, parts, advance, threads=None if len(set(map(id, mols))) == len(mols) else 1)
    return [batches[part.start] for part in parts]


def _as_list(molecules: Any, name: str) -> list[Any]:
    if isinstance(molecules, str) or _is_mol(molecules):
        return [molecules]
    values = frames.to_numpy(molecules)
    if isinstance(values, np.ndarray):
        if values.ndim > 2 or (values.ndim == 2 and values.shape[1] != 1):
            raise ValueError(f"{name} must be one column of molecules, but has shape {values.shape}")
        return values.ravel().tolist()
    if isinstance(values, dict | set | frozenset | bytes) or not hasattr(values, "__iter__"):
        raise TypeError(f"{name} must be a sequence of SMILES or of RDKit Mols, not a {type(values).__name__}")
    return list(values)


def fingerprint_list(
    molecules: list[Any],
    recipe: Recipe,
    name: str,
    ids: Sequence[Any] | None = None,
    advance: Advance = silent,
    on_invalid: Callable[[ValueError], object] | None = None,
) -> MoleculeRows:
    """The fingerprints of the SMILES and `Mol`s that came as the argument `name`."""
    if on_invalid is not None:  # the parser then reports each missing one in its turn
        molecules = ["" if frames.is_missing(molecule) else molecule for molecule in molecules]
    kinds = dict(zip(map(type, reversed(molecules)), reversed(range(len(molecules))), strict=True))
    if strays := [at for at in kinds.values() if not (isinstance(molecules[at], str) or _is_mol(molecules[at]))]:
        value = molecules[min(strays)]
        if frames.is_missing(value):
            raise ValueError(f"{name}[{min(strays)}] is missing ({value}); leave out the molecules that RDKit refused")
        raise TypeError(f"{name}[{min(strays)}] is a {type(value).__name__}, not a SMILES or an RDKit Mol")
    require_memory(len(molecules) * recipe.n_bits // 4, f"fingerprinting {name}", "Do a part at a time.")
    parts, are_smiles = spans(len(molecules), BATCH_SIZES[recipe.kind]), all(issubclass(kind, str) for kind in kinds)
    rows, invalid = [], set[int]()
    with closing(fingerprint_texts(recipe, SmilesParser, ([s.strip() for s in molecules[p]] for p in parts))) as texts:
        batches = texts if are_smiles else _mixed_batches(recipe, molecules, parts, advance)
        for part, batch in zip(parts, batches, strict=True):
            for at, cause in batch.faults.items():
                error = ValueError(f"{name}[{part.start + at}]: {cause}")
                if on_invalid is None:
                    raise error
                on_invalid(error)
                invalid.add(part.start + at)
            rows.append(batch.rows)
            advance(are_smiles * (part.stop - part.start) / len(molecules))
    if on_invalid is not None:
        ids = [at if ids is None else ids[at] for at in range(len(molecules)) if at not in invalid]
    return joined(recipe, rows, ids)


def fingerprint_molecules(
    molecules: Iterable[str | Mol] | str | Mol,
    *,
    fingerprint: str = "morgan",
    radius: int | None = None,
    bits: int | None = None,
    counts: bool = False,
    chirality: bool = False,
    features: bool = False,
    ids: Iterable[Any] | None = None,
    on_invalid: Callable[[ValueError], object] | None = None,
    progress: ProgressOption = False,
) -> MoleculeRows:
    """RDKit's fingerprints of molecules, one row for each. This needs the `rdkit` extra.

    Many SMILES use a process for each of `get_num_threads()`.

    Parameters
    ----------
    molecules : SMILES strings or RDKit `Mol`s
        In any sequence, or a column of pandas, Polars or Arrow.
    fingerprint : "morgan", "path", "maccs", "atom_pair" or "torsion"
    radius : int, optional
        Of Morgan fingerprints: 2 by default, which is ECFP4.
    bits : int, optional
        The width: 2,048 by default. MACCS keys always have 167.
    counts : bool
        Give `CountFingerprints`, which with `bits=0` are unfolded.
    chirality : bool
        Tell stereoisomers apart, in Morgan, atom-pair and torsion fingerprints.
    features : bool
        Morgan fingerprints of pharmacophoric features: FCFP.
    ids : optional
        One for each molecule.
    on_invalid : callable, optional
        Called with the error for each molecule that is missing or invalid, which is then left out. Without `ids`, the
        others have their positions in `molecules` as ids. By default the first such error is raised.

    Examples
    --------
    >>> import gpusim
    >>> library = gpusim.fingerprint_molecules(["CCO", "c1ccccc1", "CCCO"], radius=3, ids=["a", "b", "c"])
    >>> gpusim.top_k("OCC", library, k=2).ids  # the query is fingerprinted as the library was
    [['a', 'c']]
    >>> gpusim.fingerprint_molecules(["CCO", "C1CC", None, "CCN"], on_invalid=lambda error: None).ids
    [0, 3]
    """
    recipe, values = Recipe.of(fingerprint, bits, radius, counts, chirality, features), _as_list(molecules, "molecules")
    ids = own_ids(ids)
    if ids is not None and len(ids) != len(values):
        raise ValueError(f"ids has {len(ids)} entries for {len(values)} molecules")
    with reporting(progress, "fingerprints") as advance:
        return fingerprint_list(values, recipe, "molecules", ids, advance, on_invalid)


def are_molecules(value: Any) -> bool:
    """Whether a value, or its only column, starts with a string or a `Mol`. Arrays of numbers are not read."""
    if value is None or isinstance(value, Container):
        return False
    if getattr(value, "shape", (0,))[1:] == (1,):  # a table of one column
        value = value[:, 0] if isinstance(value, np.ndarray) else (frames.columns(value) or [None])[0]
    if kind := getattr(getattr(value, "dtype", None), "kind", None):  # NumPy and pandas
        is_column = kind in "OUT" and value.ndim == 1
        value = next((element for element in value if not frames.is_missing(element)), None) if is_column else value
    elif not isinstance(value, list | tuple) and (column := frames.series(value)) is not None:
        value = None if column.dtype.is_numeric() else column.drop_nulls().head(1).to_list()
    if isinstance(value, list | tuple):
        value = next((element for element in value if not frames.is_missing(element)), None)
    return isinstance(value, str) or _is_mol(value)


def recipe_for(fp_type: str | None, names: tuple[str, str]) -> Recipe:
    """How to fingerprint the molecules `names[0]`, to compare them with `names[1]`, which has this type."""
    if fp_type and (recipe := recipe_of(fp_type)):
        return recipe
    problem = f"has fingerprint type {fp_type!r}, which gpusim cannot make" if fp_type else "states no fingerprint type"
    raise ValueError(f"{names[1]} {problem}; give {names[0]} as fingerprints that are made the same way")


def fingerprinted(X: Any, Y: Any, names: tuple[str, str]) -> tuple[Any, Any]:
    """Both arguments, with molecules turned into fingerprints of the other argument's type, or else into Morgan's."""
    x_is_molecules, y_is_molecules = are_molecules(X), are_molecules(Y)
    if not (x_is_molecules or y_is_molecules):
        return X, Y
    recipe = Recipe()
    if Y is not None and x_is_molecules != y_is_molecules:
        ready, order = (Y, names) if x_is_molecules else (X, names[::-1])
        first = ready[0] if isinstance(ready, list | tuple) and ready else ready
        if isinstance(first, Container):
            recipe = recipe_for(first.fp_type, order)
        elif not (isinstance(first, list | tuple) and not first):
            raise TypeError(
                f"{order[0]} must hold real numbers, as {order[1]} does; to give molecules, make {order[1]} "
                "with fingerprint_molecules, or state its fp_type"
            )
    return (
        fingerprint_list(_as_list(X, names[0]), recipe, names[0]) if x_is_molecules else X,
        fingerprint_list(_as_list(Y, names[1]), recipe, names[1]) if y_is_molecules else Y,
    )
