"""The report's charts, and the numbers behind those of GOAT's augmented features (the paper's Figure 5)."""

import io
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import NullFormatter

from attrbank.bank.plan import at_most
from attrbank.bank.reader import BankReader
from attrbank.core.labels import TEST
from attrbank.evaluation.metrics import sigmoid
from attrbank.evaluation.operating import calibration_error, reliability
from attrbank.evaluation.scores import Scored, score, sliding_curve
from attrbank.heads.head import Head
from attrbank.store.records import Epoch

MAPPED_IMAGES, LEAST_ROWS, MOST_ROWS = 8, 30, 2000
ISDA_STRENGTH = 0.5  # a refit's default
RAY_STEPS = np.linspace(-2, 2, 21)

P = ParamSpec("P")

GREY, BLUE, ORANGE = "#6b7280", "#0072b2", "#d55e00"
COLOURS = (BLUE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7c3aed", ORANGE, "#111827")
STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a $ in an attribute's name is no formula
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e5e7eb",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "axes.prop_cycle": cycler(color=COLOURS),
}

NAMED_ATTRIBUTES = 60  # beyond this, names no longer fit beside bars
NAMED_HEADS = 6


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    svg: Markup


def _chart(title: str, caption: str) -> Callable[[Callable[Concatenate[Axes, P], None]], Callable[P, Chart]]:
    """Turn a function that draws on axes into one that returns a Chart."""

    def decorate(draw: Callable[Concatenate[Axes, P], None]) -> Callable[P, Chart]:
        @wraps(draw)
        def drawn(*args: P.args, **kwargs: P.kwargs) -> Chart:
            # The browser draws the text, so glyphs that Matplotlib's own font lacks do no harm.
            with matplotlib.rc_context(STYLE | {"svg.hashsalt": title}), warnings.catch_warnings(action="ignore"):
                figure, text = Figure(figsize=(5, 3.7), layout="constrained"), io.StringIO()
                axes = figure.subplots()
                draw(axes, *args, **kwargs)
                if axes.get_legend_handles_labels()[0]:
                    axes.legend()
                figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
            # Matplotlib escapes its text. HTML needs neither the XML prolog nor the namespaces.
            opening, rest = text.getvalue().partition("<svg")[2].split(">", 1)
            return Chart(title, caption, Markup(f"<svg{re.sub(r' xmlns[:a-z]*=[^ ]*', '', opening)}>{rest}"))

        return drawn

    return decorate


def _point(metrics: dict[str, float | None]) -> list[float]:
    return [metrics["F1"] or 0, metrics["mA"] or 0]


@_chart(
    "mA against F1 as the thresholds slide",
    "Dots mark where each head operates. A head beats a mere shift of stage 1 only where its curve lies above the grey "
    "one. The curves are read off this split: they compare heads, and are no way to choose a threshold.",
)
def sliding(axes: Axes, heads: list[tuple[str, Head]], baselines: dict[str, Scored], split: str) -> None:
    scores = heads[0][1].scores
    rows = scores.splits()[split]
    axes.plot(*sliding_curve(scores, scores.stage1, rows).T[::-1], color=GREY, linewidth=2.5)
    points = [_point(baselines[name].summary[split]) for name in ("stage1", "prior_shift")]
    axes.plot(*points[0], "o", color=GREY, label="stage 1")
    axes.plot(*points[1], "D", color=ORANGE, label="prior shift")
    for rank, (label, head) in enumerate(heads):
        style: Any = {"color": COLOURS[rank], "zorder": 4} if rank < NAMED_HEADS else {"color": BLUE, "alpha": 0.2}
        axes.plot(*sliding_curve(head.scores, head.scores.logits, rows).T[::-1], linewidth=1.3, **style)
        point = _point(score(head.scores, head.scores.logits, splits={split: rows}).summary[split])
        axes.plot(*point, "o", label=label if rank < NAMED_HEADS else None, **style)
        points += [point] if rank < NAMED_HEADS else []
    (low_f1, low_accuracy), (high_f1, high_accuracy) = np.min(points, axis=0), np.max(points, axis=0)
    axes.set(xlim=(low_f1 - 4, high_f1 + 2), ylim=(low_accuracy - 2, high_accuracy + 2), xlabel="F1", ylabel="mA")


