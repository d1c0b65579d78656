import gzip
import inspect
import io
import os
import pickle
import pkgutil
import shutil
import warnings
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import cloudpickle
import joblib
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from support import (
    ESTIMATORS,
    NEW,
    X,
    Y,
    answers_of,
    assert_same,
    linear_members,
    output,
    run_python,
)

import stackensemble as se
from stackensemble._core import migration, persistence
from stackensemble._core.migration import _plain
from stackensemble.members import fasttext
from stackensemble.text import normalizer

SAMPLES = Path(__file__).parent / "data"
WITH_8_BIT_LAYERS = {
    f"{name}, optimised" for name in ("balanced", "embedder", "rejecting by vectors")
}

READER = """
import pickle, sys, joblib, numpy as np
from pathlib import Path
sys.path.insert(0, sys.argv[2])
from support import NEW, assert_same, output
for file in Path(sys.argv[1]).glob("*.saved"):
    stored = joblib.load(file) if file.stem == "joblib" else pickle.loads(file.read_bytes())
    for model, expected in stored:
        assert_same(output(model, NEW), expected)
    print(len(stored))
"""


def names_in(stored):
    """The (module, name) of every class and function that a pickle refers to."""
    names = set()

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            found = super().find_class(module, name)
            if found is pkgutil.resolve_name:
                return lambda path: self.find_class(*path.split(":"))
            names.add((module, name))
            return found

    Reader(io.BytesIO(stored)).load()
    return names


def test_everything_opens_in_a_new_process_with_nothing_else(deep_encoder, tmp_path):
    folder = str(shutil.copytree(deep_encoder, tmp_path / "encoder"))
    small = {"fasttext__epoch": 3, "cv": 0.3, "prune": False, "memory": tmp_path / "memory"}
    models = [make(folder) for make in ESTIMATORS.values()]
    models += [se.make_ensemble(**small)]
    models += [se.make_ensemble("balanced", encoder=folder, **small)]
    grid = {"estimators": se.member_combinations(linear_members())}
    models += [GridSearchCV(se.StackingXGBClassifier(linear_members()), grid, cv=2)]
    stored = [(model, output(model.fit(X, Y), NEW)) for model in models]

    assert ("stackensemble", "NBSVMClassifier") in names_in(pickle.dumps(stored))
    for module, name in names_in(pickle.dumps(stored)):
        assert not module.startswith(("stackensemble.", "torch", "transformers", "xgboost"))
        assert module != "stackensemble" or name in se.__all__
    joblib.dump(stored, tmp_path / "joblib.saved")
    for library in (pickle, cloudpickle):
        (tmp_path / f"{library.__name__}.saved").write_bytes(library.dumps(stored))
    shutil.rmtree(folder)
    shutil.rmtree(tmp_path / "memory")
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    done = run_python(READER, tmp_path, Path(__file__).parent, env=offline)
    assert done.stdout.split() == [str(len(models))] * 3
    assert not (tmp_path / "memory").exists()


def load_samples(name):
    with warnings.catch_warnings():  # A bag holds a DummyClassifier.
        warnings.simplefilter("ignore", InconsistentVersionWarning)
        return pickle.loads(gzip.decompress((SAMPLES / f"{name}.pkl.gz").read_bytes()))


@pytest.mark.parametrize("version", range(2, persistence.FORMAT_VERSION + 1))
def test_stored_models_read_every_kind_of_text_as_they_did(version):
    """If this fails, store the rule that you changed with the model, and migrate the old one."""
    samples = load_samples(f"probed{version}")
    for name, (stored, new, expected) in samples.items():
        model = Pipeline(stored) if isinstance(stored, list) else stored
        # On another processor, an activation may round to the next of its 8-bit levels.
        atol = 2e-3 if name in WITH_8_BIT_LAYERS else 1e-4
        for copy in (model, pickle.loads(pickle.dumps(model))):
            found = answers_of(copy, new)
            for method, answers in expected.items():
                if isinstance(answers, list) or answers.dtype.kind != "f":
                    assert list(found[method]) == list(answers), (name, method)
                else:
                    np.testing.assert_allclose(found[method], answers, atol=atol, err_msg=name)


