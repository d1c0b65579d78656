"""Copies for predicting. An export takes seconds, so each test makes the most of one."""

import logging
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from support import (
    ESTIMATORS,
    LABELS,
    NEW,
    TEXTS,
    UNTIDY,
    Topics,
    X,
    Y,
    answers_of,
    linear_members,
    make_encoder,
    output,
    run_python,
    save_sentence_transformer,
    small_embedder,
)

import stackensemble as se
from stackensemble import inspection, optimizing
from stackensemble._core.base import is_fitted
from stackensemble.features.corpus import Corpus
from stackensemble.members._quantized import Quantized
from stackensemble.neural import graphs

optimize = se.optimize_for_inference
PROBES = [*NEW, *UNTIDY, " ".join(TEXTS[:30])]
NEURAL = {"bert_logistic", "bert_mlp", "finetuned", "top_layer", "bilstm", "embedder"}


def noise(found, expected):
    return np.square(found - expected).mean() / expected.var(axis=0).mean()


def forms_of(model):
    """It in 8 bits and in 32, whatever the check would choose."""
    return [optimizing._with(model, form) for form in model._forms_for_inference()]


@pytest.mark.parametrize("name", sorted(ESTIMATORS.keys() - NEURAL))
def test_the_copy_answers_alike_and_the_original_is_untouched(name):
    model = ESTIMATORS[name](None).fit(X, Y)
    stored, light = pickle.dumps(model), optimize(model)
    assert pickle.dumps(model) == stored
    with pytest.raises(ValueError, match="only predicts"):
        light.fit(X, Y)
    light = pickle.loads(pickle.dumps(optimize(light)))
    found, expected = answers_of(light, NEW), answers_of(model, NEW)
    assert found.keys() == expected.keys()
    for method, answers in expected.items():
        if answers.dtype.kind == "f":
            np.testing.assert_allclose(found[method], answers, atol=0.05)
        else:
            assert found[method].tolist() == answers.tolist()
    assert len(output(clone(light).fit(X, Y), NEW)) == len(NEW)


def test_many_classes_take_a_quarter_of_the_space():
    topics = Topics(60, 0)
    model = se.make_ensemble(prune=False).fit(*topics.sample([15] * 60))
    light, (new, _) = optimize(model), topics.sample([5] * 60)
    assert len(pickle.dumps(light)) < 0.3 * len(pickle.dumps(model))
    assert np.mean(light.predict(new) == model.predict(new)) > 0.99


def test_a_member_keeps_its_bits_if_the_given_texts_need_them():
    """One huge weight rounds the others to 0. The sample reviews use no other, so they pass."""
    topics = Topics(2, 0)
    texts, labels = topics.sample([60, 60])
    model = se.NBSVMClassifier(token_list=[-1]).fit([*texts, "hotel"], [*labels, 0])
    (column,) = model._read(Corpus(["hotel"])).matrix.indices
    model.svms_.coef[column] = 1e8
    assert isinstance(optimize(model).svms_.coef, Quantized)
    for given in (texts, pd.DataFrame({"stars": 3, "text": texts})):
        np.testing.assert_array_equal(optimize(model, given).svms_.coef, model.svms_.coef)


def test_ours_are_found_inside_other_libraries_estimators():
    search = GridSearchCV(make_pipeline(se.NBSVMClassifier()), {"nbsvmclassifier__C": [1]}, cv=2)
    assert isinstance(optimize(search.fit(X, Y)).best_estimator_[-1].svms_.coef, Quantized)
    calibrated = optimize(CalibratedClassifierCV(se.NBSVMClassifier(), cv=2).fit(X, Y))
    assert isinstance(calibrated.calibrated_classifiers_[1].estimator.svms_.coef, Quantized)
    frozen = FrozenEstimator(search.best_estimator_[-1])
    stack = se.StackingXGBClassifier([("old", frozen)]).fit(TEXTS[100:160], LABELS[100:160])
    light = optimize(stack)
    assert isinstance(light.estimators_[0].estimator.svms_.coef, Quantized)
    assert isinstance(frozen.estimator.svms_.coef, np.ndarray)


