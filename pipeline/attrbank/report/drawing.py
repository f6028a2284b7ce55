"""Matplotlib figures as inline SVG, in the page's colours."""

import io
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

P = ParamSpec("P")

GREY, BLUE, ORANGE = "#6b7280", "#0072b2", "#d55e00"
COLOURS = (BLUE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7c3aed", ORANGE, "#111827")
STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a $ in an attribute's name is no formula
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e5e7eb",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "axes.prop_cycle": cycler(color=COLOURS),
}


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    svg: Markup


def chart(title: str, caption: str) -> Callable[[Callable[Concatenate[Axes, P], None]], Callable[P, Chart]]:
    """Turn a function that draws on axes into one that gives a Chart."""

    def decorate(draw: Callable[Concatenate[Axes, P], None]) -> Callable[P, Chart]:
        @wraps(draw)
        def drawn(*args: P.args, **kwargs: P.kwargs) -> Chart:
            # The browser draws the text, so glyphs that Matplotlib's own font lacks do no harm.
            with matplotlib.rc_context(STYLE | {"svg.hashsalt": title}), warnings.catch_warnings(action="ignore"):
                figure, text = Figure(figsize=(5, 3.7), layout="constrained"), io.StringIO()
                axes = figure.subplots()
                draw(axes, *args, **kwargs)
                if axes.get_legend_handles_labels()[0]:
                    axes.legend()
                figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
            # Matplotlib escapes its text. HTML needs neither the XML prolog nor the namespaces.
            opening, rest = text.getvalue().partition("<svg")[2].split(">", 1)
            return Chart(title, caption, Markup(f"<svg{re.sub(r' xmlns[:a-z]*=[^ ]*', '', opening)}>{rest}"))

        return drawn

    return decorate
