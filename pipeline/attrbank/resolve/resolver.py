"""Which result a command means. No other module searches the cache.

The rule: a command gives what it would give on a cache holding only what it names, or it refuses. docs/cache.md
spells that out. Whatever is taken without being told is printed, and recorded in `Choice.resolved`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from attrbank.core.messages import AttrbankError, listing, log
from attrbank.core.text import is_url
from attrbank.resolve import refusals
from attrbank.resolve.data_match import DataMatcher, Match
from attrbank.resolve.request import Request
from attrbank.settings.schema import Settings
from attrbank.settings.values import Flat, assignments, to_flat, to_settings, within, without
from attrbank.store.cache import Builder, Cache, read_names
from attrbank.store.keys import Lineage, current_key, differences, is_of_same_data, latest_of, settings_of
from attrbank.store.kinds import KINDS, STAGES, sections_of
from attrbank.store.result import MANIFEST, Manifest, Result
from attrbank.store.search import finished_results, result_folders

if TYPE_CHECKING:
    from attrbank.data.dataset import Dataset


class Resolved(TypedDict):
    """What a command took and was not told."""

    settings: dict[str, Any]
    model: NotRequired[str]
    bank: NotRequired[str]
    head: NotRequired[str]
    data: NotRequired[str]  # how the data set was matched: by content, labels or name


@dataclass(frozen=True)
class Choice:
    result: Result
    settings: Settings  # to go on with
    recipe: Flat  # what travels on to a result that is built on it
    data: DataMatcher
    resolved: Resolved


def parse_request(options: Mapping[str, Any]) -> Request:
    """The request, with a key or name in `stage1.init` turned into its folder."""
    request = Request.parse(options)
    start = request.stated.get("stage1.init")
    if not start or Path(start).exists() or not (_is_key(start) or start in read_names(request.cache.path)):
        return request
    return replace(request, assigned=request.assigned | {"stage1.init": by_key(request.cache, start).location})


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


def by_digest(cache: Cache, kind: str, digest: str | None) -> Result | None:
    """The cached result of this kind and content, if any."""
    matches = (cache.hold(result) for result in all_results(cache, kind) if result.manifest.digest == digest)
    return next(matches, None)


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


def latest_bank(request: Request, bank: Result) -> Result:
    """The bank with all its corrections, for a command that has just found or built it."""
    latest = _only(request, latest_of([bank], all_results(request.cache, "bank")))
    _check_bank_has_corrections(request, latest)
    _log_corrections(latest)
    return request.cache.hold(latest)


def check_dataset_has_corrections(request: Request, draft: Manifest, dataset: "Dataset") -> None:
    """Refuse to build a model or bank from labels that have been corrected since, but for making one again."""
    others = [
        bank
        for bank in _corrected_banks(request, draft)
        if draft.key != bank.manifest.upstream and draft.key not in bank.manifest.ancestors
    ]
    if others and not request.from_key:
        from attrbank.resolve.corrections import Labelled, check_corrections_kept

        check_corrections_kept(request, Labelled.of_dataset(dataset), others)


def _check_bank_has_corrections(request: Request, bank: Result) -> None:
    if others := [each for each in _corrected_banks(request, bank.manifest) if each.key != bank.key]:
        from attrbank.resolve.corrections import Labelled, check_corrections_kept

        check_corrections_kept(request, Labelled.of_bank(bank), others)


def _corrected_banks(request: Request, like: Manifest) -> list[Result]:
    """The latest banks that `relabel` and `bank add` have made of the same data set, under any recipe."""
    corrected = [bank for bank in all_results(request.cache, "bank") if bank.manifest.parent]
    return latest_of([bank for bank in corrected if is_of_same_data(bank.manifest, like)], corrected)


def _only(request: Request, results: list[Result]) -> Result:
    if len(results) > 1:
        raise refusals.several(request, results)
    return results[0]


def _log_corrections(bank: Result) -> None:
    if bank.manifest.parent:
        log.info(f"Taking the data set's latest bank, {bank.key}, with its corrections. --from names an earlier one.")


def choose_upstream(request: Request, kind: str, uses: tuple[str, ...] = (), corrects: bool = False) -> Choice:
    """The model or bank to build on. The command goes on with the settings whose names start as in `uses`.

    A command that `corrects` the bank may take one that lacks the corrections of another recipe's.
    """
    choice = _choose(request, kind, corrects)
    used = {name: value for name, value in to_flat(choice.settings).items() if name.startswith(uses)}
    choice.resolved["settings"] |= _not_stated(request, used)
    _announce(choice.resolved)
    return choice


def choose_bank_to_correct(request: Request) -> Choice:
    """As `choose_upstream`. But the data set's labels may be the very ones that were edited, so its name may do."""
    try:
        return choose_upstream(request, "bank", corrects=True)
    except refusals.OtherData as refusal:
        data, stated = DataMatcher(request), _describing(request.stated, "bank")
        namesakes = [
            bank
            for bank in all_results(request.cache, "bank")
            if data.is_namesake(bank.manifest) and not differences(bank.manifest, stated)
        ]
        bank = refusal.result
        if not (request.bank or request.from_key):
            lineage = Lineage(all_results(request.cache, "model") + namesakes)
            current = [each for each in namesakes if not lineage.outdated(each)]
            bank = _only(request, latest_of(current or namesakes, namesakes))
        if not data.has_images_of(bank):
            raise
        resolved: Resolved = {"bank": bank.key, "data": "images", "settings": {}}
        _announce(resolved)
        return _inheriting(request, request.cache.hold(bank), data, resolved)


