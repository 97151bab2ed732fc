import gzip
import multiprocessing
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from rdkit import Chem, RDConfig
from rdkit.Chem import AllChem, MACCSkeys

from gpusim.fingerprints import molecules
from gpusim.io import FileFormatError, columns, read_smiles
from gpusim.runtime.threads import set_num_threads, thread_limit

SMILES, NAMES = ["CCO", "c1ccccc1", "ClCCCl"], ["ethanol", "benzene ring", "1,2-dichloroethane"]
NCI = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi")


def morgan(smiles, radius=2, size=2048):
    generator = AllChem.GetMorganGenerator(radius=radius, fpSize=size)
    return [generator.GetFingerprintAsNumPy(Chem.MolFromSmiles(text)) for text in smiles]


def read(tmp_path, name, text, **options):
    data = text if isinstance(text, bytes) else text.encode()
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return read_smiles(tmp_path / name, **options)


@pytest.mark.parametrize(
    ("name", "top", "row"),
    [
        ("a.smi", "", "{s} {n}\n"),
        ("a.SMI.gz", "\ufeff", "{s}\t{n}\r\n"),
        ("a.smi", "", "  {s}   {n} \r\r"),
        ("a.smi", "SMILES Name \n", "{s} {n}\n"),
        ("a.smi", "# SMILES of solvents, sorted\n#SMILES Name\n", "{s}\t{n}\t1.5\n# next\n"),
        ("a.smi", "smiles\tmw\tid\n", "{s}\t1.5\t{n}\n"),
        ("a.smi", "", '{s}\t"{n}"\n\t\n'),
        ("a.smi", "", '{s},"{n}"\n'),
        ("a.cxsmiles", "", "{s} |$;;$| {n}\n"),
        ("a.cxsmiles", "", "{s}\t|$;;$|\t{n}\n"),
        ("a.smi", "", "{n}\t{s}\n"),
        ("a.csv", "# a comment\n", '{s},"{n}"\n'),
        ("a.csv", "# a comment, with a comma\n", '"{n}",{s}\n#another\n'),
        ("a.csv", "id,structure,scaffold_smiles\n", '"{n}",{s},C1CC1\n'),
        ("a.csv", "Compound Name,SMILES,Plate ID\n", '"{n}",{s},P1\n'),
        ("a.csv", "Name,SMILES,Batch ID\n", '"{n}",{s},B1\n'),
        ("a.csv", "Molecule ChEMBL ID;Smiles;Assay ChEMBL ID\n", "{n};{s};A{n}\n"),
        ("a.csv", "Assay ChEMBL ID;Smiles;Molecule ChEMBL ID\n", "A{n};{s};{n}\n"),
        ("a.csv", "DrugBank ID,Name,SMILES,KEGG Drug ID\n", '"{n}",x{s},{s},D{s}\n'),
        ("a.csv", "cid,isosmiles,canonicalsmiles\n", '"{n}",{s},CCCC\n'),
        ("a.csv", "id,Smiles (neutral),murcko\n", '"{n}",{s},C1CC1\n'),
        ("a.csv", ",0\n", '"{n}",{s}\n'),
        ("a.txt", '"x"\n', '"{n}" "{s}"\n'),
        ("a.csv", "mol,CID\n", '{s},"{n}"\n'),
        ("a.csv", "shown,active,key,name\n", '{s},N,1,"{n}"\n'),
        ("a.csv", "smiles,id,note\n", '{s},"{n}",from CCCCCCCCCCCC by route B\n'),
        ("a.txt", '"smiles" "mw"\n', '"{n}" "{s}" 1.5\n'),
        ("a.txt", "id\tsmiles\n", "r{s}\t{n}\t{s}\n"),
        ("a.tsv", "id\tsmiles\tnote\n", '{n}\t{s}\t"old" lot\n'),
        ("a.tsv", "id\tsmiles\tnote\n", '"{n}" \t{s}\t"open\n'),
        ("a.txt", "id smiles note\n", '"{n}" {s} "two\nlines"\n'),
        ("a.txt", "", "{s} {n}\n"),
        ("a.txt", "Name\tSMILES\n", "{n}\t{s}\n"),
        ("a.csv", "", '{s},"{n}"\n'),
        ("a.csv.gz", "name,smiles,mw\n", '"{n}",{s},1.5\n'),
        ("a.csv", "\ufeffNAME ; Smiles ;MW;\r\n", "{n}; {s} ;1,5;\r\n;;;\r\n"),
        ("a.csv", "sep=;\nSMILES export;;\n;;\nmw;Canonical_SMILES;Name\n", "1;{s};{n}\n"),
        ("a.csv", "Exported,today\nFormat,SMILES\n\n,SMILES,Name\n", '0,{s},"{n}"\n'),
        ("a.csv", "Molecule ChEMBL ID,Name,Smiles,Scaffold SMILES\n", '"{n}",x,{s},C\n'),
        ("a.csv", "N,smiles,id\n", '1,"{s}","{n}"\n'),
        ("a.csv", "smiles|Catalog\n", "{s}|{n}\n"),
        ("a.tsv", "#ID\tSMILES\tnote\n", '{n}\t{s}\t"two\nlines"\n'),
    ],
)
def test_every_spelling_gives_the_same_molecules(tmp_path, name, top, row):
    found = read(tmp_path, name, top + "".join(row.format(s=s, n=n) for s, n in zip(SMILES, NAMES, strict=True)))
    assert found.ids == NAMES
    assert np.array_equal(found.to_dense(), morgan(SMILES))


