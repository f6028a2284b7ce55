"""The head of a bank with phrases, from no labels to all. It holds no training image, and needs no validation split."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.bank.plan import at_most
from attrbank.bank.reader import BankReader
from attrbank.core.labels import TRAIN, label_counts
from attrbank.evaluation.metrics import sigmoid
from attrbank.evaluation.operating import counting_threshold, shift_to_rate
from attrbank.heads.classifiers import Array, Classifier, FeatureKind, Linear
from attrbank.heads.corrected_phrase import USUAL_WEIGHT, CrossValidatedRidge, calibrated_line, correct_phrases
from attrbank.heads.embedding import TINY, blocks, pooled_of
from attrbank.heads.head import Fit, Head, TrainingBank
from attrbank.heads.logistic import Standardiser
from attrbank.heads.queries import QueryTrainer, attend, decoded_patches
from attrbank.heads.ridge import UNIT_IMAGES, by_known_images, unit_length
from attrbank.settings.schema import RefitSettings
from attrbank.settings.values import to_settings

MOST_LABELLED = 6000  # images of one ridge regression
# An attribute's query joins at the first number of labels, and has half the say from the second.
QUERIES_FROM, QUERIES_FULL, LEAST_A_SIDE = 300, 800, 10
QUERY_EPOCHS = 5
SCORED_AT_ONCE = 128


class Words(Classifier):
    """`Linear`'s tensors on pooled features, and `phrases` (attributes, E) on the unit vector of their first E.

    With labels enough it also has `queries`, `place_bias` and `query_weight`, as a model with queries does.
    """

    @property
    def reads(self) -> set[FeatureKind]:
        return {"pooled", "patches"} if "queries" in self.tensors else {"pooled"}

    def logits(self, features: Mapping[FeatureKind, Array], xp: ModuleType) -> Array:
        logits = Linear("pooled", self.tensors).logits(features, xp) + cosines(
            features["pooled"], self.tensors["phrases"]
        )
        if (weights := self.heat_maps(features, xp)) is None:
            return logits
        return logits + (weights * (features["patches"] @ self.tensors["query_weight"].T).swapaxes(1, 2)).sum(2)

    def heat_maps(self, features: Mapping[FeatureKind, Array], xp: ModuleType) -> Array | None:
        if "queries" not in self.tensors:
            return None
        scores = (features["patches"] @ self.tensors["queries"].T).swapaxes(1, 2) + self.tensors["place_bias"]
        weights = xp.exp(scores - xp.amax(scores, 2)[..., None])
        return weights / weights.sum(2)[..., None]


def cosines(pooled: Array, vectors: Array) -> Array:
    """Return the product of each of `vectors` with each image's unit embedding, which starts its pooled feature."""
    embeddings = pooled[:, : vectors.shape[1]]
    return embeddings @ vectors.T / (embeddings * embeddings).sum(1)[:, None].clip(min=TINY) ** 0.5


def bank_logits(bank: BankReader, classifier: Classifier, images: np.ndarray) -> np.ndarray:
    """Score some of a bank's images, which must be sorted, by a head of words."""
    parts = [np.empty((0, len(classifier.tensors["bias"])), np.float32)]
    for some in (images[part] for part in blocks(len(images), SCORED_AT_ONCE)):
        features: dict[FeatureKind, Array] = {"pooled": pooled_of(bank, "A phrase").take(some).astype(np.float32)}
        if "patches" in classifier.reads:
            features["patches"] = decoded_patches(*patch_codes(bank, some))
        parts.append(classifier.logits(features, np))
    return np.concatenate(parts)


def heat_map_of(bank: BankReader, head: Head, image: int, attribute: str) -> np.ndarray | None:
    """Return where a head's attribute looked in an image: by its own query if it is a head of words, or the bank's."""
    if head.meta.kind != "words":
        return bank.heat_map(image, attribute)
    maps = head.classifier.heat_maps({"patches": decoded_patches(*patch_codes(bank, np.array([image])))}, np)
    own = None if maps is None else maps[0, head.meta.attributes.index(attribute)]
    return None if own is None or not np.ptp(own) else own.reshape(bank.array("images/heat_maps").shape[2:])


@dataclass
class _Fitting:
    """A head as it is built up, with its calibrated logits on a sample of the training images."""

    tensors: dict[str, np.ndarray]
    sample: np.ndarray
    logits: np.ndarray  # a labelled image's are from a fit without its person, as far as the ridge goes

    def rescale(self, slopes: np.ndarray, intercepts: np.ndarray) -> None:
        self.logits = slopes * self.logits + intercepts
        self.tensors["bias"] = slopes * self.tensors["bias"] + intercepts
        for name in ("weight", "phrases"):
            self.tensors[name] = slopes[:, None] * self.tensors[name]


def fit_words(bank: TrainingBank, settings: RefitSettings) -> Fit:
    """Correct each phrase by its labels, calibrate on those, and set thresholds at which the counts come out right."""
    reader, weights = bank.reader, bank.reader.frame_weights(settings.frame_discount)
    labels = np.where((reader.split == TRAIN)[:, None], bank.labels, -1)
    fitting, phrase_weights = _corrected_phrases(bank, labels, weights)
    shares = _join_queries(fitting, reader, labels, weights, settings.seed)
    # In an exclusive group the likeliest member is the answer, which no threshold may change.
    thresholds = np.array(list(map(counting_threshold, fitting.logits.T))) * (bank.baseline.exclusive < 0)
    fitting.rescale(np.ones(len(thresholds)), -thresholds)
    classifier = Words("pooled", {name: tensor.astype(np.float32) for name, tensor in fitting.tensors.items()})
    answers = (labels >= 0).sum(axis=0).tolist()
    parts = zip(bank.attributes, answers, phrase_weights.tolist(), shares.tolist(), strict=True)
    guessed = [name for name, count in zip(bank.attributes, answers, strict=True) if not count]
    remark = (
        f"With no label to learn from, the thresholds and probabilities of these are guesses: {', '.join(guessed)}."
    )
    return Fit(
        classifier=classifier,
        logits=bank_logits(reader, classifier, reader.held_out),
        calibration=[(1.0, threshold) for threshold in thresholds.tolist()],
        remarks=[remark] if guessed else [],
        details={"words": {name: {"labels": n, "phrase": weight, "query": share} for name, n, weight, share in parts}},
    )


def _corrected_phrases(bank: TrainingBank, labels: np.ndarray, weights: np.ndarray) -> tuple[_Fitting, np.ndarray]:
    """Return the head so far, and each phrase's weight."""
    reader = bank.reader
    assert reader.phrase_vectors is not None
    vectors = reader.phrase_vectors[[reader.index(name) for name in bank.attributes]]
    pooled, sample = pooled_of(reader, "A phrase"), at_most(np.flatnonzero(reader.split == TRAIN), UNIT_IMAGES, [0])
    groups = [(at_most(images, MOST_LABELLED, [0]), columns) for images, columns in by_known_images(labels >= 0, 1)]
    loaded = np.unique(np.concatenate([sample, *(images for images, _ in groups)]))
    values, in_sample = pooled.take(loaded).astype(np.float32), np.searchsorted(loaded, sample)
    scores = cosines(values, vectors)
    units, score_units = unit_length(values[in_sample]), Standardiser.of(scores[in_sample])
    values, scores = units.apply(values), score_units.apply(scores)
    people = np.arange(len(labels)) if reader.identities is None else reader.identities

    phrase_weights = np.where(vectors.any(axis=1), USUAL_WEIGHT, 0).astype(np.float32)
    parameters, held_out = np.zeros((len(vectors), values.shape[1] + 1), np.float32), np.full(labels.shape, np.nan)
    for images, columns in groups:
        rows = np.searchsorted(loaded, images)
        ridge = CrossValidatedRidge(values[rows], weights[images], people[images])
        corrected = correct_phrases(ridge, scores[np.ix_(rows, columns)], labels[np.ix_(images, columns)])
        phrase_weights[columns] = corrected.phrase_weights * vectors[columns].any(axis=1)
        parameters[columns], held_out[np.ix_(images, columns)] = corrected.parameters, corrected.held_out
    fitted = (values @ parameters[:, :-1].T + parameters[:, -1] + phrase_weights * scores)[in_sample]
    original, per_cosine = units.to_original(parameters), phrase_weights / score_units.std
    tensors = {"weight": original[:, :-1], "bias": original[:, -1] - per_cosine * score_units.mean}
    tensors["phrases"] = per_cosine[:, None] * vectors
    fitting = _Fitting(tensors, sample, np.where(np.isnan(held_out[sample]), fitted, held_out[sample]))

    spread = Standardiser.of(fitting.logits)
    judged = zip(spread.apply(held_out).T, labels.T, strict=True)
    slopes, intercepts = np.transpose(
        [calibrated_line(own[~np.isnan(own)], truth[~np.isnan(own)]) for own, truth in judged]
    )
    fitting.rescale(slopes / spread.std, intercepts - slopes * spread.mean / spread.std)
    return fitting, phrase_weights


def _join_queries(
    fitting: _Fitting, bank: BankReader, labels: np.ndarray, weights: np.ndarray, seed: int
) -> np.ndarray:
    """Fit queries for the attributes that have labels enough, mix their logits in, and return their shares."""
    counts = label_counts(labels)
    shares = ((counts.sum(axis=1) - QUERIES_FROM) / (QUERIES_FULL - QUERIES_FROM)).clip(0, 1) / 2
    shares *= counts.min(axis=1) >= LEAST_A_SIDE
    if not shares.any():
        return shares
    labels = np.where(shares > 0, labels, -1)
    train = np.flatnonzero((labels >= 0).any(axis=1))
    codes, ranges = patch_codes(bank, train)
    recipe = with_fields(to_settings(bank.result.manifest.settings).stage1, epochs=QUERY_EPOCHS, seed=seed)
    rows = np.arange(len(train))
    trainer = QueryTrainer(
        lambda some: decoded_patches(codes[some], ranges[some]), labels[train], rows, weights[train], recipe
    )
    list(trainer.epochs())
    some = (fitting.sample[part] for part in blocks(len(fitting.sample), SCORED_AT_ONCE))
    own = np.concatenate([attend(trainer.tensors, decoded_patches(*patch_codes(bank, part))).logits for part in some])
    # Answers are no random sample, so the queries' rates are off. The calibrated ones stay.
    rates, mixed = sigmoid(fitting.logits).mean(axis=0), (1 - shares) * fitting.logits + shares * own
    shifts = np.array([shift_to_rate(rate, logits) for rate, logits in zip(rates, mixed.T, strict=True)])
    fitting.rescale(1 - shares, shares * trainer.tensors["bias"] + shifts)
    fitting.logits = mixed + shifts
    fitting.tensors |= {name: trainer.tensors[name] for name in ("queries", "place_bias")}
    fitting.tensors["query_weight"] = shares[:, None] * trainer.tensors["weight"]
    return shares


def patch_codes(bank: BankReader, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return these images' stored patches and their ranges."""
    return bank.array("images/patches").take(images), bank.array("images/patch_ranges").take(images)
