"""Formats with a file for each image. A folder of such files is read as one sheet."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import TypeVar

import numpy as np

from attrbank.core.messages import AttrbankError, listing, log
from attrbank.data.images import is_image_name
from attrbank.data.paths import is_users_folder, relative, walk
from attrbank.data.splits import SPLIT_NAMES
from attrbank.data.tables.formats.registry import BOX_ROLES, LabelFile, Record, reading_as, sheet_of_records
from attrbank.data.tables.formats.unread import refuse_unread, unread_format
from attrbank.data.tables.sheets import Sheet

LABEL_FOLDERS = re.compile(r"labels?|annotations?|annots?|anns?|xmls?|jsons?", re.IGNORECASE)
_IMAGE_FOLDERS = re.compile(r"(jpeg|png)?images?|imgs?", re.IGNORECASE)
_OF_NO_IMAGE = re.compile(r"readme.*|licen[cs]e.*|\w*classes|class_names|labels|labelmap|notes|trainval")

Content = TypeVar("Content")
Reader = Callable[["LabelFolder"], Sheet]


@dataclass(frozen=True)
class PerImageFormat:
    name: str
    suffix: str
    fits: Callable[[LabelFile], bool]
    read: Reader


_FORMATS: list[PerImageFormat] = []


def register_per_image(name: str, suffix: str, fits: Callable[[LabelFile], bool]) -> Callable[[Reader], Reader]:
    """Register the decorated function as the reader of a folder of such files. `fits` judges one by its `start`."""

    def decorate(read: Reader) -> Reader:
        _FORMATS.append(PerImageFormat(name, suffix, fits, read))
        return read

    return decorate


def per_image_names() -> str:
    return ", ".join(form.name for form in _FORMATS)


def per_image_format(file: LabelFile) -> PerImageFormat | None:
    """Return the file's format, if it holds the labels of one image."""
    forms = (form for form in _FORMATS if file.path.suffix.lower() == form.suffix and form.fits(file))
    return next((form for form in forms if not unread_format(file)), None)


@dataclass(frozen=True)
class LabelFolder:
    """The files of one format at `path`, which is their folder or the only one of them."""

    path: Path
    encoding: str
    form: PerImageFormat
    files: list[Path]  # those that fit the format, and any others with its suffix in the same folders
    fitting: set[Path]
    _images: dict[Path, dict[str, list[Path]]] = field(default_factory=dict)  # by folder of labels, and stem

    @property
    def base(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    def read(self) -> Sheet:
        return self.form.read(self)

    def parsed(self, parse: Callable[[LabelFile], Content]) -> Iterator[tuple[Path, Content]]:
        """Yield each file with what `parse` makes of it.

        A file that does not look like the format is parsed too if an image has its name, so that damage is reported.
        """
        strays = []
        for path in self.files:
            file = LabelFile(path, self.encoding)
            refuse_unread(file)
            if path in self.fitting or self._images_named_like(path):
                with reading_as(path, self.form.name):
                    content = parse(file)
                yield path, content
            elif file.start.strip() and not _is_of_no_image(path):
                strays.append(str(path))
        if strays:
            log.warning(listing(f"Passing over these files, which are not {self.form.name}:", strays))

    def image_of(self, file: Path, written: str | None = None) -> str:
        """Return the image of a label file, from `base`: that of its name, or else the one `written` in it."""
        written = PureWindowsPath(written or "").as_posix()
        named = [
            path for path in self._images_named_like(file.with_name(Path(written).name or file.name)) if path.is_file()
        ]
        named = [path for path in named if path.name.casefold() == Path(written).name.casefold()]
        named = [file.parent / written] if is_image_name(written) and (file.parent / written).is_file() else named
        same_stem = self._images_named_like(file)
        if named and any(map(named[0].samefile, same_stem)):
            same_stem = []
        if len(found := [*named[:1], *same_stem]) > 1:
            raise AttrbankError(f"{file} could hold the labels of {found[0]} or of {found[1]}. Rename or move one.")
        if found:
            return relative(found[0], self.base)
        steps = [step for step in file.parent.relative_to(self.base).parts if not LABEL_FOLDERS.fullmatch(step)]
        return "/".join([*steps, Path(written).name or file.stem])

    def sheet(self, found: Iterable[tuple[Path, list[Record]]], unit: str, roles: Mapping[str, str]) -> Sheet:
        """Build the sheet of each file's records. Messages then name a row by its file."""
        files, records = [], []
        for file, own in found:
            files += [relative(file, self.base)] * len(own)
            records += own
        if any(record.get("track") not in (None, "") for record in records):
            _name_videos(records)
        sheet = sheet_of_records(self.path, records, unit, {**roles, **BOX_ROLES})
        return replace(sheet, row_files=np.array(files, object))

    def _images_named_like(self, file: Path) -> list[Path]:
        if file.parent not in self._images:
            by_stem = self._images[file.parent] = defaultdict(list)
            for folder in (file.parent, *_image_folders(file.parent)):
                for image in sorted(path for path in folder.iterdir() if is_image_name(path.name)):
                    by_stem[image.stem.casefold()].append(image)
        stem = Path(file.stem).stem if is_image_name(file.stem) else file.stem  # as in a.jpg.json
        return self._images[file.parent].get(stem.casefold(), [])


def _is_of_no_image(file: Path) -> bool:
    return file.stem.casefold() in SPLIT_NAMES or bool(_OF_NO_IMAGE.fullmatch(file.stem.casefold()))


def _image_folders(labels: Path) -> list[Path]:
    """Return images/train for labels/train, or JPEGImages for Annotations, where there is one."""
    labels = labels.absolute()
    for step in (labels, labels.parent):
        if LABEL_FOLDERS.fullmatch(step.name):
            beside = [folder for folder in sorted(step.parent.iterdir()) if _IMAGE_FOLDERS.fullmatch(folder.name)]
            return [
                folder / labels.relative_to(step) for folder in beside if (folder / labels.relative_to(step)).is_dir()
            ]
    return []


def _name_videos(records: list[Record]) -> None:
    """A tracker counts anew in each video, whose frames' names differ only in their last number."""
    videos = [re.sub(r"[-_ ]?\d+(\.\w+)?$", "", record["image"]) or "." for record in records]
    if len(set(videos)) > 1:
        for record, video in zip(records, videos, strict=True):
            record.setdefault("video", video)


def find_label_folder(path: Path, encoding: str) -> LabelFolder | None:
    """Find the files for single images in a folder or below it. A file is taken alone."""
    suffixes = tuple(form.suffix for form in _FORMATS)
    under = (
        parent / name
        for parent, names in walk(path, is_users_folder)
        for name in names
        if name.lower().endswith(suffixes)
    )
    files = [path] if path.is_file() else list(under)
    fitting = defaultdict[PerImageFormat, set[Path]](set)
    for file in files:
        if form := per_image_format(LabelFile(file, encoding)):
            fitting[form].add(file)
    if len(fitting) > 1:
        examples = " and ".join(f"{form.name}, as in {min(own)}," for form, own in fitting.items())
        raise AttrbankError(f"{path} has files of {examples} which may differ. Name the folder of one kind.")
    for form, own in fitting.items():
        folders = {file.parent for file in own}
        beside = [file for file in files if file.parent in folders and file.suffix.lower() == form.suffix]
        return LabelFolder(path, encoding, form, beside, own)
    return None
