"""`bank info`, `verify`, `import`, `add` and `labels`."""

import os
from pathlib import Path
from typing import Any, TypedDict, Unpack

import msgspec
import numpy as np

from attrbank.api.options import (
    BankOptions,
    ChildAnswer,
    FitOptions,
    PathLike,
    Stage1Options,
    StageAnswer,
    child_answer,
    stage_answer,
    takes_options,
)
from attrbank.api.outputs import Output, check_output_beside
from attrbank.bank.matching import plan_addition, read_new_images
from attrbank.bank.reader import BankReader, distinct_names, find_damage
from attrbank.core.labels import SPLIT_LABELS, split_counts
from attrbank.core.messages import AttrbankError, needs_extra
from attrbank.data.dataset import Dataset
from attrbank.data.tables.boxes import MEANINGS
from attrbank.data.tables.codings import cell_label
from attrbank.data.tables.columns import GROUP_MARK
from attrbank.extraction.imported import open_features
from attrbank.resolve.resolver import (
    Resolved,
    by_digest,
    choose_bank_to_correct,
    choose_upstream,
    obtain,
    parse_request,
)
from attrbank.settings.values import to_settings, within, without
from attrbank.store.files import json_digest, staging_folder
from attrbank.store.keys import child_draft, settings_of
from attrbank.store.known_images import KnownImages
from attrbank.store.result import FileEntry
from attrbank.workflow.images import added_location, bank_images, locate_rows
from attrbank.workflow.stages import obtain_bank_of

Place = tuple[Dataset, int] | None
Columns = dict[str, list[Any]]


class BankInfo(TypedDict):
    key: str
    path: str
    version: int
    created: str
    bytes: int
    upstream: str | None
    feature: str
    feature_dim: int
    dtype: str
    clipped_share: float
    splits: dict[str, int]
    groups: dict[str, list[str]]
    settings: dict[str, Any]
    attributes: dict[str, dict[str, Any]]
    resolved: Resolved


@takes_options
def bank_info(**options: Unpack[BankOptions]) -> BankInfo:
    """Describe the bank that `bank`, `from_key` or the data set and settings pick."""
    choice = choose_upstream(parse_request(options), "bank")
    result = choice.result
    bank, manifest = BankReader(result), result.manifest
    meta = bank.meta
    per_attribute = zip(meta.attributes, bank.rates, bank.centroids, meta.rows, strict=True)
    return {
        "key": result.key,
        "path": result.where,
        "version": manifest.version,
        "created": manifest.created,
        "bytes": manifest.size,
        "upstream": manifest.upstream,
        "feature": meta.feature,
        "feature_dim": meta.feature_dim,
        "dtype": meta.dtype,
        "clipped_share": meta.clipped_share,
        "splits": split_counts(bank.split),
        "groups": meta.groups,
        "settings": without(settings_of(manifest), "run"),
        "resolved": choice.resolved,
        "attributes": {
            name: {
                "rate": float(rate),
                "centroid": float(centroid),
                "negative": msgspec.to_builtins(negative),
                "positive": msgspec.to_builtins(positive),
            }
            for name, rate, centroid, (negative, positive) in per_attribute
        },
    }


class Verdict(TypedDict):
    key: str
    path: str
    ok: bool
    files: int
    problems: list[str]
    remedy: str | None
    resolved: Resolved


@takes_options
def verify_bank(**options: Unpack[BankOptions]) -> Verdict:
    """Returns `ok`, and if not, the `problems` and their `remedy`. A damaged manifest raises."""
    choice = choose_upstream(parse_request(options), "bank")
    result = choice.result
    problems = find_damage(result)
    return {
        "key": result.key,
        "path": result.where,
        "ok": not problems,
        "files": len(result.manifest.files),
        "problems": problems,
        "remedy": result.remedy if problems else None,
        "resolved": choice.resolved,
    }


