"""The matches of a search as one self-contained page of crops."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from attrbank.core.messages import AttrbankError, listing, log
from attrbank.core.text import is_video_name
from attrbank.core.version import VERSION
from attrbank.data.images import UnreadableImage, cropped, open_rgb
from attrbank.data.sources.video import UnreadableVideo, video_frames
from attrbank.data.tables.codings import as_number
from attrbank.data.tables.sheets import plain_name
from attrbank.execution.progress import Progress
from attrbank.inference.columns import BOX, CUT_SHORT, END, IMAGE, SECONDS, START, attribute_of
from attrbank.inference.search import MATCH_ABOVE, SCORE, Match, Ranking
from attrbank.report.pictures import data_url, render_page
from attrbank.store.files import file_digest

THUMBNAIL = (160, 240)
TITLES = dict.fromkeys(("confidence", "conf", "inputscore"), "detector's confidence")
_UNNAMED = re.compile(r"field \d+")  # MOTChallenge's last columns


def render_gallery(ranking: Ranking, searched: str, pictures: Mapping[int, str]) -> str:
    """Render matches as HTML. `searched` names what they are from, and `pictures` has data URLs by their places."""
    cards = [_card(match, ranking, pictures.get(place)) for place, match in enumerate(ranking.matches)]
    longest = max((len(term) for card in cards for term in card["terms"]), default=0)
    return render_page("gallery.html", longest=longest, ranking=ranking, file=searched, cards=cards, version=VERSION)


def _card(match: Match, ranking: Ranking, picture: str | None) -> dict[str, Any]:
    probabilities = {name: value for column, value in match.items() if (name := attribute_of(column))}
    hidden = {IMAGE, SCORE, CUT_SHORT, *BOX, *probabilities, *filter(attribute_of, match)}
    has_times = all(isinstance(match.get(name), int | float) for name in (START, END))
    times = {"seen": f"{match[START]:,.1f} to {match[END]:,.1f} s"} if has_times else {}
    hidden |= {START, END} if has_times else set()
    return {
        "picture": picture,
        "image": match.get(IMAGE, ""),
        "score": match[SCORE],
        "is_match": match[SCORE] > MATCH_ABOVE,
        "terms": {
            (name if is_wanted else f"not {name}"): probabilities[name] if is_wanted else 1 - probabilities[name]
            for name, is_wanted in ranking.query.wanted.items()
            if name in probabilities
        },
        "columns": times
        | {
            TITLES.get(plain_name(name), name): value
            for name, value in match.items()
            if name not in hidden and not _UNNAMED.fullmatch(name) and _is_telling(value)
        },
    }


def _is_telling(value: Any) -> bool:
    """Trackers write -1 for nothing."""
    return value not in ("", None) and as_number(str(value)) != -1


def matched_pictures(matches: list[Match], folders: Sequence[Path], digests: Mapping[str, str]) -> dict[int, str]:
    """Return a data URL by the place of each match whose picture can be read. Each file is read once.

    Their paths may start from `folders`, and `digests` has the starts of the files'.
    """
    by_file: dict[str, dict[int, Match]] = defaultdict(dict)
    for place, match in enumerate(matches):
        by_file[str(match.get(IMAGE, ""))][place] = match
    pictures, problems = {}, []
    for name, wanted in by_file.items():
        try:
            path = _located(name, folders)
            if name in digests and not file_digest(path).startswith(digests[name]):
                raise UnreadableImage("it is no longer the file that the predictions are for")
            frames = _video_frames(path, wanted) if is_video_name(name) else zip(wanted, repeat(open_rgb(path)))
            for place, frame in frames:
                pictures[place] = _thumbnail(frame, wanted[place])
        except (UnreadableImage, UnreadableVideo) as error:
            problems.append(f"{name}: {error}")
    if problems:
        heading = f"{len(matches) - len(pictures):,} matches have no picture. --images names the folder of their paths."
        log.warning(listing(heading, problems))
    return pictures


def _located(name: str, folders: Sequence[Path]) -> Path:
    try:
        found = sorted({(folder / name).resolve() for folder in folders if (folder / name).is_file()})
    except OSError as error:
        raise UnreadableImage(error.strerror) from error
    if len(found) > 1:
        raise AttrbankError(f"{name} could be {found[0]} or {found[1]}. Name the folder it starts from with --images.")
    if not found:
        raise UnreadableImage("there is no such file")
    return found[0]


def _video_frames(path: Path, wanted: dict[int, Match]) -> Iterator[tuple[int, Image.Image]]:
    """Find the matches' frames by their time, since files of boxes count them from 0 or from 1."""
    places = defaultdict(list)
    for place, match in wanted.items():
        places[match.get(SECONDS)].append(place)
    if not all(isinstance(seconds, int | float) for seconds in places):
        raise UnreadableVideo(f"its rows need the column {SECONDS}, which `predict` wrote")
    with Progress(f"Reading {path.name}", None, "frames") as bar:
        for frame in video_frames(path):
            yield from ((place, frame.image()) for place in places.pop(frame.seconds, ()))
            bar.update()
            if not places:
                return
    raise UnreadableVideo(f"it has no frame at {next(iter(places))} seconds")


def _thumbnail(frame: Image.Image, match: Match) -> str:
    box = [match[edge] for edge in BOX if isinstance(match.get(edge), int | float)]
    return data_url(ImageOps.contain(cropped(frame, box) if len(box) == 4 else frame, THUMBNAIL))
