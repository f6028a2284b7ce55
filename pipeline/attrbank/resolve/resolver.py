"""Which result a command means. No other module searches the cache.

The rule: a command gives what it would give on a cache holding only what it names, or it refuses. docs/cache.md
spells that out. Whatever is taken without being told is printed, and recorded in `Choice.resolved`.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from msgspec.structs import replace as with_fields

from attrbank.answers.file import Location, TakenIn
from attrbank.core.messages import AttrbankError, listing, log
from attrbank.core.text import is_url
from attrbank.resolve import refusals
from attrbank.resolve.data_match import DataMatcher, Match
from attrbank.resolve.request import Request
from attrbank.settings.schema import LABEL_FILE_SETTINGS, Settings
from attrbank.settings.values import Flat, assignments, to_flat, to_settings, within, without
from attrbank.store.cache import Builder, Cache, read_names
from attrbank.store.files import replacing
from attrbank.store.keys import Lineage, base_digest, current_key, differences, settings_of
from attrbank.store.kinds import KINDS, STAGES, sections_of
from attrbank.store.records import SPEC, NetworkSpec
from attrbank.store.result import IMAGE_DIGESTS, MANIFEST, FileEntry, Manifest, Result
from attrbank.store.search import finished_results, result_folders

if TYPE_CHECKING:
    from attrbank.store.known_images import KnownImages

LEAST_SHARED_BYTES = 2**16
OF_THE_PICTURES = ("data.name", "data.phrases", "data.exclusive", *LABEL_FILE_SETTINGS)  # and not of the recipe


class Resolved(TypedDict):
    """What a command took and was not told."""

    settings: dict[str, Any]
    model: NotRequired[str]
    bank: NotRequired[str]
    head: NotRequired[str]
    data: NotRequired[str]  # how the data set was matched: a `Match`
    answers: NotRequired[int]  # how many are in use


@dataclass(frozen=True)
class Choice:
    result: Result
    settings: Settings  # to go on with
    recipe: Flat  # what travels on to a result that is built on it
    data: DataMatcher
    resolved: Resolved


def parse_request(options: Mapping[str, Any]) -> Request:
    """Parse the options, with what the answers file has of the data set. A key in `stage1.init` becomes its folder."""
    request = Request.parse(options)
    if request.answers.path and (request.dataset or request.bank or request.from_key):
        _take_in_earlier_answers(request)
    if request.dataset and request.answers.rows(Location):
        from attrbank.resolve.datasets import record_of

        request = request.with_record(record_of(request, request.settings()))
    start = request.stated.get("stage1.init")
    if not start or Path(start).exists() or not (_is_key(start) or start in read_names(request.cache.path)):
        return request
    return replace(request, assigned=request.assigned | {"stage1.init": by_key(request.cache, start).location})


def _take_in_earlier_answers(request: Request) -> None:
    banks = finished_results(request.cache.path, "bank", is_quiet=True)
    if chained := [bank for bank in banks if bank.manifest.inputs.parent]:
        taken_in = {row.bank for row in request.answers.rows(TakenIn)}
        if new := [bank for bank in chained if bank.manifest.digest not in taken_in]:
            from attrbank.resolve.earlier_answers import take_in

            take_in(request, banks, new)


def all_results(cache: Cache, kind: str | None = None) -> list[Result]:
    """The readable results, oldest first."""
    return finished_results(cache.path, kind)


def all_folders(root: Path) -> Iterator[Path]:
    """The folders of all results, readable or not."""
    return result_folders(root)


def by_key(cache: Cache, key: str, kind: str | None = None) -> Result:
    """The result with this name, key or start of a key, or in this folder."""
    is_folder = (Path(key) / MANIFEST).is_file()
    if named := read_names(cache.path).get(key):
        if is_folder:
            raise AttrbankError(f"{key} is both a folder and the name of {named}. Give ./{key} or that key.")
        key = named
    if is_folder or not _is_key(key):
        matches = [Result.open(key)]
    else:
        matches = [result for result in all_results(cache) if result.key.startswith(key)]
    if len(matches) != 1:
        raise refusals.no_such_key(cache, key, matches)
    return cache.hold(_of_kind(matches[0], kind) if kind else matches[0])


def by_digest(cache: Cache, kind: str, digest: str | None, behind: Manifest | None = None) -> Result | None:
    """Return the cached result of this kind and content, if any.

    Models with other phrases may have equal content, so one with the data settings of `behind` is preferred.
    """
    matches = [result for result in all_results(cache, kind) if result.manifest.digest == digest]
    if behind:
        matches.sort(key=lambda result: within(result.manifest.settings, "data") != within(behind.settings, "data"))
    return cache.hold(matches[0]) if matches else None


def find_cached(cache: Cache, draft: Manifest) -> Result | None:
    """The result with the draft's key: in its usual folder, or else a copy under any name."""
    if result := cache.finished(draft):
        return result
    for result in all_results(cache, draft.kind):
        if current_key(result.manifest) == draft.key:
            result.check_present()
            return result
    return None


