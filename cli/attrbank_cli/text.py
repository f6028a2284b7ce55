"""Aligned tables, and the text that several commands print."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def cell(value: Any) -> str:
    if value is None:
        return "-"
    text = f"{value:.2f}" if isinstance(value, float) else f"{value:,}" if type(value) is int else str(value)
    return text if text.isprintable() else repr(text)[1:-1]  # a name must not steer the terminal


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], left: int = 1, last_left: bool = False) -> str:
    """The first `left` columns are aligned left, the last one too if asked, and the others right."""
    cells = [[cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    if last_left:
        widths[-1] = 0
    return "\n".join(
        "  ".join(text.ljust(widths[i]) if i < left else text.rjust(widths[i]) for i, text in enumerate(row)).rstrip()
        for row in cells
    )


def metrics_table(metrics: dict[str, dict[str, dict[str, Any]]]) -> str:
    """Heads side by side within each split."""
    from attrbank.evaluation.metrics import HEAD_NAMES, repeats_of_test

    splits = next(iter(metrics.values()))
    if not splits:
        return "There are no validation or test images to score."
    repeats = repeats_of_test(splits)
    rows = [
        [split, HEAD_NAMES.get(head, head), *by_split[split].values()]
        for split in splits
        if split not in repeats
        for head, by_split in metrics.items()
    ]
    notes = [f"Every test image is in {name}." for name in repeats]
    return "\n".join([table(["split", "head", *next(iter(splits.values()))], rows, left=2), *notes])


def left_out_lines(result: Mapping[str, Any]) -> list[str]:
    return [
        f"Left out of mA and mAP on {split}, having a single side there: {', '.join(map(cell, names))}."
        for split, names in result["left_out"].items()
    ]


def result_line(what: str, result: Mapping[str, Any]) -> str:
    return f"{what} {result['key']} ({'reused' if result['reused'] else 'new'}): {result['path']}"


def child_text(result: Mapping[str, Any], cache: str | None) -> str:
    if result["key"] == result["parent"]:
        return f"The bank {result['key']} stays as it is."
    command = shlex.join(["attrbank", "refit", "--from", result["key"], *(["--cache", cache] if cache else [])])
    return f"{result_line('Bank', result)}\nNext: {command}"


def head_text(result: Mapping[str, Any]) -> str:
    lines = [metrics_table(result["metrics"]), *left_out_lines(result)]
    if blend := result.get("blend"):
        lines.append(f"Blend: {', '.join(f'{view} {weight:.2f}' for view, weight in blend.items())}.")
    if chosen := result.get("chosen"):
        point = cell(chosen["operating_point"])
        lines.append(f"Chosen on validation: weight decay {chosen['weight_decay']:g}, operating point {point}.")
    for split, figures in result.get("first_round", {}).items():
        lines.append(f"On train alone, {split}: mA {cell(figures['mA'])}, F1 {cell(figures['F1'])}.")
    lines += map(cell, result["remarks"])
    return "\n".join([*lines, "", result_line("Head", result), f"Per-attribute figures: {result['csv']}"])
