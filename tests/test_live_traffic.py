"""Other class shares, counting, rules between tags, and replacing a model."""

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from support import LABELS, TEXTS, Topics, X, Y, linear_members

import stackensemble as se
from stackensemble._core.target import Target
from stackensemble.combining.decision_rule import lift_new_classes
from stackensemble.combining.tag_rules import TagRules
from stackensemble.inspection import _comparing


def numeric_stack(**params):
    return se.StackingXGBClassifier([("linear", LogisticRegression())], n_estimators=0, **params)


def blobs(shares, n_rows, seed, distance=2.0):
    generator = np.random.default_rng(seed)
    labels = generator.choice(len(shares), n_rows, p=shares)
    centres = distance * np.eye(len(shares))
    return centres[labels] + generator.normal(size=(n_rows, len(shares))), labels


@pytest.mark.parametrize("shares", [[0.995, 0.005], [0.7, 0.25, 0.05]])
def test_probabilities_rule_and_leaderboard_are_for_the_stated_traffic(shares):
    training, (new, truth) = (
        blobs(np.ones(len(shares)) / len(shares), 3000, 0),
        blobs(shares, 10**5, 1),
    )
    model = numeric_stack(class_prior=pd.Series(shares) * 100).fit(*training)
    np.testing.assert_allclose(model.predict_proba(new).mean(axis=0), shares, rtol=0.2)
    score = f1_score(truth, model.predict(new), average="macro")
    assert (
        score > f1_score(truth, numeric_stack().fit(*training).predict(new), average="macro") + 0.02
    )
    assert model.leaderboard().score["stack"] == pytest.approx(score, abs=0.05)


def test_each_tag_has_its_stated_rate():
    def rows(rates, n_rows):
        generator = np.random.default_rng(n_rows)
        tags = generator.random((n_rows, 2)) < rates
        return 2 * tags + generator.normal(size=tags.shape), tags

    member = [("linear", OneVsRestClassifier(LogisticRegression()))]
    model = se.StackingXGBClassifier(member, class_prior={0: 0.02, 1: 0.8}).fit(*rows(0.5, 2000))
    new, truth = rows([0.02, 0.8], 50_000)
    np.testing.assert_allclose(model.predict_proba(new).mean(axis=0), [0.02, 0.8], rtol=0.2)
    score = f1_score(truth, model.predict(new), average="macro")
    assert model.leaderboard().score["stack"] == pytest.approx(score, abs=0.05)


def test_promises_are_for_the_stated_traffic():
    model, training = numeric_stack(class_prior={0: 0.95, 1: 0.05}), blobs([0.5, 0.5], 4000, 0)
    new, truth = blobs([0.95, 0.05], 50_000, 1)
    given = se.OperatingPointClassifier(model, 1, 0.8).fit(*training).predict(new) == 1
    assert 0.8 <= truth[given].mean() < 0.95
    router = se.RejectOptionClassifier(model, 0.99, -1).fit(*training)
    said = router.predict(new)
    assert (said == truth)[said >= 0].mean() >= 0.99
    assert router.coverage_ == pytest.approx((said >= 0).mean(), abs=0.04)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({0: 1}, r"misses \[1\]"),
        ({0: 1, 1: 1, "2": 1}, r"names \['2'\]"),
        ({0: 1.1, 1: -0.1}, "gives 1 a share of -0.1"),
        ({0: 1, 1: np.nan}, "gives 1 a share of nan"),
        ({0: 0, 1: 0}, "every class a share of 0"),
        ([0.5, 0.5], "a dict or Series"),
    ],
)
def test_a_bad_prior(prior, message):
    with pytest.raises(ValueError, match=message):
        numeric_stack(class_prior=prior).fit(*blobs([0.5, 0.5], 20, 0))


def test_another_prior_refits_no_member(monkeypatch):
    model = se.StackingXGBClassifier(linear_members()).fit(X, Y)
    before = model.predict_proba(X).mean(axis=0)
    monkeypatch.setattr(se.NBSVMClassifier, "_learn", None)
    model.set_params(class_prior={"Attractive": 8, "Hotel": 1, "Restaurant": 1}).fit(X, Y)
    assert model.predict_proba(X).mean(axis=0)[0] > before[0]


