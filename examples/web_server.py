"""Serve model.joblib, from the current folder, with FastAPI.

The model must take plain texts, and no other columns. docs/serving.md has the command.
"""

import joblib
import numpy as np
from fastapi import FastAPI

model = joblib.load("model.joblib")
model.predict(["warm up"])  # Before the fork, so that the workers share what this loads.
app = FastAPI()


@app.post("/predict")
def predict(texts: list[str]) -> list:
    return np.asarray(model.predict(texts), dtype=object).tolist()
