"""A video's tracks as a cached result that resumes, and as MOTChallenge's text. It imports without torch."""

import io
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, cast

import msgspec
import numpy as np
from PIL import Image

from attrbank.core.messages import AttrbankError, log
from attrbank.data.sources.video import count_frames, video_frames
from attrbank.execution.progress import Progress
from attrbank.footage.detections import Detections, Detector
from attrbank.footage.detector_files import DetectorChoice
from attrbank.footage.following import Following
from attrbank.footage.tracker import Subject, Track
from attrbank.settings.schema import Settings
from attrbank.store.cache import Cache
from attrbank.store.files import write_json
from attrbank.store.keys import draft_manifest
from attrbank.store.result import Inputs, Manifest, Result

# The boxes that were detected, as rows of float32: the frame from 0, the track from 1, four edges and the score.
SIGHTINGS, COLUMNS = "sightings.f32", 7
SUMMARY = "tracks.json"


class Summary(msgspec.Struct, frozen=True):
    tracks: int
    frames: int
    seconds: float
    detected: int  # frames
    cut_short: str | None


def tracks_draft(video_digest: str, choice: DetectorChoice, precision: str) -> Manifest:
    """Return the manifest of a video's tracks, which depend on its content, the detector's, and the precision."""
    return draft_manifest("tracks", Settings(), Inputs(weights=choice.digest, images=video_digest, precision=precision))


def obtain_tracks(
    cache: Cache, video: Path, draft: Manifest, open_detector: Callable[[], Detector], force: bool = False
) -> tuple[Result, bool]:
    """Return a video's tracks, and whether they were cached. The detector is opened only if a frame needs it."""

    def build(output: Path, scratch: Path) -> None:
        following, paths = Following(video_frames(video)), defaultdict[Subject, list[list[float]]](list)
        with (
            _journalled(open_detector, scratch / "detections.jsonl") as detector,
            (output / SIGHTINGS).open("wb") as file,
            Progress(f"Tracking {video.name}", count_frames(video), "frames") as bar,
        ):
            for look in following.looks(detector):
                for track in cast(list[Track], look.seen):
                    paths[track].append([look.frame.index, 0, *track.box, track.score])
                for ended in look.ended:
                    _write_track(file, ended, paths.pop(ended))
                bar.update(len(look.passed) + 1)
            for ended, path in paths.items():
                _write_track(file, ended, path)
        if not following.count:
            raise AttrbankError(f"{video} cannot be read: {following.cut_short}.")
        counts = following.tracker.count, following.count, following.seconds, following.detected
        write_json(output / SUMMARY, Summary(*counts, following.cut_short))

    result, reused = cache.produce(draft, build, force)
    if cause := summary_of(result).cut_short:
        log.warning(f"{video} is tracked only in part: {cause}.")
    return cache.hold(result), reused


def _write_track(file: BinaryIO, track: Subject, path: list[list[float]]) -> None:
    if track.name:
        rows = np.array(path, "<f4")
        rows[:, 1] = int(track.name)
        file.write(rows.tobytes())


@contextmanager
def _journalled(open_detector: Callable[[], Detector], path: Path) -> Iterator[Detector]:
    """Give a detector that writes down its boxes, and first gives back those that an interrupted run wrote down.

    Decoding and tracking are cheap and always come out the same, so they are simply done again.
    """
    if path.exists():
        log.info("Resuming with the boxes that an interrupted run found.")

    def detect(image: Image.Image) -> Detections:
        line = file.readline()
        if line.endswith(b"\n"):
            with suppress(msgspec.DecodeError):
                boxes, scores = msgspec.json.decode(line)
                return Detections(np.reshape(boxes, (-1, 4)), np.array(scores))
        file.truncate(file.seek(-len(line), io.SEEK_CUR))  # a line that a kill cut off
        found = open_detector()(image)
        file.write(msgspec.json.encode([found.boxes.tolist(), found.scores.tolist()]) + b"\n")
        file.flush()
        return found

    path.touch()
    try:
        with path.open("rb+") as file:
            yield detect
    finally:
        if not path.stat().st_size:
            path.unlink()


def summary_of(tracks: Result) -> Summary:
    """Return what is known of a video that was tracked."""
    return tracks.read_json(SUMMARY, Summary)


def sightings_of(tracks: Result) -> np.ndarray:
    """Return the detected boxes, with the columns of SIGHTINGS. Each track's are together, and in order of time."""
    return np.frombuffer(tracks.read(SIGHTINGS), "<f4").reshape(-1, COLUMNS).astype(float).round(3)


def filled_in(sightings: np.ndarray) -> np.ndarray:
    """Return a row for each frame of each track, in order of frame, with straight lines between the sightings."""
    tracks = [np.empty((0, COLUMNS))]
    for rows in np.split(sightings, np.flatnonzero(np.diff(sightings[:, 1])) + 1) if len(sightings) else ():
        frames = np.arange(rows[0, 0], rows[-1, 0] + 1)
        tracks.append(np.column_stack([frames, *(np.interp(frames, rows[:, 0], each) for each in rows.T[1:])]))
    rows = np.concatenate(tracks)
    return rows[np.lexsort((rows[:, 1], rows[:, 0]))]


def write_mot(path: Path, sightings: np.ndarray) -> None:
    """Write tracks as MOTChallenge's text: frame from 1, track, left, top, width, height, score, and three of -1."""
    rows = filled_in(sightings)
    rows[:, 0] += 1
    rows[:, 4:6] -= rows[:, 2:4]
    np.savetxt(path, rows, "%d,%d,%.1f,%.1f,%.1f,%.1f,%.3f,-1,-1,-1")
