"""--keep, the filters and --query-id, against RDKit's scores and a table that the test holds."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from distributed import LocalCluster
from rdkit import Chem

import gpusim
from tests.cli.conftest import EXAMPLE, run, table

SMILES, NAMES = zip(*(line.split() for line in EXAMPLE.read_text().splitlines()[1:]), strict=True)
PRICES = [f"{row * 7 % 60}.5" if row % 9 else "" for row in range(60)]
VENDORS = ["=Acme" if row % 2 else "Best, Inc" for row in range(60)]
LIBRARIES = ["all.csv", "all.gpusim", "a.gpusim b.csv"]


@pytest.fixture(autouse=True)
def catalogue(folder, monkeypatch):
    monkeypatch.setattr("gpusim.cli.filters.ROWS_AT_ONCE", 25)
    lines = ['{},{},{},"{}"\n'.format(*row) for row in zip(NAMES, SMILES, PRICES, VENDORS, strict=True)]
    for name, part in {"all": lines, "a": lines[:20], "b": lines[20:]}.items():
        Path(f"{name}.csv").write_text("".join(["ID,SMILES,Price,Vendor\n", *part]))
    run("index all.csv --keep smiles,Price --keep Vendor -o all.gpusim")
    run("index a.csv --keep smiles,price,vendor -o a.gpusim")
    Path("some.txt").write_text("\n".join(NAMES[10:50]))
    Path("owned.tsv").write_text("rank\tCompound ID\n" + "".join(f"1\t{name}\n" for name in NAMES[::5]))


FILTERS = "--where 'price < 40' --where vendor=='\"=Acme\"' --only some.txt --exclude owned.tsv"
ALLOWED = [row for row in range(10, 50) if row % 5 and row % 2 and PRICES[row] and float(PRICES[row]) < 40]


def expected_hits(drugs, queries, k, is_self=False):
    lines = [["query", "hit", "similarity", "smiles", "price", "vendor"]]
    for query in queries:
        scores = drugs[2][query].tolist()
        best = sorted((row for row in ALLOWED if not (is_self and row == query)), key=lambda row: -scores[row])[:k]
        lines += [[NAMES[query], NAMES[row], str(scores[row]), SMILES[row], PRICES[row], "'=Acme"] for row in best]
    return lines


@pytest.mark.parametrize("library", LIBRARIES)
def test_search(library, drugs):
    command = f"search {library} {FILTERS} --keep smiles,price,vendor"
    by_id = f"{command} --query-id {NAMES[41]} --query-id {NAMES[3]}"
    assert table(f"{by_id} -k 4") == expected_hits(drugs, [41, 3], 4)
    assert table(f"{command} -k 2") == expected_hits(drugs, range(60), 2, is_self=True)
    header, *lines = expected_hits(drugs, [41, 3], 60)
    lines.sort(key=lambda line: (-float(line[2]), NAMES.index(line[1])))
    ranked = [line for at, line in enumerate(lines) if line[1] not in [earlier[1] for earlier in lines[:at]]]
    assert table(f"{by_id} --ranked") == [header, *ranked]
    assert table(f"{by_id} --ranked -k 3") == [header, *ranked[:3]]


def test_search_on_dask(drugs):
    run("index b.csv --keep vendor,smiles,price,id -o b.gpusim")
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=False, dashboard_address=None) as cluster:
        command = (
            f"search a.gpusim b.gpusim {FILTERS} --keep smiles,price,vendor --scheduler {cluster.scheduler_address}"
        )
        assert table(f"{command} --query-id {NAMES[41]} -k 4") == expected_hits(drugs, [41], 4)
        assert table(f"{command} -k 2") == expected_hits(drugs, range(60), 2, is_self=True)


@pytest.mark.parametrize("library", LIBRARIES[:2])
def test_pick_and_cluster(library):
    Path("allowed.smi").write_text("".join(f"{SMILES[row]} {NAMES[row]}\n" for row in ALLOWED))
    for options in "-k 5", "--threshold 0.2", "-k 3 --owned a.gpusim":
        picks = table(f"pick allowed.smi {options}")[1:]
        rows = [NAMES.index(name) for name, _ in picks]
        priced = [[*line, PRICES[row]] for line, row in zip(picks, rows, strict=True)]
        assert table(f"pick {library} {options} {FILTERS} --keep price") == [["id", "rank", "price"], *priced]
        run(f"pick {library} {options} {FILTERS} -o picks.smi")
        assert Path("picks.smi").read_text() == "".join(f"{SMILES[row]}\t{NAMES[row]}\n" for row in rows)
    others = table(f"pick {library} -k 60 --exclude picks.smi")[1:]
    assert {name for name, _ in others} == set(NAMES) - {NAMES[row] for row in rows}
    run(f"pick {library} -k 2 --keep price -o priced.smi")
    assert Path("priced.smi").read_text().startswith(f"smiles\tid\tprice\n{SMILES[0]}\t{NAMES[0]}\t\n")
    assert [line[3] for line in table(f"cluster {library} --threshold 0.3 --keep price")] == ["price", *PRICES]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        *[("n<2", "0"), ("n<=2", "01"), ("n=2", "1"), ("n!=2", "02"), ("n>-1e3", "01"), ("n==''", "2")],
        *[("'a<b' >= 2026-02", "1"), ("'a<b'<2026-02", "0"), ("code==007", "0"), ("code=='7'", "1")],
        *[("code==C(=O)O", "2"), ("flag==True", "02"), ("flag==0", "1"), ("big>9007199254740992", "0")],
    ],
)
def test_conditions_and_numbers(condition, expected):
    columns = {"n": [-1.0, 2, None], "a<b": ["2026-01", "2026-03", ""], "code": ["007", "7", "C(=O)O"]}
    columns |= {"flag": [True, False, True], "big": [2**53 + 1, 2**53, 0]}
    gpusim.Vectors(np.eye(3) / 2).with_columns(columns).save("v.gpusim")
    lines = table(f"search v.gpusim --query-id 0 -k 3 --keep n --where {shlex.quote(condition)}")[1:]
    assert [(hit, n) for _, hit, _, n in lines] == [(row, ["-1", "2", ""][int(row)]) for row in expected]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--keep cost", 1, "column is named 'cost'"),
        ("--where 'cost<1'", 1, "column is named 'cost'"),
        ("--where 'vendor<1'", 1, "text with a number: the column 'vendor', which holds 'Best, Inc', is text"),
        ("--where price==cheap", 1, "'cheap' is text, and the column 'price' is numeric"),
        ("""--where 'price<__import__("os").mkdir("ran")'""", 1, "is text"),
        ("--query-id absent", 1, "no row has the id 'absent'"),
        ("--exclude m.smi --exclude other.txt", 1, "1 of 61 ids are on no row, such as 'absent'"),
        ("--only some.txt -o some.txt", 2, "is an input"),
    ],
)
def test_errors(library, options, status, message):
    Path("other.txt").write_text("absent\n")
    assert message in run(f"search {library} -k 1 --query-id {NAMES[0]} {options}", status).stderr
    assert not Path("ran").exists()


@pytest.mark.parametrize("text", ["price", "<1", "price<", "price=<1", "a===1", "1<price<2", "a==x and b==y", "a=='x"])
def test_filters_that_do_not_parse(text):
    assert repr(text) in run(["pick", "all.csv", "-k", "1", "--where", text], 2).stderr


@pytest.mark.parametrize(
    "text",
    [
        "a b\n1,2-c\n",
        "\ufeffID\r\na b\r\n\r\n1,2-c",
        'Stock,\nid,qty\na b,\n"1,2-c",\n',
        "query\thit\nx\ta b\nx\t1,2-c",
    ],
)
def test_lists_of_ids(text):
    Path("odd.smi").write_text("CCO\ta b\nCCN\ta\nCCC\t1,2-c\n")
    assert run("pick odd.smi -k 9 --only -", input=text).stdout == "id\trank\na b\t1\n1,2-c\t2\n"


@pytest.mark.parametrize("name", ["a.csv", "a.gpusim", "a.fps", "a.sdf"])
def test_any_file_of_molecules_gives_its_ids(name):
    run("fingerprint a.csv -o a.fps")
    Path("a.sdf").write_text("".join(f"{one}{Chem.MolToMolBlock(Chem.MolFromSmiles('C'))}$$$$\n" for one in NAMES[:20]))
    picks = run(f"pick all.gpusim -k 60 --exclude {name}").stdout.split()[2::2]
    assert sorted(picks) == sorted(NAMES[20:])


def test_names_with_commas_and_text_in_another_case():
    Path("x.csv").write_text('smiles,id,"Price, 1 mg",stock\nCCO,a,1.50,Yes\n')
    assert table(["pick", "x.csv", "-k1", "--keep", '"Price, 1 mg", price_1_mg'])[1] == ["a", "1", "1.5", "1.5"]
    assert "the column has text such as 'Yes'" in run("pick x.csv -k1 --where stock=yes").stderr


def test_unknown_ids_can_be_skipped_and_no_candidates_are_a_warning():
    result = run("pick all.gpusim -k 1 --only - --skip-unknown", input="absent\n")
    assert result.stdout == "id\trank\n"
    assert "1 of 1 ids are on no row" in result.stderr
    assert "no row passes" in result.stderr


def test_a_columns_type_is_that_of_all_its_pieces():
    Path("x.csv").write_text("smiles,id,cost,n\nCCO,a,1.50,1\n")
    Path("y.csv").write_text("smiles,id,cost,n\nCCN,b,POA,\n")
    run("index x.csv y.csv --keep cost,n -o xy.gpusim")
    assert gpusim.load("xy.gpusim").columns == {"cost": ["1.50", "POA"], "n": [1, np.nan]}
    assert ["columns", "cost (text), n (float64)"] in table("info xy.gpusim")
    for library in "x.csv y.csv", "xy.gpusim":
        assert table(f"search {library} --query CCO -k 1 --keep cost,n --where cost!=POA")[1][3:] == ["1.50", "1"]
    assert "columns differ" in run("index xy.gpusim x.csv -o z.gpusim", 1).stderr
    assert "FPS files have no columns" in run("pick - -k 1 -o a.smi", 1, run("fingerprint x.csv").stdout).stderr


def test_index_keeps_a_librarys_columns_and_counts_repeated_ids(monkeypatch):
    monkeypatch.setattr("gpusim.cli.libraries.HASHES_AT_ONCE", 7)
    assert run("index all.gpusim -o copy.gpusim").stderr == ""
    assert Path("copy.gpusim").read_bytes() == Path("all.gpusim").read_bytes()
    note = run("index all.gpusim a.gpusim a.csv --keep price -o more.gpusim").stderr
    assert note == f"Note: more.gpusim: 20 ids are on more than one row, such as {NAMES[0]!r}.\n"
    assert "3 rows have the id" in run(f"search more.gpusim -k 1 --query-id {NAMES[0]}", 1).stderr


def test_a_word_among_numbers_is_named():
    Path("x.csv").write_text("id,smiles,price\na,C,N/A\nb,CC,\nc,CCC,5\nd,CCCC,50\n")
    note = "Note: x.csv: the column 'price' is text, since it holds 'N/A' among its numbers.\n"
    assert run("index x.csv --keep price -o x.gpusim").stderr == note
    for library in "x.csv", "x.gpusim":
        assert "which holds 'N/A'" in run(f"search {library} --query C -k 9 --where price<10", 1).stderr


@pytest.mark.parametrize(("other", "is_doubtful"), [("30", True), ("2.5", False), ("180.159", False), ("1500", False)])
def test_a_point_that_may_mark_thousands(other, is_doubtful):
    Path("x.csv").write_text(f"id;smiles;stock\na;CC;1.200\nb;CCC;{other}\n")
    note = "Note: x.csv: the column 'stock' is read with decimal points, so '1.200' is 1.2.\n"
    assert run("index x.csv --keep stock -o x.gpusim").stderr == note * is_doubtful


def test_a_list_may_repeat_its_ids():
    Path("twice.txt").write_text("\n".join([*NAMES[:3], "x", *NAMES[:2], "y", "x"]))
    result = run("search all.gpusim --query C -k 9 --only twice.txt --skip-unknown")
    assert result.stderr == "Note: --only twice.txt: 2 of 5 ids are on no row, such as 'x'.\n"
    assert {hit.split("\t")[1] for hit in result.stdout.splitlines()[1:]} == set(NAMES[:3])


def test_a_value_too_large_for_the_columns_type():
    gpusim.Vectors([[1.0], [2.0]]).with_columns({"x": np.float16([1, np.nan])}).save("v.gpusim")
    assert [line[1] for line in table("search v.gpusim --query-id 0 -k 2 --where x<1e9")] == ["hit", "0"]
