"""Stated figures beside true ones, on emotion tweets made untidy in the ways that real data is.

python benchmarks/untidy.py [repeats stock_phrases ...]
"""

import warnings

import corpora
import numpy as np
import pandas as pd
from common import one_svm, report, run
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score, f1_score, make_scorer, precision_score, recall_score
from sklearn.utils.class_weight import compute_sample_weight

import stackensemble as se
from stackensemble import make_ensemble

_split = corpora.load("emotion")
TRAIN, TEST = np.array(_split.train, dtype=object), np.array(_split.test, dtype=object)
Y, Y_TEST = _split.y_train, _split.y_test
JOY = 1


def judge(name, model, X=TEST, y=Y_TEST):
    """Report on a preset, or on a reject option around one."""
    figures = {}
    if isinstance(model, se.RejectOptionClassifier):
        said, model = model.predict(X), model.estimator_
        is_answered = said != "reject"
        figures = {"answered": is_answered.mean(), "right": (said == y).sum() / is_answered.sum()}
    said = model.predict(X)
    if hasattr(model, "steps") and hasattr(model[-1], "leaderboard"):
        figures["leaderboard"] = model[-1].leaderboard().score["stack"]
        figures["confidence"] = model.predict_proba(X).max(axis=1).mean()
    report(name, f1=f1_score(y, said, average="macro"), accuracy=np.mean(said == y), **figures)


def router(estimator=None):
    return se.RejectOptionClassifier(estimator or make_ensemble(), 0.9)


def repeats():
    generator, texts = np.random.default_rng(0), np.arange(1000)
    draws = {
        "once": texts,
        "three to five times": texts.repeat(generator.integers(3, 6, 1000)),
        "bootstrap": generator.choice(texts, 4000),
        "upsampled": texts.repeat(np.array([1, 3, 8, 2])[Y[texts]]),
    }
    for name, rows in draws.items():
        judge(name, router().fit(TRAIN[rows], Y[rows]))


def stock_phrases():
    generator = np.random.default_rng(0)

    def spoil(texts, y):
        phrases = np.array(["see above", "no comment", "same as before"], dtype=object)
        chosen = np.where(generator.random(len(y)) < 0.5, y % 3, generator.integers(3, size=len(y)))
        is_stock = generator.random(len(y)) < 0.2
        return np.where(is_stock, phrases[chosen], texts), is_stock

    model, (test, is_stock) = router().fit(spoil(TRAIN, Y)[0], Y), spoil(TEST, Y_TEST)
    judge("with stock phrases", model, test)
    judge("on the phrases", model.estimator_, test[is_stock], Y_TEST[is_stock])


