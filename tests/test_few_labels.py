"""A stack on a few rows a class: its folds are like its refit, and it is calibrated."""

import numpy as np
import pytest
from support import Topics

import stackensemble as se
from stackensemble.neural import fine_tuning


def confidence_and_accuracy(topics, rows_per_class, n_classes, signal):
    generator, results = np.random.default_rng(0), []

    def draw(labels):
        clues = [generator.choice(topics[y], 3) for y in labels]
        noise = generator.choice(topics.ravel(), (len(labels), 3))
        return [" ".join(words) for words in (clues if signal else noise)]

    for _ in range(20):
        labels, new = (np.arange(n_classes).repeat(n) for n in (rows_per_class, 10))
        stack = se.StackingXGBClassifier([("nb", se.NBSVMClassifier(token_list=[-1]))])
        chances = stack.fit(draw(labels), labels).predict_proba(draw(new))
        results.append([chances.max(axis=1).mean(), np.mean(chances.argmax(axis=1) == new)])
    return np.mean(results, axis=0)


@pytest.mark.parametrize(
    ("rows_per_class", "n_classes", "signal"), [(1, 20, True), (3, 5, True), (4, 4, False)]
)
def test_confidence_is_near_accuracy(rows_per_class, n_classes, signal):
    topics = np.reshape(Topics(2, 0).words(8 * n_classes), (n_classes, 8))
    confidence, accuracy = confidence_and_accuracy(topics, rows_per_class, n_classes, signal)
    assert confidence == pytest.approx(accuracy, abs=0.12)


@pytest.mark.parametrize(("n_rows", "n_folds"), [(100, 5), (700, 3), (1500, 1)])
def test_an_encoders_folds_are_tuned_like_its_refit(encoder, monkeypatch, n_rows, n_folds):
    epochs = []

    def note(network, logits, targets, lengths, options, head):
        epochs.append(options.epochs)
        return []

    monkeypatch.setattr(fine_tuning, "train_classifier", note)
    member = se.FineTunedBertClassifier(encoder, trainable_layers=1)
    stack = se.StackingXGBClassifier([("bert", member)], refit="auto")
    stack.fit(Topics(2, 0).words(n_rows), np.arange(n_rows) % 2)
    assert epochs == [4 if n_rows == 100 else 2] * (n_folds + 1)
