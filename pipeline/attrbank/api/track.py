"""`track`: a video's people, as a file for other tools."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NotRequired

from attrbank.api.options import PathLike, StageJson, stage_json
from attrbank.api.outputs import Output
from attrbank.api.reading import reading_settings
from attrbank.core.messages import AttrbankError
from attrbank.core.text import VIDEO_SUFFIXES, is_url, is_video_name
from attrbank.data.sources.footage import DETECTOR_SETTINGS
from attrbank.footage.detector_files import DetectorChoice
from attrbank.footage.tracks import sightings_of, summary_of, write_mot
from attrbank.inference.predict import run_settings
from attrbank.resolve.request import cache_at, footage_settings
from attrbank.store.files import replacing
from attrbank.workflow.tracking import Finder


class TrackJson(StageJson):
    tracks: int
    frames: int
    seconds: float
    detected: int
    cut_short: NotRequired[str]


def track_video(
    video: PathLike,
    out: PathLike,
    *,
    detect: str | None = None,
    detector: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    cache: PathLike | None = None,
    device: str = "auto",
    precision: str = "auto",
    force: bool = False,
    overwrite: bool = False,
) -> TrackJson:
    """Find and follow the people in a video, or the class `detect`, and write MOTChallenge's text to `out`.

    `detector` is one of transformers' object detectors, by its name on the hub or its folder.
    Returns the `path` of `out`, the number of `tracks`, the video's `frames` and `seconds`, and the number of frames
    that were `detected` in. A video that is damaged is tracked up to there, and `cut_short` holds the cause.
    """
    file = Path(video).expanduser()
    if is_url(str(video)):
        raise AttrbankError("`track` takes a file. Record the stream first, or give it to `predict`.")
    if not (file.is_file() and is_video_name(file.name)):
        raise AttrbankError(f"{video} is no video file. Its name must end in {' '.join(VIDEO_SUFFIXES)}")
    output = Output.claim(out, "track", (".txt",), overwrite, file)
    stated = {**(settings or {}), **footage_settings({"detect": detect, "detector": detector})}
    choice = DetectorChoice.of(reading_settings("track", stated, DETECTOR_SETTINGS))
    tracks, reused = Finder(cache_at(cache), choice, run_settings(device, precision)).tracks(file, force)
    with replacing(output.path) as temporary:
        write_mot(temporary, sightings_of(tracks))
    output.record()
    summary = summary_of(tracks)
    answer: TrackJson = {
        **stage_json(tracks, reused),
        "path": str(out),
        "tracks": summary.tracks,
        "frames": summary.frames,
        "seconds": summary.seconds,
        "detected": summary.detected,
    }
    if summary.cut_short:
        answer["cut_short"] = summary.cut_short
    return answer
