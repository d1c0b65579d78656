"""Reuse saves work, and never changes a result."""

import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from support import NEW, X, Y, linear_members, make_encoder, run_python, small_fasttext

import stackensemble as se
from stackensemble import StackingXGBClassifier as Stack
from stackensemble._reuse import fingerprint
from stackensemble._reuse.store import process_store
from stackensemble.features import corpus


def one(member=None, **params):
    return Stack([("member", member or se.NBSVMClassifier())], cv=2, **params)


def answer(stack, labels=Y, **fit_params):
    """The stack's answer, having checked that it is the same without any reuse."""
    reused = clone(stack).fit(X, labels, **fit_params)
    fresh = clone(stack).set_params(memory=None).fit(X, labels, **fit_params)
    np.testing.assert_array_equal(reused.predict_proba(NEW), fresh.predict_proba(NEW))
    np.testing.assert_array_equal(reused.transform(NEW), fresh.transform(NEW))
    return reused.transform(NEW)


def test_a_search_fits_each_member_once(spy):
    fits = spy(se.NBSVMClassifier, "_learn")
    members = linear_members()
    grid = {"estimators": [*se.member_combinations(members), members[::-1]], "max_depth": [2, 4]}
    reused = GridSearchCV(Stack(members, cv=3), grid, cv=2, refit=False).fit(X, Y)
    assert len(fits) == 2 * (3 + 1)
    fresh = GridSearchCV(Stack(members, cv=3, memory=None), grid, cv=2, refit=False).fit(X, Y)
    assert len(fits) == 8 + 6 * 8
    np.testing.assert_array_equal(*(s.cv_results_["mean_test_score"] for s in (reused, fresh)))


def test_a_search_scores_its_test_rows_once_with_each_member(spy):
    reads, tidied = spy(se.NBSVMClassifier, "_read"), spy(corpus, "tidy")
    grid = {"member__C": [0.01, 1], "max_depth": [2, 3, 4]}
    search = GridSearchCV(one(), grid, scoring="neg_log_loss", cv=2, refit=False)
    reused = search.fit(X, Y).cv_results_["mean_test_score"]
    assert (len(reads), len(tidied)) == (2 * 2, len(X))
    fresh = search.set_params(estimator__memory=None).fit(X, Y).cv_results_["mean_test_score"]
    np.testing.assert_array_equal(reused, fresh)


def test_a_member_that_is_fitted_again_does_not_share_its_scores():
    stack = clone(one()).fit(X, Y)
    stack.estimators_[0].fit(X, Y[::-1])
    stack.predict(NEW)
    answer(one())


def test_installed_pipelines_are_reused_until_the_cache_is_cleared(spy):
    fits = spy(LogisticRegression, "fit")
    stack = one(make_pipeline(TfidfVectorizer(), LogisticRegression()))
    stack.fit(X, Y).set_params(scoring="accuracy").fit(X, Y)
    assert len(fits) == 3
    se.clear_cache()
    stack.fit(X, Y)
    assert len(fits) == 6


def test_changed_labels_weights_and_nested_parameters():
    stack = one(make_pipeline(se.TextNormalizer(), se.NBSVMClassifier()))
    answers = [
        answer(stack),
        answer(stack, ["Hotel", *Y[1:]]),
        answer(stack, sample_weight=[1] * 60),
        answer(stack, sample_weight=[9] + [1] * 59),
        answer(clone(stack).set_params(member__textnormalizer__punctuation="remove")),
    ]
    assert len({answers[i].tobytes() for i in (0, 1, 3, 4)}) == 4


NOTEBOOK = """
import functools
from stackensemble import NBSVMClassifier
def cut(text):
    return text[:LENGTH * {factor}]
cached = functools.cache(lambda text: cut(text))
cached.__qualname__ = "cached"
class Member(NBSVMClassifier):
    def fit(self, X, y):
        return super().fit([cut(text) for text in X], y)
"""


@pytest.mark.parametrize("kind", ["cut", "cached", "Member"])
def test_code_edited_in_a_notebook(monkeypatch, kind):
    notebook, answers = vars(sys.modules["__main__"]), set()
    for name in ("cut", "cached", "functools", "Member", "LENGTH", "NBSVMClassifier"):
        monkeypatch.setitem(notebook, name, None)
    for factor, length in [(1, 20), (2, 20), (2, 40)]:
        exec(NOTEBOOK.format(factor=factor), notebook)
        notebook["LENGTH"] = length
        piped = make_pipeline(TfidfVectorizer(preprocessor=notebook[kind]), LogisticRegression())
        answers.add(answer(one(notebook[kind]() if kind == "Member" else piped)).tobytes())
    assert len(answers) == 3


def test_changed_weights_in_a_model_folder(tmp_path):
    stack = one(se.BertEmbeddingClassifier(make_encoder(tmp_path)))
    earlier, before = clone(stack).fit(X, Y), answer(stack)
    make_encoder(tmp_path, seed=1)
    assert not np.allclose(answer(stack), before)
    se.clear_cache()
    np.testing.assert_array_equal(earlier.transform(NEW), before)


@pytest.mark.parametrize("in_a_grid", [False, True])
def test_a_changed_file_of_vectors(tmp_path, in_a_grid):
    file, answers = tmp_path / "words.vec", []
    for content in ("hotel 5 0", "comida 0 5"):
        file.write_text(content)
        search = GridSearchCV(small_fasttext(), {"pretrainedVectors": [file]}, cv=2)
        answers.append(answer(one(search if in_a_grid else small_fasttext(pretrainedVectors=file))))
    assert not np.allclose(*answers)


