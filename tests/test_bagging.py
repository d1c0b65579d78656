import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from support import LABELS, NEW, TEXTS, Recorder, X, Y

import stackensemble as se
from stackensemble import SubsetBaggingWrapper as Bagging
from stackensemble.datasets import load_sample_reviews


@pytest.mark.parametrize("through", ["alone", "stack", "pipeline in a stack"])
def test_subsets_are_disjoint_and_stratified_on_the_joint_label(through):
    frame = load_sample_reviews().frame
    strata, bag = frame[["country", "language"]], Bagging(Recorder(), 4)
    if through == "alone":
        bag.fit(TEXTS, LABELS, strata=strata)
    else:
        member = bag if through == "stack" else make_pipeline(se.TextNormalizer(), bag)
        stack = se.StackingXGBClassifier([("bag", member)]).fit(TEXTS, LABELS, strata=strata)
        bag = stack.estimators_[0] if through == "stack" else stack.estimators_[0][-1]
    assert sorted(np.concatenate(bag.subsets_)) == list(range(300))
    assert bag.estimators_[2].seen_ == [TEXTS[row] for row in bag.subsets_[2]]
    joint = frame.type + frame.country + frame.language
    counts = pd.DataFrame([joint[rows].value_counts() for rows in bag.subsets_]).fillna(0)
    assert (counts.max() - counts.min()).max() == 1


@pytest.mark.parametrize("weighting", ["equal", "validation"])
def test_the_answer_is_the_weighted_mean(weighting):
    bag = Bagging(se.NBSVMClassifier(), 3, weighting=weighting, scoring="accuracy").fit(X, Y)
    expected = np.ones(3)
    if weighting == "validation":
        others = [np.setdiff1d(range(60), rows) for rows in bag.subsets_]
        pairs = zip(bag.estimators_, others, strict=True)
        expected = np.array([model.score([X[i] for i in rows], Y[rows]) for model, rows in pairs])
    np.testing.assert_allclose(bag.weights_, expected / expected.sum())
    mean = np.average([model.predict_proba(NEW) for model in bag.estimators_], 0, expected)
    np.testing.assert_allclose(bag.predict_proba(NEW), mean)


@pytest.mark.parametrize("member", [Recorder(), make_pipeline(TfidfVectorizer(), LinearSVC())])
def test_columns_stay_right_when_a_subset_lacks_a_class(member):
    labels = ["Aardvark", *Y[1:]]
    bag = Bagging(member, 3, separate_columns=True)
    stack = se.StackingXGBClassifier([("bag", bag)]).set_output(transform="pandas").fit(X, labels)
    frame, lacking = stack.transform(NEW), stack.estimators_[0].estimators_[1]
    assert "Aardvark" not in lacking.classes_
    own = getattr(lacking, "decision_function", None) or lacking.predict_proba
    block = frame.filter(like="bag_subset1_").to_numpy()
    np.testing.assert_allclose(block[:, 1:], own(NEW))
    assert (block.argmin(axis=1) == 0).all()
    assert frame.shape[1] == 3 * 4


@pytest.mark.parametrize("method", ["auto", "predict_proba", "predict"])
def test_a_stack_learns_from_what_the_wrapper_will_answer(method, spy):
    fits = spy(LogisticRegression, "fit")
    bag = Bagging(se.NBSVMClassifier(), 2, weighting="validation")
    stack = se.StackingXGBClassifier([("bag", bag)], cv=[(range(40), range(40, 60))], refit=False)
    stack.set_params(stack_method=method, final_estimator=LogisticRegression()).fit(X, Y)
    np.testing.assert_allclose(fits[0][1], stack.transform(X[40:]), atol=1e-6)


def test_a_wrapper_in_a_stack_is_the_wrapper_alone():
    bag = Bagging(se.NBSVMClassifier(), 3, weighting="validation")
    inside = se.StackingXGBClassifier([("bag", bag)]).fit(X, Y).estimators_[0]
    np.testing.assert_array_equal(inside.predict_proba(NEW), bag.fit(X, Y).predict_proba(NEW))


def test_more_subsets_than_rows():
    with pytest.raises(ValueError, match="at most the number of rows, 60"):
        Bagging(Recorder(), 61).fit(X, Y)


def test_a_subset_with_one_row_a_class_is_not_taken_for_ids():
    bag = Bagging(se.NBSVMClassifier(token_list=[-1]), 2).fit(TEXTS[:220], np.arange(220) % 110)
    assert [len(model.classes_) for model in bag.estimators_] == [110, 110]
