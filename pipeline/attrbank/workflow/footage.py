"""What commands do with a bank whose pictures are crops of tracks: search it, add a video, and cut further crops."""

from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from attrbank.answers.file import AnswersFile
from attrbank.bank.reader import BankReader
from attrbank.core.labels import TRAIN, UNKNOWN
from attrbank.core.messages import AttrbankError
from attrbank.data.dataset import Dataset
from attrbank.data.sources.footage import DETECTOR_SETTINGS, footage_files
from attrbank.data.video_crops import CutFile, crop_name, cut_into, read_footage
from attrbank.inference.columns import END, IMAGE, START, TRACK
from attrbank.inference.search import MATCH_ABOVE, SCORE, Ranking
from attrbank.resolve.data_match import DataMatcher
from attrbank.resolve.datasets import cutting_of
from attrbank.resolve.request import Request
from attrbank.resolve.resolver import all_results
from attrbank.settings.values import Flat, to_settings, within
from attrbank.store.keys import differences
from attrbank.store.known_images import KnownImages
from attrbank.store.result import Result
from attrbank.workflow.banks import run_stages
from attrbank.workflow.datasets import prepare_dataset
from attrbank.workflow.images import locate_rows
from attrbank.workflow.tracking import finder

# A bank needs an attribute, and a search of footage that nobody has described reads only the bank's features.
STAND_IN = {"walking": "a person who is walking"}
FURTHER = ".further"


class Place(NamedTuple):
    """Where a crop was cut, and the track that it is of."""

    folder: Path
    footage: CutFile
    track: str


def first_bank_of_footage(request: Request) -> tuple[Result, DataMatcher] | None:
    """Make the bank of footage on which no stage has been run, and return it. Return None for any other request."""
    if request.bank or request.from_key or not (request.dataset and footage_files(request.settings().data)):
        return None
    wanted = within(request.stated, "data.name", *DETECTOR_SETTINGS)
    made = [bank.manifest for bank in all_results(request.cache, "bank") if not differences(bank.manifest, wanted)]
    if any(each.settings["data.phrases"] != STAND_IN for each in made):
        return None
    if not request.settings().data.phrases:
        unrecorded = AnswersFile(None, draft_of=request.answers)
        request = replace(request.describing(STAND_IN), answers=unrecorded, record=None)
    stages = run_stages(request, prepare_dataset(request, request.settings()), request.preset | request.recipe)
    return stages.snapshot.result, DataMatcher(request)


def places_of(data: DataMatcher, bank: Result) -> list[Place | None]:
    """Return the place of each of a bank's pictures that was cut from footage, or no entry at all if none was."""
    known = KnownImages.read(bank)
    if known is None or known.videos is None:
        return []

    @cache
    def by_name(folder: Path) -> dict[str, Place]:
        index = CutFile.read(folder)
        return {crop.name: Place(folder, index, crop.track) for crop in index.crops} if index else {}

    paths = [found and found[0].path(found[1]) for found in locate_rows(data, bank)]
    places = [by_name(path.parent).get(path.name) if path else None for path in paths]
    return places if any(places) else []


def by_track(ranking: Ranking, rows: list[int], places: list[Place | None], top: int) -> tuple[Ranking, list[int]]:
    """Pool a ranking of all crops. A track has the mean of their scores, and is shown by the best of them."""
    members = defaultdict[object, list[int]](list)
    for rank, row in enumerate(rows):
        members[(place.footage.source, place.track) if (place := places[row]) else row].append(rank)
    scores = {ranks[0]: np.mean([ranking.matches[rank][SCORE] for rank in ranks]) for ranks in members.values()}
    best, matches = sorted(scores, key=lambda rank: -scores[rank])[:top], []
    for rank in best:
        place = places[rows[rank]]
        span = place and place.footage.tracks.get(place.track)
        matches.append(
            {
                IMAGE: ranking.matches[rank][IMAGE],
                SCORE: round(float(scores[rank]), 6),
                "video": place and _from_here(Path(place.footage.file)),
                TRACK: place and place.track,
                START: span and span.start,
                END: span and span.end,
            }
        )
    matched = sum(float(score) > MATCH_ABOVE for score in scores.values())
    return replace(ranking, searched=len(members), matched=matched, matches=matches), [rows[rank] for rank in best]


def _from_here(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def read_new_footage(request: Request, bank: BankReader, source: Path, stated: Flat) -> Dataset | None:
    """Cut the crops of what `bank add` was given, by the bank's own detector unless another is `stated`.

    Return None if it is no footage. A folder of pictures is footage only where a class to find is stated.
    """
    named = stated | {"data.file": str(source.absolute())}
    if not (files := footage_files(to_settings(named).data)):
        if stated.keys() & {"data.boxes", "data.detector"}:
            raise AttrbankError(f"--boxes and --detector are for a video that is added, and {source} is none.")
        return None
    inherited = {} if "data.boxes" in stated else within(bank.result.manifest.settings, *DETECTOR_SETTINGS)
    settings = to_settings(within(request.stated, "run") | inherited | named)
    cutting = cutting_of(request.answers, finder(request, settings))
    found, attributes = (
        read_footage(request.crops_folder(settings.data), files, settings.data, cutting),
        bank.meta.attributes,
    )
    return replace(found, attributes=attributes, labels=np.full((len(found), len(attributes)), UNKNOWN, np.int8))


def further_crops(data: DataMatcher, bank: Result) -> list[Path]:
    """Cut more crops of the tracks that lie wholly in train, and return their files."""
    places, held_out = places_of(data, bank), set[tuple[int, str]]()
    for place, split in zip(places, BankReader(bank).split.tolist(), strict=False):
        if place and split != TRAIN:
            held_out.add((place.footage.source, place.track))
    tracks, indexes = defaultdict[Path, set[str]](set), dict[Path, CutFile]()
    for place in filter(None, places):
        if (place.footage.source, place.track) not in held_out and place.track in place.footage.tracks:
            tracks[place.folder].add(place.track)
            indexes[place.folder] = place.footage
    files = []
    for folder, index in indexes.items():
        paths = {
            cut: folder / FURTHER / crop_name(cut) for track in tracks[folder] for cut in index.tracks[track].spare
        }
        cut_into(index, {cut: path for cut, path in paths.items() if not path.exists()})
        files += sorted(filter(Path.exists, paths.values()))
    return files
