"""Time every estimator, and the peers, each in a new process so that all caches are cold.

python benchmarks/speed.py --models fast by_hand --cases comments:13000
"""

import argparse
import json
import pickle
import subprocess
import sys
import warnings

import corpora
import numpy as np
import pandas as pd
import peers
from common import MINILM, one_svm, peak_mb, timed
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import stackensemble as se

MODELS = {
    "fast": se.make_ensemble,
    "by_hand": peers.ByHand,
    "tfidf_svm": one_svm,
    "MicroTCClassifier": se.MicroTCClassifier,
    "microtc_svm": peers.microtc_svm,
    "NBSVMClassifier": se.NBSVMClassifier,
    "FastTextClassifier": se.FastTextClassifier,
    "fasttext": peers.FastText,
    "fasttext_autotune": lambda: peers.FastText(autotune_seconds=30),
    "SubsetBaggingWrapper": lambda: se.SubsetBaggingWrapper(se.NBSVMClassifier()),
    "MicroTCVectorizer": lambda: se.MicroTCVectorizer(token_list=peers.TOKENS),
    "TextNormalizer": lambda: se.recipes.normalizer("fire"),
    "Transliterator": lambda: se.Transliterator("malayalam"),
    "RuleFeatures": se.RuleFeatures,
    "FastTextEmbedder": se.FastTextEmbedder,
}
NEURAL = {
    "balanced": lambda: se.make_ensemble("balanced"),
    "BertEmbedder": se.BertEmbedder,
    "BertEmbeddingClassifier": se.BertEmbeddingClassifier,
    "sentence_transformers": lambda: make_pipeline(
        peers.SentenceVectors(MINILM), LogisticRegression(max_iter=1000)
    ),
    "FineTunedBertClassifier": lambda: se.FineTunedBertClassifier(n_layers=4, epochs=1),
    "BiLSTMClassifier": se.BiLSTMClassifier,
}
UNPICKLABLE = ["by_hand", "fasttext", "fasttext_autotune"]
MOST_NEURAL_ROWS = 3_000
KINDS = {"comments": "malayalam", "reviews": "cuba", "intents": "banking77"}
CASES = ["comments:500", "comments:13000", "reviews:3000", "intents:10000", "korean:100000"]


def load(case):
    """The training rows, and about as many shuffled test rows."""
    kind, rows = case.split(":")
    rows = int(rows)
    if kind == "korean":
        texts, ratings = corpora.nsmc()
        return corpora.Split(texts[:rows], ratings[:rows] > 5, texts[-5000:], ratings[-5000:] > 5)
    split = corpora.load(KINDS[kind], rows)
    chosen = np.random.default_rng(0).permutation(len(split.test))[: rows + 200]
    return split._replace(test=[split.test[i] for i in chosen], y_test=split.y_test[chosen])


def is_ours(name):
    return name in ("fast", "balanced") or hasattr(se, name)


def predict(model, texts):
    """The answers, and milliseconds a text: in one batch, and one at a time (the median)."""
    ask = model.predict if is_classifier(model) else model.transform
    singles, seconds = zip(*(timed(ask, [text]) for text in texts[:50]), strict=True)
    batch, total = timed(ask, texts[50:])
    return [*singles, batch], 1000 * total / len(texts[50:]), 1000 * np.median(seconds)


def measure(name, case, interfaces):
    split, model = load(case), (MODELS | NEURAL)[name]()
    if name not in NEURAL and name != "fasttext_autotune":  # Leave imports out of every clock.
        warm = corpora.load("emotion", 100)
        predict(clone(model).fit(warm.train, warm.y_train), warm.train)
    row = {"fit_s": timed(model.fit, split.train, split.y_train)[1]}
    answers, row["batch_ms"], row["single_ms"] = predict(model, split.test)
    row["peak_mb"] = peak_mb()
    if is_classifier(model):
        row["score"] = f1_score(split.y_test, np.concatenate(answers), average="macro")
    if name in UNPICKLABLE:
        return row
    stored = pickle.dumps(model)
    row["pickle_mb"] = len(stored) / 1e6
    if interfaces and is_ours(name):
        se.clear_cache()
        times = predict(pickle.loads(stored), split.test)[1:]
        row["unpickled_batch_ms"], row["unpickled_single_ms"] = times
        piped = make_pipeline(se.TextNormalizer(), clone(model))
        search = GridSearchCV(piped, {"textnormalizer__case": ["keep"]}, cv=2, refit=False)
        for column, wrapped in [("pipeline_fit_s", piped), ("search_fit_s", search)]:
            if wrapped is piped or is_classifier(model):
                se.clear_cache()
                row[column] = timed(wrapped.fit, split.train, split.y_train)[1]
    return row


def in_new_process(*arguments):
    done = subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.PIPE)
    return done.stdout


def import_ratio():
    def seconds(module):
        return min(timed(in_new_process, "-c", f"import {module}")[1] for _ in range(3))

    return seconds("stackensemble") / seconds("sklearn.ensemble")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", nargs="+", choices=[*MODELS, *NEURAL], default=[*MODELS, *NEURAL]
    )
    parser.add_argument("--cases", nargs="+", default=CASES, help="kind:rows")
    parser.add_argument("--alone", action="store_true", help="skip Pipeline, search and unpickling")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        warnings.simplefilter("ignore")
        print(json.dumps(measure(args.models[0], args.cases[0], not args.alone)))
        sys.exit()
    rows = []
    for case in args.cases:
        for name in args.models:
            if name in NEURAL and int(case.split(":")[1]) > MOST_NEURAL_ROWS:
                continue
            flags = ["--worker", "--models", name, "--cases", case] + ["--alone"] * args.alone
            figures = json.loads(in_new_process(__file__, *flags).splitlines()[-1])
            rows.append({"case": case, "model": name} | figures)
            print(rows[-1], file=sys.stderr)
    print(pd.DataFrame(rows).round(3).to_string(index=False))
    print(f"Import time over that of sklearn.ensemble: {import_ratio():.2f}")
