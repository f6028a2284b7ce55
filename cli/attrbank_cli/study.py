"""study."""

from collections.abc import Mapping
from typing import Any

import click

import attrbank
from attrbank_cli.options import DATASET, SOME_FAILED, example, shared, show
from attrbank_cli.text import table


@click.command(
    epilog=example(
        "study table2 --dataset peta --data ~/PETA --config cpu", "study my-study.toml --dataset demo --plan"
    )
)
@click.argument("study")
@click.option("--out", default="studies", show_default=True, metavar="DIR", help="Where the tables go.")
@click.option("--plan", "plan_only", is_flag=True, help="Only show what would be computed.")
@shared(*DATASET, "workers", "scheduler", "overwrite")
def study(as_json: bool, **options: Any) -> None:
    """Compute a table of comparisons, across stages.

    STUDY is table1, table2, table4, table5, figure4 or a TOML file. The exit status is 3 if some rows failed.
    """
    result = attrbank.run_study(**options)
    show(result, as_json, _text)
    if result.get("failed"):
        raise click.exceptions.Exit(SOME_FAILED)


def _text(result: Mapping[str, Any]) -> str:
    from attrbank.report.study_tables import table_cells

    if "rows" not in result:
        stages = ("stage1", "stage2", "refit")
        return "To compute: " + ", ".join(
            f"{sum(job['to_compute'].get(s, 0) for job in result['plan'])} × {s}" for s in stages
        )
    blocks = [f"{name}, {split} split\n{table(*table_cells(result, name))}" for name, split in result["splits"].items()]
    return "\n\n".join([result["title"], *blocks, f"Written: {', '.join(result['files'].values())}"])
