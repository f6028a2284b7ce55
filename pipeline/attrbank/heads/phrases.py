"""Attributes from no labels to all: a phrase's logit is the prior of a ridge regression on the labels.

It works on arrays in memory, so a new answer counts without a new bank.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from attrbank.bank.plan import at_most
from attrbank.data.copies import first_places
from attrbank.evaluation.newton import logistic_weights
from attrbank.evaluation.operating import counting_threshold
from attrbank.heads.logistic import Projection, Standardiser, linear
from attrbank.heads.phrase_scores import GUESSED_LINE, PhraseScores, RandomImages, scaled
from attrbank.heads.ridge import USUAL_PRIOR_WEIGHT, Ridge, by_known_images, kernel_ridge, scaled_targets

MOST_LABELLED = 6000  # images of one ridge regression
MOST_WITH_OWN_REGIONS = 1500  # with more labels, attributes weigh all regions alike and so share one regression
LINE_SPREAD = np.array([0.7, 2.0])  # how far off a phrase's own slope and intercept may be
LEAST_SLOPE = 0.05
THRESHOLD_LABELS = 20  # with so many, a threshold has moved halfway from the phrase's own to that for counting

ReadPooled = Callable[[np.ndarray], np.ndarray]  # gives the float32 pooled features of some rows


class Labelled(NamedTuple):
    """Training images with their labels (images, attributes)."""

    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    people: np.ndarray


@dataclass(frozen=True)
class PhraseFit:
    """The tensors of a `Words` classifier, and its calibrated logits on the random sample of images."""

    tensors: dict[str, np.ndarray]
    logits: np.ndarray  # those of a labelled image come from a ridge regression without its person
    gains: np.ndarray  # the factors by which the phrases' own logits enter the classifier's
    phrase_weights: np.ndarray
    regions: np.ndarray  # (attributes, regions)

    def rescaled(self, slopes: np.ndarray, intercepts: np.ndarray) -> "PhraseFit":
        """Return it with each attribute's logits put through a line whose slope is above 0."""
        tensors = scaled(self.tensors, slopes)
        tensors["bias"] += intercepts
        return replace(self, tensors=tensors, logits=slopes * self.logits + intercepts, gains=slopes * self.gains)

    def thresholds(self, answers: np.ndarray, is_alone: np.ndarray | bool) -> np.ndarray:
        """Return thresholds that move from 0 to those at which the counts come out right, as the `answers` grow.

        A member of an exclusive group keeps 0, since there the likeliest one is the answer.
        """
        for_counting = np.array([counting_threshold(logits) for logits in self.logits.T])
        return is_alone * for_counting * answers / (answers + THRESHOLD_LABELS)


class _Part:
    """Some columns of the pooled feature in their own units, and the products of images in those.

    It keeps the last call's, so that rows which are added at the end cost only their own products.
    """

    def __init__(self, columns: slice, units: Standardiser | Projection, read: ReadPooled) -> None:
        self.columns, self.units, self._read = columns, units, read
        self._rows = np.empty(0, np.intp)
        self.features = self.gram = np.empty((0, 0), np.float32)

    def move_to(self, rows: np.ndarray) -> None:
        """Hold the `features` of these rows, and in the upper triangle of `gram` their products."""
        kept = _common_start(self._rows, rows)
        new = self.units.apply(self._read(rows[kept:])[:, self.columns])
        old, gram = self.features[:kept].reshape(kept, new.shape[1]), np.zeros((len(rows), len(rows)), np.float32)
        gram[:kept, :kept] = self.gram[:kept, :kept]
        gram[:kept, kept:] = old @ new.T
        gram[kept:, kept:] = new @ new.T
        self._rows, self.features, self.gram = rows, np.concatenate([old, new]), gram

    def parameters(self, duals: np.ndarray) -> np.ndarray:
        """Return the weights of its columns, and the bias, that these duals of its images stand for."""
        return self.units.to_original(np.pad(duals.T @ self.features, ((0, 0), (0, 1))))


