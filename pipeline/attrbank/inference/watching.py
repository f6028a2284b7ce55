"""A model on people as they are followed: each track's pooled logits, its way past a line, and its alert."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import compress
from typing import Any

import numpy as np

from attrbank.data.images import UnreadableImage, cropped
from attrbank.data.sources.files import Crop
from attrbank.execution.workers import batched
from attrbank.footage.drawing import Drawing
from attrbank.footage.following import Look
from attrbank.footage.tracker import LONGEST_STEP, Subject
from attrbank.footage.zones import Crossing, Line, Zone, check_in_frame
from attrbank.inference.columns import DIRECTION, TRACK
from attrbank.inference.predict import BATCH_SIZE, Origin, Runner
from attrbank.inference.query import Query
from attrbank.inference.records import Group

RECENT_SECONDS = 1.0  # the time constant of the average of logits that an alert goes by

Alert = dict[str, Any]


@dataclass(frozen=True)
class AlertRule:
    query: Query
    after: float  # seconds
    send: Callable[[Alert], None]


@dataclass
class _Person:
    """What is known of a track, from the frames in which it stood within the zone."""

    crossing: Crossing | None
    group: Group | None = None
    latest: np.ndarray | None = None  # the logits of its last crop
    recent: np.ndarray | None = None  # their running average
    matched: float | None = None  # for how many seconds it has fitted the alert's query, if it does
    has_alerted: bool = False


@dataclass
class Watch:
    """It holds only the people who are in view, so it may run for ever."""

    runner: Runner
    zone: Zone | None = None
    line: Line | None = None
    rule: AlertRule | None = None
    drawing: Drawing | None = None
    batch_size: int = BATCH_SIZE
    is_live: bool = False
    alerted: int = 0
    crossed: Counter[str] = field(default_factory=Counter)

    @property
    def shapes(self) -> list[Zone | Line]:
        return [shape for shape in (self.zone, self.line) if shape is not None]

    def groups(self, name: str, looks: Iterable[Look], cells: Mapping[str, str]) -> Iterator[Group]:
        """Yield each track of one video as it ends, with these `cells`. Ctrl-C ends a live one, and all its tracks."""
        people: dict[Subject, _Person] = {}
        with suppress(*[KeyboardInterrupt] * self.is_live):
            for number, look in enumerate(looks):
                for shape in self.shapes if number == 0 else ():
                    check_in_frame(shape, look.image.size)
                self._see(name, look, people)
                for subject in look.ended:
                    yield from self._finished(subject, people.pop(subject), cells)
        for subject, person in people.items():
            yield from self._finished(subject, person, cells)

    def _see(self, name: str, look: Look, people: dict[Subject, _Person]) -> None:
        within = {}
        for subject in look.seen:
            person = people.setdefault(subject, _Person(Crossing(self.line) if self.line else None))
            if person.crossing:
                person.crossing.step(subject.box)
            if self.zone is None or self.zone.holds(subject.box):
                within[subject] = person
            else:
                person.matched = None
        self._predict(look, {each: one for each, one in within.items() if look.has_changed or one.latest is None})
        captions = {}
        for subject, person in within.items():
            if person.latest is None:
                continue
            origin = Origin(name, Crop(tuple(subject.box.tolist()), look.frame.index + 1), look.frame.seconds)
            person.group = person.group or Group.starting_with(origin, np.zeros(len(person.latest)))
            step = min(max(look.frame.seconds - (person.group.end or 0), 0), LONGEST_STEP)
            person.group.add(origin, person.latest, TRACK)
            if self.rule and not person.has_alerted:
                self._check(self.rule, origin, subject, person, step)
            if self.drawing:
                found = self.runner.predictions(person.group.logits[None])
                captions[subject] = list(compress(found.attributes, found.decisions[0]))
        if self.drawing:
            self.drawing.add(look, captions)

    def _predict(self, look: Look, people: Mapping[Subject, _Person]) -> None:
        crops = []
        for subject, person in people.items():
            with suppress(UnreadableImage):  # a tracker's guess outside the frame
                crops.append((person, self.runner.bundle.pixels(cropped(look.image, subject.box))))
        for batch in batched(crops, self.batch_size):
            for (person, _), logits in zip(batch, self.runner.logits([each for _, each in batch])[0], strict=True):
                person.latest = logits

    def _check(self, rule: AlertRule, origin: Origin, subject: Subject, person: _Person, step: float) -> None:
        """Send a track's one alert, once it has fitted the query for long enough."""
        assert person.latest is not None and person.group is not None
        earlier = person.latest if person.recent is None else person.recent
        person.recent = person.latest + math.exp(-step / RECENT_SECONDS) * (earlier - person.latest)
        found = self.runner.predictions(person.recent[None])
        if not rule.query.holds(dict(zip(found.attributes, found.decisions[0].tolist(), strict=True))):
            person.matched = None
            return
        person.matched = 0 if person.matched is None else round(person.matched + step, 3)
        if not subject.name or person.matched < rule.after:
            return
        person.has_alerted, self.alerted = True, self.alerted + 1
        probabilities = dict(zip(found.attributes, found.probabilities[0].astype(float).round(6).tolist(), strict=True))
        alert = {
            "alert": str(rule.query),
            "video": origin.image,
            TRACK: subject.name,
            "start": person.group.start,
            "seconds": origin.seconds,
            "box": subject.box.tolist(),
            "probabilities": {name: probabilities[name] for name in rule.query.wanted},
            "unchecked": [name for name in rule.query.wanted if name in self.runner.bundle.meta.unchecked],
        }
        rule.send(alert | ({"time": datetime.now(UTC).isoformat(timespec="seconds")} if self.is_live else {}))

    def _finished(self, subject: Subject, person: _Person, cells: Mapping[str, str]) -> Iterator[Group]:
        if subject.name and person.group:
            person.group.columns = {**cells, TRACK: subject.name}
            if person.crossing:
                person.group.columns[DIRECTION] = person.crossing.direction
                self.crossed[person.crossing.direction] += 1
            yield person.group
