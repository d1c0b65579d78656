import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from microtc import TextModel
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from support import LABELS, NEW, TEXTS, Topics, X, Y

import stackensemble as se
from stackensemble._core import validation
from stackensemble.features.ngrams import NgramCounter
from stackensemble.members import _linear, microtc_vectorizer
from stackensemble.metrics import restmex_polarity_scorer

PIECES = [
    *[
        "Buenos",
        "días",
        "aaa",
        "the",
        "Ana",
        "பெரிய",
        "പടം",
        "फ़िल्म",
        "อร่อย",
        "جيد",
        "好吃",
        "한국어",
    ],
    *["@ana", "#top", "http://a.b/c", "3.14", "١٢", ":)", "xD", "😀", "👍🏽", "q:", "~", "…", "・"],
    *[
        " ",
        " ",
        " ",
        "  ",
        "\n",
        "\t",
        "\xa0",
        "\u2003",
        "\u3000",
        ",",
        "!!",
        "'",
        "\x00",
        "\ud800",
    ],
]
TEXT = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=10).map("".join)
TOKENIZERS = [(3, 1), (2, 2), (2, 1), (2, 0), (1, 1), -3, -2, -1, 1, 2, 3, 5, 7, 9]
RARELY = st.sampled_from([False, False, False, True])
OPTIONS = st.fixed_dictionaries(
    {
        **dict.fromkeys(
            [*microtc_vectorizer.THREE_WAY, "ent_option"],
            st.sampled_from(microtc_vectorizer.CHOICES),
        ),
        **dict.fromkeys([*microtc_vectorizer.SWITCHES, "unit_vector"], st.booleans()),
        **dict.fromkeys(
            ["select_ent", "select_suff", "select_conn", "q_grams_words", "norm_emojis"], RARELY
        ),
        "token_list": st.lists(st.sampled_from(TOKENIZERS), min_size=1, max_size=5),
        "token_min_filter": st.sampled_from([0, 0, -1, 1, 2, 0.3]),
        "token_max_filter": st.sampled_from([1, 1, 1.0, 4, 0.8]),
        "weighting": st.sampled_from(microtc_vectorizer.WEIGHTINGS),
    }
)


def assert_matches_microtc(options, train, labels, new):
    documents = [{"text": t, "klass": k} for t, k in zip(train, labels, strict=True)]
    reference = TextModel(**options).fit(documents)
    ours = se.MicroTCVectorizer(**options).fit(train, labels)
    names = ours.get_feature_names_out().tolist()
    assert sorted(names) == sorted(reference.token2id)
    with np.errstate(invalid="ignore"):
        expected = reference.transform(train + new).toarray()
    order = [reference.token2id[name] for name in names]
    np.testing.assert_allclose(
        ours.transform(train + new).toarray(), expected[:, order], atol=1e-12
    )
    at_once = ours.fit_transform(train, labels).toarray()
    np.testing.assert_allclose(at_once, expected[: len(train), order], atol=1e-12)


@settings(max_examples=120)
@given(OPTIONS, st.lists(TEXT, min_size=3, max_size=10), st.lists(TEXT, max_size=3))
def test_same_matrix_as_microtc(options, train, new):
    assert_matches_microtc(options, train, [i % 3 for i in range(len(train))], new)


def test_same_matrix_across_chunks(monkeypatch):
    monkeypatch.setattr(validation, "CHUNK_ROWS", 7)
    for rows in (slice(0, 50), slice(10, 60), slice(5, 45)):
        assert_matches_microtc({"token_list": [(2, 1), -2, 3]}, X[rows], Y[rows], NEW)


def test_max_dimension_keeps_the_most_frequent():
    vectorizer = se.MicroTCVectorizer(max_dimension=True, token_max_filter=2)
    vectorizer.fit(["a b c", "a b", "a d", "e"])
    assert sorted(vectorizer.get_feature_names_out()) == ["a", "b"]


def test_tokenizers_from_numpy_and_json():
    plain = se.MicroTCVectorizer(token_list=[3, (2, 1)]).fit_transform(X)
    other = se.MicroTCVectorizer(token_list=[np.int64(3), [2, 1]]).fit_transform(X)
    assert (plain != other).nnz == 0


def test_a_misspelt_option_is_refused():
    with pytest.raises(ValueError, match=r"'num_option'.*'none', 'group', 'delete'"):
        se.MicroTCVectorizer(num_option="groupp").fit(X)


