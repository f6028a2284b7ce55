"""`report`: one self-contained HTML page about a head, a sweep, or an export on a table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypedDict, Unpack

import numpy as np

from attrbank.api.options import BankOptions, PathLike, takes_options
from attrbank.api.outputs import Output, check_output, check_output_beside
from attrbank.core.messages import AttrbankError
from attrbank.evaluation.comparison import Contender
from attrbank.heads.head import Head, HeadMeta, point_of, read_meta
from attrbank.inference.bundle import Bundle
from attrbank.inference.predict import Runner
from attrbank.inference.scoring import rows_to_score, run_on_images
from attrbank.report.page import Subject, render_report
from attrbank.report.pictures import Pictures
from attrbank.resolve.data_match import DataMatcher
from attrbank.resolve.request import Request
from attrbank.resolve.resolver import (
    Resolved,
    all_results,
    bank_behind,
    by_digest,
    by_key,
    named_model,
    parse_request,
)
from attrbank.settings.values import Flat, backbone_name, to_flat
from attrbank.store.known_images import KnownImages
from attrbank.store.records import SUMMARY, Sweep
from attrbank.store.result import Result
from attrbank.workflow.banks import choose_head
from attrbank.workflow.datasets import answered_dataset
from attrbank.workflow.images import dataset_columns, head_columns, headline_slices, load_pictures, usual_slices

DRAWN_HEADS = 32


class ReportJson(TypedDict):
    path: str
    key: str
    resolved: Resolved


@takes_options
def write_report(
    out: PathLike = "report.html",
    *,
    model: PathLike | None = None,
    by: str | Sequence[str] = (),
    overwrite: bool = False,
    **options: Unpack[BankOptions],
) -> ReportJson:
    """Write the report of the head or sweep that `from_key` names, or of the refit that the usual options describe.

    With an export's folder as `model`, it reports how that does on the labelled images of `dataset`.
    `by` names slices to show, as in `evaluate`; without any it shows those by gender and by each column of metadata.
    """
    request = parse_request(options)
    names = [by] if isinstance(by, str) else list(by)
    if model:
        return _report_export(request, named_model(request, str(model)), names, out, overwrite)
    named = by_key(request.cache, request.from_key) if request.from_key else None
    resolved: Resolved = {"settings": {}}
    if named and named.manifest.kind == "sweep":
        sweep, key = named.read_json(SUMMARY, Sweep), named.key
        heads, data = _swept_heads(request, sweep), DataMatcher(request)
    else:
        choice = choose_head(request)
        sweep, key, resolved = None, choice.result.key, choice.resolved
        heads, data = [("", choice.result)], choice.data
    first = heads[0][1]
    bank = bank_behind(request, first.manifest)
    check_output_beside(out, request, [first, bank or first])
    output = Output.claim(out, "report", (".html", ".htm"), overwrite)
    network = by_digest(request.cache, "model", read_meta(first).backbone)
    head = Head.read(first)
    point, columns = point_of([head], head.scores, "default", calibrate=False), head_columns(head, first, bank, data)
    slices = [headline_slices(head, name, columns, point) for name in names]
    slices = slices or usual_slices(head, bank, columns, point)
    made = first.manifest
    subject = Subject(
        _data_name(made.settings), f"Head {made.key} of bank {made.upstream}, backbone {backbone_name(made.settings)}"
    )
    shown = [(label, Head.read(each)) for label, each in heads]
    output.write_text(render_report(shown, subject, sweep, bank, network, load_pictures(data, bank or first), slices))
    return {"path": str(out), "key": key, "resolved": resolved}


def _report_export(request: Request, export: Result, by: list[str], out: PathLike, overwrite: bool) -> ReportJson:
    if export.manifest.kind != "export" or not request.dataset:
        raise AttrbankError("Name an export's folder and a table in --dataset. For a head, use --from.")
    if (known := KnownImages.read(export)) is None:
        raise AttrbankError("This export does not know its training images, which would be scored. Export it again.")
    settings, bundle = request.settings(), Bundle.of_export(export)
    dataset = answered_dataset(request)
    check_output_beside(out, request)
    check_output(out, dataset.label_files)
    output = Output.claim(out, "report", (".html", ".htm"), overwrite)
    ((split, rows),) = rows_to_score(dataset, [], [known]).items()
    head = _as_head(bundle, run_on_images(Runner.of(bundle, settings.run), dataset, rows))
    point, columns = point_of([head], head.scores, "default", calibrate=False), dataset_columns(dataset, rows)
    slices = [headline_slices(head, name, columns, point) for name in by] or usual_slices(head, None, columns, point)
    described = (
        f"Export {export.key}, backbone {bundle.spec.backbone}. Here test stands for the table's split `{split}`"
    )
    subject, pictures = Subject(_data_name(to_flat(settings)), described), Pictures(dataset.images, dataset.image)
    output.write_text(render_report([("", head)], subject, None, None, None, pictures, slices))
    return {"path": str(out), "key": export.key, "resolved": {"settings": {}}}


def _as_head(bundle: Bundle, scored: Contender) -> Head:
    """Return a head with the export's scores, and with its decisions at thresholds of 0."""
    scores, point = scored.scores, scored.point
    margins = scores.logits - np.array(point.thresholds)
    ranks = np.array(point.slope) * scores.logits + np.array(point.intercept) if point.most_probable else margins
    scores = replace(scores, logits=np.where(scores.exclusive < 0, margins, ranks))
    remarks = [remark for part in bundle.meta.parts for remark in part.remarks]
    remarks += [f"Not scored, having no match by name: {', '.join(scored.unmatched)}."] * bool(scored.unmatched)
    meta = HeadMeta(name="export", feature="external", backbone=None, attributes=scored.attributes, remarks=remarks)
    return Head(meta, {}, scores)


def _data_name(settings: Flat) -> str:
    return f"{settings['data.name']}{' (synthetic)' * (settings['data.format'] == 'demo')}"


def _swept_heads(request: Request, sweep: Sweep) -> list[tuple[str, Result]]:
    """Return the first seed's head for each of the best points, with a label."""
    cached = {head.key: head for head in all_results(request.cache, "head")}
    heads = []
    for row in sweep.table:
        if row.keys and row.keys[0] in cached:
            label = ", ".join(f"{name.removeprefix('refit.')}={value}" for name, value in row.settings.items())
            heads.append((label, cached[row.keys[0]]))
    if not heads:
        raise AttrbankError(f"None of this sweep's heads is in {request.cache.path}. Run the sweep again.")
    return heads[:DRAWN_HEADS]
