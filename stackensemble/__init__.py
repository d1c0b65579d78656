"""Stacked ensembles for multilingual and code-mixed text, as scikit-learn estimators."""

from . import datasets, inspection, metrics, plotting, recipes
from ._reuse.store import clear_cache
from ._version import __version__
from .distilling import DistilledClassifier
from .ensemble.bagging import SubsetBaggingWrapper
from .ensemble.named_members import member_combinations
from .ensemble.operating_point import OperatingPointClassifier
from .ensemble.rejecting import RejectOptionClassifier
from .ensemble.stacking import StackingXGBClassifier
from .members.adaptation import adapt_language_model
from .members.bert_embedding import BertEmbedder, BertEmbeddingClassifier
from .members.bert_finetuned import FineTunedBertClassifier
from .members.bilstm import BiLSTMClassifier
from .members.fasttext import FastTextClassifier
from .members.fasttext_embedder import FastTextEmbedder
from .members.microtc import MicroTCClassifier
from .members.microtc_vectorizer import MicroTCVectorizer
from .members.nbsvm import NBSVMClassifier
from .optimizing import optimize_for_inference
from .presets import make_ensemble
from .text.normalizer import TextNormalizer
from .text.rule_features import RuleFeatures
from .text.transliterator import Transliterator

__all__ = [
    "BertEmbedder",
    "BertEmbeddingClassifier",
    "BiLSTMClassifier",
    "DistilledClassifier",
    "FastTextClassifier",
    "FastTextEmbedder",
    "FineTunedBertClassifier",
    "MicroTCClassifier",
    "MicroTCVectorizer",
    "NBSVMClassifier",
    "OperatingPointClassifier",
    "RejectOptionClassifier",
    "RuleFeatures",
    "StackingXGBClassifier",
    "SubsetBaggingWrapper",
    "TextNormalizer",
    "Transliterator",
    "__version__",
    "adapt_language_model",
    "clear_cache",
    "datasets",
    "inspection",
    "make_ensemble",
    "member_combinations",
    "metrics",
    "optimize_for_inference",
    "plotting",
    "recipes",
]
