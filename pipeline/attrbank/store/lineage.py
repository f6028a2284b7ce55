"""Which results are outdated: the same commands would no longer give them."""

from collections import defaultdict
from collections.abc import Iterable

from attrbank.store.kinds import KINDS, STAGES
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
        if stage and manifest.algorithm < stage.algorithm:
            return f"an earlier version of {manifest.stage} made it"
        if "upstream" not in manifest.inputs:
            return None
        kind = KINDS[manifest.kind].upstream
        upstream = self.by_digest.get(manifest.inputs["upstream"])
        if not upstream:
            return f"its {kind} {manifest.upstream} has been made again" if manifest.upstream in self.keys else None
        return f"its {kind} {upstream[0].key} is outdated" if all(map(self.outdated, upstream)) else None