@_chart("Gain over stage 1, by attribute", "In mA, the most imbalanced attribute first, as in the paper's Figure 3.")
def gains(axes: Axes, names: list[str], rates: np.ndarray, accuracy: dict[str, np.ndarray]) -> None:
    stage1, shifted, refitted = accuracy.values()
    order, places = np.argsort(-np.abs(rates - 0.5), kind="stable"), np.arange(len(names))
    axes.barh(places, (refitted - stage1)[order], color=BLUE, label=list(accuracy)[2])
    axes.plot((shifted - stage1)[order], places, "D", color=ORANGE, markersize=3.5, label="prior shift")
    labelled = len(names) <= NAMED_ATTRIBUTES
    axes.set_yticks(places if labelled else [], [names[index][:26] for index in order] if labelled else [], fontsize=8)
    axes.set(xlabel="points of mA", ylim=(len(names) - 0.4, -0.6))
    axes.grid(False, axis="y")
    axes.figure.set_size_inches(5, max(3.7, 0.15 * len(names) + 0.6) if labelled else 6)  # type: ignore[union-attr]


@_chart(
    "mA against label rate", "Each dot is an attribute, as in the paper's Figure 1. Imbalance hurts at the two ends."
)
def by_rate(axes: Axes, rates: np.ndarray, accuracy: dict[str, np.ndarray]) -> None:
    for (name, values), colour, marker in zip(accuracy.items(), (GREY, ORANGE, BLUE), "oDo", strict=True):
        axes.plot(100 * rates, values, marker, color=colour, markersize=4.5, alpha=0.85, label=name)
    axes.set(xlabel="positives, %", ylabel="mA", xlim=(0, None))


@_chart(
    "Stage 1's training",
    "Mean BCE per label. A training loss far below validation's means memorised images, on which a refit corrects "
    "too little.",
)
def stage1_losses(axes: Axes, history: list[Epoch]) -> None:
    epochs = np.arange(1, len(history) + 1)
    axes.plot(epochs, [epoch.train_loss for epoch in history], "o-", label="train")
    if history[0].val_loss is not None:
        axes.plot(epochs, np.array([epoch.val_loss for epoch in history]), "o-", color=ORANGE, label="validation")
    axes.set(xlabel="epoch", ylabel="loss")
    axes.locator_params(axis="x", integer=True)


@_chart("The refit's training", "Its loss on the drawn batch, averaged over attributes.")
def refit_losses(axes: Axes, heads: list[tuple[str, Head]]) -> None:
    for label, head in heads[:NAMED_HEADS]:
        axes.plot(*np.transpose(head.meta.curve), label=label)
    axes.set(xlabel="step", ylabel="loss")


@_chart(
    "Calibration",
    "All labels, in ten bins of probability. A balanced head overstates rare attributes by design; "
    "--calibrate corrects that. The error is the expected calibration error in percent, averaged over attributes.",
)
def calibration(
    axes: Axes, probabilities: dict[str, np.ndarray], labels: np.ndarray, weights: np.ndarray | None
) -> None:
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    for (name, values), colour in zip(probabilities.items(), (GREY, BLUE, ORANGE), strict=False):
        counts, expected, found = reliability(values, labels, weights)
        label = f"{name}: error {calibration_error(values, labels, weights) or 0:.1f}"
        points = np.array([expected, found])[:, counts > 0] / counts[counts > 0]
        axes.plot(*points, "o-", color=colour, markersize=4, label=label)
    axes.set(xlabel="probability given", ylabel="share of positives")


@_chart(
    "mAP against lambda",
    "As in the supplement's Figure 4. Dashed lines mark each curve's peak; the unseen one is an oracle, and chooses "
    "nothing.",
)
def lambda_path(axes: Axes, path: list[dict[str, Any]]) -> None:
    lambdas = [point["lambda"] for point in path]
    for name, colour in (("all_seen", GREY), ("hard_seen", ORANGE), ("unseen", BLUE)):
        if None not in (values := [point[name] for point in path]):
            axes.plot(lambdas, values, "o-", color=colour, markersize=4, label=name.replace("_", "-"))
            axes.axvline(lambdas[int(np.argmax(values))], color=colour, linestyle="--", linewidth=1)
    axes.set(xscale="log", xlabel="lambda", ylabel="mAP")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())


@dataclass(frozen=True)
class Diagnostics:
    attribute: str
    originals: np.ndarray  # (images, 2)
    clouds: dict[str, list[np.ndarray]]  # by method, each image's augmented points (points, 2)
    posterior_change: dict[str, np.ndarray]  # by direction, along RAY_STEPS × the typical translation
    distances: dict[str, np.ndarray]  # by kind of row, to the nearest training feature of another image


