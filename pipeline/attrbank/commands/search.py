"""`search`: the rows of a predictions file that best fit a description."""

from pathlib import Path
from typing import Any, NotRequired, TypedDict

from attrbank.commands.options import PathLike
from attrbank.commands.outputs import Output, check_output, receipt_of
from attrbank.core.errors import AttrbankError
from attrbank.core.log import log
from attrbank.inference.columns import csv_cells
from attrbank.inference.search.query import Query
from attrbank.inference.search.rank import rank
from attrbank.inference.search.rows import read_predictions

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
    overwrite: bool = False,
    images: PathLike | None = None,
    allow_cut_short: bool = False,
) -> SearchAnswer:
    """Rank the rows that `predict` wrote by the likelihood of `where`, such as "hat, not backpack". No model is loaded.

    Gives the `top` matches, each with its `image`, its `score` from 0 to 1 and the row's other columns.
    `out` is a .csv file of them, or an .html gallery of their crops. The gallery looks for relative paths under the
    folder `images`, or else under the current folder and beside the predictions.
    A file that lost frames or ends in mid-row is refused. With `allow_cut_short`, `cut_short` gives the cause instead.
    """
    file = Path(predictions).expanduser()
    if top < 1:
        raise AttrbankError(f"--top is {top}, expected 1 or more.")
    if out:
        check_output(out, [file])
    output = Output.claim(out, "search", (".csv", ".html"), overwrite) if out else None
    if output and output.suffix == ".html" and top > MOST_PICTURES:
        raise AttrbankError(f"A gallery holds up to {MOST_PICTURES:,} pictures. Lower --top, or write a .csv file.")
    table = read_predictions(file, allow_cut_short)
    ranking = rank(table, Query.parse(where, list(table.attributes)), top)
    if output and output.suffix == ".csv":
        output.write_csv(list(ranking.matches[0]), (csv_cells(match.values()) for match in ranking.matches))
    elif output:
        from attrbank.report.gallery import render_gallery  # slow to import

        folders, receipt = [Path(images).expanduser()] if images else [Path(), file.parent], receipt_of(file)
        output.write_text(render_gallery(ranking, file, folders, receipt.images if receipt else {}))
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
