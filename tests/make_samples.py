"""Write the fitted samples of a new pickle format: python tests/make_samples.py

Those of released formats stand for users' files, so they are never rewritten. Each sample is a
model, an X, and what each of its methods answered. `PROBES` touches every rule by which a text
is read, so a change to one of those rules changes an answer.
"""

import gzip
import pickle
import tempfile
import warnings
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
from support import LABELS, TEXTS, Topics, answers_of, make_encoder

import stackensemble as se
from stackensemble._core.persistence import FORMAT_VERSION

# fmt: off
PROBES = [
    # Shorter than fastText's filler, and its reserved words.
    "", "a", "ok", "muy bueno", "fifteen letters", "sixteen letters!",
    "__label__1 </s> [SEP] <pad>",
    # Tidying.
    " a\t b\n\u00a0c ", "ze\u200bro so\xadft \u202eflip\ufeff \x00\x7f", "\ud83d lone",
    "cafe\u0301",
    "a\u200db \u200c x क्\u200dष അവന്\u200d", "e" + "\u0301" * 2_100,
    # Masking, and what it has missed.
    "ana@example.com",
    "ana @ example.com ana (at) example.com ana%40example.com ａｎａ＠example.com",
    "+1 (555) 010-0134", "(555) - 010 - 0134", "555-0134 9123 4567", "１２３４５６７８９０",
    "4111 1111 1111 1111", "PN-12345-6789", "error E1042 2024-05-31 12.50", "१२३४५६७८९",
    # Typographic forms.
    "ｈｏｔｅｌ 𝐛𝐮𝐞𝐧𝐨 ﬁne ½ x²", "don’t “go” — now…",
    # Kinds of token.
    "@ana #rico https://a.co/x?y=1. www.b.org/c gr8 10:30 3.5", ":) xD <3 -_- bueno:(",
    "rico😍👍🏽 🇲🇽 1\ufe0f\u20e3 👩\u200d🍳 ★", "¡¡Qué RICO!!! Nooo~ İß", "好吃@ana好 อร่อยมาก",
    # Scripts.
    "ഭക്ഷണം നല്ലത് എന്റെ അവൻ്റെ", "நல்ல ஞ்ச ற்ற", "फ़िल्म डॉक्टर हूँ", "avan karnan nalla fuzzy qatar",
    *TEXTS[200:204],
]
# fmt: on
X = [text[:60] for text in TEXTS[:30]] + PROBES
Y = np.resize(LABELS[:30], len(X))
TAGS = [[label, "long"][: 1 + (len(text) > 40)] for text, label in zip(X, Y, strict=True)]


def vectors():
    return se.FastTextEmbedder(dim=4, epoch=1, minCount=1, bucket=200)


def small_preset(*args, **params):
    return se.make_ensemble(*args, **{"prune": False, "nbsvm__token_list": [-1, 2]} | params)


def text_models(encoder, gemma):
    nbsvm = se.NBSVMClassifier(token_list=[-1, 2])
    every_kind = dict.fromkeys(["numbers", "urls", "users", "hashtags", "identifiers"], "replace")
    rewrites = dict.fromkeys(["emo_option", "hashtag_option", "ent_option"], "group")
    yield from [
        ("microtc", se.MicroTCClassifier(), Y),
        ("microtc search", se.MicroTCClassifier(n_trials=2, cv=2, token_list=[2]), Y),
        ("nbsvm, two classes", se.NBSVMClassifier(), Y == "Hotel"),
        ("nbsvm, tags", se.NBSVMClassifier(token_list=[-2, (2, 1), 3]), TAGS),
        ("fasttext", se.FastTextClassifier(), Y),
        ("fasttext, quantized", se.FastTextClassifier(quantize=True, preprocess=False), Y),
        ("vectorizer", se.MicroTCVectorizer(del_dup=True, q_grams_words=True, **rewrites), Y),
        ("word vectors", vectors(), Y),
        ("normalizer", se.TextNormalizer(emoji="spell", emoticons="spell", **every_kind), Y),
        ("normalizer, NFKC", se.TextNormalizer(form="NFKC", punctuation="remove"), Y),
        ("rules", se.RuleFeatures(), Y),
        ("embedder", se.BertEmbedder(encoder), Y),
        ("logistic head", se.BertEmbeddingClassifier(encoder), Y),
        ("mlp head", se.BertEmbeddingClassifier(encoder, head="mlp", epochs=2), TAGS),
        ("tuned", se.FineTunedBertClassifier(encoder, extra_features=se.RuleFeatures()), Y),
        ("gemma", se.FineTunedBertClassifier(gemma, trainable_layers=1, quantize=True), Y),
        ("bilstm", se.BiLSTMClassifier(vectors(), hidden_size=4, mixed_precision=False), Y),
        ("bagging", se.SubsetBaggingWrapper(nbsvm, 3), ["Lonely", *Y[1:]]),
        ("fast", small_preset(), Y),
        ("fast, tags", small_preset(class_weight="balanced"), TAGS),
        ("balanced", small_preset("balanced", encoder=encoder), Y),
        ("distilled", se.DistilledClassifier(se.MicroTCClassifier(), nbsvm), Y),
        ("rejecting", se.RejectOptionClassifier(nbsvm, 0.2), Y),
        (
            "rejecting by vectors",
            se.RejectOptionClassifier(se.BertEmbeddingClassifier(encoder), 0.2),
            Y,
        ),
        ("operating point", se.OperatingPointClassifier(nbsvm, "Hotel", min_recall=0.5), Y),
        ("class prior", small_preset(class_prior=dict.fromkeys(Y.tolist(), 1)), Y),
        ("tag rules", small_preset(), [{label} for label in Y]),
    ]
    for script in ("latin", "malayalam", "tamil", "devanagari"):
        yield f"to {script}", se.Transliterator(script), Y