def diagnose(bank: BankReader) -> Diagnostics | None:
    """Compare GOAT with ISDA on the rarest attribute with enough positives. None if no row is augmented."""
    positives = [positive for _, positive in bank.meta.rows]
    usable = [index for index, count in enumerate(positives) if count.augmented and count.plain >= LEAST_ROWS]
    if not usable:
        return None
    attribute, rng = min(usable, key=lambda index: positives[index].plain), np.random.default_rng(0)
    plain_count, quantiser = positives[attribute].plain, bank.quantiser(attribute)
    rows, images = quantiser.decode(bank.side(attribute, 1).read()), bank.row_images(attribute, 1)
    plain, plain_images = rows[:plain_count], images[:plain_count]
    augmented = at_most(plain_count + np.flatnonzero(np.isin(images[plain_count:], plain_images)), MOST_ROWS, [0])
    if not len(augmented):
        return None
    source = np.searchsorted(plain_images, images[augmented])
    centred = plain - plain.mean(axis=0)
    # Mixing the centred rows with Gaussian weights draws from their covariance without forming it.
    noise = rng.standard_normal((len(source), len(plain)), np.float32) @ centred * (ISDA_STRENGTH / len(plain)) ** 0.5
    name = "GOAT" if bank.result.manifest.settings["stage2.method"] == "goat" else "control"
    views = {name: rows[augmented], "ISDA": plain[source] + noise}

    shown = np.argsort(-np.bincount(source), kind="stable")[: min(MAPPED_IMAGES, len(set(source.tolist())))]
    axes = np.linalg.svd(centred[:MOST_ROWS], full_matrices=False)[2][[0, min(1, plain.shape[1] - 1)]].T
    distances = {method: _nearest(points, plain, source) for method, points in views.items()}
    is_test = (bank.split == TEST) & (bank.labels[:, attribute] == 1)
    if is_test.any():
        test = bank.held_out_codes(attribute).take(np.flatnonzero(is_test[bank.held_out])[:MOST_ROWS])
        distances["test"] = _nearest(quantiser.decode(test), plain, None)
    parameters = bank.stage1_parameters(attribute)
    assert parameters is not None, "only imported banks lack them, and those have no augmented rows"
    weight, bias = parameters[:-1], parameters[-1]
    return Diagnostics(
        attribute=bank.meta.attributes[attribute],
        originals=plain[shown] @ axes,
        clouds={method: [points[source == image] @ axes for image in shown] for method, points in views.items()},
        posterior_change=_posterior_change(views[name] - plain[source], plain @ weight + bias, weight, rng),
        distances=distances,
    )


def _nearest(points: np.ndarray, train: np.ndarray, left_out: np.ndarray | None) -> np.ndarray:
    squared = (points**2).sum(axis=1)[:, None] - 2 * points @ train.T + (train**2).sum(axis=1)
    if left_out is not None:
        squared[np.arange(len(points)), left_out] = np.inf
    return np.sqrt(squared.min(axis=1).clip(0))


def _posterior_change(
    moves: np.ndarray, logits: np.ndarray, weight: np.ndarray, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    axes = np.linalg.svd(moves - moves.mean(axis=0), full_matrices=False)[2]
    directions = {f"direction {number}": axes[number - 1] for number in (1, 2, 3, 10) if number <= len(axes)}
    random = rng.standard_normal(len(weight))
    directions["random"] = random / np.linalg.norm(random)
    lengths = RAY_STEPS[:, None] * np.linalg.norm(moves, axis=1).mean()
    return {
        name: np.abs(sigmoid(logits + lengths * (direction @ weight)) - sigmoid(logits)).mean(axis=1)
        for name, direction in directions.items()
    }


@_chart(
    "Augmented features",
    "A colour is one image and × its own feature. Filled dots are banked rows, and rings are ISDA's draws.",
)
def feature_map(axes: Axes, found: Diagnostics) -> None:
    for index, (origin, colour) in enumerate(zip(found.originals, COLOURS, strict=False)):
        for (name, clouds), fill in zip(found.clouds.items(), (colour, "none"), strict=True):
            for point in clouds[index]:
                axes.plot(*np.transpose([origin, point]), color=colour, linewidth=0.5, alpha=0.4)
            label = None if index else name
            axes.plot(*clouds[index].T, "o", color=colour, markerfacecolor=fill, markersize=5, label=label)
        axes.plot(*origin, "x", color=colour, markersize=9, markeredgewidth=2)
    axes.set(xlabel="first principal component", ylabel="second")


@_chart(
    "Posterior along the main translations",
    "The mean change in stage 1's probability along the principal directions in which banked rows left their "
    "originals.",
)
def posterior_change(axes: Axes, found: Diagnostics) -> None:
    for name, change in found.posterior_change.items():
        axes.plot(RAY_STEPS, change, ":" if name == "random" else "-", label=name)
    axes.set(xlabel="distance, in typical translations", ylabel="change in probability")


@_chart(
    "Distance from the training features",
    "To the nearest un-augmented feature of another image: a simpler score than the paper's density. Rows that are "
    "in distribution lie no further out than test rows.",
)
def distances(axes: Axes, found: Diagnostics) -> None:
    for (name, values), colour in zip(found.distances.items(), (BLUE, ORANGE, GREY), strict=False):
        axes.ecdf(values, color=colour, label=f"{name}: median {np.median(values):.3g}")
    axes.set(xlabel="distance", ylabel="share of rows within it")
