"""Fingerprints of SMILES strings, made by RDKit on every core."""

import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from ..runtime.extras import import_extra
from ..runtime.progress import Advance
from ..runtime.threads import get_num_threads, spans

KINDS = ("morgan", "path", "maccs")
MACCS_BITS = 167  # RDKit leaves bit 0 unused
MAX_BITS, MAX_RADIUS = 1 << 20, 100
# Ctrl-C waits for the batches under way, which must take well under a second.
BATCH_SIZES = {"morgan": 128, "path": 32, "maccs": 32}
BATCHES_AHEAD = 3  # for each process


@dataclass(frozen=True)
class Recipe:
    """How to make a fingerprint. None takes RDKit's usual value: 2,048 bits, and radius 2."""

    kind: str = "morgan"
    bits: int | None = None
    radius: int | None = None

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"fingerprint must be one of {', '.join(KINDS)}, not {self.kind!r}")
        if self.radius is not None and self.kind != "morgan":
            raise ValueError(f"radius applies to Morgan fingerprints only; leave it out for {self.kind}")
        if self.bits is not None and self.kind == "maccs":
            raise ValueError(f"MACCS keys always have {MACCS_BITS} bits; leave out bits")
        if not 1 <= self.n_bits <= MAX_BITS:
            raise ValueError(f"bits must be from 1 to {MAX_BITS:,}, not {self.bits}")
        if not 0 <= self.morgan_radius <= MAX_RADIUS:
            raise ValueError(f"radius must be from 0 to {MAX_RADIUS}, not {self.radius}")

    @property
    def n_bits(self) -> int:
        return MACCS_BITS if self.kind == "maccs" else 2048 if self.bits is None else self.bits

    @property
    def morgan_radius(self) -> int:
        return 2 if self.radius is None else self.radius

    @property
    def fp_type(self) -> str:
        """The FPS `type`. Morgan and path have chemfp's names, so that its files compare with ours."""
        if self.kind == "morgan":
            settings = f"radius={self.morgan_radius} fpSize={self.n_bits}"
            return f"RDKit-Morgan/1 {settings} useFeatures=0 useChirality=0 useBondTypes=1"
        if self.kind == "path":
            return f"RDKit-Fingerprint/2 minPath=1 maxPath=7 fpSize={self.n_bits} nBitsPerHash=2 useHs=1"
        return "RDKit-MACCS167"


@cache
def _parser() -> Callable[[str], Any]:
    chem = import_extra("rdkit.Chem", "rdkit", "reading SMILES")
    settings = chem.SmilesParserParams()
    settings.parseName = False  # or "CC O" would be ethane named O
    return lambda smiles: chem.MolFromSmiles(smiles, settings)


def _parse(smiles: str) -> Any:
    # RDKit takes the empty string for a molecule, and drops other characters from either end.
    return _parser()(smiles) if smiles and smiles.isascii() and smiles.isprintable() else None


def _quiet() -> Any:
    """The context in which RDKit prints nothing."""
    return import_extra("rdkit.rdBase", "rdkit", "reading SMILES").BlockLogs()


def is_molecule(text: str) -> bool:
    with _quiet():
        return _parse(text) is not None


def why_invalid(smiles: str) -> str:
    """The cause, for a SMILES that gives no molecule."""
    if not smiles:
        return "the SMILES is missing"
    from rdkit import Chem

    with _quiet():
        unchecked = Chem.MolFromSmiles(smiles, sanitize=False) if smiles.isascii() else None
        problems = () if unchecked is None else Chem.DetectChemistryProblems(unchecked)
    reason = " ".join(problems[0].Message().split()) if problems else "this is not SMILES syntax"
    return f"RDKit cannot parse {smiles[:80]!r}: {reason[:120]}"


@cache
def _generator(recipe: Recipe) -> Callable[[Any], Any]:
    from rdkit.Chem import rdFingerprintGenerator as generators
    from rdkit.Chem.rdMolDescriptors import GetMACCSKeysFingerprint

    if recipe.kind == "maccs":
        return GetMACCSKeysFingerprint
    if recipe.kind == "path":
        return generators.GetRDKitFPGenerator(fpSize=recipe.n_bits).GetFingerprint
    return generators.GetMorganGenerator(radius=recipe.morgan_radius, fpSize=recipe.n_bits).GetFingerprint


def _fingerprint_batch(recipe: Recipe, batch: Sequence[str]) -> list[bytes | None]:
    with _quiet():
        from rdkit.DataStructs import BitVectToBinaryText

        make = _generator(recipe)
        return [None if mol is None else BitVectToBinaryText(make(mol)) for mol in map(_parse, batch)]


def _start_worker() -> None:
    """Leave Ctrl-C to the parent, and do not outlive it."""
    from multiprocessing import parent_process

    def follow_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=follow_parent, daemon=True).start()


def _map_in_processes(work: Callable[[Any], Any], batches: Sequence[Any], n_processes: int) -> Iterator[Any]:
    """`map` that submits only a little ahead, and so has nothing to cancel when it is stopped.

    Cancelling races with the death of a worker in `ProcessPoolExecutor`, which then prints a traceback.
    """
    from concurrent.futures import Future, ProcessPoolExecutor

    under_way: deque[Future[Any]] = deque()
    with ProcessPoolExecutor(n_processes, initializer=_start_worker) as pool:
        for batch in batches:
            under_way.append(pool.submit(work, batch))
            if len(under_way) >= BATCHES_AHEAD * n_processes:
                yield under_way.popleft().result()
        for future in under_way:
            yield future.result()


def fingerprint_rows(smiles: Sequence[str], recipe: Recipe, advance: Advance) -> Generator[bytes | None, None, None]:
    """The packed bytes of each SMILES in order, or None where it gives no molecule."""
    batches = [smiles[rows] for rows in spans(len(smiles), BATCH_SIZES[recipe.kind])]
    n_processes = min(get_num_threads(), len(batches) // BATCHES_AHEAD)  # processes, as RDKit holds the GIL
    work = partial(_fingerprint_batch, recipe)
    for rows in _map_in_processes(work, batches, n_processes) if n_processes > 1 else map(work, batches):
        yield from rows
        advance(len(rows) / len(smiles))
