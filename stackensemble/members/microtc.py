"""µTC: weighted n-grams under a linear SVM, with a search over the whole configuration."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from .._core.base import draw_seed
from .._core.params import CLASS_WEIGHT, NONE, POSITIVE, Rule
from ..features.corpus import Corpus
from ..features.ngrams import Counts, plain_tokenizers
from ..features.weighting import fit_weighting
from ._linear import ROWS_TO_DROP_SINGLETONS, MarginClassifier, fit_svms
from ._search import SEARCH_RULES, Params, SearchingClassifier, pick
from .microtc_vectorizer import (
    CHOICES,
    RULES,
    SWITCHES,
    THREE_WAY,
    WEIGHTINGS,
    count,
    counting_options,
    read_options,
)
from .training_set import TrainingSet

_SPACE: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(THREE_WAY, CHOICES),
    **dict.fromkeys(SWITCHES, (False, True)),
    "weighting": WEIGHTINGS,
}
_TOKENIZERS = ((3, 1), (2, 2), (2, 1), -3, -2, -1, 1, 2, 3, 5, 7, 9)
_MOST_TOKENIZERS = 7


class MicroTCClassifier(MarginClassifier, SearchingClassifier):
    """µTC's text model under a linear SVM, optionally with its search for the best settings.

    Parameters
    ----------
    num_option, usr_option, url_option, emo_option, hashtag_option, ent_option
        As in `MicroTCVectorizer`.
    lc, del_dup, del_punc, del_diac
        As in `MicroTCVectorizer`, except that punctuation is kept by default.
    token_list : list, default=(-2, -1, 2, 3, 4)
        As in `MicroTCVectorizer`: here words, word pairs and 2 to 4 characters.
    token_min_filter : int, float or None, default=None
        As in `MicroTCVectorizer`. None drops the tokens seen once, from 1,100 rows up.
    token_max_filter, weighting, select_ent, select_suff, select_conn
        As in `MicroTCVectorizer`.
    q_grams_words, max_dimension, unit_vector, norm_emojis
        As in `MicroTCVectorizer`.
    C : float, default=0.2
        The SVM's inverse regularisation.
    class_weight : dict, "balanced" or None, default="balanced"
        A weight for each class.
    n_trials : int, default=0
        Configurations to try: the given one, then random ones for half of the trials, then
        steps from the best so far. They cover microtc's text options, tokenisers and weightings.
    scoring : str or scorer, default="f1_macro"
        What the search maximises.
    cv : int or float, default=5
        The search's number of folds, or its share of rows to hold out.
    time_limit : float, default=None
        Start no trial after this many seconds. The result then depends on the machine.
    random_state : int, RandomState or None, default=0
        Seeds the search and the solver.
    verbose : bool or "auto", default="auto"
        Show progress. "auto" does so for long work in a terminal or a notebook.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    trials_ : list of dict
        After a search, the ``params``, ``score`` and ``seconds`` of each trial, best first.
    best_params_, best_score_
        Those of the best trial, with which the model was fitted.

    Examples
    --------
    >>> from stackensemble import MicroTCClassifier
    >>> from stackensemble.datasets import load_sample_reviews
    >>> model = MicroTCClassifier(n_trials=4).fit(*load_sample_reviews(return_X_y=True))
    >>> len(model.trials_)
    4
    """

    _stored = ("options_", "weighting_")
    _rules: ClassVar[dict[str, Rule]] = {
        **RULES,
        **SEARCH_RULES,
        "token_min_filter": RULES["token_min_filter"] | NONE,
        "C": POSITIVE,
        "class_weight": CLASS_WEIGHT,
    }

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
        del_punc: bool = False,
        del_diac: bool = True,
        token_list: Any = (-2, -1, 2, 3, 4),
        token_min_filter: float | None = None,
        token_max_filter: float = 1,
        weighting: str = "tfidf",
        select_ent: bool = False,
        select_suff: bool = False,
        select_conn: bool = False,
        q_grams_words: bool = False,
        max_dimension: bool = False,
        unit_vector: bool = True,
        norm_emojis: bool = False,
        C: float = 0.2,
        class_weight: Any = "balanced",
        n_trials: int = 0,
        scoring: Any = "f1_macro",
        cv: float = 5,
        time_limit: float | None = None,
        random_state: Any = 0,
        verbose: bool | str = "auto",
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
        self.C = C
        self.class_weight = class_weight
        self.n_trials = n_trials
        self.scoring = scoring
        self.cv = cv
        self.time_limit = time_limit
        self.random_state = random_state
        self.verbose = verbose

    def _featurise(self, corpus: Corpus) -> Counts:
        options = read_options(vars(self))
        return corpus.features(
            counting_options(options), lambda texts: count(texts, options, None).compact()
        )

    def _learn(self, features: Counts, training: TrainingSet) -> None:
        self.options_ = options = read_options(vars(self))
        if self.token_min_filter is None:
            options["token_min_filter"] = int(training.full_size >= ROWS_TO_DROP_SINGLETONS)
        weighting, counts = fit_weighting(features, training.rows, options, training.target)
        costs, seed = self.C * training.uncapped_weights, draw_seed(self.random_state)
        svms = fit_svms(weighting.apply(counts), training, costs, seed)
        self.weighting_, order = weighting.sorted()
        self.svms_ = svms.reordered(order)

    def _read(self, corpus: Corpus) -> Counts:
        return count(corpus.texts, self.options_, self.weighting_.vocabulary)

    def _score(self, features: Counts, rows: np.ndarray) -> np.ndarray:
        weighted = self.weighting_.apply(features.select(rows, self.weighting_.vocabulary))
        return self.svms_.margins(weighted, len(self.classes_))

    def _draw(self, generator: np.random.Generator) -> Params:
        size = generator.integers(1, _MOST_TOKENIZERS + 1)
        chosen = sorted(generator.permutation(len(_TOKENIZERS))[:size])
        point = {name: pick(values, generator) for name, values in _SPACE.items()}
        return point | {"token_list": [_TOKENIZERS[i] for i in chosen]}

    def _neighbours(self, point: Params) -> Iterator[Params]:
        for name, values in _SPACE.items():
            yield from ({name: value} for value in values)
        current = plain_tokenizers(point["token_list"])
        shorter = [[t for t in current if t != dropped] for dropped in current]
        others = [t for t in _TOKENIZERS if t not in current]
        for tokens in shorter + [[*base, t] for base in [current, *shorter] for t in others]:
            if 0 < len(tokens) <= _MOST_TOKENIZERS:
                yield {"token_list": tokens}
