"""What a user would assemble, or pick, instead of this library."""

import tempfile
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin, clone
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

TOKENS = [-2, -1, 2, 3, 4]


class MicroTC(TransformerMixin, BaseEstimator):
    def __init__(self, options=None):
        self.options = options

    def fit(self, X, y):
        from microtc import TextModel

        documents = [{"text": text, "klass": label} for text, label in zip(X, y, strict=True)]
        self.model_ = TextModel(**self.options).fit(documents)
        return self

    def transform(self, X):
        return self.model_.transform(X)


def microtc_svm(**options):
    options = options or {"token_list": TOKENS, "del_punc": False}
    return make_pipeline(MicroTC(options), LinearSVC(C=0.2, class_weight="balanced"))


class FastText(ClassifierMixin, BaseEstimator):
    """The library with settings like our defaults or, given seconds, with its own autotune."""

    def __init__(self, autotune_seconds=0):
        self.autotune_seconds = autotune_seconds

    def fit(self, X, y):
        import fasttext

        self.classes_, codes = np.unique(y, return_inverse=True)
        lines = [f"__label__{c} {t}" for c, t in zip(codes, self._clean(X), strict=True)]
        lines = [lines[i] for i in np.random.default_rng(0).permutation(len(lines))]
        with tempfile.TemporaryDirectory() as folder:
            train, valid = Path(folder, "train"), Path(folder, "valid")
            if self.autotune_seconds:
                lines, held = train_test_split(lines, test_size=0.2, random_state=0)
                valid.write_text("\n".join(held), "utf-8")
                settings = {
                    "autotuneValidationFile": str(valid),
                    "autotuneDuration": self.autotune_seconds,
                }
            else:
                many = len(self.classes_) > 16
                epoch = int(np.clip((40_000 if many else 10_000) / len(lines), 2, 100))
                settings = {"epoch": epoch, "lr": 1.0, "dim": 32 if many else 16}
                settings |= {"minn": 3, "maxn": 5, "wordNgrams": 2, "bucket": 300_000}
            train.write_text("\n".join(lines), "utf-8")
            self.model_ = fasttext.train_supervised(str(train), thread=1, verbose=0, **settings)
        return self

    def decision_function(self, X):
        labels, values = self.model_.predict(self._clean(X), k=-1)
        scores = np.zeros((len(X), len(self.classes_)))
        for row, (names, probabilities) in enumerate(zip(labels, values, strict=True)):
            scores[row, [int(name[9:]) for name in names]] = probabilities
        return scores

    def predict(self, X):
        return self.classes_[self.decision_function(X).argmax(axis=1)]

    def _clean(self, X):
        return [" ".join(text.lower().split()) for text in X]


class ByHand(ClassifierMixin, BaseEstimator):
    """microtc with LinearSVC, and fastText, under XGBoost with five folds.

    It is one member short of "fast", which flatters its times.
    """

    def fit(self, X, y):
        from xgboost import XGBClassifier

        X = np.array(X, dtype=object)
        self.classes_, codes = np.unique(y, return_inverse=True)
        members, rows, scores = [microtc_svm(), FastText()], [], []
        for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(X, codes):
            self.members_ = [clone(member).fit(X[train], codes[train]) for member in members]
            rows.append(test)
            scores.append(self._scores(X[test]))
        self.members_ = [member.fit(X, codes) for member in members]
        self.final_ = XGBClassifier().fit(np.vstack(scores), codes[np.concatenate(rows)])
        return self

    def predict(self, X):
        return self.classes_[self.final_.predict(self._scores(X))]

    def _scores(self, X):
        columns = []
        for member in self.members_:
            own = member.decision_function(X).reshape(len(X), -1)
            if own.shape[1] > 1:  # A small fold may have missed a class.
                full = np.full((len(X), len(self.classes_)), own.min())
                full[:, member.classes_] = own
                own = full
            columns.append(own)
        return np.hstack(columns)


class SentenceVectors(TransformerMixin, BaseEstimator):
    def __init__(self, model):
        self.model = model

    def fit(self, X, y=None):
        from sentence_transformers import SentenceTransformer

        self.encoder_ = SentenceTransformer(self.model)
        return self

    def transform(self, X):
        return self.encoder_.encode(list(X))


class SetFit(ClassifierMixin, BaseEstimator):
    """SetFit with 20 pairs for each text, as in its paper, but at most `max_steps` of 16 pairs."""

    def __init__(self, model, max_steps=200):
        self.model = model
        self.max_steps = max_steps

    def fit(self, X, y):
        from datasets import Dataset
        from setfit import SetFitModel, Trainer, TrainingArguments

        self.classes_, codes = np.unique(y, return_inverse=True)
        self.model_ = SetFitModel.from_pretrained(self.model)
        with tempfile.TemporaryDirectory() as folder:
            arguments = TrainingArguments(
                output_dir=folder,
                num_iterations=20,
                max_steps=min(self.max_steps, len(X) * 40 // 16),
                save_strategy="no",
                report_to="none",
                show_progress_bar=False,
            )
            rows = Dataset.from_dict({"text": list(X), "label": codes.tolist()})
            Trainer(model=self.model_, args=arguments, train_dataset=rows).train()
        return self

    def predict(self, X):
        return self.classes_[self.model_.predict(list(X), as_numpy=True)]
