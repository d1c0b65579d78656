"""Repeats, groups and weights: what counts as one piece of evidence."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.utils.class_weight import compute_sample_weight
from support import Topics

import stackensemble as se


def noisy(n, seed=0, n_classes=3):
    """Texts that tell their labels: half of them clearly, and half no better than chance."""
    topics = Topics(n_classes, 0)
    topics.generator = generator = np.random.default_rng(seed + 1)
    labels = generator.integers(n_classes, size=n)
    texts = [
        topics.text(label, label) if generator.random() < 0.5 else " ".join(topics.words(8))
        for label in labels
    ]
    return np.array(texts, dtype=object), labels


TRAIN, Y = noisy(600)
TEST, Y_TEST = noisy(1500, seed=1)


def preset(**params):
    return se.make_ensemble(mtc="drop", fasttext="drop", **params)


def board(model):
    return model[-1].leaderboard().loc["stack"]


def answered(router, X, y):
    """The share of rows that are answered, and the accuracy on those."""
    said = router.predict(X)
    return np.mean(said != "reject"), np.sum(said == y) / np.sum(said != "reject")


@pytest.mark.parametrize(
    "rows",
    [
        np.arange(600).repeat(np.arange(600) % 3 + 3),
        np.random.default_rng(0).integers(600, size=3000),
        np.arange(600).repeat(np.array([2, 4, 9])[Y]),
    ],
    ids=["annotators", "bootstrap", "upsampled"],
)
def test_repeats_promise_no_more_than_each_text_once(rows):
    router = se.RejectOptionClassifier(preset(), 0.9).fit(TRAIN[rows], Y[rows])
    assert board(router.estimator_).score == pytest.approx(
        router.estimator_.score(TEST, Y_TEST), abs=0.05
    )
    coverage, accuracy = answered(router, TEST, Y_TEST)
    assert coverage > 0.4
    assert accuracy > 0.9


@pytest.mark.parametrize("estimator", [preset(), se.NBSVMClassifier()], ids=["stack", "member"])
def test_stock_phrases_with_mixed_labels(estimator):
    def spoil(texts, y):
        rows = np.arange(len(y))
        phrases = np.array(["see above", "no comment", "as before"])
        return np.where(rows % 3 == 0, phrases[np.where(rows % 2, y, rows // 6 % 3)], texts)

    router = se.RejectOptionClassifier(estimator, 0.9).fit(spoil(TRAIN, Y), Y)
    test = spoil(TEST, Y_TEST)
    assert answered(router, test, Y_TEST)[1] > 0.9
    assert set(router.predict(test[::3])) == {"reject"}
    if hasattr(estimator, "steps"):
        confidence = router.predict_proba(test[::3]).max(axis=1).mean()
        assert confidence == pytest.approx(
            router.estimator_.score(test[::3], Y_TEST[::3]), abs=0.05
        )


@pytest.mark.parametrize("phrase", ["card payment", None])
def test_a_column_decides_the_label_of_a_stock_phrase(phrase):
    amounts = np.random.default_rng(0).uniform(0, 90, 1500).round(2)
    is_stock = np.arange(1500) % 3 == 0
    table = pd.DataFrame({"text": np.where(is_stock, phrase, TEST), "amount": amounts})
    labels = np.where(is_stock, amounts // 30, Y_TEST)
    model = preset(columns="text", features="amount").fit(table[:1000], labels[:1000])
    assert pickle.loads(pickle.dumps(model)).score(table[1002::3], labels[1002::3]) > 0.95


@pytest.mark.parametrize("final", [None, LogisticRegression()])
def test_disagreeing_labels_in_any_order(final):
    generator, rows = np.random.default_rng(0), np.arange(600).repeat(3)
    y = np.where(generator.random(1800) < 0.3, generator.integers(3, size=1800), Y[rows])
    shuffled, ordered = (
        preset(final_estimator=final).fit(TRAIN[rows][order], y[order])
        for order in (generator.permutation(1800), y.argsort())
    )
    assert board(ordered).score == pytest.approx(board(shuffled).score, abs=0.03)
    shares = [np.bincount(model.predict(TEST)) / len(TEST) for model in (shuffled, ordered)]
    np.testing.assert_allclose(*shares, atol=0.1)


@pytest.mark.parametrize("final", [None, LogisticRegression()])
def test_a_negation_is_no_duplicate(final):
    texts = [f"I {verb} {x}" for x in TEST[:400] for verb in ("want", "do not want")]
    model = preset(final_estimator=final).fit(texts[:600], [1, 0] * 300)
    assert (board(model).rows, board(model).scored_on) == (600, "new texts")
    assert model.score(texts[600:], [1, 0] * 100) > 0.97


@pytest.mark.parametrize(
    "rows", [np.random.default_rng(0).integers(150, size=1500), np.tile(np.arange(150), 5)]
)
def test_names_that_can_only_be_remembered(rows):
    topics = Topics(4, 0)
    names = np.array([" ".join(topics.words(2)) for _ in range(200)])
    labels = topics.generator.choice(4, 150, p=[0.5, 0.3, 0.1, 0.1])
    with pytest.warns(UserWarning, match="every text that was not repeated"):
        router = se.RejectOptionClassifier(se.make_ensemble()).fit(names[rows], labels[rows])
    assert pickle.loads(pickle.dumps(router)).score(names[rows], labels[rows]) > 0.99
    assert set(router.predict(names[150:])) == {"reject"}
    assert board(router.estimator_).score < 0.45
    assert board(router.estimator_).score_repeated > 0.99


def test_compare_counts_a_repeated_row_or_a_group_once():
    models = {"a": se.NBSVMClassifier(), "b": se.MicroTCClassifier(token_list=[2])}
    models = {name: model.fit(TRAIN, Y) for name, model in models.items()}
    X, y = TEST[:300], Y_TEST[:300]
    once = se.inspection.compare(models, X, y)
    repeated = se.inspection.compare(models, X.repeat(5), y.repeat(5))
    repeated[["fixed", "broken", "rows"]] //= 5
    pd.testing.assert_frame_equal(repeated, once)
    is_right = models["a"].predict(X) == y
    grouped = se.inspection.compare(models, X, y, groups=is_right * 3 + np.arange(300) % 3)
    assert np.ptp(grouped.loc["a", ["score_low", "score_high"]]) > 3 * np.ptp(
        once.loc["a", ["score_low", "score_high"]]
    )


def test_balanced_weights_reach_a_class_of_under_one_percent():
    topics = Topics(3, 0)
    texts, labels = topics.sample([600, 600, 10])
    weights = compute_sample_weight("balanced", labels)
    model = preset().fit(texts, labels, stack__sample_weight=weights)
    new, truth = topics.sample([200] * 3)
    assert recall_score(truth, model.predict(new), average=None)[2] > 0.7
    assert model.predict_proba(new)[:, 2].mean() > 0.25


def test_the_reject_option_keeps_a_weighted_target():
    def weigh(texts, y):  # The heavy rows are the doubtful ones.
        return np.where([len(text.split()) == 8 for text in texts], 5, 1)

    router = se.RejectOptionClassifier(preset(), 0.8).fit(TRAIN, Y, sample_weight=weigh(TRAIN, Y))
    said, weights = router.predict(TEST), weigh(TEST, Y_TEST)
    assert weights @ (said == Y_TEST) / (weights @ (said != "reject")) > 0.8


@pytest.mark.filterwarnings("ignore:A frozen model is right")
@pytest.mark.parametrize(
    "model",
    [
        preset(),
        se.NBSVMClassifier(),
        make_pipeline(TfidfVectorizer(), LogisticRegression()),
        make_pipeline(TfidfVectorizer(max_features=600), LinearSVC()),
    ],
    ids=["preset", "member", "foreign", "foreign, and often wrong on its own rows"],
)
def test_a_frozen_model_is_not_judged_on_its_own_rows(model):
    frozen = FrozenEstimator(model.fit(TRAIN, Y))
    router = se.RejectOptionClassifier(frozen, 0.9).fit(TRAIN, Y)
    assert answered(router, TEST, Y_TEST)[1] > 0.9
    stack = se.StackingXGBClassifier([("old", frozen), ("nb", se.NBSVMClassifier())]).fit(TRAIN, Y)
    assert stack.leaderboard().score.max() < stack.score(TEST, Y_TEST) + 0.05


def test_a_better_frozen_model_is_believed_on_rows_that_it_has_not_seen():
    topics = Topics(10, 0)
    expert = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(*topics.sample([150] * 10))
    texts, labels = topics.sample([6] * 10)
    with pytest.warns(UserWarning, match="If they were a part of its training rows"):
        stack = se.StackingXGBClassifier([("old", FrozenEstimator(expert))]).fit(texts, labels)
    assert stack.leaderboard().score["old"] > 0.85


@pytest.mark.filterwarnings("ignore:.*every text that was not repeated")
@pytest.mark.parametrize("kind", ["preset", "final estimator", "no stack"])
def test_names_are_remembered_where_members_read_a_frame(kind):
    topics = Topics(4, 0)
    rows, labels = topics.generator.integers(100, size=1000), topics.generator.integers(4, size=100)
    table = pd.DataFrame({"t": np.array(topics.words(100))[rows], "x": np.linspace(0, 1, 1000)})
    numbers = make_pipeline(make_column_transformer(("passthrough", ["x"])), LogisticRegression())
    model = make_pipeline(se.TextNormalizer(columns="t"), se.NBSVMClassifier())
    if kind == "preset":
        model = preset(columns="t")
        model[-1].estimators += [("x", numbers)]
    elif kind == "final estimator":
        model = se.StackingXGBClassifier(
            [("t", model), ("x", numbers)], final_estimator=LogisticRegression()
        )
    router = se.RejectOptionClassifier(model, 0.9).fit(table, labels[rows])
    assert router.score(table.assign(x=0.5), labels[rows]) > 0.97


def test_a_frozen_teacher_is_not_scored_on_its_own_rows():
    teacher = FrozenEstimator(se.NBSVMClassifier().fit(TRAIN, Y))
    model = se.DistilledClassifier(teacher, se.NBSVMClassifier()).fit(TRAIN, Y, TEST[:200])
    assert model.scores_["teacher"] == pytest.approx(teacher.score(TEST, Y_TEST), abs=0.05)


def test_duplicates_do_not_cross_the_users_own_splits():
    stack = se.StackingXGBClassifier(
        [("nb", se.NBSVMClassifier())], cv=KFold(3, shuffle=True, random_state=0)
    )
    assert stack.fit(np.tile(TRAIN, 3), np.tile(Y, 3)).leaderboard().score["stack"] < 0.78
