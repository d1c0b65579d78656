"""Write the fitted samples of a new pickle format: python tests/make_samples.py

Those of released formats stand for users' files, so they are never rewritten.
"""

import gzip
import pickle
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from support import ESTIMATORS, NEW, X, Y, make_encoder, output, small_fasttext

import stackensemble as se
from stackensemble._core.persistence import FORMAT_VERSION

with tempfile.TemporaryDirectory() as folder, chdir(folder):
    encoder = make_encoder("encoder")
    models = {name: make(encoder).fit(X, Y) for name, make in ESTIMATORS.items()}
models["quantized"] = small_fasttext(quantize=True).fit(X, Y)

# The class is whether two words agree, which only the trees can learn.
first, second = (np.random.default_rng(0).random((2, 600)) < 0.35).astype(int)
texts = [
    f"{['good', 'bad'][a]} {['!', '?'][b]} {i}"
    for i, (a, b) in enumerate(zip(first, second, strict=True))
]
members = [
    ("words", se.NBSVMClassifier(token_list=[-1])),
    ("marks", se.NBSVMClassifier(token_list=[1])),
]
models["trees"] = se.StackingXGBClassifier(members).fit(texts, first == second)
assert models["trees"]._combiner_.trees is not None

probes = [*NEW, *texts[:8], "", "ഭക്ഷണം നല്ലത് 😀"]
samples = {name: (model, output(model, probes)) for name, model in models.items()}
with open(Path(__file__).parent / "data" / f"format{FORMAT_VERSION}.pkl.gz", "xb") as file:
    file.write(gzip.compress(pickle.dumps((probes, samples), protocol=5)))
