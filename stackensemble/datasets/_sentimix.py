"""Reader for the CoNLL files of SemEval-2020 Task 9."""

import os
import re
from pathlib import Path
from typing import Any

import pandas as pd

_COLUMNS = ["id", "text", "label", "tokens", "tags"]
# An id such as "2b", but not a tag such as "lang1".
_is_id = re.compile(r"(?!lang\d$).*\d", re.IGNORECASE).match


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
    # Not splitlines(), which also breaks at characters that occur inside tokens.
    for number, line in enumerate(Path(path).read_text(encoding).split("\n"), 1):
        line = line.lstrip("\ufeff")  # Files that were joined keep each one's byte order mark.
        if not line.strip():
            continue
        fields = [field.strip(" ") for field in line.rstrip().split("\t")]
        # "meta" is also a word that people tweet; then a tag follows it, not an id.
        if fields[0].lower() == "meta" and len(fields) in (2, 3) and _is_id(fields[1]):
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
