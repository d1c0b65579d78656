"""Tags, side columns, distilling, wrong labels and explanations, beside their peers.

python benchmarks/tasks.py [tags] [columns] [distilling] [wrong_labels] ...
"""

import re

import corpora
import numpy as np
import pandas as pd
from common import one_svm, report, run, score, timed
from sklearn.model_selection import train_test_split
from sklearn.multiclass import OneVsRestClassifier

import stackensemble as se
from stackensemble import inspection


def _fit_and_report(name, model, split):
    se.clear_cache()
    seconds = timed(model.fit, split.train, split.y_train)[1]
    report(name, score=score(model, split), seconds=seconds)


def tags():
    whole = corpora.goemotions()
    _fit_and_report("fast, all rows", se.make_ensemble(), whole)
    part = whole._replace(train=whole.train[:8000], y_train=whole.y_train[:8000])
    svms = one_svm()
    svms.steps[-1] = "svms", OneVsRestClassifier(svms[-1].set_params(C=0.1))
    wrapper = OneVsRestClassifier(se.make_ensemble())
    for name, model in {"fast": se.make_ensemble(), "SVMs": svms, "wrapper": wrapper}.items():
        _fit_and_report(f"{name}, 8,000 rows", model, part)


def tags_balanced():
    model = se.make_ensemble("balanced", time_limit=200)
    _fit_and_report("balanced, all rows", model, corpora.goemotions())
    print(model[-1].weights_)


def columns():
    frame = pd.read_csv(corpora.fetch("restmex2021/rest-mex_2021_Sentiment_data_train.csv"))
    frame = frame.assign(
        both=frame.Title.fillna("") + " " + frame.Opinion.fillna(""), id=frame.index
    )
    train, test = train_test_split(frame, test_size=0.2, random_state=0, stratify=frame.Label)
    split, apart = corpora.Split(train, train.Label, test, test.Label), ["Title", "Opinion"]
    models = {
        "joined": se.make_ensemble(columns="both"),
        "apart": se.make_ensemble(columns=apart),
        "with features": se.make_ensemble(columns=apart, features=["Place", "Age", "Gender", "id"]),
    }
    for name, model in models.items():
        _fit_and_report(name, model, split)
    for name, said in [
        ("labels", model.predict(test)),
        ("expected ratings", model.predict_proba(test) @ model.classes_),
        (
            "tuned for MAE",
            model.set_params(stack__scoring="neg_mean_absolute_error")
            .fit(train, train.Label)
            .predict(test),
        ),
    ]:
        errors = said - test.Label
        report(name, rmse=float(np.sqrt(np.mean(errors**2))), mae=float(np.abs(errors).mean()))


def _distil(teacher):
    for name in ("emotion", "banking77"):
        draws = pd.DataFrame(_distil_once(teacher, corpora.load(name, 3250, s)) for s in (1, 2, 3))
        report(name, **draws.mean().to_dict())


def _distil_once(teacher, split):
    texts, labels = split.train[:400], split.y_train[:400]
    model = se.DistilledClassifier(se.make_ensemble(teacher)).fit(texts, labels, split.train[400:])
    alone = {p: score(se.make_ensemble(p).fit(texts, labels), split) for p in {"fast", teacher}}
    return alone | {"student": score(model, split), "trust": model.trust_}


def distilling():
    _distil("balanced")


def self_training():
    _distil("fast")
    split, other = corpora.load("hinglish"), corpora.lines("hinglish_unlabelled/all_lines.txt")
    model = se.DistilledClassifier(se.make_ensemble()).fit(split.train, split.y_train, other[::3])
    report("Hinglish, with another corpus", score=score(model, split), trust=model.trust_)


def wrong_labels():
    split, generator = corpora.load("banking77"), np.random.default_rng(0)
    classes, codes = np.unique(split.y_train, return_inverse=True)
    wrong = generator.choice(len(codes), len(codes) // 20, replace=False)
    codes[wrong] = (codes[wrong] + generator.integers(1, len(classes), len(wrong))) % len(classes)
    model = se.make_ensemble().fit(split.train, classes[codes])
    held, seconds = timed(model[-1].held_out_predictions)
    found = np.isin(held.nsmallest(len(wrong), "label_proba").index, wrong).mean()
    report(
        f"top {len(wrong)} rows",
        wrong=found,
        seconds=seconds,
        leaderboard_seconds=timed(model[-1].leaderboard)[1],
    )
    report(
        "compare",
        seconds=timed(inspection.compare, {"a": model, "b": model}, split.test, split.y_test)[1],
    )


def explaining():
    """Faithfulness is the fall in the predicted class's probability without the top three words."""
    from lime.lime_text import LimeTextExplainer

    split = corpora.load("banking77")
    model, texts = se.make_ensemble().fit(split.train, split.y_train), split.test[::77]
    columns = model.classes_.searchsorted(model.predict(texts))
    lime = LimeTextExplainer(random_state=0)

    def by_lime(text, column):
        found = lime.explain_instance(text, model.predict_proba, labels=[column], num_features=30)
        return pd.DataFrame(found.as_list(column), columns=["word", "contribution"])

    def by_us(text, _):
        return inspection.explain(model, [text])

    for name, method in {"ours": by_us, "LIME": by_lime}.items():
        falls, seconds = [], []
        for text, column in zip(texts, columns, strict=True):
            weights, spent = timed(method, text, column)
            top = set(weights.groupby("word").contribution.sum().nlargest(3).index)
            rest = "".join(part for part in re.split(r"(\W)", text) if part not in top)
            falls.append(-np.diff(model.predict_proba([text, rest])[:, column])[0])
            seconds.append(spent)
        report(name, fall=np.mean(falls), ms=1000 * np.median(seconds))
    report("ours, in one batch", ms=1000 * timed(inspection.explain, model, texts)[1] / len(texts))


def other_language():
    """Trained on Spanish reviews, and asked about the English ones of the sample."""
    frame, sample = (
        corpora.meia_frame().groupby("Type").head(30),
        se.datasets.load_sample_reviews().frame,
    )
    english = sample[sample.language == "en"]
    split = corpora.Split(frame.Review, frame.Type, english.review, english.type)
    for preset in ("fast", "balanced"):
        _fit_and_report(preset, se.make_ensemble(preset), split)
    _fit_and_report("encoder alone", se.BertEmbeddingClassifier(), split)


if __name__ == "__main__":
    run(
        tags,
        tags_balanced,
        columns,
        distilling,
        self_training,
        wrong_labels,
        explaining,
        other_language,
    )
