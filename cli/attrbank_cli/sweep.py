"""sweep."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import click

import attrbank
from attrbank_cli.options import BANK, WORK, example, shared, show
from attrbank_cli.text import result_line, table

_VALUE = re.compile(r"\[[^\]]*\]|[^,\s][^,]*")  # a bracketed list is one value


def _axes(_context: click.Context, _parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, list[str]]:
    axes: dict[str, list[str]] = {}
    for name, _, values in (text.partition("=") for text in texts):
        axes.setdefault(name.strip(), []).extend(value.strip() for value in _VALUE.findall(values))
    return axes


@click.command(epilog=example("sweep --dataset demo --grid refit.lr=1e-4,1e-3 --grid refit.loss=bce,eq4 --seeds 3"))
@click.option(
    "--grid", multiple=True, metavar="KEY=A,B,...", callback=_axes, help="An axis of refit settings. Repeatable."
)
@click.option("--seeds", type=click.IntRange(1), metavar="N", help="Add the axis refit.seed=0,...,N-1.")
@click.option("--rank-by", default="mA", show_default=True, metavar="METRIC", help="The validation metric to rank by.")
@click.option("--out", metavar="FILE.csv", help="Write the table here too.")
@shared(*BANK, *WORK, "overwrite")
def sweep(as_json: bool, grid: dict[str, Iterable[Any]], seeds: int | None, **options: Any) -> None:
    """Refit over a grid of settings, ranked on validation."""
    if seeds and "refit.seed" in grid:
        raise click.UsageError("Give either --seeds or --grid refit.seed, not both.")
    if seeds:
        grid["refit.seed"] = range(seeds)
    show(attrbank.run_sweep(grid, **options), as_json, _sweep_text)


def _sweep_text(result: Mapping[str, Any]) -> str:
    from attrbank.evaluation.metrics import HEAD_NAMES
    from attrbank.evaluation.seeds import with_spread

    ranked = result["table"]
    axes, best = list(ranked[0]["settings"]), ranked[0]["mean"]
    metrics = dict.fromkeys(["mA", "F1", "mAP", result["rank_by"]])
    columns = [(split, metric) for split in ("val", "test") if split in best.get("refit", {}) for metric in metrics]
    rows = []
    for row in ranked:
        mean, std = row["mean"].get("refit"), row["std"].get("refit")
        figures = [with_spread(mean[split][name], std[split][name]) if mean else None for split, name in columns]
        label = " ".join(row["keys"][:1] + (["diverged"] if row["diverged"] else []))
        rows.append([label, *map(str, row["settings"].values()), *figures])
    for head, name in HEAD_NAMES.items() if best else ():
        rows.append([name, *[""] * len(axes), *(best[head][split][metric] for split, metric in columns)])
    header = ["key", *axes, *(f"{split} {metric}" for split, metric in columns)]
    computed = sum(not run["reused"] for run in result["runs"])
    return "\n".join(
        [
            table(header, rows, left=1 + len(axes)),
            "",
            f"{len(result['runs'])} runs, {computed} of them new, ranked by validation {result['rank_by']}.",
            result_line("Sweep", result),
            f"Table, with every seed's key: {result['csv']}",
        ]
    )