def test_folds_and_targets_share_counts(spy):
    counted = spy(NgramCounter, "count")
    for labels in (LABELS, LABELS == "Hotel"):
        se.StackingXGBClassifier([("nb", se.NBSVMClassifier())]).fit(TEXTS, labels)
    assert [len(call[1]) for call in counted] == [len(TEXTS)] * 2  # Once more, to find copies.


@pytest.mark.parametrize("make", [se.MicroTCClassifier, se.NBSVMClassifier, se.FastTextClassifier])
def test_members_learn_from_rows_sorted_by_class(make):
    order = np.argsort(LABELS[:200], kind="stable")
    model = make().fit([TEXTS[i] for i in order], LABELS[order])
    assert model.score(TEXTS[200:], LABELS[200:]) > 0.6  # Guessing gives a third.


@pytest.mark.parametrize("make", [se.MicroTCClassifier, se.NBSVMClassifier, se.FastTextClassifier])
def test_many_classes(make):
    topics = [word for word in dict.fromkeys(" ".join(TEXTS).lower().split()) if len(word) > 7][:40]
    texts = [
        f"{topic} {TEXTS[i + 7 * j][:12]}" for i, topic in enumerate(topics) for j in range(20)
    ]
    model = make().fit(texts, np.repeat(topics, 20))
    assert model.score(topics, topics) > 0.9


def test_search_ranks_its_trials_and_keeps_the_best():
    start = se.MicroTCClassifier(token_list=[9], n_trials=8, scoring=restmex_polarity_scorer, cv=3)
    model = clone(start).fit(TEXTS, LABELS)
    scores = [trial["score"] for trial in model.trials_]
    assert len(scores) == 8
    assert scores == sorted(scores, reverse=True)
    assert model.best_params_["token_list"] != [9]
    settled = clone(start).set_params(**model.settled_params()).fit(TEXTS, LABELS)
    assert not hasattr(settled, "trials_")
    np.testing.assert_array_equal(settled.decision_function(NEW), model.decision_function(NEW))


def test_search_climbs_one_step_at_a_time(spy):
    calls = spy(se.MicroTCClassifier, "_cross_validate")
    se.MicroTCClassifier(n_trials=8, cv=2).fit(X, Y)
    points = [call[0].get_params() for call in calls]
    points[0]["token_list"] = list(points[0]["token_list"])
    for number in range(4, 8):
        steps = [sum(points[number][k] != old[k] for k in old) for old in points[:number]]
        assert min(steps) == 1


def test_search_scores_with_the_rows_weights_and_not_the_classes():
    labels, weights = np.where(np.arange(300) < 200, LABELS, LABELS[::-1]), np.arange(300) < 200
    search = se.MicroTCClassifier(n_trials=1, scoring="accuracy")
    plain = clone(search).fit(TEXTS, labels).best_score_
    assert plain * 300 == pytest.approx(round(plain * 300))
    assert search.fit(TEXTS, labels, sample_weight=weights + 1e-6).best_score_ > plain + 0.05


@pytest.mark.parametrize("labels", [LABELS, LABELS == "Hotel"])
def test_the_solver_finds_liblinears_solution(labels, monkeypatch):
    monkeypatch.setattr(_linear, "_TOLERANCE", 1e-4)
    weights = np.arange(300) % 3 + 0.5
    ours = se.MicroTCClassifier(token_list=[-1, 3], del_punc=True, C=1.0, class_weight=None)
    theirs = make_pipeline(se.MicroTCVectorizer(token_list=[-1, 3]), LinearSVC(tol=1e-6))
    expected = theirs.fit(TEXTS, labels, linearsvc__sample_weight=weights).decision_function(NEW)
    np.testing.assert_allclose(
        ours.fit(TEXTS, labels, weights).decision_function(NEW), expected, atol=2e-3
    )


@pytest.mark.parametrize("make", [se.MicroTCClassifier, se.NBSVMClassifier])
def test_hundreds_of_classes_are_stored_sparsely_at_little_cost(make, monkeypatch):
    topics = Topics(240, 0)
    train, test = topics.sample([4] * 240), topics.sample([4] * 240)
    small = pickle.loads(pickle.dumps(make().fit(*train)))
    monkeypatch.setattr(_linear, "_MOST_DENSE_CLASSES", 1000)
    dense = make().fit(*train)
    assert small.score(*test) > dense.score(*test) - 0.03
    assert len(pickle.dumps(small)) < len(pickle.dumps(dense)) / 3
