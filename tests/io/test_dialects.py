"""Random tables in random dialects give their true records or an error, and never other records."""

import random

import pytest
from rdkit import Chem
from rdkit.Chem import AllChem

from gpusim.io import FileFormatError, read_smiles, source
from gpusim.io.labels import align, read_labels, settle_headers

SMILES = ["C", "CO", "CCO", "c1ccccc1", "CC(=O)[O-].[Na+]", "C#N", "C/C=C\\C", "CN(C)O |^1:3|", "[CH2]CO |^1:0,2|"]
GENERATOR = AllChem.GetMorganGenerator(radius=2, fpSize=256)
BITS = {smiles: GENERATOR.GetFingerprintAsNumPy(Chem.MolFromSmiles(smiles)).tolist() for smiles in SMILES}
NOTES = ["x", "two words", '"first', 'vial 2"', '"old" lot', "a,b", "a;b", "a|b", "5 µM", "two\nlines", "", "#3", "N"]
ID_STYLES = ["CHEMBL{}", "{}", "lot {}", "{},2-diol", "é{}", "#{}", "a{};b", 'tube {}"']
LABEL_STYLES = [
    ["0", "1", "2"],
    ["-1", "7", "30"],
    ["cat", "dog", "eel"],
    ["T cell", "B cell", "NK"],
    ["c1", "c2", "c3"],
]


def extra_columns(rng, n_rows):
    makers = {
        "note": lambda: rng.choice(NOTES),
        "mw": lambda: f"{rng.uniform(1, 500):.4f}",
        "Plate ID": lambda: "P1",
        "active": lambda: rng.choice("YN"),
    }
    return {name: [make() for _ in range(n_rows)] for name, make in makers.items() if rng.random() < 0.3}


def written(rng, columns, has_header):
    """The bytes of a table, as some program or person might save it."""
    separator, style = rng.choice("\t\t,,;| "), rng.choice(["minimal", "minimal", "all", "never"])

    def cell(text):
        breaks_row = separator in text or "\n" in text or (separator == " " and not text)
        if style == "all" or breaks_row or (style == "minimal" and '"' in text):
            return '"' + text.replace('"', '""') + '"'
        return text

    names = list(columns)
    if has_header:
        rng.shuffle(names)
    joint = separator + " " * (rng.random() < 0.1)
    lines = [joint.join(map(cell, row)) for row in zip(*(columns[name] for name in names), strict=True)]
    if rng.random() < 0.2:
        lines.insert(rng.randrange(len(lines) + 1), rng.choice(["", "  ", "# a remark"]))
    if has_header:
        lines.insert(0, joint.join(map(cell, map(rng.choice([str, str.upper]), names))))
        lines[:0] = rng.choice([[], [], ["Results of 2 March", ""], ["Export"]])
    lines[:0] = rng.choice([[], [], ["# made by hand"], ["# version 2, final", "#"]])
    end = rng.choice(["\n", "\n", "\r\n", "\r"])
    return (rng.choice(["", "", "\ufeff"]) + "\n".join(lines) + rng.choice(["", "\n"])).replace("\n", end).encode()


def random_ids(rng, n_rows):
    return list(map(rng.choice(ID_STYLES).format, rng.sample(range(1000), n_rows)))


def check_molecules(rng, folder):
    n_rows, has_header, has_ids = rng.randint(1, 9), rng.random() < 0.7, rng.random() < 0.8
    smiles, ids = rng.choices(SMILES, k=n_rows), random_ids(rng, n_rows)
    columns = {rng.choice(["smiles", "Canonical_SMILES", "structure", "mol"]): smiles}
    if has_ids:
        columns[rng.choice(["id", "Compound ID", "name", "CID"])] = ids
    if has_header and has_ids:
        columns |= extra_columns(rng, n_rows)
    elif rng.random() < 0.3:
        columns = dict(reversed(columns.items()))
    path = folder / rng.choice(["a.csv", "a.tsv", "a.txt", "a.smi"])
    path.write_bytes(data := written(rng, columns, has_header))
    found = read_smiles(path, bits=256)
    assert found.to_dense().tolist() == [BITS[text] for text in smiles], data
    assert found.ids == (ids if has_ids else list(map(str, range(n_rows)))), data


def clusters(labels):
    labels = list(labels)
    return list(map(labels.index, labels))


def check_labels(rng, folder):
    n_rows, sides, truth, files = rng.randint(4, 12), [], [], []
    ids, have_ids = random_ids(rng, n_rows), [rng.random() < 0.7 for _ in range(2)]
    for has_ids in have_ids:
        labels, has_header = rng.choices(rng.choice(LABEL_STYLES), k=n_rows), rng.random() < 0.6
        order = rng.sample(range(n_rows), n_rows) if sides and all(have_ids) else range(n_rows)
        columns = {rng.choice(["id", "name", "barcode"]): [ids[row] for row in order]} if has_ids else {}
        columns[rng.choice(["cluster", "Label", "class", "kmeans"])] = [labels[row] for row in order]
        if has_header:
            columns |= extra_columns(rng, n_rows)
        (folder / "a.txt").write_bytes(data := written(rng, columns, has_header))
        sides.append(read_labels(folder / "a.txt"))
        truth.append(labels)
        files.append(data)
    assert list(map(clusters, align(*settle_headers(*sides)))) == list(map(clusters, truth)), files


@pytest.mark.parametrize(("check", "least_read"), [(check_molecules, 0.9), (check_labels, 0.6)])
def test_true_records_or_an_error(tmp_path, monkeypatch, check, least_read):
    n_tables, n_read = 400, 0
    for seed in range(n_tables):
        rng = random.Random(seed)
        monkeypatch.setattr(source, "BLOCK_BYTES", rng.choice([7, 1 << 20]))
        try:
            check(rng, tmp_path)
        except ValueError as error:
            assert isinstance(error, FileFormatError) or "a.txt" in str(error)  # noqa: PT017
        else:
            n_read += 1
    assert n_read > least_read * n_tables
