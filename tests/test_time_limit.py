"""The deadline, on a made-up clock that only the members move."""

import pickle
from contextlib import nullcontext

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from support import LABELS, NEW, TEXTS, Topics, linear_members, small_embedder

import stackensemble as se
from stackensemble import StackingXGBClassifier as Stack
from stackensemble._core import budget
from stackensemble.combining import combiner
from stackensemble.ensemble import _runner
from stackensemble.neural import hub
from stackensemble.neural.network import Network

X, Y = Topics(2, 0).sample([1000, 1000])


class Clock:
    now = 0.0


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    se.clear_cache()
    monkeypatch.setattr(Clock, "now", 0.0)
    monkeypatch.setattr(budget, "now", lambda: Clock.now)


class Slow(ClassifierMixin, BaseEstimator):
    def __init__(self, seconds=10.0, power=1):
        self.seconds = seconds
        self.power = power

    def fit(self, X, y):
        Clock.now += self.seconds * (len(X) / 2000) ** self.power
        self.model_ = se.NBSVMClassifier(token_list=[-1]).fit(X, y)
        self.classes_ = self.model_.classes_
        return self

    def decision_function(self, X):
        return self.model_.decision_function(X)

    def predict(self, X):
        return self.model_.predict(X)


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize(("limit", "cut"), [(3, "of 1,600 rows"), (35, "of 5 folds"), (100, "^$")])
def test_a_slow_member_is_shrunk_to_fit(power, limit, cut):
    stack = Stack([("slow", Slow(power=power)), *linear_members()], time_limit=limit).fit(X, Y)
    assert Clock.now <= 1.15 * limit
    board = stack.leaderboard()
    assert board.cut.str.contains(cut)["slow"]
    assert board.cut["nb"] == ""
    assert board.score["stack"] > board.score["nb"] - 0.03


@pytest.mark.parametrize("limit", [0.5, 1.5, 4, 12])
def test_a_quadratic_member_does_not_overrun(limit):
    Stack([("slow", Slow(seconds=40, power=2))], time_limit=limit).fit(X, Y)
    assert limit / 5 < Clock.now <= limit


def test_cheap_members_go_first_and_the_others_share_the_time(spy):
    fits = spy(se.NBSVMClassifier, "_learn")
    stack = Stack([("a", Slow()), ("b", Slow()), ("nb", se.NBSVMClassifier(C=7))], time_limit=8)
    cuts = stack.fit(X, Y).leaderboard().cut
    assert [call[0].C for call in fits[:8]] == [7] * 8
    first, second = (int(cuts[name].split()[0]) for name in "ab")
    assert 0.6 < first / second < 1.6


class Paced(se.NBSVMClassifier):
    """It watches its budget, and says that it read only half of more than `most` rows."""

    _uses_all_cores, most = True, 0

    def _learn(self, features, training):
        super()._learn(features, training)
        if len(training.rows) > self.most:
            training.on_cut(budget.Cut(1, 2, "halves", budget.Status.PARTIAL))


@pytest.mark.parametrize(
    ("most", "n_fits", "cut"),
    [(0, 1, "1 of 2 halves, 1 of 5 folds, no refit"), (1900, 6, "no refit")],
)
def test_a_partial_fit_ends_a_member_or_is_thrown_away(spy, monkeypatch, most, n_fits, cut):
    fits = spy(Paced, "_learn")
    monkeypatch.setattr(Paced, "most", most)
    assert Stack([("paced", Paced())], time_limit=9).fit(X, Y).leaderboard().cut["paced"] == cut
    assert len(fits) == n_fits
    assert fits[-1][2].is_fold == (most == 0)  # The refit would take all the time, so it is last.
    assert 6 <= fits[0][2].budget.seconds_left < 9


def test_a_trial_run_reads_only_its_own_rows(spy):
    corpora = spy(se.NBSVMClassifier, "_featurise")
    Stack([("nb", se.NBSVMClassifier())], time_limit=9).fit(X, Y)
    assert len(corpora[0][1]) < 100


def test_the_combiner_has_time_of_its_own_and_keeps_to_it(spy):
    trees, runs = spy(combiner, "fit_trees"), spy(_runner.Runner, "run")
    Stack([("slow", Slow(seconds=1))], time_limit=60).fit(X, Y)
    assert runs[-1][2].deadline < trees[0][-1].deadline == pytest.approx(60, abs=0.01)


def test_workers_are_not_started_for_the_last_seconds(spy):
    calls = spy(_runner.Parallel, "__call__")
    Stack([("slow", Slow(seconds=0))], time_limit=5, n_jobs=2).fit(X, Y)
    assert not calls


