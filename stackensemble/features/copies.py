"""Find the rows that are copies or near-copies of each other, such as retweets."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._core.compiled import kernel
from .._core.evidence import Evidence
from .._core.target import Target
from .._core.validation import as_pandas, is_frame, is_numeric_matrix, n_rows, take
from .._core.weights import capped
from .._reuse.store import Store
from ..text.tidying import check_texts
from .corpus import Corpus
from .ngrams import NgramCounter

# What is added to a text when it is passed on.
_FORWARDING = re.compile(r"@\w++:?|https?://\S++")
#: Texts are compared by their runs of four characters.
_SHINGLES = NgramCounter([4])
#: A long text is judged by this many characters at its start, its middle and its end.
_END_CHARACTERS = 200
#: A shorter text has only exact copies, since one letter can change its meaning.
_FEWEST_CHARACTERS = 12
#: A text looks for its like under this many of its rarest shingles, each of which lists so many.
_PROBES, _LEADERS_FOR_A_SHINGLE = 6, 4
#: Near-duplicates share this much of the larger text. Or one nearly contains the other: they share
#: so much of the smaller text, and still so much of the larger.
_SHARED, _SHARED_OF_PART, _SHARED_OF_WHOLE = 0.65, 0.9, 0.45
_NO_RANK, _KNUTH_HASH = 1 << 62, 2654435761
#: A column is text if so many of its first rows have this share of the richest one's variety.
_SAMPLE_ROWS, _LEAST_VARIETY = 2_000, 1 / 3
#: A text in more rows than this is a category or a stock phrase, and not one item with several
#: raters. Its rows are then told apart by their other cells, if a model may read those.
_MOST_RATERS = 20


def find_copies(corpus: Corpus) -> np.ndarray:
    """A number for each text, shared by those that are much the same. Shape (n_texts,)."""
    return corpus.features("copies", _find_copies)[0]


def find_evidence(
    corpus: Corpus, rows: Any, target: Target, groups: Any = None, weights: Any = None
) -> Evidence:
    """Of some rows of a corpus. The other arguments hold only those rows."""
    duplicates, wordings = corpus.features("copies", _find_copies)[:, rows]
    return _evidence(duplicates, wordings, target, groups, weights)


def find_evidence_in(X: Any, target: Target, groups: Any, weights: Any, store: Store) -> Evidence:
    """For an X that may hold more than text, all of which a model may read."""
    duplicates = wordings = np.arange(len(target))
    if (texts := main_text(X)) is not None:
        duplicates, wordings = Corpus(texts, store).features("copies", _find_copies)
        stock = np.flatnonzero(np.bincount(duplicates)[duplicates] > _MOST_RATERS)
        if len(stock) and len(getattr(X, "shape", ())) == 2 and X.shape[1] > 1:
            table = take(X, stock)
            table = as_pandas(table) if is_frame(table) else pd.DataFrame(table)
            kinds = pd.factorize(pd.util.hash_pandas_object(table.astype(str), index=False))[0]
            duplicates, wordings = duplicates.copy(), wordings.copy()
            duplicates[stock] = wordings[stock] = len(target) + kinds
    return _evidence(duplicates, wordings, target, groups, weights)


def _evidence(
    duplicates: np.ndarray, wordings: np.ndarray, target: Target, groups: Any, weights: Any
) -> Evidence:
    """Near-duplicates are one piece of evidence only if their usual labels are the same too.

    `duplicates` and `wordings` are the two rows of `_find_copies`, each of shape (n_rows,).
    """
    strata, n_strata = target.strata(), target.n_classes + 1
    pairs, sizes = np.unique(wordings.astype(np.int64) * n_strata + strata, return_counts=True)
    pairs = pairs[np.argsort(-sizes, kind="stable")]
    distinct, commonest = np.unique(pairs // n_strata, return_index=True)
    usual = (pairs[commonest] % n_strata)[distinct.searchsorted(wordings)]
    return Evidence(
        duplicates.astype(np.int32),
        pd.factorize(duplicates.astype(np.int64) * n_strata + usual)[0].astype(np.int32),
        None if groups is None else pd.factorize(groups)[0].astype(np.int32),
        None if weights is None else capped(weights.astype(float), strata),
    )


def _find_copies(texts: list[str]) -> np.ndarray:
    """Shape (2, n_texts): numbers that near-duplicates share, and that the same wording shares."""
    codes, distinct = pd.factorize(np.array([text.lower() for text in texts], dtype=object))
    cores = [_core(text) for text in distinct]
    matrix = _SHINGLES.count(cores).matrix
    frequencies = matrix.frequencies(np.arange(len(cores)))
    # Weighing shingles by rarity keeps a shared signature or template from making texts alike.
    rarity = np.log((len(cores) + 2) / (frequencies + 1)).astype(np.float32)
    leaders = np.arange(len(cores))
    posted = np.full((matrix.n_columns, _LEADERS_FOR_A_SHINGLE), -1, dtype=np.int32)
    owner, compared = (np.full(size, -1, dtype=np.int32) for size in (len(posted), len(cores)))
    rarest, ranks = np.empty((2, _PROBES), dtype=np.int64)
    scratch = owner, compared, np.zeros(len(cores)), rarest, ranks
    _follow_leaders(matrix.indptr, matrix.indices, frequencies, rarity, posted, leaders, *scratch)
    too_short = np.array([len(core) < _FEWEST_CHARACTERS for core in cores], dtype=bool)
    leaders[too_short] = np.flatnonzero(too_short)
    wordings = pd.factorize(np.array(cores, dtype=object))[0] * len(cores) + leaders
    return np.array([pd.factorize(numbers[codes])[0] for numbers in (leaders, wordings)])


def _core(text: str) -> str:
    if len(text) > 3 * _END_CHARACTERS:  # Its ends and middle tell a long text from others.
        middle = (len(text) - _END_CHARACTERS) // 2
        starts = 0, middle, len(text) - _END_CHARACTERS
        text = " ".join(text[start : start + _END_CHARACTERS] for start in starts)
    if "@" in text or "://" in text:
        text = " ".join(_FORWARDING.sub("", text).split())
    return text.removeprefix("rt ")


def main_text(X: Any) -> list[str] | None:
    """For any X, the part of each row that is text. None if there is none."""
    columns = prose_columns(X).values()
    return [" ".join(cells) for cells in zip(*columns, strict=True)] if columns else None


def prose_columns(X: Any) -> dict[int, list[str]]:
    """By position, the tidy cells of the columns of X that hold text.

    An id, a date or a category beside the text must neither hide copies nor make them, so
    columns are judged by how many different runs of letters they hold.
    """
    if is_numeric_matrix(X):
        return {}
    if is_frame(X):
        table = as_pandas(X).to_numpy(dtype=object)
    else:
        table = np.asarray(X, object) if hasattr(X, "shape") else np.fromiter(X, object, n_rows(X))
    columns = {
        place: check_texts([cell if pd.api.types.is_scalar(cell) else str(cell) for cell in column])
        for place, column in enumerate(table.reshape(len(table), -1).T)
        if any(isinstance(cell, str) for cell in column)
    }
    if len(columns) < 2:
        return columns
    variety = {place: _variety(cells[:_SAMPLE_ROWS]) for place, cells in columns.items()}
    least = _LEAST_VARIETY * max(variety.values())
    return {place: cells for place, cells in columns.items() if variety[place] >= least}


def prose_names(frame: Any, chosen: Sequence[Any] = ()) -> list[Any]:
    """Those of a frame's `chosen` columns, or else of its `prose_columns`, that hold no lists."""
    names = chosen or [frame.columns[place] for place in prose_columns(frame)]
    return [name for name in names if all(map(pd.api.types.is_scalar, frame[name]))]


