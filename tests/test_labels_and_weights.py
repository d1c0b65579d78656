"""What users write about labels speaks of their labels, and weights act by their ratios."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.ensemble import VotingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import mean_absolute_error
from sklearn.pipeline import make_pipeline
from support import LABELS, NEW, TEXTS, Topics, X, Y, linear_members

import stackensemble as se
from stackensemble import StackingXGBClassifier as Stack

CODES = np.unique(LABELS, return_inverse=True)[1]


@pytest.mark.parametrize("names", [[1, 2, 3], ["a", "b", "c"], [0.5, 1.0, 1.5]])
@pytest.mark.parametrize("owner", ["stack", "final estimator"])
def test_a_class_weight_boosts_the_class_that_it_names(names, owner):
    def predicted_counts(weight):
        final = LogisticRegression(class_weight=weight)
        params = {"class_weight": weight} if owner == "stack" else {"final_estimator": final}
        stack = Stack(linear_members(), **params).fit(TEXTS[:200], np.array(names)[CODES[:200]])
        return (stack.predict(TEXTS[200:])[:, None] == names).sum(axis=0)

    change = predicted_counts({names[0]: 30}) - predicted_counts(None)
    assert change[0] > 10
    assert (change[1:] <= 0).all()


def test_a_foreign_members_class_weight_with_fractional_labels():
    member = make_pipeline(TfidfVectorizer(), LogisticRegression(class_weight={1.0: 1000}))
    stack = Stack([("lr", member)], stack_method="predict").fit(X, CODES[:60] / 2 + 0.5)
    assert stack.transform(NEW).mean(axis=0).tolist() == [0, 1, 0]


def test_scorers_get_fractional_labels():
    labels = CODES / 2 + 0.5
    stack = Stack(linear_members(), scoring="neg_mean_absolute_error").fit(TEXTS, labels)
    held = stack.held_out_predictions()
    error = mean_absolute_error(held.label, held.predicted)
    assert stack.leaderboard().score["stack"] == pytest.approx(-error, abs=0.02)


def test_only_the_ratios_of_sample_weights_matter():
    def answers(weights):
        model = se.make_ensemble().fit(TEXTS[:200], LABELS[:200], stack__sample_weight=weights)
        return model.predict_proba(TEXTS[200:])

    plain, uneven = answers(None), np.arange(200) % 3 + 1.0
    np.testing.assert_allclose(answers(np.full(200, 1 / 200)), plain, atol=1e-4)
    np.testing.assert_allclose(answers(uneven * 1e6), answers(uneven), atol=1e-4)
    assert np.abs(answers(np.r_[1e9, np.ones(199)]) - plain).mean() < 0.03


def test_one_huge_weight_does_not_wreck_fasttext():
    model = se.FastTextClassifier().fit(TEXTS[:200], LABELS[:200], np.r_[1e9, np.ones(199)])
    assert model.score(TEXTS[200:], LABELS[200:]) > 0.6


def test_a_wrappers_third_argument_is_weights():
    bag = se.SubsetBaggingWrapper(se.NBSVMClassifier(), 2).fit(X, Y, np.where(Y == "Hotel", 0, 1))
    assert "Hotel" not in bag.predict(X)


def test_frozen_and_voting_members_allow_weights():
    frozen = FrozenEstimator(se.NBSVMClassifier().fit(TEXTS[200:], LABELS[200:]))
    members = [("frozen", frozen), ("voting", VotingClassifier(linear_members(), voting="soft"))]
    hotels = [
        Stack(members).fit(X, Y, np.where(Y == "Hotel", weight, 1.0)).transform(NEW)[:, 4].mean()
        for weight in (0.01, 1)
    ]
    assert hotels[0] < hotels[1]


def test_a_members_search_respects_groups():
    topics = Topics(30, 0)
    texts, authors = topics.sample([10] * 30)
    labels = topics.generator.integers(2, size=30)[authors]
    search = se.MicroTCClassifier(n_trials=1)
    assert clone(search).fit(texts, labels).best_score_ > 0.68
    assert clone(search).fit(texts, labels, groups=authors).best_score_ < 0.58
    stack = Stack([("mtc", search)], cv=0.2).fit(texts, labels, groups=authors)
    assert stack.estimators_[0].best_score_ < 0.58


def test_folds_and_the_refit_drop_the_same_kind_of_token(spy):
    vocabularies = spy(se.NBSVMClassifier, "_score")
    texts = [f"word{i} {'ab'[i % 2]}" for i in range(1200)]
    stack = Stack([("nb", se.NBSVMClassifier(token_list=[-1]))]).fit(texts, np.arange(1200) % 2)
    models = [call[0] for call in vocabularies] + stack.estimators_
    assert [len(model.vocabulary_) for model in models] == [2] * 6


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Stack(linear_members(), cv="prefit"), "FrozenEstimator"),
        (lambda: Stack(linear_members(), passthrough=True), "name them in 'features'"),
        (lambda: se.make_ensemble(passthrough=True), "name them in 'features'"),
        (lambda: Stack([("r", make_pipeline(TfidfVectorizer(), Ridge()))]), "Ridge is a regressor"),
        (lambda: Stack(linear_members(), class_weight={"hotel": 2}), r"names \{'hotel'\}"),
    ],
)
def test_slips_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make().fit(X, Y)


def test_a_final_estimator_that_cannot_be_fitted_gives_way():
    stack = Stack(linear_members(), final_estimator=LogisticRegression())
    with pytest.warns(UserWarning, match="averaged instead"):
        assert stack.fit(X[:10], [0] * 9 + [1]).predict(X[8:10]).tolist() == [0, 1]
