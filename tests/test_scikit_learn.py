"""The estimators inside scikit-learn's own meta-estimators."""

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    HalvingGridSearchCV,
    RandomizedSearchCV,
    cross_val_predict,
)
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from support import CLASSIFIERS, NEW, TRANSFORMERS, Recorder, X, Y

import stackensemble as se


@pytest.fixture(params=[False, True], ids=["plain", "routing"], autouse=True)
def routing(request):
    with config_context(enable_metadata_routing=request.param):
        yield request.param


@pytest.fixture(
    params=["microtc", "nbsvm", "fasttext", "bert_mlp", "finetuned", "bagging", "stack"]
)
def model(request, encoder):
    return CLASSIFIERS[request.param](encoder)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda m: make_pipeline(se.TextNormalizer(), m),
        lambda m: RandomizedSearchCV(m, {"random_state": [0, 1]}, n_iter=1, cv=2),
        lambda m: HalvingGridSearchCV(m, {"random_state": [0, 1]}, cv=2, error_score="raise"),
        lambda m: CalibratedClassifierCV(m, cv=2),
        lambda m: VotingClassifier([("m", m), ("nb", se.NBSVMClassifier())], voting="soft"),
        lambda m: StackingClassifier([("m", m)], cv=2),
    ],
    ids=["pipeline", "search", "halving", "calibration", "voting", "stacking"],
)
def test_inside(model, wrap):
    wrapped = wrap(model).fit(X, Y)
    assert set(wrapped.predict(NEW)) <= set(Y)
    np.testing.assert_allclose(wrapped.predict_proba(NEW).sum(axis=1), np.ones(len(NEW)))


def test_cross_val_predict_and_several_targets(model):
    assert cross_val_predict(model, X, Y, cv=2, method="predict_proba").shape == (60, 3)
    targets = np.c_[Y, np.where(Y == "Hotel", "bed", "none")]
    assert set(MultiOutputClassifier(model).fit(X, targets).predict(NEW)[:, 1]) <= {"bed", "none"}


@pytest.mark.parametrize("selector", ["text", ["text"]])
def test_column_transformer(encoder, selector):
    steps = [TRANSFORMERS[name](encoder) for name in ("vectorizer", "embedder", "hitext", "rules")]
    columns = make_column_transformer(*((step, selector) for step in steps))
    frame = pd.DataFrame({"text": X, "stars": 1})
    model = make_pipeline(columns, LogisticRegression(max_iter=1000)).fit(frame, Y)
    assert model[-1].n_features_in_ == len(columns.get_feature_names_out())


def test_groups_and_weights_are_routed_to_the_stack(log, routing):
    stack, groups = se.StackingXGBClassifier([("r", Recorder())], cv=2), np.arange(60) % 6
    if routing:
        stack.set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        search = GridSearchCV(stack, {"max_depth": [2]}, cv=GroupKFold(2))
        stack = search.fit(X, Y, groups=groups, sample_weight=groups + 1).best_estimator_
    else:
        model = make_pipeline(se.TextNormalizer(), stack)
        prefix = "stackingxgbclassifier__"
        model.fit(X, Y, **{f"{prefix}groups": groups, f"{prefix}sample_weight": groups + 1})
    np.testing.assert_allclose(stack.estimators_[0].weights_, (groups + 1) / 3.5, rtol=1e-6)
    assert log
    for seen, asked in log:
        assert not {X.index(text) % 6 for text in seen} & {X.index(text) % 6 for text in asked}
