"""`serve`, over real sockets on loopback."""

import asyncio
import io
import json
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from PIL import Image, ImageFile

import attrbank
from attrbank.app import loopback, serving_batches, serving_routes
from attrbank.inference.bundle import Bundle
from attrbank.inference.predict import Predictions, Runner, open_export, run_settings
from helpers import as_installed_for_predict, cli_json, look_of, refusal

UPLOAD = b"POST /predict HTTP/1.1\r\nHost: 127.0.0.1\r\n"


def encoded(image, format="PNG"):
    file = io.BytesIO()
    image.save(file, format)
    return file.getvalue()


CROP = encoded(look_of(1))


@contextmanager
def serving(model, *options):
    """Gives the process and its first line."""
    command = as_installed_for_predict("serve", model, "--port", 0, *options)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stdout.readline().strip()
            assert line, process.stderr.read()
            yield process, line
        finally:
            process.kill()


@pytest.fixture(scope="module")
def graphed(trained, tmp_path_factory):
    return attrbank.export_model(tmp_path_factory.mktemp("onnx") / "m", onnx=True, **trained.options)["path"]


@pytest.fixture(scope="module")
def client(graphed):
    with serving(graphed) as (_, address), httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
        yield client


def connect(address):
    return socket.create_connection((loopback.HOST, httpx.URL(address).port), timeout=60)


@pytest.mark.slow
def test_concurrent_requests_each_get_the_answer_of_predict_without_torch(trained, graphed, client):
    paths = list(map(trained.dataset.path, range(40)))
    with ThreadPoolExecutor(20) as threads:
        replies = threads.map(lambda path: client.post("/predict", content=path.read_bytes()).json(), paths)
    records = cli_json("predict", graphed, *paths)["predictions"]
    for reply, record in zip(replies, records, strict=True):
        assert reply == {
            name: {"yes": record["labels"][name], "probability": pytest.approx(probability, abs=1e-5)}
            for name, probability in record["probabilities"].items()
        }
    assert len({str(record["probabilities"]) for record in records}) == 40


def test_a_large_picture_gets_the_answer_of_predict(graphed, client):
    picture = encoded(look_of(2).resize((1000, 2000)), "JPEG")
    found = [answer["probability"] for answer in client.post("/predict", content=picture).json().values()]
    assert found == pytest.approx(attrbank.load_model(graphed).predict(picture).probabilities[0], abs=1e-5)


def test_another_host_and_another_origin_are_refused(client):
    def status(**headers):
        return client.post("/predict", content=CROP, headers=headers).status_code

    assert status(host="example.test") == 400
    assert status(origin="http://example.test") == status(origin="http://127.0.0.1:1") == 403
    assert status(origin=str(client.base_url)) == status(host="localhost") == 200


