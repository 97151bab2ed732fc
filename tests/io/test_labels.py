import csv
import io
import random

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from gpusim.io import FileFormatError
from gpusim.io.labels import align, read_labels, settle_headers
from gpusim.runtime import limits


@pytest.fixture
def read(tmp_path):
    def read(content, name="a.csv", **options):
        if isinstance(content, np.ndarray):
            np.save(tmp_path / "a.npy", content)
            return read_labels(tmp_path / "a.npy")
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_labels(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "a,1\nb,1\nc,-2\n",
        "sep=;\na;1\nb;1\nc;-2\n",
        "a 1\nb  1\nc -2",
        "id\tcluster\tcentroid\na\t1\tb\nb\t1\tb\nc\t-2\tc\n",
        "\ufeffCluster_ID ;ID ;\r\n1;a;\r\n;;\r\n1.0;b;\r\n-2e0; c ;\r\n;;\r\n",
        'Clusters,,\n,,\n"name","mw","label"\n"a","3","1"\n"b","4","1"\n"c","5","-2"\n',
        "sep=;\nExported by;me\nid;class\na;1\nb;1\nc;-2\n",
        "molecule,kmeans\na,1\nb,1\nc,-2\n",
        "key,group\na,1\nb,1\nc,-2\n",
        ",0\na,1\nb,1\nc,-2\n",
        ",id,cluster\n0,a,1\n1,b,1\n2,c,-2\n",
        "Cluster\nid,kmeans\na,1\nb,1\nc,-2\n",
        "id cluster prob\na 1 .9\nb 1 .8\nc -2 .7\n",
        "id cluster prob\na 1 0,9\nb 1 0,8\nc -2 0,7\n",
        "cluster id\n1 a\n1 b\n-2 c\n",
        "# made by k-means, k = 2\na 1\nb 1\n# and last\nc -2\n",
        "# cluster assignments\na 1\nb 1\nc -2\n",
        "# cluster x id\n1 0.5 a\n1 0.6 b\n-2 0.7 c\n",
        "# a comment\na,1\nb,1\nc,-2\n",
        "#id,cluster\na,1\nb,1\nc,-2\n",
        '"kind" "id" "class"\n"x,y" "a" 1\n"x,y" "b" 1\n"x,z" "c" -2\n',
        '"cluster"\n"a" 1\n"b" 1\n"c" -2\n',
        '"id" "cluster"\n"1" "a" 1\n"2" "b" 1\n"3" "c" -2\n',
        "x\tcluster\na\t0.5\t1\nb\t0.6\t1\nc\t0.7\t-2\n",
        'id\tcluster\tnote\na\t1\t"first\nb\t1\t"old" lot\nc\t-2\tvial 2"\n',
        'id,cluster,"note\n(free text)"\n"a" ,1,"x,y" \nb,1,"old" lot\nc,-2,\n',
        'id,cluster,note\na,1,"two\nlines"\nb,1,x\nc,-2,' + "x" * 200_000,
        b"id,cluster,dose \xb5M\na,1,5 \xb5M\nb,1,\nc,-2,\n",
        "Plate ID,Compound Name,cluster\nP1,a,1\nP1,b,1\nP1,c,-2\n",
        "x,barcode,cluster\n0.5,a,1\n0.6,b,1\n0.7,c,-2\n",
    ],
    ids=lambda text: str(text)[:60],
)
def test_every_spelling_of_a_table(read, text):
    found = read(text)
    assert (found.ids, found.values.tolist()) == (["a", "b", "c"], [1, 1, -2])


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("3\n3\n\n7\n\n", [3, 3, 7]),
        ("Results\n\nLABEL\n3\n3\n7\n", [3, 3, 7]),
        ("3.000000000000000000e+00\n7.000000000000000000e+00\n", [3, 7]),
        ("9007199254740993\n9007199254740992\n" + "9" * 30, [2**53 + 1, 2**53, "9" * 30]),
        ("1.1\n1.10\n1\n", ["1.1", "1.10", 1]),
        ("cluster 1\ncluster 2\ncluster 1\n", ["cluster 1", "cluster 2", "cluster 1"]),
        ("Export\nclass\nx\nx\ny\n", ["x", "x", "y"]),
        ("group\nx\ngroup\n", ["group", "x", "group"]),
        ("x\nclass\nx\n", ["x", "class", "x"]),
        ("drug\ndecoy\ndecoy\n", ["drug", "decoy", "decoy"]),
        ("caf\u00e9\ncafe\u0301\n", ["caf\u00e9"] * 2),
        ("T cell\nB cell\nT cell\nCD4 naive\n", ["T cell", "B cell", "T cell", "CD4 naive"]),
        ("#ff0000\n#00ff00\n# colours\n#ff0000\n", ["#ff0000", "#00ff00", "#ff0000"]),
        ("x,y,cluster\n0.5,1,3\n0.6,1,3\n0.7,2,7\n", [3, 3, 7]),
        ("# x y cluster\n0.5 1 3\n0.6 1 3\n0.7 2 7\n", [3, 3, 7]),
        ('"x"\n"1" 3\n"2" 3\n"3" 7\n', [3, 3, 7]),
        (",0\n0,3\n1,3\n2,7\n", [3, 3, 7]),
        ("Unnamed: 0,kmeans\n0,3\n1,3\n2,7\n", [3, 3, 7]),
        (np.array([[3], [7]]), [3, 7]),
        (np.array(["x", "-1"]), ["x", -1]),
        (np.array([b"x", b"y"]), ["x", "y"]),
    ],
)
def test_labels_without_ids(read, content, labels):
    found = read(content)
    assert (found.ids, found.values.tolist()) == (None, labels)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no labels"),
        ("id,cluster\n", "no labels"),
        ("id,cluster\na,1\nb,\n", "line 3: the label is missing"),
        ("a,1\nb\nc,2\n", "line 2: the label is missing"),
        ("1\nNaN\n2\n", "line 2: the label is missing"),
        ("x\n#DIV/0!\n", "line 2: the label is missing"),
        ("id,cluster\n,1\n", "line 2: the id is missing"),
        ("id,cluster\na,1\nb,2,3\n", "line 3: the row has 3 cells"),
        ("id,kmeans,ward\na,1,1\n", "line 1: .*--label-column"),
        ("id,cluster,label\na,1,1\n", "line 1: .*could each hold the label"),
        ("Kinase\nGPCR\nkinase\n", "line 3: .*nearly 'Kinase' of line 1"),
        ("1\n2\n01\n1\n", "line 3: .*nearly"),
        ("1\n2\n\uff12\n", "line 3: .*nearly"),
        ("a 1\nmy b 1\nc 2\nd 2\n", "line 2: the row has 3 cells"),
        ("id cluster prob\na 1 .9\nb .8\nc 2 .7\n", "line 3: the row has 2 cells"),
        ("1 1 2 2\n", "one row"),
        ("1,1,2,2\n", "one row"),
        ("x x y y\n", "4 columns and no header"),
        ("a 1 .9\nb 1 .8\nc 2 .7\n", "3 columns and no header"),
        ("kmeans,target\n0,1\n0,2\n1,1\n1,2\n", "'kmeans', 'target' could each hold the labels"),
        ("kmeans species\n0 cat\n0 cat\n0 dog\n1 dog\n", "--separator none or space"),
        ("active kind\nN eel\nY eel\nN cat\nY cat\nN eel\n", "--separator none or space"),
        ("key kind\n1,2-diol x\n2,3-diol x\n", "both ',' and ' '"),
        ("a;1,5\nb;1,5\nc;2,5\n", "both ';' and ','"),
        ("a:1\nb:1\nc:2\nd:2\n", "no label occurs twice"),
        ("id,prob\na,0.9\nb,0.8\nc,0.7\nd,0.6\n", "no label occurs twice"),
        ("cluster assignments\na 1\nb 1\nc 2\nd 2\n", "no label occurs twice"),
        ("id,cluster\na,1\nb,1\nTotal,2\n", "line 4: 'Total' looks like a row of totals"),
        ('id,cluster\n"a,1\nb",2\nc,1\n', "line 2: .*--quotes .*--no-quotes"),
        ("cat\ncat\0\n", "line 2: .*nearly"),
        ("cat\n\u200bcat\n", "line 2: .*nearly"),
        ("K\nNa\nK\n", "line 2: .*--exact-labels"),
        (b"id,cluster\na,caf\xe9\nb,x\n", "line 2: .*--encoding"),
        ("1\n1\n2\n".encode("utf-16"), "--encoding"),
        (np.array([1, np.nan]), "label 1 is missing"),
        (np.ones((2, 2), complex), "must be a vector"),
        (np.array([{}, {}]), "not a whole .npy file"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_faults_name_line_and_cause(read, content, message):
    with pytest.raises(FileFormatError, match=message):
        read(content)


def test_a_file_too_large_for_memory_is_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "UNCHECKED_BYTES", 0)
    monkeypatch.setattr(limits, "available_memory", lambda: 1000)
    with pytest.raises(MemoryError, match=r"a\.csv needs"):
        read("1\n" * 1000)


