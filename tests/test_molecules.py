import gzip
from itertools import islice
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from rdkit import Chem, DataStructs, RDConfig, rdBase
from rdkit.Chem import AllChem, MACCSkeys

import gpusim
from gpusim import Fingerprints, distributed, fingerprint_molecules
from gpusim.fingerprints import molecules
from gpusim.io import FileFormatError, source
from gpusim.runtime.threads import thread_limit

# Stereocentres and double bonds, true and false; hydrogen atoms; isotopes; radicals; metals; a dummy atom.
AWKWARD = [
    "C[C@H](N)C(=O)O", "C[C@@H](N)C(=O)O", "C[C@H](C)O", "C[C@H]C", "C/C=C/C", "C/C=C\\C", "C/C(C)=C/C", "C[S@](=O)CC",
    "C[P@H](=O)C", "C[Si@H](C)C", "[H]OC([H])([H])C", "[2H]OC", "[H]/N=C(/C)N", "[H][H]", "[13CH4]", "[CH2]C", "*CC",
    "CN(=O)=O", "C1=CC=CC=C1", "N->[Pt@SP1](Cl)(Cl)<-N", "C[C@H](O)CC |&1:1|", "CN(C)O |^1:3|", "[Na+].[Cl-]",
]  # fmt: skip
with Path(RDConfig.RDDataDir, "NCI", "first_5K.smi").open() as file:
    SMILES = AWKWARD + [line.split()[0] for line in islice(file, 0, 2000, 25)]
MOLS = list(map(Chem.MolFromSmiles, SMILES))
MORGAN = AllChem.GetMorganGenerator(radius=2)
FCFP = AllChem.GetMorganGenerator(radius=3, atomInvariantsGenerator=AllChem.GetMorganFeatureAtomInvGen())
GENERATORS = [
    ({}, MORGAN),
    ({"radius": 1, "bits": 100}, AllChem.GetMorganGenerator(radius=1, fpSize=100)),
    ({"chirality": True}, AllChem.GetMorganGenerator(radius=2, includeChirality=True)),
    ({"features": True, "radius": 3}, FCFP),
    ({"fingerprint": "path"}, AllChem.GetRDKitFPGenerator()),
    ({"fingerprint": "atom_pair"}, AllChem.GetAtomPairGenerator()),
    ({"fingerprint": "atom_pair", "chirality": True}, AllChem.GetAtomPairGenerator(includeChirality=True)),
    ({"fingerprint": "torsion", "bits": 512}, AllChem.GetTopologicalTorsionGenerator(fpSize=512)),
    ({"fingerprint": "torsion", "chirality": True}, AllChem.GetTopologicalTorsionGenerator(includeChirality=True)),
]


def dense(generator, mols):
    return np.array([generator.GetFingerprintAsNumPy(mol) for mol in mols])


def dicts(rows):
    return [dict(zip(row.keys.tolist(), row.values.tolist(), strict=True)) for row in rows]


@pytest.mark.parametrize(("options", "generator"), GENERATORS, ids=[str(options) for options, _ in GENERATORS])
def test_values_are_rdkits(options, generator):
    for given in (SMILES, MOLS):
        assert np.array_equal(fingerprint_molecules(given, **options).to_dense(), dense(generator, MOLS))
    folded = fingerprint_molecules(SMILES, counts=True, **options)
    assert dicts(folded) == [generator.GetCountFingerprint(mol).GetNonzeroElements() for mol in MOLS]
    unfolded = fingerprint_molecules(SMILES, counts=True, **options | {"bits": 0})
    assert dicts(unfolded) == [generator.GetSparseCountFingerprint(mol).GetNonzeroElements() for mol in MOLS]


def test_maccs_keys_are_rdkits():
    found = fingerprint_molecules(SMILES, fingerprint="maccs")
    assert found.to_dense().tolist() == [list(MACCSkeys.GenMACCSKeys(mol)) for mol in MOLS]


