"""Every snippet, example and docstring runs, with a tiny encoder in place of any download."""

import doctest
import importlib
import inspect
import pickle
import re
import runpy
import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
from matplotlib import pyplot
from sklearn.model_selection import GridSearchCV
from support import LABELS, TEXTS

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


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:.*Any type hint is inferred")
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


def test_the_example_member_keeps_the_whole_contract(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    (tmp_path / "example.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    monkeypatch.syspath_prepend(tmp_path)
    member = importlib.import_module("example").RidgeTextClassifier
    train, test, labels = TEXTS[:200], TEXTS[200:], LABELS[:200]

    def hotels(model, **arguments):
        return np.mean(model.fit(train, labels, **arguments).predict(test) == "Hotel")

    assert (
        member().fit(train, labels).score(test, LABELS[200:]) > 0.55
    )  # Guessing gives about 0.35.
    assert hotels(member(class_weight={"Hotel": 9})) > hotels(member()) + 0.1
    assert hotels(member(), sample_weight=1 + 8 * (labels == "Hotel")) > hotels(member()) + 0.1
    tags = np.c_[labels == "Hotel", labels != "Restaurant"]
    assert member().fit(train, tags).score(train, tags) > 0.9
    stack = se.StackingXGBClassifier([("ridge", member())], cv=2)
    search = GridSearchCV(stack, {"ridge__alpha": [0.5, 50]}, cv=2).fit(train, labels)
    copy = pickle.loads(pickle.dumps(search))
    np.testing.assert_array_equal(copy.predict_proba(test), search.predict_proba(test))
    assert copy.score(test, LABELS[200:]) > 0.55
    with pytest.raises(TypeError, match=r"abstract.*_learn"):
        type("Unfinished", (member.__base__,), {"_featurise": None, "_score": None})()
