"""Encoders read a long text in windows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from support import X, Y, save_sentence_transformer

import stackensemble as se
from stackensemble.neural.network import Network
from stackensemble.runtime import tokenizing

# Each word is one token, so each part fills a window of eight with its two markers.
PARTS = [
    "hotel muy the con was para",
    "comida and pero the room food",
    "playa the the muy and con",
]


def embed(encoder, texts, **params):
    return se.BertEmbedder(encoder, **{"max_length": 8} | params).fit(["a"]).transform(texts)


def test_a_long_text_is_the_mean_of_its_windows_in_any_batch(encoder):
    own = embed(encoder, [*PARTS, "hotel"])
    found = embed(encoder, [PARTS[0], " ".join(PARTS), "hotel"], max_windows=4)
    np.testing.assert_allclose(found, [own[0], own[:3].mean(axis=0), own[3]], atol=1e-6)


@pytest.mark.parametrize("n_words", [30, 300_000])
def test_beyond_the_bound_the_windows_still_reach_both_ends(encoder, spy, n_words):
    tokenised, text = spy(tokenizing, "_bare_ids"), f"{PARTS[0]} {'a ' * n_words}{PARTS[1]}"
    expected = embed(encoder, [PARTS[0], "a " * 6, PARTS[1]]).mean(axis=0)
    np.testing.assert_allclose(embed(encoder, [text], max_windows=3)[0], expected, atol=1e-6)
    assert sum(len(piece) for call in tokenised for piece in call[1]) < 12_000


def test_each_window_has_the_prompt_and_the_result_is_normalised(encoder, tmp_path):
    expected = embed(encoder, PARTS, prompt="hotel ", max_length=9).mean(axis=0)
    found = embed(encoder, [" ".join(PARTS)], prompt="hotel ", max_length=9, max_windows=4)
    np.testing.assert_allclose(found[0], expected, atol=1e-6)
    folder = save_sentence_transformer(encoder, tmp_path)
    assert np.linalg.norm(embed(folder, [" ".join(PARTS)], max_windows=4)) == pytest.approx(1)


def test_each_column_has_an_equal_share(encoder):
    table = pd.DataFrame({"a": [" ".join(PARTS), "hotel"], "b": ["food", "food"]})
    text = se.TextNormalizer(columns=["a", "b"], remainder="passthrough")
    *parts, food, joined = embed(encoder, [*PARTS, "food", "hotel food"])
    found = embed(encoder, text.fit_transform(table), max_windows=4)
    np.testing.assert_allclose(found, [(np.mean(parts, axis=0) + food) / 2, joined], atol=1e-6)


def test_short_texts_cost_and_give_the_same(encoder, spy):
    runs, texts, found = spy(Network, "run"), [text[:20] for text in X], []
    for max_windows in (1, 4):
        se.clear_cache()
        runs.clear()
        model = se.BertEmbeddingClassifier(encoder, max_windows=max_windows).fit(texts, Y)
        found.append((model.predict_proba(texts).tolist(), sum(run[1].numel() for run in runs)))
    assert found[0] == found[1]


@pytest.mark.parametrize(
    "member",
    [
        se.BertEmbeddingClassifier(),
        se.FineTunedBertClassifier(epochs=2),
        se.FineTunedBertClassifier(epochs=2, trainable_layers=1),
    ],
)
@pytest.mark.parametrize("columns", [["both"], ["filler", "topic"]])
def test_classifiers_learn_what_comes_after_the_first_window(encoder, member, columns):
    generator, labels = np.random.default_rng(0), np.arange(120) % 2
    filler = [" ".join(generator.choice(PARTS[0].split(), 20)) for _ in labels]
    table = pd.DataFrame({"filler": filler, "topic": np.array(PARTS[1:])[labels]})
    table["both"] = table.filler + " " + table.topic
    stack = se.StackingXGBClassifier(
        [("bert", member.set_params(model=encoder, max_length=12))], cv=0.3
    )
    model = make_pipeline(se.TextNormalizer(columns=columns, remainder="passthrough"), stack)
    assert model.fit(table[:80], labels[:80]).score(table[80:], labels[80:]) > 0.9
