import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from support import run_python

from stackensemble import (
    NBSVMClassifier,
    RuleFeatures,
    TextNormalizer,
    Transliterator,
    make_ensemble,
    recipes,
)


def one(transformer, text):
    return transformer.transform([text]).tolist()[0]


@pytest.mark.parametrize(
    ("params", "text", "expected"),
    [
        ({}, " a\u0301  b\n", "á b"),
        ({"form": "NFD"}, "á", "a\u0301"),
        ({"form": "NFKC", "case": "upper"}, "ﬁ ｘ", "FI X"),
        ({"whitespace": "keep"}, " a\n b", " a\n b"),
        ({"punctuation": "collapse"}, "wow!!!??... http://a.b//c", "wow!?. http://a.b//c"),
        ({"punctuation": "remove"}, "a,b $5 (c) 😀", "a b 5 c 😀"),
        ({"punctuation": "remove", "punctuation_set": "]^-"}, "a-b] ^c!", "a b c!"),
        ({"punctuation": "remove", "users": "replace"}, "@a_b, hi", "_usr hi"),
        ({"numbers": "replace"}, "1,000.5 gr8 ५ 5星", "_num gr8 _num _num 星"),
        ({"numbers": "remove"}, "@a1 http://a.b/12 <3 7", "@a1 http://a.b/12 <3"),
        ({"urls": "remove"}, "see HTTPS://a.b/c?d=1, www.x.org.", "see , ."),
        ({"urls": "remove"}, "见https://t.co/abc这家，ดูyoutu.be/x", "见 这家，ดู"),
        ({"users": "remove"}, "谢谢@taroありがとう @小明", "谢谢 ありがとう"),
        ({"users": "remove"}, "@ரவி a@b.com", "a@b.com"),
        ({"hashtags": "word"}, "#படம் C#", "படம் C#"),
        ({"hashtags": "replace"}, "#top", "_htag"),
        ({"emoji": "space"}, "ok👍🏽👨‍👩‍👧🇲🇽", "ok 👍🏽 👨‍👩‍👧 🇲🇽"),
        ({"emoji": "spell"}, "ok❤️", "ok red heart"),
        ({"emoji": "remove"}, "a🔥b 1️⃣ 2", "a b 2"),
        ({"emoticons": "spell"}, ":) 10:30 http://a :/", "smile 10:30 http://a doubt"),
        ({"emoticons": "remove"}, "xD exDirector", "exDirector"),
    ],
)
def test_normalizer_options(params, text, expected):
    assert one(TextNormalizer(**params), text) == expected


@pytest.mark.parametrize("system", ["restmex", "fire", "sentimix"])
@pytest.mark.parametrize("word", ["ज़िंदगी", "அழகான", "അവന്\u200d", "อร่อยที่สุด", "جَيِّد", "می\u200cخواهم"])
def test_words_of_other_scripts_are_never_damaged(system, word):
    assert one(recipes.normalizer(system), word) == unicodedata.normalize("NFC", word)


def test_the_published_normalisations():
    text = "@Ana: Great, 10/10!!! 😀 http://t.co/x"
    assert one(recipes.normalizer("restmex"), text[:-14]) == "ana great 10 10"
    assert one(recipes.normalizer("fire"), text) == "_usr great, 10 10 grinning face"
    assert one(recipes.normalizer("sentimix"), text) == "@ana: great, / ! 😀"


@pytest.mark.parametrize("library", [pd, pl])
def test_columns_are_joined(library):
    frame = library.DataFrame({"Review": ["b", "d"], "Title": ["a", None], "Stars": [5, 1]})
    assert TextNormalizer(columns=["Title", "Review"]).transform(frame).tolist() == ["a b", "d"]
    with pytest.raises(ValueError, match=r"\['title'\], but X has only"):
        TextNormalizer(columns="title").fit(frame)


def test_one_row_and_lazy_frames_are_refused():
    frame = pd.DataFrame({"Title": ["a"], "Review": ["b"]})
    normalizer = TextNormalizer(columns=frame.columns)
    assert normalizer.transform(frame).tolist() == ["a b"]
    with pytest.raises(ValueError, match="one row of a frame"):
        normalizer.transform(frame.iloc[0])
    with pytest.raises(ValueError, match="collect"):
        normalizer.transform(pl.LazyFrame({"Title": ["a"], "Review": ["b"]}))