def obtain(request: Request, draft: Manifest, build: Builder) -> tuple[Result, bool]:
    """Find or build a model or bank. Return it, and whether it was reused."""
    cache = request.cache
    if not request.force and (result := find_cached(cache, draft)):
        return cache.hold(result), True
    result, reused = cache.produce(draft, build, request.force)
    if not reused:
        _share_equal_files(cache, result)
    if request.force:
        results = all_results(cache)
        lineage = Lineage(results)
        orphans = [each.key for each in results if each.manifest.upstream == result.key and lineage.outdated(each)]
        if orphans:
            log.warning(listing(f"These were built on the {draft.kind} that this replaces, and are outdated:", orphans))
    return cache.hold(result), reused


def bank_behind(request: Request, head: Manifest) -> Result | None:
    """The head's bank, if it is in the cache, is given with `--bank`, or is still where it was on this machine."""
    digest = head.inputs.upstream
    if bank := by_digest(request.cache, "bank", digest):
        return bank
    noted = head.locations.get("bank")
    for location in filter(None, (request.bank, None if is_url(noted or "") else noted)):
        with suppress(AttrbankError):
            if (bank := Result.open(location, "bank")).manifest.digest == digest:
                return bank
    return None


def _share_equal_files(cache: Cache, result: Result) -> None:
    """Replace a new result's large files by hard links to equal ones.

    Such are the rows of attributes that have no label yet, and the patches of a bank that had other phrases.
    """
    others = [] if result.manifest.base else all_results(cache, result.manifest.kind)
    originals: dict[FileEntry, tuple[Result, str]] = {}
    for holder in [*(other for other in others if other.location != result.location), result]:
        for name, entry in holder.manifest.files.items():
            if entry.size >= LEAST_SHARED_BYTES:
                originals.setdefault(entry, (holder, name))
    for name, entry in result.manifest.files.items():
        own = Path(result.location, name)
        if originals.get(entry, (result, name)) != (result, name) and own.stat().st_nlink == 1:
            holder, original = originals[entry]
            with suppress(OSError, AttrbankError), replacing(own, cache.path) as temporary:
                os.link(holder.checked_path(original), temporary)


def snapshots_of(cache: Cache, bank: Result) -> list[Result]:
    """Return the cached snapshots that have a bank's features, oldest first."""
    alike = [each for each in all_results(cache, "bank") if each.manifest.inputs.base == base_digest(bank.manifest)]
    return sorted(alike, key=_written_at)


def _written_at(result: Result) -> tuple[str, int]:
    return result.manifest.created, Path(result.location, MANIFEST).stat().st_mtime_ns


def features_like(cache: Cache, draft: Manifest) -> list[Result]:
    """Return the cached features of a draft's backbone, of any images, in the precision of the latest."""

    def is_alike(manifest: Manifest) -> bool:
        return current_key(with_fields(manifest, inputs=with_fields(manifest.inputs, images=None))) == draft.key

    parts = sorted((each for each in all_results(cache, "features") if is_alike(each.manifest)), key=_written_at)[::-1]
    precisions = [part.read_json(SPEC, NetworkSpec).precision for part in parts]
    return [cache.hold(part) for part, precision in zip(parts, precisions, strict=True) if precision == precisions[0]]


