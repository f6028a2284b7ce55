"""How results descend from each other: which are outdated, and where a bank's corrections end."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from attrbank.settings.values import within
from attrbank.store.keys import current_key
from attrbank.store.kinds import BANK_SECTIONS, KINDS, STAGES
from attrbank.store.manifest import Manifest
from attrbank.store.result import Result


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
        if "upstream" not in manifest.inputs:
            return None
        kind = KINDS[manifest.kind].upstream
        upstream = self.by_digest.get(manifest.inputs["upstream"])
        if not upstream:
            return f"its {kind} {manifest.upstream} has been made again" if manifest.upstream in self.keys else None
        return f"its {kind} {upstream[0].key} is outdated" if all(map(self.outdated, upstream)) else None


def descends_from(bank: Manifest, earlier: Manifest) -> bool:
    """Whether `relabel` or `bank add` led from one to the other, though the banks between them may be gone."""
    if earlier.parent or not bank.parent:
        return earlier.key in bank.ancestors
    has_same_inputs = all(bank.inputs.get(name) == digest for name, digest in earlier.inputs.items())
    return has_same_inputs and within(bank.settings, *BANK_SECTIONS) == within(earlier.settings, *BANK_SECTIONS)


def latest_of(banks: Iterable[Result], cached: Sequence[Result]) -> list[Result]:
    """Where the corrections of these banks end, or a bank itself if it has none. Equal ones count once."""
    ends: dict[str, Result] = {}
    waiting = {bank.location: bank for bank in banks}
    visited = set()
    while waiting:
        location, bank = waiting.popitem()
        visited.add(location)
        later = [each for each in cached if descends_from(each.manifest, bank.manifest)]
        waiting |= {each.location: each for each in later if each.location not in visited}
        if not later:
            ends.setdefault(bank.manifest.digest, bank)
    return sorted(ends.values(), key=lambda bank: (bank.manifest.created, bank.key))


def is_of_same_data(one: Manifest, other: Manifest) -> bool:
    """By content, or else as a file in one place that may have been edited since."""
    places = [(each.settings["data.name"], each.locations.get("data")) for each in (one, other)]
    return one.inputs["data"] == other.inputs["data"] or (places[0] == places[1] and places[0][1] is not None)
