"""Fit an ensemble on a Dask cluster. Needs the extra "dask".

This starts two workers on this machine. For your own cluster, use Client("host:port").
"""

import joblib
from distributed import Client

from stackensemble import make_ensemble
from stackensemble.datasets import load_sample_reviews

if __name__ == "__main__":
    texts, labels = load_sample_reviews(return_X_y=True)
    client = Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with client, joblib.parallel_config(backend="dask"):
        model = make_ensemble("fast").fit(texts, labels)
    print(model[-1].leaderboard().round(2).to_string())
