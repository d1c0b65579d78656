"""The published systems, as Pipelines. For better results use `make_ensemble`."""

from typing import Any

from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler

from ._core.params import BOOLEAN, NONE, check_params, integer, one_of
from .ensemble.bagging import SubsetBaggingWrapper
from .ensemble.stacking import StackingXGBClassifier
from .members.bert_embedding import BertEmbedder, BertEmbeddingClassifier
from .members.bert_finetuned import FineTunedBertClassifier
from .members.bilstm import BiLSTMClassifier
from .members.fasttext import FastTextClassifier
from .members.fasttext_embedder import FastTextEmbedder
from .members.microtc import MicroTCClassifier
from .text.normalizer import TextNormalizer
from .text.rule_features import RuleFeatures
from .text.transliterator import Transliterator

__all__ = ["fire_2024", "normalizer", "restmex_2023", "sentimix_bilstm", "sentimix_xlmr"]

_XLMR = "FacebookAI/xlm-roberta-base"
_NORMALIZATIONS: dict[str, dict[str, Any]] = {
    "restmex": {"punctuation": "remove", "emoji": "remove"},
    "fire": {
        "punctuation": "remove",
        "punctuation_set": ";:@\\-\"'/()[]¿?¡!{}~<>#$%^&*|",
        "emoji": "spell",
        "emoticons": "spell",
        "urls": "remove",
        "users": "replace",
    },
    "sentimix": {"punctuation": "collapse", "numbers": "remove", "urls": "remove"},
}
_FIRE_XGBOOST_SPACE = {
    "n_estimators": [100, 600, 1000],
    "min_child_weight": [1, 5, 10],
    "gamma": [0.5, 1, 1.5, 2, 5],
    "learning_rate": [0.01, 0.05, 0.1, 0.15, 0.2],
    "subsample": [0.6, 0.8, 1.0],
    "colsample_bytree": [0.6, 0.8, 1.0],
    "max_depth": [3, 4, 5],
}


def normalizer(system: str) -> TextNormalizer:
    """Make the `TextNormalizer` of a published system.

    Parameters
    ----------
    system : {"restmex", "fire", "sentimix"}
        All three lower the case. "restmex" leaves letters and digits. "fire" removes URLs and
        most punctuation, spells out emoji and replaces user names. "sentimix" collapses
        punctuation, and removes numbers and URLs.

    Examples
    --------
    >>> from stackensemble import recipes
    >>> recipes.normalizer("fire").transform(["@ravi Semma (mass)! 🔥 :)"]).tolist()
    ['_usr semma mass fire smile']
    """
    check_params("normalizer", {"system": one_of(*_NORMALIZATIONS)}, locals())
    return TextNormalizer(case="lower", **_NORMALIZATIONS[system])


def restmex_2023(
    encoder: Any = "dccuchile/bert-base-spanish-wwm-uncased",
    *,
    n_subsets: int | None = None,
    columns: Any = ("Title", "Review"),
    mtc_trials: int = 32,
    fasttext_seconds: float = 600,
) -> Pipeline:
    """Make UMSNH's Rest-Mex 2023 system: µTC, fastText and BERT vectors under XGBoost.

    Parameters
    ----------
    encoder : str or path, default=BETO
        The encoder of the BERT member.
    n_subsets : int, default=None
        Fit each member on this many subsets, each with its own columns. To stratify them on
        all targets, as published, pass ``stack__strata`` to ``fit``.
    columns : list, default=("Title", "Review")
        The columns to join, if X is a frame.
    mtc_trials : int, default=32
        The size of µTC's search.
    fasttext_seconds : float, default=600
        The length of fastText's search. 0 skips it.

    Returns
    -------
    Pipeline
        The steps are "text" and "stack"; the members are "mtc", "fasttext" and "bert".
    """
    from xgboost import XGBClassifier

    check_params("restmex_2023", {"n_subsets": integer(1) | NONE}, locals())
    head = "logistic" if n_subsets else "mlp"
    bert = BertEmbeddingClassifier(encoder, head=head, scaling="minmax", C=1.0, dropout=0.0)
    bert.set_params(max_windows=1)
    bert.set_params(epochs=200, batch_size=200, patience=10, weight_decay=1e-4, schedule="constant")
    members = {
        "mtc": _microtc(mtc_trials),
        "fasttext": _after(normalizer("restmex"), _fasttext(fasttext_seconds)),
        "bert": _after(TextNormalizer(case="lower"), bert),
    }
    if n_subsets:
        members = {
            name: SubsetBaggingWrapper(member, n_subsets, separate_columns=True)
            for name, member in members.items()
        }
    return _in_sample_stack(members, XGBClassifier(random_state=0), columns)


