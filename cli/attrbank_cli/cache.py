"""status, show, name and clean."""

from collections.abc import Mapping
from typing import Any

import click

import attrbank
from attrbank.core.messages import readable_size
from attrbank.settings.values import assignment, assignments
from attrbank_cli.options import example, shared, show
from attrbank_cli.text import cell, metrics_table, table


@click.command(epilog=example("status", "status --sort mA --where refit.loss=bce"))
@click.option("--sort", metavar="BY", help="A validation metric (best first), a column or a setting.")
@click.option("--where", multiple=True, metavar="TEST", help="Such as mA>80 or refit.lr=0.01. Repeatable.")
@shared("cache")
def status(as_json: bool, **options: Any) -> None:
    """Show what is cached, each head's validation metrics, and what to run next."""
    show(attrbank.cache_status(**options), as_json, _status_text)


@click.command("show", epilog=example("show 3c101c", "show baseline"))
@click.argument("key")
@shared("cache")
def show_one(as_json: bool, **options: Any) -> None:
    """Show a result's settings, lineage and metrics."""
    show(attrbank.show_result(**options), as_json, _shown_text)


@click.command(epilog=example("name 3c101c baseline"))
@click.argument("key")
@click.argument("name")
@click.option("--force", is_flag=True, help="Take the name from the result that has it.")
@shared("cache")
def name(as_json: bool, **options: Any) -> None:
    """Give a result a NAME, which then serves wherever its key does."""
    show(attrbank.name_result(**options), as_json, lambda result: f"{result['key']} is now called {result['name']}.")


@click.command(epilog=example("clean", "clean 3c101c --dependents", "clean --all --yes"))
@click.argument("keys", nargs=-1, metavar="[KEY]...")
@click.option("--all", "everything", is_flag=True, help="Every result in the cache.")
@click.option("--dependents", is_flag=True, help="Also what is built on these results.")
@click.option("--dry-run", is_flag=True, help="Only show what would go.")
@click.option("--yes", is_flag=True, help="Do not ask.")
@shared("cache", "answers")
def clean(as_json: bool, dry_run: bool, yes: bool, **options: Any) -> None:
    """Free space: remove these results, or else unfinished work and decoded images."""

    def ask(plan: Mapping[str, Any]) -> bool:
        click.echo(_clean_text(plan), err=True)
        if not click.confirm("Remove them?", err=True):
            raise click.Abort
        return True

    show(attrbank.clean_cache(**options, confirm=not dry_run and (yes or ask)), as_json, _clean_text)


def _clean_text(plan: Mapping[str, Any]) -> str:
    rows = [[row["kind"], row["path"], readable_size(row["bytes"])] for row in plan["remove"]]
    lines = [table(["kind", "path", "size"], rows, left=2)] if rows else []
    lines += [f"Keeping the {row['kind']} {row['key']}: {row['reason']}." for row in plan["kept"]]
    freed = f"{'Freed' if plan['removed'] else 'This would free'} {readable_size(plan['bytes'])}."
    return "\n".join([*lines, freed if rows else "Nothing to remove."])


def _status_text(status: Mapping[str, Any]) -> str:
    columns, metrics = ["stage", "key", "dataset", "upstream", "created"], ("mA", "F1", "mAP")
    rows = [
        [
            *(row[column] for column in columns),
            readable_size(row["bytes"]),
            *((row["val"] or {}).get(metric) for metric in metrics),
            ", ".join(filter(None, [*row["names"], assignments(row["differs"])])),
        ]
        for row in status["results"]
    ]
    header = [*columns, "size", *(f"val {metric}" for metric in metrics), "names, and how it differs"]
    lines = [table(header, rows, left=5, last_left=True)] if rows else ["No finished result."]
    lines += [f"Outdated: {row['key']}, as {row['outdated']}." for row in status["results"] if row["outdated"]]
    lines += [
        f"Unfinished: {row['stage']} {row['key']} ({readable_size(row['bytes'])}). Its command will resume it."
        for row in status["unfinished"]
    ]
    lines.append(f"{readable_size(status['bytes'])} in {status['cache']}.")
    return "\n".join(lines + [f"Next: {command}" for command in status["next"]])


def _shown_text(result: Mapping[str, Any]) -> str:
    called = f" ({', '.join(result['names'])})" if result["names"] else ""
    lines = [f"The {result['kind']} {result['key']}{called}, made by {result['stage']} at {result['created']}"]
    lines.append(f"{readable_size(result['bytes'])} in {result['path']}")
    lines += [
        f"Built on the {each['kind']} {each['key']}: {each['path'] or 'not in this cache'}"
        for each in result["lineage"]
    ]
    lines += [f"Outdated, as {result['outdated']}."] if result["outdated"] else []
    if result["changed"]:
        lines += ["", "Settings that are not the defaults:"]
        lines += [f"  {cell(assignment(*each))}" for each in result["changed"].items()]
    return "\n".join([*lines, *(["", metrics_table(result["metrics"])] if result["metrics"] else [])])


COMMANDS = (status, show_one, name, clean)
