"""Devices and platforms that are not here, each through a stand-in."""

import os
import sys
import time
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from support import NEW, TEXTS, Topics, X, Y, run_python, small_embedder, use_16_bits

import stackensemble as se
from stackensemble.neural import devices, network, training


@pytest.fixture
def overflowing(encoder, tmp_path):
    """An encoder that overflows float16 on the word "hotel", and not on the words of the probe."""
    model = transformers.AutoModelForMaskedLM.from_pretrained(encoder).requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder)
    table, layer = model.get_input_embeddings().weight, model.bert.encoder.layer[-1]
    table[tokenizer.vocab["hotel"], 0] = 5
    # One unit stays at 0 unless the first dimension is very large.
    layer.intermediate.dense.weight[0] = 1_000 * torch.eye(16)[0]
    layer.intermediate.dense.bias[0] = -3_300
    layer.output.dense.weight[:, 0] = torch.linspace(-500, 500, 16)
    model.save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize(
    "make",
    [
        se.BertEmbeddingClassifier,
        partial(se.FineTunedBertClassifier, trainable_layers=2, epochs=2),
    ],
)
def test_a_text_that_overflows_float16_is_computed_in_32_bits(overflowing, monkeypatch, make):
    texts = ["hotel", "un hotel bueno", *NEW]
    expected = make(overflowing).fit(X, Y).predict_proba(texts)
    with use_16_bits(monkeypatch, torch.float16):
        model = make(overflowing).fit(X, Y)
        assert network.loaded_network(model.encoder_, torch.device("cpu"), True).dtype
        np.testing.assert_allclose(model.predict_proba(texts), expected, atol=0.005)


def test_language_model_training_survives_that_too(overflowing, monkeypatch, tmp_path):
    def adapted(name):
        folder = se.adapt_language_model(overflowing, TEXTS, tmp_path / name)
        return transformers.AutoModel.from_pretrained(folder).encoder.layer[0].output.dense.weight

    start = transformers.AutoModel.from_pretrained(overflowing).encoder.layer[0].output.dense.weight
    exact = adapted("exact") - start
    with use_16_bits(monkeypatch, torch.float16):
        rounded = adapted("rounded") - start
    assert torch.cosine_similarity(exact.ravel(), rounded.ravel(), dim=0) > 0.8


def test_broken_weights_give_an_error_and_not_the_first_class(encoder, tmp_path):
    model, tokenizer = (
        auto.from_pretrained(encoder)
        for auto in (transformers.AutoModel, transformers.AutoTokenizer)
    )
    model.get_input_embeddings().weight.data[tokenizer.vocab["hotel"]] = torch.nan
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    fitted = se.BertEmbeddingClassifier(tmp_path).fit(["muy bueno", "so bad"], [0, 1])
    with pytest.raises(ValueError, match="gave NaN"):
        fitted.predict(["hotel"])


def test_the_bilstm_is_kept_from_cudnns_float16(monkeypatch):
    model, run = se.BiLSTMClassifier(small_embedder(), hidden_size=8), torch.nn.LSTM.forward
    expected, dtypes = model.set_params(mixed_precision=False).fit(X, Y).predict_proba(NEW), set()

    def as_cudnn(self, states):
        dtypes.add(torch.float16 if torch.is_autocast_enabled("cpu") else states.dtype)
        return run(self, states)

    monkeypatch.setattr(torch.nn.LSTM, "forward", as_cudnn)
    monkeypatch.setattr(torch.backends.cudnn, "is_acceptable", lambda tensor: True)
    with use_16_bits(monkeypatch, torch.bfloat16):
        found = model.set_params(mixed_precision=True).fit(X, Y).predict_proba(NEW)
    assert dtypes == {torch.float32}
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_float16_gradients_are_scaled(monkeypatch):
    """Without a scaler, gradients of this size are zero in float16."""
    options = training.Options(1, 4, 0.1, 0, 0, "constant", None, 0, torch.device("cpu"), 0, False)

    def trained(options):
        with training.seeded(options):
            layer = torch.nn.Linear(1, 1, bias=False)
            start, ones = layer.weight.item(), np.ones(4, dtype=int)
            loss = training.Objective(
                lambda rows: 4e-8 * layer(torch.ones(len(rows), 1)).float().sum(), ones, ones
            )
            training.train(layer, loss, np.arange(4), ones[:0], options)
        return layer.weight.item() - start

    expected = trained(options)
    with use_16_bits(monkeypatch, torch.float16):
        found = trained(training.Options(**vars(options) | {"mixed_precision": True}))
    assert found == pytest.approx(expected, rel=0.01)
    assert expected < -0.05


@pytest.mark.parametrize(
    "error",
    [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)")],
)
def test_batches_are_halved_when_memory_runs_out(encoder, monkeypatch, error):
    model = se.FineTunedBertClassifier(encoder, trainable_layers=1, epochs=1)
    expected, run, sizes = model.fit(X, Y).predict_proba(NEW), network.Network.run, []

    def small_device(self, ids, mask, **where):
        sizes.append(len(ids))
        if len(ids) > 3:
            raise error
        return run(self, ids, mask, **where)

    se.clear_cache()
    monkeypatch.setattr(network.Network, "run", small_device)
    np.testing.assert_allclose(model.fit(X, Y).predict_proba(NEW), expected, atol=1e-3)
    assert max(sizes) > 3


