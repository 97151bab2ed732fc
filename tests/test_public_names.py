import doctest
import inspect
import re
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
