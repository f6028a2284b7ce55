"""decorrelate."""

from collections.abc import Mapping
from typing import Any

import click

import attrbank
from attrbank_cli.options import BANK, example, shared, show
from attrbank_cli.text import cell, head_text, table

SHOWN_WINDOWS = 8


@click.command(
    epilog=example("decorrelate --dataset demo", "decorrelate --bank peta-bank --set decorrelate.penalty=l2")
)
@shared(*BANK, "force")
def decorrelate(as_json: bool, **options: Any) -> None:
    """Fit classifiers whose groups compete for features."""
    show(attrbank.run_decorrelate(**options), as_json, _text)


def _text(result: Mapping[str, Any]) -> str:
    rows = []
    for point in result["lambdas"]:
        marks = [name.replace("_", "-") for name, best in result["best"].items() if best == point]
        figures = [point[name] for name in ("all_seen", "hard_seen", "unseen")]
        rows.append([f"{point['lambda']:.3g}", 100 * point["nonzero_share"], *figures, ", ".join(marks)])
    lines = [
        table(["lambda", "weights in use %", "all-seen mAP", "hard-seen mAP", "unseen (test) mAP", "best on"], rows),
        f"Lambda {result['selected']['lambda']:.3g} was chosen on {result['selected_on'].replace('_', '-')} "
        "validation images. "
        "The oracle looks at test, and is shown only for comparison.",
    ]
    if few := result["too_few_hard_seen"]:
        lines.append(f"Too few hard-seen images to score: {', '.join(map(cell, few))}.")
    if (found := result["localisation"]) and len(found["windows"]) <= SHOWN_WINDOWS:
        shares = ([name, *(100 * share for share in shares)] for name, shares in found["shares"].items())
        lines += ["", table(["share of Σ|x·w| %", *found["windows"]], shares)]
    elif found:
        lines.append("Each window's share of each attribute is in localisation.csv, in the head's folder.")
    return "\n".join([*lines, "", head_text(result)])
