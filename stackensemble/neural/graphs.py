"""Turn a torch module into an ONNX graph that is checked against it, and that into 8 bits."""

import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..runtime.graph import Graph, require
from . import hub

#: By name, the inputs of one run.
Inputs = dict[str, torch.Tensor]

_EXAMPLE_LENGTH = 9
#: How far a graph may be from its module, as a share of the largest output. That is rounding.
_TOLERANCE = 2e-3


def export(
    module: torch.nn.Module, inputs_of: Callable[[int], Inputs], lengths: list[int], name: str
) -> Graph:
    """Export a module that gives matrices. `inputs_of` makes a sequence of a given length.

    An exporter may fix the length in the graph without a word, so other `lengths` are tried.
    """
    require("onnxscript", "onnxruntime")
    example, longer = inputs_of(_EXAMPLE_LENGTH), inputs_of(_EXAMPLE_LENGTH + 1)
    axes = {
        key: None if value.shape == longer[key].shape else {1: torch.export.Dim.DYNAMIC}
        for key, value in example.items()
    }
    try:
        with _quiet(), torch.no_grad():
            probes = [(inputs, module.eval()(**inputs)) for inputs in map(inputs_of, lengths)]
            program: Any = torch.onnx.export(
                module, kwargs=example, dynamic_shapes=axes, verbose=False
            )
        proto = program.model_proto
        for node in proto.graph.node:  # Stack traces, with the paths of the user's machine.
            node.ClearField("metadata_props")
        graph = Graph(proto.SerializeToString())
        for inputs, outputs in probes:
            _check(graph, inputs, outputs)
    except Exception as error:  # torch, onnxscript and ONNX Runtime each have their own.
        raise ValueError(
            f"The architecture {name!r} cannot be exported to ONNX. Serve the original model, or "
            f"fit one with another encoder. The cause: {error.__cause__ or error!s:.300}"
        ) from error
    return graph


def _check(graph: Graph, inputs: Inputs, outputs: Any) -> None:
    found = graph.run(lambda own: {key: value.numpy() for key, value in own.items()}, [inputs])
    for own, exact in zip(found, outputs, strict=True):
        if not np.abs(own - exact.numpy()).max() <= _TOLERANCE * float(exact.abs().max()):
            raise ValueError("Its graph gives other answers than it does.")


def in_8_bits(graph: Graph) -> Graph:
    """With a scale for each channel. The weights use 7 bits, since 8 overflow without VNNI."""
    import onnx
    from onnxruntime import quantization

    proto = onnx.load_from_string(graph.onnx)
    proto.graph.ClearField("value_info")  # The quantiser would trip over shapes that it changes.
    # torch's exporter has done that step. Without this mark, a warning goes to the root logger.
    onnx.helper.set_model_props(proto, {"onnx.quant.pre_process": "onnxruntime.quant"})
    matrices = {weight.name for weight in proto.graph.initializer if len(weight.dims) == 2}
    layers = [node.name for node in proto.graph.node if matrices & set(node.input[1:2])]
    with tempfile.TemporaryDirectory() as folder, _quiet():
        file = Path(folder, "graph.onnx")
        quantization.quantize_dynamic(
            proto, file, ["MatMul"], per_channel=True, reduce_range=True, nodes_to_quantize=layers
        )
        return Graph(file.read_bytes())


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns and logs of its own internals, which a user cannot act on."""
    level, placeholder = logging.root.manager.disable, logging.NullHandler()
    logging.disable(logging.CRITICAL)
    logging.root.addHandler(placeholder)  # Or `logging.info` would configure the root logger.
    try:
        with hub.quiet(), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.root.removeHandler(placeholder)
        logging.disable(level)
