"""What Spark and a read-only image ask of a model."""

import runpy
import tempfile

import numpy as np
import pandas as pd
import pytest
from numba.core import event
from support import ESTIMATORS, NEW, X, Y, assert_same, output

import stackensemble as se


@pytest.mark.parametrize("name", ["nbsvm", "stack", "rejecting", "vectorizer", "normalizer"])
def test_a_position_is_not_a_wrong_name(name):
    model = ESTIMATORS[name](None).fit(pd.DataFrame({"text": X}), Y)
    for position in ("0", 0):
        assert_same(output(model, pd.DataFrame({position: NEW})), output(model, NEW))
    for other in ("title", "1"):
        with pytest.raises(ValueError, match="fitted on 'text'"):
            output(model, pd.DataFrame({other: NEW}))


def test_a_router_takes_a_position_too():
    model = se.RejectOptionClassifier(se.make_ensemble(columns="text"), 0.1)
    model.fit(pd.DataFrame({"id": range(120), "text": X + X}), [*Y, *Y])
    new = [*NEW, *X[:5]]
    expected = model.confidence(pd.DataFrame({"text": new}))
    np.testing.assert_array_equal(model.confidence(pd.DataFrame({"0": new})), expected)


def test_numbered_columns_are_in_the_order_of_the_fit():
    frame = pd.DataFrame({"is_hotel": Y == "Hotel", "body": X, "title": X[::-1]})
    model = se.make_ensemble(columns=["title", "body"], features="is_hotel").fit(frame, Y)
    numbered = frame.set_axis(["0", "1", "2"], axis=1)
    np.testing.assert_array_equal(model.predict_proba(numbered), model.predict_proba(frame))
    texts = model[0].transform(numbered[["1", "2"]].set_axis(["0", "1"], axis=1))
    assert texts.equals(model[0].transform(frame[["body", "title"]]))
    with pytest.raises(ValueError, match="is_hotel"):
        model.predict(numbered[["0", "1"]])


KERNEL = """
from stackensemble._core.compiled import kernel

@kernel
def double(number):
    return 2 * number
"""


def test_machine_code_is_read_from_a_folder_that_cannot_be_written(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError("Read-only file system")

    (file := tmp_path / "kernels.py").write_text(KERNEL)
    assert runpy.run_path(file, run_name="__main__")["double"](2) == 4
    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    double = runpy.run_path(file, run_name="__main__")["double"]
    with event.install_recorder("numba:compile") as compilations:
        assert double(3) == 6
    assert not compilations.buffer
