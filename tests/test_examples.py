from pathlib import Path

from fastapi.testclient import TestClient

import attrbank
import serve
from helpers import look_of


def test_the_service_answers_as_the_model_does_and_refuses_what_is_no_picture(exported, monkeypatch):
    look_of(1).save("crop.png")
    client, expected = TestClient(serve.service(exported)), attrbank.load_model(exported).predict("crop.png")
    answers = client.post("/predict", content=Path("crop.png").read_bytes()).json()
    assert [answers[name]["probability"] for name in expected.attributes] == expected.probabilities[0].tolist()
    assert [answers[name]["yes"] for name in expected.attributes] == expected.decisions[0].tolist()
    assert client.post("/predict", content=b"crop.png").status_code == 400
    monkeypatch.setattr(serve, "MOST_BYTES", 10)
    assert client.post("/predict", content=bytes(11)).status_code == 413
