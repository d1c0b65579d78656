"""The deadline, on a made-up clock that only the members move."""

from contextlib import nullcontext

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from support import LABELS, NEW, TEXTS, Topics, linear_members

import stackensemble as se
from stackensemble import StackingXGBClassifier as Stack
from stackensemble._core import budget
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
    expected, load = model.fit(TEXTS, LABELS).predict_proba(NEW), hub.load_pretrained

    def slow_load(*args):
        Clock.now += 300
        return load(*args)

    se.clear_cache()
    monkeypatch.setattr(hub, "load_pretrained", slow_load)
    np.testing.assert_allclose(model.fit(TEXTS, LABELS).predict_proba(NEW), expected, atol=1e-6)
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
