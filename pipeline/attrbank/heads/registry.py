"""The built-in heads. A new one is a file with a fit function and a `Classifier`, and an entry for each here."""

from attrbank.heads.classifiers import Classifier, Linear
from attrbank.heads.head import FitFunction
from attrbank.heads.memory import Memory, fit_memory

HEADS: dict[str, FitFunction] = {"linear": lambda bank, _: bank.linear(), "memory": fit_memory}  # by refit.head
CLASSIFIERS: dict[str, type[Classifier]] = {"linear": Linear, "memory": Memory}  # by stored kind