@takes_options
def import_bank(
    features: PathLike,
    labels: PathLike | None = None,
    *,
    logits: PathLike | None = None,
    split: PathLike | None = None,
    identities: PathLike | None = None,
    names: PathLike | None = None,
    images: PathLike | None = None,
    **options: Unpack[Stage1Options],
) -> StageAnswer:
    """Make a bank from files of features, N × M or N × C × M, and labels. Returns `key`, `path` and `reused`.

    An .npz file or Zarr group of `features` supplies the other arrays too, if it has them under these names.
    Without `logits`, a linear probe fitted at the natural label rates stands as stage 1.
    """
    request = parse_request(options)
    named = {"data.name": Path(features).stem} | within(request.preset, "data") | request.stated
    settings = to_settings(named)
    if settings.data.train_on == "train+val":
        raise AttrbankError("data.train_on=train+val runs the stages twice, and an import runs none. Leave it out.")
    root = request.root(settings) if request.dataset and not labels else None
    given = {
        "labels": labels,
        "logits": logits,
        "split": split,
        "identities": identities,
        "names": names,
        "images": images,
    }
    sources = {role: os.fspath(source) for role, source in given.items() if source}
    request.cache.check_writable()
    with staging_folder(request.cache.path / "import") as spill:
        source = open_features(os.fspath(features), sources, settings.data, root, spill)
        return stage_answer(*obtain_bank_of(request, settings, source.dataset, source, source.inputs))


class AddAnswer(ChildAnswer):
    added: int
    skipped: int
    splits: dict[str, int]


@takes_options
def add_to_bank(source: PathLike, **options: Unpack[FitOptions]) -> AddAnswer:
    """Make a bank that also has the images of the table or folder `source`, labelled or not.

    Only they pass through the model. Returns stage 2's JSON, with `parent`, the number `added`, their `splits`, and the
    number `skipped` because the bank has them.
    """
    request, reading = parse_request(options).apart_from_table()
    choice = choose_bank_to_correct(request)
    parent, bank, path = choice.result, BankReader(choice.result), Path(source).expanduser()
    if bank.meta.feature != "attribute":
        raise AttrbankError("Images can join only a bank that attrbank extracted, and this one was imported.")
    if bank.meta.windows and bank.meta.windows.boxes is None:
        raise AttrbankError("This bank has windows at annotated parts, which new images lack. Run the stages again.")
    model = by_digest(request.cache, "model", bank.meta.backbone)
    if model is None:
        raise AttrbankError(
            f"This needs the bank's model, {parent.manifest.upstream}. Copy it into {request.cache.path}."
        )
    known = bank_images(choice.data, parent)
    if known is None:
        raise AttrbankError("This bank keeps no digests of its images. Name their folder with --data, as it was.")
    addition = plan_addition(bank, known, read_new_images(bank, path, reading))
    new = addition.new
    assert new.split is not None

    def build(output: Path, _scratch: Path) -> dict[str, FileEntry]:
        with needs_extra("`bank add`"):
            from attrbank.extraction.addition import write_with_added
        return write_with_added(output, bank, model, new, addition.known, choice.settings.run)

    content = json_digest([new.images, addition.known.digests[len(bank.split) :].tolist()])
    draft = child_draft("bank add", parent, new.digest_with(content), added_location(parent, path))
    child = obtain(request, draft, build) if len(new) else (parent, True)
    answer = child_answer(*child, parent, choice.resolved)
    return {**answer, "added": len(new), "skipped": addition.skipped, "splits": split_counts(new.split)}


class LabelsAnswer(TypedDict):
    bank: str
    path: str
    images: int
    corrected: int
    resolved: Resolved


