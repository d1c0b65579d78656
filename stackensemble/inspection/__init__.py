"""Question fitted models: which words decided, which model is better, and how common a class is."""

from ._comparing import compare
from ._counting import class_shares
from ._explaining import explain

__all__ = ["class_shares", "compare", "explain"]
