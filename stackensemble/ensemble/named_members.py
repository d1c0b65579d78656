"""Lists of (name, estimator): checking them, setting their parameters, and combining them."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import combinations
from typing import Any, Self

from sklearn.pipeline import Pipeline

from .._core.base import Estimator, clone_member, keep_pretrained
from .._core.params import CLASSIFIER, Rule, check_params, integer, list_of, one_of

NamedMembers = list[tuple[str, Any]]

_MEMBER = CLASSIFIER | one_of("drop")
_PASSTHROUGH = (
    "There is no 'passthrough'. To let the combiner see columns beside the text, name them in "
    "'features'."
)
_SEARCH = "To search over members and their settings, start from a stack that has them all."


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], str)


MEMBERS = list_of(
    Rule(
        "a pair of a name and either a classifier or 'drop'",
        lambda item: _is_pair(item) and _MEMBER.accepts(item[1]),
    )
)


class _Combination(list):
    """A list of members that shows as their names, in ``cv_results_`` and ``best_params_``."""

    # pandas prints a sequence item by item, unless it has this attribute. None is not callable,
    # so nothing takes the list for an iterator.
    __next__ = None

    def __repr__(self) -> str:
        return " + ".join(name for name, _ in self)

    def __reduce__(self) -> Any:
        return list, (list(self),)

    def __sklearn_clone__(self) -> Self:
        return type(self)((name, clone_member(member)) for name, member in self)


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
        Smaller combinations come first. Each prints as its members' names.

    Examples
    --------
    >>> from stackensemble import MicroTCClassifier, NBSVMClassifier, member_combinations
    >>> grid = member_combinations([("mtc", MicroTCClassifier()), ("nb", NBSVMClassifier())])
    >>> grid
    [mtc, nb, mtc + nb]
    """
    check_params("member_combinations", {"members": MEMBERS}, locals())
    members = [(name, member) for name, member in members if member != "drop"]
    check_params("member_combinations", {"min_size": integer(1, len(members))}, locals())
    max_size = len(members) if max_size is None else max_size
    check_params("member_combinations", {"max_size": integer(min_size)}, locals())
    sizes = range(min_size, min(max_size, len(members)) + 1)
    return [_Combination(chosen) for size in sizes for chosen in combinations(members, size)]


class NamedMembersMixin(Estimator):
    """Makes each of ``estimators`` a parameter under its name, as a Pipeline does its steps."""

    estimators: NamedMembers
    #: Members that `set_params` took away, as a search over combinations does.
    _former_names: tuple[str, ...] = ()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if "passthrough" in kwargs:
            raise TypeError(_PASSTHROUGH)
        return super().__new__(cls)

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        twin._former_names = self._former_names
        return keep_pretrained(self, twin)

    def _check_names(self, parameter: str, named: Iterable[str]) -> None:
        members = list(self._named())
        for name in named:
            if name not in members and name not in self._former_names:
                close = get_close_matches(name, members, 1)
                hint = f"Did you mean {close[0]!r}?" if close else f"The members are {members}."
                raise ValueError(f"{parameter!r} names no member {name!r}. {hint}")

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
        if gone := before.keys() - members.keys():
            self._former_names = tuple(sorted({*self._former_names, *gone}))
        if replaced := {k: params.pop(k) for k in members if k in params and k not in own}:
            members |= replaced
            self.estimators = list(members.items())
        absent = {name for name in before | members if members.get(name, "drop") == "drop"}
        absent -= own.keys()
        for name in {key.split("__")[0] for key in params} - {*own, *before, *members}:
            if name == "passthrough":
                raise ValueError(_PASSTHROUGH)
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
        # The one private hook of scikit-learn in use. Its class is found through a public
        # estimator, since the module that holds it moves between releases.
        block = type(Pipeline([("step", "passthrough")])._sk_visual_block_())
        members = {name: member for name, member in self._named().items() if member != "drop"}
        top = block("parallel", [*members.values()], names=[*members], dash_wrapped=False)
        final = getattr(self, "final_estimator", None)
        final = "blend + XGBoost" if final is None else final
        bottom = block("parallel", [final], names=["combiner"], dash_wrapped=False)
        return block("serial", [top, bottom], dash_wrapped=False)
