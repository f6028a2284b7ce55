"""A bank's images ranked by a phrase, with no pass through the backbone."""

import numpy as np

from attrbank.bank.image_features import pooled_of
from attrbank.bank.reader import BankReader, distinct_names
from attrbank.core.messages import needs_extra
from attrbank.core.phrases import check_phrase
from attrbank.evaluation.metrics import sigmoid
from attrbank.heads.classifiers.words import cosines
from attrbank.heads.logistic import Standardiser
from attrbank.heads.phrases import GUESSED_LINE
from attrbank.inference.columns import IMAGE
from attrbank.inference.query import Query
from attrbank.inference.search import SCORE, Ranking
from attrbank.store.result import Result


def rank_by_text(result: Result, text: str, top: int) -> tuple[Ranking, list[int]]:
    """Return the `top` images and their rows. A score only orders them, as a head with no labels would."""
    check_phrase(text, "--text")
    with needs_extra("Reading phrases"):
        from attrbank.network.download import dual_encoder_of
        from attrbank.network.text import phrase_vectors
    bank, vector = BankReader(result), phrase_vectors(dual_encoder_of(result.manifest), [text])
    found = np.concatenate([cosines(chunk.astype(np.float32), vector) for chunk in pooled_of(bank, "--text").chunks()])
    logits = np.polyval(GUESSED_LINE, Standardiser.of(found).apply(found)[:, 0])
    rows, names = np.argsort(-logits, kind="stable")[:top].tolist(), distinct_names(bank)
    matches = [{IMAGE: names[row], SCORE: round(float(sigmoid(logits[row])), 6)} for row in rows]
    return Ranking(Query({text: True}, [[text]]), len(names), matches, None), rows
