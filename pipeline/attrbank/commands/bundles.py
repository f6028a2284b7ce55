"""What lies behind a cached head: its model, and the images that it has seen."""

from attrbank.commands.data_match import DataMatcher
from attrbank.commands.request import Request
from attrbank.commands.resolver import by_digest
from attrbank.evaluation.operating import OperatingPoint
from attrbank.heads.head import Head
from attrbank.inference.bundle import Bundle
from attrbank.store.known_images import KnownImages
from attrbank.store.result import Result


def bundle_of(request: Request, heads: list[Head], point: OperatingPoint) -> Bundle:
    return Bundle.of_heads(heads, point, by_digest(request.cache, "model", heads[0].meta.backbone))


def known_images(request: Request, head: Result, model: Result) -> KnownImages | None:
    """The images that a head has seen. A model that kept no digests is helped by its data, if that is at hand."""
    if known := KnownImages.read(model):
        return known
    dataset = DataMatcher(request).at_hand(head.manifest)
    return KnownImages(dataset.row_digests(), dataset.split) if dataset and dataset.split is not None else None
