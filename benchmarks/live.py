"""A model on live traffic: novelty, bounds, other class shares, counting, tags and new classes.

python benchmarks/live.py [out_of_scope] [bounds] [counting] [tag_rules] [new_intents] ...

A simulation draws its training rows, and its traffic, from one set's training rows. DRAWS in the
environment sets how often; the default is 300. PRESET sets the preset; the default is "fast".
"""

import os
import warnings
from collections import defaultdict

import corpora
import numpy as np
import pandas as pd
from common import report, run
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.preprocessing import MultiLabelBinarizer

import stackensemble as se

DRAWS, PRESET = int(os.environ.get("DRAWS", "300")), os.environ.get("PRESET", "fast")
NONSENSE = ["", "!!!", "90210", "qwrt plkj", "Сегодня идёт сильный снег", "今天北京的天气非常冷"]


def pool(name):
    split = corpora.load(name)
    return np.array(split.train, dtype=object), split.y_train


def draws(name, n_train, n_traffic):
    """The generator, the training rows and labels, and those of the traffic."""
    texts, labels = pool(name)
    for seed in range(DRAWS):
        generator = np.random.default_rng(seed)
        train, rest = np.split(generator.permutation(len(texts))[: n_train + n_traffic], [n_train])
        yield generator, texts[train], labels[train], texts[rest], labels[rest]


def summarise(name, figures):
    """Means; and for the share of draws in which something held, its standard error too."""
    for what, rows in figures.items():
        means = pd.DataFrame(rows).mean().to_dict()
        if "held" in means:
            means["error"] = np.sqrt(means["held"] * (1 - means["held"]) / len(rows))
        report(f"{name}, {what}", **{key: float(value) for key, value in means.items()})


def judge_router(name, split, strangers, target):
    router = se.RejectOptionClassifier(se.make_ensemble(PRESET), target)
    router.fit(split.train, split.y_train)
    texts, n = [*split.test, *strangers, *NONSENSE], len(split.test)
    said, confidence = router.predict(texts), router.confidence(texts)[: -len(NONSENSE)]
    plain, answered = router.predict_proba(texts[: len(confidence)]).max(axis=1), said != "reject"
    in_scope = np.arange(len(confidence)) < n
    report(
        name,
        auroc=roc_auc_score(in_scope, confidence),
        without_novelty=roc_auc_score(in_scope, plain),
        expected=router.coverage_,
        coverage=answered[:n].mean(),
        accuracy=(said[:n] == split.y_test)[answered[:n]].mean(),
        strangers_rejected=1 - answered[n : len(confidence)].mean(),
        # An encoder may rightly take the last two for "weather".
        nonsense_answered={
            t: s for t, s in zip(NONSENSE, said[-len(NONSENSE) :], strict=True) if s != "reject"
        },
    )


def only(split, classes):
    """The rows of some classes, and the test texts of the others."""
    train, test = np.isin(split.y_train, classes), np.isin(split.y_test, classes)
    texts, new = (np.array(part, dtype=object) for part in (split.train, split.test))
    kept = corpora.Split(
        list(texts[train]), split.y_train[train], list(new[test]), split.y_test[test]
    )
    return kept, list(new[~test])


def some_classes(split, n_classes, seed):
    return np.random.default_rng(seed).permutation(np.unique(split.y_train))[:n_classes]


def out_of_scope():
    judge_router("clinc150", corpora.load("clinc150"), corpora.clinc("oos_test")[0], 0.98)


def unseen_intents():
    split = corpora.load("banking77")
    for seed in range(3):
        judge_router("62 of banking77", *only(split, some_classes(split, 62, seed)), 0.98)


def small_chatbots():
    """Fifteen intents of twenty rows, beside CLINC150's out-of-scope queries."""
    for seed, name in enumerate(["clinc150", "clinc150", "banking77"]):
        split = corpora.load(name)
        split = corpora.few_shot(only(split, some_classes(split, 15, seed))[0], 20, seed)
        judge_router(f"15 of {name}", split, corpora.clinc("oos_test")[0][:300], 0.9)


def judge_promises(figures, models, new, truth, form=""):
    """`models` are fitted. A bound held if the traffic's figure is not below it."""
    for model in models:
        said = model.predict(new)
        if isinstance(model, se.RejectOptionClassifier):
            name, bound, given = "accuracy", model.target_accuracy, said != model.reject_label
            found = {name: (said == truth)[given].mean(), "coverage": given.mean()}
        else:
            name = "precision" if model.min_precision else "recall"
            bound, given, true = (
                model.min_precision or model.min_recall,
                said == model.label,
                truth == model.label,
            )
            found = {"precision": true[given].mean(), "recall": given[true].mean()}
        figures[f"{name} of {bound}{form}"].append(found | {"held": not found[name] < bound})


def bounds():
    """Before and after optimising. The error of the traffic's own sample counts too."""
    figures, preset = defaultdict(list), se.make_ensemble(PRESET)
    for _, X, y, new, truth in draws("malayalam", 1000, 4000):
        models = [
            se.OperatingPointClassifier(preset, "Non-sarcastic", min_precision=0.9).fit(X, y),
            se.OperatingPointClassifier(preset, "Sarcastic", min_recall=0.9).fit(X, y),
            se.RejectOptionClassifier(preset, 0.9).fit(X, y),
        ]
        judge_promises(figures, models, new, truth)
        light = [se.optimize_for_inference(model, X) for model in models]
        judge_promises(figures, light, new, truth, ", optimised")
    summarise("malayalam", figures)


