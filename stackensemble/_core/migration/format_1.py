"""From format 1 to format 2, with the same answers."""

from typing import Any

import numpy as np

from ..microtc_tables import picture_tables
from ..nesting import nested
from ._plain import Attributes, is_fitted, record


def upgrade(state: Attributes, class_name: str) -> None:
    new_params, steps = _CHANGES.get(class_name, ({}, []))
    state |= new_params
    if is_fitted(state):
        if "classes_" in state:
            state["_target_form_"] = "labels"
        for step in steps:
            step(state)


def _vocabulary(keys: np.ndarray) -> Attributes:
    return record("vocabulary", keys=keys)


def _weighting(old: Attributes) -> Attributes:
    return record(
        "weighting",
        vocabulary=_vocabulary(old["keys"]),
        weights=old["weights"],
        scheme=old["scheme"],
        unit_vector=old["unit"],
    )


def _linear_model(old: Attributes) -> Attributes:
    return record("linear model", coef=old["coef"], intercept=old["intercept"])


def _layout(old: Attributes) -> Attributes:
    return record("subword layout", vocabulary=_vocabulary(old.pop("keys")), **old)


def _with_picture_tables(options: Attributes) -> Attributes:
    return options | picture_tables(options)  # Format 1 relied on the installed ones.


def _positions_if_fractional(classes: np.ndarray) -> np.ndarray:
    """The labels that members were given."""
    return np.arange(len(classes)) if classes.dtype.kind == "f" and (classes % 1).any() else classes


def _vectorizer(state: Attributes) -> None:
    state["options_"] = _with_picture_tables(state["options_"])
    state["weighting_"] = _weighting(state["weighting_"])


def _microtc(state: Attributes) -> None:
    model = state.pop("model_")
    state["options_"] = _with_picture_tables(state.pop("settings_"))
    state["weighting_"], state["svms_"] = _weighting(model), _linear_model(model)


def _nbsvm(state: Attributes) -> None:
    state["vocabulary_"] = _vocabulary(state.pop("keys_"))
    state["svms_"] = _linear_model(state["svms_"])


def _fasttext(state: Attributes) -> None:
    model = state["model_"]
    state["preprocess_"] = state.pop("settings_")["preprocess"]
    model = {"scale": None} | model | {"layout": _layout(model["layout"])}
    state["model_"] = record("fasttext model", **model)


def _embedder(state: Attributes) -> None:
    state["layout_"] = _layout(state["layout_"])


def _encoder(state: Attributes) -> None:
    state["prompt_"] = ""
    state["pooling_"] = {"modes": ["mean"], "include_prompt": True, "steps": []}


def _fine_tuned(state: Attributes) -> None:
    state |= {"boundary_": 0, "names_": None, "whole_encoder_": None}


def _bagging(state: Attributes) -> None:
    state["_member_classes_"] = _positions_if_fractional(state["classes_"])


def _stack(state: Attributes) -> None:
    old, settings, classes = state["_combiner_"], state.pop("_settings_"), state["classes_"]
    combiner = record(
        "combiner",
        like=record("target", classes=classes, values=np.arange(0), form="labels"),
        methods=old["methods"],
        shift=np.zeros(len(classes)),
        offsets=old["offsets"],
        shares={},
        stages=[],
        side_effects={},
        trees=None,
        final=None,
    )
    if "estimator" in old:
        _name_class_weights(settings["final_estimator"], classes[old["present"]].tolist())
        known = {"labels": np.arange(len(old["present"])), "columns": old["present"]}
        combiner["final"] = record("final model", estimator=old["estimator"], **known)
    else:
        blend = record("blend", seen=old["blend"].pop("taught"), ceiling=None, **old["blend"])
        stage = record("stage", members=list(old["methods"]), blend=blend)
        combiner |= {"stages": [stage], "trees": old["trees"], "shares": old["shares"]}
    del state["_reuse_keys_"], state["_n_parts_"]
    evidence, costs = state.pop("_evidence_"), state.pop("_costs_")
    state |= {
        "_combiner_": combiner,
        "_member_columns_": {},
        "_member_classes_": settings.pop("labels"),
        "_params_": record(
            "combiner parameters", class_factors=np.ones(len(classes)), side_columns=[], **settings
        ),
        "_reports_": {
            name: record("member report", finished=True, cut="", **cost)
            for name, cost in costs.items()
        },
        "_held_out_": evidence and _out_of_fold(evidence, state, settings["weighted"]),
        "_scored_on_": "held-out rows",
    }


def _name_class_weights(final_estimator: Any, labels: list[Any]) -> None:
    """It was fitted on the positions of the labels, so its class weights spoke of those."""
    for part in nested(final_estimator):
        weights = vars(part).get("class_weight")
        if isinstance(weights, dict) and weights.keys() <= set(range(len(labels))):
            part.class_weight = {labels[place]: weight for place, weight in weights.items()}


def _out_of_fold(old: Attributes, state: Attributes, weighted: bool) -> Attributes:
    n_rows, cv = len(old["codes"]), state["cv"]
    has_all_folds = isinstance(cv, int) or (isinstance(cv, str) and n_rows < 50_000)
    scored_every_row = has_all_folds and state["refit"] is True and not weighted
    return record(
        "out of fold",
        scores=old["scores"],
        methods=old["methods"],
        priors=dict.fromkeys(old["scores"], 1.0),
        target=record("target", classes=state["classes_"], values=old["codes"], form="labels"),
        sample_weight=old["weights"],
        copies=np.arange(n_rows),
        folds=old["folds"],
        informative=old["teaches"],
        side=np.empty((n_rows, 0), dtype=np.int16),
        positions=np.arange(n_rows) if scored_every_row else None,
        class_sizes=np.bincount(old["codes"], minlength=len(state["classes_"])),
    )


def _named_members(state: Attributes) -> None:
    """Format 1 let these parameters name members that a search had taken away."""
    named = [
        value
        for value in (state["refit"], state["stack_method"])
        if isinstance(value, list | tuple | dict)
    ]
    state["_former_names"] = tuple(name for names in named for name in names)


# Prediction was always in 32 bits, by the mean, and without a prompt.
_READING = {"pooling": "mean", "prompt": "", "revision": None, "mixed_precision": False}
#: By class, its new parameters, and the steps for one that is fitted.
_CHANGES: dict[str, tuple[Attributes, list[Any]]] = {
    "TextNormalizer": ({"identifiers": "keep", "remainder": "drop", "_refuses_numbers": False}, []),
    "Transliterator": ({"_inner_chillus": False}, []),
    "MicroTCVectorizer": ({}, [_vectorizer]),
    "MicroTCClassifier": ({}, [_microtc]),
    "NBSVMClassifier": ({}, [_nbsvm]),
    "FastTextClassifier": ({}, [_fasttext]),
    "FastTextEmbedder": ({}, [_embedder]),
    "BertEmbedder": (_READING, [_encoder]),
    "BertEmbeddingClassifier": (_READING, [_encoder]),
    "FineTunedBertClassifier": (
        _READING | {"trainable_layers": None, "descriptions": None, "quantize": False},
        [_encoder, _fine_tuned],
    ),
    "SubsetBaggingWrapper": ({}, [_bagging]),
    "StackingXGBClassifier": (
        {"time_limit": None, "class_weight": None, "features": None},
        [_stack, _named_members],
    ),
}
