import numpy as np
import pytest
from sklearn.multioutput import MultiOutputClassifier

import stackensemble as se
from stackensemble import metrics
from stackensemble.datasets import load_sample_reviews, read_sentimix

CONLL = "meta\t7\tpositive\nmeta\tEng\n\tO\naccha\tHin\n\u2028😀\tEMT\n\nmeta\t8\nok\tEng\n"


@pytest.mark.parametrize(
    "content",
    [CONLL, CONLL.replace("\n", "\r\n"), "\ufeff" + CONLL.replace("\n", " \t\n"), CONLL[:-1]],
)
def test_sentimix(tmp_path, content):
    (tmp_path / "f").write_bytes(content.encode())
    frame = read_sentimix(tmp_path / "f")
    assert frame.id.tolist() == [7, 8]
    assert frame.text.tolist() == ["meta accha \u2028😀", "ok"]
    assert frame.tags.tolist() == [["Eng", "Hin", "EMT"], ["Eng"]]
    assert frame.label.fillna("none").tolist() == ["positive", "none"]


def test_a_header_needs_neither_a_label_nor_a_digit(tmp_path):
    (tmp_path / "f").write_text("meta\tone\nok\tes\nmeta\tes\nmeta\ttwo\nmeta\tHin\n", "utf-8")
    frame = read_sentimix(tmp_path / "f")
    assert frame[["id", "text"]].to_numpy().tolist() == [["one", "ok meta"], ["two", "meta"]]


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("ok\tEng", 1),
        (CONLL + "no tag", 9),
        (CONLL + "a\tb\tc", 9),
        (CONLL + "meta\tEng\tneutral", 9),
    ],
)
def test_a_malformed_line_is_named(tmp_path, content, line):
    (tmp_path / "f").write_text(content, "utf-8")
    with pytest.raises(ValueError, match=f"line {line}:"):
        read_sentimix(tmp_path / "f")


def test_an_empty_file_is_refused(tmp_path):
    (tmp_path / "f").write_text("\n")
    with pytest.raises(ValueError, match="is empty"):
        read_sentimix(tmp_path / "f")


def test_sample_reviews():
    reviews = load_sample_reviews(target="language")
    assert len(set(reviews.data)) == len(reviews.target) == 300
    assert set(reviews.target) == {"es", "en", "mixed"}
    assert "model-labelled" in reviews.DESCR


def test_polarity_score_weighs_the_true_classes_by_rarity():
    # F1 is 0.8 for class 5 and 2/3 for class 1. Class 3 is only predicted, so it has no weight.
    true, predicted = [5, 5, 5, 1, 1], [5, 5, 3, 1, 3]
    assert metrics.restmex_polarity_score(true, predicted) == pytest.approx(0.4 * 0.8 + 0.6 * 2 / 3)
    assert metrics.restmex_type_score(true, predicted) == pytest.approx((0.8 + 2 / 3) / 3)
    assert metrics.restmex_polarity_score([5, 5], [5, 5]) == 1


def test_three_targets_in_one_call():
    frame = load_sample_reviews().frame
    targets = frame[["polarity", "type", "country"]].astype(str)
    system = se.make_ensemble(columns=["title", "review"], fasttext="drop")
    model = MultiOutputClassifier(system).fit(frame[:200], targets[:200])
    scorers = (
        metrics.restmex_polarity_scorer,
        metrics.restmex_type_scorer,
        metrics.restmex_country_scorer,
    )
    parts = [
        scorer(member, frame[200:], targets[column][200:])
        for scorer, member, column in zip(scorers, model.estimators_, targets, strict=True)
    ]
    total = metrics.restmex_sentiment_scorer(model, frame[200:], targets[200:])
    assert total == pytest.approx(np.dot(parts, [0.5, 0.25, 0.25]))
    with pytest.raises(ValueError, match="three columns"):
        metrics.restmex_sentiment_score([1, 2], [1, 2])


@pytest.mark.parametrize(
    ("header", "name"), [("Meta\t9", 9), ("meta\t2b", "2b"), ("\ufeffmeta\t9\tneutral", 9)]
)
def test_an_unusual_header_still_starts_a_tweet(tmp_path, header, name):
    (tmp_path / "f").write_text(f"{CONLL}{header}\nmeta\tlang1\n", "utf-8")
    frame = read_sentimix(tmp_path / "f")
    assert frame.id.tolist() == [7, 8, name]
    assert frame.text.tolist()[1:] == ["ok", "meta"]
