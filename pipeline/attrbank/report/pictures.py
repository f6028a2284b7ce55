"""What all pages share: inline pictures and templates. It needs no charts or banks, so `search` can use it."""

import base64
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from attrbank.store.files import json_digest

THUMBNAIL = (128, 160)
HEAT_COLOUR, UNLIT = (255, 170, 0), 0.4  # how bright a part stays that has no weight
TINT = 0.35


@dataclass(frozen=True)
class Pictures:
    """A bank's images by their rows. One that is not available is None."""

    names: Sequence[str]
    open: Callable[[int], Image.Image | None]

    def source(self, row: int, size: tuple[int, int] = THUMBNAIL, heat_map: np.ndarray | None = None) -> str:
        """Return an image as a data URL, no larger than `size` and under any heat map, or "" if it is not available."""
        image = self.open(row)
        if image is None:
            return ""
        image.thumbnail(size)
        return data_url(image if heat_map is None else heated(image, heat_map))


def heated(image: Image.Image, heat_map: np.ndarray) -> Image.Image:
    """Dim an RGB image but where the heat map (h, w) has weight, and tint it there."""
    shares = Image.fromarray((heat_map / heat_map.max()).astype(np.float32))
    heat = np.asarray(shares.resize(image.size, Image.Resampling.BILINEAR))[..., None]
    lit = np.asarray(image) * (UNLIT + (1 - UNLIT) * heat)
    return Image.fromarray((lit + TINT * heat * (HEAT_COLOUR - lit)).astype(np.uint8))


def data_url(image: Image.Image) -> str:
    """Encode an image as a JPEG data URL."""
    file = io.BytesIO()
    image.save(file, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def saving(file: str, command: str, questions: Any) -> dict[str, str]:
    """Return a page's `key` for its progress, the `file` that it saves, and the `command` that takes that.

    Key and file are of these very questions, so that the next round starts afresh and saves under another name.
    """
    digest = json_digest(questions)
    name = f"{Path(file).stem}-{digest[:6]}.csv"
    return {"key": f"attrbank-{digest}", "file": name, "command": command.replace(file, name, 1)}


def render_page(template: str, **content: Any) -> str:
    """Fill one of this folder's templates."""
    import jinja2  # slow to import

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["number"] = lambda value: "-" if value is None or np.isnan(value) else f"{value:.2f}"
    return environment.get_template(template).render(content)
