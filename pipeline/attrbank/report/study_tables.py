"""A study's columns, and its tables as text, Markdown, CSV and LaTeX."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from attrbank.core.text import markdown_table, markdown_text
from attrbank.evaluation.metrics import with_spread
from attrbank.report import latex
from attrbank.store.files import replacing, write_records
from attrbank.store.records import METRICS


class Source(NamedTuple):
    """Where a column lies in a refit's metrics. None stands for the row's own head, and for the headline split."""

    head: str | None
    split: str | None
    metric: str


_OWN = {metric: Source(None, None, metric) for metric in METRICS}
_UNSEEN = {f"{metric}_unseen": Source(None, "test_unseen", metric) for metric in METRICS}
_SHIFTED = {f"prior_shift_{metric}": Source("prior_shift", None, metric) for metric in ("mA", "F1")}
_VALIDATION = {f"val_{name}": source._replace(split="val") for name, source in (_OWN | _SHIFTED).items()}
SOURCES = _OWN | _UNSEEN | _SHIFTED | _VALIDATION

AT_COMMON_F1 = "mA_at_common_F1"
USUAL_COLUMNS = ("mA", "accuracy", "precision", "recall", "F1")
COMPARABLE = (*_OWN, *_UNSEEN)
COLUMNS = (*COMPARABLE, *_SHIFTED, AT_COMMON_F1, "published")
SPLIT_NAMES = {"val": "validation", "test": "test"}


def on_validation(column: str) -> str | None:
    """Return the name of the column that has the same figure on validation, if there is one."""
    return f"val_{column}" if f"val_{column}" in SOURCES else None


@dataclass(frozen=True)
class Table:
    dataset: str
    split: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    best: set[tuple[int, int]]  # the row and column of each


def tables_of(result: Mapping[str, Any]) -> list[Table]:
    """Return each data set's table of validation, to choose on, and then that of test."""
    tables = []
    for dataset, headline in result["splits"].items():
        rows = [row for row in result["rows"] if row["dataset"] == dataset]
        if headline == "test" and any(row["mean"].get("val_F1") is not None for row in rows):
            tables.append(_table(result, rows, "val", {name: on_validation(name) for name in COLUMNS}))
        tables.append(_table(result, rows, headline, dict(zip(COLUMNS, COLUMNS, strict=True))))
    return [table for table in tables if table.split != "val" or len(table.header) > 1]


def _table(result: Mapping[str, Any], rows: list[dict[str, Any]], split: str, keys: Mapping[str, str | None]) -> Table:
    """Tabulate one split, whose rows have each column under its entry in `keys`. Empty columns are left out."""
    dataset = rows[0]["dataset"]
    columns = {"method": [row["name"] + " (failed)" * bool(row["error"]) for row in rows]}
    best = set()
    for name in result["columns"]:
        key, common = keys[name], result["common_F1"][dataset]
        means = [row["mean"].get(key) for row in rows]
        if key == "published" and any(row["published"] for row in rows):
            given = [metric for metric in ("mA", "F1") if any(metric in row["published"] for row in rows)]
            cells = [" / ".join(with_spread(row["published"].get(each), None) for each in given) for row in rows]
            columns[f"published {' / '.join(given)}"] = [cell if cell.strip("-/ ") else "-" for cell in cells]
        elif rounded := [round(mean, 2) for mean in means if mean is not None]:
            top = [place for place, mean in enumerate(means) if mean is not None and round(mean, 2) == max(rounded)]
            best |= {(place, len(columns)) for place in top if len(top) < len(rounded)}
            title = f"mA at F1 {common:g}" if name == AT_COMMON_F1 else name.replace("_", " ")
            columns[title] = [with_spread(mean, row["std"].get(key)) for mean, row in zip(means, rows, strict=True)]
    compared = [name for name in result["compare"] if any(keys[name] in row["difference"] for row in rows)]
    for name in compared:
        columns[f"Δ {name.replace('_', ' ')}"] = [_difference(row["difference"].get(keys[name])) for row in rows]
    body = [list(row) for row in zip(*columns.values(), strict=True)]
    return Table(dataset, split, _caption(result, dataset, split, bool(compared)), list(columns), body, best)


