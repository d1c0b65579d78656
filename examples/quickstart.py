"""Stack µTC, fastText and a small BERT; score the model, save it and load it again.

The first run downloads the encoder (470 MB). The sample reviews are model-written and
model-labelled, so the scores show only that everything works.
"""

import pickle
import tempfile
from pathlib import Path

from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline

from stackensemble import (
    BertEmbeddingClassifier,
    FastTextClassifier,
    MicroTCClassifier,
    StackingXGBClassifier,
    TextNormalizer,
)
from stackensemble.datasets import load_sample_reviews

texts, labels = load_sample_reviews(target="type", return_X_y=True)
train, test, y_train, y_test = train_test_split(texts, labels, stratify=labels, random_state=0)

members = [
    ("mtc", MicroTCClassifier()),
    ("fasttext", FastTextClassifier()),
    ("bert", BertEmbeddingClassifier()),
]
model = Pipeline(
    [("text", TextNormalizer(emoji="space")), ("stack", StackingXGBClassifier(members))]
)
model.fit(train, y_train)
print(model[-1].leaderboard().round(2).to_string())
print(f"Accuracy on the other {len(test)} reviews: {model.score(test, y_test):.2f}")

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "model.pkl")
    path.write_bytes(pickle.dumps(model))
    reloaded = pickle.loads(path.read_bytes())

new = ["Los tacos estaban amazing 😍", "La habitación was dirty y sin toallas"]
for text, label in zip(new, reloaded.predict(new), strict=True):
    print(f"{label}: {text}")