@pytest.mark.parametrize("tags", [False, True])
def test_a_stack_keeps_its_counting_and_drops_its_rows(tags):
    labels = [[y, "long"][: 1 + (len(t) > 99)] for t, y in zip(TEXTS, LABELS, strict=True)]
    labels = labels if tags else LABELS
    model = se.StackingXGBClassifier(linear_members()).fit(TEXTS[:200], labels[:200])
    light = pickle.loads(pickle.dumps(optimize(model)))
    for is_random in (False, True):
        found, expected = (
            inspection.class_shares(m, TEXTS[200:], is_random) for m in (light, model)
        )
        pd.testing.assert_frame_equal(found, expected, atol=0.003)
    assert b"out of fold" in pickle.dumps(model)
    assert b"out of fold" not in pickle.dumps(light)
    for report in (light.leaderboard, light.held_out_predictions):
        with pytest.raises(ValueError, match="Ask the original"):
            report()
    assert len(inspection.explain(light, NEW[:1])) == len(inspection.explain(model, NEW[:1]))
    assert inspection.compare({"a": model, "b": light}, TEXTS[200:], labels[200:]).broken.max() < 2


def test_unfitted_parameters_stay_unfitted():
    member = make_pipeline(small_embedder(), LogisticRegression())
    stack = se.StackingXGBClassifier([("vectors", member)], cv=2)
    light = optimize(optimize(GridSearchCV(stack, {}, cv=2).fit(X, Y)))
    assert not is_fitted(clone(light.best_estimator_).estimators[0][1][0])


def test_a_frozen_teacher_is_left_behind():
    teacher = FrozenEstimator(se.MicroTCClassifier().fit(TEXTS, LABELS))
    model = se.DistilledClassifier(teacher, se.NBSVMClassifier()).fit(X, Y)
    assert b"weighting_" in pickle.dumps(model)
    assert b"weighting_" not in pickle.dumps(optimize(model))


def test_it_needs_a_fitted_estimator():
    with pytest.raises(NotFittedError):
        optimize(se.make_ensemble())
    with pytest.raises(ValueError, match="'model'"):
        optimize("model.pkl")


@pytest.mark.parametrize("kind", ["roberta", "mpnet", "distilbert", "deberta-v2", "modernbert"])
def test_architectures(kind, tmp_path):
    settings = {
        "mpnet": {"pad_token_id": 1},
        "deberta-v2": {
            "relative_attention": True,
            "pos_att_type": ["p2c", "c2p"],
            "position_buckets": 8,
        },
        "modernbert": {"pad_token_id": 0, "local_attention": 8},
    }
    encoder = make_encoder(tmp_path, kind=kind, **settings.get(kind, {}))
    model = se.BertEmbedder(encoder, max_windows=3, mixed_precision=False).fit([])
    (small, exact), expected = forms_of(model), model.transform(PROBES)
    np.testing.assert_allclose(exact.transform(PROBES), expected, atol=1e-4)
    assert 0 < noise(small.transform(PROBES), expected) < 0.01


def test_8_bits_give_the_same_sums_with_and_without_vnni():
    """ONNX's reference adds in 32 bits, as VNNI does. AVX2 adds pairs in 16, which can overflow."""
    layer = torch.nn.Linear(32, 8).requires_grad_(False)
    layer.weight.uniform_(0.8, 1, generator=torch.Generator().manual_seed(0))
    row = np.linspace(0.8, 1, 32, dtype=np.float32).reshape(1, 1, 32)
    graph = graphs.export(layer, lambda n: {"input": torch.ones(1, n, 32)}, [2], "linear")
    graph = graphs.in_8_bits(graph)
    (with_vnni,) = ReferenceEvaluator(graph.onnx).run(None, {"input": row})
    (here,) = graph.run(lambda own: {"input": own}, [row])
    np.testing.assert_allclose(here, with_vnni, rtol=1e-5)
    np.testing.assert_allclose(here, layer(torch.from_numpy(row)), rtol=0.02)