def images_of_last_result(cache: Cache, name: str) -> "KnownImages | None":
    """Return the images of the latest bank of a data set with this name, which saves decoding them again."""
    from attrbank.store.known_images import KnownImages

    banks = [bank for bank in all_results(cache, "bank") if bank.manifest.settings["data.name"] == name]
    banks = [bank for bank in banks if IMAGE_DIGESTS in bank.manifest.files]
    with suppress(AttrbankError):
        return KnownImages.read(max(banks, key=_written_at)) if banks else None
    return None


def choose_result(request: Request, kind: str, to_correct: bool = False) -> Choice:
    """Return the model or bank to build on. A bank `to_correct` needs only the data set's pictures."""
    named = by_key(request.cache, request.from_key) if request.from_key else None
    if kind == "bank" and request.bank:
        return _named(request, _named_bank(request, named), to_correct)
    if named is None:
        return _described(request, kind, to_correct)
    if (kind, named.manifest.kind) != ("bank", "head"):
        return _named(request, _of_kind(named, kind), to_correct)
    bank = bank_behind(request, named.manifest)
    if bank is None:
        raise AttrbankError(
            f"The bank {named.manifest.upstream} behind the head {named.key} is not here. Name it with --bank."
        )
    choice = _named(request, bank, to_correct)
    choice.resolved["bank"] = bank.key
    return choice


def named_head(request: Request) -> Choice | None:
    """Return the head that `--from` names, or None if it names none."""
    named = by_key(request.cache, request.from_key) if request.from_key else None
    if named is None or named.manifest.kind == "bank":
        return None
    if request.bank:
        _named_bank(request, named)
    return _named(request, _of_kind(named, "head"))


def _named_bank(request: Request, beside: Result | None) -> Result:
    """The bank of `--bank`, which must be the one of any result that is named beside it."""
    assert request.bank
    is_name = request.bank in read_names(request.cache.path)
    bank = by_key(request.cache, request.bank, "bank") if is_name else Result.open(request.bank, "bank")
    if beside and bank.manifest.digest not in (beside.manifest.digest, beside.manifest.inputs.upstream):
        raise AttrbankError(f"--bank names {bank.key}, which is not the bank of {beside.key}. Give only one of them.")
    return request.cache.hold(bank)


def named_model(request: Request, key: str) -> Result:
    """The head or export that an argument names, which the other options must not contradict."""
    result = by_key(request.cache, key)
    if request.from_key not in (None, key):
        raise AttrbankError(f"Both {key} and --from {request.from_key} name the model. Give one, or use --against.")
    if request.bank:
        _named_bank(request, result)
    if result.manifest.kind == "head":  # the data set's settings are for the images that it runs on
        stated = without(_describing(request.assigned, result.manifest.stage), "data", "decorrelate")
        if conflicts := differences(result.manifest, stated):
            raise refusals.conflict(result, conflicts)
    return result


def _of_kind(result: Result, kind: str) -> Result:
    if result.manifest.kind != kind:
        raise AttrbankError(f"{result.key} is a {result.manifest.kind}, and this command builds on a {kind}.")
    return result


def _named(request: Request, result: Result, to_correct: bool = False) -> Choice:
    """A result that was named stands, provided that all else that was stated is true of it."""
    manifest, data = result.manifest, DataMatcher(request)
    conflicts = differences(manifest, _describing(request.stated, manifest.stage))
    if "decorrelate.groups" in conflicts and _has_groups(request, result):
        del conflicts["decorrelate.groups"]
    if conflicts:
        raise refusals.conflict(result, conflicts)
    resolved: Resolved = {"settings": {}}
    if data.names_data:
        bank = bank_behind(request, manifest) if manifest.kind == "head" else None
        match = data.match(bank or result)
        if match is None or (match == Match.PICTURES and not to_correct):
            raise refusals.other_data(request, result)
        resolved["data"] = match.value
    upstream = [each for kind in ("model", "bank") for each in all_results(request.cache, kind)]
    if reason := Lineage(upstream).outdated(result):
        log.warning(f"The {manifest.kind} {result.key} is outdated, as {reason}.")
    return _inheriting(request, result, data, resolved)


