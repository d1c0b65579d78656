"""On untidy data the stack keeps up with its best member, and its leaderboard with the truth."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from support import LABELS, TEXTS, Recorder, Topics

import stackensemble as se
from stackensemble.combining import leaderboard
from stackensemble.features.copies import find_copies
from stackensemble.features.corpus import Corpus


@pytest.fixture(autouse=True, scope="module")
def members_as_they_are():
    """Only the stack's row of a leaderboard is read here, so the others need no calibrating."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(leaderboard, "_alone", lambda params: None)
        yield


def macro_f1(model, texts, labels):
    return f1_score(labels, model.predict(texts), average="macro")


def distance(row, score):
    """From a true score up to a leaderboard's; 0 if its interval holds the true one."""
    return 0 if row.score_low <= score <= row.score_high else row.score - score


@settings(max_examples=4, phases=[Phase.generate])
@given(
    seed=st.integers(0, 999),
    sizes=st.sampled_from(
        [(150, 150), (300, 60, 30), (8,) * 4, (40,) * 6 + (1,) * 6, (1,) * 12, (60, 20, 6, 3, 2)]
    ),
    copies=st.sampled_from(["none", "upsampled", "retweeted", "one text floods"]),
    useless=st.booleans(),
)
def test_the_stack_is_as_good_as_its_best_member(seed, sizes, copies, useless):
    members = se.make_ensemble()[-1].estimators
    # With one row a class nothing can be held out, so nothing could expose a useless member.
    members += [("useless", Recorder())] * (useless and max(sizes) > 1)
    gaps, errors = [], []
    for draw in range(5):
        topics = Topics(len(sizes), seed + 1000 * draw)
        texts, labels = topics.sample(sizes)
        if copies == "upsampled":
            rows = np.arange(len(texts)).repeat(topics.generator.integers(1, 4, len(texts)))
            texts, labels = [texts[row] for row in rows], labels[rows]
        elif copies == "retweeted":
            texts = texts + [f"RT @user{i}: {text}" for i, text in enumerate(texts)]
            labels = np.tile(labels, 2)
        elif copies == "one text floods":
            texts, labels = texts + ["No comment"] * len(texts), np.append(labels, 0 * labels)
        test = topics.sample(np.multiply(sizes, 4) if min(sizes) >= 30 else [60] * len(sizes))
        stack = se.StackingXGBClassifier(members, prune=True).fit(texts, labels)
        score = macro_f1(stack, *test)
        gaps.append([macro_f1(m.fit(texts, labels), *test) - score for _, m in members[:3]])
        if min(sizes) >= 5:  # With fewer, a fold lacks too much of a class to stand for the model.
            errors.append(distance(stack.leaderboard().loc["stack"], score))
    # Five draws leave some noise in the mean, and 32 rows can hardly tell which member is best.
    allowed = 0.05 if sizes == (8,) * 4 else 0.02
    assert (np.mean(gaps, axis=0) - np.std(gaps, axis=0) / 2).max() < allowed
    assert min(sizes) < 5 or abs(np.mean(errors)) < 0.05


class World:
    """Draws tables in which some texts say nothing, with some of the ways to be untidy."""

    def __init__(self, traits, seed):
        self.traits, self.topics = traits.split(), Topics(200 if "many" in traits else 3, seed)
        self.shares = np.ones(len(self.topics.own))
        if "dozen" in self.traits:
            self.shares = np.array([49, 49, 2])

    def draw(self, n, *, is_training):
        generator, k, has = self.topics.generator, len(self.shares), self.traits.__contains__
        labels = generator.choice(k, n, p=self.shares / self.shares.sum())
        if has("many") and is_training:
            labels = np.arange(k).repeat(5)
        rows = np.arange(len(labels))
        authors = generator.integers(30, size=len(rows))
        if has("groups"):  # Authors sign their texts, and mostly write in one class.
            labels = np.where(rows % 2, labels, generator.integers(k, size=30)[authors])
        is_vague = generator.random(len(rows)) < (0.1 if has("many") else 0.4)
        texts = [
            " ".join(self.topics.words(8)) if vague else self.topics.text(label, label)
            for label, vague in zip(labels, is_vague, strict=True)
        ]
        table = pd.DataFrame({"text": texts, "label": labels, "author": authors, "weight": 1.0})
        table["amount"] = (generator.normal(labels, 1) * 10).round(2)
        if has("groups"):
            table["text"] += " " + np.array(self.topics.words(30), dtype=object)[authors]
        if has("stock"):
            table.loc[rows % 5 == 0, "text"] = generator.choice(["see above", ""], len(rows[::5]))
        if has("weights"):
            table["weight"] = generator.lognormal(size=len(rows))
        if is_training and has("repeats"):
            table = table.loc[rows.repeat(generator.geometric(0.4, len(rows)))]
        if has("disagree"):
            is_redrawn = generator.random(len(table)) < 0.1
            table["label"] = np.where(is_redrawn, generator.permutation(table.label), table.label)
        if is_training and has("one-off"):
            table.iloc[:2, 1] = [k, k + 1]
        return table.sort_values("label")


