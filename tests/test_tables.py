"""Columns beside the text, and several text columns."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from support import Topics

import stackensemble as se

TOPICS = Topics(2, 0)
TEXTS, TOPIC = TOPICS.sample([750, 750])
_random = TOPICS.generator
TABLE = pd.DataFrame(
    {
        "text": TEXTS,
        "other": TOPICS.sample([750, 750])[0],
        "age": np.where(_random.random(1500) < 0.1, np.nan, _random.uniform(18, 80, 1500)),
        "shop": _random.choice(["north", "south", "east", None], 1500),
        "member": _random.random(1500) < 0.5,
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(_random.integers(700, size=1500), "D"),
    }
)
FEATURES = ["age", "shop", "member", "day"]
TRAIN, TEST = TABLE[:1000], TABLE[1000:]


def fitted(labels, table=TRAIN, **params):
    return se.make_ensemble(**{"columns": "text"} | params).fit(table, np.asarray(labels)[:1000])


@pytest.mark.parametrize(
    "labels",
    [
        TABLE.age > 43,
        TABLE.age.isna(),
        TABLE.shop.fillna("none"),
        TABLE.day.dt.day_of_week > 4,
        np.where(TABLE.member, TOPIC, 2),
        np.c_[TOPIC, TABLE.member & (TOPIC == 1)],
    ],
    ids=["number", "missing", "category", "weekend", "interaction", "tags"],
)
def test_columns_are_learnt_as_what_they_are(labels):
    model = pickle.loads(pickle.dumps(fitted(labels, features=FEATURES)))
    assert model.score(TEST, np.asarray(labels)[1000:]) > 0.94


def test_how_a_table_was_saved_does_not_matter():
    model = fitted((TABLE.age > 43) ^ (TABLE.shop == "east"), features=FEATURES)
    expected = model.predict_proba(TEST)
    retyped = TEST.assign(
        age=TEST.age.map(repr).replace("nan", " "),
        shop=TEST.shop.str.upper().astype("category"),
        member=TEST.member.astype(float),
        day=TEST.day.dt.strftime("%Y-%m-%d"),
    )
    cells = {name: c.astype(object).where(c.notna(), None).tolist() for name, c in TEST.items()}
    for table in (retyped[retyped.columns[::-1]], pl.DataFrame(cells)):
        np.testing.assert_allclose(model.predict_proba(table), expected)
    with pytest.raises(ValueError, match=r"'features' names \['day'\]"):
        model.predict(TEST.drop(columns="day"))


def test_useless_columns_and_ids_change_nothing_and_leak_nothing():
    order = np.argsort(TOPIC[:1000])  # The ids of a file that is sorted by class would tell it.
    table = TRAIN.iloc[order].assign(row=range(1000), mail=[f"user{i}@x.org" for i in range(1000)])
    with pytest.warns(UserWarning, match="'row' looks like an id"):
        full = fitted(TOPIC[order], table, features=[*FEATURES, "row", "mail"])
    plain = fitted(TOPIC[order], table)
    new = TEST.assign(row=0, mail="user1@x.org")
    assert (full.predict(new) == plain.predict(new)).mean() > 0.99
    assert b"user1" not in pickle.dumps(full)


def test_the_model_can_tell_which_column_a_word_came_from():
    alone, both = (fitted(TOPIC, columns=columns) for columns in ("text", ["text", "other"]))
    assert both.score(TEST, TOPIC[1000:]) > alone.score(TEST, TOPIC[1000:]) - 0.015
    assert max(both[-1].weights_, key=both[-1].weights_.get).endswith("[text]")
    with pytest.raises(ValueError, match=r"fitted on the columns.*only 'text'"):
        both.predict(TEST.text)
    with pytest.warns(UserWarning, match="read as them joined"):
        both.predict(["a text"])


@pytest.mark.parametrize(
    "first_step",
    [
        make_column_transformer(("passthrough", ["member"])),
        FunctionTransformer(lambda frame: frame[["member"]]),
    ],
)
def test_own_members_get_the_frame_or_the_text(first_step):
    model = se.make_ensemble(columns="text")
    model[-1].estimators += [
        ("own", make_pipeline(first_step, LogisticRegression())),
        ("words", make_pipeline(TfidfVectorizer(), LogisticRegression())),
    ]
    assert model.fit(TRAIN, TRAIN.member).score(TEST, TEST.member) == 1
    assert model.fit(TRAIN, TOPIC[:1000])[-1].leaderboard().score["words"] > 0.9


def test_a_numeric_text_column_points_to_features():
    with pytest.raises(ValueError, match=r"features=\['age'\]"):
        fitted(TOPIC, columns=["text", "age"])


@pytest.mark.parametrize("columns", [None, "text"])
def test_presets_name_their_outputs_and_keep_the_index(columns):
    table = TEST if columns else TEST[["text"]]
    model = se.make_ensemble(columns=columns, prune=False).set_output(transform="pandas")
    frame = model.fit(table, TOPIC[1000:]).transform(table)
    assert model.get_feature_names_out().tolist() == ["mtc_1", "nbsvm_1", "fasttext_1"]
    assert model["text"].transform(table).index.equals(table.index)
    assert frame.index.equals(table.index)


def test_durations_blank_dates_and_unused_nested_columns():
    days = TABLE.day.dt.strftime("%Y-%m-%d").mask(TABLE.index == 3, "")
    table = TABLE.assign(
        wait=pd.to_timedelta(TABLE.age.fillna(0).round(), "s").dt.as_unit("s"), day=days
    )
    labels = (TABLE.age > 43) & (TABLE.day.dt.year == 2024)
    model = fitted(labels, table[:1000], features=["wait", "day"])
    assert model.score(table[1000:].assign(wait=table.wait.dt.as_unit("ns")), labels[1000:]) > 0.94
    nested = pl.DataFrame({"text": TEXTS[:1000], "meta": [{"a": 1, "b": 2}] * 1000})
    assert fitted(TOPIC, nested).score(nested, TOPIC[:1000]) > 0.95


def test_a_members_own_column_may_hold_lists():
    class Counter(FunctionTransformer):
        def __init__(self, columns):
            super().__init__(lambda frame: frame[[columns]].map(len))
            self.columns = columns

    frame = pd.DataFrame({"tokens": [["a"] * (2 + n) for n in range(40)], "id": range(40)})
    member = make_pipeline(Counter("tokens"), LogisticRegression())
    stack = se.StackingXGBClassifier([("length", member)]).fit(frame, frame.id > 19)
    assert stack.predict(frame.iloc[[0, -1]]).tolist() == [False, True]