@pytest.mark.parametrize("separator", "\t,; ")
def test_quotation_marks_around_whole_rows_have_two_readings(tmp_path, separator):
    text = 'id,smiles,note\na,CCO,"first\nb,CCN,x\nc,CCC,2"\nd,CCS,y\n'.replace(",", separator)
    with pytest.raises(FileFormatError, match=r"line 2: .* closes on line 4.*--quotes .*--no-quotes"):
        read(tmp_path, "a.tsv", text)
    assert read(tmp_path, "a.tsv", text, quotes=False).ids == ["a", "b", "c", "d"]
    assert read(tmp_path, "a.tsv", text, quotes=True).ids == ["a", "d"]


@pytest.mark.parametrize(
    ("name", "row", "ids"),
    [
        ("a.smi", "{} tempo\n", ["tempo"]),
        ("a.smi", "{}\ttempo\n", ["tempo"]),
        ("a.csv", "{},tempo\n", ["tempo"]),
        ("a.csv", "smiles\n{}\n", ["0"]),
        ("a.csv", '"{}"\n', ["0"]),
    ],
)
def test_an_extension_is_part_of_the_smiles(tmp_path, name, row, ids):
    for smiles in ["CC1(C)CCCC(C)(C)N1O |^1:10|", "[CH2]CC(C)N1CCCCC1O |$;;;;;;;;;;$,^1:0,10|"][: 1 + ("," not in row)]:
        found = read(tmp_path, name, row.format(smiles))
        assert found.ids == ids
        assert np.array_equal(found.to_dense(), morgan([smiles]))
        assert not np.array_equal(found.to_dense(), morgan([smiles.split()[0]]))


@pytest.mark.parametrize("name", ["a.smi", "a.txt"])
def test_a_header_with_spaces_names_every_column(tmp_path, name):
    assert read(tmp_path, name, "Smiles Match Source\nCCO a b\nCCN c d\n").ids == ["a", "c"]
    assert read(tmp_path, name, 'Smiles Note ID\nCCO "two words" a\nCCN x b\n').ids == ["a", "b"]
    for header in ("Smiles Match Source", "Smiles Note ID"):
        with pytest.raises(FileFormatError, match="line 2: the row has 4 cells where 3 are expected"):
            read(tmp_path, name, f"{header}\nCCO two words a\nCCN x b\n")


