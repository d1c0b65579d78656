"""Identifiers are hidden but stay apart, and typographic forms are read as the plain ones."""

import re

import numpy as np
import pytest
from support import LABELS, TEXTS

import stackensemble as se


def masked(text):
    return se.TextNormalizer(identifiers="replace").transform([text])[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("mail Ana.B+x@mail.example.org.", "mail _email ."),
        ("写信给wang@qq.com谢谢", "写信给 _email 谢谢"),
        ("to ana @ example.com or ａｎａ＠ｅｘ．ｃｏｍ", "to _email or _email"),
        ("ana (at) example.com ana[AT]example[dot]co.uk", "_email _email"),
        ("ana (dot) b {at} example dot com, ana at example dot com", "_email , _email"),
        ("?to=ana%40example.com&x", "?to= _email &x"),
        ("call +1 (555) 010-9999 now", "call + # now"),
        ("(555) - 010 - 0134", "( #"),
        ("555-0134 or 9123 4567 or 555.0134", "# or # or #"),
        ("０９０－１２３４－５６７８", "#"),
        ("06 12 34 56 78 / x 06.12.34.56.78", "# / x #"),
        ("tel5550109999, ९८७६५ ४३२१०!", "tel # , # !"),
        ("4111 1111 1111 1111 or 12.345.678/9", "# or #"),
        ("020 7946-0958 or 555-0134 2 pcs", "# or # 2 pcs"),
        ("ID-12345 67890", "ID- #"),
        ("5550109999 2024-05-31 19.99 2 pcs", "# 2024-05-31 19.99 2 pcs"),
        ("E1042 555 010 9999", "E1042 #"),
    ],
)
def test_identifiers_are_masked(text, expected):
    assert re.sub(r"_num [a-z]{4}", "#", masked(text)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "error E1042 2024-05-31 10:30:00",
        "error E1042 503",
        "@ana paid 1,250.00 on 31/05/2024, 12.50 and 1.000.000 or $120 1500",
        "sizes 10, 12, 14, 16",
        "see you @ 5.30 at amazon.com, thanks @ana.b",
    ],
)
def test_dates_prices_and_short_codes_are_kept(text):
    assert masked(text) == text


def test_a_digest_tells_numbers_apart_and_cannot_be_undone():
    assert masked("4111 1111-1111 1111") == masked("४111111111111111")
    for low in (10**6, 10**7, 10**12):
        digests = se.TextNormalizer(identifiers="replace").transform(
            [str(number) for number in np.random.default_rng(0).integers(low, 10 * low, 20_000)]
        )
        assert len(set(digests[:100])) > 90
        assert len(set(digests)) < 9 * low / 5_000


@pytest.mark.parametrize(
    "form", ["{}00112233", "PN-{}-6789 {} pcs", "error E{} 2024-05-{}", "{}445566 {}.99"]
)
def test_a_code_that_carries_the_class_is_learnt(form):
    generator = np.random.default_rng(0)
    codes, labels = generator.integers(10_000, 99_999, 6), np.arange(300) % 6
    texts = [
        f"{text[:30]} {form.format(codes[label], generator.integers(10, 29))}"
        for text, label in zip(TEXTS, labels, strict=True)
    ]
    assert se.make_ensemble().fit(texts[:240], labels[:240]).score(texts[240:], labels[240:]) > 0.97


def styled(text, capital_a, small_a):
    starts = {range(65, 91): capital_a, range(97, 123): small_a}
    return text.translate({c: a + c - codes[0] for codes, a in starts.items() for c in codes})


def test_the_presets_read_typographic_forms_as_the_plain_ones():
    model = se.make_ensemble().fit(TEXTS[:200], LABELS[:200])
    texts = [f'it\'s "{text}" - fine...' for text in TEXTS[200:210]]
    for rewrite in (
        lambda text: styled(text, 0xFF21, 0xFF41),
        lambda text: styled(text, 0x1D400, 0x1D41A),
        lambda text: text.translate({39: "’", 34: "“", 45: "–"}).replace("...", "…"),
    ):
        found = model.predict_proba(list(map(rewrite, texts)))
        np.testing.assert_array_equal(found, model.predict_proba(texts))


def test_plain_typography_leaves_scripts_and_emoji_alone():
    texts = ["น้ำ ທຳ ㅋㅋㅠ x² ½ ™ ‼ ㊗ Ⓜ\ufe0f ℹ 👩\u200d🍳", "क्\u200dष അവന്\u200d می\u200cخواهم"]
    assert se.TextNormalizer(typography="plain").transform(texts).tolist() == texts


def test_what_the_model_masks_is_explained_as_one_word():
    model = se.make_ensemble().fit(TEXTS[:60], LABELS[:60])
    words = se.inspection.explain(model, ["mail hotel.room@playa.com or 555 010 0134 now"]).word
    assert words.tolist() == ["mail", "hotel.room@playa.com", "or", "555 010 0134", "now"]
