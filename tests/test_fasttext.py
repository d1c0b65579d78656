import pickle

import fasttext
import numpy as np
import pytest
from sklearn.preprocessing import normalize
from support import LABELS, NEW, TEXTS, X, Y, small_embedder, small_fasttext

import stackensemble as se
from stackensemble.models import _fasttext_library as library
from stackensemble.models.fasttext import _FILLER

ODD = ["", "a", "ഭക്ഷണം നല്ലത് 😀 好吃 ñ", "unseenword another", "<", "<>"]


@pytest.mark.parametrize(
    "params",
    [{}, {"minn": 1, "maxn": 6, "wordNgrams": 4}, {"maxn": 0, "wordNgrams": 1}, {"dim": 2}],
)
def test_same_probabilities_as_the_library(monkeypatch, params):
    models, train = [], fasttext.train_supervised
    monkeypatch.setattr(
        fasttext, "train_supervised", lambda **kw: models.append(train(**kw)) or models[-1]
    )
    ours = small_fasttext(preprocess=False, **params).fit(X + ODD, [*Y, *Y[: len(ODD)]])
    for text, got in zip(NEW + ODD, ours.predict_proba(NEW + ODD), strict=True):
        labels, expected = models[-1].predict(f"{text} {_FILLER[len(text) :]}", k=-1)
        np.testing.assert_allclose(got, expected[np.argsort(labels)], atol=5e-5)


def test_text_cannot_act_as_a_label_or_end_a_row():
    texts = [f"__label__7 </s> x\n{word}" for word in ["good", "bad"] * 20]
    model = small_fasttext(preprocess=False).fit(texts, [1, 0] * 20)
    assert model.predict(texts[:2]).tolist() == [1, 0]


def test_memory_follows_the_corpus():
    assert len(pickle.dumps(se.FastTextClassifier(epoch=1).fit(X, Y))) < 100_000


def test_quantising_shrinks_and_keeps_the_answers():
    full, small = (se.FastTextClassifier(quantize=q).fit(TEXTS, LABELS) for q in (False, True))
    assert len(pickle.dumps(small)) < len(pickle.dumps(full)) / 3
    assert (full.predict(TEXTS) == small.predict(TEXTS)).mean() > 0.97


def test_divergence_names_the_rate():
    with pytest.raises(ValueError, match="diverged at an 'lr'"):
        small_fasttext(lr=1e6).fit(X, Y)


def test_divergence_to_finite_numbers_is_noticed(monkeypatch):
    library._check_build()
    huge = np.full((3, 4), 1e15)
    monkeypatch.setattr(fasttext.FastText._FastText, "get_output_matrix", lambda _: huge)
    with pytest.raises(ValueError, match="diverged at an 'lr'"):
        small_fasttext().fit(X, Y)


@pytest.mark.parametrize("every", [30, 8])
def test_empty_training_texts_are_much_as_if_left_out(every):
    texts, labels = np.array(TEXTS[:200], dtype=object), LABELS[:200]
    texts[::every] = ""
    with_them, without = (
        se.FastTextClassifier().fit(texts[rows], labels[rows]).predict_proba(TEXTS[200:])
        for rows in (slice(None), texts != "")
    )
    assert np.abs(with_them - without).mean() < 0.13


def test_chinese_characters_are_words():
    model = small_fasttext(maxn=0).fit(["这家很好", "服务很差"] * 20, [1, 0] * 20)
    assert model.predict(["真好", "太差了"]).tolist() == [1, 0]


def test_numpy_arguments():
    model = small_fasttext(epoch=np.int64(15), lr=np.float32(2)).fit(X, Y)
    np.testing.assert_array_equal(model.predict(NEW), small_fasttext().fit(X, Y).predict(NEW))


