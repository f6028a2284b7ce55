"""Which cached result a stage builds on."""

from attrbank.commands.request import Request
from attrbank.core.errors import AttrbankError, listing
from attrbank.core.log import log
from attrbank.settings.schema import Settings
from attrbank.settings.values import assignment, to_flat, to_settings, within
from attrbank.store.files import file_digest
from attrbank.store.keys import SECTIONS, differences
from attrbank.store.result import Result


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


def changed_data(request: Request, result: Result) -> AttrbankError:
    return AttrbankError(
        f"The images or labels have changed since the {result.manifest.kind} {result.key} was made. "
        f"Restore them, or start again with `{request.command('stage1')}`."
    )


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
