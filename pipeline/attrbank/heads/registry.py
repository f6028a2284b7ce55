"""The built-in heads by `refit.head`. A new one is a file with a fit function, and an entry here."""

from attrbank.heads.blend import fit_blend
from attrbank.heads.classifiers import CLASSIFIERS as CLASSIFIERS
from attrbank.heads.head import FitFunction
from attrbank.heads.memory import fit_memory
from attrbank.heads.words import fit_words

HEADS: dict[str, FitFunction] = {
    "linear": lambda bank, _: bank.linear(),
    "memory": fit_memory,
    "blend": fit_blend,
    "words": fit_words,
}
