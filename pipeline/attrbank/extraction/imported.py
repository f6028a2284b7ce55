"""Users' arrays in .npy, .npz, Zarr or text files as a feature source: checked, and lined up with their labels."""

import hashlib
import shlex
import shutil
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

import numpy as np

from attrbank.bank.format import FLOAT16_MAX, Quantiser
from attrbank.core.labels import SPLITS, TEST, TRAIN, UNUSED, VAL, check_names
from attrbank.core.messages import AttrbankError, listing, log
from attrbank.data.copies import linked, name_digest, numbered, without_styles
from attrbank.data.dataset import Dataset
from attrbank.data.images import is_image_name
from attrbank.data.load import check_labels, finish_dataset, shaped
from attrbank.data.paths import PathIndex, without_extension
from attrbank.data.published.common import numbered_attributes
from attrbank.data.splits import Content, flagged_splits, parse_splits
from attrbank.data.tables import reader as table
from attrbank.data.tables.codings import CODINGS, cell_label, numeric_labels
from attrbank.data.tables.columns import ROLE_NAMES
from attrbank.data.tables.sheets import TABLE_SUFFIXES, plain_name
from attrbank.data.text import check_size, read_lines
from attrbank.execution.workers import usable_cores
from attrbank.extraction.sources import ProbedSource
from attrbank.settings.schema import DataSettings
from attrbank.store.files import json_digest, writing_npy
from attrbank.store.result import Inputs

PIECE_BYTES = 2**25

ROLES = ("labels", "logits", "split", "identities", "names", "images")

SMALLEST_STEP = float(np.finfo(np.float16).smallest_subnormal)
RELATIVE_STEP = float(np.finfo(np.float16).eps)
FEWEST_LEVELS = 64

LABEL_TABLE_SUFFIXES = (*TABLE_SUFFIXES, ".json", ".jsonl", ".ndjson", ".xml")
LEAST_PROBABILITY = 1e-7
_ROW = ""  # no column of metadata has this name


