"""Score a preset, with its default settings, on the dev or test rows of the public data sets.

python benchmarks/accuracy.py fast malayalam tamil hinglish
"""

import argparse

import corpora
import numpy as np
from common import baseline, report, score, timed

from stackensemble import make_ensemble

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("preset", choices=["fast", "balanced", "accurate"])
parser.add_argument("sets", nargs="*", default=list(corpora.LOADERS))
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--rows", type=int, help="train on a sample of this many rows")
parser.add_argument("--leaderboard", action="store_true", help="print the first seed's")
args = parser.parse_args()

gains = []
for name in args.sets:
    scores, floors, seconds = [], [], []
    for seed in range(args.seeds):
        split = corpora.load(name, args.rows, seed)
        model = make_ensemble(args.preset, random_state=seed)
        seconds.append(timed(model.fit, split.train, split.y_train)[1])
        scores.append(score(model, split))
        if seed == 0 or args.rows:
            floors.append(score(baseline().fit(split.train, split.y_train), split))
        if seed == 0 and args.leaderboard:
            print(model[-1].leaderboard().round(3).to_string())
    gains.append(np.mean(scores) - np.mean(floors))
    report(
        f"{name} {split.scoring}",
        mean=np.mean(scores),
        spread=np.std(scores),
        baseline=np.mean(floors),
        seconds=seconds[0],  # Later seeds reuse its counts and embeddings.
    )
report("gain over the baseline", mean=np.mean(gains), worst=min(gains))
