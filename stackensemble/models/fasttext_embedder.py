"""Unsupervised subword vectors: the HiText of Team Swift's SentiMix system."""

import os
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.preprocessing import normalize
from sklearn.utils.validation import check_is_fitted

from .._base import Estimator, atomic, chunks
from .._cache import active_cache
from .._identity import digest, file_state
from .._params import BOOLEAN, NONE, PATH, Rule, check_params, integer, one_of
from .._shared import share
from .._validation import check_texts
from ..text._patterns import compiled, is_script, script_pattern, split_marks
from . import _fasttext_library as library
from ._subwords import END_OF_TEXT, defuse, word_sums

#: A longer run of letters is a sentence in a script without spaces, and is not kept readable.
_LONGEST_WORD = 24


class FastTextEmbedder(TransformerMixin, Estimator):
    """Learn word vectors from unlabelled text, with a vector for any unseen spelling.

    To train once and use the vectors in every fold, either name a ``corpus`` file, or fit the
    embedder yourself and give it to `BiLSTMClassifier`, where it stays fitted through `clone`.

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

    _rules: ClassVar[dict[str, Rule]] = library.RULES | {
        "corpus": Rule("a file's path (pass a list of texts to fit)", PATH.accepts) | NONE,
        "drop_script": Rule("the name of a Unicode script", is_script) | NONE,
        "lowercase": BOOLEAN,
        "model": one_of("skipgram", "cbow"),
        "dim": integer(1),
        "ws": integer(1),
    }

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

    @atomic
    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Learn the vectors from ``corpus`` if it is set, and otherwise from the texts X."""
        if self.corpus is None:
            self.layout_, self.spellings_, vectors = self._train(check_texts(X))
        else:
            self.layout_, self.spellings_, vectors = active_cache().fetch(
                digest(self, file_state(self.corpus)), lambda: self._train(self._read_corpus())
            )
        self.vectors_ = share(vectors)
        return self

    def _read_corpus(self) -> list[str]:
        assert self.corpus is not None
        lines = Path(self.corpus).read_text("utf-8-sig").split("\n")
        return list(filter(None, check_texts(lines)))

    def _train(self, texts: list[str]) -> tuple[dict[str, Any], str, np.ndarray]:
        if self.drop_script is not None:
            inside = compiled(script_pattern(self.drop_script)).search
            outside = compiled(rf"(?!{script_pattern(self.drop_script)})\p{{L}}").search
            texts = [text for text in texts if outside(text) or not inside(text)]
        if not texts:
            raise ValueError("There is no text to learn vectors from.")
        lines = [" ".join(self._words(text)) for text in texts]
        n_words = sum(line.count(" ") + 1 for line in lines)
        settings = {
            name: getattr(self, name) for name in ("model", "dim", "lr", "ws", "minn", "maxn")
        }
        trained = library.train(
            lines,
            supervised=False,
            epoch=self.epoch or int(np.clip(2_000_000 // n_words, 5, 30)),
            minCount=min(self.minCount, len(lines)),  # So the vocabulary is never empty.
            bucket=self.bucket or library.bucket_count(lines, most=200_000),
            **settings,
        )
        words = [w for w in trained.words if w != END_OF_TEXT and len(w) <= _LONGEST_WORD]
        return trained.layout, " ".join(words), trained.inputs

    def _words(self, text: str) -> list[str]:
        return defuse(split_marks(text.lower() if self.lowercase else text)).split()

    @property
    def words_(self) -> list[str]:
        return self.spellings_.split()

    def word_vectors(self, words: Any) -> np.ndarray:
        """Give the vector of each word, seen or not, in shape (n_words, dim)."""
        check_is_fitted(self)
        words = [defuse(word.lower() if self.lowercase else word) for word in check_texts(words)]
        vectors = np.empty((len(words), self.vectors_["array"].shape[1]), dtype=np.float32)
        for chunk in chunks(words):
            sums, counts = word_sums(words[chunk], self.layout_, self.vectors_["array"].__getitem__)
            vectors[chunk] = sums / np.maximum(counts, 1)[:, None]
        return vectors

    def sequences(self, X: Any) -> tuple[np.ndarray, list[list[int]]]:
        """Give a table of word vectors and, for each text, the rows of its words in order.

        A text without words gets one row, of zeros.
        """
        ids = {"": 0}
        tokens = [
            [ids.setdefault(word, len(ids)) for word in self._words(text)] or [0]
            for text in check_texts(X)
        ]
        return self.word_vectors(list(ids)), tokens

    def transform(self, X: Any) -> np.ndarray:
        """Give each text the mean of its words' unit vectors, in shape (n_texts, dim)."""
        check_is_fitted(self)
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
        others = [other for other in self.words_ if [other] != self._words(word)]
        cosines = normalize(self.word_vectors(others)) @ query
        return [(others[i], float(cosines[i])) for i in np.argsort(-cosines)[:k]]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns of `transform`."""
        check_is_fitted(self)
        return np.array([f"fasttext{i}" for i in range(self.vectors_["array"].shape[1])], object)