class PhraseLearner:
    """Corrects phrases by labels. A later fit is quick if its labelled images start with those of the last."""

    def __init__(self, images: RandomImages, vectors: np.ndarray, plain: np.ndarray | None, read: ReadPooled) -> None:
        """`vectors` and `plain` are as `PhraseScores.of` takes them."""
        self.images, self._read, self._has_phrase = images, read, np.count_nonzero(vectors, axis=1) > 0
        self.phrases = PhraseScores.of(images, vectors, plain)
        self._guesses = self.phrases.logits(images.pooled)
        self._guess_units = Standardiser.of(self._guesses)
        self._general, self._regions = _Part(images.general, images.units, read), dict[int, _Part]()
        self._prior_rows, self._prior = np.empty(0, np.intp), np.empty((0, len(vectors)), np.float32)

    def fit(self, labelled: Labelled) -> PhraseFit:
        """Fit, and calibrate on held-out scores. An attribute with no label keeps its phrase's logits."""
        images, labels, guess_units, count = self.images, labelled.labels, self._guess_units, self._has_phrase.size
        phrase_weights = np.full(count, USUAL_PRIOR_WEIGHT, np.float32)
        parameters, held_out = np.zeros((count, images.pooled.shape[1] + 1), np.float32), np.full(labels.shape, np.nan)
        prior = self._prior_of(labelled.rows)
        for known, columns in by_known_images(labels >= 0):
            places = at_most(known, MOST_LABELLED, [0])
            cells, regions = np.ix_(places, columns), self.phrases.regions[columns]
            regions = regions if len(places) <= MOST_WITH_OWN_REGIONS else np.full_like(regions, 1 / regions.shape[1])
            own = Labelled(labelled.rows[places], labels[cells], labelled.weights[places], labelled.people[places])
            ridge = self._ridge(own, regions, prior[cells])
            parameters[columns], phrase_weights[columns] = ridge.parameters, ridge.prior_weights
            held_out[cells] = ridge.held_out
        phrase_weights *= self._has_phrase

        gains = phrase_weights / guess_units.std
        tensors = scaled(self.phrases.tensors, gains)
        tensors |= {"weight": parameters[:, :-1], "bias": parameters[:, -1] - gains * guess_units.mean}
        fitted = linear(parameters, images.pooled) + phrase_weights * guess_units.apply(self._guesses)
        of_sample = np.vstack([held_out, np.full(count, np.nan)])[first_places(labelled.rows, images.rows)]
        logits = np.where(np.isnan(of_sample), fitted, of_sample)

        spread, is_scored = Standardiser.of(logits), ~np.isnan(held_out)
        own_lines = np.where(self._has_phrase, [guess_units.std, guess_units.mean], GUESSED_LINE[:, None]).T
        per_attribute = zip(spread.apply(held_out).T, labels.T, is_scored.T, own_lines, strict=True)
        lines = [calibrated_line(found[rows], true[rows], line) for found, true, rows, line in per_attribute]
        slopes, intercepts = np.transpose(lines)
        slopes = slopes / spread.std
        fit = PhraseFit(tensors, logits, gains, phrase_weights, self.phrases.regions)
        return fit.rescaled(slopes, intercepts - slopes * spread.mean)

    def _prior_of(self, rows: np.ndarray) -> np.ndarray:
        """Return the phrases' standardised logits."""
        kept = _common_start(self._prior_rows, rows)
        new = self._guess_units.apply(self.phrases.logits(self._read(rows[kept:])))
        self._prior_rows, self._prior = rows, np.concatenate([self._prior[:kept], new])
        return self._prior

    def _ridge(self, labelled: Labelled, regions: np.ndarray, prior: np.ndarray) -> Ridge:
        """Half of two images' likeness is the pooled feature's, and half that of the `regions`."""
        rows, labels, weights, people = labelled
        self._general.move_to(rows)
        for region in np.flatnonzero(regions.any(axis=0)).tolist():
            if region not in self._regions:
                self._regions[region] = _Part(self.images.columns[region], self.images.whitened(region), self._read)
            self._regions[region].move_to(rows)
        targets = scaled_targets(labels, rates=(labels.sum(axis=0) + 1) / (len(rows) + 2))
        parameters = np.zeros((len(regions), self.images.pooled.shape[1] + 1), np.float32)
        prior_weights, held_out = np.zeros(len(regions), np.float32), np.zeros(targets.shape, np.float32)
        for shares in np.unique(regions, axis=0):
            own = np.flatnonzero((regions == shares).all(axis=1))
            parts = [(self._general, 1 / 2)]
            parts += [(self._regions[region], share / 2) for region, share in enumerate(shares.tolist()) if share]
            gram = np.zeros_like(self._general.gram)
            for part, share in parts:
                gram += share * part.gram
            fit = kernel_ridge(gram, targets[:, own], weights, people, prior[:, own])
            prior_weights[own], held_out[:, own], parameters[own, -1] = fit.prior_weights, fit.held_out, fit.bias
            for part, share in parts:
                original = part.parameters(share * fit.duals)
                parameters[:, :-1][own, part.columns] += original[:, :-1]
                parameters[own, -1] += original[:, -1]
        return Ridge(parameters, prior_weights, held_out)


def calibrated_line(scores: np.ndarray, labels: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Return the likeliest slope and intercept from standardised scores to logits. With no label, the `guess`."""
    slope, intercept = logistic_weights(np.stack([scores, np.ones_like(scores)]), labels, guess, LINE_SPREAD**-2)
    return np.array([max(slope, min(LEAST_SLOPE, guess[0])), intercept])


def _common_start(first: np.ndarray, second: np.ndarray) -> int:
    """Count the entries with which both arrays start."""
    length = min(len(first), len(second))
    return int(np.append(first[:length] != second[:length], True).argmax())