def test_a_budget_means_the_same_on_another_machines_clock():
    sent = pickle.dumps(budget.Budget.of(100))
    Clock.now = 5e6
    assert pickle.loads(sent).seconds_left == pytest.approx(100, abs=5)


def test_ample_time_changes_nothing():
    limited, free = (se.make_ensemble(time_limit=t).fit(X, Y) for t in (1000, None))
    np.testing.assert_allclose(limited.predict_proba(NEW), free.predict_proba(NEW), atol=1e-6)


def test_the_cheapest_member_is_fitted_however_short_the_time():
    with pytest.warns(UserWarning, match=r"too little time for 'b' \(skipped\)"):
        stack = Stack([("a", Slow(1000)), ("b", Slow(1000))], time_limit=0.01).fit(X, Y)
    assert stack.score(X, Y) > 0.7
    assert stack.leaderboard().cut["b"] == "skipped"


@pytest.mark.parametrize("member", ["tuned", "frozen"])
@pytest.mark.parametrize("limit", [2, 20, 60])
def test_an_encoder_paces_itself_and_cut_work_is_not_reused(encoder, monkeypatch, member, limit):
    run = Network.run

    def slow_run(self, ids, mask, **where):
        Clock.now += len(ids) * (0.08 if member == "frozen" else 0.03)
        return run(self, ids, mask, **where)

    monkeypatch.setattr(Network, "run", slow_run)
    bert = {
        "tuned": se.FineTunedBertClassifier(encoder, trainable_layers=1, validation_fraction=0),
        "frozen": se.BertEmbeddingClassifier(encoder),
    }[member]
    stack = Stack([("nb", se.NBSVMClassifier()), ("bert", bert)], refit=["nb"], time_limit=limit)
    with pytest.warns(UserWarning, match="too little time") if limit == 2 else nullcontext():
        stack.fit(X, Y)
    assert Clock.now <= 1.15 * limit
    assert Clock.now >= 0.6 * limit or limit == 2
    assert stack.leaderboard().cut.str.contains("skipped" if limit == 2 else "rows")["bert"]
    assert stack.set_params(time_limit=1e4).fit(X, Y).leaderboard().cut["bert"] == ""


def test_a_download_does_not_count_against_the_limit(encoder, monkeypatch):
    model = se.make_ensemble("balanced", encoder=encoder, time_limit=20, prune=False)
    texts, labels = TEXTS[:40], LABELS[:40]
    expected, load = model.fit(texts, labels).predict_proba(NEW), hub.load_pretrained

    def slow_load(*args):
        Clock.now += 300
        return load(*args)

    se.clear_cache()
    monkeypatch.setattr(hub, "load_pretrained", slow_load)
    np.testing.assert_allclose(model.fit(texts, labels).predict_proba(NEW), expected, atol=1e-6)
    assert "bert" in model[-1].named_estimators_


def test_the_time_left_is_shown(capsys):
    Stack(linear_members(), time_limit=90, verbose=True).fit(TEXTS, LABELS)
    assert "at most 90 s left" in capsys.readouterr().err


def test_a_hopeless_member_is_dropped_after_one_fold(spy):
    fits = spy(Slow, "fit")

    class Constant(Slow):
        def decision_function(self, X):
            return np.zeros(len(X))

    stack = Stack([("nb", se.NBSVMClassifier()), ("useless", Constant())], prune=True).fit(X, Y)
    assert len(fits) == 1
    assert stack.leaderboard().loc["useless", ["cut", "rows"]].tolist() == [
        "dropped after one fold",
        400,
    ]


def test_in_sample_scores_never_count_as_held_out(encoder):
    model = se.make_ensemble("balanced", encoder=encoder, time_limit=60).fit(TEXTS[:9], range(9))
    assert model[-1].leaderboard().scored_on["stack"] == "no rows"


def test_a_hurried_bilstm_learns_its_vectors_from_every_class(monkeypatch, spy):
    monkeypatch.setattr("stackensemble.members.bilstm._WORDS_A_SECOND", 0)
    texts, labels = ["good film"] * 40 + ["bad film"] * 40, [1] * 40 + [0] * 40
    texts = [f"{text} {row}" for row, text in enumerate(texts)]
    calls, member = (
        spy(se.FastTextEmbedder, "_fit"),
        se.BiLSTMClassifier(small_embedder(), epochs=1),
    )
    Stack([("lstm", member)], cv=0.25, time_limit=1000).fit(texts, labels)
    assert {text.split()[0] for text in calls[-1][1]} == {"good", "bad"}
