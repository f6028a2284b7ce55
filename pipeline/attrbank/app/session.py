"""All that one run of the app holds, behind one lock."""

import io
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from attrbank.app.activity import Activity
from attrbank.app.jobs import Job, Kind
from attrbank.app.lessons import Lesson
from attrbank.app.loading import Loader, Ready
from attrbank.app.project import Project, Standing
from attrbank.app.teacher import Teacher, Tile, answered_tiles, matches
from attrbank.core.labels import TRAIN
from attrbank.core.messages import AttrbankError
from attrbank.core.phrases import check_phrase
from attrbank.curation.choices import Question
from attrbank.data.images import UnreadableImage
from attrbank.footage.moments import write_moment
from attrbank.resolve.datasets import record_of
from attrbank.resolve.resolver import parse_request
from attrbank.store import files
from attrbank.workflow.footage import STAND_IN
from attrbank.workflow.stages import METHODS

KEPT_LESSONS = 4
LARGEST_PICTURE = (320, 480)


class Session:
    def __init__(self, options: Mapping[str, Any], folder: Path) -> None:
        """Check the options, record their phrases, and start loading. `folder` takes files that the page fetches."""
        request = parse_request(options)
        if request.answers.path is None:
            raise AttrbankError("The app saves each answer as it is given, so it cannot run with --no-answers.")
        stated = request.settings().data
        self.options: dict[str, Any] = {**options, "describe": None, "settings": request.assigned}
        self.folder = folder
        request = request if stated.phrases else request.describing(STAND_IN)
        settings = request.settings()
        if settings.stage1.method != "queries":
            raise AttrbankError("The app reads phrases, which this recipe cannot. Leave out --config.")
        METHODS["queries"].check(settings)
        record = request.record or record_of(request, settings)
        self.project = Project(record, settings)
        self.project.record_phrases(stated.phrases, stated.exclusive)
        self.ready: Ready | None = None
        self.reading: Activity | None = None  # of the text tower
        self._lessons: dict[tuple[Question, tuple[str, ...]], Lesson] = {}
        self._jobs: dict[Kind, tuple[Job, Activity, tuple[int, Any]]] = {}
        self._turn = threading.Lock()
        self.loading = Activity(Loader(request, settings, self._publish))

    def close(self) -> None:
        for activity in filter(None, [self.loading, self.reading, *(each[1] for each in self._jobs.values())]):
            activity.stop()

    def _publish(self, ready: Ready) -> None:
        self.ready = ready
        self.reading = self.reading or Activity(self._load_text_tower)

    def _load_text_tower(self, activity: Activity) -> None:
        activity.step = "Loading the text encoder"
        self.project.reader.vector(self.project.settings.data.plain_phrase)

    def state(self) -> dict[str, Any]:
        """Return what is ready, the questions with their counts of answers, and how the jobs stand."""
        loading, ready, reading = self.loading.as_json(), self.ready, self.reading
        with self._turn:
            standing = self.project.standing(ready.crops) if ready else None
            jobs = {kind: _job_json(*each, standing) for kind, each in self._jobs.items()}
        return {
            "name": self.project.settings.data.name,
            "key": files.json_digest([str(self.project.file.folder), self.project.record.key]),
            "loading": loading,
            "reading": reading.as_json() if reading else None,
            "ready": ready.count if ready else 0,
            "can_search": bool(reading and not reading.is_running and not reading.error),
            "can_teach": bool(ready and ready.has_splits),
            "has_tracks": bool(ready and ready.crops.dataset.tracks),
            "questions": _questions_json(standing) if standing else [],
            "jobs": jobs,
        }

    def matches(self, phrase: str, count: int) -> dict[str, Any]:
        check_phrase(phrase, "This phrase")
        ready, read = self._ready(), self.project.reader.vector
        return matches(ready, read(phrase), read(self.project.settings.data.plain_phrase), count)

    def describe(self, name: str, phrase: str | None, is_exclusive: bool) -> None:
        with self._turn:
            if self._has_running_job():  # it records the phrases that it began with, which would undo this
                raise AttrbankError("Phrases cannot change while an export or an audit is being made.")
            self.project.describe(self._ready().crops, name, phrase, is_exclusive)

    def answer(self, attribute: str, values: Mapping[str, str], replacing: Mapping[str, str]) -> list[str]:
        with self._turn:
            return self.project.answer(self._ready(with_splits=True).crops, attribute, values, replacing)

    @contextmanager
    def teacher(self, attribute: str) -> Iterator[Teacher]:
        with self._turn:
            ready = self._ready(with_splits=True)
            standing = self.project.standing(ready.crops)
            yield Teacher(self.project, ready, standing, self._lesson(ready, standing, standing.question(attribute)))

    def given(self, attribute: str, start: int, count: int) -> dict[str, Any]:
        """Return a page of the answers that stand, the newest first."""
        with self._turn:
            standing = self.project.standing(self._ready(with_splits=True).crops)
            question, labels = standing.question(attribute), standing.labels
            rows = np.flatnonzero(standing.is_answered(question))
            turns = self.project.turns(question, labels.pictures[rows])
            tiles = answered_tiles(standing, question, rows[np.argsort(-turns, kind="stable")].tolist())
        return {"tiles": tiles[start : start + count], "total": len(tiles)}

    def suspects(self, attribute: str) -> list[Tile]:
        """Return what the last audit doubts, unless it has been answered again since."""
        with self._turn:
            standing = self.project.standing(self._ready(with_splits=True).crops)
            question = standing.question(attribute)
            if "audit" not in self._jobs:
                return []
            job, _, (answers, _) = self._jobs["audit"]
            rows = [standing.crops.row_of(picture) for picture, name in job.suspects if name in question.attributes]
            rows = list(dict.fromkeys(rows))
            turns = self.project.turns(question, standing.labels.pictures[rows], since=answers)
            return answered_tiles(standing, question, np.compress(turns < 0, rows).tolist())

    def start_job(self, kind: Kind) -> None:
        with self._turn:
            if self.loading.is_running or self._has_running_job():
                raise AttrbankError("Other work is under way. Try again when it has finished.")
            standing = self.project.standing(self._ready(with_splits=True).crops)
            if not standing.data.phrases:
                raise AttrbankError("Keep a phrase as an attribute first.")
            stated = {f"data.{name}": getattr(standing.data, name) for name in ("phrases", "groups", "exclusive")}
            job = Job(kind, self.options | {"settings": self.options["settings"] | stated}, self.folder / kind)
            self._jobs[kind] = job, Activity(job), (standing.answers, standing.data)

    def file_of(self, kind: Kind) -> Path:
        if kind not in self._jobs or not (file := self._jobs[kind][0].file):
            raise AttrbankError("That has not been made yet.")
        return file

    def picture(self, picture_id: str) -> bytes:
        """Return a crop as a JPEG."""
        crops = self._ready().crops
        try:
            image = crops.dataset.image(crops.row_of(picture_id))
        except UnreadableImage as error:
            raise AttrbankError(f"This picture can no longer be read: {error}.") from error
        image.thumbnail(LARGEST_PICTURE)
        image.save(file := io.BytesIO(), "JPEG", quality=90)
        return file.getvalue()

    def moment(self, picture_id: str) -> Path:
        """Return an MP4 of the seconds around a crop of a video."""
        crops = self._ready().crops
        row = crops.row_of(picture_id)
        path, clip = crops.dataset.path(row), self.folder / f"{crops.id_of(row)}.mp4"
        footage = crops.footage_of(row)
        if footage is None:
            raise AttrbankError("This crop was not cut from a video.")
        if not clip.exists():
            with files.replacing(clip) as temporary:
                write_moment(footage, next(crop for crop in footage.crops if crop.name == path.name), temporary)
        return clip

    def _has_running_job(self) -> bool:
        return any(activity.is_running for _, activity, _ in self._jobs.values())

    def _ready(self, with_splits: bool = False) -> Ready:
        ready = self.ready
        if ready is None or (with_splits and not ready.has_splits):
            raise AttrbankError(self.loading.error or "The pictures are still being read. Try again in a moment.")
        return ready

    def _lesson(self, ready: Ready, standing: Standing, question: Question) -> Lesson:
        """Return a question's lesson. The latest few are kept."""
        key = question, tuple(standing.phrases(question))
        lesson = self._lessons.pop(key, None)
        if lesson is None or lesson.learner.images is not ready.images:
            vectors = self.project.vectors(list(key[1]))
            lesson = Lesson(ready, question, vectors[:-1], vectors[-1])
        self._lessons = dict([*self._lessons.items(), (key, lesson)][-KEPT_LESSONS:])
        return lesson


def _questions_json(standing: Standing) -> list[dict[str, Any]]:
    is_train, questions = standing.crops.split == TRAIN, []
    for question in dict.fromkeys(standing.questions.values()):
        is_answered = standing.is_answered(question)
        described = zip(question.attributes, standing.phrases(question), strict=True)
        entry = {
            "name": question.name,
            "choices": question.choices,
            "attributes": [{"name": name, "phrase": phrase} for name, phrase in described],
            "taught": int(np.count_nonzero(is_answered & is_train)),
            "held_out": int(np.count_nonzero(is_answered & ~is_train)),
        }
        questions.append(entry)
    return questions


def _job_json(job: Job, activity: Activity, began: tuple[int, Any], standing: Standing | None) -> dict[str, Any]:
    progress = activity.as_json()
    file = job.file and {"name": job.file.name, "bytes": job.file.stat().st_size}
    is_outdated = standing is None or began != (standing.answers, standing.data)
    return {**progress, "file": file, "remarks": job.remarks, "is_outdated": is_outdated}
