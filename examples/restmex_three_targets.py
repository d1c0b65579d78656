"""UMSNH's Rest-Mex system on three targets at once, for every member and combination.

    python examples/restmex_three_targets.py MeIA_2025_train.xlsx

The MeIA 2025 reviews, from the Rest-Mex organisers, stand in for the 2023 data, with Region for
Country; benchmarks/sources.tsv has their address. Reading them needs openpyxl. Without a file,
this runs on the bundled sample. The searches are much shorter than the published ones.
"""

import argparse

import pandas as pd
from sklearn.model_selection import train_test_split
from sklearn.multioutput import MultiOutputClassifier

from stackensemble import member_combinations, metrics, recipes
from stackensemble.datasets import load_sample_reviews

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", nargs="?")
parser.add_argument(
    "--encoder", default="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
)
parser.add_argument("--trials", type=int, default=4, help="of µTC's search (published: 32)")
parser.add_argument("--seconds", type=float, default=10, help="of fastText's (published: 600)")
args = parser.parse_args()

if args.file:
    frame, targets = pd.read_excel(args.file), ["Polarity", "Type", "Region"]
else:
    frame, targets = (
        load_sample_reviews().frame.rename(columns=str.title),
        ["Polarity", "Type", "Country"],
    )
train, test = train_test_split(frame, test_size=0.2, random_state=0, stratify=frame["Polarity"])
# MultiOutputClassifier puts all targets in one array, so they must be of one type.
y_train, y_test = (part[targets].astype(str).to_numpy() for part in (train, test))

system = recipes.restmex_2023(
    args.encoder, columns=["Review"], mtc_trials=args.trials, fasttext_seconds=args.seconds
)
scores = metrics.restmex_polarity_score, metrics.restmex_type_score, metrics.restmex_country_score
table = {}
for members in member_combinations(system["stack"].estimators):
    # Each member is fitted once for each target, and then reused by every combination.
    model = MultiOutputClassifier(system.set_params(stack__estimators=members)).fit(train, y_train)
    if len(members) > 1:
        predicted = model.predict(test).T
    else:  # The member's own answer, without XGBoost.
        predicted = [m["stack"].estimators_[0].predict(test["Review"]) for m in model.estimators_]
    parts = [score(*pair) for score, *pair in zip(scores, y_test.T, predicted, strict=True)]
    table[" + ".join(name for name, _ in members)] = [
        *parts,
        metrics.combine_restmex_scores(*parts),
    ]

print(pd.DataFrame(table, index=["Res_P", "Res_A", "Res_C", "Sentiment"]).T.round(3).to_string())