def class_prior():
    """Half of the training rows are about cards, and far fewer of the traffic's are."""
    figures = defaultdict(list)
    for _, X, intents, new, truth in draws("banking77", 3000, 4000):
        y, truth = (np.char.find(labels.astype(str), "card") >= 0 for labels in (intents, truth))
        rows = np.append(np.flatnonzero(y)[:500], np.flatnonzero(~y)[:500])
        for share, bound in [(0.005, None), (0.1, 0.8)]:
            model = se.make_ensemble(PRESET, class_prior={True: share, False: 1 - share})
            weights = np.where(truth, share / truth.mean(), (1 - share) / (1 - truth.mean()))
            if bound:
                flagger = se.OperatingPointClassifier(model, True, bound).fit(X[rows], y[rows])
                given = flagger.predict(new)
                precision = weights @ (given & truth) / (weights @ given)
                found = {"precision": precision, "recall": given[truth].mean()}
                figures[f"{share} with a precision of {bound}"].append(
                    found | {"held": not precision < bound}
                )
                continue
            model.fit(X[rows], y[rows])
            ratio = np.average(model.predict_proba(new)[:, 1], weights=weights) / share
            score = f1_score(truth, model.predict(new), average="macro", sample_weight=weights)
            found = {"ratio": ratio, "held": 1 / 1.5 < ratio < 1.5, "score": score}
            if len(figures[share]) < DRAWS // 10:  # A leaderboard takes a second.
                gap = model[-1].leaderboard().score["stack"] - score
                found |= {"leaderboard_bias": gap, "leaderboard_error": abs(gap)}
            figures[share].append(found)
    summarise("banking77", figures)


def with_shares(generator, labels, shares, n_rows):
    """Rows that are drawn with replacement, so that each class has its share."""
    codes = np.unique(labels, return_inverse=True)[1]
    chances = (shares / np.bincount(codes))[codes]
    return generator.choice(len(labels), n_rows, p=chances)


def counting():
    for name in ("hinglish", "emotion", "meia"):
        figures = defaultdict(list)
        for generator, X, y, new, truth in draws(name, 500, 2500):
            model = se.make_ensemble(PRESET).fit(X, y)
            shares = generator.dirichlet(np.full(len(model.classes_), 2))
            for mode, rows in [
                ("shifted", with_shares(generator, truth, shares, 1000)),
                ("random sample", np.arange(1000)),
            ]:
                true = (truth[rows, None] == model.classes_).mean(axis=0)
                counted = (model.predict(new[rows])[:, None] == model.classes_).mean(axis=0)
                table = se.inspection.class_shares(model, new[rows], mode != "shifted")
                figures[mode].append(
                    {
                        "absolute_error": np.abs(table.share - true).mean(),
                        "by_counting": np.abs(counted - true).mean(),
                        "width": (table.high - table.low).mean(),
                        "held": ((table.low <= true) & (true <= table.high)).mean(),
                    }
                )
        summarise(name, figures)


def tag_rules():
    def one_hot(name):
        return corpora.load(name, 3000), lambda label: [str(label)]

    def with_parents(name):
        return corpora.load(name, 3000), lambda label: [label.split("_")[0] + "/", label]

    cases = {
        f"{name}, one-hot": one_hot(name) for name in ("emotion", "hinglish", "meia", "banking77")
    }
    cases["banking77, with parents"] = with_parents("banking77")
    cases["meia, with parents"] = corpora.load("meia"), lambda n: [f"{n}", "bad" if n < 3 else "ok"]
    for name, (split, tags_of) in cases.items():
        tags = MultiLabelBinarizer()
        y = tags.fit_transform(map(tags_of, split.y_train))
        judge_rules(
            name, split._replace(y_train=y, y_test=tags.transform(map(tags_of, split.y_test)))
        )
    split = corpora.goemotions()
    judge_rules(
        "goemotions", split._replace(train=split.train[:8000], y_train=split.y_train[:8000])
    )


def judge_rules(name, split):
    model = se.make_ensemble(PRESET).fit(split.train, split.y_train)
    chances = model.predict_proba(split.test)
    free = np.log(chances / (1 - chances)) + model[-1].offsets_ > 0
    kept, truth = np.asarray(model.predict(split.test)), np.asarray(split.y_test)
    report(
        name,
        rules=len(model[-1].tag_rules_),
        overruled=(free != kept).any(axis=1).mean(),
        f1_before=f1_score(truth, free, average="macro"),
        f1=f1_score(truth, kept, average="macro"),
        exact_before=(truth == free).all(axis=1).mean(),
        exact=(truth == kept).all(axis=1).mean(),
    )


def new_intents():
    """Five intents have three training rows each."""
    for name in ("banking77", "clinc150"):
        split, figures = corpora.load(name), defaultdict(list)
        for seed in range(5):
            new = some_classes(split, 5, seed)
            order = np.random.default_rng(seed).permutation(len(split.train))
            labels = split.y_train[order]
            rows = order[~np.isin(labels, new) | (pd.Series(order).groupby(labels).cumcount() < 3)]
            model = se.make_ensemble(PRESET).fit(
                [split.train[i] for i in rows], split.y_train[rows]
            )
            right, is_new = model.predict(split.test) == split.y_test, np.isin(split.y_test, new)
            figures["recall"].append({"new": right[is_new].mean(), "others": right[~is_new].mean()})
        summarise(name, figures)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run(
        out_of_scope,
        unseen_intents,
        small_chatbots,
        bounds,
        class_prior,
        counting,
        tag_rules,
        new_intents,
    )
