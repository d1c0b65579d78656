"""The promises that every estimator makes."""

import inspect
import pickle
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_checks, get_tags
from support import CLASSIFIERS, ESTIMATORS, LABELS, NEW, TEXTS, UNTIDY, X, Y, assert_same, output

import stackensemble as se


@cache
def _fitted(name, encoder):
    return ESTIMATORS[name](encoder).fit(X, Y)


@pytest.fixture(params=ESTIMATORS)
def model(request, encoder):
    """A fitted estimator, which tests must not change."""
    return _fitted(request.param, encoder)


@pytest.fixture(params=CLASSIFIERS)
def classifier(request, encoder):
    return _fitted(request.param, encoder)


def test_every_public_estimator_is_registered():
    public = {value for value in vars(se).values() if isinstance(value, type)}
    assert {type(make("model")) for make in ESTIMATORS.values()} == public


@pytest.mark.parametrize(
    "check",
    [
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_no_attributes_set_in_init",
        "check_get_params_invariance",
        "check_set_params",
        "check_mixin_order",
        "check_valid_tag_types",
        "check_do_not_raise_errors_in_init_or_set_params",
    ],
)
def test_data_free_checks_of_scikit_learn(model, check):
    getattr(estimator_checks, check)(type(model).__name__, clone(model))


def test_unfitted_use_is_refused_unless_nothing_is_learnt(model):
    if get_tags(model).requires_fit:
        with pytest.raises(NotFittedError):
            output(clone(model), NEW)
    else:
        assert_same(output(clone(model), NEW), output(model, NEW))


def test_a_fit_repeats_and_leaves_parameters_alone(model):
    se.clear_cache()
    twin = clone(model)
    before = twin.get_params(deep=False)
    assert twin.fit(X, Y) is twin
    assert all(value is before[name] for name, value in twin.get_params(deep=False).items())
    assert_same(output(twin, NEW), output(model, NEW), atol=0)


@pytest.mark.parametrize(
    "container",
    [
        tuple,
        np.array,
        lambda texts: np.array(texts, dtype=object)[:, None],
        lambda texts: pd.Series(texts, index=range(len(texts), 0, -1)),
        lambda texts: pd.Series(texts, dtype="category"),
        lambda texts: pd.DataFrame({"text": texts}),
        pl.Series,
        lambda texts: pl.DataFrame({"text": texts}),
    ],
)
def test_containers_give_the_same_answers(model, container):
    assert_same(output(model, container(NEW)), output(model, NEW))


@pytest.mark.parametrize("library", [pd, pl])
def test_fitting_on_a_frame(model, library):
    order = np.random.default_rng(0).permutation(len(X))
    frame, labels = library.DataFrame({"text": X}), library.Series(Y.tolist())
    if library is pd:
        frame.index, labels.index = order, order[::-1]
    assert_same(output(clone(model).fit(frame, labels), NEW), output(model, NEW))


def test_missing_cells_are_empty_and_numbers_are_digits(model):
    cells = [None, np.nan, pd.NA, pd.NaT, 42, 42.0, 3.5]
    expected = output(model, ["", "", "", "", "42", "42", "3.5"])
    assert_same(output(model, cells), expected)
    assert_same(output(model, pd.Series([np.nan, 42])), expected[[0, 4]])
    assert_same(output(model, pl.Series([None, "42"])), expected[[0, 4]])


@pytest.mark.parametrize(
    "bad",
    [
        "text",
        np.ones((60, 3)),
        np.ones((60, 1)),
        sparse.eye_array(60),
        {"a": 1},
        iter(X),
        None,
        pd.DataFrame({"a": X, "b": X}),
        [[1, 2]] * 60,
    ],
)
def test_bad_texts_are_told_what_to_pass(model, bad):
    for call in (lambda: output(model, bad), lambda: clone(model).fit(bad, Y)):
        with pytest.raises(ValueError, match="Pass a list"):
            call()