@pytest.mark.parametrize(
    "given", [SMILES, MOLS, MOLS[:40] + SMILES[40:], MOLS[:9] * 9], ids=["s", "m", "both", "twice"]
)
def test_every_core_keeps_the_order(monkeypatch, given):
    monkeypatch.setitem(molecules.BATCH_SIZES, "morgan", 8)
    done, mols = [], [Chem.MolFromSmiles(one) if isinstance(one, str) else one for one in given]
    with thread_limit(2):
        found = fingerprint_molecules(given, progress=done.append)
    assert np.array_equal(found.to_dense(), dense(MORGAN, mols))
    assert 0 < done[0] < 0.2 < 0.99 < done[-2]


COLUMNS = [list, tuple, np.array, pd.Series, pd.Categorical, pl.Series, pa.array, lambda s: pa.chunked_array([s])]


@pytest.mark.parametrize("column", COLUMNS)
def test_any_sequence_or_column(column):
    smiles, expected = ["CCO", " CCN\n", "CCO"], dense(MORGAN, map(Chem.MolFromSmiles, ["CCO", "CCN", "CCO"]))
    found = fingerprint_molecules(column(smiles), ids=column(["a", "b", "c"]))
    assert (found.to_dense().tolist(), found.ids) == (expected.tolist(), ["a", "b", "c"])
    assert gpusim.top_k(column(smiles), found, k=1).ids == [["a"], ["b"], ["a"]]


def test_one_molecule_none_and_a_generator():
    assert fingerprint_molecules("CCO").shape == fingerprint_molecules(MOLS[0]).shape == (1, 2048)
    assert fingerprint_molecules([], bits=64).shape == (0, 64)
    assert len(fingerprint_molecules(mol for mol in MOLS[:3])) == 3
    assert len(fingerprint_molecules(pd.DataFrame({"mol": MOLS[:3]}))) == 3


