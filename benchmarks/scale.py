"""Reuse in a grid search, large data, subsets and a Dask cluster.

python benchmarks/scale.py [grid] [grid_two_jobs] [grid_encoder] [rows] [cluster] ...
"""

import os
import pickle
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from unittest import mock

import corpora
import joblib
import numpy as np
from common import MINILM, one_svm, peak_mb, report, run, timed
from sklearn.base import clone
from sklearn.ensemble import StackingClassifier
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV
from xgboost import XGBClassifier

import stackensemble as se
from stackensemble.members.base import TextClassifier


def _search(split, third, n_jobs=None):
    """7 combinations by 3 depths over 2 outer folds, without the final refit."""
    members = [("mtc", se.MicroTCClassifier()), ("fasttext", se.FastTextClassifier()), third]
    with tempfile.TemporaryDirectory() as folder:
        stacks = {
            "max_depth": se.StackingXGBClassifier(members, memory=folder if n_jobs else True),
            "final_estimator__max_depth": StackingClassifier(members, XGBClassifier()),
        }
        for depth, stack in stacks.items():
            grid = {"estimators": se.member_combinations(members), depth: [2, 3, 4]}
            search = GridSearchCV(stack, grid, scoring="f1_macro", cv=2, refit=False, n_jobs=n_jobs)
            clone(stack).fit(split.train[:100], split.y_train[:100])  # Import and load.
            se.clear_cache()
            with mock.patch.object(
                TextClassifier, "_train", autospec=True, side_effect=TextClassifier._train
            ) as fit:
                seconds = timed(search.fit, split.train, split.y_train)[1]
            fits = "not counted" if n_jobs else fit.call_count
            report(type(stack).__name__, seconds=seconds, fits=fits, best=search.best_score_)


def grid():
    _search(corpora.load("malayalam"), ("nbsvm", se.NBSVMClassifier()))


def grid_two_jobs():
    _search(corpora.load("malayalam"), ("nbsvm", se.NBSVMClassifier()), n_jobs=2)


def grid_encoder():
    """scikit-learn's stack gains from our cache of embeddings too, which narrows the gap."""
    _search(corpora.load("malayalam", 2000), ("bert", se.BertEmbeddingClassifier(MINILM, layer=4)))


def _fit_nsmc(model, n_rows):
    texts, ratings = corpora.nsmc()
    clone(model).fit(texts[:100], ratings[:100])  # Import and load before anything is measured.
    before = peak_mb()
    seconds = timed(model.fit, texts[:n_rows], ratings[:n_rows])[1]
    figures = {"seconds": seconds, "peak_mb": peak_mb(), "mb_before_fit": before}
    if n_rows < len(texts):
        figures["score"] = f1_score(
            ratings[-12_000:], model.predict(texts[-12_000:]), average="macro"
        )
    return figures


def _in_new_process(name, model, n_rows):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        report(name, **pool.submit(_fit_nsmc, model, n_rows).result())


def rows():
    _in_new_process("700,000 rows", se.make_ensemble("fast"), 700_000)


def subsets():
    for n, n_jobs in [(1, None), (10, None), (10, 1)]:
        model = se.SubsetBaggingWrapper(se.MicroTCClassifier(), n, n_jobs=n_jobs)
        _in_new_process(f"{n} subsets, {n_jobs=}", model, 200_000)


def classes():
    """10,000 texts of four words in 2,000 classes. Two of the words are the class's own."""
    generator, labels = np.random.default_rng(0), np.arange(10_000) % 2_000
    words = np.array(["".join(w) for w in generator.choice(list("abcdefghijklmnop"), (6_300, 6))])
    own = 300 + 3 * labels[:, None] + generator.integers(3, size=(10_000, 2))
    texts = list(map(" ".join, words[np.c_[own, generator.integers(300, size=(10_000, 2))]]))
    model, seconds = timed(se.make_ensemble().fit, texts, labels)
    report(
        "2,000 classes",
        seconds=seconds,
        peak_mb=peak_mb(),
        pickle_mb=len(pickle.dumps(model)) / 1e6,
    )


