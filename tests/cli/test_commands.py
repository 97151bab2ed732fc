import gzip
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from rdkit import DataStructs
from rdkit.ML.Cluster import Butina
from rdkit.SimDivFilters import LeaderPicker, MaxMinPicker
from scipy.spatial.distance import cdist
from sklearn import metrics

from gpusim import backend
from gpusim.io import fps, output, source
from gpusim.metrics import METRICS
from gpusim.runtime import limits

from .conftest import run, table


def test_fingerprint_writes_rdkits_bits(drugs):
    names, vectors, _ = drugs
    run("fingerprint m.smi -o m.fps.gz")
    lines = gzip.decompress(Path("m.fps.gz").read_bytes()).decode().splitlines()
    assert lines[:2] == ["#FPS1", "#num_bits=2048"]
    assert lines[3:] == [f"{DataStructs.BitVectToFPSText(v)}\t{n}" for v, n in zip(vectors, names, strict=True)]


def test_matrix_as_a_table(drugs):
    names, _, expected = drugs
    header, *rows = table("matrix m.smi")
    assert header == ["id", *names] == ["id"] + [row[0] for row in rows]
    assert np.array_equal(np.array([row[1:] for row in rows], float), expected)


@pytest.mark.parametrize("free_memory", [0, 1e12], ids=["mapped", "in memory"])
def test_matrix_as_an_array(drugs, monkeypatch, free_memory):
    monkeypatch.setattr(output.backend, "fits", lambda xp, n_bytes: n_bytes < free_memory)
    run("matrix m.smi --distance -o d.npy")
    assert np.array_equal(np.load("d.npy"), cdist(np.array(drugs[1]), np.array(drugs[1]), "jaccard"))
    run("matrix m.smi --dtype float32 -o s.npy.gz")
    with gzip.open("s.npy.gz") as file:
        assert np.array_equal(np.load(file), drugs[2].astype(np.float32))


def test_matrix_of_two_arrays():
    x, y = np.random.default_rng(0).normal(size=(2, 5, 7)).astype(np.float32)
    np.save("x.npy", x)
    np.save("y.npy", np.asfortranarray(y[:3]))
    run("matrix x.npy y.npy --metric cosine --distance -o d.npy")
    assert np.load("d.npy").dtype == np.float32
    np.testing.assert_allclose(np.load("d.npy"), cdist(x, y[:3], "cosine"), atol=1e-6)
    assert table("matrix x.npy y.npy")[0] == ["id", "0", "1", "2"]


def test_tversky_takes_the_query_first(drugs):
    run("matrix m.smi --metric Tversky:0.75,0.25 -o s.npy")
    expected = [DataStructs.BulkTverskySimilarity(one, drugs[1], 0.75, 0.25) for one in drugs[1]]
    np.testing.assert_allclose(np.load("s.npy"), expected, rtol=1e-14)