def test_an_enormous_text_is_refused(model):
    texts = [*X[1:], "a" * 1_000_001]
    for call in (lambda: output(model, texts), lambda: clone(model).fit(texts, Y)):
        with pytest.raises(ValueError, match="limit is 1,000,000"):
            call()


def test_an_empty_batch(model):
    assert output(model, []).shape == (0, *output(model, NEW).shape[1:])


def test_untidy_training_texts(model):
    fitted = clone(model).fit(UNTIDY + X[len(UNTIDY) :], Y)
    result = output(fitted, UNTIDY)
    assert len(result) == len(UNTIDY)
    assert result.dtype == object or np.isfinite(result).all()


@settings(max_examples=8)
@given(texts=st.lists(st.text(max_size=30) | st.sampled_from(NEW), min_size=2, max_size=5))
def test_an_answer_does_not_depend_on_its_batch(model, texts):
    alone = np.concatenate([output(model, [text]) for text in texts])
    se.clear_cache()
    assert_same(output(model, texts + NEW * 3)[: len(texts)], alone)


@settings(max_examples=8)
@given(text=st.sampled_from(NEW), space=st.text(" \t\n\r\xa0\u2003\u2028", min_size=1, max_size=3))
def test_composition_and_stray_characters_do_not_matter(model, text, space):
    if isinstance(model, se.MicroTCVectorizer):
        return  # It stays exactly microtc's.
    noisy = "\ufeff" + space + unicodedata.normalize("NFD", text).replace(" ", space) + "\u200b"
    assert_same(output(model, [noisy.replace("e", "e\u200d")]), output(model, [text]))


def test_threads_can_predict_at_once(model):
    batches = [[f"{text} {i}" for text in NEW] for i in range(8)]
    expected = [output(model, batch) for batch in batches]
    se.clear_cache()
    with ThreadPoolExecutor(4) as pool:
        for got, wanted in zip(
            pool.map(lambda b: output(model, b), batches), expected, strict=True
        ):
            assert_same(got, wanted)


def test_every_parameter_is_checked(model):
    for name in inspect.signature(type(model)).parameters:
        with pytest.raises(ValueError, match=f"The '{name}' parameter of .* must be"):
            clone(model).set_params(**{name: object()}).fit(X, Y)


def test_a_fit_that_fails_at_its_very_end_keeps_the_earlier_one(model, monkeypatch):
    def fail(_):
        raise KeyboardInterrupt

    fitted = pickle.loads(pickle.dumps(model))
    with monkeypatch.context() as patch:
        patch.setattr("stackensemble._core.base.is_frame", fail)  # Asked once all is learnt.
        with pytest.raises(KeyboardInterrupt):
            fitted.fit(TEXTS[100:150], np.where(LABELS[100:150] == "Hotel", "Hotel", "other"))
    assert_same(output(fitted, NEW), output(model, NEW), atol=0)


def test_its_source_can_be_read(model):
    assert inspect.getsource(type(model)).startswith(f"class {type(model).__name__}(")


def test_a_differently_named_column_is_refused(model):
    fitted = clone(model).fit(pd.DataFrame({"text": X}), Y)
    with pytest.raises(ValueError, match=r"column 'author'.*fitted on 'text'"):
        output(fitted, pd.DataFrame({"author": NEW}))


def test_no_training_text_is_in_a_pickle(model):
    stored = pickle.dumps(model).lower()
    phrases = [" ".join(text.lower().split()[3:8]) for text in X]
    assert not any(p.encode(code) in stored for p in phrases for code in ("utf-8", "utf-32-le"))


@pytest.mark.parametrize(
    "text", ["我叫王小明住在北京服务很差", "ร้านนี้อาหารอร่อยมากและพนักงานบริการดีมาก"]
)
def test_nor_is_a_text_without_spaces(model, text):
    if isinstance(model, se.MicroTCVectorizer):
        pytest.skip("Its vocabulary is microtc's, in which such a text is one word.")
    assert text.encode() not in pickle.dumps(clone(model).fit([text] * 3 + X[3:], Y))


