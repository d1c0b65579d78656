"""How closely the encoder presets keep a time limit that is too short for them.

python benchmarks/time_limit.py
"""

import corpora
from common import report, timed

import stackensemble as se

for preset, name, limit in [
    ("balanced", "hinglish", 30),
    ("balanced", "meia", 30),
    ("accurate", "banking77", 45),
    ("accurate", "meia", 60),
]:
    split, model = corpora.load(name), se.make_ensemble(preset, time_limit=limit)
    se.clear_cache()
    seconds = timed(model.fit, split.train, split.y_train)[1]
    report(
        f"{preset}, {name}", limit=limit, seconds=seconds, kept=list(model[-1].named_estimators_)
    )