def stack_with_trees():
    """The class is whether two words agree, which only the trees can learn."""
    first, second = (np.random.default_rng(0).random((2, 600)) < 0.35).astype(int)
    pairs = enumerate(zip(first, second, strict=True))
    texts = [f"{['good', 'bad'][a]} {['!', '?'][b]} {i}" for i, (a, b) in pairs]
    members = [(name, se.NBSVMClassifier(token_list=[n])) for name, n in [("w", -1), ("c", 1)]]
    stack = se.StackingXGBClassifier(members).fit(texts, first == second)
    assert stack._combiner_.trees is not None
    return stack, texts[:12]


def stack_of_remembered_texts():
    """Its member knows the training texts, and has no skill on others."""
    topics = Topics(3, 0)
    names, labels = topics.words(90), topics.generator.integers(3, size=90)
    stack = se.StackingXGBClassifier([("nb", se.NBSVMClassifier(token_list=[-1, 3]))])
    return stack.fit(names * 2, np.tile(labels, 2)), names[:12] + topics.words(4)


def stack_with_side_columns():
    """Each column decides the label in a quarter of the rows."""
    labels, part = np.random.default_rng(0).integers(2, size=800), np.arange(800) % 4
    cells = {
        "price": [12.5, 80.25],
        "shop": ["North", "02100"],
        "paid": [False, True],
        "day": ["2024-01-05T23:30:00+09:00", "2024-01-07T08:00:00+09:00"],
    }
    frame = pd.DataFrame(
        {
            name: [pair[y] if p == place else None for y, p in zip(labels, part, strict=True)]
            for place, (name, pair) in enumerate(cells.items())
        }
    )
    model = small_preset(columns="text", features=list(cells))
    model.fit(frame.assign(text=Topics(2, 0).words(800)), labels)
    new = {
        "price": ["80.25", " 1e2", "", 3, None, None, None, None],
        "shop": [None, None, " NORTH ", "02100", 2100, "2100.0", None, None],
        "paid": [None, 1, None, None, "TRUE", "yes", None, None],
        "day": [None] * 5
        + ["2024-01-07T00:00Z", "2024-01-06 23:00+00:00", "2024-01-07T08:00:00+09:00"],
    }
    return model, new | {"text": PROBES[:8]}


warnings.filterwarnings("ignore", "About .* of the texts are cut")
with tempfile.TemporaryDirectory() as folder, chdir(folder):
    folders = make_encoder("encoder", layers=4), make_encoder("gemma", kind="gemma3_text")
    cases = {name: (model.fit(X, y), PROBES) for name, model, y in text_models(*folders)}
    quick = se.FineTunedBertClassifier(folders[0], trainable_layers=1, epochs="quick", batch_size=1)
    cases["one pass"] = quick.fit(3 * X, np.tile(Y, 3)), PROBES
    for name in ("fast", "balanced", "embedder", "bilstm", "rejecting by vectors"):
        cases[f"{name}, optimised"] = se.optimize_for_inference(cases[name][0]), PROBES
for make in (stack_with_trees, stack_of_remembered_texts, stack_with_side_columns):
    cases[make.__name__] = make()

# A Pipeline is stored as its steps, since scikit-learn's own pickles warn in its other versions.
samples = {
    name: (getattr(model, "steps", model), new, answers_of(model, new))
    for name, (model, new) in cases.items()
}
with open(Path(__file__).parent / "data" / f"probed{FORMAT_VERSION}.pkl.gz", "xb") as file:
    file.write(gzip.compress(pickle.dumps(samples, protocol=5)))
