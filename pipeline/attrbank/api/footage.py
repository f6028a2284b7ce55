"""The part of `predict` that finds people: in whole photos, in videos and in a live stream."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from msgspec.structs import replace as with_fields

from attrbank.api.outputs import Output
from attrbank.core.messages import AttrbankError, log
from attrbank.core.text import is_video_name
from attrbank.data.images import UnreadableImage, open_rgb
from attrbank.data.sources.files import Frame, Inputs, Unread, files_of
from attrbank.data.sources.footage import NOTHING, footage_files
from attrbank.data.sources.tracked import given_tracks
from attrbank.data.sources.video import count_frames, video_frames
from attrbank.execution.progress import Progress
from attrbank.footage.detections import Detector
from attrbank.footage.drawing import Drawing
from attrbank.footage.following import Following, Look
from attrbank.footage.stream import LiveStream
from attrbank.inference.columns import DIRECTION, TRACK
from attrbank.inference.predict import Origin, Stream
from attrbank.inference.records import Group
from attrbank.inference.watching import Alert, Watch
from attrbank.settings.schema import DataSettings
from attrbank.store.files import replacing

CONFIDENCE = "confidence"


class FootageJson(TypedDict):
    seconds: NotRequired[float]
    line: NotRequired[dict[str, int]]
    alerted: NotRequired[int]
    alerts_per_hour: NotRequired[float]
    alerts: NotRequired[list[Alert]]
    stream: NotRequired[dict[str, int]]


def videos_among(paths: Sequence[Path], settings: DataSettings) -> list[Frame]:
    """Return the videos that the inputs name, or none if they are pictures. A mixture is refused."""
    files, has_pictures = list[Frame](), False
    for path in paths if settings.detect != NOTHING else ():
        if path.is_dir():
            scenes = footage_files(with_fields(settings, file=str(path.absolute())))
            own = [Frame(str(file), file) for file in (path / each.relative_to(path.absolute()) for each in scenes)]
        else:
            listed = files_of(path, settings, has_boxes=False, wants_videos=False)
            own = list(listed.frames) if listed.has_video else []
        files += [file for file in own if is_video_name(file.name)]
        has_pictures = has_pictures or not own or not all(is_video_name(file.name) for file in own)
    if files and has_pictures:
        raise AttrbankError("A video gives a row for each track, and a picture does not. Predict for them apart.")
    return files


def with_people(inputs: Inputs, detector: Detector) -> Inputs:
    """Give each photo a crop for each box that the detector finds in it."""

    def frames() -> Iterator[Frame]:
        has_any = False
        for photo in inputs.frames:
            try:
                found = zip(*detector(open_rgb(photo.source)), strict=True) if isinstance(photo.source, Path) else None
            except UnreadableImage:  # which is reported when it is decoded
                found = None
            whole = photo.crops[0]
            crops = [
                replace(whole, box=tuple(box.tolist()), columns={**whole.columns, CONFIDENCE: f"{score:g}"})
                for box, score in found or ()
            ]
            if found is None or crops:
                has_any = True
                yield photo if found is None else replace(photo, crops=crops)
        if not has_any:
            raise AttrbankError("The detector finds nobody. Try a lower score, such as --set data.least_confidence=0.5")

    return replace(inputs, frames=frames(), columns=list(dict.fromkeys([*inputs.columns, CONFIDENCE])), has_boxes=True)


@dataclass
class Footage:
    """One pass of a `watch` over videos or a live stream. The boxes are a `detector`'s, or else those of a file."""

    sources: Sequence[Frame] | LiveStream
    watch: Watch
    stream: Stream  # which counts the crops and the failures
    detector: Detector | None
    box_file: Path | None
    settings: DataSettings
    drawn: Output | None
    tracks: int = 0
    seconds: float = 0

    @property
    def inputs(self) -> Inputs:
        """What the output's columns follow from."""
        listed = [] if isinstance(self.sources, LiveStream) else self.sources
        columns = [TRACK, *[DIRECTION] * bool(self.watch.line), *(name for f in listed for name in f.crops[0].columns)]
        return Inputs(iter(listed), list(dict.fromkeys(columns)), True, True, True)

    def groups(self, on_group: Callable[[Group], None]) -> Iterator[Group]:
        """Yield each track as it ends. Any drawn video is whole after the last."""
        with ExitStack() as stack:
            if self.drawn:
                drawing = Drawing(stack.enter_context(replacing(self.drawn.path)), self.watch.shapes)
                self.watch.drawing = stack.enter_context(closing(drawing))
            for group in self._of_stream(self.sources) if isinstance(self.sources, LiveStream) else self._of_files():
                self.tracks += 1
                self.stream.predicted += group.crops
                on_group(group)
                yield group
        if self.drawn:
            self.drawn.record()

    def summary(self) -> FootageJson:
        watch = self.watch
        answer: FootageJson = {"seconds": round(self.seconds, 3)}
        if watch.line:
            answer["line"] = {direction: watch.crossed[direction] for direction in watch.line.directions}
        if watch.rule:
            answer["alerted"] = watch.alerted
            answer["alerts_per_hour"] = round(3600 * watch.alerted / self.seconds, 1) if self.seconds else 0.0
        if isinstance(live := self.sources, LiveStream):
            answer["stream"] = {"frames": live.received, "dropped": live.dropped, "reopened": live.reopened}
        return answer

    def _of_stream(self, live: LiveStream) -> Iterator[Group]:
        assert self.detector
        log.info(f"Watching {live.name}. Ctrl-C ends it.")
        frames: Any = iter(live)
        with closing(frames):
            following = Following(frames)
            yield from self.watch.groups(live.name, following.looks(self.detector), {})
        self.seconds = following.seconds
        if not following.count:
            raise KeyboardInterrupt  # nothing else ends a stream quietly before its first frame

    def _of_files(self) -> Iterator[Group]:
        assert not isinstance(self.sources, LiveStream)
        for file in self.sources:
            assert isinstance(file.source, Path)
            following = Following(video_frames(file.source))
            yield from self.watch.groups(file.name, self._looks(file.source, following), file.crops[0].columns)
            self.seconds += following.seconds
            if following.cut_short:
                self.stream.skip(Origin(file.name, file.crops[0]), Unread(following.cut_short))
        if not self.seconds and self.stream.failed:
            raise AttrbankError("No video could be read, so nothing was written.")

    def _looks(self, video: Path, following: Following) -> Iterator[Look]:
        if self.box_file:
            tracked = given_tracks(video, self.box_file, self.settings)
            looks = following.given_looks({frame.index: boxes for frame, boxes in tracked})
        else:
            assert self.detector
            looks = following.looks(self.detector)
        with Progress(f"Watching {video.name}", count_frames(video), "frames") as bar:
            for look in looks:
                yield look
                bar.update(len(look.passed) + 1)
