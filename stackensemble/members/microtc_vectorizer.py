"""microtc's TextModel as a scikit-learn transformer."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from .._core.base import Estimator, atomic
from .._core.microtc_tables import picture_tables
from .._core.params import BOOLEAN, NON_NEGATIVE, POSITIVE, Rule, integer, is_integer, one_of
from .._core.target import check_target
from .._core.validation import read_texts
from ..features.ngrams import TOKEN_LIST, Counts, NgramCounter, plain_tokenizers
from ..features.sparse_rows import SparseRows, renumbering
from ..features.spelling import spell
from ..features.vocabulary import Vocabulary
from ..features.weighting import fit_weighting
from ..text.microtc import SYMBOLS, normalise

CHOICES = ("none", "group", "delete")
THREE_WAY = ("num_option", "usr_option", "url_option", "emo_option", "hashtag_option")
SWITCHES = ("lc", "del_dup", "del_punc", "del_diac")
WEIGHTINGS = ("tfidf", "tf", "entropy")

_TEXT_RULES = dict.fromkeys([*THREE_WAY, "ent_option"], one_of(*CHOICES)) | dict.fromkeys(
    [*SWITCHES, "select_ent", "select_suff", "select_conn", "norm_emojis"], BOOLEAN
)
RULES = _TEXT_RULES | {
    "token_list": TOKEN_LIST,
    "q_grams_words": BOOLEAN,
    "token_min_filter": NON_NEGATIVE | integer(-1),
    "token_max_filter": POSITIVE,
    "max_dimension": BOOLEAN,
    "weighting": one_of(*WEIGHTINGS),
    "unit_vector": BOOLEAN,
}


class MicroTCVectorizer(TransformerMixin, Estimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Give the matrix of microtc's ``TextModel``, up to the order of its columns, much faster.

    The parameters and their defaults are microtc's, and so is the normalisation.

    Parameters
    ----------
    num_option, usr_option, url_option : {"group", "delete", "none"}, default="group"
        Replace numbers, user names or URLs by one token each, delete them, or leave them.
    emo_option, hashtag_option, ent_option : {"group", "delete", "none"}, default="none"
        The same for emoticons, hashtags and capitalised words.
    lc, del_dup, del_punc, del_diac : bool
        Lower the case; drop repeated characters; drop punctuation; drop Latin diacritics.
    token_list : list, default=(-1,)
        q > 0 is every q characters, -n is n words, and (n, k) is n words with k between each.
    token_min_filter, token_max_filter : int or float, default=0 and 1
        Keep tokens that are in more texts than the first and fewer than the second. Below 1
        they are shares of the texts. Setting either also drops the tokens seen once.
    weighting : {"tfidf", "tf", "entropy"}, default="tfidf"
        "entropy" needs labels.
    select_ent, select_suff, select_conn : bool, default=False
        Keep only names, only tokens that end a word, or only tokens that span words.
    q_grams_words : bool, default=False
        Take character grams within words only.
    max_dimension : bool, default=False
        Read ``token_max_filter`` as the number of most frequent tokens to keep.
    unit_vector : bool, default=True
        Scale TF-IDF rows to unit length.
    norm_emojis : bool, default=False
        Make each emoji a word, without its modifiers.

    Examples
    --------
    >>> from stackensemble import MicroTCVectorizer
    >>> vectorizer = MicroTCVectorizer().fit(["Buenos días", "buenas noches @ana"])
    >>> sorted(vectorizer.get_feature_names_out())
    ['_usr', 'buenas', 'buenos', 'dias', 'noches']
    """

    _stored = ("options_", "weighting_", "names_")
    _rules: ClassVar[dict[str, Rule]] = RULES

    def __init__(
        self,
        *,
        num_option: str = "group",
        usr_option: str = "group",
        url_option: str = "group",
        emo_option: str = "none",
        hashtag_option: str = "none",
        ent_option: str = "none",
        lc: bool = True,
        del_dup: bool = False,
        del_punc: bool = True,
        del_diac: bool = True,
        token_list: Any = (-1,),
        token_min_filter: float = 0,
        token_max_filter: float = 1,
        weighting: str = "tfidf",
        select_ent: bool = False,
        select_suff: bool = False,
        select_conn: bool = False,
        q_grams_words: bool = False,
        max_dimension: bool = False,
        unit_vector: bool = True,
        norm_emojis: bool = False,
    ) -> None:
        self.num_option = num_option
        self.usr_option = usr_option
        self.url_option = url_option
        self.emo_option = emo_option
        self.hashtag_option = hashtag_option
        self.ent_option = ent_option
        self.lc = lc
        self.del_dup = del_dup
        self.del_punc = del_punc
        self.del_diac = del_diac
        self.token_list = token_list
        self.token_min_filter = token_min_filter
        self.token_max_filter = token_max_filter
        self.weighting = weighting
        self.select_ent = select_ent
        self.select_suff = select_suff
        self.select_conn = select_conn
        self.q_grams_words = q_grams_words
        self.max_dimension = max_dimension
        self.unit_vector = unit_vector
        self.norm_emojis = norm_emojis

    @atomic
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the vocabulary and its weights. Only entropy weighting uses y."""
        self._fit(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> sparse.csr_matrix:
        """Fit, and return the matrix of the same texts without counting them again."""
        counts: list[SparseRows] = []
        atomic(lambda draft, X: counts.append(draft._fit(X, y)))(self, X)
        return self._weigh(counts[0])

    def _fit(self, X: Any, y: Any) -> SparseRows:
        texts = read_texts(X)
        if not texts:
            raise ValueError("X has no rows. Pass at least one text.")
        target = check_target(y, len(texts)) if self.weighting == "entropy" else None
        self.options_ = options = read_options(vars(self))
        strings, counter, rows = normalise(texts, options), _counter(options), np.arange(len(texts))
        found = counter.count(strings)
        weighting, counts = fit_weighting(found, rows, options, target)
        self.weighting_, order = weighting.sorted()
        # Normalising leaves no line feed in a token.
        names = spell(counter, strings, found.vocabulary.keys)
        self.names_ = names.take(found.vocabulary.find(self.weighting_.vocabulary.keys)).joined()
        return counts._replace(indices=renumbering(order, len(order))[counts.indices])

    def transform(self, X: Any) -> sparse.csr_matrix:
        """Return the weighted matrix, of shape (n_texts, n_tokens)."""
        check_is_fitted(self)
        X = self._with_fitted_names(X)
        return self._weigh(count(read_texts(X), self.options_, self.weighting_.vocabulary).matrix)

    def _weigh(self, counts: SparseRows) -> sparse.csr_matrix:
        return self.weighting_.apply(counts._replace(data=counts.data.astype(float))).to_scipy()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Spell each column's token as microtc does: "~" joins words, "q:" marks characters."""
        check_is_fitted(self)
        return np.array(self.names_.split("\n") if self.names_ else [], dtype=object)


