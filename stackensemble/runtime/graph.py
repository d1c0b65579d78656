"""A network as an ONNX graph, which runs without torch."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np

from .._core.compiled import default_threads, map_on_threads
from .._core.persistence import Record
from .._core.shared import Shared


def require(*modules: str) -> None:
    """Import some parts of the extra `onnx`, or say how to install it."""
    # Or ONNX Runtime would store an id of the machine, and send reports of its use to its makers.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        for module in modules:
            import_module(module)
    except ImportError as error:
        raise ImportError(
            "An optimised network needs the extra stackensemble[onnx]: run pip install '.[onnx]' "
            f"in its checkout. ({error})"
        ) from error


def window_inputs(table: Shared, scales: Shared | None, ids: np.ndarray) -> dict[str, np.ndarray]:
    """What an encoder's graph takes for the `ids` of one window. A `table` in 8 bits has scales."""
    vectors = table["array"][ids] * (1 if scales is None else scales["array"][ids])
    return {"ids": ids[None].astype(np.int64), "token_vectors": vectors[None]}


@dataclass(frozen=True)
class Graph(Record, tag="graph"):
    """It reads one sequence a run. In 8 bits, a batch would share one scale for its activations,
    and so a text's answer would depend on the others.
    """

    onnx: bytes

    @cached_property
    def _session(self) -> Any:
        require("onnxruntime")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # A pool of its own would not survive a fork.
        options.log_severity_level = 3
        return onnxruntime.InferenceSession(self.onnx, options, ["CPUExecutionProvider"])

    def run[T](
        self, inputs_of: Callable[[T], dict[str, np.ndarray]], items: Sequence[T]
    ) -> list[np.ndarray]:
        """Run it for each item, on all cores. Each output has shape (n_items, width)."""
        session = self._session

        def run_one(item: T) -> list[np.ndarray]:
            return session.run(None, inputs_of(item))

        if len(items) == 1:
            return run_one(items[0])
        outputs = map_on_threads(run_one, items, default_threads())
        return list(map(np.concatenate, zip(*outputs, strict=True)))
