"""The manual's code runs, its links resolve, and public names have docstrings."""

import importlib.util
import re
import runpy

import pytest

import qpkit
import svm
from tests.support.paths import ROOT
from tests.support.scripts import run_script

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        lines_before = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(lines_before + block[1], page, "exec"), namespace)
    prose = re.sub(r"```.*?```|`.*?`", "", text, flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
        assert (page.parent / target).exists(), target
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "script", sorted((ROOT / "docs" / "examples").glob("*.py")), ids=lambda path: path.name
)
def test_example(script, monkeypatch, capsys, tmp_path):
    if "import torch" in script.read_text(encoding="utf-8"):
        if not importlib.util.find_spec("torch"):
            pytest.skip("torch is not installed")
        assert run_script(f"import runpy; runpy.run_path({str(script)!r})")  # its threads make fork unsafe
        return
    monkeypatch.setattr("sys.argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out or any(tmp_path.iterdir())


@pytest.mark.parametrize("package", [qpkit, svm], ids=["qpkit", "svm"])
def test_public_names_have_docstrings(package):
    assert [name for name in package.__all__ if not getattr(package, name).__doc__] == []
