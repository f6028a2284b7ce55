"""A model from words on a labelled table: what it knows with no labels, what labels add, and what blind answers tell.

usage: python benchmarks/words.py TABLE PHRASES [--cache DIR] [--only PART]... [--chart FILE.png]

The table, which needs a split column, stands in for the person who answers. Its test labels are used only to score.
"""

import argparse
import csv
import logging
import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.figure import Figure

import attrbank
from attrbank.answers.questions import Round, combined_weights
from attrbank.bank.image_features import image_features
from attrbank.bank.reader import BankReader
from attrbank.core.labels import LEAST_TO_SCORE, label_counts
from attrbank.curation.blind import draw_by_rank
from attrbank.evaluation.metrics import attribute_metrics, sigmoid
from attrbank.evaluation.verdicts import attribute_scores
from attrbank.heads.classifiers.base import unit_vectors
from attrbank.heads.head import Head
from attrbank.store.files import write_csv
from attrbank.store.result import Result

PARTS = ("curve", "yes", "blind", "loop", "export")
COUNTS, DRAWS = (20, 50, 200, 500), range(5)
ROUNDS, ROUND_ANSWERS = 4, 25
BLIND_ANSWERS, BLIND_DRAWS = 40, range(200)
EVERYONE_HAS = ("ShortSleeve", "Back")
NOBODY_HAS = {
    "hard_hat": "a person wearing a hard hat",
    "vest": "a person in a high-visibility vest",
    "wheelchair": "a person in a wheelchair",
    "horse": "a person riding a horse",
    "guitar": "a person playing a guitar",
    "surfboard": "a person holding a surfboard",
    "bride": "a person wearing a wedding dress",
    "firefighter": "a person in a firefighter's uniform",
}


class Table:
    def __init__(self, path, folder):
        with path.open(encoding="utf-8") as file:
            (_, _, *self.attributes), *rows = csv.reader(file)
        self.images, self.split = [row[0] for row in rows], np.array([row[1] for row in rows])
        self.labels, self.folder, self.root = np.array([row[2:] for row in rows], np.int8), folder, path.parent
        self.rows = {name: row for row, name in enumerate(self.images)}
        self.train, self.test = (np.flatnonzero(self.split == split) for split in ("train", "test"))
        self.is_scored = label_counts(self.labels[self.test]).min(axis=1) >= LEAST_TO_SCORE

    def write(self, name, is_known):
        cells = np.where(is_known, self.labels.astype(str), "").tolist()
        rows = ([image, split, *own] for image, split, own in zip(self.images, self.split, cells, strict=True))
        write_csv(self.folder / name, ["image", "split", *self.attributes], rows)
        return self.folder / name

    def known(self, rows):
        return np.isin(np.arange(len(self.images)), rows)[:, None].repeat(len(self.attributes), axis=1)

    def rows_of(self, bank):
        return np.array([self.rows[name] for name in bank.names])

    def scores(self, answer, bank):
        """A head's scores on test, with the table's labels."""
        scores = Head.read(Result.open(answer["path"])).scores
        labels = self.labels[self.rows_of(BankReader(Result.open(bank)))[scores.images]]
        return replace(scores, labels=labels, weights=None)

    def mean(self, metric, logits, labels):
        return attribute_metrics(logits, labels, logits > 0)[metric][self.is_scored].mean()


def all_logits(answer):
    bank = BankReader(Result.open(answer["stage2"]["path"]))
    return Head.read(Result.open(answer["path"])).logits_in(bank, np.arange(len(bank.split))), bank


def with_labels(table, bank, is_known):
    """Refit with these labels as answers, which last for this call alone."""
    options = {"cache": table.folder / "cache", "no_answers": True}
    if is_known.any():
        bank = attrbank.relabel_bank(table.write("given.csv", is_known), bank=bank, **options)["path"]
    scores = table.scores(attrbank.run_refit(bank=bank, **options), bank)
    shutil.rmtree(options["cache"])
    return scores


