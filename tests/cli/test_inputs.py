"""How commands take their files: formats, pipes, fingerprint types, and what they say of a choice."""

import gzip
import json
import os
import threading
from pathlib import Path

import numpy as np
import pytest
from rdkit import Chem, DataStructs
from rdkit.Chem import AllChem, MACCSkeys

import gpusim
from gpusim.io import fps

from .conftest import run, table


def molecules():
    return list(map(Chem.MolFromSmiles, Path("m.smi").read_text().splitlines()[1:]))


@pytest.fixture
def formats():
    """The example in each format."""
    run("fingerprint m.smi -o m.fps")
    np.save("m.npy", gpusim.read_fps("m.fps").to_dense())
    gpusim.read_fps("m.fps").save("m.gpusim")
    with Chem.SDWriter("m.sdf") as writer:
        for molecule in molecules():
            writer.write(molecule)
    Path("m.sdf.gz").write_bytes(gzip.compress(Path("m.sdf").read_bytes()))


@pytest.mark.parametrize("command", ["matrix", "search -k 2", "cluster --threshold 0.4", "pick -k 5"])
def test_every_command_takes_every_format(formats, command):
    expected = table(f"{command} m.smi")
    for name in ("m.sdf", "m.sdf.gz", "m.gpusim"):
        assert table(f"{command} {name}") == expected


@pytest.mark.parametrize("name", ["m.smi", "m.fps", "m.npy", "m.sdf", "m.sdf.gz"])
def test_standard_input_and_pipes(formats, name):
    expected, data = run(f"search {name} -k 2").stdout, Path(name).read_bytes()
    assert run("search - -k 2", input=data).stdout == expected
    if hasattr(os, "mkfifo"):
        os.mkfifo("pipe")
        threading.Thread(target=Path("pipe").write_bytes, args=[data], daemon=True).start()
        assert run("search pipe -k 2").stdout == expected


def test_a_format_can_be_stated():
    Path("x.dat").write_text("CCCC\ta\nCCCF\tb\n")
    assert "--format" in run("matrix x.dat", 1).stderr
    assert table("matrix x.dat --format fps")[1] == ["a", "1.0", "0.8"]
    assert run("matrix -", input="CCCC\ta\nCCCF\tb\n").stdout == run("matrix x.dat --format smiles").stdout


def test_an_encoding_is_for_the_molecules_and_not_the_library(formats):
    Path("q.txt").write_bytes("name\tsmiles\n5 µM\tCCO\n".encode("utf-16"))
    assert table("search m.fps --queries q.txt -k 1 --encoding utf-16")[1][0] == "5 µM"


def test_labels_from_a_pipe():
    Path("b.txt").write_text("1\n2\n1\n2\n")
    np.save("a.npy", [1, 1, 2, 2])
    for data in (b"id\tcluster\na\t1\nb\t1\nc\t2\nd\t2\n", Path("a.npy").read_bytes()):
        assert json.loads(run("compare - b.txt --json", input=data).stdout)["adjusted_rand"] == pytest.approx(-1 / 2)


@pytest.mark.parametrize(
    ("fp_type", "n_bits", "make"),
    [
        (
            "RDKit-Morgan/2 fpSize=128 radius=3 useFeatures=0",
            128,
            AllChem.GetMorganGenerator(radius=3, fpSize=128).GetFingerprint,
        ),
        (
            "RDKit-MACCS166/2",
            166,
            lambda molecule: DataStructs.CreateFromBitString(MACCSkeys.GenMACCSKeys(molecule).ToBitString()[1:]),
        ),
    ],
)
def test_queries_follow_the_librarys_type(fp_type, n_bits, make):
    vectors = list(map(make, molecules()))
    records = "".join(f"{DataStructs.BitVectToFPSText(vector)}\t{row}\n" for row, vector in enumerate(vectors))
    Path("x.fps").write_text(text := f"#FPS1\n#num_bits={n_bits}\n#type={fp_type}\n{records}")
    gpusim.read_fps("x.fps").save("x.gpusim")
    scores = sorted(DataStructs.BulkTanimotoSimilarity(make(Chem.MolFromSmiles("CC(=O)Nc1ccccc1")), vectors))
    Path("q.smi").write_text("CC(=O)Nc1ccccc1\n")
    for files in ("x.fps --queries q.smi", "x.gpusim --query CC(=O)Nc1ccccc1", "- --queries q.smi"):
        rows = run(f"search {files} -k 3", input=text).stdout.splitlines()[1:]
        assert [float(row.split("\t")[2]) for row in rows] == scores[:-4:-1]
    assert table("matrix m.smi x.fps")[1][1] == "1.0"
    assert "leave out the options that differ" in run("matrix m.smi x.fps --fingerprint path", 1).stderr


def test_a_default_fingerprint_for_a_library_of_no_type_is_told(formats):
    assert "m.npy: it states no fingerprint type" in run("search m.npy --query CCO -k 1").stderr


def test_queries_on_the_command_line():
    ibuprofen = "CC(C)Cc1ccc(cc1)C(C)C(=O)O"
    rows = table(f"search m.smi --query {ibuprofen} --query CCO -k 1 --fingerprint torsion")
    assert (rows[1], rows[2][0]) == ([ibuprofen, "ibuprofen", "1.0"], "CCO")
    assert "--query[1]: RDKit cannot parse 'C1'" in run("search m.smi --query C --query C1 -k 1", 1).stderr


