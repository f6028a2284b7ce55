"""A study's metrics as Markdown, CSV and LaTeX."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attrbank.core.text import latex_table, markdown_table, markdown_text
from attrbank.evaluation.metrics import with_spread
from attrbank.store.files import replacing, write_records

METRICS = ("mA", "F1", "mAP", "mA_at_common_F1", "mA_unseen", "prior_shift_mA", "prior_shift_F1")


def table_cells(result: Mapping[str, Any], dataset: str) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows of one data set's table, as text."""
    common = result["common_F1"].get(dataset)
    at_common = f"mA at F1 {common:g}" if common else "mA at common F1"
    header = ["method", "seeds", "mA", "F1", "mAP", at_common, "mA unseen", "prior shift mA / F1", "published"]
    rows = []
    for row in (row for row in result["rows"] if row["dataset"] == dataset):
        published = " / ".join(f"{row['published'][name]:.2f}" for name in ("mA", "F1") if name in row["published"])
        cells = [with_spread(row["mean"].get(name), row["std"].get(name)) for name in METRICS]
        shift = "-" if row["error"] else " / ".join(f"{row['mean'][name] or 0:.2f}" for name in METRICS[5:])
        seeds = "failed" if row["error"] else str(len(row["keys"]))
        rows.append([row["name"], seeds, *cells[:5], shift, published or "-"])
    return header, rows


def table_files(stem: Path) -> dict[str, Path]:
    """Return the path of each format's file."""
    suffixes = {"markdown": "md", "latex": "tex", "csv": "csv"}
    return {kind: stem.with_name(f"{stem.name}.{suffix}") for kind, suffix in suffixes.items()}


def write_tables(result: Mapping[str, Any], files: dict[str, Path]) -> dict[str, str]:
    """Write a study's tables to `files`, and return their paths."""
    markdown, latex = [f"# {markdown_text(result['title'])}", markdown_text(result["note"])], []
    for dataset, split in result["splits"].items():
        cells = table_cells(result, dataset)
        markdown += [f"## {markdown_text(dataset)}, {split} split", markdown_table(*cells)]
        latex.append(f"% {' '.join(dataset.split())}, {split} split\n{latex_table(*cells)}")
    failed = (row for row in result["rows"] if row["error"])
    markdown += [f"{markdown_text(row['name'])} failed: {markdown_text(row['error'])}" for row in failed]
    for kind, blocks in (("markdown", markdown), ("latex", latex)):
        with replacing(files[kind]) as temporary:
            temporary.write_text("\n\n".join(filter(None, blocks)) + "\n", encoding="utf-8")
    write_records(files["csv"], [_record(result, row) for row in result["rows"]])
    return {kind: str(path) for kind, path in files.items()}


def _record(result: Mapping[str, Any], row: dict[str, Any]) -> dict[str, Any]:
    record = {"dataset": row["dataset"], "method": row["name"], "seeds": len(row["keys"])}
    for name in METRICS:
        record |= {name: row["mean"].get(name), f"{name}_std": row["std"].get(name)}
    record |= {f"published_{name}": row["published"].get(name) for name in ("mA", "F1")}
    common = result["common_F1"].get(row["dataset"])
    return record | {"common_F1": common, "keys": " ".join(row["keys"]), "error": row["error"]}
