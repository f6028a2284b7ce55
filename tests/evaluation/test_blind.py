"""Blind questions, from their draw to the intervals, against a split whose labels are all known."""

from dataclasses import replace

import numpy as np
import pytest

from attrbank.answers.file import AnswersFile
from attrbank.answers.labels import Labels
from attrbank.answers.questions import BlindQuestions, even_order
from attrbank.curation.blind import answers_needed, chances_by_rank, draw_by_rank
from attrbank.evaluation.bootstrap import resampled_metrics
from attrbank.evaluation.estimates import Estimates
from attrbank.evaluation.scores import Scores, score
from attrbank.evaluation.verdicts import attribute_scores

COUNT = 600
RNG = np.random.default_rng(0)
TRUTH = (RNG.random(COUNT) < 0.15).astype(np.int8)
LOGITS = RNG.normal(size=COUNT) + 2 * TRUTH - 1.5
EVERY = np.ones(COUNT, bool)


class Site:
    def __init__(self, seed, stated=()):
        self.file, self.rng, self.is_test = AnswersFile(None), np.random.default_rng(seed), EVERY.copy()
        self.stated = np.where(np.isin(np.arange(COUNT), stated), TRUTH, -1)[:, None].astype(np.int8)
        self.standing = self.stated.copy()

    @property
    def blind(self):
        labels = Labels.of(np.arange(COUNT, dtype=np.uint64), ["hat"], [], self.stated)
        return BlindQuestions(self.file, replace(labels, standing=self.standing), self.is_test)

    def answer(self, rows):
        self.standing[rows, 0] = TRUTH[rows]

    def ask(self, logits, count):
        draw = draw_by_rank(logits, self.is_test, self.standing[:, 0] < 0, count, self.rng)
        self.file.append(self.blind.new_rounds({0: draw}))
        return self.rng.permutation(draw.rows)

    def scores(self):
        return scores_of(LOGITS[:, None], self.standing).weighted(self.blind.weights(is_described=True))


def scores_of(logits, labels):
    count, width = labels.shape
    return Scores(logits, logits, labels, np.full(width, 0.5), np.arange(count), np.full(count, 2), np.full(width, -1))


def estimated(scores):
    return attribute_scores(scores, scores.logits > 0, np.arange(COUNT))[0]


@pytest.mark.parametrize("count", [1, 40, 500, 600])
def test_chances_fall_with_rank_and_add_up_to_the_questions(count):
    chances = chances_by_rank(np.arange(COUNT), count)
    assert chances.sum() == pytest.approx(count) and chances.max() <= 1
    assert len(draw_by_rank(LOGITS, EVERY, EVERY, count, RNG).rows) == count
    assert count == COUNT or chances[590] / chances[-1] == pytest.approx((600 / 609) ** -0.75)


def test_intervals_from_forty_answers_hold_the_truth():
    true, held = estimated(scores_of(LOGITS[:, None], TRUTH[:, None])), []
    for seed in range(100):
        site = Site(seed)
        site.answer(site.ask(LOGITS, 40))
        held.append(
            {name: low <= true[name] <= high for name, (low, high) in estimated(site.scores())["intervals"].items()}
        )
    assert all(np.mean([each[name] for each in held]) >= 0.9 for name in true["intervals"])


def test_chosen_labels_other_rankings_and_skipped_questions_bias_nothing():
    totals, positives = [], np.flatnonzero(TRUTH)
    for seed in range(150):
        site = Site(seed, stated=positives[:20])
        site.answer(site.ask(LOGITS, 30))
        site.answer(positives[20:40])
        site.answer(site.ask(-LOGITS, 30)[:20])
        site.answer(np.setdiff1d(positives[40:60], site.blind.unanswered(0)))
        scores = site.scores()
        totals.append([scores.weights[scores.labels == 1].sum(), scores.weights[scores.labels >= 0].sum()])
    assert np.mean(totals, axis=0) == pytest.approx([TRUTH.sum(), COUNT], rel=0.06)


def test_pictures_that_came_after_a_round_get_their_full_share():
    totals = []
    for seed in range(60):
        site = Site(seed)
        site.is_test[100:] = False
        site.answer(site.ask(LOGITS, 40))
        site.is_test[100:] = True
        site.answer(site.ask(LOGITS, 40))
        scores = site.scores()
        totals.append([part.sum() for part in np.split(scores.weights * (scores.labels >= 0), [100])])
    assert np.mean(totals, axis=0) == pytest.approx([100, 500], rel=0.06)


def test_answers_that_were_not_drawn_count_only_if_they_are_all_or_an_even_sample():
    chosen, even, whole = Site(0, stated=[0, 1]), Site(0), Site(0)
    chosen.answer(np.argsort(-LOGITS)[:50])
    even.answer(even_order(COUNT)[:50])
    whole.ask(LOGITS, 40)
    whole.answer(EVERY)
    assert [(site.scores().labels >= 0).sum() for site in (chosen, even, whole)] == [2, 50, COUNT]
    assert whole.scores().weights is None


def test_a_weight_counts_as_so_many_copies_of_one_person():
    rows, copies = np.arange(80), RNG.integers(1, 4, 80)
    once = scores_of(LOGITS[rows, None].round(1), TRUTH[rows, None]).weighted(copies[:, None])
    repeated = scores_of(once.logits.repeat(copies, 0), once.labels.repeat(copies, 0))
    assert score(once, once.logits).summary["test"] == pytest.approx(score(repeated, repeated.logits).summary["test"])
    first, second = (
        resampled_metrics({0: (each.logits, each.logits > 0)}, each.labels, people, 20, label_weights=each.weights)[0]
        for each, people in ((once, rows), (repeated, rows.repeat(copies)))
    )
    assert all(first[name] == pytest.approx(second[name], rel=1e-4) for name in first)


def test_with_no_yes_there_is_still_a_false_alarm_rate():
    labels, logits = np.zeros((COUNT, 1), np.int8), np.where(np.arange(COUNT) < 6, 1.0, -1.0)[:, None]
    found = estimated(scores_of(logits, labels))
    assert (found["false_alarms"], found["rate"], found["precision"], found["recall"]) == (1, 0, 0, None)
    assert found["intervals"]["false_alarms"] == pytest.approx([0.46, 2.16], abs=0.01)


def test_the_answers_that_are_said_to_be_needed_give_about_that_interval():
    widths = []
    for seed in range(10):
        site = Site(seed)
        site.answer(site.ask(LOGITS, 40))
        scores = site.scores()
        found = Estimates.of(scores.labels[:, 0], LOGITS > 0, scores.weights[:, 0], scores.people)
        needed = answers_needed(found, LOGITS, EVERY, site.standing[:, 0] < 0, LOGITS > 0, 7)
        site.answer(site.ask(LOGITS, needed["rate"]))
        widths.append(np.ptp(estimated(site.scores())["intervals"]["rate"]) / 2)
    assert np.mean(widths) == pytest.approx(7, abs=1) and needed["recall"] is None
