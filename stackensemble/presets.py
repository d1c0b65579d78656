"""Ready systems that need no tuning."""

from typing import Any

from sklearn.pipeline import Pipeline

from ._params import check_params, one_of
from .ensemble.stacking import StackingXGBClassifier
from .models.bert_embedding import BertEmbeddingClassifier
from .models.bert_finetuned import FineTunedBertClassifier
from .models.bilstm import BiLSTMClassifier
from .models.fasttext import FastTextClassifier
from .models.microtc import MicroTCClassifier
from .models.nbsvm import NBSVMClassifier
from .text.normalizer import TextNormalizer

# With the layer to read. The last ones are specialised for paraphrase, and classify less well.
_ENCODERS = {
    "balanced": ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 10),
    "accurate": ("sentence-transformers/paraphrase-multilingual-mpnet-base-v2", 8),
}


def make_ensemble(
    preset: str = "fast",
    *,
    columns: Any = None,
    encoder: Any = None,
    random_state: Any = 0,
    **stack_params: Any,
) -> Pipeline:
    """Make a whole text classifier. Members that add nothing on your data are left out of it.

    Parameters
    ----------
    preset : {"fast", "balanced", "accurate"}, default="fast"
        "fast" stacks µTC, NB-SVM and fastText, and needs neither torch nor a download.
        "balanced" adds a small frozen multilingual encoder. "accurate" fine-tunes that one
        instead, and adds a frozen base-size encoder and a BiLSTM.
    columns : str or list, default=None
        The text columns to join, if X is a frame with several.
    encoder : str or path, default=None
        An encoder to use, at its full depth, in place of all those of the preset.
    random_state : int, RandomState or None, default=0
        Seeds the stack and every member.
    **stack_params
        Parameters of `StackingXGBClassifier`, such as ``scoring``, ``n_jobs`` or ``nbsvm__C``.

    Returns
    -------
    Pipeline
        Its steps are "text", a `TextNormalizer`, and "stack".

    Examples
    --------
    >>> from stackensemble import make_ensemble
    >>> from stackensemble.datasets import load_sample_reviews
    >>> model = make_ensemble("fast").fit(*load_sample_reviews(target="type", return_X_y=True))
    >>> model.predict(["The room was limpia y la cama cómoda"]).tolist()
    ['Hotel']
    """
    check_params("make_ensemble", {"preset": one_of("fast", *_ENCODERS)}, locals())
    if preset == "fast" and encoder is not None:
        raise ValueError("The 'fast' preset has no 'encoder'. Use 'balanced' or 'accurate'.")
    members: dict[str, Any] = {
        "mtc": MicroTCClassifier(),
        "nbsvm": NBSVMClassifier(),
        "fasttext": FastTextClassifier(),
    }
    params: dict[str, Any] = {"prune": True, "random_state": random_state}
    if preset != "fast":
        model, layer = (encoder, -1) if encoder else _ENCODERS[preset]
        members["bert"] = BertEmbeddingClassifier(model, layer=layer)
    if preset == "accurate":
        members["bilstm"] = BiLSTMClassifier()
        params["refit"] = list(members)
        members["finetuned"] = FineTunedBertClassifier(
            encoder or _ENCODERS["balanced"][0],
            epochs=2,
            learning_rate=5e-5 if encoder else 1e-4,
            validation_fraction=0,
        )
    seeded = [(name, m.set_params(random_state=random_state)) for name, m in members.items()]
    stack = StackingXGBClassifier(seeded, **params).set_params(**stack_params)
    return Pipeline([("text", TextNormalizer(columns=columns, emoji="space")), ("stack", stack)])
