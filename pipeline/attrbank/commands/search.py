"""`search`: the rows of a predictions file that best fit a description."""

from pathlib import Path
from typing import Any, NotRequired, TypedDict

from attrbank.commands.options import PathLike
from attrbank.commands.outputs import check_output
from attrbank.core.errors import AttrbankError
from attrbank.core.log import log
from attrbank.inference.columns import csv_cells
from attrbank.inference.search.query import Query
from attrbank.inference.search.rank import rank
from attrbank.inference.search.rows import read_predictions
from attrbank.store.files import replacing
from attrbank.store.spreadsheet import write_csv

MOST_PICTURES = 2000


class SearchAnswer(TypedDict):
    query: dict[str, bool]
    searched: int
    matches: list[dict[str, Any]]
    path: str | None
    cut_short: NotRequired[str]


def search_predictions(
    predictions: PathLike,
    where: str,
    *,
    top: int = 20,
    out: PathLike | None = None,
    images: PathLike | None = None,
    allow_cut_short: bool = False,
) -> SearchAnswer:
    """Rank the rows that `predict` wrote by the likelihood of `where`, such as "hat, not backpack". No model is loaded.

    Gives the `top` matches, each with its `image`, its `score` from 0 to 1 and the row's other columns.
    `out` is a .csv file of them, or an .html gallery of their crops. The gallery looks for relative paths under the
    folder `images`, or else under the current folder and beside the predictions.
    A file that lost frames or ends in mid-row is refused. With `allow_cut_short`, `cut_short` gives the cause instead.
    """
    file, target = Path(predictions).expanduser(), Path(out).expanduser() if out else None
    suffix = target.suffix.lower() if target else None
    if top < 1:
        raise AttrbankError(f"--top is {top}, expected 1 or more.")
    if suffix not in (None, ".csv", ".html"):
        raise AttrbankError(f"The output {out} must end in .csv or .html.")
    if suffix == ".html" and top > MOST_PICTURES:
        raise AttrbankError(f"A gallery holds up to {MOST_PICTURES:,} pictures. Lower --top, or write a .csv file.")
    if target:
        check_output(target, [file])
    table = read_predictions(file, allow_cut_short)
    ranking = rank(table, Query.parse(where, list(table.attributes)), top)
    if target and suffix == ".csv":
        write_csv(target, list(ranking.matches[0]), (csv_cells(match.values()) for match in ranking.matches))
    elif target:
        from attrbank.report.gallery import render_gallery  # slow to import

        page = render_gallery(ranking, file, [Path(images).expanduser()] if images else [Path(), file.parent])
        with replacing(target) as temporary:
            temporary.write_text(page, encoding="utf-8", errors="backslashreplace")
    answer: SearchAnswer = {
        "query": ranking.query.wanted,
        "searched": ranking.searched,
        "matches": ranking.matches,
        "path": str(out) if out else None,
    }
    if ranking.cut_short:
        log.warning(f"{file} is cut short, so people may be missing ({ranking.cut_short}).")
        answer["cut_short"] = ranking.cut_short
    return answer
