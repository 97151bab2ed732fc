"""The survey's small inputs, where a call's fixed cost decides, and the commands that no other suite times."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from rdkit import Chem, DataStructs
from rdkit.Chem import rdFingerprintGenerator as generators
from sklearn.metrics import silhouette_samples

import gpusim
from gpusim import Fingerprints

from . import files, peers
from .datasets import packed, rdkit_vectors, shuffled_smiles
from .harness import Options, Row
from .reductions import KULCZYNSKI
from .search import against_fpsim2, from_bytes
from .survey import close, quick

N_ROWS = 100
HISTOGRAM = """
import numpy as np
scores = np.concatenate([DataStructs.BulkTanimotoSimilarity(fps[row], fps[:row]) for row in range(1, len(fps))])
print(*np.histogram(scores, np.arange(101) / 100)[0])
"""


def functions(options: Options) -> Iterator[Row]:
    import numkong

    rows = packed(options.unseen[0], "morgan1024", N_ROWS)
    fps, v, labels = rdkit_vectors(rows), np.linspace(0, 1, N_ROWS), np.arange(N_ROWS) % 5
    distances, name = partial(peers.numkong_distances, rows, rows), f"{N_ROWS} Morgan 1024"
    yield against_fpsim2(f"{name} against itself at 0.3", rows, 0.3)
    yield quick(
        f"paired Tanimoto, {name}",
        from_bytes(gpusim.paired_similarity, rows, others := rows[::-1].copy()),
        "NumKong",
        partial(numkong.jaccard, rows, others, "uint1"),
        lambda ours, theirs: close(ours, 1 - np.asarray(theirs)),
    )
    operator = from_bytes(gpusim.similarity_operator, rows)
    yield quick(f"K @ v, {name}", lambda: operator() @ v, "NumKong, NumPy", lambda: (1 - distances()) @ v, close)
    yield quick(
        f"histogram of all pairs, {name}",
        from_bytes(gpusim.similarity_histogram, rows, bins=4),
        "NumKong, NumPy",
        lambda: np.histogram(1 - distances()[np.triu_indices(N_ROWS, 1)], 4, (0, 1)),
        lambda ours, theirs: np.array_equal(ours[0], theirs[0]),
    )
    yield quick(
        f"silhouette, {name}",
        from_bytes(gpusim.silhouette, rows, labels=labels),
        "NumKong, scikit-learn",
        lambda: silhouette_samples(distances(), labels, metric="precomputed"),
        close,
    )
    many = packed(options.unseen[0], "morgan1024", 2000)
    for part, vectors in ((rows, fps), (many, rdkit_vectors(many))):
        for label, metric, bulk in (
            ("Tversky", gpusim.Tversky(0.7, 0.3), lambda *sides: DataStructs.BulkTverskySimilarity(*sides, 0.7, 0.3)),
            ("a user's Kulczynski", KULCZYNSKI, DataStructs.BulkKulczynskiSimilarity),
        ):
            ours = from_bytes(gpusim.pairwise_similarity, part, metric=metric)
            theirs = partial(lambda bulk, vectors: [bulk(fp, vectors) for fp in vectors], bulk, vectors)
            yield quick(f"{label} matrix, {len(part):,} Morgan 1024", ours, "RDKit", theirs, close)


def _write_molecules(options: Options, count: int) -> list[str]:
    smiles = [text for text in shuffled_smiles(options.unseen[0])[:count] if Chem.MolFromSmiles(text)]
    Path("molecules.smi").write_text("".join(f"{text}\tm{number}\n" for number, text in enumerate(smiles)))
    return smiles


def molecules(options: Options) -> Iterator[Row]:
    morgan = generators.GetMorganGenerator(radius=2)

    def row(job: str, ours: partial, parse: partial) -> Row:
        return quick(
            job,
            ours,
            "an RDKit loop",
            lambda: list(map(morgan.GetFingerprint, parse())),
            lambda found, fps: found.words.tobytes() == b"".join(map(DataStructs.BitVectToBinaryText, fps)),
        )

    with files.scratch_folder():
        for count in (3000, N_ROWS):
            smiles = _write_molecules(options, count)
            supplier = partial(Chem.SmilesMolSupplier, "molecules.smi", delimiter="\t", titleLine=False)
            yield row(f"read_smiles, {count:,} molecules", partial(gpusim.read_smiles, "molecules.smi"), supplier)
        parse = partial(map, Chem.MolFromSmiles, smiles)
        yield row(f"fingerprint_molecules, {N_ROWS} SMILES", partial(gpusim.fingerprint_molecules, smiles), parse)
        with Chem.SDWriter("molecules.sdf") as writer:
            for molecule in parse():
                writer.write(molecule)
        supplier = partial(Chem.SDMolSupplier, "molecules.sdf")
        yield row(f"read_sdf, {N_ROWS} molecules", partial(gpusim.read_sdf, "molecules.sdf"), supplier)
    counts = list(map(morgan.GetSparseCountFingerprint, parse()))
    yield quick(
        f"matrix, {N_ROWS} unfolded Morgan counts as RDKit vectors",
        partial(gpusim.pairwise_similarity, counts),
        "RDKit",
        lambda: [DataStructs.BulkTanimotoSimilarity(fp, counts) for fp in counts],
        close,
    )


def round_trips(options: Options) -> Iterator[Row]:
    """Write a file and read it back. NumPy's file has neither ids nor checksums."""
    with files.scratch_folder():
        for count in (N_ROWS, 95_000):
            rows = packed(options.unseen[0], "morgan1024", count)
            library = Fingerprints.from_packed(rows, ids=map(str, range(count)))
            for job, path, write, read in (
                (
                    "write_fps and read_fps",
                    "rows.fps",
                    partial(gpusim.write_fps, fingerprints=library),
                    gpusim.read_fps,
                ),
                ("save and load", "rows.gpusim", library.save, gpusim.load),
            ):
                yield quick(
                    f"{job}, {count:,} Morgan 1024",
                    partial(lambda path, write, read: (write(path), read(path))[1], path, write, read),
                    "floor: NumPy saves and loads the bytes",
                    lambda rows=rows: (np.save("rows.npy", rows), np.load("rows.npy"))[1],
                    lambda ours, theirs: ours.words.tobytes() == theirs.tobytes(),
                    None,
                )


