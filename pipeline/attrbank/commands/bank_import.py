"""`bank import`: a bank from any model's features."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Unpack

from attrbank.commands.answers import StageAnswer, stage_answer
from attrbank.commands.options import PathLike, Stage1Options, described
from attrbank.commands.resolver import obtain, parse_request
from attrbank.core.errors import AttrbankError
from attrbank.extraction.importing.build import write_imported
from attrbank.extraction.importing.inputs import gather_inputs
from attrbank.settings.values import to_settings, within
from attrbank.store.files import json_digest
from attrbank.store.keys import draft_manifest


@described
def import_bank(
    features: PathLike,
    labels: PathLike | None = None,
    *,
    logits: PathLike | None = None,
    split: PathLike | None = None,
    identities: PathLike | None = None,
    names: PathLike | None = None,
    images: PathLike | None = None,
    **options: Unpack[Stage1Options],
) -> StageAnswer:
    """Make a bank from files of features, N × M or N × C × M, and labels. Gives `key`, `path` and `reused`.

    An .npz file or Zarr group of `features` supplies the other arrays too, if it has them under these names.
    Without `logits`, a linear probe fitted at the natural label rates stands as stage 1.
    """
    request = parse_request(options)
    named = {"data.name": Path(features).stem} | within(request.preset, "data") | request.stated
    settings = to_settings(named | {"model.backbone": "imported", "stage2.passes": 0})
    if settings.data.train_on != "train":
        raise AttrbankError("data.train_on=train+val runs the stages twice, and an import runs none. Leave it out.")
    root = request.root(settings) if request.dataset and not labels else None
    given = {
        "labels": labels,
        "logits": logits,
        "split": split,
        "identities": identities,
        "names": names,
        "images": images,
    }
    sources = {role: os.fspath(source) for role, source in given.items() if source}
    request.cache.check_writable()
    with TemporaryDirectory(prefix=".import-", dir=request.cache.path, ignore_cleanup_errors=True) as spill:
        inputs = gather_inputs(os.fspath(features), sources, settings.data, root, Path(spill))
        digest, low, high = inputs.scan()
        content = {
            "data": inputs.dataset.digest_with(json_digest([digest, inputs.dataset.images])),
            "images": inputs.images_digest,  # heads of banks that agree in it were scored on the same images
        }
        draft = draft_manifest("bank import", settings, content, request.recipe)
        return stage_answer(
            *obtain(request, draft, lambda output, _: write_imported(output, inputs, settings.stage2, low, high))
        )
