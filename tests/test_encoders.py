"""Many kinds of encoder, each tiny and random, as their makers meant them."""

import copy
import io
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import torch
import transformers
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from support import NEW, TEXTS, X, Y, make_encoder, save_sentence_transformer

import stackensemble as se
from stackensemble.neural import devices, network
from stackensemble.neural.encoder import load_encoder, quantized
from stackensemble.runtime.tokenizing import tokenize

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

SIZES = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 3}
WIDE = SIZES | {"intermediate_size": 32, "pad_token_id": 0}
KINDS = {
    "albert": WIDE | {"embedding_size": 8},
    "bert": WIDE,
    "deberta": WIDE | {"relative_attention": True},
    "deberta-v2": WIDE | {"relative_attention": True},
    "distilbert": SIZES | {"hidden_dim": 32},
    "electra": WIDE | {"embedding_size": 8},
    "gemma3_text": WIDE
    | {"hidden_size": 64, "num_key_value_heads": 2, "head_dim": 8}
    | {"use_bidirectional_attention": True, "sliding_window": 16},
    "longformer": WIDE | {"attention_window": [8] * 3},
    "mobilebert": WIDE | {"embedding_size": 8, "intra_bottleneck_size": 8},
    "modernbert": WIDE | {"local_attention": 8},
    "mpnet": WIDE,
    "qwen3": WIDE | {"num_key_value_heads": 2, "head_dim": 8},
    "rembert": WIDE | {"input_embedding_size": 8, "output_embedding_size": 8},
    "t5": {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 3, "num_heads": 2},
    "xlm-roberta": WIDE,
    "xlnet": {"d_model": 16, "n_layer": 3, "n_head": 2, "d_inner": 32},
}


def save(kind, encoder, folder, auto=transformers.AutoModel, **changes):
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder)
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(tokenizer), **KINDS[kind] | changes
    )
    torch.manual_seed(0)
    auto.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    model = auto.from_pretrained(folder)
    return model.get_encoder() if kind == "t5" else model, tokenizer


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_embeds_as_transformers_does_and_can_be_tuned(kind, encoder, tmp_path):
    model, tokenizer = save(kind, encoder, tmp_path)
    texts = [text[:40] for text in NEW]
    with torch.no_grad():
        ids = [tokenizer(text, return_tensors="pt").input_ids for text in texts]
        expected = torch.cat([model(input_ids=row)[0].mean(dim=1) for row in ids])
    embedder = se.BertEmbedder(tmp_path, mixed_precision=False).fit(texts)
    small = copy.copy(embedder)
    small.encoder_ = quantized(embedder.encoder_)
    for model, tolerance in [(embedder, 1e-4), (small, 0.02)]:
        for twin in (model, pickle.loads(pickle.dumps(model))):
            se.clear_cache()
            found = twin.transform(texts)
            np.testing.assert_allclose(found, expected, atol=tolerance * expected.abs().max())

    tuned = se.FineTunedBertClassifier(
        tmp_path, n_layers=2, trainable_layers=1, epochs=2, quantize=True
    )
    answers = tuned.fit(texts, Y[:12]).predict_proba(texts)
    assert tuned.history_[0]["loss"] != tuned.history_[1]["loss"]
    se.clear_cache()
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(tuned)).predict_proba(texts), answers, atol=1e-5
    )


@pytest.mark.parametrize("kind", ["deberta-v2", "mobilebert", "modernbert"])
def test_other_masked_language_model_heads(kind, encoder, tmp_path, monkeypatch):
    def as_a_gpu(model, device):
        """Once a network is there, an error inside it cannot be caught."""
        forward = model.forward

        def unforgiving(**inputs):
            try:
                return forward(**inputs)
            except Exception as error:
                pytest.fail(f"The GPU is lost: {error}")

        model.forward = unforgiving
        return model

    save(kind, encoder, tmp_path / "old", transformers.AutoModelForMaskedLM)
    monkeypatch.setattr(transformers.PreTrainedModel, "to", as_a_gpu)
    texts, settings = (
        [text[:40] for text in TEXTS],
        {"learning_rate": 1e-2, "validation_fraction": 0.1},
    )
    adapted = se.adapt_language_model(
        tmp_path / "old", texts, tmp_path / "new", epochs=2, **settings
    )
    history = json.loads(Path(adapted, "history.json").read_text())
    assert history[-1]["validation_loss"] < history[0]["validation_loss"]