@pytest.mark.parametrize("queries", ["", "--queries m.smi"])
def test_several_files_of_any_formats_are_one_library(formats, monkeypatch, queries):
    monkeypatch.setattr(fps, "CHUNK_BYTES", 1)
    rows, lines = gpusim.read_fps("m.fps"), Path("m.smi").read_text().splitlines(keepends=True)[1:]
    Path("a.smi").write_text("".join(lines[:20]))
    gpusim.write_fps("b.fps", rows[20:40])
    rows[40:].save("c.gpusim")
    assert table(f"search a.smi b.fps c.gpusim -k 3 {queries}") == table(f"search m.smi -k 3 {queries}")
    np.save("a.npy", rows[:25].to_dense())
    gpusim.Fingerprints.from_dense(rows[25:50].to_dense()).save("b.gpusim")
    np.save("c.npy", rows[50:].to_dense())
    queries += " --fingerprint morgan" * bool(queries)
    expected = table(f"search m.npy --threshold 0.4 {queries}")
    assert table(f"search a.npy b.gpusim c.npy --threshold 0.4 {queries}") == expected


def test_fingerprint_streams_its_pieces(monkeypatch):
    Path("many.smi").write_text("CCO\nCCN\n" * 150)
    expected = run("fingerprint many.smi --chirality --features").stdout
    monkeypatch.setattr(fps, "CHUNK_BYTES", 1)
    assert run("fingerprint many.smi --chirality --features").stdout == expected
    assert (expected.count("\n"), "useFeatures=1 useChirality=1" in expected) == (303, True)


@pytest.mark.parametrize(
    ("header", "row", "account"),
    [
        ("Molecule ChEMBL ID;Smiles;Assay ChEMBL ID", "a;CCO;x", "column 2 ('Smiles'), ids from column 1 ('Molecule"),
        ("DrugBank ID,Name,SMILES,KEGG Drug ID", "a,x,CCO,y", "ids from column 1 ('DrugBank ID')"),
        ("cid,isosmiles,canonicalsmiles", "a,CCO,CCO", "SMILES from column 2 ('isosmiles')"),
        ("mol,CID", "CCO,a", "SMILES from column 1 ('mol'), ids from column 2 ('CID')"),
        ("My hits\nid,smiles", "a,CCO", "header on line 2"),
    ],
)
def test_a_choice_of_columns_is_told(header, row, account):
    Path("x.csv").write_text(f"{header}\n{row}\n")
    result = run("pick x.csv -k 1")
    assert (result.stdout, account in result.stderr) == ("id\trank\na\t1\n", True)


def adjusted_rand(options):
    return json.loads(run(f"compare {options} --json").stdout)["adjusted_rand"]


def test_options_of_compare_are_for_both_files_or_for_each():
    Path("a.txt").write_text("species\ncat\ncat\ndog\ndog\n")
    Path("b.txt").write_text("predicted\ncat\ndog\ncat\ndog\n")
    Path("c.txt").write_text("0\n0\n1\n0\n1\n")
    Path("d.txt").write_bytes("0\n0\n1\n1\n".encode("utf-16"))
    Path("t.csv").write_text("kmeans,target\n0,0\n0,1\n1,0\n1,1\n")
    assert "--header" in run("compare a.txt b.txt", 1).stderr
    for options in (
        "a.txt b.txt --header",
        "a.txt c.txt --header",
        "c.txt d.txt --header --no-header --encoding utf-8 --encoding utf-16",
        "t.csv t.csv --label-column kmeans --label-column target",
        "t.csv t.csv --label-column 1 --label-column 2",
    ):
        assert adjusted_rand(options) == pytest.approx(-1 / 2)


def test_compare_ignores_a_label_and_takes_images():
    Path("a.txt").write_text("1\n1\nNA\n2\n2\n1\n")
    Path("b.txt").write_text("1\n2\n1\n1\n2\nNA\n")
    assert adjusted_rand("a.txt b.txt --ignore NA") == pytest.approx(-1 / 2)
    np.save("a.npy", [[1, 1, 0], [2, 2, 1]])
    np.save("b.npy", [[1, 2, 1], [1, 2, 0.0]])
    assert adjusted_rand("a.npy b.npy --ignore 0 --noise none") == pytest.approx(-1 / 2)
    np.save("b.npy", np.ones((3, 2)))
    assert "shape (2, 3) and b.npy has (3, 2)" in run("compare a.npy b.npy", 1).stderr


def test_compare_stops_if_two_first_lines_may_be_pandas_headers():
    Path("a.txt").write_text("0\n0\n0\n1\n1\n")
    Path("b.txt").write_text("0\n0\n1\n0\n1\n")
    for options in "", "--noise 0":
        assert "pass --header or --no-header" in run(f"compare a.txt b.txt {options}", 1).stderr
    assert adjusted_rand("a.txt b.txt --no-header") == pytest.approx(-1 / 4)
    assert adjusted_rand("a.txt b.txt --ignore 0") == 1
    assert run("compare a.txt b.txt --no-header").stderr == ""
    assert adjusted_rand("a.txt b.txt --header") == pytest.approx(-1 / 2)
    Path("a.txt").write_text("0\n0.0\n0.0\n1.0\n1.0\n")
    Path("b.txt").write_text("0\n0.0\n1.0\n0.0\n1.0\n")
    assert adjusted_rand("a.txt b.txt") == pytest.approx(-1 / 2)
