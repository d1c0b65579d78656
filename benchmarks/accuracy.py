"""Score the baseline or a preset, with its default settings, on dev or test rows.

python benchmarks/accuracy.py fast malayalam tamil hinglish
"""

import argparse
import pickle

import corpora
import numpy as np
from common import baseline, report, score, timed
from sklearn.base import clone

from stackensemble import clear_cache, make_ensemble

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("system", choices=["baseline", "fast", "balanced", "accurate"])
parser.add_argument("sets", nargs="*", default=list(corpora.LOADERS))
parser.add_argument("--seeds", type=int, default=1)
parser.add_argument("--rows", type=int, help="train on a sample of this many rows")
parser.add_argument("--time-limit", type=float, help="seconds for each fit of a preset")
parser.add_argument("--float32", action="store_true", help="never use 16 bits")
parser.add_argument("--memory", help="a folder, from which 'accurate' reuses 'balanced'")
args = parser.parse_intermixed_args()

for name in args.sets:
    scores = []
    for seed in range(args.seeds):
        split = corpora.load(name, args.rows, seed)
        model = baseline(split.scoring)
        if args.system != "baseline":
            model = make_ensemble(args.system, random_state=seed, time_limit=args.time_limit)
        if args.float32:
            model.set_params(stack__bert__mixed_precision=False)
        if name == args.sets[0] and not seed:  # Import, compile and load before the clock starts.
            clone(model).fit(["good", "fine", "bad", "awful"] * 5, [0, 0, 1, 1] * 5)
        if args.memory:
            model.set_params(stack__memory=args.memory)
        clear_cache()
        seconds = timed(model.fit, split.train, split.y_train)[1]
        scores.append(score(model, split))
    size = len(pickle.dumps(model)) / 1e6
    report(f"{name} {split.scoring}", mean=np.mean(scores), seconds=seconds, pickle_mb=size)
    if args.system in ("balanced", "accurate"):
        print(model[-1].leaderboard()[["score", "weight", "rows", "cut"]].to_string(), flush=True)
