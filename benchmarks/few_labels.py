"""Learning curves of "balanced" from a few rows a class, with SetFit beside it.

python benchmarks/few_labels.py emotion --rows 2 8 --systems numbered named setfit >> curves.csv
python benchmarks/few_labels.py --draw curves.csv picture.png
"""

import argparse
import sys
import warnings

import corpora
import numpy as np
import pandas as pd
import peers
from common import MINILM, score, timed
from sklearn.base import clone

import stackensemble as se

SETS = ["banking77", "clinc150", "emotion", "meia"]
# The labels of the other two are words already.
NAMES = {
    "emotion": dict(enumerate(["anger", "joy", "optimism", "sadness"])),
    "meia": dict(enumerate(["muy malo", "malo", "regular", "bueno", "excelente"], 1)),
}
SYSTEMS = {
    "named": '"balanced", named classes',
    "numbered": '"balanced", numbered classes',
    "setfit": "SetFit",
    "fast": '"fast"',
}


def measure(system, name, rows, draw):
    split = corpora.few_shot(corpora.load(name), rows, draw)
    if system in ("named", "accurate"):
        preset = "balanced" if system == "named" else system
        model = se.make_ensemble(preset, descriptions=NAMES.get(name))
    else:
        classes = np.unique(split.y_train)
        split = split._replace(
            y_train=classes.searchsorted(split.y_train), y_test=classes.searchsorted(split.y_test)
        )
        presets = {"numbered": "balanced", "fast": "fast"}
        model = se.make_ensemble(presets[system]) if system in presets else peers.SetFit(MINILM)
    # A clone's first prediction is kept, so the test rows pass the frozen layers only once.
    model, seconds = timed(clone(model).fit, split.train, split.y_train)
    return score(model, split), seconds


def calibration(name, rows, draw):
    """The accuracy of "balanced" with named classes, and its mean confidence."""
    split = corpora.few_shot(corpora.load(name), rows, draw)
    model = clone(se.make_ensemble("balanced", descriptions=NAMES.get(name)))
    chances = model.fit(split.train, split.y_train).predict_proba(split.test)
    is_right = model.classes_[chances.argmax(axis=1)] == split.y_test
    return is_right.mean(), chances.max(axis=1).mean()


def draw(source, path):
    from matplotlib import pyplot

    table = pd.read_csv(source, names=["set", "system", "rows", "draw", "score", "seconds"])
    figure, axes = pyplot.subplots(1, len(SETS), figsize=(11, 3.3), layout="constrained")
    for name, ax in zip(SETS, axes, strict=True):
        for system, label in SYSTEMS.items():
            means = (
                table[(table.set == name) & (table.system == system)].groupby("rows").score.mean()
            )
            ax.plot(means, "kx" if system == "setfit" else "o-", label=label, markersize=5)
        ax.set(title=name, xscale="log", xlabel="Rows a class")
        ax.set_xticks(sorted(set(table.rows)), map(str, sorted(set(table.rows))))
        ax.minorticks_off()
    axes[0].set_ylabel("Macro-F1")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=SETS)
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 2, 8])
    parser.add_argument(
        "--systems", nargs="+", choices=[*SYSTEMS, "accurate"], default=["named", "fast"]
    )
    parser.add_argument("--draws", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--draw", nargs=2, metavar=("CSV", "PICTURE"))
    parser.add_argument("--calibration", action="store_true", help="report that too")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    if args.draw:
        draw(*args.draw)
        parser.exit()
    for name in args.sets:
        for system in args.systems:
            for rows in args.rows:
                for number in args.draws:
                    value, seconds = measure(system, name, rows, number)
                    print(f"{name},{system},{rows},{number},{value:.4f},{seconds:.1f}", flush=True)
        for rows in args.rows if args.calibration else []:
            accuracy, confidence = np.mean([calibration(name, rows, d) for d in args.draws], axis=0)
            print(f"{name}, {rows} rows: {accuracy=:.3f} {confidence=:.3f}", file=sys.stderr)
