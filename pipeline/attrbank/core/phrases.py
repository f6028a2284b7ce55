"""Phrases that describe attributes: what may be said, and the texts that stand for one."""

import html
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from attrbank.core.messages import AttrbankError

if TYPE_CHECKING:  # `--help` and `status` import this file
    import numpy as np

TEMPLATES = ("{}", "a photo of {}", "a blurry surveillance photo of {}")
MOST_CHARACTERS = 200
_NEGATION = re.compile(
    r"""\b(
        not? | non | none | nor | neither | never | nothing | nobody | cannot | \w+n['’]t | (is|are|do|does|has|have)nt
        | without | w/o | sans | minus | except | (instead|devoid|free)\s+of | rather\s+than
        | lack(s|ed|ing)? | missing | absent | absence | un(masked|helmeted|gloved)
        | \w{3,}-?less | \w+-free
    )\b""",
    re.IGNORECASE | re.VERBOSE,
)
# These look like negations, but are everyday names of things that are seen.
_NOT_NEGATIONS = {
    *("sleeveless", "strapless", "backless", "collarless", "fingerless", "rimless", "seamless", "shirtless"),
    *("topless", "wireless", "cordless", "stainless", "homeless", "motionless", "hands-free", "duty-free"),
}

# A phrase is scored against these, and so not against a user's other phrases. Changing them changes every score.
OTHER_PHRASES = (
    *("a man", "a woman", "a young person", "an old person", "a teenager", "a tall person"),
    *(f"a person seen from {side}" for side in ("the front", "behind", "the side")),
    *(f"a person wearing {worn}" for worn in ("a cap", "sunglasses", "a scarf", "a jacket", "a coat", "a shirt")),
    *(f"a person wearing {worn}" for worn in ("a t-shirt", "a sweater", "a suit", "jeans", "trousers", "shorts")),
    *(f"a person wearing {worn}" for worn in ("a dress", "trainers", "leather shoes", "dark clothes", "a white top")),
    *(f"a person carrying {load}" for load in ("a bag", "a rucksack", "a box", "a phone")),
    *(f"a person with {look}" for look in ("long hair", "short hair", "a patterned top")),
    *("a person walking", "a person standing", "a person in casual clothes"),
)


class Described(NamedTuple):
    """Each attribute's phrase, with vectors that are all less the mean of `OTHER_PHRASES`."""

    texts: list[str]
    vectors: "np.ndarray"  # (attributes, E); zero for an attribute with no phrase
    plain: "np.ndarray"  # (E,), of the phrase that an attribute's must beat for a yes


def check_phrase(phrase: str, where: str) -> None:
    """Refuse a phrase that a text encoder would misread. Negation is recognised in English alone."""
    plain = unicodedata.normalize("NFKC", html.unescape(phrase)).replace("_", " ")
    if not any(map(str.isalnum, plain)):
        raise AttrbankError(f'{where} has no words. Write what is seen, as in "a person wearing a hard hat".')
    if len(phrase) > MOST_CHARACTERS:
        raise AttrbankError(f"{where} has {len(phrase):,} characters, and the limit is {MOST_CHARACTERS}.")
    if negations := [found[0] for found in _NEGATION.finditer(plain) if found[0].lower() not in _NOT_NEGATIONS]:
        raise AttrbankError(
            f'{where} says "{negations[0]}", which text encoders ignore, so it would find the opposite. Describe what '
            'is there, as in "hat=a person wearing a hat", and ask for the others with --where "not hat". '
            "This check knows English alone, but the same holds in every language."
        )


def parse_descriptions(descriptions: str | Iterable[str] | Mapping[str, str]) -> dict[str, str]:
    """Return the phrase of each NAME=PHRASE. A name alone is its own phrase."""
    if isinstance(descriptions, Mapping):
        return dict(descriptions)
    phrases: dict[str, str] = {}
    for text in [descriptions] if isinstance(descriptions, str) else descriptions:
        name, is_given, phrase = (part.strip() for part in text.partition("="))
        phrase = phrase if is_given else name.replace("::", " ")
        if phrases.setdefault(name, phrase) != phrase:
            raise AttrbankError(f"--describe gives {name} two phrases. Keep one.")
    return phrases