def fire_2024(
    language: str,
    *,
    frozen_encoder: Any = "google/muril-large-cased",
    native_encoder: Any = None,
    xlmr_encoder: Any = _XLMR,
    mtc_trials: int = 80,
    fasttext_seconds: float = 600,
) -> Pipeline:
    """Make UMSNH's five-member ensemble for sarcasm at FIRE 2024.

    Parameters
    ----------
    language : {"malayalam", "tamil"}
        Decides the transliteration, and the default ``native_encoder``.
    frozen_encoder : str or path, default=MuRIL Large
        The encoder whose vectors go to logistic regression.
    native_encoder : str or path, default=None
        The encoder that is fine-tuned on the native script. None is l3cube-pune's.
    xlmr_encoder : str or path, default=XLM-RoBERTa base
        The other fine-tuned encoder. It reads Malayalam in Latin, and Tamil in Tamil script.
    mtc_trials, fasttext_seconds
        As in `restmex_2023`.

    Returns
    -------
    Pipeline
        The members are "frozen", "fasttext", "mtc", "native" and "xlmr".
    """
    from xgboost import XGBClassifier

    check_params("fire_2024", {"language": one_of("malayalam", "tamil")}, locals())

    def fine_tuned(encoder: Any, script: str) -> Pipeline:
        model = FineTunedBertClassifier(
            encoder, max_length=512, epochs=7, learning_rate=1e-5, warmup=500, validation_fraction=0
        ).set_params(max_windows=1)
        return _after(Transliterator(script, rule="langdetect"), model)

    grid = {"alpha": [100.0, 10.0, 1.0, 0.1]}
    head = GridSearchCV(LogisticRegression(max_iter=2000), grid, cv=5)
    frozen = [
        ("text", normalizer("fire")),
        ("embedder", BertEmbedder(frozen_encoder, max_length=512)),
        ("scaler", MinMaxScaler()),
        ("model", head),
    ]
    members = {
        "frozen": Pipeline(frozen),
        "fasttext": _after(normalizer("fire"), _fasttext(fasttext_seconds)),
        "mtc": _microtc(mtc_trials),
        "native": fine_tuned(native_encoder or f"l3cube-pune/{language}-bert", language),
        "xlmr": fine_tuned(xlmr_encoder, "latin" if language == "malayalam" else language),
    }
    final = RandomizedSearchCV(
        XGBClassifier(random_state=0), _FIRE_XGBOOST_SPACE, scoring="f1_macro", random_state=0
    )
    return _in_sample_stack(members, final, None)


def sentimix_bilstm(
    corpus: Any = None, *, rule_features: bool = True, tagger: Any = None
) -> Pipeline:
    """Make Team Swift's BiLSTM over HiText vectors, for SentiMix 2020.

    Parameters
    ----------
    corpus : path, default=None
        A file of unlabelled texts for the vectors. None learns them from the training texts.
    rule_features : bool, default=True
        Add `RuleFeatures`.
    tagger : fitted classifier, default=None
        Their tagger of words as "Eng", "Hin" or anything else.

    Returns
    -------
    Pipeline
        The steps are "text" and "model".
    """
    model = BiLSTMClassifier(
        FastTextEmbedder(corpus, drop_script="devanagari", dim=200),
        extra_features=_rule_features(rule_features, tagger),
        hidden_size=256,
        n_layers=3,
        dropout=0.15,
        weight_decay=5e-4,
        learning_rate=1e-3,
    )
    # The embedder lowers the case, after the capitals have been counted.
    return _after(normalizer("sentimix").set_params(case="keep"), model)


def sentimix_xlmr(
    encoder: Any = _XLMR, *, rule_features: bool = False, tagger: Any = None
) -> Pipeline:
    """Make Team Swift's fine-tuned XLM-RoBERTa, for SentiMix 2020.

    Parameters
    ----------
    encoder : str or path, default=XLM-RoBERTa base
        For their better system, pass the folder that `adapt_language_model` wrote.
    rule_features, tagger
        As in `sentimix_bilstm`. The text is in lower case by then, so no capitals are counted.

    Returns
    -------
    Pipeline
        The steps are "text" and "model".
    """
    model = FineTunedBertClassifier(
        encoder,
        extra_features=_rule_features(rule_features, tagger),
        max_length=192,
        max_windows=1,
        epochs=3,
        batch_size=64,
        learning_rate=8e-5,
        schedule="cosine",
        label_smoothing=0.2,
    )
    return _after(normalizer("sentimix"), model)


def _after(text: Any, model: Any) -> Pipeline:
    return Pipeline([("text", text), ("model", model)])


def _rule_features(wanted: bool, tagger: Any) -> RuleFeatures | None:
    check_params("this recipe", {"rule_features": BOOLEAN}, {"rule_features": wanted})
    return RuleFeatures(tagger) if wanted else None


def _microtc(n_trials: int) -> MicroTCClassifier:
    return MicroTCClassifier(token_min_filter=0, C=1.0, class_weight=None, n_trials=n_trials)


def _fasttext(seconds: float) -> FastTextClassifier:
    n_trials = 1000 if seconds else 0
    return FastTextClassifier(preprocess=False, n_trials=n_trials, time_limit=seconds or None)


def _in_sample_stack(members: dict[str, Any], final: Any, columns: Any) -> Pipeline:
    stack = StackingXGBClassifier(
        list(members.items()),
        cv="in_sample",
        stack_method=dict.fromkeys(members, "predict_proba") | {"mtc": "decision_function"},
        final_estimator=final,
    )
    return Pipeline([("text", TextNormalizer(columns=columns)), ("stack", stack)])
