"""Data, tiny encoders and the registry of small estimators that the tests share."""

import subprocess
import sys
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin

import stackensemble as se
from stackensemble.datasets import load_sample_reviews

TEXTS, LABELS = load_sample_reviews(target="type", return_X_y=True)
X, Y = TEXTS[:60], LABELS[:60]
NEW = TEXTS[60:72]
UNTIDY = [
    *["", "   ", None, np.nan, pd.NA, 42, 3.5, "😀🔥", "a\x00b", "\ud83d lone", "ze\u200bro"],
    *["line\nbreak\r\n", "__label__0 </s> [SEP] <pad>", "~", "ഭക്ഷണം", "好吃", "x" * 3000],
]


def make_encoder(folder, *, kind="bert", layers=2, width=16, seed=0, **settings):
    """Save a tiny random language model, with a vocabulary from the sample reviews."""
    import torch
    import transformers

    words = Counter(word for text in TEXTS for word in text.lower().split() if word.isalpha())
    common = sorted(words, key=lambda word: (-words[word], word))[:400]
    letters = list("abcdefghijklmnopqrstuvwxyzáéíóúñ.,!?<>/[]")
    sizes = {"hidden_size": width, "num_attention_heads": 2, "intermediate_size": 2 * width}
    sizes |= settings
    if kind != "roberta":
        special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
        pieces = dict.fromkeys([*special, *letters, *(f"##{c}" for c in letters), *common])
        tokenizer = transformers.BertTokenizer({piece: i for i, piece in enumerate(pieces)})
        sizes |= {"num_key_value_heads": 2, "head_dim": 8} if kind == "gemma3_text" else {}
        config = transformers.AutoConfig.for_model(
            kind, max_position_embeddings=64, num_hidden_layers=layers, **sizes
        )
    else:
        special = [(piece, 0.0) for piece in ("<s>", "<pad>", "</s>", "<unk>", "<mask>")]
        pieces = [(piece, -5.0) for piece in ["▁", *letters, *(f"▁{word}" for word in common)]]
        tokenizer = transformers.XLMRobertaTokenizer(special + pieces)
        config = transformers.XLMRobertaConfig(max_position_embeddings=66, **sizes)
    config.vocab_size, config.num_hidden_layers = len(tokenizer), layers
    torch.manual_seed(seed)
    auto = transformers.AutoModel if kind == "gemma3_text" else transformers.AutoModelForMaskedLM
    auto.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def save_sentence_transformer(encoder, folder, *, pooling="mean", **settings):
    """Save an encoder as sentence-transformers does, with a dense layer and a default prompt."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    body = modules.Transformer(str(encoder))
    pool = modules.Pooling(body.get_embedding_dimension(), pooling)
    steps = [body, pool, modules.Dense(pool.get_embedding_dimension(), 8), modules.Normalize()]
    settings |= {"prompts": {"q": "hotel "}, "default_prompt_name": "q"}
    SentenceTransformer(modules=steps, **settings).save(str(folder), create_model_card=False)
    return folder


@contextmanager
def use_16_bits(monkeypatch, dtype):
    """Let the processor stand in for a device that prefers this dtype, or 32 bits with None.

    It gives the set of dtypes in which linear layers have run while being trained.
    """
    import torch

    from stackensemble.neural import devices, network, training

    def note(module, _, result):
        if isinstance(module, torch.nn.Linear) and result.requires_grad:
            trained_in.add(result.dtype)

    trained_in = set()
    se.clear_cache()
    with monkeypatch.context() as patch, torch.nn.modules.module.register_module_forward_hook(note):
        for module in (devices, network, training):
            patch.setattr(module, "reduced_dtype", lambda device: dtype)
        patch.setattr(network, "_LEAST_WIDTH_TO_REDUCE", 1)
        patch.setattr(torch.backends.mkldnn, "enabled", False)  # Its LSTM needs native 16 bits.
        yield trained_in
    se.clear_cache()


def small_fasttext(**params):
    return se.FastTextClassifier(**{"epoch": 15, "bucket": 2000} | params)


def small_embedder():
    return se.FastTextEmbedder(dim=8, epoch=1, bucket=500)


def linear_members():
    return [("mtc", se.MicroTCClassifier()), ("nb", se.NBSVMClassifier())]


#: By name, a function from an encoder's folder to a small instance.
CLASSIFIERS = {
    "microtc": lambda _: se.MicroTCClassifier(),
    "microtc_search": lambda _: se.MicroTCClassifier(n_trials=2, cv=2),
    "nbsvm": lambda _: se.NBSVMClassifier(),
    "fasttext": lambda _: small_fasttext(),
    "bert_logistic": lambda model: se.BertEmbeddingClassifier(model),
    "bert_mlp": lambda model: se.BertEmbeddingClassifier(model, head="mlp", epochs=2),
    "finetuned": lambda model: se.FineTunedBertClassifier(
        model, n_layers=1, epochs=1, extra_features=se.RuleFeatures()
    ),
    "top_layer": lambda model: se.FineTunedBertClassifier(
        model, trainable_layers=1, epochs=1, quantize=True, descriptions="labels"
    ),
    "bilstm": lambda _: se.BiLSTMClassifier(small_embedder(), hidden_size=4, epochs=1),
    "bagging": lambda _: se.SubsetBaggingWrapper(se.NBSVMClassifier(), 2, weighting="validation"),
    "stack": lambda _: se.StackingXGBClassifier(linear_members(), cv=3),
}
TRANSFORMERS = {
    "vectorizer": lambda _: se.MicroTCVectorizer(token_list=[-1, 3]),
    "embedder": lambda model: se.BertEmbedder(model),
    "hitext": lambda _: small_embedder(),
    "normalizer": lambda _: se.TextNormalizer(case="lower", emoji="spell", punctuation="remove"),
    "transliterator": lambda _: se.Transliterator("malayalam"),
    "rules": lambda _: se.RuleFeatures(),
}
WRAPPERS = {
    "distilled": lambda _: se.DistilledClassifier(se.MicroTCClassifier(), se.NBSVMClassifier()),
    "rejecting": lambda _: se.RejectOptionClassifier(se.NBSVMClassifier(), 0.001),
    "operating_point": lambda _: se.OperatingPointClassifier(
        se.NBSVMClassifier(), "Hotel", min_recall=0.5
    ),
}
ESTIMATORS = CLASSIFIERS | TRANSFORMERS | WRAPPERS


def output(model, X):
    """The most detailed answer of a classifier or a transformer, as an array."""
    result = model.predict_proba(X) if hasattr(model, "predict") else model.transform(X)
    return result.toarray() if hasattr(result, "toarray") else result


def answers_of(model, X):
    """What each of a model's methods gives, in plain types. A dict stands for a frame."""
    X = pd.DataFrame(X, dtype=object) if isinstance(X, dict) else X
    methods = ("predict", "predict_proba", "decision_function", "transform", "confidence")
    found = {method: getattr(model, method)(X) for method in methods if hasattr(model, method)}
    return {m: a.toarray() if hasattr(a, "toarray") else a for m, a in found.items()}


