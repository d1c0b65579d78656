import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy.special import logit
from sklearn.dummy import DummyClassifier
from sklearn.metrics import get_scorer
from support import LABELS, TEXTS, Topics, X, Y

import stackensemble as se
from stackensemble import inspection, plotting

TOPICS = Topics(3, 0)
TRAIN = TOPICS.sample([100] * 3)


@pytest.fixture(scope="module")
def model():
    return se.make_ensemble().fit(*TRAIN)


def test_a_contribution_is_the_fall_in_log_odds(model):
    key, other = TOPICS.own[1][0], TOPICS.common[0]
    text = f"  {other.upper()},\n{key} e\u0301 😀 "
    words = inspection.explain(model, ["", text])
    assert words.word.tolist() == [other.upper(), ",", key, "e\u0301", "😀"]
    assert [text[w.start : w.end] for w in words.itertuples()] == words.word.tolist()
    assert set(words.row) == set(words.label) == {1}
    odds = logit(model.predict_proba([text, text.replace(key, "")])[:, 1])
    assert words.contribution.max() == words.contribution[2] == pytest.approx(odds[0] - odds[1])
    assert inspection.explain(model, [text], label=0).contribution[2] < 0
    with pytest.raises(ValueError, match=r"'label' must be one of \[0, 1, 2\]"):
        inspection.explain(model, [text], label="1")


def test_a_repeated_word_shares_its_contribution(model):
    words = inspection.explain(model, [f"{TOPICS.own[2][0]} {TOPICS.common[0]} {TOPICS.own[2][0]}"])
    assert words.contribution[0] == words.contribution[2] > words.contribution[1]


@pytest.mark.parametrize(("good", "bad"), [("这家很好", "这家很差"), ("อาหารอร่อย", "อาหารแย่มาก")])
def test_scripts_without_spaces(good, bad):
    model = se.NBSVMClassifier().fit([good, bad], [1, 0])
    top = inspection.explain(model, [bad]).nlargest(1, "contribution").iloc[0]
    assert top.word == bad[top.start : top.end]
    assert top.word not in good
    assert len(top.word) < len(bad)


def test_the_work_on_a_long_document_is_bounded(spy):
    model = se.NBSVMClassifier(token_list=[-1]).fit(*TRAIN)
    filler = [f"{word}q" for word in TOPICS.words(6000)]  # None that the model knows.
    calls = spy(se.NBSVMClassifier, "predict_proba")
    words = inspection.explain(
        model, [" ".join([*filler[:4000], TOPICS.own[0][0], *filler[4000:]])], label=0
    )
    assert words.contribution.idxmax() == 4000
    assert sum(len(call[1]) for call in calls) < 400


def test_frames_tags_and_encoders(encoder):
    frame = pd.DataFrame({"title": "hello", "body": TRAIN[0], "n": 1})
    tags = [[f"tag{label}"] * (1 + (label == 0)) for label in TRAIN[1]]
    model = se.make_ensemble("balanced", encoder=encoder, columns=["title", "body"], features="n")
    model.set_params(stack__bert__epochs=1, stack__prune=False, stack__cv=0.3).fit(frame, tags)
    words = inspection.explain(
        model, frame[:1].assign(body=f"{TOPICS.common[0]} {TOPICS.own[2][0]}")
    )
    assert words.column.tolist() == ["title", "body", "body"]
    assert (words.contribution.idxmax(), words.label[0]) == (2, "tag2")


def test_a_users_text_stays_text_in_the_html():
    text = '<script>alert("x")</script> & <b>'
    model = se.NBSVMClassifier().fit([text, "b"], ["<i>", "b"])
    shown = plotting.plot_explanation(inspection.explain(model, [text]), [text])._repr_html_()
    assert not any(tag in shown for tag in ("<script", "<i>", '"x"', "& "))
    assert "<b>&lt;i&gt;</b>" in shown
    with pytest.raises(ValueError, match="not the ones that were explained"):
        plotting.plot_explanation(inspection.explain(model, [text]), ["other"])


def test_held_out_predictions_find_wrong_labels_without_a_refit(spy):
    texts, labels = Topics(3, 0).sample([300] * 3)
    wrong = np.argsort(labels, kind="stable")[::30]
    labels[wrong] = (labels[wrong] + 1) % 3
    model = se.make_ensemble().fit(pd.Series(texts, index=range(900, 0, -1)), labels)
    fits = spy(se.NBSVMClassifier, "_learn")
    held = model[-1].held_out_predictions()
    assert not fits
    assert held.columns.tolist() == ["label", "predicted", "confidence", "label_proba", 0, 1, 2]
    assert held.label.tolist() == labels.tolist()
    chances = held[[0, 1, 2]].to_numpy()
    np.testing.assert_array_equal(held.confidence, chances[held.index, held.predicted])
    np.testing.assert_array_equal(held.label_proba, chances[held.index, labels])
    assert np.isin(held.nsmallest(30, "label_proba").index, wrong).mean() >= 0.85

    ax = plotting.plot_confusions(held, n_pairs=3)
    assert {tick.get_text() for tick in ax.get_yticklabels()} == {"1 → 0", "2 → 1", "0 → 2"}
    assert (
        ax.patches[0].get_width()
        == held[held.label != held.predicted].value_counts(["label", "predicted"]).max()
    )
    pyplot.close("all")


@pytest.mark.parametrize("scoring", ["f1_macro", "neg_log_loss"])
def test_compare(scoring, monkeypatch):
    monkeypatch.setattr(inspection._comparing, "_RESAMPLES", 200)
    models = {"guess": DummyClassifier(), "a": se.NBSVMClassifier(), "b": se.NBSVMClassifier(C=2.9)}
    models = {name: model.fit(X, Y) for name, model in models.items()}
    table = inspection.compare(models, TEXTS[60:], LABELS[60:], scoring=scoring)
    expected = {name: get_scorer(scoring)(m, TEXTS[60:], LABELS[60:]) for name, m in models.items()}
    assert table.score.to_dict() == pytest.approx(expected)
    assert table.score_low["a"] < table.score["a"] < table.score_high["a"]
    assert table.p_value.iloc[0] == 1
    assert table.p_value["guess"] < 0.01
    assert scoring != "f1_macro" or table.p_value.iloc[1] > 0.2
