import json
import pickle
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from sklearn.model_selection import GridSearchCV
from support import LABELS, NEW, TEXTS, X, Y, small_embedder
from torch.optim.optimizer import register_optimizer_step_pre_hook

import stackensemble as se
from stackensemble._reuse.store import process_store
from stackensemble.neural.encoder import load_encoder
from stackensemble.runtime.tokenizing import tokenize

FAST = {"learning_rate": 1e-2, "mixed_precision": False, "validation_fraction": 0}


@pytest.fixture(params=["encoder", "roberta"])
def folder(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("layer", [-1, 0, 1, -2])
def test_vectors_are_the_masked_mean_of_a_layer(folder, layer):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    texts = [*NEW, "", "hotel " * 500]
    batch = tokenizer(texts, padding=True, truncation=True, max_length=64, return_tensors="pt")
    network = transformers.AutoModel.from_pretrained(folder)
    states = network(**batch, output_hidden_states=True).hidden_states[layer].detach()
    mask = batch["attention_mask"][..., None]
    got = se.BertEmbedder(folder, layer=layer).fit_transform(texts)
    np.testing.assert_allclose(got, (states * mask).sum(1) / mask.sum(1), atol=1e-5)


def test_later_layers_are_not_kept(encoder):
    weights = se.BertEmbedder(encoder, layer=1).fit(X).encoder_["weights"]
    assert any(".layer.0." in name for name in weights)
    assert not any(".layer.1." in name for name in weights)
    with pytest.raises(ValueError, match=r"'layer'.*from -3 to 2"):
        se.BertEmbedder(encoder, layer=3).fit(X)
    with pytest.raises(ValueError, match="'n_layers' must be at most 2"):
        se.FineTunedBertClassifier(encoder, n_layers=3).fit(X, Y)


def test_typed_markers_are_not_control_tokens(folder):
    description = load_encoder(folder)["tokenizer"]
    (ids,) = tokenize(description, ["a [SEP] [PAD] </s> <pad> <mask> b"], 64)
    assert set(ids[1:-1]) & set(description["control"]) <= {description["unknown"]}


def test_unusable_models_say_what_to_do(encoder, tmp_path):
    with pytest.raises(OSError, match=r"could not be loaded\. Check its spelling"):
        se.BertEmbedder(tmp_path / "absent").fit(X)
    for name in ("config.json", "model.safetensors"):
        shutil.copy(Path(encoder, name), tmp_path)
    with pytest.raises(ValueError, match="no tokenizer files"):
        se.BertEmbedder(tmp_path).fit(X)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_an_absent_gpu_stops_a_fit_but_not_a_prediction(encoder):
    model = se.BertEmbeddingClassifier(encoder).fit(X, Y)
    expected = model.predict_proba(NEW)
    np.testing.assert_array_equal(model.set_params(device="cuda").predict_proba(NEW), expected)
    with pytest.raises(ValueError, match="'cuda' is not available"):
        model.fit(X, Y)


@pytest.fixture
def layer_runs():
    """The number of windows that each BERT layer has computed, by the hash of its weights."""
    se.clear_cache()
    runs = Counter()

    def count(module, inputs, _):
        # Batches of under three texts of a few tokens are the probes of a new network.
        if type(module).__name__ == "BertIntermediate" and inputs[0].shape[:2] != (2, 7):
            runs[module.dense.weight.detach().numpy().tobytes()] += len(inputs[0])

    with torch.nn.modules.module.register_module_forward_hook(count):
        yield runs


def n_windows(encoder, texts):
    """The tiny encoders take 62 tokens between their markers."""
    found = transformers.AutoTokenizer.from_pretrained(encoder)(texts, add_special_tokens=False)
    return sum(min(4, -(-len(ids) // 62)) for ids in found.input_ids)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_training_text_is_embedded_once(layer_runs, encoder, n_jobs):
    members = [
        ("logistic", se.SubsetBaggingWrapper(se.BertEmbeddingClassifier(encoder), 2)),
        ("mlp", se.BertEmbeddingClassifier(encoder, head="mlp", epochs=1)),
    ]
    for labels in (Y, Y == "Hotel"):
        se.StackingXGBClassifier(members, cv=3, n_jobs=n_jobs).fit(X, labels)
    assert list(layer_runs.values()) == [n_windows(encoder, X)] * 2


def test_frozen_layers_run_once_for_all_epochs_folds_candidates_and_members(
    layer_runs, deep_encoder
):
    tuned = se.FineTunedBertClassifier(deep_encoder, n_layers=3, trainable_layers=1, epochs=2)
    members = [("frozen", se.BertEmbeddingClassifier(deep_encoder, layer=4)), ("tuned", tuned)]
    grid = {"tuned__learning_rate": [1e-3, None]}
    search = GridSearchCV(se.StackingXGBClassifier(members, cv=2), grid, cv=2).fit(X, Y)
    assert list(layer_runs.values())[:2] == [n_windows(deep_encoder, X)] * 2
    served = pickle.loads(pickle.dumps(search))
    for n_calls in (1, 2):  # Once for both members, and an ordinary prediction keeps nothing.
        served.predict(NEW)
        assert list(layer_runs.values())[:2] == [n_windows(deep_encoder, X + n_calls * NEW)] * 2


def test_only_the_top_layers_learn(deep_encoder):
    model = se.FineTunedBertClassifier(deep_encoder, n_layers=5, trainable_layers=2, epochs=2).fit(
        X, Y
    )
    original = load_encoder(deep_encoder)["weights"]
    changed = [name for name, w in model.encoder_["weights"].items() if w is not original[name]]
    assert {name.split(".")[2] for name in changed} == {"3", "4"}


def test_stored_states_leave_memory_past_their_budget(encoder, monkeypatch):
    model = se.FineTunedBertClassifier(encoder, trainable_layers=1, epochs=1)
    texts, labels = [f"{i} {text}" for i in "abc" for text in TEXTS], np.tile(LABELS, 3)
    expected = model.fit(texts, labels).predict_proba(NEW)
    se.clear_cache()
    monkeypatch.setenv("STACKENSEMBLE_CACHE_MB", "4")
    np.testing.assert_array_equal(model.fit(texts, labels).predict_proba(NEW), expected)
    assert 0 < process_store.nbytes < 2**20  # The states take over 2 MB.


def test_a_folder_keeps_embeddings_between_runs(layer_runs, encoder, tmp_path):
    for C in (1, 1, 2):
        member = se.BertEmbeddingClassifier(encoder, C=C)
        se.StackingXGBClassifier([("bert", member)], memory=tmp_path).fit(X, Y)
        se.clear_cache()
    assert list(layer_runs.values()) == [n_windows(encoder, X)] * 2


def test_an_encoder_is_held_and_pickled_once(encoder):
    members = [
        ("last", se.BertEmbeddingClassifier(encoder)),
        ("first", se.BertEmbeddingClassifier(encoder, layer=1)),
        ("tuned", se.FineTunedBertClassifier(encoder, epochs=1)),
    ]
    stack = se.StackingXGBClassifier(members, cv=2).fit(X, Y)
    apart = sum(len(pickle.dumps(member)) for member in stack.estimators_)
    table = transformers.AutoModel.from_pretrained(encoder).get_input_embeddings().weight
    for model in (stack, pickle.loads(pickle.dumps(stack))):
        assert len(pickle.dumps(model.estimators_)) < apart - 2 * table.nbytes


def test_fine_tuning_learns_and_leaves_the_encoder_alone(folder):
    before = se.BertEmbedder(folder).fit_transform(NEW)
    frozen = se.BertEmbedder(folder).fit(X)
    marked = [f"{['hotel', 'comida'][i % 2]} {text[:8]}" for i, text in enumerate(TEXTS[:90])]
    model = se.FineTunedBertClassifier(folder, epochs=10, batch_size=8, **FAST)
    assert model.fit(marked[:60], [0, 1] * 30).score(marked[60:], [0, 1] * 15) > 0.9
    assert model.history_[-1]["loss"] < model.history_[0]["loss"] / 2
    se.clear_cache()
    np.testing.assert_array_equal(frozen.transform(NEW), before)


def test_a_checkpoints_own_head_is_ignored(encoder, tmp_path):
    transformers.AutoTokenizer.from_pretrained(encoder).save_pretrained(tmp_path)
    old = transformers.AutoModelForSequenceClassification.from_pretrained(encoder, num_labels=3)
    old.classifier.bias.data[0] = 100
    old.save_pretrained(tmp_path)
    first, second = (se.FineTunedBertClassifier(f, epochs=1).fit(X, Y) for f in (encoder, tmp_path))
    np.testing.assert_allclose(first.predict_proba(NEW), second.predict_proba(NEW))


@pytest.mark.parametrize("kind", ["bert", "bilstm"])
def test_extra_features_reach_the_output(encoder, kind):
    shouted = np.arange(len(X)) % 2 == 0  # Both models lower the case, so only the rules see it.
    texts = [text.upper() if loud else text.lower() for text, loud in zip(X, shouted, strict=True)]
    params = FAST | {"extra_features": se.RuleFeatures(), "epochs": 10, "batch_size": 8}
    model = (
        se.FineTunedBertClassifier(encoder, **params)
        if kind == "bert"
        else se.BiLSTMClassifier(small_embedder(), hidden_size=2, **params)
    ).fit(texts, shouted)
    gaps = model.decision_function([t.upper() for t in NEW]) - model.decision_function(NEW)
    assert (gaps > 0.5).all()


def test_the_bilstm_learns_word_order():
    texts = ["hotel bueno comida mala", "hotel mala comida bueno"] * 30
    model = se.BiLSTMClassifier(small_embedder(), hidden_size=8, n_layers=2, epochs=20, **FAST)
    assert model.fit(texts, [0, 1] * 30).predict(texts[:2]).tolist() == [0, 1]


def test_early_stopping_restores_the_best_epoch(encoder):
    noise = np.random.default_rng(0).integers(2, size=len(TEXTS))
    params = {"head": "mlp", "learning_rate": 0.03, "schedule": "constant", "patience": 3}
    long = se.BertEmbeddingClassifier(encoder, epochs=100, **params).fit(TEXTS, noise)
    best = min(long.history_, key=lambda epoch: epoch["validation_loss"])["epoch"]
    assert len(long.history_) == best + 3
    short = se.BertEmbeddingClassifier(encoder, epochs=best, **params).fit(TEXTS, noise)
    np.testing.assert_allclose(long.predict_proba(NEW), short.predict_proba(NEW))


def test_smoothing_and_class_weights(encoder):
    def probabilities(**params):
        model = se.BertEmbeddingClassifier(encoder, head="mlp", learning_rate=0.02, **params)
        return model.fit(X, Y).predict_proba(X)

    plain = probabilities()
    assert probabilities(label_smoothing=0.5).max(axis=1).mean() < plain.max(axis=1).mean() - 0.1
    assert probabilities(class_weight={"Hotel": 50})[:, 1].mean() > plain[:, 1].mean() + 0.02


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [("linear", [0, 0.5, 1, 0.75, 0.5, 0.25]), ("constant", [0, 0.5, 1, 1, 1, 1])],
)
def test_schedules(encoder, schedule, expected):
    rates = []
    model = se.FineTunedBertClassifier(encoder, epochs=3, warmup=2, schedule=schedule, **FAST)
    with register_optimizer_step_pre_hook(lambda o, *_: rates.append(o.param_groups[0]["lr"])):
        model.fit(X, Y)
    assert np.divide(rates, FAST["learning_rate"]) == pytest.approx(expected)


def test_training_leaves_the_users_seed_alone(encoder):
    state = torch.get_rng_state()
    with torch.no_grad():
        se.FineTunedBertClassifier(encoder, epochs=1).fit(X, Y).predict(NEW)
    assert torch.equal(torch.get_rng_state(), state)


def test_adaptation_gives_a_standard_folder_with_a_lower_loss(folder, tmp_path):
    adapted = se.adapt_language_model(
        folder,
        TEXTS,
        tmp_path / "new",
        n_layers=1,
        epochs=2,
        learning_rate=1e-2,
        validation_fraction=0.1,
    )
    history = json.loads(Path(adapted, "history.json").read_text())
    assert history[-1]["validation_loss"] < history[0]["validation_loss"] - 0.3

    batch = transformers.AutoTokenizer.from_pretrained(adapted)(TEXTS[0][:60], return_tensors="pt")
    old, new = map(transformers.AutoModelForMaskedLM.from_pretrained, (folder, adapted))
    assert (new.config.num_hidden_layers, new.config.vocab_size) == (1, old.config.vocab_size)
    assert new(**batch, labels=batch.input_ids).loss < old(**batch, labels=batch.input_ids).loss
    for member in (se.BertEmbeddingClassifier(adapted), se.FineTunedBertClassifier(adapted)):
        assert set(member.fit(X, Y).predict(NEW)) <= set(LABELS)
    with pytest.raises(FileExistsError, match="new or empty"):
        se.adapt_language_model(folder, TEXTS, adapted)


def test_on_few_rows_a_stacks_tuned_encoder_leans_as_its_frozen_folds_did(encoder):
    labels = np.arange(120) % 6 == 0
    member = se.FineTunedBertClassifier(encoder, trainable_layers=1)
    stack = se.StackingXGBClassifier([("bert", member)]).fit(TEXTS[:120], labels)
    mean = stack.predict_proba(TEXTS[120:])[:, 1].mean()
    assert mean == pytest.approx(labels.mean(), abs=0.06)
