"""Draw the README's picture from rows of set, system, score and seconds.

python benchmarks/picture.py benchmarks/results/score_time.csv docs/score_time.png
"""

import sys

import pandas as pd
from matplotlib import pyplot

table = pd.read_csv(sys.argv[1])
sets, systems = table.set.unique(), table.system.unique().tolist()
figure, axes = pyplot.subplots(1, len(sets), figsize=(10, 3.2), layout="constrained")
handles = {}
for name, ax in zip(sets, axes, strict=True):
    for row in table[table.set == name].itertuples():
        style = {
            "marker": "o" if '"' in row.system else "x",
            "color": f"C{systems.index(row.system)}",
        }
        handles[row.system] = ax.scatter(row.seconds, row.score, 60, **style)
    ax.set(title=name, xscale="log", xlabel="Seconds to fit, on two cores")
    ax.margins(0.15)
axes[0].set_ylabel("Macro-F1")
figure.legend(
    [handles[s] for s in systems],
    systems,
    loc="outside lower center",
    ncols=len(systems),
    fontsize=8,
)
figure.savefig(sys.argv[2], dpi=90)
