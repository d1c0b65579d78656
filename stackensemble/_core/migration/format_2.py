"""From format 2 to format 3, with the same answers.

Format 2 took several constants from the source when it predicted. Format 3 stores them.
"""

import json

import numpy as np

from ..shared import share
from ._plain import Attributes, is_fitted, record, records

_LETTER = r"\p{word-han_kana-southeast_asian}"
_MASKS = [
    {
        "hint": r"@(?<=\S@)\S",
        "pattern": rf"(?<![{_LETTER}.%+'-])[{_LETTER}.%+'-]++@[{_LETTER}-]++(?:\.[{_LETTER}-]++)+",
        "placeholder": "_email",
    },
    {
        "hint": r"(?s)[\p{~digit}](?:.{0,3}?[\p{~digit}]){2}",
        "pattern": r"[\p{digit}](?:[\s\p{punctuation}]{0,3}+[\p{digit}]){8,}+",
        "placeholder": "_num",
    },
]


def upgrade(state: Attributes, class_name: str) -> None:
    for name in ("_cut_", "_has_all_rows_"):  # Notes that only the fit needed.
        state.pop(name, None)
    if class_name in ("BertEmbedder", "BertEmbeddingClassifier", "FineTunedBertClassifier"):
        state["max_windows"] = 1
    if class_name == "StackingXGBClassifier":
        state["class_prior"] = None
    if class_name == "TextNormalizer":  # It works without a fit too.
        state["masks_"] = [record("mask", **fields) for fields in _MASKS]
        state["typography"] = "keep"
    elif class_name in _FITTED and is_fitted(state):
        _FITTED[class_name](state)


def _svm(state: Attributes) -> None:
    n_classes = len(state["classes_"]) if state["_target_form_"] == "labels" else 2
    state["margin_scale_"] = 2.5 if n_classes == 2 else float(1.2 * np.log(n_classes) + 0.8)


def _fasttext(state: Attributes) -> None:
    state["filler_"] = " ¤a¦ ¤b¦ ¤c¦ ¤d¦"
    if (scale := (model := state["model_"]).pop("scale")) is not None:
        model["table"] = record("quantized weights", codes=model["table"], scale=float(scale))


def _fine_tuned(state: Attributes) -> None:
    for encoder in [state["encoder_"], *(state["whole_encoder_"] or ())[:1]]:
        if "table_scales" in encoder and "gemma" in json.loads(encoder["config"])["model_type"]:
            _keep_wrapped_table(encoder)


def _keep_wrapped_table(encoder: Attributes) -> None:
    """Gemma scaled its 8-bit table in 8 bits, which wrapped around. It was trained on that."""
    weights, scale = encoder["weights"], encoder["width"] ** 0.5
    weights[encoder["table"]] = share(weights[encoder["table"]]["array"] * np.int8(scale))
    encoder["table_scales"] = share(encoder["table_scales"]["array"] / np.float32(scale))


def _bagging(state: Attributes) -> None:
    state["_knows_class_"] = np.ones((len(state["estimators_"]), len(state["classes_"])), bool)


def _side_column(column: Attributes) -> None:
    """Categories were compared as they were written, and times were read in UTC."""
    column |= {"format": None, "bounds": None, "knows_missing": True, "is_serial": False}
    if column["kind"] == "category":
        column["kind"] = "verbatim"
    elif column["kind"] == "number":
        column["format"] = record("number format", decimal=".", unit="")
    else:
        column["format"] = record("date format", day_first=None, timezone="UTC")


def _stack(state: Attributes) -> None:
    for blend in records(state, "blend"):
        blend["slope_above_ceiling"] = 4.0
    for target in records(state, "target"):
        target["ranks"] = None
    for column in records(state, "side column"):
        _side_column(column)
    is_weighted = state["_params_"].pop("weighted")
    for held in records(state, "out of fold"):
        copies, weights = held.pop("copies"), held.pop("sample_weight")
        weights = weights if is_weighted else None
        held["evidence"] = record(
            "evidence", duplicates=copies, pieces=copies, groups=None, sample_weight=weights
        )
    state["_params_"]["omitted"] = []
    branch = record(
        "branch", omitted=[], combiner=state.pop("_combiner_"), repeat_rule=None, repeated=None
    )
    state["_meta_learner_"] = record("meta-learner", branches=[branch], memory=None)


def _rejecting(state: Attributes) -> None:
    state["_repeated_"], state["repeated_threshold_"] = None, state["threshold_"]
    state["_novelty_"] = None


def _distilled(state: Attributes) -> None:
    state["_like_"] = None  # Its student was given y as the user wrote it.


_FITTED = {
    "MicroTCClassifier": _svm,
    "NBSVMClassifier": _svm,
    "FastTextClassifier": _fasttext,
    "FineTunedBertClassifier": _fine_tuned,
    "RejectOptionClassifier": _rejecting,
    "DistilledClassifier": _distilled,
    "SubsetBaggingWrapper": _bagging,
    "StackingXGBClassifier": _stack,
}
