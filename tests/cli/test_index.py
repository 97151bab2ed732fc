"""`gpusim index` and `gpusim info FILE`."""

from pathlib import Path

import gpusim

from .conftest import run, table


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
