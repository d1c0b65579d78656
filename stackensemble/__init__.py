"""Stacked ensembles for multilingual and code-mixed text, as scikit-learn estimators."""

from . import datasets, metrics, plotting, recipes
from ._cache import clear_cache
from ._version import __version__
from .ensemble.bagging import SubsetBaggingWrapper
from .ensemble.named_members import member_combinations
from .ensemble.stacking import StackingXGBClassifier
from .models.adaptation import adapt_language_model
from .models.bert_embedding import BertEmbedder, BertEmbeddingClassifier
from .models.bert_finetuned import FineTunedBertClassifier
from .models.bilstm import BiLSTMClassifier
from .models.fasttext import FastTextClassifier
from .models.fasttext_embedder import FastTextEmbedder
from .models.microtc import MicroTCClassifier
from .models.nbsvm import NBSVMClassifier
from .presets import make_ensemble
from .text.microtc_vectorizer import MicroTCVectorizer
from .text.normalizer import TextNormalizer
from .text.rule_features import RuleFeatures
from .text.transliterator import Transliterator

__all__ = [
    "BertEmbedder",
    "BertEmbeddingClassifier",
    "BiLSTMClassifier",
    "FastTextClassifier",
    "FastTextEmbedder",
    "FineTunedBertClassifier",
    "MicroTCClassifier",
    "MicroTCVectorizer",
    "NBSVMClassifier",
    "RuleFeatures",
    "StackingXGBClassifier",
    "SubsetBaggingWrapper",
    "TextNormalizer",
    "Transliterator",
    "__version__",
    "adapt_language_model",
    "clear_cache",
    "datasets",
    "make_ensemble",
    "member_combinations",
    "metrics",
    "plotting",
    "recipes",
]

# Pickles then name each class by its top-level name, so the modules behind it are free to move.
for _public in map(globals().get, __all__):
    if isinstance(_public, type):
        _public.__module__ = __name__
