"""scikit-learn's common checks, through an adapter that spells each row of numbers as a text."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin, clone
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import estimator_checks_generator
from sklearn.utils.validation import check_is_fitted, validate_data
from support import small_fasttext

import stackensemble as se

EXCEPTIONS = {
    "check_array_api_input": "Texts are not arrays of numbers.",
    "check_sample_weight_equivalence_on_dense_data": "Repeated rows are copies, and not weights.",
    "check_supervised_y_2d": "A one-column y, as from a frame, is accepted without a warning.",
}


class Spelt(BaseEstimator):
    """Checks the numbers itself, and leaves y, the weights and all answers to the estimator."""

    def __init__(self, estimator=None):
        self.estimator = estimator

    def _texts(self, X, reset=False):
        if not reset:
            check_is_fitted(self)
        X = validate_data(self, X, reset=reset).astype(float)
        return [
            " ".join(
                f"{chr(0x4E00 + j)}{_letters(x * s)}{t}"
                for j, x in enumerate(row)
                for s, t in _SCALES
            )
            for row in X
        ]


_SCALES = [(0.5, "x"), (1, "y"), (2, "z")]


def _letters(number):
    return "".join(chr(ord(c) + 50) for c in str(int(np.floor(number))).replace("-", "<"))


class SpeltClassifier(ClassifierMixin, Spelt):
    def fit(self, X, y, sample_weight=None):
        self.model_ = clone(self.estimator).fit(self._texts(X, True), y, sample_weight)
        self.classes_ = self.model_.classes_
        return self

    def predict(self, X):
        return self._ask("predict", X)

    def predict_proba(self, X):
        return self._ask("predict_proba", X)

    def decision_function(self, X):
        return self._ask("decision_function", X)

    def _ask(self, method, X):
        texts = self._texts(X)
        return getattr(self.model_, method)(texts)

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.classifier_tags = get_tags(self.estimator).classifier_tags
        return tags


class SpeltTransformer(TransformerMixin, Spelt):
    def fit(self, X, y=None):
        self.model_ = clone(self.estimator).fit(self._texts(X, True))
        return self

    def transform(self, X):
        texts = self._texts(X)
        return self.model_.transform(texts)


WORDS = se.NBSVMClassifier(token_list=[-1])
# A tuned rule moves predict and not predict_proba, on purpose, so the stack runs without one.
ADAPTERS = [
    SpeltClassifier(WORDS),
    SpeltClassifier(se.MicroTCClassifier(token_list=[-1])),
    SpeltClassifier(small_fasttext(maxn=0, epoch=50)),
    SpeltClassifier(se.SubsetBaggingWrapper(WORDS, 2)),
    SpeltClassifier(se.StackingXGBClassifier([("nb", WORDS)], cv=2, tune_rule=False)),
    SpeltTransformer(se.MicroTCVectorizer()),
    SpeltTransformer(se.RuleFeatures()),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("adapter", ADAPTERS, ids=lambda a: type(a.estimator).__name__)
def test_common_checks(adapter):
    failures, n_run = {}, 0
    for estimator, check in estimator_checks_generator(adapter):
        name = check.func.__name__
        if name not in EXCEPTIONS:
            n_run += 1
            try:
                check(estimator)
            except Exception as error:
                failures[name] = repr(error)[:300]
    assert n_run > 35
    assert not failures, "\n".join(map(str, failures.items()))