@pytest.mark.parametrize(
    ("given", "options", "error", "message"),
    [
        (["CCO", "C1"], {}, ValueError, r"molecules\[1\]: RDKit cannot parse 'C1'"),
        (["CCO ethanol"], {}, ValueError, "cannot parse"),
        (["CCO", ""], {}, ValueError, r"\[1\]: the SMILES is missing"),
        ([MOLS[0], None], {}, ValueError, r"molecules\[1\] is missing"),
        (pd.Series(["C", None]), {}, ValueError, r"molecules\[1\] is missing"),
        (pl.Series(["C", None]), {}, ValueError, r"molecules\[1\] is missing"),
        (["C", 3], {}, TypeError, r"molecules\[1\] is a int"),
        ({"CCO"}, {}, TypeError, "not a set"),
        (pd.DataFrame({"a": ["C"], "b": ["N"]}), {}, ValueError, "one column"),
        ([Chem.MolFromSmiles("CCO", sanitize=False)], {}, ValueError, "not sanitized"),
        (["C" * 200_000], {}, ValueError, "200,000 atoms"),
        ([Chem.MolFromSmiles("C" * 1501)], {"fingerprint": "atom_pair"}, ValueError, "limit .* is 1,500"),
        (["C"], {"ids": ["a", "b"]}, ValueError, "2 entries for 1"),
        (["C"], {"bits": 0}, ValueError, "with counts"),
        (["C"], {"fingerprint": "maccs", "counts": True}, ValueError, "leave out counts"),
        (["C"], {"fingerprint": "path", "chirality": True}, ValueError, "chirality applies only"),
        (["C"], {"fingerprint": "torsion", "features": True}, ValueError, "features applies only"),
        (["C"], {"fingerprint": "torsion", "bits": 4}, ValueError, "at least 5"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_the_molecule(capfd, given, options, error, message):
    with pytest.raises(error, match=message):
        fingerprint_molecules(given, **options)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("options", "generator"), GENERATORS[1::2], ids=lambda value: "")
def test_queries_are_fingerprinted_as_the_library_was(xp, options, generator):
    library = fingerprint_molecules(MOLS[:30], **options).to("cpu" if xp is np else "cuda")
    vectors = generator.GetFingerprints(MOLS[:30])
    expected = DataStructs.BulkTanimotoSimilarity(vectors[1], vectors)
    for query in (SMILES[1], MOLS[1], [MOLS[1]]):
        assert gpusim.pairwise_similarity(query, library).tolist() == [expected]
    assert gpusim.pairwise_similarity(library, SMILES[1]).ravel().tolist() == expected
    assert gpusim.top_k(SMILES[1], library, k=3).scores.tolist() == [sorted(expected, reverse=True)[:3]]


def test_molecules_alone_are_morgans():
    vectors = MORGAN.GetFingerprints(MOLS[:9])
    expected = [DataStructs.BulkTanimotoSimilarity(one, vectors) for one in vectors]
    assert gpusim.pairwise_similarity(SMILES[:9]).tolist() == expected
    assert gpusim.pairwise_similarity(SMILES[:9], MOLS[:9]).tolist() == expected


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table, lambda columns: pd.DataFrame(columns).values])
def test_a_table_of_one_column_holds_queries(table):
    from gpusim.sklearn import KNeighborsTransformer

    vectors, given = MORGAN.GetFingerprints(MOLS[:9]), table({"smiles": SMILES[:9]})
    expected = np.array([DataStructs.BulkTanimotoSimilarity(one, vectors) for one in vectors])
    best = -np.sort(-expected)[:, :3]
    np.testing.assert_array_equal(gpusim.pairwise_similarity(given), expected)
    np.testing.assert_array_equal(gpusim.top_k(given, fingerprint_molecules(MOLS[:9]), k=3).scores, best)
    np.testing.assert_array_equal(gpusim.paired_similarity(given, MOLS[:9]), expected.diagonal())
    np.testing.assert_allclose(KNeighborsTransformer(2).fit_transform(given).data, 1 - best.ravel(), atol=1e-15)


def test_two_molecules():
    assert gpusim.tanimoto(SMILES[0], MOLS[2]) == DataStructs.TanimotoSimilarity(*MORGAN.GetFingerprints(MOLS[0:3:2]))


@pytest.mark.filterwarnings("ignore:Running on a single-machine scheduler")
def test_queries_of_a_partitioned_library(tmp_path):
    library = fingerprint_molecules(MOLS[:30], features=True, radius=3)
    gpusim.write_fps(tmp_path / "a.fps", library[:10])
    library[10:].save(tmp_path / "b.gpusim")
    vectors = FCFP.GetFingerprints(MOLS[:30])
    expected = sorted(DataStructs.BulkTanimotoSimilarity(vectors[2], vectors), reverse=True)[:5]
    for names in (["a.fps", "b.gpusim"], ["b.gpusim", "a.fps"]):
        with dask.config.set(scheduler="synchronous"):
            assert distributed.top_k(SMILES[2], [tmp_path / name for name in names], k=5).scores.tolist() == [expected]


def test_queries_follow_chemfps_types():
    """Phenol's bits are from chemfp 5.1's release notes."""
    phenol = np.frombuffer(bytes.fromhex("20800008808000000700420010020400"), np.uint8)[None]
    library = Fingerprints.from_packed(phenol, fp_type="RDKit-Morgan/2 fpSize=128 radius=3 useFeatures=0")
    assert gpusim.top_k("c1ccccc1O", library, k=1).scores == 1
    assert gpusim.top_k(fingerprint_molecules("c1ccccc1O", radius=3, bits=128), library, k=1).scores == 1
    keys = Fingerprints.from_dense([list(MACCSkeys.GenMACCSKeys(MOLS[0]))[1:]], fp_type="RDKit-MACCS166/2")
    assert gpusim.top_k(SMILES[0], keys, k=1).scores == 1
    short = Chem.RDKFingerprint(MOLS[40], maxPath=5, fpSize=512, nBitsPerHash=4)
    fp_type = "RDKit-Fingerprint/2 minPath=1 maxPath=5 fpSize=512 nBitsPerHash=4 useHs=1"
    assert gpusim.top_k(SMILES[40], Fingerprints.from_rdkit([short], fp_type=fp_type), k=1).scores == 1