@pytest.mark.parametrize("files", ["m.smi", "m.smi --queries m.fps", "m.fps --queries m.smi"])
@pytest.mark.parametrize(("k", "threshold"), [(3, None), (99, None), (None, 0.4), (2, 0.4)])
def test_search(drugs, monkeypatch, files, k, threshold):
    names, _, scores = drugs
    monkeypatch.setattr(source, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(fps, "CHUNK_BYTES", 1)
    run("fingerprint m.smi -o m.fps")
    expected = [["query", "hit", "similarity"]]
    for query, row in enumerate(scores):
        hits = [hit for hit in np.argsort(-row, kind="stable") if hit != query or "queries" in files]
        hits = [hit for hit in hits if row[hit] >= (threshold or 0)][:k]
        expected += [[names[query], names[hit], str(row[hit])] for hit in hits]
    assert table(f"search {files} {limit_options(k, threshold)}") == expected


def limit_options(k, threshold):
    return f"-k {k} " * bool(k) + f"--threshold {threshold}" * bool(threshold)


@pytest.mark.parametrize("few_hits", [0, 10**6], ids=["from the library", "from the queries"])
@pytest.mark.parametrize(("k", "threshold"), [(None, None), (7, None), (None, 0.3), (4, 0.3), (None, 0.6)])
@pytest.mark.parametrize("weights", [(1, 1), (0.75, 0.25)])
def test_one_ranked_list(drugs, monkeypatch, few_hits, k, threshold, weights):
    names, vectors, _ = drugs
    monkeypatch.setattr(sys.modules["gpusim.cli.search"], "FEW_HITS", few_hits)
    monkeypatch.setattr(source, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(fps, "CHUNK_BYTES", 1)
    run("fingerprint m.smi -o m.fps")
    chosen, lines = [30, 1, 12], Path("m.smi").read_text().splitlines(keepends=True)[1:]
    Path("q.smi").write_text("".join(lines[row] for row in chosen))
    scores = np.array([DataStructs.BulkTverskySimilarity(vectors[row], vectors, *weights) for row in chosen])
    best = scores.max(axis=0)
    hits = [hit for hit in np.argsort(-best, kind="stable") if best[hit] >= (threshold or 0)][:k]
    metric = "tversky:{},{}".format(*weights)
    rows = table(f"search m.fps --queries q.smi --ranked --metric {metric} {limit_options(k, threshold)}")[1:]
    assert [row[:2] for row in rows] == [[names[chosen[scores[:, hit].argmax()]], names[hit]] for hit in hits]
    assert [float(row[2]) for row in rows] == pytest.approx(best[hits], rel=1e-14)


@pytest.mark.parametrize("reordering", [False, True])
def test_cluster_is_rdkits(drugs, reordering):
    names, _, scores = drugs
    groups = Butina.ClusterData(1 - scores, len(names), 0.5 + 1e-9, isDistData=True, reordering=reordering)
    rows = {row: [names[row], str(at), names[group[0]]] for at, group in enumerate(groups) for row in group}
    expected = [["id", "cluster", "centroid"], *(rows[row] for row in range(len(names)))]
    assert table("cluster m.smi --threshold 0.5" + " --reordering" * reordering) == expected


def test_picks_are_rdkits(drugs):
    names, vectors, _ = drugs

    def up_to(k):
        return MaxMinPicker().LazyBitVectorPickWithThreshold(vectors, len(names), k, 0.8 + 1e-9, firstPicks=[0])[0]

    for options, picks in {
        "-k 9": MaxMinPicker().LazyBitVectorPick(vectors, len(names), 9, firstPicks=[0]),
        "-k 9 --seed 4": MaxMinPicker().LazyBitVectorPick(vectors, len(names), 9, seed=4),
        "--threshold 0.2 --method maxmin": up_to(60),
        "--threshold 0.2 -k 5": up_to(5),
        "--threshold 0.4": LeaderPicker().LazyBitVectorPick(vectors, len(names), 0.6 + 1e-9),
    }.items():
        assert table(f"pick m.smi {options}")[1:] == [[names[row], str(at)] for at, row in enumerate(picks, 1)]


def test_picks_add_to_an_owned_collection(drugs):
    names, vectors, _ = drugs
    lines, owned = Path("m.smi").read_text().splitlines(keepends=True)[1:], list(range(20))
    for name, rows in {"a.smi": lines[:12], "b.smi": lines[12:20], "new.smi": lines[20:]}.items():
        Path(name).write_text("".join(rows))
    run("fingerprint b.smi -o b.fps")
    for options, picks in {
        "-k 9": MaxMinPicker().LazyBitVectorPick(vectors, len(names), 29, firstPicks=owned),
        "--threshold 0.25": LeaderPicker().LazyBitVectorPick(vectors, len(names), 0.75 + 1e-9, firstPicks=owned),
    }.items():
        expected = [[names[row], str(at)] for at, row in enumerate(list(picks)[20:], 1)]
        assert table(f"pick new.smi --owned a.smi --owned b.fps {options}")[1:] == expected != []


def test_every_metric_name_of_python_is_one_of_the_command():
    for name in METRICS:
        assert table(f"search m.smi -k 1 --metric {name}")[1][0] == "ibuprofen"
    assert table("matrix m.smi --metric Jaccard") == table("matrix m.smi")


def test_compare_reads_what_cluster_writes():
    header, *a = table("cluster m.smi --threshold 0.3")
    _, *b = table("cluster m.smi --threshold 0.5")
    Path("a.tsv").write_text("\n".join(map("\t".join, [header, *reversed(a)])))
    run("cluster m.smi --threshold 0.5 -o b.csv.gz")
    scores = json.loads(run("compare a.tsv b.csv.gz --json").stdout)
    for name in ("fowlkes_mallows", "adjusted_rand", "adjusted_mutual_info", "homogeneity"):
        expected = getattr(metrics, f"{name}_score")([row[1] for row in a], [row[1] for row in b])
        assert scores[name] == pytest.approx(expected, rel=1e-9)
    assert table("compare a.tsv b.csv.gz") == [["score", "value"], *([k, repr(v)] for k, v in scores.items())]


def test_compare_noise_and_two_columns_of_one_file():
    Path("t.csv").write_text("id,dbscan,kind\na,-1,x\nb,-1,-1\nc,0,-1\nd,0,x\ne,0,x\n")
    np.save("dbscan.npy", [-1.0, -1, 0, 0, 0])
    for files in ("t.csv t.csv --label-column dbscan", "dbscan.npy t.csv"):
        scores = json.loads(run(f"compare {files} --label-column kind --noise -1 --json").stdout)
        assert scores["fowlkes_mallows"] == pytest.approx(1 / 3)  # of three pairs a side, (d, e) is shared


def test_formula_ids_stay_text_and_still_match():
    Path("f.smi").write_text('CCO =1+1\nCCO @x\nc1ccccc1 "=2" b\nc1ccccc1 -3\n')
    Path("own.csv").write_text('-3,B\n=1+1,A\n"""=2"" b",B\n@x,A\n')
    assert [row[0] for row in table("cluster f.smi --threshold 0.9")[1:]] == ["'=1+1", "'@x", '"=2" b', "'-3"]
    assert table("matrix f.smi")[0][1] == "'=1+1"
    run("cluster f.smi --threshold 0.9 -o f.tsv")
    assert table("compare f.tsv own.csv")[1] == ["fowlkes_mallows", "1.0"]


def test_invalid_smiles_stop_the_run_unless_skipped():
    Path("bad.smi").write_text("CCO a\nC1CC b\nCCO c\n")
    failed = run("search bad.smi -k 1", 1)
    assert failed.stdout == ""
    assert "bad.smi, line 2" in failed.stderr
    assert "--skip-invalid" in failed.stderr
    skipped = run("search bad.smi -k 1 --skip-invalid")
    assert skipped.stdout == "query\thit\tsimilarity\na\tc\t1.0\nc\ta\t1.0\n"
    assert "bad.smi, line 2" in skipped.stderr
    assert "1 of 3" in skipped.stderr


@pytest.mark.parametrize(
    "command",
    [
        "matrix e.fps",
        "matrix e.smi m.smi",
        "search e.fps --queries m.smi -k 1",
        "search m.smi --queries e.smi --threshold 0.5",
        "cluster e.smi --threshold 0.5",
        "pick e.fps -k 2",
    ],
)
def test_an_empty_file_gives_a_header_and_a_warning(command):
    Path("e.fps").touch()
    Path("e.smi").touch()
    result = run(command)
    assert result.stdout.count("\n") == 1
    assert "holds no records" in result.stderr


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("search wide.fps --queries narrow.fps -k 1", 1, "narrow.fps has 8 features and wide.fps has 16"),
        ("matrix narrow.fps typed.fps", 1, "narrow.fps has fingerprint type 'A' and typed.fps has 'B'"),
        ("search late.fps --queries narrow.fps -k 1", 1, "late.fps, line 2: 'z' is not a hex digit"),
        ("cluster nan.npy --threshold 0.5", 1, "nan.npy: "),
        ("matrix nan.npy --metric modified_tanimoto", 1, "nan.npy"),
        ("matrix cube.npy", 1, "cube.npy: vectors must be"),
        ("matrix text.npy", 1, "text.npy: this is not a whole .npy file"),
        ("matrix m.mol2", 1, "m.mol2: the name must end in"),
        ("matrix absent.smi", 2, "does not exist"),
        ("matrix m.smi --metric jacard", 2, "is not one of tanimoto"),
        ("matrix m.smi --metric tversky:1,-1", 2, "beta"),
        ("matrix narrow.fps --radius 3", 2, "--radius applies only to SMILES"),
        ("search m.smi", 2, "-k, --threshold or both"),
        ("search m.smi --ranked", 2, "needs --queries"),
        ("pick m.smi", 2, "-k, --threshold or both"),
        ("pick m.smi -k 2 --threshold 0.5 --method leader", 2, "leave out -k"),
        ("pick m.smi -k 2 --owned m.smi --seed 1", 2, "--seed"),
        ("pick narrow.fps -k 2 --owned wide.fps", 1, "narrow.fps has 8 features and wide.fps has 16"),
        ("pick m.smi --threshold 0.5 --seed 1", 2, "--seed"),
        ("cluster m.smi --threshold 70", 2, "not a similarity"),
        ("cluster m.smi --threshold nan", 2, "not a similarity"),
        ("cluster m.smi --threshold 0.5 --metric tversky:1,0", 1, "symmetric"),
        ("cluster m.smi --threshold 0.5 -o m.smi", 2, "is an input"),
        ("cluster m.smi --threshold 0.5 -o out.xlsx", 2, "cannot write .xlsx"),
        ("cluster m.smi --threshold 0.5 -o no/out.tsv", 1, "no/out.tsv: No such file"),
        ("cluster m.smi --threshold 0.5 --plot no/out.png", 1, "no/out.png: No such file"),
        ("cluster m.smi --threshold 0.5 --plot out.doc", 2, "must end in"),
        ("cluster m.smi --threshold 0.5 --device cuda", 1, "--device cuda, but no driver"),
        ("fingerprint narrow.fps", 2, "give a SMILES file"),
        ("fingerprint m.smi -o x.fpb", 2, "cannot write .fpb"),
        ("fingerprint m.smi -o x.csv", 2, "cannot write .csv"),
        ("pick m.smi -k 1 -o x.sdf", 2, "cannot write .sdf"),
        ("matrix m.smi -o x.tsv.bz2", 2, "cannot write .bz2"),
        ("matrix m.smi --separator ab", 2, "separator must be"),
        ("matrix m.smi --encoding nope", 2, "must be a text encoding"),
        ("matrix narrow.fps --no-header", 2, "--header applies only to SMILES"),
        ("matrix - -", 2, "only once"),
        ("search narrow.fps --queries m.smi -k 1", 1, "narrow.fps has fingerprint type 'A', which gpusim cannot make"),
    ],
)
def test_a_failure_says_why_and_changes_no_file(folder, monkeypatch, command, status, message):
    monkeypatch.setattr(backend, "gpu_problem", lambda *_: "no driver")
    texts = {"narrow.fps": "#type=A\n01\ta", "typed.fps": "#type=B\n01\ta", "wide.fps": "0100\ta"}
    for name, text in (texts | {"late.fps": "01\ta\nzz\tb", "text.npy": "1", "m.mol2": "", "out.tsv": "old"}).items():
        Path(name).write_text(text)
    np.save("nan.npy", [[1, 0], [1, np.nan]])
    np.save("cube.npy", np.ones((2, 2, 2)))
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert message in run(command if " -o " in command else f"{command} -o out.tsv", status).stderr
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_matrix_that_cannot_fit_is_refused(monkeypatch):
    np.save("x.npy", np.ones((3000, 2)))
    monkeypatch.setattr(limits, "available_memory", lambda: 1e6)
    assert "-o OUT.npy" in run("matrix x.npy", 1).stderr
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=10**6))
    assert "out.npy: needs 0.07 GB" in run("matrix x.npy -o out.npy", 1).stderr