def centroid_logits(embeddings, labels):
    """How much nearer each image is to the mean of an attribute's positives than to that of its negatives."""
    negative, positive = (unit_vectors((labels == label).T @ embeddings) for label in (0, 1))
    return embeddings @ (positive - negative).T * (label_counts(labels).min(axis=1) > 0)


def curves(table, path):
    bank, words, centroids = BankReader(Result.open(path)), {}, {}
    pooled = image_features(bank, "pooled", np.arange(len(bank.split)))[np.argsort(table.rows_of(bank))]
    embeddings = unit_vectors(pooled[:, : bank.phrase_vectors.shape[1]])
    for count in (0, *COUNTS, len(table.train)):
        found = []
        for seed in DRAWS if count in COUNTS else [0]:
            is_known = table.known(np.random.default_rng(seed).permutation(table.train)[:count])
            scores = with_labels(table, path, is_known)
            logits = centroid_logits(embeddings, np.where(is_known, table.labels, -1))[table.test]
            pairs = (scores.logits, scores.labels), (logits, table.labels[table.test])
            found.append([table.mean("AP", *pair) for pair in pairs] + [table.mean("F1", *pairs[0])])
        words[count], centroids[count], f1 = np.mean(found, axis=0)
        print(f"{count:,} crops: mAP {words[count]:.2f}, F1 {f1:.2f}; centroids {centroids[count]:.2f}", flush=True)
    return {"phrases and labels": words, "class centroids": {n: value for n, value in centroids.items() if n}}


def yes_or_no(table, first, phrases, options):
    """With no labels: things that nobody has, and folders in which everyone has one."""
    logits, bank = all_logits(first)
    labels, scores = table.labels[table.rows_of(bank)], table.scores(first, bank.result.location)
    f1 = attribute_metrics(None, scores.labels, scores.logits > 0)["F1"]
    print(f"F1 by attribute on test: {f1[table.is_scored].mean():.2f}, and {np.nanmean(f1):.2f} with the rarest too")
    write_csv(table.folder / "bare.csv", ["image", "split"], zip(table.images, table.split, strict=True))
    absent = attrbank.run_all(dataset=table.folder / "bare.csv", describe=NOBODY_HAS, data=table.root, **options)
    absent = all_logits(absent)[0]
    print(
        f"Things that nobody has: {100 * (absent > 0).mean():.2f}% yes, by phrase",
        (100 * (absent > 0).mean(0)).round(1),
    )
    print(f"Their expected count in 100 crops: {100 * sigmoid(absent).mean():.1f}")
    for name in (name for name in EVERYONE_HAS if name in table.attributes):
        column, folder = table.attributes.index(name), table.folder / name
        folder.mkdir()
        for image in bank.names[labels[:, column] == 1]:
            shutil.copy(table.root / image, folder)
        alone, own = all_logits(attrbank.run_all(dataset=folder, config=phrases, **options))
        shares = (alone[:, own.index(name)] > 0).mean(), (logits[labels[:, column] == 1, column] > 0).mean()
        print(f"{name}: {100 * shares[0]:.1f}% yes in a folder of their own, {100 * shares[1]:.1f}% among the others")


def blind_answers(table, first):
    """Answer one round of blind questions many times over, and compare the intervals with the whole test split."""
    scores = table.scores(first, first["stage2"]["path"])
    rows, every = np.arange(len(scores.images)), np.ones(len(scores.images), bool)
    truth, held, widths, is_checked = attribute_scores(scores, scores.logits > 0, rows), {}, {}, []
    for seed in BLIND_DRAWS:
        rng, weights = np.random.default_rng(seed), []
        for logits in scores.logits.T:
            draw = draw_by_rank(logits, every, every, BLIND_ANSWERS, rng)
            weights.append(combined_weights([Round(draw, rows[:0], every)], np.isin(rows, draw.rows)))
        drawn = scores.weighted(np.transpose(weights))
        unchecked = drawn.unchecked(table.attributes)
        is_checked.append([name not in unchecked for name in table.attributes])
        for found, true in zip(attribute_scores(drawn, scores.logits > 0, rows), truth, strict=True):
            for name, (low, high) in found["intervals"].items():
                if true[name] is not None:
                    held.setdefault(name, []).append(low - 1e-6 <= true[name] <= high + 1e-6)
                    widths.setdefault(name, []).append((high - low) / 2)
    shares = 100 * np.mean(is_checked, axis=0)
    print(f"{shares.mean():.1f}% of attributes are checked, and {shares[table.is_scored].mean():.1f}% of those in mAP")
    for name, holds in held.items():
        print(
            f"{name}: {100 * np.mean(holds):.1f}% of intervals hold the truth; they are ± {np.mean(widths[name]):.0f}"
        )