@pytest.mark.parametrize(
    "fp_type",
    [
        "RDKit-Morgan/2 fpSize=2048 radius=3",
        "RDKit-Morgan/2 fpSize=2048 radius=2 useFeatures=1",
        "RDKit-Morgan/2 fpSize=2048 radius=2 includeChirality=1",
        "RDKit-Morgan/2 fpSize=2048 radius=2 countSimulation=superimposed",
        "RDKit-Morgan/2 fpSize=2048 radius=2 fromAtoms=1",
        "RDKit-Morgan/2 fpSize=2048",
        "RDKit-Morgan/9 fpSize=2048 radius=2",
    ],
)
def test_types_that_differ_in_meaning_are_refused(fp_type):
    library = Fingerprints.from_dense(np.ones((1, 2048)), fp_type=fp_type)
    with pytest.raises(ValueError, match="make both the same way"):
        gpusim.top_k(fingerprint_molecules("CCO"), library, k=1)


@pytest.mark.parametrize("fp_type", [None, "OpenBabel-FP2/1", "RDKit-Fingerprint/2 maxPath=9999"])
def test_queries_are_not_guessed_for_a_library_of_unknown_type(fp_type):
    with pytest.raises(ValueError, match=r"library (states no|has) fingerprint type.*give queries as fingerprints"):
        gpusim.top_k("CCO", Fingerprints.from_dense(np.ones((1, 2048)), fp_type=fp_type), k=1)


def sd_text(titles, fields=(), v3000=False):
    records = []
    for row, (mol, title) in enumerate(zip(MOLS[30:], titles, strict=False)):
        data = "".join(f">  <{name}>  ({row + 1}) \n{values[row]}\n\n" for name, values in dict(fields).items())
        records.append(f"{title}{Chem.MolToMolBlock(mol, forceV3000=v3000)}{data}$$$$\n")
    return "".join(records)


def read_sd(tmp_path, text, **options):
    (tmp_path / "a.sdf").write_bytes(text if isinstance(text, bytes) else text.encode())
    return gpusim.read_sdf(tmp_path / "a.sdf", **options)


NAMED, UNNAMED = sd_text("abc", {"note": ["5 µM", "$$ x", "M  END"]}), sd_text([""] * 3, {"Catalog ID": "abc"})


@pytest.mark.parametrize(
    "text",
    [
        NAMED,
        UNNAMED,
        UNNAMED.strip(),
        UNNAMED.replace("$$$$\n", "$$$$\n\n"),
        NAMED.replace("$$$$\n", "$$$$ \n\n"),
        NAMED.replace("\n", "\r\n"),
        NAMED.encode("cp1252"),
        gzip.compress(NAMED.encode()),
        sd_text("abc", v3000=True),
        sd_text(["Untitled"] * 3, {"Plate ID": "PPP", "Name": "abc"}),
    ],
    ids=lambda text: "",
)
@pytest.mark.parametrize("block_bytes", [50, 1 << 20])
def test_every_spelling_of_an_sd_file(tmp_path, monkeypatch, text, block_bytes):
    monkeypatch.setattr(source, "BLOCK_BYTES", block_bytes)
    found = read_sd(tmp_path, text)
    assert found.ids == ["a", "b", "c"]
    assert np.array_equal(found.to_dense(), dense(MORGAN, MOLS[30:33]))


