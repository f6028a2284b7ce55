"""stage1, stage2, refit, run, sweep, decorrelate, distill and study."""

import re
import shlex
from collections import Counter
from collections.abc import Mapping
from typing import Any

import click

import attrbank
from attrbank_cli.options import BANK, DATASET, SOME_FAILED, WORK, example, shared, show
from attrbank_cli.text import cell, head_text, joined, result_line, table

_VALUE = re.compile(r"\[[^\]]*\]|[^,\s][^,]*")  # a bracketed list is one value
SHOWN_WINDOWS = 8


@click.command(epilog=example("stage1 --dataset peta --data ~/PETA --config cpu"))
@click.option("--init", metavar="KEY|DIR|FILE", help="Start from this model, export or weights file (stage1.init).")
@shared(*DATASET, *WORK)
def stage1(as_json: bool, **options: Any) -> None:
    """Train the backbone, projection and classifiers."""
    show(attrbank.run_stage1(**options), as_json, lambda result: result_line("Model", result))


@click.command(epilog=example("stage2 --dataset peta --data ~/PETA --config cpu"))
@shared(*DATASET, "from", *WORK)
def stage2(as_json: bool, **options: Any) -> None:
    """Extract a bank of features with GOAT."""
    show(attrbank.run_stage2(**options), as_json, lambda result: result_line("Bank", result))


@click.command(epilog=example("refit --bank peta-bank --set refit.loss=bce"))
@shared(*BANK, *WORK)
def refit(as_json: bool, **options: Any) -> None:
    """Train label-balanced classifiers from a bank."""
    show(attrbank.run_refit(**options), as_json, head_text)


@click.command(epilog=example("run --dataset demo"))
@shared(*DATASET, *WORK)
def run(as_json: bool, **options: Any) -> None:
    """Run stage1, stage2 and refit."""
    result = attrbank.run_all(**options)
    upstream = f"{result_line('Bank', result['stage2'])}\n{result_line('Model', result['stage1'])}"
    show(result, as_json, lambda head: f"{head_text(head)}\n{upstream}")


def _axes(_context: click.Context, _parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, list[str]]:
    axes: dict[str, list[str]] = {}
    for name, _, values in (text.partition("=") for text in texts):
        axes.setdefault(name.strip(), []).extend(value.strip() for value in _VALUE.findall(values))
    return axes


@click.command(epilog=example("sweep --dataset demo --grid refit.lr=1e-4,1e-3 --grid refit.loss=bce,eq4 --seeds 3"))
@click.option(
    "--grid", multiple=True, metavar="KEY=A,B,...", callback=_axes, help="An axis of refit settings. Repeatable."
)
@click.option("--seeds", type=click.IntRange(1), metavar="N", help="Run each point with N seeds, from refit.seed on.")
@click.option("--rank-by", default="mA", show_default=True, metavar="METRIC", help="The validation metric to rank by.")
@click.option("--out", metavar="FILE.csv", help="Write the table here too.")
@click.option("--plot", metavar="FILE.pdf|svg", help="Plot that metric along the first axis of numbers.")
@click.option("--plot-metric", metavar="[SPLIT_]METRIC", help="Plot another, such as F1 or test_mA.")
@shared(*BANK, *WORK, "overwrite")
def sweep(as_json: bool, **options: Any) -> None:
    """Refit over a grid of settings, ranked on validation."""
    show(attrbank.run_sweep(**options), as_json, _sweep_text)


def _sweep_text(result: Mapping[str, Any]) -> str:
    """Format validation's metrics alone, so that nothing is chosen on test."""
    from attrbank.evaluation.metrics import HEAD_NAMES, with_spread

    ranked = result["table"]
    axes, best = list(ranked[0]["settings"]), ranked[0]["mean"]
    metrics = list(dict.fromkeys(["mA", "F1", "mAP", result["rank_by"]])) if "val" in best.get("refit", {}) else []
    rows = []
    for row in ranked:
        mean, std = row["mean"].get("refit"), row["std"].get("refit")
        scores = [with_spread(mean["val"][name], std["val"][name]) if mean else None for name in metrics]
        label = " ".join(row["keys"][:1] + (["diverged"] if row["diverged"] else []))
        rows.append([label, *("-" if value is None else str(value) for value in row["settings"].values()), *scores])
    for head, name in HEAD_NAMES.items() if metrics else ():
        rows.append([f"baseline: {name}", *[""] * len(axes), *(best[head]["val"][metric] for metric in metrics)])
    header = ["key", *axes, *(f"val {metric}" for metric in metrics)]
    computed = sum(not run["reused"] for run in result["runs"])
    summary = f"{len(result['runs'])} runs, {computed} of them new, ranked by validation {result['rank_by']}."
    files = [result_line("Sweep", result), f"Table, with the test metrics and every seed's key: {result['csv']}"]
    files += [f"Plot: {result['plot']}"] * bool(result["plot"])
    return "\n".join([table(header, rows, left=1 + len(axes)), "", summary, *files])


