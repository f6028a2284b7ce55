"""Stage 2 as a command: from a cached model to a bank."""

from pathlib import Path
from typing import Any, Unpack

from attrbank.commands.request import Options, Request
from attrbank.commands.resolver import changed_data, choose_upstream
from attrbank.core.errors import needs_extra
from attrbank.data.dataset import Dataset
from attrbank.data.load import load_dataset
from attrbank.data.pixels import decoded_pixels
from attrbank.execution.workers import open_workers
from attrbank.extraction.staging import Staging
from attrbank.settings.conflicts import check_conflicts
from attrbank.settings.schema import Settings
from attrbank.store.keys import SECTIONS, draft_manifest, obtain
from attrbank.store.manifest import Manifest
from attrbank.store.result import Result


def run_stage2(**options: Unpack[Options]) -> dict[str, Any]:
    """Extract a bank with GOAT, or find it in the cache. Gives `key`, `path` and `reused`."""
    request = Request.parse(options)
    model, settings = choose_upstream(request, "model")
    check_conflicts(settings)
    dataset = load_dataset(settings.data, request.root(settings, model.manifest.locations.get("data")))
    if dataset.fingerprint != model.manifest.inputs["data"]:
        raise changed_data(request, model)
    return obtain_bank(request, settings, dataset, model)


def obtain_bank(request: Request, settings: Settings, dataset: Dataset, model: Result) -> dict[str, Any]:
    def build(output: Path, scratch: Path) -> None:
        with needs_extra("Stage 2"):
            from attrbank.extraction.bank_build import BankBuild
            from attrbank.extraction.tasks import Extraction
        with open_workers(request.options, default=1) as workers:
            pixels = decoded_pixels(dataset, settings, request.cache)
            extraction = Extraction(model, pixels, settings)
            BankBuild(dataset, extraction, Staging(scratch.absolute()), workers, output.absolute()).run()

    provenance = {"label_files": dataset.label_file_digests(), "locations": {"data": str(dataset.root.absolute())}}
    return obtain(request, bank_draft(model.manifest, settings, **provenance), build)


def bank_draft(model: Manifest, settings: Settings, **provenance: Any) -> Manifest:
    inputs = model.inputs | {"upstream": model.digest}
    return draft_manifest("bank", "stage2", settings, SECTIONS["bank"], inputs, upstream=model.key, **provenance)
