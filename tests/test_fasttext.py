import pickle

import fasttext
import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize
from support import LABELS, NEW, TEXTS, X, Y, small_embedder, small_fasttext

import stackensemble as se
from stackensemble.features.subwords import word_keys
from stackensemble.members import _fasttext_library as library
from stackensemble.members import _fasttext_model
from stackensemble.members.fasttext import _lines

ODD = ["", "a", "ഭക്ഷണം നല്ലത് 😀 好吃 ñ", "unseenword another", "<", "<>"]


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"minn": 1, "maxn": 6, "wordNgrams": 4},
        {"maxn": 0, "wordNgrams": 1},
        {"dim": 2},
        {"minCount": 3},
        {"loss": "ova"},
    ],
)
def test_it_trains_and_predicts_as_the_library_does(monkeypatch, tmp_path, params):
    """From the library's initial matrix and order of rows, down to the same probabilities."""
    # The library's rate falls with the words read, and ours with the texts, so all are as long.
    texts = [" ".join([*text.split(), *"abcdefghij"][:10]) for text in X + ODD[2:]]
    codes = np.arange(len(texts)) % 3
    settings = {"epoch": 100, "bucket": 2000, "dim": 16, "minn": 3, "maxn": 5, "wordNgrams": 2}
    settings |= params
    file = tmp_path / "train.txt"
    file.write_text(
        "".join(f"__label__{c} {t}\n" for c, t in zip(codes, texts, strict=True)), "utf-8"
    )
    untrained, theirs = (
        fasttext.train_supervised(str(file), lr=lr, lrUpdateRate=1, thread=1, verbose=0, **settings)
        for lr in (0.0, 1.0)
    )

    def same_start(layout, *_):
        inputs = untrained.get_input_matrix()
        inputs[layout.vocabulary.find(word_keys(untrained.words))] = inputs[
            : len(untrained.words)
        ].copy()
        return inputs

    monkeypatch.setattr(_fasttext_model, "initial_inputs", same_start)
    monkeypatch.setattr(se.FastTextClassifier, "_order", lambda *_: np.arange(len(texts)))
    ours = se.FastTextClassifier(lr=1.0, preprocess=False, **settings).fit(texts, codes)
    probes = texts[:9] + NEW + ODD
    is_ova = "loss" in params  # The library then reads its sigmoid from a coarse table.
    got = expit(ours.decision_function(probes)) if is_ova else ours.predict_proba(probes)
    assert np.ptp(got[:, 0]) > 0.1
    for line, row in zip(_lines(probes, False, ours.filler_), got, strict=True):
        labels, expected = theirs.predict(line, k=-1)
        np.testing.assert_allclose(row, expected[np.argsort(labels)], atol=0.03 if is_ova else 2e-4)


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
    calls = spy(se.members.fasttext, "train")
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
        small_embedder().fit(X)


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
    calls = spy(library, "train_vectors")
    for embedder, expected in [(fitted, 0), (small_embedder().set_params(corpus=corpus), 1)]:
        member = se.BiLSTMClassifier(embedder, hidden_size=4, epochs=1)
        stack = se.StackingXGBClassifier([("lstm", member)], cv=2).fit(X, Y)
        assert len(calls) == expected
        assert stack.named_estimators_["lstm"].embedder_.words_ == fitted.words_


def test_a_fitted_embedder_in_a_pipeline_in_a_stack_is_not_trained_again(spy):
    fitted = small_embedder().fit(TEXTS)
    calls = spy(library, "train_vectors")
    stack = se.StackingXGBClassifier(
        [("vectors", make_pipeline(fitted, LogisticRegression()))], cv=2
    )
    best = GridSearchCV(stack, {"max_depth": [2]}, cv=2).fit(X, Y).best_estimator_
    assert not calls
    np.testing.assert_array_equal(best.estimators_[0][0].transform(NEW), fitted.transform(NEW))
    assert fitted.fit(X).words_ != best.estimators_[0][0].words_
