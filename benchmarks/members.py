"""Each member's fast path beside its peer, in one run.

python benchmarks/members.py [counting] [microtc_search] [fasttext_search] [embedding] ...
"""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import corpora
import numpy as np
import peers
from common import XLMR, peak_mb, report, run, score, timed
from sklearn.metrics import f1_score
from sklearn.model_selection import cross_val_score

import stackensemble as se


def counting():
    from microtc import TextModel

    texts, tokens = corpora.load("malayalam").train, [(2, 1), -2, -1, 2, 3, 5]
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
    import torch
    from sentence_transformers import SentenceTransformer

    texts = se.TextNormalizer().transform(corpora.load("malayalam").train[:400]).tolist()
    peer, embedder = SentenceTransformer(XLMR), se.BertEmbedder(XLMR, max_length=512).fit([])
    peer.encode(["warm up"]), embedder.transform(["warm up"])

    @torch.inference_mode()
    def loop():
        for start in range(0, len(texts), 32):
            batch = peer.tokenizer(
                texts[start : start + 32], padding=True, truncation=True, return_tensors="pt"
            )
            peer[0].auto_model(**batch)

    (expected, theirs), (got, ours) = timed(peer.encode, texts), timed(embedder.transform, texts)
    seconds = {"ours": ours, "sentence_transformers": theirs, "file_order": timed(loop)[1]}
    report("texts a second", **{name: len(texts) / s for name, s in seconds.items()})
    report("largest difference", value=float(np.abs(got - expected).max()))


def _plain_loop(split, n_layers=12, epochs=1):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer
    from transformers import get_linear_schedule_with_warmup as schedule

    torch.manual_seed(0)
    classes, codes = np.unique(split.y_train, return_inverse=True)
    tokenizer = AutoTokenizer.from_pretrained(XLMR)
    network = AutoModelForSequenceClassification.from_pretrained(
        XLMR, num_labels=len(classes), num_hidden_layers=n_layers
    )

    def encode(texts):
        return tokenizer(texts, padding=True, truncation=True, max_length=128, return_tensors="pt")

    def fit():
        starts = list(range(0, len(codes), 32)) * epochs
        optimizer = torch.optim.AdamW(network.train().parameters(), lr=5e-5)
        scheduler = schedule(optimizer, len(starts) // 10, len(starts))
        for rows in (slice(start, start + 32) for start in starts):
            network(**encode(split.train[rows]), labels=torch.tensor(codes[rows])).loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimizer.step(), scheduler.step(), optimizer.zero_grad()

    figures = {"texts_a_second": len(codes) * epochs / timed(fit)[1], "peak_mb": peak_mb()}
    with torch.inference_mode():
        said = [network.eval()(**encode([text])).logits.argmax() for text in split.test]
    return figures | {"score": f1_score(split.y_test, classes[said], average="macro")}


def _our_loop(split, n_layers=12, epochs=1):
    model = se.FineTunedBertClassifier(
        XLMR, n_layers=n_layers, epochs=epochs, validation_fraction=0
    )
    model.external_state()  # Loads the encoder, which the peer's clock also leaves out.
    seconds = timed(model.fit, split.train, split.y_train)[1]
    figures = {"texts_a_second": len(split.train) * epochs / seconds, "peak_mb": peak_mb()}
    return figures | {"score": f1_score(split.y_test, model.predict(split.test), average="macro")}


def _both_loops(split, **settings):
    for loop in (_our_loop, _plain_loop):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            report(loop.__name__, **pool.submit(loop, split, **settings).result())


def fine_tuning():
    """Speed and memory at full depth, on too few rows for the score to mean anything."""
    split = corpora.load("malayalam", 160)
    _both_loops(split._replace(test=split.test[:10], y_test=split.y_test[:10]))


def fine_tuning_score():
    split = corpora.load("hinglish", 2000)
    _both_loops(
        split._replace(test=split.test[:1000], y_test=split.y_test[:1000]), n_layers=2, epochs=2
    )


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
        fine_tuning_score,
        bilstm_prediction,
    )