def pieces(array: np.ndarray, multiple: int = 1) -> Iterator[slice]:
    """Slice an array's rows into parts of about PIECE_BYTES, each a `multiple` of rows long."""
    rows = PIECE_BYTES // max(1, int(np.prod(array.shape[1:])) * 4)
    rows = max(1, rows // multiple) * multiple
    return (slice(start, start + rows) for start in range(0, array.shape[0], rows))


def members(source: str) -> list[str]:
    """The names of the arrays in an .npz file or a Zarr group; none for any other source."""
    path = Path(source).expanduser()
    if path.is_file() and path.suffix.lower() == ".npz" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return [name.removesuffix(".npy") for name in archive.namelist()]
    if path.is_dir():
        import zarr

        try:
            return sorted(zarr.open_group(str(path), mode="r").array_keys())
        except (ValueError, OSError):
            return []
    return []


def _file_and_member(source: str) -> tuple[str, str | None]:
    file, colon, member = source.rpartition(":")
    return (file, member) if colon and not Path(source).expanduser().exists() else (source, None)


def open_array(source: str, role: str, spill: Path) -> np.ndarray:
    """The array in `source`, or in `source:NAME`, mapped from disk. `role` is the name to look for in an archive."""
    file, member = _file_and_member(source)
    path, names = Path(file).expanduser(), members(file)
    if not path.exists():
        raise AttrbankError(f"The {role} file {source} does not exist.")
    if names:
        member = member or (names[0] if len(names) == 1 else role)
        if member not in names:
            raise AttrbankError(f"{file} has no array {member}; it has {', '.join(names)}. Name one as {file}:NAME.")
    try:
        array = _load(path, member, spill / f"{role}.npy")
    except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
        raise AttrbankError(
            f"Cannot read the {role} from {source}: {error} Expected an array of numbers or text in .npy, .npz or Zarr."
        ) from error
    if not array.ndim:
        raise AttrbankError(f"The {role} in {source} is a single value, expected an array.")
    return array


def _load(path: Path, member: str | None, copy: Path) -> np.ndarray:
    if path.is_dir():
        import zarr

        stored = zarr.open_array(str(path / (member or "")), mode="r")
        if stored.dtype.kind not in "biuf":
            return np.array(np.asarray(stored[:]).tolist())
        # Copied once, since each attribute would otherwise decode every chunk again.
        with writing_npy(copy, stored.shape, stored.dtype.str) as file:
            for part in pieces(stored, stored.chunks[0]):  # type: ignore[arg-type]
                file.write(np.asarray(stored[part]).tobytes())
    elif member:
        with zipfile.ZipFile(path) as archive, archive.open(f"{member}.npy") as packed, copy.open("wb") as file:
            shutil.copyfileobj(packed, file)
    elif path.suffix.lower() == ".txt":
        return np.loadtxt(path, np.float32, ndmin=2, encoding="utf-8-sig")
    else:
        copy = path
    return np.lib.format.open_memmap(copy, mode="r")


@dataclass(frozen=True)
class Given:
    sources: dict[str, str]  # by role; `paths` is an array of the archive that lists images under another name
    stated: frozenset[str]  # the roles that an option named
    count: int  # the features' rows
    spill: Path

    @classmethod
    def of(cls, features: str, stated: dict[str, str], count: int, spill: Path) -> "Given":
        features, member = _file_and_member(features)
        bundled = [name for name in members(features) if name != member]
        sources = {role: f"{features}:{role}" for role in ROLES if role in bundled}
        if paths := [name for name in bundled if plain_name(name).removesuffix("s") in ROLE_NAMES["image"]]:
            sources["paths"] = f"{features}:{paths[0]}"
        flags = [name for name in bundled if flagged_splits(name)]
        if flags and "split" not in sources | stated and not (member and "labels" in stated):
            raise AttrbankError(
                f"{features} has the array {flags[0]}, which may give the splits. If it does, add "
                f"--split {shlex.quote(f'{features}:{flags[0]}')}. If not, name features and labels as FILE:NAME."
            )
        return cls(sources | stated, frozenset(stated), count, spill)

    def values(self, role: str) -> np.ndarray:
        source = self.sources[role]
        if role not in ("labels", "logits") and Path(source).suffix.lower() == ".txt":
            return np.array(read_lines(Path(source)))
        values = open_array(source, role, self.spill)
        return values.astype(str) if values.dtype.kind == "S" else values

    def per_row(self, role: str) -> np.ndarray | None:
        values = self.values(role) if role in self.sources else None
        if values is not None and len(values) != self.count:
            raise AttrbankError(f"The features have {self.count:,} rows, but the {role} have {len(values):,}.")
        return values

    def texts(self, role: str) -> list[str]:
        values = self.values(role) if role == "names" else self.per_row(role)
        assert values is not None
        return values.astype(str).ravel().tolist()

    def names_are_images(self, attributes: int) -> bool:
        """An archive's `names` may be one for each row."""
        is_bundled = "names" in self.sources and "names" not in self.stated
        return is_bundled and len(self.values("names")) == self.count != attributes

    def image_names(self, attributes: int) -> list[str] | None:
        roles = ["images", "paths", *(["names"] if self.names_are_images(attributes) else [])]
        return next((self.texts(role) for role in roles if role in self.sources), None)

    def split(self) -> np.ndarray | None:
        """From names, from 0, 1 and 2, or from true and false under a name that says of which split."""
        values = self.per_row("split")
        if values is None:
            return None
        source, cells = self.sources["split"], values.ravel().tolist()
        answers = {cell: cell_label(str(cell), "0/1") for cell in set(cells)}
        if set(answers.values()) != {0, 1} and values.dtype != bool:
            return parse_splits(cells, source)
        is_true = np.array([answers[cell] for cell in cells], np.intp)
        name = Path(source).stem if Path(source).expanduser().exists() else source.rpartition(":")[2]
        if flagged := flagged_splits(name):
            log.info(f"Taking true in {source} for {SPLITS[flagged[1]]}, and false for {SPLITS[flagged[0]]}.")
            return np.array(flagged, np.int8)[is_true]
        is_numbered = all(str(cell) in ("0", "1", "0.0", "1.0") for cell in answers)
        if not is_numbered or is_true.mean() > 0.5:
            raise AttrbankError(
                f"The split in {source} has two values, and does not say whether true or 1 means train. Call the array "
                f"or its file is_train, is_val or is_test, or write train, val and test, or {TRAIN}, {VAL} and {TEST}."
            )
        return is_true.astype(np.int8)


def _rescaling(low: np.ndarray, high: np.ndarray) -> Quantiser | None:
    """What brings each dimension within -1 to 1, or None where float16 holds the features as they are.

    It does not if any is too large, or if most dimensions span few of its steps, being tiny or far from 0.
    """
    half_span, peak = high / 2 - low / 2, np.maximum(-low, high)
    levels = 2 * (half_span / np.maximum(peak * RELATIVE_STEP, SMALLEST_STEP))[half_span > 0]
    if peak.max() <= FLOAT16_MAX and not (len(levels) and np.median(levels) < FEWEST_LEVELS):
        return None
    return Quantiser(np.where(half_span > 0, half_span, 1).astype(np.float32), low + half_span, "float16")


class ImportedSource(ProbedSource):
    """`matrix` is (rows, M) or (rows, attributes, M), and `rows` has its row for each image of `dataset`."""

    def __init__(self, dataset: Dataset, matrix: np.ndarray, rows: np.ndarray, logits: np.ndarray | None) -> None:
        self.dataset, self.matrix, self.rows, self.logits = dataset, matrix, rows, logits
        self.dim, self.is_shared = matrix.shape[-1], matrix.ndim == 2
        self.digest, self.low, self.high = self._scan()

    def features(self, attribute: int, images: np.ndarray) -> np.ndarray:
        rows = self.rows[images]
        return np.asarray(self.matrix[rows] if self.is_shared else self.matrix[rows, attribute], np.float32)

    def quantiser(self, dataset: Dataset, dtype: str) -> Quantiser:
        rescaled = _rescaling(self.low, self.high) if dtype == "float16" else None
        own, shape = rescaled or Quantiser.spanning(self.low, self.high, dtype), (len(dataset.attributes), self.dim)
        return Quantiser(np.broadcast_to(own.scale, shape), np.broadcast_to(own.offset, shape), dtype)

    @property
    def inputs(self) -> Inputs:
        """`images` is equal for two imports of the same labelled images, whatever their features and folders."""
        names = [without_extension(PureWindowsPath(name).name) for name in self.dataset.images]
        data = self.dataset.digest_with(json_digest([self.digest, self.dataset.images]))
        return Inputs(data=data, images=self.dataset.digest_with(json_digest(names)))

    def _scan(self) -> tuple[str, np.ndarray, np.ndarray]:
        """One pass over the features: their digest, and each dimension's range in train. Refuses NaN and infinity."""
        is_train = np.zeros(len(self.matrix), bool)
        is_train[self.rows[self.dataset.split == TRAIN]] = True
        digest = hashlib.sha256(repr(self.matrix.shape).encode() + self.rows.tobytes())
        low = np.full(self.matrix.shape[1:], np.inf, np.float32)
        high = -low
        for part in pieces(self.matrix):
            values = _finite(self.matrix[part], "features", part.start)
            digest.update(values.tobytes())
            if is_train[part].any():
                low = np.minimum(low, values[is_train[part]].min(axis=0))
                high = np.maximum(high, values[is_train[part]].max(axis=0))
        digest.update(b"" if self.logits is None else self.logits.tobytes())
        return digest.hexdigest(), low, high


def _finite(values: np.ndarray, role: str, first_row: int = 0) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise AttrbankError(f"The {role} are of type {values.dtype}, expected numbers.")
    with np.errstate(over="ignore"):
        values = np.asarray(values, np.float32)
    if not np.isfinite(values).all():
        row, *rest = place = np.argwhere(~np.isfinite(values))[0].tolist()
        raise AttrbankError(
            f"The {role} hold {values[tuple(place)]} in row {first_row + row} (from 0), at {rest}. "
            "Every value must be a finite float32."
        )
    return values


def open_features(
    features: str, sources: dict[str, str], settings: DataSettings, labelled: Dataset | None, spill: Path
) -> ImportedSource:
    """`sources` maps ROLES to files. With a `labelled` data set, labels come from there instead."""
    matrix = open_array(features, "features", spill)
    if matrix.ndim not in (2, 3) or not matrix.size:
        raise AttrbankError(f"The features have shape {matrix.shape}, expected N × M or N × C × M.")
    given = Given.of(features, sources, len(matrix), spill)
    if labelled is None:
        dataset, rows = _own_labels(given, settings, matrix)
    else:
        dataset, rows = _labels_of_dataset(given, labelled)
    logits, count = given.per_row("logits"), len(dataset.attributes)
    if matrix.ndim == 3 and matrix.shape[1] != count:
        raise AttrbankError(f"The features are for {matrix.shape[1]} attributes, but the labels have {count}.")
    if logits is not None and logits.shape[1:] != (count,):
        raise AttrbankError(f"The logits have shape {logits.shape}, expected {(len(matrix), count)}.")
    if not len(dataset.indices("train")):
        raise AttrbankError("No row is in the train split, so there is nothing to bank.")
    return ImportedSource(
        _with_digests(dataset), matrix, rows, None if logits is None else _as_logits(_finite(logits, "logits"))[rows]
    )


def _with_digests(dataset: Dataset) -> Dataset:
    """Where all its pictures are at hand, answers know the bank's rows by those, and not by their names."""
    digests = dataset.digests or (dataset.read_files(usable_cores())[0] if dataset.path(0).is_file() else [])
    return replace(dataset, digests=digests if all(digests) else [])


def _as_logits(values: np.ndarray) -> np.ndarray:
    """No classifier's logits all lie between 0 and 1, and as logits they would say yes to everything."""
    if values.min() < 0:
        return values
    if values.max() > 1:
        raise AttrbankError(
            "No logit is below 0, so the model would say yes to everything. "
            "Give logits, or probabilities from 0 to 1, and not percentages or scores."
        )
    log.warning("The logits all lie between 0 and 1, so they are taken as probabilities and turned into logits.")
    probabilities = values.astype(np.float64).clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    return (np.log(probabilities) - np.log1p(-probabilities)).astype(np.float32)


def _own_labels(given: Given, settings: DataSettings, features: np.ndarray) -> tuple[Dataset, np.ndarray]:
    """Labels from a table or from arrays, and the row of the features for each."""
    if "labels" not in given.sources:
        raise AttrbankError("Give the labels with --labels, or a data set with --dataset and --images.")
    is_table = Path(given.sources["labels"]).suffix.lower() in LABEL_TABLE_SUFFIXES
    whole, rows = _from_table(given, settings) if is_table else (_from_array(given, settings), np.arange(given.count))
    if (split := given.split()) is not None:
        whole = replace(whole, split=split[rows])
    if (identities := given.per_row("identities")) is not None:
        whole = replace(whole, identities=identities.ravel()[rows])
    images = given.texts("images") if "images" in given.sources else None
    names = whole.images if images is None else [images[row] for row in rows]
    tagged = replace(whole, metadata=whole.metadata | {_ROW: np.arange(len(whole))})
    tagged = shaped(replace(tagged, images=[name or str(row) for row, name in enumerate(names)]), settings)
    check_labels(tagged, settings)
    content = None if settings.protocol == "published" else _content(tagged.images, features, rows)
    dataset = finish_dataset(tagged, settings, content)
    order = dataset.metadata.pop(_ROW)
    if dataset.attributes != whole.attributes and (features.ndim == 3 or "logits" in given.sources):
        raise AttrbankError("data.attributes cannot pick among per-attribute features or logits. Use refit.attributes.")
    return replace(dataset, images=[names[row] for row in order]), rows[order]


def _content(names: list[str], features: np.ndarray, rows: np.ndarray) -> Content:
    """Names stand for the files, so that two models' features of the same images are split alike."""
    stems = [without_extension(PureWindowsPath(name).name) for name in names]
    files = list(map(name_digest, stems if len(set(stems)) == len(set(names)) else names))
    digests = [hashlib.sha256(row.tobytes()).digest() for part in pieces(features) for row in features[part]]
    return Content(files, linked(without_styles(numbered(digests)[rows])), np.full(len(rows), UNUSED, np.int8))


def _from_table(given: Given, settings: DataSettings) -> tuple[Dataset, np.ndarray]:
    file = Path(given.sources["labels"])
    dataset = _named(table.read_file(file, file.parent, settings, needs_images=False), given)
    if dataset.images[0] and (images := given.image_names(len(dataset.attributes))):
        return _matched(dataset, images, str(file))
    if len(dataset) != given.count:
        raise AttrbankError(f"The features have {given.count:,} rows, but the labels have {len(dataset):,}.")
    if dataset.images[0]:
        log.info(f"Taking the features to be in the order of {file.name}. With --images they are matched by name.")
    return dataset, np.arange(given.count)


def _from_array(given: Given, settings: DataSettings) -> Dataset:
    file, values = Path(given.sources["labels"]), given.per_row("labels")
    assert values is not None
    if values.ndim > 2 or values.dtype.kind not in "biuf":
        raise AttrbankError(f"The labels are {values.dtype} of shape {values.shape}, expected N × C numbers.")
    values = values.reshape(given.count, -1)
    check_size(file, *values.shape)
    names = given.texts("names") if "names" in given.sources else numbered_attributes(values.shape[1])
    if len(names) != values.shape[1]:
        raise AttrbankError(f"There are {len(names)} names, but the labels have {values.shape[1]} columns.")
    if settings.empty == "no":
        values = np.nan_to_num(values, nan=next(iter(CODINGS[settings.coding])), posinf=np.inf, neginf=-np.inf)
    return Dataset(file.parent, [""] * given.count, numeric_labels(values, names, file, settings.coding), names)


def _labels_of_dataset(given: Given, dataset: Dataset) -> tuple[Dataset, np.ndarray]:
    if stated := [f"--{role}" for role in ("split", "identities") if role in given.stated]:
        raise AttrbankError(f"--dataset gives the splits and identities. Drop {' and '.join(stated)}, or use --labels.")
    if unused := [role for role in ("labels", "split", "identities") if role in given.sources]:
        log.warning(f"The data set's labels and splits are used, and not the {', '.join(unused)} beside the features.")
    images = given.image_names(len(dataset.attributes))
    if images is None:
        raise AttrbankError("With --dataset, --images must list the image of each row of the features, one a line.")
    return _matched(_named(dataset, given), images, "the data set")


def _named(dataset: Dataset, given: Given) -> Dataset:
    """Labels that have names, in the order of `names`, which is that of the logits. Wholly new names replace them."""
    if "names" not in given.sources or given.names_are_images(len(dataset.attributes)):
        return dataset
    names = given.texts("names")
    if len(names) == len(dataset.attributes) and set(names).isdisjoint(dataset.attributes):
        new = dict(zip(dataset.attributes, names, strict=True))
        log.info(listing("Renaming the attributes in their order:", [f"{old}: {name}" for old, name in new.items()]))
        groups = {group: [new[name] for name in members] for group, members in dataset.groups.items()}
        return replace(dataset, attributes=names, groups=groups)
    check_names(names, dataset.attributes, "--names")
    return dataset if names == dataset.attributes else dataset.take_attributes(names)


def _matched(dataset: Dataset, images: list[str], among: str) -> tuple[Dataset, np.ndarray]:
    """The images of a data set that have features, and their rows, matched by path or else by file name."""
    known = dataset.images
    if is_image_name(images[0]) != is_image_name(known[0]):
        images, known = list(map(without_extension, images)), list(map(without_extension, known))
    index = PathIndex(known)
    if len(images) == len(known) and all(row in index.find(image) for row, image in enumerate(images)):
        return dataset, np.arange(len(images))  # as it must be where boxes of one frame share a name
    found = index.find_all(images, among)
    if len(found) < len(dataset):
        log.info(f"Leaving out {len(dataset) - len(found):,} images of {among}, which have no features.")
    return dataset.take_images(np.sort(found)), np.argsort(found)
