"""The one way from a user's rows, in any format and in one file or one for each split, to a Dataset."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from itertools import compress
from pathlib import Path, PurePosixPath

import numpy as np
from msgspec.structs import replace as replace_settings

from attrbank.core.labels import LEAST_LABELS, SPLITS, TRAIN, has_label
from attrbank.core.messages import AttrbankError, listing, log
from attrbank.data.copies import numbered
from attrbank.data.dataset import Dataset
from attrbank.data.images import UnreadableImage, upright_size
from attrbank.data.paths import check_storable, find_file, images_under, locate_images, relative
from attrbank.data.published.common import groups_in_names
from attrbank.data.splits import split_in_name
from attrbank.data.tables.attributes import FoundLabels, LabelColumns
from attrbank.data.tables.columns import (
    ROLE_NAMES,
    canonical_key,
    find_roles,
    frame_column,
    frame_numbers,
    image_names,
    keys_of,
)
from attrbank.data.tables.discovery import split_files, split_of_column, with_found_splits
from attrbank.data.tables.formats.lists import read_list
from attrbank.data.tables.geometry import SAMPLED_PICTURES, Boxes, Size
from attrbank.data.tables.reading import labelled_rows, read_labels, read_rows
from attrbank.data.tables.roles import CAMERA_NAME, Roles, assign_roles
from attrbank.data.tables.sheets import Column, Sheet
from attrbank.data.text import read_lines
from attrbank.settings.schema import DataSettings

USUAL_TABLES = ("labels.csv", "labels.tsv", "labels.xlsx", "labels.parquet")
USUAL_LISTS = ("train_list.txt", "train.txt", "PETA_train_list.txt", "train_val.txt")
NOBODY = ("-1", "-1.0")  # as an identity or a track

Gather = Callable[[list[Column]], FoundLabels]


def read(root: Path, settings: DataSettings) -> Dataset:
    """Read a table, or a file of a registered format, with the splits that the user made."""
    file = find_file(root, settings.file, *USUAL_TABLES)
    return read_at(file, root, settings)


def read_at(path: Path, root: Path, settings: DataSettings) -> Dataset:
    """Read as `read` does, from this file, or from a folder with a file for each image or a folder for each class."""
    return _read_with_siblings(path, root, settings, lambda part: read_labels(part, settings))


def read_lists(root: Path, settings: DataSettings) -> Dataset:
    """Read a list file and those of the other splits."""
    file = find_file(root, settings.file, *USUAL_LISTS)
    names_files = [find_file(root, settings.names_file)] if settings.names_file else []
    names = read_lines(names_files[0], settings.encoding) if names_files else None
    dataset = _read_with_siblings(file, root, settings, lambda part: read_list(part, settings.encoding, names))
    groups = {name: dataset.groups[name] for name in dataset.exclusive}
    return replace(dataset, groups=groups, label_files=dataset.label_files + names_files)


def read_file(file: Path, root: Path, settings: DataSettings, needs_images: bool = True) -> Dataset:
    """Read this file alone. Without `needs_images`, image names stay as written, and are empty if it has none."""
    return to_dataset(read_rows(file, settings), root, settings, needs_images)


def to_dataset(
    sheet: Sheet, root: Path, settings: DataSettings, needs_images: bool, gather: Gather | None = None
) -> Dataset:
    """Interpret a sheet as `read_file` does. `gather` reads the labels where the attributes are known already."""
    return _dataset(assign_roles(sheet, settings), root, settings, [], needs_images, gather)


def _read_with_siblings(file: Path, root: Path, settings: DataSettings, rows_of: Callable[[Path], Sheet]) -> Dataset:
    """Read a file with the splits that the user made, be they other files, lists of images, or folders."""
    files = split_files(file) if settings.find_splits else {TRAIN: file}
    parts = {split: rows_of(part) for split, part in files.items()}
    roles = assign_roles(_concatenate(list(parts.values())), settings)
    if len(parts) > 1 and len(usable := _usable_parts(parts, roles, settings)) < len(parts):
        parts, roles = usable, assign_roles(_concatenate(list(usable.values())), settings)
    if len(parts) > 1:
        _check_same_labels(list(parts.values()), roles.learnt)
        log.info(f"Taking the splits from {', '.join(f'{part.file} ({SPLITS[s]})' for s, part in parts.items())}.")
    if (kept := labelled_rows(roles.sheet, settings)) is not roles.sheet:
        roles = assign_roles(kept, settings)
    dataset = _dataset(roles, root, settings, list(parts), needs_images=True, gather=None)
    if dataset.split is None and settings.find_splits:
        return with_found_splits(dataset, settings.encoding)
    return dataset


def _usable_parts(parts: dict[int, Sheet], roles: Roles, settings: DataSettings) -> dict[int, Sheet]:
    """Drop files that have no labels, as a competition's test file, or whose split the training file marks."""
    given, usable = _split(roles, settings, list(parts)), {}
    assert given is not None
    learnt = {column.name.casefold() for column in roles.learnt}
    for split, part in parts.items():
        has_labels = any(any(column.values) for column in part.columns if column.name.casefold() in learnt)
        if split != TRAIN and split in given[: len(parts[TRAIN])]:
            log.warning(f"Leaving out {part.file}, since {roles.sheet.file.name} has its own {SPLITS[split]} split.")
        elif split != TRAIN and not has_labels:
            log.warning(f"Leaving out {part.file}, which has none of the labels of {roles.sheet.file.name}.")
        else:
            usable[split] = part
    return usable


