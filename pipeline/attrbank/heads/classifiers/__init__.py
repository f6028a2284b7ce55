"""What fitted heads compute, by lines that run on NumPy, on torch and in the ONNX graph.

Nothing here knows how it was fitted. A new classifier is a file, and an entry in `CLASSIFIERS`.
"""

from attrbank.core.messages import AttrbankError
from attrbank.heads.classifiers.base import Array, Classifier, FeatureKind, Linear, Tensors
from attrbank.heads.classifiers.blend import Blend
from attrbank.heads.classifiers.memory import Memory
from attrbank.heads.classifiers.words import Words

__all__ = ["Array", "Blend", "Classifier", "FeatureKind", "Linear", "Memory", "Tensors", "Words"]

CLASSIFIERS: dict[str, type[Classifier]] = {"linear": Linear, "memory": Memory, "blend": Blend, "words": Words}
CUSTOM = "custom"  # the stored kind of a user's own classifier


def reads_phrases(kind: str) -> bool:
    """Return whether classifiers of this stored kind start from phrases."""
    return CLASSIFIERS.get(kind, Classifier).READS_PHRASES


def restore_classifier(kind: str, feature: FeatureKind, tensors: Tensors) -> Classifier:
    """Rebuild a stored classifier."""
    if kind == CUSTOM:
        raise AttrbankError(
            "This head is a classifier of your own, and attrbank stores no code, so it cannot be exported or run on "
            "images. A fit that returns an attrbank.Linear can."
        )
    if kind not in CLASSIFIERS:
        raise AttrbankError(f"This attrbank does not know heads of the kind {kind!r}. Upgrade attrbank.")
    return CLASSIFIERS[kind](feature, tensors)


def stored_kind(classifier: Classifier) -> str:
    """Return the name of a classifier's exact type. A subclass may compute something else, so it is custom."""
    return next((kind for kind, built_in in CLASSIFIERS.items() if type(classifier) is built_in), CUSTOM)
