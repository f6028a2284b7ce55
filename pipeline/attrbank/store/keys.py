"""What each result depends on, and so its key."""

from pathlib import Path
from typing import Any

from attrbank.commands.request import Request
from attrbank.core.errors import AttrbankError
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
    request.cache.hold(result)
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


def differences(manifest: Manifest, wanted: Flat) -> list[str]:
    """The settings of a result that differ from those wanted, as `name=value`."""
    made = to_flat(to_settings(manifest.settings))  # settings added since then have their neutral defaults
    found = [name for name, value in _path_free(wanted).items() if made[name] != value]
    for name in wanted.keys() & WEIGHT_FILE_SETTINGS:
        digest = wanted[name] and _weights_digest(wanted[name])
        if digest != manifest.inputs.get(name) if digest else without_paths(wanted)[name] != without_paths(made)[name]:
            found.append(name)
    return [assignment(name, made[name]) for name in found]


def _path_free(flat: Flat) -> Flat:
    return {name: value for name, value in flat.items() if name not in PATH_SETTINGS}


def _weights_digest(location: str) -> str | None:
    path = Path(location).expanduser()
    if (path / MANIFEST).is_file():
        return Result.open(path).manifest.digest
    return file_digest(path) if path.is_file() else None
