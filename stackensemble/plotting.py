"""Pictures of what a stack did. They need matplotlib, from the extra ``plot``."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.metrics import RocCurveDisplay, roc_curve
from sklearn.model_selection import ValidationCurveDisplay

from ._params import Rule, check_params, one_of
from ._validation import check_column
from .ensemble.bagging import SubsetBaggingWrapper

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["plot_combinations", "plot_leaderboard", "plot_roc_curves", "plot_subsets"]

_COSTS = {"fit_seconds": "Seconds to fit the members", "predict_ms": "Milliseconds for a text"}
_MOST_CURVES = 10
_LEADERBOARD = Rule("what a stack's leaderboard() returns", lambda v: isinstance(v, pd.DataFrame))


def plot_leaderboard(leaderboard: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """Draw each member's and the stack's score, with its interval.

    Parameters
    ----------
    leaderboard : DataFrame
        What `StackingXGBClassifier.leaderboard` returned.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure. Every function here returns the axes.
    """
    check_params("plot_leaderboard", {"leaderboard": _LEADERBOARD}, locals())
    ax = _axes(ax)
    labels = []
    for place, (name, row) in enumerate(leaderboard.iterrows()):
        colour = "C1" if name == "stack" else "C0" if row["kept"] else "grey"
        ax.hlines(place, row["score_low"], row["score_high"], color=colour)
        ax.plot(row["score"], place, "o", color=colour)
        ax.text(row["score"], place - 0.1, f"{row['score']:.3f}", ha="center", fontsize=8)
        share = "" if pd.isna(row["weight"]) else f" ({row['weight']:.0%})"
        labels.append(f"{name}{share if row['kept'] else ' (left out)'}")
    ax.set_yticks(range(len(labels)), labels)
    ax.set(xlabel="Held-out score, with 95% interval", ylim=(len(labels) - 0.5, -0.6))
    ax.set_ylabel("Member (share of the blend)")
    return ax


def plot_combinations(
    search: Any, leaderboard: pd.DataFrame, *, cost: str = "fit_seconds", ax: "Axes | None" = None
) -> "Axes":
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
    costs = pd.Series([leaderboard.loc[list(members), cost].sum() for members in best.index])
    points = pd.DataFrame({"members": best.index, "score": best.to_numpy(), "cost": costs})
    points = points.sort_values("cost")
    front = points[points["score"] == points["score"].cummax()]
    ax = _axes(ax)
    ax.step(front["cost"], front["score"], "lightgrey", where="post", label="Best for its cost")
    ranked = points.sort_values("score", ascending=False).itertuples(index=False)
    for rank, (members, score, spent) in enumerate(ranked):
        ax.plot(spent, score, "os^D"[rank // 10 % 4], label=" + ".join(members))
    ax.set(xlabel=_COSTS[cost], ylabel="Cross-validated score")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
    return ax


def plot_subsets(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    n_subsets: Sequence[int] = (1, 2, 4, 8, 16, 32),
    scoring: Any = "f1_macro",
    cv: Any = 3,
    ax: "Axes | None" = None,
) -> "Axes":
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
    ValidationCurveDisplay.from_estimator(
        SubsetBaggingWrapper(estimator),
        X,
        y,
        param_name="n_subsets",
        param_range=list(n_subsets),
        scoring=scoring,
        cv=cv,
        score_type="test",
        error_score="raise",
        line_kw={"marker": "o"},
        ax=ax,
    )
    ax.set(xscale="log", xlabel="Subsets")
    ax.set_xticks(n_subsets, map(str, n_subsets))
    ax.minorticks_off()
    return ax


def plot_roc_curves(model: Any, X: Any, y: Any, *, ax: "Axes | None" = None) -> "Axes":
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
    truth = check_column(y, "y", len(probabilities))[:, None] == np.asarray(model.classes_)
    present = np.flatnonzero(truth.any(axis=0))
    if len(present) < 2:
        raise ValueError("y must hold at least two of the model's classes.")
    ax = _axes(ax)

    def draw(name: Any, false: np.ndarray, true: np.ndarray, **style: Any) -> None:
        area = np.trapezoid(true, false)
        display = RocCurveDisplay(fpr=false, tpr=true, roc_auc=area)
        display.plot(ax, name=str(name), curve_kwargs=style)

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


def _axes(ax: "Axes | None") -> "Axes":
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "Plotting needs matplotlib, which comes with the extra stackensemble[plot]: "
            "run pip install '.[plot]' in its checkout."
        ) from error
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax
