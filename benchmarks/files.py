"""Files and commands. Each command is a whole process, beside the script that it replaces or a floor."""

import filecmp
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from functools import partial
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import gpusim
from gpusim.data.columns import text_column
from gpusim.fingerprints import CountFingerprints
from gpusim.io import write_fps
from gpusim.io.output import dump_table

from . import datasets
from .harness import Options, Row, peak_megabytes, race, run_python

UNHEX = """
from binascii import a2b_hex
rows = [a2b_hex(line[:512]) for line in open("library.fps", "rb") if not line.startswith(b"#")]
print(len(rows))
"""
RDKIT_SMILES = """
from rdkit import Chem, DataStructs
from rdkit.Chem import rdFingerprintGenerator
generator = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)
ids, fps = [], []
for line in open("molecules.smi"):
    smiles, name = line.split()
    if (molecule := Chem.MolFromSmiles(smiles)) is not None:
        ids.append(name)
        fps.append(generator.GetFingerprint(molecule))
"""
RDKIT_FPS = """
from rdkit import DataStructs
def read(path):
    records = [line.split() for line in open(path) if not line.startswith("#")]
    return [name for _, name in records], [DataStructs.CreateFromFPSText(digits) for digits, _ in records]
ids, fps = read("library.fps")
"""
FINGERPRINT = """
for fp, name in zip(fps, ids):
    print(DataStructs.BitVectToFPSText(fp), name, sep="\\t")
"""
BUTINA = """
from rdkit.ML.Cluster import Butina
distances = []
for row in range(1, len(fps)):
    distances += DataStructs.BulkTanimotoSimilarity(fps[row], fps[:row], returnDistance=True)
for label, group in enumerate(Butina.ClusterData(distances, len(fps), 0.4 + 1e-9, isDistData=True)):
    for row in group:
        print(ids[row], label, ids[group[0]], sep="\\t")
"""
MAXMIN = """
from rdkit.SimDivFilters import MaxMinPicker
for rank, row in enumerate(MaxMinPicker().LazyBitVectorPick(fps, len(fps), 1000, firstPicks=[0]), 1):
    print(ids[row], rank, sep="\\t")
"""
SEARCH = """
import numpy as np
for query, fp in zip(*read("queries.fps")):
    scores = np.array(DataStructs.BulkTanimotoSimilarity(fp, fps))
    for row in np.flatnonzero(scores >= 0.7):
        print(query, ids[row], scores[row], sep="\\t")
"""
RANK = """
import numpy as np
names, queries = read("queries.fps")
scores = np.array([np.array(DataStructs.BulkTanimotoSimilarity(fp, fps)) for fp in queries])
best, top = scores.argmax(axis=0), scores.max(axis=0)
for row in np.argsort(-top, kind="stable"):
    print(names[best[row]], ids[row], top[row], sep="\\t")
"""
MATRIX = """
import numpy as np
np.save("theirs.npy", np.array([np.array(DataStructs.BulkTanimotoSimilarity(fp, fps)) for fp in fps]))
"""
COMPARE = """
import pandas as pd
from sklearn import metrics
both = pd.read_csv("a.tsv", sep="\\t").merge(pd.read_csv("b.tsv", sep="\\t"), on="id", validate="1:1")
print(metrics.fowlkes_mallows_score(both.cluster_x, both.cluster_y))
"""


@contextmanager
def scratch_folder() -> Iterator[None]:
    with TemporaryDirectory() as folder, chdir(folder):
        yield


def _gpusim(arguments: str) -> str:
    command = [sys.executable, "-m", "gpusim", *arguments.split()]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def _same_rows(ours: str, theirs: str) -> bool:
    rows = [line for line in ours.splitlines() if not line.startswith(("#", "id\t", "query\t"))]
    return bool(rows) and sorted(rows) == sorted(theirs.splitlines())


def race_script(
    job: str,
    arguments: str,
    peer: str,
    script: str,
    target: float | None,
    check: Callable[[str, str], object] = _same_rows,
) -> Row:
    return race(job, lambda: _gpusim(arguments), peer, lambda: run_python(script), check, target)


def _ids(count: int) -> list[str]:
    return [f"CHEMBL{number}" for number in range(count)]


def _library(packed: np.ndarray, count: int) -> gpusim.Fingerprints:
    """`count` fingerprints: the real ones, repeated if they are too few."""
    return gpusim.Fingerprints.from_packed(np.resize(packed, (count, packed.shape[1])), ids=_ids(count))


