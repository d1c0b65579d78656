"""Each feature of "fast" on some rows and on ten times as many, in processor seconds.

python benchmarks/growth.py [short] [long]
"""

import pickle
import warnings

import corpora
import numpy as np
import pandas as pd
from common import cpu_timed, run

import stackensemble as se
from stackensemble import inspection


def seconds_of_features(texts, labels):
    """The first four fifths of the rows are trained on, and the rest are asked about."""
    seconds, n_train, generator = {}, len(texts) * 4 // 5, np.random.default_rng(0)
    X, y, new, truth = texts[:n_train], labels[:n_train], texts[n_train:], labels[n_train:]

    def measure(name, function, *args):
        se.clear_cache()
        result, seconds[name] = cpu_timed(function, *args)
        return result

    model = measure("fit", se.make_ensemble().fit, X, y)
    measure("predict", model.predict, new)
    measure("leaderboard", model[-1].leaderboard)
    measure("held_out_predictions", model[-1].held_out_predictions)
    measure("explain", inspection.explain, model, new[::20])
    measure("class_shares", inspection.class_shares, model, new)
    light = measure("optimize_for_inference", se.optimize_for_inference, model, X)
    measure("predict, optimised", light.predict, new)
    measure("compare", inspection.compare, {"a": model, "b": light}, new, truth)
    loaded = measure("pickle and unpickle", lambda: pickle.loads(pickle.dumps(model)))
    measure("predict, unpickled", loaded.predict, new)

    tags = [[str(label), "long"][: 1 + len(text) % 2] for text, label in zip(X, y, strict=True)]
    frame = pd.DataFrame({"text": X, "price": generator.random(n_train).astype(str)})
    frame["shop"] = generator.integers(n_train // 10, size=n_train).astype(str)
    frame["day"] = pd.to_datetime(generator.integers(10**8, size=n_train), unit="s").astype(str)
    with_side = se.make_ensemble(columns="text", features=["price", "shop", "day"])
    for name, (estimator, *data) in {
        "tags": (se.make_ensemble(), X, tags),
        "side columns": (with_side, frame, y),
        "class prior": (se.make_ensemble(class_prior=dict.fromkeys(y.tolist(), 1)), X, y),
        "reject option": (se.RejectOptionClassifier(se.make_ensemble(), 0.7, "none"), X, y),
        "operating point": (se.OperatingPointClassifier(se.make_ensemble(), y[0], 0.5), X, y),
        "bagging": (se.SubsetBaggingWrapper(se.NBSVMClassifier()), X, y),
        "distilling": (se.DistilledClassifier(se.make_ensemble()), X, y, new),
    }.items():
        measure(f"{name}: fit", estimator.fit, *data)
        measure(f"{name}: predict", estimator.predict, data[0][: len(new)])
    return seconds


def show(name, n_rows):
    split = corpora.load(name)
    rows = np.random.default_rng(0).permutation(len(split.train))
    texts, labels = np.array(split.train, dtype=object)[rows], split.y_train[rows]
    sizes = 150, n_rows, 10 * n_rows  # The first is for imports and compiling.
    table = pd.DataFrame({n: seconds_of_features(texts[:n], labels[:n]) for n in sizes}).iloc[:, 1:]
    print(table.assign(growth=table[sizes[2]] / table[n_rows]).round(3).to_string(), flush=True)


def short():
    show("tamil", 2_900)


def long():
    show("cuba", 500)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run(short, long)