@takes_options
def bank_labels(out: PathLike, *, overwrite: bool = False, **options: Unpack[BankOptions]) -> LabelsAnswer:
    """Write the bank's labels, with all corrections and added images, to the .csv file `out`.

    It has each image's path from that file, its box, split and identity, and an empty cell for an unknown label.
    Returns the number of `images`, and of labels that were `corrected`.
    """
    request = parse_request(options)
    choice = choose_upstream(request, "bank", corrects=True)
    check_output_beside(out, request, [choice.result])
    output = Output.claim(out, "bank labels", (".csv",), overwrite)
    bank = BankReader(choice.result)
    places = locate_rows(choice.data, choice.result)
    places += [None] * (len(bank.split) - len(places))
    columns = _images(bank, places, output.path.absolute().parent) | _splits(bank, places) | _context(bank, places)
    columns |= _labels(bank)
    output.write_csv(list(columns), zip(*columns.values(), strict=True))
    return {
        "bank": choice.result.key,
        "path": str(out),
        "images": len(bank.split),
        "corrected": 0 if bank.changes is None else len(bank.changes),
        "resolved": choice.resolved,
    }


def _images(bank: BankReader, places: list[Place], folder: Path) -> Columns:
    known = KnownImages.read(bank.result)
    boxes = known.boxes if known else None
    if boxes is None and any(place and place[0].boxes is not None for place in places):
        boxes = np.array(
            [each[0].boxes[each[1]] if each and each[0].boxes is not None else [np.nan] * 4 for each in places]
        )
    names = distinct_names(bank) if bank.names is None or boxes is None else bank.names.tolist()
    paths = [
        Path(os.path.relpath(place[0].path(place[1]), folder)).as_posix() if place else name
        for place, name in zip(places, names, strict=True)
    ]
    if boxes is None:
        return {"image": paths}
    edges = {
        name: ["" if np.isnan(edge) else edge for edge in each]
        for name, each in zip(MEANINGS["corners"], boxes.T, strict=True)
    }
    return {"image": paths, **edges}


def _splits(bank: BankReader, places: list[Place]) -> Columns:
    """None for splits that were drawn row by row, which may leak and must be drawn again."""
    was_drawn = any(place and place[0].split_is_drawn for place in places)
    if was_drawn and bank.result.manifest.settings["data.protocol"] == "published":
        return {}
    return {"split": [SPLIT_LABELS[code] for code in bank.split]}


def _context(bank: BankReader, places: list[Place]) -> Columns:
    """Identities, by their own names where those are available, and the metadata that needs no setting to be read."""
    columns: Columns = {}
    if bank.identities is not None:
        numbers = bank.identities.tolist()
        names = {n: each[0].people[each[1]] for n, each in zip(numbers, places, strict=True) if each and each[0].people}
        columns["identity"] = [-1 if number < 0 else names.get(number) or f"person {number}" for number in numbers]
    if bank.classes is not None:
        columns["class"] = [f"class {number}" for number in bank.classes.tolist()]
    stated = {name.casefold() for name in bank.result.manifest.settings["data.metadata"]}
    for name, texts in zip(bank.metadata_names(), () if bank.metadata is None else bank.metadata.T, strict=True):
        if name.casefold() not in stated:
            columns[name] = texts.tolist()
    return columns


def _labels(bank: BankReader) -> Columns:
    """A column for each attribute. An exclusive group of categories has one column, as it had when it was read."""
    meta, columns = bank.meta, dict[str, list[Any]]()
    group_of = {name: group for group in meta.exclusive if _is_categorical(bank, group) for name in meta.groups[group]}
    for name, labels in zip(meta.attributes, bank.labels.T, strict=True):
        if name not in group_of:
            columns[name] = np.array([0, 1, ""], object)[labels].tolist()
            continue
        earlier = columns.get(group_of[name], [""] * len(labels))
        columns[group_of[name]] = np.where(labels == 1, name.rpartition(GROUP_MARK)[2], earlier).tolist()
    return columns


def _is_categorical(bank: BankReader, group: str) -> bool:
    """Whether its members are words that a reader would take for categories, and a category says all that is known."""
    labels = bank.labels[:, [bank.index(name) for name in bank.meta.groups[group]]]
    if (labels.max(axis=1) == 0).any():
        return False
    words = [name.removeprefix(f"{group}{GROUP_MARK}") for name in bank.meta.groups[group]]
    is_word = [word[:1].isalpha() and cell_label(word, "0/1") not in (0, 1) for word in words]
    return all(is_word) and set(words).isdisjoint(bank.meta.groups[group])
