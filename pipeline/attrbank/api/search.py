"""`search`: predictions by their attributes, or a bank's images by free text."""

from pathlib import Path
from typing import Any, NotRequired, TypedDict, Unpack

from attrbank.api.options import BankOptions, PathLike, takes_options
from attrbank.api.outputs import Output, check_output_beside, receipt_of
from attrbank.api.reading import reading_settings
from attrbank.core.messages import AttrbankError, log
from attrbank.core.phrases import check_phrase
from attrbank.inference.columns import csv_cells
from attrbank.inference.search import Ranking, rank_file
from attrbank.resolve.resolver import parse_request
from attrbank.workflow.banks import choose_bank

MOST_PICTURES = 2000


class SearchJson(TypedDict):
    query: dict[str, bool]
    searched: int
    matched: int
    may_be_chance: bool
    matches: list[dict[str, Any]]
    path: str | None
    cut_short: NotRequired[str]


@takes_options
def search_predictions(
    predictions: PathLike | None = None,
    where: str | None = None,
    *,
    text: str | None = None,
    top: int = 20,
    out: PathLike | None = None,
    overwrite: bool = False,
    images: PathLike | None = None,
    allow_cut_short: bool = False,
    **options: Unpack[BankOptions],
) -> SearchJson:
    """Rank the rows that `predict` wrote by the likelihood of `where`, such as "hat or cap, not backpack".

    Or rank the images of the bank that the options name by how well they fit the phrase `text`. Footage has one
    match for each track, with its `video`, `track`, `start` and `end`, and is tracked first if no stage has run on it.
    Returns the `top` matches, each with its `image`, its `score` from 0 to 1 and the row's other columns.
    `matched` counts all that score over 0.5. If it is 0, nothing matches, and `matches` are only the nearest.
    `may_be_chance` says that a phrase has no more matches than words for something absent have.
    `out` is a .csv file of them, or an .html gallery of their crops. The gallery looks for relative paths under the
    folder `images`, or else under the current folder and beside the predictions.
    A file that lost frames or ends in mid-row is refused. With `allow_cut_short`, `cut_short` holds the cause instead.
    """
    names_a_bank = any(value for name, value in options.items() if name != "settings")
    is_by_text = text is not None and predictions is None and where is None
    if not (is_by_text or (predictions and where is not None and text is None and not names_a_bank)):
        raise AttrbankError("Search a file of predictions with --where, or a --dataset's bank with --text.")
    if top < 1:
        raise AttrbankError(f"--top is {top}, expected 1 or more.")
    output = Output.claim(out, "search", (".csv", ".html"), overwrite, predictions) if out else None
    gallery = output if output and output.suffix == ".html" else None
    if gallery and top > MOST_PICTURES:
        raise AttrbankError(f"A gallery holds up to {MOST_PICTURES:,} pictures. Lower --top, or write a .csv file.")
    if predictions:
        file, reading = Path(predictions).expanduser(), reading_settings("search", options.get("settings") or {})
        ranking = rank_file(file, str(where), top, allow_cut_short, reading)
        if gallery:
            _write_gallery(gallery, ranking, file, images)
    else:
        ranking = _by_text(str(text), top, output, options)
    if output and not gallery:
        output.write_csv(list(ranking.matches[0]), (csv_cells(match.values()) for match in ranking.matches))
    answer: SearchJson = {
        "query": ranking.query.wanted,
        "searched": ranking.searched,
        "matched": ranking.matched,
        "may_be_chance": ranking.may_be_chance,
        "matches": ranking.matches,
        "path": str(out) if out else None,
    }
    if ranking.cut_short:
        log.warning(f"{predictions} is cut short, so people may be missing ({ranking.cut_short}).")
        answer["cut_short"] = ranking.cut_short
    return answer


def _write_gallery(gallery: Output, ranking: Ranking, file: Path, images: PathLike | None) -> None:
    from attrbank.report.gallery import matched_pictures, render_gallery  # slow to import

    folders, receipt = [Path(images).expanduser()] if images else [Path(), file.parent], receipt_of(file)
    pictures = matched_pictures(ranking.matches, folders, receipt.images if receipt else {})
    gallery.write_text(render_gallery(ranking, file.name, pictures))


def _by_text(text: str, top: int, output: Output | None, options: BankOptions) -> Ranking:
    from attrbank.report.gallery import THUMBNAIL, render_gallery
    from attrbank.workflow.footage import by_track, first_bank_of_footage, places_of
    from attrbank.workflow.images import load_pictures
    from attrbank.workflow.text_search import rank_by_text

    request = parse_request(options)
    check_phrase(text, "--text")
    if first := first_bank_of_footage(request):
        bank, data = first
    else:
        choice = choose_bank(request)
        bank, data = choice.result, choice.data
    if output:
        check_output_beside(output.path, request, [bank])
    places = places_of(data, bank)
    ranking, rows = rank_by_text(bank, text, len(places) or top)
    if places:
        ranking, rows = by_track(ranking, rows, places, top)
    if output and output.suffix == ".html":
        if (pictures := load_pictures(data, bank)) is None:
            raise AttrbankError("A gallery needs the bank's images. Name their folder with --data, or write a .csv.")
        sources = {place: pictures.source(row, THUMBNAIL) for place, row in enumerate(rows)}
        output.write_text(render_gallery(ranking, bank.manifest.settings["data.name"], sources))
    return ranking
