import os
import tarfile
from pathlib import Path

import av
import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

import attrbank
import serve
from helpers import look_of, write_street_video


@pytest.fixture
def watch():
    return pytest.importorskip("watch", exc_type=ImportError)  # as where OpenCV lacks libGL


def test_a_video_is_drawn_on_and_its_tracks_are_counted(watch, exported):
    write_street_video(Path("street.mp4"), Path("tracks.txt"))
    sized = np.loadtxt("tracks.txt", delimiter=",")[:, 2:6].reshape(20, 3, 4)
    corners = [np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]) for boxes in sized]
    detections = iter(
        [watch.sv.Detections.empty(), *(watch.sv.Detections(each, confidence=np.ones(3)) for each in corners[1:])]
    )
    counts = watch.watch(exported, "street.mp4", "drawn.mp4", lambda _frame: next(detections))

    model = attrbank.load_model(exported)
    frames, drawn = ([frame.to_image() for frame in av.open(name).decode()] for name in ("street.mp4", "drawn.mp4"))
    # The tracker confirms a person in their second frame.
    yes = [model.predict(frame, boxes=boxes).decisions for frame, boxes in zip(frames[2:], corners[2:], strict=True)]
    expected = (np.mean(yes, axis=0) > 0.5).sum(axis=0)
    assert counts == {"(tracks)": 3} | dict(zip(model.attributes, expected.tolist(), strict=True))
    changes = [np.abs(np.subtract(*pair, dtype=float)).mean() for pair in zip(frames, drawn, strict=True)]
    assert changes[-1] > 2 * changes[0]


def test_the_detector_finds_real_people(watch):
    archive = Path(os.environ.get("ATTRBANK_TEST_DATA", "absent")) / "pa100k-sample.tar.gz"
    if not archive.exists():
        pytest.skip("ATTRBANK_TEST_DATA does not name a folder with the archives of real data")
    frame, boxes = Image.new("RGB", (640, 360), "grey"), [[left, 50, left + 100, 310] for left in (400, 250, 100)]
    with tarfile.open(archive) as tar:
        crops = (member for member in tar if member.name.endswith(".jpg"))
        for box, crop in zip(boxes, crops, strict=False):
            frame.paste(Image.open(tar.extractfile(crop)).resize((100, 260)), box)
    found = watch.detr()(frame)
    assert len(found) >= 2 and (watch.sv.box_iou_batch(found.xyxy, np.array(boxes)).max(axis=1) > 0.5).all()


def test_the_service_answers_as_the_model_does_and_refuses_what_is_no_picture(exported, monkeypatch):
    look_of(1).save("crop.png")
    client, expected = TestClient(serve.service(exported)), attrbank.load_model(exported).predict("crop.png")
    answers = client.post("/predict", content=Path("crop.png").read_bytes()).json()
    assert [answers[name]["probability"] for name in expected.attributes] == expected.probabilities[0].tolist()
    assert [answers[name]["yes"] for name in expected.attributes] == expected.decisions[0].tolist()
    assert client.post("/predict", content=b"crop.png").status_code == 400
    monkeypatch.setattr(serve, "MOST_BYTES", 10)
    assert client.post("/predict", content=bytes(11)).status_code == 413
