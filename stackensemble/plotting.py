"""Pictures of what a stack did. They need matplotlib, from the extra ``plot``."""

# Without this, `inspect.signature` would need matplotlib, which is optional.
from __future__ import annotations

import html
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_curve
from sklearn.model_selection import ValidationCurveDisplay, check_cv

from ._core.base import align, is_fitted
from ._core.foreign import class_scores, end_of_pipelines
from ._core.params import Rule, check_params, integer, one_of
from ._core.scoring import Metric
from ._core.target import check_target, read_target
from ._core.validation import check_rows, is_frame, n_rows, read_texts
from .ensemble.bagging import SubsetBaggingWrapper
from .ensemble.operating_point import OperatingPointClassifier

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "plot_class_shares",
    "plot_combinations",
    "plot_confusions",
    "plot_explanation",
    "plot_leaderboard",
    "plot_operating_point",
    "plot_roc_curves",
    "plot_subsets",
]

_COSTS = {"fit_seconds": "Seconds to fit the members", "predict_ms": "Milliseconds for a text"}
_MOST_CURVES = 10
_LEADERBOARD = Rule("what a stack's leaderboard() returns", lambda v: isinstance(v, pd.DataFrame))


def plot_leaderboard(leaderboard: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw each member's and the stack's score, with its interval.

    Parameters
    ----------
    leaderboard : DataFrame
        What `StackingXGBClassifier.leaderboard` returned.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure. Every function that takes axes returns them.
    """
    check_params("plot_leaderboard", {"leaderboard": _LEADERBOARD}, locals())
    ax = _axes(ax)
    labels = []
    for place, (name, row) in enumerate(leaderboard.iterrows()):
        colour = "C1" if name == "stack" else "C0" if row["kept"] else "grey"
        if pd.notna(row["score"]):
            ax.hlines(place, row["score_low"], row["score_high"], color=colour)
            ax.plot(row["score"], place, "o", color=colour)
            ax.text(row["score"], place - 0.1, f"{row['score']:.3f}", ha="center", fontsize=8)
        share = "" if pd.isna(row["weight"]) else f" ({row['weight']:.0%})"
        labels.append(f"{_plain(name)}{share if row['kept'] else ' (left out)'}")
    ax.set_yticks(range(len(labels)), labels)
    ax.set(xlabel="Held-out score, with 95% interval", ylim=(len(labels) - 0.5, -0.6))
    ax.set_ylabel("Member (share of the blend)")
    return ax


def plot_combinations(
    search: Any, leaderboard: pd.DataFrame, *, cost: str = "fit_seconds", ax: Axes | None = None
) -> Axes:
    """Draw the best score of each combination of members against its cost.

    Parameters
    ----------
    search : fitted GridSearchCV or RandomizedSearchCV
        A search over a stack's ``estimators``, with one score.
    leaderboard : DataFrame
        That of a stack with all the members. It supplies the costs: the search's own times
        would mislead, since most candidates reuse their members.
    cost : {"fit_seconds", "predict_ms"}, default="fit_seconds"
        The cost to sum over each combination.
    ax : matplotlib Axes, default=None
        Where to draw.
    """
    rules = {"leaderboard": _LEADERBOARD, "cost": one_of(*_COSTS)}
    check_params("plot_combinations", rules, locals())
    results = search.cv_results_
    key = next((k for k in results["params"][0] if k.split("__")[-1] == "estimators"), None)
    if key is None or "mean_test_score" not in results:
        raise ValueError("'search' must vary a stack's 'estimators', and have a single score.")
    names = [tuple(n for n, m in params[key] if m != "drop") for params in results["params"]]
    if absent := sorted(set().union(*names) - set(leaderboard.index)):
        raise ValueError(f"'leaderboard' lacks {absent}. Use that of a stack with all the members.")
    best = pd.Series(results["mean_test_score"]).groupby(pd.Series(names)).max()
    owners = leaderboard.index.str.replace(r"\[.*\]$", "", regex=True)  # "mtc[title]" is of "mtc".
    owners = leaderboard.index.where(leaderboard.index.isin(set().union(*names)), owners)
    costs = pd.Series([leaderboard[cost][owners.isin(members)].sum() for members in best.index])
    points = pd.DataFrame({"members": best.index, "score": best.to_numpy(), "cost": costs})
    points = points.sort_values("cost")
    front = points[points["score"] == points["score"].cummax()]
    ax = _axes(ax)
    ax.step(front["cost"], front["score"], "lightgrey", where="post", label="Best for its cost")
    ranked = points.sort_values("score", ascending=False).itertuples(index=False)
    for rank, (members, score, spent) in enumerate(ranked):
        ax.plot(spent, score, "os^D"[rank // 10 % 4], label=" + ".join(map(_plain, members)))
    ax.set(xlabel=_COSTS[cost], ylabel="Cross-validated score")
    _legend(ax, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
    return ax


def plot_subsets(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    n_subsets: Sequence[int] = (1, 2, 4, 8, 16, 32),
    scoring: Any = "f1_macro",
    cv: Any = 3,
    ax: Axes | None = None,
) -> Axes:
    """Cross-validate a member in a `SubsetBaggingWrapper`, and draw score against subsets.

    Parameters
    ----------
    estimator : classifier
        The member to wrap.
    X, y
        The texts and their labels.
    n_subsets : list of int, default=(1, 2, 4, 8, 16, 32)
        The numbers of subsets to try.
    scoring, cv
        As in scikit-learn's ``validation_curve``.
    ax : matplotlib Axes, default=None
        Where to draw.
    """
    ax = _axes(ax)
    X = check_rows(X)
    target = check_target(y, n_rows(X))
    metric, strata = Metric(scoring or "accuracy", target), target.strata()

    def score(bag: SubsetBaggingWrapper, rows: Any, truth: Any) -> float:
        """scikit-learn's own scorers and splitters refuse labels such as 1.5."""
        logits = class_scores(bag, rows, "decision_function", target)
        return metric(align(truth, target.take(slice(len(logits))))[0].values, logits)

    ValidationCurveDisplay.from_estimator(
        SubsetBaggingWrapper(estimator),
        X,
        y,
        param_name="n_subsets",
        param_range=list(n_subsets),
        scoring=score,
        score_name=scoring.replace("_", " ") if isinstance(scoring, str) else "Score",
        cv=list(check_cv(cv, strata, classifier=True).split(strata, strata)),
        score_type="test",
        error_score="raise",
        line_kw={"marker": "o"},
        ax=ax,
    )
    ax.set(xscale="log", xlabel="Subsets")
    ax.set_xticks(n_subsets, map(str, n_subsets))
    ax.minorticks_off()
    return ax


def plot_roc_curves(model: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """Draw one-vs-rest ROC curves, with their micro and macro averages.

    Parameters
    ----------
    model : fitted classifier
        Anything with ``predict_proba``. Two classes have one curve, and above 10 only the
        averages are named.
    X, y
        Texts that it was not fitted on, and their labels.
    ax : matplotlib Axes, default=None
        Where to draw.
    """
    probabilities = model.predict_proba(X)
    if (target := read_target(y, len(probabilities))).multilabel:
        raise ValueError("plot_roc_curves needs one label for each row, and these are tags.")
    truth = target.classes[target.values, None] == np.asarray(model.classes_)
    present = np.flatnonzero(truth.any(axis=0))
    if len(present) < 2:
        raise ValueError("y must hold at least two of the model's classes.")
    ax = _axes(ax)

    def draw(name: Any, false: np.ndarray, true: np.ndarray, **style: Any) -> None:
        area = np.trapezoid(true, false)
        ax.plot(false, true, label=f"{_plain(name)} (AUC = {area:.2f})", **style)
        ax.set(xlabel="False positive rate", ylabel="True positive rate", aspect="equal")
        _legend(ax, loc="lower right")

    if probabilities.shape[1] == 2:  # The curves mirror each other, and a micro average flatters.
        draw(model.classes_[1], *roc_curve(truth[:, 1], probabilities[:, 1])[:2])
        return ax
    curves = [roc_curve(truth[:, code], probabilities[:, code])[:2] for code in present]
    for code, (false, true) in zip(present, curves, strict=True):
        if len(present) > _MOST_CURVES:
            ax.plot(false, true, color="lightgrey", linewidth=0.5)
        else:
            draw(model.classes_[code], false, true, linewidth=1)
    grid = np.linspace(0, 1, 1001)
    macro = np.mean([np.interp(grid, *curve) for curve in curves], axis=0)
    draw("micro average", *roc_curve(truth.ravel(), probabilities.ravel())[:2], color="k", ls=":")
    draw("macro average", np.r_[0, grid], np.r_[0, macro], color="k", ls="--")
    return ax


def plot_confusions(held_out: pd.DataFrame, *, n_pairs: int = 15, ax: Axes | None = None) -> Axes:
    """Draw the pairs of classes that are most often confused, however many classes there are.

    Parameters
    ----------
    held_out : DataFrame
        With the columns ``label`` and ``predicted``, as `held_out_predictions` gives them.
    n_pairs : int, default=15
        The most pairs to show.
    ax : matplotlib Axes, default=None
        Where to draw.
    """
    rules = {"held_out": _frame_with("label", "predicted"), "n_pairs": integer(1)}
    check_params("plot_confusions", rules, locals())
    if any(isinstance(label, list) for label in held_out["label"]):
        raise ValueError("plot_confusions needs one label for each row, and these are tags.")
    wrong = held_out[held_out["label"] != held_out["predicted"]]
    pairs, sizes = (
        wrong.value_counts(["label", "predicted"]).head(n_pairs),
        held_out["label"].value_counts(),
    )
    ax = _axes(ax, figsize=(9, 1.2 + 0.28 * max(len(pairs), 3)))
    bars = ax.barh(range(len(pairs)), pairs.to_numpy())
    shares = [f"{count / sizes[label]:.0%}" for (label, _), count in pairs.items()]
    ax.bar_label(bars, shares, padding=3, fontsize=8)
    names = [" → ".join(_plain(label, 40) for label in pair) for pair in pairs.index]
    ax.set_yticks(range(len(pairs)), names, fontsize=8)
    ax.set(xlabel="Held-out rows (share of the true class)", ylabel="True → predicted")
    ax.margins(x=0.12, y=0.02)
    ax.invert_yaxis()
    return ax


def plot_operating_point(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw held-out precision against recall, with the required bound and the chosen point.

    Parameters
    ----------
    model : fitted OperatingPointClassifier
        Or a Pipeline that ends in one.
    ax : matplotlib Axes, default=None
        Where to draw.
    """
    model = end_of_pipelines(model)
    rule = Rule(
        "a fitted OperatingPointClassifier",
        lambda value: isinstance(value, OperatingPointClassifier) and is_fitted(value),
    )
    check_params("plot_operating_point", {"model": rule}, locals())
    ax, (precisions, recalls) = _axes(ax), model._curve_
    ax.plot(recalls, precisions, label="Held-out rows")
    bound = ax.axhline if model.min_recall is None else ax.axvline
    bound(model.min_precision or model.min_recall, color="grey", ls="--", label="Required")
    ax.plot(model.recall_, model.precision_, "o", label=f"Threshold {model.threshold_:.3g}")
    ax.set(xlabel="Recall", ylabel="Precision", title=_plain(model.label))
    ax.set(xlim=(0, 1.02), ylim=(0, 1.02))
    _legend(ax, loc="lower left")
    return ax


def plot_class_shares(shares: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw each class's share with its interval, the largest first.

    Parameters
    ----------
    shares : DataFrame
        What `inspection.class_shares` returned, or some of its rows.
    ax : matplotlib Axes, default=None
        Where to draw.
    """
    check_params("plot_class_shares", {"shares": _frame_with("share", "low", "high")}, locals())
    shares, places = shares.sort_values("share", ascending=False), range(len(shares))
    ax = _axes(ax, figsize=(7, 1.2 + 0.28 * max(len(shares), 3)))
    ax.barh(places, shares["share"])
    ax.hlines(places, shares["low"], shares["high"], color="k")
    ax.set_yticks(places, [_plain(label, 40) for label in shares.index])
    ax.set(xlabel="Share of the texts, with 95% interval", ylim=(len(shares) - 0.4, -0.6))
    return ax


def plot_explanation(explanation: pd.DataFrame, texts: Any) -> str:
    """Show texts with their words coloured: blue for the explained class, and orange against it.

    Parameters
    ----------
    explanation : DataFrame
        What `inspection.explain` returned, or some of its rows.
    texts : list, array, Series or frame
        The texts that it was given.

    Returns
    -------
    str
        HTML, which a notebook displays. It needs no matplotlib.
    """
    rule = _frame_with("row", "word", "start", "end", "contribution", "label")
    check_params("plot_explanation", {"explanation": rule}, locals())
    texts, paragraphs = check_rows(texts), []
    by_column = "column" in explanation and is_frame(texts)
    words = explanation if by_column else explanation.assign(column="")
    cells = {name: read_texts(texts[name] if by_column else texts) for name in set(words["column"])}
    for row, own in words.groupby("row"):
        strongest = own["contribution"].abs().max() or 1
        lines = [f"<b>{html.escape(str(own['label'].iloc[0]))}</b>"]
        for name, part in own.groupby("column", sort=False):
            heading = f"<i>{html.escape(str(name))}:</i> " if by_column else ""
            text = cells[name][row] if row < len(cells[name]) else ""
            lines.append(heading + _coloured(text, part, strongest))
        paragraphs.append(f'<p dir="auto" style="white-space: pre-wrap">{"<br>".join(lines)}</p>')
    # The classes keep a notebook from typesetting what stands between dollar signs.
    return _Html(f'<div class="tex2jax_ignore mathjax_ignore">{"".join(paragraphs)}</div>')


class _Html(str):
    def _repr_html_(self) -> str:
        return str(self)


def _coloured(text: str, words: pd.DataFrame, strongest: float) -> str:
    pieces, done = [], 0
    for word in words.sort_values("start").itertuples():
        if text[word.start : word.end] != word.word:
            raise ValueError("'texts' are not the ones that were explained.")
        colour = "31, 119, 180" if word.contribution > 0 else "255, 127, 14"
        style = f"background: rgba({colour}, {0.65 * abs(word.contribution) / strongest:.2f})"
        span = f'<span style="{style}" title="{word.contribution:+.2f}">'
        pieces += [html.escape(text[done : word.start]), span, html.escape(word.word), "</span>"]
        done = word.end
    return "".join(pieces) + html.escape(text[done:])


def _frame_with(*columns: str) -> Rule:
    return Rule(
        f"a frame with the columns {', '.join(columns)}",
        lambda value: isinstance(value, pd.DataFrame) and set(columns) <= set(value.columns),
    )


def _plain(label: Any, length: int = 60) -> str:
    """A label that matplotlib will not read as mathematics."""
    text = str(label)
    return (text if len(text) <= length else f"{text[: length - 1]}…").replace("$", r"\$")


def _legend(ax: Axes, **style: Any) -> None:
    """By itself, matplotlib leaves out every label that starts with an underscore."""
    lines = [line for line in ax.get_lines() if not str(line.get_label()).startswith("_child")]
    legend = ax.legend(lines, [""] * len(lines), **style)
    for text, line in zip(legend.get_texts(), lines, strict=True):
        text.set_text(line.get_label())


def _axes(ax: Axes | None, **figure: Any) -> Axes:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "Plotting needs matplotlib, which comes with the extra stackensemble[plot]: "
            "run pip install '.[plot]' in its checkout."
        ) from error
    return pyplot.subplots(layout="constrained", **figure)[1] if ax is None else ax
