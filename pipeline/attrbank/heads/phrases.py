"""Attributes from no labels to all: a phrase's logit is the prior of a ridge regression on the labels.

It works on arrays in memory, so a new answer counts without a new bank.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from attrbank.bank.plan import at_most
from attrbank.evaluation.newton import logistic_weights
from attrbank.heads.logistic import Projection, Standardiser, linear, whitening
from attrbank.heads.phrase_scores import GUESSED_LINE, PhraseScores, general_columns, scaled
from attrbank.heads.ridge import USUAL_PRIOR_WEIGHT, Ridge, by_known_images, kernel_ridge, scaled_targets, unit_length

MOST_LABELLED = 6000  # images of one ridge regression
MOST_WITH_OWN_REGIONS = 1500  # with more labels, attributes weigh all regions alike and so share one regression
WHITENING_POWER = 0.25
LINE_SPREAD = np.array([0.7, 2.0])  # how far off a phrase's own slope and intercept may be
LEAST_SLOPE = 0.05


@dataclass(frozen=True)
class Images:
    """The images that phrases are fitted on. It keeps what no label changes, so a second fit is quicker."""

    pooled: np.ndarray
    columns: list[slice]  # of each region's embedding, as `embedding_columns` gives them
    sample: np.ndarray  # the rows that were drawn at random
    weights: np.ndarray
    people: np.ndarray
    _whitenings: dict[int, Projection] = field(default_factory=dict)

    @cached_property
    def units(self) -> Standardiser:
        return unit_length(self.pooled[self.sample, general_columns(self.columns)])

    def whitened(self, region: int) -> Projection:
        """Return the map that whitens a region's embeddings, and gives them a mean squared length of 1."""
        if region not in self._whitenings:
            embeddings = self.pooled[self.sample, self.columns[region]]
            axes = whitening(embeddings, embeddings.shape[1], WHITENING_POWER)
            length = np.sqrt(np.square(linear(axes, embeddings)).sum(axis=1).mean())
            self._whitenings[region] = Projection(axes / length)
        return self._whitenings[region]

    def ridge(self, rows: np.ndarray, regions: np.ndarray, targets: np.ndarray, prior: np.ndarray) -> Ridge:
        """Fit these rows. Half of two images' likeness is the pooled feature's, and half that of the `regions`."""
        pooled, general = self.pooled[rows], self.units.apply(self.pooled[rows, general_columns(self.columns)])
        gram, weights, people = general @ general.T / 2, self.weights[rows], self.people[rows]
        parameters = np.zeros((len(regions), pooled.shape[1] + 1), np.float32)
        prior_weights, held_out = np.zeros(len(regions), np.float32), np.zeros(targets.shape, np.float32)
        used = np.flatnonzero(regions.any(axis=0)).tolist()
        local = {region: self.whitened(region).apply(pooled[:, self.columns[region]]) for region in used}
        for shares in np.unique(regions, axis=0):
            own, seen = np.flatnonzero((regions == shares).all(axis=1)), np.flatnonzero(shares).tolist()
            shared = np.hstack([local[region] * np.sqrt(shares[region] / 2) for region in seen])
            fit = kernel_ridge(gram + shared @ shared.T, targets[:, own], weights, people, prior[:, own])
            prior_weights[own], held_out[:, own], parameters[own, -1] = fit.prior_weights, fit.held_out, fit.bias
            parts: list[tuple[slice, Standardiser | Projection, np.ndarray]]
            parts = [(general_columns(self.columns), self.units, general / 2)]
            parts += [(self.columns[each], self.whitened(each), local[each] * shares[each] / 2) for each in seen]
            for columns, units, features in parts:
                original = units.to_original(np.pad(fit.duals.T @ features, ((0, 0), (0, 1))))
                parameters[:, :-1][own, columns] += original[:, :-1]
                parameters[own, -1] += original[:, -1]
        return Ridge(parameters, prior_weights, held_out)


@dataclass(frozen=True)
class PhraseFit:
    """The tensors of a `Words` classifier, and its calibrated logits on the random sample of images."""

    tensors: dict[str, np.ndarray]
    logits: np.ndarray  # those of a labelled image come from a ridge regression without its person
    phrase_weights: np.ndarray
    regions: np.ndarray  # (attributes, regions)

    def rescaled(self, slopes: np.ndarray, intercepts: np.ndarray) -> "PhraseFit":
        """Return it with each attribute's logits put through a line whose slope is above 0."""
        tensors = scaled(self.tensors, slopes)
        tensors["bias"] += intercepts
        return replace(self, tensors=tensors, logits=slopes * self.logits + intercepts)


def fit_phrases(images: Images, vectors: np.ndarray, plain: np.ndarray | None, labels: np.ndarray) -> PhraseFit:
    """Correct the phrases by the `labels` (images, attributes), and calibrate on held-out scores.

    `vectors` and `plain` are as `PhraseScores.of` takes them. An attribute with no label keeps its phrase's logits.
    """
    pooled, sample = images.pooled, images.sample
    phrases = PhraseScores.of(pooled[sample], vectors, plain, images.columns)
    guesses = phrases.logits(pooled)
    guess_units, has_phrase = Standardiser.of(guesses[sample]), vectors.any(axis=1)
    prior, phrase_weights = guess_units.apply(guesses), np.full(len(vectors), USUAL_PRIOR_WEIGHT, np.float32)
    parameters, held_out = np.zeros((len(vectors), pooled.shape[1] + 1), np.float32), np.full(labels.shape, np.nan)
    for labelled, columns in by_known_images(labels >= 0):
        rows = at_most(labelled, MOST_LABELLED, [0])
        cells, regions = np.ix_(rows, columns), phrases.regions[columns]
        regions = regions if len(rows) <= MOST_WITH_OWN_REGIONS else np.full_like(regions, 1 / regions.shape[1])
        targets = scaled_targets(labels[cells], rates=(labels[cells].sum(axis=0) + 1) / (len(rows) + 2))
        ridge = images.ridge(rows, regions, targets, prior[cells])
        parameters[columns], phrase_weights[columns] = ridge.parameters, ridge.prior_weights
        held_out[cells] = ridge.held_out
    phrase_weights *= has_phrase

    gains = phrase_weights / guess_units.std
    tensors = scaled(phrases.tensors, gains)
    tensors |= {"weight": parameters[:, :-1], "bias": parameters[:, -1] - gains * guess_units.mean}
    logits = np.where(np.isnan(held_out), linear(parameters, pooled) + phrase_weights * prior, held_out)[sample]

    spread, is_scored = Standardiser.of(logits), ~np.isnan(held_out)
    own_lines = np.where(has_phrase, [guess_units.std, guess_units.mean], GUESSED_LINE[:, None]).T
    per_attribute = zip(spread.apply(held_out).T, labels.T, is_scored.T, own_lines, strict=True)
    lines = [calibrated_line(found[rows], true[rows], line) for found, true, rows, line in per_attribute]
    slopes, intercepts = np.transpose(lines)
    slopes = slopes / spread.std
    fit = PhraseFit(tensors, logits, phrase_weights, phrases.regions)
    return fit.rescaled(slopes, intercepts - slopes * spread.mean)


def calibrated_line(scores: np.ndarray, labels: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Return the likeliest slope and intercept from standardised scores to logits. With no label, the `guess`."""
    slope, intercept = logistic_weights(np.stack([scores, np.ones_like(scores)]), labels, guess, LINE_SPREAD**-2)
    return np.array([max(slope, min(LEAST_SLOPE, guess[0])), intercept])
