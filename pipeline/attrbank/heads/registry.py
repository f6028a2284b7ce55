"""The built-in heads. A new one is a file with a fit function and a `Classifier`, and an entry for each here."""

from attrbank.heads.blend import Blend, fit_blend_head
from attrbank.heads.classifiers import Classifier, Linear
from attrbank.heads.head import Fit, FitFunction, TrainingBank
from attrbank.heads.memory import Memory, fit_memory
from attrbank.heads.words import Words, fit_words
from attrbank.settings.schema import RefitSettings


def _fit_blend(bank: TrainingBank, settings: RefitSettings) -> Fit:
    return fit_words(bank, settings) if bank.is_described else fit_blend_head(bank, settings)


# By refit.head, and by stored kind.
HEADS: dict[str, FitFunction] = {"linear": lambda bank, _: bank.linear(), "memory": fit_memory, "blend": _fit_blend}
CLASSIFIERS: dict[str, type[Classifier]] = {"linear": Linear, "memory": Memory, "blend": Blend, "words": Words}
