"""The kinds of head, by the name that `refit.head` gives and under which they are stored."""

from attrbank.core.errors import AttrbankError
from attrbank.heads.classifier import Classifier, FeatureKind, Tensors
from attrbank.heads.linear import Linear
from attrbank.heads.memory.classifier import Memory

CLASSIFIERS: dict[str, type[Classifier]] = {"linear": Linear, "memory": Memory}


def restore_classifier(kind: str, feature: FeatureKind, tensors: Tensors) -> Classifier:
    if kind not in CLASSIFIERS:
        raise AttrbankError(f"This attrbank does not know heads of the kind {kind!r}. Upgrade attrbank.")
    return CLASSIFIERS[kind](feature, tensors)
