"""`bank info`, `verify`, `import` and `add`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, Unpack

import msgspec
import numpy as np

from attrbank.answers.additions import addition_row, new_places
from attrbank.answers.pictures import new_cuts, new_splits
from attrbank.api.options import (
    BankOptions,
    FitOptions,
    PathLike,
    SnapshotJson,
    Stage1Options,
    StageJson,
    snapshot_json,
    stage_json,
    takes_options,
)
from attrbank.bank.additions import (
    check_same_labels,
    in_known_splits,
    measured_like,
    read_new_images,
    with_usual_splits,
    without_known,
)
from attrbank.bank.reader import BankReader, find_damage
from attrbank.core.labels import split_counts
from attrbank.core.messages import AttrbankError
from attrbank.data.sources.footage import FOOTAGE_SETTINGS
from attrbank.extraction.imported import open_features
from attrbank.resolve.datasets import Current, record_of
from attrbank.resolve.resolver import Resolved, parse_request
from attrbank.settings.values import to_settings, within, without
from attrbank.store.files import staging_folder
from attrbank.store.keys import settings_of
from attrbank.workflow.banks import choose_bank, choose_snapshot
from attrbank.workflow.footage import read_new_footage
from attrbank.workflow.snapshots import check_takes_images, with_batch
from attrbank.workflow.stages import obtain_bank_of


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
    choice = choose_bank(parse_request(options))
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
    choice = choose_bank(parse_request(options))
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
) -> StageJson:
    """Make a bank from files of features, N × M or N × C × M, and labels. Returns `key`, `path` and `reused`.

    An .npz file or Zarr group of `features` supplies the other arrays too, if it has them under these names.
    Without `logits`, a linear probe fitted at the natural label rates stands as stage 1.
    """
    request = parse_request(options)
    named = {"data.name": Path(features).stem} | within(request.preset, "data") | request.stated
    settings = to_settings(named)
    if settings.data.train_on == "train+val":
        raise AttrbankError("data.train_on=train+val runs the stages twice, and an import runs none. Leave it out.")
    current = Current.read(request, settings, request.root(settings)) if request.dataset and not labels else None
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
        source = open_features(os.fspath(features), sources, settings.data, current.whole if current else None, spill)
        if current:
            current.remember()
        return stage_json(*obtain_bank_of(request, settings, source.dataset, source, source.inputs))


class AddJson(SnapshotJson):
    added: int
    skipped: int
    splits: dict[str, int]


@takes_options
def add_to_bank(source: PathLike, **options: Unpack[FitOptions]) -> AddJson:
    """Add the images of the table, folder or video `source` to the data set, labelled or not, and return its bank.

    Here `boxes`, `first_frame`, `detect` and `detector` are about `source`, and not about the data set.
    Only the new images pass through the model. Returns stage 2's JSON, with the bank before as `parent`,
    the number `added`, their `splits`, and the number `skipped` because that bank had them.
    """
    request, reading = parse_request(options).apart_from_table()
    finding = within(request.assigned, *FOOTAGE_SETTINGS)
    request = replace(request, assigned={k: v for k, v in request.assigned.items() if k not in finding})
    choice, snapshot = choose_snapshot(request, to_correct=True)
    bank, file = BankReader(choice.result), request.answers
    check_takes_images(bank)
    known, earlier = (choice.data.images_of(each) for each in (choice.result, snapshot.grown_from))
    if known is None or earlier is None:
        raise AttrbankError("This bank keeps no digests of its images. Name their folder with --data, as it was.")
    path = Path(source).expanduser()
    offered = read_new_footage(request, bank, path, reading | finding) or read_new_images(bank, path, reading)
    check_same_labels(bank, known, offered)
    result, reused = choice.result, choice.result is snapshot.grown_from
    record = request.record or record_of(request, choice.settings)
    file.append(new_places(record, offered, known, bank.first_labels))
    if len(new := without_known(known.digests, offered)):
        settings, new = to_settings(result.manifest.settings), measured_like(known, new)
        new = in_known_splits(known, with_usual_splits(bank, known, new, file))
        assert new.split is not None
        result, reused = with_batch(request, result, known, new)
        rows = record.new_location() + record.new_arrival(known.digests[: bank.first_added])
        rows += new_cuts(file, new.cuts)
        file.append([*rows, addition_row(record, new), *new_splits(file, settings.data, new.row_digests(), new.split)])
    now = choice.data.images_of(result)
    assert now is not None
    is_added = np.isin(now.digests, offered.row_digests()) & ~np.isin(now.digests, earlier.digests)
    return {
        **snapshot_json(result, reused, snapshot.grown_from if is_added.any() else result, choice.resolved),
        "added": int(is_added.sum()),
        "skipped": len(offered) - int(is_added.sum()),
        "splits": split_counts(now.split[is_added]),
    }
