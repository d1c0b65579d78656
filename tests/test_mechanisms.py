"""Small parts of fitting, combining and caching, each on a case where it alone decides."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from support import LABELS, TEXTS, Recorder, Topics, X, Y
from test_combiner import columns, sample

import stackensemble as se
from stackensemble import StackingXGBClassifier as Stack
from stackensemble._core.budget import Budget
from stackensemble._core.evidence import Evidence
from stackensemble._core.target import Target
from stackensemble._reuse import fingerprint, store
from stackensemble.combining import combiner, decision_rule, side_effects, trees
from stackensemble.combining.blend import Blend, _shares_by_skill
from stackensemble.combining.label_counts import LabelCounts
from stackensemble.ensemble import _runner
from stackensemble.ensemble._confidence import Confidences, threshold_for_precision
from stackensemble.ensemble._dataset import Dataset
from stackensemble.ensemble._layout import Layout
from stackensemble.members import _linear


def independent(n, groups=None):
    return Evidence(np.arange(n), np.arange(n), groups)


def test_a_tasks_key_depends_on_all_that_its_result_does():
    data = Dataset(X, Y, None, None, None, store.Store(), [])
    layout, split = Layout.of("nb", se.NBSVMClassifier(), "auto", data), np.split(data.all, [40])
    plain = {"split": split, "keep_model": True, "is_fold": False}
    changes = [
        *({name: not plain[name]} for name in ("keep_model", "is_fold")),
        {"labels": data.target.values[::-1]},
        {"split": (split[0][1:], split[1])},
        {"split": (split[0], split[1][1:])},
    ]
    keys = [layout.tasks(**plain | change)[0].key for change in [{}, {}, *changes]]
    assert keys[0] == keys[1]
    assert len(set(keys)) == 1 + len(changes)


def test_scikit_learns_configuration_is_a_part_of_the_key():
    before = fingerprint.settings_digest(LogisticRegression())
    with sklearn.config_context(transform_output="pandas"):
        assert fingerprint.settings_digest(LogisticRegression()) not in (before, None)


def test_paths_in_x_have_no_key(tmp_path):
    (tmp_path / "a").touch()
    digests = [
        Dataset([str(tmp_path / name)] * 2, [0, 1], None, None, None, store.Store(), []).digest
        for name in "ab"
    ]
    assert digests[0] is None is not digests[1]


def test_only_the_last_few_loaded_models_are_kept():
    built = []
    for key in [0, 1, 2, 3, 4, 5, 0, 6, 0, 1]:
        store.keep_loaded("test", key, lambda key=key: built.append(key))
    assert built == [0, 1, 2, 3, 4, 5, 6, 1]


@pytest.mark.parametrize(("seed", "uses_threads"), [(0, True), (None, False)])
def test_only_seeded_members_take_threads_unasked(spy, monkeypatch, seed, uses_threads):
    calls = spy(_runner.Parallel, "__call__")
    monkeypatch.setattr(_runner, "default_threads", lambda: 2)
    Stack([("nb", se.NBSVMClassifier(random_state=seed))]).fit(X, Y)
    assert bool(calls) == uses_threads


def test_folds_are_solved_less_exactly_than_the_refit(spy):
    solved = spy(_linear, "_solve")
    Stack([("nb", se.NBSVMClassifier())], cv=2).fit(X, Y)
    refit, *folds = (call[4] for call in solved)
    assert folds == [4 * refit] * 2


def test_separate_subsets_are_asked_by_the_stacks_method(spy):
    fits = spy(LogisticRegression, "fit")
    bag = se.SubsetBaggingWrapper(se.NBSVMClassifier(), 2, separate_columns=True)
    stack = Stack([("bag", bag)], cv=[(range(40), range(40, 60))], refit=False)
    stack.set_params(final_estimator=LogisticRegression()).fit(X, Y)
    np.testing.assert_allclose(fits[0][1], stack.transform(X[40:]), atol=1e-6)


def test_a_subset_earns_no_weight_on_copies_of_its_rows(log):
    se.SubsetBaggingWrapper(Recorder(), 2, weighting="validation").fit(X * 2, [*Y, *Y])
    assert len(log) == 2
    assert all(not set(seen) & set(asked) for seen, asked in log)


def test_rows_that_a_frozen_member_has_seen_are_not_scored():
    frozen = FrozenEstimator(se.NBSVMClassifier().fit(X, Y))
    held = Stack([("old", frozen)]).fit(TEXTS, LABELS).held_out_predictions()
    assert held.index.tolist() == list(range(60, 300))


def test_rows_without_weight_are_not_scored():
    stack = Stack([("r", Recorder())]).fit(X, Y, sample_weight=np.arange(60) >= 30)
    assert stack.held_out_predictions().index.tolist() == list(range(30, 60))


def test_a_view_of_one_column_starts_with_half_the_weight():
    model = se.make_ensemble(columns=["a", "b"], mtc="drop", fasttext="drop", prune=False)
    model.fit(pd.DataFrame({"a": X, "b": X[::-1]}), Y)
    assert model[-1]._held_out_.priors == {"nbsvm": 1, "nbsvm[a]": 0.5, "nbsvm[b]": 0.5}


def test_copies_count_once_in_the_combiner():
    held = Stack([("r", Recorder())]).fit(X + X[:1] * 9, [*Y, *Y[:1].repeat(9)])._held_out_
    assert held.weights.sum() == pytest.approx(60)


def test_a_member_with_a_hold_out_joins_the_blend():
    stack = Stack(columns(1, 0), refit=["m0"]).fit(*sample(0, 3000, 0.5))
    assert len(stack._combiner_.stages) == 2
    assert stack.score(*sample(1, 3000, 0.5)) > 0.78  # The weak column alone gives 0.66.


def test_a_blends_own_answers_stand_for_held_out_ones_on_many_rows(spy):
    many, few = (Stack(columns(0)).fit(*sample(0, n, 0.5)) for n in (200, 40))
    fits = spy(combiner.Combiner, "fit")
    many.held_out_predictions()
    assert not fits
    few.held_out_predictions()
    assert len(fits) == 5


def test_trees_and_side_effects_that_learn_only_noise_are_not_kept():
    for seed in range(3):
        assert Stack(columns(0, 1)).fit(*sample(seed, 1000))._combiner_.trees is None
    table = pd.DataFrame({"text": TEXTS, "shop": list("abcdefghij") * 30}).sample(
        frac=1, random_state=0
    )
    model = se.make_ensemble(columns="text", features="shop", mtc="drop", fasttext="drop")
    assert not model.fit(table.assign(text=TEXTS), LABELS)[-1]._combiner_.side_effects


def test_copies_do_not_make_a_gain_significant():
    gains, rows = np.array([3.0, -1, 1, 0] * 50), np.arange(200)
    assert side_effects.Validation(np.ones(200), rows, rows).is_beyond_noise(gains)
    assert not side_effects.Validation(np.ones(200), rows, rows % 4).is_beyond_noise(gains)


def test_trees_need_time():
    inputs, rows = sample(0, 400)[0], np.arange(400)
    arguments = (
        *(inputs, np.zeros((400, 2)), Target(np.arange(2), (inputs[:, 0] > 0).astype(int))),
        side_effects.Validation(np.ones(400), rows % 5, rows),
        *([], {"n_estimators": 5, "early_stopping_rounds": 5}),
    )
    assert trees.fit_trees(*arguments, Budget()) is not None
    assert trees.fit_trees(*arguments, Budget.of(-1)) is None


def test_an_input_that_is_clearly_worse_loses_its_prior_weight():
    features, y = sample(0, 100, 0.5)
    inputs = features.T[[0, 2], :, None] * [-1, 1]
    shares, has_skill = _shares_by_skill(inputs, np.c_[~y, y], np.ones(100), np.ones(2))
    assert has_skill
    assert shares[0] > 0.99


def test_classes_of_one_row_are_lifted_until_they_cause_a_few_false_alarms():
    scores = np.c_[np.arange(100.0), np.zeros((100, 3))]
    lift = decision_rule.lift_single_rows(scores, np.ones(100), np.array([100, 1, 1, 1]))
    assert lift.tolist() == [0, 2, 2, 2]
    topics = Topics(6, 0)
    stack = Stack([("nb", se.NBSVMClassifier())]).fit(*topics.sample([40, 40, 40, 1, 1, 1]))
    assert stack.offsets_[3:].min() > stack.offsets_[:3].max() + 0.5


def test_a_threshold_never_splits_equal_confidences():
    is_right = np.arange(400) < 300
    held = Confidences(np.where(np.arange(400) < 100, 0.9, 0.5), is_right, independent(400))
    assert threshold_for_precision(held, 0.95, 0.05).threshold == 0.9


def test_copies_assure_no_more_than_one_row_each():
    rows = np.arange(10).repeat(20)
    held = Confidences(np.ones(200), np.ones(200, dtype=bool), Evidence(rows, rows))
    assert threshold_for_precision(held, 0.95, 0.05) == (np.inf, pytest.approx(0.05 ** (1 / 10)))


def test_a_threshold_allows_for_the_refits_sharper_confidence():
    router = se.RejectOptionClassifier(Stack(columns(0)), 0.9).fit(*sample(0, 2000, 0.5))
    confidence = router.estimator_.held_out_predictions().confidence
    assert router.threshold_ > confidence.quantile(1 - router.coverage_) + 0.01


def test_a_group_or_a_copied_row_has_one_vote_on_a_text():
    keys, voters = np.zeros(6, dtype=np.uint64), np.array([0, 0, 0, 0, 1, 2])
    target = Target(np.arange(2), np.minimum(voters, 1))
    for arguments in [(independent(6, voters),), (independent(6), voters)]:
        labels, _ = LabelCounts.fit(keys, target, *arguments)
        assert labels.counts(np.zeros(1, dtype=int), 2).by_class.tolist() == [[1, 2]]


def test_labels_that_agree_are_trusted_more_than_labels_that_differ():
    keys = np.arange(100, dtype=np.uint64).repeat(10)
    values = np.where(keys < 70, keys % 2, np.arange(1000) % 2).astype(int)
    _, left_out = LabelCounts.fit(keys, Target(np.arange(2), values), independent(1000))
    unanimous, mixed = left_out.best_prior_rows(np.full(2, 0.5))
    assert unanimous < 0.1 < 10 < mixed


def test_a_repeated_texts_labels_are_not_counted_twice():
    stack = Stack([("nb", se.NBSVMClassifier())]).fit([*TEXTS, TEXTS[0]], [*LABELS, LABELS[0]])
    learner = stack._meta_learner_
    scores = {"nb": np.zeros((1, 2, 3))}
    replaced = learner.memory.as_held_out(scores, np.array([0, -1]))["nb"][0]
    np.testing.assert_array_equal(replaced, [stack._held_out_.scores["nb"][0, 0], [0, 0, 0]])
    first, second = (
        learner.predict(
            {"nb": np.array([[row]])}, np.empty((1, 0)), learner.memory.labels.texts.keys
        )
        for row in ([9.0, 0, 0], [0, 0, 9.0])
    )
    np.testing.assert_array_equal(first, second)


def test_without_the_date_the_other_columns_are_validated_on_later_rows():
    table = pd.DataFrame({"text": TEXTS, "day": pd.date_range("2024", periods=300)})
    params = se.make_ensemble(columns="text", features="day").fit(table, LABELS)[-1]._params_
    side = np.tile(np.arange(1, 101), (4, 1)).T
    _, folds = params.usable_side(side, np.arange(100) % 5)
    assert folds.tolist() == np.arange(5)[::-1].repeat(20).tolist()


def test_a_row_that_is_tested_twice_gets_the_mean():
    features, y = sample(0, 60, 0.5)
    splits = [(range(30), range(30, 60)), (range(30), range(45, 60))]
    scores = Stack(columns(0), cv=splits).fit(features, y)._held_out_.scores["m0"][0]
    np.testing.assert_allclose(scores[:, 1] - scores[:, 0], features[30:, 0], rtol=1e-6)


def test_a_class_that_cannot_be_held_out_does_not_lower_the_leaderboard():
    texts, labels = Topics(8, 0).sample([60] * 2 + [1] * 6)
    assert (
        Stack([("nb", se.NBSVMClassifier())]).fit(texts, labels).leaderboard().score["stack"] > 0.8
    )


def test_on_a_few_rows_a_member_keeps_its_ranking_however_it_scores():
    target = Target(np.arange(2), np.arange(10) % 2)
    logits = -1.0 * target.indicator()[None]
    blend = Blend.fit(logits, target, np.ones(10), np.ones(1), False)
    margins = blend.logits(blend.standardise(logits)) @ [-1, 1]
    assert (margins > 0).tolist() == (target.values == 0).tolist()
    assert np.abs(margins).min() > 0.2  # What is left of its prior weight, once it is calibrated.


def test_the_weights_behind_a_models_name_are_a_part_of_the_key(monkeypatch):
    keys = set()
    for weights in ("old", "old", "new"):
        monkeypatch.setattr(se.BertEmbedder, "external_state", lambda _, state=weights: state)
        keys.add(fingerprint.settings_digest(se.BertEmbedder("someone/model")))
    assert len(keys) == 2