def test_class_shares_are_unbiased_and_their_intervals_cover():
    generator, figures = np.random.default_rng(0), []
    for seed in range(25):
        model = numeric_stack(class_weight={0: 5}).fit(*blobs([0.5, 0.3, 0.2], 500, seed, 1.5))
        for is_random, shares in [(False, generator.dirichlet([2] * 3)), (True, [0.5, 0.3, 0.2])]:
            new, truth = blobs(shares, 3000, 100 + seed, 1.5)
            true, table = (
                np.bincount(truth) / 3000,
                se.inspection.class_shares(model, new, is_random),
            )
            assert table.share.sum() == pytest.approx(1)
            is_covered = (table.low <= true) & (true <= table.high)
            figures.append([is_covered, abs(table.share - true), table.high - table.low])
    shifted, random = np.reshape(figures, (25, 2, 3, 3)).mean(axis=(0, 3))
    assert min(shifted[0], random[0]) >= 0.9
    assert (shifted[1:] < [0.04, 0.25]).all()
    assert (random[1:] < [0.02, 0.1]).all()


def test_class_shares_of_tags_and_of_repeated_texts():
    topics = Topics(2, 0)

    def rows(rates, n_rows):
        """A third are one stock phrase, which is about both."""
        tags = topics.generator.random((n_rows, 2)) < rates
        tags[: n_rows // 3] = True
        texts = [topics.text(*np.flatnonzero(own)) for own in tags[n_rows // 3 :]]
        return ["no comment"] * (n_rows // 3) + texts, pd.DataFrame(tags, columns=["a", "b"])

    model = se.StackingXGBClassifier(linear_members()).fit(*rows(0.4, 600))
    for is_random, rates in [(True, 0.4), (False, [0.1, 0.7])]:
        new, truth = rows(rates, 1500)
        table = se.inspection.class_shares(model, new, is_random)
        assert table.share.to_dict() == pytest.approx(truth.mean().to_dict(), abs=0.05)


def test_any_share_is_possible_for_a_class_of_one_row():
    model = se.StackingXGBClassifier(linear_members()).fit([*X, "a late flight"], [*Y, "Air"])
    table = se.inspection.class_shares(model, TEXTS[60:])
    assert table.loc["Air", ["low", "high"]].tolist() == [0, 1]
    assert table.high["Hotel"] < 0.9


def test_rare_tags_that_cannot_be_learnt_are_not_taken_for_common_ones():
    generator = np.random.default_rng(0)
    rows, tags = generator.random((600, 2)), generator.random((600, 8)) < 0.02
    model = se.StackingXGBClassifier([("lr", OneVsRestClassifier(LogisticRegression()))])
    shares = se.inspection.class_shares(model.fit(rows[:300], tags[:300]), rows[300:]).share
    assert shares.mean() == pytest.approx(tags[300:].mean(), abs=0.01)


@pytest.mark.parametrize("is_weightless", [False, True])
def test_a_prior_follows_the_labels_that_a_wrapped_stack_is_given(is_weightless):
    labels = np.unique(Y, return_inverse=True)[1] / 2
    stack = se.StackingXGBClassifier(linear_members(), class_prior={0: 1, 0.5: 1, 1: 8})
    searched = GridSearchCV(stack, {"n_estimators": [0]}, cv=2)
    router = se.RejectOptionClassifier(stack if is_weightless else searched, 0.1)
    router.fit(X, labels, sample_weight=labels > 0 if is_weightless else None)
    assert router.predict_proba(TEXTS[60:]).mean(axis=0)[2] > 0.5


def test_class_shares_name_what_they_lack():
    with pytest.raises(ValueError, match="NBSVMClassifier has none"):
        se.inspection.class_shares(se.NBSVMClassifier().fit(X, Y), X)
    with pytest.raises(ValueError, match="no rows"):
        se.inspection.class_shares(se.StackingXGBClassifier(linear_members()).fit(X, Y), [])


@pytest.mark.parametrize("parents", [{}, {"Hotel": "business", "Restaurant": "business"}])
def test_predictions_keep_the_rules_of_the_training_rows(parents):
    tags = [{label, parents.get(label, label)} for label in LABELS]
    short = [text[:25] for text in TEXTS]
    model = se.StackingXGBClassifier(linear_members()).fit(short[:200], tags[:200])
    chances, allowed = model.predict_proba(short[200:]), set(map(frozenset, tags))
    free = np.log(chances / (1 - chances)) + model.offsets_ > 0
    assert not {frozenset(model.classes_[row]) for row in free} <= allowed
    allowed |= {frozenset(["business"])}
    assert set(map(frozenset, model.predict(short[200:]))) <= allowed
    assert set(map(frozenset, model.held_out_predictions().predicted)) <= allowed
    rules = set(map(tuple, model.tag_rules_.to_numpy()))
    assert {("Hotel", "excludes", "Restaurant"), (None, "at least one tag", None)} <= rules
    assert (("Hotel", "implies", "business") in rules) == bool(parents)


def test_a_pattern_that_chance_explains_is_no_rule():
    def rules(n_each):
        cells = np.repeat([[1, 0], [0, 1], [0, 0]], [n_each, n_each, 200 - 2 * n_each], axis=0)
        return TagRules.fit(Target(np.arange(2), cells > 0, "array"), np.ones(200))

    assert rules(39) is None  # They would have met in 7.6 rows.
    assert rules(41).to_rows(np.arange(2)) == [(0, "excludes", 1)]


def test_many_rare_tags_of_a_one_hot_table_still_exclude_each_other():
    rules = TagRules.fit(
        Target(np.arange(50), np.tile(np.eye(50) > 0, (4, 1)), "array"), np.ones(200)
    )
    scores = np.random.default_rng(0).normal(-2, 1, (30, 50))
    assert ((rules.enforce(scores) > 0) == (scores == scores.max(axis=1, keepdims=True))).all()


@pytest.mark.parametrize("skill", [0, 3])
def test_a_new_class_is_lifted_at_a_small_cost_and_a_stray_label_is_not(skill):
    sizes = np.repeat([3, 200], [4, 20])
    target = Target(np.arange(24), np.arange(24).repeat(sizes))
    scores = np.random.default_rng(0).normal(size=(len(target), 24))
    scores += target.indicator() * np.where(sizes > 3, 4, skill) - 4 * (sizes == 3)
    lift = lift_new_classes(scores, target, np.ones(len(target)), sizes)
    before, after = ((s.argmax(axis=1) == target.values) for s in (scores, scores + lift))
    assert (lift[:4] > 2).all() if skill else not lift.any()
    assert before[12:].mean() - after[12:].mean() <= 0.007


def test_compare_counts_fixed_and_broken_rows_in_each_slice(monkeypatch):
    monkeypatch.setattr(_comparing, "_RESAMPLES", 20)
    truth, language = np.array([0, 0, 0, 1, 1, 0, 1, 1]), ["es"] * 5 + ["en"] * 3
    rows = np.arange(8)[:, None]
    models = {
        name: DummyClassifier(strategy="constant", constant=said).fit(rows, truth)
        for name, said in [("old", 0), ("new", 1)]
    }
    table = se.inspection.compare(models, rows, truth, scoring="accuracy", by=language)
    assert list(table[["score", "fixed", "broken", "rows"]].itertuples(name=None)) == [
        (("en", "new"), 2 / 3, 2, 1, 3),
        (("en", "old"), 1 / 3, 0, 0, 3),
        (("es", "old"), 3 / 5, 0, 0, 5),
        (("es", "new"), 2 / 5, 2, 3, 5),
    ]
    whole = se.inspection.compare(models, rows, truth, scoring="roc_auc")
    assert whole.loc["new", ["fixed", "broken"]].tolist() == [4, 4]


def test_counting_ignores_a_prior_that_rules_out_a_class():
    topics = Topics(3, 0)
    (texts, labels), (new, _) = topics.sample([60] * 3), topics.sample([100, 50, 0])
    model = se.make_ensemble(class_prior={0: 1, 1: 1, 2: 0}).fit(texts, labels)
    shares = se.inspection.class_shares(model, new).share
    assert shares.tolist() == pytest.approx([2 / 3, 1 / 3, 0], abs=0.05)