@pytest.mark.parametrize("version", [1, 2])
def test_old_models_can_be_used_saved_again_cloned_and_refitted(version, encoder):
    texts, samples = load_samples(f"format{version}")
    assert len(samples) >= 16
    assert samples["stack"][0].held_out_predictions().label.tolist() == Y.tolist()
    assert "stack" in samples["stack"][0].leaderboard().index
    for model, expected in samples.values():
        assert_same(output(model, texts), expected, atol=1e-4)
        assert_same(output(pickle.loads(pickle.dumps(model)), texts), expected, atol=1e-4)
        twin = clone(model)
        if getattr(twin, "model", None) == "encoder":
            twin.set_params(model=encoder)
        assert len(output(twin.fit(X, Y), NEW)) == len(NEW)


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(persistence, "FORMAT_VERSION", 99)
        stored = pickle.dumps(se.NBSVMClassifier().fit(X, Y))
    with pytest.raises(pickle.UnpicklingError, match=r"format 99.*Upgrade"):
        pickle.loads(stored)


@pytest.mark.parametrize("name", ["nbsvm", "fasttext", "embedder", "stack"])
def test_damage_is_refused(name, encoder):
    stored = pickle.dumps(ESTIMATORS[name](encoder).fit(X, Y))
    with pytest.raises(pickle.UnpicklingError, match="truncated"):
        pickle.loads(stored[: len(stored) // 2])
    arrays = []
    rest = pickle.dumps(pickle.loads(stored), protocol=5, buffer_callback=arrays.append)
    arrays = [bytearray(array.raw()) for array in arrays]
    pickle.loads(rest, buffers=[array.copy() for array in arrays])
    max(arrays, key=len)[40] ^= 1
    with pytest.raises(pickle.UnpicklingError, match="damaged"):
        pickle.loads(rest, buffers=arrays)


def test_memory_mapped_pickles(tmp_path, encoder):
    for name in ("stack", "fasttext", "finetuned"):
        model = ESTIMATORS[name](encoder).fit(X, Y)
        joblib.dump(model, tmp_path / name)
        se.clear_cache()
        mapped = joblib.load(tmp_path / name, mmap_mode="r")
        np.testing.assert_array_equal(output(mapped, NEW), output(model, NEW))


def test_answers_do_not_follow_later_changes_to_the_constants(monkeypatch):
    samples = load_samples("probed2")
    monkeypatch.setattr(fasttext, "_FILLER", " other nonsense")
    monkeypatch.setattr(normalizer, "MASKS", [])
    for name in ("fasttext, quantized", "normalizer"):
        model, texts, expected = samples[name]
        method = list(expected)[-1]
        assert_same(answers_of(model, texts)[method], expected[method], atol=1e-4)


def test_a_later_format_needs_only_its_own_step(monkeypatch):
    """Here the next format renames a field of a record. Format 1 goes through every step."""

    def rename(state, class_name):
        for model in _plain.records(state, "linear model"):
            model["bias"] = model.pop("intercept")

    @dataclass(frozen=True)
    class Renamed:
        coef: np.ndarray
        bias: np.ndarray

    expected = load_samples("format1")[1]["nbsvm"][0].svms_.intercept
    monkeypatch.setattr(migration, "_STEPS", [*migration._STEPS, rename])
    monkeypatch.setattr(persistence, "FORMAT_VERSION", persistence.FORMAT_VERSION + 1)
    monkeypatch.setitem(persistence.Record._by_tag, "linear model", Renamed)
    np.testing.assert_array_equal(load_samples("format1")[1]["nbsvm"][0].svms_.bias, expected)


def test_the_latest_samples_hold_all_that_each_public_class_declares():
    """If this fails, the format has changed: it needs a migration, and new samples."""
    found = defaultdict(set)
    for stored, _, _ in load_samples(f"probed{persistence.FORMAT_VERSION}").values():
        for model in dict(stored).values() if isinstance(stored, list) else [stored]:
            found[type(model)] |= {name for name in vars(model) if name.endswith("_")}
    for cls in filter(inspect.isclass, map(vars(se).get, se.__all__)):
        assert cls in found
        assert found[cls] <= cls._stored_names()
        assert set(vars(cls).get("_stored", ())) <= found[cls]


def test_a_class_of_ours_must_declare_what_it_stores_and_be_exported(monkeypatch):
    model = se.NBSVMClassifier()
    monkeypatch.setattr(se.NBSVMClassifier, "_stored", ("vocabulary_",))
    with pytest.raises(TypeError, match=r"Add \['counting_'\] to NBSVMClassifier._stored"):
        model.fit(X, Y)
    monkeypatch.delattr(se, "NBSVMClassifier")
    with pytest.raises(pickle.PicklingError, match="Export NBSVMClassifier"):
        pickle.dumps(model)