@pytest.mark.parametrize(
    "labels",
    [
        Y,
        Y == "Hotel",
        np.where(Y == "Hotel", -7, 30),
        pd.factorize(Y)[0] / 2,
        pd.Series(Y, dtype="category"),
        pd.Series(Y == "Hotel", dtype="boolean"),
        [f"two words\n{label}" for label in Y],
    ],
)
def test_labels_come_back_and_the_three_answers_agree(classifier, labels):
    fitted = clone(classifier).fit(X, labels)
    given = np.asarray(labels).tolist()
    assert fitted.classes_.tolist() == sorted(set(given))
    predicted = fitted.predict(NEW)
    assert {type(label) for label in predicted.tolist()} == {type(given[0])}
    decision, probabilities = fitted.decision_function(NEW), fitted.predict_proba(NEW)
    assert decision.ndim == (1 if len(fitted.classes_) == 2 else 2)
    winners = (decision > 0).astype(int) if decision.ndim == 1 else decision.argmax(axis=1)
    assert predicted.tolist() == fitted.classes_[winners].tolist()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    offsets = getattr(fitted, "offsets_", 0)
    assert (np.log(probabilities) + offsets).argmax(axis=1).tolist() == winners.tolist()
    assert fitted.score(NEW, predicted) == 1


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (None, "y is None"),
        ([None, *Y[1:]], "missing in 1 of 60 rows"),
        ([" ", *Y[1:]], "missing in 1 of 60 rows"),
        ([np.nan] + [1.0, 2.0] * 29 + [1.0], "missing"),
        (["a"] * 60, "only one class"),
        ([1, "a"] * 30, "mixes"),
        (Y[:10], "10 rows"),
        (np.c_[Y, Y], "MultiOutputClassifier"),
    ],
)
def test_bad_labels(classifier, labels, message):
    with pytest.raises(ValueError, match=message):
        clone(classifier).fit(X, labels)


@pytest.mark.parametrize(
    ("texts", "labels", "message"),
    [
        (Y, X, "swapped"),
        (["", " ", None, "\u200b"], [0, 1, 0, 1], "Every text in X is empty"),
        (X, np.linspace(1, 5, 60).round(1), "looks continuous"),
    ],
)
def test_data_that_cannot_be_meant(classifier, texts, labels, message):
    with pytest.raises(ValueError, match=message):
        clone(classifier).fit(texts, labels)


def test_an_id_column_is_refused(classifier):
    with pytest.raises(ValueError, match="is it an id"):
        clone(classifier).fit(X * 3, range(180))


def test_scoring_against_labels_of_another_type(classifier):
    with pytest.raises(ValueError, match="of different types: 0 and 'Attractive'"):
        classifier.score(X, range(len(X)))


def test_near_twin_labels_are_named(classifier):
    with pytest.warns(UserWarning, match=r"\['Hotel', 'hotel '\]"):
        clone(classifier).fit(X, ["hotel ", *Y[1:]])


@pytest.mark.parametrize(
    ("texts", "labels"),
    [
        (X, ["Lonely", *Y[1:]]),
        (["good", "bad"], [1, 0]),
        (["same"] * 6, [0, 1, 2] * 2),
    ],
    ids=["a class of one row", "two rows", "all alike"],
)
def test_scant_data(classifier, texts, labels):
    probabilities = clone(classifier).fit(texts, labels).predict_proba(NEW)
    assert probabilities.shape == (len(NEW), len(set(labels)))
    assert np.isfinite(probabilities).all()


def test_sample_weights_move_the_answer(classifier):
    def hotel_probability(weight):
        fitted = clone(classifier).fit(X, Y, sample_weight=np.where(Y == "Hotel", weight, 1.0))
        return fitted.predict_proba(NEW)[:, 1].mean()

    if getattr(classifier, "class_weight", None):
        classifier = clone(classifier).set_params(class_weight=None)
    assert hotel_probability(10) > hotel_probability(0.1)
    with pytest.raises(ValueError, match="sample_weight"):
        hotel_probability(-1)