@pytest.mark.parametrize(
    "member",
    [
        se.NBSVMClassifier(random_state=None),
        make_pipeline(TfidfVectorizer(), SGDClassifier()),
        make_pipeline(TfidfVectorizer(), OneVsRestClassifier(SGDClassifier(), n_jobs=2)),
        DummyClassifier(strategy="stratified"),
    ],
)
def test_an_unseeded_member_is_not_frozen(member):
    first, second = (one(member).fit(X, Y).transform(NEW * 3) for _ in range(2))
    assert not np.array_equal(first, second)


def test_an_upgrade_renames_everything(spy, monkeypatch, tmp_path):
    fits, site = spy(se.NBSVMClassifier, "_learn"), tmp_path / "site"
    folders = (*fingerprint._site_folders(), str(site))
    monkeypatch.setattr(fingerprint, "_site_folders", lambda: folders)
    installed = site / "library-1.0.dist-info"
    installed.mkdir(parents=True)
    for version, expected in [("1.0", 3), ("1.0", 3), ("1.1", 6)]:
        installed = installed.rename(site / f"library-{version}.dist-info")
        fingerprint._environment.cache_clear()
        one(memory=tmp_path / "memory").fit(X, Y)
        assert len(fits) == expected


def test_a_folder_resumes_and_survives_half_written_entries(spy, tmp_path):
    fits = spy(se.NBSVMClassifier, "_learn")
    expected = one(memory=tmp_path).fit(X, Y).leaderboard().score
    se.clear_cache()
    entries = [file for file in tmp_path.glob("*/*") if file.stat().st_size]
    entries[0].write_bytes(entries[0].read_bytes()[:-9])
    entries[1].write_bytes(b"")
    assert one(memory=tmp_path).fit(X, Y).leaderboard().score.equals(expected)
    assert len(fits) == 3 + 2
    (tmp_path / "mine.txt").touch()
    se.clear_cache(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["mine.txt"]


WRITER = """
import sys, time, stackensemble as se
texts, labels = se.datasets.load_sample_reviews(return_X_y=True)
fit = se.NBSVMClassifier._learn
se.NBSVMClassifier._learn = lambda *args: (sys.stdout.write("fit\\n"), time.sleep(0.3), fit(*args))
stack = se.StackingXGBClassifier([("nb", se.NBSVMClassifier())], cv=3, memory=sys.argv[1])
print(stack.fit(texts, labels).predict_proba(texts[:9]).tolist())
"""


def test_two_processes_share_a_folder(tmp_path):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: run_python(WRITER, tmp_path).stdout, range(2))
    assert first.splitlines()[-1] == second.splitlines()[-1]
    assert (first + second).count("fit") == 4


def test_two_fitted_stacks_do_not_affect_each_other():
    first, second = one().fit(X, Y), one().fit(X, Y)
    expected = pickle.loads(pickle.dumps(second)).predict_proba(NEW)
    first.named_estimators_["member"].svms_.coef[:] *= -1
    assert not np.allclose(first.predict_proba(NEW), expected)
    np.testing.assert_array_equal(second.predict_proba(NEW), expected)
    assert not np.allclose(first.predict_proba(NEW), expected)
    np.testing.assert_array_equal(one().fit(X, Y).predict_proba(NEW), expected)


def test_the_store_is_bounded_and_nothing_is_written(monkeypatch, tmp_path):
    monkeypatch.setenv("STACKENSEMBLE_CACHE_MB", "1")
    monkeypatch.chdir(tmp_path)
    se.clear_cache()
    for C in range(1, 9):
        one(se.NBSVMClassifier(C=C)).fit(X, Y)
        assert 0 < process_store.nbytes <= 2**20
    se.clear_cache()
    one(memory=None).fit(X, Y).predict(NEW)
    assert process_store.nbytes == 0
    assert not any(tmp_path.iterdir())


def test_files_that_x_names_are_read_afresh(tmp_path):
    paths, answers = [str(tmp_path / f"{i}.txt") for i in range(60)], []
    stack = one(make_pipeline(TfidfVectorizer(input="filename"), LogisticRegression()))
    for texts in (X, X[::-1]):
        for path, text in zip(paths, texts, strict=True):
            Path(path).write_text(text, "utf-8")
        answers.append(stack.fit(paths, Y).transform(paths))
    expected = one(make_pipeline(TfidfVectorizer(), LogisticRegression())).fit(X[::-1], Y)
    np.testing.assert_allclose(answers[1], expected.transform(X[::-1]))


def test_an_ordinary_prediction_touches_no_store(encoder, tmp_path):
    members = [*linear_members(), ("bert", se.BertEmbeddingClassifier(encoder))]
    stack = Stack(members, memory=tmp_path).fit(X, Y)
    files = list(tmp_path.rglob("*"))
    assert len(files) > 10
    assert sys.platform == "win32" or not any(file.stat().st_mode & 0o077 for file in files)
    se.clear_cache(tmp_path)
    stack.predict(NEW * 5)
    assert process_store.nbytes == 0
    assert not any(tmp_path.iterdir())


def test_a_folder_that_cannot_be_written_costs_only_the_reuse(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(UserWarning, match="cannot be kept in the 'memory' folder"):
        assert one(memory=tmp_path / "file").fit(X, Y).score(X, Y) > 0.9


def test_an_edit_to_this_package_renames_everything(tmp_path):
    shutil.copytree(Path(se.__file__).parent, tmp_path / "stackensemble")
    code = "from stackensemble._reuse.fingerprint import digest; print(digest(1))"
    before, again = (run_python(code, cwd=tmp_path).stdout for _ in range(2))
    with open(tmp_path / "stackensemble" / "members" / "nbsvm.py", "a") as file:
        file.write("# An edit.")
    assert before == again != run_python(code, cwd=tmp_path).stdout