def test_a_models_own_pooling_is_kept_and_8_bits_are_refused_if_they_ruin_it(encoder, tmp_path):
    """One dimension of every token dwarfs the others, which then round to nothing."""
    folder = save_sentence_transformer(encoder, tmp_path, pooling="max")
    model = se.BertEmbedder(folder, mixed_precision=False).fit([])
    weights = dict(model.encoder_["weights"])
    table = weights[model.encoder_["table"]]["array"].copy()
    table[:, 0] = 30
    weights[model.encoder_["table"]] = table
    model.encoder_ = model.encoder_ | {"weights": weights, "id": "with an outlier"}
    handlers, light = list(logging.root.handlers), optimize(model)
    assert light.encoder_["table_scales"] is None
    assert noise(light.transform(PROBES), model.transform(PROBES)) < 1e-3
    assert light.transform([]).shape == (0, 8)
    assert logging.root.handlers == handlers


def test_the_bilstm():
    model = se.BiLSTMClassifier(
        small_embedder(), extra_features=se.RuleFeatures(), hidden_size=4, n_layers=2, epochs=1
    )
    light = pickle.loads(pickle.dumps(optimize(model.fit(X, Y))))
    assert not isinstance(light.network_, dict)
    np.testing.assert_allclose(light.predict_proba(PROBES), model.predict_proba(PROBES), atol=1e-5)


@pytest.mark.parametrize(
    "forward",
    [
        lambda ids: [ids.float().mean(1, True) if ids.sum() > 0 else ids],
        lambda ids: [ids.float().mean(1, True) * (1 + torch.compiler.is_exporting())],
    ],
    ids=["cannot be traced", "is traced wrongly"],
)
def test_a_failed_export_names_the_architecture(forward):
    module = type("Odd", (torch.nn.Module,), {"forward": lambda self, ids: forward(ids)})()
    with pytest.raises(ValueError, match="'odd-bert' cannot be exported"):
        graphs.export(module, lambda n: {"ids": torch.ones(1, n, dtype=int)}, [3], "odd-bert")


SERVER = """
import os, pickle, sys, numpy as np
class Absent:
    def find_spec(name, *_):
        if name in ("torch", "transformers", "onnx", "onnxscript"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent)
model, X, expected = pickle.load(open(sys.argv[1], "rb"))
np.testing.assert_array_equal(model.confidence(X), expected)
if hasattr(os, "fork"):
    if not os.fork():
        os._exit(not np.array_equal(model.confidence(X), expected))
    assert os.wait()[1] == 0
"""


def test_a_router_of_a_preset_serves_without_torch(tmp_path, monkeypatch):
    """It has two text columns, windows, a side column, class names and an early mean."""
    monkeypatch.setattr("stackensemble.members.bert_finetuned._STEPS_FOR_ONE_EPOCH", 1)
    encoder = make_encoder(tmp_path / "encoder", layers=3)
    frame = pd.DataFrame({"title": TEXTS[::-1], "body": TEXTS, "stars": 3})
    preset = se.make_ensemble(
        "balanced", encoder=encoder, columns=["title", "body"], features="stars", prune=False
    )
    preset.set_params(stack__cv=0.3, stack__bert__mixed_precision=False)
    model, new = se.RejectOptionClassifier(preset, 0.01).fit(frame[:60], Y), frame[60:90]
    light = optimize(model, frame)
    bert, small = (m.estimator_[-1].named_estimators_.bert for m in (model, light))
    assert bert.pooling_["is_early"]
    assert small.whole_encoder_[0] == {"output": 1}
    marked = model.estimator_[0].transform(new)
    assert 0 < noise(small.decision_function(marked), bert.decision_function(marked)) < 0.01
    np.testing.assert_allclose(light.predict_proba(new), model.predict_proba(new), atol=0.02)

    whole = light.predict_proba(new)
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(light.predict_proba, (new[i : i + 1] for i in range(len(new)))))
    np.testing.assert_allclose(np.vstack(alone), whole, atol=1e-6)

    stored, home = pickle.dumps((light, new, light.confidence(new))), tmp_path / "home"
    assert sys.prefix.encode() not in stored
    (tmp_path / "model").write_bytes(stored)
    home.mkdir()
    variables = {name: value for name, value in os.environ.items() if not name.startswith("ORT_")}
    variables |= {"HOME": str(home), "XDG_CACHE_HOME": str(home), "OMP_NUM_THREADS": "2"}
    run_python(SERVER, tmp_path / "model", env=variables, timeout=300)
    assert not any(home.iterdir())  # ONNX Runtime's telemetry would leave an id there.
