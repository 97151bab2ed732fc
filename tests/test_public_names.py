import doctest
import inspect
import re
import rlcompleter
import subprocess
import sys
from itertools import count, takewhile
from pathlib import Path

import pytest

import gpusim

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("name", gpusim.__all__)
def test_is_documented_with_an_example(name):
    assert ">>>" in inspect.getdoc(getattr(gpusim, name))
    assert re.search(rf"`{name}\b", (ROOT / "docs/reference.md").read_text())


@pytest.mark.parametrize("page", [str(page.relative_to(ROOT)) for page in PAGES if "```pycon" in page.read_text()])
def test_the_manuals_examples_run(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    text = (ROOT / page).read_text().replace("```\n", "\n")
    outcome = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, page, page, 0))
    assert outcome.attempted
    assert not outcome.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_names_are_imported_on_first_use():
    code = """
import sys, gpusim
assert not {"gpusim.engines", "gpusim.io", "gpusim.clusterings"} & set(sys.modules)
assert {"top_k", "io"} <= set(dir(gpusim)) and "io" not in gpusim.__all__
assert issubclass(gpusim.io.FileFormatError, ValueError) and not hasattr(gpusim, "absent")
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_tab_completion_of_containers_offers_only_documented_names(tmp_path):
    bits = gpusim.Fingerprints.from_dense([[1, 0]])
    bits.save(tmp_path / "a.gpusim")
    counts, reals = gpusim.CountFingerprints.from_dense([[2]]), gpusim.Vectors([[0.5]])
    for rows in bits, gpusim.load(tmp_path / "a.gpusim"), counts, reals:
        manual = (ROOT / "docs/reference.md").read_text() + rows.kind().__doc__
        completer = rlcompleter.Completer({"rows": rows})
        offered = takewhile(bool, (completer.complete("rows.", state) for state in count()))
        names = {text.removeprefix("rows.").rstrip("()") for text in offered}
        assert {"ids", "save", "shape"} <= names
        assert not {"anchor", "arrays", "assemble", "prepared", "segments"} & names
        assert [name for name in names if not re.search(rf"\b{name}\b", manual)] == []
