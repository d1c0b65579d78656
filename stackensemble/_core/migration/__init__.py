"""Bring a stored estimator up to today's format, one format at a time.

A step edits the attributes of one estimator in place, and knows only its own two formats. It sees
plain data, in which a `Record` is a dict with the key "__record__". So a step must not use
today's classes or constants. Estimators nested in this one are already in today's format.
"""

from . import format_1, format_2
from ._plain import Attributes

#: ``_STEPS[n - 1]`` goes from format n to format n + 1.
_STEPS = [format_1.upgrade, format_2.upgrade]

FORMAT_VERSION = len(_STEPS) + 1


def migrate(attributes: Attributes, version: int, owner: type) -> None:
    """Upgrade the attributes of an instance of `owner`, which may be a user's subclass."""
    ours = (base for base in owner.__mro__ if base.__module__.startswith("stackensemble."))
    class_name = next(ours).__name__
    for upgrade in _STEPS[version - 1 :]:
        upgrade(attributes, class_name)