def test_an_sd_file_is_read_as_rdkit_reads_it(tmp_path):
    path = Path(RDConfig.RDDataDir, "NCI", "first_200.props.sdf")
    with rdBase.BlockLogs():
        mols = list(Chem.SDMolSupplier(path))
    found = gpusim.read_sdf(path, chirality=True, id_column="amw")
    assert np.array_equal(found.to_dense(), dense(GENERATORS[2][1], mols))
    assert found.ids == [mol.GetProp("AMW") for mol in mols]
    solid = Chem.AddHs(MOLS[0])
    AllChem.EmbedMolecule(solid, randomSeed=1)
    found = read_sd(tmp_path, Chem.MolToMolBlock(solid), chirality=True)
    assert (found.ids, found.to_dense().tolist()) == (["0"], dense(GENERATORS[2][1], MOLS[:1]).tolist())


@pytest.mark.parametrize("block_bytes", [50, 1 << 20])
def test_an_sd_file_that_is_cut_short_gives_whole_records_or_an_error(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(source, "BLOCK_BYTES", block_bytes)
    first, both = sd_text([""], {"ID": ["X12"]}), sd_text(["", ""], {"ID": ["X12", "X34"]})
    for size in [*range(len(first) + 10, len(both) - 40, 37), *range(len(both) - 40, len(both) - 1)]:
        with pytest.raises(FileFormatError, match=rf"line {first.count(chr(10)) + 1}: .* may be cut short"):
            read_sd(tmp_path, both[:size], on_invalid=print)
    with pytest.raises(FileFormatError, match=r"line 1: .* may be cut short"):
        read_sd(tmp_path, first[: first.index("X12") + 2])
    assert read_sd(tmp_path, first.removesuffix("$$$$\n")).ids == ["X12"]


def test_bad_records_name_their_first_line(tmp_path):
    first, errors = sd_text("a"), []
    text = first + "broken\n$$$$\n" + Chem.MolToMolBlock(Chem.Mol()) + "$$$$\n" + sd_text([""])
    line = first.count("\n") + 1
    with pytest.raises(FileFormatError, match=f"line {line}: RDKit cannot parse the record"):
        read_sd(tmp_path, text)
    assert read_sd(tmp_path, text, on_invalid=errors.append).ids == ["a", "3"]
    assert [(error.line, error.cause[-9:]) for error in errors] == [(line, "a molfile"), (line + 2, " no atoms")]
    with pytest.raises(FileFormatError, match="line 1: the record holds two molecules"):
        read_sd(tmp_path, NAMED.replace("$$$$\n", ""))
    with pytest.raises(FileFormatError, match="no data field is named 'key'; there are '_Name', 'note'"):
        read_sd(tmp_path, NAMED, id_column="key")
    assert read_sd(tmp_path, "").shape == (0, 2048)


@pytest.mark.parametrize("counts", [False, True])
@pytest.mark.parametrize("given", [str, Chem.MolFromSmiles])
def test_on_invalid_leaves_molecules_out(given, counts):
    molecules, errors = ["C1CC", given("CCO"), None, *[given("CCN")] * 130, float("nan"), given("CO")], []
    rows = gpusim.fingerprint_molecules(molecules, counts=counts, on_invalid=errors.append)
    assert [str(error).partition(":")[0] for error in errors] == ["molecules[0]", "molecules[2]", "molecules[133]"]
    assert rows.ids == [1, *range(3, 133), 134]
    expected = gpusim.fingerprint_molecules(["CCO", *["CCN"] * 130, "CO"], counts=counts)
    assert (gpusim.paired_similarity(rows, expected) == 1).all()
    assert gpusim.fingerprint_molecules(molecules[:3], ids="abc", on_invalid=errors.append).ids == ["b"]
    none = gpusim.fingerprint_molecules(["?"], counts=counts, on_invalid=errors.append)
    assert gpusim.top_k(none, rows, k=1).indices.shape == (0, 1)
