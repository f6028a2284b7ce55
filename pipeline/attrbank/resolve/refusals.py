"""The resolver's refusals. Each says what to type."""

import shlex

from attrbank.core.messages import AttrbankError, listing
from attrbank.resolve.request import Request
from attrbank.settings.values import Flat, assignments, within
from attrbank.store.cache import Cache
from attrbank.store.keys import settings_of
from attrbank.store.kinds import STAGES, sections_of
from attrbank.store.result import Result


class NothingCached(AttrbankError):
    """No cached result fits a request."""


def no_such_key(cache: Cache, key: str, matches: list[Result]) -> AttrbankError:
    """For a key that fits no result, or several."""
    if matches:
        return AttrbankError(
            listing(f"Several results have the key {key}. Name one's folder:", [m.where for m in matches])
        )
    return AttrbankError(f"No result has the key {key} in {cache.path}. `attrbank status` lists the keys.")


def conflict(result: Result, conflicts: Flat) -> AttrbankError:
    """For a named result whose settings differ from those that were stated."""
    first = next(name for name in ("stage1", *STAGES) if within(conflicts, *STAGES[name].keyed_by))
    return AttrbankError(
        f"The {result.manifest.kind} {result.key} was made with {assignments(conflicts)}, which is not what was asked "
        f"for. Drop those settings, or run `attrbank {first}` and what follows with them."
    )


def other_data(request: Request, result: Result) -> AttrbankError:
    """For a result that was not made from the data set as it is now."""
    kind = result.manifest.kind
    table = request.stated.get("data.file") or "TABLE"
    relabel = shlex.join(["attrbank", "relabel", table, "--from", result.key, "--cache", str(request.cache.path)])
    quickly = f" To change its labels without training, run `{relabel}`." if kind != "model" else ""
    return AttrbankError(
        f"The images, labels or splits have changed since the {kind} {result.key} was made, "
        "or it is of another data set. "
        f"Start again with `{request.command('run')}`, which keeps all answers, or restore them.{quickly} "
        f"To use that {kind} as it is, give --from {result.key} and no data set."
    )


def answers_missing(request: Request, snapshot: Result, count: int) -> AttrbankError:
    """For a snapshot with answers that the answers file does not have."""
    save = shlex.join(
        ["attrbank", "bank", "labels", "--from", snapshot.key, "--out", "kept.csv", "--cache", str(request.cache.path)]
    )
    return AttrbankError(
        f"The bank {snapshot.key} has {count:,} answers about this data set that {request.answers.path} lacks. "
        f"If the cache was copied or moved, bring that file along. If it is lost, run `{save}`, and give that table to "
        f"`relabel` with --from {snapshot.key}. To go on without them, add --no-answers, or `clean` that bank."
    )


def outdated(request: Request, result: Result, reason: str, command: str = "run") -> AttrbankError:
    """For a result that must be built again, or named."""
    return AttrbankError(
        f"The {result.manifest.kind} {result.key} is outdated, as {reason}. "
        f"Build it again with `{request.command(command)}`, or use it as it is with --from {result.key}."
    )


def several(request: Request, results: list[Result]) -> AttrbankError:
    """Lists each result with the settings in which they differ."""
    flats = [within(settings_of(result.manifest), *sections_of(result.manifest.stage)) for result in results]
    varying = [name for name in flats[0] if any(flat[name] != flats[0][name] for flat in flats)]
    keys = [result.key for result in results]
    lines = []
    for result, flat in zip(results, flats, strict=True):
        name = result.key if keys.count(result.key) == 1 else result.where
        detail = assignments({name: flat[name] for name in varying}) or result.manifest.locations.get("data", "")
        lines.append(f"{name}  {result.manifest.created}  {result.manifest.stage}  {detail}".rstrip())
    kind = results[0].manifest.kind
    return AttrbankError(listing(f"Several {kind}s in {request.cache.path} fit. Pick one with --from KEY:", lines))


def nothing_cached(request: Request, kind: str, has_model: bool, near: list[str]) -> AttrbankError:
    """For a request that no cached result fits. `near` describes those that nearly do."""
    stages = ["stage1"] if kind == "model" else ["stage2"] if has_model else ["stage1", "stage2"]
    commands = " and then ".join(f"`{request.command(stage)}`" for stage in stages)
    message = f"{request.cache.path} has no {kind} for these settings. Run {commands} (or `make {' '.join(stages)}`)."
    return NothingCached(listing(f"{message} Of those that are there:", near) if near else message)
