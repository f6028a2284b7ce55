"""Phrases' vectors as the answers file keeps them, so that the text encoder reads each phrase only once."""

from collections.abc import Callable

import numpy as np

from attrbank.answers.file import AnswersFile, Vector


def recorded_vectors(
    file: AnswersFile, encoder: str, phrases: list[str], encode: Callable[[list[str]], np.ndarray]
) -> np.ndarray:
    """Return the vectors of phrases. `encoder` names the weights with which `encode` reads those that are new."""
    if new := sorted(set(phrases) - {row.phrase for row in file.rows(Vector) if row.encoder == encoder}):
        vectors = encode(new).astype("<f4")
        file.append(Vector(encoder, phrase, vector.tobytes()) for phrase, vector in zip(new, vectors, strict=True))
    stored = {row.phrase: row.vector for row in file.rows(Vector) if row.encoder == encoder}
    return np.array([np.frombuffer(stored[phrase], "<f4") for phrase in phrases])
