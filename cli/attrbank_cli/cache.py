"""status."""

from typing import Any

import click

import attrbank
from attrbank.progress import readable_size
from attrbank_cli.options import example, shared, show
from attrbank_cli.text import table


@click.command(epilog=example("status"))
@shared("cache")
def status(as_json: bool, cache: str | None) -> None:
    """Show what is cached, its size and what to run next."""
    show(attrbank.cache_status(cache), as_json, _status_text)


def _status_text(status: dict[str, Any]) -> str:
    columns = ["stage", "key", "dataset", "upstream", "created"]
    rows = [[*(row[name] for name in columns), readable_size(row["bytes"])] for row in status["results"]]
    lines = [table([*columns, "size"], rows, left=5)] if rows else ["No finished result."]
    lines += [
        f"Unfinished: {row['stage']} {row['key']} ({readable_size(row['bytes'])}). Its command will resume it."
        for row in status["unfinished"]
    ]
    lines.append(f"{readable_size(status['bytes'])} in {status['cache']}.")
    return "\n".join(lines + [f"Next: {command}" for command in status["next"]])
