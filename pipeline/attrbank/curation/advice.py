"""What a person should do next about an attribute: teach, measure, reword or stop."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from attrbank.evaluation.verdicts import AttributeScores

FIRST_LESSON = 48  # answers, before which a model is too young to judge
WITHIN = 15  # points on each side of a precision that is known well enough
GOOD = 90
LEAST_FOR_A_PLATEAU, LEAST_GAIN = 200, 1  # answers, and the points of AP that the later half of them must have gained


class Advice(NamedTuple):
    step: Literal["teach", "measure", "reword", "stop"]
    reason: str


@dataclass(frozen=True)
class Standing:
    scores: AttributeScores
    earlier: AttributeScores  # of the model that had about half of its answers
    taught: int
    taught_yes: int
    can_teach: bool
    can_measure: bool
    needed: int | None  # blind answers, for precision to be known to ± WITHIN


def advise(now: Standing) -> Advice:
    """Return the first step that applies."""
    scores = now.scores
    precision, recall = scores["precision"], scores["recall"]
    if now.taught >= FIRST_LESSON and not (now.taught_yes or scores["positives"]):
        return Advice("reword", f"None of {now.taught:,} answers was a yes. Try other words, or footage that shows it.")
    if now.taught < FIRST_LESSON and now.can_teach and min(precision or 0, recall or 0) < GOOD:
        return Advice("teach", "Correct a grid or two first. The first answers teach the most.")
    if scores["verdict"] == "no better than chance":
        return Advice("reword", "It ranks no better than chance. Name something that is plain to see in one crop.")
    if precision is None or recall is None:
        if now.can_measure:
            return Advice("measure", "A score needs 5 blind answers of yes.")
        return Advice("stop", "Too few held-out crops show it for a score. Only more footage can tell.")
    low, high = scores["intervals"]["precision"]
    if high - low > 2 * WITHIN and now.can_measure:
        more = f"About {now.needed:,} more" if now.needed else "More"
        return Advice("measure", f"Precision may be from {low:.0f}% to {high:.0f}%. {more} blind answers narrow that.")
    if min(precision, recall) >= GOOD:
        return Advice("stop", f"Precision and recall are both estimated at {GOOD}% or more.")
    if not now.can_teach:
        return Advice("stop", "Every training crop has an answer. Only more footage can teach it more.")
    present, earlier = scores["AP"], now.earlier["AP"]
    if now.taught >= LEAST_FOR_A_PLATEAU and present and earlier and present - earlier < LEAST_GAIN:
        return Advice("stop", "The later half of your answers hardly improved it, and more are unlikely to.")
    return Advice("teach", f"Precision or recall is under {GOOD}%, and more answers should help.")
