"""What lies behind a cached head: its model, and the images that it has seen."""

from attrbank.commands.data_match import DataMatcher
from attrbank.commands.request import Request
from attrbank.commands.resolver import bank_behind, by_digest
from attrbank.core.errors import AttrbankError
from attrbank.data.known import dataset_known
from attrbank.evaluation.operating import OperatingPoint
from attrbank.heads.head import Head
from attrbank.inference.bundle import Bundle
from attrbank.store.known_images import KnownImages
from attrbank.store.result import Result


def bundle_of(request: Request, heads: list[Head], point: OperatingPoint) -> Bundle:
    return Bundle.of_heads(heads, point, by_digest(request.cache, "model", heads[0].meta.backbone))


def known_images(request: Request, head: Result, model: Result) -> KnownImages | None:
    """The images that a head has seen. A model that kept no digests is helped by its data, if that is at hand."""
    bank = bank_behind(request, head.manifest) if head.manifest.parent else None  # which may have more images
    if head.manifest.parent and bank is None and Head.read(head).scores.digests is not None:
        raise AttrbankError("Images were added to this head's bank, and only it knows them. Name it with --bank.")
    known = (bank and KnownImages.read(bank)) or KnownImages.read(model)
    if known is None and (dataset := DataMatcher(request).at_hand(head.manifest)):
        known = dataset_known(dataset)
    return known and known.anonymous()
