"""What each result depends on, and so its key and whether it is outdated."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from attrbank.core.messages import AttrbankError
from attrbank.settings.schema import LABEL_FILE_SETTINGS, WEIGHT_FILE_SETTINGS, Settings
from attrbank.settings.values import Flat, to_flat, to_settings, within, without
from attrbank.store.files import file_digest
from attrbank.store.kinds import KINDS, STAGES, sections_of
from attrbank.store.migration import ADDED_SINCE_0_2
from attrbank.store.result import MANIFEST, PATH_SETTINGS, Inputs, Manifest, Result, result_key, without_paths


def draft_manifest(stage: str, settings: Settings, inputs: Inputs, recipe: Flat | None = None) -> Manifest:
    """The manifest of what `stage` makes from these settings and digests.

    Settings of later stages are stored as `recipe` has them, so that a `--set` for one does not stick to the result.
    """
    declared = STAGES[stage]
    stored = without(recipe or {}, "run") | within(to_flat(settings), *sections_of(stage))
    draft = Manifest(
        kind=declared.kind, stage=stage, revision=declared.revision, key="", settings=stored, inputs=inputs
    )
    return replace(draft, key=current_key(draft))


def current_key(manifest: Manifest) -> str:
    """The key that this result would be given today. Its own differs if a setting has been added since."""
    if manifest.stage not in STAGES:
        return manifest.key
    used = within(manifest.settings, *STAGES[manifest.stage].keyed_by)
    as_in_0_2 = [name for name, value in ADDED_SINCE_0_2.items() if used.get(name) == value]
    keyed = {name: value for name, value in used.items() if name not in (*PATH_SETTINGS, *as_in_0_2)}
    return result_key(manifest.stage, manifest.revision, keyed, manifest.inputs)


def head_draft(stage: str, bank: Result, settings: Settings, own: Inputs) -> Manifest:
    """The manifest of a head, which depends on its bank's content and on inputs of its `own`."""
    made = bank.manifest
    inputs = replace(own, upstream=made.digest, data=made.inputs.data, images=made.inputs.images)
    draft = draft_manifest(stage, settings, inputs)
    return replace(draft, base=made.base, upstream=bank.key, locations=made.locations | {"bank": bank.where})


def snapshot_draft(start: Result, added: str | None, change: str, is_experiment: bool) -> Manifest:
    """The manifest of a snapshot of the same features as `start`, with the images and labels of these digests.

    It keeps the digests of its base's model and data, by which the heads of the two are known to compare.
    """
    made = start.manifest
    inputs = replace(made.inputs, parent=None, base=base_digest(made), added=added, change=change)
    draft = replace(
        draft_manifest("snapshot", to_settings(made.settings), inputs, made.settings),
        label_files=made.label_files,
        upstream=made.upstream,
        base=made.base or start.key,
        is_experiment=is_experiment,
        locations=made.locations,
    )
    if made.revision < STAGES[made.stage].revision:  # it inherits whatever made `start` outdated
        return replace(draft, revision=draft.revision - 1)
    return draft


def base_digest(bank: Manifest) -> str:
    """The digest that a bank and all its snapshots share."""
    return bank.inputs.base or bank.digest


def first_weights(settings: Settings) -> Inputs:
    """The digests of the files that a backbone starts from."""

    def digest(name: str, location: str | None) -> str | None:
        found = location and _weights_digest(location)
        if location is not None and not found:
            raise AttrbankError(f"{name} is {location}, but there is no such file.")
        return found

    return Inputs(
        weights=digest("model.weights", settings.model.weights), init=digest("stage1.init", settings.stage1.init)
    )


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
            return digest != (manifest.inputs.init if name == "stage1.init" else manifest.inputs.weights)
        return without_paths(wanted)[name] != without_paths(made)[name]  # the file is elsewhere, so its name must do

    return {name: made[name] for name in wanted if differs(name)}


def _weights_digest(location: str) -> str | None:
    path = Path(location).expanduser()
    if (path / MANIFEST).is_file():
        return Result.open(path).manifest.digest
    return file_digest(path) if path.is_file() else None


class Lineage:
    def __init__(self, results: Iterable[Result]) -> None:
        self.by_digest: dict[str, list[Result]] = defaultdict(list)  # a rebuilt result may have the same content
        self.keys = set()
        for result in results:
            self.by_digest[result.manifest.digest].append(result)
            self.keys.add(result.key)

    def outdated(self, result: Result) -> str | None:
        """The reason, or None. A result whose upstream is simply absent, as with a copied bank, is not outdated."""
        manifest = result.manifest
        stage = STAGES.get(manifest.stage)
        if stage and manifest.revision < stage.revision:
            return f"an earlier version of {manifest.stage} made it"
        if (key := current_key(manifest)) != result.key and key in self.keys:
            return f"it has been made again as {key}"
        if manifest.inputs.upstream is None:
            return None
        kind = KINDS[manifest.kind].upstream
        upstream = self.by_digest.get(manifest.inputs.upstream)
        if not upstream:
            return f"its {kind} {manifest.upstream} has been made again" if manifest.upstream in self.keys else None
        return f"its {kind} {upstream[0].key} is outdated" if all(map(self.outdated, upstream)) else None