def test_options_settle_what_is_ambiguous(read):
    assert read("kmeans\n1\n2\n", label_column="kmeans").values.tolist() == [1, 2]
    assert read("x,y,z\na,b,1\n", label_column="Z", id_column="y").ids == ["b"]
    assert read("A\na\n", exact=True).values.tolist() == ["A", "a"]
    assert read("NA\n1\n1\n", noise="NA").values.tolist() == ["NA", 1, 1]
    assert read("K\nNa\nK\n", exact=True).values.tolist() == ["K", "Na", "K"]
    assert read("1 a\n1 b\n2 c\n", label_column="1", id_column="2").ids == ["a", "b", "c"]
    assert read("a 1\na 1\nc 2\n", id_column="1").ids == ["a", "a", "c"]
    assert read("cell type\nT cell\nB cell\n", label_column="Cell Type").values.tolist() == ["T cell", "B cell"]
    assert read("a:1\nb:1\n", separator=":").values.tolist() == [1, 1]
    assert read("a 1\nb 1\n", separator="none", label_column=1).values.tolist() == ["a 1", "b 1"]
    assert read("0\n1\n1\n", header=True).values.tolist() == [1, 1]
    assert read("label\nx\nx\n", header=False).values.tolist() == ["label", "x", "x"]
    assert read("id,cluster\na,1\na,2\n", id_column="none").ids is None
    assert read("id,0,1\na,5,6\nb,5,7\n", label_column="1").values.tolist() == [6, 7]
    assert read('id,cluster\n"a,1\nb",2\n', quotes=False).ids == ['"a', 'b"']
    assert read('id,cluster\n"a,1\nb",2\n', quotes=True).ids == ["a,1\nb"]
    assert read("é\né\n".encode("utf-16"), encoding="utf-16").values.tolist() == ["é", "é"]
    with pytest.raises(FileFormatError, match="no label column is named 'ward'; the header has 'id', 'kmeans'"):
        read("id,kmeans\na,1\n", label_column="ward")