def _long_texts(n_texts, n_reviews):
    """Each is made of good or of bad reviews, and cut at 100,000 characters."""
    split, generator = corpora.load("cuba"), np.random.default_rng(0)
    reviews, labels = np.array(split.train, dtype=object), np.arange(n_texts) % 2
    pools = [reviews[(split.y_train > 3) == y] for y in (0, 1)]
    return [" ".join(generator.choice(pools[y], n_reviews))[:100_000] for y in labels], labels


def documents():
    se.make_ensemble().fit(*_long_texts(20, 1))
    for n_texts, n_reviews in [(40, 200), (1000, 8)]:
        texts, labels = _long_texts(n_texts, n_reviews)
        report(
            f"{n_texts} texts of {np.mean(list(map(len, texts))):.0f} characters, seconds",
            ours=timed(se.make_ensemble().fit, texts, labels)[1],
            svm=timed(one_svm().fit, texts, labels)[1],
        )


def serving():
    """Threads that predict at once, and a new process's first prediction."""
    split = corpora.load("malayalam")
    model = se.make_ensemble().fit(split.train, split.y_train)
    for n in (1, 2):
        with ThreadPoolExecutor(n) as pool:
            seconds = timed(lambda: list(pool.map(model.predict, [split.test[:1000]] * 40)))[1]
        report(f"{n} threads", texts_a_second=40_000 / seconds)
    with tempfile.TemporaryDirectory() as folder:
        joblib.dump(model, f"{folder}/model")
        code = f"import joblib; joblib.load('{folder}/model').predict(['a text'])"
        for name, text in [
            ("first", code),
            ("later", code),
            ("scikit-learn's import", "import sklearn.ensemble"),
        ]:
            empty = os.environ | {"NUMBA_CACHE_DIR": folder}
            report(name, seconds=timed(subprocess.run, [sys.executable, "-c", text], env=empty)[1])


def compiling():
    """The first fit and prediction after installing, less those of a later process."""
    code = (
        "import stackensemble as se; X, y = se.datasets.load_sample_reviews(return_X_y=True);"
        "se.make_ensemble(prune=False).fit(X, y).predict(X)"
    )
    with tempfile.TemporaryDirectory() as folder:
        start = partial(subprocess.run, cwd=folder, env=os.environ | {"NUMBA_CACHE_DIR": folder})
        first, later = (timed(start, [sys.executable, "-c", code])[1] for _ in range(2))
    report("seconds", compiling=first - later)


def cluster():
    """Only the members' fits can be divided among workers."""
    from distributed import Client

    texts, ratings = (column[:200_000] for column in corpora.nsmc())
    members = {"mtc": se.MicroTCClassifier(), "fasttext": se.FastTextClassifier()}
    stack = se.StackingXGBClassifier(
        [(name, se.SubsetBaggingWrapper(member, 8)) for name, member in members.items()]
    )
    local = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    seconds = []
    for n in (1, 2):
        with Client(n_workers=n, **local), joblib.parallel_config(backend="dask"):
            clone(stack).fit(texts[:1000], ratings[:1000])  # Each worker imports the package.
            se.clear_cache()
            model, spent = timed(clone(stack).fit, texts, ratings)
            if n > 1:
                se.clear_cache()
                limited = clone(stack).set_params(time_limit=25)
                report("a limit of 25 s", seconds=timed(limited.fit, texts, ratings)[1])
        seconds.append(spent)
        divisible = sum(member.fit_seconds for member in model._reports_.values())
        report(
            f"{n} workers", seconds=spent, divisible=divisible, mb=len(pickle.dumps(model)) / 1e6
        )
    report("two workers against one", ratio=seconds[0] / seconds[1])


if __name__ == "__main__":
    run(
        grid,
        grid_two_jobs,
        grid_encoder,
        rows,
        subsets,
        classes,
        documents,
        serving,
        compiling,
        cluster,
    )
