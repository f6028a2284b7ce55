"""What each result depends on, and so its key."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from attrbank.core.errors import AttrbankError
from attrbank.settings.schema import LABEL_FILE_SETTINGS, WEIGHT_FILE_SETTINGS, Settings
from attrbank.settings.values import Flat, to_flat, to_settings, within, without
from attrbank.store.files import file_digest
from attrbank.store.hints import PATH_SETTINGS, without_paths
from attrbank.store.kinds import STAGES, sections_of
from attrbank.store.manifest import MANIFEST, Manifest, result_key
from attrbank.store.result import Result


def draft_manifest(
    stage: str, settings: Settings, inputs: dict[str, str], recipe: Flat | None = None, **provenance: Any
) -> Manifest:
    """The manifest of what `stage` makes from these settings and digests.

    Settings of later stages are stored as `recipe` has them, so that a `--set` for one does not stick to the result.
    """
    declared = STAGES[stage]
    stored = without(recipe or {}, "run") | within(to_flat(settings), *sections_of(stage))
    draft = Manifest(
        kind=declared.kind,
        stage=stage,
        revision=declared.revision,
        key="",
        settings=stored,
        inputs=inputs,
        **provenance,
    )
    return replace(draft, key=current_key(draft))


def current_key(manifest: Manifest) -> str:
    """The key that this result would be given today. Its own differs if a setting has been added since."""
    if manifest.stage not in STAGES:
        return manifest.key
    used = within(manifest.settings, *STAGES[manifest.stage].keyed_by)
    keyed = {name: value for name, value in used.items() if name not in PATH_SETTINGS}
    return result_key(manifest.stage, manifest.revision, keyed, manifest.inputs)


def head_draft(stage: str, bank: Result, settings: Settings, inputs: dict[str, str]) -> Manifest:
    """The manifest of a head, which depends on its bank's content and on these further digests."""
    made = bank.manifest
    of_the_bank = {name: digest for name, digest in made.inputs.items() if name in ("data", "images")}
    inputs = {"upstream": made.digest, **of_the_bank, **inputs}
    locations = made.locations | {"bank": bank.where}
    return draft_manifest(stage, settings, inputs, parent=made.parent, upstream=bank.key, locations=locations)


def child_draft(stage: str, parent: Result, change: str, locations: dict[str, str] | None = None) -> Manifest:
    """The manifest of a bank that is `parent` with the change of this digest.

    It keeps the parent's model and the digest of its first data, by which the heads of the two are known to compare.
    """
    made = parent.manifest
    draft = draft_manifest(
        stage,
        to_settings(made.settings),
        made.inputs | {"parent": made.digest, "added" if stage == "bank add" else "change": change},
        made.settings,
        label_files=made.label_files,
        upstream=made.upstream,
        parent=parent.key,
        ancestors=[*made.ancestors, parent.key],
        locations=made.locations | (locations or {}),
    )
    if made.revision < STAGES[made.stage].revision:  # it inherits whatever made its parent outdated
        return replace(draft, revision=draft.revision - 1)
    return draft


def weight_digests(settings: Settings) -> dict[str, str]:
    flat = to_flat(settings)
    digests = {}
    for name in WEIGHT_FILE_SETTINGS:
        if flat[name] is None:
            continue
        digest = _weights_digest(flat[name])
        if digest is None:
            raise AttrbankError(f"{name} is {flat[name]}, but there is no such file.")
        digests[name] = digest
    return digests


def settings_of(manifest: Manifest) -> Flat:
    """Every setting of a result. Those of later stages that its recipe did not state have their defaults."""
    return to_flat(to_settings(manifest.settings))


def differences(manifest: Manifest, wanted: Flat) -> Flat:
    """The result's own values of the settings in which it differs from `wanted`.

    Where label files lie is no difference: data sets are compared by their content.
    """
    made = settings_of(manifest)

    def differs(name: str) -> bool:
        if name in LABEL_FILE_SETTINGS:
            return False
        if name not in WEIGHT_FILE_SETTINGS:
            return made[name] != wanted[name]
        if wanted[name] and (digest := _weights_digest(wanted[name])):
            return digest != manifest.inputs.get(name)
        return without_paths(wanted)[name] != without_paths(made)[name]  # the file is elsewhere, so its name must do

    return {name: made[name] for name in wanted if differs(name)}


def _weights_digest(location: str) -> str | None:
    path = Path(location).expanduser()
    if (path / MANIFEST).is_file():
        return Result.open(path).manifest.digest
    return file_digest(path) if path.is_file() else None
