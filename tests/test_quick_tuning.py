"""The shortcuts of epochs="quick"."""

import pickle

import numpy as np
import pytest
import torch
import transformers
from support import LABELS, NEW, TEXTS, X, Y, make_encoder, use_16_bits

import stackensemble as se
from stackensemble.members import bert_finetuned
from stackensemble.neural.batching import drop_tokens, pad

QUICK = {"epochs": "quick", "trainable_layers": 1, "mixed_precision": False, "max_windows": 1}

pytestmark = pytest.mark.filterwarnings("ignore:About .* of the texts are cut")


@pytest.fixture
def one_pass(monkeypatch):
    monkeypatch.setattr(bert_finetuned, "_STEPS_FOR_ONE_EPOCH", 1)


def test_dropping_keeps_the_order_the_ends_and_each_tokens_own_state():
    texts = [np.arange(1, 1 + length) for length in (20, 10, 4, 1)]
    ids, mask = pad(texts, np.arange(4), 0, torch.device("cpu"))
    torch.manual_seed(0)
    ids, mask, states = drop_tokens(ids, mask, ids[..., None] / 2, share=0.3, n_first=3)
    kept = [row[real].tolist() for row, real in zip(ids, mask, strict=True)]
    assert list(map(len, kept)) == [14, 7, 4, 1]
    for own, text in zip(kept, texts, strict=True):
        assert own == sorted({*own, *text[:3], text[-1]})
    assert torch.equal(states[..., 0], ids / 2)
    assert torch.equal(mask, mask.int().sort(descending=True).values.bool())


@pytest.mark.parametrize(("n_rows", "n_epochs"), [(60, 4), (2399, 2), (2400, 1)])
def test_small_sets_keep_their_second_epoch(encoder, n_rows, n_epochs):
    model = se.FineTunedBertClassifier(encoder, batch_size=16, validation_fraction=0, **QUICK)
    model.fit(["hotel", "comida"] * (n_rows // 2) + ["a"] * (n_rows % 2), np.arange(n_rows) % 2)
    assert len(model.history_) == n_epochs


def test_the_shortcuts_learn_the_same_in_16_bits(tmp_path, one_pass, monkeypatch):
    encoder = make_encoder(tmp_path, layers=3, width=32, initializer_range=0.1)
    settings = QUICK | {"mixed_precision": True, "batch_size": 4, "validation_fraction": 0}
    model, logits = se.FineTunedBertClassifier(encoder, learning_rate=3e-3, **settings), {}
    for dtype in (None, torch.bfloat16):
        with use_16_bits(monkeypatch, dtype) as trained_in:
            logits[dtype] = model.fit(TEXTS, LABELS).decision_function(TEXTS)
        assert (dtype or torch.float32) in trained_in
        assert model.pooling_["is_early"]
    exact, rounded = logits.values()
    assert np.std(rounded - exact) < 0.1 * exact.std(axis=0).mean()


def test_only_updates_skip_tokens(encoder, one_pass):
    widths = set()

    def note(module, inputs):
        if type(module).__name__ == "BertLayer":
            widths.add((torch.is_grad_enabled(), inputs[0].shape[1]))

    texts = [" ".join(np.random.default_rng(i).choice(list("abcdef"), 18)) for i in range(200)]
    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        se.FineTunedBertClassifier(encoder, **QUICK).fit(texts, np.arange(200) % 2)
    assert {width for learns, width in widths if learns} == {14}
    assert (False, 14) not in widths


def test_the_mean_is_taken_before_the_last_feed_forward_block(tmp_path, one_pass):
    encoder = make_encoder(tmp_path, layers=3, initializer_range=0.5)
    tuned = se.FineTunedBertClassifier(encoder, n_layers=2, learning_rate=1e-12, **QUICK)
    # The other member keeps the states after two layers, which the first must not start from.
    deeper = se.FineTunedBertClassifier(encoder, **QUICK)
    stack = se.StackingXGBClassifier([("a", tuned), ("b", deeper)], cv=2).fit(X, Y)
    stack = pickle.loads(pickle.dumps(stack))
    network = transformers.AutoModel.from_pretrained(encoder)
    ids = transformers.AutoTokenizer.from_pretrained(encoder)(NEW[0][:50], return_tensors="pt")
    with torch.no_grad():
        last, states = network.encoder.layer[1], network(**ids, output_hidden_states=True)
        mean = last.attention(states.hidden_states[1])[0].mean(dim=1)
        vector = last.output(last.intermediate(mean), mean).numpy()
    weights, bias = stack.estimators_[0].output_layer_
    found = stack.transform([NEW[0][:50], NEW[1]])[:1, :3]
    np.testing.assert_allclose(found, vector @ weights + bias, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "is_early"), [("mpnet", True), ("distilbert", False), ("modernbert", False)]
)
def test_other_layouts_keep_the_plain_mean(tmp_path, one_pass, kind, is_early):
    encoder = make_encoder(tmp_path, kind=kind, pad_token_id=0)
    model = se.FineTunedBertClassifier(encoder, **QUICK).fit(X, Y)
    assert model.pooling_["is_early"] == is_early
    alone = np.vstack([model.predict_proba([text]) for text in NEW])
    np.testing.assert_allclose(model.predict_proba(NEW), alone, atol=1e-5)
