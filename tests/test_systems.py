"""The presets, the published recipes and the plots."""

import copy

import numpy as np
import pytest
from matplotlib import pyplot
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from support import LABELS, NEW, TEXTS, UNTIDY, X, Y, linear_members

import stackensemble as se
from stackensemble import plotting, recipes
from stackensemble.datasets import load_sample_reviews

pytestmark = pytest.mark.usefixtures("tiny_hub")


@pytest.mark.parametrize("preset", ["fast", "balanced", "accurate"])
def test_presets_learn_from_untidy_sorted_upsampled_rows(preset):
    rows = np.argsort(LABELS[:200], kind="stable").repeat(2)
    texts = [TEXTS[row] for row in rows] + UNTIDY
    model = se.make_ensemble(preset)
    for _, member in model[-1].estimators[3:]:
        member.set_params(max_length=16, max_windows=2)  # These encoders know nothing anyway.
    model.fit(texts, [*LABELS[rows], *Y[: len(UNTIDY)]])
    assert list(model.named_steps) == ["text", "stack"]
    assert model.score(TEXTS[200:], LABELS[200:]) > 0.6
    assert 0.5 < model[-1].leaderboard().score["stack"] < 0.9  # A leak of the twins would give 1.
    assert len(model.predict(UNTIDY)) == len(UNTIDY)
    assert len(model.predict([])) == 0


@pytest.mark.parametrize("preset", ["fast", "accurate"])
def test_presets_with_fewer_rows_than_folds(preset):
    texts = ["muy bueno", "terrible place", "muy bueno!", "terrible, terrible"]
    for n in (2, 4):
        model = se.make_ensemble(preset).fit(texts[:n], [1, 0, 1, 0][:n])
        assert model.predict(texts[:2]).tolist() == [1, 0]


def test_accurate_is_balanced_with_a_second_encoder():
    balanced, accurate = (
        dict(se.make_ensemble(p)[-1].estimators) for p in ("balanced", "accurate")
    )
    assert accurate["small_bert"].get_params() == balanced["bert"].get_params()
    assert accurate["bert"].model != balanced["bert"].model


def test_a_given_encoder_is_the_only_one_and_gets_no_prompt():
    members = dict(se.make_ensemble("accurate", encoder="a/folder")[-1].estimators)
    assert list(members) == ["mtc", "nbsvm", "fasttext", "bert"]
    bert = members["bert"]
    assert (bert.model, bert.prompt, bert.n_layers) == ("a/folder", None, None)


def test_an_unknown_preset():
    with pytest.raises(ValueError, match="'fast', 'balanced', 'accurate'"):
        se.make_ensemble("best")


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"scoring": f1_score}, "make_scorer"),
        ({"nbsmv__C": 1}, "Did you mean 'nbsvm'"),
        ({"own__C": 1}, "a stack that has them all"),
    ],
)
def test_slips_in_a_presets_parameters(params, message):
    with pytest.raises(ValueError, match=message):
        se.make_ensemble(**params).fit(X, Y)


@pytest.mark.parametrize("n_subsets", [None, 2])
def test_restmex(encoder, n_subsets):
    frame = load_sample_reviews().frame[:60].rename(columns=str.title)
    model = recipes.restmex_2023(encoder, n_subsets=n_subsets, mtc_trials=2, fasttext_seconds=0)
    model.fit(frame, frame.Polarity, stack__strata=frame[["Type", "Country"]])
    assert model.transform(frame).shape == (60, 5 * 3 * (n_subsets or 1))
    assert model.score(frame, frame.Polarity) > 0.8


def test_fire():
    model = recipes.fire_2024("tamil", mtc_trials=2, fasttext_seconds=0.01)
    small = {
        f"{name}__model__{k}": 1 for name in ("native", "xlmr") for k in ("epochs", "n_layers")
    }
    model[-1].set_params(final_estimator__n_iter=1, **small)
    assert model.fit(X, Y == "Hotel").transform(NEW).shape == (len(NEW), 5)
    assert "max_depth" in model[-1].final_estimator_.best_params_


@pytest.mark.parametrize("recipe", [recipes.sentimix_bilstm, recipes.sentimix_xlmr])
def test_sentimix(recipe):
    model = recipe(rule_features=True).set_params(model__epochs=1).fit(X, Y)
    assert model.predict_proba(NEW).shape == (len(NEW), 3)


