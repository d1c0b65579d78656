"""Ready systems that need no tuning."""

import operator
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from sklearn import pipeline
from sklearn.utils import Tags, get_tags

from ._core.base import PublicName
from ._core.params import check_params, one_of
from .ensemble.stacking import StackingXGBClassifier
from .members.bert_finetuned import FineTunedBertClassifier
from .members.fasttext import FastTextClassifier
from .members.microtc import MicroTCClassifier
from .members.nbsvm import NBSVMClassifier
from .text.normalizer import TextNormalizer

#: The last two layers are specialised for sentence similarity, and classify less well.
_SMALL_ENCODER = {
    "model": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "n_layers": 10,
    "trainable_layers": 2,
}
_BASE_ENCODER = {
    "model": "intfloat/multilingual-e5-base",
    "prompt": "query: ",
    "n_layers": 10,
    "trainable_layers": 3,
}
#: By preset, its encoder members. E5 learns more from many rows, and MiniLM from a few.
_ENCODERS: dict[str, dict[str, dict[str, Any]]] = {
    "fast": {},
    "balanced": {"bert": _SMALL_ENCODER},
    "accurate": {"small_bert": _SMALL_ENCODER, "bert": _BASE_ENCODER},
}


class Pipeline(pipeline.Pipeline):
    """A Pipeline whose failed fit leaves every step as it was, and not the first ones refitted."""

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        steps = [step for _, step in self.steps if hasattr(step, "__dict__")]
        states = [dict(vars(step)) for step in steps]
        try:
            yield
        except BaseException:
            for step, state in zip(steps, states, strict=True):
                step.__dict__ = state
            raise

    def fit(self, X: Any, y: Any = None, **params: Any) -> Pipeline:
        with self._all_or_nothing():
            return super().fit(X, y, **params)

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        with self._all_or_nothing():
            return super().fit_transform(X, y, **params)

    def __sklearn_tags__(self) -> Tags:
        """Every prediction asks for these. Gathering them is a tenth of the time for one text."""
        try:
            (_, text), (_, stack) = self.steps
            is_preset = type(text) is TextNormalizer and type(stack) is StackingXGBClassifier
        except TypeError, ValueError:
            is_preset = False
        return pickle.loads(_pickled_tags()) if is_preset else super().__sklearn_tags__()

    def __copy__(self) -> Pipeline:
        twin = object.__new__(type(self))
        twin.__dict__ = dict(vars(self))
        return twin

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Name only what is public: the state replaces the steps of a new preset."""
        return operator.call, (PublicName("make_ensemble"),), self.__getstate__()


@cache
def _pickled_tags() -> bytes:
    """Callers may change the tags, and unpickling is the quickest deep copy."""
    return pickle.dumps(get_tags(pipeline.Pipeline(make_ensemble().steps)))


def make_ensemble(
    preset: str = "fast",
    *,
    columns: Any = None,
    features: Any = None,
    encoder: Any = None,
    descriptions: Any = None,
    random_state: Any = 0,
    **stack_params: Any,
) -> Pipeline:
    """Make a whole text classifier. Members that add nothing on your data are left out of it.

    Parameters
    ----------
    preset : {"fast", "balanced", "accurate"}, default="fast"
        "fast" stacks µTC, NB-SVM and fastText, and needs neither torch nor a download.
        "balanced" adds a small multilingual encoder with two tuned layers. "accurate" adds
        a base-size one too, with three.
    columns : str or list, default=None
        The text columns, if X is a frame with several.
    features : str or list, default=None
        Numeric, categorical, boolean and date columns to learn from, beside ``columns``.
    encoder : str or path, default=None
        An encoder to use, at its full depth, in place of all the preset's encoders.
    descriptions : dict, default=None
        A phrase, or a list of them, for each label. With few rows the encoder uses what they
        mean. By default it reads the labels themselves, if they are words.
    random_state : int, RandomState or None, default=0
        Seeds the stack and every member.
    **stack_params
        Parameters of `StackingXGBClassifier`, such as ``scoring``, ``time_limit`` or ``nbsvm__C``.

    Returns
    -------
    Pipeline
        Its steps are "text", a `TextNormalizer`, and "stack". The members are "mtc", "nbsvm",
        "fasttext" and "bert". In "accurate", the small encoder is "small_bert".

    Examples
    --------
    >>> from stackensemble import make_ensemble
    >>> from stackensemble.datasets import load_sample_reviews
    >>> model = make_ensemble("fast").fit(*load_sample_reviews(target="type", return_X_y=True))
    >>> model.predict(["The room was limpia y la cama cómoda"]).tolist()
    ['Hotel']
    """
    check_params("make_ensemble", {"preset": one_of(*_ENCODERS)}, locals())
    for name, value in {"encoder": encoder, "descriptions": descriptions}.items():
        if preset == "fast" and value is not None:
            raise ValueError(f"The 'fast' preset has no {name!r}. Use 'balanced' or 'accurate'.")
    if features is not None and columns is None:
        raise ValueError("With 'features', name the text columns in 'columns' too.")
    members: dict[str, Any] = {
        "mtc": MicroTCClassifier(),
        "nbsvm": NBSVMClassifier(),
        "fasttext": FastTextClassifier(),
    }
    params = {"prune": True, "features": features, "random_state": random_state}
    encoders = _ENCODERS[preset]
    if encoder is not None:
        own = {"model": encoder, "trainable_layers": encoders["bert"]["trainable_layers"]}
        encoders = {"bert": own}
    for name, settings in encoders.items():
        params["refit"] = "auto"
        members[name] = FineTunedBertClassifier(
            descriptions=descriptions or "labels",
            quantize=True,
            epochs="quick",
            batch_size=16,
            validation_fraction=0,
            **settings,
        )
    seeded = [(name, m.set_params(random_state=random_state)) for name, m in members.items()]
    stack = StackingXGBClassifier(seeded, **params).set_params(**stack_params)
    text = TextNormalizer(
        columns=columns,
        emoji="space",
        identifiers="replace",
        typography="plain",
        remainder="passthrough",
    )
    return Pipeline([("text", text), ("stack", stack)])
