"""The reject option on texts that are unlike its training rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from support import LABELS, TEXTS, Topics, linear_members

import stackensemble as se
from stackensemble.ensemble import _novelty, rejecting
from stackensemble.features.encoded import Encoded

NONSENSE = ["", "!!!", "90210", "qwrt plkj", "Сегодня идёт сильный снег", "今天北京的天气非常冷"]
ESTIMATORS = {
    "stack": se.StackingXGBClassifier(linear_members()),
    "no probabilities": make_pipeline(TfidfVectorizer(), LinearSVC()),
}


def router(estimator=None, target=0.5):
    return se.RejectOptionClassifier(estimator or se.NBSVMClassifier(), target)


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("target", [0.01, 0.8])
def test_nonsense_is_rejected_at_any_target_and_usual_texts_are_not(name, target):
    topics = Topics(3, 0)
    texts, labels = topics.sample([60] * 3)
    model = router(ESTIMATORS[name], target).fit([f"{t} 12000!!!" for t in texts], labels)
    model = pickle.loads(pickle.dumps(model))
    assert set(model.predict(NONSENSE)) == {"reject"}
    assert (
        np.mean(model.predict([f"{t} 500!" for t in topics.sample([50] * 3)[0]]) != "reject") > 0.9
    )


def test_confidence_is_what_the_threshold_is_compared_with():
    model, new = router().fit(TEXTS[:200], LABELS[:200]), [*TEXTS[200:], *NONSENSE]
    confidence, plain = model.confidence(new), model.predict_proba(new).max(axis=1)
    assert (confidence <= plain + 1e-12).all()
    assert 0.6 < np.mean(confidence == plain) < 0.9
    assert confidence[-len(NONSENSE) :].tolist() == [0] * len(NONSENSE)
    for model.threshold_ in (0.0, 0.6, 0.9):
        assert (model.predict(new) != "reject").tolist() == (
            confidence >= model.threshold_
        ).tolist()


def test_a_telling_word_among_unknown_ones_is_out_of_scope():
    topics = Topics(3, 0)
    model = router(target=0.9).fit(*topics.sample([80] * 3))
    strangers = [" ".join([*topics.own[i % 3][:4], *topics.words(6)]) for i in range(100)]
    new, is_usual = topics.sample([40] * 3)[0] + strangers, np.arange(220) < 120
    plain = roc_auc_score(is_usual, model.predict_proba(new).max(axis=1))
    assert roc_auc_score(is_usual, model.confidence(new)) > max(0.8, plain + 0.2)


def test_blanks_codes_and_gibberish_like_the_training_rows_are_in_scope():
    topics, generator = Topics(2, 0), np.random.default_rng(0)

    def rows(n):
        def draw(letters, size):
            return ["".join(row) for row in generator.choice(list(letters), (n, size))]

        codes = [a + b for a, b in zip(draw("QWXYJH", 3), draw("0123456789", 4), strict=True)]
        chinese = draw(map(chr, range(0x4E00, 0x9E00)), 3)
        return (
            [topics.text(0) for _ in range(4 * n)] + codes + draw("0123456789", 5) + chinese + [""]
        )

    labels = np.repeat(["words", "code", "zip", "other", "other"], [160, 40, 40, 40, 1])
    model = router(se.NBSVMClassifier(token_list=[-1, 1])).fit(rows(40), labels)
    answered = model.predict(rows(20)) != "reject"
    assert min(part.mean() for part in np.split(answered, [80, 100, 120, 140])) >= 0.8


def test_an_encoder_vouches_for_a_language_that_it_understands(monkeypatch):
    """The stand-in's vectors depend on a text's last word alone, in either script."""
    topics, generator = Topics(2, 0), np.random.default_rng(0)
    meanings = {"hotel": 0, "отель": 0, "meal": 1, "обед": 1, "снег": 2}

    def vectors(model, X, store):
        means = np.eye(3, 20)[[meanings[text.split()[-1]] for text in X]]
        return means + generator.normal(0, 0.05, means.shape)

    texts, labels = topics.sample([60, 60])
    texts = [f"{text} {['hotel', 'meal'][y]}" for text, y in zip(texts, labels, strict=True)]
    foreign = ["хороший отель", "хороший обед", "хороший снег"]
    assert not router().fit(texts, labels).confidence(foreign).any()
    monkeypatch.setattr(_novelty, "_vectors", vectors)
    model = router().fit(texts, labels)
    factors = model._novelty_.log_factors(model.estimator_, foreign, np.array([0, 1, 0]))
    assert factors.tolist() == [pytest.approx(0, abs=0.5)] * 2 + [-np.inf]


def test_a_presets_own_encoder_gives_the_vectors(encoder):
    frame = pd.DataFrame({"text": TEXTS[:60], "stars": 3})
    preset = se.make_ensemble("balanced", encoder=encoder, columns="text", prune=False)
    model = router(preset.set_params(stack__bert=se.BertEmbeddingClassifier(encoder)), 0.1)
    model.fit(frame, LABELS[:60])
    found = _novelty._vectors(model.estimator_, frame, None)
    texts = model.estimator_[0].transform(frame[["text"]])
    expected = se.BertEmbedder(encoder, max_windows=4).fit_transform(texts)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert model._novelty_.means.means.shape == (3, 16)


def test_a_router_runs_its_encoder_once_for_each_text(encoder, spy):
    member = se.FineTunedBertClassifier(encoder, trainable_layers=1, epochs=1)
    stack = se.StackingXGBClassifier([("bert", member)], cv=2)
    model = router(make_pipeline(se.TextNormalizer(), stack), 0.01).fit(TEXTS[:60], LABELS[:60])
    batches = spy(Encoded, "pooled")
    model.predict(TEXTS[60:70])
    assert sum(len(rows) for _, _, rows, *_ in batches) == 10


def test_confidence_does_not_depend_on_the_batch(monkeypatch):
    model = router().fit(TEXTS[:100], LABELS[:100])
    whole = model.confidence(TEXTS[100:130])
    monkeypatch.setattr(rejecting, "_BATCH_ROWS", 7)
    np.testing.assert_array_equal(model.confidence(TEXTS[100:130]), whole)
    assert len(model.confidence([])) == 0
