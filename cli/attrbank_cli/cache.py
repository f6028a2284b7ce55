"""status and clean."""

from collections.abc import Mapping
from typing import Any

import click

import attrbank
from attrbank.core.log import readable_size
from attrbank_cli.options import example, shared, show
from attrbank_cli.text import table


@click.command(epilog=example("status"))
@shared("cache")
def status(as_json: bool, cache: str | None) -> None:
    """Show what is cached, its size and what to run next."""
    show(attrbank.cache_status(cache), as_json, _status_text)


@click.command(epilog=example("clean", "clean 3c101c --dependents", "clean --all --yes"))
@click.argument("keys", nargs=-1, metavar="[KEY]...")
@click.option("--all", "everything", is_flag=True, help="Every result in the cache.")
@click.option("--dependents", is_flag=True, help="Also what is built on these results.")
@click.option("--dry-run", is_flag=True, help="Only show what would go.")
@click.option("--yes", is_flag=True, help="Do not ask.")
@shared("cache")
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
    columns = ["stage", "key", "dataset", "upstream", "created"]
    rows = [[*(row[name] for name in columns), readable_size(row["bytes"])] for row in status["results"]]
    lines = [table([*columns, "size"], rows, left=5)] if rows else ["No finished result."]
    lines += [f"Outdated: {row['key']}, as {row['outdated']}." for row in status["results"] if row["outdated"]]
    lines += [
        f"Unfinished: {row['stage']} {row['key']} ({readable_size(row['bytes'])}). Its command will resume it."
        for row in status["unfinished"]
    ]
    lines.append(f"{readable_size(status['bytes'])} in {status['cache']}.")
    return "\n".join(lines + [f"Next: {command}" for command in status["next"]])
