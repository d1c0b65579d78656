"""Lists of (name, estimator): checking them, setting their parameters, and combining them."""

from collections.abc import Collection
from difflib import get_close_matches
from itertools import combinations
from typing import Any, Self

from .._base import Estimator
from .._params import Rule, check_params, estimator_with, integer, list_of, one_of

NamedMembers = list[tuple[str, Any]]

_MEMBER = estimator_with("fit", "predict", "get_params") | one_of("drop")
_SEARCH = "To search over members and their settings, start from a stack that has them all."


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], str)


MEMBERS = list_of(
    Rule(
        "a pair of a name and either a classifier or 'drop'",
        lambda item: _is_pair(item) and _MEMBER.accepts(item[1]),
    )
)


def member_combinations(
    members: NamedMembers, *, min_size: int = 1, max_size: int | None = None
) -> list[NamedMembers]:
    """List every combination of members, as values for a stack's ``estimators`` in a search.

    Parameters
    ----------
    members : list of (str, classifier)
        The members. Any that are "drop" are skipped.
    min_size : int, default=1
        The fewest members in a combination.
    max_size : int, default=None
        The most. None allows all.

    Returns
    -------
    list of lists of (str, classifier)
        Smaller combinations come first.

    Examples
    --------
    >>> from stackensemble import MicroTCClassifier, NBSVMClassifier, member_combinations
    >>> grid = member_combinations([("mtc", MicroTCClassifier()), ("nb", NBSVMClassifier())])
    >>> [[name for name, _ in members] for members in grid]
    [['mtc'], ['nb'], ['mtc', 'nb']]
    """
    check_params("member_combinations", {"members": MEMBERS}, locals())
    members = [(name, member) for name, member in members if member != "drop"]
    check_params("member_combinations", {"min_size": integer(1, len(members))}, locals())
    max_size = len(members) if max_size is None else max_size
    check_params("member_combinations", {"max_size": integer(min_size)}, locals())
    sizes = range(min_size, min(max_size, len(members)) + 1)
    return [list(chosen) for size in sizes for chosen in combinations(members, size)]


def refuse_misspellings(parameter: str, named: Collection[str], members: Collection[str]) -> None:
    """Other unknown names pass, since a search over combinations takes members away."""
    unnamed = [name for name in members if name not in named]
    for name in named:
        if name not in members and (close := get_close_matches(name, unnamed, 1, cutoff=0.75)):
            raise ValueError(f"{parameter!r} names no member {name!r}. Did you mean {close[0]!r}?")


class NamedMembersMixin(Estimator):
    """Makes each of ``estimators`` a parameter under its name, as a Pipeline does its steps."""

    estimators: NamedMembers

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters. If deep, also each member, and ``name__param`` for its own."""
        params = super().get_params(deep)
        for name, member in self._named().items() if deep else ():
            params.setdefault(name, member)
            if _MEMBER.accepts(member) and member != "drop":
                params |= {f"{name}__{key}": value for key, value in member.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, whole members by name, and ``name__param`` within a member.

        A parameter of a member that is "drop", or that the new ``estimators`` leaves out, is
        ignored, so one grid can vary both the members and their settings.
        """
        before = self._named()
        self.estimators = params.pop("estimators", self.estimators)
        members, own = self._named(), super().get_params(deep=False)
        if replaced := {k: params.pop(k) for k in members if k in params and k not in own}:
            members |= replaced
            self.estimators = list(members.items())
        absent = {name for name in before | members if members.get(name, "drop") == "drop"}
        absent -= own.keys()
        for name in {key.split("__")[0] for key in params} - {*own, *before, *members}:
            close = get_close_matches(name, [*own, *members], 1)
            raise ValueError(
                f"Invalid parameter {name!r} for {type(self).__name__}, whose members are "
                f"{[*before | members]}. " + (f"Did you mean {close[0]!r}?" if close else _SEARCH)
            )
        return super().set_params(
            **{key: value for key, value in params.items() if key.split("__")[0] not in absent}
        )

    def _named(self) -> dict[str, Any]:
        """The members by name, or nothing if ``estimators`` is malformed, which fit reports."""
        pairs = self.estimators if isinstance(self.estimators, list | tuple) else []
        return dict(pairs) if all(map(_is_pair, pairs)) else {}

    def _active_members(self) -> dict[str, Any]:
        names = [name for name, _ in self.estimators]
        reserved = {*super().get_params(deep=False), "stack"}
        for name in names:
            if names.count(name) > 1 or "__" in name or name in reserved:
                raise ValueError(
                    f"'estimators' cannot use the name {name!r}. Names must be unique, hold no "
                    "'__', and differ from 'stack' and from the stack's own parameters."
                )
        if active := {name: member for name, member in self.estimators if member != "drop"}:
            return active
        raise ValueError("All 'estimators' are 'drop'. At least one must remain.")

    def _sk_visual_block_(self) -> Any:
        # The one private hook of scikit-learn in use. If it moves, the diagram is only plainer.
        from sklearn.utils._repr_html.estimator import _VisualBlock

        members = {name: member for name, member in self._named().items() if member != "drop"}
        top = _VisualBlock("parallel", [*members.values()], names=[*members], dash_wrapped=False)
        final = getattr(self, "final_estimator", None)
        final = "blend + XGBoost" if final is None else final
        bottom = _VisualBlock("parallel", [final], names=["combiner"], dash_wrapped=False)
        return _VisualBlock("serial", [top, bottom], dash_wrapped=False)
