"""A required precision or recall."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from support import LABELS, TEXTS, Topics, linear_members

import stackensemble as se
from stackensemble._core.evidence import Evidence
from stackensemble.ensemble._confidence import (
    Confidences,
    threshold_for_precision,
    threshold_for_recall,
)

Flagger = se.OperatingPointClassifier


def gaussians(n_rows, seed, n_classes=2):
    """Class 1 scores 2 higher than class 0, and class 2 has a column of its own."""
    generator = np.random.default_rng(seed)
    labels = generator.integers(n_classes, size=n_rows)
    return generator.normal(size=(n_rows, 2)) + 2 * (labels[:, None] == [1, 2]), labels


@pytest.mark.parametrize(("group_size", "rarity"), [(1, 1), (10, 1), (1, 5)])
def test_the_bounds_hold_in_95_draws_of_100(group_size, rarity):
    """Rows of a group share their label and most of their noise. A 0 counts `rarity` times."""
    generator, rows, held = np.random.default_rng(0), np.arange(1000), []
    groups = rows // group_size
    for _ in range(200):
        is_one = (generator.random(1000) < 0.5)[groups]
        scores = 2.5 * is_one + 0.8 * generator.normal(size=1000)[groups]
        scores += 0.6 * generator.normal(size=1000)
        weights = np.where(is_one, 1, rarity)
        evidence = Evidence(rows, rows, groups if group_size > 1 else None, weights)
        precise, complete = (
            find(Confidences(scores, is_one, evidence), 0.8, 0.025).threshold
            for find in (threshold_for_precision, threshold_for_recall)
        )
        hits, alarms = stats.norm.sf([precise - 2.5, precise])
        found = stats.norm.sf(complete - 2.5)
        held.append([hits >= 4 * rarity * alarms, found >= 0.8, hits, found])
    precision_held, recall_held, hits, found = np.mean(held, axis=0)
    assert min(precision_held, recall_held) >= 0.95 - 2 * np.sqrt(0.05 * 0.95 / 200)
    assert found < 0.92  # It gives little away.
    assert hits > (0.85 if rarity == 1 else 0.4)


def test_without_weights_the_bound_is_clopper_and_pearsons():
    rows = np.arange(50)
    held = Confidences(np.ones(50), rows >= 4, Evidence(rows, rows))
    exact = stats.binomtest(46, 50, alternative="greater").proportion_ci(0.95).low
    assert threshold_for_precision(held, 0.5, 0.05).best == pytest.approx(exact)


@pytest.mark.parametrize(
    "estimator", [LogisticRegression(), LinearSVC(), DecisionTreeClassifier(max_depth=4)]
)
@pytest.mark.parametrize("bound", ["precision", "recall"])
@pytest.mark.parametrize(("n_classes", "label"), [(2, 0), (3, 1)])
def test_any_classifier_keeps_its_bound_on_new_rows(estimator, bound, n_classes, label):
    model = Flagger(estimator, label, **{f"min_{bound}": 0.85}).fit(*gaussians(3000, 0, n_classes))
    model, (X, y) = pickle.loads(pickle.dumps(model)), gaussians(20_000, 1, n_classes)
    said, scores = model.predict(X), model.decision_function(X)
    hits = np.sum((said == label) & (y == label))
    found = {"precision": hits / np.sum(said == label), "recall": hits / np.sum(y == label)}
    assert 0.85 <= found[bound] < 0.96
    if not isinstance(estimator, DecisionTreeClassifier):  # Its refit has other leaves.
        assert [model.precision_, model.recall_] == pytest.approx(list(found.values()), abs=0.05)
    assert said.tolist() == (scores > 0 if n_classes == 2 else scores.argmax(axis=1)).tolist()
    plain = model.estimator_.predict(X)
    assert (said == plain)[(said != label) & (plain != label)].all()


def test_a_bound_holds_for_new_authors_when_each_has_a_label_and_a_signature():
    topics = Topics(2, 0)

    def rows(n_authors):
        labels, signatures = np.arange(n_authors) % 2, topics.words(n_authors)
        said = np.where(topics.generator.random(n_authors) < 0.15, 1 - labels, labels)
        authors = np.arange(n_authors).repeat(5)
        texts = [f"{topics.text(said[a])} {signatures[a]}" for a in authors]
        return texts, labels[authors], authors

    (texts, labels, authors), (new, truth, _) = rows(200), rows(400)
    model = Flagger(se.NBSVMClassifier(), 1, min_recall=0.9)
    assert model.fit(texts, labels).predict(new)[truth == 1].mean() < 0.9
    assert model.fit(texts, labels, groups=authors).predict(new)[truth == 1].mean() >= 0.9


def test_one_tag_moves_and_the_others_keep_their_rules():
    tags = [["food", label] if label == "Restaurant" else [label] for label in LABELS]
    model = Flagger(se.StackingXGBClassifier(linear_members()), "Restaurant", min_recall=0.9)
    model.fit(TEXTS[:200], tags[:200])
    chances = model.predict_proba(TEXTS[200:])[:, model.classes_.tolist().index("Restaurant")]
    for threshold in (model.threshold_, 0.001, 0.999):
        model.threshold_ = threshold
        said = model.predict(TEXTS[200:])
        assert ["Restaurant" in own for own in said] == (chances >= model.threshold_).tolist()
        assert set(map(frozenset, said)) <= set(map(frozenset, tags))


@pytest.mark.parametrize(("bound", "share_given"), [("min_precision", 0), ("min_recall", 1)])
def test_too_few_rows_get_a_warning_that_says_how_many_would_do(bound, share_given):
    model = Flagger(LogisticRegression(), 1, **{bound: 0.95})
    with pytest.warns(UserWarning, match="cannot be promised") as caught:
        model.fit(*gaussians(60, 0))
    assert model.predict(gaussians(500, 1)[0]).mean() == share_given
    needed = int(re.search(r"About (\d+) training rows", str(caught[0].message))[1])
    assert 120 < needed < 500  # 72 rows of the label, without one mistake, are the fewest.
    assert 0 < model.fit(*gaussians(10 * needed, 0)).threshold_ < 1


def test_a_repeated_text_is_judged_by_its_own_labels():
    topics = Topics(2, 0)
    texts, labels = topics.sample([150, 150])
    unclear, clear = topics.text(1), topics.text(0)
    texts, labels = texts + [unclear] * 40 + [clear] * 40, [*labels, *[0, 1] * 20, *[1] * 40]
    for estimator in (se.NBSVMClassifier(), se.StackingXGBClassifier(linear_members())):
        assert Flagger(estimator, 1, 0.9).fit(texts, labels).predict([unclear, clear]).tolist() == [
            0,
            1,
        ]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"label": 1}, "exactly one"),
        ({"label": 1, "min_precision": 0.9, "min_recall": 0.9}, "exactly one"),
        ({"label": "1", "min_recall": 0.9}, r"must be one of \[0, 1\]"),
        ({"label": 1, "min_recall": 90}, "min_recall"),
    ],
)
def test_bad_parameters(params, message):
    with pytest.raises(ValueError, match=message):
        Flagger(LogisticRegression(), **params).fit(*gaussians(50, 0))


def test_the_plots_show_the_figures():
    model = Flagger(LogisticRegression(), 1, 0.9).fit(*gaussians(1000, 0))
    curve, bound, point = se.plotting.plot_operating_point(model).get_lines()
    assert point.get_xydata().tolist() == [[model.recall_, model.precision_]]
    assert list(bound.get_ydata()) == [0.9, 0.9]
    recalls, precisions = curve.get_xydata()[::-1].T
    assert np.interp(model.recall_, recalls, precisions) == pytest.approx(
        model.precision_, abs=0.01
    )
    shares = pd.DataFrame({"share": [0.3, 0.7], "low": [0.2, 0.6], "high": [0.4, 0.8]}, ["a", "b"])
    ax = se.plotting.plot_class_shares(shares)
    assert [bar.get_width() for bar in ax.patches] == [0.7, 0.3]
    assert ax.collections[0].get_segments()[0].tolist() == [[0.6, 0], [0.8, 0]]


def test_an_infinite_threshold_is_not_reached_by_a_probability_of_1():
    with pytest.warns(UserWarning, match="cannot be promised"):
        model = Flagger(DecisionTreeClassifier(), 0, 0.999).fit(*gaussians(100, 0))
    X = gaussians(100, 1)[0]
    assert model.predict_proba(X)[:, 0].max() == 1
    assert set(model.predict(X)) == {1}
