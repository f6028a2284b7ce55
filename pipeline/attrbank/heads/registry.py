"""The built-in heads. A new one is a file with a fit function and a `Classifier`, and an entry for each here."""

from attrbank.heads.blend import Blend, fit_blend_head
from attrbank.heads.classifiers import Classifier, Linear
from attrbank.heads.head import FitFunction
from attrbank.heads.memory import Memory, fit_memory

# By refit.head, and by stored kind.
HEADS: dict[str, FitFunction] = {"linear": lambda bank, _: bank.linear(), "memory": fit_memory, "blend": fit_blend_head}
CLASSIFIERS: dict[str, type[Classifier]] = {"linear": Linear, "memory": Memory, "blend": Blend}