@pytest.mark.parametrize("kind", ["deberta", "mpnet"])
def test_bfloat16_is_used_where_it_is_native_and_sound(kind, encoder, tmp_path, monkeypatch):
    save(kind, encoder, tmp_path)
    texts = [text[:40] for text in NEW]
    exact = se.BertEmbedder(tmp_path, mixed_precision=False).fit_transform(texts)
    monkeypatch.setattr(devices, "_cpu_has", lambda *names: "avx512_bf16" in names)
    monkeypatch.setattr(network, "_LEAST_WIDTH_TO_REDUCE", 1)
    rounded = se.BertEmbedder(tmp_path).fit_transform(texts)
    np.testing.assert_allclose(rounded, exact, atol=0.05)
    assert kind == "deberta" or np.abs(rounded - exact).max() > 1e-5
    tuned = se.FineTunedBertClassifier(tmp_path, trainable_layers=1, epochs=2)
    rounded = tuned.fit(texts, Y[:12]).predict_proba(texts)
    exact = tuned.set_params(mixed_precision=False).fit(texts, Y[:12]).predict_proba(texts)
    np.testing.assert_allclose(rounded, exact, atol=0.02)
    se.clear_cache()


def test_an_encoder_decoder_is_refused_for_that_reason(encoder, tmp_path):
    transformers.BartConfig().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="bart is an encoder-decoder") as caught:
        se.BertEmbedder(tmp_path).fit(X)
    assert "spelling" not in str(caught.value)


@pytest.mark.parametrize(
    ("kind", "file"), [("albert", "spiece.model"), ("deberta-v2", "spm.model")]
)
def test_a_bare_sentencepiece_file_loads_and_keeps_vowel_signs(kind, file, encoder, tmp_path):
    save(kind, encoder, tmp_path)
    for path in tmp_path.glob("tokenizer*"):
        path.unlink()
    pieces = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS + ["काम कम कुल कल"] * 50),
        model_writer=pieces,
        vocab_size=200,
        control_symbols="[CLS],[SEP],[MASK],[PAD],[UNK],<pad>",
        minloglevel=2,
    )
    (tmp_path / file).write_bytes(pieces.getvalue())
    ids = tokenize(load_encoder(tmp_path)["tokenizer"], ["काम", "कम", "कुल", "कल"], 20)
    assert len(set(map(tuple, ids))) == 4


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_cls_token": True}, lambda states: states[0]),
        ({"pooling_mode": "lasttoken"}, lambda states: states[-1]),
        ({"pooling_mode": "mean", "include_prompt": False}, lambda states: states[2:].mean(0)),
    ],
)
def test_a_models_own_description_is_followed(encoder, tmp_path, pooling, pool):
    folder = Path(shutil.copytree(encoder, tmp_path / "model"))
    modules = [("", "Transformer"), ("1", "Pooling"), ("2", "Dense"), ("3", "Normalize")]
    files = {
        "modules.json": [
            {"path": p, "type": f"sentence_transformers.models.{t}"} for p, t in modules
        ],
        "config_sentence_transformers.json": {
            "prompts": {"q": "hotel "},
            "default_prompt_name": "q",
        },
        "1/config.json": pooling,
        "2/config.json": {"activation_function": "torch.nn.modules.activation.Tanh"},
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    dense = torch.nn.Linear(16, 5).requires_grad_(False)
    save_file(
        {"linear.weight": dense.weight, "linear.bias": dense.bias}, folder / "2/model.safetensors"
    )

    tokenizer, model = (
        a.from_pretrained(encoder) for a in (transformers.AutoTokenizer, transformers.AutoModel)
    )
    texts = [text[:30] for text in NEW]
    pooled = [pool(model(**tokenizer(f"hotel {t}", return_tensors="pt"))[0][0]) for t in texts]
    expected = torch.nn.functional.normalize(dense(torch.stack(pooled)).tanh()).detach()
    embedder = pickle.loads(pickle.dumps(se.BertEmbedder(folder).fit(X)))
    np.testing.assert_allclose(embedder.transform(texts), expected, atol=1e-5)
    assert len(embedder.get_feature_names_out()) == 5
    plain = se.BertEmbedder(folder, pooling="mean", prompt="").fit_transform(texts)
    np.testing.assert_allclose(plain, se.BertEmbedder(encoder).fit_transform(texts), atol=1e-5)


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize(
    ("kind", "pooling", "settings"),
    [
        ("bert", "cls", {}),
        ("mpnet", ["max", "weightedmean"], {}),
        ("modernbert", "mean_sqrt_len_tokens", {"truncate_dim": 5}),
        ("qwen3", "lasttoken", {}),
        ("gemma3_text", "mean", {}),
        ("t5", "mean", {}),
    ],
)
def test_vectors_are_those_of_sentence_transformers(kind, pooling, settings, encoder, tmp_path):
    save(kind, encoder, tmp_path / "bare")
    folder = save_sentence_transformer(
        tmp_path / "bare", tmp_path / "st", pooling=pooling, **settings
    )
    texts = [text[:40] for text in NEW]
    expected = SentenceTransformer(str(folder)).encode(texts, batch_size=1)
    embedder = pickle.loads(pickle.dumps(se.BertEmbedder(folder).fit(texts)))
    np.testing.assert_allclose(embedder.transform(texts), expected, atol=1e-5)


def test_a_description_can_lower_the_case(roberta, tmp_path):
    folder, texts = save_sentence_transformer(roberta, tmp_path), ["MUY Bueno", "muy bueno"]
    cased = se.BertEmbedder(folder).fit_transform(texts)
    edit_json(folder / "sentence_bert_config.json", do_lower_case=True)
    found = se.BertEmbedder(folder).fit_transform(texts)
    np.testing.assert_allclose(found, SentenceTransformer(str(folder)).encode(texts), atol=1e-5)
    assert np.abs(found - cased).max() > 0.01


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config.json", {"auto_map": {"AutoModel": "own.Bidirectional"}}, "makers' own code"),
        ("tokenizer_config.json", {"auto_map": {"AutoTokenizer": ["a.B", "a.C"]}}, "own code"),
        ("sentence_bert_config.json", {"modality_config": {"message": {}}}, "a chat template"),
        ("sentence_bert_config.json", {"config_args": {"is_causal": False}}, "is_causal"),
    ],
)
def test_what_cannot_be_run_as_its_makers_meant_is_refused(
    encoder, tmp_path, file, changes, message
):
    edit_json(save_sentence_transformer(encoder, tmp_path) / file, **changes)
    with pytest.raises(ValueError, match=message):
        se.BertEmbedder(tmp_path).fit(X)


