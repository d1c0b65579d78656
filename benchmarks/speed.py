"""Time every estimator, and the peers, each in a new process so that all caches are cold.

python benchmarks/speed.py                                   # the whole table; it takes hours
python benchmarks/speed.py --models fast by_hand --cases comments:13000 --plot score_time.png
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
from common import MINILM, baseline, peak_mb, score, timed
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import stackensemble as se

MODELS = {
    "fast": se.make_ensemble,
    "by_hand": peers.ByHand,
    "tfidf_svm": baseline,
    "MicroTCClassifier": se.MicroTCClassifier,
    "microtc_svm": peers.microtc_svm,
    "NBSVMClassifier": se.NBSVMClassifier,
    "FastTextClassifier": se.FastTextClassifier,
    "fasttext": peers.FastText,
    "fasttext_autotune": lambda: peers.FastText(autotune_seconds=60),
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
MOST_NEURAL_ROWS = 4_000
KINDS = {"comments": "malayalam", "reviews": "cuba", "intents": "banking77", "tweets": "emotion"}
CASES = ["comments:500", "comments:13000", "reviews:500", "reviews:2000"]
CASES += ["intents:500", "intents:3000", "korean:100000"]


def load(case):
    kind, rows = case.split(":")
    if kind in KINDS:
        return corpora.load(KINDS[kind], int(rows))
    texts, ratings = corpora.nsmc()
    end = int(rows)
    return corpora.Split(texts[:end], ratings[:end] > 5, texts[-5000:], ratings[-5000:] > 5)


def predict_times(model, texts):
    """Milliseconds a text: in one batch, and one at a time (the median)."""
    ask = model.predict if is_classifier(model) else model.transform
    batch = timed(ask, texts[100:])[1] / len(texts[100:])
    return 1000 * batch, 1000 * np.median([timed(ask, [text])[1] for text in texts[:100]])


def measure(name, case, interfaces):
    split, model = load(case), (MODELS | NEURAL)[name]()
    if name in NEURAL:
        rows, tests = slice(MOST_NEURAL_ROWS), slice(1500)
        split = split._replace(train=split.train[rows], y_train=split.y_train[rows])
        split = split._replace(test=split.test[tests], y_test=split.y_test[tests])
    row = {"fit_s": timed(model.fit, split.train, split.y_train)[1]}
    row["batch_ms"], row["single_ms"] = predict_times(model, split.test)
    row["peak_mb"] = peak_mb()
    if is_classifier(model):
        row["score"] = score(model, split)
    if name in ("by_hand", "fasttext", "fasttext_autotune"):  # These cannot be pickled.
        return row
    stored = pickle.dumps(model)
    row["pickle_mb"] = len(stored) / 1e6
    if interfaces:
        se.clear_cache()
        row["unpickled_batch_ms"], row["unpickled_single_ms"] = predict_times(
            pickle.loads(stored), split.test
        )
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


def plot(table, path):
    from matplotlib import pyplot

    cases = table.dropna(subset="score").groupby("case", sort=False)
    n_rows = (len(cases) + 1) // 2
    figure = pyplot.figure(figsize=(9, 3 * n_rows), layout="constrained")
    for place, (case, rows) in enumerate(cases, 1):
        ax = figure.add_subplot(n_rows, 2, place)
        for row in rows.itertuples():
            ours = row.model in ("fast", "balanced") or hasattr(se, row.model)
            ax.plot(row.fit_s, row.score, "o", color="C1" if ours else "C0")
            ax.annotate(
                row.model, (row.fit_s, row.score), (0, 5), textcoords="offset points", ha="center"
            )
        ax.set(
            xlim=(-0.1 * rows.fit_s.max(), 1.2 * rows.fit_s.max()),
            xlabel="Seconds to fit",
            ylabel="Macro-F1",
            title=case,
        )
        ax.margins(y=0.15)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", nargs="+", choices=[*MODELS, *NEURAL], default=[*MODELS, *NEURAL]
    )
    parser.add_argument("--cases", nargs="+", default=CASES, help="kind:rows")
    parser.add_argument("--alone", action="store_true", help="skip Pipeline, search and unpickling")
    parser.add_argument("--plot", help="a file for the plot of score against time")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        warnings.simplefilter("ignore")
        print(json.dumps(measure(args.models[0], args.cases[0], not args.alone)))
        sys.exit()
    rows = []
    for case in args.cases:
        for name in args.models:
            flags = ["--worker", "--models", name, "--cases", case] + ["--alone"] * args.alone
            figures = json.loads(in_new_process(__file__, *flags).splitlines()[-1])
            rows.append({"case": case, "model": name} | figures)
            print(rows[-1], file=sys.stderr)
    print(pd.DataFrame(rows).round(3).to_string(index=False))
    print(f"Import time over that of sklearn.ensemble: {import_ratio():.2f}")
    if args.plot:
        plot(pd.DataFrame(rows), args.plot)
