"""Every snippet, example and docstring runs, with a tiny encoder in place of any download."""

import doctest
import inspect
import re
import runpy
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
from matplotlib import pyplot

import stackensemble as se

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
API = runpy.run_path(ROOT / "docs" / "build_api.py")
OBJECTS = API["public_objects"]()

pytestmark = pytest.mark.usefixtures("tiny_hub")


@pytest.mark.parametrize("name", OBJECTS)
def test_docstrings_match_signatures_and_their_examples_run(name):
    docstring = inspect.getdoc(OBJECTS[name])
    section = re.search(r"Parameters\n-+\n(.*?)(\n\w+\n---|\Z)", docstring, re.DOTALL)[1]
    heads = [line.split(" : ")[0] for line in section.splitlines() if line[:1].strip()]
    described = {word.strip(" *") for head in heads for word in head.split(",")}
    assert described == set(inspect.signature(OBJECTS[name]).parameters)
    example = doctest.DocTestParser().get_doctest(docstring, {}, name, None, None)
    assert doctest.DocTestRunner().run(example).failed == 0


def test_the_api_reference_is_current():
    assert API["PAGE"].read_text("utf-8") == API["build"](), "Run python docs/build_api.py"


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run_and_links_lead_somewhere(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text("utf-8"), {}
    for snippet in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(compile(snippet, page.name, "exec"), names)
    pyplot.close("all")
    for target in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / target).exists()


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("quickstart.py", "Accuracy on the other 75 reviews"),
        ("dask_cluster.py", "stack"),
        ("restmex_three_targets.py --trials 0 --seconds 0", "mtc + fasttext + bert"),
    ],
)
def test_examples(command, expected, monkeypatch, capsys):
    se.clear_cache()
    monkeypatch.setattr(sys, "argv", command.split())
    script = ROOT / "examples" / sys.argv[0]
    exec(compile(script.read_text("utf-8"), script, "exec"), {"__name__": "__main__"})
    assert expected in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")
def test_the_tutorial_runs(monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbclient.execute(nbformat.read(ROOT / "examples" / "tutorial.ipynb", 4))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 5