def _concatenate(parts: list[Sheet]) -> Sheet:
    """Match columns by name, in any order and letter case. Where a file lacks one, its cells are empty."""
    if len(parts) == 1:
        return parts[0]
    keyed = list(map(_by_key, parts))
    columns = []
    for position, key in enumerate(dict.fromkeys(key for columns in keyed for key in columns)):
        texts: dict[str, int] = {}
        codes = []
        for part, own in zip(parts, keyed, strict=True):
            values, old = (own[key].values, own[key].codes) if key in own else ([""], np.zeros(len(part), np.intp))
            codes.append(np.array([texts.setdefault(value, len(texts)) for value in values], np.int32)[old])
        found = [own[key] for own in keyed if key in own]
        tags = tuple(dict.fromkeys(tag for column in found for tag in column.declared_tags))
        columns.append(Column(found[0].name, position, list(texts), np.concatenate(codes), found[0].role, tags))
    return replace(
        parts[0],
        columns=columns,
        row_numbers=np.concatenate([part.row_numbers for part in parts]),
        parts=tuple(part.file for part in parts),
        origins=np.repeat(np.arange(len(parts)), list(map(len, parts))),
    )


def _by_key(sheet: Sheet) -> dict[tuple[str, int], Column]:
    seen: Counter[str] = Counter()
    keyed = {}
    for column in sheet.columns:
        name = column.name.casefold()
        keyed[name, seen[name]] = column
        seen[name] += 1
    return keyed


def _check_same_labels(parts: list[Sheet], learnt: list[Column]) -> None:
    """A column that one table lacks may mean no or unknown. A tool's export names only the attributes in use."""
    for part in parts if parts[0].unit == "row" else ():
        own = {column.name.casefold() for column in part.columns}
        if lacking := [column.name for column in learnt if column.name.casefold() not in own]:
            raise AttrbankError(
                f"{part.file} lacks these columns of the other splits: {', '.join(lacking)}. Add them, with 0 for no "
                "or empty for unknown, or list them in data.ignore_columns."
            )