def fps_files(options: Options) -> Iterator[Row]:
    count = 1_000_000
    library = _library(datasets.packed(options.smiles, "morgan"), count)

    def write_lines() -> None:
        with open("theirs.fps", "w") as file:
            file.write("#FPS1\n#num_bits=2048\n")
            for row, name in zip(library.words, library.ids, strict=True):
                file.write(f"{row.tobytes().hex()}\t{name}\n")

    read = "from gpusim.io import read_fps\nprint(len(read_fps('library.fps')))"
    with scratch_folder():
        yield race(
            "write_fps, 1M × 2048 bits",
            lambda: write_fps("library.fps", library),
            "a Python loop",
            write_lines,
            lambda *_: filecmp.cmp("library.fps", "theirs.fps", shallow=False),
        )
        floor = "floor: Python reads the lines and unhexes them"
        yield race(
            "read_fps, 1M × 2048 bits", lambda: run_python(read), floor, lambda: run_python(UNHEX), str.__eq__, 0.5
        )
        allowed = (1.5 * library.words.nbytes + sum(map(sys.getsizeof, library.ids)) + 8 * count) / 1e6
        yield Row("read_fps, 1M: peak memory", peak_megabytes(read), "1.5 × packed + ids", allowed, unit="MB")
        write_fps("queries.fps", library[:100])
        search = "search library.fps --queries queries.fps -k 10"
        job = "gpusim search, top 10 of a 1M FPS file for 100 queries"
        yield race_script(job, search, floor, UNHEX, None, lambda ours, _: ours.count("\n") == 1001)
        streaming = f"from gpusim.cli import main\nmain({search.split()}, standalone_mode=False)"
        size = Path("library.fps").stat().st_size / 1e6
        yield Row(f"{job}: peak memory", peak_megabytes(streaming), "the file's size", size, None, "MB")


def smiles_commands(options: Options) -> Iterator[Row]:
    smiles = datasets.shuffled_smiles(options.smiles)[:10_000]
    with scratch_folder():
        Path("molecules.smi").write_text("".join(map("{}\t{}\n".format, smiles, _ids(len(smiles)))))
        for job, arguments, script, target in (
            ("gpusim fingerprint, 10k SMILES", "fingerprint", FINGERPRINT, 1),
            ("gpusim cluster, 10k SMILES", "cluster --threshold 0.6", BUTINA, 5),
        ):
            arguments += " molecules.smi --skip-invalid"
            yield race_script(job, arguments, "an RDKit script", RDKIT_SMILES + script, target)


def molecules(options: Options) -> Iterator[Row]:
    """Each side has RDKit imported. The loop gives a list of RDKit's vectors, and we a container."""
    from rdkit import Chem, DataStructs, rdBase
    from rdkit.Chem import AllChem

    with rdBase.BlockLogs():
        smiles = [text for text in datasets.shuffled_smiles(options.smiles)[:5000] if Chem.MolFromSmiles(text)]
    mols, peer = list(map(Chem.MolFromSmiles, smiles)), "an RDKit loop"
    morgan, pairs = AllChem.GetMorganGenerator(radius=2), AllChem.GetAtomPairGenerator()

    def same_bits(ours: gpusim.Fingerprints, theirs: list[object]) -> bool:
        return ours.words.tobytes() == b"".join(map(DataStructs.BitVectToBinaryText, theirs))

    def same_counts(ours: CountFingerprints, theirs: list[Any]) -> bool:
        expected = [entry for vector in theirs for entry in sorted(vector.GetNonzeroElements().items())]
        return list(zip(ours.keys.tolist(), ours.values.tolist(), strict=True)) == expected

    for job, settings, make, check in (
        ("Morgan", {}, morgan.GetFingerprint, same_bits),
        ("atom pairs", {"fingerprint": "atom_pair"}, pairs.GetFingerprint, same_bits),
        ("unfolded Morgan counts", {"counts": True, "bits": 0}, morgan.GetSparseCountFingerprint, same_counts),
    ):
        ours = partial(gpusim.fingerprint_molecules, smiles, **settings)
        loop = partial(lambda make: [make(Chem.MolFromSmiles(text)) for text in smiles], make)
        yield race(f"fingerprint_molecules, 5k SMILES, {job}", ours, peer, loop, check, 1.7)
    ours = partial(gpusim.fingerprint_molecules, mols)
    job = "fingerprint_molecules, 5k Mols, Morgan"
    yield race(job, ours, peer, lambda: list(map(morgan.GetFingerprint, mols)), same_bits, 1.7)
    with scratch_folder():
        with Chem.SDWriter("molecules.sdf") as writer:
            for mol in mols[:5000]:
                writer.write(mol)
        yield race(
            "read_sdf, 5k molecules, Morgan",
            lambda: gpusim.read_sdf("molecules.sdf"),
            peer,
            lambda: list(map(morgan.GetFingerprint, Chem.SDMolSupplier("molecules.sdf"))),
            same_bits,
            1.7,
        )


