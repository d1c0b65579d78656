import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, RepeatedKFold, TimeSeriesSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC
from sklearn.utils import estimator_html_repr
from support import LABELS, NEW, TEXTS, Recorder, X, Y, linear_members
from xgboost import XGBClassifier

import stackensemble as se
from stackensemble import StackingXGBClassifier as Stack
from stackensemble.ensemble import _dataset

RECORDER = [("recorder", Recorder())]


def test_scores_are_out_of_fold_and_twins_stay_together(log):
    texts = X + [f" {text.upper()}" for text in X]
    stack = Stack(RECORDER, cv=4).fit(texts, [*Y, *Y])
    assert len(log) == 4
    assert sorted(text for _, asked in log for text in asked) == sorted(texts)
    for seen, asked in log:
        assert not {t.strip().upper() for t in seen} & {t.strip().upper() for t in asked}
    assert stack.named_estimators_["recorder"].seen_ == texts


@pytest.mark.parametrize("cv", [3, 0.3, "auto", GroupKFold(3)])
def test_groups_are_never_split(log, cv):
    groups = [f"author {i % 7}" for i in range(len(X))]
    Stack(RECORDER, cv=cv).fit(X, Y, groups=groups)
    group_of = dict(zip(X, groups, strict=True))
    assert log
    for seen, asked in log:
        assert not set(map(group_of.get, seen)) & set(map(group_of.get, asked))


