"""Walking a cache for results. Only the resolver may import this, which `make lint` holds."""

import logging
from collections.abc import Iterator
from pathlib import Path

from attrbank.core.messages import AttrbankError, log
from attrbank.store.cache import DEMO_IMAGES, UNFINISHED, VIDEO_CROPS
from attrbank.store.kinds import KINDS, STAGES
from attrbank.store.result import MANIFEST, Result

SEARCH_DEPTH = 3


def result_folders(root: Path, kind: str | None = None) -> Iterator[Path]:
    """The folders with a manifest, among which all results of this kind are. A copied one may have any name."""
    skipped = {DEMO_IMAGES, VIDEO_CROPS}
    if kind in ("features", "model", "bank"):  # there may be thousands of heads
        skipped |= {stage.folder for stage in STAGES.values() if KINDS[stage.kind].upstream == "bank"}
    return _walk(root, skipped, SEARCH_DEPTH)


def finished_results(root: Path, kind: str | None = None, is_quiet: bool = False) -> list[Result]:
    """The readable results, oldest first. Of several copies, one is given."""
    found: dict[tuple[str, str], Result] = {}
    for folder in result_folders(root, kind):
        try:
            result = Result.open(folder)
        except AttrbankError as error:
            log.log(logging.DEBUG if is_quiet else logging.WARNING, f"Passing over a result. {error}")
            continue
        if kind in (None, result.manifest.kind):
            found.setdefault((result.key, result.manifest.digest), result)
    return sorted(found.values(), key=lambda result: (result.manifest.created, result.key))


def _walk(folder: Path, skipped: set[str], depth: int) -> Iterator[Path]:
    if (folder / MANIFEST).is_file():
        yield folder
    elif depth and folder.is_dir():
        for child in sorted(folder.iterdir()):
            if not (child.name.startswith(".") or child.name.endswith(UNFINISHED) or child.name in skipped):
                yield from _walk(child, skipped, depth - 1)
