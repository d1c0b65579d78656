"""The published systems on their own data, cut down to fit a laptop.

python benchmarks/published.py [bilstm] [xlmr] [fire] [three_members] [transliteration]
"""

import tempfile
from pathlib import Path

import corpora
import numpy as np
from common import MBERT, MINILM, XLMR, cpu_timed, fit_and_report, report, run
from sklearn.metrics import f1_score

import stackensemble as se
from stackensemble import recipes

CORPUS = "hinglish_unlabelled/all_lines.txt"


def bilstm():
    split = corpora.load("hinglish")
    words = (
        corpora.hinglish_tagged()
        .explode(["tokens", "tags"])
        .dropna()
        .sample(50_000, random_state=0)
    )
    tagger = se.NBSVMClassifier().fit(words.tokens, words.tags)
    for rules in (False, True):
        model = recipes.sentimix_bilstm(corpora.fetch(CORPUS), rule_features=rules, tagger=tagger)
        fit_and_report(f"BiLSTM, rules={rules}", model.set_params(model__epochs=3), split)
        print(model[-1].history_)
    print(model[-1].embedder_.nearest_neighbors("accha", 5))


def xlmr():
    split, depth = corpora.load("hinglish"), 3
    lines = np.random.default_rng(0).permutation(np.array(corpora.lines(CORPUS), dtype=object))
    texts = recipes.normalizer("sentimix").transform(lines[:24_000])
    with tempfile.TemporaryDirectory() as folder:
        _, seconds = cpu_timed(se.adapt_language_model, XLMR, texts, folder, n_layers=depth)
        report("LM training", cpu_seconds=seconds, history=Path(folder, "history.json").read_text())
        for name, encoder in (("XLM-R", XLMR), ("XLM-R after LM training", folder)):
            model = recipes.sentimix_xlmr(encoder).set_params(
                model__n_layers=depth, model__epochs=1
            )
            print(fit_and_report(name, model, split)[-1].history_)


def fire():
    split = corpora.load("malayalam")
    model = recipes.fire_2024(
        "malayalam", frozen_encoder=MBERT, native_encoder=MBERT, mtc_trials=8, fasttext_seconds=20
    )
    small = {"n_layers": 2, "epochs": 1, "learning_rate": 1e-4, "warmup": 0.1, "max_length": 128}
    model[-1].set_params(
        frozen__embedder__layer=2,
        **{f"{name}__model__{k}": v for name in ("native", "xlmr") for k, v in small.items()},
    )
    _, seconds = cpu_timed(model.fit, split.train, split.y_train)
    stack, columns = model[-1], model.transform(split.test)
    thresholds = [0 if name.startswith("mtc") else 0.5 for name in stack.get_feature_names_out()]
    answers = dict(zip(stack.get_feature_names_out(), (columns > thresholds).T, strict=True))
    answers["ensemble"] = stack.final_estimator_.predict(columns)
    truth = split.y_test == stack.classes_[1]
    scores = {name: f1_score(truth, said, average="macro") for name, said in answers.items()}
    report("FIRE 2024", **scores, cpu_seconds=seconds)


def three_members():
    members = [
        ("mtc", se.MicroTCClassifier()),
        ("fasttext", se.FastTextClassifier()),
        ("bert", se.BertEmbeddingClassifier(MINILM, layer=4)),
    ]
    stack = se.StackingXGBClassifier(members)
    fit_and_report("µTC + fastText + BERT", stack, corpora.load("malayalam"))


def transliteration():
    """Held-out scores on the training rows, with the text as it is and in one script."""
    for language in ("malayalam", "tamil"):
        split = corpora.load(language)
        for script in (None, "latin", language):
            texts = se.Transliterator(script).transform(split.train) if script else split.train
            stack = se.StackingXGBClassifier([("nbsvm", se.NBSVMClassifier())])
            board = stack.fit(texts, split.y_train).leaderboard()
            report(f"{language}, script={script}", score=board.score["stack"])


if __name__ == "__main__":
    run(bilstm, xlmr, fire, three_members, transliteration)