def _has_groups(request: Request, head: Result) -> bool:
    """Whether a decorrelated head's groups are those that were stated, whatever file or rule gave them."""
    from attrbank.bank.reader import BankReader
    from attrbank.heads.decorrelation import choose_groups, groups_digest

    bank = bank_behind(request, head.manifest)
    if bank is None:
        return False
    return (
        groups_digest(choose_groups(request.stated["decorrelate.groups"], BankReader(bank).meta))
        == head.manifest.inputs.groups
    )


def _described(request: Request, kind: str, to_correct: bool) -> Choice:
    """The result that matches exactly, or else the only one that agrees with all that was stated."""
    own = to_flat(request.settings())
    cached, data = all_results(request.cache, kind), DataMatcher(request)
    models = all_results(request.cache, "model")
    lineage = Lineage(models + cached)
    agreeing = [result for result in cached if not differences(result.manifest, _describing(request.stated, kind))]

    def distance(result: Result) -> tuple[bool, bool]:
        return bool(differences(result.manifest, _describing(own, kind))), not data.has_its_name(result.manifest)

    passed_over = []
    for (is_inexact, _), tier in groupby(sorted(agreeing, key=distance), key=distance):
        fitting: list[tuple[Match, Result]] = []
        for result in tier:
            verdict = _verdict(request, result, data, lineage, to_correct)
            if isinstance(verdict, Match):
                fitting.append((verdict, result))
            elif verdict:
                passed_over.append(verdict)
        if fitting:
            match, result = _closest(request, fitting, to_correct)
            request.cache.hold(result)
            resolved: Resolved = {"data": match.value, "settings": _not_stated(request, {}, result.manifest)}
            resolved["model" if kind == "model" else "bank"] = result.key
            if is_inexact:
                return _inheriting(request, result, data, resolved)
            return Choice(result, request.settings(), request.preset | request.recipe, data, resolved)
    if passed_over:
        raise passed_over[0]
    has_model = any(
        data.has_its_name(model.manifest) and not differences(model.manifest, _describing(request.stated, "model"))
        for model in models
    )
    near = [result for result in cached if data.has_its_name(result.manifest)]
    lines = [f"{r.key} has {assignments(differences(r.manifest, _describing(request.stated, kind)))}" for r in near]
    raise refusals.nothing_cached(request, kind, has_model, lines)


def _closest(request: Request, fitting: list[tuple[Match, Result]], to_correct: bool) -> tuple[Match, Result]:
    """Of the banks of one recipe, take the one that is nearest to the data set as it stands.

    Several recipes are refused, but not `to_correct` one, since answers belong to the pictures under any recipe.
    """
    phrases = request.preset.get("data.phrases")

    def distance(pair: tuple[Match, Result]) -> tuple[int, bool, bool]:
        match, made = pair[0], pair[1].manifest
        return list(Match).index(match), phrases not in (None, made.settings["data.phrases"]), bool(made.base)

    by_recipe: dict[str, tuple[Match, Result]] = {}
    latest_first = fitting[::-1]
    for match, result in sorted(latest_first, key=distance):
        by_recipe.setdefault(_recipe_of(result.manifest, match), (match, result))
    if len(by_recipe) > 1 and not to_correct:
        raise refusals.several(request, [result for _, result in by_recipe.values()])
    return next(iter(by_recipe.values()))


def _recipe_of(made: Manifest, match: Match) -> str:
    """Return a text that is equal for results that differ only by the state of their data set."""
    settings = within(settings_of(made), *KINDS[made.kind].sections)
    recipe = {name: value for name, value in settings.items() if name not in OF_THE_PICTURES}
    is_told_by_data = made.kind != "bank" or made.upstream is None or match in (Match.NAME, Match.LABELS)
    phrases = made.settings["data.phrases"] if made.kind != "bank" else None
    return repr([recipe, made.inputs.weights, made.inputs.init, is_told_by_data and made.inputs.data, phrases])


