"""Finding the images of a bank, to show them."""

from attrbank.commands.data_match import DataMatcher
from attrbank.report.pictures import Pictures
from attrbank.store.result import Result


def pictures_of(data: DataMatcher, result: Result) -> Pictures | None:
    """Those of a bank, or of a head whose bank is elsewhere. None if they are not at hand, or have changed."""
    dataset = data.at_hand(result.manifest)
    return Pictures(dataset.images, dataset.image) if dataset else None
