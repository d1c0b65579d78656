"""An encoder as a torch module that can stop at a layer, and later go on from there."""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import torch

from .._core.shared import is_shared
from .._reuse.store import keep_loaded
from . import hub
from .batching import pad
from .devices import autocast, compute_in, for_inference, reduced_dtype
from .encoder import Encoder, config_of

#: In narrower models, 16 bits cost more in conversions than they save.
_LEAST_WIDTH_TO_REDUCE = 128
#: A shortcut, such as 16 bits, is used only if the states of a probe stay this close.
_LEAST_COSINE = 0.99


class _ReachedError(Exception):
    """Carries a layer's input out of the forward pass."""


class Network:
    """A module on the encoder's own arrays. Copy a parameter before training it."""

    @torch.inference_mode(False)
    def __init__(self, encoder: Encoder, device: torch.device) -> None:
        self.depth, self.device, self.padding = (
            encoder["depth"],
            device,
            encoder["tokenizer"]["padding"],
        )
        self.module = _build(encoder).to(device).eval().requires_grad_(False)
        #: The precision of its matrix products, if it is not 32 bits.
        self.dtype: torch.dtype | None = None
        n_layers = self.module.config.num_hidden_layers
        lists = (m for m in self.module.modules() if isinstance(m, torch.nn.ModuleList))
        self.layers = next((layers for layers in lists if len(layers) == n_layers), None)
        self._layer_output: Any = None
        self._resumable: dict[int, bool] = {}
        self._lock = threading.RLock()
        words = [token for token in range(5, 100) if token not in encoder["tokenizer"]["control"]]
        self._probe = pad([words[:7], words[7:11]], np.arange(2), self.padding, device)

    def run(
        self,
        ids: torch.Tensor,
        mask: torch.Tensor | None,
        *,
        resume: tuple[int, torch.Tensor] | None = None,
        stop: int | None = None,
        pool: Callable[[torch.Tensor], torch.Tensor] | None = None,
    ) -> torch.Tensor:
        """Token states of shape (n_texts, n_tokens, width), after `stop` layers or all.

        `mask` is None if there is no padding. `resume` is a number of layers to skip, and the
        states after them. `pool` turns the states after the last layer's attention into one vector
        a text, which goes on as its only token.
        """
        with self._lock, self._diverted(resume, stop), self._pooling(pool):
            return compute_in(self.device, self.dtype, lambda: self._forward(ids, mask))

    def _forward(self, ids: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        try:
            outputs = self.module(
                input_ids=ids,
                attention_mask=None if mask is None else mask.long(),
                output_hidden_states=not self.depth,
            )
        except _ReachedError as reached:
            return reached.args[0]
        return outputs[0] if self.depth else outputs.hidden_states[0]

    @contextmanager
    def _diverted(
        self, resume: tuple[int, torch.Tensor] | None, stop: int | None
    ) -> Iterator[None]:
        """Stand in for some layers. The model's own code still makes the masks and positions."""

        def skip(*_: Any, **__: Any) -> Any:
            assert resume is not None
            return resume[1] if self._layer_output is None else (resume[1], *self._layer_output)

        def leave(*args: Any, **kwargs: Any) -> None:
            raise _ReachedError(args[0] if args else kwargs.get("hidden_states", kwargs.get("x")))

        stand_ins: dict[int, Any] = dict.fromkeys(range(resume[0]), skip) if resume else {}
        stand_ins |= {} if stop is None else {stop: leave}
        layers: Any = self.layers
        for number, function in stand_ins.items():
            layers[number].forward = function
        try:
            yield
        finally:
            for number in stand_ins:
                del layers[number].forward

    def _pooling(self, pool: Callable[[torch.Tensor], torch.Tensor] | None) -> Any:
        if pool is None:
            return nullcontext()

        def hook(module: Any, inputs: Any, output: Any) -> Any:
            pooled = pool(states_in(output))[:, None]
            return pooled if isinstance(output, torch.Tensor) else (pooled, *output[1:])

        layers: Any = self.layers
        return layers[-1].attention.register_forward_hook(hook)

    @cached_property
    @torch.no_grad()
    def can_pool_early(self) -> bool:
        """Whether all that follows the last attention works token by token, as in BERT."""
        if self.layers is None or not hasattr(self.layers[-1], "attention"):
            return False
        try:
            first = self.run(*self._probe, pool=lambda states: states[:, 0])
        except RuntimeError:
            return False
        expected = self.run(*self._probe)[:, :1]
        return first.shape == expected.shape and bool(
            torch.cosine_similarity(first, expected, dim=2).min() > _LEAST_COSINE
        )

    def can_resume(self, boundary: int) -> bool:
        """Whether stopping and going on gives what one pass does. In T5 and XLNet it does not."""
        if self.layers is None or not 0 < boundary <= len(self.layers):
            return False
        with self._lock, torch.no_grad():
            if boundary not in self._resumable:
                self._resumable[boundary] = self._try_to_resume(self.layers, boundary)
        return self._resumable[boundary]

    def noting_outputs(self, boundary: int, outputs: list[Any]) -> Any:
        """A context in which the last layer before the boundary adds its output to a list."""
        layers: Any = self.layers
        return layers[boundary - 1].register_forward_hook(lambda *call: outputs.append(call[2]))

    def _try_to_resume(self, layers: torch.nn.ModuleList, boundary: int) -> bool:
        outputs: list[Any] = []
        with self.noting_outputs(boundary, outputs):
            whole = self.run(*self._probe)
        is_tensor = isinstance(outputs[0], torch.Tensor)
        self._layer_output = None if is_tensor else (None,) * (len(outputs[0]) - 1)
        states = states_in(outputs[0])
        if states.shape[:2] != self._probe[0].shape:
            return False
        if boundary < len(layers) and not torch.equal(
            self.run(*self._probe, stop=boundary), states
        ):
            return False
        return torch.equal(self.run(*self._probe, resume=(boundary, states)), whole)

    def try_reduced_precision(self) -> None:
        """Use 16 bits if the device is quicker in them, and this model still gives the same."""
        dtype, mask = reduced_dtype(self.device), self._probe[1]
        if dtype is None or self.module.config.hidden_size < _LEAST_WIDTH_TO_REDUCE:
            return
        with torch.no_grad():
            exact = self.run(*self._probe)[mask]
            try:
                with autocast(self.device, dtype):
                    rounded = self._forward(*self._probe)[mask].float()
            except RuntimeError:  # DeBERTa fills its mask with a number that overflows.
                return
        if torch.cosine_similarity(exact, rounded).min() > _LEAST_COSINE:
            self.dtype = dtype

    def stored_states(self, states: torch.Tensor, mask: torch.Tensor) -> list[bytes]:
        """Each text's states without padding, in the precision that they are worth."""
        cells = states.to("cpu", torch.bfloat16 if self.dtype else torch.float32).contiguous()
        rows = zip(cells.view(torch.uint8).numpy(), mask.sum(dim=1).tolist(), strict=True)
        return [row[:length].tobytes() for row, length in rows]

    def restored_states(
        self, stored: Sequence[bytes], mask: torch.Tensor, reduced: bool
    ) -> torch.Tensor:
        cells = torch.frombuffer(
            bytearray().join(stored), dtype=torch.bfloat16 if reduced else torch.float32
        )
        tokens = cells.view(int(mask.sum()), -1).to(self.device, torch.float32)
        return tokens.new_zeros(*mask.shape, tokens.shape[1]).index_put_((mask,), tokens)


def states_in(output: Any) -> torch.Tensor:
    """Some layers give a tuple, which starts with the states."""
    return output if isinstance(output, torch.Tensor) else output[0]


def loaded_network(encoder: Encoder, device: torch.device, mixed_precision: bool) -> Network:
    """The process's one network for predicting with an encoder."""

    @torch.inference_mode(False)
    def load() -> Network:
        network = Network(encoder, device)
        if mixed_precision:
            network.try_reduced_precision()
        for_inference(network.module, device, network.dtype)
        return network

    return keep_loaded("network", (encoder["id"], str(device), bool(mixed_precision)), load)


def _build(encoder: Encoder) -> Any:
    config = config_of(encoder)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        tensors = {
            name: torch.from_numpy(weight["array"] if is_shared(weight) else weight)
            for name, weight in encoder["weights"].items()
        }
        scales = encoder.get("table_scales") and torch.from_numpy(encoder["table_scales"]["array"])
    if scales is not None:
        # The table is never read as floats, so its memory is never touched.
        levels = tensors[encoder["table"]]
        unread = torch.empty(levels.shape)
        tensors |= {name: unread for name, tensor in tensors.items() if tensor.dtype == torch.int8}
    # The pooler is drawn at random and then discarded; that must not disturb the user's seed.
    with hub.quiet(), torch.random.fork_rng(devices=[]):
        module, report = hub.encoder_class(config).from_pretrained(
            None, config=config, state_dict=tensors, dtype=torch.float32, output_loading_info=True
        )
    hub.refuse_missing_weights(
        "With this transformers, the stored encoder", set(report["missing_keys"])
    )
    if getattr(module, "pooler", None) is not None:
        module.pooler = None if config.model_type == "albert" else _NoPooler()
    if scales is not None:
        for table in replace_table(
            module, lambda table, ids: table.levels[ids] * table.scales[ids]
        ):
            table.register_buffer("levels", levels, persistent=False)
            table.register_buffer("scales", scales, persistent=False)
    return module


def replace_table(module: Any, look_up: Callable[[Any, torch.Tensor], torch.Tensor]) -> list[Any]:
    """Take the token vectors from ``look_up(table, ids)``. Give the table, and any tied to it.

    The table gets each batch's rows as its weight, so its own code, such as scaling, still runs.
    """

    def hook(table: Any, inputs: tuple[torch.Tensor]) -> torch.Tensor:
        (ids,) = inputs
        table.weight = look_up(table, ids).flatten(end_dim=-2)
        return torch.arange(ids.numel(), device=ids.device).view(ids.shape)

    weight = module.get_input_embeddings().weight
    tables = [
        table
        for table in module.modules()
        if isinstance(table, torch.nn.Embedding) and table.weight.data_ptr() == weight.data_ptr()
    ]
    for table in tables:
        del table.weight
        table.weight, table.padding_idx = torch.empty(0, weight.shape[1]), None
        table.register_forward_pre_hook(hook)
    return tables


class _NoPooler(torch.nn.Module):
    def forward(self, states: torch.Tensor) -> torch.Tensor:
        return states
