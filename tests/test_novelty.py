"""The reject option on texts that are unlike its training rows."""

import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import LinearSVC
from support import LABELS, TEXTS, Topics, linear_members
from tokenizers import Tokenizer, models, pre_tokenizers

import stackensemble as se
from stackensemble._core.shared import share
from stackensemble._core.target import check_target
from stackensemble.ensemble import _novelty, rejecting
from stackensemble.features.encoded import Encoded
from stackensemble.features.familiarity import ClassMeans
from stackensemble.runtime.tokenizing import letters_a_token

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
    assert 0.35 < np.mean(confidence == plain) < 0.65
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


@pytest.fixture
def meanings(monkeypatch):
    """A stand-in for an encoder, whose vectors depend on a text's last word, in either script."""
    known, generator = {"meal": 1, "обед": 1, "снег": 2}, np.random.default_rng(0)

    def vectors(corpus, store):
        means = np.eye(3, 20)[[known.get(text.split(" ")[-1], 0) for text in corpus.texts]]
        return means + generator.normal(0, 0.05, means.shape)

    stand_in = SimpleNamespace(_text_vectors=vectors, _tunes_text_vectors=False)
    stand_in._letters_a_token = lambda texts: np.where(np.equal(texts, "qwrt plkj"), 1.3, 4)
    monkeypatch.setattr(_novelty, "first_encoder", lambda model: stand_in)


def test_an_encoder_vouches_for_a_language_that_it_understands_but_not_for_nonsense(meanings):
    texts, labels = Topics(2, 0).sample([60, 60])
    texts = [f"{text} {['hotel', 'meal'][y]}" for text, y in zip(texts, labels, strict=True)]
    model = router().fit(texts, labels)
    foreign = ["хороший отель", "хороший обед", "хороший снег", *NONSENSE[:4]]
    factors = model._novelty_.log_factors(model.estimator_, foreign, np.eye(7, dtype=int)[1])
    assert factors.tolist() == [pytest.approx(0, abs=0.5)] * 2 + [-np.inf] * 5


def test_tokens_cover_few_letters_where_the_vocabulary_lacks_the_words():
    vocabulary = {
        piece: number for number, piece in enumerate(["[UNK]", "hotel", "q", "##w", "好"])
    }
    backend = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    description = {"json": share(np.frombuffer(backend.to_str().encode(), np.uint8)), "unknown": 0}
    found = letters_a_token(description, ["hotel hotel", "qww qw", "好", "отель", ""])
    assert found.tolist() == [5, 1, 2.5, 1, 0]


def stack_of(member, **params):
    return se.StackingXGBClassifier([("bert", member)], **{"cv": 2} | params)


HOLDERS = {
    "member": stack_of,
    "bagged": lambda member: stack_of(se.SubsetBaggingWrapper(member, 2)),
    "piped": lambda member: stack_of(make_pipeline(se.TextNormalizer(), member)),
    "embedder": lambda member: make_pipeline(
        make_union(se.BertEmbedder(member.model, max_windows=4), TfidfVectorizer()), LinearSVC()
    ),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_an_encoder_gives_the_vectors_wherever_it_is(encoder, holder):
    model = router(HOLDERS[holder](se.BertEmbeddingClassifier(encoder)), 0.01)
    novelty = model.fit(TEXTS[:60], LABELS[:60])._novelty_
    vectors = se.BertEmbedder(encoder, max_windows=4).fit_transform(TEXTS[:60])
    expected = ClassMeans.fit(vectors, check_target(LABELS[:60], 60))
    cosines = [means.cosines(vectors, np.zeros(60, int)) for means in (novelty.means, expected)]
    np.testing.assert_allclose(*cosines, atol=1e-5)  # Batches differ, and so does their rounding.
    assert novelty.weights[2] > 0


@pytest.mark.parametrize(
    ("refit", "descriptions", "is_fair"),
    [(True, None, False), (False, None, True), (True, "labels", True)],
)
def test_vectors_that_were_tuned_on_the_held_out_rows_do_not_judge_them(
    encoder, refit, descriptions, is_fair
):
    member = se.FineTunedBertClassifier(
        encoder, trainable_layers=1, epochs=1, descriptions=descriptions
    )
    model = router(stack_of(member, cv=0.4, refit=refit), 0.01).fit(TEXTS[:60], LABELS[:60])
    assert (model._novelty_.weights[2] > 0) == is_fair


def test_texts_are_judged_as_the_models_transformers_leave_them():
    topics, shift = Topics(2, 0), 0x430 - ord("a")
    to_latin = {code + shift: code for code in range(ord("a"), ord("z") + 1)}
    respell = FunctionTransformer(lambda X: [text.translate(to_latin) for text in X])
    model = router(make_pipeline(respell, TfidfVectorizer(), LinearSVC()))
    model.fit(*topics.sample([60, 60]))
    latin = topics.sample([5, 5])[0]
    cyrillic = [text.translate({new: old for old, new in to_latin.items()}) for text in latin]
    assert model.confidence(cyrillic).tolist() == model.confidence(latin).tolist()


def test_a_masked_number_is_still_only_a_number():
    texts, labels = Topics(2, 0).sample([60, 60])
    texts = [f"{text} {7_654_321 * (i + 2)}" for i, text in enumerate(texts)]
    assert router(se.make_ensemble()).fit(texts, labels).confidence(["5551234567"]) == 0


@pytest.mark.parametrize("names", [("body", "note"), (0, 1)])
def test_a_column_that_the_model_ignores_is_not_judged(names):
    topics = Topics(2, 0)
    texts, labels = topics.sample([60, 60])
    frame = pd.DataFrame(dict(zip(names, [texts, TEXTS[:120]], strict=True)))
    picker = make_column_transformer((TfidfVectorizer(), names[0]))
    model = router(make_pipeline(picker, LinearSVC())).fit(frame, labels)
    bodies = [*topics.sample([5, 5])[0], "qwrt plkj"]
    new = pd.DataFrame(dict(zip(names, [bodies, TEXTS[0]], strict=True)))
    assert (model.confidence(new) == -np.inf).tolist() == [False] * 10 + [True]
    if names[0] == "body":
        assert model.confidence(new).tolist() == model.confidence(new[["body"]]).tolist()
        as_polars = pl.DataFrame({"body": texts, "note": TEXTS[:120]})
        assert model.fit(as_polars, labels)._novelty_.source.columns == ["body"]


def test_a_row_without_weight_is_never_shown_to_the_transformers():
    texts, labels = Topics(2, 0).sample([60, 60])
    frame = pd.DataFrame({"body": texts, "shop": ["closed", *["open"] * 119]})
    picker = make_column_transformer((TfidfVectorizer(), "body"), (OneHotEncoder(), ["shop"]))
    model = router(make_pipeline(picker, LinearSVC()))
    model.fit(frame, labels, sample_weight=frame.shop == "open")
    assert model._novelty_.source.columns == ["body"]


def test_a_router_runs_its_encoder_once_for_each_text(encoder, spy):
    stack = stack_of(se.FineTunedBertClassifier(encoder, trainable_layers=1, epochs=1))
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
