"""On untidy data the stack keeps up with its best member, and its leaderboard with the truth."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from support import LABELS, TEXTS, Recorder, Topics

import stackensemble as se
from stackensemble.features.copies import find_copies
from stackensemble.features.corpus import Corpus


def macro_f1(model, texts, labels):
    return f1_score(labels, model.predict(texts), average="macro")


@settings(max_examples=12, phases=[Phase.generate])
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
        if min(sizes) >= 30:
            errors.append(stack.leaderboard().score["stack"] - score)
    # Five draws leave some noise in the mean, and 32 rows can hardly tell which member is best.
    allowed = 0.05 if sizes == (8,) * 4 else 0.02
    assert (np.mean(gaps, axis=0) - np.std(gaps, axis=0) / 2).max() < allowed
    assert abs(np.mean(errors or [0])) < 0.05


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
