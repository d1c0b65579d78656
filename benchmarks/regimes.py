"""The stack beside its own members, on untidy data: copies, rare classes and very few rows.

python benchmarks/regimes.py [--seeds 3] [name ...]
"""

import argparse
import warnings

import corpora
import numpy as np
import pandas as pd
from corpora import Split
from sklearn.metrics import f1_score

import stackensemble as se


def _draw(name, n, generator):
    """A sample of a set's training rows to fit on, and 1,500 others to score."""
    split = corpora.load(name)
    order = generator.permutation(len(split.train))
    texts, labels = np.array(split.train, dtype=object)[order], split.y_train[order]
    return Split(list(texts[:n]), labels[:n], list(texts[n : n + 1500]), labels[n : n + 1500])


def _sized(name, sizes, generator):
    """Random classes with so many rows each, scored on 30 other rows of each."""
    split, train, test = corpora.load(name), [], []
    classes = generator.permutation(np.unique(split.y_train))
    for label, size in zip(classes, sizes, strict=False):
        rows = generator.permutation(np.flatnonzero(split.y_train == label)).tolist()
        train, test = train + rows[:size], test + rows[size : size + max(30, 1000 // len(sizes))]
    texts = np.array(split.train, dtype=object)
    return Split(list(texts[train]), split.y_train[train], list(texts[test]), split.y_train[test])


def towns(generator):
    frame = corpora.meia_frame().sample(frac=1, random_state=generator)
    towns, regions = frame.Town.tolist(), frame.Region.to_numpy()
    return Split(towns[:4000], regions[:4000], towns[4000:], regions[4000:])


def _shops(generator, rows, shares=None):
    syllables = [c + v for c in "bdfklmnprstvz" for v in "aeiou"]
    names = np.array(
        [" ".join(map("".join, generator.choice(syllables, (2, 3)))) for _ in range(150)]
    )
    labels = generator.choice(4, 150, p=shares)
    return Split(*(names[rows].tolist(), labels[rows]) * 2)


def _retweets(generator):
    split = _draw("emotion", 1500, generator)
    again = [f"RT @name{generator.integers(9999)}: {text}" for text in split.train]
    return split._replace(train=split.train + again, y_train=np.tile(split.y_train, 2))


def _with_rows(split, text, n, label):
    return split._replace(
        train=split.train + [text] * n, y_train=np.append(split.y_train, [label] * n)
    )


def _upsampled(generator):
    split = _draw("emotion", 800, generator)
    rows = np.arange(800).repeat(generator.integers(1, 6, 800))
    return split._replace(train=[split.train[i] for i in rows], y_train=split.y_train[rows])


REGIMES = {
    "towns": towns,
    "shops": lambda g: _shops(g, g.integers(150, size=1500)),
    "shops_twice": lambda g: _shops(g, g.integers(150, size=300)),
    "shops_evenly": lambda g: _shops(g, np.tile(range(150), 5), [0.6, 0.2, 0.1, 0.1]),
    "no_comment": lambda g: _with_rows(_draw("emotion", 1700, g), "No comment", 800, 2),
    "retweets": _retweets,
    "upsampled": _upsampled,
    "stray_label": lambda g: _with_rows(_draw("emotion", 400, g), "see you all at the game", 1, 9),
    "10x40+10x1": lambda g: _sized("clinc150", [40] * 10 + [1] * 10, g),
    "10x40+10x2": lambda g: _sized("clinc150", [40] * 10 + [2] * 10, g),
    "long_tail": lambda g: _sized("banking77", [max(1, 30 // i) for i in range(1, 31)], g),
    "30x1": lambda g: _sized("clinc150", [1] * 30, g),
    "30x2": lambda g: _sized("clinc150", [2] * 30, g),
    "20x5": lambda g: _sized("banking77", [5] * 20, g),
    "4x8": lambda g: _sized("emotion", [8] * 4, g),
    "emotion_100": lambda g: _draw("emotion", 100, g),
    "emotion_400": lambda g: _draw("emotion", 400, g),
    "hinglish_60": lambda g: _draw("hinglish", 60, g),
    "hinglish_300": lambda g: _draw("hinglish", 300, g),
    "tamil_40": lambda g: _draw("tamil", 40, g),
    "tamil_200": lambda g: _draw("tamil", 200, g),
    "restmex_150": lambda g: _draw("restmex2021", 150, g),
}


def measure(split):
    model = se.make_ensemble().fit(split.train, split.y_train)
    train, test = (model["text"].transform(texts) for texts in (split.train, split.test))
    answers = {
        name: m.fit(train, split.y_train).predict(test)
        for name, m in se.make_ensemble()[-1].estimators
    }
    answers["stack"] = model.predict(split.test)
    scores = {name: f1_score(split.y_test, said, average="macro") for name, said in answers.items()}
    board = model[-1].leaderboard().loc["stack"]
    return scores | {"leaderboard": board.score, "repeated": board.score_repeated}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(REGIMES))
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "The number of unique classes")
    table = {}
    for name in args.names:
        seeds = (np.random.default_rng(seed) for seed in range(args.seeds))
        means = pd.DataFrame([measure(REGIMES[name](generator)) for generator in seeds]).mean()
        table[name] = dict(means) | {"over_best": means["stack"] - means.iloc[:3].max()}
    print(pd.DataFrame(table).T.round(3).to_string())
