"""Serve model.joblib, from the current folder, with FastAPI. docs/serving.md has the command."""

import joblib
from fastapi import FastAPI

model = joblib.load("model.joblib")
model.predict(["warm up"])  # Before the fork, so that the workers share what this loads.
app = FastAPI()


@app.post("/predict")
def predict(texts: list[str]) -> list:
    return model.predict(texts).tolist()
