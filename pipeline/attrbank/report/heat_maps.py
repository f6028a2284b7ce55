"""The page of `predict --heat-maps`: each crop, and where each attribute that was found in it looked."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image

from attrbank.core.version import VERSION
from attrbank.report.pictures import THUMBNAIL, data_url, heated, render_page


class Finding(NamedTuple):
    attribute: str
    probability: float
    heat_map: np.ndarray


def render_heat_maps(crops: Iterable[tuple[str, np.ndarray, list[Finding]]], predicted: int) -> str:
    """Render crops, each with its name and pixels, out of `predicted` in all."""
    shown = []
    for name, pixels, findings in crops:
        image = Image.fromarray(pixels)
        image.thumbnail(THUMBNAIL)
        found = [(each.attribute, each.probability, data_url(heated(image, each.heat_map))) for each in findings]
        shown.append((name, data_url(image), found))
    return render_page("heat_maps.html", crops=shown, predicted=predicted, version=VERSION)