def _dataset(
    roles: Roles, root: Path, settings: DataSettings, file_splits: list[int], needs_images: bool, gather: Gather | None
) -> Dataset:
    sheet, keys = roles.sheet, roles.keys
    if needs_images and not keys.keys() & {"image", "frame", "identity"}:
        raise AttrbankError(
            f"{sheet.file} has no image column among: {', '.join(column.name for column in sheet.columns[:12])}. "
            f"Call it {', '.join(ROLE_NAMES['image'][:3])} or filename, or name it with data.image_column."
        )
    roles.log_unlearnt()
    found = (gather or LabelColumns(sheet, settings).gather)(roles.learnt)
    boxes = roles.box.read(sheet) if roles.box else None
    identities, people = _identities(roles) if "identity" in keys else (None, [])
    dataset = Dataset(
        root=root,
        images=_image_names(roles),
        labels=found.labels,
        attributes=found.names,
        split=_split(roles, settings, file_splits),
        groups=groups_in_names(found.names) | found.exclusive,
        exclusive=list(found.exclusive),
        identities=identities,
        people=people,
        classes=np.array(keys_of(keys["class"]), object) if "class" in keys else None,
        boxes=None if boxes is None else boxes.edges.astype(np.float32),
        metadata={column.name: np.array(column.values, object)[column.codes] for column in roles.metadata},
        label_files=list(sheet.parts or [sheet.file]),
        columns=roles.describe(found.reasons),
    )
    if gather is None:
        dataset = _without_universal_tags(dataset, found.tags, settings)
    is_located = needs_images and bool(keys.keys() & {"image", "frame"})
    if is_located:
        dataset = replace(dataset, images=_locate(dataset, sheet, file_splits))
        check_storable([root.absolute(), *dataset.label_files, *dataset.images])
    if boxes is not None:
        dataset = replace(dataset, boxes=_boxes_on_images(dataset, boxes) if is_located else dataset.boxes)
        _check_not_empty(sheet, boxes)
    if not needs_images:
        return _with_videos(dataset, roles)
    if not is_located:
        return _spread_over_images(dataset, sheet, keys["identity"], settings)
    dataset = _with_videos(dataset, roles)
    if "frame" in keys:
        log.info(f"Taking frame {keys['frame'].texts()[0]} to be {dataset.path(0)}. CVAT counts frames from 0.")
    if "class" in keys and keys["class"].role:
        dataset = _without_bare_classes(dataset, roles.learnt)
    return _merge_repeated_rows(dataset, roles.learnt, settings)


def _image_names(roles: Roles) -> list[str]:
    if "image" in roles.keys:
        return image_names(roles.sheet, roles.keys["image"])
    if "frame" not in roles.keys:
        return [""] * len(roles.sheet)
    frames = frame_numbers(roles.sheet, roles.keys["frame"]).tolist()
    folders = [f"{Path(video).stem}/" if video else "" for video in _videos(roles)]
    return [f"{folder}frame_{frame:06d}" for folder, frame in zip(folders, frames, strict=True)]


def _videos(roles: Roles) -> list[str]:
    return _texts(roles, roles.video)


def _texts(roles: Roles, column: Column | None) -> list[str]:
    return column.texts() if column else [""] * len(roles.sheet)


def _with_videos(dataset: Dataset, roles: Roles) -> Dataset:
    """Add each row's video, frame and track, by which splits keep rows together."""
    frame = frame_column(roles.sheet)
    is_learnt = frame is not None and frame.position in {column.position for column in roles.learnt}
    frames = frame_numbers(roles.sheet, frame).tolist() if frame and not is_learnt else []
    videos = [canonical_key(video) for video in _videos(roles)]
    if frames and not any(videos):  # the frames of one camera in one folder are one video
        cameras = _texts(roles, roles.unlearnt(CAMERA_NAME))
        videos = [f"{camera}/{name.rpartition('/')[0]}" for camera, name in zip(cameras, dataset.images, strict=True)]
    tracks = []
    if roles.tracks:
        keys = ["" if key in NOBODY else key for key in keys_of(roles.tracks)]
        tracks = [key and f"{video}/{key}" for video, key in zip(videos, keys, strict=True)]
    return replace(dataset, videos=videos if any(videos) else [], frames=frames, tracks=tracks)