@click.command(epilog=example("decorrelate --dataset demo", "decorrelate --bank my-bank --set decorrelate.penalty=l2"))
@shared(*BANK, "force")
def decorrelate(as_json: bool, **options: Any) -> None:
    """Fit classifiers whose groups compete for features."""
    show(attrbank.run_decorrelate(**options), as_json, _decorrelate_text)


def _decorrelate_text(result: Mapping[str, Any]) -> str:
    rows = []
    for point in result["lambdas"]:
        marks = [name.replace("_", "-") for name, best in result["best"].items() if best == point]
        scores = [point[name] for name in ("all_seen", "hard_seen", "unseen")]
        rows.append([f"{point['lambda']:.3g}", 100 * point["nonzero_share"], *scores, ", ".join(marks)])
    lines = [
        table(["lambda", "weights in use %", "all-seen mAP", "hard-seen mAP", "unseen (test) mAP", "best on"], rows),
        f"Lambda {result['selected']['lambda']:.3g} was chosen on {result['selected_on'].replace('_', '-')} "
        "validation images. The oracle looks at test, and is shown only for comparison.",
    ]
    if few := result["too_few_hard_seen"]:
        lines.append(f"Too few hard-seen images to score: {joined(few)}.")
    if (found := result["localisation"]) and len(found["windows"]) <= SHOWN_WINDOWS:
        shares = ([name, *(100 * share for share in shares)] for name, shares in found["shares"].items())
        lines += ["", table(["share of Σ|x·w| %", *found["windows"]], shares)]
    elif found:
        lines.append("Each window's share of each attribute is in localisation.csv, in the head's folder.")
    return "\n".join([*lines, "", head_text(result)])


@click.command(epilog=example("distill --dataset crops/ --images more-crops/"))
@click.option("--images", multiple=True, metavar="FOLDER", help="Further unlabelled crops to learn from. Repeatable.")
@shared(*BANK, "force")
def distill(as_json: bool, **options: Any) -> None:
    """Teach a small network what a head knows."""
    cache = ["--cache", options["cache"]] if options["cache"] else []

    def as_text(result: Mapping[str, Any]) -> str:
        export = ["attrbank", "export", "--from", result["key"], *cache, "--onnx", "--int8", "--out", "small-model"]
        return f"{head_text(result)}\nNext: {shlex.join(export)}"

    show(attrbank.run_distill(**options), as_json, as_text)


@click.command(epilog=example("study losses --bank peta-bank", "study table2 --dataset peta --config cpu --plan"))
@click.argument("study")
@click.option("--out", default="studies", show_default=True, metavar="DIR", help="Where the tables go.")
@click.option("--plan", "plan_only", is_flag=True, help="Only show what would be computed.")
@shared(*BANK, "workers", "scheduler", "overwrite")
def study(as_json: bool, **options: Any) -> None:
    """Compute a table of comparisons, across stages.

    STUDY is losses, claims, table1, table2, table4, table5, figure4 or a TOML file.
    The exit status is 3 if some rows failed.
    """
    result = attrbank.run_study(**options)
    show(result, as_json, _study_text)
    if result.get("failed"):
        raise click.exceptions.Exit(SOME_FAILED)


def _study_text(result: Mapping[str, Any]) -> str:
    from attrbank.report.study_tables import tables_of

    if "rows" not in result:
        counts = sum((Counter(job["to_compute"]) for job in result["plan"]), Counter[str]())
        return "To compute: " + joined(f"{counts[stage]} × {stage}" for stage in ("stage1", "stage2", "refit"))
    blocks = [f"{cell(each.caption)}\n{table(each.header, each.rows)}" for each in tables_of(result)]
    return "\n\n".join([cell(result["title"]), *blocks, f"Written: {', '.join(result['files'].values())}"])


COMMANDS = (stage1, stage2, refit, run, sweep, decorrelate, distill, study)