def _variety(texts: list[str]) -> int:
    # An ASCII word with a digit in it is an id, a time or an address.
    words = (word for text in set(texts) for word in text.split())
    prose = [w for w in words if not (w.isascii() and any(map(str.isdigit, w)))]
    return len(_SHINGLES.count([" ".join(["", *prose, ""])]).vocabulary)


@kernel
def _follow_leaders(
    indptr: np.ndarray,
    shingles: np.ndarray,
    frequencies: np.ndarray,
    rarity: np.ndarray,
    posted: np.ndarray,
    leaders: np.ndarray,
    owner: np.ndarray,
    compared: np.ndarray,
    sizes: np.ndarray,
    rarest: np.ndarray,
    ranks: np.ndarray,
) -> None:
    """Give each text the earlier leader that it nearly repeats, or let it lead.

    Leaders are posted under their rarest shared shingles, where later texts look for them. A
    follower leads nobody, so that texts that are each like the next do not form one long chain.

    `indptr` and `shingles` are a CSR matrix of shape (n_texts, n_shingles). `frequencies` and
    `rarity` have shape (n_shingles,). It fills `posted`, of shape (n_shingles, n_slots), and
    `leaders`, of shape (n_texts,). The rest is scratch space: one array by shingle, two by text
    and two by probe.
    """
    for text in range(len(leaders)):
        for probe in range(_PROBES):
            ranks[probe] = _NO_RANK
        for shingle in shingles[indptr[text] : indptr[text + 1]]:
            owner[shingle] = text
            sizes[text] += rarity[shingle]
            if frequencies[shingle] > 1:
                # Ties are broken by a hash, so that copies pick the same, spread over the text.
                rank = (np.int64(frequencies[shingle]) << 32) + (
                    np.int64(shingle) * _KNUTH_HASH & 0xFFFFFFFF
                )
                if rank < ranks[0]:
                    rarest[0], ranks[0] = shingle, rank
                    worst = 0
                    for probe in range(1, _PROBES):
                        worst = probe if ranks[probe] > ranks[worst] else worst
                    rarest[0], rarest[worst] = rarest[worst], rarest[0]
                    ranks[0], ranks[worst] = ranks[worst], ranks[0]
        for probe in range(_PROBES):
            for slot in range(_LEADERS_FOR_A_SHINGLE if ranks[probe] < _NO_RANK else 0):
                leader = posted[rarest[probe], slot]
                if leader < 0 or compared[leader] == text or leaders[text] != text:
                    continue
                compared[leader], common = text, 0.0
                for shingle in shingles[indptr[leader] : indptr[leader + 1]]:
                    common += rarity[shingle] * (owner[shingle] == text)
                small, large = min(sizes[text], sizes[leader]), max(sizes[text], sizes[leader])
                is_part = common >= _SHARED_OF_PART * small and common >= _SHARED_OF_WHOLE * large
                if is_part or common >= _SHARED * large:
                    leaders[text] = leader
        for probe in range(_PROBES if leaders[text] == text else 0):
            if ranks[probe] < _NO_RANK:
                shingle, oldest = rarest[probe], 0
                for slot in range(1, _LEADERS_FOR_A_SHINGLE):
                    oldest = slot if posted[shingle, slot] < posted[shingle, oldest] else oldest
                posted[shingle, oldest] = text