def _locate(dataset: Dataset, sheet: Sheet, file_splits: list[int]) -> list[str]:
    if sheet.origins is None:
        return locate_images(dataset.root, dataset.images, sheet.folder, split_in_name(sheet.file.stem))
    ends = np.cumsum(np.bincount(sheet.origins)).tolist()
    return [
        path
        for file, split, start, end in zip(sheet.parts, file_splits, [0, *ends], ends, strict=False)
        for path in locate_images(dataset.root, dataset.images[start:end], file.parent, split)
    ]


def _split(roles: Roles, settings: DataSettings, file_splits: list[int]) -> np.ndarray | None:
    """A split column divides the training file further. The rows of other files are of their file's split."""
    sheet, column, stated = roles.sheet, roles.keys.get("split"), bool(settings.split_column)
    if sheet.origins is None:
        return split_of_column(sheet, column, stated) if column else None
    split, first = np.array(file_splits, np.int8)[sheet.origins], np.flatnonzero(sheet.origins == 0)
    if column and set((own := column.take(first)).values) not in ({""}, {"0"}):
        split[first] = split_of_column(sheet, own, stated)
    return split


def _identities(roles: Roles) -> tuple[np.ndarray, list[str]]:
    """Return each row's identity as a number, and as a name that means the same in another table.

    An image with none is a person of its own, and -1 is no known person.
    """
    column, origins = roles.keys["identity"], roles.sheet.origins
    keys = keys_of(column)
    names, is_nobody = ["" if key in NOBODY else key for key in keys], [key in NOBODY for key in keys]
    if roles.tracks:  # trackers count anew in each video
        files, videos = [0] * len(keys) if origins is None else origins.tolist(), _videos(roles)
        keys = [key and f"{file}/{video}/{key}" for file, video, key in zip(files, videos, keys, strict=True)]
        names = [name and video and f"{video}/{name}" for video, name in zip(videos, names, strict=True)]
    numbers = numbered(key or row for row, key in enumerate(keys))
    return np.where(is_nobody, -1, numbers).astype(np.int32), names


def _check_not_empty(sheet: Sheet, boxes: Boxes) -> None:
    edges = boxes.edges
    empty = np.flatnonzero((edges[:, 2:] <= edges[:, :2]).any(axis=1)).tolist()
    sheet.refuse(
        [f"{sheet.place(row)}: the box {edges[row].tolist()} has no area" for row in empty],
        "If the last two numbers are a width and a height, add --set data.box_format=size.",
    )
    if whole := int(np.isnan(edges[:, 0]).sum()):
        log.info(f"{whole:,} rows of {sheet.file.name} have no box, and stand for their whole image.")


