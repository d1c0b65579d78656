"""Unsupervised subword vectors: the HiText of Team Swift's SentiMix system."""

import os
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.preprocessing import normalize
from sklearn.utils.validation import check_is_fitted

from .._core.base import Estimator, atomic
from .._core.params import BOOLEAN, NONE, PATH, Rule, check_params, integer, one_of
from .._core.shared import share
from .._core.validation import chunks
from .._reuse.fingerprint import digest, file_state
from .._reuse.store import Store
from ..features.subwords import END_OF_TEXT, Layout, defuse
from ..text.tidying import check_texts
from ..text.words import split_marks
from . import _fasttext_library as library
from ._fasttext_model import RULES, bucket_count, check_lengths

#: By default, there are enough epochs to read so many words in all, within these bounds.
_WORDS_TO_READ, _FEWEST_EPOCHS, MOST_EPOCHS = 2_000_000, 5, 30
_MOST_BUCKETS = 200_000
#: A longer run of letters is a sentence in a script without spaces, and is not kept readable.
_LONGEST_WORD = 24


def _script(name: Any) -> Any:
    """A search for the letters of a Unicode script, or None if there is no such script."""
    import regex

    try:
        is_word = isinstance(name, str) and name.isalpha()
        return regex.compile(rf"\p{{Script={name}}}").search if is_word else None
    except regex.error:
        return None


