"""What all pages share: inline pictures and templates. It needs no charts or banks, so `search` can use it."""

import base64
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

THUMBNAIL = (128, 160)


@dataclass(frozen=True)
class Pictures:
    """A bank's images by their rows. One that is not available is None."""

    names: Sequence[str]
    open: Callable[[int], Image.Image | None]

    def source(self, row: int, size: tuple[int, int] = THUMBNAIL) -> str:
        """Return an image as a data URL, no larger than `size`, or "" if it is not available."""
        image = self.open(row)
        if image is None:
            return ""
        image.thumbnail(size)
        return data_url(image)


def data_url(image: Image.Image) -> str:
    """Encode an image as a JPEG data URL."""
    file = io.BytesIO()
    image.save(file, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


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