def card_payments():
    generator = np.random.default_rng(0)

    def table(texts, y, phrase, share):
        is_stock, amount = generator.random(len(y)) < share, generator.uniform(0, 100, len(y))
        frame = pd.DataFrame({"text": np.where(is_stock, phrase, texts), "amount": amount.round(2)})
        return frame, np.where(is_stock, amount // 25, y).astype(int)

    for phrase in ("card payment", ""):
        model = make_ensemble(columns="text", features="amount").fit(*table(TRAIN, Y, phrase, 0.3))
        judge(repr(phrase), model, *table(TEST, Y_TEST, phrase, 1))


def order():
    generator, rows = np.random.default_rng(0), np.arange(1000).repeat(3)
    y = np.where(generator.random(3000) < 0.3, generator.integers(4, size=3000), Y[rows])
    for name, places in {"shuffled": generator.permutation(3000), "sorted": y.argsort()}.items():
        for final in (None, LogisticRegression()):
            model = make_ensemble(final_estimator=final).fit(TRAIN[rows][places], y[places])
            judge(f"{name}, {final}", model)


def weights():
    for n_rare in (24, 26):
        rows = np.append(np.flatnonzero(Y != JOY)[:2475], np.flatnonzero(Y == JOY)[:n_rare])
        balanced = compute_sample_weight("balanced", Y[rows])
        said = (
            make_ensemble().fit(TRAIN[rows], Y[rows], stack__sample_weight=balanced).predict(TEST)
        )
        report(f"{n_rare} rows of joy", recall=recall_score(Y_TEST == JOY, said == JOY))


def frozen():
    warnings.filterwarnings("ignore", "A frozen model is right")
    for name, model in {"ours": make_ensemble(), "an SVM": one_svm()}.items():
        model = FrozenEstimator(model.fit(TRAIN, Y))
        judge(f"frozen, {name}", router(model).fit(TRAIN, Y))
        members = [("frozen", model), ("nbsvm", se.NBSVMClassifier())]
        judge("as a member", make_ensemble(estimators=members).fit(TRAIN, Y))


def ids_and_prices():
    generator, n = np.random.default_rng(0), len(Y)

    def fit_and_judge(name, column, y, rows):
        frame = pd.DataFrame({"text": np.append(TRAIN[rows], TEST), "column": column})
        model = make_ensemble(columns="text", features="column").fit(frame[:n], y[:n][rows])
        judge(name, model, frame[n:], y[n:])

    warnings.filterwarnings("ignore", ".* looks like an id")
    y, ids = np.append(Y, Y_TEST), np.arange(n + len(TEST))
    serials = {
        "ids, 1% missing": np.where(generator.random(len(y)) < 0.01, np.nan, ids),
        "ids, 5% repeated": np.cumsum(generator.random(len(y)) > 0.05),
        "timestamps": pd.Timestamp("2024-01-01") + pd.to_timedelta(50 * ids, "min"),
    }
    for name, column in serials.items():
        fit_and_judge(name, column, y, Y.argsort(kind="stable"))
    prices = generator.integers(1, 9000, len(y))
    y = np.where(prices > 4000, prices // 2000 % 4, y)
    for name, rows in {"prices": np.arange(n), "sorted prices": prices[:n].argsort()}.items():
        fit_and_judge(name, np.append(prices[rows], prices[n:]), y, rows)


def codes_and_typography():
    generator = np.random.default_rng(0)
    codes = {
        "13 digits": lambda k: 4006381333931 + 104729 * k,
        "part number": lambda k: f"PN-{12345 + 31 * k}-{6789 + k}",
        "error and date": lambda k: f"error E{1042 + k} 2024-05-{generator.integers(10, 32)}",
    }
    for name, code in codes.items():
        y = generator.integers(10, size=900)
        texts = [f"{text} {code(k)}" for text, k in zip(TRAIN, y, strict=False)]
        report(name, accuracy=make_ensemble().fit(texts[:600], y[:600]).score(texts[600:], y[600:]))
    model = make_ensemble().fit(TRAIN, Y)
    styles = {
        "plain": {},
        "full-width": {code: code + 0xFEE0 for code in range(0x21, 0x7F)},
        "bold": {ord("a") + i: 0x1D41A + i for i in range(26)},
        "curly": {ord("'"): "’"},
    }
    for name, table in styles.items():
        report(name, accuracy=model.score([text.translate(table) for text in TEST], Y_TEST))


def tags():
    split = corpora.goemotions()
    X, y, groups = split.train[:3000], split.y_train[:3000], np.arange(3000) % 5
    one_off = y.assign(**{f"tag {i}": (y.index == 7 * i).astype(int) for i in range(10)})
    models = {
        "tags": make_ensemble().fit(X, y),
        "balanced": make_ensemble(class_weight="balanced").fit(X, y),
        "one-off tags in five groups": make_ensemble().fit(X, one_off, stack__groups=groups),
    }
    for name, model in models.items():
        said = model.predict(split.test)[y.columns]
        f1 = f1_score(split.y_test, said, average="macro")
        report(name, f1=f1, tags_a_text=said.sum(axis=1).mean())


def scorers():
    def recall_if_precise(y, said):
        return recall_score(y, said) * (precision_score(y, said, zero_division=0) >= 0.9)

    said = make_ensemble(scoring=make_scorer(recall_if_precise)).fit(TRAIN, Y == JOY).predict(TEST)
    report("a cliff", score=recall_if_precise(Y_TEST == JOY, said))
    split, kappa = corpora.load("meia"), make_scorer(cohen_kappa_score, weights="quadratic")
    names = ["very bad", "bad", "neutral", "good", "very good"]
    y = pd.Categorical.from_codes(split.y_train.astype(int) - 1, names, ordered=True)
    said = make_ensemble(scoring=kappa).fit(split.train, y).predict(split.test)
    stars = pd.Index(names).get_indexer(said) + 1
    report("ordered labels", kappa=cohen_kappa_score(split.y_test, stars, weights="quadratic"))


def students():
    model = se.DistilledClassifier(make_ensemble())
    judge("a student", model.fit(TRAIN[:400], Y[:400], X_unlabeled=TRAIN[400:]).student_)


if __name__ == "__main__":
    run(
        *(repeats, stock_phrases, card_payments, order, weights, frozen, ids_and_prices),
        *(codes_and_typography, tags, scorers, students),
    )
