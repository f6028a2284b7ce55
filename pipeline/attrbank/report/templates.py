"""Filling this folder's templates. It needs no charts, so the install for prediction can use it."""

from pathlib import Path
from typing import Any

import jinja2
import numpy as np


def render_page(template: str, **content: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["figure"] = lambda value: "-" if value is None or np.isnan(value) else f"{value:.2f}"
    return environment.get_template(template).render(content)