def test_an_apple_gpus_generator_is_seeded_and_restored(monkeypatch):
    seeds = [123]
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 1)
    monkeypatch.setattr(torch.mps, "manual_seed", seeds.append)
    monkeypatch.setattr(torch.mps, "get_rng_state", lambda _: seeds[-1])
    monkeypatch.setattr(torch.mps, "set_rng_state", lambda state, _: seeds.append(state))
    options = training.Options(1, 1, 1, 0, 0, "linear", None, 0, torch.device("mps"), 7, False)
    with training.seeded(options):
        assert seeds[-1] == 7
    assert seeds[-1] == 123


@pytest.mark.parametrize(
    ("present", "asked", "fitting", "expected"),
    [
        ("cuda", "auto", True, "cuda"),
        ("cuda", "cuda:1", True, "cuda:1"),
        ("cuda", "cpu", True, "cpu"),
        ("cuda", "cuda:2", False, "cuda"),
        ("mps", "cuda", False, "mps"),
        (None, "cuda", False, "cpu"),
    ],
)
def test_the_choice_of_device(monkeypatch, present, asked, fitting, expected):
    found = present and torch.device(present)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: found)
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 2)
    assert devices.pick_device(asked, fitting=fitting) == torch.device(expected)
    if not fitting:
        with pytest.raises(ValueError, match="is not available"):
            devices.pick_device(asked)


@pytest.mark.parametrize(
    ("device", "native", "expected"),
    [
        ("cuda", True, torch.bfloat16),
        ("cuda", False, torch.float16),
        ("cpu", True, torch.bfloat16),
        ("cpu", False, None),
        ("mps", True, None),
    ],
)
def test_the_choice_of_precision(monkeypatch, device, native, expected):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: native)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": native}, raising=False)
    assert devices.reduced_dtype(torch.device(device)) == expected


@pytest.mark.parametrize("has_avx512", [False, True])
def test_each_processors_linear_layers_give_the_same(encoder, monkeypatch, has_avx512):
    tokens = transformers.AutoTokenizer.from_pretrained(encoder)("muy bueno", return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(encoder)(**tokens)[0].mean(dim=1).detach()
    se.clear_cache()
    monkeypatch.setattr(devices, "_cpu_has", lambda *names: has_avx512 and "avx512_f" in names)
    found = se.BertEmbedder(encoder).fit_transform(["muy bueno"])
    np.testing.assert_allclose(found, expected, atol=1e-5)
    se.clear_cache()


@pytest.mark.parametrize("tick", [0.0156, 1000])
def test_a_time_limit_on_a_clock_as_coarse_as_windows(monkeypatch, tick):
    texts, labels = Topics(2, 0).sample([500, 500])
    expected = se.make_ensemble().fit(texts, labels).predict_proba(texts[:20])
    se.clear_cache()
    for name in ("time", "perf_counter"):
        monkeypatch.setattr(time, name, lambda: time.monotonic() // tick * tick)
    model = se.make_ensemble(time_limit=100 * max(1, tick)).fit(texts, labels)
    np.testing.assert_allclose(model.predict_proba(texts[:20]), expected, atol=1e-6)


FORK = """
import gzip, os, pickle, signal, sys, numpy as np, stackensemble as se
trees, texts, _ = pickle.loads(gzip.open(sys.argv[1]).read())["stack_with_trees"]
texts = texts * 300
labels = np.arange(len(texts)) % 2
for model in (trees, se.BertEmbeddingClassifier(sys.argv[2]).fit(texts, labels)):
    expected = model.predict_proba(texts)
    if not os.fork():
        signal.alarm(20)
        os._exit(int(np.abs(model.predict_proba(texts) - expected).max() > 1e-4))
    print(os.wait()[1])
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_warmed_up_model_predicts_in_a_forked_process(encoder, request):
    samples = request.path.parent / "data" / "probed2.pkl.gz"
    done = run_python(FORK, samples, encoder, env=os.environ | {"OMP_NUM_THREADS": "2"})
    assert done.stdout.split() == ["0", "0"]


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits")
def test_kernels_run_when_their_cache_cannot_be_written(tmp_path):
    code = """
import resource, stackensemble as se
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
print(se.MicroTCVectorizer().fit(["a b", "b c"]).transform(["a"]).toarray().sum())
"""
    done = run_python(code, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)})
    assert done.stdout.split() == ["1.0"]


def test_encoders_that_share_layers_may_differ_in_precision(deep_encoder, monkeypatch):
    def probe(self):
        self.dtype = torch.bfloat16 if self.depth == 2 else None

    monkeypatch.setattr(network.Network, "try_reduced_precision", probe)
    se.clear_cache()
    model = partial(se.FineTunedBertClassifier, deep_encoder, epochs=1)
    expected = model(n_layers=3, trainable_layers=2).fit(X, Y).predict_proba(NEW)
    se.clear_cache()
    model(n_layers=2, trainable_layers=1).fit(X, Y)
    found = model(n_layers=3, trainable_layers=2).fit(X, Y).predict_proba(NEW)
    se.clear_cache()
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_validation_halves_its_batches_if_memory_runs_out():
    def loss(rows):
        if len(rows) > 3:
            raise torch.OutOfMemoryError
        return torch.tensor(rows.sum())

    objective = training.Objective(loss, np.ones(40), np.full(40, 5))
    options = training.Options.from_params(se.BiLSTMClassifier().get_params())
    found = training.evaluate(torch.nn.Identity(), objective, np.arange(20, 40), options)
    assert found == pytest.approx(29.5)
