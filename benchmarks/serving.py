"""A model beside its optimised copy.

python benchmarks/serving.py [balanced] [embedder] [fast] [promises] [web_server]

ONNX_PEER_PYTHON in the environment names a Python that has sentence-transformers[onnx].
"""

import json
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import corpora
import joblib
import live
import numpy as np
import pandas as pd
from common import MINILM, report, run, timed
from onnx_peer import report_speed
from sklearn.metrics import f1_score

import stackensemble as se

HERE = Path(__file__).parent
CLIENT = """
import json, pickle, statistics, sys, time
texts = json.load(open("texts.json"))
with open("model.pkl", "rb") as file:
    model = pickle.load(file)
model.predict(texts[:1])
first = time.time() - float(sys.argv[1])
from common import peak_mb, timed
one = statistics.median(timed(model.predict, [text])[1] for text in texts[:100])
said, batch = timed(model.predict, texts)
print(json.dumps([said.tolist(), first, 1000 * one, batch, peak_mb()]))
"""


def in_a_new_process(model, texts):
    """Its predictions, and its figures."""
    with tempfile.TemporaryDirectory() as folder:
        size = Path(folder, "model.pkl").write_bytes(pickle.dumps(model, protocol=5))
        Path(folder, "texts.json").write_text(json.dumps(texts))
        command = [sys.executable, "-c", CLIENT, str(time.time())]
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        said, *figures = json.loads(subprocess.check_output(command, cwd=folder, env=variables))
    names = "first_answer_seconds", "one_text_ms", "batch_seconds", "peak_mb"
    return np.array(said), dict(zip(names, figures, strict=True)) | {"pickle_mb": size / 1e6}


def side_by_side(model, split):
    """Medians of three processes each, which take turns."""
    light, seconds = timed(se.optimize_for_inference, model, split.train)
    report("optimising", seconds=seconds)
    forms = {"original": model, "optimised": light}
    runs = [[in_a_new_process(own, split.test) for own in forms.values()] for _ in range(3)]
    for name, own in zip(forms, zip(*runs, strict=True), strict=True):
        said, figures = own[0][0], pd.DataFrame(figures for _, figures in own).median()
        f1 = f1_score(split.y_test, said, average="macro")
        report(name, f1=f1, accuracy=np.mean(said == split.y_test), **figures.to_dict())


def balanced():
    split = corpora.load("emotion")
    model = se.make_ensemble("balanced", bert__mixed_precision=False)
    side_by_side(model.fit(split.train, split.y_train), split)


def fast():
    split = corpora.load("banking77")
    side_by_side(se.make_ensemble().fit(split.train, split.y_train), split)


def embedder():
    from sentence_transformers import SentenceTransformer

    texts = se.TextNormalizer().transform(corpora.load("malayalam").train[:800]).tolist()
    light = se.optimize_for_inference(se.BertEmbedder(max_length=128).fit([]), texts)
    report_speed("optimised", light.transform, texts)
    report_speed("sentence-transformers", SentenceTransformer(MINILM).encode, texts)
    if python := os.environ.get("ONNX_PEER_PYTHON"):
        subprocess.run(
            [python, HERE / "onnx_peer.py"], input=json.dumps(texts).encode(), check=True
        )


def promises():
    """With an encoder, in one draw. `live.py bounds` has hundreds, without one."""
    split, figures, preset = (
        corpora.load("emotion"),
        defaultdict(list),
        se.make_ensemble("balanced"),
    )
    for model in (
        se.OperatingPointClassifier(preset, 0, min_precision=0.8),
        se.OperatingPointClassifier(preset, 3, min_recall=0.8),
        se.RejectOptionClassifier(preset, 0.85, reject_label=-1),
    ):
        light = se.optimize_for_inference(model.fit(split.train, split.y_train), split.train)
        live.judge_promises(figures, [model], split.test, split.y_test)
        live.judge_promises(figures, [light], split.test, split.y_test, ", optimised")
    live.summarise("emotion", figures)


def web_server():
    """examples/web_server.py with two workers, loaded by four clients in this process."""
    split = corpora.load("emotion")
    model = se.make_ensemble(live.PRESET).fit(split.train, split.y_train)
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as port:
        joblib.dump(se.optimize_for_inference(model, split.train), f"{folder}/model.joblib")
        command = [sys.executable, "-m", "gunicorn", "--preload", "--workers=2", "web_server:app"]
        command += ["--worker-class=uvicorn_worker.UvicornWorker", f"--bind=fd://{port.fileno()}"]
        command += [f"--pythonpath={HERE.parent / 'examples'}", "--log-level=warning"]
        url, opener = (
            f"http://127.0.0.1:{port.getsockname()[1]}/predict",
            build_opener(ProxyHandler({})),
        )

        def ask(text):
            request = Request(
                url, json.dumps([text]).encode(), {"Content-Type": "application/json"}
            )
            return timed(lambda: opener.open(request, timeout=120).read())[1]

        with subprocess.Popen(command, cwd=folder, pass_fds=[port.fileno()]) as server:
            try:
                with ThreadPoolExecutor(4) as clients:
                    list(clients.map(ask, split.test[:50]))
                    waits, seconds = timed(lambda: list(clients.map(ask, split.test)))
                workers = Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text().split()
                memory = np.mean([memory_mb(worker) for worker in workers], axis=0)
            finally:
                server.terminate()
    report(
        live.PRESET,
        requests_a_second=len(waits) / seconds,
        p99_ms=1000 * np.quantile(waits, 0.99),
        resident_mb=memory[0],
        unshared_mb=memory[1],
    )


def memory_mb(pid):
    """A process's resident memory, and the part that it does not share. On Linux."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()[1:]
    sizes = {line.split()[0]: int(line.split()[1]) / 1024 for line in lines}
    return sizes["Rss:"], sizes["Private_Dirty:"] + sizes["Private_Clean:"]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run(balanced, embedder, fast, promises, web_server)
