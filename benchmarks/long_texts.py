"""Encoders on texts whose start says nothing: with windows, and with only the start.

python benchmarks/long_texts.py [late_topics tuned two_columns]
"""

import warnings

import corpora
import numpy as np
import pandas as pd
from common import MINILM, report, run
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from transformers import AutoTokenizer

import stackensemble as se

warnings.filterwarnings("ignore", "About .* of the texts are cut")
SMALL_TALK = ("greeting", "goodbye", "thank_you", "tell_joke", "are_you_a_bot", "do_you_have_pets")


def _fillers(n, generator):
    """Texts of small talk, each of about 200 tokens."""
    texts, intents = corpora.clinc("train")
    pool = np.array(texts)[np.isin(intents, SMALL_TALK)]
    tokenizer = AutoTokenizer.from_pretrained(MINILM)
    drawn = tokenizer([". ".join(generator.choice(pool, 40)) for _ in range(n)]).input_ids
    return [tokenizer.decode(ids[1:201]) for ids in drawn]


def _encoder(max_windows):
    return se.BertEmbeddingClassifier(MINILM, layer=10, max_length=128, max_windows=max_windows)


def _late_topic_score(model, seed):
    """Five intents of Banking77, with ten rows each. A text is the filler and then six queries."""
    split, generator = corpora.load("banking77"), np.random.default_rng(seed)
    topics = generator.choice(np.unique(split.y_train), 5, replace=False)
    pools = [np.array(split.train)[split.y_train == topic] for topic in topics]
    labels = np.tile(np.arange(5), 25)
    texts = [
        f"{filler} {' '.join(generator.choice(pools[label][int(row >= 50) :: 2], 6))}"
        for row, (filler, label) in enumerate(zip(_fillers(125, generator), labels, strict=True))
    ]
    return model.fit(texts[:50], labels[:50]).score(texts[50:], labels[50:])


def late_topics():
    for name, n in {"start": 1, "windows": 4}.items():
        report(name, accuracy=np.mean([_late_topic_score(_encoder(n), seed) for seed in range(3)]))


def tuned():
    member = se.make_ensemble("balanced")[-1].get_params()["bert"]
    report("the encoder of 'balanced'", accuracy=_late_topic_score(member, 0))


def two_columns():
    """150 emotion tweets, after a column of filler."""
    split = corpora.load("emotion", 450)
    table = pd.DataFrame({"a": _fillers(450, np.random.default_rng(0)), "b": split.train})
    cases = {"alone": (["b"], 4), "start": (["a", "b"], 1), "windows": (["a", "b"], 4)}
    scores = {}
    for name, (columns, n) in cases.items():
        text = se.TextNormalizer(columns=columns, remainder="passthrough")
        model = make_pipeline(text, _encoder(n)).fit(table[:150], split.y_train[:150])
        scores[name] = f1_score(split.y_train[150:], model.predict(table[150:]), average="macro")
    report("two columns", **scores)


if __name__ == "__main__":
    run(late_topics, tuned, two_columns)
