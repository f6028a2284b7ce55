"""A bank's images ranked by a phrase, with no pass through the backbone."""

import numpy as np

from attrbank.bank.image_features import image_features, pooled_of
from attrbank.bank.reader import BankReader, distinct_names
from attrbank.core.messages import needs_extra
from attrbank.core.phrases import check_phrase
from attrbank.evaluation.metrics import sigmoid
from attrbank.heads.phrase_scores import PhraseScores, RandomImages
from attrbank.heads.words import region_columns, training_sample
from attrbank.inference.columns import IMAGE
from attrbank.inference.query import Query
from attrbank.inference.search import MATCH_ABOVE, SCORE, Ranking
from attrbank.store.result import Result


def text_logits(bank: BankReader, text: str) -> np.ndarray:
    """Return each image's logit for a phrase, as a head with no labels would give it."""
    check_phrase(text, "--text")
    with needs_extra("Reading phrases"):
        from attrbank.network.download import dual_encoder_of
        from attrbank.network.text import TextTower
    made, pooled = bank.result.manifest, pooled_of(bank, "--text")
    vector, plain = TextTower(dual_encoder_of(made)).phrase_vectors([text, made.settings["data.plain_phrase"]])
    sample = training_sample(bank.split)
    images = RandomImages(sample, image_features(bank, "pooled", sample), region_columns(bank, len(vector)))
    scores = PhraseScores.of(images, vector[None], plain)
    return np.concatenate([scores.logits(chunk.astype(np.float32))[:, 0] for chunk in pooled.chunks()])


def rank_by_text(result: Result, text: str, top: int) -> tuple[Ranking, list[int]]:
    """Return the `top` images and their rows."""
    bank = BankReader(result)
    logits = text_logits(bank, text)
    rows, names = np.argsort(-logits, kind="stable")[:top].tolist(), distinct_names(bank)
    scores = sigmoid(logits).astype(float).round(6)
    matches = [{IMAGE: names[row], SCORE: float(scores[row])} for row in rows]
    matched, plain_phrase = int((scores > MATCH_ABOVE).sum()), result.manifest.settings["data.plain_phrase"]
    return Ranking(Query({text: True}, [[text]]), len(names), matched, matches, None, plain_phrase), rows
