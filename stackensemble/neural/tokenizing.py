"""A tokenizer as plain data, which threads can share and user text cannot steer."""

from typing import Any

import numpy as np
from tokenizers import Tokenizer

from .._core.shared import share
from .._reuse.store import keep_loaded

#: No text is tokenised further than tokens of this many characters could reach.
_LONGEST_TOKEN = 100


def describe_tokenizer(tokenizer: Any, network: Any) -> dict[str, Any]:
    backend = tokenizer.backend_tokenizer
    backend.no_padding()
    backend.no_truncation()
    example = backend.encode("a")
    inside = np.flatnonzero(np.array(example.special_tokens_mask) == 0)
    # RoBERTa-like models number their positions from after the padding id.
    table = getattr(getattr(network.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    positions = getattr(network.config, "max_position_embeddings", 512)
    if positions < 1:  # XLNet's are relative, and have no limit.
        positions = 1_000_000
    return {
        "json": share(np.frombuffer(backend.to_str().encode(), dtype=np.uint8)),
        "prefix": example.ids[: inside[0]],
        "suffix": example.ids[inside[-1] + 1 :],
        "control": sorted(tokenizer.all_special_ids),
        "unknown": tokenizer.unk_token_id or 0,
        "padding": tokenizer.pad_token_id or 0,
        "limit": positions if padding is None else positions - padding - 1,
    }


def tokenize(description: dict[str, Any], texts: list[str], max_length: int) -> list[list[int]]:
    """Token ids with the model's own markers around them, cut to what the model can take."""
    record, prefix, suffix = description["json"], description["prefix"], description["suffix"]
    backend = keep_loaded("tokenizer", record["sha256"], lambda: _backend(record["array"]))
    room = max(1, min(max_length, description["limit"]) - len(prefix) - len(suffix))
    # Unigram vocabularies also hold their markers as ordinary pieces, which typed text can hit.
    texts = [text[: _LONGEST_TOKEN * (room + 100)] for text in texts]
    control, unknown = set(description["control"]), description["unknown"]
    return [
        prefix + [unknown if i in control else i for i in encoding.ids[:room]] + suffix or [unknown]
        for encoding in backend.encode_batch_fast(texts, add_special_tokens=False)
    ]


def prompt_length(description: dict[str, Any], prompt: str) -> int:
    """The tokens that a prompt takes, with the markers before it."""
    if not prompt:
        return 0
    return len(tokenize(description, [prompt], description["limit"])[0]) - len(
        description["suffix"]
    )


def _backend(json: np.ndarray) -> Tokenizer:
    backend = Tokenizer.from_buffer(json.tobytes())
    backend.encode_special_tokens = True
    return backend