@pytest.fixture
def ax():
    yield pyplot.subplots()[1]
    pyplot.close("all")


def test_leaderboard_and_combination_plots(ax):
    stack = se.StackingXGBClassifier(linear_members(), cv=2)
    board = stack.fit(X, Y).leaderboard()
    plotting.plot_leaderboard(board, ax=ax)
    assert [line.get_xdata()[0] for line in ax.lines] == board.score.tolist()
    grid = {"estimators": se.member_combinations(linear_members()), "max_depth": [1, 2]}
    search = GridSearchCV(stack, grid, cv=2).fit(X, Y)
    lines = plotting.plot_combinations(search, board).lines[1:]
    points = {line.get_label(): line.get_xydata()[0] for line in lines}
    assert points["mtc + nb"][0] == pytest.approx(board.fit_seconds["stack"])
    assert max(score for _, score in points.values()) == search.best_score_
    views = board.rename(index={"stack": "nb[title]"})
    lines = plotting.plot_combinations(search, views).lines[1:]
    assert max(line.get_xdata()[0] for line in lines) == pytest.approx(board.fit_seconds.sum())
    with pytest.raises(ValueError, match=r"lacks \['nb'\]"):
        plotting.plot_combinations(search, board.drop("nb"))
    with pytest.raises(ValueError, match=r"leaderboard\(\) returns"):
        plotting.plot_leaderboard(stack)


def test_subset_plot(ax):
    plotting.plot_subsets(se.NBSVMClassifier(), X, Y, n_subsets=[1, 2, 4], cv=2, ax=ax)
    assert ax.lines[0].get_xdata().tolist() == [1, 2, 4]


def test_two_classes_have_one_roc_curve(ax):
    model, truth = se.NBSVMClassifier().fit(X, Y == "Hotel"), LABELS[60:] == "Hotel"
    plotting.plot_roc_curves(model, TEXTS[60:], truth, ax=ax)
    area = roc_auc_score(truth, model.decision_function(TEXTS[60:]))
    assert [line.get_label() for line in ax.lines] == [f"True (AUC = {area:.2f})"]


def test_roc_plot(ax):
    model = se.NBSVMClassifier().fit(X, Y)
    plotting.plot_roc_curves(model, TEXTS[60:], LABELS[60:], ax=ax)
    for line, average in zip(ax.lines[3:], ("micro", "macro"), strict=True):
        area = roc_auc_score(
            LABELS[60:], model.predict_proba(TEXTS[60:]), multi_class="ovr", average=average
        )
        assert line.get_label() == f"{average} average (AUC = {area:.2f})"


def test_an_encoder_preset_takes_any_cv():
    board = se.make_ensemble("balanced", cv=3, bert__epochs=1).fit(X, Y)[-1].leaderboard()
    assert board.rows["bert"] == len(X)


def test_roc_curves_refuse_tags():
    tags = [[label, "any"][: 1 + row % 2] for row, label in enumerate(Y)]
    with pytest.raises(ValueError, match="these are tags"):
        plotting.plot_roc_curves(se.NBSVMClassifier().fit(X, tags), X, tags)


def test_a_preset_can_be_copied_and_has_the_tags_of_a_plain_pipeline():
    model = se.make_ensemble()
    assert copy.copy(model).steps is model.steps
    get_tags(model).classifier_tags.multi_label = False
    assert get_tags(model) == get_tags(Pipeline(model.steps))
    assert get_tags(model[:1]).transformer_tags == get_tags(model[0]).transformer_tags
    assert get_tags(model.set_params(stack=se.NBSVMClassifier())).transformer_tags is None


def test_the_name_of_a_column_is_not_taken_for_its_values():
    with pytest.raises(ValueError, match="Pass the column, and not its name"):
        se.make_ensemble().fit(X, Y, stack__groups="author")


def test_brackets_in_the_name_of_a_member_do_not_hide_its_cost():
    stack = se.StackingXGBClassifier([("nb[a]", se.NBSVMClassifier())], n_estimators=0).fit(X, Y)
    search = GridSearchCV(stack, {"estimators": [stack.estimators]}, cv=2).fit(X, Y)
    board = stack.leaderboard()
    point = plotting.plot_combinations(search, board).lines[1]
    assert point.get_xdata()[0] == board.fit_seconds["nb[a]"]
