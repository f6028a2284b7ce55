"""What each result depends on: its key, and which cached result a stage builds on."""

from pathlib import Path
from typing import Any

from attrbank.errors import AttrbankError, listing
from attrbank.progress import log
from attrbank.request import Request
from attrbank.settings.schema import WEIGHT_FILE_SETTINGS, Settings
from attrbank.settings.values import Flat, assignment, to_flat, to_settings, within
from attrbank.store.cache import Builder
from attrbank.store.files import file_digest
from attrbank.store.hints import PATH_SETTINGS, without_paths
from attrbank.store.manifest import MANIFEST, Manifest, result_key
from attrbank.store.result import Result

# Give a stage a higher number when the same settings and inputs would give another result.
ALGORITHMS = dict.fromkeys(("pixels", "stage1", "stage2", "bank import", "refit", "sweep", "decorrelate", "extend"), 1)
SECTIONS = {"model": ("data", "model", "stage1"), "bank": ("data", "model", "stage1", "stage2")}


def draft_manifest(
    kind: str, stage: str, settings: Settings, sections: tuple[str, ...], inputs: dict[str, str], **provenance: Any
) -> Manifest:
    """The manifest of a result that depends on these sections of the settings and on these digests."""
    flat = to_flat(settings)
    # Defaults are left out, so that a new setting changes no key and unfinished work resumes after an upgrade.
    defaults = to_flat(Settings())
    stated = {name: value for name, value in _path_free(within(flat, *sections)).items() if value != defaults[name]}
    key = result_key(stage, ALGORITHMS[stage], stated, inputs)
    stored = {name: value for name, value in flat.items() if not name.startswith("run.")}
    return Manifest(
        kind=kind, stage=stage, algorithm=ALGORITHMS[stage], key=key, settings=stored, inputs=inputs, **provenance
    )


def head_draft(stage: str, bank: Result, settings: Settings, inputs: dict[str, str]) -> Manifest:
    """The manifest of a head, which depends on its bank's content and on the section named as its stage."""
    inputs = {"upstream": bank.manifest.digest, "data": bank.manifest.inputs["data"], **inputs}
    locations = bank.manifest.locations | {"bank": bank.where}
    return draft_manifest("head", stage, settings, (stage,), inputs, upstream=bank.key, locations=locations)


def weight_digests(settings: Settings) -> dict[str, str]:
    flat = to_flat(settings)
    digests = {}
    for name in WEIGHT_FILE_SETTINGS:
        if flat[name] is not None:
            if not (digest := _weights_digest(flat[name])):
                raise AttrbankError(f"{name} is {flat[name]}, but there is no such file.")
            digests[name] = digest
    return digests


def obtain(request: Request, draft: Manifest, build: Builder) -> dict[str, Any]:
    """Find or build a model or bank, and give the JSON of its stage."""
    result = None if request.force else find_equal(request, draft)
    result, reused = (result, True) if result else request.cache.produce(draft, build, request.force)
    return {"key": result.key, "path": result.where, "reused": reused}


def find_equal(request: Request, draft: Manifest) -> Result | None:
    """The cached model or bank that `draft` describes, under any folder name or an earlier release's key."""
    wanted = within(draft.settings, *SECTIONS[draft.kind])
    for result in request.cache.results(draft.kind):
        manifest = result.manifest
        same_work = (manifest.algorithm, manifest.inputs) == (draft.algorithm, draft.inputs)
        if same_work and not differences(manifest, wanted):
            result.check_present()
            return result
    return None


def choose_upstream(request: Request, kind: str) -> tuple[Result, Settings]:
    """The model or bank to build on, and the settings to go on with. Never starts a stage."""
    stated = within(request.explicit, *SECTIONS[kind])
    if named := _named_upstream(request, kind):
        if conflicts := differences(named.manifest, stated):
            raise AttrbankError(
                f"The {kind} {named.key} was made with {', '.join(conflicts)}, which is not what was asked for. "
                f"Drop those settings, or run `attrbank {_first_stage(conflicts)}` and what follows with them."
            )
        return request.cache.hold(named), request.settings_over(named.manifest)

    settings = request.settings()
    cached = request.cache.results(kind)
    wanted = within(to_flat(settings), *SECTIONS[kind])
    exact = [result for result in cached if not differences(result.manifest, wanted)]
    agreeing = exact or [result for result in cached if not differences(result.manifest, stated)]
    if not agreeing:
        raise AttrbankError(_no_upstream(request, kind, cached))
    candidates = _narrowed(request, agreeing)
    if len(candidates) > 1:
        raise AttrbankError(
            listing(
                f"Several {kind}s in {request.cache.path} fit. Pick one with --from KEY:",
                contrasted(candidates, SECTIONS[kind]),
            )
        )
    chosen = request.cache.hold(candidates[0])
    if exact:
        log.info(f"Using the {kind} {chosen.key}.")
        return chosen, settings
    log.info(
        f"Using the {kind} {chosen.key}, the only one that fits: {', '.join(differences(chosen.manifest, wanted))}."
    )
    return chosen, request.settings_over(chosen.manifest)