@pytest.mark.parametrize(
    "text",
    [
        'id,cluster,note\na,1,"checked\nby QC, 2024, ok"\nb,1,x\nc,2,y\nd,2,z\n',
        'id,cluster,note\na,1,"checked\n\nQC,2,ok\nQA,1,ok"\nb,1,x\nc,2,y\nd,2,z\n',
        'id,cluster,"note\nQC,2,ok"\na,1,w\nb,1,x\nc,2,y\nd,2,z\n',
        'id cluster note\na 1 "checked\nQC 2024 ok"\nb 1 x\nc 2 y\nd 2 z\n',
    ],
)
def test_a_quoted_cell_whose_lines_read_as_rows_needs_an_option(read, text):
    with pytest.raises(FileFormatError, match=r"one row or several; pass --quotes .*--no-quotes"):
        read(text)
    found = read(text, quotes=True)
    assert (found.ids, found.values.tolist()) == (list("abcd"), [1, 1, 2, 2])
    assert "QC" in " ".join(read(text, quotes=False).ids)


def test_tables_are_matched_by_id_and_others_by_row(read):
    table = read("a,1\nb,2\n=c,3\n")
    assert align(table, read("'=c,x\na,y\nb,z\n"))[1].tolist() == ["y", "z", "x"]
    assert align(table, read("x\ny\nz\n"))[1].tolist() == ["x", "y", "z"]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("a,1\nb,1\n", "a,1\nc,1\n", r"only .*a\.csv has 'b', and only .*b\.csv has 'c'"),
        ("a,1\n", "".join(f"{name},1\n" for name in "abcdefgh"), "has 'b', 'c', 'd', 'e', 'f' and 2 more"),
        ("a,1\nb,1\n", "a,1\nb,1\na,2\n", r"b\.csv: ids repeat.*'a'"),
        ("a,1\na,1\n", "a,1\nb,1\n", r"a\.csv: ids repeat"),
        ("a,1\na,1\n", "a,1\na,1\n", r"a\.csv: ids repeat"),
        ("1\n2\n", "1\n2\n3\n", r"has 2 labels and .*b\.csv has 3"),
        ("1\n\n2\n3\n", "1\n2\n\n3\n", "empty lines in different places"),
        ("1 a\n1 b\n2 c\n2 d\n", "1 a\n2 b\n1 c\n2 d\n", "ids repeat.*--id-column and --label-column"),
        ("species\ncat\ncat\ndog\ndog\n", "predicted\ncat\ndog\ncat\ndog\n", "line 1: .*--header"),
        ("Results\n\nx\nx\n", "p\np\nq\n", "line 1: .*--header"),
        ("Export\nkind\nx\nx\n", "guess\np\np\n", "line 1: .*--header"),
        ("kmeans\n1\n1\n2\n", "ward\n1\n2\n2\n", "line 1: .*--header"),
        ("kmeans\n1\n1\n2\n", "1\n1\n2\n2\n", "line 1: .*--header"),
        ("species\ncat\ncat\ndog\n", "0\n0\n1\n1\n", "line 1: .*--header"),
        ("0\n0\n1\n1\n", "0\n1\n1\n", "--header and --no-header"),
        ("0\n0\n1\n1\n", "0\n1\n0\n1\n", "line 1: .*pandas.*--no-header"),
        ("0,1\na,1\nb,1\nc,2\n", "0,1\nc,1\nb,1\na,2\n", "line 1: .*pandas.*--no-header"),
        ("0\n1\n1\n2\n2\n", "0\n1\n2\n1\n2\n", "'0' may be a header or a label"),
        ("0\ncat\ncat\ndog\ndog\n", "0\n0\n1\n0\n1\n", "'0' may be a header or a label"),
        ("key,kind\na,x\nb,x\n", "key,guess\na,x\nb,y\nc,y\n", "same ids"),
        ("key,kind\na,x\nb,x\n", "key,guess\na,x\nb,y\n", "--header"),
        ("x,y,cluster\n.5,1,1\n.6,1,2\n", "x,y,cluster\n.6,1,1\n.5,1,2\n", "another order.*--id-column"),
    ],
)
def test_files_that_do_not_match(read, first, second, message):
    with pytest.raises(ValueError, match=message):
        align(*settle_headers(read(first), read(second, "b.csv")))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("species\ncat\ncat\ndog\ndog\n", "x\ny\nx\ny\n"),
        ("kmeans\n1\n1\n2\n2\n", "0\n1\n0\n1\n"),
        ("0\n0\n1\n1\n", "1\n0\n1\n0\n"),
        ("0,1\na,1.0\nb,1.0\nc,2.0\nd,2.0\n", "0\n0.0\n1.0\n0.0\n1.0\n"),
        ("id,cluster\na,1\nb,1\nc,2\nd,2\n", "1\n2\n1\n2\n"),
        ("key,kind\na,x\nb,x\nc,y\nd,y\n", "b,1\na,2\nd,1\nc,2\n"),
        (",cluster\n0,1\n1,1\n2,2\n3,2\n", "id,cluster\na,1\nb,2\nc,1\nd,2\n"),
        (",cluster\n0,1\n1,1\n2,2\n3,2\n", '"","x"\n"1",1\n"2",2\n"3",1\n"4",2\n'),
        (",cluster\n0,1\n1,1\n2,2\n3,2\n", ",x,cluster\n0,.5,1\n2,.6,1\n1,.7,2\n3,.8,2\n"),
        ("x,y,cluster\n.1,1,1\n.2,1,1\n.3,1,2\n.4,1,2\n", "x,y,cluster\n.1,1,1\n.2,1,2\n.3,1,1\n.4,1,2\n"),
    ],
)
def test_each_file_helps_to_read_the_other(read, first, second):
    sides = align(*settle_headers(read(first), read(second, "b.csv")))
    assert adjusted_rand_score(*(list(map(str, side)) for side in sides)) == pytest.approx(-1 / 2)