def _verdict(
    request: Request, result: Result, data: DataMatcher, lineage: Lineage, to_correct: bool
) -> Match | AttrbankError | None:
    """Return how a result with agreeing settings fits, or why it does not. None if it is of another data set."""
    has_its_name = data.has_its_name(result.manifest)
    try:
        match = data.match(result)
    except AttrbankError as error:
        return error if has_its_name or data.names_files else None
    # A bank with phrases is soon made again for pictures that have changed, since no backbone is trained.
    if match == Match.PICTURES and not (to_correct or result.manifest.settings["data.phrases"]):
        match = None
    if match is None:
        return refusals.other_data(request, result) if has_its_name else None
    reason = lineage.outdated(result)
    return refusals.outdated(request, result, reason) if reason else match


def refit_of(request: Request, bank: Choice) -> Choice:
    """Return the refit of a bank that the usual options describe."""
    refits = [
        head
        for head in all_results(request.cache, "head")
        if head.manifest.stage == "refit" and head.manifest.inputs.upstream == bank.result.manifest.digest
    ]
    lineage = Lineage(refits)
    current = [head for head in refits if not lineage.outdated(head)]
    for wanted in (to_flat(bank.settings), request.stated):
        fitting = [head for head in current if not differences(head.manifest, within(wanted, "refit"))]
        if len(fitting) > 1:
            raise refusals.several(request, fitting)
        for head in fitting:
            taken = _not_stated(request, within(settings_of(head.manifest), "refit"))
            resolved = bank.resolved | {"head": head.key, "settings": bank.resolved["settings"] | taken}
            if len(current) > 1:
                log.info(f"This bank has {len(current)} refits. `attrbank status` lists them, and --from picks one.")
            return replace(bank, result=request.cache.hold(head), resolved=resolved)
    if refits and not current:
        raise refusals.outdated(request, refits[-1], str(lineage.outdated(refits[-1])), "refit")
    raise AttrbankError(f"The bank {bank.result.key} has no head for these settings. Run `{request.command('refit')}`.")


def _inheriting(request: Request, result: Result, data: DataMatcher, resolved: Resolved) -> Choice:
    recipe = result.manifest.settings | request.recipe
    return Choice(result, request.settings_over(result.manifest), recipe, data, resolved)


def _describing(flat: Flat, stage_or_kind: str) -> Flat:
    """Those of these settings that describe a result. The data set's name does not: its content is compared."""
    sections = sections_of(stage_or_kind) if stage_or_kind in STAGES else KINDS[stage_or_kind].sections
    return {name: value for name, value in within(flat, *sections).items() if name != "data.name"}


def _not_stated(request: Request, used: Flat, manifest: Manifest | None = None) -> Flat:
    """Those of the settings used, and of the result's own, that the request alone would not have given."""
    own = to_flat(to_settings(request.preset | request.stated))
    taken = differences(manifest, within(own, *sections_of(manifest.stage))) if manifest else {}
    return taken | {name: value for name, value in used.items() if value != own[name]}


def announce(request: Request, choice: Choice, uses: tuple[str, ...]) -> None:
    """Record and log what was taken. The command goes on with the settings whose names start as in `uses`."""
    used = {name: value for name, value in to_flat(choice.settings).items() if name.startswith(uses)}
    resolved = choice.resolved
    resolved["settings"] |= _not_stated(request, used)
    found = [f"the {kind} {resolved.get(kind)}" for kind in KINDS if kind in resolved]
    if found or resolved["settings"]:
        inherited = f", with {len(resolved['settings'])} of its settings" if resolved["settings"] else ""
        log.info(f"Using {' and '.join(found) or 'the named result'}{inherited}.")
    if resolved["settings"]:
        log.debug(f"Inherited settings: {assignments(resolved['settings'])}.")
    if resolved.get("data") == Match.NAME:
        log.info("The data set is not on this machine, so it was matched by its name alone.")
    elif resolved.get("data") == Match.LABELS:
        log.info("The data set was matched by its labels and splits; its images were not compared.")


def _is_key(text: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]+", text))