def differences(manifest: Manifest, wanted: Flat) -> list[str]:
    """The settings of a result that differ from those wanted, as `name=value`."""
    made = to_flat(to_settings(manifest.settings))  # settings added since then have their neutral defaults
    found = [name for name, value in _path_free(wanted).items() if made[name] != value]
    for name in wanted.keys() & WEIGHT_FILE_SETTINGS:
        digest = wanted[name] and _weights_digest(wanted[name])
        if digest != manifest.inputs.get(name) if digest else without_paths(wanted)[name] != without_paths(made)[name]:
            found.append(name)
    return [assignment(name, made[name]) for name in found]


def changed_data(request: Request, result: Result) -> AttrbankError:
    return AttrbankError(
        f"The images or labels have changed since the {result.manifest.kind} {result.key} was made. "
        f"Restore them, or start again with `{request.command('stage1')}`."
    )


def _path_free(flat: Flat) -> Flat:
    return {name: value for name, value in flat.items() if name not in PATH_SETTINGS}


def _weights_digest(location: str) -> str | None:
    path = Path(location).expanduser()
    if (path / MANIFEST).is_file():
        return Result.open(path).manifest.digest
    return file_digest(path) if path.is_file() else None


def _first_stage(conflicts: list[str]) -> str:
    return "stage2" if all(conflict.startswith("stage2.") for conflict in conflicts) else "stage1"


def _named_upstream(request: Request, kind: str) -> Result | None:
    if kind == "bank" and (bank := request.options.get("bank")):
        return Result.open(bank, "bank")
    if not (key := request.options.get("from_key")):
        return None
    result = request.cache.by_key(key)
    if result.manifest.kind != kind:
        raise AttrbankError(f"--from {key} is a {result.manifest.kind}, and this command builds on a {kind}.")
    return result


def _no_upstream(request: Request, kind: str, cached: list[Result]) -> str:
    stages = ["stage1"]
    if kind == "bank":
        stated = within(request.explicit, *SECTIONS["model"])
        has_model = any(not differences(model.manifest, stated) for model in request.cache.results("model"))
        stages = ["stage2"] if has_model else ["stage1", "stage2"]
    commands = " and then ".join(f"`{request.command(stage)}`" for stage in stages)
    stated = within(request.explicit, *SECTIONS[kind])
    near = [
        f"{result.key} has {', '.join(differences(result.manifest, stated))}"
        for result in cached
        if result.manifest.settings.get("data.name") == request.explicit["data.name"]
    ]
    message = f"{request.cache.path} has no {kind} for these settings. Run {commands} (or `make {' '.join(stages)}`)."
    return listing(f"{message} Of those that are there:", near) if near else message


def _narrowed(request: Request, candidates: list[Result]) -> list[Result]:
    """Those made from the data as it is now, and from a model that is still there, as far as can be told."""
    current = [result for result in candidates if _data_is_current(request, result, look_closely=len(candidates) > 1)]
    if not current:
        raise changed_data(request, candidates[-1])
    if len(current) > 1:
        models = {model.manifest.digest for model in request.cache.results("model")}
        return [result for result in current if result.manifest.inputs.get("upstream") in models] or current
    return current


def _data_is_current(request: Request, result: Result, look_closely: bool) -> bool:
    manifest = result.manifest
    settings = request.settings_over(manifest)
    root = request.root(settings, manifest.locations.get("data"))
    files = {root / name: digest for name, digest in manifest.label_files.items()}
    if not files or not all(path.is_file() for path in files):
        return True  # a bank works without its data
    edited = any(file_digest(path) != digest for path, digest in files.items())
    if not (edited or look_closely):
        return True
    from attrbank.data.load import load_dataset

    try:
        return load_dataset(settings.data, root).fingerprint == manifest.inputs["data"]
    except AttrbankError:
        return not edited


def contrasted(results: list[Result], sections: tuple[str, ...]) -> list[str]:
    """A line a result, with the settings in which they differ."""
    flats = [within(to_flat(to_settings(r.manifest.settings)), *sections) for r in results]
    varying = [name for name in flats[0] if any(flat[name] != flats[0][name] for flat in flats)]
    return [
        "  ".join([result.key, result.manifest.created, *(assignment(name, flat[name]) for name in varying)])
        for result, flat in zip(results, flats, strict=True)
    ]