@pytest.mark.parametrize("header", ["2 2\r\n", "\ufeff2 2\n", ""])
def test_pretrained_vectors_carry_to_unseen_words(tmp_path, header):
    file = tmp_path / "words.vec"
    file.write_bytes(f"{header}good 3 0 \nfine 3 0\n\n".encode())
    model = small_fasttext(pretrainedVectors=file, maxn=0, wordNgrams=1)
    model.fit(["good", "bad"] * 20, [1, 0] * 20)
    file.unlink()
    assert model.predict_proba(["fine"])[0, 1] > 0.9


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("3 2\na 1 2\n", "header"),
        ("", "empty"),
        ("2 2\na 1 2\nb 1\n", "line 3"),
        ("a 1,5 2", "line 1"),
    ],
)
def test_faulty_vector_files(tmp_path, content, message):
    (tmp_path / "words.vec").write_text(content)
    with pytest.raises(ValueError, match=message):
        small_fasttext(pretrainedVectors=tmp_path / "words.vec").fit(X, Y)


def test_search_is_seeded_and_stays_within_its_memory(spy):
    calls = spy(library, "train")
    first, second = (
        small_fasttext(epoch=1, n_trials=6, max_memory_mb=40).fit(TEXTS, LABELS) for _ in range(2)
    )
    assert [t["params"] for t in first.trials_] == [t["params"] for t in second.trials_]
    refused = [trial for trial in first.trials_ if trial["score"] == -np.inf]
    assert refused
    assert len(calls) == 2 * (6 - len(refused) + 1)
    assert first.best_score_ == max(trial["score"] for trial in first.trials_)
    with pytest.raises(ValueError, match="max_memory_mb"):
        se.FastTextClassifier(bucket=10**9).fit(X, Y)


def test_time_limit_stops_the_search():
    assert len(small_fasttext(n_trials=1000, time_limit=1e-9).fit(X, Y).trials_) == 1


def test_a_broken_build_says_what_to_install(monkeypatch):
    monkeypatch.setattr(fasttext.FastText._FastText, "get_input_matrix", lambda _: np.zeros((9, 8)))
    library._check_build.cache_clear()
    with pytest.raises(ImportError, match=r"pip install .*fasttext-community"):
        small_fasttext().fit(X, Y)


def test_word_vectors_are_the_librarys(monkeypatch):
    models, train = [], fasttext.train_unsupervised
    monkeypatch.setattr(
        fasttext, "train_unsupervised", lambda **kw: models.append(train(**kw)) or models[-1]
    )
    words = ["hotel", "hoteeel", "ഭക്ഷണം"]
    ours = small_embedder().fit(TEXTS).word_vectors(words)
    theirs = [models[0][word] for word in words]
    np.testing.assert_allclose(normalize(ours), normalize(theirs), atol=1e-6)


def test_neighbours_of_a_misspelling():
    embedder = se.FastTextEmbedder(dim=32, epoch=1).fit(TEXTS)
    assert "restaurante" in dict(embedder.nearest_neighbors("restaurantee", 3))
    assert "hotel" not in dict(embedder.nearest_neighbors("Hotel"))


def test_texts_wholly_in_one_script_are_dropped():
    texts = ["अच्छा 10 !", "बुरा film", "123"] * 3
    words = small_embedder().set_params(drop_script="devanagari").fit(texts).words_
    assert sorted(words) == ["123", "film", "बुरा"]


def test_vectors_are_trained_once_for_all_folds(spy, tmp_path):
    corpus = tmp_path / "corpus.txt"
    corpus.write_text("\n".join(TEXTS), "utf-8")
    fitted = small_embedder().fit(TEXTS)
    calls = spy(library, "train")
    for embedder, expected in [(fitted, 0), (small_embedder().set_params(corpus=corpus), 1)]:
        member = se.BiLSTMClassifier(embedder, hidden_size=4, epochs=1)
        stack = se.StackingXGBClassifier([("lstm", member)], cv=2).fit(X, Y)
        assert len(calls) == expected
        assert stack.named_estimators_["lstm"].embedder_.words_ == fitted.words_
