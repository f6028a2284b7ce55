"""A model from words on a labelled table: its curve from no labels to all, and the loop of `suggest`.

usage: python benchmarks/words.py TABLE PHRASES [--cache DIR] [--quick] [--chart FILE.png]

The table, which needs a split column, stands in for the person who answers. Its test labels are used only to score.
"""

import argparse
import csv
import logging
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.figure import Figure

import attrbank
from attrbank.bank.reader import BankReader
from attrbank.core.labels import LEAST_TO_SCORE, label_counts
from attrbank.evaluation.metrics import attribute_metrics, sigmoid
from attrbank.heads.head import Head
from attrbank.store.files import write_csv
from attrbank.store.result import Result

COUNTS, DRAWS = (20, 50, 200, 500), range(5)
ROUNDS, ROUND_ANSWERS = 4, 25


class Table:
    def __init__(self, path, folder):
        with path.open(encoding="utf-8") as file:
            (_, _, *self.attributes), *rows = csv.reader(file)
        self.images, self.split = [row[0] for row in rows], np.array([row[1] for row in rows])
        self.labels, self.folder = np.array([row[2:] for row in rows], np.int8), folder
        self.rows, self.train = (
            {name: row for row, name in enumerate(self.images)},
            np.flatnonzero(self.split == "train"),
        )

    def write(self, name, is_known):
        cells = np.where(is_known, self.labels.astype(str), "").tolist()
        rows = ([image, split, *own] for image, split, own in zip(self.images, self.split, cells, strict=True))
        write_csv(self.folder / name, ["image", "split", *self.attributes], rows)
        return self.folder / name

    def known(self, rows):
        return np.isin(np.arange(len(self.images)), rows)[:, None].repeat(len(self.attributes), axis=1)

    def judge(self, answer, bank):
        """Each scored attribute's true AP on test, and the mean errors of the counts, in points of the test split."""
        head = Head.read(Result.open(answer["path"]))
        rows = np.array([self.rows[name] for name in BankReader(Result.open(bank)).names[head.scores.images]])
        logits, truth = head.scores.logits[self.split[rows] == "test"], self.labels[rows[self.split[rows] == "test"]]
        found = attribute_metrics(logits, truth, logits > 0)["AP"]
        is_scored = label_counts(truth).min(axis=1) >= LEAST_TO_SCORE
        expected = sigmoid(logits + np.array(head.meta.calibration or [(1, 0)])[:, 1])
        errors = [100 * np.abs(each.mean(axis=0) - truth.mean(axis=0)).mean() for each in (logits > 0, expected)]
        return {name: found[k] for k, name in enumerate(self.attributes) if is_scored[k]}, *errors


def mean(precisions):
    return float(np.mean(list(precisions.values())))


def with_labels(table, bank, options, is_known):
    if is_known.any():
        bank = attrbank.relabel_bank(table.write("given.csv", is_known), bank=bank, **options)["path"]
    return attrbank.run_refit(bank=bank, **options), bank


def draws(table):
    for count in COUNTS:
        yield count, [np.random.default_rng(seed).permutation(table.train)[:count] for seed in DRAWS]
    yield len(table.train), [table.train]


def words_curve(table, bank, options):
    curve = {}
    for count, drawn in [(0, [[]]), *draws(table)]:
        curve[count] = np.mean(
            [mean(table.judge(*with_labels(table, bank, options, table.known(rows)))[0]) for rows in drawn]
        )
        print(f"words, {count:,} labelled crops: mAP {curve[count]:.2f}", flush=True)
    return curve


def quick_curve(table, options):
    curve = {}
    for count, drawn in draws(table):
        found = []
        for rows in drawn:
            file, settings = (
                table.write("few.csv", table.known(rows)),
                {"data.empty": "unknown", "refit.operating_point": "mA-within-F1=3"},
            )
            answer = attrbank.run_all(dataset=file, config="quick", settings=settings, **options)
            precisions, error, _ = table.judge(answer, answer["stage2"]["path"])
            found.append((mean(precisions), error))
        curve[count], error = np.mean(found, axis=0)
        print(
            f"quick, {count:,} labelled crops: mAP {curve[count]:.2f}; at mA-within-F1=3 counts are off by {error:.1f}",
            flush=True,
        )
    return curve


def loop(table, bank, options, is_known):
    """Answer `suggest` from the table, on top of the labels `is_known`."""
    answer, bank = with_labels(table, bank, options, is_known)
    for _ in range(ROUNDS):
        asked = attrbank.suggest_labels(count=ROUND_ANSWERS, bank=bank, **options)
        for image, attribute in zip(asked["images"], asked["reasons"], strict=True):
            is_known[table.rows[image], table.attributes.index(attribute)] = True
        answer, bank = with_labels(table, bank, options, is_known)
    return answer, bank


def compare_loops(table, bank, options):
    def show(title, answer, made):
        precisions, answered, expected = table.judge(answer, made)
        errors = f"yes is off by {answered:.1f} points, and the expected count by {expected:.1f}"
        print(f"{title}: mAP {mean(precisions):.2f}; {errors}", flush=True)
        return precisions

    for seed in DRAWS:
        rng, is_known = np.random.default_rng(seed), table.known([])
        for column in is_known.T:
            column[rng.permutation(table.train)[: ROUNDS * ROUND_ANSWERS]] = True
        show("random", *with_labels(table, bank, options, is_known))
    # With test's labels in the bank, which nothing is fitted on, no question goes to measuring.
    show("suggested", *loop(table, bank, options, table.known(np.flatnonzero(table.split == "test"))))
    answer, made = loop(table, bank, options, table.known([]))
    true = show("suggested, a quarter of them at random from test", answer, made)
    stated = attrbank.evaluate(answer["path"], resamples=0, **options)["attributes"]
    held = [bounds[0] <= true[name] <= bounds[1] for name in true if (bounds := stated[name]["intervals"].get("AP"))]
    print(f"{len(held)} attributes have an interval, and {sum(held)} of those hold the true AP")


def draw_chart(curves, path):
    figure = Figure((5.5, 3.4), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        axes.plot(list(curve), list(curve.values()), marker="o", label=name, clip_on=False)
    ticks = list(next(iter(curves.values())))
    axes.set_xscale("symlog", linthresh=ticks[1], linscale=0.5)
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.set(xlabel="labelled crops", ylabel="test mAP", xlim=(0, ticks[-1]))
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=120)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("phrases")
    parser.add_argument("--cache", default="cache")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--chart")
    arguments = parser.parse_args()
    logging.getLogger("attrbank").setLevel(logging.ERROR)
    with TemporaryDirectory() as temporary:
        table, data = (
            Table(arguments.table, Path(temporary)),
            {"data": arguments.table.parent, "cache": arguments.cache},
        )
        blank = table.write("blank.csv", table.known([]))
        first = attrbank.run_all(dataset=blank, config=arguments.phrases, **data)["stage2"]["path"]
        scratch = {"cache": Path(temporary) / "cache"}
        curves = {"phrases and labels": words_curve(table, first, scratch)}
        compare_loops(table, first, scratch)
        if arguments.quick:
            curves["quick"] = quick_curve(table, data)
    if arguments.chart:
        draw_chart(curves, arguments.chart)