def test_unused_cells_may_be_huge_or_not_text(tmp_path):
    rows = [b"id,smiles,note \xb5", b"a,CCO,5 \xb5M", b'b,CCN,"' + b"x" * 200_000 + b'"', b"c,CCC," + b"y" * 200_000]
    assert read(tmp_path, "a.csv", b"\n".join(rows)).ids == ["a", "b", "c"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_are_stated(tmp_path, encoding):
    data = "id,smiles\r\n5 µM,CCO\r\n".encode(encoding)
    assert read(tmp_path, "a.csv", data, encoding=encoding).ids == ["5 µM"]
    with pytest.raises(FileFormatError, match="encoding="):
        read(tmp_path, "a.csv", data)


def test_no_number_of_comments_hides_a_molecule(tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "MAX_TOP_COMMENTS", 5)
    for comment in ("#x\n", "# x\n"):
        assert read(tmp_path, "a.txt", comment * 9 + "CCO a\n").ids == ["a"]
        assert read(tmp_path, "a.csv", comment * 9).ids == []


def test_a_short_record_that_starts_with_a_hash_is_no_comment(tmp_path):
    assert read(tmp_path, "a.csv", "id,smiles,note\na,CCO,x\n#b,CCN\n#c\nd,CCC,y\n").ids == ["a", "#b", "d"]


def test_a_last_cell_that_ends_in_a_separator_is_closed(tmp_path):
    assert read(tmp_path, "a.csv", 'id,smiles,note\na,CCO,"x,"\nb",CCN\n').ids == ["a", 'b"']


def test_a_missing_id_is_none_of_the_others(tmp_path):
    assert read(tmp_path, "a.csv", "id,smiles\n1,CCO\n,CCN\n").ids == ["1", "row_1"]
    assert read(tmp_path, "a.smi", "CCO\nCCN 0\n").ids == ["row_0", "0"]
    assert read(tmp_path, "a.smi", "CCO a\nCCN\n").ids == ["a", "1"]


def test_everything_can_be_stated(tmp_path):
    text = "x:y:z\nCCC:7:CCO\nCCS:8:CCN\n"
    found = read(tmp_path, "a.txt", text, separator=":", header=True, smiles_column=3, id_column="2")
    assert found.ids == ["7", "8"]
    assert np.array_equal(found.to_dense(), morgan(["CCO", "CCN"]))
    assert read(tmp_path, "a.csv", "id,smiles\na,CCO\n", id_column="none").ids == ["0"]
    with pytest.raises(FileFormatError, match="line 1: RDKit cannot parse 'smiles'"):
        read(tmp_path, "a.csv", "id,smiles\na,CCO\n", header=False)
    with pytest.raises(FileFormatError, match="numbered from 1"):
        read(tmp_path, "a.csv", "id,smiles\na,CCO\n", smiles_column=0)


def test_a_worker_of_a_pool_reads_many_molecules(tmp_path):
    (tmp_path / "a.smi").write_text("CCO\n" * 800)
    with multiprocessing.get_context("spawn").Pool(1, set_num_threads, (2,)) as pool:
        assert len(pool.apply(read_smiles, (tmp_path / "a.smi",))) == 800


def test_columns_by_option(tmp_path):
    text = "key,structure,parent smiles,name\n#1,CCO,C,x\n#2,CCN,C,y\n"
    found = read(tmp_path, "a.csv", text, smiles_column="Structure", id_column="KEY")
    assert found.ids == ["#1", "#2"]
    assert np.array_equal(found.to_dense(), morgan(["CCO", "CCN"]))


@pytest.mark.parametrize("text", ["CCO\n\nCCN\n", "smiles\nCCO\nCCN\n", "smiles,pIC50\nCCO,5.1\nCCN,1e-3\n"])
def test_molecules_without_ids_are_numbered(tmp_path, text):
    assert read(tmp_path, "a.csv", text).ids == ["0", "1"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.smi", "CCO a\n\nC1CC b\n", "line 3: RDKit cannot parse 'C1CC'"),
        ("a.smi", "not_a_smiles a\nCCO b\n", "line 1: RDKit cannot parse"),
        ("a.smi", "CCO a\nsmiles name\nCCN b\n", "line 2: RDKit cannot parse"),
        ("a.smi", "CCO a\n#N/A b\n", "line 2: RDKit cannot parse"),
        ("a.smi", "CCO\ta\n\tb\n", "line 2: the SMILES is missing"),
        ("a.smi", "CN(C)(C)C a\n", "line 1: .*valence"),
        ("a.smi", "CCO\u00e9 a\n", "line 1: RDKit cannot parse"),
        ("a.smi", b"CCO a\nCCN caf\xe9\n", "line 2: .*UTF-8.*--encoding"),
        ("a.smi", "CCO a\n".encode("utf-16"), "line 1: .*UTF-8.*--encoding"),
        ("a.csv", "id,smiles\na,\n", "line 2: the SMILES is missing"),
        ("a.csv", "id,smiles\na,CC O\n", "line 2: RDKit cannot parse"),
        ("a.csv", "id,smiles\nx,not_smiles\ny,CCO\n", "line 2: RDKit cannot parse"),
        ("a.csv", "smiles,id\nC,a\nClCCCl,1,2-dichloroethane\n", "line 3: the row has 3 cells"),
        ("a.csv", "CCO,a\nCCN,b\nClCCCl,1,2-dichloroethane\n", "line 3: the row has 3 cells"),
        ("a.csv", 'id,smiles,note\na,CCO,"x\nb,bad,y"\n', "line 2: .*--quotes"),
        ("a.csv", "id,formula\na,C2H6O\n", "line 1: .*--smiles-column"),
        ("a.csv", "id,left,right\na,CCO,CCN\n", "line 1: .*'left', 'right' could each hold the SMILES"),
        ("a.csv", "id,shown,scaffold_smiles\na,Cc1ccccc1,c1ccccc1\n", "could each hold the SMILES"),
        ("a.csv", "smiles,id\na,CCO\nb,CCN\n", "line 2: RDKit cannot parse 'a'"),
        ("a.smi", "bad_smiles\tx\nCCO\ta\n", "line 1: RDKit cannot parse"),
        ("a.smi", "CCO |^| a\nCCN b\n", "line 1: RDKit cannot parse"),
        ("a.smi", "smiles mw id\nCCO 46 a\nCCN b\n", "line 3: the row has 2 cells"),
        ("a.smi", "CCO a\n" + "C" * 200_000 + " b\n", "line 2: .*200,000 atoms, and the limit .* is 10,000"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_faults_name_line_and_cause(tmp_path, capfd, name, text, message):
    with pytest.raises(FileFormatError, match=message):
        read(tmp_path, name, text)
    assert capfd.readouterr() == ("", "")


def test_skipping_never_shifts_ids(tmp_path):
    errors = []
    found = read(tmp_path, "a.smi", "bad\nCCO\nC1\nCCN\n", on_invalid=errors.append)
    assert (found.ids, [error.line for error in errors]) == (["1", "3"], [1, 3])
    with pytest.raises(FileFormatError, match="none of its SMILES"):
        read(tmp_path, "a.smi", "a x\nb y\n", on_invalid=errors.append)


def test_worker_processes_keep_order(tmp_path, monkeypatch):
    monkeypatch.setitem(molecules.BATCH_SIZES, "morgan", 16)
    with NCI.open() as file:
        lines = list(islice(file, 150))
    lines[70:70], errors = ["C1 broken\n"], []
    with thread_limit(2):
        found = read(tmp_path, "a.smi", "".join(lines), radius=3, bits=1000, on_invalid=errors.append)
    smiles, ids = zip(*(line.split() for line in lines if "broken" not in line), strict=True)
    assert (found.ids, [error.line for error in errors]) == (list(ids), [71])
    assert np.array_equal(found.to_dense(), morgan(smiles, 3, 1000))


@pytest.mark.parametrize(("kind", "make"), [("path", Chem.RDKFingerprint), ("maccs", MACCSkeys.GenMACCSKeys)])
def test_other_fingerprints_are_rdkits(tmp_path, kind, make):
    smiles = ["CC(=O)Oc1ccccc1C(=O)O", "Cn1cnc2c1c(=O)n(C)c(=O)n2C"]
    found = read(tmp_path, "a.smi", "\n".join(smiles), fingerprint=kind)
    assert found.to_dense().tolist() == [list(make(Chem.MolFromSmiles(text))) for text in smiles]


@pytest.mark.parametrize(
    "options",
    [
        {"fingerprint": "ecfp"},
        {"fingerprint": "path", "radius": 1},
        {"fingerprint": "maccs", "bits": 9},
        {"bits": 0},
        {"radius": -1},
    ],
)
def test_bad_settings(tmp_path, options):
    with pytest.raises(ValueError, match=list(options)[-1]):
        read(tmp_path, "a.smi", "C\n", **options)


def test_a_short_header_beside_letters_that_are_molecules_too(tmp_path):
    found = read(tmp_path, "a.txt", '"active" "smiles"\n"x1" "N" "CCO"\n"x2" "N" "CCN"\n')
    assert found.ids == ["x1", "x2"]
    assert np.array_equal(found.to_dense(), morgan(["CCO", "CCN"]))
