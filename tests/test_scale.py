"""Workers, clusters and large batches."""

import os
import pickle
import signal
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from support import LABELS, NEW, TEXTS, X, Y, small_fasttext

import stackensemble as se
from stackensemble._core.compiled import map_on_threads
from stackensemble.ensemble import _asking, _runner


def stack(**params):
    members = [
        ("mtc", se.SubsetBaggingWrapper(se.MicroTCClassifier(), 2, n_jobs=2)),
        ("fasttext", small_fasttext()),
    ]
    return se.StackingXGBClassifier(members, **{"cv": 2, "memory": None} | params)


@pytest.fixture(scope="module")
def expected():
    return stack().fit(TEXTS, LABELS).predict_proba(NEW)


def killer(marker):
    """A member that kills the first worker to fit it. Local, so it is sent by value."""

    class Killer(se.FastTextClassifier):
        def fit(self, X, y):
            if not os.path.exists(marker):
                Path(marker).touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().fit(X, y)

    return Killer(**small_fasttext().get_params())


@pytest.mark.parametrize(("backend", "n_jobs_run"), [("loky", 3 * 2), ("threading", 3 * 3)])
def test_n_jobs_runs_one_flat_list_and_changes_nothing(spy, expected, backend, n_jobs_run):
    """Two subsets and fastText have three fits each. Processes get those in two jobs."""
    calls = spy(_runner.Parallel, "__call__")
    with joblib.parallel_config(backend=backend):
        model = stack(n_jobs=2, memory=True).fit(TEXTS, LABELS)
    assert calls[-1][0].n_dispatched_tasks == n_jobs_run
    calls.clear()
    np.testing.assert_array_equal(model.predict_proba(NEW), expected)
    stack(n_jobs=2, memory=True).fit(TEXTS, LABELS)
    assert not calls


def test_a_subset_featurises_only_its_own_rows_and_only_once(spy):
    calls = spy(se.MicroTCClassifier, "_featurise")
    model = stack(n_jobs=1).fit(TEXTS, LABELS)
    subsets = model.named_estimators_.mtc.subsets_
    tidy = np.array(se.TextNormalizer().transform(TEXTS))
    assert [corpus.texts for _, corpus in calls] == [tidy[rows].tolist() for rows in subsets]


@pytest.mark.parametrize("time_limit", [None, 500])
def test_features_are_dropped_before_the_next_are_computed(monkeypatch, time_limit):
    earlier, n_alive, featurise = [], [], se.NBSVMClassifier._featurise

    def watched(member, corpus):
        n_alive.append(sum(reference() is not None for reference in earlier))
        counts = featurise(member, corpus)
        earlier.append(weakref.ref(counts.matrix.indices))
        return counts

    monkeypatch.setattr(se.NBSVMClassifier, "_featurise", watched)
    member = se.NBSVMClassifier()
    members = [("whole", member), ("bagged", se.SubsetBaggingWrapper(member, 2))]
    members = members[bool(time_limit) :]  # Under a limit, whole members take turns too.
    se.StackingXGBClassifier(members, memory=None, n_jobs=1, time_limit=time_limit).fit(X, Y)
    assert set(n_alive) == {0}
    assert time_limit or len(n_alive) == 3  # Without a limit, each is computed once.


def test_a_subsets_model_is_that_of_its_rows_alone():
    bag = se.SubsetBaggingWrapper(se.FastTextClassifier(), 2).fit(TEXTS, LABELS)
    rows = bag.subsets_[1]
    alone = se.FastTextClassifier().fit([TEXTS[i] for i in rows], [LABELS[i] for i in rows])
    np.testing.assert_array_equal(bag.estimators_[1].predict_proba(NEW), alone.predict_proba(NEW))


@pytest.mark.parametrize(
    "member", [se.NBSVMClassifier(), make_pipeline(TfidfVectorizer(), LinearSVC())]
)
def test_a_worker_is_sent_little_more_than_its_own_texts(monkeypatch, member):
    sizes, run = [], _runner.Job.run

    def measured(job, *args):
        sizes.append(len(pickle.dumps(job)))
        return run(job, *args)

    monkeypatch.setattr(_runner, "_is_on_cluster", lambda: True)
    monkeypatch.setattr(_runner.Job, "run", measured)
    with joblib.parallel_config(backend="threading"):
        se.SubsetBaggingWrapper(member, 5, n_jobs=2, memory=None).fit(TEXTS, LABELS)
    assert len(sizes) == 5
    assert max(sizes) < len(pickle.dumps(TEXTS)) / 2


def test_a_killed_worker_leaves_the_earlier_fit(tmp_path, expected):
    model = stack(n_jobs=2).fit(TEXTS, LABELS)
    with pytest.raises(RuntimeError, match="unexpectedly terminated"):
        model.set_params(fasttext=killer(str(tmp_path / "killed"))).fit(X, Y)
    np.testing.assert_array_equal(model.predict_proba(NEW), expected)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_dask_cluster_survives_a_killed_worker(tmp_path):
    from distributed import Client

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with Client(n_workers=2, threads_per_worker=1, **local), joblib.parallel_config(backend="dask"):
        model = stack().set_params(fasttext=killer(str(tmp_path / "killed"))).fit(TEXTS, LABELS)
    assert (tmp_path / "killed").exists()
    expected = clone(model).fit(TEXTS, LABELS)  # The marker is there, so it kills no more.
    np.testing.assert_array_equal(model.predict_proba(NEW), expected.predict_proba(NEW))


def test_prediction_memory_does_not_follow_the_batch(monkeypatch):
    monkeypatch.setattr(_asking, "CHUNK_ROWS", 300)
    model, peaks = stack().fit(X, Y), []
    for repeats in (1, 8):
        tracemalloc.start()
        probabilities = model.predict_proba(TEXTS * repeats)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]
    np.testing.assert_array_equal(probabilities[-300:], probabilities[:300])


@pytest.mark.parametrize(("n_jobs", "n_pools"), [(2, 2), (1, 0)])
def test_a_large_batch_is_read_on_threads_with_the_same_answers(spy, n_jobs, n_pools):
    model = stack(n_jobs=n_jobs)
    model.set_params(estimators=[*model.estimators, ("nb", se.NBSVMClassifier())]).fit(X, Y)
    pools, texts = spy(ThreadPoolExecutor, "map"), TEXTS * 2
    chances = model.predict_proba(texts)
    apart = [model.predict_proba(texts[start : start + 20]) for start in range(0, len(texts), 20)]
    np.testing.assert_allclose(chances, np.concatenate(apart), rtol=1e-12)
    assert len(pools) == n_pools


def test_no_pool_starts_after_the_main_thread_has_ended(monkeypatch):
    monkeypatch.setattr(threading.main_thread(), "is_alive", lambda: False)
    threads = map_on_threads(lambda _: threading.get_ident(), [1, 2], 2)
    assert threads == [threading.get_ident()] * 2