def read_options(params: Mapping[str, Any]) -> dict[str, Any]:
    """All that decides a text's tokens and their weights, for a fitted model to keep."""
    options = {name: params[name] for name in RULES}
    limit = options["token_max_filter"]
    if options["max_dimension"] and not (is_integer(limit) and limit > 1):
        raise ValueError("With 'max_dimension', 'token_max_filter' must be an integer above 1.")
    return (
        options | picture_tables(options) | {"token_list": plain_tokenizers(options["token_list"])}
    )


def counting_options(options: dict[str, Any]) -> list[Any]:
    return [options[name] for name in (*_TEXT_RULES, "token_list", "q_grams_words")]


def count(texts: list[str], options: dict[str, Any], vocabulary: Vocabulary | None) -> Counts:
    return _counter(options).count(normalise(texts, options), vocabulary)


def _counter(options: dict[str, Any]) -> NgramCounter:
    suffixes, connections = options["select_suff"], options["select_conn"]

    counter = NgramCounter(options["token_list"], bool(options["q_grams_words"]))

    def is_wanted(token: str) -> bool:
        connects = "~" in token and token[0] != "~" and token[-1] != "~"
        return (not suffixes or token[-1] in SYMBOLS) and (not connections or connects)

    def select(strings: list[str], keys: np.ndarray) -> np.ndarray:
        numbers, distinct = pd.factorize(keys)
        tokens = spell(counter, strings, distinct).joined().split("\n")[: len(distinct)]
        return np.fromiter(map(is_wanted, tokens), bool)[numbers]

    return replace(counter, select=select) if suffixes or connections else counter
