"""The public data sets behind every figure. Run this file to list their credits and terms.

Files are read from the folder named by STACKENSEMBLE_DATA (default: benchmarks/data). Missing
ones are downloaded from the pinned addresses in sources.tsv, and all are checked by SHA-256.
"""

import hashlib
import json
import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import fetch_file
from sklearn.model_selection import train_test_split

from stackensemble.datasets import read_sentimix

HERE = Path(__file__).parent
UNSTATED = "no stated licence, so treat it as for research only"
CREDITS = {
    "fire2024_sarcasm": f"DravidianCodeMix@FIRE-2024 organisers (Chakravarthi et al.); {UNSTATED}",
    "sentimix_hinglish": f"Patwa et al., SemEval-2020 Task 9; {UNSTATED}",
    "hinglish_unlabelled": (
        "Shah and Maurya 2021, L3Cube-HingLID (CC BY-NC-SA), Swami et al. 2018 and "
        "Bohra et al. 2018; non-commercial research only"
    ),
    "restmex2025_meia": f"Rest-Mex organisers, via the MeIA 2025 challenge; {UNSTATED}",
    "restmex2021": "Álvarez-Carmona et al. 2021; research only",
    "cuba_tripadvisor": f"Toledano-López et al. 2022; {UNSTATED}",
    "banking77": "Casanueva et al. 2020; CC BY 4.0",
    "tweeteval_emotion": f"Barbieri et al. 2020; {UNSTATED}",
    "goemotions": "Demszky et al. 2020; Apache-2.0",
    "clinc150": "Larson et al. 2019; CC BY 3.0",
    "nsmc": "Naver sentiment movie corpus (e9t/nsmc); CC0",
}
# These two were assembled from several files, so there is no one address to pin.
ASSEMBLED = {
    "hinglish_unlabelled/all_lines.txt": "one romanised Hindi-English text a line",
    "nsmc/reviews.csv.gz": "the raw reviews, shuffled, in the columns review and rating",
}


class Split(NamedTuple):
    train: list
    y_train: np.ndarray
    test: list
    y_test: np.ndarray
    scoring: str = "f1_macro"


def fetch(name):
    """The path of a data file, downloaded first if it is missing."""
    path = Path(os.environ.get("STACKENSEMBLE_DATA", HERE / "data")) / name
    if name in ASSEMBLED:
        if not path.exists():
            credit = CREDITS[path.parent.name]
            raise FileNotFoundError(f"Make {path} yourself: {ASSEMBLED[name]}, from {credit}.")
        return path
    source = pd.read_csv(HERE / "sources.tsv", sep="\t", index_col="file").loc[name]
    if not path.exists():
        print(f"Downloading {name}: {CREDITS[path.parent.name]}")
        path.parent.mkdir(parents=True, exist_ok=True)
        url = f"https://raw.githubusercontent.com/{source.repository}/{source.commit}/{source.path}"
        fetch_file(url, path.parent, path.name, sha256=source.sha256)
    if hashlib.sha256(path.read_bytes()).hexdigest() != source.sha256:
        raise ValueError(f"{path} is not the pinned file. Delete it to download it again.")
    return path


def lines(name):
    return fetch(name).read_text("utf-8").removesuffix("\n").split("\n")


def _columns(frame, text, label):
    return frame[text].fillna("").tolist(), frame[label].to_numpy()


def _held_out(texts, labels):
    train, test, y_train, y_test = train_test_split(
        texts, labels, test_size=0.2, random_state=0, stratify=labels
    )
    return Split(train, y_train, test, y_test)


def _fire(language):
    train, dev = (
        pd.read_csv(fetch(f"fire2024_sarcasm/{language}_{part}.csv")) for part in ("train", "dev")
    )
    return Split(*_columns(train, "Text", "labels"), *_columns(dev, "Text", "labels"))


def hinglish_tagged():
    return read_sentimix(fetch("sentimix_hinglish/train_14k_split_conll.txt"))


