"""Distilling, and rejecting."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from support import Recorder, Topics, run_python

import stackensemble as se

TOPICS = Topics(12, 0)
X, Y = TOPICS.sample([4] * 12)
PILE, _ = TOPICS.sample([40] * 12)
TEST = TOPICS.sample([100] * 12)


class Oracle(ClassifierMixin, BaseEstimator):
    """Knows each class's words. Outside the labelled texts it is off by `slip` classes."""

    def __init__(self, slip=0):
        self.slip = slip

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict(self, texts):
        counts = [[sum(w in own for w in text.split()) for own in TOPICS.own] for text in texts]
        return (np.argmax(counts, axis=1) + self.slip * ~np.isin(texts, X)) % 12


def test_the_student_learns_from_a_good_teacher_and_not_from_a_bad_one():
    alone = se.NBSVMClassifier().fit(X, Y).score(*TEST)
    good, bad = (
        se.DistilledClassifier(Oracle(slip), se.NBSVMClassifier()).fit(X, Y, X_unlabeled=PILE)
        for slip in (0, 1)
    )
    assert good.trust_ > 0 == bad.trust_
    assert good.score(*TEST) > alone + 0.1
    assert bad.score(*TEST) == alone
    assert good.scores_["student"] > good.scores_["student alone"] + 0.1


def test_scores_come_from_labels_that_no_model_saw():
    noise = np.random.default_rng(0).permutation(Y)
    model = se.DistilledClassifier(se.NBSVMClassifier(), se.NBSVMClassifier())
    assert max(model.fit(X, noise, X_unlabeled=X + PILE).scores_.values()) < 0.3


def test_the_pickle_opens_without_torch(encoder, tmp_path):
    teacher = se.BertEmbeddingClassifier(encoder).fit(X, Y)
    model = se.DistilledClassifier(teacher).fit(X, Y, X_unlabeled=PILE[:50])
    (tmp_path / "model").write_bytes(stored := pickle.dumps(model))
    assert b"word_embeddings" not in stored
    code = """
import pickle, sys
print(pickle.load(open(sys.argv[1], "rb")).predict([sys.argv[2]])[0])
assert not {"torch", "transformers"} & set(sys.modules)
"""
    assert run_python(code, tmp_path / "model", X[0]).stdout.strip() == str(model.predict(X[:1])[0])


def test_distilling_frames_and_tags_in_a_search():
    frame, pile = (pd.DataFrame({"text": texts, "n": 1}) for texts in (X, PILE[:60]))
    tags = np.c_[Y < 6, Y % 2 == 0]
    teacher = se.make_ensemble(columns="text", fasttext="drop", cv=2)
    search = GridSearchCV(se.DistilledClassifier(teacher), {"teacher__stack__nbsvm__C": [1]}, cv=2)
    search.set_params(scoring="f1_micro", error_score="raise").fit(frame, tags, X_unlabeled=pile)
    assert (search.predict(frame) == tags).mean() > 0.8


def noisy(sizes):
    texts, labels = TOPICS.sample(sizes)
    hard = TOPICS.generator.random(len(texts)) < 0.3
    return [TOPICS.text() if is_hard else t for t, is_hard in zip(texts, hard, strict=True)], labels


@pytest.mark.parametrize(
    "estimator", [se.make_ensemble(), make_pipeline(TfidfVectorizer(), LinearSVC(random_state=0))]
)
def test_the_target_accuracy_holds_on_new_rows(estimator):
    router = se.RejectOptionClassifier(estimator, 0.95, reject_label=-1).fit(*noisy([150] * 12))
    texts, labels = noisy([300] * 12)
    said = router.predict(texts)
    assert said.dtype.kind == "i"
    assert 0.94 <= (said == labels)[said >= 0].mean() < 0.99  # Its standard error is 0.005.
    assert (said >= 0).mean() == pytest.approx(router.coverage_, abs=0.05)
    assert router.coverage_ > (0.35 if hasattr(estimator, "predict_proba") else 0.1)


def test_a_stack_is_not_fitted_again(spy):
    fits = spy(se.StackingXGBClassifier, "fit")
    se.RejectOptionClassifier(se.make_ensemble(), 0.2).fit(X, Y)
    assert len(fits) == 1


def test_a_target_that_cannot_be_met():
    with pytest.warns(UserWarning, match="0.9 cannot be met"):
        router = se.RejectOptionClassifier(Recorder(), 0.9, "ask").fit(X, Y)
    assert (router.coverage_, set(router.predict(X))) == (0, {"ask"})


def test_unlabelled_rows_need_the_text_columns():
    model = se.DistilledClassifier(se.make_ensemble(columns="text"))
    with pytest.raises(ValueError, match=r"lacks the columns \['text'\]"):
        model.fit(pd.DataFrame({"text": X, "n": 1}), Y, pd.DataFrame({"Text": PILE, "n": 1}))


def test_a_router_in_a_pipeline_is_explained_by_its_estimator():
    router = make_pipeline(
        se.TextNormalizer(), se.RejectOptionClassifier(se.NBSVMClassifier(), 0.1)
    )
    words = se.inspection.explain(router.fit(X, Y), pd.DataFrame({"t": X[:1]}, dtype="category"))
    assert (words.word.tolist(), set(words.label)) == (X[0].split(), {Y[0]})


def test_a_frozen_teacher_is_judged_only_on_rows_that_it_has_not_seen():
    """The labels are noise, so it knows only those of its own rows."""
    texts, labels = PILE[::2], np.random.default_rng(0).integers(12, size=240)
    teacher = FrozenEstimator(se.NBSVMClassifier().fit(texts[:110], labels[:110]))
    model = se.DistilledClassifier(teacher, se.NBSVMClassifier(), scoring="accuracy")
    found = model.fit(texts, labels, X_unlabeled=X).scores_["teacher"]
    assert found == pytest.approx(teacher.score(texts[110:], labels[110:]))


def test_a_member_that_is_taken_out_of_a_stack_knows_its_rows():
    texts, labels = PILE[::2], np.random.default_rng(0).integers(3, size=240)
    stack = se.StackingXGBClassifier([("nb", se.NBSVMClassifier())]).fit(texts[:90], labels[:90])
    frozen = FrozenEstimator(stack.named_estimators_["nb"])
    held = se.StackingXGBClassifier([("old", frozen)]).fit(texts, labels).held_out_predictions()
    assert held.index.min() == 90


def test_a_student_gives_one_probability_for_each_tag():
    student = make_pipeline(TfidfVectorizer(), KNeighborsClassifier(1))
    tags = np.column_stack([Y < 6, Y % 2, Y == 3]).astype(int)
    model = se.DistilledClassifier(se.NBSVMClassifier(), student).fit(X, tags)
    np.testing.assert_array_equal(model.predict_proba(X), tags)


@pytest.mark.parametrize(
    "wrap", [se.RejectOptionClassifier, lambda model: se.DistilledClassifier(model, model)]
)
@pytest.mark.filterwarnings("ignore:A 'target_accuracy'")
def test_wrappers_give_probabilities_for_a_numbered_column(wrap):
    reader = make_column_transformer((TfidfVectorizer(), "text"))
    frame = pd.DataFrame({"text": X})
    model = wrap(make_pipeline(reader, KNeighborsClassifier(2))).fit(frame, Y)
    numbered = frame.set_axis(["0"], axis=1)
    np.testing.assert_array_equal(model.predict_proba(numbered), model.predict_proba(frame))
