"""`gpusim index` and `gpusim info FILE`."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpusim

from .conftest import run, table

same = np.testing.assert_array_equal


def test_index_joins_files_of_any_format(drugs):
    names, vectors, _ = drugs
    lines = Path("m.smi").read_text().splitlines()[1:]
    for name, part in (("a", lines[:10]), ("b", lines[10:30]), ("c", lines[30:50])):
        Path(f"{name}.smi").write_text("\n".join(part))
    run("fingerprint b.smi -o b.fps.gz")
    run("index c.smi -o c.gpusim")
    np.save("d.npy", np.array(vectors[50:]))
    assert run("index a.smi b.fps.gz c.gpusim d.npy -o all.gpusim").output == ""
    library = gpusim.load("all.gpusim", verify=True)
    same(library.to_dense(), np.array(vectors))
    assert library.ids == [*names[:50], *map(str, range(50, 60))]
    assert gpusim.top_k(lines[20].split()[0], library, k=1).ids == [[names[20]]]


@pytest.mark.parametrize("values", ["molecules", "counts", "bits", "reals"])
def test_every_command_gives_what_it_gives_for_the_source(values):
    X = np.random.default_rng(0).random((20, 9), np.float32)
    np.save("x.npy", np.asfortranarray(X) if values == "reals" else X > 0.5)
    source = {"molecules": "m.smi", "counts": "m.smi"}.get(values, "x.npy")
    options = " --counts --bits 0" * (values == "counts")
    run(f"index {source} -o x.gpusim{options}")
    assert dict(table("info x.gpusim"))["kind"] == {"reals": "reals, float32", "counts": "counts"}.get(values, "bits")
    for command in (
        "matrix {0}",
        "search {0} -k 2",
        "search {0} {0} --queries {0} --threshold 0.6",
        "cluster {0} --threshold 0.5",
        "pick {0} -k 4",
    ):
        assert table(command.format("x.gpusim")) == table(command.format(source) + options)


def test_more_files_than_may_be_open_and_a_pipe():
    X = np.random.default_rng(0).random((81, 3))
    for row in range(80):
        np.save(f"{row:02}.npy", X[row : row + 1])
    np.save("last", X[80:])
    command = f"ulimit -n 40; cat last.npy | {shlex.quote(sys.executable)} -m gpusim index ??.npy - -o all.gpusim"
    subprocess.run(command, shell=True, check=True)
    same(gpusim.load("all.gpusim").data, X)


def test_arrays_are_bits_only_if_all_are():
    np.save("a.npy", np.eye(2))
    np.save("b.npy", np.full((1, 2), 0.5))
    gpusim.Vectors([[3.0, 4.0]], ids=[70]).save("c.gpusim")
    run("index a.npy b.npy c.gpusim -o all.gpusim")
    library = gpusim.load("all.gpusim")
    assert (library.data.tolist(), library.ids) == ([[1, 0], [0, 1], [0.5, 0.5], [3, 4]], [0, 1, 2, 70])


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("m.smi -o out.fps", 2, "must end in .gpusim"),
        ("old.gpusim m.smi -o old.gpusim", 2, "is an input"),
        ("m.smi bits.npy -o old.gpusim", 1, "bits.npy: the parts mix widths of [3, 2048]"),
        ("m.smi reals.npy -o old.gpusim", 1, "reals.npy: the parts mix bits and reals"),
        ("nan.npy -o old.gpusim", 1, "nan.npy: the array has NaN or infinity in row 1"),
        ("m.smi bad.smi -o old.gpusim", 1, "bad.smi, line 2"),
        ("m.smi -o missing/out.gpusim", 1, "missing/out.gpusim"),
    ],
)
def test_a_failed_index_changes_nothing(folder, arguments, status, message):
    for name, array in (("bits", np.eye(3)), ("reals", [[0.5]]), ("nan", [[2], [np.nan]])):
        np.save(name, array)
    Path("bad.smi").write_text("CCO a\nC1CC b\nCCN c\n")
    run("index m.smi -o old.gpusim")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert message in run(f"index {arguments}", status).stderr
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_info_describes_a_library_and_tests_it():
    gpusim.read_smiles("m.smi").save("m.gpusim")
    facts = dict(table("info m.gpusim --verify"))
    assert [facts[name] for name in ("version", "kind", "rows", "width", "ids")] == ["1", "bits", "60", "2048", "text"]
    assert (facts["type"].split()[0], facts["checksums"]) == ("RDKit-Morgan/1", "sound")
    data = bytearray(Path("m.gpusim").read_bytes())
    data[1000] ^= 1
    Path("m.gpusim").write_bytes(data)
    assert dict(table("info m.gpusim"))["checksums"].startswith("not tested")
    assert "planes/0.npy does not match its checksum" in run("info m.gpusim --verify", 1).stderr
    assert "m.smi: this is not a saved library" in run("info m.smi", 1).stderr
    assert "needs a FILE" in run("info --verify", 2).stderr
