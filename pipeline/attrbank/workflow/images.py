"""What lies behind a cached result: its model, and the images that it has seen."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from PIL import Image

from attrbank.bank.matching import read_new_images
from attrbank.bank.reader import BankReader, distinct_names
from attrbank.core.errors import AttrbankError
from attrbank.data.dataset import Dataset, digest_images
from attrbank.evaluation.operating import OperatingPoint
from attrbank.heads.head import Head
from attrbank.inference.bundle import Bundle
from attrbank.report.pictures import Pictures
from attrbank.resolve.data_match import DataMatcher
from attrbank.resolve.request import Request
from attrbank.resolve.resolver import bank_behind, by_digest
from attrbank.store.known_images import KnownImages
from attrbank.store.result import Result

ADDED = "added "  # starts the names of the locations of tables and folders that `bank add` read


def bundle_of(request: Request, heads: list[Head], point: OperatingPoint) -> Bundle:
    """Join heads with their stage-1 model from the cache."""
    return Bundle.of_heads(heads, point, by_digest(request.cache, "model", heads[0].meta.backbone))


def known_images(request: Request, head: Result, model: Result) -> KnownImages | None:
    """Return the digests and splits of the images that a head has seen, or None if they are not known."""
    bank = bank_behind(request, head.manifest) if head.manifest.parent else None  # which may have more images
    if head.manifest.parent and bank is None and Head.read(head).scores.digests is not None:
        raise AttrbankError("Images were added to this head's bank, and only it knows them. Name it with --bank.")
    known = (bank and KnownImages.read(bank)) or KnownImages.read(model) or _from_data(DataMatcher(request), head)
    return known and known.anonymous()


def bank_images(data: DataMatcher, bank: Result) -> KnownImages | None:
    """Return a bank's images by digest."""
    return KnownImages.read(bank) or _from_data(data, bank)


def _from_data(data: DataMatcher, result: Result) -> KnownImages | None:
    """Compute the digests that a result of the first release did not store, if its data is available."""
    dataset = data.available(result.manifest)
    return digest_images(dataset) if dataset else None


def load_pictures(data: DataMatcher, result: Result) -> Pictures | None:
    """Return the pictures of a bank, or of a head whose bank is elsewhere. None if they are not available."""
    places = locate_rows(data, result)
    if not any(places):
        return None

    def open_image(row: int) -> Image.Image | None:
        place = places[row] if row < len(places) else None
        return place[0].image(place[1]) if place else None

    is_bank = result.manifest.kind == "bank"
    names = distinct_names(BankReader(result)) if is_bank else data.dataset_for(result.manifest).images
    return Pictures(names, open_image)


def locate_rows(data: DataMatcher, result: Result) -> list[tuple[Dataset, int] | None]:
    """Return, for each image of a result, the data set and row that have the very same image today."""
    known = KnownImages.read(result)
    if known is None:
        dataset = data.available(result.manifest)
        return [(dataset, row) for row in range(len(dataset))] if dataset else []
    # By digest, so that they are found though the labels have been edited or the rows reordered.
    places: dict[int | tuple[int, str], tuple[Dataset, int]] = {}
    readers = [partial(data.dataset_for, result.manifest, known)] if data.is_here(result.manifest) else []
    for name, location in result.manifest.locations.items():
        if name.startswith(ADDED) and Path(location).exists():
            readers.append(partial(read_new_images, BankReader(result), Path(location), {}))
    for read in readers:
        with suppress(AttrbankError):
            dataset = read()
            for row, digest in enumerate(dataset.row_digests().tolist()):
                places[digest] = places[digest, dataset.images[row]] = dataset, row
    named = zip(known.digests.tolist(), BankReader(result).read("images/name").tolist(), strict=True)
    return [places.get((digest, name)) or places.get(digest) for digest, name in named]


def added_location(parent: Result, source: Path) -> dict[str, str]:
    """Return the manifest's entry for the next table or folder that `bank add` reads."""
    earlier = sum(name.startswith(ADDED) for name in parent.manifest.locations)
    return {f"{ADDED}{earlier + 1}": str(source.resolve())}
