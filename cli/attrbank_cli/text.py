"""Aligned tables, and the text that several commands print."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from attrbank.core.messages import log


def cell(value: Any) -> str:
    """Format a value for the terminal."""
    if value is None:
        return "-"
    text = f"{value:.2f}" if isinstance(value, float) else f"{value:,}" if type(value) is int else str(value)
    return text if text.isprintable() else repr(text)[1:-1]  # a name must not steer the terminal


def joined(values: Iterable[Any]) -> str:
    """Format values as a list with commas."""
    return ", ".join(map(cell, values))


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], left: int = 1, last_left: bool = False) -> str:
    """Format a table: the first `left` columns aligned left, the last one too if asked, and the others right."""
    cells = [[cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    if last_left:
        widths[-1] = 0
    return "\n".join(
        "  ".join(text.ljust(widths[i]) if i < left else text.rjust(widths[i]) for i, text in enumerate(row)).rstrip()
        for row in cells
    )


def metrics_table(metrics: dict[str, dict[str, dict[str, Any]]]) -> str:
    """Format the metrics of the user's model, and below them those of the baselines."""
    from attrbank.evaluation.metrics import HEAD_NAMES, repeats_of_test

    splits = next(iter(metrics.values()))
    if not splits:
        return "There are no validation or test images to score."
    if all(value is None for summary in splits.values() for value in summary.values()):
        return "There are too few held-out labels to score."
    repeats, names = repeats_of_test(splits), list(next(iter(splits.values())))
    models: list[list[Any]] = []
    baselines: list[list[Any]] = [["baselines", "", *[""] * len(names)]]
    for head, by_split in metrics.items():
        rows = baselines if head in HEAD_NAMES else models
        name = HEAD_NAMES.get(head, head)
        rows += [[f"  {name}", split, *by_split[split].values()] for split in splits if split not in repeats]
    notes = [f"Every labelled test image is in {name}." for name in repeats]
    return "\n".join([table(["your model", "split", *names], models + baselines, left=2), *notes])


def metrics_lines(result: Mapping[str, Any]) -> list[str]:
    """Format a result's metrics, and name the attributes that they leave out."""
    return [metrics_table(result["metrics"])] + [
        f"Left out of mA and mAP on {split}, having no positives or no negatives there: {joined(names)}."
        for split, names in result["left_out"].items()
    ]


def result_line(what: str, result: Mapping[str, Any]) -> str:
    """Name a result, and say whether it was cached."""
    return f"{what} {result['key']} ({'reused' if result['reused'] else 'new'}): {result['path']}"


def snapshot_text(result: Mapping[str, Any], options: Mapping[str, Any]) -> str:
    """Name the bank that `relabel` or `bank add` returned, and the command that refits it."""
    if result["key"] == result["parent"]:
        return f"The bank {result['key']} stays as it is."
    words = [word for name in ("cache", "answers") if options[name] for word in (f"--{name}", options[name])]
    return f"{result_line('Bank', result)}\nNext: {shlex.join(['attrbank', 'refit', '--from', result['key'], *words])}"


def head_text(result: Mapping[str, Any]) -> str:
    """Format a head's metrics, choices and files."""
    lines = metrics_lines(result)
    if blend := result.get("blend"):
        log.debug(f"Blend: {joined(f'{view} {weight:.2f}' for view, weight in blend.items())}.")
    if chosen := result.get("chosen"):
        point = cell(chosen["operating_point"])
        images = "validation's unseen identities" if chosen.get("on") == "unseen" else "validation"
        decay = f"weight decay {chosen['weight_decay']:g}, " if "weight_decay" in chosen else ""
        lines.append(f"Chosen on {images}: {decay}operating point {point}.")
    for split, metrics in result.get("first_round", {}).items():
        lines.append(f"On train alone, {split}: mA {cell(metrics['mA'])}, F1 {cell(metrics['F1'])}.")
    lines += map(cell, result["remarks"])
    return "\n".join([*lines, "", result_line("Head", result), f"Per-attribute metrics: {result['csv']}"])
