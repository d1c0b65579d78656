"""Groups, rare classes, labels, scorers and wrappers, where they meet."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import (
    average_precision_score,
    cohen_kappa_score,
    make_scorer,
    precision_score,
    recall_score,
)
from sklearn.model_selection import TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from support import NEW, Topics, X, Y
from xgboost import XGBClassifier

import stackensemble as se
from stackensemble._reuse.store import process_store

TOPICS = Topics(4, 0)
TEXTS, LABELS = TOPICS.sample([100] * 4)
TEST, Y_TEST = TOPICS.sample([100] * 4)
NAMES = np.array(["low", "medium", "high", "extreme"], dtype=object)


@pytest.fixture(autouse=True)
def same_draws_in_any_order():
    TOPICS.generator = np.random.default_rng(1)


def preset(**params):
    return se.make_ensemble(mtc="drop", fasttext="drop", **params)


def xgboost():
    return make_pipeline(TfidfVectorizer(min_df=5), XGBClassifier(n_estimators=15, n_jobs=1))


def tagged(topics, n):
    cells = np.eye(len(topics.own), dtype=int)[topics.generator.integers(len(topics.own), size=n)]
    return [topics.text(row.argmax()) for row in cells], cells


def test_balanced_tags_are_not_corrected_twice():
    texts, tags = tagged(Topics(15, 0), 900)
    said = preset(class_weight="balanced").fit(texts[:600], tags[:600]).predict(texts[600:])
    assert said.sum(axis=1).mean() == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("write", [str, lambda tags: str(set(tags)), lambda t: str(np.array(t))])
def test_tags_that_went_through_a_csv_are_refused(write):
    with pytest.raises(ValueError, match=r"tags that were saved as text.*literal_eval"):
        se.NBSVMClassifier().fit(X, [write(["joy", "love"][: 1 + i % 2]) for i in range(len(X))])


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["1", "1.0", "2"], r"'1', '1\.0'.*one number"), (["a", "b", "nan"], "'nan'.*missing")],
)
def test_labels_that_a_cast_has_damaged(labels, message):
    with pytest.raises(ValueError, match=message):
        se.NBSVMClassifier().fit(X, labels * 20)


def test_ranges_are_ordinary_labels():
    model = se.NBSVMClassifier().fit(X, ["(0, 5]", "[5, 10]", "(10, 20)"] * 20)
    assert len(model.classes_) == 3


@pytest.mark.parametrize("respell", [str.upper, " {}".format])
def test_test_labels_in_another_spelling_are_named(respell):
    model, labels = se.NBSVMClassifier().fit(X, Y), list(map(respell, Y))
    with pytest.raises(ValueError, match=f"{respell('Hotel')!r} and 'Hotel'"):
        model.score(X, labels)
    with pytest.raises(ValueError, match="differ only in case, spacing or type"):
        se.inspection.compare({"model": model}, X, labels)


def test_the_reject_label_cannot_be_a_class():
    with pytest.raises(ValueError, match="'Hotel' is also a class"):
        se.RejectOptionClassifier(preset(), reject_label="Hotel").fit(X, Y)


def test_a_scorer_with_a_cliff():
    def recall_if_precise(y, said):
        return recall_score(y, said) * (precision_score(y, said, zero_division=0) >= 0.9)

    def draw(n):  # Where the word is there once, three rows in five are positive.
        kinds = TOPICS.generator.integers(3, size=n)
        texts = [" ".join([*TOPICS.words(5), ["", "maybe", "surely"][kind]]) for kind in kinds]
        return texts, TOPICS.generator.random(n) < np.array([0.02, 0.65, 0.99])[kinds]

    model, (texts, labels) = preset(scoring=make_scorer(recall_if_precise)), draw(1000)
    assert recall_if_precise(labels, model.fit(*draw(1000)).predict(texts)) > 0.5


def test_ordered_labels_are_scored_in_their_own_order():
    kappa = make_scorer(cohen_kappa_score, weights="quadratic")
    ordered = pd.Categorical(NAMES[LABELS], NAMES, ordered=True)
    texts = np.array(TEXTS, dtype=object)
    texts[LABELS % 3 == 0] = TOPICS.words(200)  # The two ends of the scale cannot be told apart.
    named, numbered = (preset(scoring=kappa).fit(texts, y)[-1] for y in (ordered, LABELS))
    assert named.leaderboard().score["stack"] == pytest.approx(
        numbered.leaderboard().score["stack"], abs=0.15
    )
    assert named.leaderboard().score["stack"] < 0.35


def test_compare_reads_a_forest_of_tags():
    texts, tags = tagged(TOPICS, 300)
    forest = make_pipeline(TfidfVectorizer(), RandomForestClassifier(30, random_state=0))
    models = {"forest": forest.fit(texts[:200], tags[:200])}
    chances = np.column_stack([p[:, 1] for p in forest.predict_proba(texts[200:])])

    table = se.inspection.compare(models, texts[200:], tags[200:], scoring="average_precision")
    assert table.score["forest"] == pytest.approx(average_precision_score(tags[200:], chances))


def test_without_memory_a_pipeline_keeps_nothing():
    se.clear_cache()
    member = make_pipeline(se.TextNormalizer(), se.MicroTCClassifier())
    se.StackingXGBClassifier([("mtc", member)], memory=None).fit(X, Y).predict(NEW)
    assert process_store.nbytes == 0


def test_one_off_labels_do_not_empty_the_folds_of_five_groups():
    labels, groups = np.append(np.arange(10, 20), LABELS[10:]), np.arange(400) % 5
    router = se.RejectOptionClassifier(preset(), 0.8).fit(TEXTS, labels, groups=groups)
    assert router.estimator_[-1].leaderboard().rows["stack"] == 390
    assert router.score(TEST, Y_TEST) > 0.8


def test_a_final_estimator_predicts_a_class_of_one_group():
    groups = np.where(LABELS == 3, 0, np.arange(400) % 5)
    model = preset(final_estimator=LogisticRegression()).fit(TEXTS, LABELS, stack__groups=groups)
    assert recall_score(Y_TEST, model.predict(TEST), average=None)[3] > 0.7


def test_a_subset_that_never_saw_a_class_does_not_vote_against_it():
    rare = [f"{TOPICS.text(0)} urgent recall notice" for _ in range(23)]
    bag = se.SubsetBaggingWrapper(se.MicroTCClassifier(), 4)
    assert bag.fit([*TEXTS, *rare[:3]], [*LABELS, 9, 9, 9]).score(rare[3:], [9] * 20) > 0.7
    assert sum(9 in model.classes_ for model in bag.estimators_) == 1


def test_xgboost_without_a_middle_class():
    order = np.argsort(LABELS == 2, kind="stable")
    texts, labels = np.array(TEXTS)[order], NAMES[LABELS[order]]
    stack = se.StackingXGBClassifier([("xgb", xgboost())], cv=TimeSeriesSplit(3))
    assert stack.fit(texts, labels).score(TEST, NAMES[Y_TEST]) > 0.6
    stack.set_params(cv=2).fit(texts, labels, sample_weight=labels != "high")
    assert stack.score(TEST, NAMES[Y_TEST], sample_weight=Y_TEST != 2) > 0.7


def test_xgboost_takes_names_in_the_wrappers():
    router = se.RejectOptionClassifier(xgboost(), 0.5).fit(TEXTS, NAMES[LABELS])
    student = se.DistilledClassifier(se.NBSVMClassifier(), xgboost())
    student.fit(TEXTS[:300], NAMES[LABELS[:300]], X_unlabeled=TEXTS[300:])
    for model in (router, student):
        assert np.mean(model.predict(TEST) == NAMES[Y_TEST]) > 0.6


def test_a_student_is_calibrated_on_real_labels():
    def draw(n):
        texts, labels = TOPICS.sample([n] * 4)
        return texts, np.where(np.arange(4 * n) % 3, labels, TOPICS.generator.permutation(labels))

    model, (texts, labels) = se.DistilledClassifier(preset(), preset()), draw(500)
    assert model.fit(*draw(400), X_unlabeled=draw(1000)[0]).trust_
    confidence = model.predict_proba(texts).max(axis=1).mean()
    assert confidence == pytest.approx(model.score(texts, labels), abs=0.05)


@pytest.mark.parametrize("n_unlabelled", [0, 200])
def test_a_student_gets_the_groups(n_unlabelled):
    topics = Topics(60, 0)
    texts, authors = topics.sample([10] * 60)
    labels, more = topics.generator.integers(2, size=60)[authors], topics.words(n_unlabelled)
    model = se.DistilledClassifier(preset(), preset()).fit(texts, labels, more, groups=authors)
    assert model.student_[-1].leaderboard().score["stack"] < 0.6


@pytest.mark.parametrize("student", [None, make_pipeline(TfidfVectorizer(), LinearSVC())])
def test_a_student_of_tags_of_which_few_rows_have_two(student):
    tags = [[name] for name in NAMES[LABELS[:299]]] + [["low", "high"]]
    model = se.DistilledClassifier(se.NBSVMClassifier(), student).fit(
        TEXTS[:300], tags, TEXTS[300:]
    )
    assert (
        np.mean([[n] == said for n, said in zip(NAMES[Y_TEST], model.predict(TEST), strict=True)])
        > 0.6
    )


def test_a_failed_refit_leaves_a_preset_usable():
    table = pd.DataFrame({"review": X, "other": X[::-1]})
    model = preset().fit(table[["review"]], Y)
    expected = model.predict_proba(table[["review"]])
    with pytest.raises(ValueError, match="only one class"):
        model.fit(table[["other"]], ["same"] * len(X))
    np.testing.assert_array_equal(model.predict_proba(table[["review"]]), expected)


def test_plots_show_odd_names_as_they_are():
    import matplotlib.pyplot as plt

    labels = ["__label__" + label for label in Y]
    stack = se.StackingXGBClassifier([("cost_$_to_$", se.NBSVMClassifier())]).fit(X, labels)
    axes = se.plotting.plot_leaderboard(stack.leaderboard())
    axes.figure.canvas.draw()
    legend = se.plotting.plot_roc_curves(stack, X, labels).get_legend()
    assert sum("__label__" in text.get_text() for text in legend.get_texts()) == 3
    stars = [1.5, 2.0, 2.5] * 20
    axes = se.plotting.plot_subsets(
        se.SubsetBaggingWrapper(se.NBSVMClassifier(), 2).fit(X, stars), X, stars
    )
    axes.figure.canvas.draw()
    plt.close("all")


def test_the_reject_option_with_a_missing_label_and_a_class_of_no_weight():
    router = se.RejectOptionClassifier(se.NBSVMClassifier(), 0.7, reject_label=pd.NA)
    chances = router.fit(TEXTS, LABELS, sample_weight=LABELS != 1).predict_proba(TEST)
    assert not chances[:, 1].any()
    assert np.mean(chances[Y_TEST == 3].argmax(axis=1) == 3) > 0.7


def test_a_frozen_member_that_has_searched_is_left_as_it_is():
    frozen = FrozenEstimator(se.MicroTCClassifier(n_trials=2, cv=2).fit(TEST[:99], Y_TEST[:99]))
    stack = se.StackingXGBClassifier([("old", frozen)], search_once=True).fit(TEXTS, LABELS)
    np.testing.assert_allclose(stack.transform(TEST), frozen.decision_function(TEST))