def _same_counts(table: str, counts: str) -> bool:
    return [line.split("\t")[2] for line in table.splitlines()[1:]] == counts.split()


def commands(options: Options) -> Iterator[Row]:
    rows = packed(options.unseen[0], "morgan1024", 95_000)
    library = Fingerprints.from_packed(rows, ids=(f"m{number}" for number in range(len(rows))))
    peer, floor = "an RDKit script", "floor: import NumPy"
    with files.scratch_folder():
        for count in (5000, N_ROWS):
            gpusim.write_fps("library.fps", library[:count])
            script = files.RDKIT_FPS + HISTOGRAM
            yield files.race_script(
                f"gpusim histogram, {count:,}", "histogram library.fps", peer, script, 1, _same_counts
            )
        gpusim.write_fps("queries.fps", library[:5])
        _write_molecules(options, N_ROWS)
        for arguments, script in (
            ("fingerprint molecules.smi", files.RDKIT_SMILES + files.FINGERPRINT),
            ("cluster library.fps --threshold 0.6", files.RDKIT_FPS + files.BUTINA),
            ("pick library.fps -k 10", files.RDKIT_FPS + files.MAXMIN.replace("1000", "10")),
            ("search library.fps --queries queries.fps --threshold 0.7", files.RDKIT_FPS + files.SEARCH),
        ):
            yield files.race_script(f"gpusim {arguments.split()[0]}, {N_ROWS}", arguments, peer, script, 1)
        gpusim.write_fps("large.fps", library)
        Path("a.tsv").write_text("id\tcluster\n" + "".join(f"m{number}\t{number % 7}\n" for number in range(N_ROWS)))
        for job, arguments, check in (
            (f"matrix, {N_ROWS}", "matrix library.fps", lambda out: out.count("\n") == N_ROWS + 1),
            (f"compare, {N_ROWS}", "compare a.tsv a.tsv", lambda out: "fowlkes_mallows\t1" in out),
            (f"index, {N_ROWS}", "index library.fps -o a.gpusim", lambda _: len(gpusim.load("a.gpusim")) == N_ROWS),
            ("index, 95k", "index large.fps -o b.gpusim", lambda _: len(gpusim.load("b.gpusim")) == len(rows)),
            ("info --verify, 95k", "info b.gpusim --verify", lambda out: str(len(rows)) in out.replace(",", "")),
        ):
            is_right = partial(lambda check, out, _: check(out), check)
            yield files.race_script(f"gpusim {job}", arguments, floor, "import numpy", None, is_right)


GROUPS = [functions, molecules, round_trips, commands]
