import pytest

from attrbank import AttrbankError
from attrbank.core.phrases import check_phrase
from attrbank.network import download, text


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("a man’s “hat”", "a mans hat"),
        ("a cap &amp; a scarf", "a cap a scarf"),
        ("a ｈａｔ", "a hat"),
        ("a ﬂat cap", "a flat cap"),
    ],
)
def test_a_phrase_is_cleaned_as_the_encoders_own_tokenizer_does(hub, typed, plain):
    vectors = text.TextTower(download.DUAL_ENCODERS["test_vit"]).text_vectors([typed, plain, "a woman"])
    assert vectors[0] == pytest.approx(vectors[1], abs=1e-6) and vectors[0] != pytest.approx(vectors[2], abs=1e-3)


def test_sentencepiece_is_never_given_a_path(hub, monkeypatch):
    monkeypatch.setattr(text.SentencePieceProcessor, "LoadFromFile", None)  # on Windows it fails for accents
    assert text.TextTower(download.DUAL_ENCODERS["test_vit"]).text_vectors(["a hat"]).shape == (1, 64)


@pytest.mark.parametrize(
    "phrase",
    [
        *("Helmetless", "a hat-less worker", "a worker missing a hard hat", "hard hat absent", "a mask-free face"),
        *("a man w/o a vest", "an unmasked man", "he isnt wearing a hat", "he isn&#39;t in a hat", "no_hat"),
        *("a cap instead of a helmet", "a sleeveless, hatless man"),
    ],
)
def test_negation_is_refused_in_its_other_forms(phrase):
    with pytest.raises(AttrbankError, match=r"would find the opposite.*English alone"):
        check_phrase(phrase, "--text")


@pytest.mark.parametrize("phrase", ["a Sleeveless top", "wireless headphones", "a notebook", "a nose ring", "帽子"])
def test_what_only_looks_like_negation_passes(phrase):
    assert check_phrase(phrase, "--text") is None