def measure(world, wrapper):
    """What a model states, beside what it achieves on new rows that are drawn in the same way."""
    train, test = world.draw(600, is_training=True), world.draw(1500, is_training=False)
    features = "amount" if "columns" in world.traits else None
    model = se.make_ensemble(columns="text", features=features, scoring="accuracy", mtc="drop")
    if wrapper == "bagged":
        model[-1].set_params(nbsvm=se.SubsetBaggingWrapper(se.NBSVMClassifier(), 2))
    members = [m.fit(train.text, train.label) for _, m in clone(model[-1]).estimators[1:]]
    arguments = {"groups": train.author} if "groups" in world.traits else {}
    arguments |= {"sample_weight": train.weight} if "weights" in world.traits else {}
    router = se.RejectOptionClassifier(model, 0.85).fit(train, train.label, **arguments)
    said, model = router.predict(test), router.estimator_
    if wrapper == "distilled":
        model = se.DistilledClassifier(model, clone(model).set_params(stack__fasttext="drop"))
        model = model.fit(train, train.label, test[::3], **arguments).student_
        test, said, members = test[1::3], said[1::3], members[:1]
    new = test[test.text.str.len() > 10]
    return {
        "right": np.sum(said == test.label) / np.sum(said != "reject"),
        "accuracy": model.score(test, test.label),
        "best": max(member.score(test.text, test.label) for member in members),
        "confidence": model.predict_proba(test).max(axis=1).mean(),
        "leaderboard": distance(model[-1].leaderboard().loc["stack"], model.score(new, new.label)),
    }


@pytest.mark.parametrize(
    ("traits", "wrapper"),
    [
        ("repeats disagree stock", None),
        ("repeats stock columns weights", None),
        ("groups one-off repeats disagree", None),
        ("dozen repeats weights", None),
        ("many repeats", None),
        ("repeats disagree groups one-off columns", "bagged"),
        ("repeats stock groups", "distilled"),
    ],
)
def test_stated_figures_hold_when_untidy_traits_meet(traits, wrapper):
    n_seeds = 2 if "many" in traits else 4
    figures = [measure(World(traits, seed), wrapper) for seed in range(n_seeds)]
    mean = pd.DataFrame(figures).mean()
    assert mean.accuracy > mean.best - 0.02
    assert abs(mean.leaderboard) < 0.05
    assert abs(mean.confidence - mean.accuracy) < 0.05
    assert mean.right > 0.85


def test_near_copies_are_found_but_a_shared_signature_makes_none():
    texts = TEXTS[:100]
    altered = [f"RT @ana_{i}: {text} https://t.co/{i}x" for i, text in enumerate(texts[:50])]
    altered += [f"{text[:20]}{text[21:].upper()}!!" for text in texts[50:]]
    groups = find_copies(Corpus(texts + altered))
    assert groups[:100].tolist() == groups[100:].tolist() == list(range(100))
    signature = " Sent from my phone. This message is confidential, and meant for you alone." * 2
    assert len(set(find_copies(Corpus([text + signature for text in texts])))) == 100


@pytest.mark.parametrize("other", [["Hotel Grand Plaza"] * 120, [f"id-{i}" for i in range(120)]])
def test_the_text_column_is_found_without_spaces(other):
    codes = np.random.default_rng(0).integers(0x4E00, 0x5000, (60, 14))
    frame = pd.DataFrame({"other": other, "review": ["".join(map(chr, row)) for row in codes] * 2})
    member = make_pipeline(se.TextNormalizer(columns="review"), se.NBSVMClassifier())
    board = se.StackingXGBClassifier([("nb", member)]).fit(frame, [0, 1] * 60).leaderboard()
    assert board.rows["stack"] == 60
    assert board.score["stack"] < 0.75


def test_a_leaderboard_says_which_classes_it_could_not_score():
    board = se.make_ensemble().fit(TEXTS, ["Lonely", *LABELS[1:]])[-1].leaderboard()
    assert board.scored_on["stack"] == "new texts of 3 of the 4 classes"
    assert board.score["stack"] > 0.65
    board = se.make_ensemble().fit(TEXTS[:3], [1, 2, 3])[-1].leaderboard()
    assert board.score.isna().all()
    assert board.scored_on["stack"] == "no rows"
