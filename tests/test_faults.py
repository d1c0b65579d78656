import subprocess
import sys
import tempfile

import fasttext
import numpy as np
import pytest
from sklearn.base import clone
from support import NEW, X, Y, run_python, small_embedder

import stackensemble as se


@pytest.fixture
def fitted():
    member = se.BiLSTMClassifier(small_embedder(), hidden_size=2, epochs=1)
    return se.StackingXGBClassifier([("ft", member)], cv=2, memory=None).fit(X, Y)


@pytest.mark.parametrize("platform", ["linux", "win32"])
def test_ctrl_c_leaves_no_file_and_keeps_the_earlier_fit(fitted, monkeypatch, tmp_path, platform):
    def interrupt(**_):
        raise KeyboardInterrupt

    expected, unfitted = fitted.predict_proba(NEW), clone(fitted.estimators[0][1])
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(tmp_path))
        patch.setattr(fasttext, "train_unsupervised", interrupt)
        patch.setattr(sys, "platform", platform)
        for model in (fitted, unfitted):
            with pytest.raises(KeyboardInterrupt):
                model.fit(X, Y == "Hotel")
    assert not any(tmp_path.iterdir())
    assert not hasattr(unfitted, "classes_")
    np.testing.assert_array_equal(fitted.predict_proba(NEW), expected)


def test_an_unusable_temporary_folder(fitted, monkeypatch, tmp_path):
    expected = fitted.predict_proba(NEW)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(OSError, match=r"Member 'ft'.*set TMPDIR"):
        fitted.fit(X, Y)
    np.testing.assert_array_equal(fitted.predict_proba(NEW), expected)


PRELUDE = """
import os, resource, signal, fasttext, stackensemble as se
texts, labels = se.datasets.load_sample_reviews(return_X_y=True)
model = se.FastTextEmbedder(epoch=1).fit(texts)
preset = se.make_ensemble(n_jobs=1).fit(texts, labels)
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and files")


@linux_only
def test_a_full_disk_and_oversized_input_under_a_memory_cap():
    code = """
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**30,) * 2)
huge, ids = (["a " * 10**8, "b"], [0, 1]), (texts * 500, range(150_000))
for estimator, X, y in [(model, texts, None), (preset, *huge), (preset, *ids)]:
    try:
        estimator.fit(X, y)
    except (OSError, ValueError) as error:
        print(error)
"""
    disk, text, ids = run_python(PRELUDE + code, timeout=60).stdout.splitlines()
    assert "Free some space" in disk
    assert "limit is 1,000,000" in text
    assert "is it an id" in ids


@linux_only
def test_a_kill_leaves_no_training_text(tmp_path):
    code = """
fasttext.train_unsupervised = lambda **_: os.kill(os.getpid(), signal.SIGKILL)
model.fit(texts, labels)
"""
    done = subprocess.run([sys.executable, "-c", PRELUDE + code], env={"TMPDIR": str(tmp_path)})
    assert done.returncode == -9
    assert not any(tmp_path.iterdir())


def test_the_package_works_without_its_extras():
    code = """
import sys, stackensemble as se
assert not {"torch", "transformers", "xgboost", "matplotlib"} & set(sys.modules)
class Absent:
    def find_spec(name, *_):
        if name in ("torch", "transformers", "matplotlib"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent)
texts, labels = se.datasets.load_sample_reviews(return_X_y=True)
board = se.make_ensemble(cv=2).fit(texts, labels)[-1].leaderboard()
for call in (se.make_ensemble("balanced").fit, se.BiLSTMClassifier().fit,
             lambda *_: se.plotting.plot_leaderboard(board)):
    try:
        call(texts, labels)
    except ImportError as error:
        print(error)
"""
    preset, lstm, plot = run_python(code).stdout.splitlines()
    assert "stackensemble[neural]" in preset
    assert "stackensemble[neural]" in lstm
    assert "stackensemble[plot]" in plot