def fps_commands(options: Options) -> Iterator[Row]:
    packed, peer = datasets.packed(options.smiles, "morgan"), "an RDKit script"
    with scratch_folder():
        write_fps("library.fps", library := _library(packed, 100_000))
        write_fps("queries.fps", library[:100])
        yield race_script("gpusim pick, 1,000 of 100k", "pick library.fps -k 1000", peer, RDKIT_FPS + MAXMIN, 2)
        arguments = "search library.fps --queries queries.fps --threshold 0.7"
        yield race_script("gpusim search, 100 × 100k at 0.7", arguments, peer, RDKIT_FPS + SEARCH, 2)
        arguments = "search library.fps --queries queries.fps --ranked"
        yield race_script("gpusim search --ranked, all of 100k by 100 queries", arguments, peer, RDKIT_FPS + RANK, 2)
        write_fps("library.fps", library[:5000])
        yield race_script(
            "gpusim matrix, 5,000² to .npy",
            "matrix library.fps -o ours.npy",
            peer,
            RDKIT_FPS + MATRIX,
            2,
            lambda *_: np.array_equal(np.load("ours.npy"), np.load("theirs.npy")),
        )


def label_commands(options: Options) -> Iterator[Row]:
    random, ids = np.random.default_rng(0), text_column(_ids(1_000_000))
    with scratch_folder():
        for name in ("a.tsv", "b.tsv"):
            with open(name, "wb") as file:
                columns = [random.permutation(ids), random.integers(100, size=len(ids))]
                dump_table(file, ["id", "cluster"], columns, "\t")
        yield race_script(
            "gpusim compare, two tables of 1M ids, every score",
            "compare a.tsv b.tsv --json",
            "pandas and scikit-learn, one score",
            COMPARE,
            2,
            lambda ours, theirs: np.isclose(json.loads(ours)["fowlkes_mallows"], float(theirs), 1e-12, 0),
        )
    for command in ("--help", "info"):
        floor = "floor: import NumPy"
        yield race_script(f"gpusim {command}", command, floor, "import numpy", None, lambda ours, _: bool(ours))


def writing_hits(options: Options) -> Iterator[Row]:
    import pandas as pd

    library = _library(datasets.packed(options.smiles, "morgan"), 100_000)
    indices, scores = gpusim.top_k(library[:2000], library, k=1000)
    ids = text_column(library.ids)
    table = {"query": ids[:2000].repeat(1000), "hit": ids[indices.ravel()], "similarity": scores.ravel()}
    frame = pd.DataFrame(table)

    def write() -> None:
        with open("ours.tsv", "wb") as file:
            dump_table(file, list(table), list(table.values()), "\t")

    with scratch_folder():
        yield race(
            "writing 2M hits",
            write,
            "pandas to_csv",
            lambda: frame.to_csv("theirs.tsv", sep="\t", index=False),
            lambda *_: filecmp.cmp("ours.tsv", "theirs.tsv", shallow=False),
        )


def pictures(options: Options) -> Iterator[Row]:
    from matplotlib.figure import Figure

    from gpusim import plot

    def png(draw: Callable[..., object]) -> bytes:
        figure, file = Figure((9, 8), layout="constrained"), BytesIO()
        draw(figure.add_subplot())
        figure.savefig(file)
        return file.getvalue()

    rows = _library(datasets.packed(options.smiles, "morgan"), 50_000)
    labels, pixels = gpusim.butina(rows, threshold=0.5), np.random.default_rng(0).random((768, 768))
    yield race(
        "similarity_heatmap, 50,000 rows to PNG",
        lambda: png(lambda ax: plot.similarity_heatmap(rows, labels, ax=ax)),
        "floor: Matplotlib draws as many ready pixels",
        lambda: png(lambda ax: ax.imshow(pixels)),
        lambda ours, _: ours.startswith(b"\x89PNG"),
        None,
    )


GROUPS = [fps_files, smiles_commands, molecules, fps_commands, label_commands, writing_hits, pictures]
