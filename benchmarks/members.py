"""Each member's fast path beside its peer, in one run.

python benchmarks/members.py [counting] [microtc_search] [fasttext_search] [embedding] ...
"""

import os
import tempfile

import corpora
import numpy as np
import peers
from common import MINILM, peak_mb, report, run, score, timed
from sklearn.metrics import f1_score
from sklearn.model_selection import cross_val_score

import stackensemble as se


def counting():
    from microtc import TextModel

    texts, tokens = corpora.load("malayalam").train, [(2, 1), -2, -1, 2, 3, 5]
    se.MicroTCVectorizer(token_list=tokens).fit_transform(texts[:10])  # Load the kernels.
    theirs = timed(lambda: TextModel(token_list=tokens).fit(texts).transform(texts))[1]
    ours = timed(se.MicroTCVectorizer(token_list=tokens).fit_transform, texts)[1]
    report("fit + transform", microtc=theirs, ours=ours, ratio=theirs / ours)


def microtc_search():
    split = corpora.load("malayalam", 3000)
    model, ours = timed(se.MicroTCClassifier(n_trials=8).fit, split.train, split.y_train)
    theirs = 0
    for trial in model.trials_:
        peer = peers.microtc_svm(token_min_filter=1, **trial["params"])
        theirs += timed(cross_val_score, peer, split.train, split.y_train, scoring="f1_macro")[1]
    report("8 trials", microtc=theirs, ours=ours, ratio=theirs / ours)


def fasttext_search():
    split = corpora.load("malayalam")
    peer, theirs = timed(peers.FastText(autotune_seconds=100).fit, split.train, split.y_train)
    model = se.FastTextClassifier(n_trials=1000, time_limit=15)
    ours = timed(model.fit, split.train, split.y_train)[1]
    report("autotune", score=score(peer, split), seconds=theirs)
    report("ours", score=score(model, split), seconds=ours, trials=len(model.trials_))


def embedding():
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime
    import torch
    from sentence_transformers import SentenceTransformer

    texts = se.TextNormalizer().transform(corpora.load("malayalam").train[:800]).tolist()
    peer, embedder = SentenceTransformer(MINILM), se.BertEmbedder(max_length=128).fit([])

    class States(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = peer[0].auto_model

        def forward(self, ids, mask):
            return self.model(input_ids=ids, attention_mask=mask)[0]

    def tokens(batch, kind):
        found = peer.tokenizer(batch, padding=True, truncation=True, return_tensors=kind)
        return {"ids": found["input_ids"], "mask": found["attention_mask"]}

    def by_onnx(texts):
        """As sentence-transformers' ONNX back end runs it: sorted batches of 32."""
        texts = sorted(texts, key=len)
        return [
            session.run(None, tokens(texts[i : i + 32], "np")) for i in range(0, len(texts), 32)
        ]

    with tempfile.TemporaryDirectory() as folder:
        example, axes = tokens(texts[:4], "pt"), {0: "texts", 1: "tokens"}
        torch.onnx.export(
            States().eval(),
            tuple(example.values()),
            f"{folder}/model.onnx",
            input_names=list(example),
            dynamic_axes=dict.fromkeys(example, axes),
            dynamo=False,
        )
        session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    ways = {"ours": embedder.transform, "sentence_transformers": peer.encode, "onnx": by_onnx}
    for embed in ways.values():
        embed(texts[:8])
    runs = {name: timed(embed, texts) for name, embed in ways.items()}
    report("texts a second", **{name: len(texts) / seconds for name, (_, seconds) in runs.items()})
    report(
        "largest difference",
        value=float(np.abs(runs["ours"][0] - runs["sentence_transformers"][0]).max()),
    )


def _plain_loop(split, epochs=2):
    """All of MiniLM, in shuffled, padded batches of 32."""
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer
    from transformers import get_linear_schedule_with_warmup as schedule

    torch.manual_seed(0)
    classes, codes = np.unique(split.y_train, return_inverse=True)
    tokenizer = AutoTokenizer.from_pretrained(MINILM)
    network = AutoModelForSequenceClassification.from_pretrained(MINILM, num_labels=len(classes))

    def encode(texts):
        return tokenizer(texts, padding=True, truncation=True, max_length=128, return_tensors="pt")

    def fit():
        batches = [rows for _ in range(epochs) for rows in torch.randperm(len(codes)).split(32)]
        optimizer = torch.optim.AdamW(network.train().parameters(), lr=1e-4, fused=True)
        scheduler = schedule(optimizer, len(batches) // 10, len(batches))
        for rows in batches:
            inputs = encode([split.train[row] for row in rows])
            network(**inputs, labels=torch.tensor(codes)[rows]).loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimizer.step(), scheduler.step(), optimizer.zero_grad()

    figures = {"seconds": timed(fit)[1], "peak_mb": peak_mb()}
    with torch.inference_mode():
        batches = (split.test[start : start + 32] for start in range(0, len(split.test), 32))
        said = torch.cat([network.eval()(**encode(batch)).logits.argmax(1) for batch in batches])
    return figures | {"score": f1_score(split.y_test, classes[said], average="macro")}


def fine_tuning():
    """The peer of `accuracy.py balanced emotion`."""
    report("plain loop", **_plain_loop(corpora.load("emotion")))


def bilstm_prediction():
    """Speed does not depend on the weights, so both models are trained only briefly."""
    split, texts = corpora.load("hinglish", 64), corpora.load("hinglish").test[:400]
    seconds = {}
    for name, model in [
        ("bilstm", se.recipes.sentimix_bilstm()),
        ("xlmr", se.recipes.sentimix_xlmr()),
    ]:
        model.set_params(model__epochs=1).fit(split.train, split.y_train).predict(["warm up"])
        seconds[name] = timed(model.predict, texts)[1]
    report("seconds for 400 tweets", **seconds, ratio=seconds["xlmr"] / seconds["bilstm"])


if __name__ == "__main__":
    run(
        counting,
        microtc_search,
        fasttext_search,
        embedding,
        fine_tuning,
        bilstm_prediction,
    )
