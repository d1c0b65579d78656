import gc
import os

os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # The models are tiny; threads only get in the way.

import pytest
from hypothesis import HealthCheck, settings
from support import Recorder, make_encoder

import stackensemble as se

gc.set_threshold(100_000)  # With torch loaded, each full collection takes a long time.

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return make_encoder(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def roberta(tmp_path_factory):
    return make_encoder(tmp_path_factory.mktemp("roberta"), kind="roberta")


@pytest.fixture(scope="session")
def deep_encoder(tmp_path_factory):
    return make_encoder(tmp_path_factory.mktemp("deep"), layers=12)


@pytest.fixture
def tiny_hub(monkeypatch, deep_encoder):
    """Every model name resolves to a tiny local encoder, so nothing is downloaded."""
    from stackensemble.neural import devices, encoder, hub

    monkeypatch.setattr(devices, "_CPU_TOKENS", 4096)  # So narrow a model is quicker that way.

    def local(name):
        return name if os.path.isdir(name) else deep_encoder

    load, describe = hub.load_pretrained, encoder.read_description
    monkeypatch.setattr(
        hub,
        "load_pretrained",
        lambda auto, name, revision: load(auto, local(name), revision),
    )
    monkeypatch.setattr(encoder, "read_description", lambda name, _: describe(local(name), None))
    yield
    se.clear_cache()


@pytest.fixture
def log(monkeypatch):
    """The (training texts, asked texts) of each call to a Recorder."""
    monkeypatch.setattr(Recorder, "log", [])
    return Recorder.log


@pytest.fixture
def spy(monkeypatch):
    """Empty the cache, and give a function that records the arguments of calls to a method."""
    se.clear_cache()

    def watch(owner, name):
        calls, original = [], getattr(owner, name)

        def wrapper(*args, **kwargs):
            calls.append(args)
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, name, wrapper)
        return calls

    return watch
