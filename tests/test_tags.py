import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils import get_tags
from support import CLASSIFIERS, Recorder, Topics, linear_members

import stackensemble as se
from stackensemble import StackingXGBClassifier as Stack

NAMES = np.array(["anger", "joy", "love", "pride"])
TOPICS = Topics(4, 0)
TAGS = TOPICS.generator.random((1500, 4)) < [0.4, 0.3, 0.1, 0.04]
TEXTS = [TOPICS.text(*np.flatnonzero(row)) for row in TAGS]
X, Y, NEW, TRUTH = TEXTS[:500], TAGS[:500], TEXTS[500:], TAGS[500:]


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize("n_tags", [2, 4])
def test_every_classifier_takes_tags(name, n_tags, encoder):
    model = CLASSIFIERS[name](encoder).fit(X[:80], Y[:80, :n_tags])
    assert get_tags(model).classifier_tags.multi_label
    model = pickle.loads(pickle.dumps(model))
    decision, chances = model.decision_function(NEW[:20]), model.predict_proba(NEW[:20])
    assert decision.shape == chances.shape == (20, n_tags)
    assert not np.allclose(chances.sum(axis=1), 1)
    np.testing.assert_array_equal(model.predict(NEW[:20]), decision > 0)


@pytest.mark.parametrize("make", [se.NBSVMClassifier, se.MicroTCClassifier, se.FastTextClassifier])
def test_members_learn_tags(make):
    assert f1_score(TRUTH, make().fit(X, Y).predict(NEW), average="micro") > 0.7


@pytest.mark.parametrize(
    ("form", "read"),
    [
        (np.ndarray.tolist, np.asarray),
        (sparse.csr_array, lambda said: said.toarray()),
        (lambda y: pd.DataFrame(y, columns=NAMES), lambda said: said[NAMES].to_numpy()),
        (lambda y: pl.DataFrame(y, schema=NAMES.tolist()), lambda said: said[NAMES].to_numpy()),
        (lambda y: [NAMES[r].tolist() for r in y], lambda said: [np.isin(NAMES, r) for r in said]),
        (
            lambda y: pd.Series([set(NAMES[r].tolist()) for r in y]),
            lambda said: [[name in r for name in NAMES] for r in said],
        ),
    ],
)
def test_answers_come_in_the_form_of_y(form, read):
    expected = Stack(linear_members()).fit(X, Y).predict(NEW)
    model = Stack(linear_members()).fit(X, form(Y))
    np.testing.assert_array_equal(read(model.predict(NEW)), expected)
    assert model.score(NEW, form(TRUTH)) == (expected == TRUTH).all(axis=1).mean()


@pytest.mark.parametrize("average", ["macro", "micro", "samples"])
def test_thresholds_are_tuned_and_probabilities_calibrated(average):
    def score(model):
        return f1_score(TRUTH, model.predict(NEW), average=average, zero_division=0)

    # A tag is seldom certain when the texts show only some of it, so 0.5 is too high a threshold.
    shown = TAGS & (np.random.default_rng(0).random(TAGS.shape) < 0.4)
    topics = Topics(4, 0)
    texts = [topics.text(*np.flatnonzero(row)) for row in shown]
    X, NEW = texts[:500], texts[500:]
    tuned = se.make_ensemble(scoring=f"f1_{average}").fit(X, Y)
    assert score(tuned) > score(clone(tuned).set_params(stack__tune_rule=False).fit(X, Y)) + 0.02
    assert tuned[-1].leaderboard().score["stack"] == pytest.approx(score(tuned), abs=0.06)
    np.testing.assert_allclose(tuned.predict_proba(NEW).mean(axis=0), TRUTH.mean(axis=0), atol=0.04)


def test_folds_spread_a_rare_tag(log):
    tags = Y.copy()
    tags[:, 3] = np.arange(500) < 5
    Stack([("recorder", Recorder())]).fit(X, tags)
    assert {len(set(asked) & set(X[:5])) for _, asked in log} == {1}


def test_foreign_members_final_estimators_and_searches():
    members = [
        ("wrapped", make_pipeline(TfidfVectorizer(), LogisticRegression())),
        ("own", make_pipeline(TfidfVectorizer(), KNeighborsClassifier())),
    ]
    grid = {"final_estimator": [None, LogisticRegression()]}
    search = GridSearchCV(Stack(members), grid, scoring="f1_micro", cv=2, error_score="raise")
    assert search.fit(X, Y).cv_results_["mean_test_score"].min() > 0.7
    assert search.best_estimator_.held_out_predictions().label[0] == np.flatnonzero(Y[0]).tolist()


def test_a_tag_that_no_row_has_is_never_given():
    assert not se.make_ensemble().fit(X[:10], Y[:10] & [1, 1, 1, 0]).predict(NEW)[:, 3].any()


def test_joined_tags_get_a_warning():
    with pytest.warns(UserWarning, match=r"'joy,anger' looks like.*label\.split\(','\)"):
        se.NBSVMClassifier().fit(X[:6], ["joy", "anger", "joy,anger"] * 2)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([["a"], ["a", "b"], None], "row 2 is None"),
        ([["a"], ["a", "b"], [""]], "blank tag"),
        ([[], [], []], "same tags"),
        (np.array([[0, 2], [1, 0], [0, 1]]), "only 0 and 1"),
        (np.array([[0, np.nan], [1, 0], [0, 1]]), "missing in 1 of 3"),
    ],
)
def test_bad_tags(y, message):
    with pytest.raises(ValueError, match=message):
        se.NBSVMClassifier().fit(X[:3], y)


def test_tags_go_by_name_wherever_they_have_one():
    frame = pd.DataFrame(Y, columns=NAMES)
    frozen = FrozenEstimator(se.NBSVMClassifier().fit(NEW, pd.DataFrame(TRUTH, columns=NAMES)))
    piped = make_pipeline(se.TextNormalizer(), se.NBSVMClassifier(class_weight={"joy": 2}))
    stack = Stack([("frozen", frozen), ("piped", piped)]).fit(X, frame[NAMES[::-1]])
    np.testing.assert_allclose(stack.transform(X)[:, :4], frozen.decision_function(X)[:, ::-1])
    assert stack.estimators_[1][-1].class_weight_.tolist() == [1, 1, 2, 1]
    expected = f1_score(Y, frozen.predict(X), average="macro")
    assert se.inspection.compare({"a": frozen}, X, Y).score["a"] == pytest.approx(expected)


def test_a_single_tag_in_a_column_of_lists():
    y = pd.DataFrame({"tags": [["anger"] * int(row[0]) for row in Y]})
    member = make_pipeline(TfidfVectorizer(), LogisticRegression())
    stack = Stack(
        [("lr", member)], stack_method="predict_proba", final_estimator=LogisticRegression()
    )
    assert stack.fit(X, y).score(X, y) > 0.8
