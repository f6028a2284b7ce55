"""`report`: one self-contained HTML page about a head or a sweep."""

from collections.abc import Sequence
from typing import TypedDict, Unpack

from attrbank.api.options import BankOptions, PathLike, takes_options
from attrbank.api.outputs import Output, check_output_beside
from attrbank.core.messages import AttrbankError
from attrbank.heads.head import Head, point_of, read_meta
from attrbank.report.page import render_report
from attrbank.resolve.data_match import DataMatcher
from attrbank.resolve.request import Request
from attrbank.resolve.resolver import Resolved, all_results, bank_behind, by_digest, by_key, choose_head, parse_request
from attrbank.store.records import SUMMARY, Sweep
from attrbank.store.result import Result
from attrbank.workflow.images import head_columns, headline_slices, load_pictures, usual_slices

DRAWN_HEADS = 32


class ReportAnswer(TypedDict):
    path: str
    key: str
    resolved: Resolved


@takes_options
def write_report(
    out: PathLike = "report.html",
    *,
    by: str | Sequence[str] = (),
    overwrite: bool = False,
    **options: Unpack[BankOptions],
) -> ReportAnswer:
    """Write the report of the head or sweep that `from_key` names, or of the refit that the usual options describe.

    `by` names slices to show, as in `evaluate`; without any it shows those by gender and by each column of metadata.
    """
    request = parse_request(options)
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
    model = by_digest(request.cache, "model", read_meta(first).backbone)
    head = Head.read(first)
    point, columns = point_of([head], head.scores, "default", calibrate=False), head_columns(head, first, bank, data)
    slices = [headline_slices(head, name, columns, point) for name in ([by] if isinstance(by, str) else by)]
    slices = slices or usual_slices(head, bank, columns, point)
    output.write_text(render_report(heads, sweep, bank, model, load_pictures(data, bank or first), slices))
    return {"path": str(out), "key": key, "resolved": resolved}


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