@pytest.mark.parametrize(("module", "extra"), [("rdkit.rdBase", "rdkit"), ("matplotlib.figure", "plot")])
def test_a_missing_extra_says_how_to_install_it(monkeypatch, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install 'gpusim[{extra}]'" in run("matrix m.smi --plot p.png", 1).stderr


def test_pictures():
    run("cluster m.smi --threshold 0.3 -o a.tsv --plot a.png")
    run("matrix m.smi m.smi -o m.npy --plot m.PDF")
    Path("$b_$.csv").write_text(
        "".join(f"{row[0]},$\\x{row[1]}$\n" for row in table("cluster m.smi --threshold 0.2")[1:])
    )
    run("compare a.tsv $b_$.csv --plot c.svg")
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")
    assert Path("m.PDF").read_bytes().startswith(b"%PDF")
    assert "$\\x0$" in Path("c.svg").read_text()


def test_info_says_why_there_is_no_gpu(monkeypatch):
    monkeypatch.setattr(backend, "gpu_problem", lambda: "no\ndriver")
    facts = dict(table("info"))
    assert (facts["numpy"], facts["gpu"], facts["engines"]) == (np.__version__, "none: no driver", "gemm, cpu")


@pytest.mark.parametrize("xp", ["cupy"], indirect=True)
def test_info_describes_the_gpu(xp):
    facts = dict(table("info"))
    assert (facts["cupy"], "compute capability" in facts["gpu"]) == (xp.__version__, True)


def test_search_on_each_array_module(xp, drugs):
    rows = table(f"search m.smi -k 1 --device {'cpu' if xp is np else 'cuda'}")[1:]
    assert [float(row[2]) for row in rows] == np.sort(drugs[2])[:, -2].tolist()