@pytest.mark.parametrize("kind", ["gemma3", "clip"])
def test_a_composite_model_is_refused_for_that_reason(kind, tmp_path):
    transformers.AutoConfig.for_model(kind).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=f"{kind} is made of several models"):
        se.BertEmbedder(tmp_path).fit(X)


def test_missing_weights_are_never_drawn_at_random(encoder, tmp_path):
    folder = Path(shutil.copytree(encoder, tmp_path / "model"))
    weights = load_file(folder / "model.safetensors")
    del weights["bert.encoder.layer.1.output.dense.weight"]
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(ValueError, match="lacks weights"):
        se.adapt_language_model(folder, X, tmp_path / "new")
    fitted = pickle.loads(pickle.dumps(se.BertEmbedder(encoder).fit(X)))
    del fitted.encoder_["weights"]["encoder.layer.1.output.dense.weight"]
    se.clear_cache()
    with pytest.raises(ValueError, match="stored encoder lacks weights"):
        fitted.transform(NEW)


@pytest.mark.parametrize("context", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_a_users_torch_context_and_progress_bars_are_left_alone(encoder, context):
    from huggingface_hub import utils

    model = se.FineTunedBertClassifier(encoder, trainable_layers=1, epochs=1)
    expected = model.fit(X, Y).predict_proba(NEW)
    se.clear_cache()
    with utils.disable_progress_bars(), context():
        np.testing.assert_allclose(model.fit(X, Y).predict_proba(NEW), expected, atol=1e-6)
        assert utils.are_progress_bars_disabled()


def test_many_cut_texts_get_a_warning(encoder):
    with pytest.warns(UserWarning, match="About 100% of the texts are cut at .* 8 tokens"):
        se.BertEmbedder(encoder, max_length=8).fit(X)


def test_class_names_help_when_true_and_are_vetoed_when_false(tmp_path):
    words = ["hotel", "comida", "playa", "room", "food", "servicio"]
    fillers = ["muy", "the", "con", "was", "para", "and", "pero", "very"]
    folder, generator = make_encoder(tmp_path), np.random.default_rng(0)
    labels = np.tile(np.arange(6), 42)
    texts = [
        " ".join(generator.permutation([words[c], *generator.choice(fillers, 3)])) for c in labels
    ]

    def fitted(descriptions):
        model = se.FineTunedBertClassifier(folder, trainable_layers=1, descriptions=descriptions)
        return model.fit(texts[:12], labels[:12])

    plain, true, false = map(
        fitted, ["labels", dict(enumerate(words)), dict(enumerate(words[::-1]))]
    )
    assert true.score(texts[12:], labels[12:]) > plain.score(texts[12:], labels[12:]) + 0.05
    np.testing.assert_array_equal(false.predict(texts), plain.predict(texts))
    named = se.FineTunedBertClassifier(folder, trainable_layers=1, descriptions="labels")
    named.fit(texts[:12], np.char.upper(words)[labels[:12]])
    assert named.names_ is not None
    with pytest.raises(ValueError, match=r"'descriptions' names \{9\}"):
        fitted({9: "nine"})