def assert_same(first, second, atol=1e-5):
    if first.dtype == object:
        assert first.tolist() == second.tolist()
    else:
        np.testing.assert_allclose(first, second, atol=atol)


def run_python(code, *args, **kwargs):
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, args)], capture_output=True, text=True, **kwargs
    )
    assert done.returncode == 0, done.stderr
    return done


class Recorder(ClassifierMixin, BaseEstimator):
    """Notes what it is fitted on and asked about, and answers at random by text."""

    log = None

    def fit(self, X, y, sample_weight=None):
        self.classes_, self.seen_, self.weights_ = np.unique(y), list(X), sample_weight
        return self

    def predict_proba(self, X):
        if Recorder.log is not None:
            Recorder.log.append((self.seen_, list(X)))
        seeds = (list(text.encode()) for text in X)
        return np.array(
            [np.random.default_rng(s).dirichlet([1] * len(self.classes_)) for s in seeds]
        )

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


class Topics:
    """Made-up texts, in which each class favours some words of its own."""

    def __init__(self, n_classes, seed):
        self.generator = np.random.default_rng(seed)
        self.common = self.words(300)
        self.own = [self.words(8) for _ in range(n_classes)]

    def words(self, n):
        syllables = [c + v for c in "bdfgklmnprstvz" for v in "aeiou"]
        return ["".join(parts) for parts in self.generator.choice(syllables, (n, 3))]

    def text(self, *classes):
        pick = self.generator.choice
        words = [*pick(self.common, 6), pick(self.own[pick(len(self.own))])]
        words += [word for code in classes for word in pick(self.own[code], 2)]
        return " ".join(self.generator.permutation(words))

    def sample(self, sizes):
        labels = self.generator.permutation(np.arange(len(sizes)).repeat(sizes))
        return [self.text(label) for label in labels], labels
