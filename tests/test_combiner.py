"""The combiner on made-up scores, where the right answer is known."""

import pickle
import sys

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, fbeta_score, get_scorer, make_scorer

from stackensemble import StackingXGBClassifier as Stack
from stackensemble._core.scoring import Metric, _Scores
from stackensemble._core.target import Target
from stackensemble.combining.blend import Blend, _Problem


class Column(ClassifierMixin, BaseEstimator):
    """A member whose decision value is one column of X."""

    def __init__(self, column=0):
        self.column = column

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, X):
        return X[:, self.column]

    def predict(self, X):
        return self.classes_[(X[:, self.column] > 0).astype(int)]


def columns(*numbers):
    return [(f"m{place}", Column(number)) for place, number in enumerate(numbers)]


def sample(seed, n=4000, share=0.1):
    """A strong column, a weak one and noise."""
    generator = np.random.default_rng(seed)
    y = generator.random(n) < share
    return generator.normal(size=(n, 3)) + np.outer(y, [1.6, 0.8, 0]), y


def test_the_rule_helps_the_metric_and_leaves_probabilities_calibrated():
    X, y = sample(1, 20_000)
    tuned, plain = (Stack(columns(0, 1), tune_rule=t).fit(*sample(0)) for t in (True, False))
    gain = f1_score(y, tuned.predict(X), average="macro") - f1_score(
        y, plain.predict(X), average="macro"
    )
    assert gain > 0.01
    probabilities = tuned.predict_proba(X)[:, 1]
    np.testing.assert_allclose(probabilities, plain.predict_proba(X)[:, 1], rtol=1e-12)
    band = (probabilities > 0.2) & (probabilities < 0.5)
    assert y[band].mean() == pytest.approx(probabilities[band].mean(), abs=0.04)


@pytest.mark.parametrize("final", [None, LogisticRegression()])
def test_the_rule_follows_any_scorer(final):
    def flagged(scoring):
        stack = Stack(columns(0), scoring=scoring, final_estimator=final, tune_rule=True)
        return stack.fit(*sample(0)).predict(sample(1)[0]).mean()

    shy, eager = (make_scorer(fbeta_score, beta=beta) for beta in (0.3, 3))
    assert flagged(shy) < flagged("f1_macro") < flagged(eager)


@pytest.mark.parametrize("scoring", ["roc_auc", "neg_log_loss"])
def test_scorers_of_probabilities_leave_the_rule_alone(scoring):
    stack = Stack(columns(0), scoring=scoring).fit(*sample(0, 500))
    assert not stack.offsets_.any()
    expected = get_scorer(scoring)(stack, *sample(0, 500))
    assert stack.leaderboard().score["stack"] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("name", ["accuracy", "balanced_accuracy", "f1_macro", "f1_weighted"])
def test_quick_metrics_equal_scikit_learns(name):
    generator = np.random.default_rng(0)
    codes, weights = generator.integers(3, size=50), generator.random(50)
    logits, classes = generator.normal(size=(50, 4)) - [0, 0, 0, 99], np.arange(4)
    expected = get_scorer(name)(
        _Scores(classes, logits, 0, False), np.arange(50), codes, sample_weight=weights
    )
    assert Metric(name, Target(classes, codes))(codes, logits, weights) == pytest.approx(expected)


def test_trees_learn_what_a_blend_cannot():
    X = np.random.default_rng(0).normal(size=(2000, 2))
    y = (X[:, 0] > 0) != (X[:, 1] > 0)
    with_trees, without = (
        Stack(columns(0, 1), n_estimators=n).fit(X[:1500], y[:1500]) for n in (200, 0)
    )
    assert without.score(X[1500:], y[1500:]) < 0.7
    assert pickle.loads(pickle.dumps(with_trees)).score(X[1500:], y[1500:]) > 0.9


def test_useless_constant_and_duplicate_members_do_no_harm_and_are_pruned():
    members = [*columns(0, 1, 2, 0), ("constant", DummyClassifier())]
    X, _y = sample(1)
    clean = Stack(columns(0, 1)).fit(*sample(0)).predict_proba(X)
    full = Stack(members).fit(*sample(0))
    assert np.abs(full.predict_proba(X) - clean).mean() < 0.01
    assert full.weights_["m2"] + full.weights_["constant"] < 0.05
    pruned = Stack(members, prune=True).fit(*sample(0))
    assert list(pruned.named_estimators_) == list(pruned.weights_) == ["m0", "m1"]
    np.testing.assert_allclose(pruned.predict_proba(X), clean, atol=1e-6)
    board = pruned.leaderboard()
    assert board.kept.tolist() == [True, True, False, False, False, True]
    assert board.loss_without["m1"] > 0.005


def test_the_stacks_own_figure_is_held_out_from_the_combiner():
    from sklearn.tree import DecisionTreeClassifier

    stack = Stack(columns(2), final_estimator=DecisionTreeClassifier(random_state=0))
    X, y = sample(0, 600, share=0.5)
    assert stack.fit(X, y).score(X, y) > 0.95
    assert stack.leaderboard().score["stack"] < 0.6


@pytest.mark.parametrize("multilabel", [False, True])
def test_the_blends_gradient(multilabel):
    generator = np.random.default_rng(0)
    truth = (
        generator.random((40, 3)) < 0.4 if multilabel else np.eye(3, dtype=bool)[np.arange(40) % 3]
    )
    inputs = generator.normal(size=(2, 40, 3)).astype(np.float32)
    priors = np.array([1.0, 2.0]), generator.normal(size=(2, 3)), generator.normal(size=3)
    problem = _Problem(inputs, truth, generator.random(40), *priors, multilabel, mix=True)
    problem.mix = True  # Even for inputs without skill.
    point, steps = generator.normal(size=2 + 2 + 3 + 9) / 3, 0.01 * np.eye(16)
    for function in (problem.log_loss, problem.penalty):
        slopes = [(function(point + s)[0] - function(point - s)[0]) / 0.02 for s in steps]
        np.testing.assert_allclose(function(point)[1], slopes, atol=0.01)


def test_mixing_learns_what_one_class_says_of_another():
    generator = np.random.default_rng(0)
    target = Target(np.arange(4), generator.integers(4, size=3000))
    # The member is right about two classes, and has the other two the wrong way round.
    logits = (2 * target.indicator([0, 1, 3, 2]) + generator.normal(size=(3000, 4)))[None]
    for mix, (low, high) in {True: (0.78, 1), False: (0, 0.55)}.items():
        blend = Blend.fit(logits, target, np.ones(3000), np.ones(1), mix)
        said = blend.logits(blend.standardise(logits)).argmax(axis=1)
        assert low < (said == target.values).mean() < high


def test_scant_evidence_does_not_overturn_members_that_agree():
    X, y = sample(0, 12, share=0.5)
    X[:, 1] = X[:, 0] = np.where(y, -0.3, 0.3) * np.where(np.arange(12) < 8, 1, -1)
    stack = Stack(columns(0, 1)).fit(X, y)
    assert stack.predict(np.array([[1.0, 1, 0], [-1, -1, 0]])).tolist() == [True, False]


def test_a_missing_openmp_stops_the_fit_at_its_start(spy, monkeypatch):
    fits = spy(Column, "fit")
    monkeypatch.setitem(sys.modules, "xgboost", None)
    with pytest.raises(ImportError, match="brew install libomp"):
        Stack(columns(0)).fit(*sample(0, 200))
    assert not fits