def test_a_text_in_two_groups_is_not_trained_on_where_it_is_tested(log):
    Stack(RECORDER, cv=3).fit(X + X[:5], [*Y, *Y[:5]], groups=np.arange(65) // 5)
    assert len(log) == 3
    assert all(not set(seen) & set(asked) for seen, asked in log)


def test_time_ordered_splits(log):
    Stack(RECORDER, cv=TimeSeriesSplit(3)).fit(X, Y)
    assert log == [(X[:end], X[end : end + 15]) for end in (15, 30, 45)]


def test_repeated_folds_are_averaged():
    repeated = Stack(RECORDER, cv=RepeatedKFold(n_splits=2, n_repeats=3, random_state=0)).fit(X, Y)
    once = Stack(RECORDER, cv=2).fit(X, Y)
    np.testing.assert_allclose(repeated.predict_proba(NEW), once.predict_proba(NEW), atol=1e-5)


def test_on_large_data_only_enough_folds_are_run(log, monkeypatch):
    monkeypatch.setattr(_dataset, "ENOUGH_SCORED_ROWS", 20)
    Stack(RECORDER).fit(X, Y)
    assert [len(asked) for _, asked in log] == [12, 12]


def test_a_costly_member_is_trained_once_on_a_hold_out(spy):
    fits = spy(Recorder, "fit")
    stack = Stack([("cheap", Recorder()), ("costly", Recorder())], cv=0.25, refit=["cheap"])
    assert [len(member.seen_) for member in stack.fit(X, Y).estimators_] == [60, 45]
    assert len(fits) == 3
    with pytest.raises(ValueError, match="'cv' of one split"):
        stack.set_params(cv=3).fit(X, Y)


@pytest.mark.parametrize(
    "params", [{"refit": ["recoder"], "cv": 0.2}, {"stack_method": {"Recorder": "predict"}}]
)
def test_a_misspelt_member_name_is_refused(params):
    with pytest.raises(ValueError, match="Did you mean 'recorder'"):
        Stack(RECORDER, **params).fit(X, Y)


@pytest.mark.parametrize("params", [{"refit": ["nb"]}, {"stack_method": {"nb": "predict"}}])
def test_an_unknown_name_is_refused_unless_a_search_took_that_member_away(params):
    with pytest.raises(ValueError, match="names no member 'nb'"):
        Stack(RECORDER, **params).fit(X, Y)
    members = linear_members()
    grid = {"estimators": se.member_combinations(members)}
    search = GridSearchCV(Stack(members, **params), grid, cv=2, error_score="raise").fit(X, Y)
    shown = pd.DataFrame(search.cv_results_).param_estimators.to_string(index=False)
    assert shown.split() == ["mtc", "nb", "mtc", "+", "nb"]


@pytest.mark.parametrize(
    ("n_rows", "sizes"), [(500, [400] * 4 + [500]), (1500, [1200, 1500]), (4000, [3600])]
)
def test_auto_spares_a_costly_member_as_rows_become_plenty(spy, n_rows, sizes):
    fits = spy(Recorder, "fit")
    members = [("cheap", DummyClassifier()), *RECORDER]
    texts = [f"row {i}" for i in range(n_rows)]
    stack = Stack(members, refit=["cheap"]).fit(texts, np.arange(n_rows) % 2)
    assert sorted(len(call[1]) for call in fits) == sizes
    assert stack.leaderboard().rows["stack"] == (400 if n_rows == 500 else n_rows - sizes[0])


def test_the_thesis_way(log):
    members = [*RECORDER, ("nb", se.NBSVMClassifier())]
    stack = Stack(members, cv="in_sample", final_estimator=XGBClassifier(n_estimators=5)).fit(X, Y)
    assert log == [(X, X)]
    assert not stack.offsets_.any()
    expected = stack.final_estimator_.predict_proba(stack.transform(NEW))
    np.testing.assert_allclose(stack.predict_proba(NEW), expected, atol=1e-6)
    with pytest.raises(ValueError, match="held out no rows"):
        stack.leaderboard()


def test_weights_reach_members_or_the_member_is_named():
    weights = np.arange(len(X), dtype=float)
    piped = make_pipeline(se.TextNormalizer(), Recorder())
    stack = Stack([("piped", piped)]).fit(X, Y, sample_weight=weights)
    np.testing.assert_allclose(stack.estimators_[0][-1].weights_, weights[1:] / 30, rtol=1e-6)
    knn = make_pipeline(TfidfVectorizer(), KNeighborsClassifier())
    for member in (knn, se.SubsetBaggingWrapper(knn)):
        with pytest.raises(ValueError, match=r"Member 'knn'.*cannot take sample_weight"):
            Stack([("knn", member)]).fit(X, Y, sample_weight=weights)


@pytest.mark.parametrize("labels", [Y, Y == "Hotel"])
@pytest.mark.parametrize("method", ["decision_function", "predict_proba"])
def test_transform_is_the_members_scores(labels, method):
    stack = Stack(linear_members(), stack_method=method).set_output(transform="pandas")
    frame = stack.fit(X, labels).transform(NEW)
    own = getattr(stack.named_estimators_.nb, method)(NEW).reshape(len(NEW), -1)
    last = f"nb_{stack.classes_[-1]}"
    assert frame.shape[1] == (2 if len(stack.classes_) == 2 else 6)
    np.testing.assert_allclose(frame[last], own[:, -1])


def test_members_see_real_labels_and_whole_frames():
    frame = pd.DataFrame({"text": X, "stars": np.arange(60) % 5})
    columns = make_column_transformer((TfidfVectorizer(), "text"), ("passthrough", ["stars"]))
    member = make_pipeline(columns, LinearSVC(class_weight={"Hotel": 2}))
    stack = Stack([("svm", member), ("bag", se.SubsetBaggingWrapper(member, 2))]).fit(frame, Y)
    assert stack.transform(frame).shape == (60, 6)


def test_a_failing_member_is_named_with_its_cause():
    with pytest.raises(ValueError, match=r"Member 'nb' failed.*'C' parameter") as caught:
        Stack(linear_members()).set_params(nb__C=-1).fit(X, Y)
    assert isinstance(caught.value.__cause__, ValueError)


def test_an_unsuitable_scorer_fails_before_any_training(spy):
    fits = spy(Recorder, "fit")
    with pytest.raises(ValueError, match="'scoring' 'f1' cannot be used"):
        Stack(RECORDER, scoring="f1").fit(X, Y)
    assert not fits


@pytest.mark.parametrize("names", [["a", "a"], ["a__b"], ["cv"], ["stack"]])
def test_bad_names(names):
    with pytest.raises(ValueError, match="cannot use the name"):
        Stack([(name, Recorder()) for name in names]).fit(X, Y)


def test_members_are_parameters():
    members = linear_members()
    stack = Stack(members).set_params(mtc="drop", mtc__C=3, nb__C=2)
    assert members[0][1] != "drop"
    assert stack.get_params()["nb__C"] == 2
    assert list(stack.fit(X, Y).named_estimators_) == ["nb"]
    with pytest.raises(ValueError, match="Invalid parameter 'other'"):
        stack.set_params(other__C=1)
    with pytest.raises(ValueError, match="At least one"):
        stack.set_params(nb="drop").fit(X, Y)


def test_one_grid_varies_members_and_their_settings():
    members = linear_members()
    grid = {"estimators": se.member_combinations(members), "mtc__C": [0.1, 1]}
    search = GridSearchCV(Stack(members, cv=2), grid, cv=2, error_score="raise").fit(X, Y)
    assert len(search.cv_results_["params"]) == 6
    assert members[0][1].C == se.MicroTCClassifier().C


def test_a_member_can_search_once(spy):
    searches = spy(se.MicroTCClassifier, "_search")
    member = make_pipeline(se.TextNormalizer(), se.MicroTCClassifier(n_trials=2, cv=2))
    stack = Stack([("mtc", member)], cv=3, search_once=True, memory=None).fit(X, Y)
    assert len(searches) == 1
    assert len(stack.estimators_[0][-1].trials_) == 2
    clone(stack).set_params(search_once=False).fit(X, Y)
    assert len(searches) == 1 + 4


@pytest.mark.parametrize("final", [None, LogisticRegression()])
def test_leaderboard(final):
    members = [*linear_members(), *RECORDER, ("constant", DummyClassifier())]
    board = Stack(members, final_estimator=final).fit(TEXTS, LABELS).leaderboard()
    assert board.index.tolist() == ["mtc", "nb", "recorder", "constant", "stack"]
    assert (board.score_low <= board.score).all()
    assert (board.score <= board.score_high).all()
    assert board.score["recorder"] < 0.45 < board.score["stack"]
    assert board.score["stack"] > board.score_low[:-1].max()
    assert (board[["fit_seconds", "predict_ms"]] > 0).all(axis=None)


def test_the_notebook_diagram_shows_the_members():
    html = estimator_html_repr(se.make_ensemble().fit(X, Y))
    for name in ("nbsvm", "FastTextClassifier", "blend + XGBoost"):
        assert f">{name}<" in html


def test_progress_shows_only_where_someone_watches(capsys, monkeypatch):
    from stackensemble._core import progress as _progress

    Stack(RECORDER).fit(X, Y)
    assert capsys.readouterr() == ("", "")
    assert _progress.progress(1, "").disable
    Stack(RECORDER, verbose=True).fit(X, Y)
    assert "Fitting members" in capsys.readouterr().err
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    with _progress.progress(1, "") as bar:
        assert not bar.disable


@pytest.mark.parametrize("split_by", ["time", "group"])
def test_a_class_that_is_never_held_out_is_still_predicted_sensibly(split_by):
    rows = np.argsort(LABELS[:200] == "Hotel", kind="stable")[:160]
    texts, labels = [TEXTS[row] for row in rows], LABELS[rows]
    if split_by == "time":
        stack = Stack(linear_members(), cv=TimeSeriesSplit(4)).fit(texts, labels)
    else:
        stack = Stack(linear_members()).fit(
            texts, labels, groups=np.where(labels == "Hotel", -1, rows)
        )
    count, *of_members = (
        (model.predict(TEXTS[200:]) == "Hotel").sum() for model in (stack, *stack.estimators_)
    )
    assert max(1, min(of_members)) <= count < 50
    assert stack.score(TEXTS[200:], LABELS[200:]) > 0.55


@pytest.mark.parametrize("per_class", [2, 3, 8, 12])
def test_few_rows_do_not_make_a_constant_model(per_class):
    for start in range(0, 48, 12):
        rows = np.concatenate(
            [np.flatnonzero(label == LABELS)[start:][:per_class] for label in set(Y)]
        )
        texts = [TEXTS[row] for row in np.sort(rows)]
        labels = LABELS[np.sort(rows)]
        assert Stack(linear_members()).fit(texts, labels).score(texts, labels) > 0.8


def test_an_id_column_does_not_hide_duplicates():
    frame = pd.DataFrame({"id": [f"row{i}" for i in range(180)], "text": X * 3})
    noise = np.tile(np.random.default_rng(0).integers(2, size=60), 3)
    member = make_pipeline(se.TextNormalizer(columns="text"), se.NBSVMClassifier())
    assert Stack([("nb", member)]).fit(frame, noise).leaderboard().score["nb"] < 0.7


def test_groups_reach_members_that_split(log):
    members = [
        ("inner", Stack(RECORDER, cv=2)),
        ("search", GridSearchCV(Recorder(), {}, cv=GroupKFold(2))),
    ]
    Stack(members, cv=0.2).fit(X, Y, groups=np.arange(60) % 4)
    assert len(log) >= 4
    for seen, asked in log:
        assert not {X.index(text) % 4 for text in seen} & {X.index(text) % 4 for text in asked}


def test_a_rare_class_with_a_weight_and_a_scorer_of_probabilities():
    labels = ["Rare", *Y[1:]]
    member = se.MicroTCClassifier(
        class_weight={"Rare": 5}, n_trials=1, scoring="neg_log_loss", cv=0.3
    )
    stack = Stack([("bag", se.SubsetBaggingWrapper(member, 2))], cv=0.4, scoring="neg_log_loss")
    assert np.isfinite(stack.fit(X, labels).leaderboard().score).all()
    with pytest.raises(ValueError, match=r"'class_weight' names \{'Rare'\}"):
        stack.fit(X, Y)


def test_frozen_members(encoder):
    frozen = FrozenEstimator(se.BertEmbeddingClassifier(encoder).fit(X, Y).set_params(model="gone"))
    stack = Stack([("frozen", frozen)], search_once=True).fit(TEXTS[100:], LABELS[100:])
    np.testing.assert_allclose(stack.transform(NEW), frozen.decision_function(NEW))
    with pytest.raises(ValueError, match="It knows the classes"):
        stack.fit(TEXTS[100:], [label.lower() for label in LABELS[100:]])


def test_pairwise_scores_are_not_read_as_classes():
    member = make_pipeline(TfidfVectorizer(), SVC(decision_function_shape="ovo"))
    assert set(Stack([("svc", member)]).fit(X, Y).transform(NEW).ravel()) == {0, 1}


def test_a_preset_can_give_frames():
    frame = se.make_ensemble(prune=False).set_output(transform="pandas").fit(X, Y).transform(NEW)
    assert "nbsvm_Hotel" in frame