def _difference(found: Mapping[str, Any] | None) -> str:
    if not found:
        return "-"
    return f"{found['value']:+.2f}" + (" ({:+.2f}, {:+.2f})".format(*found["interval"]) if found["interval"] else "")


def _caption(result: Mapping[str, Any], dataset: str, split: str, has_differences: bool) -> str:
    spread = result["spread"]
    sentences = [f"The {SPLIT_NAMES[split]} split of {dataset}{' (synthetic)' * (dataset == 'demo')}, in percent."]
    sentences.append(f"Mean ± standard deviation over {spread}." if spread else "One run a row.")
    if has_differences:
        over = "people and runs" if spread else "people"
        sentences.append(f"Δ is the row less “{result['reference']}”, with a paired 95% interval over {over}.")
    return " ".join(sentences)


def table_files(stem: Path) -> dict[str, Path]:
    """Return the path of each format's file."""
    suffixes = {"markdown": "md", "latex": "tex", "csv": "csv"}
    return {kind: stem.with_name(f"{stem.name}.{suffix}") for kind, suffix in suffixes.items()}


def write_tables(result: Mapping[str, Any], files: dict[str, Path], name: str) -> dict[str, str]:
    """Write the tables of the study `name` to `files`, and return their paths."""
    markdown, floats = [f"# {markdown_text(result['title'])}", markdown_text(result["note"])], []
    for table in tables_of(result):
        markdown += [markdown_text(table.caption), markdown_table(table.header, table.rows)]
        floats.append(_latex_table(result, table, name))
    failed = (row for row in result["rows"] if row["error"])
    markdown += [f"{markdown_text(row['name'])} failed: {markdown_text(row['error'])}" for row in failed]
    for kind, text in (("markdown", "\n\n".join(filter(None, markdown))), ("latex", latex.document(floats))):
        with replacing(files[kind]) as temporary:
            temporary.write_text(text + "\n", encoding="utf-8")
    write_records(files["csv"], [_record(result, row) for row in result["rows"]])
    return {kind: str(path) for kind, path in files.items()}


def _latex_table(result: Mapping[str, Any], table: Table, name: str) -> str:
    body = []
    rows = (row for row in result["rows"] if row["dataset"] == table.dataset)
    for place, (row, (method, *cells)) in enumerate(zip(rows, table.rows, strict=True)):
        figures = [latex.figure(cell, (place, column) in table.best) for column, cell in enumerate(cells, 1)]
        body.append([latex.escaped(method) if row["error"] else row["latex"] or latex.escaped(method), *figures])
    header = [latex.escaped(title.capitalize() if title.islower() else title) for title in table.header]
    title = result["title"] + "." * (not result["title"].endswith((".", "?", "!")))
    caption = f"{title} {table.caption}" + " The best of each column is in bold." * bool(table.best)
    return latex.table(header, body, latex.escaped(caption), f"{name}-{table.dataset}-{table.split}")


def _record(result: Mapping[str, Any], row: dict[str, Any]) -> dict[str, Any]:
    record = {"dataset": row["dataset"], "method": row["name"], "seeds": len(row["keys"])}
    for name in (*SOURCES, AT_COMMON_F1):
        record |= {name: row["mean"].get(name), f"{name}_std": row["std"].get(name)}
    for name, found in row["difference"].items():
        low, high = found["interval"] or (None, None)
        record |= {f"{name}_difference": found["value"], f"{name}_difference_low": low, f"{name}_difference_high": high}
    record |= {f"published_{name}": row["published"].get(name) for name in ("mA", "F1")}
    common = result["common_F1"].get(row["dataset"])
    return record | {"common_F1": common, "keys": " ".join(row["keys"]), "error": row["error"]}
