"""A tokenizer as plain data, which threads can share and user text cannot steer."""

import math
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Tokenizer

from .._core.shared import share
from .._reuse.store import keep_loaded

#: No text is tokenised further than tokens of this many characters could reach.
_LONGEST_TOKEN = 100
#: More than the average token has, in any language.
_CHARACTERS_A_TOKEN = 12
#: For `letters_a_token`: the start of a text, and the tokens that an unknown word would add.
_CHARACTERS_TO_SAMPLE, _TOKENS_OF_AN_UNKNOWN = 100, 4
#: A Chinese letter says as much as so many Latin ones. BERT has a token for each.
_CJK_LETTER = 2.5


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
    room = _room(description, max_length)
    found = _bare_ids(description, [text[: _LONGEST_TOKEN * (room + 100)] for text in texts])
    return [_marked(description, ids[:room]) for ids in found]


class Windows(NamedTuple):
    """The token ids of each window of one text, and its share of the text's vector."""

    ids: list[np.ndarray]
    shares: list[float]


def tokenize_in_windows(
    description: dict[str, Any], parts: list[str], prompt: str, max_length: int, max_windows: int
) -> Windows:
    """Read a long text in windows that are spread over all of it. Each starts with the prompt.

    `parts` is the text's columns. They get equal shares, however long each is.
    """
    parts, (start,) = list(filter(None, parts)), _bare_ids(description, [prompt.rstrip()])
    room, windows = max(1, _room(description, max_length) - len(start)), Windows([], [])
    for part in parts:
        own = _spread(description, part, room, max_windows)
        windows.ids.extend(np.array(_marked(description, start + ids), np.int32) for ids in own)
        windows.shares.extend([1 / (len(own) * len(parts))] * len(own))
    return windows


def _spread(description: dict[str, Any], text: str, room: int, most: int) -> list[list[int]]:
    """Equal windows that cover the text; or, if they would be too many, evenly spaced ones."""
    span = _CHARACTERS_A_TOKEN * room
    if len(text) > most * span:  # Tokenise only around the windows.
        starts = np.linspace(0, len(text) - span, most, dtype=int)
        *first, last = _bare_ids(description, [text[start : start + span] for start in starts])
        return [ids[:room] for ids in first] + [last[-room:]]
    (ids,) = _bare_ids(description, [text])
    n_windows = int(np.clip(math.ceil(len(ids) / room), 1, most))
    size = min(room, math.ceil(len(ids) / n_windows))
    return [ids[i : i + size] for i in np.linspace(0, len(ids) - size, n_windows, dtype=int)]


def _room(description: dict[str, Any], max_length: int) -> int:
    n_markers = len(description["prefix"]) + len(description["suffix"])
    return max(1, min(max_length, description["limit"]) - n_markers)


def _bare_ids(description: dict[str, Any], texts: list[str]) -> list[list[int]]:
    record = description["json"]
    backend = keep_loaded("tokenizer", record["sha256"], lambda: _backend(record["array"]))
    return [found.ids for found in backend.encode_batch_fast(texts, add_special_tokens=False)]


def _marked(description: dict[str, Any], ids: list[int]) -> list[int]:
    # Unigram vocabularies also hold their markers as ordinary pieces, which typed text can hit.
    control, unknown = set(description["control"]), description["unknown"]
    safe = [unknown if i in control else i for i in ids]
    return description["prefix"] + safe + description["suffix"] or [unknown]


def letters_a_token(description: dict[str, Any], texts: list[str]) -> np.ndarray:
    """How many letters a token covers at the start of each text, in shape (n_texts,).

    That is about one where the vocabulary lacks the words. A Chinese, Japanese or Korean letter
    counts for more. An unknown token may hide a whole word, so each counts as many tokens.
    """
    starts = [text[:_CHARACTERS_TO_SAMPLE] for text in texts]
    letters = [
        sum(_CJK_LETTER if c >= "\u2e80" else 1 for c in start if c != " ") for start in starts
    ]
    found, unknown = _bare_ids(description, starts), description["unknown"]
    n_tokens = [len(ids) + _TOKENS_OF_AN_UNKNOWN * ids.count(unknown) for ids in found]
    return np.divide(letters, np.maximum(n_tokens, 1))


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
