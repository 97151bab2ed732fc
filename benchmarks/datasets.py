"""Fingerprints of real molecules, made with RDKit alone and kept between runs."""

import gzip
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

CACHE = Path(__file__).parent / ".cache"
WIDTHS = {"morgan": 2048, "morgan1024": 1024, "morgan4096": 4096, "maccs": 167, "path": 2048, "pairs": 2048}


def shuffled_smiles(path: Path) -> list[str]:
    """The file's SMILES in a fixed random order, since similar molecules often sit on adjacent lines."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as lines:
        smiles = [line.split()[0] for line in lines if line.strip()]
    return [smiles[index] for index in np.random.default_rng(0).permutation(len(smiles))]


def _fingerprint(kind: str, smiles: list[str]) -> bytes:
    from rdkit import Chem, DataStructs, RDLogger
    from rdkit.Chem import MACCSkeys
    from rdkit.Chem import rdFingerprintGenerator as generators

    RDLogger.DisableLog("rdApp.*")
    factory = {"path": generators.GetRDKitFPGenerator, "pairs": generators.GetAtomPairGenerator}.get(
        kind, partial(generators.GetMorganGenerator, radius=2)
    )
    make = MACCSkeys.GenMACCSKeys if kind == "maccs" else factory(fpSize=WIDTHS[kind]).GetFingerprint
    molecules = filter(None, map(Chem.MolFromSmiles, smiles))
    return b"".join(DataStructs.BitVectToBinaryText(make(molecule)) for molecule in molecules)


def packed(path: Path, kind: str, count: int | None = None) -> np.ndarray:
    """The first `count` shuffled molecules (all, if None or too many), as rows of little-endian bytes."""
    stem = f"{path.name.split('.')[0]}-{kind}"
    wanted = CACHE / f"{stem}-{count or 'all'}.npy"
    for file in CACHE.glob(f"{stem}-*.npy"):
        size = file.stem.rsplit("-", 1)[1]
        if size == "all" or (count and int(size) >= count):
            return np.load(file)[:count]
    smiles = shuffled_smiles(path)[: count and count + count // 100 + 10]  # a few do not parse
    with ProcessPoolExecutor() as pool:
        batches = [smiles[start : start + 1000] for start in range(0, len(smiles), 1000)]
        data = b"".join(pool.map(partial(_fingerprint, kind), batches))
    CACHE.mkdir(exist_ok=True)
    np.save(wanted, np.frombuffer(data, np.uint8).reshape(-1, -(-WIDTHS[kind] // 8))[:count])
    return np.load(wanted)


def millions(n_rows: int) -> str:
    return f"{n_rows / 1e6:.2g}M"


def rdkit_vectors(rows: np.ndarray) -> list[Any]:
    """Packed rows as RDKit bit vectors."""
    from rdkit import DataStructs

    return [DataStructs.CreateFromBinaryText(row.tobytes()) for row in rows]