class FastTextEmbedder(TransformerMixin, Estimator):
    """Learn word vectors from unlabelled text, with a vector for any unseen spelling.

    To train once and use the vectors in every fold, either name a ``corpus`` file, or fit the
    embedder yourself. It then stays fitted inside `BiLSTMClassifier`, and anywhere in a member
    of one of this package's ensembles.

    Parameters
    ----------
    corpus : path, default=None
        A UTF-8 file with one text a line. `fit` then learns from it and not from X, and its
        clones reuse the result. The text itself is never stored.
    drop_script : str, default=None
        Leave out of training the texts whose letters are all in this Unicode script, such as
        "devanagari".
    lowercase : bool, default=True
        Ignore case.
    model : {"skipgram", "cbow"}, default="skipgram"
        fastText's training method.
    dim, epoch, lr, ws, minCount, minn, maxn
        fastText's parameters of these names.
    bucket : int, default=None
        Hash buckets for subwords. None sizes them to the corpus.

    Attributes
    ----------
    words_ : list of str
        The vocabulary's words of up to 24 characters, most frequent first.

    Examples
    --------
    >>> from stackensemble import FastTextEmbedder
    >>> from stackensemble.datasets import load_sample_reviews
    >>> embedder = FastTextEmbedder(dim=8, epoch=1).fit(load_sample_reviews().data)
    >>> embedder.word_vectors(["hotel", "hoteeel"]).shape
    (2, 8)
    """

    _stored = ("layout_", "spellings_", "vectors_")
    _rules: ClassVar[dict[str, Rule]] = RULES | {
        "corpus": Rule("a file's path (pass a list of texts to fit)", PATH.accepts) | NONE,
        "drop_script": Rule("the name of a Unicode script", _script) | NONE,
        "lowercase": BOOLEAN,
        "model": one_of("skipgram", "cbow"),
        "dim": integer(1),
        "ws": integer(1),
    }
    _is_pinned = False

    def __init__(
        self,
        corpus: str | os.PathLike[str] | None = None,
        *,
        drop_script: str | None = None,
        lowercase: bool = True,
        model: str = "skipgram",
        dim: int = 100,
        epoch: int | None = None,
        lr: float = 0.05,
        ws: int = 5,
        minCount: int = 2,
        minn: int = 3,
        maxn: int = 6,
        bucket: int | None = None,
    ) -> None:
        self.corpus = corpus
        self.drop_script = drop_script
        self.lowercase = lowercase
        self.model = model
        self.dim = dim
        self.epoch = epoch
        self.lr = lr
        self.ws = ws
        self.minCount = minCount
        self.minn = minn
        self.maxn = maxn
        self.bucket = bucket

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Learn the vectors from ``corpus`` if it is set, and otherwise from the texts X."""
        return self if self._is_pinned else self._fit(X, Store())

    @atomic
    def _fit(self, X: Any, store: Store) -> Self:
        if self.corpus is None:
            self.layout_, self.spellings_, vectors = self._train(check_texts(X))
        else:
            key = digest(self.get_params(), file_state(self.corpus))
            self.layout_, self.spellings_, vectors = store.fetch(
                key, lambda: self._train(self._read_corpus())
            )
        self.vectors_ = share(vectors)
        return self

    def _keep_pretrained(self, fitted: Any) -> None:
        """Take another's vectors, and keep them through `fit` and `clone`."""
        self.layout_, self.spellings_ = fitted.layout_, fitted.spellings_
        self.vectors_, self._is_pinned = fitted.vectors_, True

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        if self._is_pinned:
            twin._keep_pretrained(self)
        return twin

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Vectors that were kept for an ensemble will then be learnt again."""
        if params and self._is_pinned:
            self.__dict__ = vars(self._blank()) | {"_is_pinned": False}
        return super().set_params(**params)

    def _read_corpus(self) -> list[str]:
        assert self.corpus is not None
        lines = Path(self.corpus).read_text("utf-8-sig").split("\n")
        return list(filter(None, check_texts(lines)))

    def _train(self, texts: list[str]) -> tuple[Layout, str, np.ndarray]:
        if inside := _script(self.drop_script):
            texts = [
                text
                for text in texts
                if not inside(text) or any(c.isalpha() and not inside(c) for c in set(text))
            ]
        if not any(texts):
            raise ValueError("There is no text to learn vectors from.")
        check_lengths(self.minn, self.maxn)
        lines = self._lines(texts)
        n_words = sum(line.count(" ") + 1 for line in lines)
        layout, words, vectors = library.train_vectors(
            lines,
            epoch=self.epoch
            or int(np.clip(_WORDS_TO_READ // n_words, _FEWEST_EPOCHS, MOST_EPOCHS)),
            minCount=min(self.minCount, len(lines)),  # So the vocabulary is never empty.
            bucket=self.bucket or bucket_count(lines, most=_MOST_BUCKETS),
            **{name: getattr(self, name) for name in ("model", "dim", "lr", "ws", "minn", "maxn")},
        )
        words = [word for word in words if word != END_OF_TEXT and len(word) <= _LONGEST_WORD]
        return layout, " ".join(words), vectors

    def _lines(self, texts: list[str]) -> list[str]:
        texts = [text.lower() for text in texts] if self.lowercase else texts
        return list(map(defuse, split_marks(texts)))

    @property
    def words_(self) -> list[str]:
        return self.spellings_.split()

    def word_vectors(self, words: Any) -> np.ndarray:
        """Give the vector of each word, seen or not, in shape (n_words, dim)."""
        check_is_fitted(self)
        words = [defuse(word.lower() if self.lowercase else word) for word in check_texts(words)]
        vectors = np.empty((len(words), self.vectors_["array"].shape[1]), dtype=np.float32)
        for chunk in chunks(words):
            rows = self.layout_.word_rows(words[chunk]).rescale(np.empty(0), binary=False, norm=1)
            vectors[chunk] = rows.dot(self.vectors_["array"])
        return vectors

    def sequences(self, X: Any) -> tuple[np.ndarray, list[list[int]]]:
        """Give a table of word vectors and, for each text, the rows of its words in order.

        A text without words gets one row, of zeros.
        """
        ids = {"": 0}
        tokens = [
            [ids.setdefault(word, len(ids)) for word in line.split()] or [0]
            for line in self._lines(check_texts(X))
        ]
        return self.word_vectors(list(ids)), tokens

    def transform(self, X: Any) -> np.ndarray:
        """Give each text the mean of its words' unit vectors, in shape (n_texts, dim)."""
        check_is_fitted(self)
        X = self._with_fitted_names(X)
        texts = check_texts(X)
        means = np.empty((len(texts), self.vectors_["array"].shape[1]), dtype=np.float32)
        for chunk in chunks(texts):
            table, tokens = self.sequences(texts[chunk])
            table = normalize(table)
            means[chunk] = [table[rows].mean(axis=0) for rows in tokens]
        return means

    def nearest_neighbors(self, word: str, k: int = 10) -> list[tuple[str, float]]:
        """List the k other words of the vocabulary that are closest, with their cosines."""
        check_params("nearest_neighbors", {"k": integer(1)}, {"k": k})
        query = normalize(self.word_vectors([word]))[0]
        (itself,) = self._lines(check_texts([word]))
        others = [other for other in self.words_ if other != itself]
        cosines = normalize(self.word_vectors(others)) @ query
        return [(others[i], float(cosines[i])) for i in np.argsort(-cosines)[:k]]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns of `transform`."""
        check_is_fitted(self)
        return np.array([f"fasttext{i}" for i in range(self.vectors_["array"].shape[1])], object)
