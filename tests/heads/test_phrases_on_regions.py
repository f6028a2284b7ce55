"""Phrases on synthetic embeddings, in which only the legs show the attribute."""

import numpy as np
import pytest

from attrbank.core.regions import REGIONS, embedding_columns
from attrbank.heads.classifiers import Words
from attrbank.heads.coded import CodedFeatures
from attrbank.heads.logistic import Standardiser
from attrbank.heads.phrase_scores import RandomImages
from attrbank.heads.phrases import Labelled, PhraseLearner

COUNT, WIDTH, LEGS = 300, 8, REGIONS.index("legs")
RNG = np.random.default_rng(0)
TRUTH = RNG.random(COUNT) < 0.3
PLAIN, PHRASE = np.float32([0.1, 0, *[0] * 6]), np.float32([0, 0.2, *[0] * 6])
EMBEDDINGS = (10 * PLAIN + 0.05 * RNG.normal(size=(COUNT, len(REGIONS), WIDTH))).astype(np.float32)
EMBEDDINGS[:, LEGS, 1] += TRUTH
POOLED = np.hstack([EMBEDDINGS[:, 0], RNG.normal(size=(COUNT, 3)), *EMBEDDINGS.swapaxes(0, 1)[1:]], dtype=np.float32)
NO_LABELS = np.full((COUNT, 1), -1, np.int8)


def fitted(rows, labels=NO_LABELS):
    own = np.arange(len(POOLED[rows]))
    images = RandomImages(own, POOLED[rows], embedding_columns("regions", POOLED.shape[1], WIDTH))
    learner = PhraseLearner(images, PHRASE[None], PLAIN, POOLED[rows].__getitem__)
    fit = learner.fit(Labelled(own, labels[rows], np.ones(len(own)), own))
    return fit, Words("pooled", fit.tensors).logits({"pooled": POOLED}, np)[:, 0]


def learner_of(pooled):
    images = RandomImages(np.arange(COUNT), pooled, embedding_columns("regions", POOLED.shape[1], WIDTH))
    return PhraseLearner(images, PHRASE[None], PLAIN, pooled.__getitem__)


def test_a_learner_that_has_fitted_other_labels_gives_what_a_new_one_does():
    used = learner_of(POOLED)
    for rows in (np.arange(30), np.arange(70), np.r_[0:20, 25:90], np.arange(10), np.arange(0)):
        labelled = Labelled(rows, TRUTH[rows, None].astype(np.int8), np.ones(len(rows)), rows // 2)
        assert used.fit(labelled).logits == pytest.approx(learner_of(POOLED).fit(labelled).logits, abs=1e-3)


def test_coded_features_give_the_logits_of_the_features_themselves():
    learner, rows = learner_of(POOLED), np.arange(60)
    coded = CodedFeatures(COUNT, Standardiser.of(POOLED[:20]), learner.images.columns)
    for part in np.array_split(POOLED, 3):
        coded.append(part)
    decoded = coded.read(np.arange(COUNT))
    assert (np.abs(decoded - POOLED) / POOLED.std(axis=0)).mean() < 0.03
    fit = learner.fit(Labelled(rows, TRUTH[rows, None].astype(np.int8), np.ones(60), rows))
    of_phrase = fit.gains * coded.phrase_logits(COUNT, learner.phrases.tensors)
    found = of_phrase + coded.products(COUNT, fit.tensors["weight"]) + fit.tensors["bias"]
    assert found == pytest.approx(Words("pooled", fit.tensors).logits({"pooled": decoded}, np), abs=0.05)


@pytest.mark.parametrize("rows", [slice(None), TRUTH, ~TRUTH], ids=["some", "all", "none"])
def test_with_no_labels_a_yes_is_a_crop_that_is_nearer_to_the_phrase_however_many_have_it(rows):
    fit, logits = fitted(rows)
    units = EMBEDDINGS / np.linalg.norm(EMBEDDINGS, axis=2, keepdims=True)
    margins = units @ (PHRASE - PLAIN)
    assert np.array_equal(logits > 0, 0.75 * margins @ fit.regions[0] + 0.25 * margins[:, 0] > 0)
    assert np.array_equal(logits[rows] > 0, TRUTH[rows])
    assert (fit.regions[0, LEGS] == 1) == TRUTH[rows].any()


def test_the_tensors_give_the_logits_that_the_fit_had_and_answers_move_the_threshold():
    stricter = TRUTH & (EMBEDDINGS[:, LEGS, 2] > 0)
    labels = np.where(np.arange(COUNT) < 200, stricter, -1)[:, None].astype(np.int8)
    fit, logits = fitted(slice(None), labels)
    assert logits[200:] == pytest.approx(fit.logits[200:, 0], abs=1e-3)
    before, after = (np.equal(each > 0, stricter)[200:].mean() for each in (fitted(slice(None))[1], logits))
    assert before < 0.9 < after
    assert {len(tensor) for tensor in fit.tensors.values()} == {1}
