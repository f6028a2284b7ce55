"""The head of a bank with phrases, from no labels to all. It holds no training image, and needs no validation split."""

from dataclasses import replace

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.bank.image_features import decoded_patches, patch_codes, pooled_of
from attrbank.bank.plan import at_most
from attrbank.bank.reader import BankReader
from attrbank.core.labels import TRAIN, has_label, label_counts
from attrbank.core.messages import AttrbankError
from attrbank.core.regions import REGIONS, embedding_columns, region_rows
from attrbank.evaluation.metrics import sigmoid
from attrbank.evaluation.operating import shift_to_rate
from attrbank.heads.classifiers import Words
from attrbank.heads.classifiers.attention import attend
from attrbank.heads.embedding import blocks
from attrbank.heads.head import PATCHES_AT_ONCE, Fit, TrainingBank, bank_logits
from attrbank.heads.phrase_scores import RandomImages
from attrbank.heads.phrases import Labelled, PhraseFit, PhraseLearner
from attrbank.heads.queries import QueryTrainer
from attrbank.heads.ridge import UNIT_IMAGES
from attrbank.settings.schema import RefitSettings
from attrbank.settings.values import to_settings

# From `QUERIES_FROM` labels on, an attribute also gets a query over the patches.
# The query's share of the logit grows with the labels, and reaches a half at `QUERIES_FULL`.
QUERIES_FROM, QUERIES_FULL = 300, 800
LEAST_A_SIDE = 10  # positives, and negatives, for an attribute to get a query
QUERY_EPOCHS = 5


def fit_words(bank: TrainingBank, settings: RefitSettings) -> Fit:
    """Correct each phrase by its labels, calibrate on those, and set thresholds at which the counts come out right."""
    reader, weights = bank.reader, bank.reader.frame_weights(settings.frame_discount)
    if reader.phrase_vectors is None or not bank.is_described:
        raise AttrbankError("refit.head=words reads phrases, and these attributes have none. Use refit.head=blend.")
    labels = np.where((reader.split == TRAIN)[:, None], bank.labels, -1)
    sample, rows = training_sample(reader.split), np.flatnonzero(has_label(labels))
    vectors = reader.phrase_vectors[[reader.index(name) for name in bank.attributes]]
    people = rows if reader.identities is None else reader.identities[rows]
    columns = region_columns(reader, vectors.shape[1])
    used = np.union1d(sample, rows)
    pooled = bank.features("pooled", used)

    def read(some: np.ndarray) -> np.ndarray:
        return pooled[np.searchsorted(used, some)]

    learner = PhraseLearner(RandomImages(sample, read(sample), columns), vectors, reader.plain_vector, read)
    fit = learner.fit(Labelled(rows, labels[rows], weights[rows], people))
    if (shares := _query_shares(labels)).any():
        trainer = _trained_queries(bank, np.where(shares > 0, labels, -1), weights, settings.seed)
        fit = _with_queries(fit, trainer.tensors, shares, bank, sample)

    answers = (labels >= 0).sum(axis=0)
    thresholds = fit.thresholds(answers, bank.baseline.exclusive < 0)
    tensors = fit.tensors | {"bias": fit.tensors["bias"] - thresholds}
    if len(columns) > 1:
        grid = reader.array("images/heat_maps").shape[2:]
        tensors["region_maps"] = _region_maps(fit.regions, vectors, *grid) * (shares == 0)[:, None]
    classifier = Words("pooled", {name: tensor.astype(np.float32) for name, tensor in tensors.items()})
    regions = [REGIONS[region] for region in fit.regions.argmax(axis=1)]
    facts = zip(answers.tolist(), fit.phrase_weights.tolist(), shares.tolist(), regions, strict=True)
    details = [dict(zip(("labels", "phrase", "query", "region"), own, strict=True)) for own in facts]
    guessed = ", ".join(name for name, count in zip(bank.attributes, answers, strict=True) if not count)
    remark = f"With no label to learn from, the thresholds and probabilities of these are guesses: {guessed}."
    return Fit(
        classifier=classifier,
        logits=bank_logits(reader, classifier, bank.attributes, reader.held_out),
        calibration=[(1.0, threshold) for threshold in thresholds.tolist()],
        remarks=[remark] if guessed else [],
        details={"words": dict(zip(bank.attributes, details, strict=True))},
    )


def training_sample(split: np.ndarray) -> np.ndarray:
    """Return the random training images on which phrases are placed, whatever their labels."""
    return at_most(np.flatnonzero(split == TRAIN), UNIT_IMAGES, [0])


def region_columns(bank: BankReader, width: int) -> list[slice]:
    """Return where a bank's pooled features have each region's embedding, which is `width` long."""
    return embedding_columns(
        bank.result.manifest.settings["model.pooling"], pooled_of(bank, "A phrase").shape[1], width
    )


def _region_maps(regions: np.ndarray, vectors: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Spread each region's weight over its patches; shape (attributes, patches). With no phrase, it is even."""
    maps = np.zeros((len(REGIONS), rows, columns))
    for own, part in zip(maps, region_rows(rows), strict=True):
        own[part] = 1 / own[part].size
    has_phrase = vectors.any(axis=1, keepdims=True)
    return np.where(has_phrase, regions @ maps.reshape(len(REGIONS), -1), 1 / (rows * columns))


def _query_shares(labels: np.ndarray) -> np.ndarray:
    """Return the share of each attribute's logit that comes from its query."""
    counts = label_counts(labels)
    progress = (counts.sum(axis=1) - QUERIES_FROM) / (QUERIES_FULL - QUERIES_FROM)
    return progress.clip(0, 1) / 2 * (counts.min(axis=1) >= LEAST_A_SIDE)


def _trained_queries(bank: TrainingBank, labels: np.ndarray, weights: np.ndarray, seed: int) -> QueryTrainer:
    train = np.flatnonzero(has_label(labels))
    codes, ranges = patch_codes(bank.reader, train)
    recipe = with_fields(to_settings(bank.reader.result.manifest.settings).stage1, epochs=QUERY_EPOCHS, seed=seed)
    rows = np.arange(len(train))
    trainer = QueryTrainer(
        lambda batch: decoded_patches(codes[batch], ranges[batch]), labels[train], rows, weights[train], recipe
    )
    list(trainer.epochs())
    return trainer


def _with_queries(
    fit: PhraseFit, queries: dict[str, np.ndarray], shares: np.ndarray, bank: TrainingBank, sample: np.ndarray
) -> PhraseFit:
    """Mix the queries' logits into a fit, by each attribute's share."""
    batches = (sample[part] for part in blocks(len(sample), PATCHES_AT_ONCE))
    of_queries = np.concatenate([attend(queries, bank.features("patches", batch)).logits for batch in batches])
    # Answers are no random sample, so the queries have learnt wrong rates. The mix is shifted to the calibrated ones.
    rates, mixed = sigmoid(fit.logits).mean(axis=0), (1 - shares) * fit.logits + shares * of_queries
    shifts = np.array([shift_to_rate(rate, logits) for rate, logits in zip(rates, mixed.T, strict=True)])
    tensors = fit.rescaled(1 - shares, shares * queries["bias"] + shifts).tensors
    tensors |= {name: queries[name] for name in ("queries", "place_bias")}
    tensors["query_weight"] = shares[:, None] * queries["weight"]
    return replace(fit, tensors=tensors, logits=mixed + shifts)