def compare_loops(table, bank):
    def show(title, every):
        precision = np.mean([table.mean("AP", each.logits, each.labels) for each in every])
        error = np.mean([np.abs((each.logits > 0).mean(axis=0) - each.labels.mean(axis=0)) for each in every])
        print(f"{title}: mAP {precision:.2f}; the count of yes is off by {100 * error:.1f} points", flush=True)

    at_random = []
    for seed in DRAWS:
        rng, is_known = np.random.default_rng(seed), table.known([])
        for column in is_known.T:
            column[rng.permutation(table.train)[: ROUNDS * ROUND_ANSWERS]] = True
        at_random.append(with_labels(table, bank, is_known))
    show("random", at_random)
    options, is_known = {"cache": table.folder / "loop"}, table.known([])
    for _ in range(ROUNDS):
        asked = attrbank.suggest_labels(count=ROUND_ANSWERS, bank=bank, **options)
        for image, attribute in zip(asked["images"], asked["reasons"], strict=True):
            is_known[table.rows[image], table.attributes.index(attribute)] = True
        bank = attrbank.relabel_bank(table.write("given.csv", is_known), bank=bank, **options)["path"]
    answer = attrbank.run_refit(bank=bank, **options)
    show("suggested", [table.scores(answer, bank)])
    print(f"Its blind answers leave {len(answer['unchecked'])} of {len(table.attributes)} attributes unchecked")


def compare_exports(table, bank, options):
    """Predict the test crops with a moved export, of no labels and of all, and compare that with its bank."""
    labelled = attrbank.relabel_bank(table.write("given.csv", table.known(table.train)), bank=bank, **options)["path"]
    for title, own in (("no labels", bank), ("all labels", labelled)):
        answer = attrbank.run_refit(bank=own, **options)
        attrbank.export_model(table.folder / "export", onnx=True, bank=own, **options)
        moved = shutil.move(table.folder / "export", table.folder / title)
        scores, names = table.scores(answer, own), BankReader(Result.open(own)).names
        for engine in ("torch", "onnx"):
            found = attrbank.load_model(moved, engine=engine).predict(
                table.root / each for each in names[scores.images]
            )
            same = 100 * np.mean(found.decisions == (scores.logits > 0))
            before, after = (table.mean("AP", each, scores.labels) for each in (scores.logits, found.probabilities))
            print(f"{title}, {engine}: {same:.2f}% of the bank's decisions; mAP {after:.2f} for its {before:.2f}")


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
    parser.add_argument("--only", action="append", choices=PARTS)
    parser.add_argument("--chart")
    arguments = parser.parse_args()
    parts = arguments.only or PARTS
    logging.getLogger("attrbank").setLevel(logging.ERROR)
    with TemporaryDirectory() as temporary:
        table, options = Table(arguments.table, Path(temporary)), {"cache": arguments.cache, "no_answers": True}
        blank = table.write("blank.csv", table.known([]))
        first = attrbank.run_all(dataset=blank, config=arguments.phrases, data=table.root, **options)
        if "curve" in parts:
            found = curves(table, first["stage2"]["path"])
            if arguments.chart:
                draw_chart(found, arguments.chart)
        if "yes" in parts:
            yes_or_no(table, first, arguments.phrases, options)
        if "blind" in parts:
            blind_answers(table, first)
        if "loop" in parts:
            compare_loops(table, first["stage2"]["path"])
        if "export" in parts:
            compare_exports(table, first["stage2"]["path"], options)