def test_what_is_no_picture_is_refused_and_a_files_name_is_not_opened(client):
    Path("crop.png").write_bytes(CROP)
    name, cut_off = bytes(Path("crop.png").absolute()), CROP[: len(CROP) // 2]
    replies = [client.post("/predict", content=body) for body in (b"", name, cut_off)]
    replies.append(client.post("/predict", files={"file": ("<b>crop.png", CROP)}))
    for reply in replies:
        assert reply.status_code == 400 and "--data-binary" in reply.json()["detail"] and "<b>" not in reply.text


def test_a_large_body_is_refused_before_it_is_sent_or_as_it_comes(client):
    with connect(client.base_url) as connection:
        connection.sendall(UPLOAD + b"Content-Length: 20000001\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    reply = client.post("/predict", content=(bytes(1_000_000) for _ in range(21)))
    assert reply.status_code == 413 and "20,000,000 bytes" in reply.json()["detail"]


@pytest.mark.parametrize("size", [(5001, 5000), (10_000, 10_000), (60_000, 60_000)])
def test_too_many_pixels_are_refused_by_the_header_alone(client, size):
    reply = client.post("/predict", content=b"P6 %d %d 255 " % size)
    assert reply.status_code == 413 and "25,000,000 pixels" in reply.json()["detail"]
    assert client.post("/predict", content=b"P6 5000 5000 255 ").status_code == 400  # decoded, and found empty


def test_the_schema_describes_the_body_the_answer_and_the_refusals(trained, client):
    schema = client.get("/openapi.json").json()
    route, models = schema["paths"]["/predict"]["post"], schema["components"]["schemas"]
    answer = route["responses"]["200"]["content"]["application/json"]["schema"]["additionalProperties"]
    fields = models[answer["$ref"].rpartition("/")[2]]["properties"]
    assert {name: field["type"] for name, field in fields.items()} == {"yes": "boolean", "probability": "number"}
    assert {"400", "413", "503"} < set(route["responses"]) and "image/*" in route["requestBody"]["content"]
    assert all(name in schema["info"]["description"] for name in trained.dataset.attributes)
    assert client.get("/docs").status_code == 404


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="a signal cannot be sent to one process")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_it_ends_cleanly_with_an_upload_stalled_and_another_abandoned(graphed, stop):
    with serving(graphed, "--json") as (process, line):
        address = json.loads(line)["address"]
        with connect(address) as stalled, connect(address) as abandoned:
            for connection in (stalled, abandoned):
                connection.sendall(UPLOAD + b"Content-Length: 10\r\n\r\nhalf")
            abandoned.close()
            assert httpx.post(f"{address}/predict", content=CROP, trust_env=False).status_code == 200
            process.send_signal(stop)
            more, messages = process.communicate(timeout=60)
    assert (process.returncode, more) == (0, "") and "Traceback" not in messages


def test_a_taken_port_a_wrong_model_and_a_missing_extra_are_explained(graphed):
    with loopback.listen(0) as taken:
        assert "is taken" in refusal("serve", graphed, "--port", taken.getsockname()[1])
    assert "attrbank export" in refusal("serve", "absent", "--port", 0)
    command = as_installed_for_predict("serve", graphed, "--port", 0, lacking=["fastapi"])
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and 'pip install ".[app]"' in done.stderr
    subprocess.run(
        [sys.executable, "-c", "import sys; sys.modules['fastapi'] = None; from attrbank import *"], check=True
    )


def in_process(graphed, scenario):
    """Run a coroutine function with a function that posts a body to a new app."""
    app = serving_routes.model_app(Runner.of(Bundle.of_export(open_export(graphed)), run_settings("cpu", "auto")))

    async def run():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1") as client:
            return await scenario(lambda body: asyncio.create_task(client.post("/predict", content=body)))

    return asyncio.run(run())


def test_requests_wait_unread_for_a_place_and_too_many_are_refused(graphed, monkeypatch):
    monkeypatch.setattr(serving_routes, "MOST_BODIES", 2)
    monkeypatch.setattr(serving_routes, "MOST_REQUESTS", 5)

    async def scenario(post):
        may_end, begun = asyncio.Event(), []

        async def slowly():
            begun.append(True)
            await may_end.wait()
            yield CROP

        requests = [post(slowly()) for _ in range(6)]
        (refused,), waiting = await asyncio.wait(requests, return_when=asyncio.FIRST_COMPLETED)
        assert (refused.result().status_code, refused.result().headers["retry-after"], len(begun)) == (503, "1", 2)
        may_end.set()
        assert [reply.status_code for reply in await asyncio.gather(*waiting)] == [200] * 5
        assert (await post(CROP)).status_code == 200

    in_process(graphed, scenario)


def test_a_stalled_upload_gives_up_its_place(graphed, monkeypatch):
    monkeypatch.setattr(serving_routes, "MOST_BODIES", 1)
    monkeypatch.setattr(serving_routes, "SECONDS_TO_UPLOAD", 0.01)

    async def stalled():
        yield await asyncio.Future()

    replies = in_process(graphed, lambda post: asyncio.gather(post(stalled()), post(CROP)))
    assert [reply.status_code for reply in replies] == [408, 200]


def test_large_pictures_are_decoded_by_one_thread(graphed, monkeypatch):
    threads, load = set(), ImageFile.ImageFile.load
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda image: threads.add(threading.get_ident()) or load(image))
    large = encoded(Image.new("RGB", (1001, 1000)))
    replies = in_process(graphed, lambda post: asyncio.gather(*(post(large) for _ in range(6))))
    assert [reply.status_code for reply in replies] == [200] * 6 and len(threads) == 1


def test_waiting_requests_share_a_batch_and_a_failure_ends_with_its_batch():
    sizes = []

    def logits(batch):
        sizes.append(len(batch))
        return np.stack(batch), None

    runner = SimpleNamespace(logits=logits, predictions=lambda logits: Predictions([], logits > 0, logits))

    async def scenario():
        batcher = serving_batches.Batcher(runner)
        with pytest.raises(ValueError, match="same shape"):
            await asyncio.gather(batcher.predict(np.zeros(1)), batcher.predict(np.zeros(2)))
        return await asyncio.gather(*(batcher.predict(np.array([number])) for number in range(35)))

    assert [int(probabilities[0]) for _, probabilities in asyncio.run(scenario())] == list(range(35))
    assert sizes == [2, 16, 16, 3]
