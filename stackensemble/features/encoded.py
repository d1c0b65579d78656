"""An encoder's view of a corpus: tokens, the states after its frozen layers, and vectors.

Nothing is computed until it is asked for, and then once for each text.
"""

import hashlib
import tempfile
import threading
import uuid
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.budget import Stopwatch
from .._core.progress import Verbose
from .._reuse.fingerprint import data_digest
from .._reuse.store import budget_bytes
from ..runtime.pooling import Pooling, apply_steps
from .corpus import Corpus
from .tokenized import Reading, Tokenized

if TYPE_CHECKING:
    import torch

    from ..neural.encoder import Encoder
    from ..neural.network import Network
    from ..runtime.tokenizing import Windows

#: The memory of one key and its place.
_BYTES_OF_A_KEY = 200
#: How much a byte on disk counts towards the store's budget, against one in memory.
_DISK_DISCOUNT = 16


class Table:
    """Bytes by key. Past a quarter of the store's budget they move to a file without a name."""

    def __init__(self) -> None:
        self._limit = max(budget_bytes() // 4, 2**20)
        self._file = tempfile.SpooledTemporaryFile(self._limit)  # noqa: SIM115
        self._places: dict[bytes, tuple[int, int]] = {}
        self._size = 0
        self.lock = threading.RLock()
        #: The time that all its entries took.
        self.seconds = 0.0
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return len(self._places)

    @property
    def nbytes(self) -> int:
        held = self._size if self._size <= self._limit else self._size // _DISK_DISCOUNT
        return held + _BYTES_OF_A_KEY * len(self)

    def missing(self, keys: Iterable[bytes]) -> dict[bytes, int]:
        """Each key that is absent, with a place where it occurs."""
        return {key: place for place, key in enumerate(keys) if key not in self._places}

    def add(self, entries: Iterable[tuple[bytes, bytes]]) -> None:
        with self.lock:
            for key, data in entries:
                if key not in self._places:
                    self._file.seek(self._size)
                    self._file.write(data)
                    self._places[key], self._size = (self._size, len(data)), self._size + len(data)
            self._file.flush()  # Or a forked child would write the buffer again.

    def __getitem__(self, key: bytes) -> bytes:
        with self.lock:
            start, size = self._places[key]
            self._file.seek(start)
            return self._file.read(size)


@dataclass(frozen=True)
class Computing:
    """Where, and in what precision, torch runs an encoder."""

    device: torch.device
    mixed_precision: bool
    verbose: Verbose


class Encoded(Tokenized):
    """With a `boundary`, the states after that many layers are kept, for all who can use them."""

    def __init__(
        self,
        corpus: Corpus,
        encoder: Encoder,
        reading: Reading,
        computing: Computing,
        boundary: int = 0,
    ) -> None:
        from ..runtime.tokenizing import prompt_length

        super().__init__(corpus, encoder, reading)
        self.computing = computing
        self.boundary = boundary if boundary and self._network(encoder).can_resume(boundary) else 0
        self.n_prompt = prompt_length(encoder["tokenizer"], reading.prompt)
        #: The time that it has spent on work that is kept.
        self.seconds = 0.0
        self._tables: dict[str, Table] = {}
        self._lower_ids: dict[tuple[str, int], str] = {}
        if self.boundary:
            names = corpus.shared.setdefault("boundaries", {})
            names[self._states_name(encoder, boundary)] = encoder, boundary

    @property
    def seconds_a_row(self) -> float:
        return sum(table.seconds / max(1, len(table)) for table in self._tables.values())

    def _padded(self, rows: np.ndarray, network: Network) -> tuple[torch.Tensor, torch.Tensor]:
        """The ids and the mask of all their windows, in shape (n_windows, n_tokens)."""
        from ..neural.batching import pad

        windows = [ids for text in self.windows(rows) for ids in text.ids]
        return pad(windows, np.arange(len(windows)), network.padding, network.device)

    def pooled(
        self,
        network: Network,
        rows: np.ndarray,
        pooling: Pooling,
        source: Any = None,
        token_dropout: float = 0.0,
    ) -> torch.Tensor:
        """The vectors of one batch, from the stored states if there is a `source` of them.

        `token_dropout` is the share of those states to skip. The others have already read them.
        """
        from ..neural.batching import drop_tokens
        from ..neural.pooling import average_windows, window_vectors

        ids, mask = self._padded(rows, network)
        resume = None
        if source is not None and network.can_resume(source[1]):
            table, boundary, reduced = source
            states = network.restored_states(
                [table[key] for key in self._keys(rows)], mask, reduced
            )
            if token_dropout:
                n_first = max(1, self.n_prompt)
                ids, mask, states = drop_tokens(ids, mask, states, token_dropout, n_first)
            resume = boundary, states
        shares = [text.shares for text in self.windows(rows)]
        vectors = window_vectors(network, ids, mask, resume, pooling, self.n_prompt)
        return average_windows(vectors, shares)

    def pooled_early(self, pooling: Pooling) -> Pooling:
        """The quicker form of a pooling, if it is the plain mean and the encoder allows it."""
        is_mean = pooling["modes"] == ["mean"] and pooling["include_prompt"]
        is_early = is_mean and self._network(self.encoder).can_pool_early
        return pooling | {"is_early": is_early}

    def states(
        self, rows: np.ndarray, encoder: Encoder, deepest: int
    ) -> tuple[Table, int, bool] | None:
        """Make sure of the latest states, up to a layer, that are being kept and suit an encoder.

        The result is their table, their boundary, and whether they are in 16 bits.
        """
        usable = [
            (boundary, name, owner)
            for name, (owner, boundary) in self.corpus.shared.get("boundaries", {}).items()
            if boundary <= deepest and self._states_name(encoder, boundary) == name
        ]
        if not usable:
            return None
        boundary, name, owner = max(usable, key=lambda entry: entry[0])
        network = self._network(owner)

        def compute(batch: np.ndarray) -> list[bytes]:
            ids, mask = self._padded(batch, network)
            states = iter(network.stored_states(network.run(ids, mask, stop=boundary), mask))
            return [b"".join(islice(states, len(text.ids))) for text in self.windows(batch)]

        reduced = network.dtype is not None  # Each encoder's own probe decides that.
        return self._fill(data_digest(name, reduced), rows, compute), boundary, reduced

    def vectors(
        self, rows: np.ndarray, encoder: Encoder, pooling: Pooling, *, frozen: bool = True
    ) -> np.ndarray:
        if frozen:
            name = data_digest(encoder["id"], pooling, self.n_prompt, *self._arithmetic)
            table, keys = self._table(name), self._keys(rows)
            with self.corpus.store.lock(name):
                if table.missing(keys):
                    for block in self.corpus.store.load_all(name):
                        table.add(block.items())
                absent = rows[list(table.missing(keys).values())]
                self._fill(name, absent, self._vector_maker(absent, encoder, pooling))
                if len(absent) and self.corpus.store.folder:
                    block = {key: table[key] for key in self._keys(absent)}
                    self.corpus.store.save(f"{name}-{uuid.uuid4().hex}", block)
            found = [table[key] for key in keys]
        else:
            found = self._in_batches(rows, self._vector_maker(rows, encoder, pooling))
        vectors = np.frombuffer(bytearray().join(found), np.float32).reshape(len(rows), -1)
        if not np.isfinite(vectors).all():
            raise ValueError("The encoder gave NaN or infinity for a text. Its weights are broken.")
        return vectors

    def _vector_maker(
        self, rows: np.ndarray, encoder: Encoder, pooling: Pooling
    ) -> Callable[[np.ndarray], list[bytes]]:
        network = self._network(encoder) if len(rows) else None
        deepest = encoder["depth"] - pooling.get("is_early", False)
        source = network and self.states(rows, encoder, deepest)

        def compute(batch: np.ndarray) -> list[bytes]:
            assert network is not None
            vectors = self.pooled(network, batch, pooling, source).cpu().numpy()
            return [row.tobytes() for row in apply_steps(vectors, pooling)]

        return compute

    def _fill(
        self, name: str, rows: np.ndarray, compute: Callable[[np.ndarray], list[bytes]]
    ) -> Table:
        table = self._table(name)

        def compute_and_add(batch: np.ndarray) -> list[bytes]:
            table.add(zip(self._keys(batch), compute(batch), strict=True))
            return [b""] * len(batch)

        with table.lock:
            if absent := list(table.missing(self._keys(rows)).values()):
                watch = Stopwatch()
                self._in_batches(rows[absent], compute_and_add)
                table.seconds += watch.seconds
                self.seconds += watch.seconds
                self.corpus.store.keep(name, table)
        return table

    def _in_batches(self, rows: np.ndarray, compute: Callable[[np.ndarray], Any]) -> list[bytes]:
        from ..neural.batching import infer

        lengths, device, verbose = self.lengths(rows), self.computing.device, self.computing.verbose
        return infer(lambda places: compute(rows[places]), lengths, device, verbose)

    def _table(self, name: str) -> Table:
        if name not in self.corpus.shared:
            self.corpus.shared[name] = self.corpus.store.features(name, Table)
        return self._tables.setdefault(name, self.corpus.shared[name])

    def _keys(self, rows: np.ndarray) -> list[bytes]:
        def key(text: Windows) -> bytes:
            layout = repr((list(map(len, text.ids)), text.shares)).encode()
            return hashlib.blake2b(b"".join([layout, *text.ids]), digest_size=16).digest()

        return list(map(key, self.windows(rows)))

    def _network(self, encoder: Encoder) -> Network:
        from ..neural.network import loaded_network

        return loaded_network(encoder, self.computing.device, self.computing.mixed_precision)

    @property
    def _arithmetic(self) -> tuple[str, str]:
        from ..neural.devices import reduced_dtype

        device = self.computing.device
        return device.type, str(reduced_dtype(device) if self.computing.mixed_precision else None)

    def _states_name(self, encoder: Encoder, boundary: int) -> str:
        from ..neural.encoder import lower_layers_id

        if (key := (encoder["id"], boundary)) not in self._lower_ids:
            self._lower_ids[key] = lower_layers_id(encoder, boundary)
        return data_digest(self._lower_ids[key], *self._arithmetic)
