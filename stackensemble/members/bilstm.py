"""The BiLSTM of Team Swift's SentiMix system."""

import copy
from typing import Any, ClassVar

import numpy as np
from sklearn.base import clone

from .._core.base import is_fitted
from .._core.budget import Cut
from .._core.params import NONE, SHARE, Rule, integer
from ..features.corpus import Corpus
from ..runtime.graph import Graph
from ._neural import NETWORK_RULES, NeuralClassifier, rescale, standard_scaling
from .fasttext_embedder import MOST_EPOCHS, FastTextEmbedder
from .training_set import TrainingSet

#: Under a time limit: the speed at which word vectors are learnt, their share of the time, and the
#: fewest texts that they get.
_WORDS_A_SECOND, _TIME_FOR_VECTORS, _FEWEST_TEXTS = 50_000, 1 / 3, 20


class BiLSTMClassifier(NeuralClassifier):
    """A bidirectional LSTM over fixed subword vectors, pooled by maximum and by mean.

    The paper's sizes are ``hidden_size=256, n_layers=3, dropout=0.15`` over vectors of 200.

    Parameters
    ----------
    embedder : FastTextEmbedder, default=None
        The word vectors. A fitted one is used as it is, and stays fitted through `clone`. An
        unfitted one learns from its corpus or from the training texts, as does the default.
    extra_features : transformer, default=None
        Turns texts into numbers, as `RuleFeatures` does. They are standardised and joined to
        the pooled states before the output layer.
    hidden_size : int, default=128
        Units in each direction.
    n_layers : int, default=1
        Stacked layers.
    dropout : float, default=0.2
        Dropout before each layer.
    max_length : int, default=256
        Texts are cut to this many words.
    epochs, batch_size, learning_rate, weight_decay, warmup, schedule, label_smoothing
        As in `FineTunedBertClassifier`.
    class_weight, max_grad_norm, validation_fraction, patience, mixed_precision
        As in `FineTunedBertClassifier`.
    device, random_state, verbose
        As in `FineTunedBertClassifier`.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    embedder_ : FastTextEmbedder
        The fitted vectors.
    history_ : list of dict
        For each epoch, its ``loss`` and, with validation rows, its ``validation_loss``.

    Examples
    --------
    >>> from stackensemble import BiLSTMClassifier, FastTextEmbedder
    >>> from stackensemble.datasets import load_sample_reviews
    >>> texts, labels = load_sample_reviews(return_X_y=True)
    >>> vectors = FastTextEmbedder(dim=8, epoch=1).fit(texts)
    >>> model = BiLSTMClassifier(vectors, hidden_size=8, epochs=1).fit(texts, labels)
    >>> model.predict_proba(["muy bueno"]).shape
    (1, 5)
    """

    _rules: ClassVar[dict[str, Rule]] = NETWORK_RULES | {
        "embedder": Rule("a FastTextEmbedder", lambda v: isinstance(v, FastTextEmbedder)) | NONE,
        "hidden_size": integer(1),
        "n_layers": integer(1),
        "dropout": SHARE,
        "max_length": integer(1),
    }
    _stored = ("embedder_", "vector_scaling_", "network_")
    _pretrained = ("embedder",)
    _is_costly = True

    def __init__(
        self,
        embedder: FastTextEmbedder | None = None,
        *,
        extra_features: Any = None,
        hidden_size: int = 128,
        n_layers: int = 1,
        dropout: float = 0.2,
        max_length: int = 256,
        epochs: int = 10,
        batch_size: int = 32,
        learning_rate: float = 2e-3,
        weight_decay: float = 0.01,
        warmup: float = 0.05,
        schedule: str = "linear",
        label_smoothing: float = 0.0,
        class_weight: Any = None,
        max_grad_norm: float | None = 1.0,
        validation_fraction: float = 0.1,
        patience: int | None = 3,
        mixed_precision: bool = True,
        device: str = "auto",
        random_state: Any = 0,
        verbose: bool | str = "auto",
    ) -> None:
        self.embedder = embedder
        self.extra_features = extra_features
        self.hidden_size = hidden_size
        self.n_layers = n_layers
        self.dropout = dropout
        self.max_length = max_length
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.warmup = warmup
        self.schedule = schedule
        self.label_smoothing = label_smoothing
        self.class_weight = class_weight
        self.max_grad_norm = max_grad_norm
        self.validation_fraction = validation_fraction
        self.patience = patience
        self.mixed_precision = mixed_precision
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def _featurise(self, corpus: Corpus) -> Corpus:
        return corpus  # Its word vectors are learnt from each fold's own texts.

    def _learn(self, features: Corpus, training: TrainingSet) -> None:
        from ..neural.bilstm import Inputs, fit_bilstm

        targets, options = self._training_setup(features, training)
        texts, embedder = features.take(training.rows).texts, self.embedder or FastTextEmbedder()
        if is_fitted(embedder):
            self.embedder_ = copy.copy(embedder)
        else:
            # The library cannot be stopped early, so it gets only the texts that it has time for.
            mean_words = np.mean([text.count(" ") + 1 for text in texts])
            affordable = _WORDS_A_SECOND * training.budget.seconds_left * _TIME_FOR_VECTORS
            passes = embedder.epoch or MOST_EPOCHS
            n_texts = max(_FEWEST_TEXTS, int(min(affordable / passes / mean_words, len(texts))))
            if n_texts < len(texts) and embedder.corpus is None:
                training.on_cut(Cut(n_texts, len(texts), "texts for the vectors"))
            spread = np.linspace(0, len(texts), min(n_texts, len(texts)), endpoint=False)
            self.embedder_ = clone(embedder)._fit([texts[int(i)] for i in spread], features.store)
        # Vectors from little text all point one way; the network needs their differences.
        table, _ = self.embedder_.sequences(texts)
        self.vector_scaling_ = standard_scaling(table[1:] if len(table) > 1 else table)
        inputs = Inputs(*self._words(texts), self._fit_extra(features, training))
        self.network_, self.history_ = fit_bilstm(
            inputs, targets, self.hidden_size, self.n_layers, self.dropout, options
        )

    def _score(self, features: Corpus, rows: np.ndarray) -> np.ndarray:
        texts = features.take(rows).texts
        (table, tokens), extra = self._words(texts), self._extra(texts)
        if isinstance(self.network_, Graph):

            def inputs_of(row: int) -> dict[str, np.ndarray]:
                states = table[tokens[row]][None]
                mask = np.ones(states.shape[:2], dtype=bool)
                return {"states": states, "mask": mask, "extra": extra[row][None]}

            return self.network_.run(inputs_of, range(len(texts)))[0]
        from ..neural.bilstm import Inputs, bilstm_logits
        from ..neural.devices import pick_device

        device = pick_device(self.device, fitting=False)
        return bilstm_logits(self.network_, Inputs(table, tokens, extra), device, self.verbose)

    def _words(self, texts: list[str]) -> tuple[np.ndarray, list[Any]]:
        """Word vectors, of shape (n_words, dim), and the rows of them that each text has."""
        table, tokens = self.embedder_.sequences(texts)
        table = rescale(table, self.vector_scaling_)
        table[0] = 0
        return table, [row[: self.max_length] for row in tokens]

    def _forms_for_inference(self) -> list[dict[str, Any]]:
        from ..neural.bilstm import export_bilstm

        return [{"network_": export_bilstm(self.network_, int(self.max_length))}]