def _hinglish():
    test = read_sentimix(fetch("sentimix_hinglish/Hindi_test_unalbelled_conll_updated.txt"))
    labels = pd.read_csv(fetch("sentimix_hinglish/test_labels_hinglish.txt"), index_col="Uid")
    # This one file is UTF-8 that was once read as cp1252.
    texts = [
        b"".join(c.encode("latin-1" if ord(c) < 256 else "cp1252") for c in text).decode()
        for text in test.text
    ]
    y_test = labels.Sentiment[test.id].to_numpy()
    return Split(*_columns(hinglish_tagged(), "text", "label"), texts, y_test, "f1_weighted")


@cache
def meia_frame():
    return pd.read_excel(fetch("restmex2025_meia/MeIA_2025_train.xlsx"))


def _titled(frame, label):
    texts = frame.Title.fillna("").astype(str) + " " + frame.Opinion.fillna("").astype(str)
    return _held_out(texts.tolist(), frame[label].to_numpy())


def _banking():
    train, test = (pd.read_csv(fetch(f"banking77/{part}.csv")) for part in ("train", "test"))
    return Split(*_columns(train, "text", "category"), *_columns(test, "text", "category"))


def _emotion():
    def part(name):
        labels = lines(f"tweeteval_emotion/{name}_labels.txt")
        return lines(f"tweeteval_emotion/{name}_text.txt"), np.array(labels, dtype=int)

    return Split(*part("train"), *part("test"))


def clinc(part):
    """The texts and intents of "train", "test" or "oos_test", which is out of scope."""
    texts, intents = zip(
        *json.loads(fetch("clinc150/data_full.json").read_bytes())[part], strict=True
    )
    return list(texts), np.array(intents)


def goemotions():
    """The labels are an indicator frame of 28 tags."""
    names = lines("goemotions/labels.txt")

    def part(name):
        texts, tags, _ = zip(
            *(row.split("\t") for row in lines(f"goemotions/{name}.tsv")), strict=True
        )
        given = [[str(tag) in row.split(",") for tag in range(len(names))] for row in tags]
        return list(texts), pd.DataFrame(given, columns=names, dtype=int)

    return Split(*part("train"), *part("test"))


def nsmc():
    return _columns(pd.read_csv(fetch("nsmc/reviews.csv.gz")), "review", "rating")


LOADERS = {
    "malayalam": lambda: _fire("malayalam"),
    "tamil": lambda: _fire("tamil"),
    "hinglish": _hinglish,
    "meia": lambda: _held_out(*_columns(meia_frame(), "Review", "Polarity")),
    "restmex2021": lambda: _titled(
        pd.read_csv(fetch("restmex2021/rest-mex_2021_Sentiment_data_train.csv")), "Label"
    ),
    "cuba": lambda: _titled(
        pd.read_excel(fetch("cuba_tripadvisor/cuba_hotels_sentiment.xlsx")), "Class"
    ),
    "banking77": _banking,
    "clinc150": lambda: Split(*clinc("train"), *clinc("test")),
    "emotion": _emotion,
    "nsmc": lambda: _held_out(*(column[:37_500] for column in nsmc())),
}


@cache
def load(name, rows=None, seed=0):
    """A data set by name, optionally with a random sample of its training rows."""
    split = LOADERS[name]()
    if rows is None or rows >= len(split.train):
        return split
    chosen = np.random.default_rng(seed).permutation(len(split.train))[:rows]
    return split._replace(train=[split.train[i] for i in chosen], y_train=split.y_train[chosen])


def few_shot(split, per_class, seed, test_rows=1000):
    """So many training rows of each class, and a fixed sample of the test rows."""
    order = np.random.default_rng(seed).permutation(len(split.train))
    train = order[pd.Series(order).groupby(split.y_train[order]).cumcount() < per_class]
    test = np.random.default_rng(0).permutation(len(split.test))[:test_rows]
    return Split(
        [split.train[i] for i in train],
        split.y_train[train],
        [split.test[i] for i in test],
        split.y_test[test],
    )


if __name__ == "__main__":
    for folder, credit in CREDITS.items():
        print(f"{folder}: {credit}")