def test_tables_from_the_csv_module_read_back(read):
    rng = random.Random(0)
    for _ in range(300):
        words = ["x" + "".join(rng.choices("ab ,;|\t\n\"'=é#", k=rng.randint(0, 5))) + str(n) for n in range(9)]
        ids, labels = words[: rng.randint(1, 6)], rng.choices(words[6:], k=6)
        text = io.StringIO()
        writer = csv.writer(text, delimiter=rng.choice(",;\t"), quoting=rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]))
        writer.writerows([("id", "cluster"), *zip(ids, labels, strict=False)])
        found = read(text.getvalue(), quotes=True)
        assert (found.ids, found.values.tolist()) == (ids, labels[: len(ids)]), text.getvalue()


@pytest.mark.filterwarnings("ignore::Warning:numpy", "ignore:Reading `.npy`")
def test_fuzzed_files_are_read_or_refused_by_name(read, tmp_path):
    rng, n_read = random.Random(0), 0
    np.save(tmp_path / "clean.npy", np.arange(3))
    samples = [b"id,cluster\na,1\nb,1\nc,2\n", b"1\n2\n2\n", b"a x\nb x\nc y\n", b",0\na,1\nb,1\n"]
    samples.append((tmp_path / "clean.npy").read_bytes())
    for _ in range(2000):
        data = bytearray(clean := rng.choice(samples))
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(data) + 1)
            data[at : at + rng.choice([0, 1, 3])] = rng.choices(b"1e.-,;\t\n\r \"'(\0\xff", k=rng.randint(0, 2))
        try:
            found = read(bytes(data), "a.npy" if clean is samples[-1] else "a.txt")
        except FileFormatError:
            continue
        n_read += 1
        assert len(found.values) == len(found.ids or found.values) > 0, data
    assert n_read > 300
