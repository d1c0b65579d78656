"""Reader for the CoNLL files of SemEval-2020 Task 9."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

_COLUMNS = ["id", "text", "label", "tokens", "tags"]
#: Those of the Hinglish and the Spanglish files.
_TAGS = {
    "eng",
    "hin",
    "o",
    "emt",
    "lang1",
    "lang2",
    "mixed",
    "ambiguous",
    "other",
    "ne",
    "unk",
    "fw",
}


def read_sentimix(path: str | os.PathLike[str], *, encoding: str = "utf-8-sig") -> pd.DataFrame:
    """Read a SentiMix CoNLL file, keeping each token's language tag.

    A tweet is a line ``meta<TAB>id<TAB>label`` (test files have no label), followed by one
    line ``token<TAB>tag`` for each token.

    Parameters
    ----------
    path : path
        The file.
    encoding : str, default="utf-8-sig"
        Its encoding. The default is UTF-8, with or without a byte order mark.

    Returns
    -------
    DataFrame
        One row a tweet: ``id``, ``text`` (the tokens joined by spaces), ``label`` (missing if
        the file has none), and the lists ``tokens`` and ``tags``.

    Raises
    ------
    ValueError
        If the file is empty, or a line is malformed. The message gives the line's number.
    """
    tweets: list[dict[str, Any]] = []
    # Not splitlines(), which also breaks at characters that occur inside tokens. Files that were
    # joined keep each one's byte order mark.
    lines = [line.lstrip("\ufeff") for line in Path(path).read_text(encoding).split("\n")]
    rows = [[field.strip(" ") for field in line.rstrip().split("\t")] for line in lines]
    tags = _TAGS | {row[1].lower() for row in rows if len(row) == 2 and row[0].lower() != "meta"}
    for number, (line, fields) in enumerate(zip(lines, rows, strict=True), 1):
        if not line.strip():
            continue
        # "meta" is also a word that people tweet; then a tag follows it, not an id.
        if fields[0].lower() == "meta" and len(fields) in (2, 3) and fields[1].lower() not in tags:
            label = fields[2] if len(fields) == 3 else None
            name = int(fields[1]) if fields[1].isdecimal() else fields[1]
            tweets.append({"id": name, "label": label, "tokens": [], "tags": []})
        elif tweets and len(fields) == 2:
            if fields[0].strip():  # The published files tag a few empty tokens.
                tweets[-1]["tokens"].append(fields[0])
                tweets[-1]["tags"].append(fields[1])
        else:
            expected = "'token<TAB>tag' or " if tweets else ""
            raise ValueError(
                f"{path}, line {number}: expected {expected}'meta<TAB>id<TAB>label', "
                f"got {line!r:.80}."
            )
    if not tweets:
        raise ValueError(f"{path} is empty: it holds no tweet.")
    for tweet in tweets:
        tweet["text"] = " ".join(tweet["tokens"])
    return pd.DataFrame(tweets, columns=_COLUMNS)
