"""Write the package's Unicode tables, from the installed regex and emoji packages.

The tables are part of the stored format: fitted models read texts by them. Run this only to add
a property, under the versions that the file names, and check that no other line changes.
"""

import json
import re
from importlib.metadata import version
from pathlib import Path

import emoji
import regex

SCRIPTS = ["latin", "tamil", "malayalam", "kannada", "telugu", "devanagari"]
PROPERTIES = {
    "word": r"\w",
    "digit": r"\d",
    "letter": r"\p{L}",
    "capital": r"\p{Lu}",
    "mark": r"\p{M}",
    "punctuation": r"[\p{P}\p{S}]",
    "pictograph": r"\p{Extended_Pictographic}",
    "skin_tone": r"\p{Emoji_Modifier}",
    "han_kana": r"[\p{Han}\p{Hiragana}\p{Katakana}ー]",
    "southeast_asian": r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]",
} | {script: rf"\p{{Script={script}}}" for script in SCRIPTS}

folder = Path(__file__).parent.parent / "stackensemble" / "text"
everything = "".join(map(chr, range(0x110000)))
lines = [f'"source": "regex {version("regex")}, emoji {version("emoji")}"']
for name, pattern in PROPERTIES.items():
    edges = [edge for run in regex.finditer(f"{pattern}+", everything) for edge in run.span()]
    lines.append(f'"{name}": {json.dumps(edges, separators=(",", ":"))}')
(folder / "unicode_ranges.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")

names = {
    picture: " ".join(re.split("[_ -]", data["en"].strip(":")))
    for picture, data in emoji.EMOJI_DATA.items()
}
(folder / "emoji_names.json").write_text(json.dumps(names, ensure_ascii=False) + "\n", "utf-8")