def choose_head(request: Request) -> Choice:
    """The head that `--from` names, or else the refit that the usual options describe."""
    named = by_key(request.cache, request.from_key) if request.from_key else None
    if named and named.manifest.kind != "bank":
        if request.bank:
            _named_bank(request, named)
        choice = _named(request, _of_kind(named, "head"))
    else:
        choice = _refit_of(request, _choose(request, "bank"))
    _announce(choice.resolved)
    return choice


def _choose(request: Request, kind: str, corrects: bool = False) -> Choice:
    if kind == "bank" and request.bank:
        return _named(
            request, _named_bank(request, by_key(request.cache, request.from_key) if request.from_key else None)
        )
    if not request.from_key:
        choice = _described(request, kind)
        if kind == "bank" and not corrects:
            _check_bank_has_corrections(request, choice.result)
        _log_corrections(choice.result)
        return choice
    named = by_key(request.cache, request.from_key)
    if (kind, named.manifest.kind) != ("bank", "head"):
        return _named(request, _of_kind(named, kind))
    bank = bank_behind(request, named.manifest)
    if bank is None:
        raise AttrbankError(
            f"The bank {named.manifest.upstream} behind the head {named.key} is not here. Name it with --bank."
        )
    choice = _named(request, bank)
    choice.resolved["bank"] = bank.key
    return choice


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


def _named(request: Request, result: Result) -> Choice:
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
        if match is None:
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


def _described(request: Request, kind: str) -> Choice:
    """The result that matches exactly, or else the only one that agrees with all that was stated."""
    own = to_flat(request.settings())
    cached, data = all_results(request.cache, kind), DataMatcher(request)
    models = all_results(request.cache, "model")
    lineage = Lineage(models + cached)
    agreeing = [result for result in cached if not differences(result.manifest, _describing(request.stated, kind))]

    def distance(result: Result) -> tuple[bool, bool]:
        return bool(differences(result.manifest, _describing(own, kind))), not data.is_namesake(result.manifest)

    passed_over = []
    for (is_inexact, _), tier in groupby(sorted(agreeing, key=distance), key=distance):
        fitting: dict[Match, list[Result]] = defaultdict(list)
        for result in tier:
            verdict = _verdict(request, result, data, lineage)
            if isinstance(verdict, Match):
                fitting[verdict].append(result)
            elif verdict:
                passed_over.append(verdict)
        if fitting:
            result = _only(request, latest_of(chain.from_iterable(fitting.values()), cached))
            match = next(iter(fitting))
            request.cache.hold(result)
            resolved: Resolved = {"data": match.value, "settings": _not_stated(request, {}, result.manifest)}
            resolved["model" if kind == "model" else "bank"] = result.key
            if is_inexact:
                return _inheriting(request, result, data, resolved)
            return Choice(result, request.settings(), request.preset | request.recipe, data, resolved)
    if passed_over:
        raise passed_over[0]
    has_model = any(
        data.is_namesake(model.manifest) and not differences(model.manifest, _describing(request.stated, "model"))
        for model in models
    )
    near = [result for result in cached if data.is_namesake(result.manifest)]
    lines = [f"{r.key} has {assignments(differences(r.manifest, _describing(request.stated, kind)))}" for r in near]
    raise refusals.nothing_cached(request, kind, has_model, lines)


def _verdict(request: Request, result: Result, data: DataMatcher, lineage: Lineage) -> Match | AttrbankError | None:
    """How a result with agreeing settings fits, or why it does not. None if it is simply of another data set."""
    is_namesake = data.is_namesake(result.manifest)
    try:
        match = data.match(result)
    except AttrbankError as error:
        return error if is_namesake or data.names_files else None
    if match is None:
        return refusals.other_data(request, result) if is_namesake else None
    reason = lineage.outdated(result)
    return refusals.outdated(request, result, reason) if reason else match


def _refit_of(request: Request, bank: Choice) -> Choice:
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


def _announce(resolved: Resolved) -> None:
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