@pytest.mark.parametrize(
    ("script", "text", "expected"),
    [
        ("tamil", "Nalla", "நல்ல"),
        ("malayalam", "avan padam", "അവൻ പദം"),
        ("kannada", "guru", "ಗುರು"),
        ("telugu", "chala", "చల"),
        ("devanagari", "dil", "दिल"),
        ("latin", "படம் அழகு என்ன", "patam azhaku enna"),
        ("latin", "അവൻ അവന്\u200d മഴ", "avan avan mazha"),
        ("tamil", "avan vandha", "அவன் வந்த"),
        ("latin", "എന്റെ ഹിറ്റ് வெற்றி फ़िल्म मित्र", "ente hitt vetri film mitra"),
        ("latin", "हिंदी, ಗುರು చల Mixed", "hindi, guru chala Mixed"),
    ],
)
def test_transliteration(script, text, expected):
    untouched = " 10.5 https://a.b/c youtu.be/x @ravi 😀 :D ..."
    assert one(Transliterator(script), text + untouched) == expected + untouched


@pytest.mark.parametrize("script", ["tamil", "malayalam", "kannada", "telugu", "devanagari"])
def test_no_letter_is_left_behind(script):
    native = one(Transliterator(script), "the quick brown fox jumps over a lazy dog café")
    assert not any(letter.isascii() for letter in native.replace(" ", ""))
    assert one(Transliterator("latin"), native).isascii()


def test_the_langdetect_rule_skips_texts_in_the_language():
    texts = ["இந்த படம் மிகவும் நன்றாக இருக்கிறது ok", "padam ok", "123 !", ""]
    by_runs = Transliterator("tamil").transform(texts).tolist()
    assert by_runs[0] != texts[0]
    assert Transliterator("tamil", rule="langdetect").transform(texts).tolist() == [
        texts[0],
        *by_runs[1:],
    ]


def test_a_tagger_decides_the_languages_and_survives_clone():
    tagger = NBSVMClassifier().fit(
        ["good", "movie", "bahut", "accha"], ["Eng", "Eng", "Hin", "Hin"]
    )
    features = clone(RuleFeatures(tagger))
    assert one(features, "Bahut accha MOVIE, 10 😀") == [1, 2, 3, pytest.approx(2 / 3), 1, 6, 1]
    with pytest.raises(ValueError, match="two of the tagger's labels"):
        one(RuleFeatures(tagger, languages=("en", "hi")), "good")
    with pytest.raises(ValueError, match="a fitted classifier"):
        one(RuleFeatures(NBSVMClassifier()), "good")


def test_no_member_of_a_preset_sees_an_identifier():
    def probabilities(secret):
        texts = [f"good {secret}", "fine day", f"bad {secret}", "poor day"]
        return (
            make_ensemble()
            .fit(texts, [1, 1, 0, 0])
            .predict_proba(["555 0109 ana@", "good"])
            .tolist()
        )

    normalizer = TextNormalizer(identifiers="replace")
    numbers = np.arange(10**9, 10**9 + 70_000).astype(str)  # One of them shares its digest.
    twin = numbers[normalizer.transform(numbers) == one(normalizer, "555-010-9999")][0]
    assert probabilities("555-010-9999 ana@x.org") == probabilities(f"{twin} bo@y.net")


def test_answers_do_not_depend_on_the_tables_of_regex_or_emoji():
    code = """
import sys
sys.modules["regex"] = sys.modules["emoji"] = None
import stackensemble as se
print(ascii(se.TextNormalizer(emoji="spell", numbers="replace").transform(["a★b⭐ ५"])[0]))
se.make_ensemble().fit(["good ★★★", "bad ☆☆☆"], [1, 0]).predict(["★"])
"""
    assert run_python(code).stdout.strip() == ascii("a★b star _num")


@pytest.mark.parametrize(
    "text",
    [
        "a" + "\u0315\u0301" * 200_000,
        "1," * 100_000 + "1a",
        "a." * 100_000,
        "a@" * 100_000,
        "1 " * 100_000,
        "a (dot) " * 100_000,
        "a @ b dot a%40" * 50_000,
    ],
    ids=["marks", "commas", "dots", "ats", "digits", "spelt dots", "spelt ats"],
)
def test_no_pattern_is_quadratic(text):
    """Each would take many minutes if it were."""
    normalizer = TextNormalizer(form="NFKD", users="replace", identifiers="replace")
    assert one(normalizer, text)
    assert len(one(Transliterator("latin"), text)) >= len(text) - 1


def test_a_text_within_the_limit_is_not_refused_once_it_has_grown():
    model = make_ensemble().fit(["good 😀", "bad day"], [1, 0])
    assert model.predict(["😀" * 500_001]).tolist() == [1]


def test_malayalam_chillus():
    assert one(Transliterator("latin"), "എന്റെ എൻ്റെ") == "ente ente"
    assert one(Transliterator("malayalam"), "sarkar nalla karyam") == "സർകർ നല്ല കര്യം"
