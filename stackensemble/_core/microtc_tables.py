"""microtc's tables of emoji and emoticons, which both a fit and a migration store."""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any


def picture_tables(options: Mapping[str, Any]) -> dict[str, str | None]:
    """Those of microtc's tables that the options need, as JSON, for a fitted model to keep."""
    return {
        "emoticons": _emoticon_table() if options["emo_option"] != "none" else None,
        "emojis": _emoji_table() if options["norm_emojis"] else None,
    }


@cache
def _emoticon_table() -> str:
    return files("microtc").joinpath("resources", "emoticons.json").read_text("utf-8")


@cache
def _emoji_table() -> str:
    from microtc.emoticons import read_emojis

    return json.dumps(read_emojis())
