"""The guards that both servers stand behind."""

import socket

import pytest
from fastapi import Request
from fastapi.testclient import TestClient

from attrbank import AttrbankError
from attrbank.app.loopback import guarded_app, listen

OWN = "http://127.0.0.1:8123"


@pytest.fixture
def written():
    return []


@pytest.fixture
def client(written):
    app = guarded_app("test", most_bytes=100)

    @app.post("/bytes")
    async def take_bytes(request: Request) -> None:
        written.append(await request.body())

    @app.post("/json")
    def take_json(numbers: list[int]) -> None:
        written.append(numbers)

    @app.get("/fault")
    def fail() -> None:
        raise AttrbankError("<b>caf\udce9.jpg is missing.")

    with TestClient(app, base_url=OWN) as client:
        yield client


@pytest.mark.parametrize("host", ["example.test", "example.test:8123", "127.0.0.1.example.test", "www.localhost", ""])
def test_another_host_is_refused(client, written, host):
    assert client.get("/openapi.json", headers={"host": host}).status_code == 400
    assert client.post("/bytes", headers={"host": host, "origin": f"http://{host}"}).status_code == 400
    assert not written


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://example.test"},
        {"origin": "http://127.0.0.1:8124"},
        {"origin": "http://127.0.0.1"},
        {"origin": "https://127.0.0.1:8123"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site", "origin": OWN},
    ],
)
def test_another_origin_may_not_write(client, written, headers):
    for method in ("POST", "PUT", "DELETE", "OPTIONS"):
        assert client.request(method, "/bytes", headers=headers).status_code == 403
    assert not written
    read = client.get("/openapi.json", headers=headers)
    assert read.status_code == 200 and "access-control-allow-origin" not in read.headers


@pytest.mark.parametrize(
    "headers",
    [{}, {"origin": OWN, "sec-fetch-site": "same-origin"}, {"host": "localhost:9", "origin": "http://localhost:9"}],
)
def test_a_program_and_the_servers_own_page_may_write(client, written, headers):
    assert client.post("/bytes", content=b"x" * 100, headers=headers).status_code == 200
    assert written == [b"x" * 100]


@pytest.mark.parametrize("path", ["/bytes", "/json"])
@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_large_body_is_refused(client, written, path, is_chunked):
    body = b"[1]".ljust(101)
    reply = client.post(path, content=iter([body]) if is_chunked else body)
    assert (reply.status_code, reply.json()) == (413, {"detail": "A request may have 100 bytes."})
    assert not written


def test_an_error_is_its_message_as_json(client):
    reply = client.get("/fault")
    assert (reply.status_code, reply.json()) == (400, {"detail": "<b>caf\\udce9.jpg is missing."})


def test_no_page_loads_from_another_host(client):
    assert [client.get(path).status_code for path in ("/docs", "/redoc", "/openapi.json")] == [404, 404, 200]


def test_a_port_is_refused_while_taken_and_free_at_once_after():
    with listen(0) as listener:
        host, port = listener.getsockname()
        assert host == "127.0.0.1"
        with pytest.raises(AttrbankError, match=f"Port {port} is taken"):
            listen(port)
        with socket.create_connection((host, port)), listener.accept()[0] as accepted:
            assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
    listen(port).close()  # the server's end closed first, so it still waits in TIME_WAIT
    with pytest.raises(AttrbankError, match="from 0 to 65535"):
        listen(70000)
