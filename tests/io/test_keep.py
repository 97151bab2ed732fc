"""Columns that are kept from tables and SD files."""

import numpy as np
import pytest
from rdkit import Chem

import gpusim
from gpusim.io import FileFormatError


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


def record(smiles, title, **fields):
    data = "".join(f">  <{name}>\n{value}\n\n" for name, value in fields.items())
    return f"{title}{Chem.MolToMolBlock(Chem.MolFromSmiles(smiles, sanitize=title != 'bad'))}{data}$$$$\n"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "-20", "0"], [1, -20, 0]),
        (["12.50", "+3", ".5", "1e-9", "1.000000000000000056e-01"], [12.5, 3.0, 0.5, 1e-9, 0.1]),
        (["", "3"], [np.nan, 3.0]),
        *(([cell, "3"], [cell, "3"]) for cell in ("N/A", "nan", "#DIV/0!")),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        *(([cell, "1.50"], [cell, "1.50"]) for cell in ("007", "01.5", "POA", "Na", "inf", "1,5", "1_0", "٣", "1e999")),
        *(([cell, ""], [cell, ""]) for cell in ("9007199254740993", "1" * 30, "0.12345678901234567890123")),
    ],
)
def test_a_column_is_numeric_only_if_no_cell_would_change(write, cells, expected):
    path = write("a.tsv", "smiles\tid\tx\n" + "".join(f"CCO\tm{at}\t{cell}\n" for at, cell in enumerate(cells)))
    assert repr(gpusim.read_smiles(path, keep="x").columns["x"].tolist()) == repr(expected)


@pytest.mark.parametrize(
    ("name", "text", "column"),
    [
        ("a.csv", 'Price (EUR),Structure,ID\n5,OCC,a\n6,C1CC,b\n"7",CCN,c\n', "price eur"),
        ("a.smi", "smiles id price\nOCC a 5\nC1CC b 6\nCCN c 7\n", "price"),
        ("a.smi", "OCC\ta\t5\nC1CC\tb\t6\n# a comment\nCCN\tc\t7\n", "3"),
    ],
)
def test_cells_stay_with_their_molecules(write, name, text, column):
    rows = gpusim.read_smiles(write(name, text), keep=["smiles", column], on_invalid=lambda _: None)
    assert (rows.ids, rows.columns) == (["a", "c"], {"smiles": ["OCC", "CCN"], column: [5, 7]})


def test_sd_fields(write):
    text = record("C[C@H](N)O", "a", Price="1.5", Note=">10\nsecond line", SMILES="theirs")
    text += record("C(C)(C)(C)(C)C", "bad", Price=2) + record("OCC", "c", Note="", Price=3)
    keep = ["smiles", "price", "Note", "SMILES"]
    rows = gpusim.read_sdf(write("a.sdf", text), keep=keep, on_invalid=lambda _: None)
    expected = [[Chem.CanonSmiles("C[C@H](N)O"), "CCO"], [1.5, 3], [">10\nsecond line", ""], ["theirs", ""]]
    assert rows.columns == dict(zip(keep, expected, strict=True))
    assert (rows.words == gpusim.fingerprint_molecules(rows.columns["smiles"]).words).all()


def test_a_field_may_first_appear_late(write, monkeypatch):
    monkeypatch.setattr("gpusim.io.source.BLOCK_BYTES", 1000)
    path = write("a.sdf", record("C", "a") * 600 + record("C", "b", late="x"))
    assert gpusim.read_sdf(path, keep=["late"]).columns == {"late": [""] * 600 + ["x"]}


def test_unknown_columns(write):
    with pytest.raises(FileFormatError, match="column is named 'cost'; the header has 'smiles', 'price'"):
        gpusim.read_smiles(write("a.csv", "smiles,price\nCCO,1\n"), keep=["cost"])
    with pytest.raises(FileFormatError, match=r"no data field is named 'cost'; there are .*'price'"):
        gpusim.read_sdf(write("a.sdf", record("CCO", "a", price=1)), keep=["cost"])


@pytest.mark.parametrize("text", ["", "smiles,price\n"])
def test_an_empty_file_joins_any_other(write, text):
    parts = [gpusim.read_smiles(write("a.csv", text), keep="price") for text in (text, "smiles,price\nCCO,POA\n")]
    assert gpusim.Fingerprints.concatenate(parts).columns == {"price": ["POA"]}
