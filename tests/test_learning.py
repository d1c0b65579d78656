"""Each network learns with its default settings, and as well in 16 bits as in 32."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from sklearn.metrics import log_loss
from support import TEXTS, make_encoder, small_embedder, use_16_bits

import stackensemble as se


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """Its weights are large enough for the default learning rates to show in a few steps."""
    return make_encoder(tmp_path_factory.mktemp("wide"), width=64, initializer_range=0.1)


def one_telling_word(encoder, n_rows, n_others, seed):
    """The first word gives the class. The mean of frozen vectors drowns it among the others."""
    vocabulary = transformers.AutoTokenizer.from_pretrained(encoder).get_vocab()
    words = sorted(word for word in vocabulary if word.isalpha() and len(word) > 2)
    generator = np.random.default_rng(seed)
    labels = generator.integers(2, size=n_rows)
    return [" ".join([words[y], *generator.choice(words[2:], n_others)]) for y in labels], labels


def loss_on_new_rows(model, encoder, n_rows, n_others):
    texts, labels = one_telling_word(encoder, 300, n_others, seed=1)
    model.fit(*one_telling_word(encoder, n_rows, n_others, seed=0))
    return log_loss(labels, model.predict_proba(texts))


def in_each_precision(monkeypatch, measure):
    """What `measure` gives in float32, bfloat16 and float16."""
    results = []
    for dtype in (None, torch.bfloat16, torch.float16):
        with use_16_bits(monkeypatch, dtype) as trained_in:
            results.append(measure())
        assert (dtype or torch.float32) in trained_in
    return results


@pytest.mark.parametrize(("trainable_layers", "share"), [(None, 0.8), (1, 0.5)])
def test_fine_tuning(encoder, monkeypatch, trainable_layers, share):
    frozen = loss_on_new_rows(se.BertEmbeddingClassifier(encoder), encoder, 1500, 12)
    model = se.FineTunedBertClassifier(encoder, trainable_layers=trainable_layers)
    losses = in_each_precision(monkeypatch, lambda: loss_on_new_rows(model, encoder, 1500, 12))
    assert max(losses) < share * frozen
    assert max(losses) < losses[0] + 0.05


def test_the_bilstm(encoder, monkeypatch):
    model = se.BiLSTMClassifier(small_embedder())
    losses = in_each_precision(monkeypatch, lambda: loss_on_new_rows(model, encoder, 200, 2))
    assert losses[0] < 0.2
    assert losses == pytest.approx([losses[0]] * 3, abs=0.01)


def test_language_model_training(encoder, monkeypatch, tmp_path_factory):
    texts = [f"{text[:30]} {letter}" for letter in "ab" for text in TEXTS]

    def gain():
        folder = se.adapt_language_model(encoder, texts, tmp_path_factory.mktemp("adapted"))
        first, *_, last = json.loads(Path(folder, "history.json").read_text())
        return first["validation_loss"] - last["validation_loss"]

    gains = in_each_precision(monkeypatch, gain)
    assert gains[0] > 0.1
    assert gains == pytest.approx([gains[0]] * 3, rel=0.1)


def test_the_mlp_head(encoder):
    model = se.BertEmbeddingClassifier(encoder, head="mlp")
    assert loss_on_new_rows(model, encoder, 600, 2) < 0.1