def _boxes_on_images(dataset: Dataset, boxes: Boxes) -> np.ndarray:
    """Return the boxes in the pixels of their images, which may be larger or smaller than the file states."""
    rows_of = defaultdict[str, list[int]](list)
    for row, name in enumerate(dataset.images):
        rows_of[name].append(row)
    sampled = set(list(rows_of)[:: len(rows_of) // SAMPLED_PICTURES + 1])
    edges, sizes, problems = boxes.edges.copy(), defaultdict[Size, list[int]](list), []
    for name, rows in rows_of.items():
        if name not in sampled and not boxes.needs_size(np.array(rows)):
            continue
        try:
            size = upright_size(dataset.root / name)
        except UnreadableImage as error:
            problems.append(f"{dataset.root / name}: {error}")
            continue
        edges[rows] = boxes.on_picture(np.array(rows), size, dataset.root / name)
        sizes[size] += rows
    if problems and boxes.in_shares:  # boxes in pixels stay as they are, and their images are reported later
        raise AttrbankError(
            listing("Boxes in shares need the sizes of their images, and these cannot be read:", problems)
        )
    boxes.check_form(sizes)
    if scaled := np.count_nonzero((abs(edges - boxes.edges) > 0).any(axis=1) & (not boxes.in_shares)):
        log.info(f"Scaling {scaled:,} boxes of {boxes.file.name}, which were drawn on pictures of another size.")
    return edges.astype(np.float32)


def _without_universal_tags(dataset: Dataset, tags: frozenset[str], settings: DataSettings) -> Dataset:
    """Drop the tags that every row has, such as `person`, unless the settings name them."""
    stated = {*settings.phrases, *(settings.attributes if isinstance(settings.attributes, list) else [])}
    stated |= {name for members in settings.groups.values() for name in members}
    is_universal = (dataset.labels[has_label(dataset.labels)] == 1).all(axis=0)
    dropped = [name for name in compress(dataset.attributes, is_universal) if name in tags - stated]
    if not dropped or len(dropped) == len(dataset.attributes) or len(dataset) < LEAST_LABELS:
        return dataset
    log.info(f"Leaving out these tags, which every picture has: {', '.join(dropped)}.")
    return dataset.take_attributes([name for name in dataset.attributes if name not in dropped])


def _without_bare_classes(dataset: Dataset, learnt: list[Column]) -> Dataset:
    """Drop boxes of a kind that has no attributes at all, as cars may be in a file of people."""
    assert dataset.classes is not None
    has_cell = np.any([np.array(list(map(bool, column.values)))[column.codes] for column in learnt], axis=0)
    labelled = set(dataset.classes[has_label(dataset.labels) & has_cell].tolist())
    kept = np.array([kind in labelled for kind in dataset.classes.tolist()])
    if kept.all():
        return dataset
    bare = ", ".join(sorted(set(dataset.classes[~kept].tolist())))
    log.info(f"Leaving out {np.count_nonzero(~kept):,} boxes of kinds that have no attributes: {bare}.")
    return dataset.take_images(np.flatnonzero(kept))


def _merge_repeated_rows(dataset: Dataset, learnt: list[Column], settings: DataSettings) -> Dataset:
    """Join the rows of a table that has one for each image and tag, and warn of other rows that disagree."""
    files = numbered(dataset.images)
    _, firsts = np.unique(files, return_index=True)
    if len(firsts) == len(dataset) or dataset.boxes is not None:
        return dataset
    differing = np.unique(files[(dataset.labels != dataset.labels[firsts][files]).any(axis=1)])
    names = [dataset.images[row] for row in firsts[differing]]
    if names and len(learnt) == 1 and settings.tags and dataset.labels.clip(0).sum(axis=1).max() == 1:
        labels = dataset.labels[firsts]
        np.maximum.at(labels, files, dataset.labels)
        log.info(f"Joining the tags of {len(dataset):,} rows into those of {len(firsts):,} images.")
        return replace(dataset.take_images(firsts), labels=labels)
    if names and len(learnt) == 1 and dataset.exclusive and not settings.categorical:
        raise AttrbankError(
            f"{dataset.label_files[0]} has {names[0]} in several rows, each with another {learnt[0].name}. If each row "
            "gives one tag, name the column in data.tags. If they are opinions of one category, in data.categorical."
        )
    if names:
        log.warning(listing("These images have several rows with different labels, and each row is used:", names))
    return dataset


def _spread_over_images(people: Dataset, sheet: Sheet, identity: Column, settings: DataSettings) -> Dataset:
    """Give the labels of a table with a row for each identity to each of that person's images."""
    keys, row_of = keys_of(identity), dict[str, int]()
    problems = sheet.problems(identity, [not canonical_key(value) for value in identity.values], "an identity")
    for row, key in enumerate(keys):
        if row_of.setdefault(key, row) != row and key:
            problems.append(f"{sheet.place(row)}, {identity.title}: {key!r} repeats {sheet.place(row_of[key])}")
    sheet.refuse(problems, "With no image column, each row must be one identity's labels. Or set data.image_column.")
    if settings.image_list:
        return _from_image_list(people, row_of, find_file(people.root, settings.image_list), settings)
    names = [relative(path, people.root) for path in images_under(people.root)]
    rows = _rows_of_images(names, row_of, split_in_name(sheet.file.stem))
    if not rows:
        raise AttrbankError(
            f"{sheet.file} has no image column, so its rows were taken as identities, but no image under {people.root} "
            f"is in a folder named {keys[0]} or is named {keys[0]}_*.jpg. Set data.image_column or data.image_list."
        )
    if strays := [name for name in names if name not in rows]:
        log.warning(listing("These images belong to no identity of the table:", strays))
    if unseen := [keys[row] for row in sorted(set(row_of.values()) - set(rows.values()))]:
        log.warning(listing("These identities of the table have no image:", unseen))
    return replace(people.take_images(np.array(list(rows.values()))), images=list(rows))


def _from_image_list(people: Dataset, row_of: dict[str, int], file: Path, settings: DataSettings) -> Dataset:
    reading = replace_settings(settings, sheet=None, ignore_columns=[], categorical=[])
    listed = read_rows(file, reading)
    roles = find_roles(listed, reading)
    if not {"image", "identity"} <= roles.keys():
        raise AttrbankError(f"data.image_list: {file} must have an image column and an identity column.")
    wrong = [canonical_key(value) not in row_of for value in roles["identity"].values]
    listed.refuse(listed.problems(roles["identity"], wrong, f"an identity of {people.label_files[0].name}"))
    dataset = people.take_images(np.array([row_of[key] for key in keys_of(roles["identity"])]))
    images = locate_images(people.root, image_names(listed, roles["image"]), file.parent)
    split = split_of_column(listed, roles["split"], bool(settings.split_column)) if "split" in roles else dataset.split
    return replace(dataset, images=images, split=split, label_files=[*people.label_files, file])


def _rows_of_images(names: list[str], row_of: dict[str, int], split: int | None) -> dict[str, int]:
    """Find the row of each image that has one, by its folder or the start of its name.

    A name such as 17.jpg may as well be a running number. It is taken for an identity in two cases: when no image
    was matched in the other ways, or when that person has no other image and it lies in a folder of matched ones.
    """
    sure, by_stem = {}, {}
    for name in names:
        path = PurePosixPath(name)
        folder, stem = canonical_key(path.parent.name), canonical_key(path.stem)
        starts = [canonical_key(start) for start in (path.stem.rpartition("_")[0], path.stem.partition("_")[0])]
        if folder not in row_of and stem in row_of:
            by_stem[name] = row_of[stem]
        elif key := next((key for key in (folder, *starts) if key in row_of), None):
            sure[name] = row_of[key]
    folders, shown = {name.rpartition("/")[0] for name in sure}, set(sure.values())
    if sure:
        by_stem = {n: row for n, row in by_stem.items() if row not in shown and n.rpartition("/")[0] in folders}
    elif len(set(by_stem.values())) < len(by_stem):
        by_stem = _of_one_split(by_stem, split)
    owners = sure | by_stem
    return {name: owners[name] for name in names if name in owners}


def _of_one_split(owners: dict[str, int], split: int | None) -> dict[str, int]:
    """cam_a/7.jpg and cam_b/7.jpg may be one person, but train/7.jpg and test/7.jpg only share a number."""
    named = {name: split_in_name(name.rpartition("/")[0]) for name in owners}
    if len(set(named.values())) == 1:
        log.warning("Images in several folders have the same name, and each is taken to show that identity.")
        return owners
    if split is None or split not in named.values():
        raise AttrbankError(
            "Images in the folders of several splits have the same names, and the table does not say which it labels. "
            "Name their folder with --data."
        )
    return {name: row for name, row in owners.items() if named[name] == split}
